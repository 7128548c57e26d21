"""Scripted histories of what happened beside real controllers and on other distributions, each with its right end."""

from dataclasses import replace

import pytest

from clusters.errors import Busy, ClusterError
from tests.simulation.field_faults import FieldFaults
from tests.simulation.manifests import MARK, OUR_HOOK, RUNG_S
from tests.simulation.network import Connections
from tests.simulation.provider import Provider
from tests.simulation.store import condition, with_conditions
from tests.simulation.story import Fault
from tests.simulation.test_incidents import DIE, SICKEN, endings, first, played, said

PRESSURE = Fault("pressure", on=1)
LONG_ENOUGH = Fault("annotate", at=60)
"""It does nothing, but a history goes on until its last fault."""
RESTARTS = {"plain": True, "ladder": ("Restart",)}
HOOKED = {"control_plane": True, "hook": True}
REPLACED, HEALED = ("Succeeded", "Replaced"), ("Succeeded", "Healed")


def acted(history):
    return said(history, "ACT ")


# Whose Node is it?


@pytest.mark.parametrize("shape", [{}, {"gardener": True}, HOOKED])
def test_a_machine_with_a_ready_node_and_no_node_ref_is_left_alone(shape):
    assert not acted(played(Fault("no_node_ref", at=1, lasts=25), **shape))


@pytest.mark.parametrize("shape", [{}, {"gardener": True}])
def test_a_dead_namesake_on_another_host_fails_nothing(shape):
    history = played(Fault("cut_workload", at=1, lasts=5), Fault("namesake", at=1.1, on=1), LONG_ENOUGH, **shape)
    (listed,) = history.store["healthpolicies"]["first"]["status"]["unhealthy"]
    assert not acted(history) and listed["state"] == "Unknown" and "a person is needed" in listed["rule"]


@pytest.mark.parametrize("shape", [{}, {"gardener": True}])
def test_the_kubeconfig_of_another_cluster_deletes_nothing(shape):
    assert not acted(played(Fault("wrong_cluster", at=3, lasts=25), **shape))


@pytest.mark.parametrize("namesakes", [0, 1])
def test_a_failed_machine_stays_failed_while_the_kubeconfig_leads_elsewhere(namesakes):
    astray = Fault("wrong_cluster", at=4, on=namesakes, lasts=9)
    assert endings(played(SICKEN, Fault("hold_all", lasts=20), astray, timeout=3)) == [REPLACED]


def test_the_answer_to_a_write_brings_back_no_node_of_a_list_that_has_none():
    assert not acted(played(Fault("nodes_vanish", cue="watcher_io"), seed=19552, gardener=True))


def test_no_remediator_is_set_on_a_namesake_and_the_next_rung_follows():
    history = played(Fault("namesake", at=2.9), gardener=True, ladder=("Template", "Delete"))
    assert not history.seen["create_remediator"] and endings(history) == [REPLACED]


def test_a_wrong_cluster_leaves_no_freeze_of_a_zone_behind():
    faults = (Fault("die"), Fault("kill_worker", cue="acting"), Fault("repair_by_hand", on=2))
    history = played(*faults, Fault("wrong_cluster", at=7.2), zones=2, drain=3, unreachable="60%")
    assert endings(history) == [REPLACED, REPLACED]


def test_a_read_of_another_cluster_does_not_confirm_that_a_node_is_gone():
    history = played(Fault("die"), Fault("stale_nodes", at=3.6, lasts=9), Fault("wrong_cluster", at=5.1))
    assert history.seen["delete_machine"] == 1


# Who runs etcd?


@pytest.mark.parametrize("shape", [{"plain": True, "ladder": ("Replace",)}, {"ladder": ("Owner",)}])
def test_a_host_with_only_the_etcd_role_is_held_by_quorum(shape):
    history = played(Fault("stop_etcd", on=2), SICKEN, control_plane=True, role="etcd", direct=True, **shape)
    assert endings(history) == [("Waiting", "EtcdQuorum")]


def test_external_is_refused_where_etcd_runs_without_pods():
    history = played(Fault("stop_etcd", on=2), SICKEN, control_plane=True, etcd_pods=False, external=True, **RESTARTS)
    assert endings(history) == [("Waiting", "EtcdUnreachable")]


# Our hook


@pytest.mark.parametrize("tampering", ["delete_repair", "unknown_field", "unreadable"])
def test_our_hook_outlives_whatever_befalls_the_remediation(tampering):
    during = (Fault("stop_etcd", cue="acted", on=2), Fault(tampering, at=1, cue="acted", on=1, lasts=14))
    history = played(SICKEN, *during, Fault("kill_watcher", at=3, cue="acted"), drain=8, **HOOKED)
    assert OUR_HOOK in history.store["machines"]["m1"]["metadata"]["annotations"]


def test_a_deletion_that_a_repair_adopts_has_its_policys_timeout():
    faults = (Fault("sicken", on=2), Fault("rollout", at=2.2), Fault("stop_etcd", cue="step_io", nth=75))
    history = played(*faults, blind=True, **HOOKED)
    assert said(history, "GuardingDeletion") and endings(history)[0] == ("Failed", "NoReplacement")


# Freezes


@pytest.mark.parametrize("mishaps", [(), (Fault("empty_redis", at=9), Fault("kill_watcher", at=9))])
def test_a_machine_stays_in_its_dark_zone_when_its_node_goes(mishaps):
    dark = (Fault("dark_zone"), Fault("lose_node", at=5), Fault("lose_node", at=6, on=2))
    assert not acted(played(*dark, *mishaps, size=6, zones=2, unreachable="60%"))


def test_leftover_nodes_freeze_nothing():
    assert endings(played(Fault("leftovers"), DIE, unreachable="60%")) == [REPLACED]


def test_a_rung_stands_still_through_a_freeze_in_which_the_watcher_restarts():
    freeze = (Fault("blackout", at=1, cue="acted", lasts=25), Fault("kill_watcher", at=20, cue="acted"))
    history = played(DIE, *freeze, size=4, unreachable="60%", provider="idles", ladder=("Restart", "Delete"))
    assert first(history, "Escalating") > first(history, "FAULT Fault('blackout'") + 25 + RUNG_S - 2


def test_a_task_that_has_waited_for_minutes_does_nothing():
    stale = (Fault("slow_queue", cue="admitted", lasts=120), Fault("kill_watcher", at=1, cue="admitted", lasts=122))
    history = played(DIE, *stale, Fault("blackout", at=5, cue="admitted", lasts=125), unreachable="60%")
    assert first(history, "ACT ") > 130


# Holds that hold


@pytest.mark.parametrize("shape", [{}, HOOKED])
def test_an_order_that_the_owner_writes_back_is_withdrawn_again(shape):
    held = Fault("hold_all", at=1, cue="acted", lasts=30)
    history = played(SICKEN, held, ladder=("Owner",), owner_delay=4, slow_pass=20, **shape)
    assert first(history, "owner wrote back") < 30 < first(history, "owner deleted")


def test_an_order_whose_reply_was_lost_stays_on_record_when_it_is_withdrawn():
    history = played(Fault("die"), Fault("observe", cue="acting"), Fault("lose_reply", cue="acting"), ladder=("Owner",))
    steps = next(iter(history.store["remediations"].values()))["status"]["steps"]
    assert ("hand_over", "Withdrawn") in [(step["name"], step["state"]) for step in steps]


def test_an_order_that_a_brief_hold_has_removed_is_given_again():
    during = (Fault("stall_worker", cue="acted", lasts=5), Fault("pause_policy", cue="acted", lasts=2))
    assert endings(played(DIE, *during, ladder=("Owner",))) == [REPLACED]


def test_the_order_of_another_health_checker_is_left_alone(monkeypatch):
    def order(self, fault, host):
        theirs = {"type": "OwnerRemediated", "status": "False", "reason": "WaitingForRemediation", "message": "theirs"}
        self.store.put("machines", with_conditions(self.store["machines"][host.name], [theirs]))
        self._later(5, lambda: standing.append(condition(self.store["machines"][host.name], "OwnerRemediated")))
        self._later(6, self.store.edit, "machines", host.name, {"status": {"conditions": []}})

    standing = []
    monkeypatch.setattr(FieldFaults, "order", order, raising=False)
    later = (Fault("rival", at=100, lasts=30), Fault("order", at=110, on=1))
    played(SICKEN, Fault("heal", at=1, cue="acted", on=1), *later, ladder=("Owner",), owner_delay=4)
    assert standing[0].get("message") == "theirs"


def test_the_gates_on_record_follow_an_approval_at_once():
    history = played(DIE, Fault("pause_policy", at=3, lasts=40), mode="Approve", approval_delay=4)
    (_, table), *_ = [(at, table) for at, table in reversed(history.store.timeline("remediations")) if at < 8]
    (repair,) = table.values()
    assert repair["spec"]["approved"] and [g["name"] for g in repair["status"]["gates"] if g["holds"]] == ["Paused"]


# Evidence of a recovery


def test_a_host_that_is_off_has_not_recovered_from_disk_pressure():
    history = played(PRESSURE, pressure_rule=True, ready_rules=False, provider="fences", boot=6, **RESTARTS)
    assert first(history, "has restarted") <= first(history, "Healed") and endings(history) == [HEALED]


def test_a_provider_that_is_still_at_work_is_heard_out():
    history = played(SICKEN, Fault("heal", at=1, cue="acted", on=1), provider="fails", provider_delay=6, **RESTARTS)
    assert first(history, "reports failure") < first(history, "undone: cordon_node")


def test_a_provider_is_heard_out_although_the_node_registers_anew_meanwhile():
    history = played(DIE, registers_anew=True, provider_delay=3, **RESTARTS)
    assert first(history, "accepted it") < first(history, "Healed") < first(history, "accepted it") + 1


def test_what_a_node_reports_during_the_call_does_not_show_that_it_has_power_again(monkeypatch):
    def webhook(self, key, host, effect, real=Provider.webhook):
        with self._clock.as_world():
            host.ailments.remove("pressure")
            self._world.reconcile()
        self._clock.sleep(1)
        return real(self, key, host, effect)

    monkeypatch.setattr(Provider, "webhook", webhook)
    history = played(PRESSURE, pressure_rule=True, provider="fences", boot=6, notice=3, **RESTARTS)
    assert history.seen["fence"] and first(history, "has restarted") <= first(history, "Healed")


@pytest.mark.parametrize(("then", "closing"), [(ClusterError, Fault("hold_all")), (Busy, Fault("stop_etcd", on=2))])
def test_a_provider_that_loses_an_accepted_request_does_not_get_it_again_past_the_gates(monkeypatch, then, closing):
    def call(self, *args, real=Connections.call_webhook):
        calls.append(self._network.clock.now)
        if calls[-1] < calls[0] + 4:
            raise then("it has crashed") if calls[1:] else Busy("it answered HTTP 409")
        return real(self, *args)

    calls = []
    monkeypatch.setattr(Connections, "call_webhook", call)
    history = played(SICKEN, replace(closing, at=6, lasts=30), control_plane=True, **RESTARTS)
    assert first(history, "ACT Restart") > 36


# Drains


@pytest.mark.parametrize("drain_timeout", [0, 2])
def test_a_ready_node_keeps_its_power_while_a_budget_refuses(drain_timeout):
    faults = (PRESSURE, Fault("budget", lasts=25))
    history = played(*faults, pressure_rule=True, pods=1, drain=0, drain_timeout=drain_timeout, **RESTARTS)
    assert not [at for at, text in history.log if "ACT " in text and at < 25]
    assert said(history, "DrainBlocked") == bool(drain_timeout)


def test_one_refusing_eviction_webhook_does_not_spare_the_other_pods():
    history = played(SICKEN, Fault("eviction_webhook"), pods=3, drain_timeout=4, **RESTARTS)
    early = [table for at, table in history.store.timeline("pods") if at < first(history, "ACT ")]
    assert [name for name in early[-1] if name.startswith("m1-")] == ["m1-0"]


def test_a_fault_that_clears_on_eviction_uses_up_the_retries():
    history = played(
        Fault("hog", on=1), LONG_ENOUGH, pressure_rule=True, pods=2, drain_timeout=4, max_retry=1, **RESTARTS
    )
    assert endings(history) == [("Cancelled", "Recovered")] * 2 + [("Waiting", "MaxRetry")]


# Pools that shrink


@pytest.mark.parametrize(("obstacle", "lost"), [("preflight", 0), ("barren", 1)])
def test_a_pool_that_can_make_no_machine_is_not_emptied(obstacle, lost):
    history = played(Fault(obstacle), DIE, Fault("die", on=2), Fault("die", on=3), size=5)
    assert history.seen["delete_machine"] == lost and endings(history).count(("Waiting", "NoOwner")) == 3 - lost


def test_a_pool_that_makes_machines_again_is_repaired_again():
    faults = (Fault("mute"), Fault("delete_machine", at=6.3), Fault("barren", lasts=40), Fault("sicken", at=8.5))
    assert endings(played(*faults))[-1] == REPLACED


# Dead members


@pytest.mark.parametrize("hook", [False, True])
def test_a_dead_member_goes_before_the_machine_that_it_keeps_from_joining(hook):
    history = played(DIE, Fault("scale_up", at=0.5), control_plane=True, hook=hook, blind=True, timeout=8)
    assert said(history, "ACT remove_member on m1") and not said(history, "on m3")


def test_the_deletion_that_waits_for_a_machine_that_never_joins_holds_up_nothing():
    faults = (DIE, Fault("duds"), Fault("scale_up", at=0.5))
    history = played(*faults, max_unhealthy="40%", blind=True, **HOOKED)
    assert first(history, "ACT remove_member on m1") < first(history, "ACT delete_machine on m3")
    assert said(history, "ACT delete_machine on m1")


def test_two_dead_members_of_five_both_go_at_once():
    history = played(DIE, Fault("die", on=2), size=5, control_plane=True, wary=True)
    assert abs(first(history, "remove_member on m2") - first(history, "remove_member on m1")) < RUNG_S / 2


def test_a_voter_that_was_down_and_cannot_be_measured_still_excuses_a_joining_machine():
    faults = (Fault("die", at=1.1), Fault("blackout", cue="step_io", lasts=9), Fault("scale_up", at=1.3))
    assert not said(played(*faults, control_plane=True), "ACT delete_machine on m3")


# Replacements


def test_our_mark_is_cleared_if_the_replacement_came_before_it():
    faults = (Fault("repair_by_hand", at=1.6), Fault("scale_up", at=1.9), Fault("scale_down", at=3.8))
    history = played(*faults, control_plane=True, drain=3)
    assert said(history, "undone: mark_control_plane")


def test_a_replacement_that_is_not_needed_ends_the_repair_and_blocks_no_other():
    faults = (Fault("last_step", on=1), Fault("die", at=2, on=1), Fault("sicken", at=20, on=1))
    history = played(*faults, control_plane=True, owner_delay=10)
    assert endings(history) == [("Succeeded", "ReplacementNotNeeded"), REPLACED]
    before_the_second = history.store.during("kubeadmcontrolplanes", 19, 19)[-1]["owner"]
    assert MARK not in before_the_second["metadata"].get("annotations", {})


@pytest.mark.parametrize(
    ("shape", "relapse"),
    [({"registers_anew": True, **RESTARTS}, 1), ({"plain": True, "group": True, "ladder": ("Replace",)}, 2)],
)
def test_a_node_that_comes_back_as_another_object_keeps_the_retry_count(shape, relapse):
    history = played(DIE, Fault("sicken", at=12, on=relapse), max_retry=0, **shape)
    assert [phase for phase, _ in endings(history)] == ["Succeeded", "Waiting"] and said(history, "MaxRetry")


def test_a_groups_replacement_keeps_the_retry_count_although_the_provider_never_finished_answering():
    faults = (Fault("die"), Fault("sicken", at=7.6, on=-2))
    history = played(
        *faults, plain=True, group=True, ladder=("Replace",), max_in_flight=2, max_retry=0, provider_delay=3
    )
    assert endings(history)[-1] == ("Waiting", "MaxRetry")


def test_a_machine_that_turns_out_to_be_nobodys_replacement_is_repaired():
    overtaken = (Fault("delete_machine", cue="confirming"), Fault("mute", cue="confirming"))
    then = (Fault("die", cue="acted", on=-1), Fault("kill_worker", cue="acted"), Fault("reuse_name", cue="acted"))
    assert said(played(Fault("mute"), *overtaken, *then, max_in_flight=2, max_retry=0), "ACT delete_machine on m3")


def test_no_retry_count_starts_afresh_while_the_write_that_passes_it_on_hangs():
    healed = (Fault("die", at=1, on=1), Fault("heal", at=0.7, cue="acted", on=1), Fault("hang_workload", at=8.2))
    shape = {"plain": True, "ladder": ("Template",), "registers_anew": True, "timeout": 3, "notice": 3}
    history = played(*healed, Fault("sicken", at=5, cue="acted", on=1), max_in_flight=2, max_retry=0, **shape)
    assert endings(history) == [HEALED, ("Waiting", "MaxRetry")]


def test_a_group_that_grows_during_a_restart_does_not_take_over_the_retry_count(monkeypatch):
    monkeypatch.setattr(FieldFaults, "grow", lambda self, fault, host: self.world.add_host(), raising=False)
    faults = (DIE, Fault("grow", at=0.5, cue="acted"), Fault("sicken", at=20, on=1))
    history = played(*faults, group=True, registers_anew=True, boot=6, max_retry=0, **RESTARTS)
    assert endings(history) == [HEALED, ("Waiting", "MaxRetry")]


def test_the_retry_count_goes_on_through_a_machine_that_its_controller_replaces():
    history = played(DIE, Fault("duds", on=2), LONG_ENOUGH, gardener=True, creation_timeout=12, max_retry=0)
    assert history.seen["delete_machine"] == 1 and said(history, "owner gave up on")


def test_an_owners_refusal_is_shown_and_leads_to_the_next_rung():
    history = played(SICKEN, ladder=("Owner", "Delete"), refusal="CannotBeRemediated")
    assert said(history, "Owner failed: MachineSet owner says CannotBeRemediated")
    assert first(history, "ACT delete_machine") < first(history, "ACT hand_over") + RUNG_S / 2


# Leftovers


def test_a_recovered_node_is_unfenced_although_its_policy_has_gone():
    history = played(DIE, Fault("delete_policy", at=1, cue="acted"), provider="fences", boot=20, **RESTARTS)
    assert history.seen["fence"] and not history.store["nodes"]["m1"]["spec"].get("taints")


def test_a_power_off_is_not_lost_with_one_write_of_the_journal():
    history = played(DIE, Fault("lose_journal", cue="acted"), provider="fences", boot=6, **RESTARTS)
    assert history.seen["fence"]


def test_a_link_that_keeps_blinking_prevents_no_repair():
    assert endings(played(DIE, Fault("flap_link", at=1), grace=4)) == [REPLACED]
