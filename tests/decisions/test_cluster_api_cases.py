"""The cases of Cluster API's own unit tests. They are not part of this project, so this runs only where they are."""

import json
from pathlib import Path

import pytest
from pydantic import ValidationError

from machines import control_plane, gates, health, retries
from machines.control_plane import History
from machines.freeze import Frost
from machines.policy import Checks, RemediationRules
from machines.quorum import Peer, Survey, assess
from machines.snapshots import ClusterInfo, Condition, Earlier, RetryLimits
from machines.values import share
from tests.conftest import UPSTREAM
from tests.decisions.builders import NOW, machine, member, node, peer, situation, spec

FILE = UPSTREAM / "facts/cluster-api-cases.json"
CASES = json.loads(FILE.read_text())["cases"] if FILE.exists() else []
PAGE = Path(__file__).parents[2] / "docs/cluster-api-differences.md"

# What we give instead, on purpose. The page says why.
DIFFERENT = {
    "health-11": {"verdict": "undecided", "reason": None},
    "short_circuit-01": {"allowed": False},
    "etcd_quorum-17": "never adds a member",
    "etcd_quorum-18": "never adds a member",
}


def judged(policy, cluster_conditions, **given):
    def rules(listed):
        return [{"type": r["type"], "status": r["status"], "timeout": f"{r['timeout_s']}s"} for r in listed]

    def seen(listed):
        return {c["type"]: Condition(c["type"], c["status"], since=NOW - c["age_s"]) for c in listed}

    checks = Checks(
        node_startup_timeout=f"{policy['node_startup_timeout_s']}s",
        unhealthy_node_conditions=rules(policy["node_rules"]),
        unhealthy_machine_conditions=rules(policy["machine_rules"]),
    )
    own, state, nodes = seen(given["machine"]["conditions"]), given["node"]["state"], seen(given["node"]["conditions"])
    subject = machine(
        conditions=own,
        joined=state != "not_yet",
        created=NOW - (given["machine"]["age_s"] or 0),
        provisioned_at=own["InfrastructureReady"].since if "InfrastructureReady" in own else 0,
    )
    cluster = ClusterInfo(name="c1", uid="c1", ready_at=max(c.since for c in seen(cluster_conditions).values()))
    sight = health.Sight(subject, node(conditions=nodes) if state == "present" else None, cluster, state == "gone")
    record = health.Record()
    # We time a spell from when we saw it begin, so look then, and again now.
    for moment in (min((c.since for c in (*own.values(), *nodes.values())), default=NOW), NOW):
        finding = health.judge("p", checks, sight, record, moment, 0)
    if finding.health == "Failed":
        return {"verdict": "unhealthy", "reason": finding.reason, "recheck_after_s": None}
    # Cluster API looks again one second after the deadline, and we at the deadline.
    return {"verdict": "undecided", "reason": None, "recheck_after_s": finding.deadline - NOW + 1}


def short_circuit(max_unhealthy, unhealthy_range, expected_machines, current_healthy):
    limits = {"max_unhealthy": max_unhealthy, "unhealthy_range": unhealthy_range}
    try:
        rules = RemediationRules(**{key: value for key, value in limits.items() if value is not None})
    except ValidationError:  # an invalid policy does nothing
        return {"allowed": False}
    left = gates.allowance(rules, expected_machines - (current_healthy or 0), expected_machines)
    limit = share(rules.max_unhealthy, expected_machines)
    return {"allowed": left is not None, "remediations_allowed": left or 0, "resolved_limit": limit}


def retry(previous, max_retry, retry_period_s, min_healthy_period_s):
    limits = retries.strictest(
        [RemediationRules()], RetryLimits(max_retry, retry_period_s or 0, min_healthy_period_s or 0)
    )
    subject = machine(marked=Earlier("old", NOW - previous["age_s"], previous["retry_count"]))
    attempt = retries.attempt(subject, NOW, [], [], limits.min_healthy_period)
    pressure = gates.Pressure("p", spec(), expected=3, unhealthy=1, in_flight=0, frost=Frost())
    overview = gates.Overview(pressures=[pressure], attempt=attempt, limits=limits, history=History())
    hold = gates.first_hold(gates.answers(situation(machine=subject), overview))
    reason = hold and {"MaxRetry": "CannotBeRemediated"}[hold.name]
    return {"allowed": not hold, "reason": reason, "new_retry_count": attempt.retry_count}


def etcd_quorum(members, remove, add_member):
    if add_member:
        return "never adds a member"
    listed = tuple(
        member(m["name"], "healthy" if m["etcd_member_healthy"] and not m["alarms"] else "down", learner=m["learner"])
        for m in members
    )
    others = [peer(m["name"]) for m in members if m["has_machine"] and m["name"] != remove]
    return {"safe": not assess(Survey(listed), peer(remove), others, keeps_member=False).refusal}


def components(etcd_managed, remove, machines):
    assert etcd_managed
    broken = {m["name"]: tuple(kind for kind, healthy in m.items() if healthy is False) for m in machines}
    others = [Peer(machine(name, broken_components=broken[name]), node(name)) for name in broken if name != remove]
    return {"safe": not control_plane.last_machine(situation(machine=machine(control_plane=True), others=others))}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_we_give_cluster_apis_outcome_or_say_why_not(case):
    decide = {"health": judged} | {f.__name__: f for f in (short_circuit, retry, etcd_quorum, components)}
    ours = decide[case["kind"]](**case["inputs"])
    theirs = {key: value for key, value in case["expected"].items() if key != "legacy_reason"}
    expected = DIFFERENT.get(case["id"], theirs)
    assert ours == expected or expected.items() <= ours.items()
    if expected is not theirs:
        assert case["source"]["subtest"] in PAGE.read_text()
