"""Both versions of Cluster API, found by discovery."""

import pytest

from machines.policy import HAND_OVER, HEALTH
from nodemend.lab import Lab, wait_for
from tests.conftest import UPSTREAM, used
from tests.control_plane import support as cp
from tests.support import policy, steps


@pytest.fixture
def own_lab(crds, version):
    folders = [UPSTREAM / "crds" / crds] if crds else []
    if not all(folder.is_dir() for folder in folders):
        pytest.skip(f"the CRDs of {crds} are not here")
    with Lab(folders, version) as lab:
        yield from used(lab)


@pytest.mark.parametrize(
    ("crds", "version"),
    [
        (None, "v1beta1"),
        pytest.param("cluster-api-v1.6.3", "v1beta1", marks=pytest.mark.slow),
        pytest.param("cluster-api-v1.14.0", "v1beta2", marks=pytest.mark.slow),
    ],
)
def test_owners_read_our_conditions_and_we_read_their_limits_and_hooks(own_lab, crds, version):
    lab, hook = own_lab, crds != "cluster-api-v1.6.3"
    lab.service("run")
    cluster, (victim, *_) = cp.control_plane(lab, hook=hook)
    worker, *_ = cluster.add_workers(3)
    assert cluster.machine(victim)["apiVersion"] == f"cluster.x-k8s.io/{version}"

    def limit(max_retry, period):
        legacy = {"remediationStrategy": {"maxRetry": max_retry, "retryPeriod": f"{period}s"}}
        newer = {"remediation": {"maxRetry": max_retry, "retryPeriodSeconds": period}}
        lab.management.kube.patch(cluster.kcp.path, {"spec": legacy if version == "v1beta1" else newer})

    limit(0, 0)
    cp.made_by_repair(lab, cluster, victim, retry_count=0)
    cluster.owners_remediate = False
    cp.policy(cluster, direct=False)
    policy(cluster, actions=[{"type": "Owner"}])
    for name in (victim, worker):
        cluster.break_machine(name)

    def ordered():
        listed = {c["type"]: c["status"] for c in cluster.machine(worker)["status"]["conditions"]}
        return listed.items() >= {HEALTH: "False", HAND_OVER: "False", "InfrastructureReady": "True"}.items()

    wait_for("the order is in status.conditions", ordered, cp.PATIENCE)
    cluster.owners_remediate = True
    assert steps(cp.await_replaced(cluster, worker)) == ["hand_over"]

    cp.await_hold(cluster, victim, "MaxRetry", "maxRetry is 0")
    limit(3, 3000)
    cp.await_hold(cluster, victim, "RetryPeriod", "50m")
    limit(3, 0)
    assert ("add_hook" if hook else "remove_member") in steps(cp.await_replaced(cluster, victim))
    assert cp.inherited(cluster, victim)["retryCount"] == 1
    assert victim not in cp.members(cluster)
