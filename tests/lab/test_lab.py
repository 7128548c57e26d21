"""The lab against its own servers. One module, so that they start once."""

import json
import os
import ssl
import time

import pytest
import websocket

from clusters import kubeconfig
from clusters.errors import ApiError, Unreachable
from clusters.kube import LEASES, NODES, PODS, POLICIES, SECRETS
from machines.values import stamp
from nodemend.lab import Lab, LabError, playground, wait_for
from nodemend.lab.kubeadm import CLEANUP_HOOK, IN_PROGRESS, PRE_TERMINATE_HOOK, REMEDIATION_FOR

pytestmark = pytest.mark.xdist_group("lab")


@pytest.fixture(scope="module")
def running_lab():
    with Lab(crds=filter(None, os.environ.get("LAB_CRDS", "").split(os.pathsep))) as lab:
        yield lab


@pytest.fixture
def lab(running_lab):
    yield running_lab
    running_lab.reset()


def replacement(cluster, name):
    return wait_for(f"{name} is replaced", lambda: cluster.replacements.get(name))


def stuck(cluster, name, why):
    wait_for(why, lambda: why in cluster.chores.errors.get(f"reconcile {name}", ""))


@pytest.mark.parametrize("target", ["ClusterAPI", "Gardener"])
def test_the_owner_replaces_a_deleted_machine(lab, target):
    cluster = lab.cluster(target=target)
    victim, other = cluster.add_workers(2, zone="a")
    cluster.policy(remediation={"mode": "Observe"})
    cluster.owners_paused = True
    cluster.delete(victim)
    wait_for("the deletion is seen", lambda: cluster.deleted == [victim])
    assert cluster.node(victim)

    cluster.owners_paused = False
    new = replacement(cluster, victim)
    assert cluster.machines() == [other, new]
    assert not cluster.node(victim)
    assert cluster.node(new)["metadata"]["labels"]["topology.kubernetes.io/zone"] == "a"

    cluster.replacements_join = False
    cluster.delete(new)
    assert not cluster.node(replacement(cluster, new))


def test_the_owner_remediates_what_is_handed_over(lab):
    cluster = lab.cluster()
    (owned,), (ownerless,) = cluster.add_workers(1), cluster.add_workers(1, owned=False)
    for name in ownerless, owned:
        cluster.set_condition(name, "HealthCheckSucceeded", "False")
        cluster.set_condition(name, "OwnerRemediated", "False")
    replacement(cluster, owned)
    assert cluster.deleted == [owned]


def test_only_a_ready_node_finishes_an_eviction(lab):
    cluster = lab.cluster(target="Node")
    (node,) = cluster.add_workers(1)
    cluster.add_pod(node, "web", {"app": "web"})
    kube, eviction = lab.workload.kube, {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "web"}}
    cluster.budget("web", {"app": "web"}, allowed=0)
    with pytest.raises(ApiError, match="disruption budget"):
        kube.create(PODS.path("default", "web", "eviction"), eviction)

    cluster.break_machine(node)
    cluster.budget("web", {"app": "web"}, allowed=1)
    kube.create(PODS.path("default", "web", "eviction"), eviction)
    time.sleep(0.3)
    assert kube.find(PODS.path("default", "web"))
    cluster.reboot(node)
    wait_for("the pod is gone", lambda: not kube.find(PODS.path("default", "web")))
    assert cluster.node(cluster.replace_node(node))["spec"] == cluster.node(node)["spec"]


@pytest.mark.parametrize("outage", ["hang", "cut"])
def test_a_link_fails_and_returns(lab, outage):
    link = lab.relay(lab.management.port)
    kube = kubeconfig.from_file(str(lab.management.write_kubeconfig(link.port)))
    kube.get("/version")
    getattr(link, outage)()
    with pytest.raises(Unreachable):
        kube.get("/version", 0.3)
    link.restore()
    assert kube.get("/version")["minor"] == "34"


def test_a_service_account_is_known_and_has_no_rights(lab):
    token = lab.management.token("nodemend-system", "nobody")
    with pytest.raises(ApiError, match="system:serviceaccount:nodemend-system:nobody"):
        kubeconfig.from_file(str(lab.management.write_kubeconfig(token=token))).get(NODES.path())


def test_reset_undoes_everything(lab):
    cluster = lab.cluster(namespace="fixed")
    cluster.add_pod(cluster.add_workers(2)[0])
    cluster.policy()
    kind = lab.workload.install_kind("example.com/v1", "Reboot")
    held = {
        "apiVersion": "example.com/v1",
        "kind": "Reboot",
        "metadata": {"name": "r", "finalizers": ["example.com/x"]},
    }
    lab.workload.kube.create(kind.path("default"), held)
    lab.management.kube.create(LEASES.path("nodemend-system"), {"metadata": {"name": "leader"}})
    service = lab.service("run", program=["-c", "import sys, time; print(sys.argv, flush=True); time.sleep(60)"])
    wait_for("it has its flags", lambda: f"127.0.0.1:{service.port}" in service.log())
    lab.management.process.stall()
    lab.redis.process.kill()

    lab.reset()
    assert lab.redis.process.running and not service.running
    for path in POLICIES.path(), SECRETS.path(), LEASES.path("nodemend-system"), cluster.provider.path():
        assert not lab.management.kube.items(path)
    assert not lab.workload.kube.items(NODES.path()) + lab.workload.kube.items(PODS.path())
    assert lab.cluster(namespace="fixed").add_workers(1)


def test_the_hook_sticks_then_removes_the_leader_and_a_replacement_joins(lab):
    cluster = lab.cluster()
    victim, second, third = cluster.add_control_plane(3, hook=True)
    (nodeless,) = cluster.add_control_plane(1, joins=False)
    etcd, kube, ours = cluster.etcd, lab.management.kube, f"{PRE_TERMINATE_HOOK}/test"
    writer = etcd.writer()
    etcd.make_leader(victim)
    record = json.dumps({"machine": victim, "timestamp": stamp(time.time()), "retryCount": 1})
    kube.patch(cluster.kcp.path, {"metadata": {"annotations": {IN_PROGRESS: record}}})
    cluster.delete(victim)
    stuck(cluster, victim, "leader candidate has no node reference")

    kube.patch(cluster.provider.path(victim), {"metadata": {"annotations": {ours: ""}}})
    cluster.hosts[nodeless].owner = None
    cluster.delete(nodeless)
    wait_for("the nodeless Machine is gone", lambda: not cluster.machine(nodeless))
    time.sleep(0.3)
    assert etcd.leader() == victim

    cluster.kcp.check_fails = True
    kube.patch(cluster.provider.path(victim), {"metadata": {"annotations": {ours: None}}})
    stuck(cluster, victim, "own check fails")
    cluster.kcp.check_fails = False
    new = replacement(cluster, victim)
    wait_for("the replacement joins", lambda: "nodeRef" in cluster.machine(new)["status"])

    assert {name: member.learner for name, member in etcd.members().items()} == dict.fromkeys(
        [second, third, new], False
    )
    assert cluster.machine(new)["metadata"]["annotations"] == {CLEANUP_HOOK: "", REMEDIATION_FOR: record}
    assert IN_PROGRESS not in cluster.kcp.get()["metadata"].get("annotations", {})
    assert not lab.workload.kube.find(PODS.path("kube-system", f"etcd-{victim}"))
    assert not etcd.process(victim).running
    etcd.restart(second)
    assert writer.acknowledged and not writer.lost()


def test_a_port_forward_reaches_etcd_through_the_api_server(lab):
    cluster = lab.cluster(target="Node")
    (name,) = cluster.add_control_plane(1)
    kube, etcd = lab.workload.kube, cluster.etcd

    def forward(seconds=10):
        url = kube.host.replace("https", "wss") + PODS.path("kube-system", f"etcd-{name}", "portforward")
        tunnel = websocket.create_connection(
            f"{url}?ports=2379", seconds, subprotocols=["v4.channel.k8s.io"], sslopt={"context": kube.tls()}
        )
        assert [tunnel.recv(), tunnel.recv()] == [b"\x00\x4b\x09", b"\x01\x4b\x09"]
        return tunnel

    tls = ssl.create_default_context(cafile=etcd.ca_path)
    tls.load_cert_chain(*etcd.client.save(lab.scope, "client"))
    incoming, outgoing, tunnel = ssl.MemoryBIO(), ssl.MemoryBIO(), forward()
    session = tls.wrap_bio(incoming, outgoing, server_hostname="localhost")

    def complete(step):
        while True:
            try:
                return step()
            except ssl.SSLWantReadError:
                tunnel.send_binary(b"\x00" + outgoing.read())
                incoming.write(tunnel.recv()[1:])

    complete(session.do_handshake)
    session.write(b"GET /version HTTP/1.0\r\n\r\n")
    assert b"etcdserver" in complete(lambda: session.read(4096))
    assert ("IP Address", cluster.hosts[name].address) in session.getpeercert()["subjectAltName"]

    cluster.stall_kubelet(name)
    with pytest.raises(websocket.WebSocketTimeoutException):
        forward(0.3)
    cluster.kill_kubelet(name)
    with pytest.raises(websocket.WebSocketBadStatusException):
        forward()
    cluster.start_kubelet(name)
    etcd.kill(name)
    assert forward().recv().startswith(b"\x01error forwarding port 2379")


def test_a_person_can_kill_and_heal_a_whole_machine(lab):
    cluster = lab.cluster()
    (name,) = cluster.add_control_plane(1)
    for verb, ready, running in ("break", "Unknown", True), ("kill", "Unknown", False), ("heal", "True", True):
        playground.act(lab, cluster, verb, name)
        assert cluster.node(name)["status"]["conditions"][0]["status"] == ready
        assert cluster.etcd.process(name).running == running
    with pytest.raises(LabError, match=f"the parts are .*etcd/{name}"):
        playground.act(lab, cluster, "kill", "nonsense")
