"""The main job, the API, and bad input."""

import subprocess
import sys
from urllib.request import urlopen

import pytest

from clusters.errors import ApiError
from clusters.kube import NODES, POLICIES, REMEDIATIONS, SECRETS
from machines.policy import HEALTH, PolicySpec
from nodemend.lab import wait_for
from tests.support import (
    await_policy,
    await_repair,
    await_verdict,
    policy,
    policy_status,
    repairs,
    request,
    stays,
    steps,
)


def test_the_queue_is_real(lab):
    cluster = lab.cluster()
    victim, *_ = names = cluster.add_workers(3)
    policy(cluster)
    watcher = lab.service("watch")
    await_verdict(cluster, names)
    cluster.break_machine(victim)
    await_policy(lab, cluster, "Frozen", "NoFreshView")
    stays(lambda: not cluster.deleted, 3)
    assert urlopen(f"{watcher.url}/healthz").status == 200

    lab.service("worker")
    repair = await_repair(cluster, victim, phase="Succeeded")
    assert cluster.deleted == [victim]
    assert steps(repair) == ["delete_machine"]
    assert repair["status"]["replacement"]["name"] == cluster.replacements[victim]


def test_run_starts_a_private_redis_and_every_kind_of_rule_fails_a_machine(lab):
    cluster = lab.cluster()
    lost, sick, good = cluster.add_workers(3)
    (late,) = cluster.add_workers(1, joins=False)
    rules = [{"type": "DiskHealthy", "status": "False", "timeout": "1s"}]
    policy(cluster, startup="2s", checks={"unhealthyMachineConditions": rules}, mode="Observe")
    argv = [sys.executable, "-P", "-m", "nodemend", "run", "--kubeconfig", lab.management.kubeconfig]
    service = lab.spawn("private", [*argv, "--listen", f"127.0.0.1:{lab.scope.port()}"])
    lab.services.append(service)
    await_verdict(cluster, [lost, sick, good])
    cluster.delete_node(lost)
    cluster.set_condition(sick, "DiskHealthy", "False")
    await_verdict(cluster, [lost, sick, late], "False")
    reasons = [cluster.condition(name, HEALTH)["reason"] for name in (lost, sick, late)]
    assert reasons == ["NodeDeleted", "UnhealthyMachine", "NodeStartupTimeout"]
    assert cluster.condition(sick, "InfrastructureReady")["status"] == "True"
    assert not cluster.deleted and not repairs(cluster)
    service.terminate(40)
    assert service.returncode == 0, service.log()


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"checks": {"nodeStartupTimeout": "1d"}}, "nodeStartupTimeout"),
        ({"checks": {"recoveryPeriod": "60"}}, "recoveryPeriod"),
        ({"remediation": {"maxUnhealthy": "140%"}}, "maxUnhealthy"),
        ({"remediation": {"maxInFlight": -1}}, "maxInFlight"),
        ({"remediation": {"mode": "Auto"}}, "mode"),
        ({"selector": {"matchExpressions": [{"key": "a", "operator": "In"}]}}, "need values"),
        ({"selector": {"matchExpressions": [{"key": "a", "operator": "Near"}]}}, "operator"),
        ({"selector": {"matchLabels": {"pool": "a b"}}}, "matchLabels"),
        ({"surfaceNodeConditions": ["Ready"]}, "owns that type"),
        ({"checks": {"unhealthyMachineConditions": [{"type": "Ready", "status": "False", "timeout": "1s"}]}}, "Ready"),
    ],
)
def test_the_api_server_refuses_a_bad_policy(shared_lab, spec, field):
    body = {"apiVersion": POLICIES.api_version, "kind": "HealthPolicy", "metadata": {"name": "bad"}}
    with pytest.raises(ApiError, match=field):
        shared_lab.management.kube.create(
            POLICIES.path("default"), body | {"spec": {"clusterName": "c", "selector": {}} | spec}
        )


def test_the_servers_defaults_are_the_models_and_a_remediation_cannot_be_redirected(lab):
    cluster = lab.cluster()
    (name,) = cluster.add_workers(1)
    stored = cluster.policy()["spec"]
    assert stored == PolicySpec(cluster_name="c1", selector=stored["selector"]).wire()
    request(lab, cluster, name)
    for change in ({"policy": "other"}, {"manual": False}, {"machine": {"name": "other"}}):
        with pytest.raises(ApiError, match="immutable"):
            lab.management.kube.patch(REMEDIATIONS.path(cluster.namespace, "by-hand"), {"spec": change})


def test_broken_policies_clusters_and_objects_disturb_no_other(lab, tmp_path):
    good, lost, scripted, peeking = (lab.cluster(name) for name in ("good", "lost", "scripted", "peeking"))
    victim, bare, *_ = good.add_workers(4)
    lab.workload.kube.patch(NODES.path("", bare, "status"), {"status": {"conditions": None, "addresses": None}})
    good.provider.create(
        good.provider.machines, "Machine", {"name": "empty", "labels": {"pool": "workers"}}, {"clusterName": "good"}
    )
    policy(good)
    policy(good, "backwards", unhealthyRange="[5-1]")

    secret = SECRETS.path(lost.namespace, "lost-kubeconfig")
    lab.management.kube.delete(secret, lab.management.kube.get(secret)["metadata"]["uid"])
    proof = tmp_path / "ran"
    program = f"exec: {{apiVersion: client.authentication.k8s.io/v1, command: touch, args: ['{proof}']}}"
    for cluster, user in ((scripted, program), (peeking, f"tokenFile: '{lab.management.kubeconfig}'")):
        kubeconfig = f"""
        current-context: x
        contexts: [{{name: x, context: {{cluster: x, user: x}}}}]
        clusters: [{{name: x, cluster: {{server: 'https://127.0.0.1:{lab.workload.port}'}}}}]
        users: [{{name: x, user: {{token: hunter2, {user}}}}}]
        """
        cluster.secret(f"{cluster.name}-kubeconfig", {"value": kubeconfig})
    for cluster in (lost, scripted, peeking):
        policy(cluster)
    service = lab.service("run")

    assert "ends before it starts" in await_policy(lab, good, "Valid", "Invalid", "backwards")
    assert "lost-kubeconfig does not exist; create it" in await_policy(lab, lost, "Frozen", "APIServerUnreachable")
    assert "exec" in await_policy(lab, scripted, "Frozen", "APIServerUnreachable")
    assert "tokenFile" in await_policy(lab, peeking, "Frozen", "APIServerUnreachable")
    good.break_machine(victim)
    await_repair(good, victim, phase="Succeeded")
    assert good.deleted == [victim]
    assert not proof.exists() and "hunter2" not in service.log()


def test_a_new_machine_with_an_old_name_inherits_nothing(lab):
    cluster = lab.cluster()
    (name,) = cluster.add_workers(1, owned=False)
    policy(cluster)
    lab.service("run")
    cluster.break_machine(name)
    await_repair(cluster, name, reason="NoOwner")
    cluster.delete(name)
    wait_for("it is gone", lambda: cluster.machine(name) is None and cluster.node(name) is None)
    cluster.start_host(cluster.hosts[name], joins=True)
    await_verdict(cluster, [name])
    assert await_repair(cluster, name, phase="Cancelled")["status"]["reason"] == "MachineGone"
    wait_for("one healthy machine", lambda: policy_status(lab, cluster)["currentHealthy"] == 1)


def test_bad_input_gets_one_line_with_the_cause_and_the_remedy(lab, tmp_path):
    (tmp_path / "junk").write_text("users: [{token: hunter2")
    (tmp_path / "settings").write_text("webhook: {}")
    closed, management = lab.scope.port(), lab.management
    nobody = management.write_kubeconfig(token=management.token("default", "nobody"))
    good = {
        "--kubeconfig": management.kubeconfig,
        "--redis": lab.redis.url,
        "--listen": f"127.0.0.1:{lab.scope.port()}",
    }
    for flag, value, words in (
        ("--kubeconfig", tmp_path / "missing", ("no such file", "--kubeconfig")),
        ("--kubeconfig", tmp_path / "junk", ("not valid YAML", "--kubeconfig")),
        ("--kubeconfig", management.write_kubeconfig(port=closed), ("Connection refused", "--kubeconfig")),
        ("--kubeconfig", lab.workload.kubeconfig, ("CRDs are not installed", "nodemend crds")),
        ("--kubeconfig", nobody, ("cannot list", "RBAC")),
        ("--redis", f"redis://:hunter2@127.0.0.1:{closed}/0", ("cannot reach Redis", "--redis")),
        ("--namespace", "nowhere", ("nowhere does not exist", "--namespace")),
        ("--config", tmp_path / "settings", ("settings: webhook",)),
    ):
        flags = [str(part) for pair in (good | {flag: value}).items() for part in pair]
        done = subprocess.run(
            [sys.executable, "-m", "nodemend", "run", *flags], capture_output=True, text=True, timeout=120
        )
        (line,) = done.stderr.splitlines()
        assert done.returncode == 1 and all(word in line for word in words) and "hunter2" not in line, line


def test_a_cluster_that_is_applied_together_with_its_policy_has_its_first_machine_repaired(lab):
    cluster = lab.cluster(initialised=False)
    cluster.link.cut()
    lab.management.kube.patch(cluster.provider.clusters.path(cluster.namespace, "c1", "status"), {"status": None})
    policy(cluster, "cp", "cp", startup="1s")
    lab.service("run")
    await_policy(lab, cluster, "Frozen", "APIServerUnreachable", "cp")
    cluster.replacements_join = False
    cluster.provider.write_cluster(initialised=False)
    (first,) = cluster.add_control_plane(1, replicas=3)
    wait_for("it is deleted", lambda: first in cluster.deleted, 60)
