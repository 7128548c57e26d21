"""Which steps a control plane repair takes in each situation, and when it waits."""

import pytest
import yaml

from clusters.kube import CONFIG_MAPS, REMEDIATIONS
from nodemend.lab import wait_for
from tests.control_plane import support as cp
from tests.support import await_verdict, edit_policy, repairs, steps

DELETE = ["mark_control_plane", "delete_machine"]
REMOVE_AND_DELETE = ["remove_member", *DELETE]


@pytest.fixture(autouse=True)
def service(lab):
    return lab.service("run")


@pytest.mark.parametrize(("hook", "expected"), [(False, DELETE), (True, ["hand_over"])])
def test_a_control_plane_that_never_initialised_is_repaired_under_the_retry_limit(lab, hook, expected):
    cluster = lab.cluster(initialised=False)
    cluster.link.cut()
    cluster.replacements_join = False
    (first,) = cluster.add_control_plane(1, replicas=3, hook=hook)
    cp.policy(cluster, direct=False, startup="2s", maxRetry=1)

    second = cp.await_successor(cluster, first)
    third = cp.await_successor(cluster, second)
    cp.await_hold(cluster, third, "MaxRetry")
    for count, name in enumerate([first, second]):
        (repair,) = repairs(cluster, name)
        assert (steps(repair), repair["status"]["retryCount"]) == (expected, count)
    assert cluster.deleted == [first, second]


def test_one_of_three_keeps_its_only_member_and_loses_the_machine_that_never_joins(lab):
    cluster, (founder,) = cp.control_plane(lab, 1, replicas=3)
    cp.policy(cluster)
    cluster.break_machine(founder)
    cp.await_hold(cluster, founder, "LastControlPlaneMachine", "only machine")
    (late,) = cluster.add_control_plane(1, joins=False)
    cp.await_hold(cluster, founder, "LastControlPlaneMachine")
    cluster.heal(founder)
    cluster.etcd.add_member(late, learner=True, start=False, address=cluster.hosts[late].address)
    cluster.owners_paused = True
    edit_policy(lab, cluster, "cp", checks={"nodeStartupTimeout": "1s"})

    assert cp.await_steps(cluster, late) == REMOVE_AND_DELETE  # its unstarted member is found by address
    assert (cluster.deleted, cp.members(cluster)) == ([late], {founder})


def test_two_of_three_is_repaired_while_both_members_live(lab):
    cluster, (other, victim) = cp.control_plane(lab, 2, replicas=3)
    cp.policy(cluster)
    cluster.etcd.stall(victim)
    cluster.break_machine(victim)
    cp.await_hold(cluster, victim, "EtcdQuorum", f"{other} is unhealthy")  # alone, it cannot commit the removal
    cluster.etcd.resume(victim)

    assert steps(cp.await_replaced(cluster, victim))[-3:] == REMOVE_AND_DELETE
    assert cp.members(cluster) == {other, cluster.replacements[victim]}


def test_we_remove_the_member_of_a_leader_without_a_node_since_the_hook_would_stick(lab):
    cluster, (*others, victim) = cp.control_plane(lab, hook=True)
    cp.policy(cluster)
    await_verdict(cluster, [victim], seconds=cp.PATIENCE)
    cluster.etcd.make_leader(victim)
    cluster.delete_node(victim)

    assert cp.await_steps(cluster, victim) == ["move_leadership", *REMOVE_AND_DELETE]
    cp.await_successor(cluster, victim)
    assert cp.members(cluster) - set(cluster.replacements.values()) == set(others)


def test_another_provider_is_asked_and_never_deleted_from(lab):
    cluster, (victim, *_) = cp.control_plane(lab, kind="RKE2ControlPlane")
    cp.policy(cluster)
    cluster.break_machine(victim)
    cp.await_hold(cluster, victim, "NoOwner", "RKE2ControlPlane")
    assert victim in cp.members(cluster)

    edit_policy(lab, cluster, "cp", remediation={"actions": [{"type": "Owner"}]})
    cp.await_deleted(cluster, victim)
    assert cp.await_steps(cluster, victim, "hand_over") == ["hand_over"]


def test_external_etcd_needs_no_etcd_steps_but_another_healthy_machine(lab):
    cluster, (victim, other) = cp.control_plane(lab, 2, external_etcd=True, hook=True)
    cluster.set_condition(other, "APIServerPodHealthy", "False")
    cp.policy(cluster, direct=False)
    cluster.break_machine(victim)
    cp.await_hold(cluster, victim, "LastControlPlaneMachine", "healthy components")

    cluster.set_condition(other, "APIServerPodHealthy", "True")
    assert steps(cp.await_replaced(cluster, victim)) == DELETE


@pytest.mark.parametrize("member_is_gone", [False, True])
def test_before_1_22_the_machine_is_dropped_from_cluster_status(lab, member_is_gone):
    cluster, (victim, *others) = cp.control_plane(lab, version="v1.21.14")
    status = {"kind": "ClusterStatus", "apiEndpoints": {name: {"bindPort": 6443} for name in (victim, *others)}}
    data = {"ClusterStatus": yaml.safe_dump(status), "ClusterConfiguration": "kind: ClusterConfiguration\n"}
    lab.workload.kube.create(CONFIG_MAPS.path("kube-system"), {"metadata": {"name": "kubeadm-config"}, "data": data})
    if member_is_gone:
        cluster.etcd.remove_member(victim)
    cluster.owners_paused = True
    cp.policy(cluster)
    cluster.break_machine(victim)

    removal = [] if member_is_gone else ["remove_member"]
    assert cp.await_steps(cluster, victim) == [*removal, "forget_endpoint", *DELETE]
    after = lab.workload.kube.get(CONFIG_MAPS.path("kube-system", "kubeadm-config"))["data"]
    lab.workload.kube.call("DELETE", CONFIG_MAPS.path("kube-system", "kubeadm-config"))
    assert set(yaml.safe_load(after["ClusterStatus"])["apiEndpoints"]) == set(others) == cp.members(cluster)
    assert after["ClusterConfiguration"] == data["ClusterConfiguration"]


def test_an_alarm_a_learner_and_an_unstarted_member_each_hold_the_repair(lab):
    cluster, (victim, *others) = cp.control_plane(lab)
    etcd = cluster.etcd
    etcd.raise_alarm(others[0])
    cp.policy(cluster)
    cluster.break_machine(victim)
    cp.await_hold(cluster, victim, "EtcdQuorum", f"quorum needs 2 ({others[0]} is unhealthy)")
    wait_for("the Remediation names the alarm", lambda: "alarm NOSPACE" in str(repairs(cluster)), cp.PATIENCE)

    etcd.add_member("pupil", learner=True)
    etcd.clear_alarm(others[0])
    cp.await_hold(cluster, victim, "EtcdQuorum", "member pupil is still joining")
    etcd.add_member("absent", start=False)
    etcd.remove_member("pupil")
    cp.await_hold(cluster, victim, "EtcdQuorum", "member unstarted")
    assert cp.members(cluster) == {victim, *others, "absent"}

    etcd.remove_member("absent")
    assert cp.await_steps(cluster, victim) == REMOVE_AND_DELETE


def test_a_blocked_machine_does_not_hide_a_safe_one(lab):
    cluster, (oldest, dead, _) = cp.control_plane(lab)
    cluster.etcd.kill(dead)
    cluster.replacements_join = False
    cp.policy(cluster)
    cluster.break_machine(oldest)
    cp.await_hold(cluster, oldest, "EtcdQuorum", f"{dead} is down")
    cluster.break_machine(dead)

    assert cp.await_steps(cluster, dead) == REMOVE_AND_DELETE
    cp.await_hold(cluster, oldest, "ControlPlaneBusy")
    assert cluster.deleted == [dead]


@pytest.mark.slow
def test_a_dead_member_goes_first_then_no_node_then_the_oldest(lab):
    cluster, (spared, oldest, younger, dead, nodeless, *_) = cp.control_plane(lab, 6)
    cp.hold(lab, cluster, spared, True)
    cp.policy(cluster, spec={"paused": True})
    await_verdict(cluster, [nodeless], seconds=cp.PATIENCE)
    cluster.etcd.kill(dead)
    cluster.delete_node(nodeless)
    for name in (spared, oldest, younger, dead):
        cluster.break_machine(name)
    for name in (spared, oldest, younger, dead, nodeless):
        cp.await_hold(cluster, name, "Paused")
    edit_policy(lab, cluster, "cp", paused=False)

    for name in (dead, nodeless, oldest):
        cp.await_deleted(cluster, name)
    assert cluster.deleted == [dead, nodeless, oldest]


def test_an_orphaned_member_is_removed_by_hand_and_a_machines_own_is_not(lab):
    cluster, names = cp.control_plane(lab)
    cluster.etcd.add_member("orphan")
    cluster.etcd.kill("orphan")
    cp.policy(cluster)
    ids = {name: f"{member.id:x}" for name, member in wait_for("a member list", cluster.etcd.members).items()}
    path = REMEDIATIONS.path(cluster.namespace)

    def remove(name, member, **expected):
        spec = {"policy": "cp", "etcdMember": member, "manual": True}
        kind = {"apiVersion": REMEDIATIONS.api_version, "kind": "Remediation"}
        lab.management.kube.create(path, kind | {"metadata": {"name": name}, "spec": spec})

        def reached():
            status = lab.management.kube.get(f"{path}/{name}").get("status", {})
            return expected.items() <= status.items() and status

        return wait_for(f"Remediation {name} has {expected}", reached, cp.PATIENCE)

    assert names[0] in remove("owned", ids[names[0]], phase="Waiting", reason="EtcdQuorum")["message"]
    remove("unknown", "abc123", phase="Failed", reason="NotAMember")
    remove("orphan", ids["orphan"], phase="Succeeded", reason="MemberRemoved")
    assert (cp.members(cluster), cluster.deleted) == (set(names), [])
