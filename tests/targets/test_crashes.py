"""A worker dies just before or just after it asks someone else for a repair, which still happens exactly once."""

import pytest

from clusters import nodes
from machines.policy import HAND_OVER
from nodemend.lab import wait_for
from tests.control_plane.tripwire import Tripwire
from tests.support import await_repair, repairs, steps
from tests.targets.site import RESTART
from tests.targets.test_templates import METAL3, Remediator

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("moment", ["before", "after"])]


def crash(site, moment, step, action, **settings):
    """Returns once the journal has the step as done, with the victim and the times that the step had its effect."""
    wire, flags = Tripwire(site.lab), site.flags(timeout="2s", **settings)
    wire.arm(point := f"{moment}-{step}")
    wire.service("watch", flags), wire.service("worker", flags)
    victim, *_ = names = site.cluster.add_workers(3)
    site.policy(action)
    site.watch(names)
    site.cluster.break_machine(victim)

    worker = wire.reached(point)
    assert wire.effects().count(step) == (moment == "after")
    worker.restart()
    wait_for(f"{step} is done", lambda: step in steps(repairs(site.cluster, victim)[0]), 90)
    assert len(repairs(site.cluster)) == 1
    return victim, wire.effects().count(step)


def test_a_hand_over(open_site, moment):
    site = open_site("ClusterAPI")
    site.cluster.owners_remediate = False
    victim, times = crash(site, moment, "hand_over", {"type": "Owner"})
    # With its only worker away for 10 s the watcher freezes, and must withdraw an order that stands.
    withdrawn = moment == "after" and any("is held: NoFreshView" in service.log() for service in site.lab.services)
    assert (times, site.cluster.condition(victim, HAND_OVER)["status"]) == (1 + withdrawn, "False")
    site.cluster.owners_remediate = True
    site.replaced(victim, retryCount=0)


def test_a_remediator(lab, open_site, moment):
    site = open_site("ClusterAPI")
    metal3 = Remediator(lab.management, site.cluster.namespace, *METAL3).install()
    metal3.add_template()
    victim, times = crash(site, moment, "create_remediator", metal3.action, templateKinds=metal3.allowed)
    assert times == 1 and metal3.find(victim)
    site.cluster.heal(victim)
    await_repair(site.cluster, victim, phase="Succeeded", reason="Healed")


def test_a_webhook_is_called_again_with_the_same_key(open_site, moment):
    site = open_site("ClusterAPI")
    site.on_restart = lambda _: None
    victim, times = crash(site, moment, "call_webhook", RESTART)
    assert (times, site.effects(victim)) == (1 + (moment == "after"), ["Restart"])


def test_a_fence_is_set_once_and_taken_back(open_site, moment):
    site = open_site("Node")
    site.on_restart = lambda _: {"poweredOff": True}
    victim, _ = crash(site, moment, "fence_node", RESTART)

    def fences():
        return site.cluster.node(victim)["spec"].get("taints", []).count(nodes.OUT_OF_SERVICE)

    assert (fences(), site.effects(victim)) == (1, ["Restart"])
    site.cluster.reboot(victim)
    wait_for("the taint is gone", lambda: not fences(), 60)
