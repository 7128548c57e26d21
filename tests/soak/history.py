"""What the driver broke and what the observer saw, and the limits that the soak's policies set."""

import time
from collections import defaultdict
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

WORKERS, VOTERS = 6, 3
MAX_UNHEALTHY = 3
FREEZE_AT = 4  # 60% of the workers
MAX_IN_FLIGHT = {"workers": 2, "cp": 1}
# Longer than every window in checks.py, so that a fault which starts with a bad spell must hold its repair.
TIMEOUT_S = 25
RECOVERY_S = 5

_EPOCH = time.time() - time.monotonic()


def now():
    """Comparable with the services' logs, but it never steps."""
    return _EPOCH + time.monotonic()


def pool_of(machine):
    return machine.split("-")[1]


@dataclass
class Fault:
    """Broken from `start`. The driver began to undo that at `end`, and had finished at `over`."""

    part: str
    how: str
    start: float
    end: float = inf
    over: float = inf
    cluster: str = ""
    name: str = ""

    def covers(self, since, until):
        return self.start <= since and until <= self.end

    def touches(self, since, until):
        return self.start <= until and since <= self.over


class Act(NamedTuple):
    """An irreversible step, taken between `earliest` and `latest`: a delete, hand-over, removal or call."""

    kind: str
    cluster: str
    machine: str
    earliest: float
    latest: float
    key: str = ""
    """Of a call. Only the first with each key is an act."""
    deleting: tuple[str, ...] = ()
    """The other Machines of its pool that were being deleted at that point of the same watch."""


@dataclass
class History:
    faults: list[Fault] = field(default_factory=list)
    acts: list[Act] = field(default_factory=list)
    journalled: set[str] = field(default_factory=set)
    """The machines that had a Remediation with a step in it."""
    rosters: dict = field(default_factory=lambda: defaultdict(list))
    """By cluster: when a write began that etcd then acknowledged, and the voters after it."""
    acknowledged: dict = field(default_factory=lambda: defaultdict(set))
    stored: dict = field(default_factory=lambda: defaultdict(set))
    """By cluster: the keys that its etcd held at the end."""
    gauges: dict = field(default_factory=lambda: defaultdict(list))
    """By whose and what: evenly spaced samples, from after the warm-up."""
    leftovers: list[str] = field(default_factory=list)
    crashes: list[str] = field(default_factory=list)
