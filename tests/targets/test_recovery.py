"""A repair that has acted ends as healed only on evidence, and then takes back what is still ours."""

import threading

from clusters.kube import POLICIES, REMEDIATIONS
from nodemend.lab import wait_for
from tests.support import DISK_PRESSURE, UNLIMITED, await_repair, repairs, standing, stays
from tests.targets.site import RESTART, fenced, marks

UNMARKED = (False, [], {})


def test_a_node_that_falls_silent_has_not_recovered_from_disk_pressure(site):
    cluster, plain = site.cluster, not site.cluster.provider
    names = victim, *_ = cluster.add_workers(3)
    site.on_restart = lambda _: {"poweredOff": True}
    site.policy(RESTART, checks=DISK_PRESSURE)
    site.start()
    site.watch(names)

    cluster.report(victim, "True", "DiskPressure")
    await_repair(cluster, victim, reason="WaitingForEffect")
    wait_for("a plain Node is fenced", lambda: fenced(cluster, victim) == plain)
    for kind in ("Ready", "DiskPressure"):  # as Kubernetes does once the kubelet stops reporting
        cluster.report(victim, "Unknown", kind, "NodeStatusUnknown")
    stays(
        lambda: ([phase for phase, _ in standing(cluster, victim)], fenced(cluster, victim)) == (["Running"], plain), 3
    )

    cluster.report(victim, "False", "DiskPressure")
    cluster.reboot(victim)
    await_repair(cluster, victim, phase="Succeeded", reason="Healed")
    wait_for("the fence is lifted", lambda: not fenced(cluster, victim))


def test_a_webhook_that_is_still_at_work_is_heard_out(open_site):
    site = open_site("Node")
    cluster, finish = site.cluster, threading.Event()
    names = victim, *_ = cluster.add_workers(3)
    site.on_restart = lambda _: finish.wait(120) and {"failed": True, "message": "it did not power on"}
    site.policy(RESTART, site.replace)
    site.start(timeout="1s")
    site.watch(names)

    def journal():
        return str([repair.get("status", {}).get("steps") for repair in repairs(cluster, victim)])

    cluster.break_machine(victim, "False")
    wait_for("the receiver says that it is still at work", lambda: "HTTP 409" in journal(), 60)
    cluster.heal(victim)
    stays(lambda: "finishedAt" not in repairs(cluster, victim)[0]["status"] and marks(cluster, victim)[0], 3)

    cluster.break_machine(victim)  # the power is off at last
    finish.set()
    site.replaced(victim, rung=1, retryCount=0)
    assert "it did not power on" in journal() and site.effects(victim) == ["Restart", "Replace"]


def test_a_fence_outlasts_its_policy_and_its_remediation_and_goes_on_recovery(lab, open_site):
    site = open_site("Node")
    cluster, kube = site.cluster, lab.management.kube
    names = orphaned, forgotten = cluster.add_workers(2)
    site.on_restart = lambda _: {"poweredOff": True}
    site.policy(RESTART, **UNLIMITED)
    site.start()
    site.watch(names)
    for name in names:
        cluster.break_machine(name, "False")
    wait_for("both are fenced", lambda: all(fenced(cluster, name) for name in names), 60)

    kube.call("DELETE", POLICIES.path(cluster.namespace, "workers"))
    kube.call("DELETE", REMEDIATIONS.path(cluster.namespace, repairs(cluster, forgotten)[0]["metadata"]["name"]))
    stays(lambda: all(fenced(cluster, name) for name in names), 6)  # an idle cluster is retired within 5 s
    for name in names:
        cluster.reboot(name)
        wait_for(f"{name} takes pods again", lambda name=name: marks(cluster, name) == UNMARKED, 60)
    wait_for("the deleted Remediation is let go", lambda: not repairs(cluster, forgotten))
    wait_for("nothing is left to undo", lambda: not repairs(cluster, orphaned)[0]["metadata"].get("finalizers"))


def test_a_cordon_that_a_person_has_lifted_is_no_longer_ours(open_site):
    site = open_site("Node")
    cluster = site.cluster
    names = taken_over, _ = cluster.add_workers(2)
    site.on_restart = lambda _: None
    site.policy(RESTART, **UNLIMITED)
    site.start()
    site.watch(names)
    for name in names:
        cluster.break_machine(name, "False")
    for name in names:
        await_repair(cluster, name, reason="WaitingForEffect")

    site.edit_node(taken_over, spec={"unschedulable": None})
    stays(lambda: not marks(cluster, taken_over)[0])
    site.edit_node(taken_over, spec={"unschedulable": True})
    for name in names:
        cluster.reboot(name)
    wait_for("our marks are gone", lambda: not any(marks(cluster, name)[2] for name in names), 60)
    assert [marks(cluster, name)[0] for name in names] == [True, False]
