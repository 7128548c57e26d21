"""Taking over from a watcher that died, waking from a stall, and stopping in the middle of a step."""

import signal
import time

from clusters.kube import CONFIG_MAPS, LEASES
from machines.journal import ACT_WITHIN_S
from nodemend.lab import wait_for
from nodemend.lab.environment import NAMESPACE
from tests.control_plane import support as cp
from tests.control_plane.tripwire import Tripwire
from tests.support import await_repair, await_verdict, edit_repair, policy, repairs, stays, steps
from workflows.leadership import LEASE

LEADS = "this watcher leads"


def slots(lab):
    """The ConfigMaps that hold a slot."""
    notes = lab.management.kube.items(CONFIG_MAPS.path(NAMESPACE))
    return [note for note in notes if note.get("data", {}).get("slots", "{}") != "{}"]


def test_a_standby_takes_over_from_a_killed_watcher_and_hands_the_lease_back_on_sigterm(lab):
    first = lab.service("watch")
    lab.service("worker")
    cluster = lab.cluster()
    victim, *_ = cluster.add_workers(3)
    policy(cluster)
    await_verdict(cluster, [victim], seconds=cp.PATIENCE)
    standby = lab.service("watch")
    wait_for("the standby has started", lambda: "started" in standby.log(), cp.PATIENCE)
    stays(lambda: LEADS not in standby.log(), 3)

    first.kill()
    killed = time.monotonic()
    cluster.break_machine(victim)
    wait_for("the standby leads", lambda: LEADS in standby.log(), cp.PATIENCE)
    print(f"the standby led after {time.monotonic() - killed:.1f}s")
    cp.await_replaced(cluster, victim)
    assert len(repairs(cluster)) == 1

    assert standby.terminate(60) == 0
    assert not lab.management.kube.get(LEASES.path(NAMESPACE, LEASE))["spec"].get("holderIdentity")


def test_a_worker_that_wakes_from_a_stall_does_not_act(lab):
    wire, point = Tripwire(lab), "checked-remove_member"
    wire.arm(point)
    watcher, sleeper = wire.service("watch"), wire.service("worker")
    cluster, names = cp.control_plane(lab)
    victim = names[0]
    cp.policy(cluster)
    cluster.break_machine(victim)

    def refuses_after(change, saying):
        wire.reached(point)
        watcher.stall()
        change()
        wire.release(point)
        cp.await_step(cluster, victim, "remove_member", saying)
        wire.arm(point)
        watcher.resume()

    def drop_the_slot():
        (note,) = slots(lab)
        lab.management.kube.patch(CONFIG_MAPS.path(NAMESPACE, note["metadata"]["name"]), {"data": {"slots": "{}"}})

    refuses_after(drop_the_slot, "holds no repair slot")
    refuses_after(lambda: time.sleep(ACT_WITHIN_S), "too long to act on them")

    # This time the others carry on without it: the repair is cancelled, and its slot goes to another.
    wire.reached(point)
    sleeper.stall()
    wire.release(point)
    cluster.heal(victim)
    edit_repair(lab, repairs(cluster)[0], cancelled=True)
    wire.service("worker")
    await_repair(cluster, victim, cp.PATIENCE, phase="Cancelled")
    cluster.owners_paused = True
    cluster.break_machine(names[1])
    cp.await_steps(cluster, names[1])
    assert sleeper.terminate(60) == 0  # which wakes it, and waits for its step
    assert wire.effects().count("remove_member") == 1
    assert (cluster.deleted, cp.members(cluster)) == ([names[1]], {victim, names[2]})


def test_sigterm_lets_the_step_under_way_finish(lab):
    wire, point = Tripwire(lab), "after-remove_member"
    wire.arm(point)
    wire.service("watch")
    worker = wire.service("worker")
    cluster, (victim, *_) = cp.control_plane(lab)
    cp.policy(cluster)
    cluster.break_machine(victim)
    wire.reached(point)

    worker.signal(signal.SIGTERM)
    stays(lambda: worker.running, 4)
    wire.release(point)
    assert worker.wait(60) == 0
    (repair,) = repairs(cluster)
    assert "remove_member" in steps(repair)
    assert not steps(repair, "Started")

    worker.start()
    cp.await_steps(cluster, victim)
    assert [step for step in wire.effects() if step != "move_leadership"] == [
        "remove_member",
        "mark_control_plane",
        "delete_machine",
    ]
