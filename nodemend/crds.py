"""Our CustomResourceDefinitions, generated from the pydantic models."""

from typing import Any

import yaml
from pydantic import BaseModel

from machines.policy import PolicySpec, PolicyStatus
from machines.remediation import RemediationSpec, RemediationStatus
from machines.values import API_VERSION, GROUP, Json


def definitions() -> list[Json]:
    def condition(kind: str) -> str:
        return f'.status.conditions[?(@.type=="{kind}")].status'

    policy = _definition(
        {"kind": "HealthPolicy", "plural": "healthpolicies", "shortNames": ["hp"]},
        PolicySpec,
        PolicyStatus,
        {
            "Target": ".spec.target",
            "Mode": ".spec.remediation.mode",
            "Machines": ".status.expectedMachines",
            "Healthy": ".status.currentHealthy",
            "Allowed": ".status.remediationsAllowed",
            "Valid": condition("Valid"),
            "Frozen": condition("Frozen"),
        },
    )
    # `clusterctl move` finds kinds by the first label, and takes along every object of a kind that has the second.
    policy["metadata"]["labels"] = {"clusterctl.cluster.x-k8s.io": "", "clusterctl.cluster.x-k8s.io/move": ""}
    remediation = _definition(
        {"kind": "Remediation", "plural": "remediations", "shortNames": ["rem"]},
        RemediationSpec,
        RemediationStatus,
        {
            "Machine": ".spec.machine.name",
            "Policy": ".spec.policy",
            "Phase": ".status.phase",
            "Reason": ".status.reason",
            "Retry": ".status.retryCount",
        },
    )
    return [policy, remediation]


def as_yaml() -> str:
    return yaml.safe_dump_all(definitions(), sort_keys=False, explicit_start=True, width=120, allow_unicode=True)


def _definition(names: Json, spec: type[BaseModel], status: type[BaseModel], columns: dict[str, str]) -> Json:
    printed = [{"name": name, "type": "string", "jsonPath": path} for name, path in columns.items()]
    schema = {"spec": _schema(spec, defaults=True), "status": _schema(status, defaults=False)}
    version = {
        "name": API_VERSION.split("/")[1],
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": [
            *printed,
            {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
        ],
        "schema": {"openAPIV3Schema": {"type": "object", "required": ["spec"], "properties": schema}},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{names['plural']}.{GROUP}"},
        "spec": {"group": GROUP, "scope": "Namespaced", "names": names, "versions": [version]},
    }


def _schema(model: type[BaseModel], *, defaults: bool) -> Json:
    """The model's JSON schema as a structural one: no references, no unions with null."""
    root = model.model_json_schema()
    shared = root.pop("$defs", {})
    # A status is ours alone to write, so checking it again would only slow each write.
    dropped = {"title", "propertyNames"} | (set() if defaults else {"default", "x-kubernetes-validations", "pattern"})

    def convert(node: Json) -> Json:
        node = dict(node)
        if "anyOf" in node:
            node = node.pop("anyOf")[0] | node
        if "$ref" in node:
            node = shared[node.pop("$ref").rsplit("/", 1)[1]] | node
        if "patternProperties" in node:
            (node["additionalProperties"],) = node.pop("patternProperties").values()
        result: dict[str, Any] = {key: value for key, value in node.items() if key not in dropped and value is not None}
        if "properties" in result:
            if result.pop("additionalProperties"):
                result["x-kubernetes-preserve-unknown-fields"] = True
            result["properties"] = {name: convert(child) for name, child in result["properties"].items()}
            if "default" in result:
                result["default"] = {}  # the server then fills in each field's own default
        for key in ("items", "additionalProperties"):
            if key in result:
                result[key] = convert(result[key])
        return result

    return convert(root)
