"""What the watcher keeps for each covered machine and each policy, beside the snapshots."""

from collections import Counter
from dataclasses import dataclass, field

from machines import gates
from machines.gates import Answer
from machines.health import Finding, Record
from machines.lifecycle import SEVERITY, UNHEALTHY, State
from machines.policy import PolicySpec
from machines.snapshots import Machine, Policy
from machines.values import seconds


@dataclass(slots=True, eq=False)
class Coverage:
    """One policy over its machines. The counts move with each change, so nothing walks the fleet to get them."""

    policy: Policy
    spec: PolicySpec
    states: Counter[State] = field(default_factory=Counter)
    troubled: set[str] = field(default_factory=set)
    """The UIDs of the machines that are neither Running nor Deleted."""
    rivalled: dict[str, str] = field(default_factory=dict)
    """By UID, the other health checker that also selects the machine."""
    warnings: dict[str, str] = field(default_factory=dict)
    exceeded: bool = False
    allowed: bool = True
    calmed_at: float = 0.0
    """When maxUnhealthy last stopped being exceeded."""
    frozen: str = ""
    reported_at: float = 0.0

    @property
    def name(self) -> str:
        return self.policy.name

    @property
    def grace(self) -> float:
        return seconds(self.spec.freeze.unfrozen_grace_period)

    @property
    def expected(self) -> int:
        return self.states.total() - self.states[State.DELETED]

    @property
    def unhealthy(self) -> int:
        return sum(self.states[state] for state in UNHEALTHY)

    @property
    def longest_repair(self) -> float:
        """From the first bad sign to the start of the last rung."""
        timeouts = (seconds(rule.timeout) for rule in self.spec.checks.unhealthy_node_conditions)
        return max(timeouts, default=0.0) + self.grace + sum(seconds(a.timeout) for a in self.spec.ladder[:-1])

    def writes(self, uid: str) -> bool:
        return self.spec.remediation.mode != "DryRun" and uid not in self.rivalled

    def acts(self, uid: str) -> bool:
        return self.spec.acts and uid not in self.rivalled

    def count(self, uid: str, old: State | None, new: State | None) -> None:
        if old:
            self.states[old] -= 1
        if new:
            self.states[new] += 1
        if new in (None, State.RUNNING, State.DELETED):
            self.troubled.discard(uid)
        else:
            self.troubled.add(uid)

    def rebalance(self, now: float) -> bool:
        """True if the unhealthy count crossed a limit."""
        figures = (self.spec.remediation, self.unhealthy, self.expected)
        before = (self.exceeded, self.allowed)
        self.exceeded, self.allowed = gates.exceeded(*figures), gates.allowance(*figures) is not None
        if before[0] and not self.exceeded:
            self.calmed_at = now
        return before != (self.exceeded, self.allowed)


@dataclass(slots=True, eq=False)
class Verdict:
    """One machine under one policy."""

    coverage: Coverage
    record: Record
    finding: Finding | None = None
    """None until the machine has been seen well enough to judge. It is counted from then on."""


@dataclass(slots=True, eq=False)
class Tracked:
    machine: Machine
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    """By policy name."""
    state: State | None = None
    first_seen: float = 0.0
    joinable_since: float = 0.0
    """For a control plane machine, since when etcd is known to have had no voter down."""
    down_voter: str = ""
    node_gone: bool = False
    mirrored: tuple[str, ...] = ()
    hold: Answer | None = None
    covered: bool = False
    """A policy has selected it, and what that wrote has not been taken back yet."""


def worst(verdicts: list[Verdict]) -> Verdict | None:
    """Of equally bad ones the first by policy name, so that the choice is stable."""
    judged = sorted((v for v in verdicts if v.finding), key=lambda v: v.coverage.name)
    return max(judged, key=lambda v: (SEVERITY[v.record.state], v.record.failed), default=None)
