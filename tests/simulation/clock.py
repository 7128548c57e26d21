"""Virtual time, and threads that can be stalled or killed wherever they wait."""

import heapq
import itertools
import random
from contextlib import contextmanager, suppress

from greenlet import GreenletExit, getcurrent, greenlet

EPOCH = 1_800_000_000.0

_idle = []
"""Greenlets between two threads. A new one maps memory for its stack, which costs more than most requests."""


class Process:
    def __init__(self, name):
        self.name, self.alive, self.stalled_until, self.skew = name, True, 0.0, 0.0


class Thread:
    """One task of a worker, or one request of a watcher."""

    def __init__(self, process, now, step, repair, namespace, queued):
        self.process, self.began, self.step, self.repair = process, now, step, repair
        self.namespace, self.by_hand, self.queued = namespace, queued is None, queued or 0.0
        """`queued` is how long its task waited in the queue."""
        self.sent = now
        """When it let its latest request go."""
        self.measured = False
        """etcd has given it a list of members."""


def _carry(run):
    """Runs one thread after another, and says True at the end of each."""
    while True:
        with suppress(GreenletExit):
            run()
        run = None
        run = getcurrent().parent.switch(True)


class Clock:
    def __init__(self, seed):
        self.now, self.random, self.log = 0.0, random.Random(seed), []
        self.threads = {}
        """Each with its greenlet."""
        self.thread = None
        """The thread of nodemend's that is running; None while the world moves."""
        self._heap, self._serial, self._loop = [], itertools.count(), getcurrent()

    def say(self, text):
        self.log.append((self.now, text))

    def after(self, delay, action, *args):
        heapq.heappush(self._heap, (self.now + delay, next(self._serial), action, args))

    def tick(self):
        self.now, _, action, args = heapq.heappop(self._heap)
        action(*args)

    @contextmanager
    def as_world(self):
        """What happens inside is not the doing of the thread that it interrupts, which it yields."""
        thread, self.thread = self.thread, None
        yield thread
        self.thread = thread

    def spawn(self, process, run, step="", repair="", namespace="", queued=0.0):
        """`queued` is None for a task that was sent by hand."""
        thread = Thread(process, self.now, step, repair, namespace, queued)
        self.threads[thread] = _idle.pop() if _idle else greenlet(_carry)
        self._resume(thread, run)

    def sleep(self, delay):
        self.after(delay, self._resume, self.thread)
        self._loop.switch()

    def close(self):
        while self.threads:  # one may wait again on its way out
            thread, carrier = next(iter(self.threads.items()))
            self._enter(thread, carrier.throw)

    def _resume(self, thread, run=None):
        if not thread.process.alive:
            self._enter(thread, self.threads[thread].throw)
        elif thread.process.stalled_until > self.now:
            self.after(thread.process.stalled_until - self.now + 1e-9, self._resume, thread, run)
        else:
            self._enter(thread, self.threads[thread].switch, run)

    def _enter(self, thread, switch, *args):
        self.thread = thread
        ended = switch(*args)
        self.thread = None
        if ended and not (carrier := self.threads.pop(thread)).dead:
            _idle.append(carrier)
