"""What nodemend does to a plain Node: cordon, drain, fence, and take back its own marks."""

import yaml

from clusters.errors import ApiError
from clusters.kube import CONFIG_MAPS, NODES, PODS, Kube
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
    spec: Json = {"unschedulable": None} if CORDONED in annotations(raw) else {}
    if TAINTED in annotations(raw):
        spec["taints"] = [t for t in _taints(raw) if not OUT_OF_SERVICE.items() <= t.items()]
    if spec:
        _change(kube, raw, {CORDONED: None, TAINTED: None}, spec)


def evict(kube: Kube, node: Node) -> list[str]:
    """Ask once for each pod's eviction. Returns a sentence for each pod that is still in the way."""
    pods = kube.items(PODS.path(), {"fieldSelector": f"spec.nodeName={node.name}"})
    waits = (_evict(kube, pod, node) for pod in pods if _must_go(pod))
    return sorted(filter(None, waits), key=lambda wait: wait.endswith("terminating"))


def _must_go(pod: Json) -> bool:
    stays = controller(pod).get("kind") == "DaemonSet" or "kubernetes.io/config.mirror" in annotations(pod)
    return not stays and dig(pod, "status", "phase") not in ("Succeeded", "Failed")


def _evict(kube: Kube, pod: Json, node: Node) -> str:
    namespace, name = pod["metadata"]["namespace"], pod["metadata"]["name"]
    options = {"preconditions": {"uid": pod["metadata"]["uid"]}}
    body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}, "deleteOptions": options}
    try:
        if not deleting(pod):
            kube.create(PODS.path(namespace, name, "eviction"), body)
    except ApiError as error:
        causes = dig(error.status, "details", "causes") or ()
        if budgets := [cause.get("message", "") for cause in causes if cause.get("reason") == "DisruptionBudget"]:
            return f"pod {namespace}/{name} is blocked: {budgets[0]}"
        if error.code == 429:  # plain throttling, which is about us and not about the pod
            raise
        # A 409 may be about the budget or the pod's version, so only the next list can say that the pod is gone.
        return "" if error.code == 404 else f"pod {namespace}/{name} cannot be evicted: {error}"
    # Only the kubelet finishes a deletion, so there is no point in waiting for one that is silent.
    return "" if node.unreachable else f"pod {namespace}/{name} is terminating"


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
