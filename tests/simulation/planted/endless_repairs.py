"""The fixes without which a repair never comes, or never ends. Each name begins with its subject."""

from dataclasses import replace

from clusters import objects
from machines import admission, control_plane, finished, gates, plan, progress, quorum, recovery
from machines.remediation import StepName
from machines.situation import Situation
from tests.simulation.planted.plant import has, plant, two_fail, wrap
from workflows import cases, steps

# A dead member goes first


@plant("dead member waits", seed=71, suits=lambda s: s.kubeadm and has(s, "die") and has(s, "scale_up"))
def dead_member_waits_for_no_joining_machine(patch):
    patch.setattr(Situation, "member_dead", False)


@plant("dead member waits", seed=150, suits=lambda s: s.control_plane and s.size == 5 and two_fail(s))
def dead_member_waits_for_no_earlier_replacement(patch):
    patch.setattr(cases, "_member_is_gone", lambda repair, s: False)


@plant("dead member waits", seed=150, suits=lambda s: s.control_plane and s.size == 5 and two_fail(s))
def dead_member_waits_for_no_free_slot(patch):
    def in_flight(real, s, pressure):
        return real(replace(s, survey=None, admitted_dead=False), pressure)

    wrap(patch, gates, "_in_flight", in_flight)


@plant(
    "early verdict",
    seed=284,
    suits=lambda s: s.kubeadm and has(s, "stop_etcd", "die") and has(s, "scale_up", "rollout"),
)
def dead_member_a_machine_that_cannot_join_is_not_blamed(patch):
    for module in (quorum, control_plane):
        patch.setattr(module, "down_voter", lambda *args: "")


# A replacement that is not needed


@plant("needless wait", seed=58, suits=lambda s: has(s, "scale_down", "last_step"))
def replacement_not_needed_ends_the_repair(patch):
    patch.setattr(progress, "owner_has_enough", lambda case: False)


@plant("mark left", seed=126, suits=lambda s: s.kubeadm and has(s, "scale_down", "last_step"))
def replacement_not_needed_clears_the_mark(patch):
    wrap(patch, plan, "to_restore", lambda real, status: real(status) - {StepName.MARK})


@plant("not repaired", seed=575, suits=lambda s: s.kubeadm and has(s, "scale_down", "last_step") and has(s, "sicken"))
def replacement_not_needed_blocks_no_later_repair(patch):
    def short_of_voter(real, voters, previous, owner):
        return real(voters, replace(previous, status=previous.status.but(replacement_needed=None)), None)

    wrap(patch, control_plane, "_short_of_voter", short_of_voter)


# Replacements that are hard to recognise


@plant("maxRetry", seed=82, suits=lambda s: s.group)
def retry_count_outlives_an_autoscaling_group(patch):
    patch.setattr(objects, "_GROUP_LABELS", ())


@plant("maxRetry", seed=49, suits=lambda s: s.creation_timeout)
def retry_count_outlives_another_controllers_replacement(patch):
    patch.setattr(finished, "_chain_is_loose", lambda case, status: False)


# Leftovers


@plant("cordon left", "taint left", seed=91, suits=lambda s: s.provider == "fences" and has(s, "delete_policy"))
def leftover_a_fence_goes_although_the_policy_has(patch):
    wrap(patch, recovery, "looks_well", lambda real, case: bool(case.finding) and real(case))


@plant(
    "cordon left",
    "remediator left",
    seed=3044,
    suits=lambda s: (s.plain or "Template" in s.ladder) and has(s, "delete_repair"),
)
def leftover_a_deleted_remediation_undoes_its_steps(patch):
    wrap(
        patch, admission, "leaves_work", lambda real, case, decision: not case.repair.deleting and real(case, decision)
    )


@plant("not fenced", seed=972, suits=lambda s: s.provider == "fences" and has(s, "lose_journal", cue="acted"))
def leftover_powered_off_outlives_a_failed_write(patch):
    patch.setattr(steps, "_RECORD_PAUSES_S", ())
