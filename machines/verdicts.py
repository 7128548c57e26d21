"""The conditions that nodemend shows on a machine."""

from collections.abc import Collection, Iterable

from machines.health import Finding
from machines.lifecycle import State
from machines.policy import HEALTH, HOLD
from machines.snapshots import Condition, Conditions, Node

# Other health checkers write the same condition types. This tells ours from theirs.
SIGNATURE = "nodemend: "
_PASSING = Condition(HEALTH, "True", HEALTH, f"{SIGNATURE}no rule matches")

Changes = dict[str, Condition | None]
"""By type, the condition to set, or None to remove it."""


def ours(conditions: Conditions, kind: str) -> Condition | None:
    found = conditions.get(kind)
    return found if found and found.message.startswith(SIGNATURE) else None


def verdict(state: State, finding: Finding) -> Condition | None:
    if state == State.PROVISIONING:
        return None
    if state == State.RUNNING:
        return _PASSING
    if state == State.REMEDIATING and finding.health != State.FAILED:
        return Condition(HEALTH, "False", "Remediating", f"{SIGNATURE}a repair is running")
    return Condition(HEALTH, "Unknown" if state == State.UNKNOWN else "False", finding.reason, SIGNATURE + finding.text)


def hold(reason: str, message: str) -> Condition:
    return Condition(HOLD, "False", reason, SIGNATURE + message)


def mirror(node: Node | None, kind: str) -> Condition:
    found = node.conditions.get(kind) if node else None
    if not found:
        return Condition(kind, "Unknown", "NotReported", "The Node does not report this condition")
    status = found.status if found.status in ("True", "False") else "Unknown"
    # A Node's reason and message may be anything, or empty. What a Machine refuses would take our verdict with it.
    reason = "".join(c for c in found.reason[:256] if c.isascii() and (c.isalnum() or c in "_,:")).strip("_,:")
    message = found.message[:10240] or "The Node gives no message"
    return Condition(kind, status, reason if reason[:1].isalpha() else "NoReason", message)


def changes(present: Conditions, wanted: Iterable[Condition], mirrored: Collection[str], now: float) -> Changes:
    """What must be written. Only our own types are touched, and their time moves only with their status."""
    result: Changes = dict.fromkeys(kind for kind in (HEALTH, HOLD) if ours(present, kind))
    result |= dict.fromkeys(kind for kind in mirrored if kind in present)
    for new in wanted:
        old = present.get(new.type)
        if old and old[:4] == new[:4]:
            result.pop(new.type, None)
        else:
            result[new.type] = new._replace(since=old.since if old and old.status == new.status and old.since else now)
    return result
