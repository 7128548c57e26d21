"""What `nodemend lab up` builds, and the parts of it that a person can break."""

import shlex
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from clusters.errors import ClusterError
from nodemend.lab import remote
from nodemend.lab.cluster import Cluster
from nodemend.lab.environment import Lab
from nodemend.lab.errors import LabError

TIMEOUT = "10s"

_WELCOME = """\
The lab is up. Ctrl-C ends it and removes its files.

  management  {management}
  workload    {workload}
  redis       {redis}
  logs        {folder}

  workers        {workers}
  control plane  {control_plane}

Its two HealthPolicies repair a machine that has been unhealthy for {timeout}. In other terminals, try:

  export KUBECONFIG={management}
  nodemend run --redis {redis}
  kubectl get healthpolicies,machines.cluster.x-k8s.io,remediations
  nodemend lab break {victim}
  nodemend lab stall link
  nodemend lab heal link
"""


class Part(NamedTuple):
    kill: Callable[[], object]
    stall: Callable[[], object]
    heal: Callable[[], object]


def run(worker_count: int) -> None:
    for number in signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt), remote.listen() as listener:
        print("Starting the servers...", file=sys.stderr)
        with Lab() as lab:
            cluster = lab.cluster(namespace="default")
            control_plane, workers = cluster.add_control_plane(3, hook=True), cluster.add_workers(worker_count)
            rules = [{"type": "Ready", "status": status, "timeout": TIMEOUT} for status in ("False", "Unknown")]
            for name, pool in ("workers", "workers"), ("control-plane", "cp"):
                cluster.policy(
                    name,
                    pool,
                    checks={"unhealthyNodeConditions": rules},
                    freeze={"unfrozenGracePeriod": "5s"},
                    remediation={"mode": "Automatic"},
                )
            welcome = _WELCOME.format(
                management=shlex.quote(str(lab.management.kubeconfig)),
                workload=shlex.quote(str(lab.workload.kubeconfig)),
                redis=lab.redis.url,
                folder=lab.folder,
                workers=" ".join(workers),
                control_plane=" ".join(control_plane),
                timeout=TIMEOUT,
                victim=[*workers, *control_plane][0],
            )
            print(welcome, flush=True)
            while True:
                remote.answer(listener, partial(act, lab, cluster))


def act(lab: Lab, cluster: Cluster, verb: str, name: str) -> str:
    """A machine's name stands for its Node and, but for `break`, also for what runs on it."""
    parts = _parts(lab, cluster)
    if name not in parts:
        raise LabError(f"there is no part named {name}; the parts are {', '.join(parts)}")
    inside = [] if verb == "break" else [part for part in parts if part.endswith(f"/{name}")]
    try:
        for part in (parts[chosen] for chosen in [*inside, name]):
            {"stall": part.stall, "heal": part.heal, "resume": part.heal}.get(verb, part.kill)()
    except ClusterError as error:
        raise LabError(f"cannot {verb} {name}: {error}") from None
    return f"{verb} {', '.join([name, *inside])}: done"


def _parts(lab: Lab, cluster: Cluster) -> dict[str, Part]:
    parts = {"link": Part(cluster.link.cut, cluster.link.hang, cluster.link.restore)}
    for server in lab.management, lab.workload:
        parts[server.name] = Part(server.process.kill, server.process.stall, server.start)
    parts["redis"] = Part(lab.redis.process.kill, lab.redis.process.stall, lab.redis.start)
    for name in sorted(cluster.joined - set(cluster.replacements)):
        silence = partial(cluster.break_machine, name)
        parts[name] = Part(silence, silence, partial(cluster.heal, name))
        if kubelet := cluster.control_plane.kubelets.get(name):
            member = cluster.etcd.process(name)
            parts[f"etcd/{name}"] = Part(member.kill, member.stall, member.start)
            parts[f"kubelet/{name}"] = Part(kubelet.cut, kubelet.hang, kubelet.restore)
    return parts
