"""The KubeadmControlPlane's annotations and limits."""

import time

import pytest

from machines.values import epoch
from nodemend.lab import wait_for
from nodemend.lab.kubeadm import IN_PROGRESS, REMEDIATION_FOR
from tests.control_plane import support as cp
from tests.support import await_repair, repairs, request


def test_the_stricter_limits_win_and_a_retry_starts_by_itself_when_its_wait_ends(lab):
    lab.service("run")
    cluster, (victim, *_) = cp.control_plane(lab, external_etcd=True)
    cp.made_by_repair(lab, cluster, victim, retry_count=1, age=7200)
    limit(lab, cluster, maxRetry=1, minHealthyPeriodSeconds=86400)  # by the policy's own hour it would be no retry
    cp.policy(cluster, direct=False, maxRetry=5)
    cluster.break_machine(victim)
    cp.await_hold(cluster, victim, "MaxRetry", "maxRetry is 1")

    limit(lab, cluster, maxRetry=9, retryPeriodSeconds=86000)
    cp.await_hold(cluster, victim, "RetryPeriod", "forerunner")
    ends = int(time.time()) + 6
    cp.annotate(lab, cluster.provider.path(victim), {REMEDIATION_FOR: cp.mark("forerunner", 1, ends - 86000)})
    repair = cp.await_replaced(cluster, victim)
    assert epoch(repair["status"]["startedAt"]) >= ends
    assert repair["status"]["retryCount"] == cp.inherited(cluster, victim)["retryCount"] == 2

    # An edited annotation does not lower the count, and a manual repair resets it.
    successor = cluster.replacements[victim]
    cp.made_by_repair(lab, cluster, successor, retry_count=0)
    limit(lab, cluster, maxRetry=2, retryPeriodSeconds=0)
    cluster.break_machine(successor)
    cp.await_hold(cluster, successor, "MaxRetry", "3 repairs in a row")
    request(lab, cluster, successor, "cp")
    assert cp.inherited(cluster, successor)["retryCount"] == 0


def test_anothers_remediation_in_progress_holds_and_malformed_annotations_stop_nothing(lab):
    lab.service("run")
    cluster, (victim, *others) = cp.control_plane(lab, 4, external_etcd=True)
    garbage = ["{", '{"machine": "m", "timestamp": 5, "retryCount": "many"}', "[1]", "0"]
    for name, value in zip([victim, *others], garbage, strict=True):
        cp.annotate(lab, cluster.provider.path(name), {REMEDIATION_FOR: value})
    cp.annotate(lab, cluster.kcp.path, {IN_PROGRESS: cp.mark("theirs", 0, time.time() + 1)})
    cp.policy(cluster, direct=False)
    cluster.break_machine(victim)
    cp.await_hold(cluster, victim, "ControlPlaneBusy", "theirs is being replaced")

    cp.annotate(lab, cluster.kcp.path, {IN_PROGRESS: "not JSON"})
    cp.await_replaced(cluster, victim)
    assert cp.inherited(cluster, victim).items() >= {"machine": victim, "retryCount": 0}.items()
    assert len(repairs(cluster)) == 1


@pytest.mark.parametrize(
    "replicas",
    [pytest.param(3, id="an upgrade's last step"), pytest.param(4, id="scaled down", marks=pytest.mark.slow)],
)
def test_a_repair_that_needs_no_replacement_ends_and_holds_no_later_one(lab, replicas):
    lab.service("run")
    cluster, (surplus, later, *_) = cp.control_plane(lab, 4, replicas=replicas, hook=True)
    cp.never_replace(cluster, surplus)
    cp.policy(cluster)
    cluster.set_condition(surplus, "APIServerPodHealthy", "False")
    cluster.break_machine(surplus)
    cp.await_gone(cluster, surplus)
    lab.management.kube.patch(cluster.kcp.path, {"spec": {"replicas": 3}})
    cluster.kcp.write_status()

    await_repair(cluster, surplus, cp.PATIENCE, phase="Succeeded", reason="ReplacementNotNeeded")
    wait_for("the annotation is cleared", lambda: IN_PROGRESS not in cp.annotations(cluster.kcp.get()), cp.PATIENCE)

    cluster.break_machine(later)  # its member is healthy, so it would wait for a replacement that was due
    assert cp.inherited(cluster, later).items() >= {"machine": later, "retryCount": 0}.items()


def limit(lab, cluster, **limits):
    lab.management.kube.patch(cluster.kcp.path, {"spec": {"remediation": limits}})
