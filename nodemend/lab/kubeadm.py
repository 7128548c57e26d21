"""A KubeadmControlPlane that behaves, and sticks, as Cluster API v1.13's does."""

import json
import time
from typing import TYPE_CHECKING

from clusters.kube import Resource
from machines.policy import HAND_OVER
from machines.values import Json, epoch, stamp
from nodemend.lab.errors import LabError
from nodemend.lab.hosts import Host
from nodemend.lab.objects import annotations, edit, is_deleting, put_condition
from nodemend.lab.providers import CLUSTER_LABEL, ClusterApi
from nodemend.lab.schemas import CAPI, CONTROL_PLANE

if TYPE_CHECKING:
    from nodemend.lab.cluster import Cluster

KIND = "KubeadmControlPlane"
PRE_TERMINATE_HOOK = f"pre-terminate.delete.hook.machine.{CAPI}"
CLEANUP_HOOK = f"{PRE_TERMINATE_HOOK}/kcp-cleanup"
IN_PROGRESS = f"{CONTROL_PLANE}/remediation-in-progress"
REMEDIATION_FOR = f"{CONTROL_PLANE}/remediation-for"
MIN_HEALTHY_S = 3600


class Kubeadm:
    """With another `kind` it stands for another provider, which has the same status and no hook."""

    def __init__(self, cluster: "Cluster", api: ClusterApi, kind: str, replicas: int, version: str) -> None:
        self._cluster, self._api = cluster, api
        self.resource = Resource(f"{CONTROL_PLANE}/{api.version}", f"{kind.lower()}s")
        self.path = self.resource.path(api.namespace, api.cluster)
        self.check_fails = False
        """Its own check of quorum and components fails, so it neither releases its hook nor remediates."""
        template = api.infrastructure("LabMachineTemplate", api.cluster)
        files = {field: f"/etc/kubernetes/pki/{field}" for field in ("caFile", "certFile", "keyFile")}
        external = {"external": {"endpoints": ["https://etcd.invalid:2379"], **files}}
        etcd = external if cluster.control_plane.external_etcd else {"local": {"dataDir": "/var/lib/etcd"}}
        spec = {
            "replicas": replicas,
            "version": version,
            "machineTemplate": template if api.legacy else {"spec": template},
            "kubeadmConfigSpec": {"clusterConfiguration": {"etcd": etcd}},
        }
        self.owner = api.create(
            self.resource, kind, {"name": api.cluster, "labels": {CLUSTER_LABEL: api.cluster}}, spec
        )
        reference = {"controlPlaneRef": api.reference(CONTROL_PLANE, kind, api.cluster)}
        api.kube.patch(api.clusters.path(api.namespace, api.cluster), {"spec": reference})
        self.write_status()

    def get(self) -> Json:
        return self._api.kube.get(self.path)

    def write_status(self) -> None:
        machines, initialised = self._machines(), self._cluster.initialised
        total, ready = len(machines), sum(map(_has_node, machines))

        def describe(owner: Json) -> None:
            status = owner.setdefault("status", {})
            status |= {"replicas": total, "readyReplicas": ready, "version": owner["spec"]["version"]}
            status["observedGeneration"] = owner["metadata"]["generation"]
            if self._api.legacy:
                status |= {"initialized": initialised, "ready": ready > 0}
                status |= {"updatedReplicas": total, "unavailableReplicas": total - ready}
            else:
                status |= {"initialization": {"controlPlaneInitialized": initialised}}
                status |= {"upToDateReplicas": total, "availableReplicas": ready}

        edit(self._api.kube, f"{self.path}/status", describe)

    def notice_change(self) -> bool:
        """What any pass does: acknowledge the spec, and drop a `remediation-in-progress` that is stale."""
        if self._cluster.owners_paused:
            return False
        edit(
            self._api.kube,
            f"{self.path}/status",
            lambda owner: owner.setdefault("status", {}).update(observedGeneration=owner["metadata"]["generation"]),
        )
        self._in_progress()
        return True

    def serve_hook(self, victim: Json) -> None:
        """Take the member out of etcd and release `kcp-cleanup`, unless something holds that up."""
        name, machines = victim["metadata"]["name"], self._machines()
        deleting = sorted(filter(is_deleting, machines), key=lambda machine: machine["metadata"]["deletionTimestamp"])
        queue = [machine["metadata"]["name"] for machine in deleting if CLEANUP_HOOK in annotations(machine)]
        if queue[:1] != [name]:
            return
        hooks = [key for key in annotations(victim) if key.startswith(PRE_TERMINATE_HOOK)]
        minor = int(self.get()["spec"]["version"].split(".")[1])
        if len(hooks) > 1 and minor >= 31:
            return
        if len(machines) > 1:
            if self.check_fails:
                raise LabError("the control plane's own check fails")
            self._leave_etcd(victim, machines)
        self._api.kube.patch(self._api.path(name), {"metadata": {"annotations": {CLEANUP_HOOK: None}}})

    def prepare_remediation(self, victim: Json) -> bool:
        """Its preflight for a Machine that was handed over. True if the Machine may now be deleted."""
        name, machines, initialised = victim["metadata"]["name"], self._machines(), self._cluster.initialised
        in_progress, refusal = self._in_progress(), ""
        if any(map(is_deleting, machines)) or (in_progress and _record(in_progress).get("machine") != name):
            refusal = "RemediationDeferred"
        elif initialised and (len(machines) == 1 or self.check_fails):
            refusal = "CannotBeRemediated"
        if refusal:
            self._api.edit_status(name, lambda found: put_condition(found, HAND_OVER, "False", refusal), victim)
            return False
        if CLEANUP_HOOK not in annotations(victim):  # releases from before the hook remove the member first
            self._leave_etcd(victim, machines)
        earlier = _record(annotations(victim).get(REMEDIATION_FOR, "{}"))
        retried = time.time() - epoch(earlier.get("timestamp")) < MIN_HEALTHY_S
        count = earlier.get("retryCount", 0) + 1 if retried else 0
        self._set_in_progress(json.dumps({"machine": name, "timestamp": stamp(time.time()), "retryCount": count}))
        return True

    def add_replacement(self, host: Host) -> bool:
        """Create its Machine, which has no Node yet. False while another Machine is still being deleted."""
        if any(map(is_deleting, self._machines())):
            return False
        host.annotations.pop(REMEDIATION_FOR, None)
        if in_progress := self._in_progress():
            host.annotations[REMEDIATION_FOR] = in_progress
        self._api.add_machine(host, joined=False)
        self._set_in_progress(None)
        self.write_status()
        return True

    def _leave_etcd(self, victim: Json, machines: list[Json]) -> None:
        name, etcd = victim["metadata"]["name"], self._cluster.etcd
        if not etcd.seats or not _has_node(victim):
            return
        others = [machine for machine in machines if not is_deleting(machine) and machine["metadata"]["name"] != name]
        if not others or not _has_node(others[-1]):
            raise LabError("leader candidate has no node reference")
        if etcd.leader() == name:
            if not self._cluster.node(name):
                raise LabError(f"{name} leads etcd, and cannot be reached without its Node")
            if not etcd.try_lead(others[-1]["metadata"]["name"]):
                raise LabError(f"{name} still leads etcd")
        etcd.try_remove(name)

    def _machines(self) -> list[Json]:
        """Oldest first."""
        selector = f"{CLUSTER_LABEL}={self._api.cluster},{CAPI}/control-plane"
        listed = self._api.kube.items(self._api.path(), {"labelSelector": selector})
        return sorted(listed, key=lambda machine: machine["metadata"]["creationTimestamp"])

    def _in_progress(self) -> str | None:
        owner = self.get()
        if not (value := annotations(owner).get(IN_PROGRESS)):
            return None
        since = epoch(_record(value).get("timestamp"))
        if any(epoch(machine["metadata"]["creationTimestamp"]) > since for machine in self._machines()):
            self._set_in_progress(None, resourceVersion=owner["metadata"]["resourceVersion"])
            return None
        return value

    def _set_in_progress(self, value: str | None, **guard: str) -> None:
        self._api.kube.patch(self.path, {"metadata": {"annotations": {IN_PROGRESS: value}, **guard}})


def _has_node(machine: Json) -> bool:
    return "nodeRef" in machine.get("status", {})


def _record(value: str) -> Json:
    """A malformed annotation fails the pass, as it does upstream."""
    try:
        record = dict(json.loads(value))
        epoch(record.get("timestamp"))
        return record | {"retryCount": int(record.get("retryCount", 0))}
    except (ValueError, TypeError) as error:
        raise LabError(f"cannot read the remediation annotation {value!r}: {error}") from None
