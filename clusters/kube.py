"""One Kubernetes API server, spoken to in plain JSON. Every request has a deadline, and none is retried here."""

import ssl
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal, NamedTuple
from urllib.parse import quote, urlencode

import urllib3
from kubernetes.client import Configuration
from kubernetes.client.rest import RESTClientObject
from pydantic_core import from_json, to_json

from clusters.errors import ApiError, ClusterError, Unreachable
from machines.values import API_VERSION, Json

FIELD_MANAGER = "nodemend"
CONNECT_S = 3.0
REQUEST_S = 10.0
LIST_S = 60.0
PAGE = 500
CONNECTIONS = 64
# A server that answered this recently is only slow, and opening every connection anew would make it slower.
_ALIVE_S = 2.0

Query = Mapping[str, str | int]
PatchForm = Literal["merge", "json", "strategic-merge"]

_deadline: ContextVar[float | None] = ContextVar("deadline", default=None)


@contextmanager
def within(seconds: float) -> Iterator[None]:
    """This thread's requests end by then. The server is told, or one in its queue could take effect much later."""
    token = _deadline.set(time.monotonic() + seconds)
    try:
        yield
    finally:
        _deadline.reset(token)


class Resource(NamedTuple):
    api_version: str
    plural: str

    def path(self, namespace: str = "", name: str = "", subresource: str = "") -> str:
        root = "/api/v1" if self.api_version == "v1" else f"/apis/{self.api_version}"
        parts = ("namespaces" if namespace else "", namespace, self.plural, name, subresource)
        return "/".join([root, *(quote(part, safe="") for part in parts if part)])


class Kind(NamedTuple):
    """A resource that a server may serve in one of several versions, the preferred one first, or not at all."""

    group: str
    plural: str
    versions: tuple[str, ...]


NODES = Resource("v1", "nodes")
PODS = Resource("v1", "pods")
SECRETS = Resource("v1", "secrets")
CONFIG_MAPS = Resource("v1", "configmaps")
EVENTS = Resource("v1", "events")
LEASES = Resource("coordination.k8s.io/v1", "leases")
POLICIES = Resource(API_VERSION, "healthpolicies")
REMEDIATIONS = Resource(API_VERSION, "remediations")


class Kube:
    manager = FIELD_MANAGER
    """The name under which the server records who wrote each field."""

    def __init__(self, configuration: Configuration, tls: ssl.SSLContext | None = None) -> None:
        configuration.connection_pool_maxsize = CONNECTIONS
        self.configuration, self.host, self._tls = configuration, configuration.host.rstrip("/"), tls
        self._pool = RESTClientObject(configuration).pool_manager
        self._answered_at = 0.0
        if tls:
            self._pool.connection_pool_kw["ssl_context"] = tls

    def call(
        self,
        method: str,
        path: str,
        body: object = None,
        query: Query | None = None,
        *,
        form: PatchForm | None = None,
        timeout: float = REQUEST_S,
    ) -> Json:
        if (left := self._time_left()) is not None:
            timeout = min(timeout, left)
            query = {**(query or {}), "timeout": f"{timeout:.2f}s"}
        with self._answered():
            data = self._send(method, path, body, query, form, timeout, preload=True).data
        try:
            return dict(from_json(data))
        except (ValueError, TypeError):
            raise ClusterError(f"{self.host} did not answer as a Kubernetes API server") from None

    def _time_left(self) -> float | None:
        """Under `within`; else None."""
        deadline = _deadline.get()
        if deadline is not None and deadline - time.monotonic() < 0.01:
            raise ClusterError(f"no time was left for a request to {self.host}")
        return None if deadline is None else deadline - time.monotonic()

    def watch(
        self, path: str, query: Query, timeout: float, opened: Callable[[], object] = lambda: None
    ) -> Iterator[Json]:
        """Events until the server ends the stream. Silence for `timeout` seconds is an outage."""
        with self._answered():
            reply = self._send("GET", path, None, {**query, "watch": "true"}, None, timeout, preload=False)
            try:
                opened()
                rest = b""
                for chunk in reply.stream(None):
                    *lines, rest = (rest + chunk).split(b"\n")
                    yield from map(from_json, lines)
            finally:
                reply.close()
                reply.release_conn()

    def get(self, path: str, timeout: float = REQUEST_S) -> Json:
        return self.call("GET", path, timeout=timeout)

    def find(self, path: str, timeout: float = REQUEST_S) -> Json | None:
        """The object, or None if the API server itself says that there is none. A proxy's 404 is an error."""
        try:
            return self.get(path, timeout)
        except ApiError as error:
            if error.code == 404 and error.status.get("details", {}).get("name"):
                return None
            raise

    def pages(self, path: str, query: Query | None = None, timeout: float = LIST_S) -> Iterator[Json]:
        query = {**(query or {}), "limit": PAGE}
        while True:
            page = self.call("GET", path, query=query, timeout=timeout)
            yield page
            if not (token := page["metadata"].get("continue")):
                return
            query = {**query, "continue": token}

    def each(self, path: str, query: Query | None = None, timeout: float = REQUEST_S) -> Iterator[Json]:
        for page in self.pages(path, query, timeout):
            yield from page["items"] or ()

    def items(self, path: str, query: Query | None = None) -> list[Json]:
        return list(self.each(path, query))

    def glance(self, path: str) -> Iterable[Json]:
        """To show, never to decide on: a list of several pages comes from the watch cache, which trails etcd a little.

        The first page is always asked of etcd, so a server that has lost it fails instead of showing the past.
        """
        first = next(self.pages(path, timeout=REQUEST_S))
        if first["metadata"].get("continue"):
            return self.each(path, {"resourceVersion": "0"}, LIST_S)
        return first["items"] or ()

    def create(self, path: str, body: Json) -> Json:
        return self.call("POST", path, body, {"fieldManager": self.manager})

    def replace(self, path: str, body: Json, timeout: float = REQUEST_S) -> Json:
        return self.call("PUT", path, body, {"fieldManager": self.manager}, timeout=timeout)

    def patch(self, path: str, body: Json | list[Json], form: PatchForm = "merge") -> Json:
        return self.call("PATCH", path, body, {"fieldManager": self.manager}, form=form)

    def delete(self, path: str, uid: str, version: str = "") -> None:
        """Delete exactly that object. One that is already gone is no error."""
        preconditions = {"uid": uid} | ({"resourceVersion": version} if version else {})
        try:
            self.call("DELETE", path, {"preconditions": preconditions})
        except ApiError as error:
            if error.code != 404 or not error.status.get("details", {}).get("name"):
                raise

    def served(self, api_version: str) -> list[Json]:
        """What discovery lists for a group and version."""
        try:
            return list(self.get(Resource(api_version, "").path(), CONNECT_S).get("resources") or ())
        except ApiError as error:
            if error.code == 404:
                return []
            raise

    def resolve(self, kind: Kind) -> Resource | None:
        for version in kind.versions:
            api_version = f"{kind.group}/{version}".lstrip("/")
            if any(entry["name"] == kind.plural for entry in self.served(api_version)):
                return Resource(api_version, kind.plural)
        return None

    def headers(self) -> dict[str, str]:
        token = self.configuration.get_api_key_with_prefix("BearerToken", alias="authorization")
        return {"User-Agent": FIELD_MANAGER} | ({"Authorization": token} if token else {})

    def tls(self) -> ssl.SSLContext:
        """For connections that the pool does not make."""
        if self._tls:
            return self._tls
        context = ssl.create_default_context(cafile=self.configuration.ssl_ca_cert)
        if self.configuration.cert_file:
            context.load_cert_chain(self.configuration.cert_file, self.configuration.key_file)
        return context

    def _send(
        self,
        method: str,
        path: str,
        body: object,
        query: Query | None,
        form: PatchForm | None,
        timeout: float,
        *,
        preload: bool,
    ) -> Any:
        content = f"application/{form}-patch+json" if form else "application/json"
        reply = self._pool.urlopen(
            method,
            self.host + path + (f"?{urlencode(query)}" if query else ""),
            body=None if body is None else to_json(body),
            headers=self.headers() | {"Content-Type": content, "Accept": "application/json"},
            timeout=urllib3.Timeout(connect=min(CONNECT_S, timeout), read=timeout),
            retries=False,
            redirect=False,
            preload_content=preload,
        )
        self._answered_at = time.monotonic()
        if reply.status >= 300:
            wait = reply.headers.get("Retry-After", "")
            raise ApiError(reply.status, _status(reply.data), float(wait) if wait.isdecimal() else 0)
        return reply

    @contextmanager
    def _answered(self) -> Iterator[None]:
        try:
            yield
        except urllib3.exceptions.HTTPError as error:
            if time.monotonic() - self._answered_at > _ALIVE_S:
                self._pool.clear()  # the idle connections have probably gone the same way
            raise Unreachable(f"cannot reach the API server at {self.host}: {_cause(error)}") from error


def _status(data: bytes) -> Json:
    try:
        return dict(from_json(data))
    except (ValueError, TypeError):
        return {}


def _cause(error: BaseException) -> str:
    while deeper := error.__cause__ or error.__context__:
        error = deeper
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
