"""The objects that a story begins with, and those of each new machine."""

from tests.simulation.store import merged

NAMESPACE, NEIGHBOURHOOD = "fleet", "other"
"""nodemend's own, which the first cluster shares, and that of a second cluster."""
CAPI, GARDENER = "cluster.x-k8s.io", "machine.sapcloud.io"
OWNER_HOOK = f"pre-terminate.delete.hook.machine.{CAPI}/kcp-cleanup"
OUR_HOOK = f"pre-terminate.delete.hook.machine.{CAPI}/nodemend"
RANCHER_HOOK = f"pre-terminate.delete.hook.machine.{CAPI}/rke-bootstrap-cleanup"
MARK = f"controlplane.{CAPI}/remediation-in-progress"
TEMPLATE = {"apiVersion": "fence.example/v1", "kind": "RebootTemplate", "name": "reboot"}
STARTUP_S, RUNG_S, RECOVERY_S = 6, 8, 2
_BLOCKED = ' is blocked because:\n* the control plane is upgrading ("ControlPlaneIsStable" preflight check failed)'


def _action(rung, story):
    if rung == "Template":
        return {"type": rung, "templateRef": TEMPLATE, "timeout": f"{RUNG_S}s"}
    if rung in ("Restart", "Replace"):
        drain = {"drainTimeout": f"{story.drain_timeout}s", "onDrainTimeout": story.on_drain_timeout or None}
        drain = merged({}, drain) if story.plain else {}
        return {"type": "Webhook", "webhook": "power", "effect": rung, "timeout": f"{RUNG_S}s"} | drain
    return {"type": rung, "timeout": f"{RUNG_S}s"}


def rules(story):
    """Each as the type of a Node's condition and its bad status."""
    return [("Ready", "False"), ("Ready", "Unknown")] * story.ready_rules + [
        ("DiskPressure", "True")
    ] * story.pressure_rule


def runs_nodemend(story, namespace):
    """Its Nodes are in the management cluster, so it needs no kubeconfig."""
    return story.plain and not story.control_plane and namespace == NAMESPACE


def secret(story):
    name, key = ("prod", "kubeconfig") if story.plain or story.gardener else ("prod-kubeconfig", "value")
    return {"metadata": {"name": name}, "data": {key: "e30="}}


def policy(story, name, mode, namespace):
    listed = [{"type": kind, "status": status, "timeout": f"{story.timeout}s"} for kind, status in rules(story)]
    spec = {
        "selector": {},
        "checks": {
            "nodeStartupTimeout": f"{STARTUP_S}s",
            "unhealthyNodeConditions": listed,
            "recoveryPeriod": f"{RECOVERY_S}s",
        },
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
    if story.external:
        spec["etcd"] = {"access": "External"}
    elif story.direct:
        spec["etcd"] = {"access": "Direct", "endpoints": ["https://etcd.invalid:2379"], "secretName": "etcd-client"}
    elif story.plain and story.control_plane:
        spec["etcd"] = {"secretName": "etcd-client"}
    kubeconfig = {"kubeconfigSecret": {"name": "prod"}}
    if story.gardener:
        spec |= {"target": "Gardener"} | kubeconfig
    elif story.plain:
        spec |= {"target": "Node"} | ({} if runs_nodemend(story, namespace) else kubeconfig)
    else:
        spec["clusterName"] = "prod"
    return {"metadata": {"name": name}, "spec": spec}


def cluster(initialised):
    facts = {"InfrastructureReady": True, "ControlPlaneInitialized": initialised}
    conditions = [{"type": kind, "status": str(holds)} for kind, holds in facts.items()]
    return {"kind": "Cluster", "metadata": {"name": "prod"}, "status": {"conditions": conditions}}


def upgrade(pending):
    """Under a ClusterClass, a MachineSet makes no Machine until its version has caught up with the Cluster's."""
    return {"spec": {"topology": {"version": "v1.34.0"} if pending else None}}


def _api_version(story):
    return f"{GARDENER}/v1alpha1" if story.gardener else f"{CAPI}/v1beta2"


def owner(story):
    kubeadm, version = story.kubeadm, {"version": story.version}
    return {
        "apiVersion": "controlplane." * kubeadm + _api_version(story),
        "kind": "KubeadmControlPlane" if kubeadm else "MachineSet",
        "metadata": {"name": "owner"},
        "spec": {"replicas": story.size} | (version if kubeadm else {"template": {"spec": version}}),
        "status": {"initialized": not story.unborn},
    }


def owner_status(story, hosts, wanted, blocked):
    status = {"replicas": len(hosts), "upToDateReplicas": sum(not host.outdated for host in hosts)}
    if story.gardener:
        return status
    short = len(hosts) < wanted
    scaling = {"type": "ScalingUp", "status": str(short), "reason": "ScalingUp" if short else "NotScalingUp"}
    if short:
        scaling["message"] = f"Scaling up from {len(hosts)} to {wanted} replicas" + _BLOCKED * blocked
    return status | {"conditions": [scaling]}


def machine(story, host, owner, annotations):
    reference = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "controller": True}
    reference |= {key: owner["metadata"][key] for key in ("name", "uid")}
    body = {
        "apiVersion": _api_version(story),
        "metadata": {
            "name": host.name,
            "annotations": annotations,
            "finalizers": ["controller"],
            "ownerReferences": [] if story.ownerless else [reference],
        },
        "spec": {"providerID": host.provider_id},
        "status": {"addresses": [{"address": f"10.0.0.{host.number}"}], "conditions": []},
    }
    if story.gardener:  # it names its Node before that exists
        pending = {"currentStatus": {"phase": "Pending"}}
        return merged(body, {"metadata": {"labels": {"node": host.name}}, "status": pending})
    labels = {f"{CAPI}/cluster-name": "prod"}
    if story.control_plane:
        labels |= {"rke.cattle.io/etcd-role": "true"} if story.rancher else {f"{CAPI}/control-plane": ""}
    return merged(body, {"metadata": {"labels": labels}, "spec": {"clusterName": "prod"}})


def cordon(closed):
    """A person's. The API server notes who has set the field."""
    owned = [{"manager": "kubectl", "operation": "Update", "fieldsV1": {"f:spec": {"f:unschedulable": {}}}}]
    return {"metadata": {"managedFields": owned if closed else None}, "spec": {"unschedulable": closed or None}}


def zone(story, number):
    return f"z{number % story.zones}"


def node(story, host):
    labels = {}
    if story.control_plane:
        labels[f"node-role.kubernetes.io/{story.role}"] = "true" if story.role == "etcd" else ""
    if story.gardener:
        labels["node.gardener.cloud/machine-name"] = host.name
    if story.group:
        labels["eks.amazonaws.com/nodegroup"] = "workers"
    own = {"addresses": [{"address": f"10.0.0.{host.number}"}], "nodeInfo": {"bootID": str(host.boots)}}
    if not story.etcd_pods and story.plain and story.role != "master":  # k3s
        labels["node-role.kubernetes.io/etcd"] = "true"
    elif not story.etcd_pods:
        own["nodeInfo"]["osImage"] = "Talos (v1.11.0)"
    body = stranger(story, host.name, host.number, "True")
    return merged(body, {"metadata": {"labels": labels}, "spec": {"providerID": host.provider_id}, "status": own})


def stranger(story, name, number, ready):
    """The Node of a host that is none of ours."""
    conditions = [{"type": "Ready", "status": ready}]
    if story.pressure_rule:
        conditions.append({"type": "DiskPressure", "status": "Unknown" if ready == "Unknown" else "False"})
    return {
        "metadata": {"name": name, "labels": {"topology.kubernetes.io/zone": zone(story, number)}},
        "spec": {"providerID": f"elsewhere://x{number}"},
        "status": {
            "conditions": conditions,
            "nodeInfo": {"bootID": "0", "kubeletVersion": story.version},
            "addresses": [{"address": f"10.9.0.{number}"}],
        },
    }
