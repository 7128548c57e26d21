"""What the tests on real servers share."""

import time
from contextlib import contextmanager

from clusters.kube import POLICIES, REMEDIATIONS, Resource
from machines.policy import HEALTH, HOLD, PolicyStatus
from nodemend.lab import wait_for
from nodemend.lab.apiserver import CRDS
from nodemend.lab.objects import ensure

# With no limit on the unhealthy or on repairs, each machine's own facts and the freezes decide.
UNLIMITED = {"maxUnhealthy": "100%", "maxInFlight": "100%"}
BY_KARPENTER = {"karpenter.sh/nodepool": "default"}
DISK_PRESSURE = {"unhealthyNodeConditions": [{"type": "DiskPressure", "status": "True", "timeout": "1s"}]}


def policy(
    cluster, name="workers", pool="workers", timeout="1s", startup="10m", grace="0s", checks=(), spec=(), **remediation
):
    """An Automatic policy with short timeouts. Further keywords go to `spec.remediation`."""
    rules = [{"type": "Ready", "status": status, "timeout": timeout} for status in ("False", "Unknown")]
    fields = {
        "checks": {"nodeStartupTimeout": startup, "unhealthyNodeConditions": rules, **dict(checks)},
        "freeze": {"unfrozenGracePeriod": grace},
        "remediation": {"mode": "Automatic", **remediation},
    }
    return cluster.policy(name, pool, **fields | dict(spec))


def verdict(cluster, name):
    return cluster.condition(name, HEALTH).get("status")


def deprecated(cluster, name):
    """The conditions that a provider built on v1beta1 sees on the Machine, by type."""
    listed = cluster.machine(name)["status"].get("deprecated", {}).get("v1beta1", {}).get("conditions", ())
    return {condition["type"]: condition for condition in listed}


def await_verdict(cluster, names, status="True", seconds=40):
    wait_for(f"{HEALTH}={status} on {names}", lambda: all(verdict(cluster, n) == status for n in names), seconds)


def await_hold(cluster, name, reason, seconds=40):
    """Returns the hold's message."""

    def held():
        assert name not in cluster.deleted, f"{name} was deleted; it should be held with {reason}"
        found = cluster.condition(name, HOLD)
        return found.get("reason") == reason and found["message"]

    def on_record():
        """The Remediation follows the condition after a moment, unless it is an ended one that holds the machine."""
        statuses = [repair.get("status", {}) for repair in repairs(cluster, name)]
        ended = statuses and all("finishedAt" in status for status in statuses) and reason in ("Paused", "MaxRetry")
        passed = cluster.condition(name, HOLD).get("reason") != reason
        return ended or passed or any(status.get("reason") == reason for status in statuses)

    message = wait_for(f"{name} is held with {reason}", held, seconds)
    wait_for(f"the Remediation of {name} says {reason}", on_record, seconds)
    return message


def repairs(cluster, machine=None):
    """The Remediations, oldest first."""
    found = [r for r in cluster.remediations() if machine in (None, r["spec"].get("machine", {}).get("name"))]
    return sorted(found, key=lambda r: (r["metadata"]["creationTimestamp"], r["metadata"]["name"]))


def await_repair(cluster, machine, seconds=60, **status):
    """Wait until the machine has a Remediation with those status fields, and return it."""

    def found():
        return next((r for r in repairs(cluster, machine) if status.items() <= r.get("status", {}).items()), None)

    return wait_for(f"a Remediation of {machine} has {status}", found, seconds)


def standing(cluster, machine):
    """The phase and reason of each of its Remediations."""
    statuses = (repair.get("status", {}) for repair in repairs(cluster, machine))
    return [(status.get("phase"), status.get("reason")) for status in statuses]


def steps(repair, state="Done"):
    return [step["name"] for step in repair["status"]["steps"] if step["state"] == state]


def request(lab, cluster, machine, policy="workers", name="by-hand"):
    """Ask for a repair by hand."""
    uid = (cluster.machine(machine) or cluster.node(machine))["metadata"]["uid"]
    spec = {"policy": policy, "machine": {"name": machine, "uid": uid}, "manual": True}
    body = {"apiVersion": REMEDIATIONS.api_version, "kind": "Remediation", "metadata": {"name": name}, "spec": spec}
    return lab.management.kube.create(REMEDIATIONS.path(cluster.namespace), body)


def edit_repair(lab, repair, **spec):
    meta = repair["metadata"]
    return lab.management.kube.patch(REMEDIATIONS.path(meta["namespace"], meta["name"]), {"spec": spec})


def write_status(lab, repair, **status):
    meta = repair["metadata"]
    return lab.management.kube.patch(REMEDIATIONS.path(meta["namespace"], meta["name"], "status"), {"status": status})


@contextmanager
def newer_release(lab, repair, **status):
    """For the block, the CRD takes any status, and the Remediation has these values that ours would refuse."""
    kube, crd = lab.management.kube, CRDS.path(name="remediations.nodemend.dev")
    ours = kube.get(crd)["spec"]["versions"]
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    at = "/spec/versions/0/schema/openAPIV3Schema/properties/status"
    kube.patch(crd, [{"op": "replace", "path": at, "value": anything}], "json")
    try:
        yield wait_for("the API server has the new schema", lambda: write_status(lab, repair, **status))
    finally:
        kube.patch(crd, {"spec": {"versions": ours}})


def edit_policy(lab, cluster, name="workers", **spec):
    return lab.management.kube.patch(POLICIES.path(cluster.namespace, name), {"spec": spec})


def policy_status(lab, cluster, name="workers"):
    """With its conditions keyed by type. Until it is first written, its figures are 0."""
    status = PolicyStatus().wire() | lab.management.kube.get(POLICIES.path(cluster.namespace, name)).get("status", {})
    return status | {"conditions": {c["type"]: c for c in status["conditions"]}}


def states(lab, cluster, name="workers"):
    """Of the machines that the policy lists, which are those that are not Running."""
    return {machine["name"]: machine["state"] for machine in policy_status(lab, cluster, name).get("unhealthy", ())}


def impatient(lab, cluster, timeout="1s"):
    """Shorten the timeout once the scene is set, so that setting it is no race."""
    rules = [{"type": "Ready", "status": status, "timeout": timeout} for status in ("False", "Unknown")]
    generation = edit_policy(lab, cluster, checks={"unhealthyNodeConditions": rules})["metadata"]["generation"]
    wait_for("the change is seen", lambda: policy_status(lab, cluster)["observedGeneration"] == generation)


def await_policy(lab, cluster, kind, reason, name="workers", seconds=40):
    """Wait for a condition of the policy to have that reason. Returns its message."""

    def found():
        condition = policy_status(lab, cluster, name)["conditions"].get(kind, {})
        return condition.get("reason") == reason and condition["message"]

    return wait_for(f"policy {name} has {kind} with reason {reason}", found, seconds)


def point_at(lab, cluster, server):
    """Change the cluster's kubeconfig Secret, and cut the old way: one that works is read again only each minute."""
    old, cluster.link = cluster.link, lab.relay(server.port)
    text = server.kubeconfig_text(cluster.link.port)
    cluster.secret(f"{cluster.name}-kubeconfig", {"value": text, "kubeconfig": text})
    old.cut()


def deploy_karpenter(server, repairs):
    """Its Deployment, with the feature gate of its own node repair on or off."""
    deployments, labels = Resource("apps/v1", "deployments"), {"app.kubernetes.io/name": "karpenter"}
    gates = {"name": "FEATURE_GATES", "value": f"ReservedCapacity=true,NodeRepair={str(repairs).lower()}"}
    pod = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": "none", "env": [gates]}]}}
    spec = {"selector": {"matchLabels": labels}, "template": pod}
    ensure(
        server.kube,
        deployments.path("kube-system"),
        {"metadata": {"name": "karpenter", "labels": labels}, "spec": spec},
    )
    server.kube.patch(deployments.path("kube-system", "karpenter"), {"spec": spec})


def stays(check, seconds=2):
    """Insist that something remains true. A slow machine can only make this miss a fault, never invent one."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        assert check()
        time.sleep(0.25)
