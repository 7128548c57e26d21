"""Everything that the gates and the plan know of one repair.

The watcher fills it from its snapshots and a worker from direct reads, so both decide with the same code.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from machines.policy import Action, PolicySpec
from machines.quorum import Peer, Quorum, Survey, assess
from machines.remediation import RemediationSpec
from machines.snapshots import ClusterInfo, Machine, Node, Owner


@dataclass(frozen=True, kw_only=True)
class Situation:
    now: float
    request: RemediationSpec
    action: Action
    machine: Machine
    node: Node | None
    cluster: ClusterInfo
    policies: Mapping[str, PolicySpec]
    """By name, those whose pause, approval and limits apply."""
    owners: Sequence[Owner] = ()
    """The machine's owner, then that one's."""
    hold_all: str = ""
    others: Sequence[Peer] = ()
    """The other control plane machines, if this is one."""
    survey: Survey | None = None
    heir: str = ""
    """The plain Node that has taken over its host."""
    control_plane_owner: Owner | None = None
    """The cluster's control plane object, if it is of a kind that we read."""
    admitted_dead: bool = False
    """Its repair is running, and its member was dead at the admission."""

    @property
    def owner(self) -> Owner | None:
        return self.owners[0] if self.owners else None

    @property
    def control_plane(self) -> bool:
        return Peer(self.machine, self.node).control_plane

    @property
    def never_initialised(self) -> bool:
        """Every witness must agree, since this waives the etcd checks."""
        joined = self.machine.joined or any(peer.machine.joined for peer in self.others)
        # A move or a restore empties every status, but an owner makes a second Machine only once its first has joined.
        grown = self.owner and self.owner.runs_control_plane and any(not p.machine.deleting for p in self.others)
        return not (self.cluster.initialised or joined or grown or (self.owner and self.owner.initialised))

    @property
    def needs_survey(self) -> bool:
        return self.control_plane and not self.never_initialised

    @cached_property
    def quorum(self) -> Quorum | None:
        if not (self.survey and self.needs_survey):
            return None
        machine, orphan = self.machine, self.request.etcd_member or ""
        if self.owner and self.owner.runs_control_plane and not self.owner.external_etcd:
            machine = replace(machine, etcd_sign=f"belongs to a {self.owner.kind} with no external etcd")
        victim = Peer(machine, self.node)
        return assess(self.survey, victim, self.others, keeps_member=not self.action.replaces, orphan=orphan)

    @property
    def member_dead(self) -> bool:
        """Such a repair goes first: etcd admits nobody meanwhile, and loses no tolerance by the removal."""
        if not self.quorum:
            return self.admitted_dead
        return bool(self.quorum.member and self.quorum.member.dead_voter)

    @property
    def leads(self) -> bool:
        return bool(self.survey and self.quorum and self.quorum.member and self.quorum.member.id == self.survey.leader)


def heir_of(machine: Machine, others: Iterable[Peer]) -> str:
    """A provider finds a plain Node's host by its providerID, so it would hit a newer or Ready Node with the same."""
    if not machine.bare:
        return ""
    alike = (peer for peer in others if peer.machine.lineage == machine.lineage and peer.machine.uid != machine.uid)
    return next((m.name for m, node in alike if m.created > machine.created or (node and node.ready)), "")


def orphan(request: RemediationSpec) -> Machine:
    """Stands in for the machine that an orphaned etcd member does not have."""
    return Machine(name=request.subject.name, uid=request.subject.uid, control_plane=True)
