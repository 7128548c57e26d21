"""Which machines have an etcd member, whatever their Machine says and however their distribution marks them."""

import pytest

from clusters.kube import NODES, PODS
from machines.policy import HOLD
from nodemend.lab import wait_for
from nodemend.lab.cluster import ETCD_SECRET
from nodemend.lab.etcd import Etcd
from nodemend.lab.objects import erase
from tests.control_plane import support as cp
from tests.support import await_repair, edit_policy, stays, verdict
from tests.targets.site import RESTART, Site

ETCD_ROLE = {"node-role.kubernetes.io/etcd": "true"}
RANCHER_ETCD_ROLE = {"rke.cattle.io/etcd-role": "true"}


def test_a_machine_with_a_ready_node_and_no_node_ref_keeps_its_member(lab):
    lab.service("run")
    cluster, names = cp.control_plane(lab)
    unlinked = names[0]
    cluster.provider.edit_status(unlinked, lambda machine: machine["status"].pop("nodeRef"))
    cp.policy(cluster, startup="1s")

    wait_for("it has a verdict", lambda: verdict(cluster, unlinked), cp.PATIENCE)
    stays(lambda: (cluster.deleted, cp.members(cluster)) == ([], set(names)), 4)
    assert verdict(cluster, unlinked) == "True"

    cluster.break_machine(unlinked)
    assert cp.await_steps(cluster, unlinked) == ["remove_member", "mark_control_plane", "delete_machine"]


@pytest.fixture
def site(lab, tmp_path, target):
    site = Site(lab, tmp_path, target)
    site.start()
    yield site
    site.close()


def await_hold(site, name, reason, saying):
    wait_for("it is held or restarted", lambda: site.requests or site.cluster.condition(name, HOLD), cp.PATIENCE)
    assert not site.requests
    return cp.await_hold(site.cluster, name, reason, saying)


def etcd_hosts(lab, cluster, node_labels, machine_labels):
    """Three hosts of an ordinary pool that run etcd outside any pod, as under k3s. Returns the way to it too."""
    names, etcd = cluster.add_workers(3, "cp", labels=machine_labels), Etcd(lab.scope)
    for name in names:
        labels = dict.fromkeys(machine_labels) | node_labels
        cluster.server.kube.patch(NODES.path(name=name), {"metadata": {"labels": labels}})
    etcd.found({name: cluster.hosts[name].address for name in names})
    etcd.make_leader(names[-1])
    pems = {"ca.crt": etcd.authority.pair.certificate, "tls.crt": etcd.client.certificate, "tls.key": etcd.client.key}
    cluster.secret(ETCD_SECRET, pems)
    return names, etcd, {"access": "Direct", "endpoints": etcd.endpoints, "secretName": ETCD_SECRET}


@pytest.mark.parametrize(
    ("target", "node_labels", "machine_labels"),
    [
        pytest.param("Node", ETCD_ROLE, {}, id="plain Nodes"),
        pytest.param("ClusterAPI", ETCD_ROLE, {}, id="a MachineSet"),
        pytest.param("ClusterAPI", {}, RANCHER_ETCD_ROLE, id="Rancher's label alone", marks=pytest.mark.slow),
    ],
)
def test_a_host_with_only_the_etcd_role_is_held_by_quorum(lab, site, node_labels, machine_labels):
    cluster = site.cluster
    (victim, dead, _), etcd, direct = etcd_hosts(lab, cluster, node_labels, machine_labels)
    etcd.kill(dead)
    cp.policy(cluster, direct=False, actions=[RESTART], spec={"etcd": {"access": "External"}})
    cluster.break_machine(victim)

    cp.assert_advises_direct(await_hold(site, victim, "EtcdUnreachable", "external"))
    edit_policy(lab, cluster, "cp", etcd={"access": "PortForward"})
    cp.assert_advises_direct(await_hold(site, victim, "EtcdUnreachable", "no etcd pods"))
    edit_policy(lab, cluster, "cp", etcd=direct)
    await_hold(site, victim, "EtcdQuorum", f"{dead} is down")

    etcd.restart(dead)
    await_repair(cluster, victim, cp.PATIENCE, phase="Succeeded", reason="Healed")
    assert site.effects(victim) == ["Restart"]


def test_a_machine_sets_etcd_host_is_not_deleted_at_the_cost_of_quorum(lab):
    lab.service("run")
    cluster = lab.cluster()
    (victim, dead, _), etcd, direct = etcd_hosts(lab, cluster, ETCD_ROLE, RANCHER_ETCD_ROLE)
    etcd.kill(dead)
    cp.policy(cluster, direct=False, spec={"etcd": direct})
    cluster.break_machine(victim)

    wait_for("it is held or deleted", lambda: cluster.deleted or cluster.condition(victim, HOLD), cp.PATIENCE)
    stays(lambda: not cluster.deleted, 3)


@pytest.mark.parametrize("target", ["ClusterAPI"])
def test_external_is_refused_on_talos_whose_etcd_has_no_pod(lab, site):
    cluster = site.cluster
    victim, dead, _ = names = cluster.add_control_plane(3, kind="TalosControlPlane")
    for name in names:
        erase(cluster.server.kube, PODS.path("kube-system", f"etcd-{name}"))
    cluster.etcd.kill(dead)
    cp.policy(cluster, direct=False, actions=[RESTART], spec={"etcd": {"access": "External"}})
    cluster.break_machine(victim)
    cp.assert_advises_direct(await_hold(site, victim, "EtcdUnreachable", "external"))

    edit_policy(lab, cluster, "cp", etcd=cluster.direct_etcd())
    await_hold(site, victim, "EtcdQuorum", f"{dead} is down")
