"""What a worker's owner can do, wants and says."""

import pytest

from machines.policy import HAND_OVER, HEALTH
from nodemend.lab import Lab, wait_for
from tests.conftest import used
from tests.support import (
    UNLIMITED,
    await_hold,
    await_repair,
    await_verdict,
    deprecated,
    edit_policy,
    policy,
    repairs,
    stays,
)
from tests.targets.site import GARDENER_IF_SLOW, RESTART, WITH_MACHINES

OWNER = {"type": "Owner"}
THEIRS = {"type": "Ready", "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z"}


@pytest.mark.parametrize("site", GARDENER_IF_SLOW, indirect=True)
def test_a_pool_that_got_no_replacement_loses_no_second_machine(site):
    cluster = site.cluster
    names = first, second, *_ = cluster.add_workers(5)
    (elsewhere,) = cluster.add_workers(1, "other")
    site.policy(site.replace | {"timeout": "4s"}, pool=None, **UNLIMITED)
    site.start()
    site.watch([*names, elsewhere])

    cluster.owners_replace = False
    cluster.break_machine(first, "False")
    await_repair(cluster, first, phase="Failed", reason="NoReplacement")
    for name in (second, elsewhere):
        cluster.break_machine(name, "False")
    assert "c1-workers" in await_hold(cluster, second, "NoOwner")
    wait_for("another owner's machine is deleted", lambda: elsewhere in cluster.deleted)
    assert second not in cluster.deleted

    cluster.owners_replace = True
    wait_for("the second is replaced too", lambda: second in cluster.replacements, 60)


@pytest.mark.parametrize("site", WITH_MACHINES, indirect=True)
def test_a_repair_ends_when_the_owner_has_as_many_machines_as_it_wants(site):
    cluster = site.cluster
    names = surplus, second, *_ = cluster.add_workers(6)
    site.policy(maxInFlight=1)
    site.start()
    site.watch(names)

    cluster.owners_replace = False
    cluster.break_machine(surplus, "False")
    await_repair(cluster, surplus, reason="WaitingForReplacement")
    cluster.break_machine(second, "False")
    await_hold(cluster, second, "MaxInFlight")
    cluster.scale_down(surplus)
    cluster.owners_replace = True
    await_repair(cluster, surplus, phase="Succeeded", reason="ReplacementNotNeeded")
    assert site.replaced(second, retryCount=0) == cluster.replacements[second]


def test_no_machine_is_deleted_while_its_set_would_fail_its_preflight_checks(lab, open_site):
    site = open_site("ClusterAPI")
    cluster, kube = site.cluster, lab.management.kube
    cluster.add_control_plane(1, external_etcd=True, version="v1.34.3")
    names = victim, *_ = cluster.add_workers(3)

    def run_pool_at(version):
        config = {"apiGroup": "bootstrap.cluster.x-k8s.io", "kind": "KubeadmConfigTemplate", "name": "workers"}
        template = {"spec": {"version": version, "bootstrap": {"configRef": config}}}
        kube.patch(cluster.provider.sets.path(cluster.namespace, "c1-workers"), {"spec": {"template": template}})

    def await_refusal(words):
        wait_for(f"the hold names {words}", lambda: words in await_hold(cluster, victim, "NoOwner"))

    run_pool_at("v1.34.3")
    kube.patch(cluster.kcp.path, {"spec": {"version": "v1.35.0"}})
    site.policy()
    site.start()
    site.watch(names)
    cluster.break_machine(victim)
    await_refusal("upgrad")

    cluster.kcp.write_status()  # the control plane's upgrade is done, and the pool's has not begun
    await_refusal("1.34")
    stays(lambda: not cluster.deleted)
    run_pool_at("v1.35.0")
    site.replaced(victim)


def test_a_machine_of_a_machine_pool_is_deleted_but_never_handed_over(open_site):
    site = open_site("ClusterAPI")
    cluster = site.cluster
    names = victim, _ = cluster.add_workers(2, owner_kind="MachinePool")
    (handed,) = cluster.add_workers(1, "handed", owner_kind="MachinePool")
    site.policy(maxRetry=0)
    site.policy(OWNER, name="handed", pool="handed")
    site.start()
    site.watch([*names, handed])

    for name in (victim, handed):
        cluster.break_machine(name, "False")
    new = site.replaced(victim)
    cluster.break_machine(new, "False")
    await_hold(cluster, new, "MaxRetry")
    assert "MachinePool" in await_hold(cluster, handed, "NoOwner")  # a MachinePool has no remediation of its own
    assert not cluster.condition(handed, HAND_OVER)


def test_an_owners_refusal_is_shown_and_taken_for_the_rungs_failure(open_site):
    site = open_site("ClusterAPI")
    cluster = site.cluster
    names = deferred, refused = cluster.add_workers(2)
    cluster.owners_remediate = False
    site.policy(OWNER, RESTART, **UNLIMITED)
    site.start()
    site.watch(names)
    for name in names:
        cluster.break_machine(name, "False")
    for name in names:
        wait_for("it is handed over", lambda name=name: cluster.condition(name, HAND_OVER), 60)

    cluster.set_condition(deferred, HAND_OVER, "False", "RemediationDeferred", "Waiting for other Machines")
    cluster.set_condition(refused, HAND_OVER, "False", "CannotBeRemediated", "it is pending removal in a rollout")
    repair = await_repair(cluster, refused, phase="Succeeded", reason="Healed", rung=1)
    assert "pending removal in a rollout" in repair["status"]["rungFailure"]
    assert not cluster.condition(refused, HAND_OVER)
    wait_for("the delay is explained", lambda: "other Machines" in repairs(cluster, deferred)[0]["status"]["message"])
    assert (repairs(cluster, deferred)[0]["status"]["rung"], site.effects(deferred)) == (0, [])


def test_an_owner_that_reads_the_deprecated_conditions_gets_the_order_and_its_withdrawal(lab, open_site):
    site = open_site("ClusterAPI")
    cluster = site.cluster
    names = victim, *_ = cluster.add_workers(3)
    status = {"deprecated": {"v1beta1": {"conditions": [THEIRS]}}}
    lab.management.kube.patch(cluster.provider.path(victim, "status"), {"status": status})
    cluster.owners_remediate = False
    site.policy(OWNER)
    site.start()
    site.watch(names)

    def await_deprecated(ours):
        def found():
            return {kind: condition["status"] for kind, condition in deprecated(cluster, victim).items()}

        wait_for(f"the deprecated list has {ours}", lambda: found() == {"Ready": "True"} | ours)

    cluster.break_machine(victim)
    await_deprecated({HEALTH: "False", HAND_OVER: "False"})
    edit_policy(lab, cluster, paused=True)
    await_deprecated({})
    edit_policy(lab, cluster, paused=False)
    await_deprecated({HEALTH: "False", HAND_OVER: "False"})

    # Such an owner also answers in that list alone.
    def refuse(machine):
        (order,) = (c for c in machine["status"]["deprecated"]["v1beta1"]["conditions"] if c["type"] == HAND_OVER)
        order.update(reason="RemediationFailed", message="it has too few replicas")

    cluster.provider.edit_status(victim, refuse)
    assert "too few replicas" in await_repair(cluster, victim, phase="Failed")["status"]["message"]
    await_deprecated({})


@pytest.fixture
def v1beta1_lab():
    with Lab(capi_version="v1beta1") as lab:
        yield from used(lab)


@pytest.mark.slow
def test_a_machine_that_its_provider_gave_up_on_fails_at_once(v1beta1_lab):
    lab, cluster = v1beta1_lab, v1beta1_lab.cluster()
    names = cluster.add_workers(4)
    (stillborn,) = cluster.add_workers(1, joins=False)
    policy(cluster, startup="0s", mode="Approve")
    lab.service("run")
    await_verdict(cluster, names, seconds=90)

    failure = {"phase": "Failed", "failureReason": "CreateError", "failureMessage": "the instance was terminated"}
    lab.management.kube.patch(cluster.provider.path(stillborn, "status"), {"status": failure})
    await_verdict(cluster, [stillborn], "False")
    verdict = cluster.condition(stillborn, HEALTH)
    assert verdict["reason"] == "UnhealthyMachine" and "CreateError" in verdict["message"]
    edit_policy(lab, cluster, remediation={"mode": "Automatic"})
    await_repair(cluster, stillborn, phase="Succeeded", reason="Replaced")
