"""What must be true once the faults have stopped: what can be repaired is, and nothing of ours is left behind."""

from tests.simulation.manifests import MARK, OUR_HOOK
from tests.simulation.oracle import limit, phase, ready, safe_without
from tests.simulation.store import condition
from tests.simulation.world import deleting, notes


def unrest(oracle):
    """The first thing that is not yet as it should end, as a rule and its detail; None if all is at rest."""
    if not oracle.world.quorate:  # nobody can do anything, and the oracle has seen to it that we are not to blame
        return None
    return next(_unrest(oracle, oracle.world, oracle.store), None)


def _unrest(oracle, world, store):
    repairs, stuck = store["remediations"], []
    for host in world.hosts.values():
        raw = store[world.table].get(host.name)
        if world.story.plain and not host.joined:  # no API server has ever heard of it
            continue
        if raw and deleting(raw):
            if not _deletion_waits(oracle, host):
                yield "deletion stuck", host.name
            stuck.append(host.uid)
        elif ready(store["nodes"], host) != "True" or host.ready != "True":
            if not (excuse := _excuse(oracle, host)):
                yield "not repaired", host.name
            if excuse not in ("mode", "frozen", "too many") and not _explained(oracle, host):
                yield "no reason given", host.name
        elif not (oracle.overtaken or any(_stands_still(oracle, r) for r in repairs.values())):
            yield from _marks(world, store, host, raw)
    for name, raw in repairs.items():
        status, host = raw.get("status", {}), oracle.host(raw["spec"]["machine"]["uid"])
        unknowable = status.get("next") == "remove_member" and not any(_visible(oracle).values())
        if host.uid in stuck or unknowable or _stands_still(oracle, raw):
            continue
        if phase(raw) in (None, "Running") or status.get("next"):
            yield "unfinished", name
        if phase(raw) == "Waiting" and (host.retired or (_well(oracle, host) and not raw["spec"].get("manual"))):
            yield "unfinished", name
        if phase(raw) == "Waiting" and raw["spec"].get("manual") and not _request_may_wait(oracle, host, status):
            yield "request ignored", name
        if any(raw["metadata"]["uid"] in n.get("data", {}).get("slots", "") for n in store["configmaps"].values()):
            yield "slot left", name
    for act in oracle.acts if not oracle.overtaken else ():
        steps = repairs[act.repair]["status"]["steps"]
        if not any(s["name"] == act.thread.step and s["state"] != "Retrying" for s in steps):
            yield "act not on record", f"{act.kind} of {act.repair}"
        if act.kind == "remove_member" and not (act.host.retired or act.host.uid in stuck or world.story.plain):
            yield "half a repair", f"{act.host.name} has lost its member and stays"
    for owner in store["kubeadmcontrolplanes"].values():
        if MARK in notes(owner) and not stuck and len(world.hosts) >= world.story.size and not oracle.overtaken:
            yield "mark left", notes(owner)[MARK]


def _stands_still(oracle, repair):
    """A rung does not time out in a freeze, so it keeps its slot for as long as that lasts."""
    host, now = oracle.host(repair["spec"]["machine"]["uid"]), oracle.clock.now
    return phase(repair) == "Running" and repair["status"].get("rungDeadline") and oracle.frozen(host, (now, now))


def _may_have_acted(repair):
    """A request that got no answer, or was overtaken by someone else's delete, counts toward the retry limit too."""
    counted = (
        "remove_member",
        "mark_control_plane",
        "delete_machine",
        "hand_over",
        "create_remediator",
        "call_webhook",
    )
    steps = repair.get("status", {}).get("steps", ())
    return any(step["name"] in counted and step["state"] != "Retrying" for step in steps)


def _well(oracle, host):
    return ready(oracle.store["nodes"], host) == "True"


def _explained(oracle, host):
    raw = oracle.store[oracle.world.verdicts].get(host.name)
    if oracle.story.gardener and not raw:  # with no Node to carry conditions, its policy shows the hold
        listed = (m for p in oracle.store["healthpolicies"].values() for m in p.get("status", {}).get("unhealthy", ()))
        return any(entry["name"] == host.name and entry["state"] == "Failed" and entry.get("hold") for entry in listed)
    return condition(raw, "HealthCheckSucceeded").get("status") == "False" and condition(raw, "ExternallyRemediated")


def _marks(world, store, host, raw):
    spec, holder = store["nodes"][host.name]["spec"], store[world.verdicts][host.name]
    # A repair by hand that is held halfway is not over. Its marks must go once `Faults.give_up` has cancelled it.
    own = (r for r in store["remediations"].values() if r["spec"]["machine"]["uid"] == host.uid)
    waiting = (r for r in own if r["spec"].get("manual") and phase(r) == "Waiting")
    held = {step["name"] for r in waiting if not r["spec"].get("cancelled") for step in r["status"].get("steps", ())}
    left = {
        "hook": OUR_HOOK in notes(raw),
        "order": condition(raw, "OwnerRemediated"),
        "cordon": spec.get("unschedulable") and "cordon_node" not in held,
        "taint": spec.get("taints"),
        "remediator": host.name in store["reboots"] and "create_remediator" not in held,
        "verdict": condition(holder, "HealthCheckSucceeded").get("status") not in (None, "True"),
    }
    return [(f"{what} left", host.name) for what, present in left.items() if present]


def _visible(oracle):
    """As far as anyone can measure: a port-forward does not reach a member behind a silent kubelet."""
    return {h: runs and (oracle.story.direct or h.ready != "Unknown") for h, runs in oracle.store["voters"].items()}


def _unsafe(oracle, host, *, stays=False):
    return not safe_without(_visible(oracle), host, stays=stays)


def _deletion_waits(oracle, host):
    ours = OUR_HOOK in notes(oracle.store["machines"][host.name])
    return oracle.world.hook_sticks(host) or (ours and host in oracle.world.members and _unsafe(oracle, host))


def _going(oracle, host):
    machines = oracle.store["machines"]
    return [
        h for h in oracle.world.hosts.values() if h is not host and h.name in machines and deleting(machines[h.name])
    ]


def _serving(oracle, host):
    others = (h for h in oracle.world.hosts.values() if h is not host and h not in _going(oracle, host))
    return [h for h in others if _well(oracle, h) and h.etcd_runs]


def _request_may_wait(oracle, host, status):
    """Few gates hold a repair by hand."""
    story, repairs = oracle.story, oracle.store["remediations"].values()
    action = story.ladder[min(status["rung"], len(story.ladder) - 1)]
    if story.ownerless and action in ("Delete", "Owner"):
        return True
    busy = _going(oracle, host) or any(_stands_still(oracle, r) for r in repairs)
    return story.control_plane and (
        busy or not _serving(oracle, host) or _unsafe(oracle, host, stays=action in ("Restart", "Template"))
    )


def _excuse(oracle, host):
    """Why a bad machine may stay as it is."""
    story, world, now = oracle.story, oracle.world, oracle.clock.now
    others = [h for h in world.hosts.values() if h is not host]
    repairs = [r for r in oracle.store["remediations"].values() if r["spec"]["machine"]["uid"] == host.uid]
    acted = [act for act in oracle.acts if act.host is host]
    going = _going(oracle, host)
    if not {story.mode, story.second_mode} & {"Approve", "Automatic"}:
        return "mode"
    if oracle.frozen(host, (now, now)) or any(_stands_still(oracle, r) for r in oracle.store["remediations"].values()):
        return "frozen"
    if 1 + sum(not _well(oracle, h) or h in going for h in others) > limit(story.max_unhealthy, len(world.hosts)):
        return "too many"
    if story.ownerless and story.ladder[-1] in ("Delete", "Owner") and (acted or len(story.ladder) == 1):
        return "no owner"
    if any(r["spec"].get("cancelled") for r in repairs):
        return "cancelled"
    # An owner always acts in time, unless a watcher whose clock is ahead takes over and cuts that time short.
    sure = story.ladder[-1] == "Delete" or (story.ladder[-1] == "Owner" and not oracle.skew)
    if not sure and any(act.rung == len(story.ladder) - 1 for act in acted):
        return "no action left"
    tried = {name for name, r in oracle.store["remediations"].items() if _may_have_acted(r)}
    is_retry = acted or host.born or any(map(_may_have_acted, repairs))
    if is_retry and len(tried | {act.repair for act in oracle.acts}) > story.max_retry:
        return "retries"
    if story.control_plane and world.initialised:
        serving = _serving(oracle, host)
        restarts = story.ladder[0] in ("Restart", "Template")
        if not serving or _unsafe(oracle, host, stays=restarts):
            return "quorum"
        short = len(serving) < story.size - 1 and oracle.acts and host.etcd_runs
        if going or short or (not story.plain and world.hook_sticks(host)):
            return "busy"
    return ""
