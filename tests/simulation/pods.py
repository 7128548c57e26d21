"""The pods of plain Nodes, and the Eviction API."""

from typing import NamedTuple

from clusters.errors import ApiError
from tests.simulation.hosts import Host
from tests.simulation.store import deleting

TERMINATION_S, SCHEDULING_S = 1.0, 1.0
_REFUSALS = {
    "budget": {"details": {"causes": [{"reason": "DisruptionBudget", "message": "no budget"}]}},
    # KubeVirt's names no budget and has no Retry-After, so it looks like throttling.
    "webhook": {"message": "admission webhook denied the request: the virtual machine is being evacuated"},
}


class Eviction(NamedTuple):
    at: float
    host: Host
    pod: str
    outcome: str
    """`evicted`, or what refused: `budget` or `webhook`."""
    thread: object


class Pods:
    def __init__(self, world):
        self._world, self._store, story = world, world.store, world.story
        self._count, self._pinned = story.pods * story.plain, story.plain and story.drain
        self._guards = []
        self._store.evict = self._evict

    def _on(self, host):
        return {name: raw for name, raw in self._store["pods"].items() if raw["spec"]["nodeName"] == host.name}

    def _wanted(self, host):
        return [f"{host.name}-{index}" for index in range(self._count)] + [host.name] * bool(self._pinned)

    def start(self, host):
        for name in self._wanted(host):
            if name not in self._store["pods"]:
                body = {"metadata": {"name": name, "finalizers": ["kubelet"]}, "spec": {"nodeName": host.name}}
                self._store.create("pods", body, "apps")
                host.loaded = True
        self._record()

    def drop(self, host):
        for name in self._on(host):
            self._store.drop("pods", name)

    def tend(self, host):
        """Only its kubelet ends a pod. An evicted one comes back once the Node takes pods again."""
        if not (self._count and host.ready != "Unknown" and (node := self._world.node_of(host))):
            return
        for name, raw in self._on(host).items():
            if deleting(raw) and self._world.waited(host, name, TERMINATION_S):
                self._store.drop("pods", name)
        closed = node["spec"].get("unschedulable") or node["spec"].get("taints")
        if closed or len(self._on(host)) == len(self._wanted(host)):
            host.since.pop("scheduling", None)
        elif self._world.waited(host, "scheduling", SCHEDULING_S):
            self.start(host)

    def guard(self, kind):
        """`budget` covers every pod, and `webhook` the first of each Node."""
        self._guards.append(kind)
        self._record()

    def unguard(self, kind):
        self._guards.remove(kind)
        self._record()

    def _record(self):
        def guard(name):
            if "-" not in name or "budget" in self._guards:
                return "budget"
            return "webhook" if "webhook" in self._guards and name.endswith("-0") else ""

        self._store.record("guards", {name: guard(name) for name in self._store["pods"] if guard(name)})

    def _evict(self, pod):
        world, name = self._world, pod["metadata"]["name"]
        host, outcome = world.hosts[pod["spec"]["nodeName"]], self._store["guards"].get(name, "evicted")
        world.evictions.append(Eviction(world.clock.now, host, name, outcome, world.clock.thread))
        if outcome in _REFUSALS:
            raise ApiError(429, _REFUSALS[outcome])
        world.clock.say(f"pod {name} is evicted")
        host.since[name] = world.clock.now
        self._store.delete("pods", name)
        host.loaded = not all(map(deleting, self._on(host).values()))
        world.count_votes()
        world.nudge()
