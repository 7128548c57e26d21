"""Edit rights are not delete rights."""

from functools import partial

from clusters import kubeconfig
from clusters.kube import POLICIES, REMEDIATIONS, SECRETS, Resource
from clusters.ours import FINALIZER
from nodemend.lab import wait_for
from nodemend.lab.environment import NAMESPACE
from tests.deploy.chart import Kubelet, person, refusal
from tests.support import await_hold, await_repair, await_verdict, policy, stays

MACHINES = Resource("cluster.x-k8s.io/v1beta2", "machines")
EDIT = [
    {"apiGroups": ["nodemend.dev"], "resources": ["*"], "verbs": ["*"]},
    {"apiGroups": ["cluster.x-k8s.io"], "resources": ["machines"], "verbs": ["get", "list", "update", "patch"]},
]
WEBHOOK = {"actions": [{"type": "Webhook", "webhook": "power"}]}
TARGETS = {
    "clusterAPI": ("cluster.x-k8s.io", "machines", {"target": "ClusterAPI", "clusterName": "c1"}),
    "gardener": ("machine.sapcloud.io", "machines", {"target": "Gardener", "kubeconfigSecret": {"name": "k"}}),
    "remoteNodes": ("rights.nodemend.dev", "remotenodes", {"target": "Node", "kubeconfigSecret": {"name": "k"}}),
    "localNodes": ("", "nodes", {"target": "Node"}),
}
GONE = {"metadata": {"ownerReferences": [{"apiVersion": "v1", "kind": "ConfigMap", "name": "gone", "uid": "1"}]}}


def deleting(*targets):
    return [
        *EDIT,
        *({"apiGroups": [TARGETS[t][0]], "resources": [TARGETS[t][1]], "verbs": ["delete"]} for t in targets),
    ]


def a_policy(name, mode, target="clusterAPI", **spec):
    spec = TARGETS[target][2] | {"selector": {}, "remediation": {"mode": mode}} | spec
    return {"apiVersion": POLICIES.api_version, "kind": "HealthPolicy", "metadata": {"name": name}, "spec": spec}


def a_repair(name, machine="m", uid="1", **spec):
    spec = {"policy": "workers", "machine": {"name": machine, "uid": uid}, "manual": True} | spec
    return {"apiVersion": REMEDIATIONS.api_version, "kind": "Remediation", "metadata": {"name": name}, "spec": spec}


def remove(kube, path):
    return refusal(kube.call, "DELETE", path)


def test_only_those_who_may_delete_or_approve_cause_a_deletion(lab, guarded):
    guarded()
    cluster = lab.cluster()
    space, (healthy, failed, asked, *_) = cluster.namespace, cluster.add_workers(6)
    editor, owner = person(lab, "editor", space, EDIT), person(lab, "owner", space, deleting("clusterAPI"))
    viewer, approver = (person(lab, role, space, role=f"nodemend-{role}") for role in ("viewer", "approver"))
    policy(cluster, mode="Approve", maxInFlight="100%", maxUnhealthy="100%")
    Kubelet(lab).start_all()
    cluster.break_machine(failed)
    await_hold(cluster, failed, "AwaitingApproval", 120)
    waiting = REMEDIATIONS.path(space, await_repair(cluster, failed, phase="Waiting")["metadata"]["name"])
    workers, policies, repairs = POLICIES.path(space, "workers"), POLICIES.path(space), REMEDIATIONS.path(space)
    request = a_repair("by-hand", asked, cluster.machine(asked)["metadata"]["uid"])
    approval, automatic = {"spec": {"approved": True}}, {"spec": {"remediation": {"mode": "Automatic"}}}

    # What an editor may do deletes nothing, though a policy of theirs finds every healthy machine Failed.
    note = {"metadata": {"annotations": {"cluster.x-k8s.io/remediate-machine": ""}}}
    editor.patch(MACHINES.path(space, healthy), note)
    harsh = {"unhealthyNodeConditions": [{"type": "Ready", "status": "True", "timeout": "0s"}]}
    editor.create(policies, a_policy("harsh", "Observe", checks=harsh, freeze={"unfrozenGracePeriod": "0s"}))
    await_verdict(cluster, [healthy], "False", 120)
    for attempt in [
        (editor.create, policies, a_policy("mine", "Automatic")),
        (editor.create, policies, a_policy("mine", "Approve")),
        (editor.patch, POLICIES.path(space, "harsh"), automatic),
        (editor.patch, workers, automatic),
        (editor.patch, workers, {"spec": {"checks": harsh}}),
        (editor.create, repairs, request),
        (editor.create, repairs, a_repair("unasked", manual=False, approved=True)),
        (editor.patch, waiting, approval),
        (editor.patch, f"{waiting}/status", {"status": {"phase": "Running", "next": "delete_machine"}}),
        (owner.patch, f"{waiting}/status", {"status": {"cluster": {"namespace": "another"}}}),
    ]:
        assert "ValidatingAdmissionPolicy" in refusal(*attempt), attempt
    for kube in (viewer, approver):
        assert kube.items(policies) and kube.items(repairs) and kube.items(MACHINES.path(space))
        assert refusal(kube.create, repairs, request) and refusal(kube.patch, workers, automatic)
        assert refusal(kube.get, SECRETS.path(space, "c1-kubeconfig"))
        assert remove(kube, MACHINES.path(space, healthy)) and remove(kube, waiting)
    assert refusal(viewer.patch, waiting, approval)
    assert refusal(approver.patch, waiting, GONE)
    stays(lambda: not cluster.deleted, 3)
    assert [r["spec"]["machine"]["name"] for r in cluster.remediations()] == [failed]

    assert not remove(editor, POLICIES.path(space, "harsh"))
    approver.patch(waiting, approval)
    owner.create(repairs, request)
    wait_for("both are deleted", lambda: {failed, asked} == set(cluster.deleted), 120)


def the_watcher(lab):
    token = lab.management.token(NAMESPACE, "nodemend-watcher")
    return kubeconfig.from_secret(lab.management.kubeconfig_text(token=token).encode())


def test_changes_that_lift_a_hold_need_the_right_and_those_that_add_one_do_not(lab, guarded):
    guarded()
    editor, owner = person(lab, "editor", "default", EDIT), person(lab, "owner", "default", deleting("clusterAPI"))
    collector = person(lab, "collector", None, role="system:controller:generic-garbage-collector")
    sweeper = person(lab, "sweeper", None, role="system:controller:namespace-controller")
    watcher = the_watcher(lab)
    policies, repairs = POLICIES.path("default"), REMEDIATIONS.path("default")
    acting, repair = f"{policies}/acting", f"{repairs}/r"
    owner.create(policies, a_policy("acting", "Approve"))
    owner.create(repairs, a_repair("r"))

    for path, field in ((acting, "paused"), (repair, "cancelled")):
        editor.patch(path, {"metadata": {"labels": {"team": "a"}}, "spec": {field: True}})
        assert "right to delete machines.cluster" in refusal(editor.patch, path, {"spec": {field: False}})
        assert refusal(editor.patch, path, GONE) and remove(editor, path) and remove(editor, path.rpartition("/")[0])
        owner.patch(path, GONE | {"spec": {field: False}})
    for change in ({"remediation": {"mode": "DryRun"}}, {"paused": True, "surfaceNodeConditions": ["X"]}):
        assert refusal(editor.patch, acting, {"spec": change})
    owner.patch(acting, {"spec": {"etcd": {"secretName": "etcd"}}})
    assert refusal(editor.patch, acting, {"spec": {"etcd": {"secretName": None}}})
    assert "targets.gardener" in refusal(owner.create, policies, a_policy("off", "DryRun", "gardener"))

    assert refusal(watcher.create, repairs, a_repair("manual"))
    assert refusal(watcher.create, repairs, a_repair("approved", manual=False, approved=True))
    watcher.create(repairs, a_repair("own", manual=False))
    assert not remove(watcher, f"{repairs}/own")
    assert not remove(collector, acting) and not remove(sweeper, repairs)
    assert not owner.items(policies) and not owner.items(repairs)


def test_our_finalizer_is_dropped_only_by_the_watcher_or_by_those_who_may_delete(lab, guarded):
    guarded()
    editor, owner = person(lab, "editor", "default", EDIT), person(lab, "owner", "default", deleting("clusterAPI"))
    approver, watcher = person(lab, "approver", "default", role="nodemend-approver"), the_watcher(lab)
    repair = REMEDIATIONS.path("default", "r")
    owner.create(REMEDIATIONS.path("default"), a_repair("r", cancelled=True))

    def finalizers(kube, names):
        return refusal(kube.patch, repair, {"metadata": {"finalizers": names}})

    assert not finalizers(watcher, [FINALIZER])
    for change in ({"spec": {"approved": True}}, {"spec": {"cancelled": False}}, GONE):
        assert "ValidatingAdmissionPolicy" in refusal(watcher.patch, repair, change)
    assert not finalizers(editor, [FINALIZER, "example.com/backup"]) and not finalizers(editor, [FINALIZER])
    assert not finalizers(owner, None) and not finalizers(watcher, [FINALIZER])

    assert not remove(owner, repair)
    for kube in (editor, approver):
        assert all("to remove the finalizer" in finalizers(kube, names) for names in (None, []))
    assert not finalizers(watcher, None) and not owner.find(repair)


def test_each_target_has_its_own_right_and_a_remediation_needs_them_all(lab, guarded):
    guarded(targets=dict.fromkeys(TARGETS, True))
    policies = POLICIES.path(NAMESPACE)
    for target in TARGETS:
        only = person(lab, f"only-{target.lower()}", None, deleting(target))
        others = person(lab, f"but-{target.lower()}", None, deleting(*TARGETS.keys() - {target}))
        body = a_policy(target.lower(), "Automatic", target, remediation={"mode": "Automatic", **WEBHOOK})
        assert TARGETS[target][1] in refusal(others.create, policies, body)
        only.create(policies, body)
        assert refusal(others.create, REMEDIATIONS.path(NAMESPACE), a_repair("r"))
        # The cluster's own Nodes can be repaired from nodemend's namespace only.
        assert bool(refusal(others.create, REMEDIATIONS.path("default"), a_repair("r"))) == (target != "localNodes")
    assert "machines.cluster" in refusal(only.patch, f"{policies}/localnodes", {"spec": TARGETS["clusterAPI"][2]})
    person(lab, "all", None, deleting(*TARGETS)).create(REMEDIATIONS.path(NAMESPACE), a_repair("r"))


def test_the_node_label_of_a_gardener_machine_needs_the_right_to_delete_it(lab, guarded, install):
    guarded(targets={"gardener": True})
    cluster = lab.cluster(target="Gardener")
    (name,) = cluster.add_workers(1)
    space, path = cluster.namespace, cluster.provider.path(name)
    edit = {"apiGroups": ["machine.sapcloud.io"], "resources": ["machines", "machines/status"], "verbs": ["patch"]}
    editor = person(lab, "relabeller", space, [edit, *deleting("clusterAPI")])
    controller = person(lab, "controller", space, [edit, *deleting("gardener")])

    def labels(value):
        return {"metadata": {"labels": value}}

    def refused(value):
        trial = partial(editor.call, "PATCH", path, labels(value), {"dryRun": "All"}, form="merge")
        return "right to delete machines.machine.sapcloud.io" in refusal(trial)

    wait_for("the policy is in force", lambda: refused({"node": "another"}))
    assert refused({"node": None}) and refused({"node": ""}) and refused(None)
    editor.patch(path, labels({"team": "a"}))
    assert editor.patch(f"{path}/status", labels({"node": "another"}))["metadata"]["labels"]["node"] == name
    for removal in ({"node": None}, None):
        controller.patch(path, labels(removal))
        assert refused({"node": "another"})
        editor.patch(path, {"metadata": {"annotations": {"note": str(removal)}}})
        controller.patch(path, labels({"node": name}))

    install(targets={"gardener": False})
    wait_for("the policy goes with its target", lambda: not refused({"node": "another"}))
