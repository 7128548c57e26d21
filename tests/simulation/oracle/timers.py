"""No timeout is cut short: that of a rule, of a machine's startup, or of a rung."""

from itertools import pairwise

from tests.simulation.manifests import RECOVERY_S, RUNG_S, STARTUP_S
from tests.simulation.oracle import control_plane, freezes
from tests.simulation.oracle.fleet import MISSING
from tests.simulation.oracle.repairs import deeds
from tests.simulation.oracle.sight import LAG_S, VIEW_S, overlap, without

_JITTER_S = 0.03
"""Two events of one watch take different times to arrive."""
_RULES = (lambda shown: shown.unready, lambda shown: shown.pressure)


def check_overdue(oracle, host, thread, rule):
    """Returns the earliest moment at which the machine may have failed."""
    due = _due(oracle, host, thread.process, thread.began)
    last_fresh = oracle.sight.held_up_since(thread.began) + VIEW_S
    if oracle.store["astray"]:  # nothing of this cluster has been in view since then
        last_fresh = min(last_fresh, oracle.store.timeline("astray")[-1][0])
    if due is None and rule == "early verdict" and last_fresh < thread.began:
        due = _due(oracle, host, thread.process, last_fresh)
        oracle.allow("delayed verdict", due is not None)
    oracle.require(due is not None, rule, host.name)
    return thread.began if due is None else due


def _due(oracle, host, watcher, now):
    story = oracle.story
    view = oracle.sight.of_watcher(now)
    missing = oracle.fleet.spans(host, lambda shown: shown.ready == MISSING)
    # A machine that had failed when its Node went has not recovered by that.
    went = next((a for a, b in missing if a <= now and b >= view.start), now)
    # Nor does a spell end while its Node is away.
    back = {gone: returned for gone, returned in missing if returned <= now}
    spells = ([(a, back.get(b, b)) for a, b in oracle.fleet.spans(host, test)] for test in _RULES)
    timers = [*((bad, story.timeout, went) for bad in spells), (missing, story.grace, now)]
    timers = [timer for timer in timers if any(a <= now and b >= min(view.start, went) for a, b in timer[0])]

    for allowance in ("", "watcher's view", "unseen recovery", "watcher's clock"):
        unseen = oracle.sight.unseen() if allowance in ("unseen recovery", "watcher's clock") else []
        for bad, timeout, until in timers:
            began, lasted = _spell(bad, until, unseen, _JITTER_S if allowance else 0)
            lasted += overlap(unseen, until, now)
            ahead = oracle.sight.ahead(watcher, began) if allowance == "watcher's clock" else 0
            if lasted + ahead >= timeout and (allowance or any(a <= until <= b for a, b in bad)):
                oracle.allow(allowance, bool(allowance))
                return began + timeout - ahead
    return _startup_due(oracle, host, watcher, view)


def _spell(bad, now, unseen, jitter):
    """When the current bad spell began, and how much of it was bad. Bad time adds up across short recoveries."""
    stretches = [(a, min(b, now)) for a, b in bad if a <= now]
    began, lasted = stretches[0][0] if stretches else now, 0.0
    for (start, end), (relapse, _) in pairwise([*stretches, (now, now)]):
        missed = overlap(unseen, end, relapse)
        if relapse - end - missed >= RECOVERY_S + jitter:
            began, lasted = relapse, 0.0
        else:
            lasted += end - start + missed + min(jitter, relapse - end)
    return began, lasted + jitter


def _startup_due(oracle, host, watcher, view):
    now = view.end
    nodeless = oracle.fleet.spans(host, lambda shown: not shown.ready)
    if not nodeless or nodeless[0][1] < view.start:
        return None

    def due(shut_out, slack=0.0):
        """The timeout starts again after each stretch in which etcd admitted nobody."""
        chances = without([(host.born, now)], shut_out)
        starts = (a for a, b in chances if b - a + (slack if a == host.born else LAG_S) >= STARTUP_S)
        return next((a + STARTUP_S - slack for a in starts), None)

    down = control_plane.voter_down(oracle)
    known = control_plane.known_voter_down(oracle, host, watcher)
    ahead = max(0.0, watcher.skew) if watcher.began + LAG_S > host.born else 0.0
    for allowance, found in (
        ("", due(down)),
        ("whole seconds", due(down, 1)),
        ("unmeasured voter", due(known, 1)),
        ("watcher's clock", due(known, 1 + ahead)),
    ):
        if found is not None:
            oracle.allow(allowance or "watcher's view", bool(allowance) or nodeless[0][1] < now)
            return found
    return None


def check_rung_over(oracle, request, process):
    """The rung of that request is given up. Its provider has reported failure, or its timeout has run while thawed."""
    now, host = oracle.clock.now, request.host
    if _failed(oracle, request):
        return
    oracle.seen["rung timed out"] += 1

    def short_by(frozen):
        return RUNG_S - (now - request.window.start - overlap(frozen, request.at, now)) - 2 * LAG_S

    frozen, known = freezes.frozen_stretches(oracle, host)
    oracle.seen["rung stood still"] += overlap(known, request.at, now) > 1
    served = (
        short_by(frozen) <= 0
        or oracle.allow("unseen freeze", short_by(known) <= 0)
        or oracle.allow("watcher's clock", short_by(known) <= oracle.sight.ahead(process, request.at))
        or oracle.allow("overtaken request", request.repair.overtaken)
    )
    oracle.require(served, "early escalation", f"{request.kind} on {host.name} had {short_by(known):.1f}s left")


def _failed(oracle, request):
    if request.kind == "hand_over":
        return any(deed.at >= request.window.start for deed in deeds(oracle, request.host, "owner refused"))
    if request.key:
        call = oracle.world.calls[request.key]
        return call.reply["failed"] and bool(call.answered)
    return request.kind == "create_remediator" and oracle.story.provider == "fails"
