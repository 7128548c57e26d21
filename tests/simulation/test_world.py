"""The simulated world, without nodemend, does what the real systems do. A world that is too kind hides faults."""

import pytest

from clusters.errors import ApiError
from tests.simulation.clock import Clock
from tests.simulation.field_faults import FieldFaults
from tests.simulation.store import Store, condition, deleting, with_conditions
from tests.simulation.story import Story, draw
from tests.simulation.world import World

REPAIRS = "/apis/nodemend.dev/v1alpha1/namespaces/fleet/remediations"
ORDER = [{"type": kind, "status": "False"} for kind in ("HealthCheckSucceeded", "OwnerRemediated")]


def world_of(**settings):
    clock = Clock(0)
    return World(clock, Store(clock), Story(**settings))


def wait(world, seconds):
    over = []
    world.reconcile()
    world.clock.after(seconds, over.append, True)
    while not over:
        world.clock.tick()


def set_conditions(world, name, entries):
    world.store.put("machines", with_conditions(world.store["machines"][name], entries))


def deeds(world):
    return [(deed.what, deed.host.name) for deed in world.deeds]


def evict(world, pod):
    world.store.serve("POST", f"/api/v1/namespaces/apps/pods/{pod}/eviction", {}, None, None)


def test_a_deleted_object_stays_until_its_last_finalizer_goes():
    store = Store(Clock(0))
    store.serve("POST", REPAIRS, {"metadata": {"name": "r", "finalizers": ["ours"]}}, None, None)
    store.serve("DELETE", f"{REPAIRS}/r", {}, None, None)
    assert deleting(store["remediations"]["r"])
    with pytest.raises(ApiError, match="no new finalizers"):
        store.serve("PATCH", f"{REPAIRS}/r", {"metadata": {"finalizers": ["ours", "more"]}}, None, "merge")
    store.serve("PATCH", f"{REPAIRS}/r", {"metadata": {"finalizers": None}}, None, "merge")
    assert not store["remediations"]


@pytest.mark.parametrize(
    ("selector", "expected"),
    [("role", "ab"), ("!role", "c"), ("role=etcd", "a"), ("role!=etcd", "bc"), ("role in (etcd, x),zone=1", "a")],
)
def test_label_selectors(selector, expected):
    store = Store(Clock(0))
    for name, labels in {"a": {"role": "etcd", "zone": "1"}, "b": {"role": ""}, "c": {"zone": "1"}}.items():
        store.create("nodes", {"metadata": {"name": name, "labels": labels}})
    found = store.serve("GET", "/api/v1/nodes", None, {"labelSelector": selector}, None)["items"]
    assert "".join(raw["metadata"]["name"] for raw in found) == expected


def test_etcd_admits_nobody_while_a_voter_is_down():
    world = world_of(control_plane=True)
    world.hosts["m0"].ailments.append("die")
    world.owner.resize(1)
    wait(world, 10)
    assert world.hosts["m3"].shut_out and not world.hosts["m3"].joined
    world.remove_member(world.hosts["m0"])
    wait(world, 3)
    assert world.hosts["m3"].joined


def test_behind_a_port_forward_only_a_dead_member_is_known_to_be_down():
    world = world_of(control_plane=True, size=5)
    world.hosts["m0"].ailments.append("die")
    world.hosts["m1"].ailments.append("mute")
    assert [world.etcd_health(world.hosts[name]) for name in ("m0", "m1", "m2")] == ["down", "unknown", "healthy"]


def test_a_slow_owner_writes_a_withdrawn_order_back_and_then_obeys_it():
    world = world_of(slow_pass=20, owner_delay=4)
    set_conditions(world, "m0", ORDER)
    wait(world, 1)
    world.clock.thread = object()
    set_conditions(world, "m0", [{"type": "OwnerRemediated", "$patch": "delete"}])
    world.clock.thread = None
    wait(world, 19)
    assert not world.deeds
    wait(world, 7)
    assert deeds(world) == [("owner wrote back", "m0"), ("owner deleted", "m0")]


def test_the_owner_drops_the_order_of_a_healthy_machine():
    world = world_of()
    set_conditions(world, "m0", [*ORDER, {"type": "HealthCheckSucceeded", "status": "True"}])
    wait(world, 1)
    assert not condition(world.store["machines"]["m0"], "OwnerRemediated") and not world.deeds


@pytest.mark.parametrize("control_plane", [False, True])
def test_a_rollout_replaces_each_machine_and_never_has_too_few(control_plane):
    world = world_of(control_plane=control_plane, hook=control_plane)
    world.owner.outdate(list(world.hosts.values()))
    wait(world, 30)
    assert list(world.hosts) == ["m3", "m4", "m5"]
    assert {len(table) for table in world.store.during("nodes", 0.1, 30)} == {3, 4}


def test_pressure_turns_unknown_once_kubernetes_notices_the_silence():
    world = world_of(pressure_rule=True, notice=3)
    shown = []
    for ailment, seconds in (("pressure", 1), ("die", 2), ("die", 2)):
        world.hosts["m0"].ailments.append(ailment)
        wait(world, seconds)
        shown.append([condition(world.store["nodes"]["m0"], kind)["status"] for kind in ("Ready", "DiskPressure")])
    assert shown == [["True", "True"], ["True", "True"], ["Unknown", "Unknown"]]


def test_a_fault_that_eviction_clears_comes_back_with_the_pods():
    world = world_of(plain=True, pressure_rule=True, pods=1)
    host = world.hosts["m0"]
    host.hog = True
    world.store.edit("nodes", "m0", {"spec": {"unschedulable": True}})
    evict(world, "m0-0")
    wait(world, 5)
    assert not host.pressure
    world.store.edit("nodes", "m0", {"spec": {"unschedulable": None}})
    wait(world, 2)
    assert host.pressure


def test_an_eviction_webhook_refuses_one_pod_and_names_no_budget():
    world = world_of(plain=True, pods=2)
    world.pods.guard("webhook")
    with pytest.raises(ApiError) as refusal:
        evict(world, "m0-0")
    evict(world, "m0-1")
    assert refusal.value.code == 429 and "details" not in refusal.value.status
    assert [eviction.outcome for eviction in world.evictions] == ["webhook", "evicted"]


def test_a_node_that_registers_anew_is_the_same_host():
    world = world_of(plain=True, registers_anew=True)
    host = world.hosts["m0"]
    world.provider.webhook("key", host, "Restart")
    wait(world, 3)
    assert len(set(host.uids)) == 2 and world.host_of(world.store["nodes"]["m0"]) is host


def test_every_kind_of_fault_is_dealt():
    dealt = {fault.kind for seed in range(2000) for fault in draw(seed).faults}
    kinds = {name for name in dir(FieldFaults) if not name.startswith("_")}
    assert kinds - dealt == {"arm", "cue", "give_up", "delete_cluster"}
