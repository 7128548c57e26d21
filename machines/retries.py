"""Following a chain of replacements, and stopping it."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from machines.policy import RemediationRules
from machines.remediation import Remediation
from machines.snapshots import Earlier, Machine, RetryLimits
from machines.values import seconds


class Attempt(NamedTuple):
    """Where a new repair stands in its chain."""

    retry_count: int = 0
    rung: int = 0
    earlier: Earlier | None = None


def strictest(policies: Iterable[RemediationRules], owner: RetryLimits) -> RetryLimits:
    limits = [
        owner,
        *(RetryLimits(p.max_retry, seconds(p.retry_period), seconds(p.min_healthy_period)) for p in policies),
    ]
    return RetryLimits(
        min((limit.max_retry for limit in limits if limit.max_retry is not None), default=None),
        max(limit.retry_period for limit in limits),
        max(limit.min_healthy_period for limit in limits),
    )


def attempt(
    machine: Machine,
    bad_since: float,
    made_by: Sequence[Remediation],
    own: Sequence[Remediation],
    min_healthy_period: float,
) -> Attempt:
    """`made_by` are the repairs that name the machine as their replacement, and `own` those of the machine itself."""
    # A recovery that cancelled a retry starts the healthy stretch again.
    recovered = [r.status.finished_at.timestamp() for r in own if r.status.finished_at and _cancelled_retry(r)]

    def relapse(earlier: Earlier) -> bool:
        stretches = recovered if earlier.running_since is None else [earlier.running_since, *recovered]
        return not stretches or bad_since - max(stretches) < min_healthy_period

    # The API server's clock orders them, as each worker journals by its own.
    known = [_earlier(max(made_by, key=lambda r: (r.created, r.status.tried_at or 0)))] if made_by else []
    # The owner's annotation can raise a count and never lower it. A repair of this very machine is newer than it,
    # and the owner counts on through a manual repair.
    outdated = any(r.spec.subject.uid == machine.uid for r in made_by) or any(e.reset_by_hand for e in known)
    if machine.marked and not outdated:
        known.append(machine.marked._replace(running_since=machine.marked.at if machine.joined else None))
    if not (relapses := [earlier for earlier in known if relapse(earlier)]):
        return Attempt()
    worst = max(relapses, key=lambda earlier: earlier.retry_count)
    return Attempt(worst.retry_count + 1, max(earlier.rung for earlier in relapses) + 1, worst)


def _cancelled_retry(repair: Remediation) -> bool:
    return repair.status.reason == "Recovered" and repair.status.retry_count > 0


def _earlier(repair: Remediation) -> Earlier:
    status = repair.status
    since = status.replacement.running_since if status.replacement else None
    return Earlier(
        machine=repair.spec.subject.name,
        at=status.tried_at or repair.created,
        retry_count=status.retry_count,
        rung=status.rung,
        running_since=since.timestamp() if since else None,
        reset_by_hand=repair.spec.manual or bool(status.reset_by_hand),
    )
