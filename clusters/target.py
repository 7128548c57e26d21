"""What a target must provide. Everything above this package treats all targets alike."""

from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple, Protocol

from clusters import objects
from clusters.kube import NODES, Kind, Kube, Resource
from machines.policy import HEALTH, HOLD, ClusterRef
from machines.snapshots import Condition, Host, Machine, Node, Snapshot
from machines.values import Json, stamp
from machines.verdicts import Changes

Role = Literal["machines", "nodes", "owners", "clusters", "rivals", "policies", "remediations", "notes"]


class Source(NamedTuple):
    """One kind of object that is watched, and how to read it."""

    role: Role
    kind: Kind
    read: Callable[[Json], Snapshot]
    selector: str = ""
    """A label selector; empty for all objects."""


NODE_SOURCE = Source("nodes", Kind("", "nodes", ("v1",)), objects.node)
NODE_CHECKS = Source("rivals", Kind("remediation.medik8s.io", "nodehealthchecks", ("v1alpha1",)), objects.node_check)


class Target(Protocol):
    machines: Source | None
    """In the management cluster. None where the Nodes are the machines."""
    owners: Mapping[str, Source]
    """By kind."""
    clusters: Source | None
    rivals: Source | None
    """In the management cluster. NODE_CHECKS are rivals of every target."""
    verdict_on_node: bool

    def machine_of(self, node: Node) -> Machine | None:
        """The machine that a Node is, where Nodes are the machines."""

    def selectors(self, cluster: ClusterRef) -> tuple[str, str]:
        """The label selectors of a cluster's control plane Machines, and of all its Machines."""

    def write_conditions(self, kube: Kube, holder: Host, changes: Changes) -> Snapshot: ...

    def warning(self, machine: Machine, longest_repair: float) -> str:
        """What else may act on this machine before nodemend has finished with it."""


def machine_path(machine: Machine, subresource: str = "") -> str:
    return Resource(machine.api_version, "machines").path(machine.namespace, machine.name, subresource)


def condition_json(condition: Condition) -> Json:
    kind, status, reason, message, since = condition
    return {"type": kind, "status": status, "reason": reason, "message": message, "lastTransitionTime": stamp(since)}


def write_node_conditions(kube: Kube, node: Host, changes: Changes) -> Node:
    """A strategic merge by type, which leaves every other condition as it is."""
    assert set(changes) <= {HEALTH, HOLD}
    entries = [condition_json(new) if new else {"type": kind, "$patch": "delete"} for kind, new in changes.items()]
    body = {"metadata": {"uid": node.uid}, "status": {"conditions": entries}}
    return objects.node(kube.patch(NODES.path("", node.name, "status"), body, "strategic-merge"))
