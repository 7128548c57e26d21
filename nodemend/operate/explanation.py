"""What `explain` says of one machine: how it stands, what happens next, and what a person can do. No I/O."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from machines import verdicts
from machines.freeze import WRONG_CLUSTER
from machines.gates import MEASURING
from machines.lifecycle import State
from machines.policy import HEALTH, LISTED_UNHEALTHY
from machines.remediation import DRY_RUN, Remediation
from machines.snapshots import Host, Policy
from machines.values import Json, epoch, span, stamp
from nodemend.operate import reports

_UNTIL = {
    "Paused": "the pause is lifted",
    "Frozen": "the freeze and its grace period are over",
    "TooManyUnhealthy": "the number of unhealthy machines is within the limit",
    "NoOwner": "it has an owner that can make a replacement now, or the policy has an action that needs none",
    "MaxRetry": "it recovers, or a person repairs it by hand",
    "RetryPeriod": "the retry period is over",
    "LastControlPlaneMachine": "another control plane machine is healthy",
    "ControlPlaneBusy": "the control plane has settled",
    "EtcdUnreachable": "etcd can be measured; check the policy's spec.etcd",
    "EtcdQuorum": "etcd would keep its quorum without it; bring the other members back first",
    "MaxInFlight": "another repair ends",
    "AwaitingApproval": "a person approves it",
    "AwaitingProvider": "its provider has answered, or has had its time",
    "NotFailed": "its Node shows that it has recovered, or it fails again",
    "RequestFailing": "its next attempt, which will be refused too unless a person mends the cause",
    MEASURING: "a worker has measured etcd",
}
_BY_HAND = ("TooManyUnhealthy", "MaxRetry", "RetryPeriod", "MaxInFlight", DRY_RUN)
_ON_FAILURE = {
    "DryRun": "only records what it would do",
    "Observe": "writes the verdict and repairs nothing",
    "Approve": "asks for approval to run {action}",
    "Automatic": "runs {action}, once every gate is open",
}
# A policy's status gives a verdict's sentence and not its reason code, so these go by words of the sentence.
_EXCUSES = {
    "Node's identity": "a person must delete the Node of the other host, or else repair the machine by hand",
    "cannot join while": "its startup timeout starts again once that etcd member is back or removed",
}
_NO_DEADLINE = "its cluster or zone is frozen or not set up yet, or no timeout applies"
_ENDINGS_WITHOUT_IT = ("Replaced", "ReplacementNotNeeded", "MemberRemoved", "MachineGone")
_SHOWN_STATES = {"True": State.RUNNING, "Unknown": State.UNKNOWN, "False": State.FAILED}
UNLISTED = "Unlisted"
UNCOVERED = "NotCovered"


@dataclass(frozen=True, kw_only=True)
class Explanation:
    name: str
    namespace: str
    now: float
    policies: Sequence[Policy]
    """Those that select it, or that might if we cannot read it."""
    repairs: Sequence[Remediation]
    """Its own, and the one that it is the replacement of. Oldest first."""
    host: Host | None
    """The Machine or plain Node, if it exists and we may read it."""
    unreadable: str
    """Why we cannot tell whether it exists."""
    warnings: Sequence[str]
    command: Callable[[str, str], str]

    def report(self) -> Json:
        own = self._own[-1] if self._own and self._state == State.DELETED else None
        repair = self._repair or own
        return {
            "machine": self.name,
            "namespace": self.namespace,
            "state": self._state,
            "warnings": list(filter(None, self.warnings)),
            "verdicts": self._verdicts,
            "heldUntil": self._held_until or None,
            "policies": [reports.policy_report(policy) for policy in self.policies],
            "repair": reports.repair_report(repair) if repair else None,
            "earlier": [reports.repair_report(other) for other in self.repairs if other is not repair],
            "next": self._next(),
            "commands": [{"to": purpose, "run": run} for purpose, run in self._commands().items()],
        }

    @cached_property
    def _own(self) -> list[Remediation]:
        return [repair for repair in self.repairs if repair.spec.subject.name == self.name]

    @cached_property
    def _repair(self) -> Remediation | None:
        return reports.leading(self._own)

    @cached_property
    def _gone(self) -> bool:
        if self.host or self._repair:
            return False
        # A plain Node's successor may have its name.
        last = self._own[-1].status if self._own else None
        renamed = last and not (last.replacement and last.replacement.name == self.name)
        return not self.unreadable or bool(last and renamed and last.reason in _ENDINGS_WITHOUT_IT)

    @cached_property
    def _verdicts(self) -> list[Json]:
        """The worst first."""
        if self._gone:  # a policy's status lags behind
            return []
        found = [entry for policy in self.policies for entry in reports.listed(policy) if entry["name"] == self.name]
        shown = verdicts.ours(self.host.conditions, HEALTH) if self.host else None
        if not found and shown and shown.status != "True":  # it is past the end of its policy's list
            rule = shown.message.removeprefix(verdicts.SIGNATURE)
            found = [{"name": self.name, "state": _SHOWN_STATES[shown.status], "rule": rule}]
        return sorted(found, key=reports.severity, reverse=True)

    @cached_property
    def _state(self) -> str:
        if self._verdicts:
            return str(self._verdicts[0]["state"])
        if self._repair:
            return reports.implied_state(self._repair)
        if not self.host:
            return State.DELETED if self._gone else UNLISTED
        if self.host.deleting:
            return State.DELETED
        if not self.policies:
            return UNCOVERED
        judged = any(not reports.overflows(p) and not _blind(p) for p in self.policies)
        return State.RUNNING if judged or verdicts.ours(self.host.conditions, HEALTH) else UNLISTED

    @cached_property
    def _held_until(self) -> str:
        until = self.host.hold_until if self.host else ""
        try:
            return until if epoch(until.strip().upper()) > self.now else ""
        except ValueError:
            return until

    @cached_property
    def _hold(self) -> tuple[str, str]:
        """The reason and message of what keeps it waiting."""
        if self._repair:
            status = self._repair.status
            approved = status.reason == "AwaitingApproval" and self._repair.spec.approved
            return (status.reason, status.message) if status.phase == "Waiting" and not approved else ("", "")
        return next(((v["hold"], v.get("holdMessage", "")) for v in self._verdicts if v.get("hold")), ("", ""))

    def _next(self) -> str:
        reason, message = self._hold
        if self._repair and self._repair.problem:
            return "This release neither runs that Remediation nor starts another. Run the release that wrote it."
        if reason in _UNTIL:
            if not self._repair:
                return f"{reason} holds it: {message}."
            later = [gate["name"] for gate in reports.gates(self._repair) if gate["holds"] and gate["name"] != reason]
            return f"It waits until {_UNTIL[reason]}." + f" After that, {' and '.join(later)} would hold it." * bool(
                later
            )
        if reason == DRY_RUN:
            return f"Nothing: this is a dry run. nodemend {message}."
        if self._repair:
            return _progress(self._repair, self.now)
        if self._verdicts:
            return self._outlook(self._verdicts[0])
        if self._state == UNLISTED:
            cut = f" (a policy lists at most {LISTED_UNHEALTHY})" * any(map(reports.overflows, self.policies))
            cause = f" It could not be read: {self.unreadable}" if self.unreadable else ""
            return f"No policy lists it as unhealthy{cut}, which does not prove it healthy.{cause}"
        return {
            State.DELETED.value: "Nothing: it is gone, or being deleted.",
            UNCOVERED: "Nothing: no valid policy selects it, so nodemend neither judges nor repairs it.",
        }.get(self._state, "Nothing: no rule matches.")

    def _outlook(self, verdict: Json) -> str:
        policy = next((p for p in self.policies if p.name == verdict.get("policy")), None)
        if not (policy and policy.spec):
            return f"Its policy lists only its {LISTED_UNHEALTHY} worst machines, so no more is known."
        mode, ladder = policy.spec.remediation.mode, policy.spec.ladder
        then = f"policy {policy.name} {_ON_FAILURE[mode].format(action=ladder[0] if ladder else '')}"
        if verdict["state"] == State.FAILED:
            return f"In mode {mode}, {then}."
        if verdict["state"] in (State.REMEDIATING, State.DELETED):
            return "Its repair has ended."
        if not verdict.get("deadline"):
            excuse = next((outlook for words, outlook in _EXCUSES.items() if words in verdict["rule"]), _NO_DEADLINE)
            return f"It cannot fail for now: {excuse}."
        left = span(max(0.0, epoch(verdict["deadline"]) - self.now))
        way_out = "its Node joins" if verdict["state"] == State.PROVISIONING else "it recovers"
        return f"Unless {way_out}, it fails in {left}. Then {then}."

    def _commands(self) -> dict[str, str]:
        (reason, message), repair, found = self._hold, self._repair, {}

        def offer(purpose: str, verb: str, subject: str = self.name) -> None:
            found[purpose] = self.command(f"{verb} {subject}", "" if subject == "--all" else self.namespace)

        if repair and repair.problem:
            return {}
        if reason == "AwaitingApproval" and repair:
            offer("approve the repair", "approve")
        if "hold --all" in message:
            offer("lift the hold on all repairs", "resume", "--all")
        if self._held_until or (reason == "Paused" and "until" in message):
            offer("lift its hold", "resume")
        waits = self._state in (State.UNKNOWN, State.FAILED) and not reason and not repair
        if waits or reason in _BY_HAND or (reason == "Paused" and "by hand" in message):
            offer("repair it now", "remediate")
        if reason == "EtcdQuorum":
            offer("remove a member that has no machine", "remove-member", "MEMBER")
        if repair and reason != DRY_RUN and not (repair.status.committed or repair.called_off):
            offer("call the repair off", "cancel")
        elif waits and not self._held_until:
            offer("keep nodemend off it", "hold", f"{self.name} --for 1h")
        return found


def _blind(policy: Policy) -> bool:
    blinding = {"Invalid", "NotSeen", "APIServerUnreachable", "NoFreshView", WRONG_CLUSTER}
    return bool(reports.troubles(policy).keys() & blinding)


def _progress(repair: Remediation, now: float) -> str:
    status = repair.status
    if not status.phase:
        return "The watcher has not looked at its Remediation yet."
    if status.reason == "AwaitingApproval":
        return "It is approved, and the watcher is about to check its gates again."
    if status.reason == "DrainBlocked":
        return (
            "The drain goes on until a person moves those pods or allows their eviction. "
            f"To run {status.action} with them still there, set onDrainTimeout: Proceed in its policy."
        )
    parts = [f"Task nodemend.{status.next} is due." if status.next else f"It waits: {status.message}."]
    if status.rung_deadline:
        deadline = status.rung_deadline.timestamp()
        left = f"times out in {span(deadline - now)}" if deadline > now else f"was due at {stamp(deadline)}"
        parts.append(f"{status.action} {left}.")
    return " ".join(parts)
