"""Judging one cluster's machines: which policies cover each, its state under each, and the conditions that show it."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from clusters import objects
from clusters.errors import ClusterError
from clusters.kube import NODES
from machines import health, lifecycle, matching, verdicts
from machines.freeze import Frost
from machines.gates import Answer
from machines.health import Finding, Sight
from machines.lifecycle import State
from machines.policy import HEALTH, HOLD, SURFACED_LIMIT
from machines.snapshots import Condition, Machine, Node, Policy, Snapshot
from machines.values import NEVER
from workflows import metrics
from workflows.outbox import Priority
from workflows.store import Entry
from workflows.tracking import Coverage, Tracked, Verdict, worst
from workflows.view import View

_RECHECK_NODE_S = 2.0


class Judge:
    def __init__(self, view: View, touch: Callable[[str], None]) -> None:
        self.view, self._touch = view, touch
        self.policies: dict[str, Coverage] = {}
        self.tracked: dict[str, Tracked] = {}
        self.states: Counter[State] = Counter()
        self.stored: dict[str, Entry] = {}
        """What Redis held at our start, until each machine has been resumed from it."""
        self.moved: dict[Coverage, None] = {}
        """The policies whose machines changed since the last `take_moved`."""
        self.joinable_since = 0.0
        """The latest moment at which an etcd voter was down, or may have been for all we know."""
        self._uncertain: set[str] = set()
        self._unjudged: dict[str, None] = {}

    def reselect(self, uid: str) -> None:
        """Its labels, those of its Node, the policies or the rivals changed."""
        self._uncertain.add(uid)
        self._touch(uid)

    def take_moved(self) -> list[Coverage]:
        moved, self.moved = list(self.moved), {}
        return moved

    def take_unjudged(self) -> list[str]:
        """The machines that could not be judged for want of their Nodes."""
        unjudged, self._unjudged = list(self._unjudged), {}
        return unjudged

    def seen_created(self, machine: Machine, now: float) -> None:
        self.tracked[machine.uid] = Tracked(machine, first_seen=now)

    def frost(self, coverage: Coverage, zone: str | None) -> Frost:
        frost = self.view.freezer.frost(coverage.spec.freeze.unreachable_nodes, zone)
        return frost._replace(thawed_at=max(frost.thawed_at, coverage.calmed_at))

    def judge(self, uid: str, repairing: bool, now: float) -> float:
        """Bring the machine's states up to date. Returns when that must be done again."""
        if not (tracked := self._track(uid, now)):
            return NEVER
        machine, view = tracked.machine, self.view
        node = view.node(machine)
        if not view.knows_nodes:
            self._unjudged[uid] = None
            return NEVER
        self._unjudged.pop(uid, None)
        # A read from before an outage may have been one of another cluster.
        tracked.node_gone = tracked.node_gone and node is None and machine.joined and not view.freezer.blind
        seen = max(tracked.first_seen, tracked.joinable_since)
        sight = Sight(machine, node, view.info, tracked.node_gone, seen, down_voter=tracked.down_voter)
        if sight.blind and not machine.deleting and tracked.verdicts:
            self._confirm_gone(tracked)

        changed, wake = False, NEVER
        for verdict in tracked.verdicts.values():
            coverage, record = verdict.coverage, verdict.record
            before, was = replace(record), verdict.finding
            if machine.deleting:
                verdict.finding = was or Finding(State.DELETED)
                goal = State.REMEDIATING if repairing and record.state != State.DELETED else State.DELETED
            else:
                not_before = self.frost(coverage, view.hosts.zone(machine)).ends(coverage.grace)
                sight = sight if node else sight._replace(grace=coverage.grace)
                verdict.finding = health.judge(coverage.name, coverage.spec.checks, sight, record, now, not_before)
                goal = State.REMEDIATING if repairing else verdict.finding.health
                wake = min(wake, verdict.finding.deadline if verdict.finding.deadline > now else NEVER)
            lifecycle.advance(record, goal)
            if was != verdict.finding or before.state != record.state:
                coverage.count(uid, before.state if was else None, record.state)
                self.moved[coverage] = None
            changed |= before != record
        if changed:
            self._save(uid, tracked, now)
        self._announce(tracked)
        return wake

    def _track(self, uid: str, now: float) -> Tracked | None:
        machine, tracked = self.view.machines.get(uid), self.tracked.get(uid)
        if machine is None:
            self._uncertain.discard(uid)
            if tracked:
                self._forget(uid, tracked)
            return None
        if tracked is None:
            tracked = self.tracked[uid] = Tracked(machine)
        tracked.machine = machine
        if uid in self._uncertain and self.view.knows_nodes:
            self._uncertain.discard(uid)
            self._select(tracked, now)
        return tracked

    def covering(self, machine: Machine) -> dict[str, Coverage]:
        """The policies that select it, also while it cannot be judged."""
        if machine.uid in self._uncertain:
            return {name: c for name, c in self.policies.items() if c.spec.selector.matches(machine.labels)}
        return {name: verdict.coverage for name, verdict in self.tracked[machine.uid].verdicts.items()}

    def _select(self, tracked: Tracked, now: float) -> None:
        machine, uid = tracked.machine, tracked.machine.uid
        covering = [c for c in self.policies.values() if c.spec.selector.matches(machine.labels)]
        for name in [name for name, verdict in tracked.verdicts.items() if verdict.coverage not in covering]:
            self._release(uid, tracked.verdicts.pop(name))
            self._save(uid, tracked, now)
        tracked.covered |= bool(covering)
        rival, first_sight = self.view.rival(machine), not tracked.verdicts
        holder, stored = self.view.holder(machine), self.stored.pop(uid, None)
        for coverage in covering:
            _note(coverage.rivalled, uid, rival)
            _note(coverage.warnings, uid, self.view.target.warning(machine, coverage.longest_repair))
            self.moved[coverage] = None
            if coverage.name not in tracked.verdicts:
                earlier = stored.get(coverage.name) if isinstance(stored, dict) else None
                shown = verdicts.ours(holder.conditions, HEALTH) if holder else None
                tracked.verdicts[coverage.name] = Verdict(coverage, health.resume(coverage.name, earlier, shown, now))
        failed = any(verdict.record.failed for verdict in tracked.verdicts.values())
        if first_sight and machine.control_plane and not failed:
            tracked.joinable_since = self.joinable_since

    def note_down_voter(self, uid: str, voter: str, now: float) -> None:
        """`voter` keeps the machine from joining etcd, or is empty. The startup timeout starts again after it."""
        tracked = self.tracked[uid]
        if voter or tracked.down_voter:
            self.joinable_since = now
        if voter != tracked.down_voter:
            tracked.down_voter, tracked.joinable_since = voter, now
            self._touch(uid)

    def _release(self, uid: str, verdict: Verdict) -> None:
        coverage = verdict.coverage
        coverage.count(uid, verdict.record.state if verdict.finding else None, None)
        coverage.rivalled.pop(uid, None)
        coverage.warnings.pop(uid, None)
        self.moved[coverage] = None

    def _forget(self, uid: str, tracked: Tracked) -> None:
        for verdict in tracked.verdicts.values():
            self._release(uid, verdict)
            lifecycle.advance(verdict.record, State.DELETED)
        self._announce(tracked)
        if tracked.state:
            self.states[tracked.state] -= 1
        del self.tracked[uid]
        self.view.edge.save(str(self.view.ref), uid, None)
        for outbox in (self.view.outbox, self.view.management.outbox):
            outbox.cancel(("conditions", uid))
            outbox.cancel(("node", uid))

    def _save(self, uid: str, tracked: Tracked, now: float) -> None:
        for verdict in tracked.verdicts.values():
            verdict.record.saved = now
        records = {name: verdict.record for name, verdict in tracked.verdicts.items()}
        self.view.edge.save(str(self.view.ref), uid, records or None)

    def _confirm_gone(self, tracked: Tracked) -> None:
        view, machine = self.view, tracked.machine
        uid, name, server = machine.uid, machine.node_name, view.nodes.server

        def confirmed(found: Node | None) -> None:
            tracked.node_gone = found is None and tracked.machine.node_name == name
            due = view.edge.now() + (_RECHECK_NODE_S if found else 0)  # else the watch is about to bring it
            view.timers.set((self, "node", uid), due, partial(self._touch, uid))

        def read() -> Node | None:
            kube = view.edge.connections.workload(view.ref)
            if kube.host != server:
                raise ClusterError("the kubeconfig has changed since the Nodes were listed")
            raw = kube.find(NODES.path("", name))
            return matching.match(machine, objects.node(raw), (), None)[1] if raw else None

        if not view.freezer.blind:
            view.timers.set((self, "node", uid), view.edge.now() + 5 * _RECHECK_NODE_S, partial(self._touch, uid))
            view.outbox.want(("node", uid), Priority.FAILURE, read, confirmed, None)

    def _announce(self, tracked: Tracked) -> None:
        shown = worst(list(tracked.verdicts.values()))
        old, tracked.state = tracked.state, shown.record.state if shown else None
        if old == tracked.state:
            return
        self.states.subtract([old] if old else [])
        self.states.update([tracked.state] if tracked.state else [])
        if old and shown and shown.finding:  # a first sight is no change
            why = f": {shown.finding.text}" if shown.finding.text and tracked.state != State.DELETED else ""
            message = f"{tracked.machine.name} went from {old} to {tracked.state}{why}"
            self._event(
                tracked, shown.coverage.policy, f"Machine{tracked.state}", message, tracked.state == State.FAILED
            )

    def announce_hold(self, tracked: Tracked, policy: Policy, hold: Answer) -> None:
        holder = self.view.holder(tracked.machine)
        shown = verdicts.ours(holder.conditions, HOLD) if holder else None
        if not (shown and shown.reason == hold.name):  # else an earlier watcher has said so
            self._event(
                tracked, policy, hold.name, f"the repair of {tracked.machine.name} is held: {hold.message}", True
            )

    def _event(self, tracked: Tracked, policy: Policy, reason: str, message: str, warning: bool) -> None:
        """Events stay in the management cluster, so those of a plain Node go on its policy."""
        self.view.management.event(
            policy if tracked.machine.bare else tracked.machine, reason, message, warning=warning
        )

    def publish(self, uid: str, now: float) -> bool:
        """Write the conditions that the machine should show. True while a new verdict is on its way."""
        view, tracked, key = self.view, self.tracked.get(uid), ("conditions", uid)
        outbox = view.outbox if view.target.verdict_on_node else view.management.outbox
        holder = view.holder(tracked.machine) if tracked else None
        if not (tracked and holder) or uid in self._uncertain or not all(v.finding for v in tracked.verdicts.values()):
            outbox.cancel(key)
            return False
        if not (self.policies or tracked.covered):  # its conditions may be those of another way to the same cluster
            outbox.cancel(key)
            return False
        changes = verdicts.changes(
            holder.conditions, self._wanted(tracked), (*tracked.machine.mirrored, *tracked.mirrored), now
        )
        if tracked.machine.deleting:
            changes = {kind: new for kind, new in changes.items() if kind == HOLD and new is None}
        if not changes:
            tracked.covered = bool(tracked.verdicts)
            tracked.mirrored = _surfaced(tracked)
            outbox.cancel(key)
            return False
        new, old = changes.get(HEALTH), holder.conditions.get(HEALTH)
        failing = bool(new and new.status == "False" and not (old and old.status == "False"))
        due = min((v.finding.deadline for v in tracked.verdicts.values() if v.finding), default=NEVER)

        def write() -> Snapshot:
            connections = view.edge.connections
            kube = connections.workload(view.ref) if view.target.verdict_on_node else connections.management
            return view.target.write_conditions(kube, holder, changes)

        def written(result: Snapshot) -> None:
            if changes.get(HEALTH, True) is None:
                tracked.covered = bool(tracked.verdicts)
            if failing and due <= now:
                metrics.DETECTION_LAG.observe(view.edge.now() - due)
            source = None if view.target.verdict_on_node else view.target.machines
            (view.management.tables[source] if source else view.nodes).refresh(result)

        outbox.want(key, Priority.FAILURE if failing else Priority.VERDICT, write, written, partial(self._touch, uid))
        return HEALTH in changes and outbox.pending(key)

    def _wanted(self, tracked: Tracked) -> list[Condition]:
        uid, node = tracked.machine.uid, self.view.node(tracked.machine)
        # A repair by hand shows under any mode, since owners act only on a failed verdict.
        shown = worst(
            [
                v
                for v in tracked.verdicts.values()
                if v.coverage.writes(uid) or (v.record.state == State.REMEDIATING and uid not in v.coverage.rivalled)
            ]
        )
        verdict = verdicts.verdict(shown.record.state, shown.finding) if shown and shown.finding else None
        held = tracked.hold if shown and shown.record.state == State.FAILED else None
        return [
            *([verdict] if verdict else []),
            *([verdicts.hold(held.name, held.message)] if held else []),
            *(verdicts.mirror(node, kind) for kind in _surfaced(tracked)),
        ]


def _surfaced(tracked: Tracked) -> tuple[str, ...]:
    kinds = {kind for v in tracked.verdicts.values() for kind in v.coverage.spec.surface_node_conditions}
    return tuple(sorted(kinds)[:SURFACED_LIMIT])


def _note(notes: dict[str, str], uid: str, text: str) -> None:
    if text:
        notes[uid] = text
    else:
        notes.pop(uid, None)
