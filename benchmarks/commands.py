"""How long the commands take, from the start of the process to its end."""

import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import yaml

from benchmarks.measuring import show, timed
from clusters import objects, ours
from machines.remediation import MachineRef
from nodemend.lab import Lab, wait_for
from tests.support import await_repair, await_verdict, policy, policy_status


def measure(arguments, shows, lab=None, **size):
    def run():
        where = ["-A", "--kubeconfig", lab.management.kubeconfig] if lab else []
        command = [sys.executable, "-m", "nodemend", *arguments, *where]
        printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        assert shows in printed, f"{arguments[0]} did not show {shows!r}:\n{printed}"

    run()
    words = " ".join(word for word in arguments if word.startswith("-") or word in (arguments[0], "json"))
    show("command", command=words, **size, seconds=statistics.median(timed(run) for _ in range(3)))


def status(sizes=(100, 1000)):
    """Half of the machines are Failed, and wait for approval."""
    measure(["--help"], "Usage")
    for size in sizes:
        with Lab() as lab:
            cluster, failed = lab.cluster(), size // 2
            names = cluster.add_workers(size)
            for name in names[:failed]:
                cluster.break_machine(name, "False")
            policy(cluster, mode="Approve")
            lab.service("run")

            def settled(lab=lab, cluster=cluster, failed=failed):
                time.sleep(1)
                decided = sum("status" in repair for repair in cluster.remediations())
                return policy_status(lab, cluster)["currentHealthy"] == decided == failed

            wait_for(f"{failed} machines wait for repair", settled, 600)
            measure(["status"], names[failed - 1], lab, machines=size)
            measure(["explain", names[0]], "Gates", lab, machines=size)


def history(sizes=(1000, 10_000)):
    """Over copies of one real, finished repair."""
    with Lab() as lab:
        cluster, kube, service = lab.cluster(), lab.management.kube, lab.service("run")
        victim, *_ = names = cluster.add_workers(3)
        policy(cluster)
        await_verdict(cluster, names)
        cluster.break_machine(victim)
        done = objects.remediation(await_repair(cluster, victim, phase="Succeeded"))
        service.terminate()

        def copy(number):
            machine = MachineRef(name=f"machine-{number}", uid=str(uuid.uuid4()))
            spec = done.spec.model_copy(update={"machine": machine})
            made = ours.create_remediation(kube, cluster.namespace, {"name": f"repair-{number}"}, spec)
            ours.write_journal(kube, made, done.status)

        for have, size in zip((1, *sizes), sizes, strict=False):
            with ThreadPoolExecutor(4) as pool:
                list(pool.map(copy, range(have, size)))
            measure(["history"], f"machine-{size - 1}", lab, remediations=size)
            measure(["history", "-o", "json"], f"machine-{size - 1}", lab, remediations=size)
            measure(["status"], "workers", lab, remediations=size)
            measure(["explain", names[1]], names[1], lab, remediations=size)


def importing(sizes=(100, 1000)):
    def check(number):
        rules = [{"type": "Ready", "status": status, "timeout": "5m"} for status in ("False", "Unknown")]
        selector = {"matchLabels": {"pool": f"pool-{number}"}}
        spec = {"clusterName": f"c{number // 10}", "selector": selector, "unhealthyConditions": rules}
        meta = {"name": f"check-{number}", "namespace": "fleet"}
        return {"apiVersion": "cluster.x-k8s.io/v1beta1", "kind": "MachineHealthCheck", "metadata": meta, "spec": spec}

    for size in sizes:
        with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
            yaml.safe_dump_all(map(check, range(size)), file)
            file.flush()
            measure(["import", file.name], f"check-{size - 1}", checks=size)
