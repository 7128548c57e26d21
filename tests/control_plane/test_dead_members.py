"""etcd admits nobody while a voter is down, so a dead member waits for no machine that has yet to join."""

import pytest

from nodemend.lab import wait_for
from tests.control_plane import support as cp
from tests.support import await_repair, await_verdict, edit_policy, stays


@pytest.mark.parametrize("direct", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["port-forward", "direct"])
def test_a_dead_member_goes_before_the_machine_that_it_keeps_from_joining(lab, direct):
    lab.service("run")
    cluster, (dead, *others) = cp.control_plane(lab, hook=True)
    cluster.control_plane.power_off(dead)
    (newcomer,) = cluster.add_control_plane(1, hook=True, joins=False, apart=True)
    cp.never_replace(cluster, dead)
    cp.policy(cluster, direct=direct, startup="1s")

    # The dead host's Node is still Ready, so only etcd can tell why the newcomer is late.
    await_verdict(cluster, others, seconds=cp.PATIENCE)
    stays(lambda: not cluster.deleted, 6)

    edit_policy(lab, cluster, "cp", checks={"nodeStartupTimeout": "10m"})  # time to join, however slow the computer
    cluster.break_machine(dead)
    assert cp.await_steps(cluster, dead, "remove_member") == ["remove_member"]
    assert cp.members(cluster) == set(others)
    waiting = await_repair(cluster, dead, cp.PATIENCE, reason="ControlPlaneBusy")
    assert f"would stick at the owner's hook while {newcomer} has no Node" in waiting["status"]["message"]
    assert not cluster.deleted

    cluster.join(newcomer)
    cp.await_gone(cluster, dead)
    assert (cluster.deleted, cp.members(cluster)) == ([dead], {*others, newcomer})


@pytest.mark.parametrize(("direct", "hook"), [(False, True), pytest.param(True, False, marks=pytest.mark.slow)])
def test_two_dead_members_of_five_both_go_though_no_replacement_comes(lab, direct, hook):
    """Up to Cluster API v1.12 the owner makes no Machine while another is unhealthy."""
    lab.service("run")
    cluster, names = cp.control_plane(lab, 5, hook=hook)
    dead, alive = names[:2], names[2:]
    cp.never_replace(cluster, *dead)
    cp.policy(cluster, direct=direct)
    writer = cluster.etcd.writer()
    for name in dead:
        cluster.control_plane.power_off(name)
        cluster.break_machine(name)

    wait_for("both are gone", lambda: cluster.machines() == alive, cp.PATIENCE)
    assert cp.members(cluster) == set(alive)
    cp.await_writes(writer)
    writer.stop()
    assert writer.lost() == []
