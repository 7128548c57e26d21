"""One measurement of etcd: who counts as healthy, who as dead, and when etcd may be taken for external."""

import pytest
from aetcd import rpc

from clusters import etcd as adapter
from clusters.errors import ApiError
from clusters.etcd import Etcd
from clusters.kube import Kube
from nodemend.lab import wait_for
from tests.control_plane import support as cp
from tests.support import stays


def findings(lab, cluster):
    survey = cp.survey(lab, cluster, cluster.direct_etcd())
    return survey.error or {member.name: (member.health, member.detail) for member in survey.members}


def health(lab, cluster, access=()):
    return {member.name: member.health for member in cp.survey(lab, cluster, access).members}


def await_health(lab, cluster, expected, access=()):
    wait_for(f"the members are {expected}", lambda: health(lab, cluster, access) == expected, 60)


def test_a_member_on_its_own_and_an_alarm_that_names_nobody(lab, monkeypatch):
    """Both pass a linearizable read."""
    cluster, names = cp.control_plane(lab)
    healthy = dict.fromkeys(names, ("healthy", ""))
    wait_for("all are healthy", lambda: findings(lab, cluster) == healthy, cp.PATIENCE)

    def probe(self, route, channel, honest=Etcd._probe):
        reply = honest(self, route, channel)
        alone = [member for member in reply.members if (member.ID, member.name) == (reply.member, names[0])]
        reply.members, reply.linearizable = alone or reply.members, bool(alone or peers_have_quorum)
        return reply

    with monkeypatch.context() as patched:
        patched.setattr(Etcd, "_probe", probe)
        peers_have_quorum = False
        wait_for("it is not believed", lambda: "disagree on who belongs" in findings(lab, cluster))
        peers_have_quorum = True
        split = healthy | {names[0]: ("unhealthy", "it lists other members than its peers do")}
        wait_for("it is found out", lambda: findings(lab, cluster) == split)

    alarm = rpc.AlarmRequest(action=rpc.AlarmRequest.ACTIVATE, memberID=0, alarm=rpc.CORRUPT)
    cluster.etcd._ask(cluster.etcd.leader(), rpc.MaintenanceStub, "Alarm", alarm)
    corrupt = dict.fromkeys(names, ("unhealthy", "alarm CORRUPT"))
    wait_for("none is trusted", lambda: findings(lab, cluster) == corrupt)


def test_behind_a_port_forward_a_silent_member_is_down_only_while_all_its_peers_have_lost_it(lab, monkeypatch):
    cluster, (follower, leader) = cp.control_plane(lab, 2)
    (victim,) = cluster.add_control_plane(1)  # it joins a running cluster, as under kubeadm
    healthy = dict.fromkeys([follower, leader, victim], "healthy")
    unknown, down = healthy | {victim: "unknown"}, healthy | {victim: "down"}
    dialled, closed = [], set()

    def dial(self, route, honest=Etcd._dial):
        dialled.append(route)
        if route in closed:
            raise ConnectionRefusedError
        return honest(self, route)

    await_health(lab, cluster, healthy)
    monkeypatch.setattr(Etcd, "_dial", dial)
    with monkeypatch.context() as patient:  # on a busy computer a slow member would count as silent
        patient.setattr(adapter, "_SLOW_S", 60)
        patient.setattr(adapter, "PROBE_S", 60)
        assert (health(lab, cluster), dialled) == (healthy, [])

    cluster.kill_kubelet(victim)
    await_health(lab, cluster, unknown)
    stays(lambda: health(lab, cluster).get(victim) != "down", 1)

    cluster.etcd.kill(victim)
    await_health(lab, cluster, down)

    closed.add(f"etcd-{follower}")
    await_health(lab, cluster, unknown)
    closed.clear()

    cluster.delete_node(victim)  # and with it the pod
    cluster.etcd.restart(follower)  # which now has never been connected to it
    await_health(lab, cluster, down)

    cluster.etcd.restart(victim)
    await_health(lab, cluster, unknown)


@pytest.mark.slow
def test_a_member_that_hangs_is_down_and_one_that_never_started_is_not(lab):
    cluster, (victim, *others) = cp.control_plane(lab, 4)
    cluster.etcd.add_member("absent", start=False)
    cluster.etcd.stall(victim)  # as after a power loss, nothing refuses a connection

    # Its peers have lost it after 5 s, and by then they have probed the unstarted one in vain too.
    expected = dict.fromkeys(others, "healthy") | {victim: "down", "": "unknown"}
    await_health(lab, cluster, expected, cluster.direct_etcd())
    stays(lambda: health(lab, cluster, cluster.direct_etcd()).get("") != "down", 3)


def test_openshifts_etcd_pods_refute_external_and_no_error_recommends_it(lab):
    cluster = lab.cluster()
    (node,) = cluster.add_workers(1)
    external = {"access": "External"}
    assert not cp.survey(lab, cluster, external).error
    cp.assert_advises_direct(cp.survey(lab, cluster).error)

    cluster.add_pod(node, "etcd-guard", {"app": "guard"}, namespace="openshift-etcd")
    assert not cp.survey(lab, cluster, external).error
    cluster.add_pod(node, "etcd-master-0", {"k8s-app": "etcd"}, namespace="openshift-etcd", mirror=True)
    refusal = cp.survey(lab, cluster, external).error
    assert "pod openshift-etcd/etcd-master-0 runs it" in refusal
    cp.assert_advises_direct(refusal)


@pytest.mark.parametrize(("code", "error"), [(403, ""), (500, "HTTP 500")])
def test_external_needs_no_rights_in_openshifts_namespace_but_needs_an_answer(lab, monkeypatch, code, error):
    def items(self, path, query=None, honest=Kube.items):
        if "openshift-etcd" in path:
            raise ApiError(code, {})
        return honest(self, path, query)

    cluster = lab.cluster()
    with monkeypatch.context() as patched:
        patched.setattr(Kube, "items", items)
        assert cp.survey(lab, cluster, {"access": "External"}).error == error
