"""The promises, checked at each effect against the world's own past. It uses none of nodemend's decisions.

This module turns what nodemend writes into events, and each of the others holds the rules on one subject.
"""

from collections import Counter

from tests.simulation.manifests import OUR_HOOK, OWNER_HOOK
from tests.simulation.oracle import control_plane, freezes, gates, limits, nodes, timers
from tests.simulation.oracle.allowances import ALLOWANCES
from tests.simulation.oracle.fleet import Fleet
from tests.simulation.oracle.repairs import FINISHED, Act, Repair, check_retry, evictions, holds_slot, phase
from tests.simulation.oracle.sight import CHECKS_S, Sight
from tests.simulation.store import condition
from tests.simulation.world import deleting, notes

LATE_S = 5.0


class Oracle:
    def __init__(self, clock, store, world):
        self.clock, self.store, self.world, self.story = clock, store, world, world.story
        self.sight = Sight(clock, store)
        self.fleet = Fleet(store, world, self.sight)
        self.fog, self.outages = self.sight.fog, self.sight.outages
        self.broken, self.seen, self.acts, self.victim = None, Counter(), [], None
        self.repairs = {}
        """By the UID of their Remediation."""
        self.excused = Counter()
        """What it took to find all at rest, at the latest look."""
        self.cue = lambda name: None
        store.observers["remediations"].append(self._remediation_changed)
        store.observers["machines"].append(self._machine_changed)
        for plural in ("machines", "nodes", "pods", "reboots", "remediations", "healthpolicies"):
            store.observers[plural].append(self._ours(getattr(self, f"_{plural}_written")))
        for plural in ("kubeadmcontrolplanes", "machinesets"):
            store.observers[plural].append(self._ours(lambda old, new, thread: None))
        world.elsewhere.observers["nodes"].append(self._ours(self._strangers_node_written))
        if self.story.control_plane:
            control_plane.DeadMemberWatch(self)

    # What the rules are made of

    def require(self, holds, rule, detail=""):
        if not holds and not self.broken:
            self.broken = (rule, detail)
            self.clock.say(f"BROKEN {rule}: {detail}")

    def allow(self, name, applies):
        """Ask only once the strict rule has failed, so that each use that is counted decided an outcome."""
        if applies:
            assert name in ALLOWANCES
            self.seen[f"allowance: {name}"] += 1
        return bool(applies)

    def during(self, table, window):
        if table == "fleet":
            return self.fleet.during(window.start, window.end)
        return self.store.during(table, window.start, window.end)

    def ever(self, table, window, test):
        """The test holds somewhere in the window. If it no longer does, that took the window's allowance."""
        if not any(map(test, self.during(table, window))):
            return False
        self.allow(window.allowance, not test(self.fleet.now if table == "fleet" else self.store[table]))
        return True

    def repair_of(self, thread):
        """A name can be used again once its Remediation is deleted."""
        for table in reversed(self.store.during("remediations", thread.began, thread.sent)):
            if raw := table.get(thread.repair):
                return self.repairs[raw["metadata"]["uid"]]
        return None

    def lost_member(self, host):
        return any(act.kind == "remove_member" and act.host is host for act in self.acts)

    # What others do

    def _remediation_changed(self, old, new):
        meta, spec = (new or old)["metadata"], (new or old)["spec"]
        if not old:
            host = self.world.host(spec["machine"]["uid"])
            self.repairs[meta["uid"]] = Repair(meta["name"], meta["uid"], host, bool(spec.get("manual")), new)
        repair = self.repairs[meta["uid"]]
        repair.raw, repair.deleted = new or old, not new or deleting(new)

    def _machine_changed(self, old, new):
        if old and new and deleting(new) and not deleting(old) and not self.clock.thread and self.world.deeds:
            deed, host = self.world.deeds[-1], self.world.host(new["metadata"]["uid"])
            if (deed.at, deed.what, deed.host) == (self.clock.now, "owner deleted", host):
                gates.check_owners_deletion(self, host)

    # What nodemend writes

    def _ours(self, check):
        def observe(old, new):
            if thread := self.clock.thread:
                self.sight.wrote()
                self._note_delay(thread)
                check(old, new, thread)

        return observe

    def _note_delay(self, thread):
        if thread.step and self.clock.now - thread.sent > LATE_S and (repair := self.repair_of(thread)):
            repair.overtaken = True
            self.seen["request overtaken by a stall"] += 1

    def _machines_written(self, old, new, thread):
        host = self.world.host(old["metadata"]["uid"])
        if deleting(new) and not deleting(old):
            self.acting("delete_machine", host)
        elif condition(new, "OwnerRemediated") and not condition(old, "OwnerRemediated"):
            self.acting("hand_over", host)
        elif OUR_HOOK in notes(old) and OUR_HOOK not in notes(new) and deleting(new) and OWNER_HOOK in notes(new):
            control_plane.check_release(self, host, thread)
        self.require((self.world.hook in notes(old)) == (self.world.hook in notes(new)), "foreign hook", host.name)
        self._check_verdict(host, old, new, thread)

    def _nodes_written(self, old, new, thread):
        if not (host := self.world.host_of(old)):
            self._strangers_node_written(old, new, thread)
            return
        taints, before = (len(raw["spec"].get("taints") or ()) if raw else 0 for raw in (new, old))
        uncordoned = new and old["spec"].get("unschedulable") and not new["spec"].get("unschedulable")
        if uncordoned:
            nodes.check_uncordoned(self, host)
        if not new or taints > before:
            nodes.check_fence(self, host)
        elif taints < before or uncordoned:
            nodes.check_unfenced(self, host, thread)
        elif self.world.verdicts == "nodes":
            self._check_verdict(host, old, new, thread)

    def _strangers_node_written(self, old, new, thread):
        self.require(False, "stranger's Node", f"{old['metadata']['name']} runs on no host of ours")

    def _pods_written(self, old, new, thread):
        repair = self.repair_of(thread)
        self.require(repair and repair.host.name == old["spec"]["nodeName"], "wrong machine", old["metadata"]["name"])
        if repair and not repair.acts and sum(e.outcome == "evicted" for e in evictions(self, repair)) <= 1:
            check_retry(self, repair)

    def _reboots_written(self, old, new, thread):
        if not old:  # the remediators' contract names a machine and has no UID
            self.acting("create_remediator", self.repair_of(thread).host)

    def _healthpolicies_written(self, old, new, thread):
        was, now = (condition(raw, "Frozen").get("reason") for raw in (old, new))
        if now == "APIServerUnreachable" != was:
            freezes.check_outage(self, thread)

    def _remediations_written(self, old, new, thread):
        if not new or not old:
            return
        repair, status, before = self.repairs[new["metadata"]["uid"]], new.get("status", {}), old.get("status", {})
        repair.clocks.add(thread.process.skew)
        if any(act.thread is thread for act in repair.acts):
            repair.reported.append(thread)
        if thread.step == "drain_node" and thread not in repair.drains:
            repair.drains.append(thread)
        if (phase(new), status.get("reason")) != (phase(old), before.get("reason")):
            self.clock.say(f"  {repair.name} is {phase(new)}, {status['reason']}: {status['message']}")
            if phase(new) != "Running":
                self.seen[f"{phase(new)}: {status['reason']}"] += 1
        if phase(old) in FINISHED:
            self.require(phase(new) == phase(old), "finished", f"{repair.name} came back to life")
        elif phase(new) in FINISHED:
            self._ended(repair, status["reason"], thread)
        if repair.acts and status.get("rung", 0) > before.get("rung", 0) == repair.acts[-1].rung:
            timers.check_rung_over(self, repair.last_request, thread.process)
        if phase(new) == "Running" and phase(old) != "Running" and not thread.step:
            self.victim = repair.host
            shown = self.fleet.now.machines.get(repair.host)
            adopted = shown and shown.deleting  # it only sees someone else's deletion past our hook
            if not (adopted or any(act.rung == status["rung"] for act in repair.acts)):
                self._admitted(repair, thread)
            self.cue("admitted")

    # The watcher's decisions

    def _check_verdict(self, host, old, new, thread):
        was, now = (condition(raw, "HealthCheckSucceeded") for raw in (old, new))
        if now.get("status") == "False" != was.get("status") and now["reason"] != "Remediating":
            due = timers.check_overdue(self, host, thread, "early verdict")
            window = self.sight.of_watcher(due)._replace(end=thread.began)
            self.require(not freezes.frozen(self, host, window), "frozen", f"{host.name} fails")

    def _admitted(self, repair, thread):
        host, view = repair.host, self.sight.of_watcher(thread.began)
        repair.admitted_at = max(0.0, view.start)
        running = [r for r in self.repairs.values() if phase(r.raw) == "Running" and not r.deleted]
        self.require(all(r is repair or r.host is not host for r in running), "two repairs", host.name)
        if self.story.control_plane:
            control_plane.check_admission(self, repair, view)
        gates.check_still_its_host(self, host, view)
        # The next rung is due for a Node that has not come back, even if no rule matches a silent one.
        shown = (state.machines.get(host) for state in self.during("fleet", view))
        silent = repair.acts and any(each and not (each.well or each.bad) for each in shown)
        # Its Node went with it, and only the watch of Nodes has said so yet. A worker will find the machine gone.
        ghost = host not in self.fleet.now.machines and any(host in s.machines for s in self.during("fleet", view))
        if not (repair.manual or silent or self.lost_member(host) or self.allow("watcher's view", ghost)):
            timers.check_overdue(self, host, thread, "early repair")
        limits.check_admission(self, repair, thread)

    def _ended(self, repair, reason, thread):
        repair.ended, view = (self.clock.now, reason), self.sight.of_watcher(thread.began)
        if reason == "Healed":
            nodes.check_healed(self, repair, thread)
        elif reason == "NoReplacement" and repair.acts:
            timers.check_rung_over(self, repair.last_request, thread.process)
        if reason in ("NoReplacement", "ReplacementNotNeeded") and not self.story.plain:
            limits.check_replacement_wanted(self, repair, view, wanted=reason == "NoReplacement")

    # The workers' acts

    def acting(self, kind, host, key=""):
        """An irreversible step is having its effect."""
        thread = self.clock.thread
        self.clock.say(f"ACT {kind} on {host.name}")
        self.seen[kind] += 1
        self._note_delay(thread)
        repair, window = self.repair_of(thread), self.sight.of_worker(thread)
        journals = [table[thread.repair] for table in self.during("remediations", window) if thread.repair in table]
        started = [raw for raw in journals if phase(raw) == "Running" and _has_started(raw, thread.step)]
        self.require(started, "journal", f"{kind} on {host.name} is not an admitted step that has started")
        if not started:
            return
        self.require(repair.host is host, "wrong machine", f"{repair.name} is not for this {host.name}")
        slot = self.ever("configmaps", window, lambda configmaps: holds_slot(configmaps, repair))
        self.require(slot, "slot", f"{repair.name} holds none")

        act = Act(kind, repair, started[-1]["status"]["rung"], self.clock.now, key, thread, window)
        on_rung = [earlier for earlier in repair.acts if earlier.rung == act.rung]
        self._check_once(act, on_rung)
        if self.story.control_plane:  # elsewhere only the watcher can know
            gates.check_still_its_host(self, host, window)
        if not any(earlier.kind == "remove_member" for earlier in on_rung):  # else the rung is carried through
            self._check_gates(act, repeated=any(earlier.key for earlier in on_rung))
        if repair.acts and repair.acts[-1].rung < act.rung:
            timers.check_rung_over(self, repair.last_request, self.sight.terms()[-1][0])
        if key and self.story.plain and not any(earlier.key for earlier in on_rung):
            nodes.check_drained(self, act)
            repair.drains = []
        if key and self.story.plain:
            self.clock.after(nodes.FENCE_S, nodes.check_fenced_in_time, self, act)
        if not repair.acts:
            check_retry(self, repair)
        repair.acts.append(act)
        self.acts.append(act)

    def _check_gates(self, act, *, repeated):
        if repeated:
            self.allow("same request", any(gates.closed(self, act.repair, act.window)))
            return
        gates.check_act(self, act)
        limits.check_act(self, act)
        if self.story.control_plane:
            control_plane.check_act(self, act)

    def _check_once(self, act, on_rung):
        """An order that was withdrawn may be given again, and a call that got no answer made again under its key."""
        repair = act.repair
        for earlier in (earlier for earlier in on_rung if earlier.kind == act.kind):
            self.seen["request repeated under its key"] += bool(act.key)
            harmless = act.kind == "hand_over" or (act.key and act.key == earlier.key)
            self.require(harmless or self.allow("overtaken request", repair.overtaken), "repeated", repair.name)
            at_work = earlier.thread in self.clock.threads and earlier.thread not in repair.reported
            if at_work and act.at - earlier.thread.began < CHECKS_S:
                excused = self.allow("worker's clock", repair.spread)
                self.require(excused, "claim", f"two workers are at {act.kind} of {repair.name}")


def _has_started(raw, name):
    return any((step["name"], step["state"]) == (name, "Started") for step in raw["status"]["steps"])
