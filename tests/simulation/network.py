"""The ways from nodemend to the world. Its threads stop before and after each request, and there faults strike."""

from clusters.errors import ClusterError, Unreachable
from clusters.feed import SILENCE_S, Changed, Listed, Lost
from clusters.kube import REQUEST_S, Kube, Resource
from clusters.webhook import Reply
from machines.quorum import Member, Survey
from tests.simulation.manifests import TEMPLATE
from tests.simulation.store import merged, parse

_DISCOVERY = {
    "resources": [{"kind": "Reboot", "name": "reboots"}, {"kind": TEMPLATE["kind"], "name": "reboottemplates"}]
}
_REQUESTS = ("delete_machine", "hand_over", "create_remediator")


class Server(Kube):
    def __init__(self, network, host):
        self._network, self.host, self.feeds = network, host, []
        self.outages = []
        """True for each that makes connections hang, False for each that refuses them."""

    def cut(self, hangs):
        self.outages.append(hangs)
        for feed in self.feeds:
            feed.block(SILENCE_S if hangs else 0.01)

    def mend(self, hangs):
        self.outages.remove(hangs)
        for feed in self.feeds:
            feed.unblock()

    def call(self, method, path, body=None, query=None, *, form=None, timeout=REQUEST_S):
        network, (_, plural, name, _) = self._network, parse(path)
        thread = network.clock.thread
        if thread.step and name.startswith("nodemend-slots"):
            network.cue("confirming")

        def serve():
            if self.outages:
                network.clock.sleep(timeout if all(self.outages) else 0)
                raise Unreachable(f"cannot reach the API server at {self.host}")
            return network.store.serve(method, path, body, query, form) if plural else _DISCOVERY

        writes = method != "GET" and plural != "events"
        return network.request(serve, writes, writes and thread.step in _REQUESTS and plural != "remediations")


class Feed:
    """A list and a watch, as `clusters.feed.Feed` delivers them."""

    def __init__(self, network, server, source, deliver):
        self._clock, self._store, self._source, self._deliver = network.clock, network.store, source, deliver
        self.plural, self._server = source.kind.plural, server
        self._blocks, self._spell, self._lost, self._backlog, self._last = len(server.outages), 0, True, [], 0.0
        server.feeds.append(self)
        self._store.observers[self.plural].append(self._changed)
        if self._blocks:
            self._send(Lost(Unreachable("cannot list")))
        else:
            self._list(0)

    def close(self):
        if self in self._server.feeds:
            self._server.feeds.remove(self)
            self._store.observers[self.plural].remove(self._changed)

    def nudge(self):
        """It never waits long enough for that to matter."""

    def block(self, noticed_after):
        self._blocks += 1
        self._clock.after(noticed_after, self._notice, self._spell)

    def unblock(self):
        self._blocks -= 1
        if self._blocks:
            return
        self._spell += 1
        backlog, self._backlog = self._backlog, []
        if self._lost:
            self._clock.after(0.2, self._list, self._spell)
        else:
            for news in backlog:
                self._send(news)

    def _notice(self, spell):
        if spell == self._spell and not self._lost:
            self._lost = True
            self._send(Lost(Unreachable("the watch is silent")))

    def _list(self, spell):
        if spell == self._spell and not self._blocks:
            self._lost = False
            items = [self._store.read(self._source.read, raw) for raw in self._store[self.plural].values()]
            self._send(Listed(items, str(self._store.version)))

    def _changed(self, old, new):
        if self._lost:
            return
        raw = new or merged(old, {"metadata": {"resourceVersion": str(self._store.version)}})
        news = Changed(self._store.read(self._source.read, raw), deleted=not new)
        if self._blocks:
            self._backlog.append(news)
        else:
            self._send(news)

    def _send(self, news):
        clock = self._clock
        self._last = max(self._last + 1e-6, clock.now + 0.002 + 0.01 * clock.random.random())
        clock.after(self._last - clock.now, self._deliver, news)


class Etcd:
    """It removes whichever member it is asked to, as one without strict reconfiguration checks does."""

    def __init__(self, network):
        self._network, self._world = network, network.world

    def close(self):
        """It holds nothing."""

    def survey(self, *, external):
        world, network = self._world, self._network
        if any(self._health(host) == "unknown" for host in world.members):
            network.clock.sleep(0.5)
        survey = network.request(self._measure, False, False)
        if network.clock.thread.step:
            network.cue("measured")
        return survey

    def _measure(self):
        world = self._world
        if self._network.workload.outages:
            return Survey(error="cannot list the etcd pods")
        members = [
            Member(_id(h), h.name, (f"https://10.0.0.{h.number}:2380",), not votes, self._health(h), route=h.name)
            for h, votes in world.members.items()
        ]
        unready = tuple(host.name for host in world.hosts.values() if not host.etcd_runs)
        return Survey(tuple(members), _id(world.leader), unready_nodes=unready)

    def _health(self, host):
        if not self._world.story.direct and host.ready == "Unknown":  # a port-forward needs the kubelet
            return "unknown"
        return "healthy" if host.etcd_runs else "down"

    def move_leadership(self, leader, to):
        def move():
            heir = self._reach(to)
            if self._reach(leader) is not self._world.leader:
                raise ClusterError("etcd said: not leader")
            self._world.leader = heir

        self._network.request(move, True, False)

    def remove(self, member, via):
        def remove():
            self._reach(via)
            if host := self._host(member):
                self._network.acting("remove_member", host)
                self._world.remove_member(host)

        self._network.request(remove, True, True)

    def _host(self, member):
        return next((host for host in self._world.members if _id(host) == member.id), None)

    def _reach(self, member):
        host = self._host(member)
        if not (host and self._world.quorate and self._health(host) == "healthy"):
            raise Unreachable("etcd said: deadline exceeded")
        return host


def _id(host):
    return f"{host.number + 160:x}"


class Network:
    def __init__(self, clock, store, world, cue, acting):
        self.clock, self.store, self.world, self.cue, self.acting = clock, store, world, cue, acting
        self.management = self.workload = Server(self, "management")
        if not world.story.plain or world.story.control_plane:
            self.workload = Server(self, "workload")
        self.losses = []
        """Each is `request` or `reply`, and befalls the next write."""
        world.api_server_changed = lambda up: (self.workload.mend if up else self.workload.cut)(True)
        if not world.initialised:
            self.workload.cut(True)

    def request(self, serve, writes, irreversible):
        clock = self.clock
        thread = clock.thread
        thread.sent, point = clock.now, "step_io" if thread.step else "watcher_io" if writes else ""
        self.cue(point)
        if irreversible:
            self.cue("acting")
        clock.sleep(0.002 + 0.006 * clock.random.random())
        loss = self.losses.pop() if writes and self.losses else ""
        try:
            if loss != "request":
                result = serve()
        finally:
            self.cue(point)
            if irreversible:
                self.cue("acted")
            if point:  # a probe has no effect, so it is all one on which side of it a fault falls
                clock.sleep(2 if loss else 0.002)
        if loss:
            raise Unreachable(f"the {loss} was lost")
        return result


class Connections:
    """Stands in for `clusters.connections.Connections`."""

    def __init__(self, network):
        self._network, self.management = network, network.management

    def workload(self, cluster, suspect=False):
        return self._network.workload

    def resource(self, kube, kind):
        return Resource(f"{kind.group}/{kind.versions[0]}", kind.plural)

    def etcd(self, cluster, access):
        return Etcd(self._network)

    def call_webhook(self, url, key, idempotency_key, payload, timeout):
        network = self._network
        host = next(host for host in network.world.everyone if host.uid == payload["machine"]["uid"])

        def serve():
            network.acting(payload["effect"], host, idempotency_key)
            reply = network.world.webhook(idempotency_key, host, payload["effect"])
            network.clock.sleep(0.5)
            return Reply.model_validate(reply)

        return network.request(serve, True, True)
