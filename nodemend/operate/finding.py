"""Finding a machine by its name, with the same readers that workers use."""

import time
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from clusters.connections import Connections
from clusters.errors import ClusterError
from clusters.kube import NODES, Kube
from clusters.target import machine_path
from machines.policy import Action, ClusterRef
from machines.snapshots import Host, Machine, Policy
from nodemend.operate.exits import Stop
from nodemend.operate.session import Session
from workflows.reading import Context, Reader
from workflows.settings import Settings


class _UnknownSettings(Settings):
    """Only the service knows which providers are allowed. It says so in each policy's Valid condition."""

    def refusal(self, action: Action, namespace: str) -> str:
        return ""


class Found(NamedTuple):
    reader: Reader
    machine: Machine
    host: Host
    """The object that stands for it: the Machine, or the plain Node."""
    policies: list[Policy]
    """Those that select it."""

    @property
    def place(self) -> tuple[Kube, str]:
        if self.machine.bare:
            return self.reader.workload, NODES.path("", self.machine.name)
        return self.reader.management, machine_path(self.machine)


class Finder:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.context = Context(Connections(session.kube), _UnknownSettings(), session.home, time.time, time.monotonic)

    @cached_property
    def policies(self) -> list[Policy]:
        return self._session.policies()

    def search(self, name: str, policies: Sequence[Policy]) -> tuple[list[Found], dict[ClusterRef, str]]:
        """The machines of that name in the policies' clusters, and why some clusters could not be searched."""
        found, failed = [], {}
        for ref in dict.fromkeys(policy.cluster for policy in policies if policy.cluster):
            try:
                found += self._look(Reader(self.context, ref), name)
            except ClusterError as error:
                failed[ref] = str(error)
        # Gardener Machines do not say whose they are, so only the selectors can tell.
        return [match for match in found if match.policies] or found, failed

    def one(self, name: str, policy: str | None) -> Found:
        found, failed = self.search(name, self.named(policy))
        if len(found) > 1:
            raise ambiguous(name, [match.reader.ref for match in found])
        if not found:
            raise Stop(f"cannot look for {name}: {next(iter(failed.values()))}") if failed else self.missing(name)
        return found[0]

    def named(self, policy: str | None) -> list[Policy]:
        """That policy, or all of them."""
        chosen = [p for p in self.policies if policy in (None, p.name)]
        if not chosen:
            raise Stop(f"there is no HealthPolicy {f'{policy} ' if policy else ''}{self._session.scope}; check -n")
        return chosen

    def missing(self, name: str) -> Stop:
        return Stop(f"no cluster of a policy {self._session.scope} has a machine {name}; check the name and -n")

    def _look(self, reader: Reader, name: str) -> list[Found]:
        ref, source = reader.ref, reader.target.machines
        host: Host | None
        if source:
            resource = self.context.connections.resource(reader.management, source.kind)
            raw = reader.management.find(resource.path(ref.namespace, name)) if resource else None
            read = source.read(raw) if raw else None
            host = machine = read if isinstance(read, Machine) and read.cluster == ref.name else None
        else:
            host = node = reader.node(name)
            machine = reader.target.machine_of(node) if node else None
        if not (machine and host):
            return []
        selecting = [
            p for p in self.policies if p.cluster == ref and p.spec and p.spec.selector.matches(machine.labels)
        ]
        return [Found(reader, machine, host, selecting)]


def ambiguous(name: str, clusters: Sequence[object]) -> Stop:
    return Stop(f"{name} is in several clusters ({', '.join(sorted(map(str, clusters)))}); add -n or --policy")
