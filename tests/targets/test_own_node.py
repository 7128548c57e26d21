"""A Machine is judged by the Node that runs on its host, and by no other."""

import pytest

from nodemend.lab import wait_for
from tests.support import UNLIMITED, await_policy, await_repair, point_at, policy_status, request, states, stays
from tests.targets.site import WITH_MACHINES

pytestmark = pytest.mark.parametrize("site", WITH_MACHINES, indirect=True)


def test_a_node_is_matched_by_its_provider_id_and_a_namesake_fails_nothing(lab, site):
    cluster = site.cluster
    respelled, ready_namesake, bad_namesake, evicted, *_ = cluster.add_workers(8)
    (unlinked,) = cluster.add_workers(1, joins=False)
    cluster.register(unlinked)
    # Gardener names the Node in a label, and Cluster API in nodeRef, which this Machine does not have either.
    lab.management.kube.patch(cluster.provider.path(unlinked), {"metadata": {"labels": {"node": None}}})
    hosts = {respelled: f"lab:///zone-a/{respelled.upper()}", ready_namesake: "lab://a", bad_namesake: "lab://b"}
    for name, provider_id in hosts.items():
        cluster.delete_node(name)
        cluster.register(name, provider_id)
    cluster.break_machine(bad_namesake, "False")
    site.policy(startup="1s", **UNLIMITED)
    site.start()

    strangers = {ready_namesake: "Unknown", bad_namesake: "Unknown"}
    site.watch([respelled, evicted])
    wait_for("only the namesakes are in doubt", lambda: cluster.deleted or states(lab, cluster) == strangers)
    stays(lambda: (cluster.deleted, states(lab, cluster)) == ([], strangers), 3)
    assert "lab://a" in str(policy_status(lab, cluster)["unhealthy"])

    # A namesake does not hide a Node that was seen to go.
    cluster.delete_node(evicted)
    cluster.register(evicted, "lab://c")
    cluster.break_machine(unlinked, "False")
    wait_for("both are deleted", lambda: set(cluster.deleted) == {evicted, unlinked}, 60)


@pytest.mark.parametrize("late", [pytest.param(False, marks=pytest.mark.slow), True], ids=["at the start", "later"])
def test_a_kubeconfig_of_another_cluster_freezes_and_deletes_nothing(lab, site, late):
    cluster, other = site.cluster, lab.cluster("other", "Node", local=True)
    names = asked, *rest = cluster.add_workers(4)
    other.add_workers(3)

    # As `nodemend import` writes it: no freeze on unreachable Nodes, and no limit.
    site.policy(spec={"freeze": {"unfrozenGracePeriod": "0s", "unreachableNodes": "Never"}}, **UNLIMITED)
    if late:
        site.start()
        site.watch(names)
    point_at(lab, cluster, other.server)
    if not late:
        site.start()

    await_policy(lab, cluster, "Frozen", "WrongCluster")
    stays(lambda: not cluster.remediations() and "Failed" not in states(lab, cluster).values(), 3)

    request(lab, cluster, asked)
    wait_for("a repair by hand goes ahead", lambda: asked in cluster.replacements, 60)
    point_at(lab, cluster, cluster.server)
    await_policy(lab, cluster, "Frozen", "NotFrozen")
    await_repair(cluster, asked, phase="Succeeded")
    site.watch(rest)
    assert cluster.deleted == [asked]
