"""nodemend's own objects in the management cluster."""

import hashlib

from clusters import objects
from clusters.errors import ClusterError
from clusters.kube import CONFIG_MAPS, POLICIES, REMEDIATIONS, Kind, Kube
from clusters.target import Source
from machines import slots
from machines.policy import ClusterRef, PolicyStatus
from machines.remediation import Remediation, RemediationSpec, RemediationStatus
from machines.snapshots import ConfigMap, Policy
from machines.values import API_VERSION, GROUP, Json

HOLD_ALL = "nodemend-hold"
FINALIZER = f"{GROUP}/repair"

_VERSIONS = (API_VERSION.split("/")[1],)
POLICY_SOURCE = Source("policies", Kind(GROUP, POLICIES.plural, _VERSIONS), objects.policy)
REMEDIATION_SOURCE = Source("remediations", Kind(GROUP, REMEDIATIONS.plural, _VERSIONS), objects.remediation)
NOTE_SOURCE = Source("notes", Kind("", CONFIG_MAPS.plural, ("v1",)), objects.config_map)


def hold_all(note: ConfigMap | None) -> str:
    """Why every repair is held; empty if it is not."""
    if not note:
        return ""
    return "`nodemend hold --all` holds every repair" + (f": {note.data['reason']}" if note.data.get("reason") else "")


def slots_name(cluster: ClusterRef) -> str:
    return f"nodemend-slots-{hashlib.sha256(str(cluster).encode()).hexdigest()[:16]}"


def read_note(kube: Kube, namespace: str, name: str) -> ConfigMap | None:
    raw = kube.find(CONFIG_MAPS.path(namespace, name))
    return objects.config_map(raw) if raw else None


def swap_slots(kube: Kube, namespace: str, cluster: ClusterRef, seen: ConfigMap | None, new: slots.Slots) -> ConfigMap:
    """Compare and swap: it fails unless the slots are still as `seen`."""
    meta = {"name": slots_name(cluster), "labels": {"app.kubernetes.io/managed-by": "nodemend"}}
    body: Json = {"metadata": meta, "data": slots.encode(new) | {"cluster": str(cluster)}}
    if not seen:
        return objects.config_map(kube.create(CONFIG_MAPS.path(namespace), body))
    meta["resourceVersion"] = seen.version
    return objects.config_map(kube.replace(CONFIG_MAPS.path(namespace, seen.name), body))


def _remediation_json(meta: Json, spec: RemediationSpec) -> Json:
    return {"apiVersion": API_VERSION, "kind": "Remediation", "metadata": meta, "spec": spec.wire()}


def create_remediation(kube: Kube, namespace: str, meta: Json, spec: RemediationSpec) -> Remediation:
    return objects.remediation(kube.create(REMEDIATIONS.path(namespace), _remediation_json(meta, spec)))


def read_remediation(kube: Kube, namespace: str, name: str) -> Remediation | None:
    raw = kube.find(REMEDIATIONS.path(namespace, name))
    return objects.remediation(raw) if raw else None


def write_journal(kube: Kube, seen: Remediation, status: RemediationStatus) -> Remediation:
    """Compare and swap: it fails unless the Remediation is still as `seen`."""
    meta = {"name": seen.name, "uid": seen.uid, "resourceVersion": seen.version}
    body = _remediation_json(meta, seen.spec) | {"status": status.wire()}
    stored = kube.replace(REMEDIATIONS.path(seen.namespace, seen.name, "status"), body)
    if dropped := sorted(body["status"].keys() - stored["status"].keys()):
        raise ClusterError(f"the Remediation CRD has no status.{dropped[0]}; apply the output of `nodemend crds`")
    return objects.remediation(stored)


def set_finalizer(kube: Kube, seen: Remediation, *, present: bool) -> Remediation:
    """Compare and swap, like `write_journal`."""
    finalizers = [*(name for name in seen.finalizers if name != FINALIZER), *([FINALIZER] if present else [])]
    body = {"metadata": {"resourceVersion": seen.version, "finalizers": finalizers}}
    return objects.remediation(kube.patch(REMEDIATIONS.path(seen.namespace, seen.name), body))


def write_policy_status(kube: Kube, seen: Policy, status: PolicyStatus) -> Policy:
    body = {"metadata": {"uid": seen.uid}, "status": status.wire()}
    return objects.policy(kube.patch(POLICIES.path(seen.namespace, seen.name, "status"), body))
