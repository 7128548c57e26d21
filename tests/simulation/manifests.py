"""The objects that a story begins with, and those of each new machine."""

from tests.simulation.store import merged

NAMESPACE = "fleet"
CAPI, GARDENER = "cluster.x-k8s.io", "machine.sapcloud.io"
OWNER_HOOK = f"pre-terminate.delete.hook.machine.{CAPI}/kcp-cleanup"
OUR_HOOK = f"pre-terminate.delete.hook.machine.{CAPI}/nodemend"
MARK = f"controlplane.{CAPI}/remediation-in-progress"
TEMPLATE = {"apiVersion": "fence.example/v1", "kind": "RebootTemplate", "name": "reboot"}
STARTUP_S, RUNG_S = 6, 8


def _action(rung, story):
    if rung == "Template":
        return {"type": rung, "templateRef": TEMPLATE, "timeout": f"{RUNG_S}s"}
    if rung in ("Restart", "Replace"):
        drain = {"drainTimeout": "2s"} if story.plain else {}
        return {"type": "Webhook", "webhook": "power", "effect": rung, "timeout": f"{RUNG_S}s"} | drain
    return {"type": rung, "timeout": f"{RUNG_S}s"}


def policy(story, name, mode):
    rules = [{"type": "Ready", "status": s, "timeout": f"{story.timeout}s"} for s in ("False", "Unknown")]
    spec = {
        "selector": {},
        "checks": {"nodeStartupTimeout": f"{STARTUP_S}s", "unhealthyNodeConditions": rules, "recoveryPeriod": "2s"},
        "freeze": {"unfrozenGracePeriod": f"{story.grace}s", "unreachableNodes": story.unreachable},
        "remediation": {
            "mode": mode,
            "maxUnhealthy": story.max_unhealthy,
            "maxInFlight": story.max_in_flight,
            "maxRetry": story.max_retry,
            "retryPeriod": f"{story.retry_period}s",
            "actions": [_action(rung, story) for rung in story.ladder],
        },
    }
    secret = {"kubeconfigSecret": {"name": "prod"}}
    if story.gardener:
        spec |= {"target": "Gardener"} | secret
    elif story.plain:
        spec |= {"target": "Node"} | (secret if story.control_plane else {})
    else:
        spec["clusterName"] = "prod"
    return {"metadata": {"name": name}, "spec": spec}


def cluster(initialised):
    facts = {"InfrastructureReady": True, "ControlPlaneInitialized": initialised}
    conditions = [{"type": kind, "status": str(holds)} for kind, holds in facts.items()]
    return {"kind": "Cluster", "metadata": {"name": "prod"}, "status": {"conditions": conditions}}


def _api_version(story):
    return f"{GARDENER}/v1alpha1" if story.gardener else f"{CAPI}/v1beta2"


def owner(story):
    return {
        "apiVersion": "controlplane." * story.control_plane + _api_version(story),
        "kind": "KubeadmControlPlane" if story.control_plane else "MachineSet",
        "metadata": {"name": "owner"},
        "spec": {"replicas": story.size, "version": story.version},
        "status": {"initialized": not story.unborn},
    }


def machine(story, host, owner, annotations):
    reference = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "controller": True}
    reference |= {key: owner["metadata"][key] for key in ("name", "uid")}
    body = {
        "apiVersion": _api_version(story),
        "metadata": {
            "name": host.name,
            "annotations": (annotations or {}) | ({OWNER_HOOK: ""} if story.hook else {}),
            "finalizers": ["controller"],
            "ownerReferences": [] if story.ownerless else [reference],
        },
        "spec": {"providerID": host.provider_id},
        "status": {"addresses": [{"address": f"10.0.0.{host.number}"}], "conditions": []},
    }
    if story.gardener:  # it names its Node before that exists
        pending = {"currentStatus": {"phase": "Pending"}}
        return merged(body, {"metadata": {"labels": {"node": host.name}}, "status": pending})
    labels = {f"{CAPI}/cluster-name": "prod", f"{CAPI}/control-plane": "" if story.control_plane else None}
    return merged(body, {"metadata": {"labels": labels}, "spec": {"clusterName": "prod"}})


def node(story, host):
    labels = {"topology.kubernetes.io/zone": f"z{host.number % story.zones}"}
    if story.control_plane:
        labels["node-role.kubernetes.io/control-plane"] = ""
    if story.gardener:
        labels["node.gardener.cloud/machine-name"] = host.name
    return {
        "metadata": {"name": host.name, "labels": labels},
        "spec": {"providerID": host.provider_id},
        "status": {
            "conditions": [{"type": "Ready", "status": "True"}],
            "nodeInfo": {"bootID": "0", "kubeletVersion": story.version},
            "addresses": [{"address": f"10.0.0.{host.number}"}],
        },
    }
