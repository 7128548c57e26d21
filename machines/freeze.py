"""Freezing: telling a shared outage from many dead machines, and remembering when each outage ended."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from machines.snapshots import Node
from machines.values import NEVER

FRESH_S = 10.0
_ALL, _WORKERS = "Nodes", "worker Nodes"

Scope = tuple[str, str]
"""A zone, which is empty for the whole cluster, and a group of Nodes."""
_Breaker = tuple[str, str]
"""A threshold and a zone. Policies with the same threshold share their breakers."""
_SIGHT: _Breaker = ("", "")


class Outage(NamedTuple):
    reason: str
    message: str

    @property
    def blinds(self) -> bool:
        """We cannot see, so not even a manual repair may go ahead."""
        return self.reason in ("APIServerUnreachable", "NoFreshView")


class Frost(NamedTuple):
    """How one machine stands with respect to freezing."""

    outage: Outage | None = None
    thawed_at: float = 0.0
    spells: tuple[tuple[float, float], ...] = ()
    """When the latest finished outage of each scope began and ended."""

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
    """One cluster's outages. Nodes are counted as they change, so no decision here walks the fleet."""

    blind: Outage | None = Outage("NoFreshView", "the cluster has not been reached yet")  # noqa: RUF009 (immutable)
    _total: Counter[Scope] = field(default_factory=Counter)
    _silent: Counter[Scope] = field(default_factory=Counter)
    _thresholds: frozenset[str] = frozenset()
    _tripped: dict[_Breaker, float] = field(default_factory=dict)
    _past: dict[_Breaker, tuple[float, float]] = field(default_factory=dict)

    def see(self, blind: Outage | None, now: float) -> bool:
        """Note whether the API servers and probes give a fresh view. True if that changed."""
        before, self.blind = self.blind, blind
        if blind and not before:
            self._tripped[_SIGHT] = now
        elif before and not blind:
            self._past[_SIGHT] = (self._tripped.pop(_SIGHT, now), now)
        return before != blind

    def count(self, old: Node | None, new: Node | None, now: float) -> bool:
        """Account for one Node's change. True if a breaker tripped or reset."""
        for node, step in ((old, -1), (new, 1)):
            for scope in _scopes(node) if node else ():
                self._total[scope] += step
                self._silent[scope] += step * bool(node and node.unreachable)
        return self._review({"", *(node.zone for node in (old, new) if node)}, now)

    def use(self, thresholds: Iterable[str], now: float) -> None:
        self._thresholds = frozenset(thresholds) - {"Never"}
        self._tripped = {key: at for key, at in self._tripped.items() if key == _SIGHT or key[0] in self._thresholds}
        self._review({zone for zone, _ in self._total}, now)

    def frost(self, threshold: str, zone: str = "") -> Frost:
        outage = self.blind or self._outage(threshold, "") or (self._outage(threshold, zone) if zone else None)
        spells = tuple(self._past[key] for key in (_SIGHT, (threshold, ""), (threshold, zone)) if key in self._past)
        return Frost(outage, max((ended for _, ended in spells), default=0.0), spells)

    def dark_zones(self, threshold: str) -> list[str]:
        return sorted(zone for tripped, zone in self._tripped if tripped == threshold and zone)

    @property
    def calm_since(self) -> float | None:
        """The latest thaw of any kind; None while anything is frozen."""
        return None if self.blind or self._tripped else max(ended for _, ended in self._past.values())

    def carry_over(self, calm_since: float) -> None:
        """A watcher before us saw the cluster calm until just now, so our first contact is no thaw."""
        earlier = min(self._past[_SIGHT][1], calm_since)
        self._past[_SIGHT] = (earlier, earlier)

    def _review(self, zones: set[str], now: float) -> bool:
        changed = False
        for key in ((threshold, zone) for threshold in self._thresholds for zone in zones):
            if bool(self._outage(*key)) != (key in self._tripped):
                changed = True
                if key in self._tripped:
                    self._past[key] = (self._tripped.pop(key), now)
                else:
                    self._tripped[key] = now
        return changed

    def _outage(self, threshold: str, zone: str) -> Outage | None:
        if threshold == "Never":
            return None
        for group in (_ALL, _WORKERS):
            silent, total = self._silent[zone, group], self._total[zone, group]
            if silent >= 2 and silent * 100 >= total * int(threshold[:-1]):
                place = f" in zone {zone}" if zone else ""
                message = f"{silent} of {total} {group}{place} are Ready=Unknown; the limit is {threshold}"
                return Outage("ZoneUnreachable" if zone else "NodesUnreachable", message)
        return None


def _scopes(node: Node) -> list[Scope]:
    groups = (_ALL,) if node.control_plane else (_ALL, _WORKERS)
    return [(zone, group) for zone in {"", node.zone} for group in groups]
