"""The promises, checked at each effect against the world's own past. It uses none of nodemend's decisions.

Nobody can check and act in one instant. So a gate counts as broken if it was closed for the whole of a window:
- for a worker, from the start of its task, but at most CHECKS_S, until it let the request go;
- for the watcher, the moment before it decided, and as far back as its watches were held up, but at most VIEW_S.
"""

from collections import Counter
from typing import NamedTuple

from tests.simulation.manifests import CAPI, OUR_HOOK, OWNER_HOOK, STARTUP_S
from tests.simulation.store import condition
from tests.simulation.world import Host, deleting, majority, notes

CHECKS_S, VIEW_S, LATE_S = 7.0, 10.0, 5.0
_LAG_S = 0.3
_REPLACING = ("delete_machine", "hand_over", "remove_member", "Replace")


class Act(NamedTuple):
    kind: str
    host: Host
    repair: str
    rung: int
    manual: bool
    at: float
    key: str
    thread: object


def limit(amount, total):
    return amount if isinstance(amount, int) else max(1, total * int(amount[:-1]) // 100)


def ready(nodes, host):
    return condition(nodes.get(host.name), "Ready").get("status")


def phase(raw):
    return raw.get("status", {}).get("phase") if raw else None


def safe_without(voters, host, *, stays=False):
    rest = [runs for voter, runs in voters.items() if voter is not host]
    return majority(sum(rest), len(voters) if stays else len(rest))


class Oracle:
    def __init__(self, clock, store, world):
        self.clock, self.store, self.world, self.story = clock, store, world, world.story
        self.broken, self.seen, self.acts, self.victim = None, Counter(), [], None
        self.fog, self.outages, self.skew = [], [], 0.0
        """When watches were held up; outages, from when they must be noticed; and the sum of the clock steps."""
        self.overtaken = False
        """A request was so long on its way that its step may have passed to another worker."""
        self.cue = lambda name: None
        for plural in ("machines", "nodes", "reboots", "remediations"):
            store.observers[plural].append(self._ours(getattr(self, f"_{plural}_written")))

    def require(self, holds, rule, detail=""):
        if not holds and not self.broken:
            self.broken = (rule, detail)
            self.clock.say(f"BROKEN {rule}: {detail}")

    def _ours(self, check):
        def observe(old, new):
            if thread := self.clock.thread:
                self.overtaken |= bool(thread.step) and self.clock.now - thread.sent > LATE_S and new != old
                check(old, new, thread)

        return observe

    def _ever(self, plural, window, test):
        return any(map(test, self.store.during(plural, *window)))

    def host(self, uid):
        return next(host for host in self.world.everyone if host.uid == uid)

    # What nodemend writes

    def _machines_written(self, old, new, thread):
        host = self.host(old["metadata"]["uid"])
        if deleting(new) and not deleting(old):
            self.acting("delete_machine", host)
        elif condition(new, "OwnerRemediated") and not condition(old, "OwnerRemediated"):
            self.acting("hand_over", host)
        elif OUR_HOOK in notes(old) and OUR_HOOK not in notes(new) and deleting(new) and OWNER_HOOK in notes(new):
            self._released(host, thread)
        self.require((OWNER_HOOK in notes(old)) == (OWNER_HOOK in notes(new)), "foreign hook", host.name)
        self._verdict(host, old, new, thread)

    def _nodes_written(self, old, new, thread):
        host = self.world.hosts[old["metadata"]["name"]]
        if not new or len(new["spec"].get("taints", ())) > len(old["spec"].get("taints", ())):
            self.seen["fence"] += 1
            self.require(host.powered_off, "fence", f"no provider said that {host.name} is powered off")
        elif self.world.verdicts == "nodes":
            self._verdict(host, old, new, thread)

    def _reboots_written(self, old, new, thread):
        if not old:  # the remediators' contract names a machine and has no UID
            self.acting(
                "create_remediator", self.host(self.store["remediations"][thread.repair]["spec"]["machine"]["uid"])
            )

    def _remediations_written(self, old, new, thread):
        if not new or not old:
            return
        status, before = new.get("status", {}), old.get("status", {})
        if (phase(new), status.get("reason")) != (phase(old), before.get("reason")):
            self.clock.say(f"  {new['metadata']['name']} is {phase(new)}, {status['reason']}: {status['message']}")
            if phase(new) != "Running":
                self.seen[f"{phase(new)}: {status['reason']}"] += 1
        if phase(old) in ("Succeeded", "Failed", "Cancelled"):
            self.require(phase(new) == phase(old), "finished", f"{new['metadata']['name']} came back to life")
        if phase(new) == "Running" and phase(old) != "Running" and not thread.step:
            self.victim = self.host(new["spec"]["machine"]["uid"])
            name = new["metadata"]["name"]
            if not any(act.repair == name and act.rung == status["rung"] for act in self.acts):
                self._admitted(self.victim, new, thread)
            self.cue("admitted")

    # The watcher's decisions

    def _view(self, end):
        start = end - _LAG_S
        for began, ended in sorted(self.fog, reverse=True):
            if began < start <= ended + _LAG_S or start <= began <= end:
                start = min(start, began - _LAG_S)
        return max(start, end - VIEW_S - _LAG_S), end

    def _verdict(self, host, old, new, thread):
        was, now = (condition(raw, "HealthCheckSucceeded") for raw in (old, new))
        if now.get("status") == "False" != was.get("status") and now["reason"] != "Remediating":
            self._overdue(host, "verdict")

    def _overdue(self, host, rule):
        """It has been bad for its timeout. Recoveries that the watcher may have missed are not held against it."""
        now, since, joined_at = self.clock.now, None, None
        for at, nodes in self.store.timeline("nodes"):
            mine = nodes.get(host.name, {}).get("spec", {}).get("providerID") == host.provider_id and at >= host.born
            if mine and joined_at is None:
                joined_at = at
            if joined_at is not None and not mine:
                return
            if mine and since is None and ready(nodes, host) != "True":
                since = at
        if joined_at is not None and self._namesake_in_view(host):
            since = joined_at
        slack = self.skew + 1  # creation times are whole seconds
        waited = (now if joined_at is None else joined_at + (now - self._view(now)[0])) - host.born
        bad = now - since + self.skew if since is not None else -1
        self.require(bad >= self.story.timeout or waited + slack >= STARTUP_S, f"early {rule}", host.name)

    def _namesake_in_view(self, host):
        """A held-up watch still shows an earlier, bad Node of that name. Even so it must serve a timeout of its own."""

        def shows(nodes):
            bad = ready(nodes, host) in ("False", "Unknown")
            return bad and nodes[host.name]["spec"]["providerID"] != host.provider_id

        return self._ever("nodes", self._view(self.clock.now), shows)

    def _admitted(self, host, raw, thread):
        story, store, decided, name = self.story, self.store, thread.began, raw["metadata"]["name"]
        others = [r for n, r in store["remediations"].items() if n != name and phase(r) == "Running"]
        self.require(all(r["spec"]["machine"] != raw["spec"]["machine"] for r in others), "two repairs", host.name)
        if story.control_plane and host.joined:
            self.require(not others, "one at a time", f"{name} starts beside another control plane repair")
        witnessed = [(a, b) for a, b in self.outages if thread.process.began < a < b - _LAG_S]
        self.require(not any(a + _LAG_S < decided < b for a, b in witnessed), "blind", name)
        self._still_its_host(host, self._view(decided))
        if raw["spec"].get("manual"):
            return
        if not self._lost_member(host):
            self._overdue(host, "repair")
        total = max(map(len, store.during(self.world.table, *self._view(decided))))
        automatic = [r for r in others if not r["spec"].get("manual")]
        self.require(len(automatic) < limit(story.max_in_flight, total + len(others)), "maxInFlight", name)
        self.require(decided >= story.grace - self.skew, "grace", f"{name} starts right after first contact")
        stalls = [(a, b) for a, b in self.fog if a <= decided and b + _LAG_S >= decided]
        if not stalls:
            self.require(not any(b <= decided < b + story.grace for _, b in witnessed), "grace", name)
        for back in (0, story.grace / 2, story.grace - _LAG_S):
            window = self._view(decided - back)
            if not back or (window[0] > thread.process.began + 1 and self._policies_stood(window[0])):
                self.require(not self.frozen(host, window), "grace" if back else "frozen", name)
                self.require(not self.too_many(window), "grace" if back else "maxUnhealthy", name)

    def _still_its_host(self, host, window):
        heirs = [h.uid for h in self.world.everyone if h.provider_id == host.provider_id and h.number > host.number]
        alone = self._ever(
            "nodes", window, lambda nodes: all(n["metadata"]["uid"] not in heirs for n in nodes.values())
        )
        self.require(alone, "wrong host", f"another Node has taken over the host of {host.name}")

    def _policies_stood(self, since):
        return (
            len(
                {
                    tuple(p["metadata"]["uid"] for p in t.values())
                    for t in self.store.during("healthpolicies", since, self.clock.now)
                }
            )
            == 1
        )

    def frozen(self, host, window):
        if self.story.unreachable == "Never":
            return False
        tables = self.store.during("nodes", *window)
        zone = f"z{host.number % self.story.zones}" if all(host.name in nodes for nodes in tables) else None

        def dark(nodes, scope):
            group = [n for n in nodes.values() if scope in ("", n["metadata"]["labels"]["topology.kubernetes.io/zone"])]
            silent = sum(condition(node, "Ready")["status"] == "Unknown" for node in group)
            return silent >= 2 and silent * 100 >= len(group) * int(self.story.unreachable[:-1])

        return any(all(dark(nodes, scope) for nodes in tables) for scope in ("", zone))

    def too_many(self, window):
        nodes, machines = self.store.during("nodes", *window), self.store.during(self.world.table, *window)
        bad = [
            host
            for host in self.world.everyone
            if all(ready(table, host) in ("False", "Unknown") for table in nodes)
            if all(
                (raw := table.get(host.name)) and raw["metadata"]["uid"] == host.uid and not deleting(raw)
                for table in machines
            )
        ]
        return len(bad) > limit(self.story.max_unhealthy, max(map(len, machines)))

    # The workers' acts

    def _lost_member(self, host):
        return any(act.kind == "remove_member" and act.host is host for act in self.acts)

    def _window(self, thread):
        return max(thread.began, thread.sent - CHECKS_S), thread.sent

    def acting(self, kind, host, key=""):
        """An irreversible step is having its effect."""
        thread, now = self.clock.thread, self.clock.now
        self.clock.say(f"ACT {kind} on {host.name}")
        self.seen[kind] += 1
        self.overtaken |= now - thread.sent > LATE_S
        name, window = thread.repair, self._window(thread)
        journals = [table[name] for table in self.store.during("remediations", *window) if name in table]
        started = [
            r
            for r in journals
            if phase(r) == "Running"
            and any((s["name"], s["state"]) == (thread.step, "Started") for s in r["status"]["steps"])
        ]
        self.require(started, "journal", f"{kind} on {host.name} is not an admitted step that has started")
        if not started:
            return
        raw = started[-1]
        self.require(raw["spec"]["machine"]["uid"] == host.uid, "wrong machine", f"{name} is not for this {host.name}")
        uid = raw["metadata"]["uid"]
        slot = self._ever(
            "configmaps", window, lambda t: any(uid in c.get("data", {}).get("slots", "") for c in t.values())
        )
        self.require(slot, "slot", f"{name} holds none")
        act = Act(kind, host, name, raw["status"]["rung"], bool(raw["spec"].get("manual")), now, key, thread)
        self._once(act)
        if self.story.control_plane:  # elsewhere only the watcher can know
            self._still_its_host(host, window)
        carried_through = any(a.kind == "remove_member" and (a.repair, a.rung) == (name, act.rung) for a in self.acts)
        if not carried_through:
            self._permitted(act, raw, journals, window)
            if self.story.control_plane:
                self._control_plane(act, window)
        if not (act.manual or self.overtaken or any(a.repair == name for a in self.acts)):
            self._retries(act)
        self.acts.append(act)

    def _once(self, act):
        for earlier in self.acts:
            if (earlier.kind, earlier.repair, earlier.rung) != (act.kind, act.repair, act.rung) or self.overtaken:
                continue
            # An order that was withdrawn may be given again, and a call that got no answer made again under its key.
            self.require(act.kind == "hand_over" or (act.key and act.key == earlier.key), "repeated", act.repair)
            at_work = earlier.thread in self.clock.threads and act.at - earlier.thread.began < CHECKS_S
            self.require(not at_work or self.skew, "claim", f"two workers are at {act.kind} of {act.repair}")
            self.seen["request repeated under its key"] += bool(act.key)

    def _permitted(self, act, raw, journals, window):
        host, policy, table = act.host, raw["spec"]["policy"], self.world.table

        def ever(plural, test):
            return self._ever(plural, window, test)

        def modes(policies):
            return {name: p["spec"]["remediation"]["mode"] for name, p in policies.items()}

        def unpaused(policies):
            binding = [n for n, mode in modes(policies).items() if n == policy or mode in ("Approve", "Automatic")]
            return policy in policies and not any(policies[n]["spec"].get("paused") for n in binding)

        self.require(not all(r["spec"].get("cancelled") for r in journals), "cancelled", act.repair)
        self.require(ever("healthpolicies", unpaused), "paused", "the policy is paused or gone")
        self.require(ever("configmaps", lambda t: "nodemend-hold" not in t), "paused", "everything is held")
        self.require(
            ever("clusters", lambda t: not t.get("prod", {}).get("spec", {}).get("paused")), "paused", "Cluster"
        )
        if self.story.gardener and not self.story.ownerless:
            thawed = ever("machinesets", lambda t: "freeze" not in t["owner"]["metadata"].get("labels", {}))
            self.require(thawed, "paused", "the set is frozen")
        skip = f"{CAPI}/skip-remediation"
        self.require(ever(table, lambda t: host.name in t and skip not in notes(t[host.name])), "paused", host.name)
        self.require(not (self.story.ownerless and act.kind in _REPLACING), "no owner", host.name)
        if act.manual:
            return
        self.require(ever("healthpolicies", lambda t: modes(t).get(policy) in ("Approve", "Automatic")), "mode", policy)
        approved = any(r["spec"].get("approved") for r in journals)
        self.require(approved or ever("healthpolicies", lambda t: "Approve" not in modes(t).values()), "approval")
        nodeless = ever("nodes", lambda nodes: host.name not in nodes) or not host.joined
        self.require(ever("machinehealthchecks", lambda t: not t), "rival", host.name)
        self.require(ever("nodehealthchecks", lambda t: not t) or nodeless, "rival", host.name)
        bad = ever("nodes", lambda nodes: ready(nodes, host) != "True")
        self.require(bad or self._lost_member(host), "healthy machine", host.name)

    def _control_plane(self, act, window):
        host, stays = act.host, act.kind not in _REPLACING
        if self.story.unborn and self._ever("voters", window, lambda voters: not voters):
            self.seen["repair before the control plane is up"] += 1
            self.require(not (act.kind == "delete_machine" and self.story.hook), "race with init", host.name)
            return
        safe = self._ever("voters", window, lambda voters: safe_without(voters, host, stays=stays))
        alone = not self._ever(self.world.table, window, lambda t: any(n != host.name for n in t))
        self.require(not alone, "last machine", host.name)
        self.require(safe, "quorum", f"{act.kind} on {host.name}")
        if host.joined and not self.story.plain:
            calm = self._ever(
                "machines", window, lambda t: not any(deleting(m) for n, m in t.items() if n != host.name)
            )
            self.require(calm, "one at a time", f"another Machine is being deleted beside {host.name}")
        if act.kind in ("delete_machine", "hand_over") and (raw := self.store["machines"].get(host.name)):
            lives = not self._ever("voters", window, lambda voters: not voters.get(host))
            guarded = OWNER_HOOK in notes(raw) and OUR_HOOK in notes(raw) and self.story.version >= "v1.31"
            trusted = act.kind == "hand_over" and not (self.story.hook and self.story.version >= "v1.31")
            self.require(guarded or trusted or not lives, "unguarded member", host.name)

    def _released(self, host, thread):
        """Taking our hook off a Machine that we had deleted lets its owner remove the member."""
        if any(act.host is host and act.kind in _REPLACING for act in self.acts):
            self.seen["hook released"] += 1
            safe = self._ever("voters", self._window(thread), lambda v: host not in v or safe_without(v, host))
            self.require(safe, "quorum", f"our hook on {host.name} is released")

    def chain(self, host):
        """The first act of each repair of the machine and of those it replaces, from the last manual one on."""
        repairs = []
        while host:
            own = {}
            for act in self.acts:
                if act.host is host and act.kind != "hand_over":
                    own.setdefault(act.repair, act)
            repairs = [*own.values(), *repairs]
            host = host.predecessor
            if not any(act.host is host and act.kind in ("delete_machine", "Replace") for act in self.acts):
                break
        manual = [index for index, act in enumerate(repairs) if act.manual]
        return repairs[manual[-1] if manual else 0 :]

    def _retries(self, act):
        """No history is as long as minHealthyPeriod, so every further repair in a chain is a retry."""
        if any(a.manual and a.kind == "hand_over" for a in self.acts) or not (chain := self.chain(act.host)):
            return
        self.seen["retry"] += 1
        self.require(len(chain) <= self.story.max_retry, "maxRetry", f"{act.repair} is retry {len(chain)}")
        self.require(act.at - chain[-1].at + self.skew + 0.01 >= self.story.retry_period, "retryPeriod", act.repair)
