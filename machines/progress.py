"""What becomes of a Remediation after an irreversible step: it is followed to its end, and then remembered."""

from machines import plan
from machines.case import Case, Decision, Ending, finish
from machines.lifecycle import UNHEALTHY, State
from machines.remediation import EXHAUSTED, TAKEN_OVER, RemediationStatus, Replacement, StepName
from machines.snapshots import Machine
from machines.values import NEVER, moment, seconds, span

TIMED_OUT = "NoReplacement"
GONE = "MachineGone"


def follow(case: Case) -> Decision:
    """Nothing holds a rung that is past an irreversible step."""
    status, machine = case.repair.status.but(phase="Running"), case.machine
    if case.repair.spec.etcd_member:
        return Decision(finish(status, Ending("Succeeded", "MemberRemoved", "the member is removed"), case.now))
    if status.failure and not (case.absent or case.overtaken):
        return _escalate(status, f"{status.action} failed: {status.failure.message}")
    if machine and not (status.delivered or status.replacement or case.overtaken):
        return Decision(status, wants_slot=True)

    status = _timed(case, _claimed(case, status)).but(next=plan.aftermath(status) if machine else _orphaned(status))
    if case.finding and case.finding.health in UNHEALTHY:
        status = status.but(cause=status.cause or case.finding.subject)
    assert status.action and status.rung_deadline
    deadline = max(status.rung_deadline.timestamp(), case.frost.ends(case.grace))
    late, patience = case.now >= deadline, span(seconds(status.action.timeout))

    if machine and (machine.deleting or status.done(StepName.DELETE)):  # our watch may lag behind the journal
        doing = ("DeletionStuck", f"still deleting after {patience}") if late else ("Deleting", "being deleted")
        return _waiting(status, doing[0], f"{machine.name} is {doing[1]}", NEVER if late else deadline)
    fencing = status.next == StepName.FENCE and not late  # the old Node must go, however quick its replacement was
    if status.replacement and not fencing and (ending := _outcome(case, status.replacement)):
        return Decision(finish(_noted(case, status), ending, case.now))
    running = bool(case.finding and case.finding.health == State.RUNNING)
    # Without its etcd member, a Node that merely reports again is not healed.
    back = _rebooted(case) if status.lost_member else late or came_back(case)
    if machine and running and back and not (status.action.deletes or status.replacement):
        ending = Ending("Succeeded", "Healed", "the machine is Running again")
        return Decision(finish(as_its_own_replacement(status, machine, case.now), ending, case.now))
    if late and machine and not status.replacement:
        return _escalate(status, f"{status.action} did not help within {patience}")
    if late:
        return Decision(finish(status, Ending("Failed", TIMED_OUT, f"no replacement ran within {patience}"), case.now))
    if status.replacement:
        return _waiting(status, "WaitingForReplacement", f"{status.replacement.name} is not Running yet", deadline)
    if machine:
        return _waiting(status, "WaitingForEffect", f"{status.action} has {patience} to take effect", deadline)
    return _waiting(status, "WaitingForReplacement", f"a replacement has {patience} to appear and run", deadline)


def _orphaned(status: RemediationStatus) -> StepName | None:
    """A remediator knows its machine by name alone, so it must not be left to restart a namesake."""
    restarts = status.action and not status.action.replaces
    return StepName.RESTORE if restarts and StepName.CREATE_REMEDIATOR in plan.to_restore(status) else None


def as_its_own_replacement(status: RemediationStatus, machine: Machine, now: float) -> RemediationStatus:
    """So that a relapse of a machine that came back is a retry."""
    return status.but(replacement=Replacement(name=machine.name, uid=machine.uid, running_since=moment(now)))


def came_back(case: Case) -> bool:
    """Running proves a restart only for a machine that was bad before, or has booted since."""
    return bool(case.repair.status.cause) or _rebooted(case)


def _rebooted(case: Case) -> bool:
    return bool(case.node and case.node.boot_id != case.repair.status.boot_id)


def _waiting(status: RemediationStatus, reason: str, message: str, wake: float) -> Decision:
    step = status.step(status.next) if status.next else None
    if not (step and step.state in ("Retrying", "Waiting")):  # else its worker has said more than we could
        status = status.but(reason=reason, message=message)
    return Decision(status, wants_slot=True, wake=wake)


def _escalate(status: RemediationStatus, message: str) -> Decision:
    status = status.but(phase="Waiting", reason="Escalating", message=message, rung=status.rung + 1, powered_off=False)
    return Decision(status.but(rung_deadline=None, rung_clock=None, next=None))


def _timed(case: Case, status: RemediationStatus) -> RemediationStatus:
    """The rung's clock starts when its request is delivered, and stands still during a freeze."""
    assert status.action
    if not (status.rung_deadline and status.rung_clock):
        return status.but(rung_deadline=moment(case.now + seconds(status.action.timeout)), rung_clock=moment(case.now))
    if case.frost.outage or (lost := case.frost.stood_still(status.rung_clock.timestamp())) < 0.01:
        return status
    return status.but(rung_deadline=moment(status.rung_deadline.timestamp() + lost), rung_clock=moment(case.now))


def seeks_replacement(status: RemediationStatus) -> bool:
    following = _may_yet_work(status) if status.finished else status.committed or status.in_doubt
    return bool(following and status.baseline and status.action and status.action.replaces and not status.replacement)


def _may_yet_work(status: RemediationStatus) -> bool:
    """It has ended, but a provider that was slow, or whose answer was lost, may still bring a replacement."""
    if status.reason == EXHAUSTED:
        return status.but(rung=status.rung - 1).delivered
    return status.reason == TIMED_OUT or (status.reason == GONE and status.in_doubt is not None)


def _claimed(case: Case, status: RemediationStatus) -> RemediationStatus:
    if not (case.successor and seeks_replacement(status)):
        return status
    return status.but(replacement=Replacement(name=case.successor.machine.name, uid=case.successor.machine.uid))


def _noted(case: Case, status: RemediationStatus) -> RemediationStatus:
    new = status.replacement
    if new and not new.running_since and case.successor and case.successor.health == State.RUNNING:
        return status.but(replacement=Replacement(name=new.name, uid=new.uid, running_since=moment(case.now)))
    return status


def _outcome(case: Case, new: Replacement) -> Ending | None:
    if not case.successor or case.successor.machine.deleting:
        return Ending("Failed", "ReplacementGone", f"its replacement {new.name} was deleted before it ran")
    if case.successor.health == State.FAILED:
        return Ending("Failed", "ReplacementFailed", f"its replacement {new.name} failed too")
    if case.successor.health == State.RUNNING:
        return Ending("Succeeded", "Replaced", f"its replacement {new.name} is Running")
    return None


def afterwards(case: Case) -> Decision:
    """A finished Remediation still keeps the facts that retry limits need, and takes back what it left on a Node."""
    status = _noted(case, _claimed(case, case.repair.status))
    running = bool(case.finding and case.finding.health == State.RUNNING)
    if running and case.repair.stops_others and not status.replacement:
        status = status.but(recovered_at=moment(case.now))
    if running and case.machine and not (case.absent or status.replacement) and status.acted_at:
        status = as_its_own_replacement(status, case.machine, case.now)
    released = running or case.machine is None or status.acted_at is None or status.reason == TAKEN_OVER
    return Decision(status.but(next=StepName.RESTORE if released and plan.to_restore(status) else None))


def needed(case: Case, min_healthy_period: float) -> bool:
    """Whether pruning it could let through a repair that it forbids, or reset a retry count."""
    status = case.repair.status
    if status.next or (case.machine and (case.repair.stops_others or plan.to_restore(status))):
        return True
    if not (status.replacement and case.successor):
        return False
    since = status.replacement.running_since
    return case.successor.health != State.RUNNING or not since or case.now - since.timestamp() < min_healthy_period
