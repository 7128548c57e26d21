"""The ways to etcd, and what happens when they are broken."""

from clusters.kube import SECRETS
from nodemend.lab.cluster import ETCD_SECRET
from nodemend.lab.pki import Authority
from tests.control_plane import support as cp
from tests.support import edit_policy, repairs


def test_a_member_behind_a_dead_kubelet_is_unknown_and_holds_every_repair_but_its_own(lab):
    lab.service("run")
    cluster, (other, _, leader) = cp.control_plane(lab, hook=True)
    lab.management.kube.call("DELETE", SECRETS.path(cluster.namespace, ETCD_SECRET))  # so it must sign its own
    cluster.stall_kubelet(leader)
    cp.policy(cluster, direct=False)
    cluster.break_machine(other)
    cp.await_hold(cluster, other, "EtcdQuorum", f"{leader} is unknown")

    cluster.kill_kubelet(leader)
    cluster.heal(other)
    cluster.etcd.make_leader(leader)
    cluster.break_machine(leader)
    # Nobody can ask it to hand over, so the owner's hook would stick.
    assert cp.await_steps(cluster, leader) == ["remove_member", "mark_control_plane", "delete_machine"]
    cp.await_successor(cluster, leader)
    assert cluster.deleted == [leader]
    assert leader not in cp.members(cluster)


def test_bad_credentials_and_foreign_endpoints_give_the_cause_and_change_nothing(lab):
    service = lab.service("run")
    cluster, names = cp.control_plane(lab)
    foreign, foreign_names = cp.control_plane(lab, 1, name="c2")
    victim, authority, stranger = names[0], cluster.etcd.authority, Authority("stranger")

    def secret(name, ca, pair):
        cluster.secret(name, {"ca.crt": ca.pair.certificate, "tls.crt": pair.certificate, "tls.key": pair.key})
        return {"secretName": name}

    expired = authority.issue("old", days=-1)
    cases = [
        ({"secretName": "missing"}, "Secret {namespace}/missing does not exist"),
        (secret("expired", authority, expired), "Secret expired expired on"),
        (secret("wrong-client", authority, stranger.issue("me")), "credentials of Secret wrong-client"),
        (secret("wrong-ca", stranger, cluster.etcd.client), "credentials of Secret wrong-ca"),
        (secret("garbled", authority, expired._replace(key="no key")), "Secret garbled does not hold a PEM"),
        ({"endpoints": foreign.etcd.endpoints}, f"credentials of Secret {ETCD_SECRET}"),
        (
            {"endpoints": foreign.etcd.endpoints} | secret("theirs", foreign.etcd.authority, foreign.etcd.client),
            "this is some other etcd",
        ),
        ({"access": "External", "endpoints": None, "secretName": None}, "said to be external, but pod"),
    ]
    cp.policy(cluster, spec={"etcd": cluster.direct_etcd() | cases[0][0]})
    cluster.break_machine(victim)
    for change, cause in cases:
        edit_policy(lab, cluster, "cp", etcd=cluster.direct_etcd() | change)
        cp.await_hold(cluster, victim, "EtcdUnreachable", cause.format(namespace=cluster.namespace))
    (repair,) = repairs(cluster)
    assert not repair["status"].get("steps")
    assert (cp.members(cluster), cp.members(foreign)) == (set(names), set(foreign_names))
    assert "PRIVATE KEY" not in service.log() + str(repair)

    # With the authority's key kept elsewhere, the API server's own client certificate serves.
    lab.management.kube.patch(SECRETS.path(cluster.namespace, "c1-etcd"), {"data": {"tls.key": None}})
    secret("c1-apiserver-etcd-client", authority, cluster.etcd.client)
    edit_policy(lab, cluster, "cp", etcd=cluster.direct_etcd() | {"secretName": None})
    cp.await_deleted(cluster, victim)
