"""What the benchmarks share."""

import json
import os
import time
from contextlib import suppress
from pathlib import Path
from urllib.request import urlopen

from clusters.kube import Resource
from machines.policy import HEALTH
from nodemend.lab import wait_for
from nodemend.lab.objects import find_condition, is_deleting


def show(figure, **values):
    rounded = {name: round(value, 3) if isinstance(value, float) else value for name, value in values.items()}
    print(json.dumps({"figure": figure, **rounded}), flush=True)


def cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_mb(process):
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) // 1024


def timed(function, *arguments):
    began = time.monotonic()
    function(*arguments)
    return time.monotonic() - began


def status_write(lab, cluster, name):
    """How long one bare write to a Machine takes."""
    change = {"status": {"phase": str(time.time())}}
    return timed(lab.management.kube.patch, cluster.provider.path(name, "status"), change)


def metrics(service):
    with suppress(OSError), urlopen(f"{service.url}/metrics") as reply:
        return reply.read().decode()
    return ""


class Observer:
    """When a condition of each Machine changed, and when its deletion began, as another client's watch sees it."""

    def __init__(self, lab, server=None, resource=None, kind=HEALTH):
        self.verdicts, self.deleted, self.writes, self._kind = {}, {}, 0, kind
        machines = Resource(f"cluster.x-k8s.io/{lab.capi_version}", "machines")
        (server or lab.management).follow(resource or machines, self._see)

    def _see(self, event, machine):
        name, now = machine["metadata"]["name"], time.monotonic()
        self.writes += 1
        if (status := find_condition(machine, self._kind).get("status")) != self.verdict(name):
            self.verdicts[name] = (status, now)
        if event == "DELETED" or is_deleting(machine):
            self.deleted.setdefault(name, now)

    def verdict(self, name):
        return self.verdicts.get(name, (None,))[0]

    def wait(self, names, status):
        """Returns when the last of them got it."""
        wait_for(f"{self._kind}={status}", lambda: all(self.verdict(name) == status for name in names), 900)
        return max(self.verdicts[name][1] for name in names)
