"""What happens after a step was sent. The watcher is stalled meanwhile, so the worker alone must stop the request."""

import threading
import time
from contextlib import contextmanager

import pytest

from machines.journal import CLAIM_S
from nodemend.lab import wait_for
from tests.control_plane.tripwire import Tripwire
from tests.support import await_repair, edit_policy, edit_repair, repairs, stays, steps
from tests.targets.admission import admission
from tests.targets.site import RESTART
from tests.targets.test_nodes import check_nodes
from tests.targets.test_templates import METAL3, Remediator


class Scene:
    """Three healthy Machines whose repair is `step`, with the watcher and the worker apart."""

    def __init__(self, site, step):
        self.site, self.step, self.wire = site, step, Tripwire(site.lab)
        self.metal3 = Remediator(site.lab.management, site.cluster.namespace, *METAL3).install()
        self.metal3.add_template()
        flags = site.flags(templateKinds=self.metal3.allowed)
        self.watcher, self.worker = self.wire.service("watch", flags), self.wire.service("worker", flags)
        self.names = site.cluster.add_workers(3)
        site.policy(RESTART if step == "call_webhook" else self.metal3.action, maxUnhealthy=3)
        site.watch(self.names)

    @contextmanager
    def stopped(self, victim, moment, reason, start=None):
        """The block runs while the worker stands at that moment, and must make it give the step up."""
        cluster, point = self.site.cluster, f"{moment}-{self.step}"
        self.wire.arm(point)
        start() if start else cluster.break_machine(victim)
        self.wire.reached(point)
        self.watcher.stall()
        yield
        self.wire.release(point)

        def status():
            return repairs(cluster, victim)[-1]["status"]

        wait_for("the worker has decided", lambda: self.wire.effects() or status()["phase"] != "Running", 60)
        assert not (self.wire.effects() or self.site.requests or self.metal3.find(victim))
        assert (status()["phase"], status()["reason"]) == ("Waiting", reason)
        self.watcher.resume()


@pytest.mark.parametrize("step", ["create_remediator", "call_webhook"])
def test_a_pause_a_recovery_and_a_cancellation_each_stop_the_request(lab, open_site, step):
    scene = Scene(open_site("ClusterAPI"), step)
    cluster, (healed, spared, _) = scene.site.cluster, scene.names

    with scene.stopped(healed, "claimed", "Paused"):
        edit_policy(lab, cluster, paused=True)
    with scene.stopped(healed, "claimed", "NoLongerWarranted", lambda: edit_policy(lab, cluster, paused=False)):
        cluster.heal(healed)
    await_repair(cluster, healed, phase="Cancelled", reason="Recovered")

    with scene.stopped(spared, "checked", "NoLongerWarranted"):
        edit_repair(lab, repairs(cluster, spared)[-1], cancelled=True)
    await_repair(cluster, spared, phase="Cancelled", reason="CancelledByHand")
    assert not scene.wire.effects()


@pytest.mark.slow
def test_a_rival_that_comes_to_select_the_node_stops_the_request(lab, open_site):
    scene = Scene(open_site("ClusterAPI"), "call_webhook")
    with scene.stopped(scene.names[0], "claimed", "NoLongerWarranted"):
        check_nodes(lab.workload, {"checked": "twice"})
        scene.site.edit_node(scene.names[0], metadata={"labels": {"checked": "twice"}})


@pytest.mark.slow
def test_a_write_that_is_held_up_in_the_api_server_does_not_outlive_its_claim(lab, open_site):
    """The worker is stalled too. If it could hang up, the server would drop the write even without a deadline."""
    scene = Scene(open_site("ClusterAPI"), "create_remediator")
    cluster, victim = scene.site.cluster, scene.names[0]
    arrived, claim_over = threading.Event(), threading.Event()

    def hold_up(_):
        arrived.set()
        claim_over.wait(60)

    metal3 = scene.metal3
    trial = {"apiVersion": metal3.api_version, "kind": metal3.kind, "metadata": {"name": "trial"}}
    with admission(lab, lab.management, metal3.objects.plural, (metal3.objects.path(metal3.namespace), trial), hold_up):
        cluster.break_machine(victim)
        wait_for("the write has arrived", arrived.is_set, 120)
        scene.worker.stall()
        scene.watcher.stall()
        time.sleep(CLAIM_S)  # the claim began before the write was sent
        claim_over.set()
        stays(lambda: not scene.metal3.find(victim))

        scene.worker.resume()
        scene.watcher.resume()
        wait_for("it is sent again", lambda: "create_remediator" in steps(repairs(cluster, victim)[0]), 120)
    assert scene.metal3.find(victim) and scene.wire.effects() == ["create_remediator"]
