"""The contract of metal3's and medik8s's remediators. The tests play the remediator."""

import pytest

from clusters import remediators
from clusters.objects import annotations, deleting
from clusters.remediators import MADE_FOR, TIMED_OUT
from machines.policy import TemplateRef
from machines.values import epoch
from nodemend.lab import wait_for
from tests.support import await_policy, await_repair, repairs, stays, steps

METAL3 = ("infrastructure.cluster.x-k8s.io/v1beta1", "Metal3Remediation")
SELF_NODE = ("self-node-remediation.medik8s.io/v1alpha1", "SelfNodeRemediation")
FENCE_AGENTS = ("fence-agents-remediation.medik8s.io/v1alpha1", "FenceAgentsRemediation")
SPEC = {"strategy": {"type": "Reboot"}}


class Remediator:
    def __init__(self, server, namespace, api_version, kind):
        self.server, self.namespace, self.api_version, self.kind = server, namespace, api_version, kind
        self.allowed = [f"{kind}Template.{api_version.split('/')[0]}"]
        reference = {"apiVersion": api_version, "kind": f"{kind}Template", "name": "reboot"}
        self.action = {"type": "Template", "templateRef": reference}

    def install(self):
        self.server.add_namespace(self.namespace)
        self.objects = self.server.install_kind(self.api_version, self.kind)
        self.templates = self.server.install_kind(self.api_version, f"{self.kind}Template")
        return self

    def add_template(self, spec=None):
        spec = {"template": {"spec": SPEC}} if spec is None else spec
        self.create(self.templates, f"{self.kind}Template", "reboot", spec)

    def create(self, resource, kind, name, spec):
        body = {"apiVersion": self.api_version, "kind": kind, "metadata": {"name": name}, "spec": spec}
        return self.server.kube.create(resource.path(self.namespace), body)

    def find(self, name):
        return self.server.kube.find(self.objects.path(self.namespace, name))

    def all(self):
        return self.server.kube.items(self.objects.path(self.namespace))

    def take(self, name):
        """Wait for a request, and hold on to it as every remediator does."""
        found = wait_for(f"a {self.kind} for {name}", lambda: self.find(name), 90)
        self.patch(name, metadata={"finalizers": ["example.com/remediator"]})
        return found

    def patch(self, name, subresource="", **body):
        self.server.kube.patch(self.objects.path(self.namespace, name, subresource), body)

    def say(self, name, succeeded):
        conditions = [{"type": "Succeeded", "status": succeeded, "reason": "FenceAgent"}]
        self.patch(name, "status", status={"conditions": conditions})


def test_metal3_gets_an_object_that_its_machine_owns(lab, open_site):
    site = open_site("ClusterAPI")
    cluster = site.cluster
    names = healed, offline, slow = cluster.add_workers(3)
    metal3 = Remediator(lab.management, cluster.namespace, *METAL3).install()
    metal3.add_template()
    (hurried,) = cluster.add_workers(1, pool="hurried")
    site.policy(metal3.action, site.replace, maxUnhealthy=3, maxInFlight=3)
    site.policy(metal3.action | {"timeout": "2s"}, {"type": "Webhook", "webhook": "provider"}, name="h", pool="hurried")
    site.on_restart = lambda name: {"message": f"object left: {bool(metal3.find(name))}"}
    site.start(templateKinds=metal3.allowed)
    site.watch([*names, hurried])
    for name in (*names, hurried):
        cluster.break_machine(name, "False")

    made, machine = metal3.take(healed), cluster.machine(healed)
    owner = {"apiVersion": machine["apiVersion"], "kind": "Machine", "name": healed, "uid": machine["metadata"]["uid"]}
    assert (made["spec"], made["metadata"]["ownerReferences"]) == (SPEC, [owner])
    assert made["metadata"]["labels"] == {"cluster.x-k8s.io/cluster-name": cluster.name}
    assert annotations(made)["cluster.x-k8s.io/cloned-from-name"] == "reboot"
    cluster.delete_node(healed)  # metal3 does, once the power is off
    await_repair(cluster, healed, reason="WaitingForEffect")
    stays(lambda: not deleting(metal3.find(healed)) and not cluster.deleted)
    cluster.join(healed)
    await_repair(cluster, healed, phase="Succeeded", reason="Healed")
    wait_for("it is removed on recovery", lambda: deleting(metal3.find(healed)), 60)

    for name, phase in ((offline, "Failed"), (slow, "Deleting machine")):
        metal3.take(name)
        metal3.patch(name, "status", status={"phase": phase})
        site.replaced(name, rung=1)
        journal = str(repairs(cluster, name)[0]["status"]["steps"])
        assert f"its phase is {phase}" in journal
        # Its finalizer stays for good here, as with a dead host, and the next rung has not waited.
        assert deleting(metal3.find(name)) and "has not let go of it" in journal

    # It knows no timed-out mark, and would go on beside the next rung.
    wait_for("the next rung", lambda: "object left: False" in str(repairs(cluster, hurried)), 60)
    assert "has not let go of it" not in str(repairs(cluster, hurried))


def test_medik8s_gets_an_object_beside_the_node_with_no_machine_as_owner(lab, site):
    cluster = site.cluster
    names = healed, failing, *_ = cluster.add_workers(5)
    (slow,), (lost,) = (cluster.add_workers(1, pool=pool) for pool in ("slow", "lost"))
    namespace = cluster.namespace if cluster.target == "ClusterAPI" else "medik8s"
    medik8s = Remediator(lab.workload, namespace, *SELF_NODE).install()
    medik8s.add_template()
    medik8s.action["templateRef"] |= {"namespace": namespace} if namespace == "medik8s" else {}
    site.policy(medik8s.action, site.replace, maxInFlight=2)
    site.policy(medik8s.action | {"timeout": "2s"}, name="slow", pool="slow")
    site.policy(medik8s.action | {"effect": "Replace"}, name="lost", pool="lost")
    site.start(templateKinds=medik8s.allowed)
    site.watch([*names, slow, lost])
    for name in (healed, failing, slow, lost):
        cluster.break_machine(name, "False")

    made = medik8s.take(healed)
    assert (made["spec"], made["metadata"].get("ownerReferences")) == (SPEC, None)
    assert annotations(made)["remediation.medik8s.io/node-name"] == healed
    assert not cluster.node(healed)["spec"].get("unschedulable")
    medik8s.say(healed, "True")
    medik8s.take(failing)
    medik8s.say(failing, "Unknown")
    stays(lambda: [repairs(cluster, name)[0]["status"]["phase"] for name in (healed, failing)] == ["Running"] * 2, 3)
    cluster.reboot(healed)
    await_repair(cluster, healed, phase="Succeeded", reason="Healed")
    wait_for("it is removed on recovery", lambda: deleting(medik8s.find(healed)), 60)
    assert TIMED_OUT not in annotations(medik8s.find(healed))

    medik8s.say(failing, "False")
    site.replaced(failing, rung=1)
    wait_for("it is removed with its machine", lambda: deleting(medik8s.find(failing)), 60)
    assert TIMED_OUT in annotations(medik8s.find(failing))

    # Its rung is never given up. Without the mark, the remediator would keep an object whose Node is gone.
    medik8s.take(lost)
    await_repair(cluster, lost, reason="WaitingForEffect")
    if cluster.provider:
        lab.management.kube.call("DELETE", cluster.provider.path(lost))
    else:
        cluster.replace_node(lost, remove_old=True)
    wait_for("it is removed with its machine", lambda: deleting(medik8s.find(lost)), 90)
    assert TIMED_OUT in annotations(medik8s.find(lost))

    await_repair(cluster, slow, phase="Failed", reason="NoActionLeft")
    assert epoch(annotations(medik8s.find(slow))[TIMED_OUT]) and not deleting(medik8s.find(slow))
    cluster.heal(slow)
    wait_for("it is removed on a late recovery", lambda: not medik8s.find(slow), 60)


def test_an_object_that_its_remediator_keeps_after_the_node_went_blocks_no_later_repair(lab, open_site):
    """fence-agents-remediation keeps its finalizer while the Node is gone, and looks again only after a write."""
    site = open_site("Node")
    cluster = site.cluster
    names = victim, *_ = cluster.add_workers(3)
    agents = Remediator(lab.workload, cluster.namespace, *FENCE_AGENTS).install()
    agents.add_template()
    site.policy(agents.action | {"effect": "Replace"})
    site.start(templateKinds=agents.allowed)
    site.watch(names)

    cluster.break_machine(victim)
    first = agents.take(victim)
    await_repair(cluster, victim, reason="WaitingForEffect")
    cluster.replace_node(victim, same_name=True)
    wait_for("the repair is tidied up", lambda: "restore" in steps(repairs(cluster, victim)[0]), 60)
    stuck = agents.find(victim)
    assert deleting(stuck)

    def made_anew():
        if agents.find(victim) not in (None, stuck) and deleting(agents.find(victim)):
            agents.patch(victim, metadata={"finalizers": None})
        return {made["metadata"]["uid"] for made in agents.all()} - {first["metadata"]["uid"]}

    site.watch([victim])
    cluster.break_machine(victim)
    wait_for("the next repair has an object", made_anew, 60)


@pytest.mark.parametrize("target", ["Node", pytest.param("Gardener", marks=pytest.mark.slow)])
def test_a_template_that_cannot_be_used_says_why_and_never_escalates(lab, open_site, target):
    site = open_site(target)
    cluster = site.cluster
    names = victim, _ = cluster.add_workers(2)
    medik8s = Remediator(lab.workload, cluster.namespace, *SELF_NODE)
    site.policy(medik8s.action, site.replace)
    site.policy(Remediator(lab.workload, "", *METAL3).action, name="forbidden")
    site.start(templateKinds=medik8s.allowed)
    site.watch(names)
    assert "not among the templateKinds" in await_policy(lab, cluster, "Valid", "Invalid", "forbidden")

    def await_trouble(words):
        wait_for(words, lambda: words in await_repair(cluster, victim, reason="TemplateError")["status"]["message"], 90)

    cluster.break_machine(victim)
    await_trouble("has no kind SelfNodeRemediationTemplate; install its remediator")
    medik8s.install()
    await_trouble("reboot does not exist")
    medik8s.add_template({})
    await_trouble("has no spec.template")
    theirs = medik8s.create(medik8s.objects, medik8s.kind, victim, {})
    lab.workload.kube.patch(medik8s.templates.path(cluster.namespace, "reboot"), {"spec": {"template": {"spec": SPEC}}})
    await_trouble("is not nodemend's")
    assert medik8s.find(victim) == theirs

    lab.workload.kube.delete(medik8s.objects.path(cluster.namespace, victim), theirs["metadata"]["uid"])
    made, (repair,) = medik8s.take(victim), cluster.remediations()
    assert annotations(made)[MADE_FOR] == f"{repair['metadata']['uid']}-0"
    assert not (site.requests or cluster.deleted)


def test_an_object_is_made_once_for_a_rung_and_anew_for_the_next(lab):
    medik8s = Remediator(lab.workload, "medik8s", *SELF_NODE).install()
    medik8s.add_template()
    reference = TemplateRef.model_validate(medik8s.action["templateRef"])
    first, second = (remediators.Remediator(lab.workload.kube, reference, "medik8s", "n", f"id-{i}") for i in (0, 1))

    first.create(first.prepare({}, 0))
    made = medik8s.find("n")
    assert first.prepare({}, 0) is None and medik8s.find("n") == made
    second.create(second.prepare({}, 0))
    first.remove()
    assert annotations(medik8s.find("n"))[MADE_FOR] == "id-1"
