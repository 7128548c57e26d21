"""Matching one cluster's Machines with their Nodes, and counting the hosts for the freezes."""

from collections import Counter
from collections.abc import Callable
from typing import Literal

from machines import matching
from machines.freeze import WRONG_CLUSTER, Counted, Freezer, Outage
from machines.matching import LastNode
from machines.snapshots import Machine, Node
from workflows.tables import Index

Presence = Literal["shown", "seen go", "missing"]


class Hosts:
    def __init__(
        self, freezer: Freezer, find: Callable[[str], Node | None], save: Callable[[str, LastNode | None], None]
    ) -> None:
        """`find` looks a Node up by name. `save` keeps a Machine's last Node for the next watcher."""
        self._freezer, self._find, self._save = freezer, find, save
        self.reported: dict[str, Machine] = {}
        """By UID, each Machine as its API server shows it."""
        self.doubted: set[str] = set()
        self.listed_zones: dict[str, str] = {}
        """By name, the zones that policies' statuses gave at our start. They outlive a loss of Redis."""
        self._last: dict[str, LastNode] = {}
        self._counted: dict[str, Counted] = {}
        self._presence: dict[str, Presence] = {}
        self._presences: Counter[Presence] = Counter()
        self._nodes: Index[str, Node] = Index(lambda node: node.provider_id)
        self._unnamed: Index[str, Machine] = Index(lambda machine: None if machine.node_name else machine.provider_id)

    def resume(self, uid: str, last: LastNode) -> None:
        self._last[uid] = last

    def match(self, uid: str, reported: Machine | None) -> Machine | None:
        """Take note of a Machine, or that it is gone. Returns it with what is known of its Node."""
        self._unnamed.update(self.reported.pop(uid, None), reported)
        if not reported:
            self._remember(uid, None)
            self._note(uid, None, None)
            return None
        self.reported[uid], last = reported, self._last.get(uid)
        named = self._find(matching.node_name(reported, last))
        machine, node = matching.match(reported, named, self._nodes[reported.provider_id], last)
        if node:
            self._remember(uid, LastNode.of(node))
        self._note(uid, machine, node)
        return machine

    def node_changed(self, old: Node | None, new: Node | None) -> list[str]:
        """Returns the UIDs of the Machines that name no Node, and have this one's providerID."""
        self._nodes.update(old, new)
        return [machine.uid for machine in self._unnamed.any_of(node.provider_id for node in (old, new) if node)]

    def saw_go(self, uid: str, node: Node) -> None:
        if (last := self._last.get(uid)) and last.uid == node.uid:
            self._remember(uid, last._replace(seen_go=True))

    def node(self, machine: Machine) -> Node | None:
        node, last = self._find(machine.node_name), self._last.get(machine.uid)
        return node if node and (machine.bare or (last and last.uid == node.uid)) else None

    def zone(self, machine: Machine) -> str | None:
        """A machine keeps its zone when its Node goes. None if it went before we knew."""
        if known := self.node(machine) or self._last.get(machine.uid):
            return known.zone
        return self.listed_zones.get(machine.name) if machine.joined else ""

    def count(self, uid: str, new: Counted | None) -> None:
        """`uid` is a Machine's, or where Nodes are the machines a Node's."""
        old = self._counted.pop(uid, None)
        if new:
            self._counted[uid] = new
        if old != new:
            self._freezer.count(old, new)

    def forget(self) -> None:
        for uid in list(self._last):
            self._remember(uid, None)

    def sweep(self) -> None:
        """Forget the Machines that went while no watcher ran."""
        for uid in self._last.keys() - self.reported.keys():
            self._remember(uid, None)

    @property
    def wrong_cluster(self) -> Outage | None:
        if self._presences["shown"] or not (missing := self._presences["missing"]):
            return None
        message = (
            f"{missing} Machines have had Nodes, and the API server shows none of them; check the kubeconfig Secret"
        )
        return Outage(WRONG_CLUSTER, message)

    def _remember(self, uid: str, last: LastNode | None) -> None:
        if last != self._last.pop(uid, None):
            self._save(uid, last)
        if last:
            self._last[uid] = last

    def _note(self, uid: str, machine: Machine | None, node: Node | None) -> None:
        if uid in self._presence:
            self._presences[self._presence.pop(uid)] -= 1
        self.doubted.discard(uid)
        if machine and machine.node_doubt and not machine.deleting:
            self.doubted.add(uid)
        if not (machine and machine.joined) or (machine.deleting and not node):
            self.count(uid, None)
            return
        last = self._last.get(uid)
        self._presence[uid] = "shown" if node else "seen go" if last and last.seen_go else "missing"
        self._presences[self._presence[uid]] += 1
        counted = Counted(self.zone(machine) or "", machine.control_plane, dark=node is None or node.unreachable)
        self.count(uid, None if machine.deleting else counted)
