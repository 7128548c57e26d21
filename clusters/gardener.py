"""Gardener's machine-controller-manager. It owns its Machines' status, so verdicts go on the Nodes."""

import sys
from collections.abc import Mapping

from clusters import objects
from clusters.kube import Kind, Kube
from clusters.objects import SKIP, annotations, dig, first_cause
from clusters.target import Source, write_node_conditions
from machines.policy import ClusterRef
from machines.snapshots import Host, Machine, Node, Owner
from machines.values import NEVER, Json, seconds, span
from machines.verdicts import Changes

GROUP = "machine.sapcloud.io"
_VERSIONS = ("v1alpha1",)
_JOINED = ("Running", "Unknown", "InPlaceUpdating", "InPlaceUpdateSuccessful", "InPlaceUpdateFailed")
_DEFAULT_HEALTH_TIMEOUT = "10m"


def read_machine(raw: Json) -> Machine:
    notes, marks, owner = annotations(raw), objects.labels(raw), objects.controller(raw, GROUP)
    spec, current = raw.get("spec") or {}, dig(raw, "status", "currentStatus") or {}
    # The label is set when the VM is created, well before its Node exists.
    node_name, phase = marks.get("node", ""), current.get("phase")
    had_node = bool(phase in _JOINED or dig(raw, "status", "conditions"))
    causes: dict[str, object] = {
        "is preserved": current.get("preserveExpiryTime")
        or notes.get(f"node.{GROUP}/preserve", "false") not in ("false", ""),
        # Not InPlaceUpdateSuccessful: that phase has no timeout, and only a healthy Node ends it.
        "is being updated in place": phase == "InPlaceUpdating",
        # Both would look like a Machine whose Node never came.
        "has lost its node label, so its health is not known": had_node and not node_name,
        "is Available, so no Node is expected": phase == "Available",
        f"has {SKIP}": SKIP in notes,
    }
    return Machine(
        **objects.host(raw),
        api_version=sys.intern(raw["apiVersion"]),
        pause=first_cause("the Machine", causes),
        node_name=node_name,
        joined=had_node and bool(node_name),
        owner_kind=sys.intern(owner.get("kind", "")),
        owner_name=sys.intern(owner.get("name", "")),
        owner_uid=sys.intern(owner.get("uid", "")),
        lineage=sys.intern(marks.get("name") or owner.get("uid") or raw["metadata"]["uid"]),
        owner_timeout=NEVER if spec.get("disableHealthTimeout") else _timeout(spec.get("healthTimeout")),
    )


def _timeout(text: str | None) -> float:
    try:
        return seconds(text or _DEFAULT_HEALTH_TIMEOUT)
    except ValueError:
        return seconds(_DEFAULT_HEALTH_TIMEOUT)


def read_owner(raw: Json) -> Owner:
    parent = objects.controller(raw, GROUP)
    causes: dict[str, object] = {
        "is frozen": objects.labels(raw).get("freeze") == "True",
        "is paused": dig(raw, "spec", "paused"),
        "is being deleted": objects.deleting(raw),
    }
    return Owner(
        **objects.identity(raw),
        kind=raw["kind"],
        pause=first_cause(f"{raw['kind']} {raw['metadata']['name']}", causes),
        replicas=0 if objects.deleting(raw) else dig(raw, "spec", "replicas") or 0,
        parent_uid=parent.get("uid", ""),
        parent_name=parent.get("name", ""),
    )


class Gardener:
    machines: Source | None = Source("machines", Kind(GROUP, "machines", _VERSIONS), read_machine)
    owners: Mapping[str, Source] = {
        "MachineSet": Source("owners", Kind(GROUP, "machinesets", _VERSIONS), read_owner),
        "MachineDeployment": Source("owners", Kind(GROUP, "machinedeployments", _VERSIONS), read_owner),
    }
    clusters: Source | None = None
    rivals: Source | None = None
    verdict_on_node = True

    def machine_of(self, node: Node) -> Machine | None:
        return None

    def selectors(self, cluster: ClusterRef) -> tuple[str, str]:
        return "", ""

    def write_conditions(self, kube: Kube, holder: Host, changes: Changes) -> Node:
        return write_node_conditions(kube, holder, changes)

    def warning(self, machine: Machine, longest_repair: float) -> str:
        if machine.owner_timeout > longest_repair:
            return ""
        return (
            f"machine-controller-manager replaces a bad machine after {span(machine.owner_timeout)}, and this policy "
            f"may need {span(longest_repair)}; raise healthTimeout (in a Shoot, machineHealthTimeout)"
        )
