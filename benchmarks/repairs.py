"""How fast repairs go through Redis and real Celery workers."""

import json
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from benchmarks.measuring import Observer, show, status_write
from nodemend.lab import Lab, wait_for
from tests.support import await_repair, edit_policy, policy

TIMEOUT_S = 2


def latency():
    """From the deadline to the moment at which another client sees the Machine being deleted."""
    with Lab() as lab:
        observer, cluster = Observer(lab), lab.cluster()
        names, control_plane = cluster.add_workers(20), cluster.add_control_plane(3)
        policy(cluster, timeout=f"{TIMEOUT_S}s")
        policy(cluster, "cp", "cp", timeout=f"{TIMEOUT_S}s")
        lab.service("watch"), lab.service("worker")
        observer.wait([*names, *control_plane], "True")

        def repair_ms(name):
            due = time.monotonic() + TIMEOUT_S
            cluster.break_machine(name, "False")
            time.sleep(TIMEOUT_S + 1.5)  # polling would compete for the API server
            await_repair(cluster, name, phase="Succeeded")
            return (observer.deleted[name] - due) * 1000

        def leader_ms():
            time.sleep(4)  # etcd refuses changes until its newest member has been connected for 5 s
            return repair_ms(cluster.etcd.leader())

        write = statistics.median(time.sleep(0.05) or status_write(lab, cluster, names[-1]) for _ in range(30)) * 1000
        for role, times in (
            ("worker", list(map(repair_ms, names[:9]))),
            ("etcd leader", [leader_ms() for _ in range(5)]),
        ):
            median = statistics.median(times)
            show(
                "deadline_to_delete",
                machine=role,
                median_ms=median,
                worst_ms=max(times),
                api_write_ms=write,
                writes=median / write,
            )


@contextmanager
def providing(lab, cluster, workers, seconds):
    """Start nodemend, and a provider that takes so long. Yields when it answered each call, and a ladder for it."""
    answered = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            time.sleep(seconds)
            self.send_response(204)
            self.end_headers()
            answered.append(time.monotonic())

        def log_message(self, *_):
            pass

    class Provider(ThreadingHTTPServer):
        request_queue_size = 256

    with Provider(("127.0.0.1", 0), Handler) as provider:
        threading.Thread(target=provider.serve_forever, daemon=True).start()
        webhook = {"url": f"http://127.0.0.1:{provider.server_port}", "keyFile": str(lab.scope.write("key", "k"))}
        settings = {"webhooks": {"power": webhook | {"namespaces": [cluster.namespace]}}}
        flags = ["--config", lab.scope.write("settings.json", json.dumps(settings))]
        for command in ("watch", *["worker"] * workers):
            lab.service(command, args=flags)
        yield answered, [{"type": "Webhook", "webhook": "power"}]
        provider.shutdown()


def at_once(count, workers):
    """From lifting a pause on the Failed machines to the end of the last provider call. Each takes a second."""
    with Lab() as lab, providing(lab, cluster := lab.cluster(), workers, seconds=1) as (answered, actions):
        names = cluster.add_workers(count)
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(cluster.break_machine, names, ["False"] * count))
        policy(cluster, maxUnhealthy="100%", maxInFlight="100%", actions=actions, spec={"paused": True})
        wait_for("all wait", lambda: time.sleep(1) or sum("status" in r for r in cluster.remediations()) == count, 300)
        time.sleep(3)
        began = time.monotonic()
        edit_policy(lab, cluster, paused=False)
        wait_for("every call", lambda: len(answered) >= count, 300)
        show("repairs_at_once", repairs=count, workers=workers, seconds=answered[-1] - began, calls=len(answered))
        return answered[-1] - began


def workers(count=300):
    show("second_worker", speedup=at_once(count, 1) / at_once(count, 2))
