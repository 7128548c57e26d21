"""Cluster API, v1beta2 and v1beta1. In both, `status.conditions` is the list that the owners read."""

import json
import sys
from collections.abc import Mapping

from clusters import objects
from clusters.errors import ApiError
from clusters.kube import FIELD_MANAGER, Kind, Kube, Resource
from clusters.objects import SKIP, annotations, deleting, dig, first_cause
from clusters.target import Source, condition_json, machine_path
from machines import hooks, preflight
from machines.policy import HAND_OVER, HEALTH, HOLD, RESERVED_TYPES, ClusterRef
from machines.snapshots import (
    ClusterInfo,
    Condition,
    Earlier,
    Host,
    Machine,
    Node,
    Owner,
    RetryLimits,
    Rival,
    status_of,
)
from machines.values import Json, epoch, seconds, stamp
from machines.verdicts import SIGNATURE, Changes

GROUP = "cluster.x-k8s.io"
CONTROL_PLANE_LABEL = f"{GROUP}/control-plane"
CLUSTER_LABEL = f"{GROUP}/cluster-name"
OWNER_HOOK = f"pre-terminate.delete.hook.machine.{GROUP}/kcp-cleanup"
OUR_HOOK = f"pre-terminate.delete.hook.machine.{GROUP}/nodemend"
IN_PROGRESS = f"controlplane.{GROUP}/remediation-in-progress"
REMEDIATION_FOR = f"controlplane.{GROUP}/remediation-for"

_KCP = "KubeadmControlPlane"
_CONTROL_PLANES = (_KCP, "RKE2ControlPlane", "KThreesControlPlane", "K0sControlPlane", "TalosControlPlane")
# Their Machines run etcd as a service of the host, with no pod to show it.
_ETCD_ON_HOST = ("TalosControlPlane", "K0sControlPlane")
_RANCHER_ETCD, _RANCHER_API_SERVER = "rke.cattle.io/etcd-role", "rke.cattle.io/control-plane-role"
_SKIP_PREFLIGHT = f"machineset.{GROUP}/skip-preflight-checks"
_DEPRECATED = ("status", "deprecated", "v1beta1", "conditions")
_PAUSED = f"{GROUP}/paused"
_UPDATING = f"in-place-updates.internal.{GROUP}/update-in-progress"
_VERSIONS = ("v1beta2", "v1beta1")
_COMPONENTS = (
    *("APIServerPodHealthy", "ControllerManagerPodHealthy", "SchedulerPodHealthy"),
    *("EtcdPodHealthy", "EtcdMemberHealthy"),
)
_UNTIMED = frozenset(RESERVED_TYPES) - {HEALTH, HOLD, HAND_OVER, "InfrastructureReady"}
_NONE: frozenset[str] = frozenset()


def read_machine(raw: Json) -> Machine:
    notes, marks, owner = annotations(raw), objects.labels(raw), objects.controller(raw, GROUP)
    found = objects.conditions(dig(raw, "status", "conditions"), lambda kind: kind not in _UNTIMED)
    # Up to v1.10 the newer conditions are in a list of their own.
    every = objects.conditions(dig(raw, "status", "v1beta2", "conditions"), _NONE.__contains__) | found
    owner_kind, rancher_etcd = owner.get("kind", ""), marks.get(_RANCHER_ETCD) == "true"
    api_server = (
        CONTROL_PLANE_LABEL in marks or owner_kind.endswith("ControlPlane") or marks.get(_RANCHER_API_SERVER) == "true"
    )
    signs = {"has Rancher's etcd role": rancher_etcd, f"belongs to a {owner_kind}": owner_kind in _ETCD_ON_HOST}
    node_name, infrastructure = dig(raw, "status", "nodeRef", "name") or "", found.get("InfrastructureReady")
    causes: dict[str, object] = {
        "is paused": _PAUSED in notes,
        f"has {SKIP}": SKIP in notes,
        "is being updated in place": _UPDATING in notes or status_of(every, "Updating") == "True",
    }
    return Machine(
        **objects.host(raw),
        api_version=sys.intern(raw["apiVersion"]),
        cluster=sys.intern(dig(raw, "spec", "clusterName") or ""),
        conditions=found,
        control_plane=api_server or rancher_etcd,
        etcd_only=rancher_etcd and not api_server,
        etcd_sign=next((sign for sign, shown in signs.items() if shown), ""),
        pause=first_cause("the Machine", causes),
        node_name=node_name,
        joined=bool(node_name),
        node_optional=owner_kind == "K0sControlPlane",
        failure=_failure(raw.get("status") or {}),
        provisioned_at=infrastructure.since if infrastructure and infrastructure.status == "True" else 0.0,
        owner_kind=sys.intern(owner_kind),
        owner_name=sys.intern(owner.get("name", "")),
        owner_uid=sys.intern(owner.get("uid", "")),
        # During a rollout the replacement comes from another set of the same deployment.
        lineage=sys.intern(marks.get(f"{GROUP}/deployment-name") or owner.get("uid") or raw["metadata"]["uid"]),
        broken_components=tuple(c for c in _COMPONENTS if owner_kind == _KCP and status_of(found, c) != "True"),
        outdated=status_of(every, "UpToDate") == "False",
        owner_hook=OWNER_HOOK in notes,
        owner_removes_member=rancher_etcd and bool(owner),
        our_hook=OUR_HOOK in notes,
        order=_order(raw) if HAND_OVER in found or dig(raw, *_DEPRECATED) else None,
        at_hooks=("Deleting" in every and every["Deleting"].reason == "WaitingForPreTerminateHook")
        or status_of(found, "PreTerminateDeleteHookSucceeded") == "False",
        marked=read_mark(notes.get(REMEDIATION_FOR)),
        mirrored=_mirrored(raw),
    )


def _failure(status: Json) -> Condition | None:
    """v1beta2 has these fields among the deprecated ones only, where they fail no Machine."""
    reason, message = status.get("failureReason"), status.get("failureMessage")
    return Condition("Failure", "True", (reason or "set")[:100], (message or "")[:1000]) if reason or message else None


def _order(raw: Json) -> Condition | None:
    """From the list in which the owner has said the most."""
    current, deprecated, newer = (
        objects.conditions((c for c in dig(raw, *path) or () if c.get("type") == HAND_OVER), _NONE.__contains__)
        for path in (("status", "conditions"), _DEPRECATED, ("status", "v1beta2", "conditions"))
    )
    # Up to v1.10 an owner takes no order from the newer list, but gives its reason there.
    if "False" not in (status_of(current, HAND_OVER), status_of(deprecated, HAND_OVER)):
        return None
    standing = (found[HAND_OVER] for found in (current, deprecated, newer) if status_of(found, HAND_OVER) == "False")
    return max(standing, key=lambda order: (order.reason != hooks.ORDERED, hooks.answered(order)))


def _mirrored(raw: Json) -> frozenset[str]:
    """A mirrored condition carries the Node's words, so only the server's record of writers shows it to be ours."""
    for entry in raw["metadata"].get("managedFields") or ():
        if entry.get("manager") == FIELD_MANAGER and (written := dig(entry, "fieldsV1", "f:status", "f:conditions")):
            keys = (key for key in written if key.startswith("k:") and HEALTH not in key)
            return frozenset(json.loads(key[2:])["type"] for key in keys).difference(RESERVED_TYPES) or _NONE
    return _NONE


def read_mark(text: str | None) -> Earlier | None:
    """One of the KubeadmControlPlane's two annotations. Anyone can edit them, so a malformed one means nothing."""
    if not text:
        return None
    try:
        mark = json.loads(text)
        return Earlier(str(mark["machine"]), epoch(mark["timestamp"]), min(max(int(mark["retryCount"]), 0), 2**30))
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
        return None


def _pause(raw: Json) -> str:
    causes: dict[str, object] = {
        "is paused": _PAUSED in annotations(raw) or dig(raw, "spec", "paused"),
        "is being deleted": deleting(raw),
    }
    return first_cause(f"{raw['kind']} {raw['metadata']['name']}", causes)


def read_owner(raw: Json) -> Owner:
    parent = objects.controller(raw, GROUP)
    owner = Owner(**objects.identity(raw), kind=raw["kind"], api_version=raw["apiVersion"], pause=_pause(raw))
    if parent.get("kind") == "MachineDeployment":
        owner.parent_uid, owner.parent_name = parent["uid"], parent["name"]
    spec, status = raw.get("spec") or {}, raw.get("status") or {}
    template = dig(spec, "template", "spec") or {}
    owner.replicas = 0 if deleting(raw) else spec.get("replicas", 1)
    owner.kubernetes_version = spec.get("version") or template.get("version") or ""
    owner.oldest_version = status.get("version") or ""
    owner.joins_by_kubeadm = dig(template, "bootstrap", "configRef", "kind") == "KubeadmConfigTemplate"
    owner.remediates = owner.kind not in ("MachinePool", "TalosControlPlane")
    if owner.kind == "MachineSet":
        skipped = {name.strip() for name in annotations(raw).get(_SKIP_PREFLIGHT, "").split(",")}
        owner.preflight_checks = _NONE if "All" in skipped else preflight.CHECKS - skipped
        owner.blocked = _blocked(status)
    if owner.kind == _KCP:
        updated = status.get("upToDateReplicas", status.get("updatedReplicas"))
        owner.runs_control_plane = True
        owner.rolling = updated is not None and updated < status.get("replicas", 0)
        owner.initialised = bool(status.get("initialized") or dig(status, "initialization", "controlPlaneInitialized"))
        owner.external_etcd = bool(dig(spec, "kubeadmConfigSpec", "clusterConfiguration", "etcd", "external"))
        owner.limits = _limits(spec.get("remediation") or spec.get("remediationStrategy") or {})
        owner.in_progress = read_mark(annotations(raw).get(IN_PROGRESS))
    return owner


def _blocked(status: Json) -> str:
    """A MachineSet has no reason code for this. It says that scaling up "is blocked" or "would be blocked"."""
    for entry in (*(status.get("conditions") or ()), *(dig(status, "v1beta2", "conditions") or ())):
        message = entry.get("message") or ""
        if entry.get("type") == "ScalingUp" and "blocked" in message:
            return " ".join(message.split())[:300]
    return ""


def _limits(raw: Json) -> RetryLimits:
    def period(name: str) -> float:
        return float(raw.get(f"{name}Seconds") or seconds(raw.get(name) or "0"))

    return RetryLimits(raw.get("maxRetry"), period("retryPeriod"), period("minHealthyPeriod"))


def read_cluster(raw: Json) -> ClusterInfo:
    status, needed = raw.get("status") or {}, ("InfrastructureReady", "ControlPlaneInitialized")
    found = objects.conditions(status.get("conditions"), needed.__contains__)
    control_plane = dig(raw, "spec", "controlPlaneRef") or {}
    return ClusterInfo(
        **objects.identity(raw),
        pause=_pause(raw),
        deleting=deleting(raw),
        provisioned=status_of(found, "InfrastructureReady") == "True",
        # Only an explicit "not yet" waives the etcd checks. A status that `clusterctl move` has just emptied does not.
        initialised=status_of(found, "ControlPlaneInitialized") == "True"
        or bool(status.get("controlPlaneReady") or dig(status, "initialization", "controlPlaneInitialized"))
        or not found,
        ready_at=max((found[kind].since for kind in needed if status_of(found, kind) == "True"), default=0.0),
        wanted_version=dig(raw, "spec", "topology", "version") or "",
        control_plane=(control_plane.get("kind", ""), control_plane.get("name", "")),
    )


def read_rival(raw: Json) -> Rival:
    cluster, selector = dig(raw, "spec", "clusterName") or "", objects.selector(dig(raw, "spec", "selector"))
    return Rival(**objects.identity(raw), kind="MachineHealthCheck", cluster=cluster, selector=selector)


class ClusterApi:
    machines: Source | None = Source("machines", Kind(GROUP, "machines", _VERSIONS), read_machine)
    owners: Mapping[str, Source] = {
        "MachineSet": Source("owners", Kind(GROUP, "machinesets", _VERSIONS), read_owner),
        "MachineDeployment": Source("owners", Kind(GROUP, "machinedeployments", _VERSIONS), read_owner),
        "MachinePool": Source("owners", Kind(GROUP, "machinepools", _VERSIONS), read_owner),
        **{
            kind: Source(
                "owners", Kind(f"controlplane.{GROUP}", f"{kind.lower()}s", (*_VERSIONS, "v1alpha3")), read_owner
            )
            for kind in _CONTROL_PLANES
        },
    }
    clusters: Source | None = Source("clusters", Kind(GROUP, "clusters", _VERSIONS), read_cluster)
    rivals: Source | None = Source("rivals", Kind(GROUP, "machinehealthchecks", _VERSIONS), read_rival)
    verdict_on_node = False

    def machine_of(self, node: Node) -> Machine | None:
        return None

    def selectors(self, cluster: ClusterRef) -> tuple[str, str]:
        return f"{CLUSTER_LABEL}={cluster.name},{CONTROL_PLANE_LABEL}", f"{CLUSTER_LABEL}={cluster.name}"

    def write_conditions(self, kube: Kube, holder: Host, changes: Changes) -> Machine:
        assert isinstance(holder, Machine)
        return write_conditions(kube, holder, changes)

    def warning(self, machine: Machine, longest_repair: float) -> str:
        return ""


def write_conditions(kube: Kube, machine: Machine, changes: Changes, *, unchanged: bool = False) -> Machine:
    """A JSON patch of single entries, each tested to be where we saw it.

    It loses no other writer's entry, and their writes do not make it fail. With `unchanged` any write since does.
    """
    legacy, order = machine.api_version.endswith("v1beta1"), list(machine.conditions)
    entries = {kind: _entry(new, legacy) for kind, new in changes.items() if new}
    path = machine_path(machine, "status")
    if not order:
        guard = {"uid": machine.uid, "resourceVersion": machine.version}
        return read_machine(kube.patch(path, {"metadata": guard, "status": {"conditions": list(entries.values())}}))

    patch: list[Json] = [{"op": "test", "path": "/metadata/uid", "value": machine.uid}]
    added = [entry for kind, entry in entries.items() if kind not in order]
    if unchanged or (legacy and added):  # the server refuses a second entry of one type in the newer list only
        patch.append({"op": "replace", "path": "/metadata/resourceVersion", "value": machine.version})
    for index, kind in reversed(list(enumerate(order))):
        if kind in changes:
            at = f"/status/conditions/{index}"
            patch.append({"op": "test", "path": f"{at}/type", "value": kind})
            patch.append(
                {"op": "replace", "path": at, "value": entries[kind]}
                if kind in entries
                else {"op": "remove", "path": at}
            )
    patch += [{"op": "add", "path": "/status/conditions/-", "value": entry} for entry in added]
    return read_machine(kube.patch(path, patch, "json"))


def _entry(condition: Condition, legacy: bool) -> Json:
    return condition_json(condition) | ({"severity": "Warning"} if legacy and condition.status == "False" else {})


def set_order(kube: Kube, machine: Machine, order: Condition | None) -> Machine:
    """Give or withdraw the order to its owner, provided that the Machine is as we read it.

    Some providers see only the deprecated list, so that gets the order and the verdict too.
    """
    raw, legacy = kube.get(machine_path(machine)), machine.api_version.endswith("v1beta1")
    if raw["metadata"]["resourceVersion"] != machine.version:
        raise ApiError(409, {"message": f"Machine {machine.name} has just changed"})
    listed, deprecated = dig(raw, "status", "conditions") or [], dig(raw, *_DEPRECATED) or []
    new_listed, new_deprecated = _with_order(listed, order, legacy), _with_order(deprecated, order, True)
    if order:
        verdict = _entry(machine.conditions[HEALTH], True)
        new_deprecated = [*(c for c in new_deprecated if c.get("type") != HEALTH), verdict]
    else:
        new_deprecated = [
            c for c in new_deprecated if not (c.get("type") == HEALTH and c.get("message", "").startswith(SIGNATURE))
        ]
    status: Json = {"conditions": new_listed} if new_listed != listed else {}
    if new_deprecated != deprecated and not legacy:
        status["deprecated"] = {"v1beta1": {"conditions": new_deprecated or None}}
    if not status:
        return machine
    guard = {"uid": machine.uid, "resourceVersion": machine.version}
    return read_machine(kube.patch(machine_path(machine, "status"), {"metadata": guard, "status": status}))


def _with_order(listed: list[Json], order: Condition | None, legacy: bool) -> list[Json]:
    standing = any(c.get("type") == HAND_OVER and c.get("status") == "False" for c in listed)
    if standing == bool(order):  # the owner keeps its own progress in the reason
        return listed
    return [*(c for c in listed if c.get("type") != HAND_OVER), *([_entry(order, legacy)] if order else [])]


def set_hook(kube: Kube, machine: Machine, *, present: bool) -> Machine:
    """Add or remove our pre-terminate hook, provided that the Machine is as we read it."""
    change = {"resourceVersion": machine.version, "annotations": {OUR_HOOK: FIELD_MANAGER if present else None}}
    return read_machine(kube.patch(machine_path(machine), {"metadata": change}))


def set_mark(kube: Kube, owner: Owner, mark: Earlier | None) -> None:
    """Set or clear `remediation-in-progress`, provided that the KubeadmControlPlane is as we read it."""
    value = mark and {"machine": mark.machine, "timestamp": stamp(mark.at), "retryCount": mark.retry_count}
    change = {"resourceVersion": owner.version, "annotations": {IN_PROGRESS: json.dumps(value) if value else None}}
    path = Resource(owner.api_version, "kubeadmcontrolplanes").path(owner.namespace, owner.name)
    kube.patch(path, {"metadata": change})
