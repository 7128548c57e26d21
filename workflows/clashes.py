"""Two ways to the same machines would each have slots of their own, so only the older policy keeps its way."""

from collections.abc import Iterable
from weakref import WeakSet

from clusters.targets import TARGETS
from machines.policy import ClusterRef
from machines.snapshots import Policy
from workflows.cluster import Cluster


class Twins:
    """Plain Nodes have no Cluster object, so only a Node that both show tells that two Secrets lead to one cluster."""

    def __init__(self) -> None:
        self._of: dict[ClusterRef, set[ClusterRef]] = {}
        self._compared: WeakSet[Cluster] = WeakSet()

    def __getitem__(self, ref: ClusterRef) -> Iterable[ClusterRef]:
        return self._of.get(ref, ())

    def compare(self, cluster: Cluster, others: Iterable[Cluster]) -> bool:
        """Once for each cluster, when it first shows Nodes. True if it has a twin among the others."""
        nodes = cluster.view.nodes
        if cluster in self._compared or TARGETS[cluster.ref.target].machines or not (nodes.listed and nodes.items):
            return False
        self._compared.add(cluster)
        for other in (other for other in others if other is not cluster and other.ref.target == cluster.ref.target):
            theirs = other.view.nodes.items
            if any(nodes.items[key].uid == theirs[key].uid for key in nodes.items.keys() & theirs.keys()):
                self._of.setdefault(cluster.ref, set()).add(other.ref)
                self._of.setdefault(other.ref, set()).add(cluster.ref)
        return cluster.ref in self._of

    def keep(self, named: set[ClusterRef | None]) -> None:
        """Forget the ways that no policy names any more, as their Secrets may come to lead elsewhere."""
        self._of = {ref: twins & named for ref, twins in self._of.items() if ref in named}


def clash(policy: Policy, alike: Iterable[Cluster]) -> str:
    """Why the policy must give way to one of those clusters, which have the same machines; else empty."""
    rivals = (c.policy for other in alike if other.ref != policy.cluster for c in other.judge.policies.values())
    if older := next((rival for rival in rivals if seniority(rival) < seniority(policy)), None):
        return f"policy {older.namespace}/{older.name} reaches the same machines; use its namespace and its Secret"
    return ""


def seniority(policy: Policy) -> tuple[float, str, str]:
    return policy.created, policy.namespace, policy.name
