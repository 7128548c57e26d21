"""CustomResourceDefinitions for the neighbours' kinds: small ones of our own, or upstream's."""

from collections.abc import Iterable
from pathlib import Path

import yaml

from machines.values import Json
from nodemend.lab.errors import LabError

CAPI = "cluster.x-k8s.io"
CONTROL_PLANE = "controlplane.cluster.x-k8s.io"
GARDENER = "machine.sapcloud.io/v1alpha1"

_OPEN = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
_CONDITION_FIELDS = ["type", "status", "reason", "message", "lastTransitionTime"]
_KEYED_CONDITIONS = {
    "type": "array",
    "maxItems": 32,
    "x-kubernetes-list-type": "map",
    "x-kubernetes-list-map-keys": ["type"],
    "items": {
        "type": "object",
        "required": _CONDITION_FIELDS,
        "properties": {field: {"type": "string"} for field in _CONDITION_FIELDS}
        | {"observedGeneration": {"type": "integer"}},
    },
}


def open_crd(api_version: str, kind: str, namespaced: bool = True, status: Json = _OPEN) -> Json:
    """A kind that takes any fields, with a status subresource."""
    (group, version), plural = api_version.split("/"), f"{kind.lower()}s"
    schema = {"openAPIV3Schema": _OPEN | {"properties": {"status": status}}}
    served = {"name": version, "served": True, "storage": True, "subresources": {"status": {}}, "schema": schema}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced" if namespaced else "Cluster",
            "names": {"kind": kind, "plural": plural},
            "versions": [served],
        },
    }


def neighbours(capi_version: str, folders: Iterable[str | Path]) -> dict[str, Json]:
    """By name. A definition in one of the folders takes the place of ours."""
    status = _OPEN | ({"properties": {"conditions": _KEYED_CONDITIONS}} if capi_version == "v1beta2" else {})
    shared = ["Machine", "MachineSet", "MachineDeployment"]
    ours = [
        *(
            open_crd(f"{CAPI}/{capi_version}", kind, status=status)
            for kind in [*shared, "MachinePool", "Cluster", "MachineHealthCheck"]
        ),
        open_crd(f"{CONTROL_PLANE}/{capi_version}", "KubeadmControlPlane", status=status),
        *(open_crd(GARDENER, kind) for kind in shared),
    ]
    chosen = {crd["metadata"]["name"]: crd for crd in ours}
    for folder in folders:
        if not (found := [crd for crd in _read(Path(folder)) if crd["metadata"]["name"] in chosen]):
            raise LabError(f"{folder} has no YAML file with a Cluster API or Gardener CustomResourceDefinition")
        for crd in found:
            # No conversion webhook runs here.
            crd["spec"]["versions"] = [version for version in crd["spec"]["versions"] if version["storage"]]
            crd["spec"].pop("conversion", None)
            chosen[crd["metadata"]["name"]] = crd
    return chosen


def _read(folder: Path) -> list[Json]:
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    documents = (item for path in sorted(folder.glob("*.yaml")) for item in yaml.load_all(path.read_text(), loader))
    return [item for item in documents if item and item.get("kind") == "CustomResourceDefinition"]
