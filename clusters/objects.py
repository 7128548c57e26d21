"""Raw objects to narrow snapshots, for what every target shares."""

import hashlib
import sys
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

from pydantic import ValidationError
from pydantic_core import to_json

from machines.policy import HEALTH, HOLD, PolicySpec
from machines.remediation import MachineRef, Remediation, RemediationSpec, RemediationStatus
from machines.selectors import Selector
from machines.snapshots import Condition, ConfigMap, Node, Policy, Rival
from machines.values import Json, epoch, problems

HOLD_UNTIL = "nodemend.dev/hold-until"
SKIP = "cluster.x-k8s.io/skip-remediation"
KARPENTER_POOL = "karpenter.sh/nodepool"
_API_SERVER_ROLES = tuple(f"node-role.kubernetes.io/{role}" for role in ("control-plane", "master", "controlplane"))
_ETCD_ROLE = "node-role.kubernetes.io/etcd"
CONTROL_PLANE_ROLES = (*_API_SERVER_ROLES, _ETCD_ROLE)
_GROUP_LABELS = (
    KARPENTER_POOL,
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    "kops.k8s.io/instancegroup",
    "doks.digitalocean.com/node-pool",
    "lke.linode.com/pool-id",
    "hcloud/node-group",
)
# There a replacement is a new instance, whereas elsewhere it may be the same host.
_CLOUDS = ("aws:", "azure:", "gce:", "oci:", "ocid1.", "openstack:")
_INSTANCE_LABELS = ("kubernetes.io/hostname", "topology.", "failure-domain.", "beta.", "node.kubernetes.io/instance")
_SHUT_DOWN = "node.cloudprovider.kubernetes.io/shutdown"
_MACHINE_MARKS = ("cluster.x-k8s.io/machine", "node.gardener.cloud/machine-name", "machine.openshift.io/machine")
# Gardener drains a Node for an update in place while its Machine's phase still says Running.
_DRAINED_FOR_UPDATE = ("SelectedForUpdate", "DrainSuccessful")
_PROBLEM_LIMIT = 300
_MESSAGE_LIMIT = 32768  # what a Machine's schema accepts


def dig(value: Any, *path: str) -> Any:
    """The value at that path, or None if any part of it is missing."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def identity(raw: Json) -> Json:
    meta = raw["metadata"]
    namespace = sys.intern(meta.get("namespace", ""))
    return {"name": meta["name"], "uid": meta["uid"], "namespace": namespace, "version": meta["resourceVersion"]}


def host(raw: Json) -> Json:
    """The fields that Machines and Nodes have in the same place."""
    meta = raw["metadata"]
    return identity(raw) | {
        "labels": {sys.intern(key): sys.intern(value) for key, value in labels(raw).items()},
        "created": epoch(meta.get("creationTimestamp")),
        "deleting": deleting(raw),
        "provider_id": dig(raw, "spec", "providerID") or "",
        "addresses": tuple(entry.get("address", "") for entry in dig(raw, "status", "addresses") or ()),
        "hold_until": annotations(raw).get(HOLD_UNTIL, ""),
    }


def labels(raw: Json) -> dict[str, str]:
    return raw["metadata"].get("labels") or {}


def annotations(raw: Json) -> dict[str, str]:
    return raw["metadata"].get("annotations") or {}


def deleting(raw: Json) -> bool:
    return bool(raw["metadata"].get("deletionTimestamp"))


def controller(raw: Json, group: str = "") -> Json:
    """The reference to the object's controlling owner, if that is of the API group."""
    references = raw["metadata"].get("ownerReferences") or ()
    return next((r for r in references if r.get("controller") and group in r.get("apiVersion", "")), {})


def first_cause(subject: str, causes: dict[str, object]) -> str:
    return next((f"{subject} {cause}" for cause, applies in causes.items() if applies), "")


# Most conditions in a fleet are alike, so they share one tuple.
_shared = lru_cache(maxsize=4096)(Condition)


def conditions(listed: Iterable[Json] | None, timed: Callable[[str], bool]) -> dict[str, Condition]:
    """In the list's order. Times are left out unless `timed`, so that a heartbeat changes nothing."""
    result = {}
    for entry in listed or ():
        kind = entry.get("type") or ""
        since = epoch(entry.get("lastTransitionTime")) if timed(kind) else 0.0
        message = (entry.get("message") or "")[:_MESSAGE_LIMIT]
        found = (_shared if len(message) < 200 else Condition)(
            kind, entry.get("status") or "", entry.get("reason") or "", message, since
        )
        result[found.type] = found
    return result


def node(raw: Json) -> Node:
    marks, notes = labels(raw), annotations(raw)
    reported = conditions(dig(raw, "status", "conditions"), (HEALTH, HOLD).__contains__)
    update = reported.get("InPlaceUpdate")
    api_server = any(role in marks for role in _API_SERVER_ROLES)
    control_plane = api_server or _ETCD_ROLE in marks
    beats = (c.get("lastHeartbeatTime") for c in dig(raw, "status", "conditions") or () if c.get("type") == "Ready")
    causes: dict[str, object] = {
        f"has {SKIP}": SKIP in notes,
        "is preserved": notes.get("node.machine.sapcloud.io/preserve", "false") not in ("false", ""),
        "is being drained for an update in place": update and update.reason in _DRAINED_FOR_UPDATE,
    }
    return Node(
        **host(raw),
        conditions=reported,
        control_plane=control_plane,
        etcd_only=control_plane and not api_server,
        etcd_sign=_etcd_sign(raw) if control_plane else "",
        pause=first_cause("its Node", causes),
        zone=sys.intern(marks.get("topology.kubernetes.io/zone", "")),
        boot_id=dig(raw, "status", "nodeInfo", "bootID") or "",
        kubelet_version=sys.intern(dig(raw, "status", "nodeInfo", "kubeletVersion") or ""),
        managed=any(mark in notes or mark in marks for mark in _MACHINE_MARKS),
        shut_down=any(taint.get("key") == _SHUT_DOWN for taint in dig(raw, "spec", "taints") or ()),
        heartbeat=next(beats, "") or "",
    )


def _etcd_sign(raw: Json) -> str:
    signs: dict[str, object] = {
        "has the role etcd": _ETCD_ROLE in labels(raw),
        "has an embedded etcd": any(f"etcd.{name}.cattle.io/node-name" in annotations(raw) for name in ("k3s", "rke2")),
        "is a Talos control plane": (dig(raw, "status", "nodeInfo", "osImage") or "").startswith("Talos"),
        "is an OpenShift control plane": "node.openshift.io/os_id" in labels(raw),
    }
    return next((sign for sign, shown in signs.items() if shown), "")


def autoscaled_group(node: Node) -> str:
    if label := next((key for key in _GROUP_LABELS if key in node.labels), ""):
        return f"{label}={node.labels[label]}"
    if not node.provider_id.startswith(_CLOUDS):
        return ""
    # A self-managed group has no label of its own, but starts each of its Nodes with the same ones.
    shared = sorted(item for item in node.labels.items() if not item[0].startswith(_INSTANCE_LABELS))
    return f"labels={hashlib.sha256(repr(shared).encode()).hexdigest()[:16]}"


def selector(raw: object) -> Selector:
    """Another checker's selector. One that we cannot read is taken to select everything, which is the safe guess."""
    try:
        return Selector.model_validate(raw or {})
    except ValidationError:
        return Selector()


def node_check(raw: Json) -> Rival:
    return Rival(**identity(raw), kind="NodeHealthCheck", selector=selector(dig(raw, "spec", "selector")))


@lru_cache(maxsize=1024)
def _policy_spec(text: bytes) -> PolicySpec | str:
    try:
        return PolicySpec.model_validate_json(text)
    except ValidationError as error:
        return problems(error)


def policy(raw: Json) -> Policy:
    meta, spec = raw["metadata"], _policy_spec(to_json(raw.get("spec")))
    result = Policy(
        **identity(raw),
        generation=meta.get("generation", 0),
        created=epoch(meta.get("creationTimestamp")),
        status=raw.get("status") or {},
    )
    if isinstance(spec, str):
        result.problem = spec
    else:
        result.spec, result.cluster = spec, spec.cluster(result.namespace)
    return result


def remediation(raw: Json) -> Remediation:
    """One that cannot be read whole is returned with its `problem`, since it must never pass for absent."""
    (spec, bad_spec), (status, bad_status) = _remediation_spec(raw), _remediation_status(raw.get("status") or {})
    return Remediation(
        **identity(raw),
        created=epoch(raw["metadata"].get("creationTimestamp")),
        spec=spec,
        status=status,
        deleting=deleting(raw),
        finalizers=tuple(raw["metadata"].get("finalizers") or ()),
        problem=f"spec.{bad_spec}" if bad_spec else f"status.{bad_status}" if bad_status else "",
    )


def _remediation_spec(raw: Json) -> tuple[RemediationSpec, str]:
    """With what is wrong with it. Of one that cannot be read only the names matter, since nobody acts on it."""
    try:
        return RemediationSpec.model_validate(raw.get("spec")), ""
    except ValidationError as error:
        names = {key: str(dig(raw, "spec", "machine", key) or raw["metadata"][key]) for key in ("name", "uid")}
        machine = MachineRef.model_construct(name=names["name"], uid=names["uid"])
        spec = RemediationSpec.model_construct(policy=str(dig(raw, "spec", "policy")), machine=machine)
        return spec, problems(error)[:_PROBLEM_LIMIT]


def _remediation_status(fields: Json) -> tuple[RemediationStatus, str]:
    """The fields that are valid, and what is wrong with the others."""
    try:
        return RemediationStatus.model_validate(fields), ""
    except ValidationError as error:
        bad = {problem["loc"][0] for problem in error.errors()}
        readable = {key: value for key, value in fields.items() if key not in bad}
        return RemediationStatus.model_validate(readable), problems(error)[:_PROBLEM_LIMIT]


def config_map(raw: Json) -> ConfigMap:
    return ConfigMap(**identity(raw), data=raw.get("data") or {})
