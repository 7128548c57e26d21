"""Why a machine may stay bad, or a repair stay open, when all is at rest. Each answer is in EXCUSES, or empty."""

from tests.simulation.manifests import OUR_HOOK, RUNG_S
from tests.simulation.oracle import control_plane, gates, nodes
from tests.simulation.oracle.fleet import MISSING, limit
from tests.simulation.oracle.repairs import chain, deeds, longest_chain, phase
from tests.simulation.oracle.sight import LAG_S, Window, overlap
from tests.simulation.world import notes

BEFORE_A_HOLD = (
    "mode", "frozen", "frozen by a stale view", "wrong cluster", "too many", "namesake",
    "cannot join", "drain waits", "deletion waits",
)  # fmt: skip
"""With these the machine is not Failed, or is under repair, so it shows no hold."""
_RESTARTS = ("Restart", "Template")


def _now(oracle):
    return Window(oracle.clock.now, oracle.clock.now, "")


def _own(oracle, host):
    return [repair for repair in oracle.repairs.values() if repair.host is host]


def _visible(oracle):
    """As far as anyone can measure: a port-forward does not reach a member behind a silent kubelet."""
    world = oracle.world
    return {host: world.measurable and world.etcd_health(host) == "healthy" for host in oracle.store["voters"]}


def _unsafe(oracle, host, *, stays=False):
    return not control_plane.safe_without(_visible(oracle), host, stays=stays)


def _dead(oracle, host):
    return host in control_plane.measurably_down(oracle)


def _going(oracle, host):
    return [other for other, shown in oracle.fleet.now.machines.items() if other is not host and shown.deleting]


def _serving(oracle, host):
    others = ((h, shown) for h, shown in oracle.fleet.now.machines.items() if h is not host and not shown.deleting)
    return [h for h, shown in others if shown.ready == "True" and h.etcd_runs and h in oracle.world.members]


def of_deletion(oracle, host):
    ours = OUR_HOOK in notes(oracle.store["machines"][host.name])
    waits = oracle.world.hook_sticks(host) or (ours and host in oracle.world.members and _unsafe(oracle, host))
    return "deletion waits" if waits else ""


def drain_waits(oracle, repair):
    if phase(repair.raw) != "Running" or not repair.drains or not oracle.world.quorate:
        return False
    pods = nodes.pods_that_stayed(oracle, repair.host, oracle.clock.now)
    guarded = [pod for pod in pods if pod in oracle.store["guards"]]
    # The design leaves open whether a refusal that names no budget holds the drain of a Ready Node.
    return bool(guarded and nodes.must_wait(oracle, repair.host, _now(oracle), refused=True))


def of_repair(oracle, repair):
    world, host, shown = oracle.world, repair.host, oracle.fleet.now.machines.get(repair.host)
    requested = phase(repair.raw) == "Running" and any(act.rung == repair.status["rung"] for act in repair.acts)
    if shown and shown.deleting and (why := of_deletion(oracle, host)):
        return why
    if shown and oracle.lost_member(host) and not world.story.plain and world.hook_sticks(host):
        return "deletion waits"
    if repair.status.get("next") == "remove_member" and not (world.quorate and any(_visible(oracle).values())):
        return "removal in doubt"
    if not world.quorate:
        return "" if _could_go_on_without_quorum(oracle, repair) else "quorum lost"
    if (requested or (phase(repair.raw) == "Running" and repair.in_doubt)) and _frozen(oracle, host):
        return "rung stands still"
    if drain_waits(oracle, repair):
        return "drain waits"
    if repair.manual and phase(repair.raw) == "Waiting" and _request_may_wait(oracle, repair):
        return "request waits"
    return ""


def _could_go_on_without_quorum(oracle, repair):
    """One that has done nothing must stand back and free its slot. A Machine without its member must be deleted."""
    shown = oracle.fleet.now.machines.get(repair.host)
    if oracle.lost_member(repair.host) and shown and not (shown.deleting or oracle.story.plain):
        return oracle.story.version >= "v1.22"  # before that, a step in the workload cluster comes first
    return phase(repair.raw) in (None, "Running") and not (repair.acts or repair.in_doubt)


def _staying_open(oracle, host):
    """The repairs of other machines that rightly keep their slots."""
    running = (r for r in oracle.repairs.values() if r.host is not host and phase(r.raw) == "Running")
    return [repair for repair in running if of_repair(oracle, repair)]


def _in_the_way(oracle, host):
    """The other control plane machines whose repair or deletion this one must wait for."""
    others = {*_going(oracle, host), *(repair.host for repair in _staying_open(oracle, host))}
    if _dead(oracle, host):
        return [other for other in others if other in oracle.world.members]
    return [other for other in others if not _waits_for(oracle, other, host)]


def _newest(oracle, but):
    staying = [host for host, shown in oracle.fleet.now.machines.items() if host is not but and not shown.deleting]
    return max(staying, key=lambda host: host.number)


def _owner_cannot_replace(oracle, host):
    unreplaced = any(r.ended and r.ended[1] == "NoReplacement" for r in oracle.repairs.values())
    short = unreplaced and len(oracle.fleet.now.machines) < oracle.world.size
    return (oracle.store["owner"].get("barren") == "announced" or short) and not _dead(oracle, host)


def _request_may_wait(oracle, repair):
    """Few gates hold a repair by hand."""
    story, host = oracle.story, repair.host
    action = story.ladder[min(repair.status["rung"], len(story.ladder) - 1)]
    if gates.no_owner(story, action):
        return True
    return story.control_plane and bool(
        _in_the_way(oracle, host) or not _serving(oracle, host) or _unsafe(oracle, host, stays=action in _RESTARTS)
    )


def of_half_a_repair(oracle, repair):
    """The machine has lost its member. Its owner may refuse the order that follows."""
    return of_repair(oracle, repair) or "no action left" * _ran_out(oracle, repair)


def of_verdict(oracle, host):
    """A policy is all that leads to a cluster's Nodes, unless a Remediation has work left there."""
    policies = oracle.store.timeline("healthpolicies")
    if oracle.world.verdicts != "nodes" or policies[-1][1]:
        return ""
    went, term = policies[-1][0], oracle.sight.terms()[-1][1]
    led_there = any(phase(r.raw) and not (r.ended and r.ended[0] < term) for r in _own(oracle, host))
    return "policy deleted unseen" if went < term + LAG_S and not led_there else ""


def of_machine(oracle, host):
    story, machines, repairs = oracle.story, oracle.fleet.now.machines, _own(oracle, host)
    policies = oracle.store["healthpolicies"].values()
    if not any(policy["spec"]["remediation"]["mode"] in ("Approve", "Automatic") for policy in policies):
        return "mode"
    for repair in repairs:
        if phase(repair.raw) == "Running" and (why := of_repair(oracle, repair)) in ("drain waits", "deletion waits"):
            return why
    if frozen := _frozen(oracle, host):
        return frozen
    if host.name in oracle.store["nodes"] and _went_unseen(oracle, host):
        return "namesake"
    if _unhealthy(oracle, host) > limit(story.max_unhealthy, len(machines)):
        return "too many"
    if not host.joined and not all(oracle.store["voters"].values()):
        return "cannot join"

    def earlier(tries):
        """A repair that is halfway up its ladder is no retry of itself."""
        return [repair for repair in tries if repair.ended or repair.host is not host]

    tries = earlier(longest_chain(oracle, host, guessing=True))
    rung = max([0, *(repair.status.get("rung", 0) for repair in repairs if not repair.ended)])
    rungs = story.ladder if tries else story.ladder[rung : rung + 1]
    if any(gates.no_owner(story, action) for action in rungs):
        return "no owner"
    if {"Delete", "Owner"} & set(rungs) and _owner_cannot_replace(oracle, host):
        return "owner cannot replace"
    if any(_stays_cancelled(oracle, repair) for repair in repairs):
        return "cancelled"
    if any(_ran_out(oracle, repair) for repair in repairs):
        return "no action left"
    for excuse, counted in (
        ("retries", earlier(chain(oracle, host))),
        ("retries in doubt", earlier(longest_chain(oracle, host, guessing=False))),
        ("retries of an unclear chain", tries),
    ):
        if len(counted) > story.max_retry:
            return excuse
    if story.control_plane and oracle.world.initialised:
        return _of_control_plane(oracle, host, rungs)
    staying_open = _staying_open(oracle, host)
    return "no free slot" if len(staying_open) >= limit(story.max_in_flight, len(machines)) else ""


def _unhealthy(oracle, host):
    """A deletion that waits for a nodeless machine counts toward none of its limits."""
    repairing = {repair.host for repair in _staying_open(oracle, host)}
    machines = oracle.fleet.now.machines
    counted = (h for h, shown in machines.items() if shown.bad or not shown.ready or h in repairing)
    return sum(not _waits_for(oracle, other, host) for other in counted)


def _waits_for(oracle, other, host):
    going = other in _going(oracle, host) or (other in oracle.fleet.now.machines and oracle.lost_member(other))
    return going and not host.linked and oracle.world.hook_sticks(other) and _newest(oracle, other) is host


def _stays_cancelled(oracle, repair):
    """That lasts until the machine recovers."""
    if not (repair.raw["spec"].get("cancelled") and repair.ended):
        return False
    well = oracle.fleet.spans(repair.host, lambda shown: shown.well)
    return not any(oracle.sight.remembers(max(a, repair.ended[0]), b - LAG_S) for a, b in well) or repair.in_doubt


def _frozen(oracle, host):
    machines = oracle.fleet.now.machines
    no_node_left = all(shown.ready in ("", MISSING) for shown in machines.values())
    astray = no_node_left and any(_went_unseen(oracle, other) for other in machines)
    return oracle.fleet.maybe_frozen(host) or "wrong cluster" * astray


def _went_unseen(oracle, host):
    missing = oracle.fleet.now.machines[host].ready == MISSING
    return missing and overlap(oracle.sight.unseen(), oracle.fleet.node_went(host), oracle.clock.now) > 0


def _ran_out(oracle, repair):
    """A delete always has its effect. So has an order, unless the owner refuses or its time is cut short.

    A clock step does that, and so does a loss of quorum, which stops the owner up to 10 s before any freeze. An owner
    may also be slower than the rung's timeout, or wait for the verdict of another health checker that has taken over.
    """
    kinds = {act.kind for act in repair.acts if act.rung == len(oracle.story.ladder) - 1} - {"remove_member"}
    voters = oracle.store.during("voters", repair.acts[-1].at, repair.ended[0]) if kinds and repair.ended else ()
    stopped = any(table and not control_plane.safe_without(table, None) for table in voters)
    rivals = oracle.store.during("machinehealthchecks", repair.acts[-1].at, repair.ended[0]) if voters else ()
    slow = oracle.story.owner_delay >= RUNG_S or any(rivals)
    unsure = repair.spread or stopped or slow or deeds(oracle, repair.host, "owner refused")
    return bool(kinds - {"delete_machine", "hand_over"} or ("hand_over" in kinds and unsure))


def _of_control_plane(oracle, host, rungs):
    world, serving = oracle.world, _serving(oracle, host)
    if not serving or _unsafe(oracle, host, stays=bool(set(rungs) & set(_RESTARTS))):
        return "quorum"
    if _in_the_way(oracle, host):
        return "busy"
    if _dead(oracle, host):
        return ""
    short = len(serving) < world.size - 1 and oracle.acts and host.etcd_runs
    joining = any(not shown.ready for other, shown in oracle.fleet.now.machines.items() if other is not host)
    waits = short or (joining and not all(oracle.store["voters"].values())) or oracle.store["owner"].get("rolling")
    return "busy" if waits or (not oracle.story.plain and world.hook_sticks(host)) else ""
