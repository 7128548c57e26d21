"""Snapshots for tests of the pure decisions."""

from machines.policy import DELETE, PolicySpec
from machines.quorum import Member, Peer
from machines.remediation import MachineRef, RemediationSpec
from machines.situation import Situation
from machines.snapshots import ClusterInfo, Condition, Machine, Node, Owner

NOW = 1_800_000_000.0
CLUSTER = ClusterInfo(name="c1", uid="c1")


def conditions(**statuses):
    return {kind: Condition(kind, status) for kind, status in statuses.items()}


def node(name="m", ready="True", **fields):
    return Node(name=name, uid=f"node-{name}", **{"conditions": conditions(Ready=ready), **fields})


def machine(name="m", **fields):
    return Machine(name=name, uid=f"uid-{name}", **{"node_name": name, "joined": True, **fields})


def peer(name, **fields):
    return Peer(machine(name, control_plane=True, **fields), node(name))


def member(name, health="healthy", **fields):
    return Member(fields.pop("id", f"id-{name}"), name, health=health, **fields)


def spec(**fields):
    return PolicySpec.model_validate({"clusterName": "c1", "selector": {}, **fields})


def situation(manual=False, **fields):
    defaults = {
        "now": NOW,
        "request": RemediationSpec(policy="p", machine=MachineRef(name="m", uid="uid-m"), manual=manual),
        "action": DELETE,
        "machine": machine(),
        "node": node(ready="False"),
        "cluster": CLUSTER,
        "policies": {"p": spec(remediation={"mode": "Automatic"})},
        "owners": [Owner(name="set", uid="set", kind="MachineSet")],
    }
    return Situation(**defaults | fields)
