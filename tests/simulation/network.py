"""The ways from nodemend to the world. Its threads stop before and after each request, and there faults strike."""

from copy import copy

from clusters.errors import Busy, ClusterError, Unreachable
from clusters.feed import SILENCE_S, Changed, Listed, Lost
from clusters.kube import REQUEST_S, Kube, Resource
from clusters.webhook import Reply
from machines.quorum import Member, Survey
from tests.simulation.manifests import CAPI, GARDENER, TEMPLATE, runs_nodemend
from tests.simulation.store import merged, parse

_RESUMED_S = 3.0
"""A watch that is cut and can go on within this time was never lost."""
_DISCOVERY = {
    "resources": [{"kind": "Reboot", "name": "reboots"}, {"kind": TEMPLATE["kind"], "name": "reboottemplates"}]
}
_REQUESTS = ("delete_machine", "hand_over", "create_remediator")


class Server(Kube):
    def __init__(self, network, host, store):
        self._network, self.host, self.store, self.feeds = network, host, store, []
        self.outages = []
        """True for each that makes connections hang, False for each that refuses them."""

    def cut(self, hangs):
        self.outages.append(hangs)
        for feed in self.feeds:
            feed.block(SILENCE_S if hangs else _RESUMED_S)

    def mend(self, hangs):
        self.outages.remove(hangs)
        for feed in self.feeds:
            feed.unblock()

    def call(self, method, path, body=None, query=None, *, form=None, timeout=REQUEST_S):
        network, (namespace, plural, name, _) = self._network, parse(path)
        thread, site = network.clock.thread, network.sites.get(namespace)
        timeout = min(timeout, self._time_left() or timeout)
        store = site.world.store if site and self is network.management else self.store
        if thread.step and name.startswith("nodemend-slots"):
            network.cue("confirming")

        def serve():
            if self.outages:
                network.clock.sleep(timeout if all(self.outages) else 0)
                raise Unreachable(f"cannot reach the API server at {self.host}")
            return store.serve(method, path, body, query, form) if plural else _DISCOVERY

        writes = method != "GET" and plural != "events"
        journals = writes and thread.step and plural == "remediations"
        loss = network.journal_losses.pop() if journals and network.journal_losses else ""
        return network.request(serve, writes, writes and thread.step in _REQUESTS and not journals, loss)


class Feed:
    """A list and a watch, as `clusters.feed.Feed` delivers them."""

    def __init__(self, clock, server, stores, source, deliver):
        self._clock, self._stores, self._source, self._deliver = clock, [], source, deliver
        self.plural, self._server = source.kind.plural, server
        self._blocks, self._spell, self._lost, self._backlog, self._last = len(server.outages), 0, True, [], 0.0
        self._expired = False
        server.feeds.append(self)
        if self._blocks:
            self._send(Lost(Unreachable("cannot list")))
        self.follow(server, stores)

    def follow(self, server, stores):
        """Its version means nothing in these stores, so it lists again. That is no outage."""
        self._observe(stores)
        self._host, self._expired = server.host, True
        self._list(self._spell)

    def _observe(self, stores):
        for store in self._stores:
            store.observers[self.plural].remove(self._changed)
        self._stores = stores
        for store in stores:
            store.observers[self.plural].append(self._changed)

    def close(self):
        if self in self._server.feeds:
            self._server.feeds.remove(self)
            self._observe([])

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
        if self._lost or self._expired:
            self._clock.after(0.2, self._list, self._spell)
        else:
            for news in backlog:
                self._send(news)

    def _notice(self, spell):
        if spell == self._spell and not self._lost:
            self._lost = True
            self._send(Lost(Unreachable("the watch is silent")))

    def _list(self, spell):
        if spell == self._spell and not self._blocks and self._stores:
            self._lost = self._expired = False
            raws = [raw for store in self._stores for raw in store[self.plural].values()]
            items = [item for raw in raws for item in self._read(raw)]
            self._send(Listed(items, str(self._stores[0].version), server=self._host))

    def _changed(self, old, new):
        if self._lost or self._expired:
            return
        for item in self._read(new or merged(old, {"metadata": {"resourceVersion": str(self._stores[0].version)}})):
            (self._backlog.append if self._blocks else self._send)(Changed(item, deleted=not new))

    def _read(self, raw):
        try:
            return [self._stores[0].read(self._source.read, raw)]
        except ValueError:
            return []

    def _send(self, news):
        clock = self._clock
        self._last = max(self._last + 1e-6, clock.now + 0.002 + 0.01 * clock.random.random())
        clock.after(self._last - clock.now, self._deliver, news)


class Etcd:
    """It removes whichever member it is asked to, as one without strict reconfiguration checks does."""

    def __init__(self, network, site, access):
        self._network, self._site, self._world, self._access = network, site, site.world, access.access

    def close(self):
        """It holds nothing."""

    def survey(self, *, external):
        world, network = self._world, self._network
        if not all(map(world.reachable, world.members)):
            network.clock.sleep(0.5)
        survey = network.request(lambda: self._measure(external or self._access == "External"), False, False)
        network.clock.thread.measured |= bool(survey.members)
        if network.clock.thread.step:
            network.cue("measured")
        return survey

    def _measure(self, external):
        world, astray = self._world, self._world.store["astray"].get("how")
        has_pods = world.story.etcd_pods and astray != "empty"
        if self._site.server.outages:
            return Survey(error="cannot list the etcd pods")
        if external:
            return Survey(external=True, error="etcd is said to be external, but a pod runs it" * has_pods)
        if self._access == "PortForward" and not has_pods:
            return Survey(error="kube-system has no etcd pods")
        if self._access == "PortForward" and astray:
            return Survey((Member("e0", "x0", ("https://10.9.0.0:2380",), False, "healthy", route="x0"),), "e0")
        members = [
            Member(_id(h), h.name, (f"https://10.0.0.{h.number}:2380",), not votes, world.etcd_health(h), route=h.name)
            for h, votes in world.members.items()
        ]
        unready = tuple(host.name for host in world.hosts.values() if has_pods and not host.etcd_runs)
        health = {host: world.etcd_health(host) for host, votes in world.members.items() if votes}
        world.store.record("surveys", {"thread": self._network.clock.thread, "health": health})
        return Survey(tuple(members), _id(world.leader), unready_nodes=unready)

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
                self._site.oracle.acting("remove_member", host)
                self._world.remove_member(host)

        self._network.request(remove, True, True)

    def _host(self, member):
        return next((host for host in self._world.members if _id(host) == member.id), None)

    def _reach(self, member):
        host = self._host(member)
        if not (host and self._world.quorate and self._world.etcd_health(host) == "healthy"):
            raise Unreachable("etcd said: deadline exceeded")
        return host


def _id(host):
    return f"{host.number + 160:x}"


class Site:
    """One cluster, its oracle, and the way to its API server."""

    def __init__(self, network, oracle):
        self.world, self.oracle, world = oracle.world, oracle, oracle.world
        own = runs_nodemend(world.story, world.namespace)
        self.server = network.management if own else Server(network, f"{world.namespace}.workload", world.store)
        self.reached = self.server
        """The server that its kubeconfig leads to just now."""
        world.api_server_changed = lambda up: (self.server.mend if up else self.server.cut)(True)
        if not world.initialised:
            self.server.cut(True)

    def lead(self, how):
        """To another cluster (`elsewhere`), to its own server with no Nodes left in it (`empty`), or home (None)."""
        self.reached = self.server
        if how:
            self.reached = copy(self.server)  # it has the same outages and feeds
            self.reached.store = self.world.elsewhere
            self.reached.host = "elsewhere" if how == "elsewhere" else self.server.host
        self.world.store.record("astray", {"how": how} if how else {})
        for feed in self.server.feeds:
            feed.follow(self.reached, [self.reached.store])


class Network:
    def __init__(self, clock, oracles, cue):
        self.clock, self.cue = clock, cue
        self.management = Server(self, "management", oracles[0].store)
        self.sites = {oracle.world.namespace: Site(self, oracle) for oracle in oracles}
        self.losses, self.journal_losses = [], []
        """Each is `request` or `reply`, and befalls the next write, or the next that a worker makes to a journal."""

    def watch(self, source, cluster, deliver):
        """None if no cluster has that kind."""
        if cluster:
            site = self.sites[cluster.namespace]
            return Feed(self.clock, site.reached, [site.reached.store], source, deliver)
        group, worlds = source.kind.group, [site.world for site in self.sites.values()]
        stores = [world.store for world in worlds if not group.endswith(CAPI if world.story.gardener else GARDENER)]
        if source.kind.plural == "configmaps":
            stores = [self.management.store]
        return Feed(self.clock, self.management, stores, source, deliver) if stores else None

    def request(self, serve, writes, irreversible, loss=""):
        clock = self.clock
        thread = clock.thread
        thread.sent, point = clock.now, "step_io" if thread.step else "watcher_io" if writes else ""
        self.cue(point)
        if irreversible:
            self.cue("acting")
        clock.sleep(0.002 + 0.006 * clock.random.random())
        loss = loss or (self.losses.pop() if writes and self.losses else "")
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
        return self._network.sites[cluster.namespace].reached

    def resource(self, kube, kind):
        return Resource(f"{kind.group}/{kind.versions[0]}", kind.plural)

    def etcd(self, cluster, access):
        return Etcd(self._network, self._network.sites[cluster.namespace], access)

    def call_webhook(self, url, key, idempotency_key, payload, timeout):
        network = self._network
        site = network.sites[network.clock.thread.namespace]
        host = site.world.host(payload["machine"]["uid"])

        def serve():
            site.oracle.acting(payload["effect"], host, idempotency_key)
            reply = site.world.provider.webhook(idempotency_key, host, payload["effect"])
            network.clock.sleep(0.5)
            if not reply:
                raise Busy("it answered HTTP 409")
            return Reply.model_validate(reply)

        return network.request(serve, True, True)
