"""Which machine replaces which, and whether an owner is still short of one."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from machines.remediation import (
    EXHAUSTED,
    GONE,
    NOT_NEEDED,
    TIMED_OUT,
    Baseline,
    OwnerRef,
    Remediation,
    RemediationStatus,
)
from machines.snapshots import Machine, Owner

Keys = tuple[str, str, str]
"""What a replacement shares with its predecessor, the surest first: lineage, name, group. Any may be empty."""


class Pool(NamedTuple):
    """The machines that a replacement could be among."""

    machines: Sequence[Machine]
    """Without those that are being deleted."""
    owner: Owner | None
    owned: bool
    """False for plain Nodes and other machines with no owner. With this and no `owner`, the owner is gone."""

    @property
    def short(self) -> bool:
        if not self.owner:
            return False
        # A control plane in a rollout makes one more before it deletes an outdated one.
        surge = self.owner.runs_control_plane and any(machine.outdated for machine in self.machines)
        return len(self.machines) < self.owner.replicas + surge


def maker(machine: Machine, owners: Sequence[Owner]) -> OwnerRef | None:
    """The owner whose machines have this one's lineage."""
    owner = next((owner for owner in reversed(owners) if machine.lineage in (owner.name, owner.uid)), None)
    return OwnerRef(kind=owner.kind, name=owner.name, uid=owner.uid) if owner else None


def keys_of(machine: Machine) -> Keys:
    return _keys(machine.lineage, machine.name if machine.bare else None, machine.group)


def baseline_keys(baseline: Baseline) -> Keys:
    return _keys(baseline.lineage, baseline.name, baseline.group)


def akin(machine: Machine, status: RemediationStatus) -> bool:
    """Whether it is of the kind that could replace the repair's machine."""
    keys = baseline_keys(status.baseline) if status.baseline else ()
    return any(key and key in keys for key in keys_of(machine))


def _keys(lineage: str, name: str | None, group: str | None) -> Keys:
    return lineage, f"name {name}" if name else "", f"group {group}" if group else ""


def sought(status: RemediationStatus) -> Keys:
    """The keys by which the repair looks for a replacement; all empty if it looks for none."""
    following = status.committed or status.in_doubt is not None
    if status.finished:
        following = bool(status.sought_since or expects_one(status))
    if not (following and status.baseline and (status.sought_since or not status.replacement)):
        return "", "", ""
    lineage, name, group = baseline_keys(status.baseline)
    # A group also grows by itself, which must not pass for the effect of a restart, or of a request that never arrived.
    asked = (status.delivered or status.provider_busy) and status.action and status.action.replaces
    return lineage, name, group if asked or status.finished else ""


def expects_one(status: RemediationStatus) -> bool:
    """It has ended, but an owner or provider that is slow, or whose answer was lost, may still bring a replacement."""
    if status.reason == EXHAUSTED:
        return bool(status.action and status.action.replaces and status.but(rung=status.rung - 1).delivered)
    return status.reason in (TIMED_OUT, NOT_NEEDED) or (status.reason == GONE and status.in_doubt is not None)


def may_claim(status: RemediationStatus, victim: Machine | None) -> bool:
    """An owner replaces a Machine once it is gone. A plain Node lingers, since no controller deletes it."""
    return victim is None or victim.deleting or bool(victim.bare and status.action and status.action.replaces)


def baseline(victim: Machine, siblings: Iterable[Machine]) -> Baseline:
    name, group = (victim.name, victim.group or None) if victim.bare else (None, None)
    first = Baseline(lineage=victim.lineage, created=int(victim.created), uids=[victim.uid], name=name, group=group)
    return _raised(first, siblings)


def renewed(old: Baseline, pool: Pool, unclaimed: Collection[Machine]) -> Baseline:
    """The baseline for a machine that someone else has removed, maybe long after the repair."""
    if old.name:
        fitting = {m.uid for m in unclaimed if m.lineage == old.lineage or m.name == old.name}
    else:  # an owner that is not short has made the replacement already
        newest = max(unclaimed, key=_age, default=None)
        fitting = {newest.uid} if newest and not pool.short else set()
    return _raised(old, (machine for machine in pool.machines if machine.uid not in fitting))


def _raised(floor: Baseline, machines: Iterable[Machine]) -> Baseline:
    ages = [*((floor.created, uid) for uid in floor.uids), *((int(m.created), m.uid) for m in machines)]
    newest = max(created for created, _ in ages)
    uids = sorted({uid for created, uid in ages if created == newest})
    return floor.model_copy(update={"created": newest, "uids": uids})


def newer(machine: Machine, than: Baseline) -> bool:
    return machine.created >= than.created and machine.uid not in than.uids


def follows(machine: Machine, repair: Remediation) -> bool:
    """Whether the machine came after the repair began."""
    baseline = repair.status.baseline
    return bool(baseline and machine.uid != repair.spec.subject.uid and newer(machine, baseline))


def assign(seekers: Iterable[Remediation], unclaimed: Iterable[Machine]) -> dict[str, Machine]:
    """By the repair's UID. Every seeker is served in turn, so two that are written side by side never pick the same."""
    waiting = sorted(seekers, key=lambda r: (r.status.finished, r.status.tried_at or 0.0, r.name))
    floor = min((r.status.baseline.created for r in waiting if r.status.baseline), default=0)
    free, assigned = sorted((m for m in unclaimed if m.created >= floor), key=_age), {}
    for tier in range(3):
        for repair in waiting if free else ():
            key = sought(repair.status)[tier]
            fitting = (m for m in free if keys_of(m)[tier] == key and follows(m, repair))
            if key and repair.uid not in assigned and (found := next(fitting, None)):
                assigned[repair.uid] = found
                free.remove(found)
    return assigned


def _age(machine: Machine) -> tuple[float, str]:
    return machine.created, machine.name
