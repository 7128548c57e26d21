"""The evidence that a machine has recovered after its repair acted.

That no rule matches proves nothing: Kubernetes turns a silent Node's pressure conditions Unknown, and a host that was
just powered off still shows Ready=True.
"""

import hashlib

from machines.case import Case
from machines.lifecycle import State
from machines.policy import HEALTH, HOLD
from machines.remediation import NodeReport, RemediationStatus
from machines.snapshots import Node
from machines.values import NEVER, seconds

# A heartbeat changes no snapshot, so a repair that waits for one looks this often.
_HEARTBEAT_POLL_S = 60.0


def report(node: Node | None) -> NodeReport:
    if not node:
        return NodeReport()
    states = sorted(f"{kind}={c.status}" for kind, c in node.conditions.items() if kind not in (HEALTH, HOLD))
    digest = hashlib.sha256(" ".join(states).encode()).hexdigest()[:16]
    return NodeReport(uid=node.uid, resource_version=node.version, conditions=digest, heartbeat=node.heartbeat)


def noted(status: RemediationStatus, node: Node | None) -> RemediationStatus:
    """Note that the Node has stopped being Ready, so that its return is a change."""
    if node and not node.ready and status.node_before and changed(status.node_before, node):
        return status.but(node_before=report(node))
    return status


def looks_well(case: Case) -> bool:
    """Its Node is Ready, and matches no rule of its policy, if that still covers it."""
    no_rule = case.finding.health == State.RUNNING if case.finding else not case.covered
    return bool(no_rule and case.node and case.node.ready and not (case.absent or case.blind))


def recovered(case: Case, *, late: bool) -> bool:
    """`late`: the provider has had its time. Before that a heartbeat may be the last one before the restart."""
    status, node = case.repair.status, case.node
    if not (node and looks_well(case)) or case.now < answer_due(status):
        return False
    if rebooted(case):
        return True
    if not (before := status.node_before):  # release 0.1.0 admitted it, and noted only that it was bad
        return bool(status.cause) or late
    return changed(before, node) or (late and _later(before, node) and node.heartbeat != before.heartbeat)


def rebooted(case: Case) -> bool:
    return bool(case.node and case.node.boot_id != case.repair.status.boot_id)


def look_again(case: Case) -> float:
    """When `recovered` may change without any snapshot changing."""
    if not looks_well(case):
        return NEVER
    due = answer_due(case.repair.status)
    return due if case.now < due else case.now + _HEARTBEAT_POLL_S


def answer_due(status: RemediationStatus) -> float:
    """Until when a provider that has not answered may still be at work."""
    step = status.in_doubt
    return step.updated_at.timestamp() + seconds(status.action.timeout) if step and status.action else 0.0


def changed(before: NodeReport, node: Node) -> bool:
    return _later(before, node) and (node.uid, report(node).conditions) != (before.uid, before.conditions)


def _later(before: NodeReport, node: Node) -> bool:
    """A worker reads directly, so the watcher's snapshot may be older than what the journal holds."""
    return node.uid != before.uid or int(node.version or 0) > int(before.resource_version or -1)
