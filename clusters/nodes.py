"""What nodemend does to a plain Node: cordon, drain, fence, and take back its own marks."""

from typing import NamedTuple

import yaml

from clusters.errors import ApiError, ClusterError, Unreachable
from clusters.kube import CONFIG_MAPS, FIELD_MANAGER, NODES, PODS, Kube
from clusters.objects import annotations, controller, deleting, dig
from machines.snapshots import Node
from machines.values import Json

# These say which marks are ours, so that we never take back anyone else's.
CORDONED = "nodemend.dev/cordoned"
TAINTED = "nodemend.dev/tainted"
OUT_OF_SERVICE = {"key": "node.kubernetes.io/out-of-service", "value": "nodeshutdown", "effect": "NoExecute"}


def _read(kube: Kube, name: str, uid: str) -> Json | None:
    raw = kube.find(NODES.path("", name))
    return raw if raw and raw["metadata"]["uid"] == uid else None


def _change(kube: Kube, raw: Json, notes: Json, spec: Json) -> None:
    meta = {"resourceVersion": raw["metadata"]["resourceVersion"], "annotations": notes}
    kube.patch(NODES.path("", raw["metadata"]["name"]), {"metadata": meta, "spec": spec})


def _taints(raw: Json) -> list[Json]:
    return list(dig(raw, "spec", "taints") or ())


def cordon(kube: Kube, node: Node) -> None:
    if (raw := _read(kube, node.name, node.uid)) and not dig(raw, "spec", "unschedulable"):
        _change(kube, raw, {CORDONED: "true"}, {"unschedulable": True})


def taint(kube: Kube, node: Node) -> None:
    if (raw := _read(kube, node.name, node.uid)) and all(t["key"] != OUT_OF_SERVICE["key"] for t in _taints(raw)):
        _change(kube, raw, {TAINTED: "true"}, {"taints": [*_taints(raw), OUT_OF_SERVICE]})


def restore(kube: Kube, name: str, uid: str) -> None:
    """Remove our own cordon and taint."""
    if not (raw := _read(kube, name, uid)):
        return
    spec: Json = {"unschedulable": None} if CORDONED in annotations(raw) and not _cordoned_by_another(raw) else {}
    if TAINTED in annotations(raw):
        spec["taints"] = [t for t in _taints(raw) if not OUT_OF_SERVICE.items() <= t.items()]
    if annotations(raw).keys() & {CORDONED, TAINTED}:
        _change(kube, raw, {CORDONED: None, TAINTED: None}, spec)


def _cordoned_by_another(raw: Json) -> bool:
    """A person may have lifted our cordon and set their own. Only the server's record of writers shows that."""
    writers = (entry for entry in raw["metadata"].get("managedFields") or () if entry.get("manager") != FIELD_MANAGER)
    return any("f:unschedulable" in (dig(entry, "fieldsV1", "f:spec") or ()) for entry in writers)


class Eviction(NamedTuple):
    """What came of asking for one pod's eviction."""

    obstacle: str = ""
    """Why the pod is still in the way; empty if it is not."""
    refused: bool = False
    evicted: bool = False
    """This request has evicted it, or may have."""


def evict(kube: Kube, node: Node, turn: int) -> list[Eviction]:
    """Ask once for each pod's eviction. Each `turn` starts at another pod, so one that hangs starves no other."""
    listed = kube.items(PODS.path(), {"fieldSelector": f"spec.nodeName={node.name}"})
    pods = [pod for pod in listed if _must_go(pod)]
    first = turn % len(pods) if pods else 0
    return [_evict(kube, pod, node) for pod in (*pods[first:], *pods[:first])]


def _must_go(pod: Json) -> bool:
    stays = controller(pod).get("kind") == "DaemonSet" or "kubernetes.io/config.mirror" in annotations(pod)
    return not stays and dig(pod, "status", "phase") not in ("Succeeded", "Failed")


def _evict(kube: Kube, pod: Json, node: Node) -> Eviction:
    namespace, name = pod["metadata"]["namespace"], pod["metadata"]["name"]
    options = {"preconditions": {"uid": pod["metadata"]["uid"]}}
    body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}, "deleteOptions": options}
    try:
        if not deleting(pod):
            kube.create(PODS.path(namespace, name, "eviction"), body)
    except ClusterError as error:
        if isinstance(error, ApiError) and error.code == 404:
            return Eviction()
        causes = dig(error.status, "details", "causes") or () if isinstance(error, ApiError) else ()
        if budgets := [cause.get("message", "") for cause in causes if cause.get("reason") == "DisruptionBudget"]:
            return Eviction(f"pod {namespace}/{name} is blocked: {budgets[0]}", refused=True)
        # A 409 may be about the budget or the pod's version, so only the next list can say that the pod is gone.
        return Eviction(f"pod {namespace}/{name} cannot be evicted: {error}", True, isinstance(error, Unreachable))
    # Only the kubelet finishes a deletion, so there is no point in waiting for one that is silent.
    return Eviction("" if node.unreachable else f"pod {namespace}/{name} is terminating", evicted=not deleting(pod))


def forget_endpoint(kube: Kube, node_name: str) -> None:
    """Before Kubernetes 1.22, `kubeadm join` fails on an API endpoint in ClusterStatus that no longer exists."""
    path = CONFIG_MAPS.path("kube-system", "kubeadm-config")
    raw = kube.find(path)
    try:
        status = yaml.safe_load(dig(raw, "data", "ClusterStatus") or "")
    except yaml.YAMLError:  # kubeadm cannot read it either, and the repair must go on
        return
    if raw and node_name in (dig(status, "apiEndpoints") or ()):
        del status["apiEndpoints"][node_name]
        meta = {"resourceVersion": raw["metadata"]["resourceVersion"]}
        kube.patch(path, {"metadata": meta, "data": {"ClusterStatus": yaml.safe_dump(status)}})
