"""Running the watcher for real: its one thread, and the threads that do its I/O."""

import queue
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import TypeVar

import structlog

from clusters.connections import Connections
from clusters.errors import ClusterError
from clusters.feed import Feed, News
from clusters.kube import Kube
from clusters.target import Source
from machines.freeze import FRESH_S
from machines.policy import ClusterRef
from workflows import metrics, store
from workflows.leadership import Leadership
from workflows.link import bundled
from workflows.settings import Settings
from workflows.store import Entry, Store
from workflows.watcher import Watcher

T = TypeVar("T")
Send = Callable[[str, Sequence[object], float | None], None]

# Threads are made on demand. Each API server has its own limit, so this only has to be more than hung ones can hold.
_THREADS = 2048
_BATCH = 2000
_SAVE_PERIOD_S = 0.1
_STALLED_S = 60.0

log = structlog.get_logger()


class Runtime:
    def __init__(
        self, connections: Connections, records: Store, send: Send, settings: Settings, namespace: str
    ) -> None:
        self.connections, self.records, self._send = connections, records, send
        self._settings, self._namespace = settings, namespace
        self.inbox: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self.outgoing: queue.SimpleQueue[tuple[float, str, Sequence[object]]] = queue.SimpleQueue()
        self.unsaved: queue.SimpleQueue[tuple[tuple[str, str], bytes | None]] = queue.SimpleQueue()
        self.pool = ThreadPoolExecutor(_THREADS, "request")
        self.leadership = Leadership(connections.management, namespace, self.wake)
        self.epoch = time.time() - time.monotonic()
        self._watcher: Watcher | None = None
        self._ticked = time.monotonic()
        self._stop = threading.Event()

    def wake(self) -> None:
        self.inbox.put(lambda: None)

    def stop(self) -> None:
        self._stop.set()
        self.wake()

    def stalled(self) -> str:
        idle = time.monotonic() - self._ticked
        return f"the watcher has not run for {idle:.0f}s" if idle > _STALLED_S else ""

    def unready(self) -> str:
        """A standby is ready. The leader is not while its probes go unanswered."""
        watcher = self._watcher
        outage = watcher.management.link.outage(self.epoch + time.monotonic()) if watcher else None
        return self.stalled() or (outage.message if outage else "")

    def run(self) -> None:
        helpers = [threading.Thread(target=job, daemon=True) for job in (self._save, self._publish, self._listen)]
        for helper in helpers:
            helper.start()
        edge: _Term | None = None
        try:
            while not self._stop.is_set() and all(helper.is_alive() for helper in helpers):
                self._ticked = time.monotonic()
                if self.leadership.term != (edge.term if edge else 0):
                    edge = self._change_term(edge)
                due = self._watcher.settle() - self.epoch if self._watcher else self._ticked + 1
                with suppress(queue.Empty):
                    self.inbox.get(timeout=min(max(due - time.monotonic(), 0), 1))()
                    for _ in range(_BATCH):
                        self.inbox.get_nowait()()
        finally:
            self._stop.set()
            helpers[0].join(2)
            self.leadership.resign()

    def _change_term(self, edge: "_Term | None") -> "_Term | None":
        if edge and self._watcher:
            edge.over = True
            self._watcher.close()
            for gauge in (metrics.MACHINES, metrics.HOLDS, metrics.FROZEN, metrics.RUNNING):
                gauge.clear()
        edge = _Term(self) if self.leadership.term else None
        self._watcher = Watcher(edge, self._settings, self._namespace) if edge else None
        metrics.LEADER.set(bool(edge))
        log.info("this watcher leads" if edge else "this watcher stands by")
        return edge

    def _publish(self) -> None:
        trimmed, sent = 0.0, 0
        while True:
            waiting = [self.outgoing.get(), *(self.outgoing.get() for _ in range(self.outgoing.qsize()))]
            now = time.monotonic()
            with suppress(ClusterError):  # which shows as NoFreshView; the watcher sends again what is still due
                fresh = [entry for entry in waiting if now - entry[0] < FRESH_S]
                steps = [entry for entry in fresh if not entry[1].startswith("probe_")]
                offset = self.records.now() - time.monotonic() if steps else 0.0
                for queued, task, args in steps:
                    self._send(task, args, queued + offset)
                for task, args in bundled((task, args) for _, task, args in fresh if task.startswith("probe_")):
                    self._send(task, args, None)
                    sent += 1
            if now > trimmed + FRESH_S:
                with suppress(ClusterError):
                    self.records.trim(sent)
                trimmed, sent = now, 0

    def _save(self) -> None:
        batch: dict[tuple[str, str], bytes | None] = {}
        while not (self._stop.is_set() and self.unsaved.empty()):
            with suppress(queue.Empty):
                batch.update([self.unsaved.get(timeout=1)])
                self._stop.wait(_SAVE_PERIOD_S)
                while True:
                    batch.update([self.unsaved.get_nowait()])
            with suppress(ClusterError):
                if batch:
                    self.records.save(batch)
                batch = {}

    def _listen(self) -> None:
        after, said = "0", ""
        while True:
            try:
                (after, results), said = self.records.results(after), ""
            except (ClusterError, ValueError) as error:
                if str(error) != said:
                    log.warning("no probe results", cause=(said := str(error)))
                after = "0" if isinstance(error, ClusterError) else "$"
                time.sleep(0.5)
                continue
            if watcher := self._watcher:
                for result in results:
                    self.inbox.put(partial(watcher.probed, result))


class _Term:
    """The Edge of one watcher. When its Lease is lost, whatever is still on its way to it is dropped."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self.connections = runtime, runtime.connections
        self.term, self.over = runtime.leadership.term, False

    def now(self) -> float:
        return self._runtime.epoch + time.monotonic()

    def leading(self) -> bool:
        leadership = self._runtime.leadership
        return leadership.term == self.term and leadership.leading()

    def watch(
        self, source: Source, cluster: ClusterRef | None, namespace: str, deliver: Callable[[News], None]
    ) -> Feed:
        def connect(suspect: bool) -> Kube:
            return self.connections.workload(cluster, suspect) if cluster else self.connections.management

        return Feed(source, namespace, connect, partial(self._post, deliver))

    def run(self, job: Callable[[], T], done: Callable[[T | ClusterError], None]) -> None:
        def work() -> None:
            result: T | ClusterError
            try:
                result = job() if self.leading() else ClusterError("this watcher no longer leads")
            except ClusterError as error:
                result = error
            except Exception as error:
                self.fault("a request")
                result = ClusterError(repr(error))
            self._post(done, result)

        self._runtime.pool.submit(work)

    def send(self, task: str, *args: object) -> None:
        self._runtime.outgoing.put((time.monotonic(), task, args))

    def load(self, cluster: str, done: Callable[[dict[str, Entry]], None]) -> None:
        self.run(
            partial(self._runtime.records.load, cluster), lambda found: done(found if isinstance(found, dict) else {})
        )

    def save(self, cluster: str, field: str, entry: Entry | None) -> None:
        if self.leading():
            self._runtime.unsaved.put(((cluster, field), store.encode(entry) if entry else None))

    def fault(self, where: str) -> None:
        metrics.FAULTS.inc()
        log.exception("a fault in nodemend; please report it", where=where)

    def _post(self, callback: Callable[[T], None], value: T) -> None:
        self._runtime.inbox.put(lambda: None if self.over else callback(value))
