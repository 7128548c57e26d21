"""The cluster's machines through time, each with the Node that runs on its host, and the freezes they call for."""

from bisect import bisect_left, bisect_right
from operator import itemgetter
from typing import NamedTuple

from tests.simulation.oracle.sight import spans
from tests.simulation.store import condition
from tests.simulation.world import deleting

MISSING = "Missing"
WHOLE_CLUSTER = ""


class Shown(NamedTuple):
    """One machine, as the API servers show it."""

    ready: str
    """Its Node's status; MISSING if that has gone, and empty if it never had one."""
    unready: bool
    """That status is bad, and the policy has a rule for it."""
    pressure: bool
    """Its disk is full, and the policy has a rule for that."""
    report: tuple
    """Its boot ID and its latest heartbeat."""
    deleting: bool

    @property
    def well(self):
        return self.ready == "True" and not self.pressure

    @property
    def bad(self):
        return self.unready or self.pressure or self.ready == MISSING

    @property
    def dark(self):
        return self.ready in ("Unknown", MISSING)


class State(NamedTuple):
    machines: dict
    """Shown, by Host."""
    frozen: dict
    """The scopes that are frozen however one counts, each with the latest stretch in which two or more were dark."""
    maybe_frozen: dict
    """Also those that may rightly be, each with its excuse."""


def limit(amount, total):
    return amount if isinstance(amount, int) else max(1, total * int(amount[:-1]) // 100)


class Fleet:
    """It catches up with the store when it is asked, since most changes are followed by no question."""

    def __init__(self, store, world, sight):
        self._store, self._world, self._sight = store, world, sight
        self._past = [(-1.0, State({}, {}, {}))]
        self._nodes_read, self._machines_read = len(store.timeline("nodes")), len(store.timeline("machines"))
        self._joined = set()
        self._step(0.0, store["nodes"], store["machines"])

    @property
    def now(self):
        return self.timeline()[-1][1]

    def timeline(self):
        nodes, machines = self._store.timeline("nodes"), self._store.timeline("machines")
        while self._nodes_read < len(nodes) or self._machines_read < len(machines):
            at = min(at for at, _ in (*nodes[self._nodes_read :], *machines[self._machines_read :]))
            self._machines_read = bisect_right(machines, at, key=itemgetter(0))
            if self._nodes_read < len(nodes) and nodes[self._nodes_read][0] == at:
                self._nodes_read += 1  # one at a time, since a watch shows even a state that lasts no time
            self._step(at, nodes[self._nodes_read - 1][1], machines[self._machines_read - 1][1])
        return self._past

    def during(self, start, end):
        past = self.timeline()
        first = max(0, bisect_left(past, start, key=itemgetter(0)) - 1)
        return [state for at, state in past[first:] if at <= end]

    def spans(self, host, test):
        """When the machine existed and passed the test."""
        return spans(self.timeline(), lambda state: host in state.machines and test(state.machines[host]))

    def node_went(self, host):
        return self.spans(host, lambda shown: shown.ready == MISSING)[-1][0]

    def scopes(self, host, state):
        """A machine keeps its zone when its Node goes, and has none before it comes."""
        shown = state.machines.get(host)
        return (WHOLE_CLUSTER, self._world.zone(host)) if shown and shown.ready else (WHOLE_CLUSTER,)

    def maybe_frozen(self, host):
        return self.now.maybe_frozen.get(WHOLE_CLUSTER) or self.now.maybe_frozen.get(self._world.zone(host), "")

    def _step(self, at, nodes, machines):
        world, before = self._world, self._past[-1][1]
        if world.story.plain:
            shown = {host: self._shown(host, raw, False) for raw in nodes.values() if (host := world.host_of(raw))}
        else:
            hosts = ((world.host(raw["metadata"]["uid"]), raw) for raw in machines.values())
            shown = {host: self._shown(host, world.node_of(host, nodes), deleting(raw)) for host, raw in hosts}
        if shown != before.machines:
            self._past.append((at, State(shown, *self._freezes(at, before, shown, nodes))))

    def _shown(self, host, node, going):
        if not node:
            return Shown(MISSING if host in self._joined else "", False, False, (), going)
        self._joined.add(host)
        story, ready = self._world.story, condition(node, "Ready")
        pressure = story.pressure_rule and condition(node, "DiskPressure")["status"] == "True"
        report = node["status"]["nodeInfo"]["bootID"], ready.get("lastHeartbeatTime")
        return Shown(ready["status"], story.ready_rules and ready["status"] != "True", pressure, report, going)

    def _freezes(self, at, before, machines, nodes):
        """A freeze ends when enough Nodes report again or no dark machine is left, and not through removals."""
        world, frozen, maybe = self._world, {}, {}
        if world.story.unreachable == "Never" or not any(shown.dark for shown in machines.values()):
            return frozen, maybe
        threshold, ghosts = int(world.story.unreachable[:-1]), self._ghosts(at, machines, nodes)
        for scope in sorted({WHOLE_CLUSTER, *map(world.zone, machines)}):
            group = {host: shown for host, shown in machines.items() if scope in (WHOLE_CLUSTER, world.zone(host))}
            reported = any(_reports(before.machines.get(host), shown) for host, shown in group.items())
            dark = sum(shown.dark and not shown.deleting for shown in group.values())
            serving = sum(bool(shown.ready) and not (shown.dark or shown.deleting) for shown in group.values())
            # The design leaves open whether machines that are joining or deleting are part of the total.
            most = dark + sum(not shown.dark for shown in group.values())
            if dark and dark * 100 >= most * threshold:
                began, ended = before.frozen.get(scope, (at, None))
                if dark >= 2:
                    frozen[scope] = (began if ended is None else at, None)
                elif scope in before.frozen and not reported:
                    frozen[scope] = (began, at if ended is None else ended)

            seeming = dark + sum(scope in (WHOLE_CLUSTER, world.zone(host)) for host in ghosts)
            if dark >= 2 and dark * 100 >= (dark + serving) * threshold:
                maybe[scope] = "frozen"
            elif dark and scope in before.maybe_frozen and not reported:
                maybe[scope] = before.maybe_frozen[scope]
            elif dark and seeming >= 2 and seeming * 100 >= (seeming + serving) * threshold:
                maybe[scope] = "frozen by a stale view"
        return frozen, maybe

    def _ghosts(self, at, machines, nodes):
        """The Machines whose Nodes are dark, and whose deletion the watcher may not have heard of yet."""
        since = self._sight.of_watcher(at).start
        seen = next(state for then, state in reversed(self._past) if then < since).machines
        going = (h for h, shown in seen.items() if not shown.deleting and (h not in machines or machines[h].deleting))
        return [h for h in going if self._world.owner and self._shown(h, self._world.node_of(h, nodes), True).dark]


def _reports(before, after):
    return bool(after.ready) and not after.dark and (not before or not before.ready or before.dark)
