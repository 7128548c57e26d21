"""One workload cluster in the watcher: each change marks the machines it can affect, and only those are reviewed."""

from collections.abc import Callable, Iterable
from functools import partial
from operator import attrgetter

from machines.freeze import FRESH_S, Outage
from machines.matching import LastNode
from machines.policy import ClusterRef
from machines.snapshots import Machine, Node, Owner, Policy
from machines.values import NEVER
from workflows import reports
from workflows.book import is_active
from workflows.judging import Judge
from workflows.link import STARTING
from workflows.management import Management
from workflows.repairs import Repairs
from workflows.store import CALM, NODE_OF, Calm, Entry, ProbeResult
from workflows.tracking import Coverage
from workflows.view import View

# An outage that fits in this is too short for Kubernetes to have marked any Node Unknown.
_RECENT_S = 30.0
_AFTER_FAULT_S = 5.0

_selected_by = attrgetter("labels", "node_name", "joined", "owner_timeout")
_pooled_by = attrgetter("deleting", "outdated", "lineage", "group")


class Cluster:
    def __init__(self, management: Management, ref: ClusterRef, stirred: Callable[["Cluster"], None]) -> None:
        self.ref, self._management, self._edge, self._stirred = ref, management, management.edge, stirred
        self._dirty: dict[str, None] = {}
        self._unreported: dict[Coverage, None] = {}
        self._loaded = self._started = self._swept = False
        self._server, self._paused = "", False
        self._calm: Calm | None = None
        """What Redis has on record."""
        self.view = View(management, ref, self)
        self.judge = Judge(self.view, self.touch)
        self.repairs = Repairs(self.judge, self.touch, self.stir)
        self._edge.load(str(ref), self._resume)

    def close(self) -> None:
        self.view.close()
        self.view.hosts.forget()
        for field in (CALM, *self.judge.tracked):
            self._edge.save(str(self.ref), field, None)

    # What can change

    def stir(self) -> None:
        self._stirred(self)

    def touch(self, uid: str) -> None:
        """Have the machine reviewed."""
        self._dirty[uid] = None
        self.stir()

    def set_policy(self, name: str, policy: Policy | None) -> None:
        known = self.judge.policies.get(name)
        if known and policy and known.policy.uid == policy.uid:
            known.policy = policy
            if known.spec == policy.spec:
                self._report(known)
                return
        if policy and policy.spec:
            coverage = known if known and known.policy is policy else Coverage(policy, policy.spec)
            coverage.spec = policy.spec
            coverage.frozen = coverage.frozen if known else reports.frozen_before(policy)
            self.judge.policies[name], self.judge.moved[coverage] = coverage, None
        else:
            self.judge.policies.pop(name, None)
        policies = self.judge.policies
        self.view.freezer.use(c.spec.freeze.unreachable_nodes for c in policies.values())
        self.view.recount()
        if policy and policy.spec and not self._started:
            earlier = reports.earlier_status(policy)
            self.view.freezer.resume(policy.spec.freeze.unreachable_nodes, earlier.unreachable)
            self.view.hosts.listed_zones |= {entry.name: entry.zone for entry in earlier.unhealthy if entry.zone}
            self.view.rematch()
        self.view.probe_for(min(policies, default=""))
        selectors = [c.spec.selector for c in [policies.get(name)] if c]
        for uid, machine in self.view.machines.items():
            tracked = self.judge.tracked.get(uid)
            if (tracked and name in tracked.verdicts) or any(s.matches(machine.labels) for s in selectors):
                self.judge.reselect(uid)
        self.freeze_changed()

    def machine_changed(self, old: Machine | None, new: Machine | None, listing: bool) -> None:
        machine = new or old
        assert machine
        if new and not old and not listing:
            self.judge.seen_created(new, self._edge.now())
        if new and not (old and _selected_by(old) == _selected_by(new)):
            self.judge.reselect(new.uid)
        self.touch(machine.uid)
        if not (old and new) or _pooled_by(old) != _pooled_by(new):
            self._touch_all(r.spec.subject.uid for r in self.repairs.book.akin_seekers(machine))
            if self.repairs.book.unreplaced(machine):
                self._touch_all(list(self.repairs.holds))
        if machine.control_plane and not new:
            self.repairs.surveys.discard()
        elif machine.control_plane:
            self.repairs.surveys.touch_dependants()

    def node_changed(self, node: Node, relabelled: bool) -> None:
        review = self.judge.reselect if relabelled else self.touch
        for machine in self.view.by_node[node.name]:
            review(machine.uid)
        if node.provider_id:  # plain Nodes that share a host hold each other
            self._touch_all(machine.uid for machine in self.view.by_lineage[node.provider_id])
        if node.control_plane:
            self.repairs.surveys.touch_dependants()

    def owner_changed(self, owner: Owner) -> None:
        """Owners matter to repairs alone."""
        for uid in self._under_repair():
            machine = self.view.machines.get(uid)
            if not machine or machine.owner_uid == owner.uid or not owner.parent_uid:
                self.touch(uid)
        self._touch_all(repair.spec.subject.uid for repair in self.repairs.book.seeking)
        if mark := owner.in_progress:
            subjects = (repair.spec.subject for repair in self.repairs.book.of_control_plane)
            self._touch_all(subject.uid for subject in subjects if subject.name == mark.machine)

    def selects(self, node: Node) -> bool:
        return any(coverage.spec.selector.matches(node.labels) for coverage in self.judge.policies.values())

    def rivals_changed(self) -> None:
        for uid in self.view.machines:
            self.judge.reselect(uid)

    def freeze_changed(self) -> None:
        """Or anything else that bears on every machine that is not Running, and on none that is."""
        for coverage in self.judge.policies.values():
            self._touch_all(sorted(coverage.troubled))
            self._report(coverage)
        self._touch_all(self._under_repair())
        self._touch_all(self.judge.take_unjudged())
        self.stir()

    def probed(self, result: ProbeResult) -> None:
        if result.survey:
            self.repairs.surveys.take(result)
        else:
            self.view.probed(result)

    def _under_repair(self) -> list[str]:
        return [*self.repairs.holds, *(repair.spec.subject.uid for repair in self.repairs.book.active)]

    def _touch_all(self, uids: Iterable[str]) -> None:
        for uid in uids:
            self.touch(uid)

    def _report(self, coverage: Coverage) -> None:
        self._unreported[coverage] = None
        self.stir()

    def _resume(self, stored: dict[str, Entry]) -> None:
        calm, now = stored.pop(CALM, None), self._edge.now()
        # A watcher that was this slow to get here has been through an outage of its own.
        if isinstance(calm, Calm) and 0 <= now - calm.at < _RECENT_S and now < self._management.link.began + FRESH_S:
            self._calm = calm
        self.judge.joinable_since = self._calm.since if self._calm else now
        for field, entry in list(stored.items()):
            if isinstance(entry, LastNode):
                self.view.hosts.resume(field.removeprefix(NODE_OF), entry)
                del stored[field]
        self.view.rematch()
        self.judge.stored, self._loaded = stored, True
        self.stir()

    # Settling

    def settle(self, now: float) -> None:
        view = self.view
        if not self._loaded:  # no Node is matched before we know what an earlier watcher matched
            return
        outage = view.look(now)
        # A start is no outage, so nothing is written about it.
        if outage is STARTING and not self._started and now < view.began + FRESH_S:
            return
        self._see(outage, now)
        while view.knows_machines and self._dirty:
            batch, self._dirty = list(self._dirty), {}
            # Every state first, so that no gate is asked while the counts are halfway.
            wakes = {uid: self._guarded(self._assess, uid, now) for uid in batch}
            self._rebalance(now)
            for uid in batch:
                wake = min(wakes[uid], self._guarded(self._act, uid, now))
                view.timers.set((self, uid), wake, partial(self.touch, uid))
        self._rebalance(now)
        if view.knows_machines:
            self.repairs.slots.flush(self.repairs.book.all, now)
            self._sweep()
        elif outage and view.nodes.trouble and not view.target.machines:
            self.repairs.review_unseen(outage)
        self._flush_reports(now)
        view.outbox.flush(now)

    def _see(self, outage: Outage | None, now: float) -> None:
        view, freezer = self.view, self.view.freezer
        changed = freezer.see(outage, now)
        if changed and not self._started and not outage and self._calm:
            freezer.carry_over(self._calm.since)
        # Another server may show stale Nodes, and a paused Cluster's Machines get no nodeRef.
        server, paused = view.nodes.server or self._server, bool(view.info.pause)
        if self._server not in ("", server) or (self._paused and not paused):
            freezer.start_grace(now)
            changed = True
        self._server, self._paused = server, paused
        # Every Node is missing from a wrong cluster, which must not start a freeze that outlasts the mistake.
        if view.knows_machines and view.knows_nodes and not view.hosts.wrong_cluster:
            changed |= freezer.review(now)
        if changed:
            self.freeze_changed()
        self._started = True

    def _assess(self, uid: str, now: float) -> float:
        book = self.repairs.book
        # A repair follows its replacement. That machine is the younger, so this never goes round in a circle.
        self._touch_all(repair.spec.subject.uid for repair in book.made[uid] if repair.spec.subject.uid != uid)
        first_sight = uid not in self.judge.tracked
        wake = self.judge.judge(uid, book.repairing(uid), now)
        if first_sight and uid in self.judge.tracked and any(map(is_active, book.of_machine[uid])):
            self.judge.tracked[uid].covered = True  # its policy may have gone while no watcher ran
        return wake

    def _act(self, uid: str, now: float) -> float:
        wake = self.repairs.review(uid, now)
        # The verdict is stored before a worker hears of the repair.
        return wake if self.judge.publish(uid, now) else min(wake, self.repairs.dispatch(uid, now))

    def _guarded(self, review: Callable[[str, float], float], uid: str, now: float) -> float:
        try:
            return review(uid, now)
        except Exception:  # one odd machine must not stop the others
            self._edge.fault(f"{self.ref} {uid}")
            return now + _AFTER_FAULT_S

    def _rebalance(self, now: float) -> None:
        for coverage in self.judge.take_moved():
            self._unreported[coverage] = None
            if coverage.rebalance(now):
                self._touch_all(sorted(coverage.troubled))

    def _sweep(self) -> None:
        """Drop the records of machines that went while no watcher ran."""
        if not self._swept and self.view.knows_nodes:
            self._swept = True
            self.view.hosts.sweep()
            for uid in self.judge.stored.keys() - self.view.machines.keys():
                del self.judge.stored[uid]
                self._edge.save(str(self.ref), uid, None)

    def _flush_reports(self, now: float) -> None:
        for coverage in list(self._unreported):
            due = coverage.reported_at + reports.PERIOD_S
            self.view.timers.set((self, coverage), due if now < due else NEVER, partial(self._report, coverage))
            del self._unreported[coverage]
            if now >= due and self.judge.policies.get(coverage.name) is coverage:
                coverage.reported_at = now
                reports.report(self.judge, coverage, partial(self._report, coverage))
        if self.view.freezer.calm_since is None:
            self._forget_calm()

    def note_calm(self, now: float) -> None:
        """Keep on record that the cluster was in view, so that a restart need not count as an outage."""
        since, policies = self.view.freezer.calm_since, self.judge.policies.values()
        if since is None or self._paused or any(coverage.exceeded for coverage in policies):
            self._forget_calm()
        else:
            self._calm = Calm(at=now, since=max([since, self.judge.joinable_since, *(c.calmed_at for c in policies)]))
            self._edge.save(str(self.ref), CALM, self._calm)

    def _forget_calm(self) -> None:
        if self._started and self._calm:
            self._calm = None
            self._edge.save(str(self.ref), CALM, None)

    @property
    def spent(self) -> bool:
        """No policy needs it any more, and nothing of ours is left to finish or take back."""
        if self.judge.policies or self.repairs.book.active or self.repairs.slots.taken:
            return False
        lingering = self._dirty or (self.view.outbox is not self._management.outbox and not self.view.outbox.idle)
        return bool(self._started and (self.view.freezer.blind or not lingering))
