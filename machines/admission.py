"""What becomes of a Remediation before its first irreversible step: it waits, is admitted, or ends."""

from machines import finished, plan, progress, recovery
from machines.case import Case, Decision, Ending, finish
from machines.freeze import Outage
from machines.gates import MEASURING, Answer, first_hold
from machines.journal import LONGEST_BACKOFF_S
from machines.lifecycle import State
from machines.policy import DELETE, Action
from machines.remediation import (
    BY_HAND,
    DRY_RUN,
    EXHAUSTED,
    GONE,
    REQUESTS,
    TAKEN_OVER,
    Gate,
    RemediationStatus,
    Step,
    StepName,
)
from machines.situation import Situation
from machines.values import NEVER, moment, seconds, span, stamp


def decide(case: Case) -> Decision:
    status = case.repair.status
    if case.cluster_gone and case.machine is None and status.phase:
        # No replacement will come, and there is nothing left to undo.
        gone = Ending("Cancelled", "ClusterGone", "its Cluster no longer exists")
        return Decision(status.but(next=None) if status.finished else finish(status, gone, case.now))
    if status.finished:
        return finished.afterwards(case)
    if case.absent and status.unsettled and status.phase == "Running":
        return Decision(status)  # probably our own delete, which its worker is about to journal
    if _past_the_gates(case):
        return progress.follow(case)
    if _unguarded_deletion(case):
        return _adopt(case)

    ending, hold = _ending(case), _hold(case)
    if ending or hold or case.dry:
        return _stand_back(case, ending, hold)
    if case.revocable and status.phase == "Running":
        return progress.follow(case)
    if status.phase == "Running":
        # A worker that found nothing left to do must not leave it holding its slot with no step due.
        steps = plan.remaining(case.situation, status) if case.situation and not status.next else []
        return Decision(status.but(next=steps[0]) if steps else status, wants_slot=True)
    if plan.to_withdraw(status) and not status.in_doubt:
        return Decision(status.but(next=StepName.WITHDRAW))
    if case.deferred:
        return Decision(status)
    if not (case.has_slot and case.situation):
        return Decision(status, wants_slot=True)
    return _admit(case, case.situation)


def unseen(status: RemediationStatus, outage: Outage) -> RemediationStatus:
    """For a cluster whose machines have never been listed, so that nothing can be decided."""
    if status.finished or status.committed or status.in_doubt or status.next == StepName.WITHDRAW:
        return status
    return status.but(phase="Waiting", reason="Frozen", message=f"{outage.reason}: {outage.message}", next=None)


def leaves_work(case: Case, decision: Decision) -> bool:
    """Whether anything of it is left to finish or undo, which its finalizer stands for."""
    status = decision.status
    if case.cluster_gone or case.secret_gone:
        return False
    standing = not status.finished and plan.to_withdraw(status)
    return bool(decision.wants_slot or status.needs_slot or status.next or standing or plan.to_restore(status))


def _unguarded_deletion(case: Case) -> bool:
    """The Machine is being deleted, not by this repair, and only a measurement may take our hook off it."""
    status, machine = case.repair.status, case.machine
    if not (machine and machine.deleting and machine.our_hook and case.current and (status.etcd or case.etcd)):
        return False
    handed = any(step.name == StepName.HAND_OVER and step.state == "Done" for step in status.steps)
    return not (handed or status.unsettled)  # a worker is about to find that the deletion is this repair's own


def _adopt(case: Case) -> Decision:
    status, at = case.repair.status, moment(case.now)
    assert case.machine
    message = "it is being deleted already, and our hook guards its etcd member"
    entry = Step(name=StepName.DELETE, rung=status.rung, state="Done", started_at=at, updated_at=at, message=message)
    status = status.but(
        phase="Running",
        reason="GuardingDeletion",
        message=message,
        action=next((Action(type="Delete", timeout=a.timeout) for a in case.ladder if a.deletes), DELETE),
        steps=[*status.steps, entry],
        next=StepName.RELEASE_HOOK,
        etcd=status.etcd or case.etcd,
        control_plane=True,
        node_name=case.machine.node_name,
        baseline=status.baseline or case.baseline(),
        owner=case.owner,
        started_at=status.started_at or at,
    )
    return Decision(status, wants_slot=True)


def _past_the_gates(case: Case) -> bool:
    status = case.repair.status
    if status.replacement or case.overtaken:
        return bool(status.replacement or case.successor)
    return bool((status.committed and not case.revocable) or (status.failure and not case.absent))


def _ending(case: Case) -> Ending | None:
    spec, status = case.repair.spec, case.repair.status
    if case.absent:
        return Ending("Cancelled", GONE, "the machine is gone, or someone else is deleting it")
    if spec.cancelled:
        return Ending("Cancelled", BY_HAND, "a person cancelled it")
    if case.repair.deleting:
        return Ending("Cancelled", "Deleted", "its Remediation was deleted")
    if case.objection:
        return case.objection
    # Unlike the gate that says the same, an ending still holds when that Node is deleted and its host lives on.
    if case.heir and status.phase:
        return Ending("Cancelled", TAKEN_OVER, f"its providerID now belongs to Node {case.heir}")
    # A machine without its etcd member has not recovered, whatever its Node says.
    if case.finding and not status.lost_member:
        health, acted = case.finding.health, status.acted_at is not None and not case.revocable
        if acted and recovery.recovered(case, late=not spec.manual or bool(status.cause)):
            return progress.HEALED
        recovered = (status.cause and health == State.RUNNING) if spec.manual else health != State.FAILED
        if recovered and not acted:
            was = f" ({status.message})" if status.reason == DRY_RUN else ""
            return Ending("Cancelled", "Recovered", f"the machine recovered before any irreversible step{was}")
    if status.rung >= len(case.ladder) and (status.steps or not case.dry):
        cause = "no action is left" if status.steps else "its policy names no action"
        last = f" ({status.rung_failure})" if status.rung_failure else ""
        return Ending("Failed", EXHAUSTED, f"{cause}, so a person is needed{last}")
    return None


def _hold(case: Case) -> Answer | None:
    status, gates = case.repair.status, case.gates
    if status.phase == "Running":
        # A worker measures etcd before each step, and has fresher figures. An owner does not.
        ignored = (MEASURING,) if case.revocable else (MEASURING, "EtcdQuorum", "EtcdUnreachable")
        gates = [gate for gate in gates if gate.name not in (*ignored, "MaxInFlight")]
    if hold := first_hold(gates):
        return hold
    return _not_failed(case) or _request_failing(case)


def _not_failed(case: Case) -> Answer | None:
    """Between a repair's act and the evidence of a recovery, the machine may be neither Failed nor well."""
    status, manual = case.repair.status, case.repair.spec.manual
    health = case.finding.health if case.finding else None
    if status.lost_member or health == State.FAILED or (manual and not status.cause):
        return None
    if recovery.looks_well(case):
        if case.now < (due := recovery.answer_due(status)):
            message = f"the machine looks well, but {status.action} has not answered, and has until {stamp(due)}"
            return Answer("AwaitingProvider", True, message, due)
        message = "the machine looks well, but its Node has not reported since the repair acted"
        return Answer("NotFailed", True, message, recovery.look_again(case))
    # No rule may match a Node that has not come back, which is as bad as before all the same.
    if manual or (health == State.RUNNING and status.acted_at):
        return None
    return Answer("NotFailed", True, "the machine is not Running, but its timeout has not run out again")


def _request_failing(case: Case) -> Answer | None:
    """A request that has been refused for a rung's whole timeout leaves its slot to others between two attempts."""
    status = case.repair.status
    step = next(filter(None, map(status.step, sorted(REQUESTS))), None)
    if not (step and status.action and step.state == "Retrying"):
        return None
    first, last = step.started_at.timestamp(), step.updated_at.timestamp()
    if last - first < seconds(status.action.timeout) or abs(case.now - last) >= LONGEST_BACKOFF_S:
        return None
    message = f"{status.action} has been refused for over {span(seconds(status.action.timeout))}: {step.message}"
    return Answer("RequestFailing", True, message, last + LONGEST_BACKOFF_S)


def _stand_back(case: Case, ending: Ending | None, hold: Answer | None) -> Decision:
    status = _described(case).but(phase="Waiting", rung_deadline=None, rung_clock=None)
    # A drain that was interrupted gets its whole deadline again.
    status = status.but(steps=[s for s in status.steps if not (s.name == StepName.DRAIN and s.state == "Waiting")])
    pending = status.unsettled.name if status.unsettled else StepName.WITHDRAW if plan.to_withdraw(status) else None
    if ending and not pending:
        if ending.phase == "Succeeded" and case.machine:
            status = progress.as_its_own_replacement(status, case.machine, case.now)
        return Decision(finish(status, ending, case.now))
    if ending:
        return Decision(status.but(reason="Withdrawing", message=ending.message, next=pending))
    if case.dry:
        return Decision(status.but(reason=DRY_RUN, message=_rehearsal(case, hold)), wake=hold.until if hold else NEVER)
    assert hold
    status = status.but(reason=hold.name, message=hold.message, next=pending)
    lapse = status.slot_lapses_at if status.keeps_slot(case.now) else NEVER
    return Decision(status, hold, wake=min(hold.until, lapse))


def _rehearsal(case: Case, hold: Answer | None) -> str:
    status = case.repair.status
    if status.reason == DRY_RUN and status.message.startswith("would have run"):
        return status.message  # the moment at which it would have acted is the record
    if not case.situation:
        return "would do nothing: the policy names no action"
    if hold:
        return f"would run {case.situation.action}, but {hold.name} would hold it: {hold.message}"
    return f"would have run {case.situation.action} at {stamp(case.now)}"


def _described(case: Case) -> RemediationStatus:
    """The status with what a person needs to understand it."""
    status, s = case.repair.status, case.situation
    if case.finding and case.finding.health == State.FAILED:
        status = status.but(cause=case.finding.subject)
    if not s:
        return status
    if not status.steps and not case.repair.spec.manual:
        earlier = case.attempt.earlier
        status = status.but(
            retry_count=case.attempt.retry_count, reset_by_hand=(earlier and earlier.reset_by_hand) or None
        )
    gates = [Gate(name=gate.name, holds=gate.holds, message=gate.message) for gate in case.gates]
    # The numbers of open gates change all the time, and are not worth a write of their own.
    if [g for g in gates if g.holds] != [g for g in status.gates if g.holds] or not status.gates:
        status = status.but(gates=gates)
    action = status.action if status.in_doubt or status.committed else s.action
    return status.but(action=action, rung=case.rung, members=s.survey.report() if s.survey else status.members)


def _admit(case: Case, s: Situation) -> Decision:
    status = _described(case)
    steps = [status.in_doubt.name] if status.in_doubt else plan.remaining(s, status)
    if not steps:
        message = f"etcd has no member {s.request.etcd_member}"
        return Decision(finish(status, Ending("Failed", "NotAMember", message), case.now))
    status = status.but(
        phase="Running",
        reason="Admitted",
        message=f"every gate is open, so {s.action} starts",
        next=steps[0],
        etcd=s.policies[s.request.policy].etcd,
        control_plane=s.control_plane,
        node_name=s.machine.node_name,
        zone=case.zone or None,
        node_before=status.node_before if status.in_doubt else recovery.report(s.node),
        owner=case.owner,
        boot_id=status.boot_id if status.in_doubt or not s.node else s.node.boot_id,
        baseline=status.baseline if status.in_doubt else case.baseline(),
        member=s.quorum.member.id if s.quorum and s.quorum.member else status.member,
        started_at=status.started_at or moment(case.now),
    )
    return Decision(status, wants_slot=True)
