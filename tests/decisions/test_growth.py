"""Work grows with change, not with the fleet. It is counted in function calls and requests, never timed."""

import itertools
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

from clusters.errors import ApiError
from clusters.feed import Changed, Listed
from machines import verdicts
from machines.health import Finding
from machines.lifecycle import State
from machines.policy import HEALTH
from machines.snapshots import Policy
from tests.decisions.builders import CLUSTER, NOW, conditions, machine, node, spec
from workflows.management import IN_FLIGHT
from workflows.outbox import Outbox, Priority
from workflows.settings import Settings
from workflows.store import ProbeResult
from workflows.timers import Timers
from workflows.watcher import Watcher


class Idle:
    """An edge whose clock stands still, and whose requests are only noted."""

    def __init__(self, objects=None):
        self.time, self.objects, self.feeds, self.requests, self.probes = NOW, objects, {}, [], []
        self.connections = SimpleNamespace(management=SimpleNamespace(create=dict))

    def now(self):
        return self.time

    def leading(self):
        return True

    def watch(self, source, cluster, namespace, deliver):
        ours = source.kind.group != "machine.sapcloud.io"
        self.feeds[source.role, ours] = deliver
        self.probes.append(lambda _: deliver(Listed(self.objects.get(source.role, []) if ours else [], "1")))
        return SimpleNamespace(nudge=lambda: None)

    def run(self, job, done):
        self.requests.append((job, done))

    def send(self, task, namespace, policy, cluster, sent):
        self.probes.append(lambda watcher: watcher.probed(ProbeResult(cluster=cluster, sent=sent)))

    def load(self, cluster, done):
        self.probes.append(lambda _: done({}))

    def save(self, cluster, field, entry):
        pass

    def fault(self, where):
        raise


def cost(size, policies, change):
    """The function calls and the requests that one Node event causes in a settled fleet."""
    passing = {HEALTH: verdicts.verdict(State.RUNNING, Finding(State.RUNNING))}
    where = {"namespace": "ns", "version": "1"}
    slices = [
        spec(selector={"matchLabels": {"slice": str(n)}}, remediation={"mode": "Automatic"}) for n in range(policies)
    ]
    objects = {
        "machines": [
            machine(f"m{n}", cluster="c1", labels={"slice": str(n % policies)}, conditions=passing, **where)
            for n in range(size)
        ],
        "nodes": [node(f"m{n}", version="1") for n in range(size)],
        "clusters": [replace(CLUSTER, **where)],
        "policies": [
            Policy(name=f"p{n}", uid=f"p{n}", spec=s, cluster=s.cluster("ns"), **where) for n, s in enumerate(slices)
        ],
    }
    edge = Idle(objects)
    watcher = Watcher(edge, Settings(), "home")
    while edge.probes:
        edge.probes.pop(0)(watcher)
        watcher.settle()
    assert watcher.clusters["ns/ClusterAPI/c1"].judge.states[State.RUNNING] == size

    calls, before = itertools.count(), len(edge.requests)
    event = Changed(node("m0", version="2", conditions=conditions(**change)))
    sys.setprofile(lambda *_: next(calls))
    try:
        edge.feeds["nodes", True](event)
        watcher.settle()
    finally:
        sys.setprofile(None)
    return next(calls), len(edge.requests) - before


@pytest.mark.parametrize(
    ("change", "requests"), [({"Ready": "True"}, 0), ({"Ready": "True", "Noisy": "True"}, 0), ({"Ready": "Unknown"}, 1)]
)
def test_one_node_event_costs_the_same_in_any_fleet(change, requests):
    cost(50, 1, change)  # fills the caches
    small = cost(50, 1, change)
    assert small[1] == requests
    for size, policies in ((2000, 1), (2000, 50)):
        calls, made = cost(size, policies, change)
        # The slack is for a fuller outbox, and is less than one call for each policy.
        assert made == requests and calls < small[0] + 45


def test_a_refused_event_holds_up_nothing():
    edge = Idle()
    outbox = Outbox(edge, Timers(), IN_FLIGHT)
    outbox.want("event", Priority.EVENT, "event", lambda _: None, None)
    outbox.flush(edge.time)
    edge.requests[0][1](ApiError(429, {}))
    outbox.want("failure", Priority.FAILURE, "failure", lambda _: None, lambda: None)
    outbox.flush(edge.time)
    assert [job for job, _ in edge.requests] == ["event", "failure"]


def test_requests_are_bounded_failures_go_first_and_retry_after_is_honoured():
    edge, timers = Idle(), Timers()
    outbox = Outbox(edge, timers, IN_FLIGHT)
    for number in range(2 * IN_FLIGHT):
        outbox.want(number, Priority.VERDICT, number, lambda _: None, lambda: None)
    outbox.want("failure", Priority.FAILURE, "failure", lambda _: None, lambda: None)
    outbox.flush(edge.time)
    assert [job for job, _ in edge.requests] == ["failure", *range(IN_FLIGHT - 1)]

    edge.requests[0][1](ApiError(429, {}, retry_after=7))
    for wait, sent in ((6.9, IN_FLIGHT), (7, IN_FLIGHT + 1)):
        edge.time = NOW + wait
        timers.fire(edge.time)
        assert len(edge.requests) == sent
