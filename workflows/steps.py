"""Running a repair step: journal it, do it, journal how it went. It is safe to run twice, late, or by hand."""

from clusters import ours
from clusters.errors import ApiError, Busy, ClusterError, Unreachable
from machines import control_plane, journal, plan, recovery
from machines.journal import Outcome
from machines.remediation import IRREVERSIBLE, REQUESTS, Remediation, Step, StepName
from machines.values import seconds
from workflows import actions, aftercare, metrics
from workflows.job import Held, Job
from workflows.reading import Context

_CONFLICTS = 5
# A provider's answer may never come again, so a journal that cannot be written is tried after each of these pauses.
_RECORD_PAUSES_S = (0.25, 0.5, 1.0, 2.0, 4.0, 8.0)


class Refused(Exception):
    """The step is not due. Nothing was changed."""


def run(context: Context, name: StepName, namespace: str, remediation: str, queued_s: float = 0.0) -> str:
    """Returns what happened, in a sentence. `queued_s` is how long the watcher's task has waited; 0 for a person's."""
    if queued_s > journal.QUEUED_S:
        raise Refused(f"it has waited {queued_s:.0f}s in the queue; it will be sent again if it is still due")
    began, kube = context.stopwatch(), context.connections.management
    repair = _due(context, name, ours.read_remediation(kube, namespace, remediation), f"{namespace}/{remediation}")
    earlier = journal.open_step(repair.status, name)
    if not (earlier and earlier.state == "Waiting"):  # a step that polls was journalled by its first run
        try:
            repair = ours.write_journal(kube, repair, journal.started(repair.status, name, context.now()))
        except ApiError as error:
            if error.conflict:
                raise Refused("the Remediation has just changed; it will be sent again if it is still due") from None
            raise
    step = repair.status.step(name)
    assert step
    in_doubt = name in IRREVERSIBLE and earlier is not None and earlier.state != "Retrying"
    with Job(context, repair, step, began) as job:
        outcome = _attempt(job, in_doubt)
    _record(context, repair, step, outcome._replace(changes=job.changes | outcome.changes))
    metrics.STEP_DURATION.labels(name, outcome.state).observe(context.stopwatch() - began)
    return f"{repair.spec.subject.name}: {outcome.state}: {outcome.message}"


def _due(context: Context, name: StepName, repair: Remediation | None, title: str) -> Remediation:
    if not repair:
        raise Refused(f"there is no Remediation {title}")
    if repair.problem:
        raise Refused(f"Remediation {title} cannot be read: {repair.problem}")
    status = repair.status
    tidying = name in (StepName.WITHDRAW, StepName.RESTORE) or (status.unsettled and status.unsettled.name == name)
    if not (status.cluster and status.cluster.namespace == repair.namespace) or (
        status.phase != "Running" and not tidying
    ):
        raise Refused(f"Remediation {title} is not admitted: it is {status.phase or 'new'} {status.reason}".strip())
    if status.next != name:
        raise Refused(f"the step that is due for {title} is {status.next or 'none'}")
    webhook = context.settings.webhooks.get(status.action.webhook or "") if status.action else None
    if claim := journal.live_claim(status, context.now(), seconds(webhook.timeout) if webhook else 0):
        raise Refused(f"another worker is at {claim.name}")
    return repair


def _attempt(job: Job, in_doubt: bool) -> Outcome:
    name = job.step.name
    for conflicts_left in reversed(range(_CONFLICTS)):
        try:
            if name in aftercare.STEPS:
                return aftercare.STEPS[name](job)
            if in_doubt and name != StepName.CALL_WEBHOOK:
                if landed := actions.landed(job):
                    return landed
                in_doubt = False
            return _advance(job, in_doubt)
        except Held as held:
            changes = {"phase": "Waiting", "reason": held.answer.name, "message": held.answer.message, "next": None}
            return Outcome("InDoubt" if in_doubt else "Dropped", held.answer.message, changes=changes)
        except ClusterError as error:
            if isinstance(error, ApiError) and error.conflict and conflicts_left:
                job.sent = False
                continue
            unanswered = isinstance(error, Unreachable) or (isinstance(error, ApiError) and error.code >= 500)
            doubtful = in_doubt or (job.sent and unanswered and name in IRREVERSIBLE)
            waiting = job.step.state == "Waiting"
            return Outcome(
                "InDoubt" if doubtful else "Waiting" if waiting else "Retrying",
                str(error),
                actions.TROUBLE.get(name, ""),
                provider_busy=isinstance(error, Busy),
            )
    raise AssertionError("the last round never continues")


def _advance(job: Job, in_doubt: bool) -> Outcome:
    """A step before or at the request."""
    name, status = job.step.name, job.status
    if status.phase != "Running":
        # If it is admitted again meanwhile, the step is still due.
        return Outcome("InDoubt" if in_doubt else "Dropped", "its worker stopped before it had an answer", plan=(name,))
    # A provider that said it is at work may have lost the request since, and would then take ours for a new one.
    polling = bool(status.provider_busy and not status.lost_member)
    if not (s := job.situation(measure=polling or not status.committed)):
        if status.polls_without_node:
            return actions.poll_webhook(job)
        return Outcome("InDoubt" if in_doubt else "Dropped", "the machine is gone", changes={"next": None})
    if not status.committed:
        job.check(s, in_doubt=in_doubt)
    elif s.quorum and s.quorum.refusal:
        return Outcome("InDoubt", s.quorum.message)
    elif s.heir:  # the watcher is about to see it too, and ends the repair
        return Outcome("InDoubt" if in_doubt else "Retrying", f"its providerID now belongs to Node {s.heir}")
    steps = [name] if in_doubt else plan.remaining(s, status)
    if name == StepName.ADD_HOOK and s.machine.our_hook:  # the journal must show it, or nothing would release it
        return Outcome("Done", "an earlier attempt had its effect", plan=tuple(steps))
    if steps[:1] != [name]:
        return Outcome("Dropped", "it is not needed now", plan=tuple(steps))
    if status.lost_member and s.action.deletes and (cause := control_plane.deletion_waits(s)):
        return Outcome("Retrying" if name in IRREVERSIBLE else "Waiting", cause, "ControlPlaneBusy")
    if name in REQUESTS and s.node and not in_doubt:
        job.changes = {"node_before": recovery.report(s.node), "boot_id": s.node.boot_id}
    return actions.STEPS[name](job, s)._replace(plan=tuple(steps[1:]))


def _record(context: Context, repair: Remediation, step: Step, outcome: Outcome) -> None:
    irreplaceable = outcome.evicted or (step.name in IRREVERSIBLE and outcome.state != "Retrying")
    for pause in _RECORD_PAUSES_S if irreplaceable else ():
        try:
            return _write_outcome(context, repair, step, outcome)
        except ClusterError:
            context.sleep(pause)
    return _write_outcome(context, repair, step, outcome)


def _write_outcome(context: Context, repair: Remediation, step: Step, outcome: Outcome) -> None:
    kube, current = context.connections.management, repair
    for conflicts_left in reversed(range(2 * _CONFLICTS)):
        status = journal.ended(current.status, step, outcome, context.now())
        try:
            if status != current.status:
                ours.write_journal(kube, current, status)
            return
        except ApiError as error:
            if not (error.conflict and conflicts_left):
                raise
        fresh = ours.read_remediation(kube, repair.namespace, repair.name)
        if not (fresh and fresh.uid == repair.uid and step in fresh.status.steps) or fresh.problem:
            return  # whoever took the step over will find what we did
        current = fresh
