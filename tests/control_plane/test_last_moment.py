"""A gate that closes after a step was sent. The watcher is stalled meanwhile, so the worker alone must notice."""

import pytest

from clusters.capi import OUR_HOOK
from machines.policy import HAND_OVER
from nodemend.lab.kubeadm import IN_PROGRESS
from tests.control_plane import support as cp
from tests.control_plane.tripwire import Tripwire
from tests.support import await_repair, edit_policy


@pytest.mark.parametrize(
    ("step", "action", "hook"),
    [
        ("remove_member", "Delete", False),
        pytest.param("delete_machine", "Delete", True, marks=pytest.mark.slow),
        pytest.param("hand_over", "Owner", True, marks=pytest.mark.slow),
    ],
)
def test_a_pause_a_dying_member_and_a_recovery_each_stop_the_first_irreversible_step(lab, step, action, hook):
    wire, point = Tripwire(lab), f"claimed-{step}"
    wire.arm(point)
    watcher = wire.service("watch")
    wire.service("worker")
    cluster, names = cp.control_plane(lab, hook=hook)
    victim, survivor, _ = names
    cp.policy(cluster, actions=[{"type": action}])
    cluster.break_machine(victim)

    def stopped_by(change, reason):
        wire.reached(point)
        watcher.stall()
        change()
        wire.release(point)
        await_repair(cluster, victim, cp.PATIENCE, phase="Waiting", reason=reason)
        assert (cluster.deleted, cp.members(cluster)) == ([], set(names))
        assert not cluster.condition(victim, HAND_OVER)
        wire.arm(point)

    stopped_by(lambda: edit_policy(lab, cluster, "cp", paused=True), "Paused")
    edit_policy(lab, cluster, "cp", paused=False)
    watcher.resume()
    stopped_by(lambda: cluster.etcd.kill(survivor), "EtcdQuorum")
    cluster.etcd.restart(survivor)
    watcher.resume()
    stopped_by(lambda: cluster.heal(victim), "NoLongerWarranted")
    watcher.resume()

    await_repair(cluster, victim, cp.PATIENCE, phase="Cancelled", reason="Recovered")
    assert OUR_HOOK not in cp.annotations(cluster.machine(victim))
    assert IN_PROGRESS not in cp.annotations(cluster.kcp.get())
    assert not {"remove_member", "delete_machine"} & set(wire.effects())


def test_a_machine_that_has_lost_its_member_is_deleted_whatever_happens_next(lab):
    wire, point = Tripwire(lab), "after-remove_member"
    wire.arm(point)
    wire.service("run")
    cluster, (victim, *_) = cp.control_plane(lab)
    cp.policy(cluster)
    cluster.break_machine(victim)
    wire.reached(point)
    cluster.heal(victim)
    edit_policy(lab, cluster, "cp", paused=True)
    await_repair(cluster, victim, cp.PATIENCE, phase="Waiting")
    cluster.link.hang()  # the workload API server may have run on that machine
    wire.release(point)

    assert cp.await_steps(cluster, victim) == ["remove_member", "mark_control_plane", "delete_machine"]
