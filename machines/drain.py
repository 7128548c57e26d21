"""When a drain is over."""

from machines.journal import Outcome
from machines.policy import Action
from machines.snapshots import Node
from machines.values import seconds, span

DEFAULT_TIMEOUT = "5m"


def outcome(action: Action, node: Node, obstacle: str, refused: bool, elapsed: float) -> Outcome:
    """After one pass over the Node's pods. `refused`: an eviction was refused, or could not be asked for."""
    if not obstacle:
        return Outcome("Done", "no pod is left that must go")
    limit = seconds(action.drain_timeout or DEFAULT_TIMEOUT)
    if not limit or elapsed < limit:
        return Outcome("Waiting", obstacle, "Draining")
    # The pods of a Ready Node are still at work, so cutting the power would do the harm that their budget forbids.
    if action.on_drain_timeout == "Hold" or (not action.on_drain_timeout and node.ready and refused):
        message = f"its deadline of {span(limit)} has passed, so a person is needed: {obstacle}"
        return Outcome("Waiting", message, "DrainBlocked")
    return Outcome("Done", f"it ended at its deadline of {span(limit)}: {obstacle}", "DrainTimedOut")
