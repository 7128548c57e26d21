"""The gates that a person is shown are the gates that hold."""

from nodemend.lab import wait_for
from tests.support import await_repair, await_verdict, policy, repairs


def holding(gates):
    return [gate["name"] for gate in gates if gate["holds"]]


def test_a_hold_and_an_approval_in_quick_succession_both_show_at_once(lab, nodemend):
    cluster = lab.cluster()
    victim, *_ = names = cluster.add_workers(3)
    policy(cluster, mode="Approve")
    lab.service("run")
    n = f"-n {cluster.namespace}"
    await_verdict(cluster, names, seconds=90)
    cluster.break_machine(victim)
    await_repair(cluster, victim, reason="AwaitingApproval")

    nodemend(f"hold {victim} {n}")
    assert holding(await_repair(cluster, victim, reason="Paused")["status"]["gates"]) == ["Paused", "AwaitingApproval"]
    nodemend(f"approve {victim} {n}")
    report = nodemend(f"explain {victim} {n} -o json").data
    assert (holding(report["repair"]["gates"]), report["next"]) == (["Paused"], "It waits until the pause is lifted.")
    wait_for("the Remediation agrees", lambda: holding(repairs(cluster)[0]["status"]["gates"]) == ["Paused"])

    nodemend(f"resume {victim} {n}")
    await_repair(cluster, victim, phase="Succeeded")
