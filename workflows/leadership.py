"""One watcher leads, by a Lease. Another's Lease expires by our own clock, never by the time written in it."""

import secrets
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import structlog

from clusters.errors import ApiError, ClusterError
from clusters.kube import CONNECT_S, LEASES, Kube
from machines.values import Json, moment

LEASE = "nodemend"
DURATION_S = 12
# We stop acting this long after the last renewal, well before anyone else may start.
TRUSTED_S = 8.0
_RENEW_S = 2.0
_POLL_S = 1.0

log = structlog.get_logger()


class Leadership:
    def __init__(self, kube: Kube, namespace: str, changed: Callable[[], None]) -> None:
        self._kube, self._namespace, self._changed = kube, namespace, changed
        self._identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        self.term = 0
        """0 on a standby. It is another number each time that we take the Lease over."""
        self._terms = 0
        self._trusted_until = 0.0
        self._lease: Json | None = None
        self._unchanged_since = 0.0
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="lease", daemon=True)
        self._thread.start()

    def leading(self) -> bool:
        return bool(self.term) and time.monotonic() < self._trusted_until

    def resign(self) -> None:
        """Hand the Lease back, so that a standby need not wait for it to expire."""
        self._stop.set()
        self._thread.join(2 * CONNECT_S)
        if self.term and self._lease:
            self.term = 0
            with suppress(ClusterError):
                self._write(self._lease, "")

    def _run(self) -> None:
        said = ""
        while not self._stop.is_set():
            try:
                self._contend()
                said = ""
            except ClusterError as error:
                if str(error) != said and not (isinstance(error, ApiError) and error.conflict):
                    log.warning("cannot keep the Lease", cause=(said := str(error)))
            self._changed()
            self._stop.wait(_RENEW_S if self.leading() and not said else _POLL_S)

    def _contend(self) -> None:
        lease, asked = self._kube.find(LEASES.path(self._namespace, LEASE), CONNECT_S), time.monotonic()
        if lease != self._lease:
            self._lease, self._unchanged_since = lease, asked
        spec = (lease or {}).get("spec", {})
        if (holder := spec.get("holderIdentity")) != self._identity:
            self.term = 0
            if holder and asked < self._unchanged_since + spec.get("leaseDurationSeconds", DURATION_S):
                return
        self._lease = self._write(lease, self._identity)
        self._trusted_until = asked + TRUSTED_S
        if not self.term:
            self._terms += 1
            self.term = self._terms

    def _write(self, lease: Json | None, holder: str) -> Json:
        now = moment(time.time()).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = {"holderIdentity": holder, "leaseDurationSeconds": DURATION_S, "renewTime": now}
        if lease:
            return self._kube.replace(LEASES.path(self._namespace, LEASE), lease | {"spec": spec}, CONNECT_S)
        return self._kube.create(LEASES.path(self._namespace), {"metadata": {"name": LEASE}, "spec": spec})
