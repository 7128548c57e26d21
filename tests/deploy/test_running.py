"""The chart's containers, with its arguments, its settings and its accounts."""

import base64
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families
from redis import AuthenticationError, Redis

from clusters.kube import SECRETS
from nodemend.lab import wait_for
from nodemend.lab.environment import NAMESPACE
from tests.deploy.chart import CHART, ROOT, Kubelet, fetch, secret, tool
from tests.support import (
    BY_KARPENTER,
    await_hold,
    await_repair,
    await_verdict,
    deploy_karpenter,
    edit_policy,
    policy,
    steps,
)


def confine(lab, cluster):
    """Give nodemend only the example role in the workload cluster."""
    tool("kubectl", "--kubeconfig", lab.workload.kubeconfig, "apply", "-f", ROOT / "deploy/workload-rbac.yaml")
    text = lab.workload.kubeconfig_text(token=lab.workload.token("kube-system", "nodemend"))
    cluster.secret(f"{cluster.name}-kubeconfig", {"value": text, "kubeconfig": text})


def assert_clean_logs(lab):
    password = secret(lab, "nodemend-redis")["password"]
    for service in lab.services:
        assert not re.search(f"(?i)forbidden|unauthorized|denied|{password}", service.log())
        lines = [json.loads(line) for line in service.log().splitlines()]
        assert lines and all({"timestamp", "level", "event"} <= line.keys() for line in lines)


def assert_no_request_failed(watcher):
    """A refused Event is logged nowhere."""
    assert 'nodemend_watcher_requests_total{result="failed"} 0.0' in fetch(f"{watcher.url}/metrics")[1]


def samples(*services):
    texts = (fetch(f"{service.url}/metrics")[1] for service in services)
    return [sample for text in texts for family in text_string_to_metric_families(text) for sample in family.samples]


def queries():
    (group,) = yaml.safe_load((CHART / "monitoring/alerts.yaml").read_text())["groups"]
    panels = json.loads((CHART / "monitoring/dashboard.json").read_text())["panels"]
    return [entry["expr"] for entry in [*group["rules"], *(target for p in panels for target in p["targets"])]]


def test_it_repairs_a_worker_and_a_control_plane_machine_and_exports_every_metric(lab, guarded):
    guarded()
    cluster = lab.cluster()
    plane, workers = cluster.add_control_plane(3), cluster.add_workers(3)
    confine(lab, cluster)
    policy(cluster, mode="Approve")
    policy(cluster, "cp", "cp")
    kubelet = Kubelet(lab)
    redis, watcher, worker = kubelet.start_all()
    standby = kubelet.start("watcher")
    await_verdict(cluster, [*plane, *workers], seconds=120)
    with pytest.raises(AuthenticationError):
        Redis("127.0.0.1", kubelet.redis_port, retry=None).ping()
    assert list(redis.root.glob("data/appendonlydir/*.aof"))

    seen = []

    def exported(name, **labels):
        def check():
            seen.extend(found := samples(watcher, worker))
            return any(s.name == name and s.value and labels.items() <= s.labels.items() for s in found)

        wait_for(f"{name} {labels} is exported", check, 120)

    cluster.break_machine(workers[0])
    await_hold(cluster, workers[0], "AwaitingApproval", 120)
    exported("nodemend_holds", reason="AwaitingApproval")
    cluster.owners_paused = True
    edit_policy(lab, cluster, remediation={"mode": "Automatic"})
    exported("nodemend_repairs_running")
    cluster.owners_paused = False
    await_repair(cluster, workers[0], 120, phase="Succeeded")
    cluster.break_machine(plane[0])
    assert "delete_machine" in steps(await_repair(cluster, plane[0], 240, phase="Succeeded"))
    assert cluster.deleted == [workers[0], plane[0]]
    assert set(cluster.etcd.members()) == {*plane[1:], cluster.replacements[plane[0]]}
    exported("nodemend_repairs_total", phase="Succeeded")
    assert_no_request_failed(watcher)

    # Redis comes back on another machine, with no data.
    redis.kill()
    exported("nodemend_frozen_policies", reason="NoFreshView")
    for service in (watcher, worker):
        wait_for("it is not ready", lambda service=service: fetch(f"{service.url}/readyz")[0] == 503, 120)
        assert fetch(f"{service.url}/healthz")[0] == 200
    assert fetch(f"{standby.url}/readyz")[0] == 200
    watcher.terminate()
    kubelet.start("redis")
    cluster.break_machine(workers[1])
    wait_for("the standby repairs it", lambda: workers[1] in cluster.deleted, 120)
    assert_clean_logs(lab)

    ours = [sample for sample in seen if sample.name.startswith("nodemend_")]
    for query in queries():
        names = set(re.findall(r"nodemend_\w+", query))
        assert names and names <= {sample.name for sample in ours}, query
        used = re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query) + re.findall(r"\{(\w+)", query)))
        assert set(used) <= {label for sample in ours if sample.name in names for label in sample.labels}, query
    # Names of clusters, namespaces and machines have digits or hyphens.
    assert all(re.fullmatch("[A-Za-z_]+", value) for s in ours for key, value in s.labels.items() if key != "le")


@pytest.fixture
def provider(lab):
    """The URL of a webhook that powers any machine off."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"poweredOff": true}')

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def test_the_optional_rights_suffice_for_nodes_gardener_and_templates(lab, guarded, provider):
    kube = lab.management.kube
    local, remote = lab.cluster("local", "Node", local=True), lab.cluster("remote", "Node")
    shoot, metal = lab.cluster("shoot", "Gardener"), lab.cluster("metal")
    clusters = (local, remote, shoot, metal)
    kube.create(SECRETS.path(NAMESPACE), {"metadata": {"name": "power"}, "stringData": {"key": "k" * 32}})
    templates, reboots = (lab.management.install_kind("example.test/v1", k) for k in ("RebootTemplate", "Reboot"))
    template = {"apiVersion": "example.test/v1", "kind": "RebootTemplate"}
    kube.create(templates.path(metal.namespace), template | {"metadata": {"name": "t"}, "spec": {"template": {}}})
    webhook = {"url": provider, "keySecret": {"name": "power", "key": "key"}}
    guarded(
        targets={"gardener": True, "remoteNodes": True, "localNodes": True},
        webhooks={"power": webhook | {"namespaces": [NAMESPACE, remote.namespace]}},
        templateKinds=[{"kind": "RebootTemplate", "group": "example.test"}],
        secretNamespaces=[cluster.namespace for cluster in clusters],
    )
    names = {cluster: cluster.add_workers(3, cluster.name, labels=BY_KARPENTER) for cluster in (local, remote)}
    names |= {shoot: shoot.add_workers(3, "shoot"), metal: metal.add_workers(3, "metal", owner_kind="MachinePool")}
    for server in (lab.management, lab.workload):
        deploy_karpenter(server, repairs=False)
    lab.management.install_kind("controlplane.cluster.x-k8s.io/v1beta2", "RKE2ControlPlane")
    for cluster in (remote, shoot, metal):
        confine(lab, cluster)
    for cluster, effect in ((local, "Restart"), (remote, "Replace")):
        cluster.add_pod(names[cluster][0], "app")
        policy(cluster, pool=cluster.name, actions=[{"type": "Webhook", "webhook": "power", "effect": effect}])
    policy(shoot, pool="shoot")
    policy(metal, pool="metal", actions=[{"type": "Template", "templateRef": template | {"name": "t"}}])
    Kubelet(lab).start_all()
    for cluster in clusters:
        await_verdict(cluster, names[cluster], seconds=120)
        cluster.break_machine(names[cluster][0])

    wait_for("the Gardener Machine is deleted", lambda: shoot.deleted, 120)
    wait_for("the remote Node is deleted", lambda: not remote.node(names[remote][0]), 120)
    wait_for("the local Node is fenced", lambda: local.node(names[local][0])["spec"].get("taints"), 120)
    wait_for("a Reboot is made", lambda: kube.items(reboots.path()), 120)
    for cluster in (local, metal):
        cluster.reboot(names[cluster][0])
    wait_for("the Node is restored", lambda: not local.node(names[local][0])["spec"].get("unschedulable"), 120)
    wait_for("the Reboot is removed", lambda: not kube.items(reboots.path()), 120)
    assert "forbidden" not in json.dumps([cluster.remediations() for cluster in clusters])
    assert_clean_logs(lab)


def test_flower_wants_its_login(lab, install):
    login = {"metadata": {"name": "login"}, "stringData": {"login": "oncall:a-long-password"}}
    lab.management.kube.create(SECRETS.path(NAMESPACE), login)
    install(flower={"enabled": True, "loginSecret": "login"})
    kubelet = Kubelet(lab)
    kubelet.start("redis")
    flower = kubelet.start("flower")
    assert wait_for("Flower answers", lambda: fetch(f"{flower.url}/tasks")[0], 120) == 401
    header = {"Authorization": f"Basic {base64.b64encode(b'oncall:a-long-password').decode()}"}
    assert fetch(f"{flower.url}/tasks", header)[0] == 200
    assert fetch(flower.url + flower.container["readinessProbe"]["httpGet"]["path"])[0] == 200
