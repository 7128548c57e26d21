"""Carrying out the decisions on one cluster's Remediations: create, admit, finish, prune."""

import itertools
from collections.abc import Callable
from functools import partial

import structlog

from clusters import ours
from machines import admission, finished, quorum
from machines.case import Case, Decision
from machines.freeze import Outage
from machines.gates import MEASURING, Answer
from machines.lifecycle import State
from machines.remediation import (
    DRY_RUN,
    SUPERSEDED,
    TIMED_OUT,
    Gate,
    MachineRef,
    Remediation,
    RemediationSpec,
)
from machines.slots import Slot
from machines.values import NEVER, seconds
from workflows import journals
from workflows.book import Book
from workflows.cases import Cases
from workflows.dispatch import Dispatcher
from workflows.judging import Judge
from workflows.outbox import Priority
from workflows.slots import SlotKeeper
from workflows.strays import Strays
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

log = structlog.get_logger()


class Repairs:
    def __init__(self, judge: Judge, touch: Callable[[str], None], stir: Callable[[], None]) -> None:
        self._judge, self._view, self._management, self._touch = judge, judge.view, judge.view.management, touch
        self._stir = stir
        self.book = Book(self._view)
        self.slots = SlotKeeper(self._view, self._slots_changed)
        self.surveys = Surveys(self._view, touch)
        self._cases = Cases(judge, self.book, self.slots, self.surveys)
        self._dispatcher = Dispatcher(self._view)
        self._strays = Strays(self._view, touch)
        self._overruled: set[str] = set()
        """The Remediations whose stored step is no longer the one that is due."""
        self._unclaimed: dict[str, None] = {}
        """The UIDs of the machines whose repair waits to learn whose replacement they are."""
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
        if new and new.problem and not (old and old.problem):
            log.warning("a Remediation cannot be read, so it stands still", name=new.name, cause=new.problem)
        self._wake_dependants(old, new)
        if new and not new.status.phase and not old:
            self._not_before[uid] = now + LEEWAY_S
        elif old and new and new.status.phase and not old.status.phase:
            self._not_before.pop(uid, None)
        elif old and new and (old.status.phase, new.status.phase) == ("Running", "Waiting"):
            self._not_before[uid] = now + _COOL_DOWN_S
        if old and old.status.control_plane and not (new and _stage(new) == _stage(old)):
            self.surveys.discard()
        if not new:
            self.slots.want(uid, None)
            self._management.outbox.cancel(("journal", uid))
            self._dispatcher.forget(uid)
            self._not_before.pop(uid, None)
            self._overruled.discard(uid)
        elif old:
            journals.announce(self._management, old, new)

    def _wake_dependants(self, old: Remediation | None, new: Remediation | None) -> None:
        """Review the other machines that the Remediation holds, or that wait for it to learn their retry count."""
        if any(repair.problem or repair.status.reason == TIMED_OUT for repair in filter(None, (old, new))):
            for uid in self.holds:
                self._touch(uid)
        for uid in self._unclaimed:
            self._touch(uid)

    def review(self, uid: str, now: float) -> float:
        """Decide on the machine's Remediations, and whether it needs one. Returns when to look again."""
        hold, repairs = None, list(self.book.of_machine[uid])
        self.surveys.release(uid)
        self._unclaimed.pop(uid, None)
        self._watch_joining(uid, now)
        wake = self._strays.review(uid, repairs, now)
        for repair in repairs:
            case = self._cases.case(repair, now)
            if repair.problem:
                hold = hold or self._stand_still(case)
                continue
            if case.deferred:
                self._unclaimed[uid] = None
            decision = self._decide(case)
            wake = min(wake, decision.wake, self._apply(case, decision))
            hold = hold or decision.hold
        if self.book.unfinished(uid):
            self._management.outbox.cancel(("create", uid))
        else:
            hold, until = self._begin(uid, now)
            wake = min(wake, until, self._anticipate(uid, now))
        return min(wake, self._show(uid, hold, now))

    def review_unseen(self, outage: Outage) -> None:
        """Plain Nodes are listed from their own cluster, whose outage may leave us with no machine to review."""
        for repair in (repair for repair in self.book.active if not repair.problem):
            status = admission.unseen(repair.status, outage)
            if self._view.secret_gone and ours.FINALIZER in repair.finalizers:
                self._drop_finalizer(repair, self._stir)
            elif status != repair.status and repair.status.reason != DRY_RUN:
                journals.write(self._view, repair, status, Priority.FAILURE, self._stir)

    def dispatch(self, uid: str, now: float) -> float:
        """Enqueue the steps that are due, or have stalled. Returns when the next is."""
        repairs = (r for r in self.book.of_machine[uid] if not (r.problem or r.uid in self._overruled))
        return min((self._dispatcher.dispatch(repair, now) for repair in repairs), default=NEVER)

    def _stand_still(self, case: Case) -> Answer:
        """A Remediation that cannot be read may be at any step, so it keeps whatever it has."""
        repair = case.repair
        self.slots.want(repair.uid, self.slots.taken.get(repair.uid))
        self._management.outbox.cancel(("journal", repair.uid))
        return Answer("Paused", True, f"Remediation {repair.name} cannot be read: {repair.problem}")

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
            # Its machine has not been judged yet.
            return Decision(repair.status, wants_slot=repair.status.keeps_slot(case.now))
        # An earlier Remediation must have ended, and taken its marks back, before this one makes the same.
        case.deferred |= any(
            other.uid != repair.uid and (other.status.next or not other.status.finished)
            for other in self.book.of_machine[uid]
        )
        # One that is deleted outright would leave nobody to undo its steps.
        case.deferred |= case.has_slot and ours.FINALIZER not in repair.finalizers
        decision = admission.decide(case)
        if decision.hold and decision.hold.name != MEASURING and decision.status.reason == repair.status.reason:
            shown = self.holds.get(uid)
            if shown and shown.name == decision.hold.name and case.now < self._held_at[uid] + _REWORD_S:
                same = _closed(decision.status.gates) == _closed(repair.status.gates)
                gates = repair.status.gates if same else decision.status.gates
                wake = self._held_at[uid] + _REWORD_S if gates != decision.status.gates else NEVER
                status = decision.status.but(message=shown.message, gates=gates)
                decision = decision._replace(status=status, wake=min(decision.wake, wake))
        return decision._replace(wake=min(decision.wake, not_before))

    def _apply(self, case: Case, decision: Decision) -> float:
        repair, management, key = case.repair, self._management, ("journal", case.repair.uid)
        self.slots.want(repair.uid, self._slot(case) if decision.wants_slot else None)
        again = partial(self._touch, repair.spec.subject.uid)
        self.book.note_decision(repair, decision.status)
        overruled = (decision.status.phase, decision.status.next) != (repair.status.phase, repair.status.next)
        self._overruled.discard(repair.uid)
        if overruled:
            self._overruled.add(repair.uid)
        protected, work_left = ours.FINALIZER in repair.finalizers, admission.leaves_work(case, decision)
        if work_left and not (protected or repair.deleting):
            journals.add_finalizer(management, repair, again)
            return NEVER
        if decision.status != repair.status:
            in_the_way = len(self.book.unfinished(repair.spec.subject.uid)) > 1
            urgent = repair.status.needs_slot or decision.status.needs_slot or in_the_way
            journals.write(self._view, repair, decision.status, Priority.FAILURE if urgent else Priority.ROUTINE, again)
            return NEVER
        if protected and not (work_left or self._may_soon_work(case, decision)):
            self._drop_finalizer(repair, again)
            return NEVER
        management.outbox.cancel(key)
        if not repair.status.finished:
            return NEVER
        periods = (seconds(c.spec.remediation.min_healthy_period) for c in self._judge.policies.values())
        if case.now >= journals.expiry(repair, management) and finished.needed(case, max(periods, default=0.0)):
            return case.now + 3600
        return journals.prune(repair, management, case.now)

    def _may_soon_work(self, case: Case, decision: Decision) -> bool:
        """It is about to be admitted, still has its slot, or its owner may write an order back."""
        repair = case.repair
        if case.cluster_gone or case.secret_gone:
            return False
        if not repair.status.phase or (decision.hold and decision.hold.name == MEASURING):
            return True
        if repair.uid in self.slots.held:  # the slot of one that has vanished is kept for a while, to be safe
            return True
        hooked = bool(case.machine and case.machine.our_hook)
        return repair.status.ever_handed_over and (hooked or self._strays.guards(repair.spec.subject.uid, case.now))

    def _drop_finalizer(self, repair: Remediation, again: Callable[[], None]) -> None:
        lost = "the Secret that leads to its cluster" if self._view.secret_gone else ""
        cluster_gone = self._management.info(self._view.ref) is None
        journals.drop_finalizer(self._management, repair, again, "its Cluster" if cluster_gone else lost)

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
        if machine and machine.deleting:  # only a Remediation has the means to take our hook off it
            policies = [*self._judge.covering(machine).values(), *self._judge.policies.values()]
            lead = policies[0] if policies and machine.our_hook else None
        if not (lead and machine):
            management.outbox.cancel(key)
            return None, NEVER
        namespace = self._view.ref.namespace
        names = (f"{machine.name[:200].rstrip('.-')}-{uid[:5]}-{number}" for number in itertools.count(1))
        name = next(name for name in names if not management.remediations.get(namespace, name))
        spec = RemediationSpec(policy=lead.name, machine=MachineRef(name=machine.name, uid=uid))
        decision = admission.decide(self._cases.case(Remediation.draft(namespace, name, spec), now))
        if self.book.unreadable(machine) or (self.book.stopped_by(uid) and not machine.deleting):
            management.outbox.cancel(key)
        else:
            imminent = decision.wants_slot or bool(decision.hold and decision.hold.name == MEASURING)
            urgent = imminent or bool(decision.hold and decision.hold.name in _CONTENDED)
            meta = {"name": name} | ({"finalizers": [ours.FINALIZER]} if imminent else {})
            job = partial(ours.create_remediation, self._view.edge.connections.management, namespace, meta, spec)
            priority = Priority.FAILURE if urgent else Priority.ROUTINE
            management.outbox.want(key, priority, job, management.remediations.absorb, partial(self._touch, uid))
        return decision.hold, decision.wake

    def _watch_joining(self, uid: str, now: float) -> None:
        """Have etcd measured while a control plane machine has no Node, since a voter that is down excuses that."""
        tracked = self._judge.tracked.get(uid)
        if not (tracked and tracked.machine.control_plane):
            return
        machine = tracked.machine
        policy = min(
            tracked.verdicts, key=lambda name: (not tracked.verdicts[name].coverage.acts(uid), name), default=""
        )
        if machine.joined or machine.deleting or not policy:
            self._judge.note_down_voter(uid, "", now)
        elif (survey := self.surveys.fresh(policy, uid)) and not survey.error:
            voter = quorum.down_voter(survey, self._view.peer(machine), tracked.down_voter)
            self._judge.note_down_voter(uid, voter, now)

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


def _stage(repair: Remediation) -> tuple[str | None, bool]:
    return repair.status.phase, repair.status.lost_member


def _closed(gates: list[Gate]) -> list[str]:
    return [gate.name for gate in gates if gate.holds]


def _may_be_early(case: Case) -> bool:
    """Its machine or its policy may be on the way. Waiting behind another repair would only repeat that one."""
    if case.machine and case.machine.deleting:
        return False
    if case.objection:
        return case.objection.reason != SUPERSEDED
    return case.absent or not (case.finding or case.repair.spec.etcd_member)
