"""What must be true once the faults have stopped: what can be repaired is, and nothing of ours is left behind."""

from collections import Counter

from tests.simulation.manifests import MARK, OUR_HOOK
from tests.simulation.oracle import excuses, nodes
from tests.simulation.oracle.allowances import EXCUSES
from tests.simulation.oracle.repairs import FINISHED, holds_slot, phase
from tests.simulation.store import condition
from tests.simulation.world import deleting, notes

PATIENCE_S = 150.0
"""How long after the last fault everything must be at rest."""


def patience(oracle):
    """A worker whose clock is ahead makes each retry of its repair wait that much longer."""
    ahead = sum(repair.spread for repair in oracle.repairs.values() if repair.acts)
    return PATIENCE_S + (ahead if oracle.story.retry_period else 0)


def unrest(oracle, waited):
    """The first thing that is not yet as it should end, as a rule and its detail; None if all is at rest."""
    rest = _Rest(oracle)
    problem = next(rest.problems(), None)
    rest.used["excuse: slow clock"] += waited > PATIENCE_S + 1
    oracle.excused = Counter() if problem else rest.used
    return problem


class _Rest:
    def __init__(self, oracle):
        self.oracle, self.world, self.store = oracle, oracle.world, oracle.store
        self.repairs = [repair for repair in oracle.repairs.values() if _stored(oracle, repair)]
        self.used = Counter()

    def _excuse(self, name):
        if name:
            assert name in EXCUSES
            self.used[f"excuse: {name}"] += 1
        return name

    def _overtaken(self, repairs):
        late = any(repair.overtaken for repair in repairs)
        self.used["allowance: overtaken request"] += late
        return late

    def _of(self, host):
        return [repair for repair in self.oracle.repairs.values() if repair.host is host]

    def _may_have_left(self, marks, host):
        """A remediator's object has only a name, so a late request makes it for whichever machine has that by then."""
        if marks == ["remediator"]:
            return [repair for repair in self.oracle.repairs.values() if repair.host.name == host.name]
        return self._of(host)

    def problems(self):
        if self.world.quorate:
            for host, shown in self.oracle.fleet.now.machines.items():
                yield from self._machine(host, shown)
            yield from self._owner()
        else:
            self._excuse("quorum lost")
            yield from self._without_quorum()
        for repair in self.repairs:
            yield from self._repair(repair)
        yield from self._acts()

    def _machine(self, host, shown):
        oracle = self.oracle
        if shown.deleting:
            if not self._excuse(excuses.of_deletion(oracle, host)):
                yield "deletion stuck", host.name
        elif shown.bad or not shown.ready:
            if not (excuse := self._excuse(excuses.of_machine(oracle, host))):
                yield "not repaired", host.name
            elif excuse not in excuses.BEFORE_A_HOLD and not self._explained(host):
                yield "no reason given", f"{host.name} ({excuse})"
        elif not shown.well:  # no rule matches, but it has given no sign of recovery either
            return
        elif (left := self._marks(host)) and not self._overtaken(self._may_have_left(left, host)):
            still_open = (excuses.of_repair(oracle, repair) for repair in self._of(host) if _stored(oracle, repair))
            why = next((why for why in still_open if why not in ("", "request waits")), "")
            if not self._excuse(why or (left == ["verdict"] and excuses.of_verdict(oracle, host))):
                yield f"{left[0]} left", host.name

    def _holder(self, host):
        return self.world.node_of(host) if self.world.verdicts == "nodes" else self.store["machines"][host.name]

    def _explained(self, host):
        if not (raw := self._holder(host)):  # with no Node to carry conditions, its policy shows the hold
            policies = self.store["healthpolicies"].values()
            listed = (entry for policy in policies for entry in policy.get("status", {}).get("unhealthy", ()))
            return any(e["name"] == host.name and e["state"] == "Failed" and e.get("hold") for e in listed)
        return condition(raw, "HealthCheckSucceeded").get("status") == "False" and condition(
            raw, "ExternallyRemediated"
        )

    def _marks(self, host):
        spec, raw = self.world.node_of(host)["spec"], self.store[self.world.table][host.name]
        # A repair by hand that is held halfway is not over. Its marks must go once `Faults.give_up` has cancelled it.
        waiting = (r for r in self._of(host) if r.manual and phase(r.raw) == "Waiting" and not r.deleted)
        held = {
            step["name"] for r in waiting if not r.raw["spec"].get("cancelled") for step in r.status.get("steps", ())
        }
        left = {
            "hook": OUR_HOOK in notes(raw),
            "order": condition(raw, "OwnerRemediated"),
            "cordon": spec.get("unschedulable") and "cordon_node" not in held,
            "taint": spec.get("taints"),
            "remediator": host.name in self.store["reboots"] and "create_remediator" not in held,
            "verdict": condition(self._holder(host), "HealthCheckSucceeded").get("status") not in (None, "True"),
        }
        return [what for what, present in left.items() if present]

    def _owner(self):
        machines = self.oracle.fleet.now.machines
        wanted = self.world.size + self.store["owner"].get("rolling", 0)  # a rollout wants one more
        complete = len(machines) >= wanted and not any(shown.deleting for shown in machines.values())
        for owner in self.store["kubeadmcontrolplanes"].values():
            if complete and (mark := notes(owner).get(MARK)):
                marking = [repair for repair in self.oracle.repairs.values() if f'"{repair.host.name}"' in mark]
                still_open = (excuses.of_repair(self.oracle, r) for r in marking if phase(r.raw) == "Running")
                if not (self._overtaken(marking) or self._excuse(next(filter(None, still_open), ""))):
                    yield "mark left", mark

    def _without_quorum(self):
        """The workload API server is down, and every controller with it. The management cluster is not."""
        for name, policy in self.store["healthpolicies"].items():
            if condition(policy, "Frozen").get("status") != "True":
                yield "no reason given", f"policy {name} does not say that it is frozen"
        for raw in self.store["machines"].values():
            host = self.world.host(raw["metadata"]["uid"])
            standing = condition(raw, "OwnerRemediated") and not deleting(raw)
            if standing and not self._overtaken(self._of(host)):
                yield "order left", host.name

    def _repair(self, repair):
        oracle, host, now = self.oracle, repair.host, phase(repair.raw)
        shown = oracle.fleet.now.machines.get(host)
        well, slot = bool(shown and shown.well), holds_slot(self.store["configmaps"], repair)
        done_with = now in FINISHED and (well or not shown) and self.world.quorate
        problems = {
            "unfinished": now in (None, "Running") or repair.status.get("next"),
            "request ignored": now == "Waiting" and repair.manual,
            "slot left": slot,
            "finalizer left": done_with and repair.raw["metadata"].get("finalizers"),
        }
        if now == "Waiting" and (host.retired or (well and not repair.manual)) and self.world.quorate:
            problems["unfinished"] = True
        if rule := next((rule for rule, present in problems.items() if present), ""):
            why = excuses.of_repair(oracle, repair)
            if why == "request waits" and (problems["unfinished"] or slot):
                why = ""
            if not self._excuse(why):
                yield rule, repair.name
        if why_unasked := excuses.drain_waits(oracle, repair) and nodes.never_asked(
            oracle, repair, repair.drains[0].began
        ):
            yield "pod never asked", why_unasked[0]

    def _acts(self):
        for act in self.oracle.acts:
            repair, shown = act.repair, self.oracle.fleet.now.machines.get(act.host)
            on_record = any(s["name"] == act.thread.step and s["state"] != "Retrying" for s in repair.status["steps"])
            if not (on_record or self._overtaken([repair])):
                yield "act not on record", f"{act.kind} of {repair.name}"
            stays = act.kind == "remove_member" and shown and not (shown.deleting or self.world.story.plain)
            if stays and not (self._excuse(excuses.of_half_a_repair(self.oracle, repair)) or self._overtaken([repair])):
                yield "half a repair", f"{act.host.name} has lost its member and stays"


def _stored(oracle, repair):
    return oracle.store["remediations"].get(repair.name) is repair.raw
