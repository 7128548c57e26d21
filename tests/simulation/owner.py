"""The Machines' controller and their owner, a MachineSet or a KubeadmControlPlane, as they were seen to act."""

from tests.simulation import manifests
from tests.simulation.manifests import CAPI, MARK, OUR_HOOK
from tests.simulation.store import condition, deleting, notes, with_conditions

ORDER, HEALTH = "OwnerRemediated", "HealthCheckSucceeded"
NEXT_PASS_S = 2.0
_COMPONENTS = ("APIServerPod", "ControllerManagerPod", "SchedulerPod", "EtcdPod", "EtcdMember")


def _ordered(raw):
    return all(condition(raw, kind).get("status") == "False" for kind in (ORDER, HEALTH))


class Owner:
    def __init__(self, world):
        self._world, self._clock, self._store, self._story = world, world.clock, world.store, world.story
        self._kubeadm = self._story.kubeadm
        self.plural = "kubeadmcontrolplanes" if self._kubeadm else "machinesets"
        self._raw = self._store.create(self.plural, manifests.owner(self._story), world.namespace)
        self.obstacles = []
        """What keeps it from making Machines: each is `silent`, or `announced` by the versions and in its status."""
        self._vacancies, self._written_back, self._announced = [], [], False
        self._resized = False
        """It has scaled or rolled, so nobody can say for sure which Machine replaces which."""
        self._store.observers["machines"].append(self._machine_changed)

    def _machine(self, host):
        return self._store["machines"][host.name]

    def _set(self, host, *entries):
        return self._store.put("machines", with_conditions(self._machine(host), entries))

    def _busy(self):
        return any(map(deleting, self._store["machines"].values()))

    def _staying(self):
        return [host for host in self._world.hosts.values() if not deleting(self._machine(host))]

    def _delete(self, host, why):
        self._world.did(why, host)
        self._store.delete("machines", host.name)
        self._world.nudge()

    # Each Machine

    def add_machine(self, host, annotations):
        annotations = (annotations or {}) | ({self._world.hook: ""} if self._world.hook else {})
        body = manifests.machine(self._story, host, self._raw, annotations)
        host.uids.append(self._store.create("machines", body, self._world.namespace)["metadata"]["uid"])
        if self._kubeadm and self._clock.now:  # it notes every Machine that it makes
            self._store.edit(self.plural, "owner", {"status": {"machinesMade": host.number}})

    def link(self, host):
        if host.joined and not (host.linked or host.overlooked):
            host.linked = True
            status = (
                {"currentStatus": {"phase": "Running"}} if self._story.gardener else {"nodeRef": {"name": host.name}}
            )
            self._store.edit("machines", host.name, {"status": status})
            self._world.nudge()  # a hook may have waited for that

    def _seems_well(self, host):
        runs = host.etcd_runs or self._story.blind
        return host.ready == "True" and runs and host in self._world.members

    def tend(self, host):
        self.link(host)
        raw, timeout = self._machine(host), self._story.creation_timeout
        if self._kubeadm and host.linked:
            well = str(self._seems_well(host))
            if condition(raw, "EtcdMemberHealthy").get("status") != well:
                raw = self._set(host, *({"type": f"{part}Healthy", "status": well} for part in _COMPONENTS))
        if deleting(raw):
            self._finish_deletion(host, raw)
        elif timeout and not host.joined and self._world.waited(host, "creation", timeout):
            self._delete(host, "owner gave up on")
        elif _ordered(raw):
            self._obey(host, condition(raw, ORDER))
        else:
            host.since.pop("order", None)
            if condition(raw, ORDER) and condition(raw, HEALTH).get("status") == "True":
                self._set(host, {"type": ORDER, "$patch": "delete"})

    # Orders

    def _obey(self, host, order):
        world, story = self._world, self._story
        if not world.waited(host, "order", max(story.owner_delay, NEXT_PASS_S * (host in self._written_back))):
            return
        if story.refusal:
            if order.get("reason") != story.refusal:
                world.did("owner refused", host, story.refusal)
                self._set(host, {"type": ORDER, "reason": story.refusal, "message": "the owner will not repair it"})
            return
        # An order from before `kubeadm init` ended is void: only the owner can close that race.
        came_up = story.unborn and world.initialised and len(world.hosts) == 1
        if not (came_up or (self._kubeadm and self._busy())):
            self._delete(host, "owner deleted")

    def _machine_changed(self, old, new):
        """A pass that began before an order was withdrawn still has it, and writes it back when it ends."""
        if self._story.slow_pass and self._clock.thread and new and _ordered(old) and not condition(new, ORDER):
            host = self._world.host(new["metadata"]["uid"])
            if host not in self._written_back:
                self._written_back.append(host)
                self._clock.after(self._story.slow_pass, self._write_back, host, condition(old, ORDER))

    def _write_back(self, host, order):
        if not (host.retired or deleting(raw := self._machine(host)) or condition(raw, ORDER)):
            self._world.did("owner wrote back", host)
            host.since.pop("order", None)
            self._set(host, order | {"reason": "RemediationDeferred"})
            self._world.nudge()

    # Deletion

    def _finish_deletion(self, host, raw):
        world, hook = self._world, self._world.hook
        if not world.waited(host, "deletion", self._story.drain):
            return
        if hook not in notes(raw) and OUR_HOOK not in notes(raw):
            self._vacancies.append(host)
            world.destroy(host)
            return
        raw = self._set(host, {"type": "Deleting", "status": "True", "reason": "WaitingForPreTerminateHook"})
        waits = OUR_HOOK in notes(raw) and self._kubeadm and self._story.version >= "v1.31"
        if hook in notes(raw) and not waits and not self.hook_sticks(host):
            self._remove_member(host)
            self._store.edit("machines", host.name, {"metadata": {"annotations": {hook: None}}})

    def _remove_member(self, host):
        if host in self._world.members:
            self._world.did("owner removed member", host)
        self._world.remove_member(host)

    def hook_sticks(self, host):
        rest = [other for other in self._staying() if other is not host]
        return bool(self._story.hook and host.linked and rest and not rest[-1].linked)

    # Replicas and rollouts

    def resize(self, by):
        self._world.size, self._resized = self._world.size + by, True
        self._store.edit(self.plural, "owner", {"spec": {"replicas": self._world.size}})
        self._world.reconcile()

    def outdate(self, hosts):
        self._resized = True
        for host in hosts:
            host.outdated = True
            if not self._story.gardener:
                self._set(host, {"type": "UpToDate", "status": "False"})
        self._world.reconcile()

    def can_make(self):
        """Whether it would make a Machine now, if it wanted one."""
        hosts = self._world.hosts.values()
        if self.obstacles or self._story.ownerless:
            return False
        if not self._kubeadm:
            return True
        well = not self._story.wary or all(map(self._seems_well, hosts))
        return well and not self._busy() and all(host.linked for host in hosts)

    def scale(self):
        world, staying = self._world, self._staying()
        rolling = any(host.outdated for host in staying)
        if len(world.hosts) < world.size + rolling:  # a rollout makes one Machine more before it deletes one
            if self.can_make():
                self._make()
        elif len(staying) > world.size and not self._story.ownerless:
            self._shrink(staying)
        self._report(rolling)

    def _make(self):
        world, busy = self._world, self._busy()
        if mark := notes(self._store[self.plural]["owner"]).get(MARK):
            self._store.edit(self.plural, "owner", {"metadata": {"annotations": {MARK: None}}})
        host = world.add_host(annotations=mark and {f"controlplane.{CAPI}/remediation-for": mark})
        # A machine that was made in the meantime may count as the replacement just as well.
        sure = len(self._vacancies) == 1 and not (busy or self._resized)
        if sure and world.everyone[-2].born <= self._vacancies[0].born:
            host.predecessor = self._vacancies[0]
        if (len(world.hosts) >= world.size or not world.initialised) and not busy:
            self._vacancies = []

    def _shrink(self, staying):
        def precedence(host):
            return not host.outdated, condition(self._machine(host), HEALTH).get("status") != "False"

        host = min(staying, key=precedence)
        others = [other for other in staying if other is not host]
        if self._story.control_plane:
            safe = not self._busy() and all(other.linked and self._seems_well(other) for other in others)
        else:
            safe = not host.outdated or all(other.linked for other in others)
        if not safe:
            host.since.pop("surplus", None)
        elif self._world.waited(host, "surplus", 1 + self._story.owner_delay):
            if not self._world.hook:
                self._remove_member(host)
            self._delete(host, "owner scaled down")

    def _report(self, rolling):
        world, barren = self._world, min(self.obstacles, default="")
        self._store.record("owner", {"size": world.size, "barren": barren, "rolling": rolling})
        if self._announced != (barren == "announced"):
            self._announced = not self._announced
            self._store.edit("clusters", "prod", manifests.upgrade(self._announced))
        status = manifests.owner_status(self._story, world.hosts.values(), world.size, self._announced)
        if not status.items() <= self._store[self.plural]["owner"]["status"].items():
            self._store.edit(self.plural, "owner", {"status": status})
