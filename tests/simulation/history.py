"""Playing one story to its end."""

import logging
import traceback
from collections import Counter
from contextlib import ExitStack, contextmanager
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import structlog

from clusters import capi, kube, objects
from tests.simulation.clock import Clock
from tests.simulation.field_faults import FieldFaults
from tests.simulation.manifests import NAMESPACE, NEIGHBOURHOOD, STARTUP_S
from tests.simulation.network import Network
from tests.simulation.oracle import Oracle
from tests.simulation.oracle.rest import patience, unrest
from tests.simulation.service import Service
from tests.simulation.store import Store
from tests.simulation.story import Story, shrink
from tests.simulation.world import World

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


def _at_rest(faults, last):
    """Whether one cluster is as it should end. `last` is when a fault last struck or ended, in any cluster."""
    clock, world, oracle, story = faults.clock, faults.world, faults.oracle, faults.world.story
    deadline = last + patience(oracle)
    if world.quorate and any(thread.namespace == world.namespace for thread in clock.threads):
        oracle.require(clock.now <= deadline + 30, "never idle", "workers are at it all the time")
        return False
    if problem := unrest(oracle, clock.now - last):
        oracle.require(clock.now < deadline, *problem)
        return False
    # A machine that is rightly left alone must stay so for long enough to show it.
    ailing = [h for h in world.hosts.values() if h.ready != "True" or h.pressure or h.hog or not h.joined]
    unlinked = [h for h in world.hosts.values() if not h.joined or h.overlooked]
    calm = max([last + story.timeout + story.grace, *(h.born + STARTUP_S + story.grace for h in unlinked)])
    return (not (ailing or unlinked) or clock.now > calm + 1) and not faults.give_up()


def _cluster(clock, store, story, namespace):
    """The faults of one cluster, which know its world and its oracle."""
    world = World(clock, store, story, namespace)
    return FieldFaults(clock, store, world, Oracle(clock, store, world))


def play(story):
    """Until a rule is broken, or all is at rest."""
    clock = Clock(story.seed)
    store = Store(clock)
    clusters = [_cluster(clock, store, story, NAMESPACE)]
    if story.neighbour:
        clusters.append(_cluster(clock, Store(clock, beside=store), story.neighbour, NEIGHBOURHOOD))
    oracles, over = [faults.oracle for faults in clusters], []
    first, final = oracles[0], oracles[-1]

    def cue(name):
        for faults in clusters:
            faults.cue(name)

    def look():
        clock.after(1, look)
        last, busy = max(faults.last for faults in clusters), any(faults.pending for faults in clusters)
        if not busy and all(_at_rest(faults, last) for faults in clusters):
            over.append(True)

    network = Network(clock, oracles, cue)
    service = Service(network, lambda trace: first.require(False, "crash", trace))
    for oracle in oracles:
        oracle.cue = cue
    deadlines = mock.patch.object(kube, "time", SimpleNamespace(monotonic=lambda: clock.now))
    with _quiet(), _reading_once(store), deadlines:
        try:
            service.elect()
            for faults in clusters:
                faults.arm(network, service)
            clock.after(1, look)
            for _ in range(_MOST_EVENTS):
                clock.tick()
                if over or first.broken or final.broken:
                    break
            else:
                first.require(False, "busy loop")
        except Exception:
            first.require(False, "crash", traceback.format_exc())
        log, seen = list(clock.log), sum((oracle.seen + oracle.excused for oracle in oracles), Counter())
        broken = first.broken or final.broken
        clock.close()
    return History(story, broken, seen, log, store)


def shortest(history):
    """A history that breaks the same rule with as little as it takes."""
    return play(shrink(history.story, lambda story: play(story).rule == history.rule))
