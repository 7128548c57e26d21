"""A retry count follows the host into whatever takes its place."""

import pytest

from nodemend.lab import wait_for
from tests.support import (
    BY_KARPENTER,
    UNLIMITED,
    await_hold,
    await_policy,
    await_repair,
    deploy_karpenter,
    standing,
    stays,
)
from tests.targets.site import GARDENER_IF_SLOW, RESTART

GROUP = "eks.amazonaws.com/nodegroup"


def test_a_node_that_registers_anew_after_its_restart_is_the_same_machine(site):
    """Some remediators delete the Node while its host is off."""
    cluster = site.cluster
    names = victim, *_ = cluster.add_workers(3)
    site.on_restart = lambda _: None
    site.policy(RESTART, maxRetry=0, **UNLIMITED)
    site.start()
    site.watch(names)

    cluster.break_machine(victim, "False")
    await_repair(cluster, victim, reason="WaitingForEffect")
    cluster.delete_node(victim)
    stays(lambda: [phase for phase, _ in standing(cluster, victim)] == ["Running"])
    cluster.register(victim)
    await_repair(cluster, victim, phase="Succeeded")
    site.watch([victim])

    cluster.break_machine(victim, "False")
    await_repair(cluster, victim, reason="MaxRetry", retryCount=1)
    assert site.effects(victim) == ["Restart"]


def test_a_new_node_of_the_same_autoscaled_group_is_the_replacement(open_site):
    site = open_site("Node")
    cluster = site.cluster
    names = victim, *_ = cluster.add_workers(3, labels={GROUP: "a"})
    site.on_replace = lambda _: {"poweredOff": True}
    site.policy(maxRetry=0, **UNLIMITED)
    site.start()
    site.watch(names)

    cluster.break_machine(victim)
    wait_for("its Node is deleted", lambda: victim in cluster.deleted, 60)
    site.watch(cluster.add_workers(1, labels={GROUP: "b"}))
    (new,) = cluster.add_workers(1, labels={GROUP: "a"})
    assert await_repair(cluster, victim, phase="Succeeded")["status"]["replacement"]["name"] == new

    cluster.break_machine(new)
    await_hold(cluster, new, "MaxRetry")


@pytest.mark.parametrize("site", GARDENER_IF_SLOW, indirect=True)
def test_a_chain_goes_on_through_a_replacement_that_another_controller_made(site):
    """machine-controller-manager's creationTimeout replaces a Machine that never joins, also one that we hold."""
    cluster = site.cluster
    names = victim, *_ = cluster.add_workers(5)
    site.policy(startup="2s", maxRetry=0)
    site.start()
    site.watch(names)

    cluster.replacements_join = False
    cluster.break_machine(victim)
    second = wait_for("a replacement", lambda: cluster.replacements.get(victim), 60)
    await_repair(cluster, second, reason="MaxRetry")
    cluster.delete(second)
    third = wait_for("another", lambda: cluster.replacements.get(second))
    await_repair(cluster, third, reason="MaxRetry")
    assert cluster.deleted == [victim, second]


def test_a_node_that_karpenter_may_repair_is_only_recorded(lab, open_site):
    site = open_site("Node")
    cluster = site.cluster
    names = ours, *_ = cluster.add_workers(3)
    (theirs,) = cluster.add_workers(1, labels=BY_KARPENTER)
    site.policy(**UNLIMITED)
    site.start()
    site.watch(names)

    for name in (ours, theirs):
        cluster.break_machine(name, "False")
    site.replaced(ours)
    assert not site.effects(theirs)
    await_repair(cluster, theirs, phase="Waiting", reason="DryRun")
    assert "Karpenter" in await_policy(lab, cluster, "Contested", "AnotherChecker")

    deploy_karpenter(cluster.server, repairs=True)
    stays(lambda: not site.effects(theirs))
    deploy_karpenter(cluster.server, repairs=False)
    site.replaced(theirs)
