"""The guides' examples, as they are written, against a real API server and the real service."""

import json
import re
from pathlib import Path

import yaml

from clusters.kube import POLICIES
from nodemend.lab import wait_for
from tests.support import await_repair, policy_status, request
from tests.targets.site import RESTART

DOCS = Path(__file__).resolve().parents[2] / "docs"


def blocks(page, language="yaml"):
    return re.findall(rf"^```{language}\n(.*?)^```", (DOCS / page).read_text(), re.MULTILINE | re.DOTALL)


def test_each_example_policy_is_valid_and_selects_what_its_guide_says(lab, tmp_path):
    capi = lab.cluster("prod", namespace="prod")
    capi.add_workers(1, labels={"cluster.x-k8s.io/deployment-name": "prod-md-0"})
    capi.add_workers(2, labels={"cluster.x-k8s.io/deployment-name": "prod-metal"})
    shoot = lab.cluster("shoot--dev--web", "Gardener", "shoot--dev--web")
    for name in shoot.add_workers(3, "pool-a-z1"):
        lab.management.kube.patch(shoot.provider.path(name), {"spec": {"healthTimeout": "2h"}})  # as the guide says
    shoot.secret("nodemend-shoot", {"kubeconfig": lab.workload.kubeconfig_text(lab.workload.port)})
    local = lab.cluster(target="Node", local=True)
    local.add_workers(4)
    local.secret("edge", {"kubeconfig": lab.workload.kubeconfig_text(lab.workload.port)})
    lab.cluster("edge", "Node").add_workers(1, labels={"node-role.kubernetes.io/control-plane": ""})

    (settings,) = blocks("actions.md")
    # No machine breaks here, and no key file exists, so the example's webhook is never called.
    (tmp_path / "settings.yaml").write_text(settings.replace("power.example.com", f"127.0.0.1:{lab.scope.port()}"))
    lab.service("run", args=["--config", tmp_path / "settings.yaml"])

    guides = [("cluster-api.md", capi, [1, 2]), ("gardener.md", shoot, [3]), ("nodes.md", local, [4, 1])]
    for page, cluster, counts in guides:
        for example, count in zip(map(yaml.safe_load, blocks(page)), counts, strict=True):
            meta = example["metadata"]
            lab.management.kube.call("POST", POLICIES.path(meta["namespace"]), example, {"fieldValidation": "Strict"})

            def settled(cluster=cluster, name=meta["name"], count=count):
                status = policy_status(lab, cluster, name)
                conditions = {kind: found["status"] for kind, found in status["conditions"].items()}
                calm = {"Valid": "True", "Frozen": "False", "RemediationAllowed": "True"}
                return (status.get("currentHealthy"), conditions) == (count, calm)

            wait_for(f"{page}: policy {meta['name']} sees {count} healthy machines", settled, 120)


def test_a_request_has_the_documented_shape(lab, open_site):
    def shape(value):
        return {key: shape(inner) for key, inner in value.items()} if isinstance(value, dict) else type(value)

    site = open_site("Node")
    names = site.cluster.add_workers(2)
    site.policy(RESTART)
    site.start()
    site.watch(names)
    request(lab, site.cluster, names[0])
    await_repair(site.cluster, names[0], phase="Succeeded")
    assert list(map(shape, site.requests)) == [shape(json.loads(text)) for text in blocks("actions.md", "json")]
