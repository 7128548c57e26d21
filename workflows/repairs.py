"""Carrying out the decisions on one cluster's Remediations: create, admit, finish, prune."""

import itertools
from collections.abc import Callable
from functools import partial

from clusters import ours
from clusters.kube import REMEDIATIONS
from machines import admission, progress
from machines.case import Case, Decision
from machines.gates import MEASURING, Answer
from machines.lifecycle import State
from machines.remediation import SUPERSEDED, MachineRef, Remediation, RemediationSpec
from machines.slots import Slot
from machines.values import NEVER, seconds
from workflows import metrics
from workflows.book import Book
from workflows.cases import Cases
from workflows.dispatch import Dispatcher
from workflows.judging import Judge
from workflows.management import Management
from workflows.outbox import Priority
from workflows.slots import SlotKeeper
from workflows.surveys import Surveys

# A member that hangs takes 2 s to measure, so that starts this long before its machine fails.
_SURVEY_AHEAD_S = 3.0
# After a worker has found a gate closed, our own view needs a moment to show the same.
_COOL_DOWN_S = 2.0
# A Remediation may reach us before its machine or its policy does, as each has its own watch.
LEEWAY_S = 3.0
# The numbers in a hold's sentence are brought up to date no more often, or a storm would rewrite every hold in turn.
_REWORD_S = 10.0
_CONTENDED = ("MaxInFlight", "ControlPlaneBusy")


class Repairs:
    def __init__(self, judge: Judge, touch: Callable[[str], None], stir: Callable[[], None]) -> None:
        self._judge, self._view, self._management, self._touch = judge, judge.view, judge.view.management, touch
        self._stir = stir
        self.book = Book(self._view)
        self.slots = SlotKeeper(self._view, self._slots_changed)
        self.surveys = Surveys(self._view, touch)
        self._cases = Cases(judge, self.book, self.slots, self.surveys)
        self._dispatcher = Dispatcher(self._view)
        self.holds: dict[str, Answer] = {}
        """By machine UID."""
        self._held_at: dict[str, float] = {}
        self._not_before: dict[str, float] = {}

    def changed(self, uid: str, new: Remediation | None) -> None:
        old, now = self.book.update(uid, new), self._view.edge.now()
        for repair in filter(None, (old, new)):
            self._touch(repair.spec.subject.uid)
            if repair.status.replacement:
                self._touch(repair.status.replacement.uid)
        if new and not new.status.phase and not old:
            self._not_before[uid] = now + LEEWAY_S
        elif old and new and new.status.phase and not old.status.phase:
            self._not_before.pop(uid, None)
        elif old and new and (old.status.phase, new.status.phase) == ("Running", "Waiting"):
            self._not_before[uid] = now + _COOL_DOWN_S
        if old and old.status.control_plane and not (new and new.status.phase == old.status.phase):
            self.surveys.discard()
        if not new:
            self.slots.want(uid, None)
            self._management.outbox.cancel(("journal", uid))
            self._dispatcher.forget(uid)
            self._not_before.pop(uid, None)
        elif old:
            _announce(self._management, old, new)

    def review(self, uid: str, now: float) -> float:
        """Decide on the machine's Remediations, and whether it needs one. Returns when to look again."""
        hold, wake = None, NEVER
        self.surveys.release(uid)
        for repair in list(self.book.of_machine[uid]):
            case = self._cases.case(repair, now)
            decision = self._decide(case)
            wake = min(wake, decision.wake, self._apply(case, decision))
            hold = hold or decision.hold
        if self.book.unfinished(uid):
            self._management.outbox.cancel(("create", uid))
        else:
            hold, until = self._begin(uid, now)
            wake = min(wake, until, self._anticipate(uid, now))
        return min(wake, self._show(uid, hold, now))

    def dispatch(self, uid: str, now: float) -> float:
        """Enqueue the steps that are due, or have stalled. Returns when the next is."""
        return min((self._dispatcher.dispatch(repair, now) for repair in self.book.of_machine[uid]), default=NEVER)

    def _decide(self, case: Case) -> Decision:
        repair, uid = case.repair, case.repair.spec.subject.uid
        not_before = self._not_before.get(repair.uid, 0.0)
        if case.now >= not_before:
            self._not_before.pop(repair.uid, None)
            not_before = NEVER
        elif repair.status.phase:
            case.deferred = True
        elif _may_be_early(case):
            return Decision(repair.status, wake=not_before)
        if case.situation and repair.spec.machine and not case.finding and not self._view.freezer.blind:
            return Decision(
                repair.status, wants_slot=repair.status.keeps_slot(case.now)
            )  # its Node is being looked for
        # An earlier Remediation must have ended, and taken its marks back, before this one makes the same.
        case.deferred |= any(
            other.uid != repair.uid and (other.status.next or not other.status.finished)
            for other in self.book.of_machine[uid]
        )
        decision = admission.decide(case)
        if decision.hold and decision.hold.name != MEASURING and decision.status.reason == repair.status.reason:
            shown = self.holds.get(uid)
            if shown and shown.name == decision.hold.name and case.now < self._held_at[uid] + _REWORD_S:
                decision = decision._replace(
                    status=decision.status.but(message=shown.message, gates=repair.status.gates)
                )
        return decision._replace(wake=min(decision.wake, not_before))

    def _apply(self, case: Case, decision: Decision) -> float:
        repair, management, key = case.repair, self._management, ("journal", case.repair.uid)
        self.slots.want(repair.uid, self._slot(case) if decision.wants_slot else None)
        kube, again = self._view.edge.connections.management, partial(self._touch, repair.spec.subject.uid)
        if decision.status != repair.status:
            in_the_way = len(self.book.unfinished(repair.spec.subject.uid)) > 1
            urgent = repair.status.needs_slot or decision.status.needs_slot or in_the_way
            status = decision.status.but(cluster=self._view.ref)
            job = partial(ours.write_journal, kube, repair, status)
            management.outbox.want(
                key, Priority.FAILURE if urgent else Priority.ROUTINE, job, management.remediations.absorb, again
            )
            return NEVER
        management.outbox.cancel(key)
        if not repair.status.finished:
            return NEVER
        periods = (seconds(c.spec.remediation.min_healthy_period) for c in self._judge.policies.values())
        if case.now >= expiry(repair, management) and progress.needed(case, max(periods, default=0.0)):
            return case.now + 3600
        return prune(repair, management, case.now)

    def _slot(self, case: Case) -> Slot:
        repair, s = case.repair, case.situation
        return self.slots.taken.get(repair.uid) or Slot(
            remediation=repair.name,
            machine=repair.spec.subject.name,
            machine_uid=repair.spec.subject.uid,
            control_plane=s.control_plane if s else repair.status.control_plane,
            policies=sorted(s.policies) if s else [repair.spec.policy],
        )

    def _begin(self, uid: str, now: float) -> tuple[Answer | None, float]:
        """Create a Remediation for a Failed machine that has none. Any hold shows before it is stored."""
        management, key, machine = self._management, ("create", uid), self._view.machines.get(uid)
        lead = self._cases.leader(uid, acting=True) or self._cases.leader(uid, acting=False)
        if not (lead and machine) or machine.deleting:
            management.outbox.cancel(key)
            return None, NEVER
        namespace = self._view.ref.namespace
        names = (f"{machine.name[:200].rstrip('.-')}-{uid[:5]}-{number}" for number in itertools.count(1))
        name = next(name for name in names if not management.remediations.get(namespace, name))
        spec = RemediationSpec(policy=lead.name, machine=MachineRef(name=machine.name, uid=uid))
        decision = admission.decide(self._cases.case(Remediation.draft(namespace, name, spec), now))
        if self.book.stopped_by(uid):
            management.outbox.cancel(key)
        else:
            urgent = decision.wants_slot or bool(decision.hold and decision.hold.name in (MEASURING, *_CONTENDED))
            job = partial(
                ours.create_remediation, self._view.edge.connections.management, namespace, {"name": name}, spec
            )
            priority = Priority.FAILURE if urgent else Priority.ROUTINE
            management.outbox.want(key, priority, job, management.remediations.absorb, partial(self._touch, uid))
        return decision.hold, decision.wake

    def _anticipate(self, uid: str, now: float) -> float:
        """Have etcd measured for a control plane machine that is about to fail. Returns when that is due."""
        tracked, wake = self._judge.tracked.get(uid), NEVER
        if not (tracked and tracked.state == State.UNKNOWN and self._view.peer(tracked.machine).control_plane):
            return NEVER
        for name, verdict in tracked.verdicts.items():
            if verdict.finding and verdict.coverage.acts(uid):
                if now < (due := verdict.finding.deadline - _SURVEY_AHEAD_S):
                    wake = min(wake, due)
                else:
                    self.surveys.fresh(name, uid)
        return wake

    def _show(self, uid: str, hold: Answer | None, now: float) -> float:
        tracked, shown = self._judge.tracked.get(uid), self.holds.get(uid)
        if hold and hold.name == MEASURING:
            return NEVER
        if hold and shown and hold.name == shown.name and now < self._held_at[uid] + _REWORD_S:
            return self._held_at[uid] + _REWORD_S if hold.message != shown.message else NEVER
        if hold == shown:
            return NEVER
        if hold:
            self.holds[uid], self._held_at[uid] = hold, now
        else:
            del self.holds[uid], self._held_at[uid]
        if tracked:
            tracked.hold = hold
            self._judge.moved |= dict.fromkeys(verdict.coverage for verdict in tracked.verdicts.values())
            if hold and not (shown and shown.name == hold.name) and (lead := self._cases.leader(uid, acting=True)):
                self._judge.announce_hold(tracked, lead.policy, hold)
        return NEVER

    def _slots_changed(self, machines: set[str], freed: bool) -> None:
        waiting = [uid for uid, hold in self.holds.items() if hold.name in _CONTENDED] if freed else []
        for uid in (*sorted(machines), *waiting):
            self._touch(uid)
        self._stir()


def _may_be_early(case: Case) -> bool:
    """Its machine or its policy may be on the way. Waiting behind another repair would only repeat that one."""
    if case.objection:
        return case.objection.reason != SUPERSEDED
    return case.absent or not (case.finding or case.repair.spec.etcd_member)


def expiry(repair: Remediation, management: Management) -> float:
    finished = repair.status.finished_at.timestamp() if repair.status.finished_at else repair.created
    return finished + seconds(management.settings.history_retention)


def prune(repair: Remediation, management: Management, now: float) -> float:
    """Delete a finished Remediation that has been kept long enough. Else, say when it will have been."""
    if now < (due := expiry(repair, management)):
        return due
    path = REMEDIATIONS.path(repair.namespace, repair.name)
    job = partial(management.edge.connections.management.delete, path, repair.uid)
    management.outbox.want(("prune", repair.uid), Priority.ROUTINE, job, lambda _: None, None)
    return now + 3600


def _announce(management: Management, old: Remediation, new: Remediation) -> None:
    subject, status = new.spec.subject.name, new.status
    for step in status.steps:
        if step.state in ("Done", "Failed") and step not in old.status.steps:
            management.event(
                new, f"Step{step.state}", f"{subject}: {step.name}: {step.message}", warning=step.state == "Failed"
            )
    if status.phase != old.status.phase and status.phase != "Waiting":
        management.event(new, f"Repair{status.phase}", f"{subject}: {status.message}", warning=status.phase == "Failed")
        if status.finished:
            metrics.REPAIRS.labels(status.phase).inc()
