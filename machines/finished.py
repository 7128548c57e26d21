"""A finished Remediation still keeps the facts that retry limits need, and takes back what it left behind."""

from machines import plan, progress, recovery, replacements
from machines.case import Case, Decision
from machines.lifecycle import State
from machines.remediation import TAKEN_OVER, TIMED_OUT, RemediationStatus, StepName
from machines.values import NEVER, moment

# A machine that comes later than this, to an owner that was not short of one, has nothing to do with the repair.
SEEK_S = 3600.0


def afterwards(case: Case) -> Decision:
    status = case.repair.status
    if plan.to_restore(status):
        status = recovery.noted(status, case.node)
    status = progress.noted_running(case, progress.claimed(case, status))
    status, wake = _seek(case, status)
    if _mark_is_left(case):
        status = status.but(mark_left=True)

    running = bool(case.finding and case.finding.health == State.RUNNING)
    back = recovery.recovered(case, late=True) if status.acted_at else running
    if back and case.repair.stops_others and not status.replacement:
        status = status.but(recovered_at=moment(case.now))
    if back and case.machine and not (case.absent or status.replacement) and status.tried_at:
        status = progress.as_its_own_replacement(status, case.machine, case.now)

    released = back or case.machine is None or status.acted_at is None or status.reason == TAKEN_OVER
    if status.acted_at and not back and (plan.to_restore(status) or not status.replacement):
        wake = min(wake, recovery.look_again(case))
    restore = released and plan.to_restore(status) and not case.secret_gone
    return Decision(status.but(next=StepName.RESTORE if restore else None), wake=wake)


def _mark_is_left(case: Case) -> bool:
    """Whether remediation-in-progress names its machine, with no Machine to come that would take the mark over."""
    if not (case.repair.status.control_plane and case.machine is None):
        return False
    pool, name = case.pool(), case.repair.spec.subject.name
    named = bool(pool.owner and pool.owner.in_progress and pool.owner.in_progress.machine == name)
    return named and not pool.short and all(machine.name != name for machine in pool.machines)


def _seek(case: Case, status: RemediationStatus) -> tuple[RemediationStatus, float]:
    """Start and stop looking for the machine that carries the retry count on. Returns when to look again, too."""
    if not (status.baseline and status.tried_at) or status.replacement != case.repair.status.replacement:
        return status, NEVER
    if not status.sought_since:
        if not _chain_is_loose(case, status):
            return status, NEVER
        if status.replacement or not replacements.expects_one(status):
            # Release 0.1.0 did not look, so the machine may have gone weeks ago. Its records lack these two fields.
            old = status.finished_at and case.now > status.finished_at.timestamp() + SEEK_S
            if old and not (status.owner or status.baseline.name):
                return status, NEVER
            pool = case.pool()
            unclaimed = [machine for machine in pool.machines if not case.claimed(machine)]
            status = status.but(baseline=replacements.renewed(status.baseline, pool, unclaimed))
        status = status.but(sought_since=moment(case.now))
    if case.pool().short:
        return status, NEVER
    if status.reason == TIMED_OUT and not status.replacement and progress.owner_has_enough(case):
        status = status.but(replacement_needed=False)
    assert status.sought_since
    end = status.sought_since.timestamp() + SEEK_S
    # A control plane of plain Nodes is short until a new one has joined, however long that takes.
    if status.control_plane and not case.pool().owned:
        return status, NEVER
    return (status, end) if case.now < end else (status.but(baseline=None, sought_since=None), NEVER)


def _chain_is_loose(case: Case, status: RemediationStatus) -> bool:
    """The machine that carried the retry count is gone, and no later repair of ours carries it on."""
    if status.replacement:
        gone = not case.successor or case.successor.machine.deleting
    else:
        gone = case.absent and status.reason != TAKEN_OVER
    if not gone or any(repair.status.tried_at for repair in case.later()):
        return False
    since = status.replacement.running_since if status.replacement else None
    relapsed = any(repair.status.retry_count and repair.status.reason != "Recovered" for repair in case.later())
    return relapsed or not since or case.now - since.timestamp() < case.min_healthy_period


def needed(case: Case, min_healthy_period: float) -> bool:
    """Whether pruning it could let through a repair that it forbids, or reset a retry count."""
    status = case.repair.status
    if status.next or status.sought_since or (case.machine and (case.repair.stops_others or plan.to_restore(status))):
        return True
    if not (status.replacement and case.successor):
        return False
    since = status.replacement.running_since
    return case.successor.health != State.RUNNING or not since or case.now - since.timestamp() < min_healthy_period
