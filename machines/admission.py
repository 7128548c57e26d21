"""What becomes of a Remediation before its first irreversible step: it waits, is admitted, or ends."""

from machines import plan, progress
from machines.case import Case, Decision, Ending, finish
from machines.gates import MEASURING, Answer, first_hold
from machines.lifecycle import State
from machines.remediation import BY_HAND, DRY_RUN, EXHAUSTED, TAKEN_OVER, Gate, RemediationStatus, StepName
from machines.situation import Situation
from machines.values import NEVER, moment, stamp


def decide(case: Case) -> Decision:
    status = case.repair.status
    if case.cluster_gone and case.machine is None and status.phase:
        # No replacement will come, and there is nothing left to undo.
        gone = Ending("Cancelled", "ClusterGone", "its Cluster no longer exists")
        return Decision(status.but(next=None) if status.finished else finish(status, gone, case.now))
    if status.finished:
        return progress.afterwards(case)
    if case.absent and status.unsettled and status.phase == "Running":
        return Decision(status)  # probably our own delete, which its worker is about to journal
    if _past_the_gates(case):
        return progress.follow(case)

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


def _past_the_gates(case: Case) -> bool:
    status = case.repair.status
    if status.replacement or case.overtaken:
        return bool(status.replacement or case.successor)
    return bool((status.committed and not case.revocable) or (status.failure and not case.absent))


def _ending(case: Case) -> Ending | None:
    spec, status = case.repair.spec, case.repair.status
    if case.absent:
        return Ending("Cancelled", progress.GONE, "the machine is gone, or someone else is deleting it")
    if spec.cancelled:
        return Ending("Cancelled", BY_HAND, "a person cancelled it")
    if case.objection:
        return case.objection
    # Unlike the gate that says the same, an ending still holds when that Node is deleted and its host lives on.
    if case.heir and status.phase:
        return Ending("Cancelled", TAKEN_OVER, f"its providerID now belongs to Node {case.heir}")
    # A machine without its etcd member has not recovered, whatever its Node says.
    if case.finding and not status.lost_member:
        health, acted = case.finding.health, status.acted_at is not None and not case.revocable
        if acted and health == State.RUNNING and progress.came_back(case):
            return Ending("Succeeded", "Healed", "the machine is Running again")
        recovered = (status.cause and health == State.RUNNING) if spec.manual else health != State.FAILED
        if recovered and not acted:
            was = f" ({status.message})" if status.reason == DRY_RUN else ""
            return Ending("Cancelled", "Recovered", f"the machine recovered before any irreversible step{was}")
    if status.rung >= len(case.ladder) and (status.steps or not case.dry):
        cause = "no action is left" if status.steps else "its policy names no action"
        return Ending("Failed", EXHAUSTED, f"{cause}, so a person is needed")
    return None


def _hold(case: Case) -> Answer | None:
    status, gates = case.repair.status, case.gates
    if status.phase == "Running":
        # A worker measures etcd before each step, and has fresher figures. An owner does not.
        ignored = (MEASURING,) if case.revocable else (MEASURING, "EtcdQuorum", "EtcdUnreachable")
        gates = [gate for gate in gates if gate.name not in (*ignored, "MaxInFlight")]
    if hold := first_hold(gates):
        return hold
    if (
        not case.repair.spec.manual
        and not status.lost_member
        and not (case.finding and case.finding.health == State.FAILED)
    ):
        return Answer("NotFailed", True, "the machine is not Running, but its timeout has not run out again")
    return None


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
        status = status.but(retry_count=case.attempt.retry_count)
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
        boot_id=status.boot_id if status.in_doubt or not s.node else s.node.boot_id,
        baseline=status.baseline if status.in_doubt else case.baseline(),
        member=s.quorum.member.id if s.quorum and s.quorum.member else status.member,
        started_at=status.started_at or moment(case.now),
    )
    return Decision(status, wants_slot=True)
