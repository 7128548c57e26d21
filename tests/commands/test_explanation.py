"""What `explain` says where it knows little, which needs no server."""

import pytest

from clusters import objects
from machines import health
from machines.policy import HEALTH, LISTED_UNHEALTHY, Checks
from machines.snapshots import ClusterInfo, Condition, Machine
from nodemend.operate import views
from nodemend.operate.explanation import Explanation

FULL = [{"name": f"other-{n}", "state": "Failed", "rule": "bad"} for n in range(LISTED_UNHEALTHY)]
BLIND = {"type": "Frozen", "status": "True", "reason": "APIServerUnreachable", "message": "no answer"}


def explain(shown=(), mode="Automatic", **status):
    meta = {"name": "p", "uid": "u", "namespace": "ns", "resourceVersion": "1", "generation": 1}
    spec = {"clusterName": "c", "selector": {}, "remediation": {"mode": mode}}
    report = Explanation(
        name="m",
        namespace="ns",
        now=0.0,
        policies=[objects.policy({"metadata": meta, "spec": spec, "status": {"observedGeneration": 1} | status})],
        repairs=[],
        host=Machine(name="m", uid="m", conditions={condition.type: condition for condition in shown}),
        unreadable="",
        warnings=[],
        command=lambda words, _: words,
    ).report()
    return report["state"], "\n".join(line.plain for line in views.explanation(report, 0.0))


def test_a_machine_that_a_working_policy_does_not_list_is_running():
    assert explain()[0] == "Running"


@pytest.mark.parametrize(
    "status",
    [
        {"unhealthy": FULL},
        {"conditions": [BLIND]},
        {"conditions": [BLIND | {"reason": "WrongCluster"}]},
        {"observedGeneration": 0},
    ],
)
def test_not_being_listed_proves_nothing_if_the_list_is_full_or_stale(status):
    state, text = explain(**status)
    assert state == "Unlisted" and "does not prove it healthy" in text


def test_past_the_end_of_the_list_only_our_own_condition_counts():
    state, text = explain([Condition(HEALTH, "False", "UnhealthyNode", "nodemend: it is bad")], unhealthy=FULL)
    assert state == "Failed" and "it is bad" in text
    assert explain([Condition(HEALTH, "False", "UnhealthyNode", "another checker")], unhealthy=FULL)[0] == "Unlisted"


def test_a_freeze_is_shown_in_place_of_a_deadline():
    _, text = explain(unhealthy=[{"name": "m", "state": "Unknown", "rule": "bad"}])
    assert "It cannot fail for now" in text and "Fails" not in text


def test_a_voter_that_keeps_a_machine_from_joining_is_not_called_a_freeze():
    sight = health.Sight(Machine(name="m", uid="m"), None, ClusterInfo(name="c", uid="c"), down_voter="cp-1")
    (symptom,) = health.symptoms(Checks(), sight)
    _, text = explain(unhealthy=[{"name": "m", "state": "Provisioning", "rule": symptom.excuse}])
    assert "starts again once that etcd member is back or removed" in text and "frozen" not in text


def test_mode_observe_is_named_as_the_reason_for_no_repair():
    _, text = explain(mode="Observe", unhealthy=[{"name": "m", "state": "Failed", "rule": "bad"}])
    assert "In mode Observe, policy p writes the verdict and repairs nothing" in text and "remediate m" in text
