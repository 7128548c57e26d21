"""The alert rules and the dashboard's queries, as Prometheus reads them."""

import json
import re

import yaml

from tests.deploy.chart import CHART, ROOT, tool

ALERTS = CHART / "monitoring/alerts.yaml"
RULES = {rule["alert"]: rule for rule in yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]}
BUCKET = 'nodemend_queue_age_seconds_bucket{{queue="steps",le="{}"}}'
LEADS, ALWAYS, NEVER, GROWS = {"nodemend_leader": "1x200"}, "1x200", "0x200", "0+60x200"

# Series that must raise the alert, the minute by which they have, and like ones that must not.
CASES = {
    "NodemendHasNoLeader": ({"nodemend_leader": NEVER}, 6, LEADS | {'nodemend_leader{pod="standby"}': NEVER}),
    "NodemendIsBlind": (
        {'nodemend_frozen_policies{reason="NoFreshView"}': ALWAYS},
        6,
        {'nodemend_frozen_policies{reason="ZoneUnreachable"}': ALWAYS},
    ),
    "NodemendSeesTheWrongCluster": (
        {'nodemend_frozen_policies{reason="WrongCluster"}': ALWAYS},
        6,
        {'nodemend_frozen_policies{reason="APIServerUnreachable"}': ALWAYS},
    ),
    "NodemendKeepsFreezing": (
        {"nodemend_freezes_total": "0+1x200"},
        35,
        {"nodemend_freezes_total": "0 0 500x200"},  # one outage of many clusters
    ),
    "NodemendDrainIsBlocked": (
        {'nodemend_repairs_running{reason="DrainBlocked"}': ALWAYS},
        6,
        {'nodemend_repairs_running{reason="Draining"}': ALWAYS},
    ),
    "NodemendIsFrozen": (
        {'nodemend_frozen_policies{reason="ZoneUnreachable"}': ALWAYS},
        16,
        {'nodemend_frozen_policies{reason="ZoneUnreachable"}': "1x10 0x10"},
    ),
    "NodemendNeedsAPerson": (
        {'nodemend_holds{reason="EtcdQuorum"}': ALWAYS},
        16,
        {'nodemend_holds{reason="Paused"}': ALWAYS},
    ),
    "NodemendAwaitsApproval": (
        {'nodemend_holds{reason="AwaitingApproval"}': ALWAYS},
        6,
        {'nodemend_holds{reason="MaxInFlight"}': ALWAYS},
    ),
    "NodemendRepairFailed": (
        {'nodemend_repairs_total{phase="Failed"}': "0 0 1x10"},
        5,
        {'nodemend_repairs_total{phase="Failed"}': ALWAYS, 'nodemend_repairs_total{phase="Succeeded"}': GROWS},
    ),
    "NodemendRepairIsStuck": (
        {'nodemend_repairs_running{reason="Deleting"}': ALWAYS},
        121,
        {'nodemend_repairs_running{reason="Deleting"}': "1x60 0 1x80"},
    ),
    "NodemendPolicyIsInvalid": (
        LEADS | {"nodemend_invalid_policies": ALWAYS},
        16,
        {"nodemend_leader": NEVER, "nodemend_invalid_policies": ALWAYS},  # left over from when it led
    ),
    "NodemendQueueIsSlow": (
        {BUCKET.format(5): NEVER, BUCKET.format(10): GROWS, BUCKET.format("+Inf"): GROWS},
        15,
        {BUCKET.format(5): GROWS, BUCKET.format(10): GROWS, BUCKET.format("+Inf"): GROWS},
    ),
    "NodemendWritesFail": (
        {'nodemend_watcher_requests_total{result="failed"}': GROWS},
        20,
        {'nodemend_watcher_requests_total{result="stale"}': GROWS},
    ),
    "NodemendHasAFault": ({"nodemend_faults_total": "0 0 1x10"}, 5, {"nodemend_faults_total": ALWAYS}),
}


def scenario(alert, series, minute, firing):
    check = {
        "expr": f'count(ALERTS{{alertname="{alert}",alertstate="firing"}}) or vector(0)',
        "eval_time": f"{minute}m",
        "exp_samples": [{"labels": "{}", "value": firing}],
    }
    inputs = [{"series": name, "values": values} for name, values in series.items()]
    return {"name": alert, "interval": "1m", "input_series": inputs, "promql_expr_test": [check]}


def test_each_alert_fires_when_it_should_and_only_then(tmp_path):
    assert CASES.keys() == RULES.keys()
    tests = [scenario("NodemendHasNoLeader", {}, 6, 1)]
    for alert, (bad, minute, good) in CASES.items():
        tests += [scenario(alert, bad, minute, 1), scenario(alert, good, minute, 0), scenario(alert, bad, 1, 0)]
    for reason in ("NodeMismatch", "RequestFailing", "Unreadable"):
        tests.append(scenario("NodemendNeedsAPerson", {f'nodemend_holds{{reason="{reason}"}}': ALWAYS}, 16, 1))
    (file := tmp_path / "tests.yaml").write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": tests}))
    tool("promtool", "test", "rules", file)


def test_the_dashboards_queries_parse(tmp_path):
    panels = json.loads((CHART / "monitoring/dashboard.json").read_text())["panels"]
    queries = [re.sub(r"\$__\w+", "5m", target["expr"]) for panel in panels for target in panel["targets"]]
    rules = [{"record": f"panel{number}", "expr": query} for number, query in enumerate(queries)]
    (file := tmp_path / "rules.yaml").write_text(json.dumps({"groups": [{"name": "panels", "rules": rules}]}))
    assert f"{len(panels)} rules found" in tool("promtool", "check", "rules", file).stdout


def test_the_alerts_name_real_reasons_and_are_in_the_manual():
    source = "".join(path.read_text() for part in ("machines", "workflows") for path in (ROOT / part).glob("*.py"))
    reasons = "|".join(re.findall(r'reason[=!][~=]?"(.*?)"', ALERTS.read_text())).split("|")
    assert len(reasons) > 6 and all(f'"{reason}"' in source for reason in reasons)
    manual = (ROOT / "docs/monitoring.md").read_text()
    assert all(f"`{alert}`" in manual for alert in RULES)
