"""remediate, approve, cancel, hold, resume and remove-member."""

from clusters.kube import NODES
from clusters.objects import HOLD_UNTIL, annotations
from nodemend.lab import wait_for
from tests.commands.conftest import viewer
from tests.support import await_hold, await_repair, await_verdict, policy, repairs


def test_a_worker_is_held_resumed_approved_cancelled_and_repaired_by_hand(lab, nodemend):
    cluster = lab.cluster()
    first, second, third, *_ = names = cluster.add_workers(8)
    policy(cluster, mode="Approve", maxInFlight=3)
    lab.service("run")
    n = f"-n {cluster.namespace}"
    await_verdict(cluster, names, seconds=90)

    assert "is held until" in nodemend(f"hold {first} --for 2h {n}").out
    lab.workload.kube.patch(NODES.path("", first), {"metadata": {"annotations": {HOLD_UNTIL: "2999-01-01T00:00:00Z"}}})
    cluster.break_machine(first)
    await_repair(cluster, first, reason="Paused")
    assert f"nodemend resume {first} {n}" in nodemend(f"explain {first} {n}").out
    assert nodemend(f"remediate {first} {n} --yes").fails(3, "Paused", "nothing was created")
    assert "is lifted" in nodemend(f"resume {first} {n}").out
    await_hold(cluster, first, "AwaitingApproval")

    assert nodemend("hold --all --nodemend-namespace default").fails(1, "--nodemend-namespace nodemend-system")
    assert nodemend("hold --all --reason upgrade").status == nodemend("hold --all").status == 0
    await_repair(cluster, first, reason="Paused", message="`nodemend hold --all` holds every repair: upgrade")
    assert "holds every repair: upgrade" in nodemend(f"status {n}").out
    assert "Paused still holds it" in nodemend(f"approve {first} {n}").out
    assert "nodemend resume --all" in nodemend(f"explain {first} {n}").out
    assert not cluster.deleted
    assert "is lifted" in nodemend("resume --all").out
    await_repair(cluster, first, phase="Succeeded")
    assert nodemend(f"cancel {first} {n}").fails(3, "has ended as Succeeded")

    cluster.break_machine(second)
    await_repair(cluster, second, reason="AwaitingApproval")
    assert f"nodemend approve {second} {n}" in nodemend(f"explain {second} {n}").out
    assert nodemend(f"cancel {second} {n}").status == 0
    await_hold(cluster, second, "Paused")
    remedy = f"nodemend remediate {second} {n}"
    wait_for("explain names the way out", lambda: remedy in nodemend(f"explain {second} {n}").out)

    assert "delete_machine irreversible" in nodemend(f"remediate {second} {n} --dry-run").words
    assert nodemend(f"remediate {second} {n}", answer="n\n").fails(1, "nothing was changed")
    assert nodemend(f"remediate {second} {n}").fails(1, "--yes")
    assert nodemend(f"remediate {second} {n} -y --kubeconfig {viewer(lab, cluster.namespace)}").fails(1, "forbidden")
    assert len(repairs(cluster, second)) == 1
    done = nodemend(f"remediate {second} {n} --timeout 2m", answer="y\n")
    assert done.status == 0 and "Done delete_machine" in done.words and "Succeeded Replaced" in done.words

    cluster.owners_paused = True
    assert nodemend(f"remediate {third} {n} -y --timeout 1s").fails(5, "goes on")
    await_repair(cluster, third, reason="Deleting")
    assert nodemend(f"cancel {third} {n}").fails(3, "past an irreversible step")
    assert "past an irreversible step" in nodemend(f"hold {third} {n}").err
    assert not repairs(cluster, third)[0]["spec"]["cancelled"]
    assert cluster.deleted == [first, second, third]


def test_gardener_machines_and_plain_nodes_are_found_too(lab, nodemend):
    garden, plain = lab.cluster("garden", "Gardener"), lab.cluster("plain", "Node")
    (machine, doomed, *_), (node, *_) = names = garden.add_workers(3), plain.add_workers(2, "metal")
    policy(garden, actions=[{"type": "Delete", "timeout": "1s"}], mode="Observe")
    policy(plain, pool="metal", mode="Observe")
    lab.service("run")
    await_verdict(garden, names[0], seconds=90)
    await_verdict(plain, names[1])
    for cluster, name, read in ((garden, machine, garden.machine), (plain, node, plain.node)):
        n = f"-n {cluster.namespace}"
        assert nodemend(f"hold {name} {n}").status == 0
        until = annotations(read(name))[HOLD_UNTIL]
        assert f"is Running Held until {until}" in nodemend(f"explain {name} {n}").words
        assert nodemend(f"resume {name} {n}").status == 0
        assert HOLD_UNTIL not in annotations(read(name))
    assert nodemend(f"remediate {node} -n {plain.namespace} -y").fails(3, "names an action")

    garden.replacements_join = False
    ran = nodemend(f"remediate {doomed} -n {garden.namespace} -y --timeout 2m")
    assert "a repair by hand is real" in ran.out and ran.fails(4, "ended as Failed")


def test_an_orphaned_member_is_explained_and_removed(lab, nodemend):
    cluster = lab.cluster()
    first, second, third = names = cluster.add_control_plane(3)
    cluster.etcd.add_member("ghost")
    policy(cluster, "cp", "cp", mode="Approve")
    lab.service("run")
    n = f"-n {cluster.namespace}"
    await_verdict(cluster, names, seconds=90)
    cluster.etcd.make_leader(second)
    cluster.break_machine(first)
    await_repair(cluster, first, reason="AwaitingApproval")
    why = nodemend(f"explain {first} {n} --kubeconfig {viewer(lab, cluster.namespace)}").words
    assert "open EtcdQuorum 2 of the 3 voters that would remain are healthy; quorum needs 2" in why
    assert "leader healthy" in why and "ghost" in why

    def measured(line, shows):
        """A busy computer can miss a measurement's deadline, so ask again. None of these lines changes anything."""
        wait_for(f"{line} shows {shows}", lambda: shows in (ran := nodemend(f"{line} {n}")).words + ran.err, 120)

    measured("remove-member", "ghost")
    measured("remove-member nobody --dry-run", "does not name exactly one etcd member")
    measured(f"remove-member {third} --dry-run", f"its member alone; {third} matches too")
    measured("remove-member ghost --dry-run", "remove_member irreversible")
    assert len(cluster.etcd.members()) == 4 and len(repairs(cluster)) == 1
    wait_for("it is asked for", lambda: nodemend(f"remove-member ghost {n} -y --no-wait").status == 0, 120)
    await_repair(cluster, None, phase="Succeeded", reason="MemberRemoved", seconds=120)
    assert len(cluster.etcd.members()) == 3

    cluster.etcd.kill(third)
    measured(f"remediate {first} --dry-run", "error: EtcdQuorum holds it")
    assert not cluster.deleted
