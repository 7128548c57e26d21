"""Turns a health check that fits its shape into a HealthPolicy, and notes what will behave differently.

This works on the plain objects, not on the models, so that ${PLACEHOLDERS} pass through.
"""

import math
from dataclasses import dataclass, field

from machines.policy import Action, RemediationRules
from machines.values import API_VERSION, Json, seconds, span
from nodemend.migrate.documents import BadInput
from nodemend.migrate.shapes import PLACEHOLDER

OWN_NAMESPACE = "nodemend-system"

_PAUSED = "cluster.x-k8s.io/paused"
_NOT_EXCLUDED = {"key": "remediation.medik8s.io/exclude-from-remediation", "operator": "NotIn", "values": ["true"]}
_BOOKKEEPING = {
    "cluster.x-k8s.io/cluster-name",
    "cluster.x-k8s.io/conversion-data",
    "kubectl.kubernetes.io/last-applied-configuration",
}
_RUNG_TIMEOUT = Action(type="Delete").timeout
_ANY_CHECK = (
    "Policies are in mode DryRun: they record what they would do, and repair nothing.",
    "nodemend's safeguards stay on: it freezes during an outage, guards etcd's quorum, and gives up on a machine "
    f"after {RemediationRules().max_retry} retries (remediation.maxRetry).",
    "Timeouts run from when nodemend sees a condition go bad, and a flip between False and Unknown does not "
    "restart them.",
)
_ANY_MACHINE_CHECK = (
    "The annotation cluster.x-k8s.io/remediate-machine is ignored; use `nodemend remediate`.",
    "The other cases where nodemend decides differently are in docs/cluster-api-differences.md.",
)
_ANY_NODE_CHECK = (
    f"A Node policy counts only in nodemend's own namespace; change metadata.namespace if that is not {OWN_NAMESPACE}.",
    "A Node policy skips Nodes that a Machine owns; those need a policy of target ClusterAPI or Gardener.",
    f"The selector leaves out Nodes labelled {_NOT_EXCLUDED['key']}=true, so they no longer count toward the limit.",
)


@dataclass
class Notes:
    own: list[str] = field(default_factory=list)
    shared: list[str] = field(default_factory=lambda: list(_ANY_CHECK))
    """True of many checks, so said once."""


def from_v1beta1(check: Json, notes: Notes) -> Json:
    spec = check["spec"]
    return _machine_policy(
        check,
        notes,
        startup=_duration(spec.get("nodeStartupTimeout", "10m")),
        node_rules=_rules(spec.get("unhealthyConditions", [])),
        machine_rules=_rules(spec.get("unhealthyMachineConditions", [])),
        limit=spec.get("maxUnhealthy", "100%"),
        bounds=spec.get("unhealthyRange"),
        template=("spec.remediationTemplate", spec.get("remediationTemplate")),
    )


def from_v1beta2(check: Json, notes: Notes) -> Json:
    checks, remediation = check["spec"].get("checks", {}), check["spec"].get("remediation", {})
    trigger = remediation.get("triggerIf", {})
    return _machine_policy(
        check,
        notes,
        startup=_from_seconds(checks.get("nodeStartupTimeoutSeconds", 600)),
        node_rules=_rules(checks.get("unhealthyNodeConditions", [])),
        machine_rules=_rules(checks.get("unhealthyMachineConditions", [])),
        limit=trigger.get("unhealthyLessThanOrEqualTo", "100%"),
        bounds=trigger.get("unhealthyInRange"),
        template=("spec.remediation.templateRef", remediation.get("templateRef")),
    )


def _machine_policy(
    check: Json,
    notes: Notes,
    *,
    startup: str,
    node_rules: list[Json],
    machine_rules: list[Json],
    limit: int | str,
    bounds: str | None,
    template: tuple[str, Json | None],
) -> Json:
    notes.shared += _ANY_MACHINE_CHECK
    metadata, spec = check["metadata"], check["spec"]
    namespace = metadata.get("namespace")
    if not node_rules:
        notes.own.append("it has no Node conditions, so a Node that is not Ready counts as healthy, as before.")
    if not bounds:
        _note_least_of_one(limit, notes)
    if "topology.cluster.x-k8s.io/owned" in metadata.get("labels", {}):
        notes.own.append("a ClusterClass generates it; to retire it, turn it off in the Cluster's spec.topology.")

    path, reference = template
    action: Json = {"type": "Owner"}
    if reference:
        action = _template_action(path, reference, None, notes)
        if (place := action["templateRef"].pop("namespace", namespace)) != namespace:
            if namespace:
                raise BadInput(f"{path}.namespace: must be the check's own namespace, {namespace}")
            notes.own.append(f"{path}.namespace is left out; apply the policy in namespace {place}.")

    checks = {
        "nodeStartupTimeout": startup,
        "unhealthyNodeConditions": node_rules,
        "unhealthyMachineConditions": machine_rules or None,
        "recoveryPeriod": "0s",
    }
    body = {
        "target": "ClusterAPI",
        "clusterName": spec["clusterName"],
        "selector": spec["selector"],
        "paused": _paused(f"annotation {_PAUSED}" if _PAUSED in metadata.get("annotations", {}) else "", notes),
        "checks": _present(checks),
        "remediation": _remediation(limit, bounds, [action]),
    }
    return _policy(metadata, namespace, body, notes, understood={_PAUSED})


def from_node_check(check: Json, notes: Notes) -> Json:
    notes.shared += _ANY_NODE_CHECK
    spec = check["spec"]
    selector = spec.get("selector", {})
    expressions = [each for each in selector.get("matchExpressions", []) if each != _NOT_EXCLUDED]
    default = [{"type": "Ready", "status": status, "duration": "300s"} for status in ("False", "Unknown")]
    requests = spec.get("pauseRequests")
    body = {
        "target": "Node",
        "selector": selector | {"matchExpressions": [*expressions, _NOT_EXCLUDED]},
        "paused": _paused(f"spec.pauseRequests ({', '.join(requests)})" if requests else "", notes),
        "checks": {
            "unhealthyNodeConditions": _rules(spec.get("unhealthyConditions", default)),
            "recoveryPeriod": _recovery_period(spec.get("healthyDelay"), notes),
        },
        "freeze": _freeze(spec.get("stormCooldownDuration"), notes),
        "remediation": _remediation(_node_limit(check, notes), None, _ladder(spec, notes)),
    }
    return _policy(check["metadata"], OWN_NAMESPACE, body, notes, understood=set())


def _recovery_period(delay: str | None, notes: Notes) -> str:
    if delay is None:
        return "0s"
    if str(delay).startswith("-"):
        notes.own.append(
            "a negative spec.healthyDelay has no equivalent: a recovered Node is healthy without anyone confirming it."
        )
        return "0s"
    notes.own.append(
        "spec.healthyDelay became checks.recoveryPeriod: a recovered Node is healthy at once, "
        f"but if it goes bad again within {delay}, its timeout carries on."
    )
    return _duration(str(delay))


def _freeze(cooldown: str | None, notes: Notes) -> Json | None:
    if cooldown is None:
        return None
    notes.own.append("spec.stormCooldownDuration became freeze.unfrozenGracePeriod, which also follows every freeze.")
    return {"unfrozenGracePeriod": _duration(cooldown)}


def _node_limit(check: Json, notes: Notes) -> int | str:
    least: int | str | None = check["spec"].get("minHealthy")
    most: int | str | None = check["spec"].get("maxUnhealthy")
    if most is not None:
        if least is not None:
            raise BadInput("spec.minHealthy: cannot be set together with spec.maxUnhealthy")
        if 0 < (_percent(most) or 0) < 100:
            notes.own.append(f"spec.maxUnhealthy {most} was rounded up; nodemend rounds down, so may allow one fewer.")
        return most
    if least is None:
        least = "51%"
        notes.own.append(f"it sets no limit, so the former default, minHealthy {least}, is assumed.")
    if PLACEHOLDER.search(str(least)):
        raise BadInput("spec.minHealthy: a placeholder cannot be turned into maxUnhealthy; fill it in first")
    if (percent := _percent(least)) is not None:
        rest = f"{100 - percent}%"  # rounding the healthy share up is rounding the rest down
        notes.own.append(f"minHealthy {least} became maxUnhealthy {rest}.")
        _note_least_of_one(rest, notes)
        return rest
    if int(least) == 0:
        return "100%"
    nodes = check.get("status", {}).get("observedNodes")
    counted = isinstance(nodes, int) and nodes > 0
    limit = max(nodes - int(least), 0) if counted else 1
    basis = f"from the {nodes} Nodes in its status" if counted else "a guess"
    notes.own.append(
        f"spec.minHealthy {least} has no equivalent. maxUnhealthy is {limit}, {basis}; "
        f"keep it at the number of Nodes less {least}, or use a percentage."
    )
    return limit


def _ladder(spec: Json, notes: Notes) -> list[Json]:
    single, steps = spec.get("remediationTemplate"), spec.get("escalatingRemediations")
    if bool(single) == bool(steps):
        raise BadInput("spec.remediationTemplate: exactly one of it and spec.escalatingRemediations is required")
    if single:
        return [_template_action("spec.remediationTemplate", single, None, notes)]
    ladder: dict[float, Json] = {}
    for index, step in enumerate(spec["escalatingRemediations"]):
        path = f"spec.escalatingRemediations[{index}]"
        if PLACEHOLDER.search(str(step["order"])) or (order := float(str(step["order"]))) in ladder:
            raise BadInput(f"{path}.order: must be a number that no other step has")
        ladder[order] = _template_action(
            f"{path}.remediationTemplate", step["remediationTemplate"], _duration(step["timeout"]), notes
        )
    return [ladder[order] for order in sorted(ladder)]


def _template_action(path: str, reference: Json, timeout: str | None, notes: Notes) -> Json:
    kept = {key: reference[key] for key in ("apiVersion", "kind", "name", "namespace") if key in reference}
    if dropped := sorted(reference.keys() - kept.keys()):
        notes.own.append(f"{path}: {', '.join(dropped)} left out; the template is found by name.")
    kind, group = kept["kind"], kept["apiVersion"].split("/")[0]
    notes.shared.append(
        f"nodemend's settings must allow templateKinds: [{kind}.{group}];"
        f" in the chart's values, [{{kind: {kind}, group: {group}}}]."
    )
    effect = "Replace" if kind == "MachineDeletionRemediationTemplate" else "Restart"
    if effect == "Restart":
        notes.shared.append(f"{kind} is taken to restart the machine; if it replaces it, set effect: Replace.")
    if not timeout:
        notes.shared.append(f"A template that had no timeout now counts as failed after {_RUNG_TIMEOUT}.")
    return {"type": "Template", "templateRef": kept, "effect": effect, "timeout": timeout or _RUNG_TIMEOUT}


def _remediation(limit: int | str, bounds: str | None, actions: list[Json]) -> Json:
    return _present(
        {
            "mode": "DryRun",
            "maxUnhealthy": int(limit) if str(limit).isdigit() else limit,
            "unhealthyRange": bounds,
            "maxInFlight": "100%",  # neither source limits how many repairs run at once
            "actions": actions,
        }
    )


def _policy(metadata: Json, namespace: str | None, spec: Json, notes: Notes, understood: set[str]) -> Json:
    # Copies would make Helm, Argo CD or the owner take the policy for theirs, and prune it.
    for part in ("labels", "annotations"):
        if dropped := sorted(metadata.get(part, {}).keys() - _BOOKKEEPING - understood):
            notes.own.append(f"metadata.{part} not copied: {', '.join(dropped)}.")
    if metadata.get("ownerReferences"):
        notes.shared.append("ownerReferences are not copied, so a policy is not deleted with its Cluster.")
    return {
        "apiVersion": API_VERSION,
        "kind": "HealthPolicy",
        "metadata": _present({"name": metadata["name"], "namespace": namespace}),
        "spec": _present(spec),
    }


def _paused(cause: str, notes: Notes) -> bool | None:
    if not cause:
        return None
    notes.own.append(f"{cause} became paused: true, which holds repairs until you unset it; machines are still judged.")
    return True


def _note_least_of_one(limit: int | str, notes: Notes) -> None:
    if 0 < (percent := _percent(limit) or 0) < 100:
        notes.own.append(
            f"with fewer than {math.ceil(100 / percent)} machines, {limit} allowed no repair; nodemend allows one."
        )


def _percent(amount: int | str) -> int | None:
    number, sign, _ = str(amount).partition("%")
    return int(number) if sign and number.isdigit() else None


def _rules(conditions: list[Json]) -> list[Json]:
    return [
        {
            "type": each["type"],
            "status": str(each["status"]),
            "timeout": _from_seconds(each["timeoutSeconds"])
            if "timeoutSeconds" in each
            else _duration(each.get("timeout") or each["duration"]),
        }
        for each in conditions
    ]


def _from_seconds(count: float | str) -> str:
    return f"{count}s" if PLACEHOLDER.search(str(count)) else span(float(count))


def _duration(text: str) -> str:
    """One spelling for 300s, 5m and 5m0s, so that a check gives the same policy however it was fetched."""
    return text if PLACEHOLDER.search(text) or not seconds(text).is_integer() else span(seconds(text))


def _present(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value is not None}
