"""Whatever happens to the Remediation, our hook comes off a deleting Machine only on a measurement."""

import math

import pytest

from clusters.kube import EVENTS, REMEDIATIONS, SECRETS
from nodemend.lab import wait_for
from nodemend.lab.objects import edit, erase
from tests.control_plane import support as cp
from tests.support import repairs, stays

CRD = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/remediations.nodemend.dev"


@pytest.fixture
def newer_crd(lab):
    """The API server takes any status, as it would that of a later release."""

    def put(schema):
        where = "/spec/versions/0/schema/openAPIV3Schema/properties/status"
        lab.management.kube.patch(CRD, [{"op": "replace", "path": where, "value": schema}], "json")

    ours = lab.management.kube.get(CRD)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"]
    put({"type": "object", "x-kubernetes-preserve-unknown-fields": True})
    yield
    put(ours)


class HeldDeletion:
    """A drained Machine whose member quorum needs. The lab's owner removes it as soon as our hook is gone."""

    def __init__(self, lab):
        self.lab, self.kube, self.service = lab, lab.management.kube, lab.service("run")
        self.cluster, (self.victim, self.dead, _) = cp.control_plane(lab, hook=True)
        self.cluster.drain_seconds = math.inf
        cp.policy(self.cluster)
        self.cluster.break_machine(self.victim)
        cp.await_step(self.cluster, self.victim, "release_hook", "being drained")
        self.cluster.etcd.kill(self.dead)
        self.cluster.drain_seconds = 0
        cp.await_step(self.cluster, self.victim, "release_hook", f"{self.dead} is down")
        (repair,) = repairs(self.cluster)
        self.uid = repair["metadata"]["uid"]
        self.path = REMEDIATIONS.path(self.cluster.namespace, repair["metadata"]["name"])

    def write_status(self, **fields):
        edit(self.kube, f"{self.path}/status", lambda repair: repair["status"].update(fields))

    def restart_service(self):
        """The new watcher has never seen the Remediation as it was before."""
        self.service.terminate(60)
        self.service = self.lab.service("run")
        wait_for("the new watcher leads", lambda: "this watcher leads" in self.service.log(), cp.PATIENCE)

    def stays_held(self, seconds=4):
        stays(lambda: cp.guarded(self.cluster, self.victim), seconds)

    def ends_once_quorum_allows(self):
        self.cluster.etcd.restart(self.dead)
        cp.await_gone(self.cluster, self.victim)
        assert self.victim not in cp.members(self.cluster)

    def remediation_exists(self):
        """By UID, since one that adopts the deletion takes the same name."""
        return any(repair["metadata"]["uid"] == self.uid for repair in repairs(self.cluster))

    def await_remediation_gone(self):
        wait_for("the Remediation is gone", lambda: not self.remediation_exists(), cp.PATIENCE)


def test_a_deleted_remediation_stays_until_it_has_released_our_hook(lab):
    held = HeldDeletion(lab)
    erase(held.kube, held.path)
    held.stays_held()
    assert held.remediation_exists()

    held.ends_once_quorum_allows()
    held.await_remediation_gone()


def test_an_unknown_status_field_is_kept_and_the_finalizer_goes_with_the_end_of_the_repair(lab, newer_crd):
    held = HeldDeletion(lab)
    held.write_status(fromALaterRelease={"kept": True})
    held.restart_service()
    held.stays_held()
    assert held.kube.get(held.path)["metadata"].get("finalizers")

    held.ends_once_quorum_allows()
    assert cp.await_replaced(held.cluster, held.victim)["status"]["fromALaterRelease"] == {"kept": True}
    wait_for("the finalizer is gone", lambda: not held.kube.get(held.path)["metadata"].get("finalizers"), cp.PATIENCE)


def test_a_status_that_cannot_be_read_releases_nothing(lab, newer_crd):
    held = HeldDeletion(lab)
    held.write_status(retryCount="many")
    held.restart_service()
    held.stays_held()
    assert held.kube.get(held.path)["metadata"].get("finalizers")

    held.write_status(retryCount=0)
    held.ends_once_quorum_allows()
    assert len(repairs(held.cluster)) == 1


@pytest.mark.parametrize("lost", ["Cluster", pytest.param("Secret", marks=pytest.mark.slow)])
def test_the_finalizer_goes_with_an_event_once_nothing_leads_to_the_cluster(lab, lost):
    held = HeldDeletion(lab)
    cluster = held.cluster
    erase(held.kube, held.path)
    stays(held.remediation_exists, 1)

    paths = {
        "Cluster": cluster.provider.clusters.path(cluster.namespace, cluster.name),
        "Secret": SECRETS.path(cluster.namespace, f"{cluster.name}-kubeconfig"),
    }
    erase(held.kube, paths[lost])
    held.await_remediation_gone()

    def told():
        events = held.kube.items(EVENTS.path(cluster.namespace))
        dropped = (e for e in events if (e["involvedObject"]["uid"], e["reason"]) == (held.uid, "FinalizerDropped"))
        return any(lost in event["message"] for event in dropped)

    wait_for("an Event says why", told, cp.PATIENCE)
    if lost == "Secret":  # the cluster lives on, and so does its need for the member
        held.stays_held()
