"""cleanup, and the pruning of old Remediations."""

import json

from clusters import capi, kubeconfig, nodes, objects
from clusters.kube import NODES, POLICIES, Resource
from clusters.objects import HOLD_UNTIL, annotations
from clusters.ours import FINALIZER
from clusters.target import condition_json, machine_path
from machines.policy import HAND_OVER, HEALTH, HOLD
from machines.snapshots import Condition, Earlier
from nodemend.lab import wait_for
from tests.support import await_hold, await_repair, await_verdict, deprecated, policy, repairs, stays

THEIR_HOOK = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/backup"
THEIR_TAINT = {"key": "gpu", "effect": "NoSchedule"}


def traces(raw):
    """Whatever names us, outside the server's own record of writers and the lab's labels."""
    text = json.dumps([annotations(raw), raw.get("spec"), raw.get("status")])
    return text.replace("lab.nodemend", "").count("nodemend")


def finalizers(cluster):
    return [name for repair in cluster.remediations() for name in repair["metadata"].get("finalizers", ())]


def theirs(kube, path, patch):
    kube.call("PATCH", path, patch, {"fieldManager": "someone"}, form="merge")


def control_plane(lab, cluster):
    path = Resource(f"controlplane.{capi.GROUP}/{lab.capi_version}", "kubeadmcontrolplanes").path(cluster.namespace)
    (raw,) = lab.management.kube.items(path)
    return raw, f"{path}/{raw['metadata']['name']}"


def test_cleanup_removes_all_that_is_ours_on_every_target_and_nothing_else(lab, nodemend):
    api, other = lab.cluster(), lab.cluster("other")
    garden, plain = lab.cluster("garden", "Gardener"), lab.cluster("plain", "Node")
    local = lab.cluster("local", "Node", local=True)
    handed, hooked, *_ = machines = api.add_workers(4, annotations={THEIR_HOOK: "x"})
    (foreign,) = other.add_workers(1)
    for cluster in (api, other):
        cluster.add_control_plane(1, external_etcd=True)
    shoot, metal, home = garden.add_workers(3, "shoot"), plain.add_workers(2, "metal"), local.add_workers(1, "home")
    api.owners_paused = other.owners_paused = True
    policy(api, actions=[{"type": "Owner"}], spec={"surfaceNodeConditions": ["KernelDeadlock"]})
    policy(garden, pool="shoot", mode="Approve")
    policy(plain, pool="metal", mode="Observe")
    policy(local, pool="home", mode="Observe")
    service = lab.service("run")
    for cluster, names in ((api, machines), (garden, shoot), (plain, metal), (local, home)):
        await_verdict(cluster, names, seconds=90)
        assert nodemend(f"hold {names[-1]} -n {cluster.namespace}").status == 0
    api.break_machine(handed)
    garden.break_machine(shoot[0])
    await_repair(api, handed, reason="WaitingForEffect")
    await_hold(garden, shoot[0], "AwaitingApproval")

    assert nodemend("cleanup --yes").fails(3, "holds the Lease")
    assert nodemend("cleanup --yes --nodemend-namespace default").fails(1, "nodemend-system")
    service.kill()  # so its Lease stays, and must be seen to expire

    # The marks of repairs that were cut short, made by the code that repairs use.
    management, workload = (kubeconfig.from_file(str(server.kubeconfig)) for server in (lab.management, lab.workload))
    capi.set_hook(management, capi.read_machine(api.machine(hooked)), present=True)
    capi.set_mark(management, capi.read_owner(control_plane(lab, api)[0]), Earlier("gone", 1e9, 0))
    theirs(workload, NODES.path("", metal[0]), {"spec": {"taints": [THEIR_TAINT]}})
    theirs(workload, NODES.path("", metal[1]), {"spec": {"unschedulable": True, "taints": [nodes.OUT_OF_SERVICE]}})
    for name in metal:
        nodes.cordon(workload, objects.node(plain.node(name)))
        nodes.taint(workload, objects.node(plain.node(name)))
    theirs(workload, NODES.path("", hooked), {"metadata": {"annotations": {HOLD_UNTIL: "2999-01-01T00:00:00Z"}}})
    api.set_condition(handed, HAND_OVER, "False", "RemediationDeferred", "the owner's own words")
    older = [*deprecated(api, handed).values(), condition_json(Condition("Ready", "True", "Theirs", "it is up"))]
    older = [entry | {"message": "the owner's own words"} if entry["type"] == HAND_OVER else entry for entry in older]
    theirs(
        management, api.provider.path(handed, "status"), {"status": {"deprecated": {"v1beta1": {"conditions": older}}}}
    )
    # Another checker's and another owner's marks, of the same names.
    listed = [condition_json(Condition(kind, "True", "Theirs")) for kind in (HEALTH, HOLD, HAND_OVER, "KernelDeadlock")]
    theirs(
        management,
        machine_path(capi.read_machine(other.machine(foreign)), "status"),
        {"status": {"conditions": listed}},
    )
    mark = json.dumps({"machine": "m", "timestamp": "2020-01-01T00:00:00Z", "retryCount": 0})
    theirs(management, control_plane(lab, other)[1], {"metadata": {"annotations": {capi.IN_PROGRESS: mark}}})
    untouched = other.machine(foreign)

    def everything():
        found = [*map(api.machine, machines), *map(garden.machine, shoot), *management.items(NODES.path())]
        return [*found, *workload.items(NODES.path())]

    before = sum(map(traces, everything()))
    plan = nodemend("cleanup --dry-run").out
    assert "KernelDeadlock, OwnerRemediated" in plan and capi.IN_PROGRESS in plan and plan.count(metal[0]) == 1
    assert sum(map(traces, everything())) == before > 15
    assert "deprecated conditions" in plan and "finalizer" in plan
    assert deprecated(api, handed).keys() == {HEALTH, HAND_OVER, "Ready"} and finalizers(api) == [FINALIZER]
    management.call("DELETE", POLICIES.path(api.namespace, "workers"))  # the history still names its cluster
    assert nodemend("cleanup --yes").status == 0

    assert not [raw["metadata"]["name"] for raw in everything() if traces(raw)]
    assert (list(deprecated(api, handed)), finalizers(api), finalizers(garden)) == (["Ready"], [], [])
    for name in machines:
        assert not api.condition(name, "KernelDeadlock") and not api.condition(name, HAND_OVER)
        assert THEIR_HOOK in annotations(api.machine(name))
    assert capi.IN_PROGRESS not in annotations(control_plane(lab, api)[0])
    assert annotations(control_plane(lab, other)[0])[capi.IN_PROGRESS] == mark
    assert other.machine(foreign) == untouched
    assert "unschedulable" not in plain.node(metal[0])["spec"]
    assert nodes.OUT_OF_SERVICE["key"] not in json.dumps(plain.node(metal[0])["spec"])
    assert THEIR_TAINT in plain.node(metal[0])["spec"]["taints"]
    assert plain.node(metal[1])["spec"]["unschedulable"]
    assert nodes.OUT_OF_SERVICE["key"] in json.dumps(plain.node(metal[1])["spec"])
    assert objects.node(plain.node(metal[0])).ready


def test_cleanup_refuses_past_an_irreversible_step_and_owns_up_to_what_it_cannot_reach(lab, nodemend):
    cluster, plain = lab.cluster(), lab.cluster("plain", "Node")
    victim, bystander, _ = names = cluster.add_workers(3)
    (node, *_) = metal = plain.add_workers(3, "metal")
    lab.workload.install_kind("example.com/v1", "Reboot")
    lab.workload.add_namespace(plain.namespace)
    templates = lab.workload.install_kind("example.com/v1", "RebootTemplate")
    template = {"apiVersion": "example.com/v1", "kind": "RebootTemplate"}
    lab.workload.kube.create(
        templates.path(plain.namespace), template | {"metadata": {"name": "t"}, "spec": {"template": {}}}
    )
    policy(cluster)
    policy(
        plain, pool="metal", actions=[{"type": "Template", "templateRef": template | {"name": "t"}, "timeout": "1s"}]
    )
    settings = lab.scope.write("settings.yaml", "templateKinds: [RebootTemplate.example.com]")
    service = lab.service("run", args=["--config", settings])
    await_verdict(cluster, names, seconds=90)
    await_verdict(plain, metal)
    cluster.owners_paused = True
    cluster.break_machine(victim)
    plain.break_machine(node)
    repair = await_repair(cluster, victim, reason="Deleting")["metadata"]["name"]
    await_repair(plain, node, reason="NoActionLeft")
    service.terminate()
    assert nodemend("cleanup --yes").fails(3, repair, "irreversible", "--force")
    assert cluster.condition(bystander, HEALTH)

    lab.management.kube.call("DELETE", f"/apis/nodemend.dev/v1alpha1/namespaces/{cluster.namespace}/remediations")
    assert nodemend("cleanup --yes").fails(3, repair, "irreversible")  # its finalizer keeps it
    assert nodemend("cleanup --force", answer="n\n").fails(1, "nothing was changed")
    assert cluster.condition(bystander, HEALTH)
    reboots = Resource("example.com/v1", "reboots").path(plain.namespace)
    assert lab.workload.kube.items(reboots)
    cluster.link.cut()
    ran = nodemend("cleanup --force", answer="y\n")
    assert ran.fails(1, "run it again") and f"cannot check the Nodes of {cluster.namespace}" in ran.err
    assert not cluster.condition(bystander, HEALTH) and not lab.workload.kube.items(reboots)
    assert finalizers(cluster) == [FINALIZER]
    cluster.link.restore()
    assert nodemend("cleanup --force --yes").status == 0
    assert not cluster.remediations() and not finalizers(plain)
    assert "Nothing of nodemend's is left" in nodemend("cleanup").out


def test_old_remediations_are_pruned_unless_a_retry_limit_needs_them(lab):
    lasting, relapsing = lab.cluster("lasting"), lab.cluster("relapsing")
    settings = lab.scope.write("settings.yaml", "historyRetention: 2s")
    lab.service("run", args=["--config", settings])
    victims = {}
    for cluster, period in ((relapsing, "1h"), (lasting, "0s")):
        victims[cluster], *_ = names = cluster.add_workers(4)
        policy(cluster, maxRetry=0, minHealthyPeriod=period)
        await_verdict(cluster, names, seconds=90)
    relapsing.break_machine(victims[relapsing])
    await_repair(relapsing, victims[relapsing], phase="Succeeded")
    lasting.break_machine(victims[lasting])
    wait_for("the later repair is done and pruned", lambda: lasting.deleted and not repairs(lasting), 90)

    stays(lambda: repairs(relapsing, victims[relapsing]))
    successor = relapsing.replacements[victims[relapsing]]
    relapsing.break_machine(successor)
    await_hold(relapsing, successor, "MaxRetry")


def test_cleanup_refuses_once_an_owner_has_acted_on_a_hand_over(lab, nodemend):
    cluster = lab.cluster()
    victim, *_ = names = cluster.add_workers(3)
    cluster.owners_paused = True
    policy(cluster, actions=[{"type": "Owner"}])
    service = lab.service("run")
    await_verdict(cluster, names, seconds=90)
    cluster.break_machine(victim)
    await_repair(cluster, victim, reason="WaitingForEffect")
    service.terminate()
    cluster.delete(victim)
    assert nodemend("cleanup --yes").fails(3, "irreversible")
