"""The targets, surfacing, a drain and /metrics, each on a small input and on one ten times as large."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.measuring import Observer, metrics, show, timed
from benchmarks.repairs import providing
from clusters.kube import NODES
from nodemend.lab import Lab, wait_for
from tests.support import edit_policy, policy

TIMEOUT_S = 2
SURFACED = "FrequentKubeletRestart"


def targets(sizes=(100, 1000)):
    for target in ("ClusterAPI", "Gardener", "Node"):
        with Lab() as lab:
            on_machine = target == "ClusterAPI"
            observer = Observer(lab) if on_machine else Observer(lab, lab.workload, NODES)
            mirror = Observer(lab, kind=SURFACED) if on_machine else None
            cluster, service, names = lab.cluster(target=target), lab.service("run"), []
            wait_for("it leads", lambda service=service: "nodemend_leader 1" in metrics(service))
            for size in sizes:
                pool, spec = f"pool-{size}", {"surfaceNodeConditions": [SURFACED]} if mirror else {}
                names += (added := cluster.add_workers(size, pool))
                time.sleep(3)
                began = time.monotonic()
                policy(cluster, pool, pool, timeout=f"{TIMEOUT_S}s", mode="Observe", spec=spec)
                first = observer.wait(added, "True") - began
                figures = {"first_verdicts_s": first, "failure_lag_ms": failure_lag(cluster, observer, added[:15])}
                if mirror:
                    figures["surfacing_lag_ms"] = surfacing_lag(cluster, mirror, added[15:30])
                scrape = statistics.median(timed(metrics, service) for _ in range(20)) * 1000
                show("target", target=target, machines=size, **figures, metrics_ms=scrape)


def _lag(observer, names, change, status, wait=0):
    due = {}
    for name in names:
        time.sleep(0.3)
        due[name] = time.monotonic() + wait
        change(name)
    observer.wait(names, status)
    return statistics.median(observer.verdicts[name][1] - at for name, at in due.items()) * 1000


def failure_lag(cluster, observer, names):
    return _lag(observer, names, lambda name: cluster.break_machine(name, "False"), "False", TIMEOUT_S)


def surfacing_lag(cluster, mirror, names):
    return _lag(mirror, names, lambda name: cluster.report(name, "True", SURFACED), "True")


def drain(sizes=(20, 200)):
    """From lifting the pause on a Failed plain Node to the provider's call. Its kubelet is dead, so no pod lingers."""
    with Lab() as lab:
        cluster = lab.cluster(target="Node")
        with providing(lab, cluster, workers=1, seconds=0) as (answered, actions):
            cluster.add_workers(4, "spare")
            for size in sizes:
                (name,) = cluster.add_workers(1, pool := f"pool-{size}")
                with ThreadPoolExecutor(4) as threads:
                    list(threads.map(cluster.add_pod, [name] * size))
                cluster.break_machine(name)
                policy(cluster, pool, pool, actions=actions, spec={"paused": True})
                wait_for("it waits", lambda name=name: cluster.condition(name, "ExternallyRemediated"))
                time.sleep(3)
                answered.clear()
                began = time.monotonic()
                edit_policy(lab, cluster, pool, paused=False)
                show("drain", pods=size, seconds=wait_for("the call", lambda: answered, 120)[0] - began)
