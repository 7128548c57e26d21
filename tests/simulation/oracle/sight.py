"""What nodemend could have known, and when: the windows in which the oracle judges a decision.

Nobody can check and act in one instant. So a gate counts as broken only if it was closed for the whole of a window.
"""

from itertools import pairwise
from typing import NamedTuple

from tests.simulation.world import majority

LAG_S = 0.3
"""From a change to the decision that follows from it, when nothing is in the way."""
CHECKS_S, VIEW_S, QUEUED_S, SHORT_CUT_S = 7.0, 10.0, 10.0, 3.0
_START = 1e-9  # the world is built at 0
FOREVER = float("inf")
# A dead worker's claim on a step lapses after 12 s, and the step is then sent again.
_AFTERMATH_S = 15.0
_RESEND_S = 5.0  # a probe that got no result is sent again by then
_LOSSES = {"lose_reply", "lose_request", "lose_journal"}
_OF_MANAGEMENT = {"cut_management", "hang_management", "stall_watcher", "stale_journal", "unreadable"}
_HINDRANCES = _LOSSES | _OF_MANAGEMENT | {
    "cut_workload", "hang_workload", "stale_nodes", "stale_machines", "wrong_cluster", "nodes_vanish",
    "kill_worker", "stall_worker", "kill_watcher",
    "lose_tasks", "delay_tasks", "slow_queue", "empty_redis", "stop_redis",
}  # fmt: skip


class Window(NamedTuple):
    start: float
    end: float
    allowance: str
    """What is used if a rule holds somewhere in the window, but no longer does."""


def spans(timeline, test):
    """The stretches of a timeline, as (start, end), in which its table passes the test."""
    found = []
    for (at, table), (until, _) in pairwise([*timeline, (FOREVER, None)]):
        if test(table):
            start = found.pop()[0] if found and found[-1][1] == at else at
            found.append((start, until))
    return found


def overlap(stretches, start, end):
    """How much of the time between start and end lies in at least one of the stretches."""
    total = 0.0
    for began, ended in sorted(stretches):
        total += max(0.0, min(ended, end) - max(began, start))
        start = max(start, ended)
    return total


def without(stretches, gaps):
    """The parts of the stretches that lie in no gap."""
    for gap_start, gap_end in gaps:
        parts = (part for a, b in stretches for part in ((a, min(b, gap_start)), (max(a, gap_end), b)))
        stretches = [(a, b) for a, b in parts if a < b]
    return stretches


class Sight:
    def __init__(self, clock, store):
        self._clock, self._store = clock, store
        self.fog, self.outages = [], []
        """When watches were held up; and outages, from when they must have been noticed."""
        self._hindrances, self._losses = [], []

    def struck(self, fault):
        now = self._clock.now
        if fault.kind in _LOSSES:
            self._losses.append((fault.kind, now))
        elif fault.kind in _HINDRANCES:
            self._hindrances.append((fault.kind, now, now + fault.lasts))

    def wrote(self):
        """A loss befalls the next write, whenever that comes."""
        if self._losses:
            self._hindrances.append((*self._losses.pop(), self._clock.now))

    def hindered(self, start, end, but_for_one=""):
        """A fault of nodemend's processes, or of its ways to the world, was felt between the two times."""
        felt = [kind for kind, began, ended in self._hindrances if began <= end and start <= ended + _AFTERMATH_S]
        voters = self._store.during("voters", start - _AFTERMATH_S, end)
        felt += ["quorum lost" for table in voters if table and not majority(sum(table.values()), len(table))]
        return [*felt, *(kind for kind, _ in self._losses)] not in ([], [but_for_one])

    def of_worker(self, thread):
        return Window(max(thread.began, thread.sent - CHECKS_S), thread.sent, "worker's checks")

    def held_up_since(self, now):
        """The latest moment of which the watcher has heard everything."""
        start = now - LAG_S
        for began, ended in sorted(self.fog, reverse=True):
            if began < start <= ended + LAG_S or start <= began <= now:
                start = min(start, began - LAG_S)
        return start

    def of_watcher(self, decided):
        return Window(max(self.held_up_since(decided), decided - VIEW_S - LAG_S, _START), decided, "watcher's view")

    def of_writer(self, thread):
        return self.of_worker(thread) if thread.step else self.of_watcher(thread.began)

    def of_queued_step(self, thread, good_for=QUEUED_S):
        """For what only the watcher can judge: from its view when it sent the task, to the worker's request."""
        sent = thread.began - min(thread.queued or 0, good_for)
        return Window(self.of_watcher(sent).start, thread.sent, "queued step")

    def terms(self):
        """Each watcher, with when it began and ceased to lead."""
        timeline = pairwise([*self._store.timeline("watcher"), (FOREVER, None)])
        return [(table["leader"], at, until) for (at, table), (until, _) in timeline if table]

    def unseen(self):
        """The stretches in which no watcher had a fresh view of this cluster."""
        timeline = self._store.timeline
        gaps = [
            *self.fog,
            *spans(timeline("astray"), bool),
            *spans(timeline("healthpolicies"), lambda policies: "first" not in policies),
            *spans(timeline("watcher"), lambda watcher: not watcher),
            *((began, self._first_probe(began)) for _, began, _ in self.terms()),
        ]
        return [(began - LAG_S, ended + LAG_S) for began, ended in gaps]

    def _first_probe(self, began):
        """A new watcher judges nothing before a probe has come back through the queue."""
        lost = (b for kind, a, b in self._hindrances if kind in ("stop_redis", "lose_tasks") and a <= began <= b)
        return max((ended + _RESEND_S for ended in lost), default=began)

    def remembers(self, start, end):
        """A watcher saw what was so between the two times, and since then the cluster has always had a policy."""
        forgot = spans(self._store.timeline("healthpolicies"), lambda policies: "first" not in policies)[-1][1]
        return any(b - a > LAG_S for a, b in without([(max(start, forgot), end)], self.unseen()))

    def unrecorded(self):
        """The stretches whose events a watcher could not write down before it was replaced."""
        stuck = [(a, b) for kind, a, b in self._hindrances if kind in _OF_MANAGEMENT | _LOSSES]
        ends = [until for _, _, until in self.terms()]
        return [(a - LAG_S, until) for a, b in stuck for until in ends if a <= until <= b + SHORT_CUT_S]

    def ahead(self, process, since):
        """How far the process's clock is ahead of that of any watcher that has led since then."""
        return max([0.0, *(process.skew - leader.skew for leader, _, until in self.terms() if until >= since)])
