from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from transitions import MachineError

from machines import health, lifecycle, verdicts
from machines.health import Record, Sight
from machines.lifecycle import State
from machines.policy import HEALTH, Checks
from machines.snapshots import ClusterInfo, Condition
from machines.values import NEVER
from tests.decisions.builders import CLUSTER, NOW, conditions, machine, node


def judge(record, ready, at, not_before=0.0):
    return health.judge("p", Checks(), Sight(machine(), node(ready=ready), CLUSTER), record, NOW + at, not_before)


def history(*moments):
    record = Record()
    return [judge(record, ready, at).health for at, ready in moments]


def test_it_fails_at_its_deadline_and_not_before():
    assert history((0, "False"), (299.99, "False"), (300, "False")) == ["Unknown", "Unknown", "Failed"]


def test_a_flip_does_not_restart_the_spell():
    assert history((0, "Unknown"), (200, "False"), (290, "Unknown"), (300, "False"))[-1] == "Failed"


def test_bad_time_adds_up_across_short_recoveries_only():
    assert history((0, "False"), (200, "True"), (259, "False"), (358, "False"), (359, "False"))[-2:] == [
        "Unknown",
        "Failed",
    ]
    assert history((0, "False"), (200, "True"), (260, "False"), (559, "False"))[-1] == "Unknown"


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.tuples(st.integers(1, 200), st.sampled_from(["True", "False", "Unknown"])), max_size=30))
def test_the_verdict_agrees_with_a_count_of_seconds(stretches):
    record, at, bad, good = Record(), 0, 0, 0
    for length, ready in stretches:
        judge(record, ready, at)
        at += length
        good = good + length if ready == "True" else 0
        bad = (0 if good >= 60 else bad) if ready == "True" else bad + length
        expected = "Running" if ready == "True" else "Failed" if bad >= 300 else "Unknown"
        assert judge(record, ready, at).health == expected


def test_a_freeze_puts_off_a_failure_and_undoes_none():
    record = Record()
    judge(record, "Unknown", 0)
    assert judge(record, "Unknown", 900, NEVER).health == "Unknown"
    assert judge(record, "Unknown", 901, NOW + 960).deadline == NOW + 960
    assert judge(record, "Unknown", 960, NOW + 960).health == "Failed"
    assert judge(record, "Unknown", 961, NEVER).health == "Failed"


def test_a_missing_node_proves_nothing_until_it_is_confirmed():
    assert Sight(machine(), None, CLUSTER).blind
    found = health.judge("p", Checks(), Sight(machine(), None, CLUSTER, node_gone=True), Record(), NOW, 0)
    assert (found.health, found.reason) == ("Failed", "NodeDeleted")


def test_a_worker_is_not_late_before_its_control_plane_exists():
    unborn, waiting = ClusterInfo(name="c1", uid="c1", initialised=False), {"node_name": "", "joined": False}
    for control_plane, expected in ((False, "Provisioning"), (True, "Failed")):
        sight = Sight(machine(control_plane=control_plane, **waiting), None, unborn)
        assert health.judge("p", Checks(), sight, Record(), NOW, 0).health == expected


def shown(at, state=State.UNKNOWN):
    """Our own condition, for a spell that began at `at`."""
    return verdicts.verdict(state, judge(Record(), "False", at))._replace(since=NOW + at)


def test_a_restart_continues_from_the_record_else_the_condition_else_now():
    stored = Record()
    judge(stored, "False", 0.25)
    stored.saved = NOW + 0.25
    for record, condition, deadline in ((stored, shown(0.25), 300.25), (None, shown(0.25), 301), (None, None, 400)):
        resumed = health.resume("p", record, condition, NOW + 100)
        assert judge(resumed, "False", 100).deadline == NOW + deadline


def test_a_record_that_redis_kept_too_long_is_not_believed():
    stored = Record(failed=True, saved=NOW)
    judge(stored, "False", 0)
    assert judge(health.resume("p", stored, shown(5000), NOW + 5001), "False", 5001).health == "Unknown"


def test_another_policys_verdict_starts_no_timer():
    assert health.resume("other", None, shown(0, State.FAILED), NOW + 900) == Record()


def test_deleted_is_final():
    for goal in set(State) - {State.DELETED}:
        with pytest.raises(MachineError):
            lifecycle.advance(Record(state=State.DELETED), goal)


def test_the_diagram_in_the_docs_is_the_state_machine():
    assert lifecycle.diagram() in (Path(__file__).parents[2] / "docs/lifecycle.md").read_text()


def test_only_our_own_conditions_are_removed():
    theirs = {HEALTH: Condition(HEALTH, "False", "UnhealthyNode", "Node failed")}
    assert verdicts.changes(theirs | conditions(Ready="True"), [], (), NOW) == {}
    assert verdicts.changes({HEALTH: shown(0)}, [], (), NOW) == {HEALTH: None}


def test_a_condition_keeps_its_time_until_its_status_changes():
    old = shown(0)
    assert verdicts.changes({HEALTH: old}, [old._replace(since=0)], (), NOW + 9) == {}
    assert verdicts.changes({HEALTH: old}, [old._replace(message="nodemend: x")], (), NOW + 9)[HEALTH].since == NOW
    assert verdicts.changes({HEALTH: old}, [old._replace(status="False")], (), NOW + 9)[HEALTH].since == NOW + 9


@pytest.mark.parametrize(("said", "reason"), [("", "NoReason"), ("too many: 5", "toomany:5"), ("5x", "NoReason")])
def test_a_mirrored_reason_is_one_that_a_machine_accepts(said, reason):
    noisy = node(conditions={"Noisy": Condition("Noisy", "True", said)})
    assert verdicts.mirror(noisy, "Noisy").reason == reason
