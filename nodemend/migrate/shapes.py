"""The fields that each kind may have, and what is wrong with an object that does not fit them."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, ValidationError
from pydantic_core import ErrorDetails

from machines.policy import PolicySpec, Status, TemplateRef
from machines.selectors import Selector
from machines.values import Amount, Duration, Json, LabelValue, Model, Name, QualifiedName
from nodemend.migrate.documents import UNRENDERED

PLACEHOLDER = re.compile(r"\$\{[A-Za-z_][^${}]{0,200}\}")
_STAND_IN = "0"  # a valid name, label value, count and duration
_TEXT_MAPS = ("matchLabels", "labels", "annotations")

_Count = Annotated[int, BeforeValidator(str)]  # through text, so that true is not 1
_Seconds = Annotated[_Count, Field(ge=0, le=2**31 - 1)]
_Signed = Annotated[Duration, BeforeValidator(lambda text: str(text).removeprefix("-"))]


class _Metadata(Model):
    name: Name
    namespace: Name | None = None
    labels: dict[QualifiedName, LabelValue] = Field({})
    annotations: dict[str, str] = Field({})
    owner_references: list[Json] = Field([])
    # The API server's bookkeeping.
    creation_timestamp: Any = None
    deletion_grace_period_seconds: Any = None
    deletion_timestamp: Any = None
    finalizers: Any = None
    generate_name: Any = None
    generation: Any = None
    managed_fields: Any = None
    resource_version: Any = None
    self_link: Any = None
    uid: Any = None


class _Object(Model):
    api_version: str
    kind: str
    metadata: _Metadata
    status: Json = Field({})


class _Condition(Model):
    type: QualifiedName
    status: Annotated[Status, BeforeValidator(str)]  # YAML reads an unquoted False as a boolean


class _WithTimeout(_Condition):
    timeout: Duration


class _WithSeconds(_Condition):
    timeout_seconds: _Seconds


class _WithDuration(_Condition):
    duration: Duration


class _ObjectReference(TemplateRef):
    uid: str = ""
    resource_version: str = ""
    field_path: str = ""


class _V1Beta1Spec(Model):
    cluster_name: Name
    selector: Selector
    node_startup_timeout: Duration | None = None
    unhealthy_conditions: list[_WithTimeout] = Field([])
    unhealthy_machine_conditions: list[_WithTimeout] = Field([])
    max_unhealthy: Amount | None = None
    unhealthy_range: str | None = None
    remediation_template: _ObjectReference | None = None


class _Checks(Model):
    node_startup_timeout_seconds: _Seconds | None = None
    unhealthy_node_conditions: list[_WithSeconds] = Field([])
    unhealthy_machine_conditions: list[_WithSeconds] = Field([])


class _TriggerIf(Model):
    unhealthy_less_than_or_equal_to: Amount | None = None
    unhealthy_in_range: str | None = None


class _Remediation(Model):
    trigger_if: _TriggerIf | None = None
    template_ref: TemplateRef | None = None


class _V1Beta2Spec(Model):
    cluster_name: Name
    selector: Selector
    checks: _Checks | None = None
    remediation: _Remediation | None = None


class _Escalation(Model):
    remediation_template: _ObjectReference
    order: _Count
    timeout: Duration


class _NodeSpec(Model):
    selector: Selector | None = None
    unhealthy_conditions: list[_WithDuration] = Field([])
    min_healthy: Amount | None = None
    max_unhealthy: Amount | None = None
    storm_cooldown_duration: Duration | None = None
    remediation_template: _ObjectReference | None = None
    escalating_remediations: list[_Escalation] = Field([])
    pause_requests: list[str] = Field([])
    healthy_delay: _Signed | None = None


class MachineCheckV1Beta1(_Object):
    spec: _V1Beta1Spec


class MachineCheckV1Beta2(_Object):
    spec: _V1Beta2Spec


class NodeCheck(_Object):
    spec: _NodeSpec


class Policy(_Object):
    spec: PolicySpec


_V1BETA2_HOMES = {
    "nodeStartupTimeout": "checks.nodeStartupTimeoutSeconds",
    "unhealthyConditions": "checks.unhealthyNodeConditions",
    "unhealthyMachineConditions": "checks.unhealthyMachineConditions",
    "maxUnhealthy": "remediation.triggerIf.unhealthyLessThanOrEqualTo",
    "unhealthyRange": "remediation.triggerIf.unhealthyInRange",
    "remediationTemplate": "remediation.templateRef",
}
_MISPLACED: dict[type[Model], dict[str, str]] = {
    MachineCheckV1Beta1: {
        f"spec.{new}": "a v1beta2 field, but apiVersion is v1beta1" for new in ("checks", "remediation")
    },
    MachineCheckV1Beta2: {
        f"spec.{old}": f"a v1beta1 field; v1beta2 has spec.{new}" for old, new in _V1BETA2_HOMES.items()
    },
}


def without_nulls(value: Any) -> Any:
    """A null field is an unset one, as for the API server. Not so a label: losing it would widen a selector."""
    if isinstance(value, dict):
        return {k: v if k in _TEXT_MAPS else without_nulls(v) for k, v in value.items() if v is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list) else value


def misfits(shape: type[Model], found: Json) -> list[str]:
    """One line for each wrong field. A policy goes to the API server as it is, so its types must be exact."""
    try:
        shape.model_validate(_filled(found), strict=shape is Policy or None, by_alias=True, by_name=False)
    except ValidationError as error:
        return [_describe(shape, problem) for problem in error.errors(include_url=False)]
    return []


def _filled(value: Any) -> Any:
    if isinstance(value, dict):
        return {_filled(key): _filled(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_filled(item) for item in value]
    return PLACEHOLDER.sub(_STAND_IN, value) if isinstance(value, str) else value


def _describe(shape: type[Model], problem: ErrorDetails) -> str:
    path = "".join(f"[{part}]" if isinstance(part, int) else f".{part[:320]}" for part in problem["loc"])[1:]
    kind, given = problem["type"], problem["input"]
    if kind == "extra_forbidden":
        message = _MISPLACED.get(shape, {}).get(path, "unknown field")
    elif kind == "missing":
        message = "required"
    elif isinstance(given, str) and "{{" in given:
        message = UNRENDERED
    elif kind == "string_type" and not isinstance(given, dict | list):
        message = f'must be text; write "{"" if given is None else str(given).lower()}" in quotes'
    elif kind == "literal_error" and isinstance(given, bool) and path.endswith(".status"):
        message = f'write "{given}" in quotes, or the API server gets a boolean and refuses it'
    elif kind == "model_type":
        message = "must be a mapping"
    else:
        message = problem["msg"].removeprefix("Value error, ")
    return f"{path}: {message}"
