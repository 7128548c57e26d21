"""The driver. Each lane plays one fault after another from its own shuffled deck, and the lanes overlap freely.

Every fault ends by itself, except for machines that stay bad until they are repaired. A pool gets those only while it
is whole, and no more than its limits allow, so every machine is repairable in the end.
"""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from math import inf

from clusters.kube import NODES
from tests.soak import gauges
from tests.soak.history import TIMEOUT_S, VOTERS, WORKERS, Fault, now, pool_of
from tests.soak.world import DRAIN_S

# How long a new or mended machine is left alone, so that its Remediation can be pruned.
REST_S = 20
LONG_S = TIMEOUT_S + 20


def insist(action, seconds=300):
    """Any server may be down, or slow, when the driver needs it."""
    deadline = now() + seconds
    while True:
        try:
            return action()
        except Exception:
            if now() > deadline:
                raise
            time.sleep(1)


def together(*jobs):
    with ThreadPoolExecutor(len(jobs)) as threads:
        list(threads.map(lambda job: job(), jobs))


class Chaos:
    def __init__(self, world, seed, flush_until):
        self._world, self._history, self._seed, self._flush_until = world, world.history, seed, flush_until
        self.stop, self.abandon = threading.Event(), threading.Event()
        # Held during an outage of the cluster's API server, so that a Node changes when the record says it did.
        self._serving = {cluster.name: threading.Lock() for cluster in world.clusters}
        self._choosing = threading.Lock()
        self._free_at = {name: 0 for cluster in world.clusters for name in cluster.hosts}

    def start(self):
        """Returns the lanes' threads. They end once `stop` is set and their last machines are repaired."""
        services = ["watcher kill", "worker kill"] * 2 + ["watcher stall", "worker stall"] * 3
        platform = ["redis kill", "redis stall", "redis flush", "link cut", "link hang", "server stall", "server kill"]
        site = ["link cut", "link hang", "server stall", "kubelet cut", "kubelet hang", "member kill", "member stall"]
        lanes = {
            "services": (self._service, services, 25),
            "platform": (self._platform, platform, 45),
            "sites": (self._site, [*site, *site, "server kill"], 15),
        }
        for cluster in self._world.clusters:
            workers = [
                "dead",
                "dead",
                "burst",
                "burst",
                "blip",
                "flap",
                "close call",
                "storm",
                "partition",
                "annotation",
            ]
            control_plane = ["dead", "kubelet", "unready", "pair", "trap", "flap", "close call", "all unready"]
            lanes[f"{cluster.name} workers"] = (partial(self._machines, cluster, "workers"), workers, 8)
            lanes[f"{cluster.name} cp"] = (partial(self._machines, cluster, "cp"), control_plane, 15)
        threads = [
            threading.Thread(target=self._lane, args=[n, *lane], name=n, daemon=True) for n, lane in lanes.items()
        ]
        for thread in threads:
            thread.start()
        return threads

    def _lane(self, name, play, deck, pause):
        dice = random.Random(f"{self._seed} {name}")
        while True:
            for card in dice.sample(deck, len(deck)):
                if self.stop.wait(pause * dice.uniform(0.5, 1.5)):
                    return
                play(card, random.Random(dice.random()))

    @contextmanager
    def _broken(self, part, how, do, undo, cluster=None, name="", lock=None):
        def unless_deleted(action):
            insist(lambda: (cluster and name in cluster.deleted) or action())

        with lock or nullcontext():
            fault = Fault(part, how, now(), cluster=cluster.name if cluster else "", name=name)
            self._history.faults.append(fault)
            unless_deleted(do)
        yield
        with lock or nullcontext():
            fault.end = now()
            unless_deleted(undo)
            fault.over = now()

    def _process(self, part, how, process, start, cluster=None, name=""):
        return self._broken(part, how, getattr(process, how), start, cluster, name)

    def _relay(self, part, how, relay, cluster=None, name=""):
        return self._broken(part, how, getattr(relay, how), relay.restore, cluster, name)

    def _member(self, how, cluster, name):
        process = cluster.etcd.process(name)
        return self._process("member", how, process, process.start, cluster, name)

    def _suffer(self, dice, *faults):
        """Shorter than any of nodemend's deadlines, about as long, or longer than all."""
        with ExitStack() as stack:
            for fault in faults:
                stack.enter_context(fault)
            self.stop.wait(dice.uniform(*dice.choice([(1, 5), (7, 16), (20, 35)])))

    def _aim(self, dice):
        """A step lasts a few milliseconds, so chance alone would hardly ever hit one."""
        self._world.observer.step_started.clear()
        self._world.observer.step_started.wait(15)
        time.sleep(dice.uniform(0, 0.05))

    def _service(self, card, dice):
        role, how = card.split()
        spared, other = self._world.services[role]
        victims = [other] if how == "kill" else dice.choice([[spared], [other], [other], [spared, other]])
        self.revive()
        self._aim(dice)
        self._suffer(dice, *(self._process(role, how, s, partial(_start, s), name=s.name) for s in victims))

    def revive(self):
        """Call it between faults of the services, when each must be running."""
        for service in self._world.lab.services:
            if not service.running:
                self._history.crashes.append(f"{service.name} ended by itself, with status {service.returncode}")
                insist(partial(_start, service))

    def _platform(self, card, dice):
        lab, (part, how) = self._world.lab, card.split()
        self._aim(dice)
        if part == "link":
            self._suffer(dice, self._relay("management link", how, self._world.link))
        elif part == "server":
            self._suffer(dice, self._process("management", how, lab.management.process, lab.management.start))
        elif how != "flush":
            self._suffer(dice, self._process("redis", how, lab.redis.process, lab.redis.start))
        elif now() < self._flush_until:  # a later one would hide a leak of keys
            with self._broken("redis", how, lab.redis.flush, lambda: None):
                pass

    def _site(self, card, dice):
        cluster, (part, how) = dice.choice(self._world.clusters), card.split()
        if part == "link":
            self._suffer(dice, self._relay("link", how, cluster.link, cluster))
        elif part == "server":
            with self._serving[cluster.name]:
                self._suffer(
                    dice, self._process("workload", how, cluster.server.process, cluster.server.start, cluster)
                )
        else:
            with self._taken(cluster, "cp", 1, dice) as names:
                for name in names:
                    kubelet = partial(self._relay, "kubelet", how, cluster.control_plane.kubelets[name])
                    self._suffer(dice, self._member(how, cluster, name) if part == "member" else kubelet(cluster, name))

    @contextmanager
    def _taken(self, cluster, pool, count, dice, whole=False):
        """That many machines which nothing else is busy with, or none."""
        with self._choosing:
            repairing = {n for n in self._world.observer.under_repair() if n.startswith(f"{cluster.name}-{pool}-")}
            live = sorted(n for n in set(cluster.joined) if pool_of(n) == pool and n not in cluster.deleted)
            free = [n for n in live if self._free_at.setdefault(n, now() + REST_S) < now() and n not in repairing]
            short = repairing or len(live) < (VOTERS if pool == "cp" else WORKERS)
            names = [] if len(free) < count or (whole and short) else dice.sample(free, count)
            self._free_at |= dict.fromkeys(names, inf)
        yield names
        self._free_at |= dict.fromkeys(names, now() + REST_S)

    def _machines(self, cluster, pool, card, dice):
        count = {"pair": 2, "trap": 2, "burst": 3, "all unready": VOTERS, "storm": 5, "partition": 5}.get(card, 1)
        while not self.stop.wait(1):
            with self._taken(cluster, pool, count, dice, whole=True) as names:
                if names:
                    return self._play(card, cluster, names, dice)
        return None

    def _play(self, card, cluster, names, dice):
        ail, name = partial(self._ail, cluster), names[0]
        if card in ("dead", "kubelet"):
            ail(name, "Unknown", ends=card)
        elif card in ("unready", "burst"):
            together(*(partial(ail, n, dice.choice(["False", "Unknown"])) for n in names))
        elif card == "pair":
            together(partial(ail, name, "Unknown", ends=dice.choice(["dead", ""])), partial(ail, names[1], "False"))
        elif card == "trap":  # the bad machine's member is needed for quorum, until that of a good one is back
            together(partial(ail, name, "False"), partial(self._lose_member, cluster, names[1], dice))
        elif card in ("storm", "partition", "all unready"):
            together(*(partial(ail, n, "Unknown" if card == "partition" else "False", LONG_S) for n in names))
        elif card in ("blip", "close call"):
            ail(name, "Unknown", TIMEOUT_S + (-dice.uniform(2, 15) if card == "blip" else dice.uniform(-0.2, 1)))
        elif card == "flap":
            acts = self._acts(name)
            for _ in range(4):
                if self._acts(name) == acts:
                    ail(name, dice.choice(["False", "Unknown"]), dice.uniform(4, 12))
                    self.stop.wait(dice.uniform(1, 4))
        else:
            annotate = partial(self._annotate, cluster, name)
            with self._broken("annotation", "remediate-machine", partial(annotate, ""), annotate, cluster, name):
                self.stop.wait(TIMEOUT_S + 5)

    def _ail(self, cluster, name, status, seconds=inf, ends=""):
        """Ready has that status for so long, or until the machine is deleted, or restarted on nodemend's order."""
        acts, control_plane = self._acts(name), pool_of(name) == "cp"

        def called():
            return not cluster.provider and self._acts(name) > acts

        def mend():
            return cluster.reboot(name) if called() else cluster.heal(name)

        with ExitStack() as stack:
            spoil, lock = partial(cluster.break_machine, name, status), self._serving[cluster.name]
            stack.enter_context(self._broken("machine", status, spoil, mend, cluster, name, lock))
            if ends and control_plane:
                stack.enter_context(self._relay("kubelet", "cut", cluster.control_plane.kubelets[name], cluster, name))
            if ends == "dead" and control_plane:
                stack.enter_context(self._member("kill", cluster, name))
            deadline, over = now() + seconds, self.abandon if seconds == inf else self.stop
            while not (called() or name in cluster.deleted or now() > deadline or over.wait(0.1)):
                pass
            if called():
                if control_plane and ends != "dead":
                    stack.enter_context(self._member("kill", cluster, name))
                time.sleep(DRAIN_S)

    def _lose_member(self, cluster, name, dice):
        with self._member(dice.choice(["kill", "stall"]), cluster, name):
            self.stop.wait(LONG_S)

    def _annotate(self, cluster, name, value=None):
        change = {"metadata": {"annotations": {"cluster.x-k8s.io/remediate-machine": value}}}
        cluster.server.kube.patch(NODES.path(name=name), change)
        if cluster.provider:
            cluster.provider.kube.patch(cluster.provider.path(name), change)

    def _acts(self, name):
        return sum(act.machine == name for act in self._history.acts)


def _start(service):
    """A service that starts during an outage exits, and is started again, as its kubelet would."""
    service.start()
    while not gauges.metrics(service.url):
        time.sleep(0.5)
        if not service.running:
            time.sleep(5)
            raise RuntimeError(f"{service.name} does not start")
