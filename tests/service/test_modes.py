"""Modes, overlapping policies, holds, surfacing, and what is and is not written."""

import time
from collections import Counter

from clusters.kube import CONFIG_MAPS, EVENTS, NODES, POLICIES, Resource
from machines.policy import HEALTH, HOLD
from machines.values import epoch, stamp
from nodemend.lab import wait_for
from tests.support import (
    await_hold,
    await_policy,
    await_repair,
    await_verdict,
    edit_policy,
    edit_repair,
    policy,
    policy_status,
    repairs,
    request,
    stays,
    verdict,
)


def annotate(kube, path, key, value):
    kube.patch(path, {"metadata": {"annotations": {key: value}}})


def remove(kube, path):
    kube.delete(path, kube.get(path)["metadata"]["uid"])


def test_approval_is_awaited_and_the_gates_are_asked_again_after_it(lab):
    cluster = lab.cluster()
    victim, refused, *_ = cluster.add_workers(5)
    policy(cluster, mode="Approve")
    lab.service("run")
    cluster.break_machine(victim)
    await_hold(cluster, victim, "AwaitingApproval")
    edit_policy(lab, cluster, paused=True)
    await_hold(cluster, victim, "Paused")
    edit_repair(lab, await_repair(cluster, victim, phase="Waiting"), approved=True)
    stays(lambda: not cluster.deleted)
    edit_policy(lab, cluster, paused=False)
    await_repair(cluster, victim, phase="Succeeded")

    cluster.break_machine(refused)
    edit_repair(lab, await_repair(cluster, refused, reason="AwaitingApproval"), cancelled=True)
    assert "was cancelled" in await_hold(cluster, refused, "Paused")
    edit_policy(lab, cluster, remediation={"mode": "Automatic"})
    stays(lambda: cluster.deleted == [victim] and len(repairs(cluster, refused)) == 1)
    request(lab, cluster, refused)
    await_repair(cluster, refused, phase="Succeeded")


def test_dry_run_records_beside_another_checker_until_a_real_repair_supersedes_it(lab):
    cluster, kube = lab.cluster(), lab.management.kube
    victim, *_ = names = cluster.add_workers(3)
    checks = Resource(cluster.provider.api_version, "machinehealthchecks")
    cluster.provider.create(checks, "MachineHealthCheck", {"name": "theirs"}, {"clusterName": "c1", "selector": {}})
    cluster.set_condition(victim, HEALTH, "True", "HealthCheckSucceeded")
    before = [cluster.machine(name) for name in names]
    policy(cluster)
    lab.service("run")
    assert "MachineHealthCheck theirs" in await_policy(lab, cluster, "Contested", "AnotherChecker")
    cluster.break_machine(victim)
    wait_for(
        "the record",
        lambda: "would have run Delete at" in await_repair(cluster, victim, reason="DryRun")["status"]["message"],
    )
    wait_for("the listing", lambda: [m["state"] for m in policy_status(lab, cluster)["unhealthy"]] == ["Failed"])
    stays(lambda: [cluster.machine(name) for name in names] == before)

    remove(kube, checks.path(cluster.namespace, "theirs"))
    await_repair(cluster, victim, phase="Succeeded")
    assert sorted(r["status"]["reason"] for r in repairs(cluster)) == ["Replaced", "Superseded"]


def test_overlapping_policies_show_the_worst_and_all_their_limits_apply(lab):
    cluster = lab.cluster()
    victim, *_ = cluster.add_workers(3)
    policy(cluster, "hasty", mode="Observe")
    policy(cluster, "patient", timeout="1h", maxUnhealthy=0)
    lab.service("run")
    cluster.break_machine(victim)
    await_verdict(cluster, [victim], "False")
    stays(lambda: not repairs(cluster))
    policy(cluster, "first")
    policy(cluster, "second")
    assert "policy patient allows 0" in await_hold(cluster, victim, "TooManyUnhealthy")
    edit_policy(lab, cluster, "patient", remediation={"maxUnhealthy": 1})
    await_repair(cluster, victim, phase="Succeeded")
    assert len(repairs(cluster)) == 1


def test_every_form_of_pause_holds_and_a_recovery_cancels(lab):
    cluster, kube = lab.cluster(), lab.management.kube
    victim, *_ = cluster.add_workers(3)
    api, namespace = cluster.provider, cluster.namespace
    machine, node, owner = api.path(victim), NODES.path("", victim), api.sets.path(namespace, "c1-workers")
    deployment = api.create(Resource(api.api_version, "machinedeployments"), "MachineDeployment", {"name": "md"}, {})
    parent = {"apiVersion": api.api_version, "kind": "MachineDeployment", "name": "md", "controller": True}
    kube.patch(owner, {"metadata": {"ownerReferences": [parent | {"uid": deployment["metadata"]["uid"]}]}})

    def note(server, path, key, value=""):
        return lambda on: annotate(server, path, key, value if on else None)

    def field(path):
        return lambda on: kube.patch(path, {"spec": {"paused": on}})

    def hold_all(on):
        if on:
            return kube.create(CONFIG_MAPS.path("nodemend-system"), {"metadata": {"name": "nodemend-hold"}})
        return remove(kube, CONFIG_MAPS.path("nodemend-system", "nodemend-hold"))

    paused, later = "cluster.x-k8s.io/paused", stamp(time.time() + 3600)
    forms = [
        ("hold --all", hold_all),
        ("policy workers is paused", field(POLICIES.path(namespace, "workers"))),
        ("Cluster c1 is paused", field(api.clusters.path(namespace, "c1"))),
        ("MachineSet c1-workers is paused", note(kube, owner, paused)),
        (
            "MachineDeployment md is paused",
            field(f"/apis/{api.api_version}/namespaces/{namespace}/machinedeployments/md"),
        ),
        ("the Machine is paused", note(kube, machine, paused)),
        ("skip-remediation", note(kube, machine, "cluster.x-k8s.io/skip-remediation")),
        ("updated in place", note(kube, machine, "in-place-updates.internal.cluster.x-k8s.io/update-in-progress")),
        ("not an RFC 3339 time", note(kube, machine, "nodemend.dev/hold-until", "tomorrow")),
        (f"held until {later}", note(lab.workload.kube, node, "nodemend.dev/hold-until", later)),
    ]
    policy(cluster)
    for _, switch in forms:
        switch(True)
    lab.service("run")
    cluster.break_machine(victim)
    for words, switch in forms:  # in the order in which they are reported, so each in turn is the cause
        wait_for(words, lambda words=words: words in await_hold(cluster, victim, "Paused"), 60)
        if switch is not forms[-1][1]:
            switch(False)

    cluster.heal(victim)
    assert await_repair(cluster, victim, phase="Cancelled")["status"]["reason"] == "Recovered"
    wait_for("the hold goes", lambda: verdict(cluster, victim) == "True" and not cluster.condition(victim, HOLD))
    until = stamp(time.time() + 5)
    annotate(lab.workload.kube, node, "nodemend.dev/hold-until", until)
    cluster.break_machine(victim)
    assert epoch(await_repair(cluster, victim, phase="Succeeded")["status"]["startedAt"]) >= epoch(until)


def test_surfaced_conditions_count_for_nothing_and_go_with_their_policy(lab):
    cluster, kind = lab.cluster(), "FrequentKubeletRestart"
    noisy, leaving, _ = names = cluster.add_workers(3)
    policy(cluster, mode="DryRun", spec={"surfaceNodeConditions": [kind]})
    service = lab.service("run")
    wait_for("Unknown while unreported", lambda: cluster.condition(noisy, kind).get("status") == "Unknown", 60)
    cluster.report(noisy, "True", kind, "Restarts", "5 in 20m")
    wait_for("the mirror", lambda: cluster.condition(noisy, kind).get("message") == "5 in 20m")
    assert cluster.condition(noisy, kind)["reason"] == "Restarts" and not verdict(cluster, noisy)
    edit_policy(lab, cluster, remediation={"mode": "Automatic"})
    await_verdict(cluster, names)

    def bare(name):
        return not cluster.condition(name, kind) and not verdict(cluster, name)

    lab.management.kube.patch(cluster.provider.path(leaving), {"metadata": {"labels": {"pool": "other"}}})
    wait_for("a machine that left is bare", lambda: bare(leaving))
    service.terminate(40)
    lab.redis.flush()
    remove(lab.management.kube, POLICIES.path(cluster.namespace, "workers"))
    lab.service("run")
    wait_for("all are bare", lambda: all(map(bare, names)), 60)
    assert cluster.condition(noisy, "InfrastructureReady") and not cluster.deleted


def test_a_quiet_fleet_and_a_restart_cause_no_write_and_each_event_comes_once(lab):
    cluster, kube = lab.cluster(), lab.management.kube
    held, *_ = names = cluster.add_workers(3, owned=False)
    policy(cluster)
    service = lab.service("run")
    await_verdict(cluster, names)
    cluster.break_machine(held)
    await_repair(cluster, held, reason="NoOwner")
    wait_for("the listing", lambda: [m.get("hold") for m in policy_status(lab, cluster)["unhealthy"]] == ["NoOwner"])

    def events():
        listed = kube.items(EVENTS.path(cluster.namespace))
        return Counter(event["reason"] for event in listed if event["involvedObject"]["name"] == held)

    def written():
        """A starved machine can freeze a policy for real, so its conditions are left out."""
        status = policy_status(lab, cluster)
        machines = [cluster.machine(name)["metadata"]["resourceVersion"] for name in names[1:]]
        return machines, cluster.condition(held, HEALTH), status["unhealthy"][0]["rule"], events()["MachineFailed"]

    wait_for("the events", lambda: events().keys() >= {"MachineUnknown", "MachineFailed", "NoOwner"})
    before, version = written(), kube.get(POLICIES.path(cluster.namespace, "workers"))["metadata"]["resourceVersion"]
    for round_ in range(5):
        for name in names:
            cluster.heartbeat(name)
            cluster.report(name, "False", "MemoryPressure", message=f"{round_} GB free")
            annotate(lab.workload.kube, NODES.path("", name), "example.com/note", str(round_))
    stays(lambda: written() == before, 3)
    if "reason='Frozen'" not in service.log():
        assert kube.get(POLICIES.path(cluster.namespace, "workers"))["metadata"]["resourceVersion"] == version
        assert events() == {"MachineUnknown": 1, "MachineFailed": 1, "NoOwner": 1}

    service.terminate(40)
    successor = lab.service("run")
    wait_for("it leads", lambda: "this watcher leads" in successor.log(), 60)
    stays(lambda: written() == before, 4)
