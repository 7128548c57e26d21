"""nodemend's processes: the real watcher and the real tasks, with the Lease, the queue and Redis played."""

import traceback
from contextlib import suppress
from functools import partial
from pathlib import Path

from clusters.errors import ClusterError
from clusters.feed import Listed
from machines.remediation import StepName
from tests.simulation.clock import EPOCH, Process
from tests.simulation.manifests import NAMESPACE, NEIGHBOURHOOD
from tests.simulation.network import Connections
from workflows import steps, store
from workflows.probes import Probes
from workflows.reading import Context
from workflows.settings import Settings
from workflows.watcher import Watcher

SETTINGS = Settings.model_validate(
    {
        "webhooks": {
            "power": {
                "url": "https://provider.invalid",
                "keyFile": Path(__file__).with_name("__init__.py"),
                "namespaces": [NAMESPACE, NEIGHBOURHOOD],
                "timeout": "2s",
            }
        },
        "templateKinds": ["RebootTemplate.fence.example"],
    }
)


class Unserved:
    def close(self):
        """There is no stream."""

    nudge = close


class Leader(Process):
    """One watcher's term: its Edge, and the loop of `workflows.runtime`."""

    def __init__(self, service, number):
        super().__init__(f"watcher {number}")
        self._service, self._clock, self.connections = service, service.clock, service.connections
        self.began, self.skew, self.lapses = self._clock.now, service.skew, 0
        self._inbox, self._due, self._woken = [], None, False
        self.watcher = Watcher(self, SETTINGS, NAMESPACE)
        self.wake()

    def stop(self):
        self.alive = False
        self.watcher.close()

    def post(self, callback, value):
        self._inbox.append((callback, value))
        self.wake()

    def wake(self):
        if not self._woken:
            self._woken = True
            self._clock.after(0.005, self._turn)

    def _turn(self):
        clock = self._clock
        if not self.alive:
            return
        if self.stalled_until > clock.now:
            clock.after(self.stalled_until - clock.now + 1e-9, self._turn)
            return
        inbox, self._inbox, self._woken = self._inbox, [], False
        for callback, value in inbox:
            callback(value)
        due = self.watcher.settle() - EPOCH - self.skew
        if due != self._due:
            self._due = due
            clock.after(max(0.0, due - clock.now), self._alarm, due)

    def _alarm(self, due):
        if due == self._due:
            self._due = None
            self.wake()

    def now(self):
        return EPOCH + self.skew + self._clock.now

    def leading(self):
        return not self.lapses

    def watch(self, source, cluster, namespace, deliver):
        if feed := self._service.network.watch(source, cluster, partial(self.post, deliver)):
            return feed
        self.post(deliver, Listed([], "0", served=False))
        return Unserved()

    def run(self, job, done):
        def work():
            try:
                result = job() if self.leading() else ClusterError("this watcher no longer leads")
            except ClusterError as error:
                result = error
            self.post(done, result)

        self._clock.spawn(self, work)

    def send(self, task, *args):
        self._service.enqueue(task, args)

    def load(self, cluster, done):
        records = self._service.records if not self._service.redis_down else {}
        entries = {field: store.decode(field, data) for (of, field), data in records.items() if of == cluster}
        self.post(done, entries)

    def save(self, cluster, field, entry):
        if self.leading() and not self._service.redis_down:
            if entry:
                self._service.records[cluster, field] = store.encode(entry)
            else:
                self._service.records.pop((cluster, field), None)

    def fault(self, where):
        self._service.crashed(f"{where}: {traceback.format_exc()}")


class Worker(Process):
    def __init__(self, service, number):
        super().__init__(f"worker {number}")
        clock = service.clock
        self.context = Context(
            service.connections,
            SETTINGS,
            NAMESPACE,
            lambda: EPOCH + self.skew + clock.now,
            lambda: clock.now,
            clock.sleep,
        )
        self.probes = Probes(self.context)


class Service:
    def __init__(self, network, crashed):
        self.network, self.clock, self.connections = network, network.clock, Connections(network)
        self.crashed, self.records, self.redis_down, self.skew = crashed, {}, 0, 0.0
        self.mishaps, self._flushes, self._terms = [], 0, 0
        """`mishaps` lists what befalls the tasks just now: `lose`, `repeat` or `delay`."""
        self.backlog_until = 0.0
        """No step leaves the queue before then. Probes have a queue of their own."""
        self.workers = [Worker(self, 0), Worker(self, 1)]
        self.leader = None

    def elect(self):
        self._terms += 1
        self.seat(Leader(self, self._terms))
        self.clock.say(f"{self.leader.name} leads")

    def seat(self, leader):
        self.leader = leader
        for site in self.network.sites.values():
            site.world.store.record("watcher", {"leader": leader} if leader else {})

    def empty_redis(self):
        self.records, self._flushes = {}, self._flushes + 1

    def enqueue(self, task, args, *, by_hand=False):
        random = self.clock.random.random
        if self.redis_down or "lose" in self.mishaps:
            return
        delays = [0.005 + (6 * random() if "delay" in self.mishaps else 0)]
        if "repeat" in self.mishaps:
            delays += [0.005, 0.4 * random(), 4 * random()]
        for delay in delays:
            self.clock.after(delay, self._consume, task, args, self._flushes, None if by_hand else self.clock.now)

    def _consume(self, task, args, flushes, sent):
        clock = self.clock
        if flushes != self._flushes:
            return
        idle = [worker for worker in self.workers if worker.alive and worker.stalled_until <= clock.now]
        if self.redis_down or not idle:
            clock.after(1, self._consume, task, args, flushes, sent)
            return
        if clock.now < self.backlog_until and not task.startswith("probe_"):
            clock.after(self.backlog_until - clock.now + 1e-9, self._consume, task, args, flushes, sent)
            return
        worker = idle[int(clock.random.random() * len(idle))]
        if task.startswith("probe_"):
            clock.spawn(worker, partial(self._probe, worker.probes, task, *args))
        else:
            step, queued = (
                partial(self._step, worker, StepName(task), *args),
                None if sent is None else clock.now - sent,
            )
            clock.spawn(worker, step, str(task), args[1], args[0], queued)

    def _step(self, worker, name, namespace, repair):
        with suppress(steps.Refused, ClusterError):
            said = steps.run(worker.context, name, namespace, repair, self.clock.thread.queued)
            self.clock.say(f"  {worker.name}: {name}: {said}")

    def _probe(self, probes, task, namespace, policy, cluster, sent):
        if task == "probe_etcd":
            found = {"policy": policy, "survey": probes.etcd(namespace, policy)}
        else:
            found = {"error": probes.api_server(namespace, policy, cluster)}
        if (leader := self.leader) and not self.redis_down:
            leader.post(leader.watcher.probed, store.ProbeResult(cluster=cluster, sent=sent, **found))
