"""A policy's status, and the Events that mark its freezes."""

import heapq
from collections.abc import Callable
from functools import partial

from pydantic import ValidationError

from clusters import ours
from machines import gates
from machines.lifecycle import SEVERITY, State
from machines.policy import LISTED_UNHEALTHY, PolicyCondition, PolicyStatus, Status, UnhealthyMachine
from machines.snapshots import Policy
from machines.values import NEVER, moment, stamp
from workflows import metrics
from workflows.judging import Judge
from workflows.management import Management
from workflows.outbox import Priority
from workflows.tracking import Coverage

PERIOD_S = 1.0
_DETAIL_LIMIT = 300

Fact = tuple[str, Status, str, str]
"""A condition's type, status, reason and message."""


def report_invalid(management: Management, policy: Policy, problem: str, again: Callable[[], object]) -> None:
    facts: list[Fact] = [("Valid", "False", "Invalid", problem)]
    _write(management, policy, PolicyStatus(observed_generation=policy.generation), facts, again)


def report(judge: Judge, coverage: Coverage, again: Callable[[], object]) -> None:
    management, policy, rules = judge.view.management, coverage.policy, coverage.spec.remediation
    frozen = _frozen(judge, coverage)
    _announce(management, coverage, frozen)
    if not (judge.view.knows_machines and judge.view.knows_nodes):  # what was last counted is better than zeros
        status = earlier_status(policy).model_copy(update={"observed_generation": policy.generation})
        allowed: Fact = ("RemediationAllowed", "False", "Frozen", frozen[3])
        _write(management, policy, status, [_valid(coverage), frozen, allowed], again)
        return

    limit = gates.too_many(coverage.name, rules, coverage.unhealthy, coverage.expected)
    left = gates.allowance(rules, coverage.unhealthy, coverage.expected)
    status = PolicyStatus(
        observed_generation=policy.generation,
        expected_machines=coverage.expected,
        current_healthy=coverage.states[State.RUNNING],
        remediations_allowed=left or 0,
        unhealthy=_unhealthy(judge, coverage),
        unreachable=judge.view.freezer.dark_scopes(coverage.spec.freeze.unreachable_nodes),
    )
    allowed = ("RemediationAllowed", "True", "RemediationAllowed", limit.message)
    if (
        pause := management.hold_all
        or judge.view.info.pause
        or ("the policy is paused" if coverage.spec.paused else "")
    ):
        allowed = ("RemediationAllowed", "False", "Paused", pause)
    elif frozen[1] == "True" and frozen[2] != "ZoneUnreachable":
        allowed = ("RemediationAllowed", "False", "Frozen", frozen[3])
    elif limit.holds:
        allowed = ("RemediationAllowed", "False", limit.name, limit.message)
    _write(management, policy, status, [_valid(coverage), frozen, allowed, *_contested(coverage)], again)


def earlier_status(policy: Policy) -> PolicyStatus:
    try:
        return PolicyStatus.model_validate({key: value for key, value in policy.status.items() if key != "conditions"})
    except ValidationError:
        return PolicyStatus()


def frozen_before(policy: Policy) -> str:
    """The cause that an earlier watcher has announced already."""
    found = (c for c in policy.status.get("conditions") or () if (c.get("type"), c.get("status")) == ("Frozen", "True"))
    return next((str(c.get("reason")) for c in found), "")


def _valid(coverage: Coverage) -> Fact:
    return ("Valid", "True", "Valid", f"it runs in mode {coverage.spec.remediation.mode}")


def _frozen(judge: Judge, coverage: Coverage) -> Fact:
    freezer, threshold = judge.view.freezer, coverage.spec.freeze.unreachable_nodes
    zones = [scope.zone for scope in freezer.dark_scopes(threshold)]
    outages = [freezer.frost(threshold, zone).outage for zone in zones or [""]]
    if not outages[0]:
        return ("Frozen", "False", "NotFrozen", "the cluster is in view")
    return ("Frozen", "True", outages[0].reason, "; ".join({outage.message: None for outage in outages if outage}))


def _contested(coverage: Coverage) -> list[Fact]:
    if coverage.rivalled:
        rival, count = next(iter(coverage.rivalled.values())), len(coverage.rivalled)
        return [
            (
                "Contested",
                "True",
                "AnotherChecker",
                f"{count} machines are treated as DryRun, as {rival} selects them too",
            )
        ]
    if coverage.warnings:
        return [("Contested", "True", "OwnerTimeoutIsShorter", next(iter(coverage.warnings.values())))]
    return []


def _unhealthy(judge: Judge, coverage: Coverage) -> list[UnhealthyMachine]:
    def rank(uid: str) -> tuple[int, str]:
        tracked = judge.tracked[uid]
        return -SEVERITY[tracked.verdicts[coverage.name].record.state], tracked.machine.name

    listed = []
    for uid in heapq.nsmallest(LISTED_UNHEALTHY, coverage.troubled, key=rank):
        tracked = judge.tracked[uid]
        verdict, hold = tracked.verdicts[coverage.name], tracked.hold
        finding = verdict.finding
        assert finding
        entry = UnhealthyMachine(
            name=tracked.machine.name,
            state=verdict.record.state,
            rule=finding.text
            or ("a repair is running" if verdict.record.state == State.REMEDIATING else "it has no Node"),
            deadline=None if finding.deadline == NEVER else moment(finding.deadline),
            detail=finding.detail[:_DETAIL_LIMIT] or None,
            hold=hold and hold.name,
            hold_message=hold and hold.message,
            zone=judge.view.hosts.zone(tracked.machine) or None,
        )
        listed.append(entry)
    return listed


def _announce(management: Management, coverage: Coverage, frozen: Fact) -> None:
    before, coverage.frozen = coverage.frozen, frozen[2] if frozen[1] == "True" else ""
    if coverage.frozen and coverage.frozen != before:
        metrics.FREEZES.inc()
        management.event(coverage.policy, "Frozen", f"{frozen[2]}: {frozen[3]}", warning=True)
    elif before and not coverage.frozen:
        grace = coverage.spec.freeze.unfrozen_grace_period
        management.event(coverage.policy, "Thawed", f"{before} is over; Nodes have {grace} to report")


def _write(
    management: Management, policy: Policy, status: PolicyStatus, facts: list[Fact], again: Callable[[], object]
) -> None:
    since = {
        (c.get("type"), c.get("status")): c.get("lastTransitionTime") for c in policy.status.get("conditions") or ()
    }
    now, key = stamp(management.edge.now()), ("status", policy.uid)
    conditions = [
        PolicyCondition(
            type=kind, status=value, reason=reason, message=text, last_transition_time=since.get((kind, value)) or now
        )
        for kind, value, reason, text in facts
    ]
    status = status.model_copy(update={"conditions": conditions})
    # The patch leaves the fields of a later release as they are, and an earlier release's CRD drops our newest.
    if all(policy.status.get(field, []) == value for field, value in status.wire().items()):
        management.outbox.cancel(key)
        return
    job = partial(ours.write_policy_status, management.edge.connections.management, policy, status)
    management.outbox.want(key, Priority.ROUTINE, job, management.policies.absorb, again)
