"""What happens after a step was sent. The watcher is stalled meanwhile, so the worker alone must stop the request."""

import base64
import json
import ssl
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from clusters.errors import ApiError
from clusters.kube import Resource
from machines.journal import CLAIM_S
from nodemend.lab import wait_for
from tests.control_plane.tripwire import Tripwire
from tests.support import await_repair, edit_policy, edit_repair, repairs, stays, steps
from tests.targets.site import RESTART, serve
from tests.targets.test_nodes import check_nodes
from tests.targets.test_templates import METAL3, Remediator

ADMISSION_HOOKS = Resource("admissionregistration.k8s.io/v1", "validatingwebhookconfigurations")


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


@contextmanager
def slow_admission(lab, remediator, hold):
    """The API server asks us about each new object of that remediator, and `hold` runs before we allow it."""

    class Review(BaseHTTPRequestHandler):
        def do_POST(self):
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            request = review.pop("request")
            if not request["dryRun"]:
                hold()
            body = json.dumps(review | {"response": {"uid": request["uid"], "allowed": not request["dryRun"]}})
            with suppress(OSError):  # the API server may have given up
                self.wfile.write(f"HTTP/1.0 200 OK\r\nContent-Type: application/json\r\n\r\n{body}".encode())

    def in_force():
        body = {"apiVersion": remediator.api_version, "kind": remediator.kind, "metadata": {"name": "trial"}}
        try:
            kube.call("POST", remediator.objects.path(remediator.namespace), body, {"dryRun": "All"})
        except ApiError as error:
            return "denied the request" in str(error)

    kube, authority = lab.management.kube, lab.management.authority
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*authority.issue("admission", addresses=["127.0.0.1"]).save(lab.scope, "admission"))
    with ThreadingHTTPServer(("127.0.0.1", 0), Review) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        rule = {"apiGroups": ["*"], "apiVersions": ["*"], "resources": [remediator.objects.plural]}
        hook = {
            "name": "slow.example.com",
            "rules": [rule | {"operations": ["CREATE"]}],
            "clientConfig": {
                "url": f"https://127.0.0.1:{server.server_port}",
                "caBundle": base64.b64encode(authority.pair.certificate.encode()).decode(),
            },
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "timeoutSeconds": 30,
        }
        made = kube.create(ADMISSION_HOOKS.path(), {"metadata": {"name": "slow"}, "webhooks": [hook]})
        serve(server)
        try:
            wait_for("the API server asks us", in_force)
            yield
        finally:
            server.shutdown()
            kube.delete(ADMISSION_HOOKS.path(name="slow"), made["metadata"]["uid"])


@pytest.mark.slow
def test_a_write_that_is_held_up_in_the_api_server_does_not_outlive_its_claim(lab, open_site):
    """The worker is stalled too. If it could hang up, the server would drop the write even without a deadline."""
    scene = Scene(open_site("ClusterAPI"), "create_remediator")
    cluster, victim = scene.site.cluster, scene.names[0]
    arrived, claim_over = threading.Event(), threading.Event()

    with slow_admission(lab, scene.metal3, lambda: (arrived.set(), claim_over.wait(60))):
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
