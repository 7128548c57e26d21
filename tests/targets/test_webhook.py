"""The webhook protocol: our side against providers that misbehave, and the receiver that we ship."""

import http.client
import json
import sys
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
import redis
import yaml

from clusters import webhook
from clusters.errors import ClusterError, Unreachable
from clusters.kube import EVENTS
from examples import webhook_receiver
from nodemend import settings
from nodemend.lab import wait_for
from tests.support import await_hold, await_policy, await_repair, edit_policy, repairs, stays
from tests.targets.site import KEY, RESTART, TOKEN, serve

FAULTS = {
    "hang": "no complete HTTP answer within 2s",
    "drip": "no complete HTTP answer within 2s",
    "close": "no complete HTTP answer",
    "500": "HTTP 500",
    "junk": "not the JSON object",
    "lax": "not the JSON object",
    "flood": "longer than 65536 bytes",
    "redirect": "HTTP 307; redirects are not followed",
    "403": "HTTP 403",
}
REFUSALS = ("redirect", "403")
REQUEST = {"effect": "Restart", "machine": {"name": "m", "providerID": "p; echo no"}, "node": {"name": "n"}}


class Gateway(BaseHTTPRequestHandler):
    """Stands before the receiver. It passes each request on, and spoils the answer as `server.faults` says."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        name = json.loads(body)["machine"]["name"]
        fault = self.server.faults.get(name)
        self.server.calls.append((name, self.path, self.headers["Idempotency-Key"]))
        if fault not in REFUSALS:
            behind = http.client.HTTPConnection("127.0.0.1", self.server.behind)
            behind.request("POST", "/", body, dict(self.headers))
            reply = behind.getresponse()
            honest = reply.status, reply.read()
            behind.close()
        with suppress(OSError):
            self.spoil(fault) if fault else self.reply(*honest)

    def spoil(self, fault):
        if fault == "hang":
            self.rfile.read(1)
        elif fault == "drip":
            self.reply(200, b"", length=1000)
            for _ in range(1000):
                self.wfile.write(b" ")
                time.sleep(0.2)
        elif fault != "close":
            bodies = {"junk": b"<html>failed</html>", "lax": b'{"failed": "true"}', "flood": b" " * 70_000}
            status = {"500": 500, "403": 403, "redirect": 307}.get(fault, 200)
            self.reply(status, bodies.get(fault, b'{"failed": true, "poweredOff": true}'))

    def reply(self, status, body, length=None):
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.send_header("Content-Length", str(length or len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def gateway():
    with ThreadingHTTPServer(("127.0.0.1", 0), Gateway) as server:
        server.faults, server.calls = {}, []
        yield serve(server)
        server.shutdown()


def test_a_misbehaving_webhook_is_retried_with_a_reason_and_leaks_nothing(lab, open_site, gateway):
    site = open_site("ClusterAPI")
    cluster = site.cluster
    names = cluster.add_workers(len(FAULTS))
    gateway.behind, gateway.faults = site.receiver.server_port, dict(zip(names, FAULTS, strict=True))
    site.on_restart = lambda _: None
    site.policy(RESTART | {"timeout": "1s"}, RESTART | {"effect": "Replace"}, maxUnhealthy="100%", maxInFlight="100%")
    site.on_replace = lambda _: None
    site.start(gateway.server_port, timeout="2s")
    site.watch(names)

    def keys(name):
        return [key for called, _, key in gateway.calls if called == name]

    for name in names:
        cluster.break_machine(name, "False")
    for name, (fault, words) in zip(names, FAULTS.items(), strict=True):
        # A call that certainly had no effect gives up its slot once it has been refused for the rung's timeout.
        reason = "RequestFailing" if fault in REFUSALS else "WebhookError"

        def explained(name=name, words=words, reason=reason):
            return words in await_repair(cluster, name, 90, reason=reason)["status"]["message"]

        wait_for(f"{name} says {words}", explained, 90)
        wait_for(f"{name} is called again", lambda name=name: len(keys(name)) >= 2, 90)
    assert [r["status"]["rung"] for r in cluster.remediations()] == [0] * len(names)
    assert all(len(set(keys(name))) == 1 for name in names)
    assert {path for _, path, _ in gateway.calls} == {f"/repair?token={TOKEN}"}
    during = cluster.remediations()

    gateway.faults = {}
    for name in names:
        wait_for("the next rung", lambda name=name: "Replace" in site.effects(name), 120)
    assert [site.effects(name) for name in names] == [["Restart", "Replace"]] * len(names)
    assert all(len(set(keys(name))) == 2 for name in names)

    with redis.Redis.from_url(lab.redis.url) as store:
        store.config_set("rdbcompression", "no")
        stored = [store.dump(key) for key in store.scan_iter()]
    events = lab.management.kube.items(EVENTS.path(cluster.namespace))
    for place in (site.service.log(), during, cluster.remediations(), events, stored):
        assert names[0] in str(place) or cluster.namespace in str(place)
        assert not [secret for secret in (KEY, TOKEN, f"1:{gateway.server_port}/") if secret in str(place)]


def test_a_webhook_that_is_unknown_forbidden_keyless_or_down_repairs_nothing(lab, open_site):
    site = open_site("ClusterAPI")
    cluster, stranger = site.cluster, lab.cluster("c2")
    names = victim, next_in_line = cluster.add_workers(2)
    site.policy(RESTART, site.replace, maxUnhealthy=2, maxInFlight=1)
    site.policy(RESTART | {"webhook": "other"}, name="unknown")
    stranger.policy(remediation={"mode": "Automatic", "actions": [RESTART]})
    site.start(lab.scope.port())
    site.watch(names)
    assert "have no webhook other" in await_policy(lab, cluster, "Valid", "Invalid", "unknown")
    assert f"in namespace {stranger.namespace}" in await_policy(lab, stranger, "Valid", "Invalid")

    def await_trouble(words):
        wait_for(words, lambda: words in await_repair(cluster, victim, reason="WebhookError")["status"]["message"], 90)

    key = site.folder / "key"
    key.unlink()
    cluster.break_machine(victim)
    await_trouble("cannot read the key of webhook provider")
    key.write_text("\n")
    await_trouble("is empty")
    key.write_text(KEY)
    await_trouble("cannot connect: Connection refused")
    cluster.break_machine(next_in_line, "False")
    await_hold(cluster, next_in_line, "MaxInFlight")

    # Past the rung's timeout it takes no next rung, and blocks its pool no longer.
    edit_policy(lab, cluster, remediation={"actions": [RESTART | {"timeout": "1s"}, site.replace]})
    for name in names:
        assert "Connection refused" in await_hold(cluster, name, "RequestFailing", 90)
    stays(lambda: not cluster.deleted and [repair["status"]["rung"] for repair in repairs(cluster)] == [0, 0])
    cluster.heal(victim)
    await_repair(cluster, victim, phase="Cancelled", reason="Recovered")


def call(port, key=KEY, request_id="id-0", request=REQUEST):
    return webhook.call(f"http://127.0.0.1:{port}/", key.encode(), request_id, request, 30)


def test_the_receiver_refuses_what_is_forged_or_old_and_acts_once(tmp_path, monkeypatch):
    ran, entered, release = [], threading.Event(), threading.Event()

    def repair(request):
        ran.append(request)
        entered.set()
        release.wait(60)
        return {"poweredOff": True}

    with webhook_receiver.Receiver(("127.0.0.1", 0), KEY.encode(), tmp_path, repair) as receiver:
        port = serve(receiver).server_port
        with pytest.raises(ClusterError, match="HTTP 401"):
            call(port, key="wrong")
        with monkeypatch.context() as patched, pytest.raises(ClusterError, match="HTTP 401"):
            patched.setattr(webhook, "time", SimpleNamespace(time=lambda: time.time() - 400, monotonic=time.monotonic))
            call(port)
        with pytest.raises(ClusterError, match="HTTP 400"):
            call(port, request_id="../id")
        assert not ran

        first = threading.Thread(target=call, args=[port])
        first.start()
        assert entered.wait(60)
        with pytest.raises(Unreachable, match="HTTP 409"):
            call(port)
        release.set()
        first.join()
        assert call(port).powered_off and ran == [REQUEST]

        (tmp_path / "id-1").touch()  # as a crash during the repair leaves it
        reply = call(port, request_id="id-1")
        assert (reply.failed, reply.powered_off, ran) == (False, False, [REQUEST])
        receiver.shutdown()


def test_the_receiver_runs_a_command_and_remembers_across_a_restart(lab, tmp_path):
    (tmp_path / "key").write_text(KEY)
    port, log = lab.scope.port(), tmp_path / "ran"
    script = f'cat >/dev/null; echo "$EFFECT $NODE_NAME $PROVIDER_ID" >>{log}; test "$NODE_NAME" = n'
    flags = ["--port", str(port), "--key-file", tmp_path / "key", "--state", tmp_path / "state", "--powers-off"]
    process = lab.spawn(
        "receiver", [sys.executable, "-I", "-S", webhook_receiver.__file__, *flags, "--", "sh", "-c", script]
    )

    assert wait_for("it answers", lambda: call(port), 60).powered_off
    process.restart()
    assert wait_for("it answers again", lambda: call(port), 60).powered_off
    assert log.read_text() == "Restart n p; echo no\n"
    reply = call(port, request_id="id-1", request=REQUEST | {"node": {"name": "other"}})
    assert (reply.failed, reply.powered_off, reply.message) == (True, False, "the command ended with status 1")


def test_a_certificate_that_is_not_trusted_stops_the_call(lab):
    with pytest.raises(ClusterError, match=r"^cannot connect: TLS failed with CERTIFICATE_VERIFY_FAILED$"):
        webhook.call(f"https://127.0.0.1:{lab.workload.port}/", b"key", "id", {}, 30)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("url", f"ftp://127.0.0.1/{TOKEN}"),
        ("url", f"http://user:{TOKEN}@127.0.0.1/"),
        ("url", f"http://127.0.0.1:99999/{TOKEN}"),
        ("url", f"http://a..invalid/{TOKEN}"),
        ("timeout", "0s"),
        ("timeout", "10m"),
    ],
)
def test_settings_that_cannot_work_are_refused_without_the_url(tmp_path, field, value):
    entry = {"url": "http://127.0.0.1/", "keyFile": "key", "namespaces": ["a"], field: value}
    (tmp_path / "settings.yaml").write_text(yaml.safe_dump({"webhooks": {"bmc": entry}}))
    with pytest.raises(ClusterError, match=f"webhooks.bmc.{field}") as refusal:
        settings.load(tmp_path / "settings.yaml")
    assert TOKEN not in str(refusal.value)
