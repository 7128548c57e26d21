"""The Owner action is a standing order, so it is taken back when a gate closes."""

import pytest

from clusters.capi import OUR_HOOK
from machines.policy import HAND_OVER
from nodemend.lab import wait_for
from tests.control_plane import support as cp
from tests.support import edit_policy, policy, repairs, stays

OWNER = [{"type": "Owner"}]


def await_order(cluster, name, stands):
    wait_for(
        f"the order for {name} {'stands' if stands else 'is withdrawn'}",
        lambda: (cluster.condition(name, HAND_OVER).get("status") == "False") == stands,
        cp.PATIENCE,
    )


def withdrawn_order(lab):
    """A control plane machine is handed over, and before its owner acts, another member dies."""
    lab.service("run")
    cluster, (victim, survivor, _) = cp.control_plane(lab, hook=True)
    cluster.owners_remediate = False
    cp.policy(cluster, actions=OWNER)
    cluster.break_machine(victim)
    await_order(cluster, victim, True)
    assert OUR_HOOK in cp.annotations(cluster.machine(victim))

    cluster.etcd.kill(survivor)
    await_order(cluster, victim, False)
    return cluster, victim, survivor


def test_the_order_for_a_control_plane_machine_stands_only_while_quorum_allows_it(lab):
    cluster, victim, survivor = withdrawn_order(lab)
    cp.await_hold(cluster, victim, "EtcdQuorum")
    cluster.owners_remediate = True
    stays(lambda: not cluster.deleted)

    cluster.etcd.restart(survivor)
    assert cp.await_replaced(cluster, victim)["status"]["retryCount"] == 0
    assert len(repairs(cluster)) == 1


@pytest.mark.parametrize("delay", [3, pytest.param(20, marks=pytest.mark.slow)])
def test_an_order_that_the_owner_writes_back_is_withdrawn_again_and_our_hook_stays(lab, delay):
    """A pass of the real KubeadmControlPlane that began before our withdrawal ends up to 20 s after it."""
    cluster, victim, survivor = withdrawn_order(lab)
    stays(lambda: cp.guarded(cluster, victim), delay)

    cluster.set_condition(victim, HAND_OVER, "False", "RemediationDeferred")
    await_order(cluster, victim, False)
    stays(lambda: cp.guarded(cluster, victim), 1)

    # This time the owner is quicker than we are.
    cluster.set_condition(victim, HAND_OVER, "False", "MachineDeleting")
    cluster.delete(victim)
    cp.await_step(cluster, victim, "release_hook", f"{survivor} is down")
    stays(lambda: cp.guarded(cluster, victim), 1)

    cluster.etcd.restart(survivor)
    cp.await_gone(cluster, victim)
    assert victim not in cp.members(cluster)


@pytest.mark.slow
def test_our_hook_comes_off_a_live_machine_once_the_order_can_no_longer_come_back(lab):
    cluster, victim, _ = withdrawn_order(lab)
    wait_for("our hook is gone", lambda: OUR_HOOK not in cp.annotations(cluster.machine(victim)), cp.PATIENCE)
    assert not cluster.deleted and not cluster.condition(victim, HAND_OVER)


def test_the_order_for_a_worker_stands_only_within_unhealthy_range(lab):
    lab.service("run")
    cluster = lab.cluster()
    first, second, third, *_ = cluster.add_workers(8)
    cluster.owners_remediate = False
    policy(cluster, actions=OWNER, unhealthyRange="[2-2]", maxUnhealthy=0, maxInFlight=1)
    cluster.break_machine(first)
    cp.await_hold(cluster, first, "TooManyUnhealthy", "1 of 8 machines are unhealthy; policy workers allows [2-2]")

    for name in (second, third):
        cp.hold(lab, cluster, name, True)
    cluster.break_machine(second)
    await_order(cluster, first, True)
    cluster.break_machine(third)
    await_order(cluster, first, False)
    cp.await_hold(cluster, first, "TooManyUnhealthy", "3 of 8")
    cluster.owners_remediate = True
    stays(lambda: not cluster.deleted)

    edit_policy(lab, cluster, remediation={"unhealthyRange": "[1-3]"})
    cp.await_replaced(cluster, first)
    assert cluster.deleted == [first]
