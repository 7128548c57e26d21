"""List, then watch, one kind of object, for as long as it is wanted."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import structlog

from clusters.errors import ApiError, ClusterError, Unreachable
from clusters.kube import Kube, Resource, within
from clusters.target import Source
from machines.freeze import BLIP_S
from machines.snapshots import Snapshot
from machines.values import Json

# The server ends each watch after WATCH_S, so a connection that stays silent for SILENCE_S has hung.
WATCH_S = 6
SILENCE_S = 9.0
REDISCOVER_S = 60.0
ABSENT_POLL_S = 30.0
# An API server that is starting may deny a CRD for a moment. That must not look as if all its objects were gone.
VANISH_S = 20.0
_LONGEST_PAUSE_S = 10.0

log = structlog.get_logger()


class Listed(NamedTuple):
    """Everything there is. A list that fails halfway is never delivered."""

    items: list[Snapshot]
    version: str
    served: bool = True
    server: str = ""


class Changed(NamedTuple):
    item: Snapshot
    deleted: bool = False


class Lost(NamedTuple):
    """The view is stale until the next Listed or Resumed."""

    error: ClusterError


class Resumed:
    """A watch went on from where it was lost, and has run to its end."""


News = Listed | Changed | Lost | Resumed


class Feed:
    def __init__(
        self, source: Source, namespace: str, connect: Callable[[bool], Kube], deliver: Callable[[News], None]
    ):
        """`connect` is told whether the last attempt failed, so that it can look for new credentials."""
        self._source, self._namespace, self._connect, self._listener = source, namespace, connect, deliver
        self._closed, self._nudged = False, threading.Event()
        self._served_at = -VANISH_S
        self._version = ""
        self._selected = {"labelSelector": source.selector} if source.selector else {}
        self._cut_at: float | None = None
        """When the connection failed, until the next watch has opened."""
        threading.Thread(target=self._run, name=f"feed-{source.kind.plural}", daemon=True).start()

    def close(self) -> None:
        self._closed = True
        self.nudge()

    def nudge(self) -> None:
        """Cut short a wait before the next attempt."""
        self._nudged.set()

    def _deliver(self, news: News) -> None:
        if not self._closed:
            self._listener(news)

    def _run(self) -> None:
        failed, pause = False, 0.0
        while not self._closed:
            began = time.monotonic()
            try:
                pause, failed = self._follow(self._connect(failed)), False
            except ClusterError as error:
                self._deliver(Lost(error))
                # Whoever sees the server return nudges us, so a long pause does not delay the thaw.
                again = failed and self._served_at < began
                pause, failed = (
                    max(min(2 * pause, _LONGEST_PAUSE_S) if again else 0.5, getattr(error, "retry_after", 0)),
                    True,
                )
            except Exception as error:  # an answer that no API server gives
                self._deliver(Lost(ClusterError(f"cannot read {self._source.kind.plural}: {type(error).__name__}")))
                pause, failed = 5.0, True
            self._pause(pause)

    def _pause(self, seconds: float) -> None:
        self._nudged.wait(seconds)
        self._nudged.clear()

    def _follow(self, kube: Kube) -> float:
        """Returns how long to wait before starting over."""
        kind = self._source.kind
        # Discovery has a short deadline, so a hung server is noticed before the list with its long one.
        if not (resource := kube.resolve(kind)):
            # Every API server has the core kinds, so whoever denies them is a proxy in its way.
            if not kind.group or time.monotonic() - self._served_at < VANISH_S:
                raise ClusterError(f"{kube.host} does not serve {kind.plural}")
            self._deliver(Listed([], "0", served=False))
            return ABSENT_POLL_S
        self._list(kube, resource)
        heard = discovered = time.monotonic()
        lost = False
        while not self._closed:
            self._served_at = began = time.monotonic()
            try:
                if began - discovered > REDISCOVER_S:
                    discovered = began
                    if kind.group and kube.resolve(kind) != resource:
                        break
                host, kube = kube.host, self._connect(False)
                if kube.host != host:  # versions mean nothing on another server
                    break
                self._watch(kube, resource)
                heard = time.monotonic()
                if lost:
                    self._deliver(Resumed())
                lost = False
            except Unreachable:
                if not self._brief_cut(began):
                    raise
            except ApiError as error:
                patience = heard + SILENCE_S - time.monotonic()
                if error.code == 410:  # routine after a server's restart, and no outage if a list is quick
                    with within(patience):
                        heard = time.monotonic()
                        self._list(kube, resource)
                elif error.code == 429:  # a list would only add to the server's load
                    if lost := lost or (error.retry_after or 1) > patience:
                        self._deliver(Lost(error))
                    self._pause(error.retry_after or 1)
                else:
                    raise
            finally:
                self._served_at = time.monotonic()
            time.sleep(max(0.0, began + 0.2 - time.monotonic()))
        return 0.0

    def _brief_cut(self, began: float) -> bool:
        """Whether the watch may go on where it failed. One that failed by silence has been stale for too long."""
        now = time.monotonic()
        self._cut_at = self._cut_at or now
        return now - began < SILENCE_S and now - self._cut_at < BLIP_S

    def _list(self, kube: Kube, resource: Resource) -> None:
        items: list[Snapshot] = []
        for page in kube.pages(resource.path(self._namespace), self._selected):
            items += self._read(page.pop("items") or ())
        self._version, self._cut_at = str(page["metadata"]["resourceVersion"]), None
        self._deliver(Listed(items, self._version, server=kube.host))

    def _watch(self, kube: Kube, resource: Resource) -> None:
        def opened() -> None:
            self._cut_at = None

        query = {"resourceVersion": self._version, "allowWatchBookmarks": "true", "timeoutSeconds": str(WATCH_S)}
        for event in kube.watch(resource.path(self._namespace), query | self._selected, SILENCE_S, opened):
            raw = event["object"]
            if event["type"] == "ERROR":  # 410 Gone comes this way, inside a 200
                raise ApiError(raw.get("code", 500), raw)
            self._version = raw["metadata"]["resourceVersion"]
            if event["type"] != "BOOKMARK":
                for item in self._read([raw]):
                    self._deliver(Changed(item, event["type"] == "DELETED"))

    def _read(self, raws: Iterable[Json]) -> Iterator[Snapshot]:
        for raw in raws:
            try:
                yield self._source.read(raw)
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                name = raw.get("metadata", {}).get("name")
                log.warning("skipped an unreadable object", kind=self._source.kind.plural, name=name, cause=repr(error))
