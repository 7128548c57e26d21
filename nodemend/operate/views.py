"""The reports as lines for a person."""

from collections.abc import Sequence

from rich.text import Text

from machines.policy import LISTED_UNHEALTHY
from machines.values import Json
from nodemend.operate.screen import line, relative, section, table

_EARLIER = 5


def _listing(header: Sequence[str], rows: list[list[object]], everywhere: bool) -> list[Text]:
    """Each row starts with its namespace."""
    skip = 0 if everywhere else 1
    return table((row[skip:] for row in rows), ["NAMESPACE", *header][skip:])


def _warnings(report: Json) -> list[Text]:
    return [line(f"warning: {warning}", "bold yellow") for warning in report["warnings"]]


def _said(found: Json) -> str:
    return ": ".join(filter(None, (found.get("reason"), found.get("message"))))


def _troubles(policy: Json) -> list[str]:
    return [f"{reason}: {message}" for reason, message in policy["troubles"].items()]


def status(report: Json, now: float, everywhere: bool) -> list[Text]:
    def policy(p: Json) -> list[object]:
        notes = _troubles(p) + [f"only its {LISTED_UNHEALTHY} worst machines are listed"] * (not p["listsAllUnhealthy"])
        healthy = f"{p['currentHealthy']}/{p['expectedMachines']}"
        return [p["namespace"], p["name"], p["mode"] or "-", healthy, "; ".join(notes) or "ok"]

    def machine(m: Json) -> list[object]:
        if repair := m.get("repair"):
            why = _said(repair) or "a repair has been asked for"
        elif m.get("hold"):
            why = f"{m['hold']}: {m.get('holdMessage', '')}"
        else:
            fails = relative(m.get("deadline"), now) if m["state"] in ("Unknown", "Provisioning") else ""
            why = f"fails {fails}: " * fails.startswith("in") + m["rule"]
        return [m["namespace"], m["name"], m["policy"], m["state"], why]

    policies = _listing(["POLICY", "MODE", "HEALTHY", "STATUS"], list(map(policy, report["policies"])), everywhere)
    machines = _listing(["MACHINE", "POLICY", "STATE", "WHY"], list(map(machine, report["machines"])), everywhere)
    quiet = [line("No machine is listed as unhealthy.")] * bool(policies)
    return [*_warnings(report), *policies, *[line()] * bool(policies), *(machines or quiet)]


def history(repairs: Sequence[Json], now: float, everywhere: bool) -> list[Text]:
    def row(r: Json) -> list[object]:
        by = "hand" if r["manual"] else r["policy"]
        action = (r["action"] or "-") + f" (retry {r['retryCount']})" * bool(r["retryCount"])
        return [r["namespace"], relative(r["createdAt"], now), r["machine"], by, action, r["phase"], _said(r)]

    return _listing(["WHEN", "MACHINE", "BY", "ACTION", "PHASE", "RESULT"], list(map(row, repairs)), everywhere)


def gates(answers: Sequence[Json], title: str = "Gates") -> list[Text]:
    words = {True: "HOLDS", False: "open", None: "unchecked"}
    return section(title, ([words[gate["holds"]], gate["name"], gate["message"]] for gate in answers))


def members(listed: Sequence[Json], title: str = "etcd members") -> list[Text]:
    return section(title, ([m["name"] or "(unstarted)", m["id"], m["role"], m["health"], m["detail"]] for m in listed))


def explanation(report: Json, now: float) -> list[Text]:
    facts: list[tuple[str, str]] = []
    for verdict in report["verdicts"]:
        facts.append(("Rule", verdict["rule"]))
        if verdict.get("detail"):
            facts.append(("Reported", verdict["detail"]))
        if deadline := verdict.get("deadline"):
            pending = verdict["state"] in ("Unknown", "Provisioning")
            facts.append(("Fails" if pending else "Failed", f"{relative(deadline, now)}, at {deadline[:19]}Z"))
    if report["heldUntil"]:
        facts.append(("Held", f"until {report['heldUntil']}"))
    for policy in report["policies"]:
        healthy = f"{policy['currentHealthy']} of {policy['expectedMachines']} machines healthy"
        facts.append(("Policy", f"{policy['name']}, mode {policy['mode']}, {healthy}"))
        facts += [("", trouble) for trouble in _troubles(policy)]

    lines = [*_warnings(report), line(f"{report['namespace']}/{report['machine']} is {report['state']}", "bold")]
    lines += table(facts, indent="  ")
    if repair := report["repair"]:
        lines += _repair(repair, now)
    earlier = report["earlier"][-_EARLIER:]
    lines += section("Earlier", ([relative(r["createdAt"], now), r["name"], r["phase"], _said(r)] for r in earlier))
    lines += section("What happens next", [[report["next"]]])
    return lines + section("What you can do", ([command["to"], command["run"]] for command in report["commands"]))


def _repair(repair: Json, now: float) -> list[Text]:
    action = [repair["action"], *[f"rung {repair['rung'] + 1}"] * bool(repair["rung"])]
    action += [f"retry {repair['retryCount']}"] * bool(repair["retryCount"]) + ["by hand"] * repair["manual"]
    facts = [(repair["phase"], _said(repair)), ("Action", ", ".join(filter(None, action))), ("Cause", repair["cause"])]
    facts += [("Deleted", "it stays until nothing of it is left to finish or undo")] * repair["deleted"]
    lines = section(f"Remediation {repair['name']}", (fact for fact in facts if fact[1]))
    waiting = repair["phase"] == "Waiting"
    lines += gates(repair["gates"], "Gates" if waiting else "Gates, as last recorded")
    lines += members(repair["members"], "etcd members" if waiting else "etcd members, as last measured")
    return lines + section(
        "Steps", ([relative(s["updatedAt"], now), s["name"], s["state"], _step_message(s)] for s in repair["steps"])
    )


def _step_message(step: Json) -> str:
    return f"{step['message']} (attempt {step['attempts']})" if step["attempts"] > 1 else str(step["message"])
