"""Enqueuing the step that a journal says is due, and again if it stalls."""

from typing import NamedTuple

from machines import journal
from machines.freeze import FRESH_S
from machines.remediation import Remediation, StepName
from machines.values import NEVER
from workflows.view import View

_RESEND_S = 3.0
# A step has not stalled while it waits its turn, for which each other open step may take this long.
_TURN_S = 0.1


class _Sending(NamedTuple):
    what: object
    due: float
    times: int = 0


class Dispatcher:
    def __init__(self, view: View) -> None:
        self._view = view
        self._sending: dict[str, _Sending] = {}

    def dispatch(self, repair: Remediation, now: float) -> float:
        """Returns when to be called again."""
        view, name = self._view, repair.status.next
        if not name:
            self.forget(repair.uid)
            return NEVER
        if view.management.outbox.pending(("journal", repair.uid)):
            return NEVER
        if name == StepName.CHECK_REMEDIATOR and view.freezer.blind:
            return NEVER  # polls of a server that hangs would tie up every worker; the thaw brings us back here
        step = journal.open_step(repair.status, name)
        what = (name, len(repair.status.steps), repair.status.phase, step and (step.state, step.attempts))
        sending = self._sending.get(repair.uid)
        if not sending or sending.what != what:
            sending = _Sending(what, now + journal.delay(step, now))
        if now >= sending.due:
            view.edge.send(name, repair.namespace, repair.name)
            wait = self._poll_period(repair) if step and step.state == "Waiting" else self._patience(sending)
            sending = _Sending(what, now + wait, sending.times + 1)
        self._sending[repair.uid] = sending
        return sending.due

    def forget(self, uid: str) -> None:
        self._sending.pop(uid, None)

    def _poll_period(self, repair: Remediation) -> float:
        machine = self._view.machines.get(repair.spec.subject.uid)
        # While our hook is off it may have to be put back, which cannot wait.
        return FRESH_S if self._view.freezer.blind and machine and machine.our_hook else journal.POLL_S

    def _patience(self, sending: _Sending) -> float:
        turn = min(_TURN_S * len(self._sending), journal.LONGEST_BACKOFF_S)
        return min(_RESEND_S * 1.5 ** min(sending.times, 9), FRESH_S) + turn
