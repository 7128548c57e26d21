"""The little that decisions need to know of each object. Adapters fill these in.

Two snapshots are equal when nothing that matters has changed, so `version` is left out of the comparison.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from machines.policy import ClusterRef, PolicySpec
from machines.selectors import Selector
from machines.values import NEVER, Json


class Condition(NamedTuple):
    type: str
    status: str
    reason: str = ""
    message: str = ""
    since: float = 0.0
    """Never believed for a Node's conditions, where it is kept for our own types only."""


Conditions = Mapping[str, Condition]


def status_of(conditions: Conditions, kind: str) -> str:
    return found.status if (found := conditions.get(kind)) else ""


@dataclass(slots=True, kw_only=True)
class Snapshot:
    name: str
    uid: str
    namespace: str = ""
    version: str = field(default="", compare=False)


@dataclass(slots=True, kw_only=True)
class Host(Snapshot):
    """What Machines and Nodes have in common."""

    labels: Mapping[str, str] = field(default_factory=dict)
    conditions: Conditions = field(default_factory=dict)
    created: float = 0.0
    deleting: bool = False
    control_plane: bool = False
    """It runs an API server or an etcd member."""
    etcd_only: bool = False
    etcd_sign: str = ""
    """What shows that etcd runs on it, in words; empty if nothing does."""
    provider_id: str = ""
    addresses: tuple[str, ...] = ()
    pause: str = ""
    """Why it must be left alone, in words; empty if nothing says so."""
    hold_until: str = ""


@dataclass(slots=True, kw_only=True)
class Node(Host):
    zone: str = ""
    boot_id: str = ""
    kubelet_version: str = ""
    managed: bool = False
    """A Machine owns it."""
    shut_down: bool = False
    """Its cloud says so."""
    heartbeat: str = field(default="", compare=False)
    """When its kubelet last posted a status. It is only ever compared with an earlier value."""

    @property
    def ready(self) -> bool:
        return status_of(self.conditions, "Ready") == "True"

    @property
    def unreachable(self) -> bool:
        return status_of(self.conditions, "Ready") == "Unknown"


class Earlier(NamedTuple):
    """The repair whose replacement a machine is."""

    machine: str
    at: float
    retry_count: int
    rung: int = -1
    running_since: float | None = None
    reset_by_hand: bool = False
    """It, or an earlier repair of its chain, was a manual one."""


@dataclass(slots=True, kw_only=True)
class Machine(Host):
    """A Cluster API Machine, a Gardener Machine or a plain Node."""

    api_version: str = ""
    cluster: str = ""
    node_name: str = ""
    joined: bool = False
    """It has had a Node, so a missing one is gone and not merely late."""
    unlinked: bool = False
    """We have found its Node, and its own controller has not."""
    namesake: bool = False
    """The Node of that name runs on another host."""
    node_doubt: str = ""
    """Why we cannot tell whether it has a Node, in words."""
    node_optional: bool = False
    """It may be healthy and never get a Node."""
    failure: Condition | None = None
    """Its provider has given up on it, for this reason."""
    provisioned_at: float = 0.0
    owner_kind: str = ""
    owner_name: str = ""
    owner_uid: str = ""
    lineage: str = ""
    """Shared with the machines that could replace it."""
    group: str = ""
    """The autoscaled group of a plain Node."""
    owner_timeout: float = NEVER
    """How long its own controller lets it be bad before replacing it."""
    bare: bool = False
    """No controller drains or deletes its Node, so we must."""
    broken_components: tuple[str, ...] = ()
    """The control plane components that its owner does not report as healthy."""
    outdated: bool = False
    owner_hook: bool = False
    """Its owner removes its etcd member during deletion."""
    owner_removes_member: bool = False
    """Its set has a controller that does so by other means, as Rancher's have."""
    our_hook: bool = False
    order: Condition | None = None
    """OwnerRemediated=False: a standing order to its owner, who answers in the reason."""
    at_hooks: bool = False
    """Its deletion has reached the pre-terminate hooks."""
    marked: Earlier | None = None
    """What its owner's annotation says of an earlier repair."""
    mirrored: frozenset[str] = frozenset()
    """The surfaced condition types on it that we wrote."""

    @property
    def has_node_ref(self) -> bool:
        """Its own controllers know of its Node."""
        return self.joined and not self.unlinked

    @property
    def own_node_name(self) -> str:
        """Empty where the name would lead to another host."""
        return "" if self.namesake else self.node_name

    def owners(self, find: "Callable[[str, str], Owner | None]") -> "list[Owner]":
        """Its owner, then that one's. `find` looks one up by kind and name."""
        owner = find(self.owner_kind, self.owner_name)
        if not owner or owner.uid != self.owner_uid:
            return []
        parent = find("MachineDeployment", owner.parent_name) if owner.parent_name else None
        return [owner, parent] if parent and parent.uid == owner.parent_uid else [owner]


class RetryLimits(NamedTuple):
    max_retry: int | None = None
    retry_period: float = 0.0
    min_healthy_period: float = 0.0


@dataclass(slots=True, kw_only=True)
class Owner(Snapshot):
    """A set, a deployment or a control plane."""

    kind: str
    api_version: str = ""
    pause: str = ""
    parent_uid: str = ""
    parent_name: str = ""
    runs_control_plane: bool = False
    remediates: bool = True
    """It acts on OwnerRemediated."""
    replicas: int = 0
    """How many machines it wants."""
    rolling: bool = False
    kubernetes_version: str = ""
    oldest_version: str = ""
    """That of a control plane's oldest machine."""
    joins_by_kubeadm: bool = False
    preflight_checks: frozenset[str] = frozenset()
    """Those that it runs before it makes a machine."""
    blocked: str = ""
    """Why it can make no machine, in its own words."""
    initialised: bool = False
    external_etcd: bool = False
    limits: RetryLimits = RetryLimits()  # noqa: RUF009 (immutable)
    in_progress: Earlier | None = None


@dataclass(slots=True, kw_only=True)
class ClusterInfo(Snapshot):
    """The object that describes a whole cluster. Targets without one get the defaults."""

    pause: str = ""
    deleting: bool = False
    provisioned: bool = True
    initialised: bool = True
    ready_at: float = 0.0
    """The later of the moments at which those two became true."""
    wanted_version: str = ""
    control_plane: tuple[str, str] = ("", "")
    """The kind and name of that object."""

    @classmethod
    def missing(cls, name: str) -> "ClusterInfo":
        return cls(name=name, uid="", pause=f"Cluster {name} does not exist", deleting=True, provisioned=False)


@dataclass(slots=True, kw_only=True)
class Rival(Snapshot):
    """Another health checker's policy."""

    kind: str
    cluster: str = ""
    """Empty for one that selects the Nodes of the cluster that it is in."""
    selector: Selector

    def selects(self, machine: Machine, node: Node | None) -> bool:
        host = machine if self.cluster else node
        return host is not None and self.cluster in ("", machine.cluster) and self.selector.matches(host.labels)


@dataclass(slots=True, kw_only=True)
class ConfigMap(Snapshot):
    data: Mapping[str, str]


@dataclass(slots=True, kw_only=True)
class Policy(Snapshot):
    generation: int = 0
    created: float = 0.0
    spec: PolicySpec | None = None
    cluster: ClusterRef | None = None
    problem: str = ""
    """Why it is invalid. `spec` and `cluster` are then None."""
    status: Json = field(default_factory=dict)
