"""What can go wrong, and what people do. Each public method of Faults is one kind of `story.Fault`."""

from collections import Counter

from clusters.feed import SILENCE_S
from machines.remediation import StepName
from tests.simulation.manifests import CAPI, NAMESPACE
from tests.simulation.oracle import phase
from tests.simulation.oracle.sight import SHORT_CUT_S
from tests.simulation.service import Worker
from tests.simulation.story import NEWEST, VICTIM
from workflows.leadership import DURATION_S, TRUSTED_S

_BRIEF_S = 0.5


class Faults:
    def __init__(self, clock, store, world, oracle):
        self.clock, self.store, self.world, self.oracle = clock, store, world, oracle
        self.network = self.service = self.site = None
        self.policy_wanted = True
        self.pending, self.last = 0, 0.0
        """How many faults are yet to strike or to end, and when one last did."""
        self._cued, self._counts, self._serial = {}, Counter(), 0
        store.observers["remediations"].append(self._approve)

    def arm(self, network, service):
        self.network, self.service, self.site = network, service, network.sites[self.world.namespace]
        for fault in self.world.story.faults:
            if fault.cue:
                self._cued.setdefault((fault.cue, fault.nth), []).append(fault)
            else:
                self._later(fault.at, self._strike, fault)

    def cue(self, name):
        if self._cued:
            self._counts[name] += 1
            for fault in self._cued.pop((name, self._counts[name]), ()):
                if fault.at:
                    self._later(fault.at, self._strike, fault)
                else:
                    self._strike(fault)

    def _strike(self, fault):
        self.last = self.clock.now
        self.oracle.seen[f"fault: {fault.kind}"] += 1
        for oracle in self._oracles:
            oracle.sight.struck(fault)
        host = self._host(fault)
        self.clock.say(f"FAULT {fault}" + (f", which would be {host.name}" if host and fault.on else ""))
        with self.clock.as_world() as thread:
            self._interrupted = thread
            if host:
                getattr(self, fault.kind)(fault, host)

    def _later(self, delay, action, *args):
        def run():
            self.pending, self.last = self.pending - 1, self.clock.now
            action(*args)

        self.pending += 1
        self.clock.after(delay, run)

    def _undo(self, fault, action, *args):
        self._later(fault.lasts or _BRIEF_S, action, *args)

    def _host(self, fault):
        hosts = list(self.world.hosts.values())
        if fault.on == VICTIM and self.oracle.victim in hosts:
            return self.oracle.victim
        return hosts[-1 if fault.on == NEWEST else fault.on % len(hosts)] if hosts else None

    def _behind(self, server):
        """The oracles of the clusters that depend on a server. Everyone depends on the management cluster."""
        return [site.oracle for site in self.network.sites.values() if server in (site.server, self.network.management)]

    def _befog(self, oracles, lasts):
        for oracle in oracles:
            oracle.fog.append((self.clock.now, self.clock.now + lasts))

    @property
    def _oracles(self):
        return self._behind(self.network.management)

    # Machines

    def _ail(self, ailment, host, lasts):
        def recover():
            if ailment in host.ailments:
                host.ailments.remove(ailment)
            self.world.reconcile()

        host.ailments.append(ailment)
        self.world.reconcile()
        if lasts:
            self._later(lasts, recover)

    def die(self, fault, host):
        self._ail(fault.kind, host, fault.lasts)

    mute = sicken = stop_etcd = die

    def flap(self, fault, host):
        for turn in range(3):
            self._later(turn * (1.5 + fault.lasts / 3), self._ail, "sicken", host, 1 + fault.lasts / 4)

    def blackout(self, fault, host):
        for each in list(self.world.hosts.values()):
            self._ail("mute", each, (fault.lasts or 4) + 0.3 * each.number)

    def heal(self, fault, host):
        host.ailments, host.hog = [], False
        self.world.reconcile()

    def duds(self, fault, host):
        self.world.duds += 1 + fault.on % 3

    def lose_node(self, fault, host):
        if self.world.quorate and not (self.world.story.plain and self.world.story.control_plane):
            self.store.drop("nodes", host.name)

    def delete_machine(self, fault, host):
        self.store.delete("machines", host.name)
        self.world.nudge()

    def reuse_name(self, fault, host):
        if self.world.quorate and not self.world.story.control_plane:
            self.world.destroy(host)
            self.world.add_host(host.name)

    def reinstall(self, fault, host):
        """A person gives a plain Node's host a new name."""
        if self.world.story.plain and not host.retired:
            self.world.provider.replace(host, in_place=True)

    # The network

    def _partition(self, fault, server, hangs):
        now, lasts = self.clock.now, fault.lasts or _BRIEF_S
        server.cut(hangs)
        self._undo(fault, server.mend, hangs)
        if self.world.initialised or server is self.network.management:  # else there is nothing to cut off yet
            for oracle in self._behind(server):
                oracle.outages.append((now + (SILENCE_S if hangs else SHORT_CUT_S), now + lasts))
        self._befog(self._behind(server), lasts)
        if server is self.network.management and (leader := self.service.leader):
            self._lapse(leader, lasts)

    def cut_workload(self, fault, host):
        self._partition(fault, self.site.server, hangs=False)

    def hang_workload(self, fault, host):
        self._partition(fault, self.site.server, hangs=True)

    def cut_management(self, fault, host):
        self._partition(fault, self.network.management, hangs=False)

    def hang_management(self, fault, host):
        self._partition(fault, self.network.management, hangs=True)

    def _stale(self, server, plurals, fault):
        self._befog(self._behind(server), fault.lasts or _BRIEF_S)
        for feed in server.feeds:
            if feed.plural in plurals:
                feed.block(SILENCE_S)
                self._undo(fault, feed.unblock)

    def stale_nodes(self, fault, host):
        self._stale(self.site.server, ("nodes",), fault)

    def stale_machines(self, fault, host):
        self._stale(self.network.management, ("machines", "healthpolicies", "clusters"), fault)

    def stale_journal(self, fault, host):
        self._stale(self.network.management, ("remediations", "configmaps"), fault)

    def lose_reply(self, fault, host):
        self.network.losses.append("reply")

    def lose_request(self, fault, host):
        self.network.losses.append("request")

    # Processes

    def _worker(self, fault):
        """The one that was running at the cue, if any was."""
        thread, workers = self._interrupted, self.service.workers
        worker = thread.process if thread and thread.process in workers else workers[fault.on % 2]
        if any(thread.step and thread.process is worker for thread in self.clock.threads):
            self.oracle.seen[f"{fault.kind} in mid-step"] += 1
        return worker

    def kill_worker(self, fault, host):
        worker, workers = self._worker(fault), self.service.workers
        if worker.alive:
            worker.alive, index = False, workers.index(worker)
            self._undo(fault, lambda: workers.__setitem__(index, Worker(self.service, index)))

    def stall_worker(self, fault, host):
        self._worker(fault).stalled_until = self.clock.now + (fault.lasts or _BRIEF_S)
        self._undo(fault, self.clock.say, "the worker wakes")

    def step_clock(self, fault, host):
        step = (fault.lasts or 60) * (1 if fault.on < 3 else -1)
        self.service.workers[fault.on % 2].skew += step
        self.service.skew += step  # the next watcher starts from it

    def kill_watcher(self, fault, host):
        if leader := self.service.leader:
            self.service.seat(None)
            leader.stop()
            self._undo(fault, self.service.elect)

    def stall_watcher(self, fault, host):
        if not (leader := self.service.leader) or leader.stalled_until > self.clock.now:
            return
        lasts = fault.lasts or _BRIEF_S
        leader.stalled_until = self.clock.now + lasts
        self._befog(self._oracles, lasts)
        self._undo(fault, self.clock.say, f"{leader.name} wakes")
        self._lapse(leader, lasts)
        if lasts > DURATION_S:
            self._later(DURATION_S, self._take_over, leader)
            self._later(lasts + _BRIEF_S, leader.stop)

    def _take_over(self, leader):
        if self.service.leader is leader:
            self.oracle.seen["takeover from a stalled watcher"] += 1
            leader.lapses += 1
            self.service.elect()

    def _lapse(self, leader, lasts):
        """It cannot renew its Lease for that long."""

        def count(step):
            leader.lapses += step
            leader.wake()

        if lasts > TRUSTED_S:
            self._later(TRUSTED_S, count, 1)
            self._later(lasts + 0.2, count, -1)

    # Redis

    def _mishap(self, name, fault):
        self.service.mishaps.append(name)
        self._later(fault.lasts or 3, self.service.mishaps.remove, name)

    def lose_tasks(self, fault, host):
        self._mishap("lose", fault)

    def repeat_tasks(self, fault, host):
        self._mishap("repeat", fault)

    def delay_tasks(self, fault, host):
        self._mishap("delay", fault)

    def empty_redis(self, fault, host):
        self.service.empty_redis()

    def stop_redis(self, fault, host):
        def count(step):
            self.service.redis_down += step

        count(1)
        self._undo(fault, count, -1)
        for oracle in self._oracles:
            oracle.outages.append((self.clock.now + 10, self.clock.now + fault.lasts))

    # People

    def run_tasks(self, fault, host):
        for name in self.store["remediations"]:
            for step in StepName:
                self.service.enqueue(step, (self.world.namespace, name), by_hand=True)

    def _approve(self, old, new):
        if new and new.get("status", {}).get("reason") == "AwaitingApproval" and not new["spec"].get("approved"):
            change = {"spec": {"approved": True}}
            self._later(
                self.world.story.approval_delay, self.store.edit, "remediations", new["metadata"]["name"], change
            )

    def cancel(self, fault, host):
        for name, raw in self.store["remediations"].items():
            if raw["spec"]["machine"]["uid"] == host.uid:
                self.store.edit("remediations", name, {"spec": {"cancelled": True}})

    def repair_by_hand(self, fault, host):
        if host.uid:
            self._serial += 1
            spec = {"policy": "first", "machine": {"name": host.name, "uid": host.uid}}
            spec["manual"] = fault.kind == "repair_by_hand"
            body = {"metadata": {"name": f"hand-{self._serial}"}, "spec": spec}
            self.store.create("remediations", body, self.world.namespace)

    forge_repair = repair_by_hand

    def annotate(self, fault, host):
        self.store.edit(self.world.table, host.name, {"metadata": {"annotations": {f"{CAPI}/remediate-machine": ""}}})

    def _toggle(self, fault, plural, name, change, on, off=None):
        self.store.edit(plural, name, change(on))
        self._later(fault.lasts or 6, self.store.edit, plural, name, change(off))

    def pause_policy(self, fault, host):
        self._toggle(fault, "healthpolicies", "first", lambda value: {"spec": {"paused": value}}, True)

    def pause_cluster(self, fault, host):
        if self.world.story.gardener:
            self._toggle(fault, "machinesets", "owner", lambda on: {"metadata": {"labels": {"freeze": on}}}, "True")
        else:
            self._toggle(fault, "clusters", "prod", lambda value: {"spec": {"paused": value}}, True)

    def skip(self, fault, host):
        def change(value):
            return {"metadata": {"annotations": {f"{CAPI}/skip-remediation": value}}}

        self._toggle(fault, self.world.table, host.name, change, "")

    def observe(self, fault, host):
        def change(value):
            return {"spec": {"remediation": {"mode": value}}}

        self._toggle(fault, "healthpolicies", "first", change, "Observe", self.world.story.mode)

    def _place(self, fault, plural, name, body, namespace):
        if name not in self.store[plural]:
            self.store.create(plural, body | {"metadata": {"name": name}}, namespace)
            self._later(fault.lasts or 6, self.store.drop, plural, name)

    def hold_all(self, fault, host):
        self._place(fault, "configmaps", "nodemend-hold", {}, NAMESPACE)

    def rival(self, fault, host):
        plural = "nodehealthchecks" if self.world.verdicts == "nodes" else "machinehealthchecks"
        self._place(fault, plural, "rival", {"spec": {"clusterName": "prod", "selector": {}}}, self.world.namespace)

    def give_up(self):
        """People cancel the repairs by hand that wait for good. True if there were any."""
        waiting = [
            name
            for name, raw in self.store["remediations"].items()
            if raw["spec"].get("manual") and not raw["spec"].get("cancelled") and phase(raw) == "Waiting"
            if raw["status"].get("steps")
        ]
        for name in waiting:
            self.last = self.clock.now
            self.store.edit("remediations", name, {"spec": {"cancelled": True}})
        return bool(waiting)

    def delete_cluster(self, fault, host):
        for plural in ("machines", "nodes", "clusters"):
            for name in self.store[plural]:
                self.store.drop(plural, name)
        self.world.hosts.clear()
        self.world.size = 0
        self.world.count_votes()

    def drop_policy(self, fault, host):
        if "first" in self.store["healthpolicies"]:
            self.store.drop("healthpolicies", "first")
            self._undo(fault, lambda: self.policy_wanted and self.world.add_policy("first", self.world.story.mode))
