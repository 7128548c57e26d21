"""Every machine of a control plane is replaced in turn, while a client writes."""

import pytest

from nodemend.lab import wait_for
from tests.control_plane import support as cp
from tests.support import repairs, steps


@pytest.mark.parametrize(
    ("size", "direct", "hook"), [(3, False, False), pytest.param(5, True, True, marks=pytest.mark.slow)]
)
def test_member_by_member_no_acknowledged_write_is_lost(lab, size, direct, hook):
    lab.service("run")
    cluster, (dead, *alive) = cp.control_plane(lab, size, hook=hook)
    cp.policy(cluster, direct=direct)
    writer = cluster.etcd.writer()

    for victim in (dead, *alive):
        cluster.etcd.make_leader(victim)
        if victim == dead:
            cluster.control_plane.power_off(victim)
        cluster.break_machine(victim)
        repair = cp.await_replaced(cluster, victim)
        assert victim == dead or "move_leadership" in steps(repair)
        cp.await_writes(writer)
        voters = [m for m in wait_for("a member list", cluster.etcd.members).values() if not m.learner]
        assert len(voters) == size

    writer.stop()
    assert writer.lost() == []
    assert cluster.deleted == [dead, *alive]
    assert cp.members(cluster) == set(cluster.replacements.values())
    assert [repair["status"]["retryCount"] for repair in repairs(cluster)] == [0] * size
