"""status, explain and history."""

import json
import os
import signal
import subprocess
import sys

import yaml

from clusters import kube, ours
from machines.remediation import MachineRef, RemediationSpec, RemediationStatus, Replacement
from nodemend.lab import wait_for
from nodemend.operate import screen
from nodemend.options import Output
from tests.commands.conftest import viewer
from tests.support import await_hold, await_repair, await_verdict, edit_policy, policy, policy_status

HOSTILE = "\x1b]0;owned\x07\x1b[2J[bold red]markup[/] [/nope] :fire:\nsecond line"
SHOWN = r"\x1b]0;owned\x07\x1b[2J[bold red]markup[/] [/nope] :fire:\nsecond line"


def listed(lab, cluster, name, policy="workers", **fields):
    def found():
        entries = policy_status(lab, cluster, policy).get("unhealthy", ())
        return any((fields | {"name": name}).items() <= entry.items() for entry in entries)

    wait_for(f"policy {policy} lists {name} with {fields}", found, 60)


def test_a_viewer_learns_why_each_machine_is_or_is_not_repaired(lab, nodemend):
    cluster = lab.cluster()
    failed, ailing, fine, *_ = names = cluster.add_workers(5)
    (dry,), (stray,) = cluster.add_workers(1, "spare"), cluster.add_workers(1, "stray")
    rules = [{"type": "Ready", "status": s, "timeout": t} for s, t in (("Unknown", "1s"), ("False", "1h"))]
    policy(cluster, checks={"unhealthyNodeConditions": rules}, maxUnhealthy=1)
    policy(cluster, "spare", "spare", mode="DryRun")
    service, n = lab.service("run"), f"-n {cluster.namespace}"
    limited = f"{n} --kubeconfig {viewer(lab, cluster.namespace)}"
    await_verdict(cluster, names, seconds=90)
    cluster.report(ailing, "False", message=HOSTILE)
    await_verdict(cluster, [ailing], "Unknown")
    cluster.break_machine(failed)
    cluster.break_machine(dry)
    await_repair(cluster, failed, reason="TooManyUnhealthy")
    await_repair(cluster, dry, reason="DryRun")
    listed(lab, cluster, failed, hold="TooManyUnhealthy")
    listed(lab, cluster, dry, "spare", state="Failed")

    status = nodemend(f"status {limited}").words
    assert "workers Automatic 3/5 TooManyUnhealthy: 2 of 5 machines are unhealthy; policy workers allows 1" in status
    assert f"{failed} workers Failed TooManyUnhealthy" in status
    assert f"{ailing} workers Unknown fails in 5" in status
    assert fine not in status
    assert f"{cluster.namespace} {dry} spare Failed DryRun: would" in nodemend("status -A").words
    assert yaml.safe_load(nodemend(f"status {n} -o yaml").out) == nodemend(f"{n} status -o json").data

    why = nodemend(f"explain {failed} {limited}").words
    assert f"{failed} is Failed Rule Node condition Ready is Unknown since" in why
    assert "HOLDS TooManyUnhealthy 2 of 5 machines are unhealthy; policy workers allows 1" in why
    assert "open MaxInFlight 0 other repairs are running" in why
    assert f"nodemend remediate {failed} {limited}" in why

    why = nodemend(f"explain {ailing} {limited}").out
    assert SHOWN in why and "\x1b" not in why
    assert "Unless it recovers, it fails in 5" in why and "runs Delete" in why
    assert nodemend(f"explain {ailing} -A -o json").data["verdicts"][0]["detail"].endswith(HOSTILE)
    assert "\x1b" not in nodemend(f"explain {ailing} -A -o yaml").out

    assert "this is a dry run" in nodemend(f"explain {dry} {limited}").out
    assert nodemend(f"approve {dry} {n}").fails(3, "dry run")
    assert f"{fine} is Running" in nodemend(f"explain {fine} {n}").out
    assert "does not prove it healthy" in nodemend(f"explain {fine} {limited}").out
    assert "no valid policy selects it" in nodemend(f"explain {stray} {n}").out
    assert nodemend(f"explain nobody {n}").fails(1, "has a machine nobody")
    assert nodemend(f"cancel {failed} {limited}").fails(1, "forbidden")

    edit_policy(lab, cluster, remediation={"maxUnhealthy": 2})
    await_repair(cluster, failed, phase="Succeeded")
    successor = cluster.replacements[failed]
    why = nodemend(f"explain {failed} {limited}").words
    assert f"{failed} is Deleted" in why and "delete_machine Done" in why
    assert f"its replacement {successor} is Running" in nodemend(f"explain {successor} {n}").out
    assert f"{failed} workers Delete Succeeded Replaced" in nodemend(f"history {limited}").words
    assert [r["machine"] for r in nodemend(f"history {dry} -A -o json").data["repairs"]] == [dry]

    assert "warning" not in nodemend(f"status {n}").out
    service.terminate()
    wait_for("status warns", lambda: "no watcher is running" in nodemend(f"status {n}").out)


def test_watch_prints_changes_and_outlives_an_outage(lab):
    cluster = lab.cluster()
    victim, *_ = cluster.add_workers(3)
    policy(cluster, mode="Approve")
    lab.service("run")
    path = lab.relay(lab.management.port)
    where = ["-A", "--kubeconfig", lab.management.write_kubeconfig(path.port)]
    watch = lab.spawn("status", [sys.executable, "-m", "nodemend", "status", "--watch", *where])
    wait_for("a healthy fleet", lambda: "3/3" in watch.log(), 90)
    path.cut()
    wait_for("a warning", lambda: "this is out of date: cannot reach" in watch.log())
    path.restore()
    cluster.break_machine(victim)
    await_hold(cluster, victim, "AwaitingApproval")
    wait_for("the change", lambda: "AwaitingApproval" in watch.log())
    assert "\x1b" not in watch.log()

    def run(*arguments, **env):
        command = [sys.executable, "-m", "nodemend", *arguments]
        return subprocess.run(command, env=os.environ | env, capture_output=True, text=True, check=True).stdout

    terminal = {"FORCE_COLOR": "1", "TERM": "xterm", "NO_COLOR": ""}
    assert "31mFailed" in run("status", *where, **terminal)
    assert "31m" not in run("status", *where, **terminal | {"NO_COLOR": "1"})
    words = f"nodemend approve -n {cluster.namespace} --kubeconfig {lab.management.kubeconfig} {victim[:2]}"
    assert run(_NODEMEND_COMPLETE="complete_bash", COMP_WORDS=words, COMP_CWORD="6").split() == [victim]

    # A test run that a shell started in the background would pass its deafness to Ctrl-C on.
    script = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); import nodemend.__main__"
    command = [sys.executable, "-c", script, "status", "-w", *where]
    with subprocess.Popen(command, env=os.environ | terminal, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as live:
        try:
            assert b"POLICY" in live.stdout.readline()
            live.send_signal(signal.SIGINT)
            assert (live.communicate(timeout=60)[1], live.returncode) == (b"", 130)
        finally:
            live.kill()


def test_only_a_long_list_that_is_merely_shown_comes_from_the_watch_cache(lab, nodemend, monkeypatch):
    cluster, api = lab.cluster(), lab.management.kube
    policy(cluster)
    n, names = f"-n {cluster.namespace}", ["m0", "m1", "m2"]
    for name in names:
        spec = RemediationSpec(policy="workers", machine=MachineRef(name=name, uid=f"uid-{name}"))
        last = ours.create_remediation(api, cluster.namespace, {"name": f"of-{name}"}, spec)
    ours.write_journal(api, last, RemediationStatus(phase="Succeeded", replacement=Replacement(name="m3", uid="new")))
    versions, call = [], kube.Kube.call

    def spy(self, method, path, body=None, query=None, **options):
        if self is not api and method == "GET" and path.endswith("/remediations"):
            versions.append(query.get("resourceVersion"))
        return call(self, method, path, body, query, **options)

    def asked(line):
        versions.clear()
        assert nodemend(line).status == 0
        return versions

    monkeypatch.setattr(kube.Kube, "call", spy)
    looks = [f"{words} -o json" for words in ("status", "explain m0", "explain m3", "history", "history m2")]
    exact = {line: nodemend(f"{line} {n}").data for line in looks}
    assert versions == [None] * len(looks)
    assert [r["machine"] for r in exact["history -o json"]["repairs"]] == names
    assert [r["name"] for r in exact["explain m3 -o json"]["earlier"]] == ["of-m2"]
    assert nodemend(f"history m3 {n} -o json").data == {"repairs": []}

    monkeypatch.setattr(kube, "PAGE", 2)
    wait_for("the cache agrees", lambda: all(nodemend(f"{line} {n}").data == exact[line] for line in looks))
    for line in looks:
        assert asked(f"{line} {n}") == [None, "0"]
    for line in (f"approve m0 {n}", f"cancel m1 {n}", "hold --all", "cleanup --dry-run"):
        assert asked(line) == [None, None]


def test_data_is_printed_as_ascii(capsys):
    data = {"text": f"{HOSTILE} \x7f \x9b2J \u202e \U0001f525", "empty": [], "number": 1}
    screen.dump(data, Output.JSON)
    assert capsys.readouterr().out == json.dumps(data, indent=2) + "\n"
    screen.dump(data, Output.YAML)
    printed = capsys.readouterr().out
    assert printed.isascii() and printed.replace("\n", "").isprintable() and yaml.safe_load(printed) == data


def test_mistakes_get_one_line(lab, nodemend, tmp_path):
    assert "there is no HealthPolicy in namespace default; try -A" in nodemend("status").out
    assert nodemend("history -o json").data == {"repairs": []}
    assert nodemend(f"status --kubeconfig {tmp_path}/none").fails(1, "no such file")
    assert nodemend("status --context nowhere").fails(1, "nowhere")
    assert nodemend(f"status --kubeconfig {lab.workload.kubeconfig}").fails(1, "not installed")
    closed = lab.management.write_kubeconfig(lab.scope.port())
    assert nodemend(f"explain m --kubeconfig {closed}").fails(1, "cannot reach")
    assert nodemend("explain", "../\x1b[2J").fails(2, "not a Kubernetes name")
    assert nodemend("remediate", "").fails(2, "not a Kubernetes name")
    assert nodemend("approve nobody").fails(1, "no Remediation of nobody")
    assert nodemend("hold").fails(2, "one machine")
    assert nodemend("hold m --all").fails(2, "one machine")
    assert nodemend("hold --all -n team").fails(2, "every namespace")
    assert nodemend("hold --all --for 1h").fails(2, "until it is resumed")
    assert nodemend("hold m --for soon").status == 2


def test_help_loads_nothing_heavy():
    script = "import sys; from nodemend import cli; cli.app(['--help'], standalone_mode=False); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "remove-member" in loaded
    assert not {"kubernetes", "pydantic", "celery", "grpc", "rich.console", "tornado"} & set(loaded)
