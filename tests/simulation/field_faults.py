"""More kinds of `story.Fault`: what real controllers, distributions and people were seen to do."""

from machines.values import stamp
from tests.simulation import manifests
from tests.simulation.clock import EPOCH
from tests.simulation.faults import Faults

_BLINK_S = 0.2
_UNKNOWN_STEP = "defragment"


class FieldFaults(Faults):
    def _unless_for_good(self, fault, action, *args):
        if fault.lasts:
            self._later(fault.lasts, action, *args)

    # Whose Node is it?

    def no_node_ref(self, fault, host):
        """The owner makes one more Machine. Its host joins, but its controller is down and does not name the Node."""

        def catch_up():
            self.world.overlooked = 0
            for each in self.world.everyone:
                each.overlooked = False
            self.world.reconcile()

        if self.world.owner and self.world.initialised:
            self.world.overlooked += 1
            self.world.owner.resize(1)
            self._unless_for_good(fault, catch_up)

    def namesake(self, fault, host):
        """Its Node is deleted, and another host registers under that name."""
        world = self.world

        def leave():
            if not host.retired:
                self.store.drop("nodes", host.name)

        if world.owner and world.quorate and world.node_of(host):
            world.unregister(host)
            ready = "Unknown" if fault.on % 2 else "True"
            self.store.create("nodes", manifests.stranger(world.story, host.name, host.number, ready))
            self._unless_for_good(fault, leave)

    def _mislead(self, fault, how, names):
        elsewhere = self.world.elsewhere
        if self.store["astray"] or self.site.server.outages:  # both servers share those, so nothing would show
            return
        for name in elsewhere["nodes"]:
            elsewhere.drop("nodes", name)
        for number, name in enumerate(names):
            elsewhere.create("nodes", manifests.stranger(self.world.story, name, number, "True"))
        self.site.lead(how)
        self._later(fault.lasts or 6, self.site.lead, None)

    def wrong_cluster(self, fault, host):
        """The other cluster's Nodes may have the same names. Plain Nodes have nothing else to be known by."""
        if self.world.owner:
            self._mislead(fault, "elsewhere", self.world.hosts if fault.on % 2 else ("x0", "x1"))

    def nodes_vanish(self, fault, host):
        if self.world.owner:
            self._mislead(fault, "empty", ())

    # Journals

    def _repair(self, host):
        """The name of its latest Remediation that has a status, else of any machine's."""
        repairs = [raw for raw in self.store["remediations"].values() if "status" in raw]
        own = [raw for raw in repairs if raw["spec"]["machine"]["uid"] in host.uids]
        return (own or repairs)[-1]["metadata"]["name"] if repairs else None

    def delete_repair(self, fault, host):
        if name := self._repair(host):
            self.world.did("repair deleted", host, name)
            self.store.delete("remediations", name)

    def unknown_field(self, fault, host):
        if name := self._repair(host):
            self.world.did("unknown field", host, name)
            self.store.edit("remediations", name, {"status": {"fromTheFuture": {"kept": True}}})

    def unreadable(self, fault, host):
        """A newer release journals a step that this one does not know."""

        def journal(what, added):
            if raw := self.store["remediations"].get(name):
                steps = [step for step in raw.get("status", {}).get("steps", ()) if step["name"] != _UNKNOWN_STEP]
                self.world.did(what, host, name)
                self.store.edit("remediations", name, {"status": {"steps": added + steps}})

        if name := self._repair(host):
            now = stamp(EPOCH + self.clock.now)
            journal("unreadable", [{"name": _UNKNOWN_STEP, "state": "Done", "startedAt": now, "updatedAt": now}])
            self._later(fault.lasts or 6, journal, "readable", [])

    def lose_journal(self, fault, host):
        self.network.journal_losses.append("request")

    # Freezes

    def leftovers(self, fault, host):
        """Nodes of hosts that are long gone. There are enough of them to be most of the cluster."""
        world = self.world
        for number in range(2 * world.story.size if world.owner and world.initialised else 0):
            if (name := f"left{number}") not in self.store["nodes"]:
                self.store.create("nodes", manifests.stranger(world.story, name, 100 + number, "Unknown"))
                self._unless_for_good(fault, self.store.drop, "nodes", name)

    def dark_zone(self, fault, host):
        for each in list(self.world.hosts.values()):
            if self.world.zone(each) == self.world.zone(host):
                self._ail("mute", each, fault.lasts and fault.lasts + 0.3 * each.number)

    def slow_queue(self, fault, host):
        self.service.backlog_until = max(self.service.backlog_until, self.clock.now + (fault.lasts or 12))
        self._later(fault.lasts or 12, self.clock.say, "the queue moves again")

    def flap_link(self, fault, host):
        """Each cut is over at once, but the next comes before the grace has run out."""
        server, until = self.site.server, self.clock.now + fault.lasts

        def blink():
            if not fault.lasts or self.clock.now < until:
                server.cut(False)
                self.clock.after(_BLINK_S, server.mend, False)
                self._befog(self._behind(server), _BLINK_S)
                self.clock.after(max(0.75 * self.world.story.grace, 1.5), blink)

        blink()
        self._unless_for_good(fault, self.clock.say, "the link is steady again")

    # Pressure and drains

    pressure = Faults.die

    def hog(self, fault, host):
        host.hog = True
        self.world.reconcile()

    def budget(self, fault, host):
        self.world.pods.guard("budget")
        self._unless_for_good(fault, self.world.pods.unguard, "budget")

    def eviction_webhook(self, fault, host):
        self.world.pods.guard("webhook")
        self._unless_for_good(fault, self.world.pods.unguard, "webhook")

    def _cordon(self, host, closed):
        if (node := self.world.node_of(host)) and bool(node["spec"].get("unschedulable")) != closed:
            self.world.did("cordoned" if closed else "uncordoned", host)
            self.store.edit("nodes", host.name, manifests.cordon(closed))
            return True
        return False

    def uncordon(self, fault, host):
        """A person lifts our cordon. If it lasts, they put their own in its place for that long."""
        if self._cordon(host, False) and fault.lasts:
            self._later(0.5, self._cordon, host, True)
            self._later(0.5 + fault.lasts, self._cordon, host, False)

    def delete_policy(self, fault, host):
        self.policy_wanted = False
        for name in self.store["healthpolicies"]:
            self.store.drop("healthpolicies", name)

    # The owner

    def _obstruct(self, fault, how):
        def change(action):
            action(how)
            self.world.reconcile()

        if owner := self.world.owner:
            change(owner.obstacles.append)
            self._unless_for_good(fault, change, owner.obstacles.remove)

    def barren(self, fault, host):
        self._obstruct(fault, "silent")

    def preflight(self, fault, host):
        """Only Cluster API's MachineSets have such checks."""
        story = self.world.story
        self._obstruct(fault, "silent" if story.gardener or story.kubeadm else "announced")

    def scale_up(self, fault, host):
        if self.world.owner:
            self.world.owner.resize(1)

    def scale_down(self, fault, host):
        if self.world.owner and self.world.size > 1:
            self.world.owner.resize(-1)

    def rollout(self, fault, host):
        if self.world.owner and self.world.initialised:
            self.world.owner.outdate(list(self.world.hosts.values()))

    def last_step(self, fault, host):
        """Of a rollout: every other Machine is up to date."""
        if self.world.owner and self.world.initialised:
            self.world.owner.outdate([host])
