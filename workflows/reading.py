"""What a worker knows: direct reads from the API servers and etcd, and nothing remembered."""

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from clusters import karpenter, objects, ours
from clusters.connections import Connections
from clusters.errors import ApiError, ClusterError
from clusters.kube import CONNECT_S, NODES, POLICIES, Kube
from clusters.target import NODE_CHECKS, Source
from clusters.targets import TARGETS
from machines import matching
from machines.matching import LastNode
from machines.policy import ClusterRef, EtcdAccess, PolicySpec
from machines.quorum import Peer, Survey
from machines.remediation import MachineRef
from machines.snapshots import ClusterInfo, Machine, Node, Owner, Rival
from workflows.settings import Settings


@dataclass(frozen=True)
class Context:
    """What every task of one worker shares."""

    connections: Connections
    settings: Settings
    namespace: str
    now: Callable[[], float]
    """The wall clock, for what is written down."""
    stopwatch: Callable[[], float]
    """A clock that never steps, for how long we have taken."""
    sleep: Callable[[float], object] = time.sleep


class Reader:
    def __init__(self, context: Context, ref: ClusterRef) -> None:
        self._context, self.ref, self.target = context, ref, TARGETS[ref.target]
        self.management = context.connections.management

    @property
    def workload(self) -> Kube:
        return self._context.connections.workload(self.ref, suspect=True)

    def machine(self, wanted: MachineRef) -> Machine | None:
        if self.target.machines:
            found: Machine | None = self._find(self.target.machines, wanted.name)
        else:
            node = self.node(wanted.name)
            found = self.target.machine_of(node) if node else None
        return found if found and found.uid == wanted.uid and found.cluster == self.ref.name else None

    def node(self, name: str) -> Node | None:
        # An API server hangs once its member is removed, and the steps that follow must still have time to act.
        raw = self.workload.find(NODES.path("", name), CONNECT_S) if name else None
        return objects.node(raw) if raw else None

    def peer(self, machine: Machine, last: LastNode | None) -> Peer:
        """The machine with its Node. All Nodes are listed only where no name leads to one."""
        name = matching.node_name(machine, last)
        named = self.node(name)
        sought = machine.provider_id and not (machine.node_name or named) and self.info().initialised
        alike = [
            objects.node(raw)
            for raw in (self.workload.each(NODES.path()) if sought else ())
            if objects.dig(raw, "spec", "providerID") == machine.provider_id
        ]
        return Peer(*matching.match(machine, named, alike, last))

    def info(self) -> ClusterInfo:
        if not self.target.clusters:
            return ClusterInfo(name="", uid="")
        found: ClusterInfo | None = self._find(self.target.clusters, self.ref.name)
        return found or ClusterInfo.missing(self.ref.name)

    def owners(self, machine: Machine) -> list[Owner]:
        return machine.owners(self.owner)

    def owner(self, kind: str, name: str) -> Owner | None:
        found: Owner | None = self._find(self.target.owners[kind], name) if kind in self.target.owners else None
        return found

    def hold_all(self) -> str:
        return ours.hold_all(ours.read_note(self.management, self._context.namespace, ours.HOLD_ALL))

    def policies(self) -> dict[str, PolicySpec]:
        """The valid ones of this cluster."""
        settings, namespace = self._context.settings, self.ref.namespace
        return {
            policy.name: policy.spec
            for policy in map(objects.policy, self.management.items(POLICIES.path(namespace)))
            if policy.spec and policy.cluster == self.ref
            if not settings.problem(policy.spec, namespace, self._context.namespace)
        }

    def rivalled(self, machine: Machine, node: Node | None) -> bool:
        """Whether another health checker selects it."""
        rivals: list[Rival] = self._list(NODE_CHECKS, self.workload, "") if node else []
        if self.target.rivals:
            rivals += self._list(self.target.rivals, self.management, self.ref.namespace)
        if any(rival.selects(machine, node) for rival in rivals):
            return True
        try:
            source = karpenter.SOURCE
            return karpenter.made(node) and bool(
                karpenter.rival(self._list(source, self.workload, "", source.selector))
            )
        except ApiError:
            return True

    def control_plane(self, *, has_nodes: bool) -> list[Peer]:
        """Its machines, with their Nodes. Without `has_nodes` the workload cluster is not asked."""
        listed = (self.workload.items(NODES.path(), {"labelSelector": role}) for role in objects.CONTROL_PLANE_ROLES)
        nodes = {node.name: node for raws in (listed if has_nodes else ()) for node in map(objects.node, raws)}
        if not (source := self.target.machines):
            return [Peer(machine, node) for node in nodes.values() if (machine := self.target.machine_of(node))]

        def peer(machine: Machine) -> Peer:
            named = nodes.get(machine.node_name)
            if has_nodes and machine.control_plane and not named:
                named = self.node(machine.node_name)
            alike = [node for node in nodes.values() if machine.provider_id and node.provider_id == machine.provider_id]
            return Peer(*matching.match(machine, named, alike, None))

        def peers(selector: str) -> list[Peer]:
            machines: list[Machine] = self._list(source, self.management, self.ref.namespace, selector)
            return [found for m in machines if m.cluster == self.ref.name and (found := peer(m)).control_plane]

        narrow, wide = self.target.selectors(self.ref)
        labelled = peers(narrow)
        # A MachineSet's hosts may run etcd too, and their Machines lack the control plane's label.
        unmatched = nodes.keys() - {node.name for _, node in labelled if node}
        return peers(wide) if wide != narrow and (unmatched or not labelled) else labelled

    def survey(self, access: EtcdAccess, owner: Owner | None) -> Survey:
        with closing(self._context.connections.etcd(self.ref, access)) as etcd:
            return etcd.survey(external=bool(owner and owner.external_etcd))

    def _find(self, source: Source, name: str) -> Any:
        if not (resource := self._context.connections.resource(self.management, source.kind)):
            raise ClusterError(f"{source.kind.plural}.{source.kind.group} is not served")
        raw = self.management.find(resource.path(self.ref.namespace, name))
        return source.read(raw) if raw else None

    def _list(self, source: Source, kube: Kube, namespace: str, selector: str = "") -> list[Any]:
        resource = self._context.connections.resource(kube, source.kind)
        raws = kube.items(resource.path(namespace), {"labelSelector": selector}) if resource else []
        return list(map(source.read, raws))
