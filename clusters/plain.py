"""Plain Nodes, which no Machine owns."""

from collections.abc import Mapping

from clusters.kube import Kube
from clusters.objects import autoscaled_group
from clusters.target import Source, write_node_conditions
from machines.policy import ClusterRef
from machines.snapshots import Host, Machine, Node
from machines.verdicts import Changes


class PlainNodes:
    machines: Source | None = None
    owners: Mapping[str, Source] = {}
    clusters: Source | None = None
    rivals: Source | None = None
    verdict_on_node = True

    def machine_of(self, node: Node) -> Machine | None:
        if node.managed:
            return None
        return Machine(
            name=node.name,
            uid=node.uid,
            labels=node.labels,
            created=node.created,
            deleting=node.deleting,
            control_plane=node.control_plane,
            provider_id=node.provider_id,
            node_name=node.name,
            joined=True,
            lineage=node.provider_id or node.name,
            group=autoscaled_group(node),
            bare=True,
        )

    def selectors(self, cluster: ClusterRef) -> tuple[str, str]:
        return "", ""

    def write_conditions(self, kube: Kube, holder: Host, changes: Changes) -> Node:
        return write_node_conditions(kube, holder, changes)

    def warning(self, machine: Machine, longest_repair: float) -> str:
        return ""
