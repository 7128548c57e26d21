"""The watcher's timers: one heap, and at most one timer for each key."""

import heapq
import itertools
from collections.abc import Callable, Hashable

from machines.values import NEVER


class Timers:
    def __init__(self) -> None:
        self._due: dict[Hashable, tuple[float, Callable[[], object]]] = {}
        self._heap: list[tuple[float, int, Hashable]] = []
        self._serial = itertools.count()

    def set(self, key: Hashable, at: float, action: Callable[[], object]) -> None:
        """Replaces the key's timer. NEVER cancels it."""
        earlier = self._due.pop(key, None)
        if at == NEVER:
            return
        self._due[key] = (at, action)
        if not earlier or earlier[0] != at:
            heapq.heappush(self._heap, (at, next(self._serial), key))
        if len(self._heap) > 2 * len(self._due) + 1024:  # replaced timers stay in the heap until then
            self._heap = sorted((at, next(self._serial), key) for key, (at, _) in self._due.items())

    def fire(self, now: float) -> None:
        while self.next <= now:
            self._due.pop(heapq.heappop(self._heap)[2])[1]()

    @property
    def next(self) -> float:
        while self._heap:
            at, _, key = self._heap[0]
            if key in self._due and self._due[key][0] == at:
                return at
            heapq.heappop(self._heap)
        return NEVER
