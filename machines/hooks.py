"""Our pre-terminate hook and the order to an owner: what the owner says, and when each may come off a Machine."""

from collections.abc import Collection

from machines import verdicts
from machines.policy import HAND_OVER
from machines.remediation import Remediation
from machines.snapshots import ClusterInfo, Condition, Machine

# One pass of a KubeadmControlPlane takes up to 35 s, and ends by writing back the order that it read at its start.
WRITE_BACK_S = 60.0
REFUSALS = ("CannotBeRemediated", "InternalError", "RemediationFailed")
ORDERED = "WaitingForRemediation"


def owner_refuses(machine: Machine) -> bool:
    return bool(machine.order and machine.order.reason in REFUSALS)


def answered(order: Condition) -> bool:
    """In the v1beta1 list an owner may change only the message."""
    return order.reason != ORDERED or not order.message.startswith(verdicts.SIGNATURE)


def owner_answer(machine: Machine) -> str:
    """What the owner has said to our order; empty if nothing."""
    order = machine.order
    if not order or not answered(order):
        return ""
    words = filter(None, (order.reason, order.message[:300]))
    return f"{machine.owner_kind} {machine.owner_name} says {': '.join(words)}"


def may_come_off(machine: Machine, cluster: ClusterInfo) -> bool:
    """Whether our hook may go without a measurement, since no removal of a member waits behind it."""
    if machine.deleting:
        # A Cluster that is being deleted needs no quorum. One that is missing may be on its way back from a backup.
        return not machine.owner_hook or (cluster.deleting and bool(cluster.uid))
    return machine.order is None


def stray_order(machine: Machine, repairs: Collection[Remediation], *, contested: bool) -> bool:
    """Whether the Machine has an order of ours that no running repair stands behind."""
    if not machine.order or machine.deleting:
        return False
    if any(r.status.phase == "Running" and r.status.action and r.status.action.deletes for r in repairs):
        return False
    if verdicts.ours(machine.conditions, HAND_OVER):
        return True
    # An owner writes an order back in its own words. Under another health checker it may just as well be that one's.
    return not contested and (machine.our_hook or any(repair.status.ever_handed_over for repair in repairs))
