"""One Remediation as the watcher sees it, and what it decides."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from machines.freeze import Frost
from machines.gates import Answer
from machines.health import Finding
from machines.lifecycle import State
from machines.policy import Action, EtcdAccess
from machines.remediation import Baseline, OwnerRef, Phase, Remediation, RemediationStatus, StepName
from machines.replacements import Pool
from machines.retries import Attempt
from machines.situation import Situation
from machines.snapshots import Machine, Node
from machines.values import NEVER, moment


class Ending(NamedTuple):
    phase: Phase
    reason: str
    message: str


class Successor(NamedTuple):
    machine: Machine
    health: State


@dataclass(kw_only=True)
class Case:
    now: float
    repair: Remediation
    machine: Machine | None
    node: Node | None
    finding: Finding | None
    """The verdict of the Remediation's own policy, if that still covers the machine."""
    frost: Frost
    grace: float
    successor: Successor | None
    """The replacement that it has claimed, or else the first that it could."""
    baseline: Callable[[], Baseline | None]
    owner: OwnerRef | None
    """The owner that would replace the machine."""
    pool: Callable[[], Pool]
    claimed: Callable[[Machine], bool]
    """Whether a repair has that machine for its replacement."""
    later: Callable[[], Sequence[Remediation]]
    """The repairs after it of its replacement, or with none of its own machine."""
    min_healthy_period: float = 0.0
    zone: str = ""
    covered: bool = False
    """Its policy selects the machine."""
    etcd: EtcdAccess | None = None
    """That of its policy, if it exists."""
    current: bool = True
    """No other unfinished Remediation of the machine goes before it."""
    blind: bool = False
    """Our view of the cluster is not fresh."""
    secret_gone: bool = False
    heir: str = ""
    """The plain Node that has taken over the machine's host."""
    cluster_gone: bool = False
    has_slot: bool = False
    ladder: Sequence[Action] = ()
    rung: int = 0
    attempt: Attempt = Attempt()  # noqa: RUF009 (immutable)
    situation: Situation | None = None
    gates: Sequence[Answer] = ()
    dry: bool = False
    objection: Ending | None = None
    """Why its policy, or another Remediation, leaves no place for it."""
    deferred: bool = False
    """Something that admission depends on is still being written."""

    @property
    def absent(self) -> bool:
        return self.machine is None or self.machine.deleting

    @property
    def overtaken(self) -> bool:
        """It has acted, and any further request would hit another Node."""
        return bool(self.heir and self.repair.status.acted_at and not self.repair.status.unsettled)

    @property
    def revocable(self) -> bool:
        """Handed to an owner that has not acted yet."""
        status = self.repair.status
        return status.done(StepName.HAND_OVER) and not status.done(StepName.REMOVE_MEMBER) and not self.absent


class Decision(NamedTuple):
    status: RemediationStatus
    hold: Answer | None = None
    wants_slot: bool = False
    wake: float = NEVER


def finish(status: RemediationStatus, ending: Ending, now: float) -> RemediationStatus:
    return status.but(**ending._asdict(), finished_at=moment(now), next=None, rung_deadline=None, rung_clock=None)
