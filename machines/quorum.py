"""etcd quorum, from a measurement. A member that gave no answer is never counted as healthy."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from machines.remediation import MemberReport
from machines.snapshots import Machine, Node

Health = Literal["healthy", "unhealthy", "down", "unknown"]


@dataclass(frozen=True, slots=True)
class Member:
    id: str
    name: str
    """Empty until the member has started."""
    peer_urls: tuple[str, ...] = ()
    learner: bool = False
    health: Health = "unknown"
    """unhealthy: it answers, but fails a linearizable read or has an alarm. unknown: the way to it is broken."""
    detail: str = ""
    route: str = ""
    """How it was reached, if it was."""

    @property
    def label(self) -> str:
        return self.name or f"unstarted {self.id}"

    @property
    def reachable(self) -> bool:
        return self.health in ("healthy", "unhealthy")

    @property
    def dead_voter(self) -> bool:
        return self.health == "down" and not self.learner


@dataclass(frozen=True, slots=True)
class Survey:
    """One measurement of a control plane."""

    members: tuple[Member, ...] = ()
    leader: str = ""
    external: bool = False
    """etcd runs elsewhere, so there are no members to consider."""
    error: str = ""
    unready_nodes: tuple[str, ...] = ()
    """Nodes with a control plane pod that is not Ready."""

    def report(self) -> list[MemberReport]:
        def role(member: Member) -> str:
            return "leader" if member.id == self.leader else "learner" if member.learner else "voter"

        return [
            MemberReport(id=m.id, name=m.name, role=role(m), health=m.health, detail=m.detail) for m in self.members
        ]


class Peer(NamedTuple):
    """A machine and its Node."""

    machine: Machine
    node: Node | None

    @property
    def control_plane(self) -> bool:
        return self.machine.control_plane or bool(self.node and self.node.control_plane)

    @property
    def etcd_only(self) -> bool:
        return (self.node if self.node and self.node.control_plane else self.machine).etcd_only

    def claims(self, members: Sequence[Member]) -> list[Member]:
        """The members that could be this machine's: by Node name, else by peer address."""
        name = self.node.name if self.node else self.machine.own_node_name
        addresses = {*self.machine.addresses, *(self.node.addresses if self.node else ())}
        return [m for m in members if name and m.name == name] or [
            m for m in members if any(urlsplit(url).hostname in addresses for url in m.peer_urls)
        ]


def down_voter(survey: Survey, joiner: Peer, earlier: str = "") -> str:
    """The name of a member that keeps the machine from joining: etcd admits nobody while a voter is down.

    The one that was found `earlier` counts as down until it answers or is gone.
    """
    own = joiner.claims(survey.members)
    down = (m for m in survey.members if m.dead_voter or (m.name == earlier and not m.reachable))
    return next((m.name for m in down if m.name and m not in own), "")


class Quorum(NamedTuple):
    refusal: Literal["", "EtcdUnreachable", "EtcdQuorum"]
    message: str
    member: Member | None = None
    """The victim's, if it has one."""
    survivors: tuple[tuple[Member, Machine], ...] = ()
    """The other healthy voters, newest machine first."""


def assess(survey: Survey, victim: Peer, others: Sequence[Peer], *, keeps_member: bool, orphan: str = "") -> Quorum:
    """May the victim go? With `keeps_member` it only restarts, so the others must hold the present quorum alone."""
    if survey.external and not survey.error:
        if host := next((h for peer in (victim, *others) for h in peer if h and h.etcd_sign), None):
            remedy = "set etcd.access to Direct, with etcd.endpoints and a client certificate in etcd.secretName"
            return Quorum("EtcdUnreachable", f"etcd is said to be external, but {host.name} {host.etcd_sign}; {remedy}")
        return Quorum("", "etcd is external")
    if survey.error or not survey.members:
        return Quorum("EtcdUnreachable", survey.error or "etcd listed no members")

    claimed = [(peer.claims(survey.members), peer.machine) for peer in others]
    if not any(members for members, _ in claimed):
        listed = ", ".join(member.label for member in survey.members)
        return Quorum("EtcdUnreachable", f"members {listed} match none of the other machines: this is some other etcd")
    own = [m for m in survey.members if m.id == orphan] if orphan else victim.claims(survey.members)
    rivals = [machine.name for members, machine in claimed if set(members) & set(own)]
    if len(own) > 1 or rivals:
        whose = f"; {', '.join(rivals)} matches too" if rivals else ""
        return Quorum("EtcdQuorum", f"cannot tell that {' or '.join(m.label for m in own)} is its member alone{whose}")

    member = own[0] if own else None
    rest = [m for m in survey.members if m is not member]
    joining = [m for m in rest if m.learner or not m.name]
    # Nobody finishes joining while a voter is down, so a dead member would wait for ever.
    if joining and not (member and member.dead_voter):
        return Quorum("EtcdQuorum", f"member {joining[0].label} is still joining", member)
    rest = [m for m in rest if not m.learner]

    hosts = {members[0].id: machine for members, machine in claimed if len(members) == 1}
    healthy = [(m, hosts[m.id]) for m in rest if m.health == "healthy" and m.id in hosts]
    healthy.sort(key=lambda pair: (pair[1].created, pair[1].name), reverse=True)
    voters = len(rest) + (keeps_member and member is not None and not member.learner)
    needed = voters // 2 + 1
    sick = [
        f"{m.label} {'belongs to no machine' if m.health == 'healthy' else f'is {m.health}'}"
        for m in rest
        if m.health != "healthy" or m.id not in hosts
    ]
    message = (
        f"{len(healthy)} of the {voters} voters {'would be up' if keeps_member else 'that would remain are healthy'}"
    )
    message += f"; quorum needs {needed}" + (f" ({', '.join(sick)})" if sick else "")
    return Quorum("" if len(healthy) >= needed else "EtcdQuorum", message, member, tuple(healthy))
