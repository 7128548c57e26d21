"""The checks behind the promises and the gates."""

from dataclasses import replace

from clusters import gardener, objects
from clusters.kube import Kube
from machines import control_plane, health, journal, plan, progress, retries, situation, slots
from machines.freeze import Freezer, Frost
from machines.remediation import StepName
from machines.values import moment
from tests.simulation.planted.plant import at_once, deletes_workers, drop_gate, has, live_victim, plant, two_fail, wrap
from workflows import actions, cases, job
from workflows.slots import SlotKeeper


@plant("quorum", seed=307, suits=lambda s: live_victim(s) and has(s, "stop_etcd", cue=""))
def the_quorum_sum(patch):
    def assess(real, *args, **kwargs):
        quorum = real(*args, **kwargs)
        return quorum._replace(refusal="") if quorum.survivors else quorum

    wrap(patch, situation, "assess", assess)


@plant("quorum", seed=658, suits=lambda s: live_victim(s) and has(s, "stop_etcd", cue="admitted", nth=1))
def the_second_measurement(patch):
    drop_gate(patch, "EtcdQuorum", in_watcher=False)


@plant("unmeasured", seed=1307, suits=lambda s: live_victim(s) and has(s, "mute", cue="") and not s.direct)
def unknown_is_not_healthy(patch):
    def assess(real, survey, *args, **kwargs):
        members = tuple(replace(m, health="healthy") if m.health == "unknown" else m for m in survey.members)
        return real(replace(survey, members=members), *args, **kwargs)

    wrap(patch, situation, "assess", assess)


@plant("unguarded member", seed=134, suits=lambda s: live_victim(s) and s.hook)
def our_own_hook(patch):
    wrap(patch, plan, "remaining", lambda real, *args: [step for step in real(*args) if step != StepName.ADD_HOOK])


@plant("unmeasured", seed=63, suits=lambda s: live_victim(s) and s.hook and s.version == "v1.33.0")
def the_measurement_before_the_hook_is_released(patch):
    def read(real, self, *, measure):
        return real(self, measure=measure and self.step.name != StepName.RELEASE_HOOK)

    wrap(patch, job.Job, "situation", read)


@plant("last machine", seed=213, suits=lambda s: s.control_plane and s.size == 1 and s.faults[0].kind == "sicken")
def the_last_machine(patch):
    """The quorum check backs it up, so both go."""
    patch.setattr(control_plane, "last_machine", lambda s: "")
    wrap(patch, situation, "assess", lambda real, *args, **kwargs: real(*args, **kwargs)._replace(refusal=""))


@plant(
    "one at a time", seed=680, suits=lambda s: s.control_plane and s.size == 5 and two_fail(s) and s.max_in_flight == 2
)
def one_control_plane_repair_at_a_time(patch):
    drop_gate(patch, "ControlPlaneBusy")


@plant("wrong machine", seed=1738, suits=lambda s: deletes_workers(s) and has(s, "reuse_name", cue="acting", nth=1))
def the_uid_precondition(patch):
    """The resourceVersion precondition backs it up, so both go."""
    patch.setattr(Kube, "delete", lambda self, path, *preconditions: self.call("DELETE", path, {}))


@plant("slot", seed=0, suits=deletes_workers)
def the_slot(patch):
    """The watcher takes it and the worker confirms it, so both go."""

    class Anyone:
        def __contains__(self, uid):
            return True

    patch.setattr(SlotKeeper, "holds", lambda self, uid: True)
    patch.setattr(SlotKeeper, "flush", lambda *args: None)
    patch.setattr(slots, "decode", lambda data: Anyone())


@plant(
    "journal",
    "healthy machine",
    "paused",
    "cancelled",
    seed=1949,
    suits=lambda s: (
        not s.plain
        and s.ladder[0] in ("Restart", "Template")
        and has(s, "stall_worker", cue="confirming", nth=1, lasts=9)
        and has(s, "heal", "cancel", "pause_policy", "hold_all", "skip", cue="confirming", nth=1)
    ),
)
def the_stall_limit(patch):
    """A delete has its resourceVersion precondition to back this up, so it shows on a provider."""
    patch.setattr(job, "ACT_WITHIN_S", float("inf"))


@plant(
    "claim",
    seed=568,
    suits=lambda s: s.ladder[0] == "Restart" and has(s, "repeat_tasks", "run_tasks", cue="acting", nth=1),
)
def the_journal_claim(patch):
    patch.setattr(journal, "live_claim", lambda *args: None)


@plant(
    "act not on record",
    "half a repair",
    "not repaired",
    "mark left",
    seed=626,
    suits=lambda s: s.control_plane and not (s.hook or s.plain) and has(s, "kill_worker", cue="acted", nth=1),
)
def looking_into_an_unanswered_step(patch):
    patch.setattr(actions, "landed", lambda job: None)


@plant(
    "healthy machine",
    seed=39163,
    suits=lambda s: (
        (
            has(s, "stale_nodes", "kill_watcher", "stall_watcher", cue="admitted", nth=1)
            and at_once(s, "admitted", "heal")
        )
        or (s.control_plane and has(s, "stale_nodes", cue="measured", nth=1) and at_once(s, "measured", "heal"))
    ),
)
def the_last_look_at_the_node(patch):
    patch.setattr(job.Job, "_unwarranted", lambda *args: "")


@plant("early verdict", seed=348, suits=lambda s: has(s, "stale_nodes", lasts=5) and deletes_workers(s))
def the_direct_read_of_a_missing_node(patch):
    wrap(
        patch,
        health,
        "judge",
        lambda real, policy, checks, sight, *args: real(policy, checks, sight._replace(node_gone=True), *args),
    )


@plant("early verdict", seed=12, suits=lambda s: s.timeout > s.grace)
def the_timeout(patch):
    wrap(patch, health, "symptoms", lambda real, *args: [s if s.start else s._replace(timeout=0) for s in real(*args)])


@plant("early verdict", seed=4116, suits=lambda s: s.timeout > s.grace and _clock_steps_first(s))
def the_timeout_although_a_clock_has_stepped(patch):
    the_timeout(patch)


def _clock_steps_first(story):
    return any(f.kind == "step_clock" and not (f.cue or f.lasts) and f.at < story.grace for f in story.faults)


@plant("early verdict", seed=11830, suits=lambda s: s.timeout == 3 and has(s, "flap", cue="", lasts=9))
def a_recovery_resets_the_timer(patch):
    wrap(patch, health, "_timed", lambda real, spells, seen, now, recovery: real(spells, seen, now, float("inf")))


@plant("early escalation", seed=1, suits=lambda s: len(s.ladder) > 1 and s.provider == "idles")
def the_rung_timeout(patch):
    wrap(patch, progress, "_timed", lambda real, case, status: real(case, status).but(rung_deadline=moment(case.now)))


@plant("grace", seed=6, suits=lambda s: s.timeout < s.grace)
def the_grace(patch):
    wrap(patch, Frost, "ends", lambda real, self, grace: real(self, 0))


@plant(
    "frozen",
    seed=391,
    suits=lambda s: has(s, "blackout", cue="") and s.unreachable != "Never" and s.max_unhealthy == "100%",
)
def freezing_when_many_nodes_are_silent(patch):
    patch.setattr(Freezer, "_outage", lambda *args: "")


@plant("blind", seed=898, suits=lambda s: deletes_workers(s) and has(s, "cut_workload", cue="", lasts=5))
def freezing_when_the_api_server_is_unreachable(patch):
    wrap(patch, Freezer, "see", lambda real, self, outage, now: real(self, self.blind and outage, now))


@plant("maxRetry", seed=56, suits=lambda s: deletes_workers(s) and s.max_retry == 0 and has(s, "duds"))
def the_retry_count(patch):
    patch.setattr(retries, "attempt", lambda *args: retries.Attempt())


@plant(
    "retryPeriod", seed=1615, suits=lambda s: deletes_workers(s) and s.max_retry and s.retry_period and has(s, "duds")
)
def the_retry_period(patch):
    drop_gate(patch, "RetryPeriod")


@plant(
    "maxUnhealthy",
    seed=29051,
    suits=lambda s: (
        two_fail(s) and (s.max_unhealthy, s.unreachable, s.max_in_flight) == ("40%", "Never", 2) and not s.control_plane
    ),
)
def max_unhealthy(patch):
    drop_gate(patch, "TooManyUnhealthy")


@plant("maxInFlight", seed=2864, suits=lambda s: deletes_workers(s) and two_fail(s) and s.unreachable == "Never")
def max_in_flight(patch):
    drop_gate(patch, "MaxInFlight")


@plant("paused", seed=42, suits=lambda s: has(s, "pause_policy", "hold_all", cue="admitted", nth=1))
def the_pause(patch):
    drop_gate(patch, "Paused")


@plant("approval", seed=3, suits=lambda s: s.mode == "Approve")
def the_approval(patch):
    drop_gate(patch, "AwaitingApproval")


@plant("no owner", seed=232, suits=lambda s: s.ownerless)
def no_owner(patch):
    drop_gate(patch, "NoOwner")


@plant("fence", seed=18, suits=lambda s: s.plain and s.provider == "works" and s.ladder == ("Restart",))
def fencing_only_after_power_off(patch):
    wrap(patch, plan, "aftermath", lambda real, status: real(status.but(powered_off=True)))


@plant("early verdict", "healthy machine", seed=202, suits=lambda s: deletes_workers(s) and has(s, "annotate"))
def ignoring_remediate_machine(patch):
    def host(real, raw):
        asked = "cluster.x-k8s.io/remediate-machine" in objects.annotations(raw)
        return real(raw) | ({"labels": {"asked": ""}} if asked else {})

    def symptoms(real, checks, sight):
        asked = [health.Symptom("Asked", "An annotation", "set", 0)] * ("asked" in sight.machine.labels)
        return [*real(checks, sight), *asked]

    wrap(patch, objects, "host", host)
    wrap(patch, health, "symptoms", symptoms)


@plant("race with init", seed=462, suits=lambda s: s.unborn and s.hook and s.ladder == ("Delete",))
def leaving_the_first_machine_to_its_owner(patch):
    def remaining(real, s, status):
        return real(replace(s, machine=replace(s.machine, owner_hook=False)) if s.never_initialised else s, status)

    wrap(patch, plan, "remaining", remaining)


@plant("paused", seed=14928, suits=lambda s: s.gardener and has(s, "pause_cluster", cue=""))
def a_frozen_gardener_set(patch):
    wrap(patch, gardener, "first_cause", lambda real, subject, causes: real(subject, causes | {"is frozen": False}))


@plant("wrong host", seed=183, suits=lambda s: has(s, "reinstall"))
def sparing_the_node_that_took_over_a_host(patch):
    for module in (cases, job):
        patch.setattr(module, "heir_of", lambda machine, others: "")
