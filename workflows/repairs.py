"""Carrying out the decisions on one cluster's Remediations: create, admit, enqueue, finish, prune."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from clusters import ours
from clusters.kube import REMEDIATIONS
from machines import admission, journal, progress
from machines.case import Case, Decision
from machines.freeze import FRESH_S
from machines.gates import MEASURING, Answer
from machines.lifecycle import State
from machines.quorum import Survey
from machines.remediation import MachineRef, Remediation, RemediationSpec, StepName
from machines.slots import Slot
from machines.values import NEVER, seconds
from workflows import metrics
from workflows.book import Book
from workflows.cases import Cases
from workflows.judging import Judge
from workflows.management import Management
from workflows.outbox import Priority
from workflows.slots import SlotKeeper
from workflows.store import ProbeResult

_SURVEY_PERIOD_S = 4.0
# A member that hangs takes 2 s to measure, so that starts this long before its machine fails.
_SURVEY_AHEAD_S = 3.0
_RESEND_S = 3.0
# A step has not stalled while it waits its turn, for which each other open step may take this long.
_TURN_S = 0.1
# After a worker has found a gate closed, our own view needs a moment to show the same.
_COOL_DOWN_S = 2.0
# A Remediation may reach us before its machine or its policy does, as each has its own watch.
LEEWAY_S = 3.0
# The numbers in a hold's sentence are brought up to date no more often, or a storm would rewrite every hold in turn.
_REWORD_S = 10.0
_CONTENDED = ("MaxInFlight", "ControlPlaneBusy")


class _Sending(NamedTuple):
    what: object
    due: float
    times: int = 0


class Repairs:
    def __init__(self, judge: Judge, touch: Callable[[str], None], stir: Callable[[], None]) -> None:
        self._judge, self._view, self._management, self._touch = judge, judge.view, judge.view.management, touch
        self._stir = stir
        self.book = Book(self._view)
        self.slots = SlotKeeper(self._view, self._slots_changed)
        self._cases = Cases(judge, self.book, self.slots, self._survey)
        self.holds: dict[str, Answer] = {}
        """By machine UID."""
        self._held_at: dict[str, float] = {}
        self._surveys: dict[str, ProbeResult] = {}
        self._surveyed_at: dict[str, float] = {}
        self.in_control_plane: dict[str, None] = {}
        """The machines whose last review depended on the rest of the control plane."""
        self._not_before: dict[str, float] = {}
        self._sending: dict[str, _Sending] = {}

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
            self._surveys.clear()
            self._surveyed_at.clear()
            self.touch_control_plane()
        if not new:
            self.slots.want(uid, None)
            self._management.outbox.cancel(("journal", uid))
            self._sending.pop(uid, None)
            self._not_before.pop(uid, None)
        elif old:
            _announce(self._management, old, new)

    def review(self, uid: str, now: float) -> float:
        """Decide on the machine's Remediations, and whether it needs one. Returns when to look again."""
        hold, wake = None, NEVER
        self.in_control_plane.pop(uid, None)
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
        wake, blind, machine = NEVER, self._view.freezer.blind, self._view.machines.get(uid)
        # While our hook is off it may have to be put back, which cannot wait.
        poll = FRESH_S if blind and machine and machine.our_hook else journal.POLL_S
        for repair in self.book.of_machine[uid]:
            if not (name := repair.status.next):
                self._sending.pop(repair.uid, None)
            if not name or self._management.outbox.pending(("journal", repair.uid)):
                continue
            if name == StepName.CHECK_REMEDIATOR and blind:
                continue  # polls of a server that hangs would tie up every worker; the thaw brings us back here
            step = journal.open_step(repair.status, name)
            what = (name, len(repair.status.steps), repair.status.phase, step and (step.state, step.attempts))
            sending = self._sending.get(repair.uid)
            if not sending or sending.what != what:
                sending = _Sending(what, now + journal.delay(step, now))
            if now >= sending.due:
                self._view.edge.send(name, repair.namespace, repair.name)
                turn = min(_TURN_S * len(self._sending), journal.LONGEST_BACKOFF_S)
                stalled = min(_RESEND_S * 1.5 ** min(sending.times, 9), FRESH_S) + turn
                sending = _Sending(
                    what, now + (poll if step and step.state == "Waiting" else stalled), sending.times + 1
                )
            self._sending[repair.uid], wake = sending, min(wake, sending.due)
        return wake

    def _decide(self, case: Case) -> Decision:
        repair, uid = case.repair, case.repair.spec.subject.uid
        not_before = self._not_before.get(repair.uid, 0.0)
        if case.now >= not_before:
            self._not_before.pop(repair.uid, None)
            not_before = NEVER
        elif repair.status.phase:
            case.deferred = True
        elif case.absent or case.objection or not (case.finding or repair.spec.etcd_member):
            return Decision(repair.status, wake=not_before)
        if case.situation and repair.spec.machine and not case.finding and not self._view.freezer.blind:
            return Decision(repair.status, wants_slot=repair.status.needs_slot)  # its Node is being looked for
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
                    self._survey(name, uid)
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

    def _survey(self, policy: str, uid: str) -> Survey | None:
        view, now = self._view, self._view.edge.now()
        self.in_control_plane[uid] = None
        if now >= self._surveyed_at.get(policy, 0.0) + _SURVEY_PERIOD_S and not (view.freezer.blind or view.dormant):
            self._surveyed_at[policy] = now
            view.edge.send("probe_etcd", view.ref.namespace, policy, str(view.ref), now)
            view.timers.set((self, "survey", policy), now + _SURVEY_PERIOD_S, self.touch_control_plane)
        result = self._surveys.get(policy)
        return result.survey if result and now < result.sent + FRESH_S else None

    def take_survey(self, result: ProbeResult) -> None:
        known = self._surveys.get(result.policy)
        if (known.sent if known else self._view.began) <= result.sent <= self._surveyed_at.get(result.policy, 0.0):
            self._surveys[result.policy] = result
            self.touch_control_plane()

    def touch_control_plane(self) -> None:
        for uid in self.in_control_plane:
            self._touch(uid)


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
