import pytest

from machines import drain
from machines.policy import Action
from tests.decisions.builders import node


@pytest.mark.parametrize(
    ("fields", "ready", "refused", "elapsed", "reason"),
    [
        ({}, "True", True, 299, "Draining"),
        ({}, "True", True, 300, "DrainBlocked"),
        ({}, "True", False, 300, "DrainTimedOut"),
        ({}, "False", True, 300, "DrainTimedOut"),
        ({}, "Unknown", True, 300, "DrainTimedOut"),
        ({"drainTimeout": "0s"}, "Unknown", True, 10**6, "Draining"),
        ({"onDrainTimeout": "Proceed"}, "True", True, 300, "DrainTimedOut"),
        ({"onDrainTimeout": "Hold"}, "Unknown", False, 300, "DrainBlocked"),
    ],
)
def test_what_follows_a_pass_that_left_a_pod(fields, ready, refused, elapsed, reason):
    action = Action.model_validate({"type": "Webhook", "webhook": "power", **fields})
    outcome = drain.outcome(action, node(ready=ready), "a pod", refused, elapsed)
    assert (outcome.reason, outcome.state) == (reason, "Done" if reason == "DrainTimedOut" else "Waiting")
