"""The watcher's view of one workload cluster: its machines, its Nodes, and whether that view can be trusted."""

from collections.abc import Collection
from functools import partial
from operator import attrgetter
from typing import Any, Protocol

from clusters import karpenter
from clusters.errors import MissingSecret
from clusters.feed import Listed
from clusters.target import NODE_CHECKS, NODE_SOURCE, Source
from clusters.targets import TARGETS
from machines import replacements, verdicts
from machines.freeze import FRESH_S, Counted, Freezer, Outage
from machines.matching import LastNode
from machines.policy import ClusterRef
from machines.quorum import Peer
from machines.snapshots import ClusterInfo, Host, Machine, Node, Rival, Snapshot
from machines.values import NEVER
from workflows.edge import Subscription
from workflows.hosts import Hosts
from workflows.link import STARTING, Link, blindness
from workflows.management import Management
from workflows.outbox import Outbox, Priority
from workflows.store import NODE_OF, ProbeResult
from workflows.tables import Index, MultiIndex, Table

WORKLOAD_IN_FLIGHT = 16

_matched_by = attrgetter("provider_id", "zone", "control_plane", "ready", "unreachable")


class Listener(Protocol):
    def machine_changed(self, old: Machine | None, new: Machine | None, listing: bool) -> None: ...

    def node_changed(self, node: Node, relabelled: bool) -> None: ...

    def rivals_changed(self) -> None: ...

    def selects(self, node: Node) -> bool: ...

    def stir(self) -> None: ...


class View:
    def __init__(self, management: Management, ref: ClusterRef, listener: Listener) -> None:
        self.management, self.ref, self.target, self._listener = management, ref, TARGETS[ref.target], listener
        self.edge, self.timers = management.edge, management.timers
        self.began = self.edge.now()
        self.freezer = Freezer()
        self.outbox = Outbox(self.edge, self.timers, WORKLOAD_IN_FLIGHT) if ref.secret else management.outbox
        self.link: Link | None = None
        self.nodes: Table[Node] = Table(self._node_changed, listener.stir)
        self.hosts = Hosts(self.freezer, lambda name: self.nodes.get("", name), self._save_node)
        self.machines: dict[str, Machine] = {}
        """By UID, each with what is known of its Node."""
        self.by_node: Index[str, Machine] = Index(lambda machine: machine.node_name or None)
        self.by_lineage: MultiIndex[str, Machine] = MultiIndex(replacements.keys_of)
        self._control_plane: Index[bool, Machine] = Index(lambda machine: machine.control_plane or None)
        self._node_checks: Table[Rival] = Table(lambda *_: listener.rivals_changed(), listener.stir)
        self._feeds: list[tuple[Table[Any], Subscription]] = []
        self._karpenters: Table[karpenter.Controller] = Table(
            lambda *_: listener.rivals_changed(), listener.rivals_changed
        )
        self._karpenter_feed: Subscription | None = None
        self._policy = ""

    def close(self) -> None:
        if self._karpenter_feed:
            self._karpenter_feed.close()
            self._karpenter_feed = None
        for _, feed in self._feeds:
            feed.close()
        self._feeds = []
        self._stop_probing()

    def _disconnect(self) -> None:
        self.close()
        self.nodes.take(Listed([], "0"))
        self.nodes = Table(self._node_changed, self._listener.stir)

    def probe_for(self, policy: str) -> None:
        """Workers find a cluster through a policy's name, so it is probed while it has one."""
        self._policy = policy
        if not policy:
            self._stop_probing()

    def _stop_probing(self) -> None:
        if self.link:
            self.link.close()
            self.link = None

    def look(self, now: float) -> Outage | None:
        """Connect once there is something to connect to, and say what keeps us from seeing."""
        if self._feeds and self.dormant:  # it had no status when we first looked, or is a new one with an old name
            self._disconnect()
        if not self._feeds and self.management.info(self.ref) and not self.dormant:
            self._watch(NODE_SOURCE, self.nodes)
            self._watch(NODE_CHECKS, self._node_checks)
            self.began = now
        if self._feeds and self._policy and self.ref.secret and not self.link:
            self.link = Link(self.edge, self.timers, str(self.ref), self._named, self._listener.stir)
        own = blindness([self.link], [table for table, _ in self._feeds], now)
        shared = self.management.outage(self.target, now)
        if not shared and not self.management.info(self.ref):
            return Outage("NoFreshView", f"Cluster {self.ref.name} does not exist; check clusterName")
        outage = own if shared in (None, STARTING) and own else shared
        if not outage and self._feeds:
            outage = self.hosts.wrong_cluster
        patience = self.began + FRESH_S
        self.timers.set(
            (self, "patience"), patience if outage is STARTING and now < patience else NEVER, self._listener.stir
        )
        return outage

    def _watch(self, source: Source, table: Table[Any]) -> None:
        self._feeds.append((table, self.edge.watch(source, self.ref, "", table.take)))

    def probed(self, result: ProbeResult) -> None:
        if self.link:
            self.link.take(result, self._feeds)

    def _named(self) -> tuple[str, str]:
        return self.ref.namespace, self._policy

    @property
    def info(self) -> ClusterInfo:
        return self.management.info(self.ref) or ClusterInfo.missing(self.ref.name)

    @property
    def dormant(self) -> bool:
        """Its control plane never came up, so there is no API server to ask."""
        return not self.info.initialised and not any(m.joined for m in self.machines.values())

    @property
    def knows_machines(self) -> bool:
        local = self.target.machines or self.knows_nodes
        return bool(local) and all(table.listed for table in self.management.needed_by[self.target])

    @property
    def knows_nodes(self) -> bool:
        karpenter_known = not self._karpenter_feed or self._karpenters.listed or self._karpenters.trouble
        return bool(self.nodes.listed and self._node_checks.listed and karpenter_known) or self.dormant

    @property
    def secret_gone(self) -> bool:
        return isinstance(self.nodes.trouble, MissingSecret)

    def rival(self, machine: Machine) -> str:
        """The name of another health checker that covers the machine; empty if none does."""
        node, managed = self.node(machine), self.management.rivals[self.ref.target][self.ref.namespace, self.ref.name]
        for rival in (*managed, *self._node_checks.items.values()):
            if rival.selects(machine, node):
                return f"{rival.kind} {rival.name}"
        return karpenter.rival(self._karpenters.items.values()) if karpenter.made(node) else ""

    def node(self, machine: Machine) -> Node | None:
        return self.hosts.node(machine)

    def holder(self, machine: Machine) -> Host | None:
        """The latest snapshot of the object that carries the machine's verdict."""
        if self.target.verdict_on_node or not self.target.machines:
            return self.node(machine)
        found: Machine | None = self.management.tables[self.target.machines].get(machine.namespace, machine.name)
        return found

    def peer(self, machine: Machine) -> Peer:
        return Peer(machine, self.node(machine))

    def control_plane(self) -> Collection[Machine]:
        return self._control_plane[True]

    def put(self, old: Machine | None, new: Machine | None, listing: bool) -> None:
        if old and not (new and new.uid == old.uid):
            self._put(old.uid, None, listing)
        if new:
            self._put(new.uid, new, listing)

    def rematch(self) -> None:
        """What is remembered of the Nodes has changed."""
        for uid, machine in list(self.hosts.reported.items()):
            self._put(uid, machine, listing=True)

    def recount(self) -> None:
        """A policy's selector has changed."""
        for node in () if self.target.machines else self.nodes.items.values():
            self._count(node.uid, node)

    def _put(self, uid: str, reported: Machine | None, listing: bool) -> None:
        new = self.hosts.match(uid, reported) if self.target.machines else reported
        if new is self.machines.get(uid):
            return
        old = self.machines.pop(uid, None)
        if new:
            self.machines[uid] = new
        for index in (self.by_node, self.by_lineage, self._control_plane):
            index.update(old, new)
        self._listener.machine_changed(old, new, listing)

    def _save_node(self, uid: str, last: LastNode | None) -> None:
        self.edge.save(str(self.ref), NODE_OF + uid, last)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        node = new or old
        assert node
        if self.target.machines:
            self._match_machines_of(node.name, old, new)
        else:
            self._count(node.uid, new)
            was, now = (self.target.machine_of(node) if node else None for node in (old, new))
            if was != now:
                self.put(was, now, self.nodes.listing)
            if was and new and not now:
                self._disown(new.name)
        # Few clusters have Karpenter, so the others need neither the watch nor the right to it.
        if self._feeds and not self._karpenter_feed and karpenter.made(new):
            self._karpenter_feed = self.edge.watch(karpenter.SOURCE, self.ref, "", self._karpenters.take)
        self._listener.node_changed(node, not (old and new and old.labels == new.labels))

    def _match_machines_of(self, name: str, old: Node | None, new: Node | None) -> None:
        if old and new and _matched_by(old) == _matched_by(new):
            return
        for uid in dict.fromkeys([*(m.uid for m in self.by_node[name]), *self.hosts.node_changed(old, new)]):
            if old and not new and not self.nodes.listing:
                self.hosts.saw_go(uid, old)
            self._put(uid, self.hosts.reported[uid], listing=True)

    def _count(self, uid: str, node: Node | None) -> None:
        """Where Nodes are the machines, all count but those that are meant to be down."""
        if node and not (node.shut_down and not self._listener.selects(node)):
            self.hosts.count(uid, Counted(node.zone, node.control_plane, node.unreachable))
        else:
            self.hosts.count(uid, None)

    def _disown(self, name: str) -> None:
        """A Node joins before its Machine claims it, so a policy for plain Nodes may have judged it meanwhile."""
        node = self.nodes.get("", name)
        if not (node and node.managed and (changes := verdicts.changes(node.conditions, [], (), 0))):
            return

        def write() -> Snapshot:
            return self.target.write_conditions(self.edge.connections.workload(self.ref), node, changes)

        self.outbox.want(("disown", node.uid), Priority.VERDICT, write, self.nodes.refresh, partial(self._disown, name))
