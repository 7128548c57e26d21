"""The way to each cluster. Each has connections of its own, so one that hangs holds up no other."""

import base64
import threading
import time
from typing import TYPE_CHECKING, NamedTuple

from clusters import kubeconfig, webhook
from clusters.errors import ClusterError, MissingKey, MissingSecret
from clusters.kube import SECRETS, Kind, Kube, Resource
from machines.policy import ClusterRef, EtcdAccess, SecretKey

if TYPE_CHECKING:
    from clusters.etcd import Etcd

# Secrets are read again this often, and sooner after a failure. Watching them would need the right to list them all.
RELOAD_S = 60.0
RELOAD_AFTER_FAILURE_S = 4.0


class _Loaded(NamedTuple):
    at: float
    text: bytes
    kube: Kube
    patience: float
    """How soon a failure has the Secret read again. It grows while that brings nothing new."""


class Connections:
    call_webhook = staticmethod(webhook.call)

    def __init__(self, management: Kube) -> None:
        self.management = management
        self._loaded: dict[ClusterRef, _Loaded] = {}
        # Many clusters that fail together must not flood the management API server.
        self._reloads = threading.Semaphore(4)
        self._resolved: dict[tuple[str, Kind], tuple[float, Resource]] = {}

    def workload(self, cluster: ClusterRef, suspect: bool = False) -> Kube:
        if not cluster.secret:
            return self.management
        if known := self._current(cluster, suspect):
            return known
        with self._reloads:
            return self._current(cluster, suspect) or self._reload(cluster, cluster.secret, suspect)

    def _current(self, cluster: ClusterRef, suspect: bool) -> Kube | None:
        known = self._loaded.get(cluster)
        return known.kube if known and time.monotonic() - known.at < (known.patience if suspect else RELOAD_S) else None

    def _reload(self, cluster: ClusterRef, secret: SecretKey, suspect: bool) -> Kube:
        (text,) = self.secret(cluster.namespace, secret.name, secret.key)
        now, known, patience = time.monotonic(), self._loaded.get(cluster), RELOAD_AFTER_FAILURE_S
        if known and known.text == text:
            kube, patience = known.kube, min(2 * known.patience, RELOAD_S / 2) if suspect else patience
        else:
            try:
                kube = kubeconfig.from_secret(text)
            except ClusterError as error:
                where = f"key {secret.key} of Secret {cluster.namespace}/{secret.name}"
                raise ClusterError(f"cannot use {where}: {error}") from None
        self._loaded[cluster] = _Loaded(now, text, kube, patience)
        for ref in [ref for ref, entry in self._loaded.copy().items() if now - entry.at > 10 * RELOAD_S]:
            self._loaded.pop(ref, None)
        return kube

    def secret(self, namespace: str, name: str, *keys: str) -> list[bytes]:
        if not (raw := self.management.find(SECRETS.path(namespace, name))):
            raise MissingSecret(f"Secret {namespace}/{name} does not exist; create it with {', '.join(keys)}")
        data = raw.get("data") or {}
        if missing := [key for key in keys if not data.get(key)]:
            raise MissingKey(f"Secret {namespace}/{name} has no {missing[0]}; add that key")
        return [base64.b64decode(data[key]) for key in keys]

    def resource(self, kube: Kube, kind: Kind) -> Resource | None:
        """The version to use. Absence is never remembered."""
        at, known = self._resolved.get((kube.host, kind), (0.0, None))
        if known and time.monotonic() - at < RELOAD_S:
            return known
        if resource := kube.resolve(kind):
            self._resolved[kube.host, kind] = (time.monotonic(), resource)
        return resource

    def etcd(self, cluster: ClusterRef, access: EtcdAccess) -> "Etcd":
        from clusters import credentials  # gRPC and cryptography are large, and only workers need them
        from clusters.etcd import Etcd

        def load() -> credentials.Credentials:
            return credentials.load(lambda *names: self.secret(cluster.namespace, *names), cluster.name, access)

        return Etcd(self.workload(cluster, suspect=True), access, load)
