"""Beside a live KubeadmControlPlane, whose hook removes the member after the drain."""

import math
import time

import pytest

from clusters.capi import OUR_HOOK
from machines.values import epoch
from nodemend.lab import wait_for
from nodemend.lab.kubeadm import CLEANUP_HOOK
from tests.control_plane import support as cp
from tests.control_plane.tripwire import Tripwire
from tests.support import edit_policy, stays, steps


@pytest.mark.parametrize(
    ("action", "request_steps"),
    [
        ("Delete", ["mark_control_plane", "delete_machine"]),
        pytest.param("Owner", ["hand_over"], marks=pytest.mark.slow),
    ],
)
def test_our_hook_lets_the_member_go_only_on_a_fresh_measurement(lab, action, request_steps):
    wire = Tripwire(lab)
    wire.service("run")
    cluster, (victim, survivor, _) = cp.control_plane(lab, hook=True)
    cluster.drain_seconds = math.inf
    cp.policy(cluster, actions=[{"type": action}])
    cluster.break_machine(victim)
    cp.await_step(cluster, victim, "release_hook", "being drained")

    # The lab's owner does not look at quorum, so only our hook keeps the member now.
    cluster.etcd.kill(survivor)
    cluster.drain_seconds = 0
    cp.await_step(cluster, victim, "release_hook", f"{survivor} is down")
    stays(lambda: {OUR_HOOK, CLEANUP_HOOK} <= cp.annotations(cluster.machine(victim)).keys())
    assert victim in cp.members(cluster)

    cluster.kcp.check_fails = True
    wire.arm("before-release_hook")
    cluster.etcd.restart(survivor)
    wire.reached("before-release_hook")
    released = cp.await_step(cluster, victim, "release_hook", "our hook is released")  # the next run overtakes it
    wire.release("before-release_hook")
    cluster.etcd.kill(survivor)
    wait_for("our hook is back", lambda: OUR_HOOK in cp.annotations(cluster.machine(victim)), cp.PATIENCE)
    assert time.time() - epoch(released["updatedAt"]) > 9, "the overtaken run cut the owner's time short"
    cp.await_step(cluster, victim, "release_hook", f"{survivor} is down")
    cluster.kcp.check_fails = False
    stays(lambda: victim in cp.members(cluster))

    cluster.etcd.restart(survivor)
    done = steps(cp.await_replaced(cluster, victim))
    assert [step for step in done if step not in ("release_hook", "move_leadership")] == ["add_hook", *request_steps]
    assert "remove_member" not in wire.effects()
    assert victim not in cp.members(cluster)


def test_below_1_31_we_remove_a_live_member_and_leave_a_dead_one_to_the_owner(lab):
    lab.service("run")
    cluster, (alive, dead, _) = cp.control_plane(lab, hook=True, version="v1.30.9")
    cp.policy(cluster)
    cluster.break_machine(alive)
    assert cp.await_steps(cluster, alive) == ["remove_member", "mark_control_plane", "delete_machine"]
    cp.await_replaced(cluster, alive)

    cluster.etcd.kill(dead)
    cluster.break_machine(dead)
    assert cp.await_steps(cluster, dead) == ["mark_control_plane", "delete_machine"]
    cp.await_successor(cluster, dead)
    assert dead not in cp.members(cluster)


def test_a_deletion_that_would_stick_waits_and_one_that_is_stuck_does_not_hold_the_nodeless_machine(lab):
    lab.service("run")
    cluster, (victim, *_) = cp.control_plane(lab, replicas=5, hook=True)
    (nodeless,) = cluster.add_control_plane(1, hook=True, joins=False, apart=True)
    cp.hold(lab, cluster, nodeless, True)
    cluster.replacements_join = False
    cp.policy(cluster, startup="1s")
    cluster.break_machine(victim)
    cp.await_hold(cluster, victim, "ControlPlaneBusy", f"would stick at the owner's hook while {nodeless} has no Node")

    cluster.delete(victim)
    wait_for("the hook sticks", lambda: "no node reference" in str(cluster.chores.errors), cp.PATIENCE)
    cp.hold(lab, cluster, nodeless, False)
    assert cp.await_steps(cluster, nodeless) == ["mark_control_plane", "delete_machine"]
    edit_policy(lab, cluster, "cp", paused=True)
    wait_for("both are gone", lambda: not {victim, nodeless} & set(cluster.machines()), cp.PATIENCE)
    assert victim not in cp.members(cluster)
