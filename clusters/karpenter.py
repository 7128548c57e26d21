"""Karpenter's own node repair, which is one more health checker. Only a feature gate shows whether it is on."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from clusters.kube import Kind
from clusters.objects import KARPENTER_POOL, dig, identity
from clusters.target import Source
from machines.snapshots import Node, Snapshot
from machines.values import Json

_ON = re.compile(r"NodeRepair\s*=\s*(true|t|1)\b", re.IGNORECASE)


@dataclass(slots=True, kw_only=True)
class Controller(Snapshot):
    repairs: bool


def read_controller(raw: Json) -> Controller:
    repairs = False
    for container in dig(raw, "spec", "template", "spec", "containers") or ():
        gates = [entry for entry in container.get("env") or () if entry.get("name") == "FEATURE_GATES"]
        texts = [*(container.get("args") or ()), *(entry.get("value") or "" for entry in gates)]
        elsewhere = any("valueFrom" in entry for entry in gates) or (not gates and container.get("envFrom"))
        repairs |= bool(elsewhere) or any(map(_ON.search, texts))
    return Controller(**identity(raw), repairs=repairs)


SOURCE = Source("rivals", Kind("apps", "deployments", ("v1",)), read_controller, "app.kubernetes.io/name=karpenter")


def made(node: Node | None) -> bool:
    return node is not None and KARPENTER_POOL in node.labels


def rival(controllers: Collection[Controller]) -> str:
    """Its name as a checker of the Nodes that it made; empty if its repair is off.

    Managed services run it out of sight and do repair, so finding no controller proves nothing.
    """
    if not controllers:
        return "Karpenter (whose Deployment nodemend cannot find or read, so its repair may be on)"
    return "Karpenter's node repair" if any(controller.repairs for controller in controllers) else ""
