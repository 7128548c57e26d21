"""`cleanup`: take back whatever nodemend has left on other people's objects, and nothing else."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

from clusters import capi, nodes, objects, ours
from clusters.errors import ClusterError
from clusters.kube import CONFIG_MAPS, FIELD_MANAGER, NODES, Kube
from clusters.objects import HOLD_UNTIL, annotations, dig
from clusters.remediators import Remediator
from clusters.target import Source, machine_path, write_node_conditions
from clusters.targets import TARGETS
from machines import plan, verdicts
from machines.policy import HAND_OVER, HEALTH, HOLD, ClusterRef
from machines.remediation import Remediation, StepName
from machines.snapshots import Host, Machine
from machines.values import Json
from nodemend.operate import reports, screen
from nodemend.operate.exits import Exit, Stop
from nodemend.operate.finding import Finder
from nodemend.operate.session import Session, unfinished
from nodemend.operate.steering import irrevocable, set_hold
from workflows import actions
from workflows.job import Job
from workflows.leadership import DURATION_S
from workflows.reading import Reader

_ROUNDS = 5
_THREADS = 8
_NODE_MARKS = {nodes.CORDONED: "cordon", nodes.TAINTED: "out-of-service taint"}


class Leftover(NamedTuple):
    uid: str
    on: str
    what: list[str]
    remove: Callable[[], object]


def cleanup(session: Session, *, dry_run: bool, yes: bool, force: bool) -> None:
    session.insist_on_home()
    if not dry_run:
        _insist_on_quiet(session, force)
    search = Search(session)
    marks = search.everything()
    finalizers = _finalizers(session.kube, search.repairs)
    found = [*marks, *finalizers]
    screen.show(screen.table(([item.on, ", ".join(item.what)] for item in found), ["OBJECT", "OURS"]))
    count = len(found)
    if found and not dry_run:
        if not yes:
            screen.ask(f"Remove these from {count} objects?")
            _insist_on_quiet(session, force)  # the question may have stood for hours
        _free_slots(session, search.repairs)
        found = _sweep(marks, search.everything)
        # A deleted Remediation goes with its finalizer, and may be the only record of where our marks are.
        if not (found or search.failures):
            found = _sweep(finalizers, lambda: _finalizers(session.kube, session.repairs()))
    for cause in (search.doubts | search.failures).values():
        screen.warn(cause)
    if search.failures or (found and not dry_run):
        raise Stop("not everything could be checked or removed; mend the above, and run it again")
    if not count:
        screen.say("Nothing of nodemend's is left.")
    else:
        screen.say("This was a dry run, so nothing was removed." if dry_run else f"{count} objects are clean now.")


def _insist_on_quiet(session: Session, force: bool) -> None:
    _insist_on_no_watcher(session)
    for repair in () if force else session.repairs(unfinished):
        if repair.problem:
            raise Stop(f"{reports.unreadable(repair)}; clean up with that release, or add --force", Exit.REFUSED)
        status = repair.status
        past = irrevocable(repair) or status.in_doubt or status.lost_member
        if past or _owner_has_acted(session, repair):
            raise Stop(
                f"Remediation {repair.namespace}/{repair.name} is at or past an irreversible step; "
                "let nodemend finish it, or finish it yourself and add --force",
                Exit.REFUSED,
            )


def _owner_has_acted(session: Session, repair: Remediation) -> bool:
    """With no watcher, the journal of a hand-over does not show it. Our hook may be all that guards the quorum."""
    if not (repair.status.committed and repair.status.cluster):
        return False
    machine = Reader(Finder(session).context, repair.status.cluster).machine(repair.spec.subject)
    return bool(machine and machine.deleting)


def _insist_on_no_watcher(session: Session) -> None:
    """As for a standby, a Lease has expired once it has stood still by our own clock."""
    first = session.lease()
    if not (first and (holder := dig(first, "spec", "holderIdentity"))):
        return
    deadline = time.monotonic() + (dig(first, "spec", "leaseDurationSeconds") or DURATION_S)
    while (lease := session.lease()) == first:
        if time.monotonic() > deadline:
            return
        time.sleep(0.5)
    if holder := dig(lease, "spec", "holderIdentity"):
        raise Stop(f"watcher {holder} holds the Lease, and would put everything back; stop it first", Exit.REFUSED)


def _free_slots(session: Session, repairs: Sequence[Remediation]) -> None:
    """Without a slot, a task that is still queued cannot act behind our back."""
    for ref in {r.status.cluster for r in repairs if r.status.cluster and r.status.needs_slot}:
        if note := ours.read_note(session.kube, session.home, ours.slots_name(ref)):
            session.kube.delete(CONFIG_MAPS.path(session.home, note.name), note.uid)


def _finalizers(kube: Kube, repairs: Sequence[Remediation]) -> list[Leftover]:
    release = partial(ours.set_finalizer, kube, present=False)
    held = (repair for repair in repairs if ours.FINALIZER in repair.finalizers)
    return [Leftover(r.uid, f"Remediation {r.namespace}/{r.name}", ["finalizer"], partial(release, r)) for r in held]


def _sweep(found: list[Leftover], look: Callable[[], list[Leftover]]) -> list[Leftover]:
    """Remove, and look again, since a write can lose to another. Returns what would not go."""

    def remove(item: Leftover) -> str:
        try:
            item.remove()
        except ClusterError as error:
            return f"cannot clean {item.on}: {error}"
        return ""

    for _ in range(_ROUNDS):
        with ThreadPoolExecutor(_THREADS) as threads:
            errors = list(threads.map(remove, found))
        if not (found := look()):
            return []
    for cause in filter(None, errors):
        screen.warn(cause)
    return found


class Search:
    def __init__(self, session: Session) -> None:
        self._kube, finder = session.kube, Finder(session)
        self._context, self._policies, self.repairs = finder.context, finder.policies, session.repairs()
        self.failures: dict[str, str] = {}
        self.doubts: dict[str, str] = {}
        """Failures in clusters that only the history names. Most likely they no longer exist."""
        # An owner may write a withdrawn order back, and the finalizer stays for as long as it might.
        self._handed_over = {
            r.spec.subject.uid
            for r in self.repairs
            if r.status.ever_handed_over and (not r.status.finished or ours.FINALIZER in r.finalizers)
        }

    def everything(self) -> list[Leftover]:
        current = {policy.cluster for policy in self._policies if policy.cluster}
        past = {repair.status.cluster for repair in self.repairs if repair.status.cluster}
        places: dict[str, tuple[Callable[[], Iterator[Leftover]], bool]] = {
            "the Machines": (self._machines, True),
            "the control planes": (self._control_planes, True),
            "this cluster's Nodes": (partial(self._nodes, None), True),
        }
        for ref in sorted((ref for ref in current | past if ref.secret), key=str):
            places[f"the Nodes of {ref}"] = (partial(self._nodes, ref), ref in current)
        for repair in self.repairs:
            if repair.status.cluster and StepName.CREATE_REMEDIATOR in plan.to_restore(repair.status):
                place = f"the remediator of {repair.namespace}/{repair.name}"
                places[place] = (partial(self._remediators, repair), repair.status.cluster in current)
        found: dict[str, Leftover] = {}  # policies of several namespaces may reach one cluster
        for place, (look, required) in places.items():
            if place in self.failures | self.doubts:
                continue
            try:
                found |= {item.uid: item for item in look() if item.what}
            except ClusterError as error:
                (self.failures if required else self.doubts)[place] = f"cannot check {place}: {error}"
        return list(found.values())

    def _listed(self, source: Source) -> list[Json]:
        resource = self._context.connections.resource(self._kube, source.kind)
        return self._kube.items(resource.path()) if resource else []

    def _machines(self) -> Iterator[Leftover]:
        for target in TARGETS.values():
            for raw in self._listed(target.machines) if target.machines else ():
                machine = target.machines and target.machines.read(raw)
                assert isinstance(machine, Machine)
                # Gardener copies a Node's conditions to its Machine, and will copy their absence too.
                kinds = [] if target.verdict_on_node else self._conditions(machine)
                deprecated, held = _signed_among_deprecated(raw), HOLD_UNTIL in annotations(raw)
                what = [*kinds, *["deprecated conditions"] * deprecated]
                what += [*["pre-terminate hook"] * machine.our_hook, *[HOLD_UNTIL] * held]
                remove = partial(_clean_machine, self._kube, machine, kinds, deprecated, held)
                yield Leftover(machine.uid, f"Machine {machine.namespace}/{machine.name}", what, remove)

    def _conditions(self, machine: Machine) -> list[str]:
        # Under v1beta1 the server does not record who wrote which entry, so the policies must tell.
        surfaced = {
            kind
            for p in self._policies
            if p.spec and (p.namespace, p.spec.cluster_name) == (machine.namespace, machine.cluster)
            if p.spec.selector.matches(machine.labels)
            for kind in p.spec.surface_node_conditions
        }
        # An owner rewrites the message of a hand-over, and with it our signature.
        handed = [HAND_OVER] if machine.order and (machine.our_hook or machine.uid in self._handed_over) else []
        mirrored = (surfaced | machine.mirrored) & machine.conditions.keys()
        return sorted({*_signed(machine, HEALTH, HOLD, HAND_OVER), *handed, *mirrored})

    def _control_planes(self) -> Iterator[Leftover]:
        for raw in self._listed(TARGETS["ClusterAPI"].owners["KubeadmControlPlane"]):
            # The owner sets the same annotation for its own repairs. The server knows who wrote this one.
            writers = (e for e in raw["metadata"].get("managedFields") or () if e.get("manager") == FIELD_MANAGER)
            if any(
                f"f:{capi.IN_PROGRESS}" in (dig(e, "fieldsV1", "f:metadata", "f:annotations") or ()) for e in writers
            ):
                owner = capi.read_owner(raw)
                remove = partial(capi.set_mark, self._kube, owner, None)
                yield Leftover(owner.uid, f"{owner.kind} {owner.namespace}/{owner.name}", [capi.IN_PROGRESS], remove)

    def _nodes(self, ref: ClusterRef | None) -> Iterator[Leftover]:
        kube = self._context.connections.workload(ref) if ref else self._kube
        for raw in kube.items(NODES.path()):
            node, notes = objects.node(raw), annotations(raw)
            kinds, held = _signed(node, HEALTH, HOLD), HOLD_UNTIL in notes
            what = [*kinds, *(name for mark, name in _NODE_MARKS.items() if mark in notes), *[HOLD_UNTIL] * held]
            on = f"Node {node.name}" + (f" of {ref}" if ref else "")
            yield Leftover(node.uid, on, what, partial(_clean_node, kube, node, kinds, held))

    def _remediators(self, repair: Remediation) -> Iterator[Leftover]:
        for step in (step for step in repair.status.steps if step.template):
            target = actions.remediator(Job(self._context, repair, step, 0.0), step)
            if (raw := target.find()) and not objects.deleting(raw):
                on = f"{target.kind} {target.namespace}/{target.name}"
                yield Leftover(raw["metadata"]["uid"], on, ["the whole object"], partial(_clean_remediator, target))


def _signed(host: Host, *kinds: str) -> list[str]:
    return [kind for kind in kinds if verdicts.ours(host.conditions, kind)]


def _signed_among_deprecated(raw: Json) -> bool:
    listed = dig(raw, "status", "deprecated", "v1beta1", "conditions") or ()
    return any((entry.get("message") or "").startswith(verdicts.SIGNATURE) for entry in listed)


def _clean_remediator(target: Remediator) -> None:
    target.mark_timed_out(time.time())  # else one whose Node is gone would keep its finalizer
    target.remove()


def _clean_machine(kube: Kube, machine: Machine, kinds: list[str], deprecated: bool, held: bool) -> None:
    """A standing order goes before the hook that guards it."""
    if deprecated or HAND_OVER in kinds:
        machine = capi.set_order(kube, machine, None)
    if left := [kind for kind in kinds if kind in machine.conditions]:
        machine = capi.write_conditions(kube, machine, dict.fromkeys(left), unchanged=True)
    if machine.our_hook:
        capi.set_hook(kube, machine, present=False)
    if held:
        set_hold(kube, machine_path(machine), machine.uid, None)


def _clean_node(kube: Kube, node: Host, kinds: list[str], held: bool) -> None:
    if kinds:
        write_node_conditions(kube, node, dict.fromkeys(kinds))
    nodes.restore(kube, node.name, node.uid)
    if held:
        set_hold(kube, NODES.path("", node.name), node.uid, None)
