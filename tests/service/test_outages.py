"""Shared outages, of the cluster and of nodemend's own parts. None of them may pass for dead machines."""

import base64
import time

from clusters.kube import SECRETS
from machines.policy import HEALTH
from machines.values import epoch
from nodemend.lab import wait_for
from tests.support import (
    UNLIMITED,
    await_hold,
    await_policy,
    await_repair,
    await_verdict,
    edit_policy,
    impatient,
    policy,
    policy_status,
    stays,
    verdict,
)


def deadlines(lab, cluster):
    return {m["name"]: m.get("deadline") for m in policy_status(lab, cluster).get("unhealthy", ())}


def started(lab, cluster, names, **settings):
    policy(cluster, **{"timeout": "1h", **UNLIMITED, **settings})
    service = lab.service("run")
    await_verdict(cluster, names)
    return service


def test_every_kubelet_loses_the_api_server_and_they_come_back_one_by_one(lab):
    cluster = lab.cluster()
    names = cluster.add_workers(5)
    started(lab, cluster, names, grace="1h")
    for name in names:
        cluster.break_machine(name)
    await_verdict(cluster, names, "Unknown")
    edit_policy(lab, cluster, freeze={"unfrozenGracePeriod": "0s"})
    impatient(lab, cluster)
    assert "of 5 Nodes are Ready=Unknown" in await_policy(lab, cluster, "Frozen", "NodesUnreachable")
    stays(lambda: all(verdict(cluster, name) == "Unknown" for name in names))

    # The freeze ends with the third. The last two are long past their timeout, and only the grace saves them.
    edit_policy(lab, cluster, freeze={"unfrozenGracePeriod": "1h"})
    impatient(lab, cluster)
    for name in names:
        cluster.heal(name)
        await_verdict(cluster, [name])
        stays(lambda: "False" not in [verdict(cluster, other) for other in names], 0.5)
    await_policy(lab, cluster, "Frozen", "NotFrozen")
    assert not cluster.deleted and not cluster.remediations()


def test_the_end_of_too_many_unhealthy_is_followed_by_the_grace(lab):
    cluster = lab.cluster()
    *bad, _, _ = names = cluster.add_workers(5)
    started(lab, cluster, names, maxUnhealthy=1)
    for name in bad:
        cluster.break_machine(name, "False")
    await_verdict(cluster, bad, "Unknown")
    impatient(lab, cluster)
    assert "3 of 5 machines are unhealthy" in await_hold(cluster, bad[0], "TooManyUnhealthy")
    edit_policy(lab, cluster, freeze={"unfrozenGracePeriod": "5s"})
    impatient(lab, cluster)
    time.sleep(5)  # the grace of first contact
    cluster.heal(bad[1])
    calm = time.time()
    cluster.heal(bad[2])
    repair = await_repair(cluster, bad[0], phase="Succeeded")
    assert epoch(repair["status"]["startedAt"]) >= calm + 5
    assert cluster.deleted == [bad[0]]


def test_a_dark_zone_is_left_alone_while_a_lone_failure_elsewhere_is_repaired(lab):
    cluster = lab.cluster()
    dark, lit = cluster.add_workers(2, zone="a"), cluster.add_workers(4, zone="b")
    started(lab, cluster, dark + lit)
    for name in (*dark, lit[0]):
        cluster.break_machine(name)
    assert "2 of 2 Nodes in zone a" in await_policy(lab, cluster, "Frozen", "ZoneUnreachable")
    impatient(lab, cluster)
    await_repair(cluster, lit[0], phase="Succeeded")
    stays(lambda: cluster.deleted == [lit[0]] and all(verdict(cluster, name) == "Unknown" for name in dark))


def test_a_restart_in_the_middle_of_an_outage(lab):
    cluster = lab.cluster()
    stale, dead, *_ = names = cluster.add_workers(5)
    service = started(lab, cluster, names, grace="1h")
    for name in (stale, dead):
        cluster.break_machine(name)
    await_verdict(cluster, [stale, dead], "Unknown")
    cluster.link.hang()
    await_policy(lab, cluster, "Frozen", "APIServerUnreachable")
    service.kill()
    edit_policy(lab, cluster, freeze={"unfrozenGracePeriod": "0s"})
    lab.service("run")
    impatient_generation = edit_policy(
        lab, cluster, checks={"unhealthyNodeConditions": [{"type": "Ready", "status": "Unknown", "timeout": "1s"}]}
    )
    generation = impatient_generation["metadata"]["generation"]
    wait_for("the new watcher leads", lambda: policy_status(lab, cluster)["observedGeneration"] == generation, 90)
    await_policy(lab, cluster, "Frozen", "APIServerUnreachable")
    stays(lambda: not cluster.deleted and verdict(cluster, dead) == "Unknown")

    edit_policy(lab, cluster, freeze={"unfrozenGracePeriod": "4s"})
    impatient(lab, cluster)
    cluster.heal(stale)
    back = time.time()
    cluster.link.restore()
    repair = await_repair(cluster, dead, phase="Succeeded")
    assert epoch(repair["status"]["startedAt"]) >= back + 4
    assert cluster.deleted == [dead]


def test_an_api_server_that_comes_and_goes_lets_no_repair_through(lab):
    cluster = lab.cluster()
    victim, *_ = names = cluster.add_workers(3)
    started(lab, cluster, names, timeout="1s", spec={"paused": True})
    cluster.break_machine(victim)
    await_hold(cluster, victim, "Paused")
    cluster.link.cut()
    await_policy(lab, cluster, "Frozen", "APIServerUnreachable")
    edit_policy(lab, cluster, paused=False, freeze={"unfrozenGracePeriod": "1h"})
    for _ in range(2):
        wait_for("the outage holds it", lambda: "APIServerUnreachable" in await_hold(cluster, victim, "Frozen"), 60)
        cluster.link.restore()
        await_policy(lab, cluster, "Frozen", "NotFrozen")
        stays(lambda: not cluster.deleted and verdict(cluster, victim) == "False", 1)
        cluster.link.cut()
    cluster.link.restore()
    edit_policy(lab, cluster, freeze={"unfrozenGracePeriod": "1s"})
    await_repair(cluster, victim, phase="Succeeded")


def test_short_cuts_of_the_link_are_no_outage(lab):
    """A load balancer that reloads drops every connection, and does so more often than a grace period lasts."""
    cluster = lab.cluster()
    victim, *_ = names = cluster.add_workers(3)
    started(lab, cluster, names, timeout="1s", grace="8s")
    cluster.break_machine(victim)

    def deleted_after_a_cut():
        cluster.link.cut()
        time.sleep(0.2)
        cluster.link.restore()
        time.sleep(4)
        return cluster.deleted

    assert wait_for("the repair", deleted_after_a_cut, 60) == [victim]


def test_a_spell_survives_restarts_flips_wrong_clocks_a_new_kubeconfig_and_the_loss_of_redis(lab):
    cluster = lab.cluster()
    victim, *_ = names = cluster.add_workers(3)
    service = started(lab, cluster, names)
    began = time.time()
    cluster.report(victim, "False", clock_error=-5 * 3600)
    deadline = epoch(wait_for("a deadline", lambda: deadlines(lab, cluster).get(victim)))
    assert began + 3600 <= deadline <= time.time() + 3600

    def unmoved(status, slack=0.01):
        """Report another status, and see the watcher that is running now tell of it with the same deadline."""
        cluster.report(victim, status, reason=f"Because{status}", clock_error=5 * 3600)
        wait_for("the flip is seen", lambda: f"is {status}" in policy_status(lab, cluster)["unhealthy"][0]["rule"], 90)
        assert -0.01 <= epoch(wait_for("a deadline", lambda: deadlines(lab, cluster)[victim])) - deadline <= slack
        assert verdict(cluster, victim) == "Unknown"

    unmoved("Unknown")
    other_way = lab.relay(lab.workload.port)
    cluster.secret("c1-kubeconfig", {"value": lab.workload.kubeconfig_text(other_way.port)})
    cluster.link.cut()
    unmoved("False")
    for status, lose_redis in (("Unknown", False), ("False", True)):
        service.terminate(40)
        if lose_redis:
            lab.redis.flush()
        service = lab.service("run")
        unmoved(status, slack=1.01 if lose_redis else 0.01)


def test_redis_is_down_for_30_seconds_and_comes_back_empty(lab):
    cluster = lab.cluster()
    stale, dead, *_ = names = cluster.add_workers(5)
    started(lab, cluster, names)
    lab.redis.flush()
    lab.redis.process.kill()
    down = time.monotonic()
    assert "Redis" in await_policy(lab, cluster, "Frozen", "NoFreshView")
    impatient(lab, cluster)
    for name in (stale, dead):
        cluster.break_machine(name)
    await_verdict(cluster, [stale, dead], "Unknown")
    stays(lambda: not cluster.deleted and verdict(cluster, dead) == "Unknown", max(3, down + 30 - time.monotonic()))
    cluster.heal(stale)
    await_verdict(cluster, [stale])
    lab.redis.start()
    lab.redis.flush()
    await_repair(cluster, dead, 120, phase="Succeeded")
    assert cluster.deleted == [dead]


def test_the_management_api_server_restarts(lab):
    cluster = lab.cluster()
    stale, dead, *_ = names = cluster.add_workers(5)
    service = started(lab, cluster, names, timeout="1s", grace="3s")
    lab.management.process.kill()
    wait_for("the freeze", lambda: "APIServerUnreachable" in service.log())
    for name in (stale, dead):
        cluster.break_machine(name)
    time.sleep(4)
    cluster.heal(stale)
    lab.management.start()
    await_repair(cluster, dead, 120, phase="Succeeded")
    assert cluster.deleted == [dead]
    assert cluster.condition(stale, HEALTH)["status"] == "True"


def test_a_hundred_hanging_clusters_do_not_hold_up_a_live_one(lab):
    cluster = lab.cluster()
    victim, *_ = names = cluster.add_workers(3)
    hole = lab.relay(lab.workload.port)
    hole.hang()
    data = {"kubeconfig": base64.b64encode(lab.workload.kubeconfig_text(hole.port).encode()).decode()}
    for index in range(100):
        name = f"hung-{index}"
        lab.management.kube.create(SECRETS.path(cluster.namespace), {"metadata": {"name": name}, "data": data})
        cluster.policy(name, target="Node", clusterName=None, kubeconfigSecret={"name": name})
    started(lab, cluster, names, timeout="1s")
    await_policy(lab, cluster, "Frozen", "APIServerUnreachable", "hung-99", 120)
    cluster.break_machine(victim)
    await_repair(cluster, victim, 120, phase="Succeeded")
