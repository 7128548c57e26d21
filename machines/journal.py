"""Writing a step into the journal: first that it starts, then how it ended. And when to send it again."""

from typing import Literal, NamedTuple

from machines import plan
from machines.remediation import RemediationStatus, Step, StepName
from machines.values import Json, moment, seconds

# A started step is its worker's for CLAIM_S. That worker acts within ACT_WITHIN_S or not at all, which leaves
# the rest for the call itself. So whoever takes over later knows that the first attempt is over.
CLAIM_S = 12.0
ACT_WITHIN_S = 7.0
# Freezes and limits are the watcher's to judge, so its word on them does not last.
QUEUED_S = 10.0
POLL_S = 2.0
LONGEST_BACKOFF_S = 30.0
_KEPT_STEPS = 64
_MARKS = (StepName.CORDON, StepName.ADD_HOOK, StepName.MARK)
_OPEN = ("Started", "InDoubt", "Retrying", "Waiting")


class Outcome(NamedTuple):
    state: Literal["InDoubt", "Retrying", "Waiting", "Done", "Failed", "Dropped"]
    """Dropped: it did nothing and is not due, so it leaves no entry."""
    message: str
    reason: str = ""
    changes: Json = {}
    """Other fields of the status."""
    plan: tuple[StepName, ...] = ()
    """The steps that remain before the request."""
    evicted: bool = False
    """It has evicted a pod, or may have."""
    provider_busy: bool = False


def open_step(status: RemediationStatus, name: StepName) -> Step | None:
    step = status.step(name)
    return step if step and step.state in _OPEN else None


def live_claim(status: RemediationStatus, now: float, webhook_timeout: float) -> Step | None:
    def live(step: Step) -> bool:
        extra = webhook_timeout if step.name == StepName.CALL_WEBHOOK else 0
        return abs(now - step.updated_at.timestamp()) < CLAIM_S + extra

    return next((step for step in status.steps if step.state == "Started" and live(step)), None)


def started(status: RemediationStatus, name: StepName, now: float) -> RemediationStatus:
    earlier, at = open_step(status, name), moment(now)
    step = Step(
        name=name,
        rung=status.rung,
        state="Started",
        attempts=earlier.attempts + 1 if earlier else 1,
        started_at=earlier.started_at if earlier else at,
        updated_at=at,
        template=status.action.template_ref if status.action and name == StepName.CREATE_REMEDIATOR else None,
    )
    steps = [*(s for s in status.steps if s is not earlier), step]
    if len(steps) > _KEPT_STEPS:  # a gate that opens and closes for days must not make the object grow without end
        spent = (StepName.WITHDRAW, StepName.MOVE_LEADERSHIP)
        oldest = next((s for s in steps[:-8] if s.state == "Withdrawn" or s.name in spent), None)
        steps = [s for s in steps if s is not oldest]
    return status.but(steps=steps)


def ended(status: RemediationStatus, step: Step, outcome: Outcome, now: float) -> RemediationStatus:
    """`status` may be newer than the step, since the watcher writes it too."""
    if outcome.evicted and not status.evicted_at:  # also if the eviction has cured the fault, and ended the repair
        status = status.but(evicted_at=moment(now))
    if (outcome.state, outcome.message) == (step.state, step.message):
        return status
    # An earlier attempt that got no answer may have left its mark, and only this entry leads to its removal.
    state = "Retrying" if outcome.state == "Dropped" and step.attempts > 1 and step.name in _MARKS else outcome.state
    # An order that is not there now may have been, and its owner may yet write it back.
    withdrawn = state == "Dropped" and step.attempts > 1 and step.name == StepName.HAND_OVER
    entry = step.model_copy(
        update={"state": "Withdrawn" if withdrawn else state, "message": outcome.message, "updated_at": moment(now)}
    )
    steps = [entry if s == step else s for s in status.steps if s != step or state != "Dropped" or withdrawn]
    status = status.but(steps=steps)
    if step.name == StepName.WITHDRAW and outcome.state == "Done":
        status = status.but(steps=[_withdrawn(s) for s in steps])
    if step.name == StepName.CALL_WEBHOOK:
        status = status.but(provider_busy=_still_busy(status, entry, outcome) or None)
    if status.committed and step.name != StepName.WITHDRAW and not status.finished:
        status = status.but(phase="Running")  # a hold that came too late
        status = status.but(next=step.name) if status.provider_busy else status
    if status.phase == "Running":
        reason = outcome.reason or {"Done": "StepDone", "Dropped": "Replanned"}.get(
            outcome.state, f"Step{outcome.state}"
        )
        status = status.but(reason=reason, message=f"{step.name}: {outcome.message}")
    if not status.finished:  # else the watcher has ended it meanwhile, and that is final
        status = status.but(**outcome.changes)
    if outcome.state in _OPEN:
        return status
    if status.phase != "Running" or outcome.state == "Failed":
        return status.but(next=None if status.next == step.name else status.next)
    return status.but(next=plan.aftermath(status) if status.delivered else next(iter(outcome.plan), None))


def _still_busy(status: RemediationStatus, call: Step, outcome: Outcome) -> bool:
    """Only its latest answer counts, and for no longer than the rung's timeout. Otherwise the gates apply again."""
    if not (status.action and call.state == "InDoubt" and outcome.provider_busy):
        return False
    # The pauses between the attempts are added up, since each attempt may be timed by another worker's clock.
    return sum(_backoff(call.state, attempt) for attempt in range(1, call.attempts)) < seconds(status.action.timeout)


def _withdrawn(step: Step) -> Step:
    undone = step.name in (StepName.ADD_HOOK, StepName.MARK, StepName.HAND_OVER)
    return step.model_copy(update={"state": "Withdrawn"}) if undone else step


def delay(step: Step | None, now: float) -> float:
    """How long after we first see a step in this state its task is due."""
    if not step:
        return 0.0
    if step.state == "Started":
        return min(CLAIM_S, max(0.0, step.updated_at.timestamp() + CLAIM_S - now))
    if step.state == "Waiting":
        return POLL_S
    return _backoff(step.state, step.attempts)


def _backoff(state: str, attempts: int) -> float:
    return min(LONGEST_BACKOFF_S, (2.0 if state == "InDoubt" else 0.25) * 1.5 ** min(attempts - 1, 20))
