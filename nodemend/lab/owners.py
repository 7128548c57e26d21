"""The Machine controller and the owners: they finish deletions, replace Machines and remediate when asked to."""

import threading
import time
from functools import partial
from typing import TYPE_CHECKING

from machines.policy import HAND_OVER, HEALTH
from machines.values import Json
from nodemend.lab.errors import LabError
from nodemend.lab.hosts import Host
from nodemend.lab.kubeadm import CLEANUP_HOOK, PRE_TERMINATE_HOOK
from nodemend.lab.objects import annotations, drop_condition, edit, find_condition, is_deleting, put_condition
from nodemend.lab.providers import DRAINING, PRE_DRAIN, PRE_TERMINATE, Provider
from nodemend.lab.schemas import CAPI

if TYPE_CHECKING:
    from nodemend.lab.cluster import Cluster

PRE_DRAIN_HOOK = f"pre-drain.delete.hook.machine.{CAPI}"


class Owners:
    def __init__(self, cluster: "Cluster", provider: Provider) -> None:
        self._cluster, self._provider = cluster, provider
        self._draining_since: dict[str, float] = {}
        self._destroyed: set[str] = set()
        self._gone: set[str] = set()
        self._surplus: set[str] = set()
        self._lock = threading.Lock()

    def scale_down(self, host: Host) -> None:
        if not host.owner or host.control_plane:
            raise LabError(f"{host.name} belongs to no MachineSet or MachinePool")
        self._surplus.add(host.name)
        self._provider.grow_set(host.pool, -1, host.owner["kind"])

    def observe(self, event: str, host: Host, machine: Json) -> None:
        uid = machine["metadata"]["uid"]
        if event == "DELETED":
            self._notice_gone(host, uid)
        elif is_deleting(machine) or find_condition(machine, HAND_OVER).get("status") == "False":
            self._cluster.chores.add(f"reconcile {host.name}", partial(self._reconcile, host, uid))

    def _notice_gone(self, host: Host, uid: str) -> None:
        """Once for each Machine. The watch alone would miss one that goes while the API server restarts."""
        with self._lock:
            if uid not in self._gone:
                self._gone.add(uid)
                self._cluster.chores.add(f"replace {host.name}", partial(self._replace, host, uid, host.successor()))

    def _reconcile(self, host: Host, uid: str) -> bool:
        if self._cluster.owners_paused:
            return False
        if not (machine := self._cluster.machine(host.name)):
            self._notice_gone(host, uid)
            return True
        return self._terminate(host, machine) if is_deleting(machine) else self._remediate(host, machine)

    def _remediate(self, host: Host, machine: Json) -> bool:
        remediates = host.owner and host.owner["kind"] != "MachinePool"
        if not remediates or find_condition(machine, HAND_OVER).get("status") != "False":
            return True
        if not self._cluster.owners_remediate:
            return False
        verdict = find_condition(machine, HEALTH).get("status")
        if verdict == "True":
            self._provider.edit_status(host.name, partial(drop_condition, kind=HAND_OVER))
        elif verdict == "False":
            if host.control_plane and not self._cluster.kcp.prepare_remediation(machine):
                return False
            self._provider.edit_status(
                host.name, lambda found: put_condition(found, HAND_OVER, "False", "MachineDeleting")
            )
            self._provider.kube.delete(self._provider.path(host.name), machine["metadata"]["uid"])
        return True

    def _terminate(self, host: Host, machine: Json) -> bool:
        if stage := self._stage(host, machine):
            self._provider.edit_status(host.name, partial(self._provider.show_deletion, stage=stage), machine)
            if stage == PRE_TERMINATE and host.control_plane and CLEANUP_HOOK in annotations(machine):
                self._cluster.kcp.serve_hook(machine)
            return False

        def release(found: Json) -> None:
            finalizers = found["metadata"].get("finalizers", [])
            found["metadata"]["finalizers"] = [name for name in finalizers if name != self._provider.finalizer]

        self._cluster.destroy(host.name)
        self._destroyed.add(machine["metadata"]["uid"])
        edit(self._provider.kube, self._provider.path(host.name), release)
        if not self._cluster.machine(host.name):
            self._notice_gone(host, machine["metadata"]["uid"])
        return True

    def _stage(self, host: Host, machine: Json) -> str | None:
        """What the deletion is waiting for."""
        hooks = {key.split("/")[0] for key in annotations(machine)}
        if host.name in self._cluster.joined:
            if PRE_DRAIN_HOOK in hooks:
                return PRE_DRAIN
            since = self._draining_since.setdefault(host.name, time.monotonic())
            if time.monotonic() - since < self._cluster.drain_seconds:
                return DRAINING
        return PRE_TERMINATE if PRE_TERMINATE_HOOK in hooks else None

    def _replace(self, gone: Host, uid: str, successor: Host) -> bool:
        cluster = self._cluster
        if cluster.owners_paused:
            return False
        if uid not in self._destroyed:  # someone has stripped the finalizer
            cluster.destroy(gone.name)
        if not gone.owner or gone.name in self._surplus:
            return True
        if not cluster.owners_replace:
            return False
        joins = cluster.replacements_join
        cluster.hosts[successor.name] = successor
        if not gone.control_plane:
            cluster.start_host(successor, joins)
        elif not cluster.kcp.add_replacement(successor):
            return False
        elif joins:
            cluster.join(successor.name)
        cluster.replacements[gone.name] = successor.name
        return True
