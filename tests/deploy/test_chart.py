"""What the chart renders, and what an API server makes of it."""

import json
import tomllib

import pytest
import yaml

from clusters.kube import PODS, SECRETS, Resource
from nodemend.crds import as_yaml
from nodemend.lab.apiserver import NAMESPACES
from nodemend.lab.environment import NAMESPACE
from tests.deploy.chart import CHART, DEPLOYMENTS, ROOT, refusal, render, secret, tool

EVERYTHING = {
    "targets": {"gardener": True, "remoteNodes": True, "localNodes": True},
    "webhooks": {"power": {"url": "http://127.0.0.1:1/", "keySecret": {"name": "k", "key": "k"}, "namespaces": ["a"]}},
    "templateKinds": [{"kind": "RebootTemplate", "group": "example.test"}],
    "flower": {"enabled": True, "loginSecret": "login", "writable": True},
    "redis": {"tlsSecret": "tls"},
    "networkPolicy": {"flowerFrom": [{"podSelector": {}}], "egress": [{"ports": [{"port": 6443}]}]},
}


def test_the_chart_follows_the_code():
    stale = "run: nodemend crds > deploy/chart/crds/nodemend.yaml"
    assert (CHART / "crds/nodemend.yaml").read_text() == as_yaml(), stale
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == project["project"]["version"]
    sent = (ROOT / "deploy/Dockerfile.dockerignore").read_text().split()
    assert {f"!{name}" for name in project["tool"]["hatch"]["build"]["targets"]["wheel"]["only-include"]} <= set(sent)


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        ("worker.replica=2", "replica"),
        ("historyRetention=30d", "historyRetention"),
        ("flower.enabled=true", "flower.loginSecret"),
        ("targets.clusterAPI=false", "at least one of targets"),
    ],
)
def test_bad_values_are_refused(setting, complaint):
    done = tool("helm", "template", CHART, "--set", setting, check=False)
    assert done.returncode and complaint in done.stderr


def test_your_own_redis_replaces_the_charts():
    objects = render(redis={"urlSecret": "mine"}, flower=EVERYTHING["flower"])
    assert not [key for key in objects if key[1] == "nodemend-redis"]
    for component in ("watcher", "worker", "flower"):
        (container,) = objects["Deployment", f"nodemend-{component}"]["spec"]["template"]["spec"]["containers"]
        source = {"secretKeyRef": {"name": "mine", "key": "url"}}
        assert {"name": "NODEMEND_REDIS", "valueFrom": source} in container["env"]


def test_the_operators_objects_carry_the_alerts():
    rule = render(monitoring={"prometheusOperator": True})["PrometheusRule", "nodemend"]
    assert rule["spec"] == yaml.safe_load((CHART / "monitoring/alerts.yaml").read_text())


def test_pods_are_restricted_and_leave_a_dead_node_and_an_upgrade_keeps_the_password(lab, install):
    kube = lab.management.kube
    install()
    password = secret(lab, "nodemend-redis")["password"]
    install(**EVERYTHING)
    assert secret(lab, "nodemend-redis")["password"] == password and len(password) == 40
    # Helm drops unknown fields without failing.
    strict = ["apply", "--kubeconfig", lab.management.kubeconfig, "--dry-run=server", "--validate=strict", "-f", "-"]
    tool("kubectl", *strict, stdin=yaml.safe_dump_all(render(**EVERYTHING).values()))

    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    kube.create(NAMESPACES.path(), {"metadata": {"name": "strict", "labels": labels}})
    deployments = kube.items(DEPLOYMENTS.path(NAMESPACE))
    assert len(deployments) == 4
    for deployment in deployments:
        template = deployment["spec"]["template"]
        template["metadata"]["name"] = deployment["metadata"]["name"]
        pod = kube.create(PODS.path("strict"), template)["spec"]
        assert pod["priority"] == 10**9
        assert [t["tolerationSeconds"] for t in pod["tolerations"] if t["effect"] == "NoExecute"] == [20, 20]
        assert not [volume for volume in pod["volumes"] if "persistentVolumeClaim" in volume]
        assert password not in json.dumps(pod)
        assert any(v["name"] == "keys" for v in pod["volumes"]) == (pod.get("serviceAccountName") == "nodemend-worker")
        del template["spec"]["securityContext"]
        assert "violates PodSecurity" in refusal(kube.create, PODS.path("strict"), template)


def test_the_accounts_have_only_the_rights_that_the_values_ask_for(lab, install):
    def may(account, verb, resource, namespace="prod"):
        plural, _, group = resource.partition(".")
        attributes = {"verb": verb, "resource": plural, "group": group, "namespace": namespace}
        spec = {"user": f"system:serviceaccount:{NAMESPACE}:nodemend-{account}", "resourceAttributes": attributes}
        path = Resource("authorization.k8s.io/v1", "subjectaccessreviews").path()
        return lab.management.kube.create(path, {"spec": spec})["status"]["allowed"]

    optional = ["nodes", "machines.machine.sapcloud.io", "reboots.example.test"]
    lab.management.add_namespace("prod")
    install()
    assert may("worker", "delete", "machines.cluster.x-k8s.io")
    assert not any(may("worker", verb, resource) for verb in ("get", "delete") for resource in optional)

    install(**EVERYTHING, secretNamespaces=["prod"])
    assert all(may("worker", "delete", resource) for resource in optional)
    assert not any(may("watcher", "delete", resource) for resource in [*optional, "machines.cluster.x-k8s.io"])
    assert not may("worker", "create", "remediations.nodemend.dev")
    assert not may("worker", "update", "configmaps", NAMESPACE)
    for account in ("watcher", "worker"):
        verbs = ("get", "list", "watch", "create", "update", "patch", "delete")
        assert [verb for verb in verbs if may(account, verb, SECRETS.plural)] == ["get"]
        assert not may(account, "get", SECRETS.plural, "kube-system")
