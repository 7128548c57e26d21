"""Machines and their owners, as Cluster API and Gardener write them."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from clusters.kube import Kube, Resource
from machines.values import Json
from nodemend.lab.hosts import Host
from nodemend.lab.objects import edit, ensure, merged, owner_reference, put_condition
from nodemend.lab.schemas import CAPI, GARDENER

CLUSTER_LABEL = f"{CAPI}/cluster-name"
DRAINING, PRE_DRAIN, PRE_TERMINATE = "DrainingNode", "WaitingForPreDrainHook", "WaitingForPreTerminateHook"
POD_CONDITIONS = ["APIServerPodHealthy", "ControllerManagerPodHealthy", "SchedulerPodHealthy"]
ETCD_CONDITIONS = ["EtcdPodHealthy", "EtcdMemberHealthy"]

_LEGACY_STAGES = {
    PRE_DRAIN: ("PreDrainDeleteHookSucceeded", "WaitingExternalHook"),
    DRAINING: ("DrainingSucceeded", "Draining"),
    PRE_TERMINATE: ("PreTerminateDeleteHookSucceeded", "WaitingExternalHook"),
}


class Provider(ABC):
    """The objects of one cluster in the management API server."""

    finalizer: str

    def __init__(self, kube: Kube, api_version: str, namespace: str, cluster: str) -> None:
        self.kube, self.api_version, self.namespace, self.cluster = kube, api_version, namespace, cluster
        self.machines = Resource(api_version, "machines")
        self.sets = Resource(api_version, "machinesets")

    def path(self, machine: str = "", subresource: str = "") -> str:
        return self.machines.path(self.namespace, machine, subresource)

    def create(self, resource: Resource, kind: str, metadata: Json, spec: Json) -> Json:
        body = {"apiVersion": resource.api_version, "kind": kind, "metadata": metadata, "spec": spec}
        return ensure(self.kube, resource.path(self.namespace), body)

    def grow_set(self, pool: str, count: int, kind: str = "MachineSet") -> Json:
        """The pool's MachineSet or MachinePool, with `count` more replicas."""
        name, labels = f"{self.cluster}-{pool}", self.labels(pool)
        sets = Resource(self.api_version, f"{kind.lower()}s")
        template = {"metadata": {"labels": labels}, "spec": self.machine_spec(name)}
        selector = {"selector": {"matchLabels": labels}} if kind == "MachineSet" else {}
        spec = {"replicas": 0, "template": template} | selector | self.set_spec()
        before = self.create(sets, kind, {"name": name, "labels": labels}, spec)
        replicas = before["spec"].get("replicas", 0) + count
        return self.kube.patch(sets.path(self.namespace, name), {"spec": {"replicas": replicas}})

    def add_machine(self, host: Host, joined: bool) -> None:
        metadata = {
            "name": host.name,
            "labels": self.labels(host.pool) | host.labels | self.host_labels(host),
            "annotations": host.annotations,
            "finalizers": [self.finalizer],
            "ownerReferences": [owner_reference(host.owner)] if host.owner else [],
        }
        machine = self.create(self.machines, "Machine", metadata, self.machine_spec(host.name) | self.host_spec(host))
        self.edit_status(host.name, lambda found: self.describe(found, host, joined), machine)

    def edit_status(self, name: str, change: Callable[[Json], object], known: Json | None = None) -> None:
        edit(self.kube, self.path(name, "status"), change, known)

    def set_spec(self) -> Json:
        return {}

    @abstractmethod
    def labels(self, pool: str) -> dict[str, str]: ...

    @abstractmethod
    def host_labels(self, host: Host) -> dict[str, str]: ...

    @abstractmethod
    def machine_spec(self, name: str) -> Json: ...

    @abstractmethod
    def host_spec(self, host: Host) -> Json: ...

    @abstractmethod
    def node_metadata(self, host: Host) -> Json:
        """How a Node points back at its Machine."""

    @abstractmethod
    def describe(self, machine: Json, host: Host, joined: bool) -> None:
        """Fill in the status of a Machine that is starting, or has joined."""

    @abstractmethod
    def show_deletion(self, machine: Json, stage: str) -> None: ...


class ClusterApi(Provider):
    finalizer = f"machine.{CAPI}"

    def __init__(self, kube: Kube, version: str, namespace: str, cluster: str) -> None:
        super().__init__(kube, f"{CAPI}/{version}", namespace, cluster)
        self.version, self.legacy = version, version == "v1beta1"
        self.clusters = Resource(self.api_version, "clusters")
        self.components = [*POD_CONDITIONS, *ETCD_CONDITIONS, "NodeKubeadmLabelsAndTaintsSet"]

    def reference(self, group: str, kind: str, name: str) -> Json:
        where = {"apiVersion": f"{group}/{self.version}"} if self.legacy else {"apiGroup": group}
        return where | {"kind": kind, "name": name}

    def infrastructure(self, kind: str, name: str) -> Json:
        return {"infrastructureRef": self.reference(f"infrastructure.{CAPI}", kind, name)}

    def write_cluster(self, initialised: bool) -> None:
        def describe(cluster: Json) -> None:
            put_condition(cluster, "InfrastructureReady", "True")
            put_condition(cluster, "ControlPlaneInitialized", str(initialised))
            cluster["status"] |= (
                {"infrastructureReady": True, "controlPlaneReady": initialised}
                if self.legacy
                else {"initialization": {"infrastructureProvisioned": True, "controlPlaneInitialized": initialised}}
            )

        self.create(self.clusters, "Cluster", {"name": self.cluster}, self.infrastructure("LabCluster", self.cluster))
        edit(self.kube, self.clusters.path(self.namespace, self.cluster, "status"), describe)

    def labels(self, pool: str) -> dict[str, str]:
        return {"pool": pool, CLUSTER_LABEL: self.cluster}

    def host_labels(self, host: Host) -> dict[str, str]:
        return {f"{CAPI}/control-plane": ""} if host.control_plane else {}

    def set_spec(self) -> Json:
        return {"clusterName": self.cluster}

    def machine_spec(self, name: str) -> Json:
        return self.set_spec() | {"bootstrap": {"dataSecretName": name}} | self.infrastructure("LabMachine", name)

    def host_spec(self, host: Host) -> Json:
        zone = {"failureDomain": host.zone} if host.zone else {}
        return {"providerID": host.provider_id, "version": host.version} | zone

    def node_metadata(self, host: Host) -> Json:
        names = {f"{CAPI}/machine": host.name, CLUSTER_LABEL: self.cluster, f"{CAPI}/cluster-namespace": self.namespace}
        return {"annotations": names}

    def describe(self, machine: Json, host: Host, joined: bool) -> None:
        healthy = ["InfrastructureReady", "UpToDate", *(self.components if joined and host.control_plane else ())]
        for kind in healthy:
            put_condition(machine, kind, "True")
        machine["status"] |= {"addresses": host.addresses, "phase": "Running" if joined else "Provisioned"}
        machine["status"] |= (
            {"infrastructureReady": True, "bootstrapReady": True}
            if self.legacy
            else {"initialization": {"infrastructureProvisioned": True, "bootstrapDataSecretCreated": True}}
        )
        if joined:
            machine["status"]["nodeRef"] = {"name": host.name} | (
                {"apiVersion": "v1", "kind": "Node"} if self.legacy else {}
            )

    def show_deletion(self, machine: Json, stage: str) -> None:
        if self.legacy:
            for earlier, (kind, reason) in _LEGACY_STAGES.items():
                put_condition(machine, kind, str(earlier != stage), reason if earlier == stage else "Lab")
                if earlier == stage:
                    break
        else:
            put_condition(machine, "Deleting", "True", stage)
        machine["status"]["phase"] = "Deleting"


class Gardener(Provider):
    finalizer = "machine.sapcloud.io/machine-controller"

    def __init__(self, kube: Kube, namespace: str, cluster: str) -> None:
        super().__init__(kube, GARDENER, namespace, cluster)

    def labels(self, pool: str) -> dict[str, str]:
        return {"pool": pool, "name": f"{self.cluster}-{pool}"}

    def host_labels(self, host: Host) -> dict[str, str]:
        return {"node": host.name}  # set when the VM is created, whether or not its Node ever registers

    def machine_spec(self, name: str) -> Json:
        return {"class": {"kind": "MachineClass", "name": self.cluster}}

    def host_spec(self, host: Host) -> Json:
        return {"providerID": host.provider_id}

    def node_metadata(self, host: Host) -> Json:
        return {"labels": {"node.gardener.cloud/machine-name": host.name}}

    def describe(self, machine: Json, host: Host, joined: bool) -> None:
        status = {"addresses": host.addresses, "currentStatus": {"phase": "Running" if joined else "Pending"}}
        machine |= merged(machine, {"status": status})

    def show_deletion(self, machine: Json, stage: str) -> None:
        machine |= merged(machine, {"status": {"currentStatus": {"phase": "Terminating"}}})
