"""The fixes without which nodemend repairs what it should leave alone. Each name begins with its subject."""

from dataclasses import replace
from functools import partial

from clusters import capi, nodes, objects
from machines import drain, health, hooks, journal, matching, preflight, recovery, situation
from machines.freeze import Counted, Freezer, Frost
from machines.lifecycle import State
from machines.quorum import Quorum
from tests.simulation.planted.plant import deletes_workers, has, plant, wrap
from workflows.cases import Cases
from workflows.hosts import Hosts
from workflows.strays import Strays
from workflows.view import View

# Whose Node is it?


@plant("early verdict", seed=17, suits=lambda s: has(s, "no_node_ref"))
def whose_node_a_machine_without_node_ref_is_matched_by_provider_id(patch):
    wrap(patch, matching, "match", lambda real, machine, named, alike, last: real(machine, named, (), last))


@plant("early verdict", "not repaired", "stranger's Node", seed=36, suits=lambda s: has(s, "namesake"))
def whose_node_a_namesake_is_not_believed(patch):
    patch.setattr(matching, "_differ", lambda machine, node: False)


@plant("early verdict", "frozen", seed=620, suits=lambda s: has(s, "wrong_cluster") and s.unreachable == "Never")
def whose_node_another_cluster_freezes(patch):
    patch.setattr(Hosts, "wrong_cluster", None)


@plant("early verdict", seed=23, suits=lambda s: has(s, "lose_node") and not s.plain)
def whose_node_a_missing_node_gets_the_grace(patch):
    wrap(patch, health, "symptoms", lambda real, checks, sight: real(checks, sight._replace(grace=0)))


# Who runs etcd?


@plant("quorum", seed=120, suits=lambda s: s.plain and s.role == "etcd" and has(s, "stop_etcd"))
def who_runs_etcd_a_host_with_only_that_role(patch):
    patch.setattr(objects, "_ETCD_ROLE", "no role")


@plant("quorum", seed=127, suits=lambda s: s.external and not s.etcd_pods and has(s, "stop_etcd"))
def who_runs_etcd_external_is_refused(patch):
    def assess(real, survey, *args, **kwargs):
        return Quorum("", "etcd is external") if survey.external and not survey.error else real(survey, *args, **kwargs)

    wrap(patch, situation, "assess", assess)


# Our hook


def _release_without_remediation(patch, absent):
    """The watcher takes our hook off a Machine if each of its Remediations passes for absent."""

    def review(real, self, uid, repairs, now):
        wake, machine = real(self, uid, repairs, now), self._view.machines.get(uid)
        if machine and machine.our_hook and all(map(absent, repairs)):
            kube = self._view.edge.connections.management
            self._write(uid, partial(capi.set_hook, kube, self._view.holder(machine), present=False))
        return wake

    wrap(patch, Strays, "review", review)


@plant("unmeasured", seed=63, suits=lambda s: s.hook and s.drain and has(s, "delete_repair", cue="acted"))
def our_hook_outlives_a_deleted_remediation(patch):
    _release_without_remediation(patch, lambda repair: repair.deleting)


@plant("unmeasured", seed=162, suits=lambda s: s.hook and s.drain and has(s, "unreadable", cue="acted"))
def our_hook_outlives_an_unreadable_remediation(patch):
    _release_without_remediation(patch, lambda repair: repair.problem)


@plant("unfinished", "deletion stuck", seed=242, suits=lambda s: s.hook and has(s, "unknown_field", cue="acted"))
def our_hook_is_released_despite_an_unknown_field(patch):
    def remediation(real, raw):
        return replace(real(raw), problem="an unknown field") if "fromTheFuture" in raw.get("status", {}) else real(raw)

    wrap(patch, objects, "remediation", remediation)


# Freezes


@plant("frozen", seed=246, suits=lambda s: has(s, "dark_zone") and s.zones > 1 and s.reaps)
def freeze_a_machine_keeps_its_zone_when_its_node_goes(patch):
    wrap(patch, Hosts, "zone", lambda real, self, machine: real(self, machine) if self.node(machine) else "")


@plant("frozen", seed=157, suits=lambda s: has(s, "dark_zone") and has(s, "lose_node") and s.plain)
def freeze_removals_do_not_end_it(patch):
    def review(real, self, now):
        self._reporting = dict.fromkeys(self._reporting, -1)
        return real(self, now)

    wrap(patch, Freezer, "review", review)


@plant("not repaired", seed=15, suits=lambda s: has(s, "leftovers") and s.unreachable != "Never")
def freeze_leftover_nodes_are_not_counted(patch):
    def node_changed(real, self, old, new):
        real(self, old, new)
        if self.target.machines and not self.by_node[(node := new or old).name]:
            self.hosts.count(node.uid, new and Counted(new.zone, new.control_plane, new.unreachable))

    wrap(patch, View, "_node_changed", node_changed)


@plant(
    "early escalation", seed=10, suits=lambda s: has(s, "blackout", cue="acted") and has(s, "kill_watcher", cue="acted")
)
def freeze_a_rung_stands_still_across_a_restart(patch):
    def stood_still(real, self, since):
        return real(self._replace(spells=[spell for spell in self.spells if spell[0]]), since)

    patch.setattr(Freezer, "resume", lambda *args: None)
    wrap(patch, Frost, "stood_still", stood_still)


@plant(
    "frozen",
    seed=103,
    suits=lambda s: all(has(s, kind, lasts=30) for kind in ("slow_queue", "blackout", "kill_watcher")),
)
def freeze_an_old_task_does_nothing(patch):
    patch.setattr(journal, "QUEUED_S", float("inf"))


# A hold that must hold


@plant(
    "held machine deleted", seed=215, suits=lambda s: s.slow_pass >= 8 and has(s, "skip", "hold_all", "pause_policy")
)
def hold_an_order_that_is_written_back_is_withdrawn_again(patch):
    patch.setattr(hooks, "stray_order", lambda *args, **kwargs: False)


@plant("unguarded member", seed=628, suits=lambda s: s.slow_pass >= 8 and s.hook and s.version >= "v1.31")
def hold_our_hook_stays_while_the_owner_may_write_back(patch):
    """Withdrawing the order again backs it up, so both go."""
    hold_an_order_that_is_written_back_is_withdrawn_again(patch)
    patch.setattr(hooks, "WRITE_BACK_S", 3.0)


# Recovery needs evidence


@plant("healed without evidence", seed=9, suits=lambda s: s.pressure_rule and not s.ready_rules)
def recovery_a_silent_node_is_not_healed(patch):
    patch.setattr(recovery, "recovered", lambda case, late: bool(case.finding and case.finding.health == State.RUNNING))


@plant("healed without evidence", seed=218, suits=lambda s: s.provider_delay and s.ladder[0] == "Restart")
def recovery_waits_for_the_providers_answer(patch):
    def ended(real, status, step, outcome, now):
        return real(status, step, outcome._replace(provider_busy=False), now)

    wrap(patch, journal, "ended", ended)
    patch.setattr(recovery, "answer_due", lambda status: 0.0)


# Drains


@plant("power cut", seed=494, suits=lambda s: s.pods and not s.drain_timeout and has(s, "budget"))
def drain_a_timeout_of_zero_is_no_deadline(patch):
    def outcome(real, action, *args):
        at_once = {"drain_timeout": "1ms", "on_drain_timeout": "Proceed"}
        return real(action.model_copy(update=at_once) if action.drain_timeout == "0s" else action, *args)

    wrap(patch, drain, "outcome", outcome)


@plant(
    "power cut", seed=290, suits=lambda s: s.pods and s.drain_timeout and has(s, "budget") and not s.on_drain_timeout
)
def drain_a_budget_holds_a_ready_node(patch):
    def outcome(real, action, node, obstacle, refused, elapsed):
        return real(action, node, obstacle, False, elapsed)

    wrap(patch, drain, "outcome", outcome)


@plant("pod never asked", seed=48, suits=lambda s: s.pods > 1 and has(s, "eviction_webhook"))
def drain_one_refusal_does_not_end_the_pass(patch):
    def evict_one(real, *args):
        if (eviction := real(*args)).refused:
            raise nodes.ClusterError(eviction.obstacle)
        return eviction

    wrap(patch, nodes, "_evict", evict_one)
    wrap(patch, nodes, "evict", lambda real, kube, node, turn: real(kube, node, 0))


@plant("maxRetry", seed=295, suits=lambda s: has(s, "hog"))
def drain_evicting_pods_counts_as_a_try(patch):
    wrap(patch, nodes, "_evict", lambda real, *args: real(*args)._replace(evicted=False))


# Pools that shrink


@plant("shrinking pool", seed=255, suits=lambda s: deletes_workers(s) and has(s, "preflight"))
def shrinking_pool_the_owners_preflight_checks(patch):
    patch.setattr(preflight, "failure", lambda *args: "")


@plant("shrinking pool", seed=485, suits=lambda s: deletes_workers(s) and has(s, "barren"))
def shrinking_pool_a_machine_that_was_never_replaced(patch):
    patch.setattr(Cases, "_unreplaced", lambda *args: "")
