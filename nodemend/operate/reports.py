"""What `status` and `history` say, as the data that `-o json` prints. No I/O."""

from collections.abc import Iterable, Sequence

from machines.lifecycle import SEVERITY, State
from machines.policy import LISTED_UNHEALTHY
from machines.remediation import Remediation
from machines.snapshots import Policy
from machines.values import Json, stamp

UNREADABLE = "Unreadable"
_TROUBLE = {"Valid": "False", "Frozen": "True", "RemediationAllowed": "False", "Contested": "True"}


def severity(entry: Json) -> int:
    return SEVERITY[State(entry["state"])]


def listed(policy: Policy) -> list[Json]:
    return [entry | {"policy": policy.name} for entry in policy.status.get("unhealthy") or ()]


def overflows(policy: Policy) -> bool:
    """It may have more unhealthy machines than its status can list."""
    return len(policy.status.get("unhealthy") or ()) >= LISTED_UNHEALTHY


def troubles(policy: Policy) -> dict[str, str]:
    """By reason code, whatever keeps the policy from working as usual."""
    if policy.problem:
        return {"Invalid": policy.problem}
    found: dict[str, str] = {}
    for condition in policy.status.get("conditions") or ():
        if _TROUBLE.get(condition["type"]) == condition["status"] and condition["reason"] != "Frozen":
            found[condition["reason"]] = condition.get("message", "")
    if policy.status.get("observedGeneration") != policy.generation:
        found["NotSeen"] = "no watcher has seen its latest change"
    return found


def policy_report(policy: Policy) -> Json:
    spec, status = policy.spec, policy.status
    return {
        "namespace": policy.namespace,
        "name": policy.name,
        "target": spec.target if spec else "",
        "mode": spec.remediation.mode if spec else "",
        "expectedMachines": status.get("expectedMachines", 0),
        "currentHealthy": status.get("currentHealthy", 0),
        "troubles": troubles(policy),
        "listsAllUnhealthy": not overflows(policy),
    }


def repair_report(repair: Remediation) -> Json:
    spec = repair.spec
    head = {"namespace": repair.namespace, "name": repair.name, "createdAt": stamp(repair.created)}
    request = {"machine": spec.subject.name, "policy": spec.policy, "manual": spec.manual, "approved": spec.approved}
    status = repair.status.wire() | {"action": str(repair.status.action or ""), "gates": gates(repair)}
    if repair.problem:
        status |= {"phase": UNREADABLE, "reason": UNREADABLE, "message": unreadable(repair)}
    return head | request | {"deleted": repair.deleting, "phase": "New"} | status


def gates(repair: Remediation) -> list[Json]:
    """As recorded, but for an approval: that is in the spec a moment before the watcher records it."""
    approved = {"name": "AwaitingApproval", "holds": False, "message": "it is approved"}
    recorded = (gate.wire() for gate in repair.status.gates)
    return [approved if repair.spec.approved and gate["name"] == approved["name"] else gate for gate in recorded]


def unreadable(repair: Remediation) -> str:
    return f"this release of nodemend cannot read Remediation {repair.name}; did a newer one write it? {repair.problem}"


def leading(repairs: Iterable[Remediation]) -> Remediation | None:
    """The unfinished one that counts. Another is about to be superseded by it, or is held because it is unreadable."""
    unfinished = (repair for repair in repairs if repair.problem or not repair.status.finished)
    return max(unfinished, key=lambda r: (bool(r.problem), r.status.needs_slot, r.spec.manual), default=None)


def overview(policies: Sequence[Policy], repairs: Sequence[Remediation], warnings: Iterable[str]) -> Json:
    """One row for each machine that is not Running or has an unfinished repair, the worst first."""
    clusters = {(policy.namespace, policy.name): policy.cluster for policy in policies}
    rows: dict[object, Json] = {}
    for policy in policies:
        for entry in listed(policy):
            key: object = (policy.cluster, entry["name"])
            if key not in rows or severity(entry) > severity(rows[key]):
                rows[key] = {"namespace": policy.namespace} | entry
    by_machine: dict[object, list[Remediation]] = {}
    for repair in repairs:
        cluster = clusters.get((repair.namespace, repair.spec.policy)) or repair.status.cluster or repair.namespace
        by_machine.setdefault((cluster, repair.spec.subject.name), []).append(repair)
    for key, own in by_machine.items():
        if found := leading(own):
            report = repair_report(found)
            row = {"namespace": found.namespace, "name": report["machine"], "policy": report["policy"]}
            brief = {field: report[field] for field in ("name", "phase", "reason", "message")}
            rows[key] = row | {"state": implied_state(found)} | rows.get(key, {}) | {"repair": brief}
    return {
        "warnings": list(filter(None, warnings)),
        "policies": [policy_report(policy) for policy in policies],
        "machines": sorted(rows.values(), key=lambda row: (-severity(row), row["namespace"], row["name"])),
    }


def implied_state(repair: Remediation) -> State:
    """Of a machine that has an unfinished repair, and that no policy lists: it is gone, fine, or past the 100th."""
    if repair.status.phase == "Running":
        return State.REMEDIATING
    return State.FAILED if repair.status.cause or not repair.spec.manual else State.RUNNING
