"""The watcher's view of the management cluster, and the parts that every workload cluster shares."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import structlog

from clusters import ours
from clusters.kube import EVENTS
from clusters.target import Source, Target
from clusters.targets import TARGETS
from machines.freeze import Outage
from machines.policy import ClusterRef, TargetName
from machines.remediation import Remediation
from machines.snapshots import ClusterInfo, ConfigMap, Machine, Owner, Policy, Rival
from machines.values import API_VERSION, stamp
from workflows.edge import Edge
from workflows.link import MANAGEMENT, Link, blindness
from workflows.outbox import Outbox, Priority
from workflows.settings import Settings
from workflows.store import ProbeResult
from workflows.tables import Index, Table
from workflows.timers import Timers

IN_FLIGHT = 32

Home = tuple[str, str]
"""The namespace and the cluster name that a Machine, a rival checker and a ClusterRef have in common."""

log = structlog.get_logger()


class Management:
    def __init__(
        self,
        edge: Edge,
        settings: Settings,
        namespace: str,
        changed: Callable[[TargetName | None, Any, Any], None],
        stirred: Callable[[], None],
    ) -> None:
        self.edge, self.settings, self.namespace = edge, settings, namespace
        self.timers = Timers()
        self.outbox = Outbox(edge, self.timers, IN_FLIGHT)
        self.link = Link(edge, self.timers, MANAGEMENT, lambda: ("", ""), stirred)
        self.machines: dict[TargetName, Index[Home, Machine]] = {name: Index(home_of) for name in TARGETS}
        self.rivals: dict[TargetName, Index[Home, Rival]] = {name: Index(home_of) for name in TARGETS}
        self._serial = itertools.count()

        own = (ours.POLICY_SOURCE, ours.REMEDIATION_SOURCE, ours.NOTE_SOURCE)
        self.tables: dict[Source, Table[Any]] = {source: Table(partial(changed, None), stirred) for source in own}
        for name, target in TARGETS.items():
            self.tables |= {source: Table(partial(changed, name), stirred) for source in _sources(target)}
        self._own = own
        self.needed_by = {t: [self.tables[source] for source in (*own, *_sources(t))] for t in TARGETS.values()}
        self.policies: Table[Policy] = self.tables[ours.POLICY_SOURCE]
        self.remediations: Table[Remediation] = self.tables[ours.REMEDIATION_SOURCE]
        self.notes: Table[ConfigMap] = self.tables[ours.NOTE_SOURCE]
        self._feeds = {
            source: edge.watch(source, None, namespace if source is ours.NOTE_SOURCE else "", table.take)
            for source, table in self.tables.items()
        }

    def close(self) -> None:
        for feed in self._feeds.values():
            feed.close()

    def probed(self, result: ProbeResult) -> None:
        self.link.take(result, ((self.tables[source], feed) for source, feed in self._feeds.items()))

    def rediscover(self, target: Target) -> None:
        """A policy's CRDs may have been installed since we last looked."""
        for source in _sources(target):
            if not self.tables[source].served:
                self._feeds[source].nudge()

    @property
    def ready(self) -> bool:
        return all(self.tables[source].listed for source in self._own)

    def outage(self, target: Target, now: float) -> Outage | None:
        if found := blindness([self.link], self.needed_by[target], now):
            return found
        if not self.edge.leading():
            return Outage("APIServerUnreachable", "the management API server does not renew our Lease")
        if target.machines and not self.tables[target.machines].served:
            return Outage("NoFreshView", f"machines.{target.machines.kind.group} is not served; install its CRDs")
        return None

    @property
    def hold_all(self) -> str:
        return ours.hold_all(self.notes.get(self.namespace, ours.HOLD_ALL))

    def info(self, ref: ClusterRef) -> ClusterInfo | None:
        source = TARGETS[ref.target].clusters
        return self.tables[source].get(ref.namespace, ref.name) if source else ClusterInfo(name="", uid="")

    def owners(self, target: Target, machine: Machine) -> list[Owner]:
        return machine.owners(partial(self.owner, target, machine.namespace))

    def owner(self, target: Target, namespace: str, kind: str, name: str) -> Owner | None:
        return self.tables[target.owners[kind]].get(namespace, name) if kind in target.owners else None

    def event(
        self, subject: Machine | Policy | Remediation, reason: str, message: str, *, warning: bool = False
    ) -> None:
        """Log it, and tell Kubernetes once. An Event that is lost stays lost."""
        log.info(message, reason=reason, namespace=subject.namespace, name=subject.name)
        kind = {Machine: "Machine", Policy: "HealthPolicy", Remediation: "Remediation"}[type(subject)]
        api_version = subject.api_version if isinstance(subject, Machine) else API_VERSION
        names, now = {"namespace": subject.namespace, "name": subject.name, "uid": subject.uid}, stamp(self.edge.now())
        body = {
            "metadata": {"generateName": f"{subject.name[:200].rstrip('.-')}-"},
            "involvedObject": {"apiVersion": api_version, "kind": kind, **names},
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": message[:1024],
            "source": {"component": "nodemend"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        job = partial(self.edge.connections.management.create, EVENTS.path(subject.namespace), body)
        self.outbox.want(("event", next(self._serial)), Priority.EVENT, job, lambda _: None, None)


def home_of(item: Machine | Rival) -> Home:
    return item.namespace, item.cluster


def _sources(target: Target) -> list[Source]:
    return [source for source in (target.machines, *target.owners.values(), target.clusters, target.rivals) if source]
