"""Restart first, replace second, and then stop."""

import time

import pytest

from machines.values import epoch
from nodemend.lab import wait_for
from tests.support import await_hold, await_policy, await_repair, edit_policy, repairs, stays, steps
from tests.targets.site import RESTART


def test_a_restart_heals_and_a_relapse_or_a_useless_restart_replaces(site):
    cluster = site.cluster
    names = healed, hopeless, *_ = cluster.add_workers(5)
    site.on_restart = lambda name: cluster.reboot(name) if name == healed else None
    site.policy(RESTART | {"timeout": "8s"}, site.replace)
    site.start()
    site.watch(names)

    cluster.break_machine(healed)
    await_repair(cluster, healed, 90, phase="Succeeded", reason="Healed", rung=0)
    site.watch([healed])
    wait_for("it takes pods", lambda: not cluster.node(healed)["spec"].get("unschedulable"), 60)
    assert (site.effects(healed), cluster.deleted) == (["Restart"], [])

    cluster.break_machine(healed)
    site.replaced(healed, rung=1, retryCount=1)
    assert site.effects(healed).count("Restart") == 1

    cluster.break_machine(hopeless)
    site.replaced(hopeless, rung=1, retryCount=0)
    (repair,) = repairs(cluster, hopeless)
    restart, replace = (s for s in repair["status"]["steps"] if s["name"] in ("call_webhook", "delete_machine"))
    assert epoch(replace["startedAt"]) >= epoch(restart["updatedAt"]) + 8
    assert site.effects(hopeless).count("Restart") == 1


def test_each_rung_passes_the_gates_and_after_the_last_a_person_is_needed(lab, open_site):
    site = open_site("Gardener")
    cluster = site.cluster
    names = victim, late, *_ = cluster.add_workers(5)

    def fail_and_hold(name):
        if len(site.effects(name)) == 1:
            site.annotate(name, {"nodemend.dev/hold-until": "2999-01-01T00:00:00Z"})
            return {"failed": True, "message": "the BMC does not answer"}
        return None

    site.on_restart = fail_and_hold
    site.policy(RESTART, RESTART | {"timeout": "1s"})
    site.start()
    site.watch(names)

    for name in (victim, late):
        cluster.break_machine(name, "False")
    for name in (victim, late):
        await_hold(cluster, name, "Paused", 90)
        repair = await_repair(cluster, name, phase="Waiting", rung=1)
        assert "the BMC does not answer" in repair["status"]["steps"][0]["message"]

    cluster.reboot(late)
    await_repair(cluster, late, phase="Succeeded", reason="Healed")
    for name in (victim, late):
        site.annotate(name, {"nodemend.dev/hold-until": None})
    repair = await_repair(cluster, victim, phase="Failed", reason="NoActionLeft")
    assert "a person is needed" in repair["status"]["message"]
    assert "a person is needed" in await_hold(cluster, victim, "MaxRetry")
    edit_policy(lab, cluster, remediation={"maxRetry": 10})
    stays(lambda: len(cluster.remediations()) == 2)
    assert (site.effects(victim), site.effects(late), cluster.deleted) == (["Restart"] * 2, ["Restart"], [])


@pytest.mark.parametrize("cause", ["NodesUnreachable", pytest.param("APIServerUnreachable", marks=pytest.mark.slow)])
def test_a_rungs_timeout_stands_still_in_a_freeze(lab, open_site, cause):
    site = open_site("ClusterAPI")
    cluster = site.cluster
    names = victim, *_ = cluster.add_workers(2)
    others = cluster.add_workers(3, pool="other")

    def freeze(_):
        if cause == "APIServerUnreachable":
            return cluster.link.cut()
        for name in others:
            cluster.break_machine(name)
        return None

    site.on_restart = lambda _: None
    site.policy(RESTART | {"timeout": "15s"}, site.replace)
    site.start()
    site.watch(names)
    cluster.break_machine(victim, "False")
    first = wait_for("the clock runs", lambda: await_repair(cluster, victim).get("status", {}).get("rungDeadline"), 60)

    freeze(victim)
    await_policy(lab, cluster, "Frozen", cause)
    began = time.time()
    stays(lambda: not cluster.deleted, max(epoch(first) + 2 - began, 2))
    frozen = time.time() - began
    cluster.link.restore()
    for name in others:
        cluster.heal(name)

    site.replaced(victim, rung=1)
    (repair,) = cluster.remediations()
    assert steps(repair) == ["call_webhook", "delete_machine"]
    assert epoch(repair["status"]["steps"][-1]["startedAt"]) >= epoch(first) + frozen
