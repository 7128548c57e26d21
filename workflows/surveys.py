"""The watcher's measurements of one cluster's etcd, which it has workers take while a repair depends on them."""

from collections.abc import Callable

from machines.freeze import FRESH_S
from machines.quorum import Survey
from workflows.store import ProbeResult
from workflows.view import View

_PERIOD_S = 4.0


class Surveys:
    def __init__(self, view: View, touch: Callable[[str], None]) -> None:
        self._view, self._touch = view, touch
        self._results: dict[str, ProbeResult] = {}
        self._asked_at: dict[str, float] = {}
        self._dependants: dict[str, None] = {}

    def fresh(self, policy: str, uid: str) -> Survey | None:
        """What the policy's way to etcd last showed. The machine is reviewed when the next result is in."""
        view, now = self._view, self._view.edge.now()
        self._dependants[uid] = None
        if now >= self._asked_at.get(policy, 0.0) + _PERIOD_S and not (view.freezer.blind or view.dormant):
            self._asked_at[policy] = now
            view.edge.send("probe_etcd", view.ref.namespace, policy, str(view.ref), now)
            view.timers.set((self, policy), now + _PERIOD_S, self.touch_dependants)
        result = self._results.get(policy)
        return result.survey if result and now < result.sent + FRESH_S else None

    def take(self, result: ProbeResult) -> None:
        known = self._results.get(result.policy)
        if (known.sent if known else self._view.began) <= result.sent <= self._asked_at.get(result.policy, 0.0):
            self._results[result.policy] = result
            self.touch_dependants()

    def discard(self) -> None:
        """A repair has moved on, so what was measured may no longer be true."""
        self._results.clear()
        self._asked_at.clear()
        self.touch_dependants()

    def release(self, uid: str) -> None:
        self._dependants.pop(uid, None)

    def touch_dependants(self) -> None:
        """Review the machines whose last review depended on the rest of the control plane."""
        for uid in self._dependants:
            self._touch(uid)
