"""The same lifecycle, freezes, gates and retry limits, whoever owns the machines."""

import time

from clusters.kube import POLICIES
from machines.policy import HEALTH, HOLD
from machines.values import epoch, stamp
from nodemend.lab import wait_for
from tests.support import (
    await_hold,
    await_policy,
    await_repair,
    await_verdict,
    edit_policy,
    edit_repair,
    policy_status,
    repairs,
    request,
    stays,
    verdict,
)


def timeouts(timeout):
    return {
        "unhealthyNodeConditions": [{"type": "Ready", "status": s, "timeout": timeout} for s in ("False", "Unknown")]
    }


def test_lifecycle_from_first_verdict_to_the_removal_of_the_policy(lab, site):
    cluster = site.cluster
    names = victim, blinker, held = cluster.add_workers(3)
    (outsider,) = cluster.add_workers(1, pool="other")
    site.policy(timeout="1h", mode="DryRun")
    site.start()
    wait_for("3 are healthy", lambda: policy_status(lab, cluster).get("currentHealthy") == 3, 120)
    assert [verdict(cluster, name) for name in names] == [None] * 3

    edit_policy(lab, cluster, remediation={"mode": "Observe"})
    site.watch(names)
    cluster.break_machine(blinker)
    await_verdict(cluster, [blinker], "Unknown")
    cluster.heal(blinker)
    await_verdict(cluster, [blinker])

    cluster.break_machine(victim, "False")
    edit_policy(lab, cluster, checks=timeouts("1s"))
    await_verdict(cluster, [victim], "False")
    assert cluster.condition(victim, HEALTH)["reason"] == "UnhealthyNode"
    stays(lambda: not cluster.remediations(), 1)

    edit_policy(lab, cluster, remediation={"mode": "Automatic"})
    new = site.replaced(victim, retryCount=0)
    assert new == cluster.replacements[victim]
    site.watch([new])
    assert (cluster.deleted, len(cluster.remediations()), verdict(cluster, outsider)) == ([victim], 1, None)

    edit_policy(lab, cluster, paused=True)
    await_policy(lab, cluster, "RemediationAllowed", "Paused")
    cluster.break_machine(held)
    await_hold(cluster, held, "Paused")
    await_repair(cluster, held, reason="Paused")
    lab.management.kube.call("DELETE", POLICIES.path(cluster.namespace, "workers"))
    ours = [(name, kind) for name in (blinker, held, new) for kind in (HEALTH, HOLD)]
    wait_for("our conditions are gone", lambda: not any(cluster.condition(*one) for one in ours), 60)
    await_repair(cluster, held, phase="Cancelled", reason="NotCovered")
    assert [c["type"] for c in cluster.node(held)["status"]["conditions"]] == ["Ready"]
    assert cluster.deleted == [victim]


def test_nothing_fails_in_a_freeze_and_the_grace_period_follows(lab, site):
    cluster = site.cluster
    dark = dead, stale = cluster.add_workers(2, zone="a")
    lit = cluster.add_workers(3, zone="b")
    site.policy(timeout="1h", grace="4s", maxUnhealthy="100%")
    site.start()
    site.watch(dark + lit)

    for name in dark:
        cluster.break_machine(name)
    assert "zone a" in await_policy(lab, cluster, "Frozen", "ZoneUnreachable")
    cluster.break_machine(lit[0])
    assert "3 of 5" in await_policy(lab, cluster, "Frozen", "NodesUnreachable")
    await_verdict(cluster, [*dark, lit[0]], "Unknown")
    edit_policy(lab, cluster, checks=timeouts("1s"))
    stays(lambda: verdict(cluster, dead) == "Unknown" and not cluster.remediations(), 3)

    cluster.link.cut()
    await_policy(lab, cluster, "Frozen", "APIServerUnreachable")
    for name in (stale, lit[0]):
        cluster.heal(name)
    stays(lambda: verdict(cluster, dead) == "Unknown" and not cluster.remediations(), 2)

    thaw = time.time()
    cluster.link.restore()
    site.replaced(dead)
    (repair,) = cluster.remediations()
    assert epoch(repair["status"]["startedAt"]) >= thaw + 4
    assert cluster.deleted == [dead]


def test_each_gate_holds_in_turn(lab, site):
    cluster = site.cluster
    names = first, second, *_ = cluster.add_workers(5)
    site.policy(mode="Approve", maxUnhealthy=1, maxInFlight=1)
    site.start()
    site.watch(names)

    site.annotate(first, {"nodemend.dev/hold-until": stamp(time.time() + 3600)})
    for name in (first, second):
        cluster.break_machine(name, "False")
    assert "held until" in await_hold(cluster, first, "Paused")
    assert "2 of 5" in await_hold(cluster, second, "TooManyUnhealthy")
    site.annotate(first, {"nodemend.dev/hold-until": None, "cluster.x-k8s.io/skip-remediation": ""})
    wait_for("it is skipped", lambda: "skip-remediation" in await_hold(cluster, first, "Paused"), 60)
    site.annotate(first, {"cluster.x-k8s.io/skip-remediation": None})
    await_hold(cluster, first, "TooManyUnhealthy")

    edit_policy(lab, cluster, remediation={"maxUnhealthy": 3})
    for name in (first, second):
        await_hold(cluster, name, "AwaitingApproval")
    assert not (site.requests or cluster.deleted or cluster.node(first)["spec"].get("unschedulable"))

    cluster.replacements_join = False
    edit_repair(lab, await_repair(cluster, first), approved=True)
    new = wait_for("a replacement", lambda: cluster.replacements.get(first), 90)
    edit_repair(lab, await_repair(cluster, second), approved=True)
    await_hold(cluster, second, "MaxInFlight")
    stays(lambda: second not in (*cluster.deleted, *cluster.replacements))

    cluster.replacements_join = True
    cluster.join(new)
    assert site.replaced(first) == new
    site.replaced(second)
    assert len(cluster.remediations()) == 2


def test_a_chain_of_retries_stops_and_a_manual_repair_resets_it(lab, site):
    cluster = site.cluster
    names = victim, bystander, *_ = cluster.add_workers(5)
    site.policy(maxRetry=1)
    site.start()
    site.watch(names)

    for count in (0, 1):
        cluster.break_machine(victim)
        victim = site.replaced(victim, retryCount=count)
    cluster.break_machine(victim)
    assert "a person is needed" in await_hold(cluster, victim, "MaxRetry")

    cluster.break_machine(bystander, "False")
    site.replaced(bystander, retryCount=0)
    await_hold(cluster, victim, "MaxRetry")

    request(lab, cluster, victim)
    new = site.replaced(victim, retryCount=0)
    assert sorted(r["status"]["reason"] for r in repairs(cluster, victim)) == ["Replaced", "Superseded"]

    edit_policy(lab, cluster, remediation={"retryPeriod": "1h"})
    wait_for("the change is seen", lambda: policy_status(lab, cluster)["observedGeneration"] == 2)
    cluster.break_machine(new)
    await_hold(cluster, new, "RetryPeriod")
    edit_policy(lab, cluster, remediation={"retryPeriod": "0s"})
    site.replaced(new, retryCount=1)
    assert len(cluster.deleted) == 5
