"""The steps after the request, and those that take back what a repair left behind."""

from collections.abc import Callable

from clusters import capi, nodes, remediators
from clusters.errors import ApiError
from clusters.kube import NODES
from clusters.objects import deleting
from machines import hooks, plan, recovery
from machines.journal import Outcome
from machines.policy import HAND_OVER
from machines.remediation import TAKEN_OVER, StepName
from machines.snapshots import Machine
from workflows.actions import remediator
from workflows.job import Job

# How long the owner has to remove the member on the strength of one measurement.
RELEASE_S = 10.0


def release_hook(job: Job) -> Outcome:
    """Let the owner remove the member, for a short while after each good measurement."""
    if not (machine := job.machine()):
        return Outcome("Done", "the Machine is gone")
    if not machine.deleting:
        return Outcome("Waiting", hooks.owner_answer(machine) or "its owner has not deleted it yet", "WaitingForOwner")
    if hooks.may_come_off(machine, job.reader.info()):
        if machine.our_hook:
            capi.set_hook(job.management, machine, present=False)
        return Outcome("Done", "its owner has no member left to remove, or the whole cluster is going")
    if not machine.our_hook:
        if abs(job.context.now() - job.step.updated_at.timestamp()) < RELEASE_S and job.step.state == "Waiting":
            return Outcome("Waiting", job.step.message, "Deleting")
        capi.set_hook(job.management, machine, present=True)
        return Outcome("Waiting", f"its owner did not finish within {RELEASE_S:g}s, so our hook is back", "Deleting")
    if not machine.at_hooks:
        return Outcome("Waiting", "its Node is being drained", "Deleting")
    if not (s := job.situation(measure=True)):
        return Outcome("Done", "the Machine is gone")
    listed = [member.id for member in s.survey.members] if s.survey else []
    gone = bool(listed and job.status.member and job.status.member not in listed)
    if s.quorum and s.quorum.refusal and not (gone and s.quorum.refusal == "EtcdQuorum"):
        return Outcome("Waiting", s.quorum.message, s.quorum.refusal)
    if not _release(job, s.machine):
        return Outcome("Waiting", job.step.message or "the Machine has just changed", "Deleting")
    if gone:
        return Outcome("Done", "its member is gone, so our hook is released")
    return Outcome(
        "Waiting", f"our hook is released: {s.quorum.message if s.quorum else 'there is no etcd'}", "Deleting"
    )


def _release(job: Job, machine: Machine) -> bool:
    """False if the Machine changed under us. Runs overlap, and starting over would undo the other's release at once."""
    if not machine.our_hook:
        return False
    job.confirm()
    try:
        capi.set_hook(job.management, machine, present=False)
    except ApiError as error:
        if error.conflict:
            return False
        raise
    return True


def check_remediator(job: Job) -> Outcome:
    created = job.status.step(StepName.CREATE_REMEDIATOR)
    assert created
    target = remediator(job, created)
    if not (raw := target.find()):
        return Outcome("Done", f"the {target.kind} is gone")
    said = remediators.outcome(raw)
    if not said or said.status not in ("True", "False"):
        return Outcome("Waiting", f"the {target.kind} is at work", "WaitingForEffect")
    words = ": ".join(
        filter(None, (f"the {target.kind} says Succeeded={said.status}", said.reason, said.message[:300]))
    )
    return Outcome("Done" if said.status == "True" else "Failed", words)


def fence(job: Job) -> Outcome:
    """Only ever due after a provider has said that the machine is powered off."""
    node = job.reader.node(job.status.node_name)
    if not node or node.uid != job.repair.spec.subject.uid or node.boot_id != job.status.boot_id:
        return Outcome("Done", "the Node is gone, or has booted again")
    if node.ready and job.status.node_before and recovery.changed(job.status.node_before, node):
        return Outcome("Done", "the Node has reported again, and is Ready")
    job.confirm()
    if job.status.action and job.status.action.replaces:
        job.reader.workload.delete(NODES.path("", node.name), node.uid)
        return Outcome("Done", f"Node {node.name} is deleted")
    nodes.taint(job.reader.workload, node)
    return Outcome("Done", f"{node.name} has the out-of-service taint")


def withdraw(job: Job) -> Outcome:
    """Take back the standing orders of a rung that has stopped short."""
    status, standing = job.status, plan.to_withdraw(job.status)
    lingering = _stop_remediators(job) if StepName.CREATE_REMEDIATOR in standing else ""
    machine = job.machine() if standing - {StepName.CREATE_REMEDIATOR} else None
    order = next((s for s in status.steps if s.name == StepName.HAND_OVER and s.state == "Done"), None)
    if order and (not machine or machine.deleting):
        return Outcome("Dropped", "its owner has acted already", changes={"phase": "Running", "rung": order.rung})
    if machine and StepName.HAND_OVER in standing:
        ordered, machine = machine.order, capi.set_order(job.management, machine, None)
        if ordered:  # the owner may be deleting it just now, so the next run looks again
            return Outcome("Waiting", f"{HAND_OVER} is removed")
    # After a hand-over the owner may write the order back and act on it, so the watcher takes that hook off later.
    if machine and machine.our_hook and not (machine.deleting or machine.order or status.ever_handed_over):
        capi.set_hook(job.management, machine, present=False)
    owners = job.reader.owners(machine) if machine and not machine.deleting and StepName.MARK in standing else []
    if machine and owners and owners[0].in_progress and owners[0].in_progress.machine == machine.name:
        capi.set_mark(job.management, owners[0], None)
    return Outcome("Done", f"withdrawn: {', '.join(sorted(standing))}{lingering}")


def _stop_remediators(job: Job) -> str:
    """Returns a remark on a deleted object that stays.

    We do not wait for it. With a dead host it never goes, and each minute favours metal3's ungated hand-over.
    """
    remark = ""
    for target in _remediators(job):
        target.mark_timed_out(job.context.now())
        if (raw := target.find()) and deleting(raw):
            remark = f"; the {target.kind} is deleted, but its remediator has not let go of it"
    return remark


def restore(job: Job) -> Outcome:
    lasting, status = plan.to_restore(job.status), job.status
    on_node = lasting & {StepName.CORDON, StepName.FENCE}
    if on_node and status.acted_at and status.reason != TAKEN_OVER:
        node = job.reader.node(status.node_name)
        if node and node.uid == job.repair.spec.subject.uid and not node.ready:
            return Outcome("Waiting", f"Node {node.name} is not Ready")
    for target in _remediators(job):
        # Without the mark, self-node-remediation never drops its finalizer from an object whose Node is gone.
        if not (machine := job.machine()) or machine.deleting:
            target.mark_timed_out(job.context.now())
        target.remove()
    if on_node:
        nodes.restore(job.reader.workload, status.node_name, job.repair.spec.subject.uid)
    if StepName.MARK in lasting:
        ref = status.owner  # release 0.1.0 recorded none
        owner = job.reader.owner(ref.kind, ref.name) if ref else job.reader.owner(*job.reader.info().control_plane)
        if owner and owner.in_progress and owner.in_progress.machine == job.repair.spec.subject.name:
            capi.set_mark(job.management, owner, None)
    return Outcome("Done", f"undone: {', '.join(sorted(lasting))}")


def _remediators(job: Job) -> list[remediators.Remediator]:
    return [remediator(job, step) for step in job.status.steps if step.template]


STEPS: dict[StepName, Callable[[Job], Outcome]] = {
    StepName.RELEASE_HOOK: release_hook,
    StepName.CHECK_REMEDIATOR: check_remediator,
    StepName.FENCE: fence,
    StepName.WITHDRAW: withdraw,
    StepName.RESTORE: restore,
}
