"""One workload cluster, with the same interface whether Cluster API, Gardener or nobody owns its Nodes."""

import itertools
import time
import uuid
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, Any

from clusters.kube import NODES, PODS, POLICIES, REMEDIATIONS, SECRETS, Resource
from machines.policy import TargetName
from machines.values import API_VERSION, Json, stamp
from nodemend.lab import kubeadm, pods
from nodemend.lab.apiserver import ApiServer
from nodemend.lab.chores import Chores
from nodemend.lab.control_plane import ControlPlane
from nodemend.lab.errors import LabError
from nodemend.lab.etcd import Etcd
from nodemend.lab.hosts import VERSION, Host
from nodemend.lab.objects import ensure, erase, find_condition, is_deleting, merged, put_condition
from nodemend.lab.owners import Owners
from nodemend.lab.providers import CLUSTER_LABEL, ETCD_CONDITIONS, ClusterApi, Gardener, Provider
from nodemend.lab.relay import Relay
from nodemend.lab.schemas import CONTROL_PLANE

if TYPE_CHECKING:
    from nodemend.lab.environment import Lab

ETCD_SECRET = "etcd-client"
Labels = Mapping[str, str]

_READY_REASONS = {"True": "KubeletReady", "False": "KubeletNotReady", "Unknown": "NodeStatusUnknown"}
_serial = itertools.count(1)


class Cluster:
    owners_paused = False
    """The owners and the Machine controller do nothing, so a deleted Machine stays."""
    owners_remediate = True
    owners_replace = True
    """If not, deletions finish but no Machine is made, as while an owner's preflight checks fail."""
    replacements_join = True
    drain_seconds = 0.0
    control_plane: ControlPlane
    kcp: kubeadm.Kubeadm

    def __init__(
        self, lab: "Lab", name: str, target: TargetName, namespace: str, initialised: bool, server: ApiServer
    ) -> None:
        self.name, self.target, self.namespace, self.initialised = name, target, namespace, initialised
        self.local = server is lab.management
        self._lab, self._management = lab, lab.management.kube
        self.server = server
        """Where its Nodes are."""
        self.hosts: dict[str, Host] = {}
        self.joined: set[str] = set()
        self.deleted: list[str] = []
        self.replacements: dict[str, str] = {}
        self._reported: dict[tuple[str, str], str] = {}
        # Clusters share an API server, so a policy over plain Nodes needs a label to tell them apart.
        self._identity = {"lab.nodemend.dev/cluster": str(next(_serial))} if target == "Node" else {}
        self.link = lab.relay(self.server.port)
        lab.management.add_namespace(namespace)
        self.provider: Provider | None = None
        if target == "ClusterAPI":
            self.provider = ClusterApi(self._management, lab.capi_version, namespace, name)
            self.provider.write_cluster(initialised)
        elif target == "Gardener":
            self.provider = Gardener(self._management, namespace, name)
        key = "value" if target == "ClusterAPI" else "kubeconfig"
        self.secret(f"{name}-kubeconfig", {key: self.server.kubeconfig_text(self.link.port)})
        self._owners = self.provider and Owners(self, self.provider)
        self.chores = Chores()

    # Building

    def add_workers(
        self,
        count: int,
        pool: str = "workers",
        zone: str | None = None,
        *,
        owned: bool = True,
        owner_kind: str = "MachineSet",
        joins: bool = True,
        labels: Labels | None = None,
        annotations: Labels | None = None,
    ) -> list[str]:
        owner = self.provider.grow_set(pool, count, owner_kind) if self.provider and owned else None
        hosts = [self._host(pool, labels, annotations, zone=zone, owner=owner) for _ in range(count)]
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(partial(self.start_host, joins=joins), hosts))
        return [host.name for host in hosts]

    def add_control_plane(
        self,
        count: int,
        replicas: int | None = None,
        hook: bool = False,
        version: str = VERSION,
        *,
        joins: bool | None = None,
        kind: str = kubeadm.KIND,
        external_etcd: bool = False,
        apart: bool = False,
        annotations: Labels | None = None,
    ) -> list[str]:
        """Oldest first. Creation times have whole seconds, so they differ only with `apart`; names break the tie.

        By default the machines join if the cluster is initialised. A later call adds to the same control plane.
        """
        if self.target == "Gardener":
            raise LabError("a Gardener cluster has no control plane machines")
        if not hasattr(self, "control_plane"):
            self._found_control_plane(kind, replicas or count, version, external_etcd)
        joins = self.initialised if joins is None else joins
        owner = self.kcp.owner if self.provider else None
        annotations = {**(annotations or {}), **({kubeadm.CLEANUP_HOOK: ""} if hook else {})}
        hosts = [
            self._host("cp", None, annotations, version=version, control_plane=True, owner=owner) for _ in range(count)
        ]
        if joins and not self.control_plane.external_etcd:
            if self.etcd.seats:
                for host in hosts:
                    self.etcd.add_member(host.name, address=host.address)
            else:
                self.etcd.found({host.name: host.address for host in hosts})
        for host in hosts:
            time.sleep(1.01 - time.time() % 1 if apart else 0)
            self.start_host(host, joins)
        if self.provider:
            self.kcp.write_status()
        return [host.name for host in hosts]

    def policy(self, name: str = "workers", pool: str | None = "workers", **spec: Any) -> Json:
        """Create a HealthPolicy. `spec` has the API's field names, and is merged into the cluster's own fields."""
        base: Json = {
            "target": self.target,
            "selector": {"matchLabels": self._identity | ({"pool": pool} if pool else {})},
        }
        if self.target == "ClusterAPI":
            base["clusterName"] = self.name
        elif not self.local:
            base["kubeconfigSecret"] = {"name": f"{self.name}-kubeconfig", "key": "kubeconfig"}
        body = {"apiVersion": API_VERSION, "kind": "HealthPolicy", "metadata": {"name": name}}
        return self._management.create(POLICIES.path(self.namespace), body | {"spec": merged(base, spec)})

    def direct_etcd(self) -> Json:
        return {"access": "Direct", "endpoints": self.etcd.endpoints, "secretName": ETCD_SECRET}

    def secret(self, name: str, data: Labels) -> None:
        """Create a Secret in the cluster's namespace, or change these keys of it."""
        metadata = {"name": name, "labels": {CLUSTER_LABEL: self.name}}
        ensure(self._management, SECRETS.path(self.namespace), {"metadata": metadata, "stringData": data})
        self._management.patch(SECRETS.path(self.namespace, name), {"stringData": data})

    def add_pod(
        self,
        node: str,
        name: str | None = None,
        labels: Labels | None = None,
        *,
        namespace: str = "default",
        owner: str | None = "ReplicaSet",
        mirror: bool = False,
    ) -> Json:
        """A running pod. `owner` is the kind that controls it, such as DaemonSet."""
        metadata: Json = {"name": name or f"pod-{next(_serial)}", "labels": labels or {}}
        if mirror:
            metadata = pods.mirror(self.server.kube.get(NODES.path(name=node)), metadata)
        elif owner:
            metadata |= pods.owned_by(owner, metadata["name"])
        self.server.add_namespace(namespace)
        return pods.run(self.server.kube, node, namespace, metadata)

    def budget(self, name: str, labels: Labels, allowed: int = 0, namespace: str = "default") -> Json:
        """Create a PodDisruptionBudget, or change how many evictions it allows."""
        return pods.set_budget(self.server.kube, namespace, name, dict(labels), allowed)

    # Breaking and healing

    def report(
        self,
        node: str,
        status: str,
        type: str = "Ready",
        reason: str | None = None,
        message: str = "",
        clock_error: float = 0,
    ) -> None:
        """Post a Node condition, as a kubelet whose clock is `clock_error` seconds ahead."""
        now = stamp(time.time() + clock_error)
        reason = reason or (_READY_REASONS.get(status, type) if type == "Ready" else type)
        condition = {"type": type, "status": status, "reason": reason, "message": message, "lastHeartbeatTime": now}
        if self._reported.get((node, type)) != status:
            condition["lastTransitionTime"] = now
        self._post_status(node, {"conditions": [condition]})
        self._reported[node, type] = status

    def heartbeat(self, node: str) -> None:
        """A status update with no news in it."""
        self._post_status(node, {"conditions": [{"type": "Ready", "lastHeartbeatTime": stamp(time.time())}]})

    def break_machine(self, name: str, status: str = "Unknown") -> None:
        """Only the Node's Ready condition changes. An etcd member or a kubelet on it runs on."""
        self.report(name, status, message="Kubelet stopped posting node status." if status == "Unknown" else "")

    def heal(self, name: str) -> None:
        self.report(name, "True")

    def reboot(self, name: str) -> None:
        """The Node comes back Ready, with a new boot id."""
        self._post_status(name, {"nodeInfo": {"bootID": str(uuid.uuid4())}})
        self.heal(name)

    def set_condition(self, machine: str, type: str, status: str, reason: str = "Lab", message: str = "") -> None:
        """On a Cluster API Machine, as one of its controllers would."""
        self._capi().edit_status(machine, lambda found: put_condition(found, type, status, reason, message))

    def delete(self, name: str) -> None:
        """Delete the Machine or plain Node, as a person would."""
        kube = self._management if self.provider else self.server.kube
        erase(kube, self.provider.path(name) if self.provider else NODES.path(name=name))

    def delete_node(self, name: str) -> None:
        erase(self.server.kube, NODES.path(name=name))

    def scale_down(self, name: str) -> None:
        """Its owner wants one Machine fewer, and will not replace this one when it goes."""
        if not self._owners:
            raise LabError(f"{name} is a plain Node, which has no owner")
        self._owners.scale_down(self.hosts[name])

    def replace_node(self, name: str, *, same_name: bool = False, remove_old: bool = False) -> str:
        """Rebuild a plain Node's host under the same providerID. A control plane Node appears once its member votes."""
        if self.provider:
            raise LabError(f"{name} has a Machine, whose owner replaces it")
        successor = self.hosts[name].successor(name if same_name else "", self.hosts[name].provider_id)
        if successor.control_plane:
            self.control_plane.power_off(name)
        if same_name or remove_old:
            self.delete_node(name)
            pods.collect(self.server.kube, name)
        if same_name and successor.control_plane:
            self.etcd.seats.pop(name, None)
        self.hosts[successor.name], self.replacements[name] = successor, successor.name
        if self.replacements_join:
            self.join(successor.name)
        return successor.name

    def kill_kubelet(self, name: str) -> None:
        self._kubelet(name).cut()

    def stall_kubelet(self, name: str) -> None:
        self._kubelet(name).hang()

    def start_kubelet(self, name: str) -> None:
        self._kubelet(name).restore()

    # Looking

    @property
    def etcd(self) -> Etcd:
        return self.control_plane.etcd

    def machine(self, name: str) -> Json | None:
        """For target Node, the Node."""
        return self._management.find(self.provider.path(name)) if self.provider else self.node(name)

    def node(self, name: str) -> Json | None:
        return self.server.kube.find(NODES.path(name=name))

    def condition(self, name: str, type: str) -> Json:
        return find_condition(self.machine(name) if self.target == "ClusterAPI" else self.node(name), type)

    def machines(self, pool: str | None = None) -> list[str]:
        """Those that exist, deleting or not, oldest first."""
        listed = self._management.items(self.provider.path()) if self.provider else self.server.kube.items(NODES.path())
        present = {item["metadata"]["name"] for item in listed}
        return [name for name, host in list(self.hosts.items()) if name in present and pool in (None, host.pool)]

    def remediations(self) -> list[Json]:
        listed = self._management.items(REMEDIATIONS.path(self.namespace))
        return sorted(listed, key=lambda item: item["metadata"]["creationTimestamp"])

    # The life of a host

    def start_host(self, host: Host, joins: bool) -> None:
        if joins:
            self.register(host.name)
        if self.provider:
            self.provider.add_machine(host, joins)

    def register(self, name: str, provider_id: str | None = None) -> None:
        """The kubelet's part of `join`: the Machine does not learn of its Node. `provider_id` makes a namesake."""
        host = self.hosts[name]
        metadata = self.provider.node_metadata(host) if self.provider else {"annotations": host.annotations}
        status = self.control_plane.start_kubelet(host) if host.control_plane else {}
        spec = {"providerID": provider_id or host.provider_id}
        ensure(
            self.server.kube, NODES.path(), merged(host.node(), {"metadata": metadata, "spec": spec, "status": status})
        )
        self.joined.add(name)
        self._reported[name, "Ready"] = "True"
        if host.control_plane:
            self.control_plane.mirror_pods(host)

    def join(self, name: str) -> None:
        """Give a machine its Node. A control plane machine first joins etcd, in the background."""
        host = self.hosts[name]
        if host.control_plane:
            self.chores.add(f"join {name}", partial(self._join_control_plane, host))
        else:
            self.start_host(host, joins=True)

    def destroy(self, name: str) -> None:
        """End what runs on the host, and remove its Node."""
        if self.hosts[name].control_plane:
            self.control_plane.power_off(name)
            self.etcd.wipe(name)
        self.delete_node(name)

    def observe(self, resource: Resource, event: str, item: Json) -> None:
        name = item["metadata"]["name"]
        if resource == PODS:
            if item["spec"].get("nodeName") in self.hosts and item["metadata"].get("deletionGracePeriodSeconds"):
                self.chores.add(
                    f"end pod {item['metadata']['uid']}", partial(pods.finish_deletion, self.server.kube, item)
                )
        elif host := self.hosts.get(name):
            if resource == NODES and event == "DELETED":
                self.chores.add(f"collect the pods of {name}", partial(pods.collect, self.server.kube, name))
            if resource == (self.provider.machines if self.provider else NODES):
                if (event == "DELETED" or is_deleting(item)) and name not in self.deleted:
                    self.deleted.append(name)
                if self._owners:
                    self._owners.observe(event, host, item)
        elif hasattr(self, "kcp") and item["metadata"]["uid"] == self.kcp.owner["metadata"]["uid"]:
            self.chores.add("notice the control plane's change", self.kcp.notice_change)

    def _host(self, pool: str, labels: Labels | None, annotations: Labels | None, **traits: Any) -> Host:
        host = Host(
            self.name, pool, labels={**self._identity, **(labels or {})}, annotations={**(annotations or {})}, **traits
        )
        self.hosts[host.name] = host
        return host

    def _join_control_plane(self, host: Host) -> bool:
        if self.provider and host.name in self.deleted:
            return True
        if not self.control_plane.external_etcd and not self.etcd.try_join(host.name, host.address):
            return False
        self.start_host(host, joins=True)
        self.initialised = True
        if self.provider:
            self._capi().write_cluster(initialised=True)
            self.kcp.write_status()
        return True

    def _found_control_plane(self, kind: str, replicas: int, version: str, external_etcd: bool) -> None:
        self.control_plane = ControlPlane(self._lab.scope, self.server, external_etcd)
        authority, client = self.etcd.authority.pair, self.etcd.client
        if not external_etcd:
            self.secret(f"{self.name}-etcd", {"tls.crt": authority.certificate, "tls.key": authority.key})
            self.secret(
                ETCD_SECRET, {"ca.crt": authority.certificate, "tls.crt": client.certificate, "tls.key": client.key}
            )
        if isinstance(api := self.provider, ClusterApi):
            if external_etcd:
                api.components = [component for component in api.components if component not in ETCD_CONDITIONS]
            if kind != kubeadm.KIND:
                self._lab.management.install_kind(f"{CONTROL_PLANE}/{api.version}", kind)
            self.kcp = kubeadm.Kubeadm(self, api, kind, replicas, version)

    def _post_status(self, node: str, status: Json) -> None:
        self.server.kube.patch(NODES.path(name=node, subresource="status"), {"status": status}, "strategic-merge")

    def _kubelet(self, name: str) -> Relay:
        if not hasattr(self, "control_plane") or name not in self.control_plane.kubelets:
            raise LabError(f"{name} is not a control plane Node, so the lab runs no kubelet for it")
        return self.control_plane.kubelets[name]

    def _capi(self) -> ClusterApi:
        if not isinstance(self.provider, ClusterApi):
            raise LabError(f"cluster {self.name} has no Cluster API Machines")
        return self.provider
