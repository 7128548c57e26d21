"""What only Gardener has, on the lab's CRDs and on machine-controller-manager's own."""

import pytest

from clusters.kube import NODES, Resource
from nodemend.lab import Lab, wait_for
from nodemend.lab.objects import owner_reference
from tests.conftest import UPSTREAM, used
from tests.support import await_hold, await_policy, await_repair, edit_policy, policy_status, repairs, request, stays
from tests.targets import test_every_target
from tests.targets.site import RESTART

PRESERVE = "node.machine.sapcloud.io/preserve"
CRDS = UPSTREAM / "crds" / "gardener-mcm"


@pytest.fixture(scope="module")
def upstream_lab():
    if not CRDS.is_dir():
        pytest.skip("machine-controller-manager's CRDs are not here")
    with Lab(crds=[CRDS]) as lab:
        yield lab


@pytest.fixture(params=["shared_lab", "upstream_lab"])
def lab(request):
    yield from used(request.getfixturevalue(request.param))


@pytest.fixture
def site(open_site):
    return open_site("Gardener")


def test_what_machine_controller_manager_protects_is_held(lab, site):
    cluster = site.cluster
    api, kube, namespace = cluster.provider, lab.management.kube, cluster.namespace
    marked, by_node, kept, updating, updated, selected, drained = cluster.add_workers(7)
    (frozen,), (paused,), (abandoned,) = (cluster.add_workers(1, pool) for pool in ("frozen", "paused", "abandoned"))
    (ownerless,) = cluster.add_workers(1, "ownerless", owned=False)

    def current(name, **fields):
        kube.patch(api.path(name, "status"), {"status": {"currentStatus": fields}})

    def edit_set(pool, **metadata):
        kube.patch(api.sets.path(namespace, f"c1-{pool}"), {"metadata": metadata})

    def update_reaches(name, reason):
        body = {"status": {"conditions": [{"type": "InPlaceUpdate", "status": "True", "reason": reason}]}}
        cluster.server.kube.patch(NODES.path("", name, "status"), body, "strategic-merge")

    site.annotate(marked, {PRESERVE: "when-failed"})
    site.edit_node(by_node, metadata={"annotations": {PRESERVE: "now"}})
    current(kept, phase="Failed", preserveExpiryTime="2999-01-01T00:00:00Z")
    current(updating, phase="InPlaceUpdating")
    current(updated, phase="InPlaceUpdating")
    update_reaches(selected, "SelectedForUpdate")
    update_reaches(drained, "DrainSuccessful")
    edit_set("frozen", labels={"freeze": "True"})
    deployments = Resource(api.api_version, "machinedeployments")
    deployment = api.create(deployments, "MachineDeployment", {"name": "d"}, {"paused": True, "template": {}})
    edit_set("paused", ownerReferences=[owner_reference(deployment)])
    kube.call("DELETE", api.sets.path(namespace, "c1-abandoned"))
    holds = {
        marked: ("Paused", "the Machine is preserved"),
        by_node: ("Paused", "its Node is preserved"),
        kept: ("Paused", "the Machine is preserved"),
        updating: ("Paused", "updated in place"),
        updated: ("Paused", "updated in place"),
        selected: ("Paused", "drained for an update in place"),
        drained: ("Paused", "drained for an update in place"),
        frozen: ("Paused", "MachineSet c1-frozen is frozen"),
        paused: ("Paused", "MachineDeployment d is paused"),
        abandoned: ("NoOwner", "c1-abandoned"),
        ownerless: ("NoOwner", "no owner"),
    }
    before = {name: cluster.machine(name) for name in holds}
    site.policy(pool=None, maxUnhealthy="100%", maxInFlight="100%")
    site.start()
    site.watch(list(holds))

    for name in holds:
        cluster.break_machine(name, "False")
    for name, (reason, words) in holds.items():
        assert words in await_hold(cluster, name, reason)
    request(lab, cluster, kept)
    await_repair(cluster, kept, reason="Superseded")
    stays(lambda: not cluster.deleted)
    assert {name: cluster.machine(name) for name in holds} == before

    site.annotate(marked, {PRESERVE: "false"})
    site.edit_node(by_node, metadata={"annotations": {PRESERVE: None}})
    current(kept, preserveExpiryTime=None)
    current(updating, phase="InPlaceUpdateFailed")
    current(updated, phase="InPlaceUpdateSuccessful")
    update_reaches(selected, "CandidateForUpdate")
    update_reaches(drained, "ReadyForUpdate")  # it stays so after an update that timed out
    edit_set("frozen", labels={"freeze": None})
    kube.patch(deployments.path(namespace, "d"), {"spec": {"paused": False}})
    for name in (marked, by_node, kept, updating, updated, selected, drained, frozen, paused):
        site.replaced(name)
    assert [cluster.machine(name) for name in (abandoned, ownerless)] == [before[abandoned], before[ownerless]]


def test_the_policy_says_when_machine_controller_manager_would_act_first(lab, site):
    cluster = site.cluster
    names = first, second = cluster.add_workers(2)
    site.policy(RESTART | {"timeout": "10m"}, site.replace, timeout="5m", grace="1m")
    site.start()
    site.watch(names)

    def configure(name, **spec):
        lab.management.kube.patch(cluster.provider.path(name), {"spec": spec})

    def warning():
        return await_policy(lab, cluster, "Contested", "OwnerTimeoutIsShorter")

    assert all(words in warning() for words in ("after 10m", "need 16m", "machineHealthTimeout"))
    configure(first, healthTimeout="1h0m0s")
    configure(second, healthTimeout="12m")
    wait_for("the other Machine's timeout is named", lambda: "after 12m" in warning(), 60)
    configure(second, disableHealthTimeout=True)
    wait_for("the warning goes", lambda: "Contested" not in policy_status(lab, cluster)["conditions"], 60)


def test_a_node_that_never_comes_or_is_deleted_fails_its_machine_but_a_missing_label_holds_it(lab, site):
    cluster = site.cluster
    api, kube = cluster.provider, lab.management.kube
    names = orphaned, *_ = cluster.add_workers(4)
    (late,) = cluster.add_workers(1, "late", joins=False)
    unlabelled, reporting, available = cluster.add_workers(3, "late")
    site.policy()
    site.policy(name="late", pool="late", startup="1h", maxUnhealthy="100%", maxInFlight="100%")
    site.start()
    site.watch([*names, unlabelled, reporting, available])

    # A Machine stays Pending, with its Node's conditions, until the critical components are ready.
    pending = {"currentStatus": {"phase": "Pending"}, "conditions": [{"type": "Ready", "status": "True"}]}
    kube.patch(api.path(reporting, "status"), {"status": pending})
    kube.patch(api.path(available, "status"), {"status": {"currentStatus": {"phase": "Available"}}})
    holds = {unlabelled: "lost its node label", reporting: "lost its node label", available: "is Available"}
    for name in holds:
        kube.patch(api.path(name), {"metadata": {"labels": {"node": None}}})

    cluster.delete_node(orphaned)
    site.replaced(orphaned, cause="Its Node")
    assert cluster.deleted == [orphaned]
    edit_policy(lab, cluster, "late", checks={"nodeStartupTimeout": "5s"})
    site.replaced(late, cause="It has no Node")
    assert not holds.keys() & set(cluster.deleted)
    assert not [name for name in holds if repairs(cluster, name)]  # their Nodes are Ready, and have their providerIDs
    for name in holds:
        cluster.break_machine(name, "False")
    for name, words in holds.items():
        assert words in await_repair(cluster, name, reason="Paused")["status"]["message"]

    cluster.heal(unlabelled)
    kube.patch(api.path(unlabelled), {"metadata": {"labels": {"node": unlabelled}}})
    await_repair(cluster, unlabelled, phase="Cancelled", reason="Recovered")
    assert not holds.keys() & set(cluster.deleted)


@pytest.mark.slow
@pytest.mark.parametrize("lab", ["upstream_lab"], indirect=True)
@pytest.mark.parametrize("name", [name for name in vars(test_every_target) if name.startswith("test_")])
def test_the_suite_of_every_target(lab, site, name):
    getattr(test_every_target, name)(lab, site)
