"""Cordon, drain and fence of a plain Node, through the real Eviction API."""

from clusters import nodes, objects
from clusters.errors import ApiError
from machines.values import epoch
from nodemend.lab import wait_for
from tests.support import await_repair, edit_policy, edit_repair, policy_status, repairs, request, stays, steps
from tests.targets.site import REPLACE, RESTART, marks, pods

THEIRS = {"key": "example.com/theirs", "effect": "NoSchedule"}


def test_a_budget_blocks_the_drain_until_it_allows_it_or_the_deadline_comes(lab, open_site):
    site = open_site("Node")
    cluster = site.cluster
    names = patient, stuck, other = cluster.add_workers(3)
    cluster.add_pod(patient, "web", {"app": "web"})
    cluster.add_pod(patient, "loose", owner=None)
    cluster.add_pod(patient, "agent", owner="DaemonSet")
    cluster.add_pod(patient, "static", mirror=True)
    cluster.add_pod(stuck, "db", {"app": "db"})
    cluster.add_pod(other, "elsewhere")
    for app in ("web", "db"):
        cluster.budget(f"{app}-budget", {"app": app})
    site.policy(RESTART | {"drainTimeout": "1h"})
    site.start()
    site.watch(names)

    request(lab, cluster, patient)
    message = await_repair(cluster, patient, reason="Draining")["status"]["message"]
    assert "pod default/web " in message and "web-budget" in message
    assert marks(cluster, patient)[0]
    stays(lambda: not site.requests and "web" in pods(cluster))
    cluster.budget("web-budget", {"app": "web"}, allowed=1)
    await_repair(cluster, patient, phase="Succeeded", reason="Healed")
    assert pods(cluster) == {"agent", "static", "db", "elsewhere"}

    cluster.break_machine(stuck)
    repair = await_repair(cluster, stuck, reason="Draining")
    edit_repair(lab, repair, cancelled=True)
    await_repair(cluster, stuck, phase="Cancelled")
    wait_for("the cordon is undone", lambda: marks(cluster, stuck) == (False, [], {}), 60)
    assert not site.effects(stuck)

    edit_policy(lab, cluster, remediation={"actions": [RESTART | {"drainTimeout": "4s"}]})
    wait_for("it is seen", lambda: policy_status(lab, cluster)["observedGeneration"] == 2)
    request(lab, cluster, stuck, name="again")
    repair = await_repair(cluster, stuck, phase="Succeeded", reason="Healed")
    (drain,) = (step for step in repair["status"]["steps"] if step["name"] == "drain_node")
    assert all(words in drain["message"] for words in ("deadline of 4s", "default/db ", "db-budget"))
    assert epoch(drain["updatedAt"]) >= epoch(drain["startedAt"]) + 4
    assert "db" in pods(cluster)


def test_only_a_machine_that_is_off_is_fenced_and_only_our_own_marks_are_undone(lab, open_site):
    site = open_site("Node")
    cluster = site.cluster
    names = off, running, theirs = cluster.add_workers(3)
    (rebuilt,) = cluster.add_workers(1, pool="spare")
    site.edit_node(off, spec={"taints": [THEIRS]})
    site.edit_node(theirs, spec={"unschedulable": True, "taints": [nodes.OUT_OF_SERVICE]})
    site.on_restart = lambda name: {"poweredOff": name != running}
    site.on_replace = lambda name: {"message": cluster.replace_node(name)}
    site.policy(RESTART, maxUnhealthy=3, maxInFlight=3)
    site.policy(REPLACE, name="spare", pool="spare")
    site.start()
    site.watch([*names, rebuilt])

    for name in (*names, rebuilt):
        cluster.break_machine(name, "False")
    for name in names:
        await_repair(cluster, name, 90, reason="WaitingForEffect")
    for name in (off, theirs):
        wait_for("it is fenced", lambda name=name: "fence_node" in steps(repairs(cluster, name)[0]), 60)
    await_repair(cluster, rebuilt, phase="Succeeded", reason="Replaced")
    assert marks(cluster, off)[:2] == (True, [THEIRS, nodes.OUT_OF_SERVICE])
    stays(lambda: marks(cluster, running)[:2] == marks(cluster, rebuilt)[:2] == (True, []))

    later = nodes.OUT_OF_SERVICE | {"effect": "NoSchedule"}
    site.edit_node(off, spec={"taints": [THEIRS, nodes.OUT_OF_SERVICE, later]})
    for name in names:
        cluster.reboot(name)
    for name in names:
        wait_for("it is restored", lambda name=name: "restore" in steps(repairs(cluster, name)[0]), 60)
    assert marks(cluster, off) == (False, [THEIRS, later], {})
    assert marks(cluster, running) == (False, [], {})
    assert marks(cluster, theirs) == (True, [nodes.OUT_OF_SERVICE], {})
    assert (len(site.requests), cluster.deleted) == (4, [])


def test_what_a_drain_waits_for(lab):
    cluster = lab.cluster(target="Node")
    (name,) = cluster.add_workers(1)
    cluster.add_pod(name, "slow")
    cluster.add_pod(name, "twice", {"app": "twice"})
    for budget in ("one", "two"):
        cluster.budget(budget, {"app": "twice"}, allowed=1)

    def evict(status):
        cluster.break_machine(name, status)
        return nodes.evict(cluster.server.kube, objects.node(cluster.node(name)), 0)

    slow, refused = evict("False")
    assert refused.refused and refused.obstacle.startswith("pod default/twice cannot be evicted")
    assert "more than one PodDisruptionBudget" in refused.obstacle
    assert slow == nodes.Eviction("pod default/slow is terminating", evicted=True)
    assert evict("Unknown") == [nodes.Eviction(), refused]


def test_throttling_is_not_blamed_on_a_budget_and_a_conflict_is_no_eviction(lab, monkeypatch):
    cluster = lab.cluster(target="Node")
    (name,) = cluster.add_workers(1)
    cluster.add_pod(name, "web")
    kube, node = cluster.server.kube, objects.node(cluster.node(name))

    def refuse(code):
        def create(*_):
            raise ApiError(code, {"message": "not now"})

        monkeypatch.setattr(kube, "create", create)

    for code in (429, 409):
        refuse(code)
        assert nodes.evict(kube, node, 0) == [
            nodes.Eviction("pod default/web cannot be evicted: not now", refused=True)
        ]
    monkeypatch.undo()
