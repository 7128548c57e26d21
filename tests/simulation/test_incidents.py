"""Short scripted histories, one for each fault that nodemend has had."""

from dataclasses import replace

import pytest

from machines import control_plane, gates, journal, retries
from machines.policy import DELETE, HEALTH
from machines.quorum import Peer
from machines.remediation import MachineRef, Remediation, RemediationSpec, RemediationStatus, Step, StepName
from machines.situation import Situation
from machines.snapshots import ClusterInfo, Condition, Machine, Owner
from machines.values import moment
from tests.simulation.history import play
from tests.simulation.manifests import RUNG_S
from tests.simulation.story import Fault, Story
from workflows import steps

DIE, SICKEN = Fault("die", on=1), Fault("sicken", on=1)
STALE_AFTER_ACT = Fault("stale_nodes", cue="acted", lasts=25)


def played(*faults, **settings):
    history = play(Story(faults, **settings))
    assert not history.broken, str(history)
    return history


def endings(history):
    return [(raw["status"]["phase"], raw["status"]["reason"]) for raw in history.store["remediations"].values()]


def said(history, words):
    return any(words in text for _, text in history.log)


def first(history, words):
    return min(at for at, text in history.log if words in text)


def done(name, at):
    return Step(name=name, state="Done", started_at=moment(at), updated_at=moment(at))


def remediation(machine, status):
    spec = RemediationSpec(policy="first", machine=MachineRef(name=machine, uid=machine))
    return replace(Remediation.draft("fleet", machine, spec), status=status)


def test_a_webhook_that_reports_failure_leads_to_the_next_rung():
    history = played(DIE, ladder=("Restart", "Delete"), provider="fails")
    assert endings(history) == [("Succeeded", "Replaced")]


def test_a_worker_does_not_revive_a_repair_that_has_ended():
    history = played(DIE, Fault("heal", cue="step_io", nth=6, on=1), plain=True, ladder=("Restart",))
    assert said(history, "cordon_node: m1: Dropped")
    assert endings(history) == [("Cancelled", "Recovered")]


def test_our_hook_is_released_although_the_reply_to_adding_it_was_lost():
    history = played(SICKEN, Fault("lose_reply", cue="confirming"), control_plane=True, hook=True)
    assert said(history, "add_hook: m1: Retrying")
    assert endings(history) == [("Succeeded", "Replaced")]


def test_a_cordon_whose_reply_was_lost_is_taken_back():
    history = played(
        DIE,
        Fault("lose_reply", cue="confirming"),
        Fault("stale_nodes", cue="confirming", lasts=5),
        Fault("heal", at=0.1, cue="confirming", on=1),
        plain=True,
        ladder=("Restart",),
    )
    assert said(history, "undone: cordon_node")


def test_the_retry_count_outlives_a_ladder_that_ran_out():
    faults = (DIE, Fault("heal", at=16, on=1), Fault("die", at=20, on=1))
    history = played(*faults, plain=True, ladder=("Restart",), provider="idles", max_retry=0)
    assert endings(history) == [("Failed", "NoActionLeft"), ("Waiting", "MaxRetry")]


def test_the_retry_count_outlives_a_change_of_mode_between_two_rungs():
    history = played(
        DIE, Fault("observe", at=11.5), plain=True, ladder=("Restart", "Replace"), provider="idles", max_retry=0
    )
    assert endings(history) == [("Cancelled", "ModeChanged"), ("Waiting", "MaxRetry")]


def test_the_retry_count_outlives_a_replacement_that_was_never_acknowledged():
    faults = (DIE, Fault("lose_reply", cue="acting"), Fault("die", at=12, on=2))
    history = played(*faults, plain=True, ladder=("Replace",), max_retry=0, lingers=1.5)
    assert endings(history) == [("Cancelled", "MachineGone"), ("Waiting", "MaxRetry")]


def test_the_retry_count_outlives_a_replacement_that_came_after_the_timeout():
    faults = (DIE, Fault("stale_nodes", cue="acted", lasts=8.9), Fault("die", at=16, on=2))
    history = played(*faults, plain=True, ladder=("Replace",), max_retry=0)
    assert endings(history) == [("Failed", "NoActionLeft"), ("Waiting", "MaxRetry")]


def test_a_stale_watch_does_not_make_a_delete_look_useless():
    history = played(DIE, Fault("stale_machines", cue="acting", lasts=8.9), drain=12)
    assert not said(history, "Escalating")


def test_the_old_node_is_deleted_however_quick_its_replacement_is():
    faults = (DIE, Fault("stall_worker", cue="acted", lasts=2.7))
    history = played(*faults, plain=True, ladder=("Replace",), provider="fences")
    assert history.seen["fence"] == 1


def test_a_step_stays_due_when_its_repair_is_admitted_again_while_a_worker_looks_into_it():
    history = played(
        DIE,
        Fault("kill_worker", cue="acting"),
        Fault("pause_policy", cue="acting", lasts=12.3),
        Fault("stall_worker", cue="measured", nth=2, lasts=1),
        control_plane=True,
        direct=True,
    )
    assert endings(history) == [("Succeeded", "Replaced")]


def test_a_node_that_reports_again_without_its_member_is_not_healed():
    faults = (SICKEN, Fault("heal", at=1, cue="acted", nth=2, on=1))
    history = played(
        *faults, plain=True, control_plane=True, ladder=("Replace",), provider="idles", outlives_member=True
    )
    assert endings(history) == [("Failed", "NoActionLeft")]


def test_a_repair_ends_with_its_cluster():
    history = played(DIE, Fault("delete_cluster", at=4), drain=3)
    assert endings(history) == [("Cancelled", "ClusterGone")]


def test_a_moved_control_plane_is_not_taken_for_one_that_never_came_up():
    """`clusterctl move` empties every status, so the number of Machines is the only witness."""
    failed = {HEALTH: Condition(HEALTH, "False")}
    machines = [Machine(name=name, uid=name, control_plane=True, conditions=failed) for name in ("a", "b", "c")]
    moved = Situation(
        now=0,
        request=RemediationSpec(policy="first", machine=MachineRef(name="a", uid="a")),
        action=DELETE,
        machine=machines[0],
        node=None,
        cluster=ClusterInfo(name="prod", uid="prod", initialised=False),
        policies={},
        owners=[Owner(name="owner", uid="owner", kind="KubeadmControlPlane", runs_control_plane=True)],
        others=[Peer(machine, None) for machine in machines[1:]],
    )
    assert gates.first_hold(gates.answers(moved)).name == "LastControlPlaneMachine"
    assert not gates.first_hold(gates.answers(replace(moved, others=[])))


def test_a_remediator_is_not_polled_while_its_cluster_hangs(monkeypatch):
    polls, run = [], steps.run
    monkeypatch.setattr(steps, "run", lambda context, *args: polls.append(context.stopwatch()) or run(context, *args))
    played(DIE, Fault("hang_workload", at=3, lasts=60), ladder=("Template", "Delete"), provider="idles")
    assert [at for at in polls if at > 63]
    assert not [at for at in polls if 13 + journal.POLL_S < at < 63]


def test_no_mark_is_set_once_the_replacement_exists():
    faults = (Fault("delete_machine", cue="acted", on=1), Fault("stall_worker", cue="step_io", nth=44, lasts=1))
    history = played(DIE, *faults, control_plane=True, direct=True)
    assert said(history, "mark_control_plane: m1: Dropped")


def test_a_gardener_machine_inherits_no_verdict_from_the_node_of_a_namesake():
    faults = (DIE, Fault("hang_workload", at=3.1, lasts=14), Fault("reuse_name", at=6.8, on=1))
    history = played(*faults, gardener=True, grace=4)
    assert endings(history) == [("Cancelled", "MachineGone")]


def test_a_remediator_stays_on_record_although_it_went_with_its_machine():
    faults = (DIE, Fault("delete_machine", cue="acted", on=1), Fault("kill_worker", cue="acted"))
    history = played(*faults, ladder=("Template", "Delete"))
    assert said(history, "create_remediator: m1: Done")


def test_a_request_of_a_policy_that_was_deleted_does_not_swallow_that_of_its_successor():
    early = {"cue": "watcher_io", "nth": 13}
    faults = (Fault("die", at=1.9), Fault("drop_policy", **early), Fault("hang_workload", lasts=5, **early))
    history = played(*faults, plain=True, ladder=("Restart",))
    assert said(history, "call_webhook: m0: Done")


def test_a_delete_that_is_overtaken_counts_toward_the_retry_limit():
    late = (Fault("delete_machine", cue="confirming"), Fault("stall_worker", cue="confirming"))
    history = played(Fault("mute"), Fault("duds"), *late, max_retry=0)
    assert said(history, "is Waiting, MaxRetry")


def test_a_call_that_got_no_answer_counts_toward_the_retry_limit():
    late = (Fault("rival", cue="confirming"), Fault("lose_request", cue="confirming"))
    history = played(Fault("sicken"), *late, ladder=("Restart", "Delete"), max_retry=0)
    assert said(history, "call_webhook: m0: InDoubt") and said(history, "is Waiting, MaxRetry")


def test_an_outage_that_a_new_watcher_starts_in_is_followed_by_the_grace():
    bad = (Fault("die", at=1.9), Fault("sicken", at=1.6, on=2))
    outage = (Fault("kill_watcher", cue="acted", lasts=2), Fault("hang_workload", cue="acted", lasts=14))
    history = played(*bad, *outage, plain=True, ladder=("Restart",), timeout=3)
    assert said(history, "call_webhook: m0: Done")


def test_a_request_made_during_a_repair_does_not_run_after_it():
    faults = (Fault("sicken"), Fault("repair_by_hand", cue="acted"))
    history = played(*faults, plain=True, ladder=("Restart",))
    assert endings(history) == [("Succeeded", "Healed"), ("Cancelled", "Superseded")]


def test_a_node_that_is_left_over_is_not_repaired_at_the_cost_of_its_replacement():
    faults = (Fault("sicken"), Fault("repair_by_hand", at=2.3, cue="acted"))
    history = played(*faults, plain=True, ladder=("Replace",))
    assert said(history, "Paused: its providerID now belongs to Node m3")
    assert endings(history) == [("Succeeded", "Replaced"), ("Cancelled", "HostTakenOver")]


def test_a_repeated_repair_does_not_make_the_control_plane_wait_for_a_second_voter():
    def repair(machine, at, member):
        return remediation(machine, RemediationStatus(action=DELETE, member=member, steps=[done(StepName.DELETE, at)]))

    first, repeated, never_joined = repair("a", 1, "a0"), repair("a", 2, ""), repair("b", 3, "")
    assert control_plane.previous([first, repeated]) is first
    assert control_plane.previous([first, repeated, never_joined]) is never_joined


def test_a_remediator_is_not_left_to_restart_a_namesake():
    faults = (DIE, Fault("reuse_name", at=0.5, cue="acted", on=1))
    history = played(*faults, plain=True, ladder=("Template",), provider="idles")
    assert first(history, "undone: create_remediator") < first(history, "m1 joins")


def test_a_repair_by_hand_that_is_held_halfway_takes_back_its_marks_when_it_is_cancelled():
    faults = (Fault("die", at=1.4), Fault("repair_by_hand", on=1))
    history = played(*faults, plain=True, control_plane=True, provider="fails", ladder=("Template", "Restart"))
    assert endings(history)[0] == ("Cancelled", "CancelledByHand")
    assert said(history, "m1: Done: undone: create_remediator")


def test_a_repair_by_hand_holds_no_slot_while_its_owner_waits_for_another_checkers_verdict():
    history = played(Fault("rival", lasts=9), Fault("repair_by_hand", at=1), ladder=("Owner",))
    assert said(history, "is Waiting, NoOwner") and not said(history, "hand_over: m0: Retrying")
    assert endings(history) == [("Succeeded", "Replaced")]


def test_a_host_that_a_person_has_reinstalled_is_left_alone_even_if_its_new_node_is_deleted():
    faults = (Fault("reinstall"), Fault("lose_node", at=8, on=3))
    history = played(*faults, plain=True, ladder=("Replace",), timeout=3, lingers=20)
    assert endings(history) == [("Cancelled", "HostTakenOver")] and not history.seen["Replace"]


@pytest.mark.parametrize(
    "faults",
    [
        (Fault("reinstall", cue="acted"), Fault("stall_worker", cue="acted", lasts=5)),
        (Fault("reinstall", cue="acted"), Fault("stall_worker", cue="acted", lasts=5), STALE_AFTER_ACT),
        (Fault("reinstall", cue="confirming", nth=5), Fault("kill_worker", cue="confirming", nth=5)),
    ],
)
def test_a_host_that_is_reinstalled_after_its_member_was_removed_is_left_alone(faults):
    history = played(Fault("sicken"), *faults, plain=True, control_plane=True, ladder=("Replace",), lingers=40)
    assert history.seen["remove_member"] and not history.seen["Replace"], str(history)
    assert endings(history) == [("Succeeded", "Replaced")]


def test_a_replacement_whose_call_got_no_answer_ends_its_repair():
    history = played(DIE, Fault("kill_worker", cue="acted"), plain=True, ladder=("Replace",), lingers=60)
    assert endings(history) == [("Succeeded", "Replaced")], str(history)


def test_a_node_that_is_left_over_stays_held_while_its_heir_is_replaced():
    faults = (Fault("reinstall"), Fault("die", at=8, on=3))
    history = played(*faults, plain=True, ladder=("Replace",), provider="fences", max_in_flight=2, lingers=40, grace=4)
    assert said(history, "ACT Replace on m3") and not said(history, "ACT Replace on m0")


def test_a_remediator_goes_when_its_host_is_taken_over():
    faults = (DIE, Fault("reinstall", at=0.5, cue="acted", on=1))
    history = played(*faults, plain=True, ladder=("Template",), provider="idles", lingers=30)
    assert endings(history)[0] == ("Cancelled", "HostTakenOver")
    assert first(history, "undone: create_remediator") < first(history, "m3 joins") + 1


def test_a_held_call_that_got_no_answer_keeps_its_slot_for_its_timeout_and_no_longer():
    faults = (Fault("lose_node", on=2), Fault("lose_request", cue="acting"), Fault("mute", cue="acting", on=1))
    history = played(*faults, control_plane=True, ladder=("Restart", "Delete"))
    assert first(history, "ACT Restart on m1") > first(history, "call_webhook: m2: InDoubt") + RUNG_S


def test_the_retry_count_outlives_a_worker_whose_clock_is_behind():
    def restart(created, acted_at, retry_count):
        status = RemediationStatus(retry_count=retry_count, steps=[done(StepName.CALL_WEBHOOK, acted_at)])
        return replace(remediation("a", status), created=created)

    repairs = [restart(100, 101, 0), restart(110, 51, 1)]
    assert retries.attempt(Machine(name="a", uid="a"), 120, repairs, repairs, 3600).retry_count == 2


def test_a_removal_stays_in_doubt_while_no_member_can_be_reached():
    history = played(Fault("mute"), Fault("mute", cue="acting", on=1), size=2, control_plane=True)
    assert said(history, "remove_member: m0: InDoubt") and not history.seen["delete_machine"]
