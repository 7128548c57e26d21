"""The lab as a whole: its servers, and whatever one test or demo adds to them."""

import itertools
import sys
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Literal, Self

from clusters.kube import NODES, PODS, Resource
from machines.policy import TargetName
from machines.values import Json
from nodemend.crds import definitions
from nodemend.lab import binaries, schemas
from nodemend.lab.apiserver import ApiServer
from nodemend.lab.cluster import Cluster
from nodemend.lab.errors import LabError
from nodemend.lab.ports import LOOPBACK
from nodemend.lab.processes import Argv, Process
from nodemend.lab.redis_server import RedisServer
from nodemend.lab.relay import Relay
from nodemend.lab.scope import Scope, environment

NAMESPACE = "nodemend-system"


class Service(Process):
    """One of nodemend's long-running commands."""

    port: int

    @property
    def url(self) -> str:
        return f"http://{LOOPBACK}:{self.port}"


class Lab:
    """Runs from `with` to the end of the block. `crds` are folders of upstream CRDs, to use in place of the lab's."""

    def __init__(
        self, crds: Iterable[str | Path] = (), capi_version: Literal["v1beta2", "v1beta1"] = "v1beta2"
    ) -> None:
        self._crds = schemas.neighbours(capi_version, crds)
        self.capi_version: str = self._crds[f"machines.{schemas.CAPI}"]["spec"]["versions"][0]["name"]
        self.clusters: list[Cluster] = []
        self.services: list[Service] = []
        self._serial = itertools.count(1)

    def __enter__(self) -> Self:
        for program in binaries.SERVERS:
            binaries.find(program)
        with ExitStack() as started:
            self._servers = started.enter_context(Scope())
            self.folder = self._servers.folder
            self.scope = Scope()
            started.callback(self._end_additions)
            with ThreadPoolExecutor() as pool:
                management, workload = pool.submit(self._start_management), pool.submit(self._start_workload)
                self.redis = RedisServer(self._servers)
                self.management, self.workload = management.result(), workload.result()
            self._started = started.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._started.close()

    def reset(self) -> None:
        """Back to how it was at the start."""
        self._end_additions()
        self.scope = Scope()
        self.redis.start()
        self.redis.flush()
        with ThreadPoolExecutor() as pool:
            for step in ApiServer.start, ApiServer.sweep:
                list(pool.map(step, [self.management, self.workload]))

    def cluster(
        self,
        name: str = "c1",
        target: TargetName = "ClusterAPI",
        namespace: str | None = None,
        initialised: bool = True,
        local: bool = False,
        own_server: bool = False,
    ) -> Cluster:
        """With `local`, plain Nodes in the management cluster itself, whose policies name no kubeconfig.

        With `own_server`, a workload API server is started for this cluster alone.
        """
        if local and target != "Node":
            raise LabError("only a cluster of target Node can be local")
        namespace = namespace or (NAMESPACE if local else f"lab-{next(self._serial)}")
        server = self.management if local else self.workload
        if own_server and not local:
            server = self._attend(ApiServer(self.scope, f"workload-{next(self._serial)}"), [])
        cluster = Cluster(self, name, target, namespace, initialised, server)
        self.clusters.append(cluster)
        return cluster

    def relay(self, port: int) -> Relay:
        """A path that can fail, to a server's port."""
        return self.scope.relay(port)

    def spawn(self, name: str, argv: Argv, env: Mapping[str, str] | None = None) -> Process:
        return self.scope.spawn(name, argv, env)

    def service(
        self,
        command: Literal["run", "watch", "worker"],
        name: str | None = None,
        args: Argv = (),
        env: Mapping[str, str] | None = None,
        program: Sequence[str | Path] | None = None,
    ) -> Service:
        """Start nodemend against this lab, without waiting for it. A flag in `args` overrides the lab's own."""
        name, port = name or f"{command}-{next(self._serial)}", self.scope.port()
        argv = [sys.executable, "-P", *(program or ["-m", "nodemend"]), command]
        argv += [
            "--kubeconfig",
            self.management.kubeconfig,
            "--redis",
            self.redis.url,
            "--listen",
            f"{LOOPBACK}:{port}",
        ]
        service = Service(name, [*argv, *args], self.scope.folder / f"{name}.log", environment(env))
        service.port = port
        self.services.append(self.scope.adopt(service))
        return service

    def _end_additions(self) -> None:
        clusters, self.clusters, self.services = self.clusters, [], []
        for cluster in clusters:
            cluster.chores.stop()
        if clusters:
            # A chore that waits on a stalled server would hold everything up.
            self.management.process.resume()
        for cluster in clusters:
            cluster.server.process.resume()
            cluster.chores.join()
        self.scope.close()

    def _start_management(self) -> ApiServer:
        server = ApiServer(self._servers, "management")
        server.add_namespace(NAMESPACE)
        installed = server.install([*definitions(), *self._crds.values()])
        return self._attend(server, [kind for kind in installed if kind.plural in ("machines", "kubeadmcontrolplanes")])

    def _start_workload(self) -> ApiServer:
        return self._attend(ApiServer(self._servers, "workload"), [])

    def _attend(self, server: ApiServer, resources: list[Resource]) -> ApiServer:
        server.mark_baseline()
        for resource in [NODES, PODS, *resources]:
            server.follow(resource, partial(self._observe, resource))
        return server

    def _observe(self, resource: Resource, event: str, item: Json) -> None:
        for cluster in self.clusters:
            cluster.observe(resource, event, item)
