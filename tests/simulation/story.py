"""What one history is made of, how it is drawn from a seed, and how it is made shorter."""

import random
from dataclasses import MISSING, dataclass, fields, replace

VICTIM = -1
AILMENTS = ("die", "mute", "sicken", "stop_etcd")
# Moments inside nodemend, with how often each may come before a fault that waits for it strikes.
CUES = {"admitted": 2, "step_io": 90, "watcher_io": 60, "measured": 4, "confirming": 4, "acting": 2, "acted": 2}
# By weight.
FAULTS = {
    "die": 5, "mute": 3, "sicken": 2, "flap": 2, "heal": 5, "duds": 2, "lose_node": 1, "blackout": 1,
    "cut_workload": 2, "hang_workload": 2, "cut_management": 1, "hang_management": 1, "stale_nodes": 2,
    "stale_machines": 1, "stale_journal": 1, "lose_reply": 4, "lose_request": 2, "step_clock": 2,
    "kill_worker": 5, "stall_worker": 6, "kill_watcher": 4, "stall_watcher": 3,
    "lose_tasks": 1, "repeat_tasks": 2, "delay_tasks": 2, "empty_redis": 2, "stop_redis": 1, "run_tasks": 2,
    "delete_machine": 2, "reuse_name": 2, "cancel": 3, "repair_by_hand": 3, "forge_repair": 1, "annotate": 1,
    "pause_policy": 2, "pause_cluster": 1, "hold_all": 1, "skip": 1, "observe": 1, "drop_policy": 1, "rival": 1,
}  # fmt: skip
CONTROL_PLANE_FAULTS = FAULTS | {"stop_etcd": 10, "mute": 6}


@dataclass(frozen=True, repr=False)
class Terse:
    """Prints as the code that makes it, without the defaults."""

    def __repr__(self):
        shown = [(f, getattr(self, f.name)) for f in fields(self)]
        parts = (repr(v) if f.default is MISSING else f"{f.name}={v!r}" for f, v in shown if v != f.default)
        return f"{type(self).__name__}({', '.join(parts)})"


@dataclass(frozen=True, repr=False)
class Fault(Terse):
    kind: str
    """A method of `faults.Faults`."""
    at: float = 0
    """Seconds after the start, or after the cue."""
    cue: str = ""
    nth: int = 1
    on: int = 0
    """Which machine, worker or step. VICTIM is the machine whose repair was last admitted."""
    lasts: float = 0
    """0: an ailment is for good, and anything else is brief."""


@dataclass(frozen=True, repr=False)
class Story(Terse):
    faults: tuple[Fault, ...] = ()
    seed: int = 0
    """Of the network's delays."""
    size: int = 3
    plain: bool = False
    gardener: bool = False
    control_plane: bool = False
    unborn: bool = False
    """The control plane has not come up yet: it has one Machine, with no Node, and no API server."""
    hook: bool = False
    version: str = "v1.33.0"
    direct: bool = False
    outlives_member: bool = False
    """A kubelet stays Ready without its host's etcd member, as one behind a load balancer does."""
    ownerless: bool = False
    zones: int = 1
    drain: float = 0
    """How long a Machine's drain takes. On plain Nodes, any value means a pod that cannot be evicted."""
    owner_delay: float = 0
    provider: str = "works"
    """Or `fences` (it says poweredOff), `idles` (it accepts and does nothing) or `fails`."""
    lingers: float = 3
    """How long the old Node of a replaced host stays, unless nodemend deletes it."""
    ladder: tuple[str, ...] = ("Delete",)
    """Of Delete, Owner, Template, Restart and Replace. The last two are webhooks."""
    mode: str = "Automatic"
    second_mode: str = ""
    """That of another policy on the same machines."""
    approval_delay: float = 1
    timeout: int = 2
    grace: int = 2
    unreachable: str = "Never"
    max_unhealthy: int | str = "100%"
    max_in_flight: int | str = 1
    max_retry: int = 3
    retry_period: int = 0


def draw(seed):
    rng = random.Random(seed)
    pick = rng.choice

    def chance(share):
        return rng.random() < share

    plain, control_plane = chance(0.3), chance(0.45)
    size = pick((1, 2, 3, 3, 3, 3, 3, 5) if control_plane else (2, 3, 3, 4))
    if plain:
        ladder = pick((("Restart",), ("Replace",), ("Restart", "Replace"), ("Template", "Restart"), ("Template",)))
    else:
        ladder = pick((*[("Delete",)] * 6, ("Owner",), ("Owner",), ("Template", "Delete"), ("Restart", "Delete")))
    kinds = CONTROL_PLANE_FAULTS if control_plane else FAULTS
    faults = [Fault(pick(("die", "die", "mute", "sicken")), round(rng.uniform(0, 2), 1), on=rng.randrange(size))]
    for _ in range(pick((1, 1, 2, 2, 3))):
        # Faults come in bunches, since it mostly takes two at one moment to do harm.
        cue = pick(list(CUES)) if chance(0.65) else ""
        nth, start = (pick((1, rng.randint(1, CUES[cue]))), 0) if cue else (1, rng.uniform(0, 8))
        for kind in rng.choices(list(kinds), list(kinds.values()), k=pick((1, 2, 2, 3))):
            at = round(start + pick((0, 0, 0, rng.uniform(0, 3))), 1)
            on = VICTIM if chance(0.7 if kind in ("heal", "cancel", "reuse_name") else 0.2) else rng.randrange(5)
            faults.append(Fault(kind, at, cue, nth, on, pick((0, 0, 2, 5, 9, 14))))
    story = Story(
        faults=tuple(faults),
        seed=seed,
        size=size,
        plain=plain,
        control_plane=control_plane,
        hook=control_plane and not plain and chance(0.6),
        version=pick(("v1.33.0", "v1.33.0", "v1.33.0", "v1.30.0", "v1.21.0")) if control_plane else Story.version,
        direct=control_plane and chance(0.5),
        ownerless=not plain and chance(0.03),
        zones=pick((1, 1, 2)),
        drain=pick((0, 0, 0, 3)),
        owner_delay=pick((0, 0, 4)),
        provider=pick(("works", "works", "works", "fences", "fences", "idles", "fails")),
        ladder=ladder,
        mode=pick((*["Automatic"] * 20, "Approve", "Approve", "Approve", "Observe", "DryRun")),
        second_mode=pick(("Approve", "Automatic", "Observe", "DryRun")) if chance(0.08) else "",
        approval_delay=pick((1, 4)),
        timeout=pick((1, 2, 3)),
        grace=pick((1, 2, 4)),
        unreachable=pick(("Never", "60%", "60%")),
        max_unhealthy=pick(("100%", "100%", "100%", 2, "40%")),
        max_in_flight=pick((1, "10%", 2)),
        max_retry=pick((0, 1, 3)),
        retry_period=pick((0, 0, 0, 15)),
        outlives_member=control_plane and chance(0.5),
        gardener=not (plain or control_plane or "Owner" in ladder) and chance(0.25),
        unborn=control_plane and not plain and chance(0.1),
        lingers=pick((3, 3, 30)) if plain else Story.lingers,
    )
    if plain and not control_plane and chance(0.15):
        cue, at = pick(("", "admitted", "confirming", "acting", "acted")), pick((0, round(rng.uniform(0, 4), 1)))
        story = replace(story, faults=(*story.faults, Fault("reinstall", at, cue, on=VICTIM)))
    return story


def shrink(story, fails):
    """The simplest story within reach for which `fails` is still true."""
    while simpler := next(filter(fails, _simpler(story)), None):
        story = simpler
    return story


def _simpler(story):
    for index in range(len(story.faults)):
        yield replace(story, faults=story.faults[:index] + story.faults[index + 1 :])
    for candidate in _with_a_default(story):
        absurd = (candidate.plain and "Delete" in candidate.ladder) or candidate.unborn > candidate.control_plane
        if candidate.faults and not absurd:
            yield candidate
    for index, fault in enumerate(story.faults):
        for plainer in _with_a_default(fault):
            yield replace(story, faults=(*story.faults[:index], plainer, *story.faults[index + 1 :]))


def _with_a_default(value):
    for field in fields(value):
        if field.default not in (MISSING, getattr(value, field.name)):
            yield replace(value, **{field.name: field.default})
