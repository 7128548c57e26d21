"""The gates that a repair must pass, in the order in which their reasons are reported."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from machines import control_plane, plan, preflight
from machines.freeze import Frost
from machines.policy import HEALTH, PolicySpec, RemediationRules
from machines.remediation import Remediation, StepName
from machines.retries import Attempt
from machines.situation import Situation
from machines.snapshots import RetryLimits, status_of
from machines.values import NEVER, epoch, seconds, share, span, stamp

MEASURING = "MeasuringEtcd"


class Answer(NamedTuple):
    name: str
    holds: bool
    message: str
    until: float = NEVER
    """When it opens by itself."""


class Pressure(NamedTuple):
    """How one policy's machines stand."""

    policy: str
    spec: PolicySpec
    expected: int
    unhealthy: int
    in_flight: int
    """Not counting the repair in question."""
    frost: Frost


@dataclass(frozen=True, kw_only=True)
class Overview:
    """What only the watcher knows. A worker checks every gate that needs none of it."""

    pressures: Sequence[Pressure]
    attempt: Attempt
    limits: RetryLimits
    stopped_by: Remediation | None = None
    """An earlier repair of this machine that forbids another."""
    history: control_plane.History
    rival: str = ""
    """Another health checker that selects it, and so writes its verdict."""
    unreplaced: str = ""
    """The machine that its owner has been short of since a repair ended as NoReplacement."""
    unreadable: Remediation | None = None
    """One that may be repairing this machine, or carry its retry count."""


def answers(s: Situation, overview: Overview | None = None) -> Iterator[Answer]:
    automatic = overview if not s.request.manual else None
    yield _paused(s, automatic.stopped_by if automatic else None, overview.unreadable if overview else None)
    if overview:
        yield _frozen(s, overview.pressures)
    if automatic:
        yield _worst(too_many(p.policy, p.spec.remediation, p.unhealthy, p.expected) for p in automatic.pressures)
    if s.request.machine:
        yield _no_owner(s, overview.rival if overview else "", overview.unreplaced if overview else "")
    if automatic:
        yield _max_retry(automatic)
        yield _retry_period(s, automatic)
    if s.control_plane:
        yield from _control_plane(s, overview.history if overview else None)
    if automatic:
        yield _worst(_in_flight(s, pressure) for pressure in automatic.pressures)
    if not s.request.manual:
        yield _approval(s)


def first_hold(gates: Iterable[Answer]) -> Answer | None:
    return next((gate for gate in gates if gate.holds), None)


def allowance(rules: RemediationRules, unhealthy: int, expected: int) -> int | None:
    """How many more machines may be unhealthy; None if the limit is broken."""
    low, high = rules.bounds or (0, share(rules.max_unhealthy, expected))
    return high - unhealthy if low <= unhealthy <= high else None


def exceeded(rules: RemediationRules, unhealthy: int, expected: int) -> bool:
    return unhealthy > (rules.bounds[1] if rules.unhealthy_range else share(rules.max_unhealthy, expected))


def too_many(policy: str, rules: RemediationRules, unhealthy: int, expected: int) -> Answer:
    limit = rules.unhealthy_range or _limit(rules.max_unhealthy, expected)
    message = f"{unhealthy} of {expected} machines are unhealthy; policy {policy} allows {limit}"
    return Answer("TooManyUnhealthy", allowance(rules, unhealthy, expected) is None, message)


def _limit(amount: int | str, expected: int) -> str:
    return f"{share(amount, expected)}" + (f" ({amount})" if str(amount).endswith("%") else "")


def _worst(gates: Iterable[Answer]) -> Answer:
    return max(gates, key=lambda gate: (gate.holds, gate.until))


def _paused(s: Situation, stopped_by: Remediation | None, unreadable: Remediation | None) -> Answer:
    causes = [
        s.hold_all,
        *(f"policy {name} is paused" for name, spec in s.policies.items() if spec.paused),
        *(holder.pause for holder in (s.cluster, *s.owners, s.machine, s.node) if holder),
        s.heir and f"its providerID now belongs to Node {s.heir}; delete the Node that is left over",
        unreadable and f"Remediation {unreadable.name} cannot be read: {unreadable.problem}",
    ]
    if stopped_by and stopped_by.status.phase == "Cancelled":
        causes.append(f"Remediation {stopped_by.name} was cancelled; it must recover, or be repaired by hand")
    if cause := next(filter(None, causes), ""):
        return Answer("Paused", True, cause)
    for host in (s.machine, s.node):
        if host and host.hold_until:
            try:
                until = epoch(host.hold_until.strip().upper() or "?")
            except ValueError:  # someone meant to hold it, so it holds
                return Answer("Paused", True, f"hold-until {host.hold_until[:40]!r} is not an RFC 3339 time")
            if s.now < until:
                return Answer("Paused", True, f"it is held until {host.hold_until.strip()}", until)
    return Answer("Paused", False, "nothing pauses or holds it")


def _frozen(s: Situation, pressures: Sequence[Pressure]) -> Answer:
    def one(pressure: Pressure) -> Answer:
        outage, grace = pressure.frost.outage, seconds(pressure.spec.freeze.unfrozen_grace_period)
        if outage and (not s.request.manual or outage.holds_manual_repair(control_plane=s.control_plane)):
            return Answer("Frozen", True, f"{outage.reason}: {outage.message}")
        if not s.request.manual and s.now < (ends := pressure.frost.ends(grace)):
            return Answer("Frozen", True, f"Nodes have {span(grace)} to report, until {stamp(ends)}", ends)
        return Answer("Frozen", False, "no freeze holds it")

    return _worst(map(one, pressures))


def _no_owner(s: Situation, rival: str, unreplaced: str) -> Answer:
    machine, owner = s.machine, s.owner
    if not s.action.deletes:
        return Answer("NoOwner", False, f"action {s.action.type} needs no owner")
    asks_owner = s.request.manual and plan.request_of(s) == StepName.HAND_OVER
    if asks_owner and rival and status_of(machine.conditions, HEALTH) != "False":
        return Answer("NoOwner", True, f"its owner acts only on a failed verdict, and {rival} has not given one")
    named, handed = f"{machine.owner_kind} {machine.owner_name}", s.action.type == "Owner"
    if handed and owner and not owner.remediates:
        instead = "a Template or a Webhook" if s.control_plane else "action Delete"
        return Answer("NoOwner", True, f"{named} repairs no machines; use {instead}")
    known = bool(owner and owner.runs_control_plane == s.control_plane)
    removes_member = machine.owner_kind.endswith("ControlPlane") or machine.owner_removes_member
    if not (known or (handed and s.control_plane and removes_member)):
        cause = f"{named} is not known to replace it" if machine.owner_kind else "it has no owner to make a replacement"
        return Answer("NoOwner", True, cause)
    if not (s.request.manual or s.member_dead):
        if owner and (cause := preflight.failure(s.owners, s.cluster, s.control_plane_owner)):
            return Answer("NoOwner", True, f"{named} can make no replacement now: {cause}")
        if unreplaced:
            return Answer("NoOwner", True, f"{named} has still made no replacement for {unreplaced}")
    return Answer("NoOwner", False, f"{named} would {'make a replacement' if known else 'be asked to repair it'}")


def _max_retry(overview: Overview) -> Answer:
    earlier, limit = overview.attempt.earlier, overview.limits.max_retry
    if stopped := overview.stopped_by:
        successor = stopped.status.replacement
        outcome = f"replaced it with {successor.name}, yet it is still here" if successor else "has no action left"
        return Answer("MaxRetry", True, f"Remediation {stopped.name} {outcome}; a person is needed")
    if not earlier:
        return Answer("MaxRetry", False, "this is no retry")
    if limit is not None and earlier.retry_count >= limit:
        message = f"{earlier.retry_count + 1} repairs in a row did not last and maxRetry is {limit}; a person is needed"
        return Answer("MaxRetry", True, message)
    return Answer(
        "MaxRetry", False, f"this is retry {overview.attempt.retry_count} of {limit}, after {earlier.machine}"
    )


def _retry_period(s: Situation, overview: Overview) -> Answer:
    earlier, period = overview.attempt.earlier, overview.limits.retry_period
    if earlier and period and s.now < (until := earlier.at + period):
        message = f"a retry waits {span(period)} after the repair of {earlier.machine}, until {stamp(until)}"
        return Answer("RetryPeriod", True, message, until)
    return Answer("RetryPeriod", False, "no wait applies")


def _control_plane(s: Situation, history: control_plane.History | None) -> Iterator[Answer]:
    last = control_plane.last_machine(s)
    yield Answer("LastControlPlaneMachine", bool(last), last or "the control plane does not depend on it")
    busy = control_plane.busy(s, history)
    yield Answer("ControlPlaneBusy", bool(busy), busy or "nothing else is changing the control plane")
    if s.quorum:
        yield Answer(s.quorum.refusal or "EtcdQuorum", bool(s.quorum.refusal), s.quorum.message)
    elif s.needs_survey:
        yield Answer(MEASURING, True, "etcd is being measured")


def _in_flight(s: Situation, p: Pressure) -> Answer:
    amount = p.spec.remediation.max_in_flight
    message = f"{p.in_flight} other repairs are running; policy {p.policy} allows {_limit(amount, p.expected)} at once"
    allowed = share(amount, p.expected)
    if s.member_dead and allowed:
        return Answer("MaxInFlight", False, "its etcd member is dead, so it waits for no free slot")
    return Answer("MaxInFlight", p.in_flight >= allowed, message)


def _approval(s: Situation) -> Answer:
    asking = [name for name, spec in s.policies.items() if spec.remediation.mode == "Approve"]
    if asking and not s.request.approved:
        return Answer("AwaitingApproval", True, f"policy {asking[0]} waits for `nodemend approve {s.machine.name}`")
    return Answer("AwaitingApproval", False, "it is approved" if asking else "it needs no approval")
