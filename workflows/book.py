"""One cluster's Remediations, indexed for the questions that admission asks."""

from machines import progress, retries
from machines.remediation import Remediation
from machines.snapshots import Machine
from workflows.tables import Index
from workflows.view import View


class Book:
    def __init__(self, view: View) -> None:
        self._view = view
        self.all: dict[str, Remediation] = {}
        self.of_machine: Index[str, Remediation] = Index(lambda r: r.spec.subject.uid)
        self.made: Index[str, Remediation] = Index(lambda r: r.status.replacement.uid if r.status.replacement else None)
        """By the UID of their replacement."""
        self._seeking: Index[str, Remediation] = Index(_sought_lineage)
        self._active: Index[bool, Remediation] = Index(lambda r: not r.status.finished or bool(r.status.next) or None)
        self._control_plane: Index[bool, Remediation] = Index(lambda r: r.status.control_plane or None)

    def update(self, uid: str, new: Remediation | None) -> Remediation | None:
        """Returns what it replaces."""
        old = self.all.pop(uid, None)
        if new:
            self.all[uid] = new
        for index in (self.of_machine, self.made, self._seeking, self._active, self._control_plane):
            index.update(old, new)
        return old

    @property
    def active(self) -> list[Remediation]:
        return list(self._active[True])

    @property
    def of_control_plane(self) -> list[Remediation]:
        return list(self._control_plane[True])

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

    def seekers(self, machine: Machine) -> list[Remediation]:
        """Those that may yet claim the machine as their replacement."""
        if self.made[machine.uid]:
            return []
        return [r for r in self._seeking[machine.lineage] if _follows(machine, r)]

    def candidate(self, repair: Remediation) -> Machine | None:
        """The first machine made for the same owner since the repair began, and not claimed by another."""
        if repair.status.replacement:
            return self._view.machines.get(repair.status.replacement.uid)
        if (lineage := _sought_lineage(repair)) is None:
            return None
        # Every seeker that could claim is served in turn, so two that are written side by side never pick the same.
        seekers = sorted(filter(self.may_claim, self._seeking[lineage]), key=_turn)
        free = (
            [m for m in self._view.by_lineage[lineage] if not m.deleting and not self.made[m.uid]]
            if repair in seekers
            else []
        )
        free = sorted((m for m in free if any(_follows(m, r) for r in seekers)), key=lambda m: (m.created, m.name))
        for seeker in seekers if free else ():
            found = next((machine for machine in free if _follows(machine, seeker)), None)
            if seeker.uid == repair.uid:
                return found
            if found:
                free.remove(found)
        return None

    def may_claim(self, repair: Remediation) -> bool:
        """An owner replaces a Machine once it is gone. A plain Node lingers, since no controller deletes it."""
        victim = self._view.machines.get(repair.spec.subject.uid)
        return victim is None or victim.deleting or victim.bare


def _sought_lineage(repair: Remediation) -> str | None:
    status = repair.status
    return status.baseline.lineage if status.baseline and progress.seeks_replacement(status) else None


def _follows(machine: Machine, repair: Remediation) -> bool:
    baseline = repair.status.baseline
    return bool(baseline and machine.uid != repair.spec.subject.uid and retries.newer(machine, baseline))


def _turn(repair: Remediation) -> tuple[bool, float, str]:
    return repair.status.finished, repair.status.acted_at or 0.0, repair.name
