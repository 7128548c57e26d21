"""Requests to one API server: bounded in flight, one at a time for each object, the urgent ones first."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple, TypeVar

import structlog

from clusters.errors import ApiError, ClusterError
from workflows import metrics
from workflows.edge import Edge
from workflows.timers import Timers

T = TypeVar("T")

log = structlog.get_logger()


class Priority(IntEnum):
    FAILURE = 0
    VERDICT = 1
    ROUTINE = 2
    EVENT = 3


# The last two wait for this much quiet, so that they do not slow the next failure of a storm; but not for ever.
_QUIET_S = 0.15
_PATIENCE_S = {Priority.ROUTINE: 5.0, Priority.EVENT: 30.0}
_ROUTINE_IN_FLIGHT = 4
_ROUTINE_BACKLOG = 20_000


class _Request(NamedTuple):
    job: Callable[[], Any]
    done: Callable[[Any], object]
    again: Callable[[], object] | None
    since: float


class Outbox:
    def __init__(self, edge: Edge, timers: Timers, limit: int) -> None:
        self._edge, self._timers, self._limit = edge, timers, limit
        self._queues = {priority: OrderedDict[Hashable, _Request]() for priority in Priority}
        self._flying: dict[Hashable, Priority] = {}
        self._resting: set[Hashable] = set()
        self._turned_away: dict[Hashable, Callable[[], object]] = {}
        self._failures: dict[Hashable, int] = {}
        self._throttled_until = self._busy_at = 0.0

    def want(
        self,
        key: Hashable,
        priority: Priority,
        job: Callable[[], T],
        done: Callable[[T], object],
        again: Callable[[], object] | None,
    ) -> None:
        """Replaces what was queued for `key`. Nothing is retried: `again` is called for a new decision instead."""
        if key in self._flying or key in self._resting:
            if again:  # whoever made the earlier request may be gone by the time it ends
                self._turned_away[key] = again
            return
        for queue in self._queues.values():
            if queue is not self._queues[priority]:
                queue.pop(key, None)
        queue = self._queues[priority]
        if again or len(queue) < _ROUTINE_BACKLOG:
            queue[key] = _Request(job, done, again, queue[key].since if key in queue else self._edge.now())

    def cancel(self, key: Hashable) -> None:
        self._failures.pop(key, None)
        for queue in self._queues.values():
            queue.pop(key, None)

    def pending(self, key: Hashable) -> bool:
        return key in self._flying or any(key in queue for queue in self._queues.values())

    @property
    def idle(self) -> bool:
        return not (self._flying or self._resting or any(self._queues.values()))

    def flush(self, now: float) -> None:
        if not any(self._queues.values()) or now < self._throttled_until or not self._edge.leading():
            return
        for priority, queue in self._queues.items():
            while queue and len(self._flying) < self._limit and self._may_go(priority, now):
                key, request = queue.popitem(last=False)
                self._flying[key] = priority
                self._edge.run(request.job, partial(self._finished, key, request))

    def _may_go(self, priority: Priority, now: float) -> bool:
        if priority < Priority.ROUTINE:
            return True
        if (routine := sum(flying >= Priority.ROUTINE for flying in self._flying.values())) >= _ROUTINE_IN_FLIGHT:
            return False
        if routine < len(self._flying):
            self._busy_at = now
        oldest = next(iter(self._queues[priority].values()))
        if now < (due := min(self._busy_at + _QUIET_S, oldest.since + _PATIENCE_S[priority])):
            self._timers.set((self, priority), due, lambda: self.flush(self._edge.now()))
        return now >= due

    def _finished(self, key: Hashable, request: _Request, result: object) -> None:
        now = self._edge.now()
        if self._flying.pop(key) < Priority.ROUTINE:
            self._busy_at = now
        if isinstance(result, ClusterError):
            self._failed(key, request, result, now)
        else:
            metrics.REQUESTS.labels("ok").inc()
            self._failures.pop(key, None)
            request.done(result)
            if request.again:
                self._turned_away.pop(key, request.again)()
        self._timers.set((self, "room"), now, lambda: self.flush(self._edge.now()))

    def _failed(self, key: Hashable, request: _Request, error: ClusterError, now: float) -> None:
        code = error.code if isinstance(error, ApiError) else 0
        # The object changed under us, or is gone. The watch is about to say how.
        stale = code in (404, 409, 422)
        metrics.REQUESTS.labels("stale" if stale else "throttled" if code == 429 else "failed").inc()
        # A rate limit on Events alone names no wait, and must not hold up the verdicts.
        if isinstance(error, ApiError) and code == 429 and (error.retry_after or request.again):
            self._throttled_until = now + (error.retry_after or 1)
            self._timers.set((self, "throttle"), self._throttled_until, lambda: self.flush(self._edge.now()))
        if not (again := request.again):
            return
        self._failures[key] = failures = self._failures.get(key, 0) + 1
        if failures == (8 if stale else 1) and code != 429:
            log.warning("a request failed and will be tried again", cause=str(error))

        def wake() -> None:
            self._resting.discard(key)
            self._turned_away.pop(key, again)()

        self._resting.add(key)
        self._timers.set((self, key), now + min((0.01 if stale else 0.25) * 2 ** min(failures, 12), 10.0), wake)
