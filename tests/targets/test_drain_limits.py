"""How long a drain waits, and for what, through the real Eviction API."""

from clusters.kube import PODS
from nodemend.lab import wait_for
from tests.support import DISK_PRESSURE, await_hold, await_repair, standing, stays
from tests.targets.admission import admission
from tests.targets.site import RESTART, pods

# By pool: the Node's Ready condition, the rung's settings, and whether it goes on while a budget refuses.
DEADLINES = {
    "endless": ("False", {"drainTimeout": "0s"}, False),
    "dead": ("False", {"drainTimeout": "2s"}, True),
    "ready": ("True", {"drainTimeout": "2s"}, False),
    "dead-hold": ("False", {"drainTimeout": "2s", "onDrainTimeout": "Hold"}, False),
    "ready-proceed": ("True", {"drainTimeout": "2s", "onDrainTimeout": "Proceed"}, True),
}


def test_a_deadline_overrides_a_budget_only_on_a_node_that_is_not_ready_or_if_told_to(open_site):
    site = open_site("Node")
    cluster = site.cluster
    names = {pool: cluster.add_workers(1, pool)[0] for pool in DEADLINES}
    cluster.budget("db-budget", {"app": "db"})
    for pool, (_, settings, _) in DEADLINES.items():
        cluster.add_pod(names[pool], pool, {"app": "db"})
        site.policy(RESTART | settings, name=pool, pool=pool, checks=DISK_PRESSURE)
    site.on_restart = lambda _: None
    site.start()
    site.watch(names.values())

    def restarted():
        return {pool for pool, name in names.items() if site.effects(name)}

    for pool, (ready, _, _) in DEADLINES.items():
        cluster.report(names[pool], ready)
        cluster.report(names[pool], "True", "DiskPressure")
    due = {pool for pool, (_, _, goes_on) in DEADLINES.items() if goes_on}
    wait_for(f"{due} are restarted", lambda: due <= restarted(), 60)
    assert restarted() == due
    stays(lambda: restarted() == due, 3)
    for pool in ("ready", "dead-hold"):
        message = await_repair(cluster, names[pool], reason="DrainBlocked")["status"]["message"]
        assert "db-budget" in message and "a person" in message

    cluster.budget("db-budget", {"app": "db"}, allowed=3)
    for pool in DEADLINES.keys() - due:  # only a kubelet that works can finish a pod's deletion
        cluster.heal(names[pool])
    wait_for("all are restarted", lambda: restarted() == DEADLINES.keys(), 60)
    assert pods(cluster) == due


def test_a_bare_429_for_one_pod_does_not_keep_the_others_from_being_asked(lab, open_site):
    """KubeVirt's webhook answers so, with no budget and no Retry-After, for as long as a VM cannot migrate."""
    site = open_site("Node")
    cluster = site.cluster
    names = victim, *_ = cluster.add_workers(3)
    for pod in ("a-web", "b-vm", "c-web"):
        cluster.add_pod(victim, pod)
    site.policy(RESTART | {"drainTimeout": "1h"})
    site.start()
    site.watch(names)

    def refusal(request):
        return {"code": 429, "message": "the VM cannot migrate"} if request["name"] == "b-vm" else None

    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "b-vm"}}
    with admission(lab, cluster.server, "pods/eviction", (PODS.path("default", "b-vm", "eviction"), eviction), refusal):
        cluster.break_machine(victim)
        wait_for("only the VM is left", lambda: pods(cluster) == {"b-vm"}, 60)
        message = await_repair(cluster, victim, reason="Draining")["status"]["message"]
        assert "default/b-vm" in message and "the VM cannot migrate" in message and not site.requests
    await_repair(cluster, victim, phase="Succeeded", reason="Healed")


def test_a_repair_that_evicted_pods_counts_though_the_fault_went_with_them(open_site):
    site = open_site("Node")
    cluster = site.cluster
    names = victim, *_ = cluster.add_workers(3)
    cluster.add_pod(victim, "first-job")
    cluster.add_pod(victim, "db", {"app": "db"})
    cluster.budget("db-budget", {"app": "db"})
    site.policy(RESTART, checks=DISK_PRESSURE, maxRetry=0)
    site.start()
    site.watch(names)

    cluster.report(victim, "True", "DiskPressure")
    wait_for("the job is evicted", lambda: pods(cluster) == {"db"}, 60)
    cluster.report(victim, "False", "DiskPressure")
    wait_for("it is called off", lambda: standing(cluster, victim) == [("Cancelled", "Recovered")])
    wait_for("it takes pods", lambda: not cluster.node(victim)["spec"].get("unschedulable"))

    cluster.add_pod(victim, "second-job")
    cluster.report(victim, "True", "DiskPressure")
    await_hold(cluster, victim, "MaxRetry")
    assert pods(cluster) == {"db", "second-job"} and not site.requests
