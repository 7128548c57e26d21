"""A fleet that grows to 10,000 machines in 100 clusters, with Nodes of a real size and real heartbeat rates."""

import hashlib
import itertools
import json
import random
import statistics
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from benchmarks import partition
from benchmarks.measuring import Observer, cpu_seconds, metrics, peak_mb, show, status_write, timed
from clusters.kube import NODES, POLICIES
from nodemend.lab import Lab, wait_for
from nodemend.lab.hosts import Host
from nodemend.lab.objects import erase, merged
from tests.support import policy

PER_CLUSTER = 100
ROUNDS = 3
TIMEOUT_S = 3
STATUS_PERIOD_S = 300  # how often a kubelet posts a status with no news
PRESSURES = ("MemoryPressure", "DiskPressure", "PIDPressure")


def real_sized(node):
    digests = (hashlib.sha256(str(number).encode()).hexdigest() for number in range(40))
    images = [
        {"names": [f"apps/app-{d[:8]}@sha256:{d}", f"apps/app-{d[:8]}:v1.2.3"], "sizeBytes": 10**8} for d in digests
    ]
    ready = node["status"]["conditions"][0]
    calm = [ready | {"type": kind, "status": "False", "message": f"kubelet has no {kind}"} for kind in PRESSURES]
    return merged(node, {"status": {"images": images, "conditions": [*calm, ready]}})


class Fleet:
    def __init__(self, lab):
        self.lab, self.clusters, self.home, self.observer = lab, [], {}, Observer(lab)
        server, self.port = lab.workload, lab.scope.port()
        pair = server.authority.issue("partition", group="system:masters", addresses=["127.0.0.1"])
        files = [*pair.save(lab.scope, "partition"), lab.scope.write("ca.crt", server.authority.pair.certificate)]
        lab.spawn("partition", [sys.executable, partition.__file__, str(self.port), str(server.port), *files])

    def grow(self, size):
        while len(self.home) < size:
            cluster = self.lab.cluster(f"c{len(self.clusters)}")
            way = self.lab.workload.kubeconfig_text(self.port).replace(f":{self.port}", f":{self.port}/{cluster.name}")
            cluster.secret(f"{cluster.name}-kubeconfig", {"value": way})
            labels = [{"cluster": cluster.name, "slice": str(number % 50)} for number in range(PER_CLUSTER)]

            def add(host, cluster=cluster):
                self.lab.workload.kube.create(NODES.path(), real_sized(host.node()))
                cluster.provider.add_machine(host, True)
                self.home[host.name] = cluster

            with ThreadPoolExecutor(4) as pool:
                list(pool.map(add, [Host(cluster.name, "workers", labels=own) for own in labels]))
            policy(cluster, timeout=f"{TIMEOUT_S}s", mode="Observe", checks={"recoveryPeriod": "0s"})
            self.clusters.append(cluster)
        self.observer.wait(self.home, "True")
        time.sleep(5)

    @contextmanager
    def heartbeats(self):
        stop = threading.Event()

        def beat():
            due = time.monotonic()
            for name in itertools.cycle(list(self.home)):
                due += STATUS_PERIOD_S / len(self.home)
                if stop.wait(due - time.monotonic()):
                    return
                self.home[name].heartbeat(name)

        threading.Thread(target=beat, daemon=True).start()
        yield
        stop.set()

    def failure_lag(self):
        """It holds a write to a Node and one to a Machine, so those are timed on their own too."""
        due, node_writes, machine_writes = {}, [], []
        for name in random.sample(list(self.home), 40):
            time.sleep(random.expovariate(3))
            due[name] = time.monotonic() + TIMEOUT_S
            node_writes.append(timed(self.home[name].break_machine, name, "False"))
        self.observer.wait(due, "False")
        lags = [self.observer.verdicts[name][1] - at for name, at in due.items()]
        for name in due:
            time.sleep(0.1)
            machine_writes.append(status_write(self.lab, self.home[name], name))
        for name in due:
            self.home[name].heal(name)
        self.observer.wait(due, "True")
        return {
            "median_ms": statistics.median(lags) * 1000,
            "worst_ms": max(lags) * 1000,
            "early": sum(lag < 0 for lag in lags),
            "node_write_ms": statistics.median(node_writes) * 1000,
            "machine_write_ms": statistics.median(machine_writes) * 1000,
        }

    def cpu_per_event_ms(self, watcher, names, count=1000):
        """Each event changes a Node's condition, so its machine is judged again. Idle use is taken off."""
        idle = share_of_a_core(watcher, 8)
        used, began = cpu_seconds(watcher), time.monotonic()
        for number, name in enumerate(random.choices(names, k=count)):
            self.home[name].report(name, "False", PRESSURES[0], message=f"{number} MB are free")
        return (cpu_seconds(watcher) - used - idle * (time.monotonic() - began)) / count * 1000


def share_of_a_core(process, seconds):
    used = cpu_seconds(process)
    time.sleep(seconds)
    return (cpu_seconds(process) - used) / seconds


def fifty_policies(fleet, watcher):
    cluster = fleet.clusters[0]
    for number in range(50):
        policy(cluster, f"slice-{number}", mode="Observe", spec={"selector": {"matchLabels": {"slice": str(number)}}})
    erase(fleet.lab.management.kube, POLICIES.path(cluster.namespace, "workers"))
    time.sleep(5)
    show("cpu_per_event", machines=len(fleet.home), policies=50, ms=fleet.cpu_per_event_ms(watcher, list(fleet.home)))
    policy(cluster, timeout=f"{TIMEOUT_S}s", mode="Observe", checks={"recoveryPeriod": "0s"})
    for number in range(50):
        erase(fleet.lab.management.kube, POLICIES.path(cluster.namespace, f"slice-{number}"))


def run(sizes=(100, 1000, 10_000)):
    with Lab() as lab:
        fleet, watcher, worker = Fleet(lab), lab.service("watch"), lab.service("worker")
        for size in sizes:
            fleet.grow(size)
            with fleet.heartbeats():
                for _ in range(ROUNDS):
                    show("quiet", machines=size, watcher_cpu_percent=share_of_a_core(watcher, 12) * 100)
                    show("failure_lag", machines=size, **fleet.failure_lag())
            show(
                "cpu_per_event",
                machines=size,
                policies=len(fleet.clusters),
                ms=fleet.cpu_per_event_ms(watcher, list(fleet.home)),
            )
            show(
                "footprint",
                machines=size,
                watcher_peak_mb=peak_mb(watcher),
                worker_peak_mb=peak_mb(worker),
            )
            if size == PER_CLUSTER:
                fifty_policies(fleet, watcher)

        name, writes, began = next(reversed(fleet.home)), fleet.observer.writes, time.monotonic()
        node_kb = len(json.dumps(fleet.home[name].node(name))) / 1000
        watcher.terminate()
        watcher = lab.service("watch")
        running = f'nodemend_machines{{state="Running"}} {float(len(fleet.home))}'
        wait_for("every machine is judged again", lambda: running in metrics(watcher), 600)
        ready = time.monotonic() - began
        time.sleep(10)
        show(
            "restart",
            seconds=ready,
            writes=fleet.observer.writes - writes,
            watcher_peak_mb=peak_mb(watcher),
            node_kb=node_kb,
        )
