"""The watcher's writes to a stored Remediation: its status, its finalizer, its Events and its pruning."""

from collections.abc import Callable
from functools import partial

from clusters import ours
from clusters.kube import REMEDIATIONS
from machines.remediation import Remediation, RemediationStatus
from machines.values import seconds
from workflows import metrics
from workflows.management import Management
from workflows.outbox import Priority
from workflows.view import View

Again = Callable[[], None]


def write(view: View, repair: Remediation, status: RemediationStatus, priority: Priority, again: Again) -> None:
    management = view.management
    job = partial(ours.write_journal, view.edge.connections.management, repair, status.but(cluster=view.ref))
    management.outbox.want(("journal", repair.uid), priority, job, management.remediations.absorb, again)


def add_finalizer(management: Management, repair: Remediation, again: Again) -> None:
    job = partial(ours.set_finalizer, management.edge.connections.management, repair, present=True)
    management.outbox.want(("journal", repair.uid), Priority.FAILURE, job, management.remediations.absorb, again)


def drop_finalizer(management: Management, repair: Remediation, again: Again, lost: str = "") -> None:
    """`lost` names what is gone, if the finalizer is dropped for that reason."""

    def dropped(result: Remediation) -> None:
        if lost:
            message = f"{lost} is gone, so nothing more of the repair can be finished or undone"
            management.event(repair, "FinalizerDropped", message, warning=True)
        if not result.deleting:  # else that write has removed it, which the watch is about to say
            management.remediations.absorb(result)

    job = partial(ours.set_finalizer, management.edge.connections.management, repair, present=False)
    management.outbox.want(("journal", repair.uid), Priority.ROUTINE, job, dropped, again)


def expiry(repair: Remediation, management: Management) -> float:
    finished = repair.status.finished_at.timestamp() if repair.status.finished_at else repair.created
    return finished + seconds(management.settings.history_retention)


def prune(repair: Remediation, management: Management, now: float) -> float:
    """Delete a finished Remediation that has been kept long enough. Else, say when it will have been."""
    if now < (due := expiry(repair, management)):
        return due
    path = REMEDIATIONS.path(repair.namespace, repair.name)
    job = partial(management.edge.connections.management.delete, path, repair.uid)
    management.outbox.want(("prune", repair.uid), Priority.ROUTINE, job, lambda _: None, None)
    return now + 3600


def announce(management: Management, old: Remediation, new: Remediation) -> None:
    subject, status = new.spec.subject.name, new.status
    for step in status.steps:
        if step.state in ("Done", "Failed") and step not in old.status.steps:
            management.event(
                new, f"Step{step.state}", f"{subject}: {step.name}: {step.message}", warning=step.state == "Failed"
            )
    if status.phase != old.status.phase and status.phase != "Waiting":
        management.event(new, f"Repair{status.phase}", f"{subject}: {status.message}", warning=status.phase == "Failed")
        if status.finished:
            metrics.REPAIRS.labels(status.phase).inc()
