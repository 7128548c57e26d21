"""External remediators (metal3, medik8s): an object made from a template asks for a repair, until it is deleted."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

from clusters.errors import ClusterError
from clusters.kube import Kube, Resource
from clusters.objects import annotations, conditions, deleting, dig
from machines.policy import TemplateRef
from machines.snapshots import Condition
from machines.values import Json, stamp

MADE_FOR = "nodemend.dev/remediation"
TIMED_OUT = "remediation.medik8s.io/nhc-timed-out"
_NUDGED = "nodemend.dev/nudged"
_ANY_NAME = "remediation.medik8s.io/multiple-templates-support"
# metal3 sets no conditions. In these phases it has given up.
_GIVEN_UP = ("Failed", "Deleting machine")


@dataclass
class Remediator:
    """The object that one rung has, or will have, with one remediator."""

    kube: Kube
    template: TemplateRef
    namespace: str
    name: str
    """That of the Machine for Cluster API's remediators, and of the Node for medik8s's."""
    request_id: str

    @property
    def kind(self) -> str:
        return self.template.kind.removesuffix("Template")

    def find(self) -> Json | None:
        found = filter(None, map(self._read, (self.name, self._own_name)))
        return next((raw for raw in found if annotations(raw).get(MADE_FOR) == self.request_id), None)

    def prepare(self, meta: Json, now: float) -> Json | None:
        """The object to create, with `meta` added to the template's own. None if this rung has made it already."""
        if self.find():
            return None
        if not (template := self.kube.find(self._path(self.template.kind, self.template.name))):
            raise ClusterError(f"{self.template.kind} {self.namespace}/{self.template.name} does not exist")
        name = self._own_name if annotations(template).get(_ANY_NAME) == "true" else self.name
        if earlier := self._read(self.name):
            self._clear(earlier, now, in_the_way=name == self.name)
        if not isinstance(inner := dig(template, "spec", "template"), dict):
            raise ClusterError(f"{self.template.kind} {self.namespace}/{self.template.name} has no spec.template")
        group = self.template.api_version.split("/")[0]
        notes = {
            MADE_FOR: self.request_id,
            "cluster.x-k8s.io/cloned-from-name": self.template.name,
            "cluster.x-k8s.io/cloned-from-groupkind": f"{self.template.kind}.{group}",
            "remediation.medik8s.io/template-name": self.template.name,
        }
        metadata = meta | {
            "name": name,
            "labels": (dig(inner, "metadata", "labels") or {}) | meta.get("labels", {}),
            "annotations": (dig(inner, "metadata", "annotations") or {}) | meta.get("annotations", {}) | notes,
        }
        return {
            "apiVersion": self.template.api_version,
            "kind": self.kind,
            "metadata": metadata,
            "spec": inner.get("spec") or {},
        }

    def create(self, body: Json) -> None:
        self.kube.create(self._path(self.kind), body)

    def mark_timed_out(self, now: float) -> None:
        """Asks the remediator to stop, so that it does not cross the next rung."""
        if (raw := self.find()) and TIMED_OUT not in annotations(raw):
            self._annotate(raw, TIMED_OUT, now)
        # Cluster API's remediators know no such mark, so deleting is all we can do. It stops metal3 only once that
        # drops its finalizer, with the host on and a Node there. Until then it may still power-cycle, or hand over.
        if raw and any(owner.get("kind") == "Machine" for owner in raw["metadata"].get("ownerReferences") or ()):
            self._delete(raw)

    def remove(self) -> None:
        if raw := self.find():
            self._delete(raw)

    @property
    def _own_name(self) -> str:
        """One that no other rung's object has, for a remediator that finds its Node by annotation."""
        return f"{self.name[:240].rstrip('.-')}-{hashlib.sha256(self.request_id.encode()).hexdigest()[:8]}"

    def _clear(self, earlier: Json, now: float, *, in_the_way: bool) -> None:
        """Remove the object that an earlier attempt made under the Node's name."""
        if MADE_FOR not in annotations(earlier):
            raise ClusterError(f"{self.kind} {self.namespace}/{self.name} exists, and is not nodemend's")
        self._delete(earlier)
        if stuck := self._read(self.name):
            # fence-agents-remediation keeps its finalizer if the Node was gone, and looks again only after a write.
            self._annotate(stuck, _NUDGED, now)
            if in_the_way:
                raise ClusterError(f"the {self.kind} of an earlier attempt is still being deleted")

    def _read(self, name: str) -> Json | None:
        return self.kube.find(self._path(self.kind, name)) if self.kind in self._plurals else None

    def _annotate(self, raw: Json, key: str, now: float) -> None:
        self.kube.patch(
            self._path(self.kind, raw["metadata"]["name"]), {"metadata": {"annotations": {key: stamp(now)}}}
        )

    def _delete(self, raw: Json) -> None:
        if not deleting(raw):
            self.kube.delete(self._path(self.kind, raw["metadata"]["name"]), raw["metadata"]["uid"])

    @cached_property
    def _plurals(self) -> dict[str, str]:
        served = self.kube.served(self.template.api_version)
        return {entry["kind"]: entry["name"] for entry in served if "/" not in entry["name"]}

    def _path(self, kind: str, name: str = "") -> str:
        if kind not in self._plurals:
            raise ClusterError(f"{self.template.api_version} has no kind {kind}; install its remediator")
        return Resource(self.template.api_version, self._plurals[kind]).path(self.namespace, name)


def works_on_nodes(template: TemplateRef) -> bool:
    """medik8s's remediators act on the cluster that they run in, and take an owning Machine for one of OpenShift's."""
    return f".{template.api_version.split('/')[0]}".endswith(".medik8s.io")


def outcome(raw: Json) -> Condition | None:
    """The remediator's own word on how it went."""
    if (phase := dig(raw, "status", "phase")) in _GIVEN_UP:
        return Condition("Succeeded", "False", f"its phase is {phase}", "", 0.0)
    return conditions(dig(raw, "status", "conditions"), lambda _: False).get("Succeeded")
