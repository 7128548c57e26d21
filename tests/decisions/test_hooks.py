import pytest

from clusters import capi
from machines import hooks
from machines.verdicts import SIGNATURE


def order(reason="WaitingForRemediation", message=f"{SIGNATURE}every gate is open"):
    return {"conditions": [{"type": "OwnerRemediated", "status": "False", "reason": reason, "message": message}]}


@pytest.mark.parametrize(
    ("status", "refuses", "answer"),
    [
        (order(), False, ""),
        (order("RemediationDeferred", "later"), False, "later"),
        (order("CannotBeRemediated", "never"), True, "never"),
        (order() | {"deprecated": {"v1beta1": order("RemediationFailed", "never")}}, True, "never"),
        (order(message="maxRetry is reached"), False, "maxRetry is reached"),
        (order(message="maxRetry is reached") | {"v1beta2": order("CannotBeRemediated", "never")}, True, "never"),
        ({"v1beta2": order("CannotBeRemediated", "stale")}, False, ""),
    ],
)
def test_an_owner_is_heard_in_whichever_list_it_answers(status, refuses, answer):
    meta = {"name": "m", "uid": "m", "resourceVersion": "1"}
    machine = capi.read_machine({"apiVersion": "cluster.x-k8s.io/v1beta1", "metadata": meta, "status": status})
    assert (hooks.owner_refuses(machine), hooks.owner_answer(machine).rpartition(": ")[2]) == (refuses, answer)
