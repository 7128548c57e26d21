"""A seeded part of the histories. `python -m tests.simulation` plays many more."""

import os
import subprocess
import sys
from collections import Counter
from itertools import count, islice
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.simulation.__main__ import report
from tests.simulation.history import play, shortest
from tests.simulation.oracle.allowances import ALLOWANCES, EXCUSES
from tests.simulation.story import CUES, Fault, Story, draw

REPAIRS = {
    "worker": {},
    "control plane": {"control_plane": True},
    "control plane with the hook": {"control_plane": True, "hook": True},
    "owner": {"control_plane": True, "hook": True, "ladder": ("Owner",)},
    "plain Node": {"plain": True, "ladder": ("Restart",), "provider": "fences"},
    "remediator": {"ladder": ("Template", "Delete")},
    "Gardener": {"gardener": True},
    "control plane that never came up": {"control_plane": True, "unborn": True},
}
MISHAPS = ("kill_worker", "stall_worker", "kill_watcher", "stall_watcher", "lose_reply", "lose_request", "empty_redis")


def test_seeded_histories_keep_the_promises_and_have_teeth():
    covered = Counter()
    rare = islice((seed for seed in count(300) if draw(seed).unborn), 10)
    for seed in (*range(300), *rare):
        history = play(draw(seed))
        assert not history.broken, f"seed {seed}\n{shortest(history)}"
        covered.update(history.seen.keys())
    acts = ("delete_machine", "remove_member", "hand_over", "create_remediator", "Restart", "Replace", "fence")
    moments = ("kill_worker in mid-step", "stall_worker in mid-step", "repair before the control plane is up")
    for what in (*acts, *moments, "hook released", "retry"):
        assert covered[what] >= 3, what


def leniency(*faults, **settings):
    history = play(Story(faults, **settings))
    assert not history.broken, str(history)
    return {what: count for what, count in history.seen.items() if what.startswith(("allowance", "excuse"))}


def test_an_allowance_or_an_excuse_is_counted_only_where_it_decides():
    assert leniency(Fault("die")) == {}
    assert leniency(Fault("die"), Fault("step_clock")) == {}
    assert leniency(Fault("die"), Fault("hold_all", cue="acting")) == {"allowance: worker's checks": 1}
    assert leniency(Fault("die"), Fault("duds"), max_retry=0) == {"excuse: retries": 1}


def test_a_long_run_reports_each_allowance_and_excuse(capsys):
    report(Counter({"allowance: queued step": 2}), Counter({"allowance: queued step": 5}))
    lines = [line.split(" (")[0].split(maxsplit=2) for line in capsys.readouterr().out.splitlines() if ": " in line]
    assert len(lines) == len(ALLOWANCES) + len(EXCUSES)
    assert [line for line in lines if line[:2] != ["0", "0"]] == [["2", "5", "allowance: queued step"]]


@st.composite
def mishaps(draw):
    cue = draw(st.sampled_from(list(CUES)))
    nth, lasts = draw(st.integers(1, CUES[cue])), draw(st.sampled_from((0, 9, 14)))
    return Fault(draw(st.sampled_from(MISHAPS)), cue=cue, nth=nth, lasts=lasts)


@pytest.mark.parametrize("repair", REPAIRS)
@settings(max_examples=15, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(faults=st.lists(mishaps(), min_size=1, max_size=3))
def test_one_repair_happens_exactly_once_whatever_befalls_nodemend(repair, faults):
    history = play(Story((Fault("sicken"), *faults), **REPAIRS[repair]))
    assert not history.broken, str(history)
    phases = [raw["status"]["phase"] for raw in history.store["remediations"].values()]
    assert len(phases) == 1, str(history)


def test_a_seed_gives_one_history_whatever_the_hash_seed():
    script = "from tests.simulation.history import play; from tests.simulation.story import draw\n"
    script += "for seed in range(25): history = play(draw(seed)); print(history, history.store.version)"

    def printed(hash_seed):
        env, root = os.environ | {"PYTHONHASHSEED": hash_seed}, Path(__file__).parents[2]
        return subprocess.run([sys.executable, "-c", script], env=env, cwd=root, capture_output=True, check=True).stdout

    first = printed("1")
    assert b"ACT" in first
    assert first == printed("2")
