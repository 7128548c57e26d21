"""etcd keeps its quorum, its members change one at a time, and a dead one goes first."""

from tests.simulation.manifests import OUR_HOOK, OWNER_HOOK, STARTUP_S
from tests.simulation.oracle.repairs import REPLACING, phase
from tests.simulation.oracle.sight import LAG_S, VIEW_S, Window, overlap, spans
from tests.simulation.store import condition
from tests.simulation.world import deleting, majority, notes

MEASURED_S = 10.0
"""The watcher's measurement of etcd may be this old."""
_PROMPT_S = 3.0


def safe_without(voters, host, *, stays=False):
    rest = [runs for voter, runs in voters.items() if voter is not host]
    return majority(sum(rest), len(voters) if stays else len(rest))


def _hook_waits(story):
    """The owner's hook lets ours go first."""
    return story.hook and story.version >= "v1.31"


def may_be_dead(oracle, host, window):
    """Its member was down when it may last have been measured, or we have removed it for that."""
    tables = oracle.store.during("voters", window.start - MEASURED_S, window.end)
    if any(voters.get(host) is False for voters in tables):
        return True
    last_seen = [voters[host] for _, voters in oracle.store.timeline("voters") if host in voters]
    return bool(last_seen) and not last_seen[-1]


def _stuck_behind(oracle, host, other, window):
    """The owner's hook holds the other's deletion while this machine has no nodeRef."""
    tables = oracle.during("machines", window)
    unlinked = any("nodeRef" not in t[host.name]["status"] for t in tables if host.name in t)
    return oracle.story.hook and unlinked and (oracle.lost_member(other) or _going(tables[-1], other))


def _going(machines, host):
    return host.name in machines and deleting(machines[host.name])


def needs_no_turn(oracle, host, others, window):
    """Whether the machine's repair may run beside these others."""
    if not oracle.story.control_plane:
        return False
    stuck = all(_stuck_behind(oracle, host, other.host, window) for other in others)
    return oracle.allow("stuck deletion", stuck) or oracle.allow("dead member first", may_be_dead(oracle, host, window))


def check_admission(oracle, repair, view):
    running = [r for r in oracle.repairs.values() if r is not repair and phase(r.raw) == "Running" and not r.deleted]
    alone = not running or needs_no_turn(oracle, repair.host, running, view)
    oracle.require(alone, "one at a time", f"{repair.name} starts beside another control plane repair")


def check_act(oracle, act):
    """A rung's first irreversible step."""
    story, host, window = oracle.story, act.host, act.window
    if story.unborn and not all(oracle.during("voters", window)):
        oracle.seen["repair before the control plane is up"] += 1
        oracle.require(not (act.kind == "delete_machine" and story.hook), "race with init", host.name)
        return
    company = oracle.ever("fleet", window, lambda state: any(other is not host for other in state.machines))
    oracle.require(company, "last machine", host.name)
    stays = act.kind not in REPLACING
    safe = oracle.ever("voters", window, lambda voters: safe_without(voters, host, stays=stays))
    oracle.require(safe, "quorum", f"{act.kind} on {host.name}")
    oracle.require(_measured_safe(oracle, act.thread, host, stays=stays), "unmeasured", f"{act.kind} on {host.name}")

    going = [h for h in oracle.world.hosts.values() if all(_going(t, h) for t in oracle.during("machines", window))]
    if others := [other for other in going if other is not host]:
        stuck = oracle.allow("stuck deletion", all(_stuck_behind(oracle, host, other, window) for other in others))
        exempt = stuck or oracle.allow("dead member first", may_be_dead(oracle, host, window))
        oracle.require(exempt, "one at a time", f"{others[0].name} is being deleted beside {host.name}")
    if act.kind in REPLACING:
        _check_no_overlap(oracle, host, window)
    if act.kind in ("delete_machine", "hand_over") and (raw := oracle.store["machines"].get(host.name)):
        guarded = OWNER_HOOK in notes(raw) and OUR_HOOK in notes(raw) and _hook_waits(story)
        trusted = act.kind == "hand_over" and not _hook_waits(story)
        spared = guarded or trusted or oracle.ever("voters", window, lambda voters: not voters.get(host))
        oracle.require(spared, "unguarded member", host.name)


def _measured_safe(oracle, thread, host, *, stays=False):
    """This very task has heard from enough members. One that did not answer may be alive, but that is luck."""
    surveys = [survey["health"] for _, survey in oracle.store.timeline("surveys") if survey.get("thread") is thread]
    heard = {voter: health == "healthy" for voter, health in surveys[-1].items()} if surveys else {}
    return safe_without(heard, host, stays=stays)


def _check_no_overlap(oracle, host, window):
    """Not even a dead member goes while the owner is free to remove the member of another Machine that we deleted."""
    if host not in oracle.during("voters", window)[0]:
        return
    for other in {act.host for act in oracle.acts if act.kind == "delete_machine"} - {host}:
        listed = all(other in voters for voters in oracle.during("voters", window))
        free = all(_going(t, other) and OUR_HOOK not in notes(t[other.name]) for t in oracle.during("machines", window))
        overlaps = listed and free and not oracle.world.hook_sticks(other)
        oracle.require(not overlaps, "one at a time", f"the members of {other.name} and {host.name} change together")


def check_release(oracle, host, thread):
    """Taking our hook off a deleting Machine lets its owner remove the member, whoever had deleted it."""
    window = oracle.sight.of_writer(thread)
    if not all(host in voters for voters in oracle.during("voters", window)):
        return
    oracle.seen["hook released"] += 1
    if not thread.measured:
        raced = oracle.ever("machines", window, lambda machines: not _going(machines, host))
        oracle.require(raced, "unmeasured", f"our hook on {host.name} is released")
        return
    safe = oracle.ever("voters", window, lambda voters: safe_without(voters, host))
    oracle.require(safe, "quorum", f"our hook on {host.name} is released")
    oracle.require(_measured_safe(oracle, thread, host), "unmeasured", f"our hook on {host.name} is released")
    _check_no_overlap(oracle, host, window)


def lost_its_guard(oracle, host, order):
    """Our hook guarded its live member when we gave the order, and no longer does."""
    had_hook = any(OUR_HOOK in notes(t[host.name]) for t in oracle.during("machines", order.window) if host.name in t)
    bare = OUR_HOOK not in notes(oracle.store["machines"][host.name])
    return had_hook and bare and oracle.store["voters"].get(host)


def voter_down(oracle):
    return spans(oracle.store.timeline("voters"), lambda voters: not all(voters.values()))


def known_voter_down(oracle, host, watcher):
    """The part of that which this watcher has measured, or should have before it blames the machine."""
    probes = [(at, survey) for at, survey in oracle.store.timeline("surveys") if survey and not survey["thread"].step]
    known, now, hindered = [], oracle.clock.now, oracle.sight.hindered
    for began, ended in voter_down(oracle):
        since = max(began, host.born, watcher.began)
        shown = [at for at, survey in probes if since <= at < ended - LAG_S and "down" in survey["health"].values()]
        if shown and not hindered(shown[0], shown[0] + LAG_S):
            known.append((shown[0] + LAG_S, ended))
        elif any(at > now - MEASURED_S / 2 and "unknown" in survey["health"].values() for at, survey in probes[-1:]):
            continue  # it has just measured, at a moment when no peer could be asked
        elif began <= host.born and ended > now and measurably_down(oracle) and not hindered(host.born, now):
            known.append((host.born + STARTUP_S / 2, ended))
    return known


def measurably_down(oracle):
    world = oracle.world
    return [h for h, votes in world.members.items() if votes and world.measurable and world.etcd_health(h) == "down"]


class DeadMemberWatch:
    """A dead member waits for no turn. Its wait would end with the other repair's timeout, so rest does not show it."""

    def __init__(self, oracle):
        self._oracle, self._since = oracle, {}
        oracle.clock.after(1, self._look)

    def _look(self):
        oracle, now = self._oracle, self._oracle.clock.now
        oracle.clock.after(1, self._look)
        waiting = [host for host in measurably_down(oracle) if oracle.world.quorate and self._waits_in_vain(host)]
        self._since = {host: self._since.get(host, now) for host in waiting}
        for host, since in self._since.items():
            if now - since >= _PROMPT_S:
                # A short cut can spoil one measurement, and the next is due within 10 s.
                cut = now - since < MEASURED_S and overlap(oracle.fog, since - 1, now)
                hindered = oracle.allow("dead member's repair hindered", cut or oracle.sight.hindered(since, now))
                oracle.require(hindered, "dead member waits", host.name)

    def _waits_in_vain(self, host):
        oracle, world, now = self._oracle, self._oracle.world, self._oracle.clock.now
        hold = condition(oracle.store[world.verdicts].get(host.name), "ExternallyRemediated").get("reason")
        if hold not in ("MaxInFlight", "ControlPlaneBusy") or oracle.store["owner"].get("rolling"):
            return False
        recent = oracle.during("surveys", Window(now - VIEW_S, now, ""))
        if not recent[-1] or recent[-1]["health"].get(host) != "down":
            return False
        busy = {r.host for r in oracle.repairs.values() if phase(r.raw) == "Running" or r.status.get("next")}
        busy |= {h for h in world.hosts.values() if _going(oracle.store["machines"], h)}
        return not any(other in world.members for other in busy - {host})
