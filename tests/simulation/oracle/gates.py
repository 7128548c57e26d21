"""The gates that a worker can see for itself, and the order that an owner obeys although one of them has closed."""

from tests.simulation.manifests import CAPI
from tests.simulation.oracle import control_plane, freezes
from tests.simulation.oracle.repairs import REPLACING, heirs
from tests.simulation.oracle.sight import Window
from tests.simulation.world import notes

WITHDRAW_S = 1.5
"""How long an order may stand after a gate has closed, or after the owner has written it back."""
_ACTING = ("Approve", "Automatic")


def _modes(policies):
    return {name: policy["spec"]["remediation"]["mode"] for name, policy in policies.items()}


def closed(oracle, repair, window):
    """The rule and detail of each gate that was closed for the whole window."""
    story, host, policy = oracle.story, repair.host, repair.raw["spec"]["policy"]

    def never(table, test):
        return not oracle.ever(table, window, test)

    def spec(remediations):
        return remediations.get(repair.name, repair.raw)["spec"]

    def unpaused(policies):
        binding = [name for name, mode in _modes(policies).items() if name == policy or mode in _ACTING]
        return policy in policies and not any(policies[name]["spec"].get("paused") for name in binding)

    def needs_repair(state):
        """Once a repair has acted, only a Node that is well has recovered."""
        shown = state.machines.get(host)
        return not shown or not shown.ready or shown.bad or bool(repair.acts and not shown.well)

    if never("remediations", lambda t: not spec(t).get("cancelled")):
        yield "cancelled", repair.name
    if never("healthpolicies", unpaused):
        yield "paused", "the policy is paused or gone"
    if never("configmaps", lambda t: "nodemend-hold" not in t):
        yield "paused", "everything is held"
    if never("clusters", lambda t: not t.get("prod", {}).get("spec", {}).get("paused")):
        yield "paused", "the Cluster is paused"
    owned = story.gardener and not story.ownerless
    if owned and never("machinesets", lambda t: "freeze" not in t["owner"]["metadata"].get("labels", {})):
        yield "paused", "the set is frozen"
    if never(oracle.world.table, lambda t: host.name in t and f"{CAPI}/skip-remediation" not in notes(t[host.name])):
        yield "paused", host.name
    if repair.manual:
        return
    if never("healthpolicies", lambda t: _modes(t).get(policy) in _ACTING):
        yield "mode", policy
    approved = any(spec(t).get("approved") for t in oracle.during("remediations", window))
    if not approved and never("healthpolicies", lambda t: "Approve" not in _modes(t).values()):
        yield "approval", repair.name
    if never("machinehealthchecks", lambda t: not t):
        yield "rival", host.name
    nodeless = any(not oracle.world.node_of(host, nodes) for nodes in oracle.during("nodes", window))
    if not nodeless and never("nodehealthchecks", lambda t: not t):
        yield "rival", host.name
    if not oracle.lost_member(host) and never("fleet", needs_repair):
        calls = (step for step in repair.status.get("steps", ()) if step["name"] == "call_webhook")
        lost = any(step["attempts"] > 1 for step in calls) and oracle.sight.hindered(repair.admitted_at, window.end)
        silent = lost and not never("fleet", lambda state: not state.machines[host].well)
        if not oracle.allow("call in doubt", silent):
            yield "healthy machine", host.name


def no_owner(story, action):
    """Another provider's control plane machines are replaced only through their owner."""
    return (story.ownerless and action in ("Delete", "Owner")) or (story.rancher and action == "Delete")


def check_act(oracle, act):
    for rule, detail in closed(oracle, act.repair, act.window):
        oracle.require(False, rule, detail)
    unowned = act.kind in REPLACING and no_owner(oracle.story, "Owner" if act.kind == "hand_over" else "Delete")
    oracle.require(not unowned, "no owner", act.host.name)


def check_still_its_host(oracle, host, window):
    later = heirs(oracle, host)
    alone = not later or oracle.ever("fleet", window, lambda state: not any(heir in state.machines for heir in later))
    oracle.require(alone, "wrong host", f"another Node has taken over the host of {host.name}")


def check_owners_deletion(oracle, host):
    """The owner deletes a Machine on an order that we gave, and that it may since have written back."""
    now, orders = oracle.clock.now, [act for act in oracle.acts if act.host is host and act.kind == "hand_over"]
    window = Window(now - WITHDRAW_S, now, "watcher's view")
    asking = [r for r in oracle.repairs.values() if r.host is host and not (r.ended and r.ended[0] < window.start)]

    def hold(repair):
        if not repair.manual and freezes.frozen(oracle, host, window):
            return "it is frozen"
        return next((f"{rule}: {detail}" for rule, detail in closed(oracle, repair, window)), "")

    holds = [hold(repair) for repair in asking] or ["its repair has ended"]
    overtaken = any(act.repair.overtaken for act in orders)
    if orders and control_plane.lost_its_guard(oracle, host, orders[-1]):
        oracle.require(
            oracle.allow("overtaken request", overtaken), "unguarded member", f"its owner deletes {host.name}"
        )
    if all(holds):
        hindered = oracle.allow("withdrawal hindered", oracle.sight.hindered(window.start, now))
        late = hindered or oracle.allow("overtaken request", overtaken)
        oracle.require(late, "held machine deleted", f"its owner deletes {host.name}, although {holds[0]}")
