"""What becomes of a Remediation after an irreversible step: it is followed to its end."""

from machines import hooks, plan, recovery, replacements
from machines.case import Case, Decision, Ending, finish
from machines.freeze import FRESH_S
from machines.journal import CLAIM_S
from machines.lifecycle import UNHEALTHY, State
from machines.remediation import NOT_NEEDED, TIMED_OUT, RemediationStatus, Replacement, StepName
from machines.snapshots import Machine
from machines.values import NEVER, moment, seconds, span

# An owner that keeps removing its order has refused in effect, so the rung then runs into its timeout.
_MOST_ORDERS = 3
HEALED = Ending("Succeeded", "Healed", "the machine is Running again")


def follow(case: Case) -> Decision:
    """Nothing holds a rung that is past an irreversible step."""
    status, machine = case.repair.status.but(phase="Running"), case.machine
    if case.repair.spec.etcd_member:
        return Decision(finish(status, Ending("Succeeded", "MemberRemoved", "the member is removed"), case.now))
    if (failure := _failure(case)) and not (case.absent or case.overtaken):
        return _escalate(status, f"{status.action} failed: {failure}")
    if machine and not (status.delivered or status.replacement or case.overtaken):
        return Decision(status, wants_slot=True)

    status = _timed(case, claimed(case, recovery.noted(status, case.node))).but(next=_aftermath(case, status))
    if case.finding and case.finding.health in UNHEALTHY:
        status = status.but(cause=status.cause or case.finding.subject)
    assert status.action and status.rung_deadline
    deadline = max(status.rung_deadline.timestamp(), case.frost.ends(case.grace))
    late, patience = case.now >= deadline, span(seconds(status.action.timeout))

    if machine and (machine.deleting or status.done(StepName.DELETE)):  # our watch may lag behind the journal
        doing = ("DeletionStuck", f"still deleting after {patience}") if late else ("Deleting", "being deleted")
        wake = case.now + CLAIM_S if machine.our_hook and not status.next else NEVER if late else deadline
        return _waiting(status, doing[0], f"{machine.name} is {doing[1]}", wake)
    if status.replacement:
        fencing = status.next == StepName.FENCE and not late  # the old Node must go, however quick its replacement was
        if not status.action.replaces and case.now < (due := recovery.answer_due(status)):
            return _waiting(status, "AwaitingProvider", f"{status.action} has not finished answering", due)
        if not fencing and (ending := _outcome(case, status.replacement)):
            return Decision(finish(noted_running(case, status), ending, case.now))
        if not late:
            return _waiting(status, "WaitingForReplacement", f"{status.replacement.name} is not Running yet", deadline)
    elif machine:
        return _await_effect(case, status, machine, deadline)
    elif owner_has_enough(case):
        ending = Ending("Succeeded", NOT_NEEDED, "the machine is gone, and its owner has as many as it wants")
        return Decision(finish(status.but(replacement_needed=False), ending, case.now))
    if late:
        return Decision(finish(status, Ending("Failed", TIMED_OUT, f"no replacement ran within {patience}"), case.now))
    return _waiting(status, "WaitingForReplacement", f"a replacement has {patience} to appear and run", deadline)


def _await_effect(case: Case, status: RemediationStatus, machine: Machine, deadline: float) -> Decision:
    """The request is delivered, and the machine is still there."""
    assert status.action
    late, patience = case.now >= deadline, span(seconds(status.action.timeout))
    # Without its etcd member, a Node that merely reports again is not healed.
    if (
        not status.action.deletes
        and recovery.recovered(case, late=late)
        and (not status.lost_member or recovery.rebooted(case))
    ):
        return Decision(finish(as_its_own_replacement(status, machine, case.now), HEALED, case.now))
    if late and not (status.action.deletes or status.lost_member) and recovery.looks_well(case):
        message = f"the machine looks well, but its Node has not reported in the {patience} since {status.action}"
        return Decision(finish(status, Ending("Failed", "NoEffect", message), case.now))
    if _order_is_lost(case, status, machine):
        assert status.rung_clock
        if case.now < (seen_by := min(deadline, status.rung_clock.timestamp() + FRESH_S)):  # our watch may lag
            return _waiting(status, "WaitingForEffect", f"{status.action} has {patience} to take effect", seen_by)
        status = status.but(phase="Waiting", reason="Withdrawing", message="the order is gone, so it is given again")
        return Decision(status.but(next=StepName.WITHDRAW, rung_deadline=None, rung_clock=None))
    answer = f"; {said}" if status.done(StepName.HAND_OVER) and (said := hooks.owner_answer(machine)) else ""
    if late:
        return _escalate(status, f"{status.action} did not help within {patience}{answer}")
    return _waiting(status, "WaitingForEffect", f"{status.action} has {patience} to take effect{answer}", deadline)


def _order_is_lost(case: Case, status: RemediationStatus, machine: Machine) -> bool:
    """It was removed, as during a hold that came and went while its worker stalled. No owner would ever act."""
    given = sum(step.name == StepName.HAND_OVER and step.rung == status.rung for step in status.steps)
    return case.revocable and not (machine.order or case.frost.outage) and given < _MOST_ORDERS


def _failure(case: Case) -> str:
    """The words in which this rung's provider, or the machine's owner, has given up."""
    status = case.repair.status
    if status.failure:
        return status.failure.message
    refused = status.done(StepName.HAND_OVER) and case.machine and hooks.owner_refuses(case.machine)
    return hooks.owner_answer(case.machine) if refused and case.machine else ""


def _aftermath(case: Case, status: RemediationStatus) -> StepName | None:
    if not case.machine and status.polls_without_node:
        return StepName.CALL_WEBHOOK
    if not case.machine:
        # A remediator knows its machine by name alone, so it must not be left to restart a namesake.
        restarts = status.action and not status.action.replaces
        return StepName.RESTORE if restarts and StepName.CREATE_REMEDIATOR in plan.to_restore(status) else None
    # The hook may be that of an earlier rung or repair. Right after its release, our watch may still show it.
    release = status.step(StepName.RELEASE_HOOK)
    just_released = release and release.state == "Done" and abs(case.now - release.updated_at.timestamp()) < CLAIM_S
    if case.machine.deleting and case.machine.our_hook and not just_released:
        return StepName.RELEASE_HOOK
    waits = release and release.state != "Done" and case.machine.deleting
    return StepName.RELEASE_HOOK if waits else plan.aftermath(status)


def owner_has_enough(case: Case) -> bool:
    pool = case.pool()
    return pool.owned and not pool.short


def as_its_own_replacement(status: RemediationStatus, machine: Machine, now: float) -> RemediationStatus:
    """So that a relapse of a machine that came back is a retry."""
    return status.but(replacement=Replacement(name=machine.name, uid=machine.uid, running_since=moment(now)))


def _waiting(status: RemediationStatus, reason: str, message: str, wake: float) -> Decision:
    step = status.step(status.next) if status.next else None
    if not (step and step.state in ("Retrying", "Waiting")):  # else its worker has said more than we could
        status = status.but(reason=reason, message=message)
    return Decision(status, wants_slot=True, wake=wake)


def _escalate(status: RemediationStatus, message: str) -> Decision:
    status = status.but(phase="Waiting", reason="Escalating", message=message, rung=status.rung + 1, powered_off=False)
    return Decision(
        status.but(rung_failure=message, provider_busy=None, rung_deadline=None, rung_clock=None, next=None)
    )


def _timed(case: Case, status: RemediationStatus) -> RemediationStatus:
    """The rung's clock starts when its request is delivered, and stands still during a freeze."""
    assert status.action
    if not (status.rung_deadline and status.rung_clock):
        return status.but(rung_deadline=moment(case.now + seconds(status.action.timeout)), rung_clock=moment(case.now))
    if case.frost.outage or (lost := case.frost.stood_still(status.rung_clock.timestamp())) < 0.01:
        return status
    return status.but(rung_deadline=moment(status.rung_deadline.timestamp() + lost), rung_clock=moment(case.now))


def claimed(case: Case, status: RemediationStatus) -> RemediationStatus:
    if not (case.successor and any(replacements.sought(status))):
        return status
    new = Replacement(name=case.successor.machine.name, uid=case.successor.machine.uid)
    return status.but(replacement=new, sought_since=None)


def noted_running(case: Case, status: RemediationStatus) -> RemediationStatus:
    new = status.replacement
    if new and not new.running_since and case.successor and case.successor.health == State.RUNNING:
        return status.but(replacement=Replacement(name=new.name, uid=new.uid, running_since=moment(case.now)))
    return status


def _outcome(case: Case, new: Replacement) -> Ending | None:
    if not case.successor or case.successor.machine.deleting:
        return Ending("Failed", "ReplacementGone", f"its replacement {new.name} was deleted before it ran")
    if case.successor.health == State.FAILED:
        return Ending("Failed", "ReplacementFailed", f"its replacement {new.name} failed too")
    if case.successor.health != State.RUNNING:
        return None
    status, machine = case.repair.status, case.successor.machine
    same_host = status.baseline and (status.baseline.name, status.baseline.lineage) == (machine.name, machine.lineage)
    if same_host and status.action and not status.action.replaces:
        return HEALED._replace(message="its Node has registered anew, and is Running")
    return Ending("Succeeded", "Replaced", f"its replacement {new.name} is Running")
