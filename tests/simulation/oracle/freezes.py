"""When a machine is frozen, and how much of that a watcher must know."""

from tests.simulation.oracle import control_plane
from tests.simulation.oracle.fleet import MISSING, WHOLE_CLUSTER
from tests.simulation.oracle.sight import LAG_S, QUEUED_S, SHORT_CUT_S, VIEW_S, overlap, spans, without


def frozen_scopes(oracle, host, window):
    """Those of the machine's scopes that are frozen for the whole window."""
    first, *rest = states = oracle.during("fleet", window)
    lasting = (scope for scope in first.frozen if all(scope in state.frozen for state in rest))
    return [scope for scope in lasting if all(scope in oracle.fleet.scopes(host, state) for state in states)]


def frozen(oracle, host, window):
    """For the whole window, one scope of the machine's is frozen or we are shown another cluster."""
    if all(oracle.during("astray", window)):
        return True
    scopes, states = frozen_scopes(oracle, host, window), oracle.during("fleet", window)
    known = any(all(_knowable(oracle, state, scope) for state in states) for scope in scopes)
    oracle.allow("unseen freeze", scopes and not known)
    return known


def _knowable(oracle, state, scope):
    """What is left of a freeze after removals does not show how it began, and a missing Node shows no zone."""
    began, ended = state.frozen[scope]
    if ended is not None and not oracle.sight.remembers(began, ended):
        return False
    in_zone = (host for host in state.machines if scope != WHOLE_CLUSTER and oracle.world.zone(host) == scope)
    missing = (host for host in in_zone if state.machines[host].ready == MISSING)
    return all(oracle.sight.remembers(host.born, oracle.fleet.node_went(host) + 2 * LAG_S) for host in missing)


def frozen_stretches(oracle, host):
    """When the machine was frozen; and the parts of that which every later watcher must know of."""
    sight, unseen = oracle.sight, oracle.sight.unseen()

    def dark(state, test=lambda *_: True):
        return any(test(oracle, state, scope) for scope in oracle.fleet.scopes(host, state) if scope in state.frozen)

    known = []
    for stretch in spans(oracle.fleet.timeline(), lambda state: dark(state, _knowable)):
        if seen := [(a, b) for a, b in without([stretch], unseen) if b - a > LAG_S]:
            known.append((seen[0][0] + LAG_S, seen[-1][1]))
    for began, ended in sight.outages:
        terms = [(max(began, a + QUEUED_S) + LAG_S, min(ended, b)) for _, a, b in sight.terms() if a < ended]
        if seen := [(a, b) for a, b in terms if b - a > LAG_S]:
            known.append((seen[0][0], seen[-1][1]))
    return [*spans(oracle.fleet.timeline(), dark), *sight.outages], without(known, sight.unrecorded())


def check_outage(oracle, thread):
    """A policy says that an API server is unreachable. A connection that is back within 3 s is no outage."""
    since, now = thread.began - VIEW_S, thread.began
    down = oracle.story.control_plane and not all(
        control_plane.safe_without(voters, None) for voters in oracle.store.during("voters", since, now)
    )
    cut = overlap(oracle.fog, now - SHORT_CUT_S, now) > SHORT_CUT_S / 2 or oracle.sight.hindered(since, now)
    starting = now < thread.process.began + SHORT_CUT_S
    oracle.require(down or cut or oracle.allow("first contact", starting), "short cut", "it is taken for an outage")
