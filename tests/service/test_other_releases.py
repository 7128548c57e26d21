"""Remediations that a newer release has written to."""

from urllib.request import urlopen

from nodemend.lab import wait_for
from tests.support import (
    await_repair,
    await_verdict,
    edit_policy,
    edit_repair,
    newer_release,
    policy,
    repairs,
    stays,
    write_status,
)


def test_an_unknown_status_field_is_read_past_and_kept(lab):
    cluster = lab.cluster()
    victim, *_ = names = cluster.add_workers(3)
    policy(cluster, mode="Approve")
    lab.service("run")
    await_verdict(cluster, names)
    cluster.break_machine(victim)
    waiting = await_repair(cluster, victim, reason="AwaitingApproval")

    novelty = {"verification": {"job": "burn-in", "attempts": [1, 2]}}
    assert novelty.items() <= write_status(lab, waiting, **novelty)["status"].items()
    edit_repair(lab, waiting, approved=True)
    done = await_repair(cluster, victim, phase="Succeeded", **novelty)
    assert [repair["metadata"]["uid"] for repair in repairs(cluster)] == [done["metadata"]["uid"]]


def test_a_remediation_that_cannot_be_read_does_not_count_as_absent(lab):
    cluster = lab.cluster()
    victim, *_ = names = cluster.add_workers(3)
    policy(cluster, mode="Approve")
    service = lab.service("run")
    await_verdict(cluster, names)
    cluster.break_machine(victim)
    waiting = await_repair(cluster, victim, reason="AwaitingApproval")

    with newer_release(lab, waiting, phase="Verifying") as unreadable:
        edit_policy(lab, cluster, remediation={"mode": "Automatic"})
        stays(lambda: (repairs(cluster), cluster.deleted) == ([unreadable], []), 4)
        counted = 'nodemend_holds{reason="Unreadable"} 1.0'
        wait_for("an alert could see it", lambda: counted in urlopen(f"{service.url}/metrics").read().decode())
    write_status(lab, waiting, phase="Waiting")
    await_repair(cluster, victim, phase="Succeeded")
    assert len(repairs(cluster)) == 1
