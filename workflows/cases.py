"""Gathering, from the watcher's snapshots, what is needed to decide on one Remediation."""

from functools import partial

from machines import control_plane, gates, replacements, retries
from machines.case import Case, Ending, Successor
from machines.control_plane import History
from machines.gates import Overview, Pressure
from machines.lifecycle import State
from machines.policy import DELETE, Freeze
from machines.remediation import DRY_RUN, SUPERSEDED, Baseline, OwnerRef, Remediation
from machines.replacements import Keys, Pool, keys_of
from machines.situation import Situation, heir_of, orphan
from machines.snapshots import Machine, RetryLimits
from machines.values import seconds
from workflows.book import Book
from workflows.judging import Judge
from workflows.slots import SlotKeeper
from workflows.surveys import Surveys
from workflows.tracking import Coverage

_DEFAULT_FREEZE = Freeze()


class Cases:
    def __init__(self, judge: Judge, book: Book, slots: SlotKeeper, surveys: Surveys) -> None:
        self._judge, self._view, self._book, self._slots, self._surveys = judge, judge.view, book, slots, surveys

    def case(self, repair: Remediation, now: float, *, in_turn: bool = True) -> Case:
        view, spec, status = self._view, repair.spec, repair.status
        machine = orphan(spec) if spec.etcd_member else view.machines.get(spec.subject.uid)
        coverage, tracked = self._judge.policies.get(spec.policy), self._judge.tracked.get(spec.subject.uid)
        verdict = tracked.verdicts.get(spec.policy) if tracked else None
        owners = view.management.owners(view.target, machine) if machine else []
        current = next(iter(self._book.unfinished(spec.subject.uid)), repair) if not status.finished else repair
        zone = view.hosts.zone(machine) if machine else status.zone or ""
        case = Case(
            now=now,
            repair=repair,
            machine=machine,
            node=view.node(machine) if machine else None,
            finding=verdict.finding if verdict else None,
            frost=self._judge.frost(coverage, zone) if coverage else view.freezer.frost("Never"),
            grace=coverage.grace if coverage else seconds(_DEFAULT_FREEZE.unfrozen_grace_period),
            successor=self._successor(repair),
            baseline=lambda: self._baseline(machine) if machine else None,
            owner=status.owner or (replacements.maker(machine, owners) if machine else None),
            pool=partial(self._pool_of, repair),
            claimed=lambda machine: bool(self._book.made[machine.uid]),
            later=partial(self._later, repair),
            min_healthy_period=seconds(coverage.spec.remediation.min_healthy_period) if coverage else 0.0,
            zone=zone or "",
            covered=bool(coverage and machine and coverage.spec.selector.matches(machine.labels)),
            etcd=coverage.spec.etcd if coverage else None,
            current=current.uid == repair.uid,
            blind=bool(view.freezer.blind) or not view.knows_nodes,
            secret_gone=view.secret_gone,
            heir=heir_of(machine, map(view.peer, view.by_lineage[machine.lineage])) if machine and machine.bare else "",
            cluster_gone=view.management.info(view.ref) is None,
            has_slot=self._slots.holds(repair.uid),
            ladder=coverage.spec.ladder if coverage else (),
            rung=status.rung,
        )
        if status.finished or case.absent or (status.committed and not case.revocable):
            return case
        assert machine
        covering = self._judge.covering(machine) if spec.machine else {c.name: c for c in [coverage] if c}
        case.objection = self._objection(repair, current, machine, covering)
        if coverage and not case.objection:
            self._weigh(case, machine, coverage, covering, in_turn)
        return case

    def _objection(
        self, repair: Remediation, current: Remediation, machine: Machine, covering: dict[str, Coverage]
    ) -> Ending | None:
        spec = repair.spec
        if current.uid != repair.uid:
            return Ending("Cancelled", SUPERSEDED, f"Remediation {current.name} is for the same machine")
        if not (coverage := covering.get(spec.policy)) or machine.name != spec.subject.name:
            return Ending("Cancelled", "NotCovered", f"no valid policy {spec.policy} selects {spec.subject.name}")
        if spec.manual:
            return None
        if repair.status.reason == DRY_RUN and (coverage.acts(machine.uid) or self.leader(machine.uid, acting=True)):
            return Ending("Cancelled", SUPERSEDED, f"a real repair takes over ({repair.status.message})")
        if not coverage.acts(machine.uid) and (
            coverage.writes(machine.uid) or repair.status.reason not in ("", DRY_RUN)
        ):
            return Ending("Cancelled", "ModeChanged", f"policy {spec.policy} no longer repairs this machine")
        return None

    def leader(self, uid: str, *, acting: bool) -> Coverage | None:
        """The first policy whose own verdict is Failed, among those that repair or else those that only record."""
        tracked = self._judge.tracked.get(uid)
        failed = [v.coverage for v in tracked.verdicts.values() if v.finding and v.record.failed] if tracked else []
        fitting = (c for c in failed if (c.acts(uid) if acting else not c.writes(uid)))
        return min(fitting, key=lambda coverage: coverage.name, default=None)

    def _weigh(
        self, case: Case, machine: Machine, lead: Coverage, covering: dict[str, Coverage], in_turn: bool
    ) -> None:
        view, book, repair, uid = self._view, self._book, case.repair, machine.uid
        binding = [lead, *(c for c in covering.values() if c is not lead and c.acts(uid))]
        owners = view.management.owners(view.target, machine)
        limits = retries.strictest((c.spec.remediation for c in binding), owners[0].limits if owners else RetryLimits())
        case.dry, case.ladder = not repair.spec.manual and not lead.acts(uid), lead.spec.ladder
        if not repair.spec.manual:
            since = case.finding.since if case.finding else case.now
            own = list(book.of_machine[uid])
            # One that acted and was then called off counts too, or editing a policy would reset the count.
            cut_short = [r for r in own if r.status.finished and r.status.tried_at and not r.status.replacement]
            made_by = [*book.made[uid], *cut_short]
            case.attempt = retries.attempt(machine, since, made_by, own, limits.min_healthy_period)
            case.deferred = book.may_yet_claim(machine)  # else its retry count would start at 0
            if not repair.status.steps:
                case.rung = max(0, min(case.attempt.rung, len(case.ladder) - 1))
        if repair.spec.etcd_member:
            case.ladder = [DELETE]
        if case.rung >= len(case.ladder):
            return

        peer, status = view.peer(machine), repair.status
        under_way = status.action if status.phase == "Running" or status.in_doubt else None
        case.situation = s = Situation(
            now=case.now,
            request=repair.spec,
            action=under_way or case.ladder[case.rung],
            machine=machine,
            node=peer.node,
            cluster=view.info,
            policies={coverage.name: coverage.spec for coverage in binding},
            owners=owners,
            hold_all=view.management.hold_all,
            others=[view.peer(m) for m in view.control_plane() if m.uid != uid] if peer.control_plane else (),
            survey=self._surveys.fresh(lead.name, uid) if peer.control_plane else None,
            heir=case.heir,
            control_plane_owner=view.management.owner(view.target, view.ref.namespace, *view.info.control_plane),
            admitted_dead=status.phase == "Running"
            and (status.member, "down") in ((m.id, m.health) for m in status.members),
        )
        history = self._history(repair, s, in_turn) if peer.control_plane else History()
        stuck = control_plane.stuck_behind(s, history)
        overview = Overview(
            pressures=[self._pressure(coverage, machine, repair, stuck) for coverage in binding],
            attempt=case.attempt,
            limits=limits,
            stopped_by=book.stopped_by(uid),
            history=history,
            rival=lead.rivalled.get(uid, ""),
            unreplaced=self._unreplaced(machine, case.owner),
            unreadable=book.unreadable(machine),
        )
        case.gates = list(gates.answers(s, overview))

    def _pressure(self, coverage: Coverage, machine: Machine, repair: Remediation, stuck: set[str]) -> Pressure:
        """The `stuck` machines wait for this one to go, so they count toward none of its limits."""
        in_flight, unhealthy = self._slots.in_flight(coverage.name, repair.uid), coverage.unhealthy
        if stuck:
            waiting = [s for s in self._slots.taken.values() if s.machine_uid in stuck and coverage.name in s.policies]
            in_flight, unhealthy = in_flight - len(waiting), unhealthy - len(stuck & coverage.troubled)
        frost = self._judge.frost(coverage, self._view.hosts.zone(machine))
        return Pressure(coverage.name, coverage.spec, coverage.expected, unhealthy, in_flight, frost)

    def _history(self, repair: Remediation, s: Situation, in_turn: bool) -> History:
        others = {uid: slot for uid, slot in self._slots.taken.items() if slot.control_plane and uid != repair.uid}
        repairs = [
            r for r in self._book.of_control_plane if r.uid != repair.uid and r.spec.machine and r.status.acted_at
        ]
        running = [r for r in repairs if r.uid in others and not r.problem]
        memberless = {r.spec.subject.uid for r in running if _member_is_gone(r, s)}
        waiting = in_turn and len(others) == len(memberless) and repair.uid not in self._slots.taken
        return History(
            running={slot.machine_uid: slot.machine for slot in others.values()},
            previous=control_plane.previous(repairs),
            first=self._more_broken(s) if waiting else "",
            repaired={r.spec.subject.name for r in repairs},
            memberless=memberless,
            awaiting_deletion={r.spec.subject.uid for r in running if r.status.lost_member and not r.status.delivered},
        )

    def _baseline(self, machine: Machine) -> Baseline:
        return replacements.baseline(machine, self._view.by_lineage.any_of(keys_of(machine)))

    def _later(self, repair: Remediation) -> list[Remediation]:
        """The repairs after it of the machine that carries its retry count."""
        carrier = repair.status.replacement or repair.spec.subject
        order = (repair.created, repair.name)
        return [
            r
            for r in self._book.of_machine[carrier.uid]
            if carrier.uid != repair.spec.subject.uid or (r.created, r.name) > order
        ]

    def _unreplaced(self, machine: Machine, owner: OwnerRef | None) -> str:
        earlier = self._book.unreplaced(machine)
        return earlier.spec.subject.name if earlier and self._pool(keys_of(machine), owner).short else ""

    def _pool_of(self, repair: Remediation) -> Pool:
        baseline = repair.status.baseline
        return self._pool(replacements.baseline_keys(baseline) if baseline else ("", "", ""), repair.status.owner)

    def _pool(self, keys: Keys, ref: OwnerRef | None) -> Pool:
        view = self._view
        machines = [machine for machine in view.by_lineage.any_of(keys) if not machine.deleting]
        if machines and not ref:  # release 0.1.0 recorded no owner
            ref = replacements.maker(machines[0], view.management.owners(view.target, machines[0]))
        owner = view.management.owner(view.target, view.ref.namespace, ref.kind, ref.name) if ref else None
        return Pool(machines, owner if owner and ref and owner.uid == ref.uid else None, owned=ref is not None)

    def _more_broken(self, s: Situation) -> str:
        """Another Failed control plane machine that should go first. One that is blocked hides nobody."""
        for peer in s.others:
            for repair in self._book.unfinished(peer.machine.uid)[:1]:
                case = self.case(repair, s.now, in_turn=False)
                ready = case.situation and not (case.dry or repair.called_off or gates.first_hold(case.gates))
                if ready and case.situation and control_plane.urgency(case.situation) < control_plane.urgency(s):
                    return peer.machine.name
        return ""

    def _successor(self, repair: Remediation) -> Successor | None:
        if not (machine := self._book.candidate(repair)):
            return None
        tracked, node = self._judge.tracked.get(machine.uid), self._view.node(machine)
        verdict = tracked.verdicts.get(repair.spec.policy) if tracked else None
        if verdict and (health := verdict.finding.health if verdict.finding else State.PROVISIONING) != State.RUNNING:
            return Successor(machine, health)
        # No rule matches, or the policy does not select it, so its Node's own word must do.
        return Successor(machine, State.RUNNING if node and node.ready else State.PROVISIONING)


def _member_is_gone(repair: Remediation, s: Situation) -> bool:
    status = repair.status
    listed = bool(s.survey and any(member.id == status.member for member in s.survey.members))
    return bool(status.committed and status.action and status.action.replaces and not listed)
