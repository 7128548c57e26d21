"""Members that pass a linearizable read, and must not count as healthy all the same."""

from contextlib import closing

from aetcd import rpc

from clusters.connections import Connections
from clusters.etcd import Etcd
from machines.policy import ClusterRef, EtcdAccess, SecretKey
from nodemend.lab import wait_for
from tests.control_plane import support as cp


def findings(lab, cluster):
    secret = SecretKey(name=f"{cluster.name}-kubeconfig", key="value")
    ref = ClusterRef(namespace=cluster.namespace, target="ClusterAPI", name=cluster.name, secret=secret)
    with closing(Connections(lab.management.kube).etcd(ref, EtcdAccess.model_validate(cluster.direct_etcd()))) as etcd:
        survey = etcd.survey(external=False)
    return survey.error or {member.name: (member.health, member.detail) for member in survey.members}


def test_a_member_on_its_own_and_an_alarm_that_names_nobody(lab, monkeypatch):
    cluster, names = cp.control_plane(lab)
    healthy = dict.fromkeys(names, ("healthy", ""))
    wait_for("all are healthy", lambda: findings(lab, cluster) == healthy, cp.PATIENCE)

    def probe(self, route, channel, honest=Etcd._probe):
        reply = honest(self, route, channel)
        alone = [member for member in reply.members if (member.ID, member.name) == (reply.member, names[0])]
        reply.members, reply.linearizable = alone or reply.members, bool(alone or peers_have_quorum)
        return reply

    with monkeypatch.context() as patched:
        patched.setattr(Etcd, "_probe", probe)
        peers_have_quorum = False
        wait_for("it is not believed", lambda: "disagree on who belongs" in findings(lab, cluster))
        peers_have_quorum = True
        split = healthy | {names[0]: ("unhealthy", "it lists other members than its peers do")}
        wait_for("it is found out", lambda: findings(lab, cluster) == split)

    alarm = rpc.AlarmRequest(action=rpc.AlarmRequest.ACTIVATE, memberID=0, alarm=rpc.CORRUPT)
    cluster.etcd._ask(cluster.etcd.leader(), rpc.MaintenanceStub, "Alarm", alarm)
    corrupt = dict.fromkeys(names, ("unhealthy", "alarm CORRUPT"))
    wait_for("none is trusted", lambda: findings(lab, cluster) == corrupt)
