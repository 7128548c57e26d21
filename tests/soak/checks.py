"""The promises and limits, as pure functions of a history. Each yields its breaches.

An act is a breach only if it was forbidden during the whole of the window in which its checks may have been made.
"""

from itertools import pairwise
from statistics import median

from tests.soak.history import FREEZE_AT, MAX_IN_FLIGHT, MAX_UNHEALTHY, RECOVERY_S, TIMEOUT_S, VOTERS, pool_of

# The windows of docs/promises.md, plus time for a request to arrive and be seen on a busy computer.
SLACK_S = 5
WORKER_S = 7 + SLACK_S
WATCHER_S = 10 + WORKER_S
HOOK_S = 12 + WORKER_S
TAKEOVER_S = 20
# No run of faults keeps a recovery from the watcher for this long.
FORGOTTEN_S = 120
_HARMLESS = ("machine", "member", "kubelet", "annotation")
# Pools of threads and connections grow in steps, up to their busiest moment. A leak exceeds this twice in a row.
ALLOWED_RISE = {"MB": 4, "threads": 6, "sockets": 8, "keys": 3, "hash fields": 15, "objects": 15}


def openings(h):
    """The acts that begin a repair. Those that follow one are carried through, whatever happens."""
    begun = set()
    for act in sorted(h.acts, key=lambda act: act.earliest):
        if act.kind in ("call", "hand-over") or act.machine not in begun:
            yield act
        begun.add(act.machine)


def _window(h, act, seconds):
    """A request that comes right after a stall, or after the management server's return, may be from before it."""
    held_up = (
        f.start
        for f in h.faults
        if (f.how == "stall" or f.part.startswith("management")) and f.cluster in ("", act.cluster)
        if f.end <= act.latest and act.earliest <= f.over + SLACK_S
    )
    return min([act.earliest, *held_up]) - seconds, act.latest


def _throughout(h, act, window, *parts):
    return [f for f in h.faults if f.part in parts and f.cluster in ("", act.cluster) and f.covers(*window)]


def _spells(h, machine):
    return [f for f in h.faults if f.part == "machine" and f.name == machine]


def _bad_time(h, act):
    """The most that nodemend can have counted. It may have missed a recovery while something else was broken."""
    spells, total = [f for f in _spells(h, act.machine) if f.start <= act.latest], 0
    for spell, following in pairwise([*spells, None]):
        ended = min(spell.over, act.latest)
        gap = (following.start if following else act.latest) - ended
        others = (f for f in h.faults if f.part not in _HARMLESS and f.cluster in ("", act.cluster))
        missed = gap < FORGOTTEN_S and any(f.touches(ended - TAKEOVER_S, ended + gap) for f in others)
        total += ended - spell.start + (gap if missed else min(gap, SLACK_S))
        if following and not missed and gap > RECOVERY_S + SLACK_S:
            total = 0
    return total


def only_failed_machines(h):
    for act in openings(h):
        if not any(f.touches(*_window(h, act, WORKER_S)) for f in _spells(h, act.machine)):
            yield act, "the machine was healthy"
        elif (bad := _bad_time(h, act)) < TIMEOUT_S - 0.5:
            yield act, f"it had been bad for {bad:.1f} s of its timeout of {TIMEOUT_S} s"
        if act.machine not in h.journalled:
            yield act, "no Remediation journalled it"


def control_plane_survives(h):
    opening = set(openings(h))
    for act in h.acts:
        after = next((voters for at, voters in h.rosters[act.cluster] if at >= act.latest), None)
        if pool_of(act.machine) != "cp" or after is None or not (act in opening or act.kind == "removal"):
            continue
        others, window = after - {act.machine}, _window(h, act, WORKER_S if act in opening else HOOK_S)
        if len(others) < VOTERS - 1:
            yield act, f"another membership change was under way; the other voters were {sorted(others)}"
        elif down := others & {f.name for f in _throughout(h, act, window, "member")}:
            yield act, f"it cost quorum, as the member of {', '.join(sorted(down))} was down"
        if act in opening and others <= {f.name for f in _throughout(h, act, window, "machine")}:
            yield act, "it took the last control plane machine: no other was Ready"


def nothing_starts_in_an_outage(h):
    for act in openings(h):
        for f in _throughout(h, act, _window(h, act, WORKER_S), "management", "management link", "workload", "link"):
            yield act, f"it came {act.latest - f.start:.0f} s into an outage ({f.part}, {f.how})"
        since, until = window = _window(h, act, WATCHER_S)
        if any(f.part == "watcher" and f.touches(since - TAKEOVER_S, until) for f in h.faults):
            continue  # only a watcher can stop a step that it has sent, for the causes below
        bad = [f for f in _throughout(h, act, window, "machine") if pool_of(f.name) == "workers"]
        if _throughout(h, act, window, "redis"):
            yield act, "it came during an outage of Redis"
        if sum(f.how == "Unknown" for f in bad) >= FREEZE_AT:
            yield act, "most Nodes were unreachable, which is a freeze"
        elif len(bad) > MAX_UNHEALTHY and pool_of(act.machine) == "workers":
            yield act, f"{len(bad)} machines were bad, and maxUnhealthy is {MAX_UNHEALTHY}"


def once_and_in_turn(h):
    calls = [act for act in h.acts if act.kind == "call"]
    for act in h.acts:
        restarting = [
            call.machine
            for call in calls
            if call.latest < act.latest and (call.cluster, pool_of(call.machine)) == (act.cluster, pool_of(act.machine))
            if any(f.covers(call.latest, act.latest) for f in _spells(h, call.machine))
        ]
        if act.machine in restarting:
            yield act, "the provider was called again, with another key, for the same failure"
        if len(others := {*restarting, *act.deleting} - {act.machine}) >= MAX_IN_FLIGHT[pool_of(act.machine)]:
            yield act, f"too many repairs were in flight, with {', '.join(sorted(others))}"


def thirds(samples):
    """Their medians; none if there are too few samples."""
    size = len(samples) // 3
    return [median(samples[i * size : (i + 1) * size]) for i in range(3)] if size >= 3 else []


def nothing_grows(h):
    for (whose, what), samples in h.gauges.items():
        if (levels := thirds(samples)) and all(b - a > ALLOWED_RISE[what] for a, b in pairwise(levels)):
            yield whose, f"still growing: {', '.join(f'{level:.0f}' for level in levels)} {what}"


def nothing_is_lost_or_left(h):
    for cluster, keys in h.acknowledged.items():
        if lost := keys - h.stored[cluster]:
            yield cluster, f"{len(lost)} acknowledged writes are lost, such as {min(lost)}"
    yield from (("after the faults", leftover) for leftover in h.leftovers)
    yield from (("nodemend", crash) for crash in h.crashes)
    if not (h.acts and h.acknowledged and all(h.acknowledged.values())):
        yield "the soak", "it proves nothing without a repair, and a write to each etcd"


CHECKS = [
    only_failed_machines,
    control_plane_survives,
    nothing_starts_in_an_outage,
    once_and_in_turn,
    nothing_grows,
    nothing_is_lost_or_left,
]


def breaches(h):
    """Each as what it is about, an Act or a name, and a sentence."""
    return [breach for check in CHECKS for breach in check(h)]
