"""Everything that is not nodemend: hosts, kubelets, etcd, the Machines' controllers and the providers."""

import itertools
from dataclasses import dataclass, field

from tests.simulation import manifests
from tests.simulation.manifests import CAPI, MARK, NAMESPACE, OUR_HOOK, OWNER_HOOK
from tests.simulation.store import condition, merged, with_conditions

JOIN_S, INIT_S = 1.0, 2.5
_PACE_S = 0.3
_COMPONENTS = ("APIServerPod", "ControllerManagerPod", "SchedulerPod", "EtcdPod", "EtcdMember")


@dataclass(eq=False)
class Host:
    name: str
    number: int
    born: float
    provider_id: str
    uid: str = ""
    """Of its Machine, or of its Node where those are plain."""
    dud: bool = False
    joined: bool = False
    ailments: list = field(default_factory=list)
    boots: int = 0
    powered_off: bool = False
    retired: bool = False
    """A provider has replaced it."""
    predecessor: "Host | None" = None
    """Set only where there can be no doubt of which machine it replaces."""
    since: dict = field(default_factory=dict)

    @property
    def ready(self):
        if self.retired or "die" in self.ailments or "mute" in self.ailments:
            return "Unknown"
        return "False" if "sicken" in self.ailments else "True"

    @property
    def etcd_runs(self):
        return not (self.retired or "die" in self.ailments or "stop_etcd" in self.ailments)


def notes(raw):
    return raw["metadata"].get("annotations", {})


def deleting(raw):
    return "deletionTimestamp" in raw["metadata"]


def majority(healthy, voters):
    return 2 * healthy > voters


class World:
    def __init__(self, clock, store, story):
        self.clock, self.store, self.story = clock, store, story
        self.hosts, self.members, self.leader = {}, {}, None
        """`members` has True for a voter and False for a learner, by host."""
        self.everyone, self.size, self.duds, self.quorate = [], story.size, 0, True
        self.initialised = not story.unborn
        self.api_server_changed = lambda up: None
        self.table = "nodes" if story.plain else "machines"
        self.verdicts = "nodes" if story.gardener else self.table
        self._owners = "kubeadmcontrolplanes" if story.control_plane else "machinesets"
        self._numbers, self._vacancies, self._due, self._replies = itertools.count(), [], False, {}
        if not (story.plain or story.gardener):
            store.create("clusters", manifests.cluster(self.initialised), NAMESPACE)
        if not story.plain:
            self._owner = store.create(self._owners, manifests.owner(story), NAMESPACE)
        if story.unborn:
            self.add_host()
        else:
            for _ in range(story.size):
                self._join(self.add_host())
        store.create("reboottemplates", {"metadata": {"name": "reboot"}, "spec": {"template": {"spec": {}}}})
        for name, mode in (("first", story.mode), ("second", story.second_mode)):
            if mode:
                self.add_policy(name, mode)
        self.reconcile()
        store.observers["machines"].append(lambda old, new: clock.thread and self.nudge())
        store.observers["nodes"].append(lambda old, new: new or self.nudge())
        store.observers["reboots"].append(self._remediator_changed)

    def add_policy(self, name, mode):
        self.store.create("healthpolicies", manifests.policy(self.story, name, mode), NAMESPACE)

    def add_host(self, name="", provider_id="", annotations=None):
        number, story = next(self._numbers), self.story
        host = Host(name or f"m{number}", number, self.clock.now, provider_id or f"sim://{number}")
        host.dud, self.duds = self.duds > 0 and not story.plain, max(0, self.duds - 1)
        self.hosts[host.name] = host
        self.everyone.append(host)
        if not story.plain:
            body = manifests.machine(story, host, self._owner, annotations)
            host.uid = self.store.create("machines", body, NAMESPACE)["metadata"]["uid"]
        if story.control_plane and not story.plain and self.clock.now:  # its owner notes every Machine that it makes
            self.store.edit(self._owners, "owner", {"status": {"machinesMade": number}})
        if self.clock.now:
            self.clock.say(f"{host.name} is created" + " and will never join" * host.dud)
            self.nudge()
        return host

    def _join(self, host):
        story, store = self.story, self.store
        if story.control_plane:
            self.members[host] = True
        node, host.joined = store.create("nodes", manifests.node(story, host)), True
        if story.plain:
            host.uid = node["metadata"]["uid"]
            if story.drain:
                store.create("pods", {"metadata": {"name": host.name}, "spec": {"nodeName": host.name}}, "apps")
        else:
            joined = {"currentStatus": {"phase": "Running"}} if story.gardener else {"nodeRef": {"name": host.name}}
            store.edit("machines", host.name, {"status": joined})
        if not self.initialised:
            self.initialised = True
            self.api_server_changed(True)
            # The Cluster and its control plane each learn of it in their own time.
            self.clock.after(_PACE_S, store.edit, self._owners, "owner", {"status": {"initialized": True}})
            self.clock.after(2 * _PACE_S, store.edit, "clusters", "prod", manifests.cluster(True))

    def destroy(self, host):
        host.retired = True
        del self.hosts[host.name]
        self.store.drop("nodes", host.name)
        self.store.drop("machines", host.name)
        if self.verdicts == "machines":  # only there does the Machine own it
            self.store.drop("reboots", host.name)
        self.clock.say(f"{host.name} is gone")
        self.count_votes()
        self.nudge()

    # etcd

    def count_votes(self):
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

    # The controllers

    def nudge(self):
        if not self._due:
            self._due = True
            self.clock.after(_PACE_S, self.reconcile)

    def _waited(self, host, what, seconds):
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
            self._kubelet(host)
            if not self.story.plain:
                self._machine(host, self.store["machines"][host.name])
            elif host.joined and host.name not in self.store["nodes"]:
                self.destroy(host)
        for host in [host for host in self.members if host.retired and not self.story.plain]:
            self.remove_member(host)
        if not (self.story.plain or self.story.ownerless):
            self._scale()

    def _kubelet(self, host):
        if node := self.store["nodes"].get(host.name):
            ready = host.ready
            if (
                ready == "True"
                and self.story.control_plane
                and host not in self.members
                and not self.story.outlives_member
            ):
                ready = "Unknown"  # its own API server has gone with its member
            if (condition(node, "Ready")["status"], node["status"]["nodeInfo"]["bootID"]) != (ready, str(host.boots)):
                node = merged(node, {"status": {"nodeInfo": {"bootID": str(host.boots)}}})
                self.store.put("nodes", with_conditions(node, [{"type": "Ready", "status": ready}]))
                self.clock.say(f"Node {host.name} is Ready={ready}")
        elif not (host.joined or host.dud or host.ailments or "deletion" in host.since):
            if self._waited(host, "boot", JOIN_S if self.initialised else INIT_S):
                self._join(host)
                self.count_votes()
                self.clock.say(f"{host.name} joins")
                self.nudge()
            elif self.story.control_plane and self.initialised:
                self.members[host] = False
        elif not host.joined:
            self.members.pop(host, None)

    def _machine(self, host, raw):
        story, store = self.story, self.store
        if story.control_plane and host.joined:
            well = str(host.ready == "True" and host.etcd_runs and host in self.members)
            if condition(raw, "EtcdMemberHealthy").get("status") != well:
                parts = [{"type": f"{part}Healthy", "status": well} for part in _COMPONENTS]
                raw = store.put("machines", with_conditions(raw, parts))
        if deleting(raw):
            self._finish_deletion(host, raw)
        elif all(condition(raw, kind).get("status") == "False" for kind in ("HealthCheckSucceeded", "OwnerRemediated")):
            busy = story.control_plane and any(map(deleting, store["machines"].values()))
            # An order from before `kubeadm init` ended is void: only the owner can close that race.
            came_up = story.unborn and self.initialised and len(self.hosts) == 1
            if self._waited(host, "order", story.owner_delay) and not (busy or came_up):
                self.clock.say(f"its owner deletes {host.name}")
                store.delete("machines", host.name)
                self.nudge()
        else:
            host.since.pop("order", None)

    def _finish_deletion(self, host, raw):
        if not self._waited(host, "deletion", self.story.drain):
            return
        if OWNER_HOOK not in notes(raw) and OUR_HOOK not in notes(raw):
            self._vacancies.append(host)
            self.destroy(host)
            return
        waiting = {"type": "Deleting", "status": "True", "reason": "WaitingForPreTerminateHook"}
        raw = self.store.put("machines", with_conditions(raw, [waiting]))
        waits = OUR_HOOK in notes(raw) and self.story.version >= "v1.31"
        if OWNER_HOOK in notes(raw) and not waits and not self.hook_sticks(host):
            if host in self.members:
                self.clock.say(f"its owner removes the member of {host.name}")
            self.remove_member(host)
            self.store.edit("machines", host.name, {"metadata": {"annotations": {OWNER_HOOK: None}}})

    def hook_sticks(self, host):
        rest = [h for h in self.hosts.values() if h is not host and not deleting(self.store["machines"][h.name])]
        return bool(self.story.hook and host.joined and rest and not rest[-1].joined)

    def _scale(self):
        busy = any(map(deleting, self.store["machines"].values()))
        if self.story.control_plane and (busy or not all(host.joined for host in self.hosts.values())):
            return
        if len(self.hosts) < self.size:
            mark = notes(self.store[self._owners]["owner"]).get(MARK)
            if mark:
                self.store.edit(self._owners, "owner", {"metadata": {"annotations": {MARK: None}}})
            host = self.add_host(annotations=mark and {f"controlplane.{CAPI}/remediation-for": mark})
            # A machine that was made in the meantime may count as the replacement just as well.
            if len(self._vacancies) == 1 and not busy and self.everyone[-2].born <= self._vacancies[0].born:
                host.predecessor = self._vacancies[0]
            if (len(self.hosts) == self.size or not self.initialised) and not busy:
                self._vacancies = []

    # The providers

    def webhook(self, key, host, effect):
        if key not in self._replies:
            provider = self.story.provider
            self._replies[key] = {"failed": provider == "fails", "poweredOff": provider == "fences"}
            host.powered_off = provider == "fences"
            if provider in ("works", "fences") and not host.retired:
                (self.replace if effect == "Replace" else self._restart)(host)
        return self._replies[key]

    def _remediator_changed(self, old, new):
        if not old and (host := self.hosts.get(name := new["metadata"]["name"])):
            if self.story.provider in ("works", "fences"):
                self._restart(host)
            if self.story.provider != "idles":
                said = [{"type": "Succeeded", "status": str(self.story.provider != "fails")}]
                self.clock.after(1, self.store.edit, "reboots", name, {"status": {"conditions": said}})

    def _restart(self, host):
        def boot():
            host.ailments, host.boots = [], host.boots + 1
            self.clock.say(f"{host.name} has restarted")
            self.reconcile()

        host.ailments.append("die")
        self.count_votes()
        self.nudge()
        self.clock.after(1.5, boot)

    def replace(self, host):
        def provision():
            # If the provider only ever reports failure, this is a person's work and no repair's replacement.
            self.add_host(provider_id=host.provider_id).predecessor = None if self.story.provider == "fails" else host

        host.retired = True
        self.count_votes()
        self.nudge()
        self.clock.after(1, provision)
        # A cloud controller deletes the Node in the end.
        lingers = self.story.lingers + 7 * host.powered_off
        self.clock.after(lingers, lambda: self.hosts.get(host.name) is host and self.destroy(host))
