"""Which Node runs on a Machine's host."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from machines.snapshots import Machine, Node


class LastNode(NamedTuple):
    """What is remembered of the Node that a Machine was last matched with."""

    name: str
    uid: str
    zone: str = ""
    control_plane: bool = False
    seen_go: bool = False
    """A watch showed its deletion. A list without it may be that of another cluster."""

    @classmethod
    def of(cls, node: Node) -> "LastNode":
        return cls(node.name, node.uid, node.zone, node.control_plane)


def node_name(machine: Machine, last: LastNode | None) -> str:
    return machine.node_name or (last.name if last else "")


def match(
    machine: Machine, named: Node | None, same_provider_id: Collection[Node], last: LastNode | None
) -> tuple[Machine, Node | None]:
    """The Machine with what is known of its Node filled in, and that Node. `named` is the one of `node_name`."""
    name, node, doubt = node_name(machine, last), None, ""
    last = last if last and last.name == name else None
    if named and ((last and last.uid == named.uid) or not (_differ(machine, named) or _stale(machine, named))):
        node = named
    elif not machine.node_name and len(same_provider_id) == 1:
        (node,) = same_provider_id
    elif not machine.node_name and same_provider_id:
        doubt = f"{len(same_provider_id)} Nodes have its providerID"
    elif named and not (last and last.seen_go) and not _stale(machine, named):
        doubt = f"Node {name} has providerID {named.provider_id[:200]}, and the Machine has {machine.provider_id[:200]}"

    found = node or last
    known = {
        "node_name": found.name if found else name,
        "joined": machine.joined or found is not None,
        "unlinked": found is not None and not machine.joined,
        "control_plane": machine.control_plane or bool(found and found.control_plane),
        "namesake": named is not None and node is None,
        "node_doubt": doubt,
    }
    changes = {field: value for field, value in known.items() if value != getattr(machine, field)}
    return (replace(machine, **changes) if changes else machine), node  # type: ignore[arg-type]


def _differ(machine: Machine, node: Node) -> bool:
    """Only the last segments are compared, since some providers spell the rest in two ways."""
    if not (machine.provider_id and node.provider_id) or machine.provider_id == node.provider_id:
        return False
    ours, theirs = (host.provider_id.rstrip("/").rpartition("/")[2].casefold() for host in (machine, node))
    return ours != theirs


def _stale(machine: Machine, node: Node) -> bool:
    """Whether an earlier Machine of the same name has left the Node. Gardener names a Node before it exists."""
    if machine.joined or node.ready or node.created > machine.created:
        return False
    return not machine.provider_id or machine.provider_id != node.provider_id
