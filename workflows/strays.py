"""Taking back what a withdrawn hand-over leaves on a Machine: an order that comes back, and then our hook."""

from collections.abc import Callable, Collection
from functools import partial

from clusters import capi
from clusters.ours import FINALIZER
from machines import hooks
from machines.remediation import Remediation
from machines.snapshots import Machine
from machines.values import NEVER
from workflows.outbox import Priority
from workflows.view import View


class Strays:
    def __init__(self, view: View, touch: Callable[[str], None]) -> None:
        self._view, self._touch = view, touch
        self._order_seen_at: dict[str, float] = {}
        """By machine UID, when an order of ours last stood. A new watcher takes its start, since it cannot know."""
        self._running: set[str] = set()
        """The machines whose repair was running at the last review, so that its order stood until this one."""

    def guards(self, uid: str, now: float) -> bool:
        """Whether the machine's owner may still write an order back."""
        return now < self._order_seen_at.get(uid, -NEVER) + hooks.WRITE_BACK_S

    def review(self, uid: str, repairs: Collection[Remediation], now: float) -> float:
        """Returns when to look again."""
        view, known = self._view, self._view.machines.get(uid)
        handed = any(r.status.ever_handed_over and FINALIZER in r.finalizers for r in repairs)
        # The holder is the Machine's latest version, which a write must name.
        machine = view.holder(known) if known and (handed or known.order or known.our_hook) else None
        if not isinstance(machine, Machine) or machine.deleting or any(repair.problem for repair in repairs):
            self._order_seen_at.pop(uid, None)
            self._running.discard(uid)
            view.management.outbox.cancel(("stray", uid))
            return NEVER
        running = any(repair.status.needs_slot for repair in repairs)
        if uid not in self._order_seen_at or running or uid in self._running:
            self._order_seen_at[uid] = now
        self._running.discard(uid)
        if running:
            self._running.add(uid)
        kube, guarding = view.edge.connections.management, self.guards(uid, now)
        if hooks.stray_order(machine, repairs, contested=bool(known and view.rival(known))):
            self._order_seen_at[uid] = now
            self._write(uid, partial(capi.set_order, kube, machine, None))
        elif machine.our_hook and not guarding and hooks.may_come_off(machine, view.info):
            self._write(uid, partial(capi.set_hook, kube, machine, present=False))
        else:
            view.management.outbox.cancel(("stray", uid))
        return self._order_seen_at[uid] + hooks.WRITE_BACK_S if self.guards(uid, now) else NEVER

    def _write(self, uid: str, job: Callable[[], Machine]) -> None:
        management, source = self._view.management, self._view.target.machines
        assert source
        done, again = management.tables[source].absorb, partial(self._touch, uid)
        management.outbox.want(("stray", uid), Priority.FAILURE, job, done, again)
