"""Pods that no container backs, and what a kubelet and the pod collector do to them."""

import uuid

from clusters.kube import NODES, PODS, Kube
from machines.values import Json
from nodemend.lab.apiserver import BUDGETS
from nodemend.lab.objects import ensure, erase, find_condition, merged, owner_reference

MIRROR = {"annotations": {"kubernetes.io/config.mirror": "lab", "kubernetes.io/config.source": "file"}}


def run(kube: Kube, node: str, namespace: str, metadata: Json) -> Json:
    spec = {"nodeName": node, "containers": [{"name": "main", "image": "none"}]}
    ensure(kube, PODS.path(namespace), {"metadata": metadata, "spec": spec})
    status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    return kube.patch(PODS.path(namespace, metadata["name"], "status"), {"status": status})


def owned_by(kind: str, name: str) -> Json:
    owner = {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name, "uid": str(uuid.uuid4())}}
    return {"ownerReferences": [owner_reference(owner)]}


def mirror(node: Json, metadata: Json) -> Json:
    return merged(MIRROR | {"ownerReferences": [owner_reference(node)]}, metadata)


def set_budget(kube: Kube, namespace: str, name: str, labels: dict[str, str], allowed: int) -> Json:
    spec = {"minAvailable": 1, "selector": {"matchLabels": labels}}
    budget = ensure(kube, BUDGETS.path(namespace), {"metadata": {"name": name}, "spec": spec})
    status = {
        "observedGeneration": budget["metadata"]["generation"],
        "disruptionsAllowed": allowed,
        "desiredHealthy": 1,
        "currentHealthy": 1 + allowed,
        "expectedPods": 1 + allowed,
    }
    return kube.patch(BUDGETS.path(namespace, name, "status"), {"status": status})


def finish_deletion(kube: Kube, pod: Json) -> bool:
    """Only a working kubelet can confirm that the containers have stopped."""
    path = PODS.path(pod["metadata"]["namespace"], pod["metadata"]["name"])
    if (kube.find(path) or {}).get("metadata", {}).get("uid") != pod["metadata"]["uid"]:
        return True
    ready = find_condition(kube.find(NODES.path(name=pod["spec"]["nodeName"])), "Ready").get("status") == "True"
    if ready:
        erase(kube, path)
    return bool(ready)


def collect(kube: Kube, node: str) -> bool:
    """Remove the pods of a Node that is gone."""
    orphans = kube.items(PODS.path(), {"fieldSelector": f"spec.nodeName={node}"})
    if orphans and not kube.find(NODES.path(name=node)):
        for pod in orphans:
            erase(kube, PODS.path(pod["metadata"]["namespace"], pod["metadata"]["name"]))
    return True
