"""Probing one API server through the queue, and judging from that and its watches whether we can see it."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from clusters.errors import ApiError, Unreachable
from machines.freeze import BLIP_S, FRESH_S, Outage
from machines.values import NEVER
from workflows.edge import Edge, Subscription
from workflows.store import ProbeResult
from workflows.tables import Table
from workflows.timers import Timers

MANAGEMENT = "management"
BUNDLE = 50
_PROBE = "probe_api_server"
_PAUSE_S = 3.0
_AFTER_FAILURE_S = 1.0
_RESEND_S = 4.5
STARTING = Outage("NoFreshView", "the first probe or list has not finished")


class Link:
    """One probe is under way at a time, so a server that hangs ties up one thread of one worker."""

    def __init__(
        self,
        edge: Edge,
        timers: Timers,
        cluster: str,
        policy: Callable[[], tuple[str, str]],
        changed: Callable[[], None],
    ) -> None:
        """`policy` gives the namespace and name of one that reaches the cluster."""
        self._edge, self._timers, self._cluster, self._policy, self._changed = edge, timers, cluster, policy, changed
        self.began, self._error = edge.now(), ""
        self._sent = self._answers = self._answered_at = 0.0
        self._failing_since: float | None = None
        self._send()
        timers.set((self, "stale"), self.began + FRESH_S, changed)

    def close(self) -> None:
        for name in ("send", "stale"):
            self._timers.set((self, name), NEVER, self._send)

    def take(self, result: ProbeResult, feeds: Iterable[tuple[Table[Any], Subscription]]) -> None:
        """`feeds` watch the same server. Once it answers, those that gave up on it need not wait out their pause."""
        now = self._edge.now()
        if not max(self._answers, self.began - 1, now - FRESH_S) < result.sent <= self._sent:
            return
        for table, feed in feeds:
            throttled = isinstance(table.trouble, ApiError) and table.trouble.code == 429
            if table.trouble and not (result.error or throttled):
                feed.nudge()
        before = self.outage(now)
        self._failing_since = (self._failing_since or result.sent) if result.error else None
        brief = self._answered_at and not self._error and now < (self._failing_since or now) + BLIP_S
        self._answers, self._answered_at, self._error = result.sent, now, "" if brief else result.error
        # On whole seconds, so that many clusters' probes can be bundled.
        due = now + _AFTER_FAILURE_S if result.error else math.ceil(now + _PAUSE_S)
        self._timers.set((self, "send"), due, self._send)
        self._timers.set((self, "stale"), now + FRESH_S, self._changed)
        if before != self.outage(now):
            self._changed()

    def outage(self, now: float) -> Outage | None:
        if now >= max(self._answered_at, self.began) + FRESH_S:
            return Outage("NoFreshView", f"no probe result for {FRESH_S:g}s; Redis or the workers are down")
        if self._error:
            return Outage("APIServerUnreachable", self._error)
        return None if self._answered_at else STARTING

    def _send(self) -> None:
        self._sent = self._edge.now()
        self._edge.send(_PROBE, *self._policy(), self._cluster, self._sent)
        self._timers.set((self, "send"), self._sent + _RESEND_S, self._send)


def bundled(tasks: Iterable[tuple[str, Sequence[object]]]) -> Iterator[tuple[str, Sequence[object]]]:
    """The same tasks, with the probes in bundles, since a task costs more than a probe does."""
    probes = []
    for task, args in tasks:
        if task == _PROBE:
            probes.append(args)
        else:
            yield task, args
    for start in range(0, len(probes), BUNDLE):
        yield "probe_api_servers", probes[start : start + BUNDLE]


def blindness(links: Iterable[Link | None], tables: Iterable[Table[Any]], now: float) -> Outage | None:
    """The most telling reason why we have no fresh view."""
    found = [link.outage(now) for link in links if link]
    for table in tables:
        if isinstance(table.trouble, Unreachable):
            found.append(Outage("APIServerUnreachable", str(table.trouble)))
        elif table.trouble:
            found.append(Outage("NoFreshView", f"a watch has not caught up: {table.trouble}"))
        elif not table.listed:
            found.append(STARTING)
    return min(filter(None, found), key=lambda outage: (outage is STARTING, outage.reason), default=None)
