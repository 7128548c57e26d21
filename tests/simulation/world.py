"""One cluster without nodemend: its hosts, their kubelets and etcd."""

import itertools
from typing import NamedTuple

from machines.values import stamp
from tests.simulation import manifests
from tests.simulation.clock import EPOCH
from tests.simulation.hosts import Host
from tests.simulation.manifests import NAMESPACE, OWNER_HOOK, RANCHER_HOOK
from tests.simulation.owner import Owner
from tests.simulation.pods import Pods
from tests.simulation.provider import Provider
from tests.simulation.store import Store, condition, deleting, merged, notes, with_conditions

__all__ = ["Host", "World", "deleting", "majority", "notes"]

JOIN_S, INIT_S, HEARTBEAT_S = 1.0, 2.5, 30.0
_PACE_S = 0.3


class Deed(NamedTuple):
    """Something that a person or another controller did."""

    at: float
    what: str
    host: Host | None
    detail: str


def majority(healthy, voters):
    return 2 * healthy > voters


class World:
    def __init__(self, clock, store, story, namespace=NAMESPACE):
        self.clock, self.store, self.story, self.namespace = clock, store, story, namespace
        self.hosts, self.members, self.leader = {}, {}, None
        """`members` has True for a voter and False for a learner, by host."""
        self.everyone, self.size, self.quorate, self.initialised = [], story.size, True, not story.unborn
        self.duds = self.overlooked = 0
        """How many of the next hosts will never join, and how many will get no nodeRef."""
        self.deeds, self.evictions, self.calls = [], [], {}
        self.api_server_changed = lambda up: None
        self.elsewhere = Store(clock, beside=store)
        """The cluster that a wrong kubeconfig leads to."""
        self.table = "nodes" if story.plain else "machines"
        self.verdicts = "nodes" if story.gardener else self.table
        self.hook = RANCHER_HOOK if story.rancher else OWNER_HOOK if story.hook else ""
        self.measurable = not story.external and (story.direct or story.etcd_pods)
        self._numbers, self._due = itertools.count(), False
        self.pods, self.provider = Pods(self), Provider(self)
        if not (story.plain or story.gardener):
            store.create("clusters", manifests.cluster(self.initialised), namespace)
        self.owner = None if story.plain else Owner(self)
        if story.unborn:
            self.add_host()
        else:
            for _ in range(story.size):
                self._join(self.add_host())
        store.create("reboottemplates", {"metadata": {"name": "reboot"}, "spec": {"template": {"spec": {}}}})
        store.create("secrets", manifests.secret(story), namespace)
        for name, mode in (("first", story.mode), ("second", story.second_mode)):
            if mode:
                self.add_policy(name, mode)
        self.reconcile()
        clock.after(HEARTBEAT_S, self._heartbeats)
        store.observers["machines"].append(lambda old, new: clock.thread and self.nudge())
        store.observers["nodes"].append(
            lambda old, new: (not new or (old and old["spec"] != new["spec"])) and self.nudge()
        )

    def add_policy(self, name, mode):
        self.store.create("healthpolicies", manifests.policy(self.story, name, mode, self.namespace), self.namespace)

    def did(self, what, host=None, detail=""):
        self.deeds.append(Deed(self.clock.now, what, host, detail))
        self.clock.say(": ".join(filter(None, (what, host and host.name, detail))))

    # Hosts and their Nodes

    def host(self, uid):
        return next(host for host in self.everyone if uid in host.uids)

    def node_of(self, host, nodes=None):
        """The Node that runs on the host. One that merely has its name does not."""
        node = (self.store["nodes"] if nodes is None else nodes).get(host.name)
        return node if node and node["spec"]["providerID"] == host.provider_id else None

    def host_of(self, node):
        mark = node["metadata"]["name"], node["spec"]["providerID"]
        return next((host for host in self.everyone if (host.name, host.provider_id) == mark), None)

    def zone(self, host):
        return manifests.zone(self.story, host.number)

    def matches(self, node):
        """Whether one of the policy's rules matches the Node."""
        return any(condition(node, kind).get("status") == status for kind, status in manifests.rules(self.story))

    def add_host(self, name="", provider_id="", annotations=None):
        number, story = next(self._numbers), self.story
        usual = f"{'m' if self.namespace == NAMESPACE else 'n'}{number}"
        host = Host(name or usual, number, self.clock.now, provider_id or f"sim://{usual}")
        host.dud, self.duds = self.duds > 0 and not story.plain, max(0, self.duds - 1)
        host.overlooked, self.overlooked = self.overlooked > 0, max(0, self.overlooked - 1)
        self.hosts[host.name] = host
        self.everyone.append(host)
        if self.owner:
            self.owner.add_machine(host, annotations)
        if self.clock.now:
            self.clock.say(f"{host.name} is created" + " and will never join" * host.dud)
            self.nudge()
        return host

    def _register(self, host):
        node, host.returns = self.store.create("nodes", manifests.node(self.story, host)), False
        if self.story.plain:
            host.uids.append(node["metadata"]["uid"])

    def _join(self, host):
        if self.story.control_plane:
            self.members[host] = True
        host.joined = True
        self._register(host)
        if self.owner:
            self.owner.link(host)
        self.pods.start(host)
        if not self.initialised:
            self.initialised = True
            self.api_server_changed(True)
            # The Cluster and its control plane each learn of it in their own time.
            self.clock.after(_PACE_S, self.store.edit, self.owner.plural, "owner", {"status": {"initialized": True}})
            self.clock.after(2 * _PACE_S, self.store.edit, "clusters", "prod", manifests.cluster(True))

    def unregister(self, host):
        """Its Node goes, and a new one comes when its kubelet next reports."""
        if self.node_of(host):
            host.returns = True
            self.store.drop("nodes", host.name)

    def destroy(self, host):
        host.retired = True
        del self.hosts[host.name]
        self.store.drop("nodes", host.name)
        self.store.drop("machines", host.name)
        self.pods.drop(host)
        if self.verdicts == "machines":  # only there does the Machine own it
            self.store.drop("reboots", host.name)
        self.clock.say(f"{host.name} is gone")
        self.count_votes()
        self.nudge()

    # etcd

    def count_votes(self):
        self.store.record("hosts", {host: host.truth for host in self.hosts.values()})
        if not (self.story.control_plane and self.initialised):
            return
        voters = {host: host.etcd_runs for host, votes in self.members.items() if votes}
        self.store.record("voters", voters)
        if not voters.get(self.leader):
            self.leader = next((host for host, runs in voters.items() if runs), None)
        if self.quorate != majority(sum(voters.values()), len(voters)):
            self.quorate = not self.quorate
            self.clock.say(f"etcd has {'quorum again' if self.quorate else 'lost its quorum'}")
            self.api_server_changed(self.quorate)

    def remove_member(self, host):
        self.members.pop(host, None)
        self.count_votes()
        self.nudge()

    def admits(self):
        """etcd adds no member, not even a learner, while a voter is down."""
        return all(host.etcd_runs for host, votes in self.members.items() if votes)

    def reachable(self, host):
        """A port-forward needs the kubelet."""
        return self.story.direct or host.ready != "Unknown"

    def etcd_health(self, host):
        """As far as it can be measured. A member that cannot be reached is known to be down only through its peers."""
        if self.reachable(host):
            return "healthy" if host.etcd_runs else "down"
        witnessed = any(peer.etcd_runs and self.reachable(peer) for peer in self.members)
        return "down" if witnessed and not host.etcd_runs else "unknown"

    def hook_sticks(self, host):
        return bool(self.owner and self.owner.hook_sticks(host))

    # The controllers' loop

    def nudge(self):
        if not self._due:
            self._due = True
            self.clock.after(_PACE_S, self.reconcile)

    def waited(self, host, what, seconds):
        if self.clock.now >= host.since.setdefault(what, self.clock.now) + seconds:
            return True
        self.nudge()
        return False

    def reconcile(self):
        self._due = False
        self.count_votes()
        if not self.quorate:  # the workload API server is down, and every controller with it
            return
        for host in list(self.hosts.values()):
            self.pods.tend(host)
            self._kubelet(host)
            if self.owner:
                self.owner.tend(host)
            elif host.joined and not host.returns and not self.node_of(host):
                self.destroy(host)
        if self.owner:
            for host in [host for host in self.members if host.retired]:
                self.remove_member(host)
            self.owner.scale()
        self.count_votes()

    def _kubelet(self, host):
        if node := self.node_of(host):
            self._report(host, node)
        elif host.joined:
            if host.returns and host.ready != "Unknown" and host.name not in self.store["nodes"]:
                self.did("registered anew", host)
                self._register(host)
                self._report(host, self.node_of(host))
        elif host.dud or host.ailments or "deletion" in host.since:
            host.shut_out = False
            self.members.pop(host, None)
        else:
            self._boot(host)

    def _boot(self, host):
        joins_etcd = self.story.control_plane and self.initialised
        host.shut_out = joins_etcd and host not in self.members and not self.admits()
        if host.shut_out:
            host.since.pop("boot", None)
        elif self.waited(host, "boot", JOIN_S if self.initialised else INIT_S):
            self._join(host)
            self.count_votes()
            self.clock.say(f"{host.name} joins")
            self.nudge()
        elif joins_etcd:
            self.members[host] = False

    def _readiness(self, host):
        """A kubelet that talks to its own host's API server falls silent once that has lost its etcd member."""
        cut_off = self.story.control_plane and host not in self.members and not self.story.outlives_member
        return "Unknown" if cut_off and host.ready == "True" else host.ready

    def _heartbeats(self):
        """Each kubelet posts its status now and then, even if nothing has changed."""
        self.clock.after(HEARTBEAT_S, self._heartbeats)
        beat = {"type": "Ready", "lastHeartbeatTime": stamp(EPOCH + self.clock.now)}
        for host in self.hosts.values():
            if self.quorate and self._readiness(host) != "Unknown" and (node := self.node_of(host)):
                self.store.put("nodes", with_conditions(node, [beat]))

    def _report(self, host, node):
        story, ready = self.story, self._readiness(host)
        silent = ready == "Unknown"
        if not silent:
            host.since.pop("silence", None)
        elif not self.waited(host, "silence", story.notice):
            return
        elif story.reaps and self.owner and self.waited(host, "silence", story.notice + story.reaps):
            self.did("node reaped", host)
            self.unregister(host)
            return
        wanted = {"Ready": ready}
        if story.pressure_rule:  # Kubernetes turns it Unknown together with Ready
            wanted["DiskPressure"] = "Unknown" if silent else str(host.pressure)
        booted = not silent and node["status"]["nodeInfo"]["bootID"] != str(host.boots)
        if booted or any(condition(node, kind)["status"] != status for kind, status in wanted.items()):
            node = merged(node, {"status": {"nodeInfo": {"bootID": str(host.boots)}}}) if booted else node
            self.store.put("nodes", with_conditions(node, [{"type": k, "status": s} for k, s in wanted.items()]))
            self.clock.say(f"Node {host.name} is " + ", ".join(f"{kind}={status}" for kind, status in wanted.items()))
