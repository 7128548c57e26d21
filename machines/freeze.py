"""Freezing: telling a shared outage from many dead machines, and remembering when each outage ended."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from machines.policy import DarkScope
from machines.values import NEVER

FRESH_S = 10.0
# A connection that is back within this is no outage.
BLIP_S = 3.0
WRONG_CLUSTER = "WrongCluster"
_ALL, _WORKERS = "Nodes", "worker Nodes"
# More than the latest is kept, since a journal may not be writable between two outages.
_KEPT_SPELLS = 4

Scope = tuple[str, str]
"""A zone, which is empty for the whole cluster, and a group of Nodes."""
Spell = tuple[float, float]
"""When an outage began and ended."""
_Breaker = tuple[str, str]
"""A threshold and a zone. Policies with the same threshold share their breakers."""
_SIGHT: _Breaker = ("", "")


class Outage(NamedTuple):
    reason: str
    message: str

    def holds_manual_repair(self, *, control_plane: bool) -> bool:
        """Whether we see too little even for that. Deleting a worker needs nothing of its cluster."""
        if self.reason == WRONG_CLUSTER:
            return control_plane
        return self.reason in ("APIServerUnreachable", "NoFreshView")


class Counted(NamedTuple):
    """One host that is meant to be up."""

    zone: str
    control_plane: bool
    dark: bool
    """Its Node is Ready=Unknown, or missing."""


class Frost(NamedTuple):
    """How one machine stands with respect to freezing."""

    outage: Outage | None = None
    thawed_at: float = 0.0
    spells: tuple[Spell, ...] = ()
    """The latest finished outages of each scope."""

    def ends(self, grace: float) -> float:
        return NEVER if self.outage else self.thawed_at + grace

    def stood_still(self, since: float) -> float:
        """How much of the time after `since` was frozen."""
        total = 0.0
        for began, ended in sorted(self.spells):
            total += max(0.0, ended - max(began, since))
            since = max(since, ended)
        return total


@dataclass(slots=True)
class Freezer:
    """One cluster's outages. Hosts are counted as they change, so no decision here walks the fleet."""

    blind: Outage | None = Outage("NoFreshView", "the cluster has not been reached yet")  # noqa: RUF009 (immutable)
    _total: Counter[Scope] = field(default_factory=Counter)
    _dark: Counter[Scope] = field(default_factory=Counter)
    _unreviewed: set[str] = field(default_factory=set)
    _thresholds: frozenset[str] = frozenset()
    _tripped: dict[_Breaker, float] = field(default_factory=dict)
    _reporting: dict[_Breaker, int] = field(default_factory=dict)
    """For each tripped breaker, how many Nodes reported at its last review."""
    _past: dict[_Breaker, tuple[Spell, ...]] = field(default_factory=dict)
    _grace_from: float = 0.0

    def see(self, blind: Outage | None, now: float) -> bool:
        """Note whether the API servers and probes give a fresh view. True if that changed."""
        before, self.blind = self.blind, blind
        if blind and not before:
            self._tripped[_SIGHT] = now
        elif before and not blind:
            self._thaw(_SIGHT, now)
        return before != blind

    def start_grace(self, now: float) -> None:
        """Nodes get time to report, although nothing was frozen."""
        self._grace_from = now

    def count(self, old: Counted | None, new: Counted | None) -> None:
        for host, step in ((old, -1), (new, 1)):
            for zone, group in _scopes(host) if host else ():
                self._total[zone, group] += step
                self._dark[zone, group] += step * bool(host and host.dark)
                self._unreviewed.add(zone)

    def use(self, thresholds: Iterable[str]) -> None:
        self._thresholds = frozenset(thresholds) - {"Never"}
        self._tripped = {key: at for key, at in self._tripped.items() if key == _SIGHT or key[0] in self._thresholds}
        self._reporting = {key: count for key, count in self._reporting.items() if key in self._tripped}
        self._unreviewed |= {zone for zone, _ in self._total}

    def resume(self, threshold: str, scopes: Iterable[DarkScope]) -> None:
        """Go on with the freezes that an earlier watcher has reported."""
        for scope in scopes if threshold in self._thresholds else ():
            self._tripped[threshold, scope.zone] = 0.0
            self._reporting[threshold, scope.zone] = scope.reporting
            self._unreviewed.add(scope.zone)

    def review(self, now: float) -> bool:
        """Trip and reset the breakers, once the counts are whole. True if any has changed."""
        zones, self._unreviewed, changed = self._unreviewed, set(), False
        for key in sorted((threshold, zone) for threshold in self._thresholds for zone in zones):
            dark, before = self._dark[key[1], _ALL], self._reporting.get(key)
            reporting = self._total[key[1], _ALL] - dark
            # Removing dark machines says nothing about the outage, so it takes a report to end a freeze.
            if self._outage(*key) or (before is not None and dark and reporting <= before):
                self._tripped.setdefault(key, now)
                self._reporting[key] = reporting
            elif before is not None:
                del self._reporting[key]
                self._thaw(key, now)
            changed |= before != self._reporting.get(key)
        return changed

    def frost(self, threshold: str, zone: str | None = "") -> Frost:
        """`zone` is None for a machine whose Node went before we knew its zone. It may be in any."""
        zones = [zone] if zone is not None else sorted({z for _, z in (*self._tripped, *self._past)})
        breakers = [(threshold, zone) for zone in dict.fromkeys(("", *zones))]
        outage = self.blind or next((self._described(*key) for key in breakers if key in self._tripped), None)
        spells = tuple(spell for key in (_SIGHT, *breakers) for spell in self._past.get(key, ()))
        return Frost(outage, max([self._grace_from, *(ended for _, ended in spells)]), spells)

    def dark_scopes(self, threshold: str) -> list[DarkScope]:
        tripped = sorted(self._reporting.items())
        return [DarkScope(zone=zone, reporting=count) for (limit, zone), count in tripped if limit == threshold]

    @property
    def calm_since(self) -> float | None:
        """The latest thaw of any kind; None while anything is frozen."""
        if self.blind or self._tripped:
            return None
        return max(self._grace_from, *(spells[-1][1] for spells in self._past.values()))

    def carry_over(self, calm_since: float) -> None:
        """A watcher before us saw the cluster calm until just now, so our first contact is no thaw."""
        self._past[_SIGHT] = ((0.0, min(self._past[_SIGHT][-1][1], calm_since)),)

    def _thaw(self, key: _Breaker, now: float) -> None:
        # All time before first contact counts as frozen, since nobody can say that it was not.
        spell = (self._tripped.pop(key, 0.0), now)
        self._past[key] = (*self._past.get(key, ()), spell)[-_KEPT_SPELLS:]

    def _outage(self, threshold: str, zone: str) -> str:
        """The figures that pass the threshold; empty if none do."""
        for group in (_ALL, _WORKERS):
            dark, total = self._dark[zone, group], self._total[zone, group]
            if dark >= 2 and dark * 100 >= total * int(threshold[:-1]):
                return f"{self._figures(zone, group)}; the limit is {threshold}"
        return ""

    def _described(self, threshold: str, zone: str) -> Outage:
        lasting = f"{self._figures(zone, _ALL)}; others were removed, and none has reported again"
        return Outage("ZoneUnreachable" if zone else "NodesUnreachable", self._outage(threshold, zone) or lasting)

    def _figures(self, zone: str, group: str) -> str:
        place = f" in zone {zone}" if zone else ""
        return f"{self._dark[zone, group]} of {self._total[zone, group]} {group}{place} are Ready=Unknown or missing"


def _scopes(host: Counted) -> list[Scope]:
    groups = (_ALL,) if host.control_plane else (_ALL, _WORKERS)
    return [(zone, group) for zone in {"", host.zone} for group in groups]
