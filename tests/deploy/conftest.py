import pytest

from clusters.kube import POLICIES
from nodemend.lab import wait_for
from tests.deploy.chart import CHART, helm, person, refusal


@pytest.fixture
def install(lab):
    """Installs or upgrades the chart with these values. It is uninstalled after the test."""
    releases = []

    def run(**values):
        releases.append(values)
        helm(lab, "upgrade", "--install", "nodemend", CHART, "--skip-crds", **values)  # the lab has them

    yield run
    for service in lab.services:
        service.kill()
    if releases:
        helm(lab, "uninstall", "nodemend", "--ignore-not-found")


@pytest.fixture
def guarded(lab, install):
    """The same, and waits until the API server has loaded the admission policies."""

    def run(**values):
        install(**values)
        rules = [{"apiGroups": ["nodemend.dev"], "resources": ["*"], "verbs": ["*"]}]
        canary = person(lab, "canary", "default", rules)
        spec = {"clusterName": "c", "selector": {}, "remediation": {"mode": "Automatic"}}
        body = {"apiVersion": POLICIES.api_version, "kind": "HealthPolicy", "metadata": {"name": "p"}, "spec": spec}
        trial = (canary.call, "POST", POLICIES.path("default"), body, {"dryRun": "All"})
        wait_for("the admission policies are in force", lambda: "nodemend-policies" in refusal(*trial))

    return run
