"""How long the commands take, from the start of the process to its end: `python -m benchmarks.commands`."""

import argparse
import statistics
import subprocess
import sys
import time

from clusters.kube import POLICIES
from nodemend.lab import Cluster, Lab, wait_for

HELP_TARGET_S, STATUS_TARGET_S = 0.3, 2.0


def measure(label: str, arguments: list[str], runs: int, shows: str, target: float | None = None) -> None:
    times = []
    for _ in range(runs + 1):
        began = time.perf_counter()
        ran = subprocess.run([sys.executable, "-m", "nodemend", *arguments], capture_output=True, text=True, check=True)
        times.append(time.perf_counter() - began)
        if shows not in ran.stdout:
            sys.exit(f"{label} did not show {shows!r}:\n{ran.stdout}")
    warm = times[1:]
    median = statistics.median(warm)
    verdict = f"  target {target:g} s: {'met' if median <= target else 'MISSED'}" if target else ""
    print(f"{label:44} median {median:.2f} s  worst {max(warm):.2f} s{verdict}", flush=True)


def settle(lab: Lab, cluster: Cluster, healthy: int, failed: int) -> None:
    def settled() -> bool:
        time.sleep(1)
        status = lab.management.kube.get(POLICIES.path(cluster.namespace, "workers")).get("status", {})
        decided = [repair for repair in cluster.remediations() if repair.get("status")]
        return (status.get("currentHealthy"), len(decided)) == (healthy, failed)

    wait_for(f"{healthy} machines are healthy and {failed} wait for repair", settled, 600)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--machines", type=int, default=1000)
    parser.add_argument("--runs", type=int, default=7)
    flags = parser.parse_args()
    total, runs, failed = flags.machines, flags.runs, max(1, flags.machines // 2)

    measure("--help", ["--help"], runs, "Usage", HELP_TARGET_S)
    with Lab() as lab:
        cluster = lab.cluster()
        names = cluster.add_workers(total)
        cluster.policy(
            checks={"unhealthyNodeConditions": [{"type": "Ready", "status": "False", "timeout": "1s"}]},
            freeze={"unfrozenGracePeriod": "0s"},
            remediation={"mode": "Approve"},
        )
        lab.service("run")
        where = ["-A", "--kubeconfig", str(lab.management.kubeconfig)]
        settle(lab, cluster, total, 0)
        measure(f"status, {total} machines", ["status", *where], runs, f"{total}/{total}", STATUS_TARGET_S)
        for name in names[:failed]:
            cluster.break_machine(name, "False")
        settle(lab, cluster, total - failed, failed)
        fleet = f"{total} machines, {failed} Failed"
        measure(f"status, {fleet}", ["status", *where], runs, names[failed - 1], STATUS_TARGET_S)
        measure(f"explain, {fleet}", ["explain", names[0], *where], runs, "Gates")


if __name__ == "__main__":
    main()
