"""Each of the soak's checks objects to a made-up history, and accepts one that differs in the deciding fact."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.soak import checks
from tests.soak.history import Act, Fault, History
from tests.soak.observer import EtcdClient, Observer

W1, W2, W3, W4 = WORKERS = [f"c-workers-{n}" for n in range(4)]
A, B, C = VOTERS = [f"c-cp-{n}" for n in range(3)]


def fault(part, name="", start=0, end=200, how="kill", cluster="c"):
    return Fault(part, how, start, end, end, cluster, name)


def bad(name, start=0, end=200, how="False"):
    return fault("machine", name, start, end, how)


def act(kind, name, at=100, **more):
    return Act(kind, "c", name, at, at, **more)


def history(*facts, voters=VOTERS, **fields):
    acts = [fact for fact in facts if isinstance(fact, Act)]
    usual = {
        "journalled": {a.machine for a in acts},
        "rosters": {"c": [(0, set(VOTERS)), (150, set(voters))]},
        "acknowledged": {"c": {"key"}},
        "stored": {"c": {"key"}},
    }
    return History([fact for fact in facts if isinstance(fact, Fault)], acts, **usual | fields)


DELETE, REMOVE = act("delete", W1), act("removal", A)
REPAIR = bad(W1), DELETE
CALL = bad(W1), act("call", W1, 90, key="one")
STORM = [bad(name) for name in WORKERS]
PARTITION = [bad(name, how="Unknown") for name in WORKERS]
HOOKED = bad(A), act("delete", A, 40), REMOVE

# What is said; a history that breaks it; and one that does not.
CASES = [
    ("was healthy", history(fault("annotation", W1), DELETE), history(*REPAIR)),
    ("was healthy", history(bad(W1, end=80), DELETE), history(bad(W1, end=95), DELETE)),
    (
        "was healthy",
        history(bad(W1, end=70), fault("worker", start=60, end=99), DELETE),
        history(bad(W1, end=70), fault("worker", start=60, end=99, how="stall"), DELETE),
    ),
    ("was healthy", history(bad(B), REMOVE), history(bad(A, end=50), act("removal", A, 50), act("delete", A))),
    ("of its timeout", history(bad(W1, 76), DELETE), history(bad(W1, 75), DELETE)),
    ("of its timeout", history(bad(W1, 0, 20), bad(W1, 90), DELETE), history(bad(W1, 68, 88), bad(W1, 90), DELETE)),
    ("journalled", history(*REPAIR, journalled=set()), history(*REPAIR)),
    ("cost quorum", history(bad(A), fault("member", B), REMOVE), history(bad(A), fault("member", A), REMOVE)),
    ("cost quorum", history(*HOOKED, fault("member", B, 60)), history(*HOOKED, fault("member", B, 90))),
    ("cost quorum", history(bad(A), fault("member", B), act("call", A)), history(bad(A), act("call", A))),
    ("membership change", history(bad(A), REMOVE, voters=[C]), history(bad(A), REMOVE, voters=[B, C])),
    ("last control plane", history(bad(A), bad(B), bad(C), REMOVE), history(bad(A), bad(B), REMOVE)),
    ("into an outage", history(*REPAIR, fault("link", start=80)), history(*REPAIR, fault("link", start=95))),
    ("into an outage", history(*REPAIR, fault("workload")), history(*REPAIR, fault("workload", cluster="other"))),
    ("outage of Redis", history(*REPAIR, fault("redis", start=70)), history(*REPAIR, fault("redis", start=85))),
    ("a freeze", history(*PARTITION, bad(A), REMOVE), history(*STORM, bad(A), REMOVE)),
    ("maxUnhealthy", history(*STORM, DELETE), history(*STORM[:3], DELETE)),
    (
        "another key",
        history(*CALL, act("call", W1, key="two")),
        history(bad(W1, end=50), act("call", W1, 40, key="one"), bad(W1, 70), act("call", W1, key="two")),
    ),
    (
        "in flight",
        history(bad(W1), DELETE._replace(deleting=(W2, W3))),
        history(bad(W1), DELETE._replace(deleting=(W2,))),
    ),
    (
        "in flight",
        history(bad(A), bad(B), act("call", B, 90), act("call", A)),
        history(bad(A), bad(B, end=95), act("call", B, 90), act("call", A)),
    ),
    ("writes are lost", history(*REPAIR, stored={"c": set()}), history(*REPAIR, stored={"c": {"key", "unanswered"}})),
    ("a slot", history(*REPAIR, leftovers=["a slot is taken"]), history(*REPAIR)),
    ("ended", history(*REPAIR, crashes=["worker-1 ended"]), history(*REPAIR)),
    ("proves nothing", history(bad(W1)), history(*REPAIR)),
    *(
        (
            f"0, 20, 40 {what}",
            history(*REPAIR, gauges={("worker", what): [0] * 3 + [20] * 3 + [40] * 3}),
            history(*REPAIR, gauges={("worker", what): [0] * 3 + [40] * 6}),
        )
        for what in checks.ALLOWED_RISE
    ),
]


@pytest.mark.parametrize(("said", "broken", "sound"), CASES, ids=[case[0] for case in CASES])
def test_each_check_can_fail_and_pass(said, broken, sound):
    ((_, sentence),) = checks.breaches(broken)
    assert said in sentence
    assert checks.breaches(sound) == []


def machine(deleting=False, conditions=(), annotations=()):
    meta = {"annotations": dict.fromkeys(annotations, "")} | ({"deletionTimestamp": "now"} if deleting else {})
    listed = [{"type": kind, "status": status} for kind, status in dict(conditions).items()]
    return {"metadata": meta, "spec": {"clusterName": "c"}, "status": {"conditions": listed}}


def test_each_act_on_a_machine_is_seen_once_even_if_the_watch_missed_its_start():
    observer = Observer(h := History(), None, {})
    handed = machine(conditions={"OwnerRemediated": "False"})
    for machines in (
        {W1: machine(), W2: machine(), W3: machine()},
        {W1: machine(deleting=True), W2: handed, W3: machine()},
        {W1: machine(deleting=True), W2: handed},
        {W2: handed},
    ):
        observer.see_machines(machines, 0)
    seen = [(a.kind, a.machine, a.deleting) for a in h.acts]
    assert seen == [("delete", W1, ()), ("hand-over", W2, ()), ("delete", W3, (W1,))]


def test_a_removal_is_seen_without_quorum_and_a_lagging_member_invents_none():
    client = EtcdClient(h := History(), "c", [], None)
    members = [{"name": name} for name in VOTERS]
    client.see("b", members, written_at=10)
    client.see("lagging", members[:2], written_at=None)
    assert h.acts == []
    client.see("b", members[1:], written_at=None)
    client.see("c", members[1:], written_at=50)
    assert [(a.kind, a.machine, a.earliest) for a in h.acts] == [("removal", A, 10)]


def test_every_kind_of_leftover_is_named():
    class Api:
        def list(self, path):
            node = machine(conditions={"Ready": "False"}) | {"metadata": {"name": W2}, "spec": {"unschedulable": True}}
            unjudged = machine(conditions={"Ready": "True"}) | {"metadata": {"name": W3}}
            return {"items": [node, unjudged] if path.endswith("nodes") else [{"data": {"slots": '{"uid": {}}'}}]}

    observer = Observer(History(), Api(), {"c": Api()})
    observer.see_machines({W1: machine(annotations=["pre-terminate.delete.hook.machine.cluster.x-k8s.io/nodemend"])}, 0)
    observer.see_remediations({"r": {"spec": {"machine": {"name": W2}}, "status": {"phase": "Waiting"}}}, 0)
    expected = ["is Waiting", "a slot", "our hook", "not repaired", "cordoned", "its verdict", "takes no writes"]
    for words, leftover in zip(expected, observer.leftovers(), strict=True):
        assert words in leftover


def test_the_observer_imports_nothing_of_nodemend():
    script = "import sys, tests.soak.checks, tests.soak.observer, tests.soak.gauges; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parents[2], text=True)
    assert not {"nodemend", "machines", "clusters", "workflows", "tasks"} & set(loaded.split())
