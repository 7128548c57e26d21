"""What, besides quorum, makes it unsafe to take a control plane machine away. Each answer is a cause, or empty."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from machines.policy import HEALTH
from machines.quorum import Peer, down_voter
from machines.remediation import Remediation
from machines.replacements import newer
from machines.situation import Situation
from machines.snapshots import Machine, Owner, status_of


class History(NamedTuple):
    """What the watcher knows of this control plane's other repairs."""

    running: Mapping[str, str] = {}
    """The names, by UID, of the other machines that hold a control plane slot."""
    previous: Remediation | None = None
    first: str = ""
    """A more broken machine that is safe to repair."""
    repaired: Collection[str] = ()
    """The names of the machines that we have repaired."""
    memberless: Collection[str] = ()
    """The UIDs, among `running`, of the machines whose repairs have made their change to etcd."""
    awaiting_deletion: Collection[str] = ()
    """The UIDs, among `running`, of the machines that have lost their members and are not deleted yet."""


def previous(acted: Iterable[Remediation]) -> Remediation | None:
    """The latest repair that took a machine away. Repeating it once the member is gone asks for no second voter."""
    replacing = [r for r in acted if r.status.action and r.status.action.replaces]
    had_member = {r.spec.subject.uid for r in replacing if r.status.member}
    counted = (r for r in replacing if r.status.member or r.spec.subject.uid not in had_member)
    return max(counted, key=lambda r: r.status.acted_at or 0, default=None)


def last_machine(s: Situation) -> str:
    if s.never_initialised:
        return ""
    live = [peer for peer in s.others if not peer.machine.deleting]
    if not live:
        return "it is the only machine of its control plane"
    if not Peer(s.machine, s.node).etcd_only:
        live = [peer for peer in live if not peer.etcd_only]
    if not live:
        return "no other machine of its control plane runs an API server"
    if not any(_serves(s, peer) for peer in live):
        return f"none of the {len(live)} other control plane machines has healthy components"
    return ""


def _serves(s: Situation, peer: Peer) -> bool:
    unready = s.survey.unready_nodes if s.survey else ()
    return bool(peer.node and peer.node.ready and peer.node.name not in unready and not _broken(s, peer.machine))


def _broken(s: Situation, machine: Machine) -> list[str]:
    external = bool(s.owner and s.owner.external_etcd)
    return [name for name in machine.broken_components if not (external and name.startswith("Etcd"))]


def stuck_behind(s: Situation, history: History | None) -> set[str]:
    """The UIDs of deletions that cannot start or finish until this nodeless machine is gone."""
    if s.machine.has_node_ref or not s.request.machine:
        return set()
    machines = [s.machine, *(peer.machine for peer in s.others)]
    going = (m for m in machines if m.deleting or (history and m.uid in history.awaiting_deletion))
    return {m.uid for m in going if _hook_waits_for(m, machines) is s.machine}


def _hook_waits_for(victim: Machine, machines: Sequence[Machine]) -> Machine | None:
    """The owner's hook fails on every pass while the newest other Machine has no nodeRef."""
    rest = [m for m in machines if m is not victim and not m.deleting]
    if not (victim.owner_hook and victim.has_node_ref and rest):
        return None
    newest = max(rest, key=lambda m: (m.created, m.name))
    return None if newest.has_node_ref else newest


def hook_would_stick(s: Situation) -> str:
    nodeless = _hook_waits_for(s.machine, [peer.machine for peer in s.others])
    return f"its deletion would stick at the owner's hook while {nodeless.name} has no Node" if nodeless else ""


def deletion_waits(s: Situation) -> str:
    """Why a machine whose member we have removed is not deleted yet."""
    going = (m for m, _ in s.others if m.deleting and not m.has_node_ref and s.machine.owner_hook)
    return hook_would_stick(s) or next((f"{m.name} is being deleted" for m in going), "")


def busy(s: Situation, history: History | None) -> str:
    if (cause := _under_way(s, history)) or s.request.manual:
        return cause
    return ("" if s.member_dead else _unsettled(s)) or _out_of_turn(s, history)


def _under_way(s: Situation, history: History | None) -> str:
    stuck = stuck_behind(s, history)
    for uid, name in history.running.items() if history else ():
        if uid not in stuck and not (history and s.member_dead and uid in history.memberless):
            return f"{name} is being repaired"
    for peer in s.others:
        votes = bool(s.survey and any(not member.learner for member in peer.claims(s.survey.members)))
        if peer.machine.deleting and peer.machine.uid not in stuck and (votes or not s.member_dead):
            return f"{peer.machine.name} is being deleted"
    mark = s.owner.in_progress if s.owner and not s.member_dead else None
    if history and s.owner and mark and mark.machine not in (s.machine.name, *history.repaired):
        stale = any(machine.created > mark.at for machine in (s.machine, *(peer.machine for peer in s.others)))
        if not stale:
            return (
                f"the remediation-in-progress annotation of {s.owner.name} says that {mark.machine} is being replaced"
            )
    return ""


def _unsettled(s: Situation) -> str:
    others = [peer.machine for peer in s.others]
    for machine in others:
        if not machine.joined and not machine.deleting and status_of(machine.conditions, HEALTH) != "False":
            return f"{machine.name} is still provisioning"
    if voter := s.survey and not s.machine.joined and down_voter(s.survey, Peer(s.machine, s.node)):
        return f"it cannot join while etcd member {voter} is down"
    if not (s.action.deletes and s.owner and s.owner.runs_control_plane):
        return ""
    if cause := hook_would_stick(s):
        return cause
    if s.cluster.wanted_version not in ("", s.owner.kubernetes_version) and not s.never_initialised:
        return f"an upgrade from {s.owner.kubernetes_version} to {s.cluster.wanted_version} is about to start"
    rolling = s.owner.rolling or any(m.outdated for m in (s.machine, *others)) or 0 < s.owner.replicas <= len(others)
    # An owner that also finds the machine broken is blocked by it, or is deleting that same one.
    if rolling and s.machine.joined and not _broken(s, s.machine):
        return f"{s.owner.name} is rolling out or scaling down, and may delete another machine at any moment"
    return ""


def _out_of_turn(s: Situation, history: History | None) -> str:
    if not history:
        return ""
    quorum, previous = s.quorum, history.previous
    if quorum and quorum.member and quorum.member.health == "healthy" and previous:
        voters = [s.machine, *(machine for _, machine in quorum.survivors)]
        if _short_of_voter(voters, previous, s.owner):
            return f"its member is healthy, and {previous.spec.subject.name} has no healthy voting replacement yet"
    return f"{history.first} is more broken and goes first" if history.first else ""


def _short_of_voter(voters: Sequence[Machine], previous: Remediation, owner: Owner | None) -> bool:
    baseline = previous.status.baseline
    if not baseline or previous.status.replacement_needed is False:
        return False
    if owner and owner.kind.endswith("ControlPlane") and len(voters) >= owner.replicas:
        return False
    rejoined = previous.spec.subject.uid  # a provider may reinstall a machine in place
    return not any(newer(machine, baseline) or machine.uid == rejoined for machine in voters)


def urgency(s: Situation) -> tuple[bool, bool, float, str]:
    """Sorts the most broken first: a dead member, then no Node, then the oldest."""
    return (not s.member_dead, s.node is not None, s.machine.created, s.machine.name)
