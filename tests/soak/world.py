"""Three clusters, each repaired in another way, and the two watchers and two workers that look after them."""

import json
import random
import ssl
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests import support
from tests.soak.history import MAX_IN_FLIGHT, MAX_UNHEALTHY, RECOVERY_S, TIMEOUT_S, VOTERS, WORKERS, Act, now
from tests.soak.observer import Api, EtcdClient, Observer

DRAIN_S = 4


class World:
    def __init__(self, lab, history, seed):
        self.lab, self.history = lab, history
        bare = lab.cluster("bare", "Node")
        unhooked, hooked = (lab.cluster(name, own_server=True) for name in ("unhooked", "hooked"))
        self.clusters = [unhooked, hooked, bare]
        for cluster in self.clusters:
            cluster.drain_seconds = DRAIN_S
            cluster.add_control_plane(VOTERS, hook=cluster is hooked)
            cluster.add_workers(WORKERS)
        delete, restart = {"type": "Delete"}, {"type": "Webhook", "webhook": "power"}
        _policies(unhooked, delete, delete)
        _policies(hooked, delete, {"type": "Owner"})
        _policies(bare, restart, restart, etcd=bare.direct_etcd())

        self.observer = Observer(
            history, self._api(lab.management), {c.name: self._api(c.server) for c in self.clusters}
        )
        self.etcd_clients = [
            EtcdClient(history, c.name, c.etcd.endpoints, self._tls(c.etcd.authority, c.name)) for c in self.clusters
        ]
        self.link = lab.relay(lab.management.port)
        power = {
            "url": f"http://127.0.0.1:{self._serve_provider(bare.name, random.Random(seed))}",
            "keyFile": str(lab.scope.write("power.key", "not a secret")),
            "namespaces": [bare.namespace],
        }
        settings = lab.scope.write(
            "settings.json", json.dumps({"webhooks": {"power": power}, "historyRetention": "15s"})
        )
        args = ["--config", settings, "--kubeconfig", lab.management.write_kubeconfig(self.link.port)]
        self.services = {}
        """By role. The first of each is never killed, so that a leak has the whole run to show."""
        for role, command in ("watcher", "watch"), ("worker", "worker"):
            self.services[role] = [lab.service(command, f"{role}-1", args)]
        for cluster in self.clusters:
            support.await_verdict(cluster, list(cluster.hosts), seconds=300)
        for role, command in ("watcher", "watch"), ("worker", "worker"):
            self.services[role].append(lab.service(command, f"{role}-2", args))

    def _api(self, server):
        return Api(f"127.0.0.1:{server.port}", self._tls(server.authority, server.name))

    def _tls(self, authority, name):
        tls = ssl.create_default_context(cadata=authority.pair.certificate)
        tls.load_cert_chain(*authority.issue("soak", group="system:masters").save(self.lab.scope, f"soak-{name}"))
        return tls

    def _serve_provider(self, cluster, dice):
        """It only takes orders; the driver restarts the machine. Some answers are errors, so calls get repeated."""
        acts, lock = self.history.acts, threading.Lock()

        class Provider(BaseHTTPRequestHandler):
            def do_POST(self):
                if not (body := self.rfile.read(int(self.headers.get("Content-Length", 0)))):
                    return  # its worker was killed
                machine, key = json.loads(body)["machine"]["name"], self.headers["Idempotency-Key"]
                with lock:
                    if all(act.key != key for act in acts):
                        acts.append(Act("call", cluster, machine, now(), now(), key))
                with suppress(OSError):
                    self.send_response(dice.choice([200, 200, 500]))
                    self.end_headers()
                    self.wfile.write(b'{"poweredOff": true}')

            def log_message(self, *_):
                pass

        server = ThreadingHTTPServer(("127.0.0.1", self.lab.scope.port()), Provider)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        return server.server_port


def _policies(cluster, control_plane_action, worker_action, **spec):
    """For the control plane the limits are out of the way, so that its own gates decide."""
    common = {"timeout": f"{TIMEOUT_S}s", "grace": "5s", "checks": {"recoveryPeriod": f"{RECOVERY_S}s"}}
    common |= {"maxRetry": 1000, "minHealthyPeriod": "10s"}
    limits = {"maxUnhealthy": MAX_UNHEALTHY, "maxInFlight": MAX_IN_FLIGHT["workers"]}
    support.policy(cluster, actions=[worker_action], **common, **limits)
    limits = {"maxUnhealthy": "100%", "maxInFlight": "100%"}
    support.policy(cluster, "cp", "cp", actions=[control_plane_action], spec=spec, **common, **limits)
