"""What the commands say where nodemend cannot go on by itself, and whether the way out that they name works."""

from contextlib import closing

from clusters.kube import NODES, REMEDIATIONS
from clusters.objects import HOLD_UNTIL, annotations
from nodemend.lab import wait_for
from tests.support import (
    DISK_PRESSURE,
    await_policy,
    await_repair,
    await_verdict,
    edit_policy,
    newer_release,
    point_at,
    policy,
    request,
    states,
)
from tests.targets.site import RESTART, Site


def test_a_namesake_and_a_wrong_cluster_are_explained(lab, nodemend):
    cluster = lab.cluster()
    (leader,) = cluster.add_control_plane(1, external_etcd=True)
    doubtful, *workers = cluster.add_workers(3)
    cluster.delete_node(doubtful)
    cluster.register(doubtful, "lab://another-host")
    lab.workload.kube.patch(
        NODES.path("", doubtful), {"metadata": {"annotations": {HOLD_UNTIL: "2999-01-01T00:00:00Z"}}}
    )
    policy(cluster, pool=None)
    lab.service("run")
    n = f"-n {cluster.namespace}"
    await_verdict(cluster, [leader, *workers], seconds=90)
    wait_for("it is listed", lambda: states(lab, cluster) == {doubtful: "Unknown"})

    assert "lab://another-host" in nodemend(f"status {n}").out
    why = nodemend(f"explain {doubtful} {n}").words
    assert "delete the Node of the other host" in why and "frozen" not in why
    assert "had no hold" in nodemend(f"resume {doubtful} {n}").out
    assert HOLD_UNTIL in annotations(cluster.node(doubtful))

    point_at(lab, cluster, lab.management)
    await_policy(lab, cluster, "Frozen", "WrongCluster")
    assert "WrongCluster" in nodemend(f"status {n}").out
    report = nodemend(f"explain {workers[0]} {n} -o json").data
    assert "WrongCluster" in report["policies"][0]["troubles"]
    assert nodemend(f"remediate {leader} {n} --dry-run").fails(3, "Frozen holds it", "WrongCluster")
    assert "delete_machine irreversible" in nodemend(f"remediate {workers[0]} {n} --dry-run").words


def test_a_blocked_drain_names_its_pod_and_can_be_cancelled_or_told_to_proceed(lab, nodemend, tmp_path):
    with closing(Site(lab, tmp_path, "Node")) as site:
        cluster, action = site.cluster, RESTART | {"drainTimeout": "1s"}
        names = spared, restarted = cluster.add_workers(2)
        cluster.budget("db-budget", {"app": "db"})
        site.on_restart = lambda _: None
        site.policy(action, checks=DISK_PRESSURE, maxUnhealthy=2, maxInFlight=2)
        site.start()
        n = f"-n {cluster.namespace}"
        site.watch(names)
        for name in names:
            cluster.add_pod(name, f"db-{name}", {"app": "db"})
            cluster.report(name, "True", "DiskPressure")
        for name in names:
            await_repair(cluster, name, reason="DrainBlocked")

        assert f"default/db-{spared} is blocked" in nodemend(f"status {n}").words
        why = nodemend(f"explain {spared} {n}").words
        assert "onDrainTimeout: Proceed" in why and f"nodemend cancel {spared}" in why
        assert nodemend(f"cancel {spared} {n}").status == 0
        await_repair(cluster, spared, phase="Cancelled")
        edit_policy(lab, cluster, remediation={"actions": [action | {"onDrainTimeout": "Proceed"}]})
        repair = await_repair(cluster, restarted, reason="WaitingForEffect")
        assert not site.effects(spared)

        lab.management.kube.call("DELETE", REMEDIATIONS.path(cluster.namespace, repair["metadata"]["name"]))
        assert "Deleted it stays until nothing of it is left" in nodemend(f"explain {restarted} {n}").words
        assert nodemend(f"cancel {restarted} {n}").fails(3, "past an irreversible step")


def test_a_remediation_that_cannot_be_read_is_shown_as_such_and_left_alone(lab, nodemend):
    cluster = lab.cluster()
    victim, other, _ = cluster.add_workers(3)
    policy(cluster)
    repair, n = request(lab, cluster, victim), f"-n {cluster.namespace}"

    with newer_release(lab, repair, phase="Verifying", steps=[{"name": "power_off"}], replacement="none") as before:
        for line in ("status", "history", f"history {victim}", f"explain {victim}", f"resume {victim}"):
            assert "cannot read Remediation by-hand" in nodemend(f"{line} {n}").words, line
        report = nodemend(f"explain {victim} {n} -o json").data
        assert (report["repair"]["reason"], report["commands"]) == ("Unreadable", [])
        for line in (f"approve {victim} {n}", f"cancel {victim} {n}", f"remediate {victim} {n} -y", "cleanup -y"):
            assert nodemend(line).fails(3, "cannot read Remediation by-hand"), line
        assert nodemend(f"remediate {other} {n} --dry-run").status == 0
        assert cluster.remediations() == [before]
