"""The watcher: it routes each change to the cluster that it concerns, and creates and retires those."""

from collections import Counter
from functools import partial
from typing import Any

from prometheus_client import Gauge

from clusters import capi, ours
from clusters.kube import CONFIG_MAPS
from clusters.targets import TARGETS
from machines import hooks, verdicts
from machines.case import Ending, finish
from machines.health import NODE_MISMATCH
from machines.lifecycle import State
from machines.policy import ClusterRef, TargetName
from machines.remediation import Remediation
from machines.snapshots import ClusterInfo, ConfigMap, Machine, Owner, Policy, Rival
from workflows import journals, metrics, repairs, reports
from workflows.book import is_active
from workflows.clashes import Twins, clash, seniority
from workflows.cluster import Cluster
from workflows.edge import Edge
from workflows.link import MANAGEMENT
from workflows.management import Home, Management, home_of
from workflows.outbox import Priority
from workflows.settings import Settings
from workflows.store import ProbeResult

_CHORES_S = 5.0


class Watcher:
    def __init__(self, edge: Edge, settings: Settings, namespace: str) -> None:
        self._edge = edge
        self.clusters: dict[str, Cluster] = {}
        self._by_home: dict[tuple[TargetName, Home], list[Cluster]] = {}
        self._by_namespace: dict[str, list[Cluster]] = {}
        self._stirred: dict[Cluster, None] = {}
        self._placed: dict[str, Cluster] = {}
        """By UID, the cluster of each policy and each Remediation."""
        self._homeless: dict[str, Remediation] = {}
        self._invalid: set[str] = set()
        self._twins = Twins()
        self._strays: dict[tuple[TargetName, str, str], None] = {}
        self._leading = self._ready = False
        self.management = Management(edge, settings, namespace, self._changed, self._stir_all)
        self._chores()

    def close(self) -> None:
        self.management.close()
        for cluster in self.clusters.values():
            cluster.view.close()

    def probed(self, result: ProbeResult) -> None:
        if result.cluster == MANAGEMENT:
            self.management.probed(result)
        elif cluster := self.clusters.get(result.cluster):
            cluster.probed(result)

    def settle(self) -> float:
        """Act on all that has changed or come due. Returns when to be called again, at the latest."""
        management, now = self.management, self._edge.now()
        management.timers.fire(now)
        if self._leading != self._edge.leading():
            self._leading = not self._leading
            self._stir_all()
        if not self._ready and management.ready:
            self._ready = True
            for policy in sorted(management.policies.items.values(), key=seniority):
                self._policy_changed(None, policy)
            for repair in list(management.remediations.items.values()):
                self._remediation_changed(None, repair)
        while self._stirred:
            cluster = next(iter(self._stirred))
            del self._stirred[cluster]
            if self.clusters.get(str(cluster.ref)) is cluster:
                self._settle(cluster, now)
        while self._ready and self._strays:
            self._tidy(*self._strays.popitem()[0])
        management.outbox.flush(now)
        return management.timers.next

    def _settle(self, cluster: Cluster, now: float) -> None:
        try:
            if self._twins.compare(cluster, self.clusters.values()):
                self._find_clashes()
            cluster.settle(now)
        except Exception:  # one odd cluster must not stop the others
            self._edge.fault(str(cluster.ref))
            self._stirred.pop(cluster, None)
            self.management.timers.set((cluster, "fault"), now + _CHORES_S, cluster.stir)

    def _stir(self, cluster: Cluster) -> None:
        self._stirred[cluster] = None

    def _stir_all(self) -> None:
        self._stirred |= dict.fromkeys(self.clusters.values())

    # Routing

    def _changed(self, target: TargetName | None, old: Any, new: Any) -> None:
        item = new or old
        if isinstance(item, Machine) and target:
            self._machine_changed(target, old, new)
        elif isinstance(item, Policy) and self._ready:
            self._policy_changed(old, new)
        elif isinstance(item, Remediation) and self._ready:
            self._remediation_changed(old, new)
        elif isinstance(item, Rival) and target:
            self.management.rivals[target].update(old, new)
            for cluster in self._by_namespace.get(item.namespace, ()):
                cluster.rivals_changed()
        elif isinstance(item, Owner):
            for cluster in self._by_namespace.get(item.namespace, ()):
                cluster.owner_changed(item)
        elif isinstance(item, ClusterInfo) and target:
            for cluster in self._by_home.get((target, (item.namespace, item.name)), ()):
                cluster.freeze_changed()
        elif isinstance(item, ConfigMap):
            for cluster in self.clusters.values() if item.name == ours.HOLD_ALL else ():
                cluster.freeze_changed()
            if (owner := self.clusters.get(item.data.get("cluster", ""))) and item.name == owner.repairs.slots.name:
                owner.repairs.slots.seen(new)

    def _machine_changed(self, target: TargetName, old: Machine | None, new: Machine | None) -> None:
        self.management.machines[target].update(old, new)
        source = TARGETS[target].machines
        listing = bool(source and self.management.tables[source].listing)
        for home in {home_of(machine) for machine in (old, new) if machine}:
            was, now = (machine if machine and home_of(machine) == home else None for machine in (old, new))
            for cluster in self._by_home.get((target, home), ()):
                cluster.view.put(was, now, listing)
        if new and (target, home_of(new)) not in self._by_home:
            self._strays[target, new.namespace, new.name] = None

    def _policy_changed(self, old: Policy | None, new: Policy | None) -> None:
        management, policy = self.management, new or old
        assert policy
        problem = self._problem(new) if new else ""
        cluster = self._cluster(new.cluster) if new and new.cluster and not problem else None
        before = self._placed.pop(policy.uid, None)
        if before and before is not cluster:
            before.set_policy(policy.name, None)
        self._invalid.discard(policy.uid)
        if cluster:
            self._placed[policy.uid] = cluster
            cluster.set_policy(policy.name, new)
        elif new:
            self._invalid.add(new.uid)
            reports.report_invalid(management, new, problem, partial(self._reconsider, new.namespace, new.name))
        if cluster and cluster is not before:
            for repair in [r for r in self._homeless.values() if r.namespace == policy.namespace]:
                self._remediation_changed(repair, repair)

    def _reconsider(self, namespace: str, name: str) -> None:
        if policy := self.management.policies.get(namespace, name):
            self._policy_changed(policy, policy)

    def _problem(self, policy: Policy) -> str:
        if not (policy.spec and (ref := policy.cluster)):
            return policy.problem
        if TARGETS[ref.target].machines:
            alike = self._by_home.get((ref.target, (ref.namespace, ref.name)), [])
        else:
            alike = [cluster for twin in self._twins[ref] if (cluster := self.clusters.get(str(twin)))]
        management = self.management
        return management.settings.problem(policy.spec, policy.namespace, management.namespace) or clash(policy, alike)

    def _remediation_changed(self, old: Remediation | None, new: Remediation | None) -> None:
        repair = new or old
        assert repair
        self._homeless.pop(repair.uid, None)
        cluster = self._home(new) if new else None
        before = self._placed.pop(repair.uid, None)
        if before and before is not cluster:
            before.repairs.changed(repair.uid, None)
        if cluster:
            self._placed[repair.uid] = cluster
            cluster.repairs.changed(repair.uid, new)
        elif new:
            self._homeless[new.uid] = new
            self.management.timers.set(
                ("homeless", new.uid), self._edge.now() + repairs.LEEWAY_S, partial(self._end, new.uid)
            )
        if not new and (ref := repair.status.cluster):
            self._strays[ref.target, ref.namespace, repair.spec.subject.name] = None

    def _home(self, repair: Remediation) -> Cluster | None:
        if ref := repair.status.cluster:
            active = ref.namespace == repair.namespace and is_active(repair)
            return self._cluster(ref) if active else self.clusters.get(str(ref))
        policy = self.management.policies.get(repair.namespace, repair.spec.policy)
        return self._placed.get(policy.uid) if policy else None

    def _cluster(self, ref: ClusterRef) -> Cluster:
        if cluster := self.clusters.get(str(ref)):
            return cluster
        management, home = self.management, (ref.namespace, ref.name)
        cluster = self.clusters[str(ref)] = Cluster(management, ref, self._stir)
        self._by_home.setdefault((ref.target, home), []).append(cluster)
        self._by_namespace.setdefault(ref.namespace, []).append(cluster)
        management.rediscover(cluster.view.target)
        cluster.repairs.slots.seen(management.notes.get(management.namespace, cluster.repairs.slots.name))
        for machine in management.machines[ref.target][home]:
            cluster.view.put(None, machine, listing=True)
        return cluster

    # What belongs to no cluster

    def _end(self, uid: str) -> None:
        """A Remediation whose policy is gone is cancelled, and pruned in time."""
        if not (repair := self._homeless.get(uid)):
            return
        management, now, again = self.management, self._edge.now(), partial(self._end, uid)
        if repair.problem:
            return
        if repair.status.finished and ours.FINALIZER in repair.finalizers:
            journals.drop_finalizer(management, repair, again)
            return
        if repair.status.finished:
            management.timers.set(("homeless", uid), journals.prune(repair, management, now), again)
            return
        ending = Ending(
            "Cancelled", "NotCovered", f"there is no valid policy {repair.spec.policy} in {repair.namespace}"
        )
        job = partial(ours.write_journal, self._edge.connections.management, repair, finish(repair.status, ending, now))
        management.outbox.want(("journal", uid), Priority.ROUTINE, job, management.remediations.absorb, again)

    def _tidy(self, name: TargetName, namespace: str, machine_name: str) -> None:
        """Take back what is ours from a Machine that no policy or Remediation reaches."""
        management, target = self.management, TARGETS[name]
        table = management.tables[target.machines] if target.machines and not target.verdict_on_node else None
        if not table or not (machine := table.get(namespace, machine_name)):
            return
        kube, clusters = self._edge.connections.management, self._by_home.get((name, home_of(machine)), [])
        again = partial(self._strays.__setitem__, (name, namespace, machine_name), None)
        if clusters:
            return
        info = management.info(ClusterRef(namespace=namespace, target=name, name=machine.cluster))
        if machine.our_hook and info and hooks.may_come_off(machine, info):
            job = partial(capi.set_hook, kube, machine, present=False)
            management.outbox.want(("hook", machine.uid), Priority.ROUTINE, job, table.absorb, again)
        elif not machine.deleting and (changes := verdicts.changes(machine.conditions, [], machine.mirrored, 0)):
            write = partial(target.write_conditions, kube, machine, changes)
            management.outbox.want(("conditions", machine.uid), Priority.VERDICT, write, table.absorb, again)

    # Chores, whose cost follows the number of clusters and policies and not of machines

    def _find_clashes(self) -> None:
        for policy in sorted(self.management.policies.items.values(), key=seniority):
            if policy.cluster and not policy.cluster.name:
                self._policy_changed(policy, policy)

    def _chores(self) -> None:
        now = self._edge.now()
        self.management.timers.set("chores", now + _CHORES_S, self._chores)
        for cluster in list(self.clusters.values()):
            if cluster.spent:
                self._retire(cluster)
            else:
                cluster.note_calm(now)
        self._twins.keep({policy.cluster for policy in self.management.policies.items.values()})
        clusters = self.clusters.values()
        states = sum((cluster.judge.states for cluster in clusters), Counter[State]())
        _export(metrics.MACHINES, {state.value: states[state] for state in State})
        holds = Counter(hold.name for c in clusters for hold in c.repairs.holds.values())
        holds[NODE_MISMATCH] = sum(len(c.view.hosts.doubted) for c in clusters)
        holds["Unreadable"] = sum(c.repairs.book.unreadable_count for c in clusters)
        _export(metrics.HOLDS, +holds)
        _export(metrics.FROZEN, Counter(p.frozen for c in clusters for p in c.judge.policies.values() if p.frozen))
        running = (r.status.reason for c in clusters for r in c.repairs.book.active if r.status.phase == "Running")
        _export(metrics.RUNNING, Counter(running))
        metrics.INVALID.set(len(self._invalid))

    def _retire(self, cluster: Cluster) -> None:
        management, ref = self.management, cluster.ref
        cluster.close()
        del self.clusters[str(ref)]
        _unlist(self._by_home, (ref.target, (ref.namespace, ref.name)), cluster)
        _unlist(self._by_namespace, ref.namespace, cluster)
        for repair in list(cluster.repairs.book.all.values()):
            self._remediation_changed(repair, repair)
        for machine in cluster.view.machines.values():
            self._strays[ref.target, machine.namespace, machine.name] = None
        self._find_clashes()
        if note := management.notes.get(management.namespace, cluster.repairs.slots.name):
            path = CONFIG_MAPS.path(note.namespace, note.name)
            job = partial(self._edge.connections.management.delete, path, note.uid, note.version)
            management.outbox.want(("slots", note.name), Priority.ROUTINE, job, lambda _: None, None)


def _unlist(lists: dict[Any, list[Cluster]], key: object, cluster: Cluster) -> None:
    lists[key].remove(cluster)
    if not lists[key]:
        del lists[key]


def _export(gauge: Gauge, values: dict[str, int]) -> None:
    gauge.clear()
    for label, value in values.items():
        gauge.labels(label).set(value)
