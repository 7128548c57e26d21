"""Situations that real clusters get into and chance alone seldom makes. Each is dealt on top of an ordinary story.

`deal` is a `story.Deal`. Its faults befall the machine that the story begins by breaking, unless they say otherwise.
"""

WORKERS, PLAIN, KUBEADM, PLAIN_ETCD = (False, False), (True, False), (False, True), (True, True)
"""Each shape of cluster, as whether its Nodes are plain and whether they run etcd."""
MACHINES = (WORKERS, KUBEADM)
ANY = (WORKERS, PLAIN, KUBEADM, KUBEADM, PLAIN_ETCD)
SITUATIONS = {}
"""Each with the shapes that it suits."""


def situation(*shapes):
    def note(arrange):
        SITUATIONS[arrange] = shapes
        return arrange

    return note


def _webhook(deal):
    return deal.pick((("Restart",), ("Restart",), ("Replace",), ("Restart", "Replace")))


def _kubeadm(deal, sizes=(3, 3, 5)):
    """A control plane that is up, and large enough to be repaired."""
    if deal.story.control_plane:
        deal.set(size=deal.pick(sizes), unborn=False)


# Whose Node is it?


@situation(*MACHINES)
def machine_without_node_ref(deal):
    _kubeadm(deal, (3,))
    deal.begin(deal.pick(("no_node_ref", "no_node_ref", "sicken")), lasts=deal.pick((0, 14, 25)))
    if deal.story.faults[0].kind != "no_node_ref":
        deal.add("no_node_ref", deal.within(10), lasts=deal.pick((0, 14)))


@situation(WORKERS, WORKERS, KUBEADM)
def namesake(deal):
    at = deal.within(4)
    if deal.chance(0.5):  # so nobody sees its own Node go
        deal.add("cut_workload", at, lasts=deal.pick((0, 5)))
    deal.add("namesake", at + 0.1, on=deal.pick(range(4)), lasts=deal.pick((0, 0, 14)))


@situation(WORKERS, WORKERS, KUBEADM)
def wrong_cluster(deal):
    kind = deal.pick(("wrong_cluster", "wrong_cluster", "nodes_vanish"))
    deal.add(kind, **deal.moment(), on=deal.pick((0, 1)), lasts=deal.pick((5, 14, 25)))
    if deal.chance(0.25):
        deal.add("kill_watcher", deal.within(12))


# Who runs etcd?


@situation(KUBEADM, PLAIN_ETCD, PLAIN_ETCD)
def etcd_only_hosts(deal):
    _kubeadm(deal)
    deal.set(role=deal.pick(("etcd", "etcd", "etcd", "master")), max_in_flight=2, max_unhealthy="100%")
    if deal.story.rancher:
        deal.set(hook=False, ladder=deal.pick((("Owner",), ("Owner",), ("Delete",), ("Restart", "Owner"))))
    deal.add(deal.pick(("sicken", "sicken", "stop_etcd")), deal.within(2), on=deal.other)


@situation(KUBEADM, PLAIN_ETCD)
def etcd_without_pods(deal):
    _kubeadm(deal)
    deal.set(etcd_pods=deal.chance(0.2), external=deal.chance(0.7), direct=deal.chance(0.7))
    deal.begin("sicken")
    deal.add(deal.pick(("sicken", "stop_etcd", "stop_etcd")), deal.within(2), on=deal.other)


# Our hook, and the journal


@situation(KUBEADM)
def tampering_during_a_drain(deal):
    _kubeadm(deal, (3,))
    deal.set(hook=True, version="v1.33.0", drain=deal.pick((3, 8)), ladder=deal.pick((("Delete",), ("Owner",))))
    deal.begin("sicken")
    late = {"cue": "acted", "lasts": deal.pick((9, 14, 25))}
    deal.add("stop_etcd", deal.within(1), on=deal.other, **late)
    deal.add(deal.pick(("delete_repair", "unknown_field", "unreadable")), 1 + deal.within(3), **late)
    if deal.chance(0.5):
        deal.add("kill_watcher", 2 + deal.within(4), cue="acted")


@situation(*ANY)
def tampering(deal):
    kind = deal.pick(("delete_repair", "delete_repair", "unknown_field", "unreadable"))
    deal.add(kind, **deal.moment(), lasts=deal.pick((2, 9, 14)))


# Freezes


@situation(WORKERS, WORKERS, KUBEADM)
def leftover_nodes(deal):
    deal.set(unreachable="60%")
    deal.add("leftovers", deal.pick((0, deal.within(6))), lasts=deal.pick((0, 0, 14)))


@situation(WORKERS, WORKERS, PLAIN)
def dark_zone(deal):
    deal.set(size=deal.pick((4, 6)), zones=2, unreachable="60%", max_unhealthy="100%", reaps=deal.pick((0, 3, 6)))
    deal.begin("dark_zone", lasts=deal.pick((0, 14, 25)))
    if deal.chance(0.6):
        deal.add("lose_node", 3 + deal.within(6))


@situation(WORKERS, PLAIN)
def long_freeze(deal):
    last = "Replace" if deal.story.plain else "Delete"
    deal.set(size=4, unreachable="60%", provider="idles", ladder=(deal.pick(("Restart", "Template")), last))
    deal.add("blackout", 1 + deal.within(2), cue="acted", lasts=deal.pick((14, 25)))
    deal.add("kill_watcher", 5 + deal.within(12), cue="acted", lasts=deal.pick((0, 2)))


@situation(WORKERS, WORKERS, PLAIN, KUBEADM)
def old_tasks(deal):
    waits = deal.pick((9, 14, 30, 30, 120))
    deal.set(unreachable="60%")
    deal.add("slow_queue", cue=deal.pick(("admitted", "admitted", "confirming")), lasts=waits)
    if deal.chance(0.7):
        deal.add("blackout", 1 + deal.within(5), cue="admitted", lasts=waits + 5)
    if deal.chance(0.6):
        deal.add("kill_watcher", deal.within(1), cue="admitted", lasts=waits + 2)


@situation(WORKERS, PLAIN, KUBEADM)
def flapping_link(deal):
    deal.set(grace=4)
    deal.add("flap_link", deal.within(2), lasts=deal.pick((0, 0, 25)))


# Orders to the owner


@situation(WORKERS, KUBEADM, KUBEADM)
def slow_owner(deal):
    _kubeadm(deal, (3,))
    deal.set(ladder=("Owner",), gardener=False, owner_delay=4, slow_pass=deal.pick((2, 8, 20)))
    deal.set(hook=deal.story.kubeadm)
    deal.begin("sicken")
    hold = deal.pick(("pause_policy", "hold_all", "skip", "cancel", "heal", "stop_etcd"))
    deal.add(hold, deal.within(2), cue="acted", on=deal.other if hold == "stop_etcd" else deal.first, lasts=30)


@situation(*MACHINES)
def refusing_owner(deal):
    ladder = deal.pick((("Owner",), ("Owner", "Delete")))
    deal.set(ladder=ladder, gardener=False, refusal=deal.pick(("CannotBeRemediated", "InternalError")))


# Evidence of recovery


@situation(PLAIN, PLAIN, WORKERS)
def pressure(deal):
    ladder = _webhook(deal) if deal.story.plain else ("Restart", "Delete")
    deal.set(pressure_rule=True, ready_rules=deal.chance(0.4), ladder=ladder, notice=deal.pick((0, 0, 3)))
    deal.set(provider=deal.pick(("fences", "fences", "works")), boot=deal.pick((1.5, 6, 6, 20)))
    deal.begin("pressure")


@situation(PLAIN, PLAIN, WORKERS, PLAIN_ETCD)
def slow_provider(deal):
    ladder = _webhook(deal) if deal.story.plain else ("Restart", "Delete")
    deal.set(ladder=ladder, provider_delay=deal.pick((3, 6)), provider=deal.pick(("works", "fences", "fails")))
    deal.set(notice=deal.pick((0, 3)))
    if deal.chance(0.5):
        deal.add("heal", deal.within(2), cue="acted")


# Drains


@situation(PLAIN)
def refused_drain(deal):
    deal.set(pressure_rule=True, pods=deal.pick((1, 3)), drain=0, ladder=_webhook(deal))
    deal.set(drain_timeout=deal.pick((0, 2, 4)), on_drain_timeout=deal.pick(("", "", "", "Proceed", "Hold")))
    deal.begin(deal.pick(("pressure", "pressure", "pressure", "sicken", "die")))
    deal.add(deal.pick(("budget", "budget", "eviction_webhook")), lasts=deal.pick((0, 9, 14, 25)))


@situation(PLAIN)
def fault_that_eviction_clears(deal):
    deal.set(pressure_rule=True, pods=2, drain=0, drain_timeout=deal.pick((0, 4)), ladder=_webhook(deal))
    deal.set(max_retry=deal.pick((0, 1)))
    deal.begin("hog")


# Owners that make no Machine, or need none


@situation(WORKERS, WORKERS, WORKERS, KUBEADM)
def barren_owner(deal):
    deal.set(size=5 if deal.story.control_plane else deal.pick((3, 4, 5)), unborn=False, max_unhealthy="100%")
    deal.add(deal.pick(("barren", "preflight")), deal.pick((0, deal.within(4))), lasts=deal.pick((0, 0, 40)))
    for further in range(1, deal.pick((2, 3))):
        deal.add(deal.pick(("die", "sicken")), deal.within(16), on=deal.first + further)


@situation(KUBEADM)
def dead_member_and_a_machine_that_cannot_join(deal):
    _kubeadm(deal)
    deal.set(blind=True, ladder=("Delete",), max_unhealthy="100%")
    deal.begin("die")
    deal.add(deal.pick(("scale_up", "scale_up", "rollout")), deal.story.faults[0].at + deal.within(1))


@situation(KUBEADM, KUBEADM, PLAIN_ETCD)
def two_of_five_dead(deal):
    deal.set(size=5, unborn=False, wary=deal.chance(0.5), max_unhealthy="100%")
    deal.begin("die")
    deal.add("die", deal.within(5), on=deal.other)


@situation(WORKERS, KUBEADM, KUBEADM)
def replacement_not_needed(deal):
    _kubeadm(deal, (3,))
    deal.set(owner_delay=deal.pick((4, 10)) * (deal.story.ladder != ("Owner",)))
    if deal.chance(0.6):
        deal.begin(deal.pick(("sicken", "die")), at=2)
        deal.add("last_step")
    else:
        deal.add("scale_down", **deal.moment())
    if deal.chance(0.6):
        deal.add("sicken", 8 + deal.within(10), on=deal.other)


@situation(*MACHINES)
def rollout(deal):
    deal.add(deal.pick(("rollout", "rollout", "scale_up", "scale_down")), **deal.moment())


# Replacements that are hard to recognise, and leftovers


def _relapses(deal, on):
    deal.set(max_retry=deal.pick((0, 1)), provider=deal.pick(("works", "fences")))
    for turn in (1, 2):
        deal.add("sicken", 5 + deal.within(3), cue="acted", nth=turn, on=on)


@situation(PLAIN, PLAIN, WORKERS)
def node_registers_anew(deal):
    deal.set(registers_anew=True, ladder=deal.pick((("Restart",), ("Template",))))
    _relapses(deal, deal.first)


@situation(PLAIN)
def autoscaling_group(deal):
    deal.set(group=True, ladder=("Replace",), lingers=3)
    _relapses(deal, deal.newest)


@situation(WORKERS)
def creation_timeout(deal):
    deal.set(gardener=deal.chance(0.7), ladder=("Delete",), creation_timeout=12, max_retry=deal.pick((0, 1)))
    deal.add("duds", on=2)


@situation(PLAIN)
def fenced_node(deal):
    deal.set(provider="fences", ladder=_webhook(deal), boot=deal.pick((1.5, 5)))
    kind = deal.pick(("delete_policy", "delete_policy", "uncordon", "lose_journal", "lose_journal"))
    at, cue = 0 if kind == "lose_journal" else deal.within(2), deal.pick(("acted", "acted", "confirming"))
    deal.add(kind, at, cue=cue, lasts=deal.pick((0, 9)))
