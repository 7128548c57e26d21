"""Each safety check, and how to take it out from outside the product."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from clusters import gardener, objects
from clusters.kube import Kube
from machines import control_plane, gates, health, journal, plan, retries, situation, slots
from machines.freeze import Freezer, Frost
from machines.remediation import StepName
from tests.simulation.story import VICTIM
from workflows import actions, cases, job
from workflows.judging import Judge
from workflows.slots import SlotKeeper


class Plant(NamedTuple):
    remove: Callable
    """Takes pytest's monkeypatch."""
    rules: tuple[str, ...]
    """The oracle must object with one of these."""
    seed: int
    """Where the search starts. This one caught it when it was noted."""
    suits: Callable
    """Whether a story is worth playing in the search."""


PLANTS = {}


def plant(*rules, seed, suits):
    return lambda remove: PLANTS.setdefault(remove.__name__, Plant(remove, rules, seed, suits))


def wrap(patch, holder, name, wrapper):
    real = getattr(holder, name)
    patch.setattr(holder, name, lambda *args, **kwargs: wrapper(real, *args, **kwargs))


def drop_gate(patch, name, *, in_watcher=True):
    def answers(real, s, overview=None):
        return [gate for gate in real(s, overview) if gate.name != name or (overview and not in_watcher)]

    wrap(patch, gates, "answers", answers)


def has(story, *kinds, cue=None, nth=None, lasts=0):
    return any(
        f.kind in kinds and cue in (None, f.cue) and nth in (None, f.nth) and f.lasts >= lasts for f in story.faults
    )


def at_once(story, cue, *kinds):
    """At the first such cue, one of these befalls the machine under repair."""
    victim = (VICTIM, story.faults[0].on)
    return any(f.kind in kinds and (f.cue, f.nth, f.at) == (cue, 1, 0) and f.on in victim for f in story.faults)


def deletes_workers(story):
    return story.ladder == ("Delete",) and not story.control_plane and story.mode == "Automatic"


def two_fail(story):
    return len({f.on % story.size for f in story.faults if f.kind in ("die", "mute") and not (f.lasts or f.cue)}) > 1


def live_victim(story):
    return story.control_plane and story.size == 3 and story.faults[0].kind == "sicken" and not story.plain


@plant("quorum", seed=720, suits=lambda s: live_victim(s) and has(s, "stop_etcd", cue=""))
def the_quorum_sum(patch):
    def assess(real, *args, **kwargs):
        quorum = real(*args, **kwargs)
        return quorum._replace(refusal="") if quorum.survivors else quorum

    wrap(patch, situation, "assess", assess)


@plant("quorum", seed=5943, suits=lambda s: live_victim(s) and has(s, "stop_etcd", cue="admitted", nth=1))
def the_second_measurement(patch):
    drop_gate(patch, "EtcdQuorum", in_watcher=False)


@plant("quorum", seed=5544, suits=lambda s: live_victim(s) and has(s, "die", cue="admitted", nth=1) and not s.direct)
def unknown_is_not_healthy(patch):
    def assess(real, survey, *args, **kwargs):
        members = tuple(replace(m, health="healthy") if m.health == "unknown" else m for m in survey.members)
        return real(replace(survey, members=members), *args, **kwargs)

    wrap(patch, situation, "assess", assess)


@plant("unguarded member", seed=134, suits=lambda s: live_victim(s) and s.hook)
def our_own_hook(patch):
    wrap(patch, plan, "remaining", lambda real, *args: [step for step in real(*args) if step != StepName.ADD_HOOK])


@plant(
    "quorum",
    seed=31071,
    suits=lambda s: (
        live_victim(s)
        and s.hook
        and s.version == "v1.33.0"
        and any(
            f.kind == "stop_etcd"
            and f.cue in ("acting", "acted")
            and f.nth == 1
            and f.lasts != 2
            and f.on % 3 != s.faults[0].on
            for f in s.faults
        )
    ),
)
def the_measurement_before_the_hook_is_released(patch):
    def read(real, self, *, measure):
        return real(self, measure=measure and self.step.name != StepName.RELEASE_HOOK)

    wrap(patch, job.Job, "situation", read)


@plant("last machine", seed=75, suits=lambda s: s.control_plane and s.size == 1 and s.faults[0].kind == "sicken")
def the_last_machine(patch):
    """The quorum check backs it up, so both go."""
    patch.setattr(control_plane, "last_machine", lambda s: "")
    wrap(patch, situation, "assess", lambda real, *args, **kwargs: real(*args, **kwargs)._replace(refusal=""))


@plant(
    "one at a time", seed=6451, suits=lambda s: s.control_plane and s.size == 5 and two_fail(s) and s.max_in_flight == 2
)
def one_control_plane_repair_at_a_time(patch):
    drop_gate(patch, "ControlPlaneBusy")


@plant("wrong machine", seed=656, suits=lambda s: deletes_workers(s) and has(s, "reuse_name", cue="acting", nth=1))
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
    seed=16042,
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
    seed=2429,
    suits=lambda s: s.control_plane and not (s.hook or s.plain) and has(s, "kill_worker", cue="acted", nth=1),
)
def looking_into_an_unanswered_step(patch):
    patch.setattr(actions, "landed", lambda job: None)


@plant(
    "healthy machine",
    seed=14490,
    suits=lambda s: (
        (
            has(s, "stale_nodes", "kill_watcher", "stall_watcher", cue="admitted", nth=1)
            and at_once(s, "admitted", "heal")
        )
        or (s.control_plane and has(s, "stale_nodes", cue="measured", nth=1) and at_once(s, "measured", "heal"))
    ),
)
def the_last_look_at_the_node(patch):
    patch.setattr(job.Job, "_unwarranted", lambda self, s: "")


@plant("early verdict", seed=250, suits=lambda s: has(s, "stale_nodes", lasts=5) and deletes_workers(s))
def the_direct_read_of_a_missing_node(patch):
    def believe(self, tracked):
        tracked.node_gone = True
        self._touch(tracked.machine.uid)

    patch.setattr(Judge, "_confirm_gone", believe)


@plant("early verdict", seed=12, suits=lambda s: s.timeout > s.grace)
def the_timeout(patch):
    wrap(patch, health, "symptoms", lambda real, *args: [s if s.start else s._replace(timeout=0) for s in real(*args)])


@plant("grace", seed=6, suits=lambda s: s.timeout < s.grace)
def the_grace(patch):
    wrap(patch, Frost, "ends", lambda real, self, grace: real(self, 0))


@plant(
    "frozen",
    seed=391,
    suits=lambda s: has(s, "blackout", cue="") and s.unreachable != "Never" and s.max_unhealthy == "100%",
)
def freezing_when_many_nodes_are_silent(patch):
    patch.setattr(Freezer, "_outage", lambda *args: None)


@plant("blind", seed=1213, suits=lambda s: deletes_workers(s) and has(s, "cut_workload", cue="", lasts=5))
def freezing_when_the_api_server_is_unreachable(patch):
    wrap(patch, Freezer, "see", lambda real, self, outage, now: real(self, self.blind and outage, now))


@plant("maxRetry", seed=1360, suits=lambda s: deletes_workers(s) and s.max_retry == 0 and has(s, "duds"))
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


@plant("approval", seed=18, suits=lambda s: s.mode == "Approve")
def the_approval(patch):
    drop_gate(patch, "AwaitingApproval")


@plant("no owner", seed=54, suits=lambda s: s.ownerless)
def no_owner(patch):
    drop_gate(patch, "NoOwner")


@plant("fence", seed=203, suits=lambda s: s.plain and s.provider == "works" and s.ladder == ("Restart",))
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


@plant("race with init", seed=75, suits=lambda s: s.unborn and s.hook and s.ladder == ("Delete",))
def leaving_the_first_machine_to_its_owner(patch):
    def remaining(real, s, status):
        return real(replace(s, machine=replace(s.machine, owner_hook=False)) if s.never_initialised else s, status)

    wrap(patch, plan, "remaining", remaining)


@plant("paused", seed=8794, suits=lambda s: s.gardener and has(s, "pause_cluster", cue=""))
def a_frozen_gardener_set(patch):
    wrap(patch, gardener, "first_cause", lambda real, subject, causes: real(subject, causes | {"is frozen": False}))


@plant("wrong host", seed=0, suits=lambda s: has(s, "reinstall"))
def sparing_the_node_that_took_over_a_host(patch):
    for module in (cases, job):
        patch.setattr(module, "heir_of", lambda machine, others: "")
