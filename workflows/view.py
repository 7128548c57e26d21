"""The watcher's view of one workload cluster: its machines, its Nodes, and whether that view can be trusted."""

from collections.abc import Collection, Iterable
from functools import partial
from typing import Any, Protocol

from clusters.feed import Listed
from clusters.target import NODE_CHECKS, NODE_SOURCE, Source
from clusters.targets import TARGETS
from machines import verdicts
from machines.freeze import FRESH_S, Freezer, Outage
from machines.policy import ClusterRef
from machines.quorum import Peer
from machines.snapshots import ClusterInfo, Host, Machine, Node, Rival, Snapshot
from machines.values import NEVER
from workflows.edge import Subscription
from workflows.link import STARTING, Link, blindness
from workflows.management import Management
from workflows.outbox import Outbox, Priority
from workflows.store import ProbeResult
from workflows.tables import Index, Table

WORKLOAD_IN_FLIGHT = 16


class Listener(Protocol):
    def machine_changed(self, old: Machine | None, new: Machine | None, listing: bool) -> None: ...

    def node_changed(self, node: Node, relabelled: bool) -> None: ...

    def rivals_changed(self) -> None: ...

    def freeze_changed(self) -> None: ...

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
        self.machines: dict[str, Machine] = {}
        self.by_node: Index[str, Machine] = Index(lambda machine: machine.node_name or None)
        self.by_lineage: Index[str, Machine] = Index(lambda machine: machine.lineage)
        self._labelled: Index[bool, Machine] = Index(lambda machine: machine.control_plane or None)
        self._control_plane_nodes: Index[bool, Node] = Index(lambda node: node.control_plane or None)
        self._node_checks: Table[Rival] = Table(lambda *_: listener.rivals_changed(), listener.stir)
        self._feeds: list[tuple[Table[Any], Subscription]] = []
        self._policy = ""

    def close(self) -> None:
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
        return (self.nodes.listed and self._node_checks.listed) or self.dormant

    @property
    def rivals(self) -> Iterable[Rival]:
        return (
            *self.management.rivals[self.ref.target][self.ref.namespace, self.ref.name],
            *self._node_checks.items.values(),
        )

    def node(self, machine: Machine) -> Node | None:
        return machine.own(self.nodes.get("", machine.node_name))

    def holder(self, machine: Machine) -> Host | None:
        """The latest snapshot of the object that carries the machine's verdict."""
        if self.target.verdict_on_node or not self.target.machines:
            return self.node(machine)
        found: Machine | None = self.management.tables[self.target.machines].get(machine.namespace, machine.name)
        return found

    def peer(self, machine: Machine) -> Peer:
        return Peer.of(machine, self.node(machine), self._control_plane_nodes[True])

    def control_plane(self) -> Collection[Machine]:
        by_role = (machine for node in self._control_plane_nodes[True] for machine in self.by_node[node.name])
        return {machine.uid: machine for machine in (*self._labelled[True], *by_role)}.values()

    def put(self, old: Machine | None, new: Machine | None, listing: bool) -> None:
        if old:
            old = self.machines.pop(old.uid, None)
        if new:
            self.machines[new.uid] = new
        for index in (self.by_node, self.by_lineage, self._labelled):
            index.update(old, new)
        if old or new:
            self._listener.machine_changed(old, new, listing)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        self._control_plane_nodes.update(old, new)
        counted = [node and (node.unreachable, node.zone, node.control_plane) for node in (old, new)]
        if counted[0] != counted[1] and self.freezer.count(old, new, self.edge.now()):
            self._listener.freeze_changed()
        was, now = (self.target.machine_of(node) if node else None for node in (old, new))
        if was != now:
            self.put(was, now, self.nodes.listing)
        if new and was and not now:
            self._disown(new.name)
        if node := new or old:
            self._listener.node_changed(node, not (old and new and old.labels == new.labels))

    def _disown(self, name: str) -> None:
        """A Node joins before its Machine claims it, so a policy for plain Nodes may have judged it meanwhile."""
        node = self.nodes.get("", name)
        if not (node and node.managed and (changes := verdicts.changes(node.conditions, [], (), 0))):
            return

        def write() -> Snapshot:
            return self.target.write_conditions(self.edge.connections.workload(self.ref), node, changes)

        self.outbox.want(("disown", node.uid), Priority.VERDICT, write, self.nodes.absorb, partial(self._disown, name))
