"""What only plain Nodes have: who may reach them, and kubeadm's control plane."""

import time

import pytest

from clusters.kube import POLICIES
from nodemend.lab import wait_for
from tests.support import (
    await_hold,
    await_policy,
    await_repair,
    edit_policy,
    policy,
    policy_status,
    request,
    stays,
    steps,
    verdict,
)
from tests.targets.site import REPLACE, RESTART


def check_nodes(server, labels):
    checks = server.install_kind("remediation.medik8s.io/v1alpha1", "NodeHealthCheck", namespaced=False)
    body = {"apiVersion": checks.api_version, "kind": "NodeHealthCheck", "metadata": {"name": "nhc"}}
    server.kube.create(checks.path(), body | {"spec": {"selector": {"matchLabels": labels}}})
    return checks


def test_a_local_policy_counts_only_at_home_and_skips_what_others_look_after(lab, open_site):
    site = open_site("Node", local=True)
    cluster, abroad = site.cluster, lab.cluster(target="Node", local=True, namespace="tenant")
    names = victim, *_ = cluster.add_workers(3)
    (contested,) = cluster.add_workers(1, labels={"checked": "twice"})
    owned = cluster.add_workers(1, annotations={"cluster.x-k8s.io/machine": "m"})
    owned += cluster.add_workers(1, labels={"node.gardener.cloud/machine-name": "m"})
    (foreign,) = abroad.add_workers(1)
    checks = check_nodes(lab.management, {"checked": "twice"})
    site.policy(maxUnhealthy="100%")
    policy(abroad, actions=[REPLACE])
    site.start(namespaces=["tenant"])
    site.watch(names)

    assert "only in namespace nodemend-system" in await_policy(lab, abroad, "Valid", "Invalid")
    assert "NodeHealthCheck nhc" in await_policy(lab, cluster, "Contested", "AnotherChecker")
    assert policy_status(lab, cluster)["expectedMachines"] == 4
    abroad.break_machine(foreign, "False")
    for name in (*owned, contested, victim):
        cluster.break_machine(name, "False")
    site.replaced(victim)
    await_repair(cluster, contested, phase="Waiting", reason="DryRun")
    assert [verdict(cluster, name) for name in (*owned, contested, foreign)] == [None] * 4
    assert (len(site.requests), len(cluster.remediations()), abroad.remediations()) == (1, 2, [])

    lab.management.kube.call("DELETE", checks.path(name="nhc"))
    site.replaced(contested)


@pytest.mark.parametrize("late", [False, True], ids=["at the start", "later"])
def test_of_two_ways_to_one_cluster_the_younger_is_invalid_and_stays_so(lab, open_site, late):
    site = open_site("Node")
    cluster = site.cluster
    names = first, second, *_ = cluster.add_workers(5)
    cluster.secret("copy", {"kubeconfig": lab.workload.kubeconfig_text(lab.workload.port)})
    site.policy()
    if late:
        site.start()
        site.watch(names)
    time.sleep(1.1)  # creation times have whole seconds
    site.policy(name="another", spec={"kubeconfigSecret": {"name": "copy"}})
    if not late:
        site.start()

    assert "workers reaches the same machines" in await_policy(lab, cluster, "Valid", "Invalid", "another", 120)
    site.watch(names)

    def versions():
        younger = lab.management.kube.get(POLICIES.path(cluster.namespace, "another"))
        return [item["metadata"]["resourceVersion"] for item in (younger, cluster.node(names[-1]))]

    cluster.break_machine(first)
    site.replaced(first)
    site.watch(names[1:])
    before = versions()
    stays(lambda: versions() == before, 11)  # an idle cluster is retired within 5 s, and might then come back
    assert [repair["spec"]["policy"] for repair in cluster.remediations()] == ["workers"]

    # It is judged afresh when it changes, and by now one of the Nodes that both had seen is gone.
    edit_policy(lab, cluster, "another", remediation={"maxRetry": 5})
    wait_for("the change is seen", lambda: policy_status(lab, cluster, "another")["observedGeneration"] == 2, 60)
    assert policy_status(lab, cluster, "another")["conditions"]["Valid"]["status"] == "False"

    lab.management.kube.call("DELETE", POLICIES.path(cluster.namespace, "workers"))
    await_policy(lab, cluster, "Valid", "Valid", "another", 60)
    cluster.break_machine(second)
    site.replaced(second)
    assert site.effects(second) == ["Replace"]


def test_a_node_rebuilt_under_its_old_name_inherits_the_retry_count_and_no_marks(open_site):
    site = open_site("Node")
    cluster = site.cluster
    names = victim, *_ = cluster.add_workers(3)
    site.on_replace = lambda name: {"message": cluster.replace_node(name, same_name=True), "poweredOff": True}
    site.policy(maxRetry=0)
    site.start()
    site.watch(names)

    cluster.break_machine(victim)
    assert site.replaced(victim) == victim
    site.watch([victim])
    assert not cluster.node(victim)["spec"].get("unschedulable")
    cluster.break_machine(victim)
    await_repair(cluster, victim, reason="MaxRetry", retryCount=1)
    assert site.effects(victim) == ["Replace"]


def test_a_node_whose_host_was_rebuilt_under_a_new_name_is_not_repaired(open_site):
    site = open_site("Node")
    cluster = site.cluster
    names = old, *_ = cluster.add_workers(3)
    site.policy()
    site.start()
    site.watch(names)

    new = cluster.replace_node(old)
    site.watch([new])
    cluster.break_machine(old)
    await_repair(cluster, old, phase="Cancelled", reason="HostTakenOver")
    assert f"belongs to Node {new}" in await_hold(cluster, old, "Paused")
    cluster.delete_node(new)
    wait_for("the hold outlasts the new Node", lambda: "was cancelled" in await_hold(cluster, old, "Paused"), 60)
    assert not site.effects(old) and not cluster.node(old)["spec"].get("unschedulable")


def members(cluster):
    return sorted(cluster.etcd.members())


def test_a_control_plane_node_is_replaced_with_its_member_removed(open_site):
    site = open_site("Node")
    cluster = site.cluster
    names = victim, *rest = cluster.add_control_plane(3)
    cluster.etcd.make_leader(victim)
    writer, at_the_call = cluster.etcd.writer(), []
    site.on_replace = lambda name: at_the_call.append(members(cluster)) or site.rebuild(name)
    site.policy(name="cp", pool="cp", spec={"etcd": {"secretName": "etcd-client"}})
    site.start()
    site.watch(names)

    cluster.break_machine(victim)
    new = site.replaced(victim)
    (repair,) = cluster.remediations()
    assert steps(repair)[:5] == ["cordon_node", "drain_node", "move_leadership", "remove_member", "call_webhook"]
    assert (at_the_call, members(cluster)) == ([rest], [*rest, new])
    writer.stop()
    assert writer.acknowledged and not writer.lost()


def test_a_control_plane_restart_needs_the_present_quorum_and_keeps_the_member(lab, open_site):
    site = open_site("Node")
    cluster = site.cluster
    # Of 4 voters 3 make a quorum. The 2 that are left here would do only if the victim's member went.
    names = victim, down, leader, _ = cluster.add_control_plane(4)
    cluster.etcd.make_leader(leader)
    site.policy(RESTART, name="cp", pool="cp", spec={"etcd": cluster.direct_etcd()})
    site.start()
    site.watch(names)

    cluster.etcd.kill(down)
    cluster.break_machine(victim, "False")
    wait_for("the count", lambda: "2 of the 4 voters" in await_hold(cluster, victim, "EtcdQuorum", 90), 60)
    request(lab, cluster, victim, "cp")
    await_repair(cluster, victim, reason="Superseded")
    await_repair(cluster, victim, phase="Waiting", reason="EtcdQuorum")
    stays(lambda: not site.requests and not cluster.node(victim)["spec"].get("unschedulable"))

    cluster.etcd.restart(down)
    repair = await_repair(cluster, victim, 120, phase="Succeeded", reason="Healed")
    assert "remove_member" not in steps(repair)
    assert (site.effects(victim), members(cluster)) == (["Restart"], names)


@pytest.mark.parametrize("target", ["ClusterAPI", "Gardener"])
def test_a_machine_is_left_alone_while_a_node_health_check_selects_its_node(lab, open_site, target):
    site = open_site(target)
    cluster = site.cluster
    names = contested, *_ = cluster.add_workers(3)
    check_nodes(lab.workload, {"checked": "twice"})
    site.policy()
    site.start()
    site.watch(names)

    site.edit_node(contested, metadata={"labels": {"checked": "twice"}})
    assert "NodeHealthCheck nhc" in await_policy(lab, cluster, "Contested", "AnotherChecker")
    cluster.break_machine(contested, "False")
    await_repair(cluster, contested, phase="Waiting", reason="DryRun")
    assert not cluster.deleted
    site.edit_node(contested, metadata={"labels": {"checked": None}})
    site.replaced(contested)
