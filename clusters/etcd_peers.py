"""Which peers an etcd member has lost, from /metrics on its client port. A page that cannot be read proves nothing.

etcd's own refusal to admit a member while a voter is down rests on the state that `etcd_network_active_peers` shows.
"""

import gzip
import http.client
import socket
import ssl
import tempfile
import threading
import time
import zlib
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, suppress

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from clusters.credentials import Credentials

PAGE_LIMIT = 4 * 1024 * 1024  # an idle member's page has 150 KB
_PARSE_LIMIT = 64 * 1024
_ACTIVE = "etcd_network_active_peers"
_PROBES = "etcd_network_peer_round_trip_time_seconds_count"
_PROBE_SECONDS = "etcd_network_peer_round_trip_time_seconds_sum"

Dial = Callable[[str], AbstractContextManager[tuple[socket.socket, str]]]
"""From a route to a socket that is connected to its client port, and the name that the certificate must have."""


class PeerMetrics(AbstractContextManager["PeerMetrics"]):
    """The pages of one survey. Each is read once, in the background, and within `timeout` of its request."""

    def __init__(self, dial: Dial, credentials: Credentials, timeout: float) -> None:
        self._dial, self._credentials, self._timeout = dial, credentials, timeout
        self._pool = ThreadPoolExecutor(16, "etcd-metrics")
        self._pages: dict[str, tuple[Future[list[Sample]], float]] = {}

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)  # a read that nobody waits for ends at its deadline

    def request(self, routes: Iterable[str]) -> None:
        deadline = time.monotonic() + self._timeout
        for route in set(routes) - self._pages.keys():
            self._pages[route] = self._pool.submit(self._read, route, deadline), deadline

    def lost_by(self, members: dict[str, str]) -> dict[str, set[str]]:
        """For each member, given by its id with its route, the ids of the peers that it shows down."""
        self.request(members.values())
        return {member: lost_peers(self._samples(route), member) for member, route in members.items()}

    def _samples(self, route: str) -> list[Sample]:
        page, deadline = self._pages[route]
        try:
            return page.result(max(deadline - time.monotonic(), 0))
        except (OSError, EOFError, ValueError, zlib.error, http.client.HTTPException):
            return []

    def _read(self, route: str, deadline: float) -> list[Sample]:
        with self._dial(route) as (plain, name), plain.dup() as handle:
            # A socket's timeout is per read, so it would let a slow reply go on for ever.
            timer = threading.Timer(deadline - time.monotonic(), _cut, [handle])
            timer.start()
            try:
                with _tls(self._credentials).wrap_socket(plain, server_hostname=name) as secure:
                    return peer_samples(_download(secure, name))
            finally:
                timer.cancel()


def peer_samples(page: bytes) -> list[Sample]:
    """Parsing the whole page would take longer than the rest of the survey, so only the lines on peers are parsed."""
    wanted = tuple(f"{name}{{" for name in (_ACTIVE, _PROBES, _PROBE_SECONDS))
    text = "\n".join(line for line in page.decode().splitlines() if line.startswith(wanted))
    if len(text) > _PARSE_LIMIT:
        raise ValueError("the page lists too many peers")
    try:
        return [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    except Exception:  # the parser has no error of its own, and raises several of Python's
        raise ValueError("the page is malformed") from None


def lost_peers(samples: list[Sample], member: str) -> set[str]:
    def by_peer(name: str, label: str) -> dict[str, float]:
        return {s.labels[label]: s.value for s in samples if s.name == name and label in s.labels}

    # Behind a load balancer the page may be another member's.
    if {sample.labels.get("Local") for sample in samples if sample.name == _ACTIVE} != {member}:
        return set()
    active, probes, seconds = by_peer(_ACTIVE, "Remote"), by_peer(_PROBES, "To"), by_peer(_PROBE_SECONDS, "To")
    # The gauge appears with the first connection, so a member that started after its peer died has none for it.
    # From 5 s after its start it counts its probes of that peer, and they add up to no time, since none came back.
    never_seen = {peer for peer, count in probes.items() if peer not in active and count > 0 and seconds.get(peer) == 0}
    return {peer for peer, connections in active.items() if connections == 0} | never_seen


def _download(secure: ssl.SSLSocket, name: str) -> bytes:
    with closing(http.client.HTTPConnection(name, 443)) as connection:
        connection.sock = secure
        connection.request("GET", "/metrics", headers={"Accept-Encoding": "gzip"})
        with connection.getresponse() as reply:
            if reply.status != 200:
                raise ValueError(f"it answered HTTP {reply.status}")
            body = gzip.GzipFile(fileobj=reply) if reply.getheader("Content-Encoding") == "gzip" else reply
            page = body.read(PAGE_LIMIT + 1)
    if len(page) > PAGE_LIMIT or reply.length:
        raise ValueError("the page is too long, or was cut short")
    return page


def _tls(credentials: Credentials) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # the CA may be an intermediate
    context.load_verify_locations(cadata=credentials.ca.decode())
    with tempfile.NamedTemporaryFile() as chain:  # OpenSSL reads keys from files only
        chain.write(credentials.certificate + b"\n" + credentials.key)
        chain.flush()
        context.load_cert_chain(chain.name, password="")
    return context


def _cut(handle: socket.socket) -> None:
    with suppress(OSError):
        handle.shutdown(socket.SHUT_RDWR)
