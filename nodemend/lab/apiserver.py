"""A real kube-apiserver on an etcd of its own."""

import base64
import itertools
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import yaml

from clusters import kubeconfig
from clusters.errors import ApiError, ClusterError
from clusters.kube import CONFIG_MAPS, EVENTS, LEASES, NODES, PODS, SECRETS, Resource
from machines.values import Json, stamp
from nodemend.lab import binaries, schemas
from nodemend.lab.etcd import Etcd
from nodemend.lab.objects import edit, ensure, erase, find_condition
from nodemend.lab.pki import Authority
from nodemend.lab.ports import LOOPBACK
from nodemend.lab.scope import Scope
from nodemend.lab.waiting import wait_for

NAMESPACES = Resource("v1", "namespaces")
SERVICE_ACCOUNTS = Resource("v1", "serviceaccounts")
BUDGETS = Resource("policy/v1", "poddisruptionbudgets")
CRDS = Resource("apiextensions.k8s.io/v1", "customresourcedefinitions")
_ADMISSION = [
    Resource("admissionregistration.k8s.io/v1", plural)
    for plural in ("validatingadmissionpolicybindings", "validatingadmissionpolicies")
]
_RBAC = [
    Resource("rbac.authorization.k8s.io/v1", plural)
    for plural in ("roles", "rolebindings", "clusterroles", "clusterrolebindings")
]
_APPS = [Resource("apps/v1", plural) for plural in ("daemonsets", "deployments")]
_BUILT_IN = [NODES, PODS, BUDGETS, SECRETS, CONFIG_MAPS, LEASES, EVENTS, SERVICE_ACCOUNTS, *_RBAC, *_APPS]
_WATCH_S = 300


class ApiServer:
    def __init__(self, scope: Scope, name: str) -> None:
        self.name, self.port, self._scope = name, scope.port(), scope
        self.authority = Authority(name)
        self._admin = self.authority.issue("admin", group="system:masters")
        self._serial = itertools.count(1)
        self._baseline: set[str] = set()
        self._custom: set[Resource] = set()
        self._closed = threading.Event()
        self.store = Etcd(scope)
        self.store.found({name: LOOPBACK})
        self.process = scope.spawn(name, self._argv())
        scope.callback(self._closed.set)
        self.kubeconfig = scope.write(f"{name}.kubeconfig", self.kubeconfig_text())
        self.kube = kubeconfig.from_secret(self.kubeconfig.read_bytes())
        self.kube.manager = "lab"  # or nodemend would take the lab's conditions for its own
        self.start()

    def start(self) -> None:
        """Undo a kill or a stall, and wait until it serves."""
        self.store.process(self.name).start()
        self.process.start()
        wait_for(f"the {self.name} API server is ready", self._ready, 120)

    def kubeconfig_text(self, port: int | None = None, token: str | None = None) -> str:
        def data(pem: str) -> str:
            return base64.b64encode(pem.encode()).decode()

        server = {
            "server": f"https://{LOOPBACK}:{port or self.port}",
            "certificate-authority-data": data(self.authority.pair.certificate),
        }
        admin = {"client-certificate-data": data(self._admin.certificate), "client-key-data": data(self._admin.key)}
        document = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": self.name, "cluster": server}],
            "users": [{"name": self.name, "user": {"token": token} if token else admin}],
            "contexts": [{"name": self.name, "context": {"cluster": self.name, "user": self.name}}],
            "current-context": self.name,
        }
        return yaml.safe_dump(document)

    def write_kubeconfig(self, port: int | None = None, token: str | None = None) -> Path:
        """One that goes through a relay's port, or holds a token in place of the administrator's certificate."""
        return self._scope.write(f"{self.name}-{next(self._serial)}.kubeconfig", self.kubeconfig_text(port, token))

    def token(self, namespace: str, account: str) -> str:
        """A token of that ServiceAccount, which is created if need be."""
        ensure(self.kube, SERVICE_ACCOUNTS.path(namespace), {"metadata": {"name": account}})
        return str(
            self.kube.create(SERVICE_ACCOUNTS.path(namespace, account, "token"), {"spec": {}})["status"]["token"]
        )

    def add_namespace(self, name: str) -> None:
        ensure(self.kube, NAMESPACES.path(), {"metadata": {"name": name}})

    def install_kind(self, api_version: str, kind: str, namespaced: bool = True) -> Resource:
        """A CRD that takes any fields."""
        return self.install([schemas.open_crd(api_version, kind, namespaced)])[0]

    def install(self, crds: Iterable[Json]) -> list[Resource]:
        with ThreadPoolExecutor(12) as pool:
            return list(pool.map(self._install, crds))

    def follow(self, resource: Resource, observe: Callable[[str, Json], None]) -> None:
        """Pass each event's type and object to `observe`, in a thread, for as long as the lab runs."""

        def watch(version: str) -> None:
            while not self._closed.is_set():
                query: Json = {"resourceVersion": version, "timeoutSeconds": _WATCH_S}
                try:
                    for event in self.kube.watch(resource.path(), query, _WATCH_S + 10):
                        version = event["object"]["metadata"].get("resourceVersion", "")  # an ERROR has none
                        if event["type"] != "ERROR":
                            observe(event["type"], event["object"])
                except ClusterError as error:
                    version = "" if isinstance(error, ApiError) and error.code == 410 else version
                self._closed.wait(0.1)

        # From what the watch cache has. It cannot tell when it has caught up with an etcd this old.
        listed = self.kube.call("GET", resource.path(), query={"resourceVersion": "0"})
        threading.Thread(target=watch, args=[listed["metadata"]["resourceVersion"]], daemon=True).start()

    def mark_baseline(self) -> None:
        """What exists now outlasts every sweep."""
        self._baseline = {path for stage in self._stages() for resource in stage for path in self._added(resource)}

    def sweep(self) -> None:
        """Remove every object that was added since the baseline, finalizers or not."""
        with ThreadPoolExecutor(8) as pool:
            for stage in self._stages():
                added = {path: item for found in pool.map(self._added, stage) for path, item in found.items()}
                list(pool.map(self._remove, added, added.values()))

    def _stages(self) -> list[list[Resource]]:
        # A policy might forbid the other deletions, and a namespace or CRD must be empty before it goes.
        return [_ADMISSION, [*_BUILT_IN, *self._custom], [CRDS, NAMESPACES]]

    def _added(self, resource: Resource) -> dict[str, Json]:
        items = wait_for(f"{resource.plural} are listed", lambda: [self.kube.items(resource.path())])[0]
        paths = (resource.path(item["metadata"].get("namespace", ""), item["metadata"]["name"]) for item in items)
        return {path: item for path, item in zip(paths, items, strict=True) if path not in self._baseline}

    def _remove(self, path: str, item: Json) -> None:
        def erased() -> bool:
            if item["metadata"].get("finalizers"):
                edit(self.kube, path, lambda found: found["metadata"].pop("finalizers", None))
            erase(self.kube, path)
            return True

        wait_for(f"{path} may be deleted", erased)  # a deleted admission policy lingers for a second
        if path == NAMESPACES.path(name=item["metadata"]["name"]):  # no controller runs that would finish it
            self.kube.replace(f"{path}/finalize", self.kube.get(path) | {"spec": {}})
            erase(self.kube, path)
        elif path.startswith(CRDS.path()):
            self._custom.discard(_resource(item))
            wait_for(f"{path} is gone", lambda: not self.kube.find(path))

    def _install(self, crd: Json) -> Resource:
        ensure(self.kube, CRDS.path(), crd)
        resource, status = _resource(crd), CRDS.path(name=crd["metadata"]["name"], subresource="status")
        self._custom.add(resource)
        wait_for(
            f"{status} is established",
            lambda: find_condition(self.kube.get(status), "Established").get("status") == "True",
        )
        # The server delays each create by 2 s while a CRD is less than 5 s old.
        edit(self.kube, status, lambda found: find_condition(found, "Established").update(lastTransitionTime=stamp(1)))
        wait_for(
            f"{resource.plural} are discovered",
            lambda: any(entry["name"] == resource.plural for entry in self.kube.served(resource.api_version)),
        )
        wait_for(
            f"{resource.plural} are served",
            lambda: self.kube.call("GET", resource.path(), query={"resourceVersion": "0"}),
        )
        return resource

    def _ready(self) -> bool:
        if not self.process.running:
            raise RuntimeError(f"the {self.name} API server ended:\n{self.process.log()[-2000:]}")
        # The bootstrap roles and namespaces are in place only once /readyz says so, in plain text.
        try:
            self.kube.get("/readyz", 2)
        except ClusterError as error:
            if type(error) is not ClusterError:
                raise
        return all(self.kube.find(NAMESPACES.path(name=name)) for name in ("default", "kube-system", "kube-node-lease"))

    def _argv(self) -> list[str]:
        scope = self._scope
        certificate, key = self.authority.issue(self.name, addresses=[LOOPBACK]).save(scope, self.name)
        store_certificate, store_key = self.store.client.save(scope, f"{self.name}-store")
        flags = {
            "bind-address": LOOPBACK,
            "advertise-address": LOOPBACK,
            "secure-port": self.port,
            "tls-cert-file": certificate,
            "tls-private-key-file": key,
            "client-ca-file": scope.write(f"{self.name}-ca.crt", self.authority.pair.certificate),
            "authorization-mode": "RBAC",
            "etcd-servers": self.store.endpoints[0],
            "etcd-cafile": self.store.ca_path,
            "etcd-certfile": store_certificate,
            "etcd-keyfile": store_key,
            "kubelet-client-certificate": certificate,
            "kubelet-client-key": key,
            "kubelet-preferred-address-types": "InternalIP",
            "service-account-issuer": "https://kubernetes.default.svc",
            "service-account-key-file": certificate,
            "service-account-signing-key-file": key,
            "service-cluster-ip-range": "10.96.0.0/24",
            "endpoint-reconciler-type": "none",  # it refuses a loopback address
            "disable-admission-plugins": "ServiceAccount,TaintNodesByCondition",  # both count on controllers
            "enable-priority-and-fairness": "false",
            "feature-gates": "WatchList=false",  # etcd 3.4.16 cannot report a watch's progress
            "profiling": "false",
        }
        return [str(binaries.find("kube-apiserver")), *(f"--{flag}={value}" for flag, value in flags.items())]


def _resource(crd: Json) -> Resource:
    spec = crd["spec"]
    return Resource(f"{spec['group']}/{spec['versions'][0]['name']}", spec["names"]["plural"])
