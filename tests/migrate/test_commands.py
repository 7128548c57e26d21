import json
import subprocess
import sys
from pathlib import Path

import pytest
import typer
import yaml
from typer.testing import CliRunner

from nodemend.migrate.commands import import_, validate

SAMPLES = Path(__file__).parents[3] / "shared" / "policies"
REBOOT = {"apiVersion": "fence.example.com/v1", "kind": "RebootTemplate", "name": "reboot"}
REPLACE = {"apiVersion": "m.medik8s.io/v1", "kind": "MachineDeletionRemediationTemplate", "name": "d", "namespace": "x"}

app = typer.Typer()
app.command("import")(import_)
app.command()(validate)


def mhc(version="v1beta1", metadata=(), **spec):
    return {
        "apiVersion": f"cluster.x-k8s.io/{version}",
        "kind": "MachineHealthCheck",
        "metadata": {"name": "workers", "namespace": "sites", **dict(metadata)},
        "spec": {"clusterName": "edge", "selector": {"matchLabels": {"pool": "a"}}, **spec},
    }


def nhc(**spec):
    return {
        "apiVersion": "remediation.medik8s.io/v1alpha1",
        "kind": "NodeHealthCheck",
        "metadata": {"name": "nodes"},
        "spec": {"remediationTemplate": REBOOT, **spec},
    }


def policy(**spec):
    return mhc(**spec) | {"apiVersion": "nodemend.dev/v1alpha1", "kind": "HealthPolicy"}


def run(command, *documents):
    text = "\n---\n".join(json.dumps(document) for document in documents)
    return CliRunner().invoke(app, [command, "-"], input=text, catch_exceptions=False)


def imported(check):
    result = run("import", check)
    assert result.exit_code == 0, result.stderr
    assert run("validate", yaml.safe_load(result.stdout)).exit_code == 0
    return yaml.safe_load(result.stdout)["spec"], result.stderr


def test_unset_fields_keep_cluster_apis_meaning():
    result = run("import", mhc())
    assert yaml.safe_load(result.stdout) == policy(
        target="ClusterAPI",
        checks={"nodeStartupTimeout": "10m", "unhealthyNodeConditions": [], "recoveryPeriod": "0s"},
        remediation={"mode": "DryRun", "maxUnhealthy": "100%", "maxInFlight": "100%", "actions": [{"type": "Owner"}]},
    )
    assert run("import", mhc("v1beta2")).stdout == result.stdout


def test_both_versions_give_one_policy():
    old, notes = imported(
        mhc(
            nodeStartupTimeout="0",
            unhealthyConditions=[{"type": "Ready", "status": False, "timeout": "48h0m0s"}],
            unhealthyMachineConditions=[{"type": "NodeReady", "status": "Unknown", "timeout": "90s"}],
            maxUnhealthy="2",
            unhealthyRange="[1-3]",
            remediationTemplate=REBOOT | {"namespace": "sites", "uid": "1"},
        )
    )
    checks = {
        "nodeStartupTimeoutSeconds": 0,
        "unhealthyNodeConditions": [{"type": "Ready", "status": "False", "timeoutSeconds": 172800}],
        "unhealthyMachineConditions": [{"type": "NodeReady", "status": "Unknown", "timeoutSeconds": "90"}],
    }
    remediation = {"triggerIf": {"unhealthyLessThanOrEqualTo": 2, "unhealthyInRange": "[1-3]"}, "templateRef": REBOOT}
    assert imported(mhc("v1beta2", checks=checks, remediation=remediation))[0] == old
    assert old["checks"] == {
        "nodeStartupTimeout": "0s",
        "unhealthyNodeConditions": [{"type": "Ready", "status": "False", "timeout": "48h"}],
        "unhealthyMachineConditions": [{"type": "NodeReady", "status": "Unknown", "timeout": "1m30s"}],
        "recoveryPeriod": "0s",
    }
    assert old["remediation"] == {
        "mode": "DryRun",
        "maxUnhealthy": 2,
        "unhealthyRange": "[1-3]",
        "maxInFlight": "100%",
        "actions": [{"type": "Template", "templateRef": REBOOT, "effect": "Restart", "timeout": "30m"}],
    }
    assert "templateKinds: [RebootTemplate.fence.example.com]" in notes
    assert "spec.remediationTemplate: uid left out" in notes


def test_a_list_from_kubectl():
    metadata = {
        "uid": "1",
        "creationTimestamp": None,
        "managedFields": [{"manager": "kubectl"}],
        "labels": {"cluster.x-k8s.io/cluster-name": "edge", "team": "a"},
        "annotations": {"cluster.x-k8s.io/paused": ""},
    }
    items = [{"kind": "Secret"}, mhc(metadata=metadata, maxUnhealthy="30%") | {"status": {"currentHealthy": 3}}]
    spec, notes = imported({"apiVersion": "v1", "kind": "List", "items": items})
    assert spec["paused"] is True
    assert "stdin: document 1, item 2 (MachineHealthCheck sites/workers): metadata.labels not copied: team." in notes
    assert "with fewer than 4 machines, 30% allowed no repair" in notes
    assert "skipped other kinds: 1 Secret." in notes


def test_node_check():
    steps = [
        {"remediationTemplate": REPLACE, "order": 10, "timeout": "1h"},
        {"remediationTemplate": REBOOT, "order": "9", "timeout": "300s"},
    ]
    check = nhc(
        remediationTemplate=None,
        escalatingRemediations=steps,
        minHealthy="70%",
        healthyDelay="2m",
        stormCooldownDuration="90s",
        pauseRequests=["upgrade"],
    )
    assert yaml.safe_load(run("import", check).stdout)["metadata"] == {"name": "nodes", "namespace": "nodemend-system"}
    excluded = {"key": "remediation.medik8s.io/exclude-from-remediation", "operator": "NotIn", "values": ["true"]}
    assert imported(check)[0] == {
        "target": "Node",
        "selector": {"matchExpressions": [excluded]},
        "paused": True,
        "checks": {
            "unhealthyNodeConditions": [{"type": "Ready", "status": s, "timeout": "5m"} for s in ("False", "Unknown")],
            "recoveryPeriod": "2m",
        },
        "freeze": {"unfrozenGracePeriod": "1m30s"},
        "remediation": {
            "mode": "DryRun",
            "maxUnhealthy": "30%",
            "maxInFlight": "100%",
            "actions": [
                {"type": "Template", "templateRef": REBOOT, "effect": "Restart", "timeout": "5m"},
                {"type": "Template", "templateRef": REPLACE, "effect": "Replace", "timeout": "1h"},
            ],
        },
    }


@pytest.mark.parametrize(
    ("check", "limit", "note"),
    [
        (nhc(), "49%", "minHealthy 51%, is assumed"),
        (nhc(maxUnhealthy="49%"), "49%", "was rounded up"),
        (nhc(minHealthy="100%"), "0%", "became maxUnhealthy 0%"),
        (nhc(minHealthy=0, healthyDelay="-1s"), "100%", "negative spec.healthyDelay has no equivalent"),
        (nhc(minHealthy="3"), 1, "a guess"),
        (nhc(minHealthy=3) | {"status": {"observedNodes": 8}}, 5, "from the 8 Nodes"),
        (nhc(minHealthy=3) | {"status": {"observedNodes": 2}}, 0, "from the 2 Nodes"),
    ],
)
def test_node_limits(check, limit, note):
    spec, notes = imported(check)
    assert spec["remediation"]["maxUnhealthy"] == limit
    assert note in notes


def test_placeholders_are_kept_and_text_stays_text_for_kubectl():
    labels = {"a": "${POOL:=x}", "b": "y", "c": "1e3"}
    checks = {"nodeStartupTimeoutSeconds": "${WAIT}"}
    output = run("import", mhc("v1beta2", selector={"matchLabels": labels}, checks=checks)).stdout
    for line in ('a: "${POOL:=x}"', 'b: "y"', 'c: "1e3"', 'nodeStartupTimeout: "${WAIT}s"'):
        assert line in output


@pytest.mark.parametrize(
    ("check", "message"),
    [
        (mhc("v1beta2", maxUnhealthy=1), "spec.maxUnhealthy: a v1beta1 field; v1beta2 has spec.remediation.triggerIf"),
        (mhc(checks={}), "spec.checks: a v1beta2 field"),
        (mhc(max_unhealthy=1), "spec.max_unhealthy: unknown field"),
        (mhc() | {"maxUnhealthy": 1}, "maxUnhealthy: unknown field"),
        (mhc(unhealthyConditions=[{"type": "Ready", "status": "False"}]), "unhealthyConditions[0].timeout: required"),
        (mhc(nodeStartupTimeout=600), "spec.nodeStartupTimeout: must be a duration"),
        (mhc(selector={"matchLabels": {"a": None}}), 'spec.selector.matchLabels.a: must be text; write "" in quotes'),
        (mhc(clusterName="{{ .Values.name }}"), "spec.clusterName: this looks like an unrendered Helm template"),
        (mhc(unhealthyRange="[5-1]"), "unhealthyRange [5-1] ends before it starts"),
        (mhc(remediationTemplate=REPLACE), "spec.remediationTemplate.namespace: must be the check's own"),
        (mhc(maxUnhealthy=1), "would overwrite a different one, from stdin: document 1"),
        (mhc("v1alpha3"), "apiVersion: must be cluster.x-k8s.io/v1beta1 or cluster.x-k8s.io/v1beta2"),
        (mhc() | {"apiVersion": "machine.openshift.io/v1beta1"}, "OpenShift's check"),
        (nhc(minHealthy=1, maxUnhealthy=1), "cannot be set together"),
        (nhc(minHealthy="${N}"), "fill it in first"),
        (nhc(remediationTemplate=None), "exactly one"),
        (nhc() | {"kind": "Nodehealthchecks"}, "kind: 'Nodehealthchecks' should be NodeHealthCheck"),
        ({"spec": {}}, "kind: required"),
        ("NAME CLUSTER AGE", "not a Kubernetes object"),
    ],
)
def test_one_bad_document_leaves_stdout_empty(check, message):
    result = run("import", mhc(), check)
    assert (result.exit_code, result.stdout) == (1, "")
    assert result.stderr.startswith("error: stdin: document 2")
    assert message in result.stderr
    checked = run("validate", mhc(), check)
    assert (checked.exit_code, checked.stderr) == (1, result.stderr)


def test_the_same_check_twice_is_one_policy():
    assert run("import", mhc(), mhc("v1beta2")).stdout == run("import", mhc()).stdout


def test_validate_accepts_a_policy():
    result = run("validate", policy(remediation={"maxUnhealthy": "2"}, freeze=None) | {"status": {"unhealthy": []}})
    assert (result.exit_code, result.stdout) == (0, "stdin: document 1 (HealthPolicy sites/workers): valid\n")


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"remediation": {"max_retry": 1}}, "spec.remediation.max_retry: unknown field"),
        ({"remediation": {"maxRetry": "1"}}, "spec.remediation.maxRetry: Input should be a valid integer"),
        ({"target": "Node", "clusterName": "${NAME}"}, "spec: clusterName goes with target ClusterAPI"),
        (
            {"checks": {"unhealthyNodeConditions": [{"type": "Ready", "status": False, "timeout": "1m"}]}},
            'unhealthyNodeConditions[0].status: write "False" in quotes',
        ),
    ],
)
def test_validate_refuses_what_the_cluster_would(spec, message):
    result = run("validate", policy(**spec))
    assert result.exit_code == 1
    assert message in result.stderr


@pytest.mark.parametrize("command", ["import", "validate"])
def test_finding_nothing_is_an_error(command):
    result = run(command, {"kind": "ClusterClass", "spec": {"controlPlane": {"machineHealthCheck": {}}}})
    assert (result.exit_code, result.stdout) == (1, "")
    assert "belong to a ClusterClass" in result.stderr
    assert "error: found no " in result.stderr


def test_escapes_and_markup_are_shown_as_text():
    assert r"(\x1b[2J[red]x\n)" in imported(nhc(pauseRequests=["\x1b[2J[red]x\n"]))[1]


def test_loading_the_commands_imports_nothing_heavy():
    code = "import sys, nodemend.migrate.commands; print({'yaml', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="the samples are kept outside the repository")
@pytest.mark.parametrize(
    ("name", "code", "text"),
    [
        ("v1beta1", 0, "nodeStartupTimeout: 1h30m"),
        ("v1beta2-same-check", 0, "nodeStartupTimeout: 1h30m"),
        ("new-header-old-fields", 1, "spec.unhealthyConditions: a v1beta1 field"),
        ("public-capi-custom-condition", 0, 'name: "${CLUSTER_NAME}-mhc-0"'),
        ("public-nhc-unquoted-false", 0, "status: 'False'"),
        ("public-clusterclass", 1, "belong to a ClusterClass"),
    ],
)
def test_samples(name, code, text):
    result = CliRunner().invoke(app, ["import", str(SAMPLES / f"{name}.yaml")])
    assert result.exit_code == code
    assert text in (result.stderr if code else result.stdout)
