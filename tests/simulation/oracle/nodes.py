"""Drains, fences, and the evidence that it takes to call a machine healed."""

from itertools import dropwhile

from tests.simulation.manifests import RUNG_S
from tests.simulation.oracle.control_plane import safe_without
from tests.simulation.oracle.repairs import deeds, evictions, heirs
from tests.simulation.oracle.sight import LAG_S, Window

FENCE_S = 4.0


def pods_that_stayed(oracle, host, since):
    """The names of the pods that have been on the machine's Node from then to now."""
    first, last = oracle.store.during("pods", since, since)[-1], oracle.store["pods"]
    there = (name for name, pod in last.items() if pod["spec"]["nodeName"] == host.name and name in first)
    stayed = (name for name in there if first[name]["metadata"]["uid"] == last[name]["metadata"]["uid"])
    return [name for name in stayed if "deletionTimestamp" not in last[name]["metadata"]]


def never_asked(oracle, repair, since):
    asked = {eviction.pod for eviction in evictions(oracle, repair)}
    return [pod for pod in pods_that_stayed(oracle, repair.host, since) if pod not in asked]


def must_wait(oracle, host, window, *, refused):
    """Why the drain may not end at its deadline with pods left."""
    story = oracle.story
    if not story.drain_timeout or story.on_drain_timeout == "Hold":
        return "the policy sets no deadline that ends it"
    ready = all(host in s.machines and s.machines[host].ready == "True" for s in oracle.during("fleet", window))
    return "its Node is Ready and a budget refuses" if ready and refused and not story.on_drain_timeout else ""


def check_drained(oracle, act):
    """A webhook is about to cut a plain Node's power."""
    repair, host = act.repair, act.host
    began = repair.drains[0].began if repair.drains else act.window.start
    if not (left := pods_that_stayed(oracle, host, began)):
        return
    oracle.require(repair.drains, "power cut", f"{host.name} was not drained")
    if not repair.drains:
        return
    last = repair.drains[-1]
    window = Window(last.began, last.sent, "")
    refused = any(all(guards.get(pod) == "budget" for guards in oracle.during("guards", window)) for pod in left)
    why = must_wait(oracle, host, window, refused=refused)
    oracle.require(not why, "power cut", f"{left[0]} is still on {host.name}, and {why}")
    short_by = began + oracle.story.drain_timeout - last.sent
    waited = short_by <= 0 or oracle.allow("worker's clock", short_by <= repair.spread)
    oracle.require(waited, "power cut", f"the drain of {host.name} had {short_by:.1f}s left")
    if unasked := never_asked(oracle, repair, began):
        hindered = oracle.allow("drain hindered", oracle.sight.hindered(began, last.sent))
        oracle.require(hindered, "pod never asked", unasked[0])


def check_fence(oracle, host):
    oracle.seen["fence"] += 1
    oracle.require(host.powered_off, "fence", f"no provider said that {host.name} is powered off")


def check_fenced_in_time(oracle, act):
    """A provider may say only once that the power is off. One write that fails does not lose that."""
    host, call, since = act.host, oracle.world.calls[act.key], Window(act.at + LAG_S, oracle.clock.now, "")
    told = call.reply["poweredOff"] and act.at in call.answered
    off = not any(hosts[host].up for hosts in oracle.during("hosts", since) if host in hosts)
    nodes = (oracle.world.node_of(host, table) for table in oracle.during("nodes", since))
    if told and off and oracle.world.quorate and all(node and not node["spec"].get("taints") for node in nodes):
        if oracle.allow("host taken over", any(heir.joined for heir in heirs(oracle, host))):
            return
        hindered = oracle.sight.hindered(act.window.start, oracle.clock.now, but_for_one="lose_journal")
        oracle.require(oracle.allow("fence hindered", hindered), "not fenced", act.host.name)


def _has_reported(oracle, act, window):
    """Somewhere in the window its Node is well, and has booted or changed its status since the act."""
    since = oracle.sight.of_watcher(act.window.start).start
    before, *after = (state.machines.get(act.host) for state in oracle.fleet.during(since, window.end))
    reports = list(dropwhile(lambda shown: shown == before, after))
    recent = reports[-len(oracle.during("fleet", window)) :]
    if not any(shown and shown.well for shown in recent):
        return False
    oracle.allow(window.allowance, not (recent[-1] and recent[-1].well))
    return True


def _has_answered(oracle, act):
    if not act.key or oracle.world.calls[act.key].answered:
        return True
    timed_out = oracle.clock.now + act.repair.spread >= act.window.start + RUNG_S
    # No call goes to a control plane's provider while quorum forbids the restart, not even one that only asks again.
    voters = oracle.store.during("voters", act.at, act.at + RUNG_S) if oracle.story.control_plane else ()
    forbidden = any(not safe_without(table, act.host, stays=True) for table in voters)
    hindered = forbidden or oracle.sight.hindered(act.at, act.at + RUNG_S)
    return oracle.allow("provider never answered", timed_out and hindered)


def _last_request(repair):
    """If that went to a provider."""
    asked = repair.acts and repair.acts[-1].kind in ("Restart", "Replace", "create_remediator")
    return repair.last_request if asked else None


def check_healed(oracle, repair, thread):
    if request := _last_request(repair):
        oracle.seen["healed"] += 1
        reported = _has_reported(oracle, request, oracle.sight.of_writer(thread))
        oracle.require(reported, "healed without evidence", f"{repair.host.name} has not reported that it is well")
        oracle.require(_has_answered(oracle, request), "healed without evidence", "its provider is still at work")


def check_uncordoned(oracle, host):
    by_people = deeds(oracle, host, "cordoned", "uncordoned")
    oracle.require(not by_people or by_people[-1].what != "cordoned", "foreign cordon", host.name)


def check_unfenced(oracle, host, thread):
    """Our taint or cordon comes off. The watcher may have decided on that at any time since the request."""
    repair = oracle.repair_of(thread)
    if repair and (request := _last_request(repair)) and not heirs(oracle, host):
        reported = _has_reported(oracle, request, Window(request.window.start, oracle.clock.now, "queued step"))
        evidence = (reported and _has_answered(oracle, request)) or oracle.allow("overtaken request", repair.overtaken)
        oracle.require(evidence, "unfenced without evidence", host.name)
