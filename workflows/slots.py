"""Keeping one cluster's slots object in step with its Remediations, by compare-and-swap."""

from collections import ChainMap, Counter
from collections.abc import Callable, Mapping
from functools import partial

from clusters import ours
from machines import slots
from machines.journal import CLAIM_S
from machines.remediation import Remediation
from machines.slots import Slot, Slots
from machines.snapshots import ConfigMap
from machines.values import NEVER
from workflows.outbox import Priority
from workflows.view import View


class SlotKeeper:
    def __init__(self, view: View, changed: Callable[[set[str], bool], None]) -> None:
        """`changed` gets the machines whose slots were written, and whether any slot became free."""
        self._view, self._changed = view, changed
        self.name = ours.slots_name(view.ref)
        self.held: dict[str, Slot] = {}
        self._wanted: dict[str, Slot] = {}
        self._dropping: set[str] = set()
        self._orphaned: dict[str, float] = {}
        self._counts: Counter[str] | None = None
        self._stale = True

    @property
    def taken(self) -> Slots:
        """Held, or about to be. Limits count both."""
        return ChainMap(self._wanted, self.held)

    def holds(self, uid: str) -> bool:
        return uid in self.held and uid not in self._dropping

    def in_flight(self, policy: str, besides: str) -> int:
        if self._counts is None:
            self._counts = Counter(name for slot in self.taken.values() for name in slot.policies)
        own = self.taken.get(besides)
        return self._counts[policy] - (own is not None and policy in own.policies)

    def want(self, uid: str, slot: Slot | None) -> None:
        self._stale |= slot is None and uid in self.held
        if slot == self._wanted.get(uid):
            return
        self._counts, self._stale = None, True
        if slot:
            self._wanted[uid] = slot
        else:
            del self._wanted[uid]
            self._changed(set(), uid not in self.held)

    def seen(self, note: ConfigMap | None) -> None:
        old, self.held = self.held, slots.decode(note.data) if note else {}
        self._counts, self._stale = None, True
        moved = {slot.machine_uid for uid, slot in {**old, **self.held}.items() if (uid in old) != (uid in self.held)}
        self._changed(moved, bool(old.keys() - self.held.keys()))

    def flush(self, repairs: Mapping[str, Remediation], now: float) -> None:
        view, management, key = self._view, self._view.management, ("slots", self.name)
        if not self._stale:
            return
        self._stale = False
        # The worker of a Remediation that someone has deleted may be about to act.
        self._orphaned = {uid: self._orphaned.get(uid, now + CLAIM_S) for uid in self.held if uid not in repairs}
        view.timers.set(key, min((at for at in self._orphaned.values() if at > now), default=NEVER), self._again)

        def needed(uid: str) -> bool:
            if uid in self._orphaned:
                return now < self._orphaned[uid]
            return (
                bool(repairs[uid].problem)
                or repairs[uid].status.keeps_slot(now)
                or management.outbox.pending(("journal", uid))
            )

        new = {uid: slot for uid, slot in self.held.items() if needed(uid)} | self._wanted
        if new == self.held:
            management.outbox.cancel(key)
            if self._dropping and not management.outbox.pending(key):
                self._again()
            return
        self._dropping |= self.held.keys() - new.keys()
        seen = management.notes.get(management.namespace, self.name)
        job = partial(ours.swap_slots, view.edge.connections.management, management.namespace, view.ref, seen, new)
        management.outbox.want(key, Priority.FAILURE, job, management.notes.absorb, self._again)

    def _again(self) -> None:
        kept = {self.held[uid].machine_uid for uid in self._dropping if uid in self.held}
        self._dropping, self._stale = set(), True
        self._changed(kept, False)
