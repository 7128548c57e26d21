"""`approve`, `cancel`, `hold` and `resume`. Each changes one field, and the service does the rest."""

from collections.abc import Callable

from clusters import ours
from clusters.errors import ApiError, ClusterError
from clusters.kube import CONFIG_MAPS, NODES, REMEDIATIONS, Kube
from clusters.objects import HOLD_UNTIL
from machines.remediation import BY_HAND, DRY_RUN, Remediation, StepName
from machines.values import Json, stamp
from nodemend.operate import reports, screen
from nodemend.operate.exits import Exit, Stop
from nodemend.operate.finding import Finder
from nodemend.operate.session import Session, unfinished

_CONFLICTS = 10


def irrevocable(repair: Remediation) -> bool:
    """It is past an irreversible step. A hand-over alone can be taken back for as long as the owner has not acted."""
    status = repair.status
    handed = status.done(StepName.HAND_OVER) and status.reason in ("StepDone", "WaitingForEffect", "WaitingForOwner")
    return status.committed and not status.finished and (status.lost_member or not handed)


def _unfinished(session: Session, name: str) -> Remediation:
    """By its own name, or by its machine's."""
    repairs = session.repairs()
    named = [r for r in repairs if r.name == name] or [r for r in repairs if r.spec.subject.name == name]
    if not named:
        raise Stop(f"there is no Remediation of {name} {session.scope}; check the name and -n")
    if len({r.spec.subject.uid for r in named if not r.status.finished}) > 1:
        raise Stop(f"several machines are called {name}; name one of {', '.join(r.name for r in named)}")
    if not (repair := reports.leading(named)):
        last = named[-1]
        raise Stop(f"Remediation {last.name} has ended as {last.status.phase}: {last.status.message}", Exit.REFUSED)
    if repair.problem:
        raise Stop(reports.unreadable(repair), Exit.REFUSED)
    return repair


def _edit(session: Session, name: str, change: Json, objection: Callable[[Remediation], str]) -> Remediation:
    """Change the spec of exactly the Remediation that was checked."""
    for conflicts_left in reversed(range(_CONFLICTS)):
        repair = _unfinished(session, name)
        if cause := objection(repair):
            raise Stop(f"Remediation {repair.name} {cause}", Exit.REFUSED)
        body = {"metadata": {"resourceVersion": repair.version}, "spec": change}
        try:
            session.kube.patch(REMEDIATIONS.path(repair.namespace, repair.name), body)
            break
        except ApiError as error:
            if not (error.conflict and conflicts_left):
                raise
    return repair


def approve(session: Session, name: str) -> None:
    def objection(repair: Remediation) -> str:
        if repair.status.reason == DRY_RUN:
            return f"is a dry run; to repair it, run `{_remediate(session, repair)}`"
        return "is cancelled or deleted" if repair.called_off else ""

    repair = _edit(session, name, {"approved": True}, objection)
    screen.say(f"The repair of {repair.spec.subject.name} is approved (Remediation {repair.name}).")
    for gate in repair.status.gates if repair.status.phase == "Waiting" else ():
        if gate.holds and gate.name != "AwaitingApproval":
            screen.say(f"{gate.name} still holds it: {gate.message}")
    if absent := session.absent_watcher():
        screen.warn(f"{absent}, so it waits for one")


def cancel(session: Session, name: str) -> None:
    def objection(repair: Remediation) -> str:
        return f"is past an irreversible step, so it is carried through: {repair.status.message}" * irrevocable(repair)

    repair = _edit(session, name, {"cancelled": True}, objection)
    screen.say(f"The repair of {repair.spec.subject.name} is cancelled (Remediation {repair.name}).")
    if step := repair.status.in_doubt or (repair.status.committed and repair.status.step(StepName.HAND_OVER)):
        screen.warn(f"step {step.name} has begun, and may take effect all the same")
    if repair.spec.machine:
        screen.say(f"nodemend leaves it alone until it recovers, or you run: {_remediate(session, repair)}")


def _remediate(session: Session, repair: Remediation) -> str:
    return session.command(f"remediate {repair.spec.subject.name}", repair.namespace)


def set_hold(kube: Kube, path: str, uid: str, until: str | None) -> None:
    kube.patch(path, {"metadata": {"uid": uid, "annotations": {HOLD_UNTIL: until}}})


def hold(session: Session, name: str, policy: str | None, until: float) -> None:
    found = Finder(session).one(name, policy)
    set_hold(*found.place, found.host.uid, stamp(until))
    screen.say(f"{name} is held until {stamp(until)}.")
    _warn_of_the_unstoppable([r for r in session.repairs(unfinished) if r.spec.subject.uid == found.machine.uid])


def resume(session: Session, name: str, policy: str | None) -> None:
    found = Finder(session).one(name, policy)
    machine, held = found.machine, bool(found.host.hold_until)
    if held:
        set_hold(*found.place, found.host.uid, None)
    causes = [session.hold_all(), found.host.pause]
    try:
        if not machine.bare and (node := found.reader.peer(machine, None).node) and node.hold_until:
            set_hold(found.reader.workload, NODES.path("", node.name), node.uid, None)
            held = True
    except ClusterError as error:
        screen.warn(f"a hold on its Node, if there is one, stays: {error}")
    screen.say(f"The hold on {name} is lifted." if held else f"{name} had no hold.")
    causes += [f"policy {p.name} is paused" for p in found.policies if p.spec and p.spec.paused]
    own = [r for r in session.repairs() if r.spec.subject.uid == machine.uid]
    causes += [reports.unreadable(repair) for repair in own if repair.problem]
    for last in own[-1:]:
        if last.stops_others and last.status.reason == BY_HAND:
            causes.append(f"its repair was cancelled; run `{_remediate(session, last)}`")
    for cause in filter(None, causes):
        screen.say(f"It is still paused: {cause}")


def hold_all(session: Session, reason: str) -> None:
    session.insist_on_home()
    body = {"metadata": {"name": ours.HOLD_ALL}, "data": {"reason": reason}}
    try:
        session.kube.create(CONFIG_MAPS.path(session.home), body)
    except ApiError as error:
        if not error.conflict:
            raise
        if reason:
            session.kube.patch(CONFIG_MAPS.path(session.home, ours.HOLD_ALL), body)
    screen.say(f"Every repair is held, in all namespaces, until you run: {session.command('resume --all')}")
    if absent := session.absent_watcher():
        screen.warn(f"{absent}; if nodemend runs in another, this holds nothing, so add --nodemend-namespace")
    try:
        _warn_of_the_unstoppable(session.repairs(unfinished))
    except ClusterError as error:
        screen.warn(f"cannot tell whether a repair is past an irreversible step: {error}")


def resume_all(session: Session) -> None:
    session.insist_on_home()
    if note := ours.read_note(session.kube, session.home, ours.HOLD_ALL):
        session.kube.delete(CONFIG_MAPS.path(session.home, note.name), note.uid)
    screen.say(
        "The hold on all repairs is lifted. Holds on single machines stay." if note else "There was no such hold."
    )


def _warn_of_the_unstoppable(repairs: list[Remediation]) -> None:
    for repair in filter(irrevocable, repairs):
        screen.warn(
            f"the repair of {repair.spec.subject.name} is past an irreversible step, so its present action goes on"
        )
