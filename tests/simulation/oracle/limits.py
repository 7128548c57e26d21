"""What only the watcher can judge: freezes, maxUnhealthy, maxInFlight, and whether the owner can make a Machine.

Each is checked when a repair is admitted, and again at its act.
"""

from tests.simulation.manifests import RUNG_S, STARTUP_S
from tests.simulation.oracle import control_plane
from tests.simulation.oracle.fleet import limit
from tests.simulation.oracle.freezes import frozen, frozen_scopes
from tests.simulation.oracle.repairs import heirs, phase
from tests.simulation.oracle.sight import LAG_S, QUEUED_S


def check_admission(oracle, repair, thread):
    story, sight, decided, name = oracle.story, oracle.sight, thread.began, repair.name
    view = sight.of_watcher(decided)
    witnessed = [(a, b) for a, b in sight.outages if thread.process.began < a < b - LAG_S]
    oracle.require(not any(a + LAG_S < decided < b for a, b in witnessed), "blind", name)
    if repair.manual:
        return
    oracle.require(not (rule := _broken(oracle, repair, view)), rule, name)
    running = [r for r in oracle.repairs.values() if r is not repair and phase(r.raw) == "Running"]
    automatic = [r for r in running if not (r.manual or r.deleted)]
    oracle.require(_has_room(oracle, repair.host, automatic, view), "maxInFlight", name)

    first_contact = decided >= story.grace or oracle.allow(
        "watcher's clock", decided + sight.ahead(thread.process, 0) >= story.grace
    )
    oracle.require(first_contact, "grace", f"{name} starts right after first contact")
    if thawed := [b for _, b in witnessed if b <= decided < b + story.grace]:
        stalled = any(a <= decided <= b + LAG_S and b != thawed[-1] for a, b in sight.fog)
        oracle.require(oracle.allow("watcher's view", stalled), "grace", name)
    for back in (story.grace / 2, story.grace - LAG_S):
        window = sight.of_watcher(decided - back)
        if window.start > thread.process.began + 1 and _policies_stood(oracle, window.start):
            held = frozen(oracle, repair.host, window) or _too_many(oracle, window)
            oracle.require(not held, "grace", name)


def check_act(oracle, act):
    """A rung's first irreversible step."""
    repair, thread, sight = act.repair, act.thread, oracle.sight
    if repair.manual:
        return

    def broken(window):
        crowded = not _has_room(oracle, act.host, _in_flight(oracle, repair, window), window)
        return _broken(oracle, repair, window, act.kind) or "maxInFlight" * crowded

    if rule := broken(sight.of_queued_step(thread)):
        behind = max(repair.clocks) - thread.process.skew
        excused = oracle.allow("sent by hand", thread.by_hand) or oracle.allow(
            "worker's clock", behind > 0 and not broken(sight.of_queued_step(thread, QUEUED_S + behind))
        )
        oracle.require(excused, rule, f"{act.kind} on {act.host.name}")


def _broken(oracle, repair, window, kind=""):
    """The first rule that holds the repair for the whole window."""
    host, deletes = repair.host, kind in ("delete_machine", "hand_over")
    if frozen(oracle, host, window):
        return "frozen"
    if _too_many(oracle, window):
        return "maxUnhealthy"
    exempt = control_plane.may_be_dead(oracle, host, window)
    if deletes and _owner_cannot_replace(oracle, window) and not oracle.allow("dead member first", exempt):
        return "shrinking pool"

    def holds(window):
        shrinks = deletes and not exempt and _owner_cannot_replace(oracle, window)
        return frozen_scopes(oracle, host, window) or _too_many(oracle, window) or shrinks

    now = oracle.clock.now
    oracle.allow(window.allowance, holds(window._replace(start=now, end=now)) and not holds(window))
    return ""


def _policies_stood(oracle, since):
    tables = oracle.store.during("healthpolicies", since, oracle.clock.now)
    return len({tuple(policy["metadata"]["uid"] for policy in table.values()) for table in tables}) == 1


def _too_many(oracle, window):
    states = [state.machines for state in oracle.fleet.during(window.start, window.end)]
    bad = [h for h in states[0] if all(h in shown and shown[h].bad and not shown[h].deleting for shown in states)]
    return len(bad) > limit(oracle.story.max_unhealthy, max(map(len, states)))


def _has_room(oracle, host, others, window):
    total = max(len(state.machines) for state in oracle.fleet.during(window.start, window.end))
    room = limit(oracle.story.max_in_flight, total + len(others))
    return len(others) < room or control_plane.needs_no_turn(oracle, host, others, window)


def _in_flight(oracle, repair, window):
    """The other automatic repairs that had acted before the window, and cannot have ended by its end."""
    states = [state.machines for state in oracle.fleet.during(window.start, window.end)]

    def runs(act):
        if all(act.host in shown and shown[act.host].deleting for shown in states):
            return act.kind == "delete_machine"
        if act.kind not in ("Restart", "create_remediator") or oracle.story.provider == "fails":
            return act.kind == "delete_machine" and _replacement_is_awaited(oracle, act, window)
        since = oracle.fleet.during(act.window.start, window.end)
        down = all(act.host in s.machines and s.machines[act.host].bad for s in since)
        going = not down or heirs(oracle, act.host) or any(s.machines[act.host].deleting for s in since)
        return not going and _in_time(oracle, act, window)

    others = (r for r in oracle.repairs.values() if r is not repair and r.acts and not (r.manual or r.deleted))
    return [r for r in others if r.acts[-1].at < window.start and runs(r.acts[-1]) and not r.overtaken]


def _in_time(oracle, act, window):
    return window.end + act.repair.spread < act.window.start + RUNG_S


def _replacement_is_awaited(oracle, act, window):
    newer = [host for host in oracle.world.everyone if host.born > act.repair.admitted_at]
    settled = any(host.joined or host.retired or window.end - host.born > STARTUP_S - 1 for host in newer)
    wanted = min(owner["size"] for owner in oracle.store.during("owner", act.at, window.end))
    fleets = oracle.fleet.during(act.at, window.end)
    short = all(len(state.machines.keys() - {act.host, *newer}) < wanted for state in fleets)
    return short and not settled and _in_time(oracle, act, window)


def short_since_no_replacement(oracle, window):
    """The repairs that ended NoReplacement, if the owner has been short of a machine from then to the window's end."""

    def short(since):
        wanted = min(owner["size"] for owner in oracle.store.during("owner", since, window.end))
        return all(len(state.machines) < wanted for state in oracle.fleet.during(since, window.end))

    ended = (r for r in oracle.repairs.values() if r.ended and r.ended[1] == "NoReplacement" and not r.deleted)
    return [r for r in ended if r.ended[0] < window.start and short(r.ended[0])]


def _owner_cannot_replace(oracle, window):
    announced = all(owner["barren"] == "announced" for owner in oracle.store.during("owner", window.start, window.end))
    unreplaced = short_since_no_replacement(oracle, window)
    made_since = any(h.born > r.acts[0].at for r in unreplaced if r.acts for h in oracle.world.everyone)
    return announced or (bool(unreplaced) and not made_since)


def check_replacement_wanted(oracle, repair, view, *, wanted):
    """The repair ends, and says that its owner wanted a replacement, or that it did not."""
    owners = oracle.during("owner", view)
    fleets = [state.machines for state in oracle.during("fleet", view)]
    if not wanted:
        enough = max(map(len, fleets)) >= min(owner["size"] for owner in owners)
        oracle.require(enough, "replacement needed", f"{repair.name} ends while its owner is short of a machine")
    elif repair.acts and not any(host.born > repair.admitted_at for host in oracle.world.everyone):
        staying = min(sum(not shown.deleting for shown in machines.values()) for machines in fleets)
        short = staying < max(owner["size"] + owner["rolling"] for owner in owners)  # a rollout wants one more
        oracle.require(short, "needless wait", f"{repair.name} waited for a machine that nobody wants")
