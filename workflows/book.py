"""One cluster's Remediations, indexed for the questions that admission asks."""

from collections.abc import Collection
from dataclasses import replace

from clusters.ours import FINALIZER
from machines import replacements
from machines.remediation import TIMED_OUT, Remediation, RemediationStatus
from machines.snapshots import Machine
from workflows.tables import Index, MultiIndex
from workflows.view import View


def is_active(repair: Remediation) -> bool:
    """Its cluster must be watched, even if no policy is left."""
    return not repair.status.finished or bool(repair.status.next) or FINALIZER in repair.finalizers


class Book:
    def __init__(self, view: View) -> None:
        self._view = view
        self.all: dict[str, Remediation] = {}
        self.of_machine: Index[str, Remediation] = Index(lambda r: r.spec.subject.uid)
        self.made: Index[str, Remediation] = Index(lambda r: r.status.replacement.uid if r.status.replacement else None)
        """By the UID of their replacement."""
        self._seeking: MultiIndex[str, Remediation] = MultiIndex(lambda r: replacements.sought(r.status))
        self._having: MultiIndex[str, Remediation] = MultiIndex(_traits)
        self._about_to_seek: dict[str, Remediation] = {}

    def update(self, uid: str, new: Remediation | None) -> Remediation | None:
        """Returns what it replaces."""
        old = self.all.pop(uid, None)
        self._about_to_seek.pop(uid, None)
        if new:
            self.all[uid] = new
        for index in (self.of_machine, self.made, self._seeking, self._having):
            index.update(old, new)
        return old

    @property
    def active(self) -> list[Remediation]:
        return list(self._having["active"])

    @property
    def of_control_plane(self) -> list[Remediation]:
        return list(self._having["control plane"])

    @property
    def seeking(self) -> list[Remediation]:
        return list(self._having["seeking"])

    @property
    def unreadable_count(self) -> int:
        return len(self._having["unreadable"])

    def unreadable(self, machine: Machine) -> Remediation | None:
        """One that cannot be read, and is this machine's or may carry its retry count."""
        for repair in self._having["unreadable"]:
            status = repair.status
            if machine.uid in (repair.spec.subject.uid, status.replacement and status.replacement.uid):
                return repair
            if replacements.akin(machine, status) and not status.replacement and replacements.follows(machine, repair):
                return repair
        return None

    def unfinished(self, machine_uid: str) -> list[Remediation]:
        """The one that counts comes first: one that is acting, else a manual one, else the oldest."""

        def rank(r: Remediation) -> tuple[bool, bool, float, str]:
            acting = r.status.phase == "Running" or r.status.committed or r.status.unsettled
            return not acting, not r.spec.manual, r.created, r.name

        return sorted((r for r in self.of_machine[machine_uid] if not r.status.finished), key=rank)

    def repairing(self, machine_uid: str) -> bool:
        return any(r.status.phase == "Running" for r in self.of_machine[machine_uid])

    def stopped_by(self, machine_uid: str) -> Remediation | None:
        """The latest that ended, unless it changed nothing, has the last word."""
        ended = [
            r for r in self.of_machine[machine_uid] if r.status.finished_at and (r.stops_others or r.status.acted_at)
        ]
        latest = max(ended, key=lambda r: (r.created, r.status.finished_at, r.name), default=None)
        return latest if latest and latest.stops_others else None

    def akin_seekers(self, machine: Machine) -> Collection[Remediation]:
        """Those that look for a replacement among the machine's kind."""
        return self._seeking.any_of(replacements.keys_of(machine))

    def note_decision(self, repair: Remediation, decided: RemediationStatus) -> None:
        """Storing it may take a while, and no retry count must start afresh meanwhile."""
        self._about_to_seek.pop(repair.uid, None)
        if decided.sought_since and not repair.status.sought_since:
            self._about_to_seek[repair.uid] = replace(repair, status=decided)

    def may_yet_claim(self, machine: Machine) -> bool:
        """Whether a repair is about to take the machine for its replacement."""
        if self.made[machine.uid]:
            return False
        # One whose Node has gone during its call looks in its group only once that call has ended.
        calling = (
            r
            for r in self._having["in doubt"]
            if r.status.baseline and r.status.baseline.group == machine.group
            if r.status.unsettled and r.spec.subject.uid not in self._view.machines
        )
        unstored = (r for r in self._about_to_seek.values() if replacements.akin(machine, r.status))
        seekers = (*self.akin_seekers(machine), *calling, *unstored)
        return any(replacements.follows(machine, r) and not r.problem and self.may_claim(r) for r in seekers)

    def unreplaced(self, machine: Machine) -> Remediation | None:
        """A repair of the same owner's that has given up waiting for its replacement."""
        waiting = (r for r in self.akin_seekers(machine) if r.status.reason == TIMED_OUT and not r.status.replacement)
        return next((r for r in waiting if r.status.replacement_needed is None), None)

    def candidate(self, repair: Remediation) -> Machine | None:
        """Its replacement, or else the first machine made since the repair began, and not claimed by another."""
        keys, claimed = replacements.sought(repair.status), repair.status.replacement
        if not any(keys):
            return self._view.machines.get(claimed.uid) if claimed else None
        if not self.may_claim(repair):
            return None
        seekers = filter(self.may_claim, self._seeking.any_of(keys))
        free = (m for m in self._view.by_lineage.any_of(keys) if not m.deleting and not self.made[m.uid])
        return replacements.assign(seekers, free).get(repair.uid)

    def may_claim(self, repair: Remediation) -> bool:
        return replacements.may_claim(repair.status, self._view.machines.get(repair.spec.subject.uid))


def _traits(repair: Remediation) -> list[str]:
    traits: dict[str, object] = {
        "active": is_active(repair),
        "control plane": repair.status.control_plane,
        "in doubt": repair.status.in_doubt and not repair.status.finished,
        "seeking": any(replacements.sought(repair.status)),
        "unreadable": repair.problem,
    }
    return [trait for trait, present in traits.items() if present]
