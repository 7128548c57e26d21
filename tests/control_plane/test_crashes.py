"""Any process may die between any two steps, and the repair still happens exactly once."""

import itertools

import pytest

from nodemend.lab.kubeadm import IN_PROGRESS
from tests.control_plane import support as cp
from tests.control_plane.tripwire import Tripwire
from tests.support import await_verdict, repairs, steps

STEPS = ["move_leadership", "remove_member", "mark_control_plane", "delete_machine"]
QUICK = [
    ("once", "worker", "after", "remove_member"),
    ("once", "redis", "before", "delete_machine"),
    ("twice", "watcher", "after", "mark_control_plane"),
]
MATRIX = [
    pytest.param(*case, marks=() if case in QUICK else pytest.mark.slow)
    for case in itertools.product(["once", "twice"], ["worker", "watcher", "redis"], ["before", "after"], STEPS)
]


@pytest.mark.parametrize(("delivery", "lost", "moment", "step"), MATRIX)
def test_a_repair_survives_a_crash(lab, delivery, lost, moment, step):
    """With `twice`, each task is delivered twice, and there are two workers."""
    wire, point = Tripwire(lab, twice=delivery == "twice"), f"{moment}-{step}"
    wire.arm(point)
    watcher = wire.service("watch")
    workers = [wire.service("worker") for _ in range(2 if delivery == "twice" else 1)]
    cluster, (*others, victim) = cp.control_plane(lab)
    cp.made_by_repair(lab, cluster, victim, retry_count=1)
    cp.policy(cluster)
    await_verdict(cluster, [victim], seconds=cp.PATIENCE)
    writer = cluster.etcd.writer()
    cluster.etcd.make_leader(victim)
    cluster.break_machine(victim)

    worker = wire.reached(point)
    assert wire.effects() == STEPS[: STEPS.index(step) + (moment == "after")]
    if lost == "worker":
        worker.kill()
        if len(workers) == 1:
            worker.start()
    elif lost == "watcher":
        watcher.restart()
    else:
        lab.redis.flush()
    wire.release(point)
    cp.await_writes(writer)

    repair = cp.await_replaced(cluster, victim)
    cp.await_writes(writer)
    writer.stop()
    assert writer.lost() == []
    effects = wire.effects()
    if (lost, point) == ("worker", "after-mark_control_plane"):
        assert effects.pop(2) == step  # it only overwrites an annotation, so it is done again rather than looked into
    assert effects == STEPS
    assert steps(repair)[-3:] == STEPS[1:]
    assert len(repairs(cluster)) == 1
    assert cluster.deleted == [victim]
    assert cp.members(cluster) == {*others, cluster.replacements[victim]}
    assert repair["status"]["retryCount"] == 2
    assert cp.inherited(cluster, victim).items() >= {"machine": victim, "retryCount": 2}.items()
    assert IN_PROGRESS not in cp.annotations(cluster.kcp.get())


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["before", "after"])
def test_our_hook_is_released_although_the_worker_dies(lab, moment):
    wire, point = Tripwire(lab), f"{moment}-release_hook"
    wire.arm(point)
    wire.service("watch"), wire.service("worker")
    cluster, (victim, *others) = cp.control_plane(lab, hook=True)
    cp.policy(cluster)
    cluster.break_machine(victim)
    wire.reached(point).restart()

    cp.await_replaced(cluster, victim)
    assert cluster.deleted == [victim]
    assert "remove_member" not in wire.effects()
    assert cp.members(cluster) == {*others, cluster.replacements[victim]}
