"""Playing one story to its end."""

import logging
import traceback
from collections import Counter
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple

import structlog

from clusters import capi, objects
from tests.simulation.clock import Clock
from tests.simulation.faults import Faults
from tests.simulation.manifests import STARTUP_S
from tests.simulation.network import Network
from tests.simulation.oracle import Oracle
from tests.simulation.rest import unrest
from tests.simulation.service import Service
from tests.simulation.store import Store
from tests.simulation.story import Story, shrink
from tests.simulation.world import World

PATIENCE_S = 150.0
"""How long after the last fault everything must be at rest."""
_MOST_EVENTS = 100_000
_READERS = ((objects, "remediation"), (objects, "policy"), (objects, "node"), (capi, "read_machine"))


class History(NamedTuple):
    story: Story
    broken: tuple[str, str] | None
    """The rule, and what broke it."""
    seen: Counter
    log: list[tuple[float, str]]
    store: Store

    @property
    def rule(self):
        return self.broken[0] if self.broken else None

    def __str__(self):
        return "\n".join([repr(self.story), *(f"{at:8.3f} {text}" for at, text in self.log)])


@contextmanager
def _reading_once(store):
    """The watch, the writer and each worker get the same stored object, so they share what the product reads in it."""
    with ExitStack() as patches:
        for module, name in _READERS:
            read = getattr(module, name)
            patches.callback(setattr, module, name, read)
            setattr(module, name, partial(store.read, read))
        yield


@contextmanager
def _quiet():
    before = structlog.get_config()
    structlog.configure(
        wrapper_class=structlog.make_filtering_bound_logger(logging.CRITICAL), cache_logger_on_first_use=False
    )
    try:
        yield
    finally:
        structlog.configure(**before)


def play(story):
    """Until a rule is broken, or all is at rest."""
    clock = Clock(story.seed)
    store = Store(clock)
    world = World(clock, store, story)
    oracle = Oracle(clock, store, world)
    faults = Faults(clock, store, world, oracle)
    network = Network(clock, store, world, faults.cue, oracle.acting)
    service = Service(network, lambda trace: oracle.require(False, "crash", trace))
    oracle.cue, over = faults.cue, []

    def look():
        clock.after(1, look)
        # A worker whose clock is ahead makes each retry wait that much longer.
        deadline = faults.last + PATIENCE_S + (story.max_retry * oracle.skew if story.retry_period else 0)
        if faults.pending or (world.quorate and any(thread.step for thread in clock.threads)):
            late = clock.now > deadline + 30
            oracle.require(not late, "never idle", "workers are at it all the time")
            return
        if problem := unrest(oracle):
            oracle.require(clock.now < deadline, *problem)
            return
        # A machine that is rightly left alone must stay so for long enough to show it.
        ailing = [h for h in world.hosts.values() if h.ready != "True" or not h.joined]
        calm = max([faults.last + story.timeout + story.grace, *(h.born + STARTUP_S for h in ailing if not h.joined)])
        if (not ailing or clock.now > calm + 1) and not faults.give_up():
            over.append(True)

    with _quiet(), _reading_once(store):
        try:
            service.elect()
            faults.arm(network, service)
            clock.after(1, look)
            for _ in range(_MOST_EVENTS):
                clock.tick()
                if over or oracle.broken:
                    break
            else:
                oracle.require(False, "busy loop")
        except Exception:
            oracle.require(False, "crash", traceback.format_exc())
        log, seen = list(clock.log), oracle.seen + Counter({"request overtaken by a stall": oracle.overtaken})
        broken = oracle.broken
        clock.close()
    return History(story, broken, seen, log, store)


def shortest(history):
    """A history that breaks the same rule with as little as it takes."""
    return play(shrink(history.story, lambda story: play(story).rule == history.rule))
