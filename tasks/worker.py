"""A Celery worker in a thread of this process."""

import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from celery.concurrency.base import BasePool, apply_target
from celery.worker import state

from clusters.errors import ClusterError
from tasks import catalog
from tasks.app import PREFIX, app, send
from workflows.reading import Context
from workflows.store import Store

# Made on demand. A bundle of probes holds one until its slowest cluster has answered.
_PROBE_THREADS = 1024
_IDLE_S, _UNREADY_S, _STALLED_S = 5.0, 15.0, 60.0


class SplitPool(BasePool):
    """Probes have threads of their own, so neither slow providers nor hung clusters can keep the other waiting."""

    body_can_be_buffer = True
    signal_safe = False

    def __init__(self, limit: int, **options: Any) -> None:
        super().__init__(limit, **options)
        self._steps = ThreadPoolExecutor(limit, "step")
        self._probes = ThreadPoolExecutor(_PROBE_THREADS, "probe")

    def on_apply(self, target: Any, args: Any, kwargs: Any, **hooks: Any) -> Any:
        executor = self._probes if args[0].startswith(f"{PREFIX}probe_") else self._steps
        return executor.submit(apply_target, target, args, kwargs, hooks["callback"], hooks["accept_callback"])

    def on_stop(self) -> None:
        """Steps under way finish. Those that have not begun are the watcher's to send again."""
        self._probes.shutdown(wait=False, cancel_futures=True)
        self._steps.shutdown(cancel_futures=True)


class Worker:
    def __init__(self, context: Context, store: Store, concurrency: int) -> None:
        self._bench, self._stopwatch = catalog.equip(context, store), context.stopwatch
        self._unanswered_since: float | None = None
        self._stop = threading.Event()
        controller = app.WorkController(
            hostname=f"nodemend-{os.getpid()}@{socket.gethostname()}",
            pool_cls=SplitPool,
            concurrency=concurrency,
            without_mingle=True,
            without_gossip=True,
        )
        self.thread = threading.Thread(target=controller.start, name="worker", daemon=True)
        self.thread.start()
        threading.Thread(target=self._keep_busy, name="heartbeat", daemon=True).start()

    def stop(self, seconds: float) -> None:
        self._stop.set()
        state.should_stop = 0  # type: ignore[assignment]
        self.thread.join(seconds)

    def stalled(self) -> str:
        """Redis takes our tasks, and none reaches us. A Redis that is down is no reason to restart a worker."""
        since = self._unanswered_since
        if not self.thread.is_alive() or (since and self._stopwatch() - since > _STALLED_S):
            return "the worker takes no tasks"
        return ""

    def unready(self) -> str:
        idle = self._stopwatch() - self._bench.last_task
        return self.stalled() or (f"no task has come through Redis for {idle:.0f}s" if idle > _UNREADY_S else "")

    def _keep_busy(self) -> None:
        """Liveness rests on a task's round trip, so an idle worker sends its own."""
        while not self._stop.wait(1):
            since, self._unanswered_since = self._unanswered_since, None
            if self._stopwatch() - self._bench.last_task > _IDLE_S:
                with suppress(ClusterError):
                    send("probe_worker", ())
                    self._unanswered_since = since or self._stopwatch()
