"""Virtual time, and threads that can be stalled or killed wherever they wait."""

import heapq
import itertools
import random
from contextlib import contextmanager

from greenlet import getcurrent, greenlet

EPOCH = 1_800_000_000.0


class Process:
    def __init__(self, name):
        self.name, self.alive, self.stalled_until, self.skew = name, True, 0.0, 0.0


class Thread(greenlet):
    """One task of a worker, or one request of a watcher."""

    def __init__(self, run, process, now, step, repair):
        super().__init__(run)
        self.process, self.began, self.step, self.repair = process, now, step, repair
        self.sent = now
        """When it let its latest request go."""


class Clock:
    def __init__(self, seed):
        self.now, self.random, self.log = 0.0, random.Random(seed), []
        self.threads, self._interrupted = {}, False
        self._heap, self._serial, self._loop = [], itertools.count(), getcurrent()

    def say(self, text):
        self.log.append((self.now, text))

    def after(self, delay, action, *args):
        heapq.heappush(self._heap, (self.now + delay, next(self._serial), action, args))

    def tick(self):
        self.now, _, action, args = heapq.heappop(self._heap)
        action(*args)

    @property
    def thread(self):
        """The thread of nodemend's that is running; None while the world moves."""
        current = getcurrent()
        return None if current is self._loop or self._interrupted else current

    @contextmanager
    def as_world(self):
        """What happens inside is not the doing of the thread that it interrupts, which it yields."""
        thread, self._interrupted = self.thread, True
        yield thread
        self._interrupted = False

    def spawn(self, process, run, step="", repair=""):
        thread = Thread(run, process, self.now, step, repair)
        self.threads[thread] = None
        self._resume(thread)

    def sleep(self, delay):
        self.after(delay, self._resume, getcurrent())
        self._loop.switch()

    def close(self):
        for thread in self.threads:
            thread.throw()

    def _resume(self, thread):
        if not thread.process.alive:
            thread.throw()
        elif thread.process.stalled_until > self.now:
            self.after(thread.process.stalled_until - self.now + 1e-9, self._resume, thread)
        else:
            thread.switch()
        if thread.dead:
            del self.threads[thread]
