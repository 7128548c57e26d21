"""What one history is made of, how it is drawn from a seed, and how it is made shorter."""

import random
from dataclasses import MISSING, dataclass, fields, replace

from tests.simulation.situations import SITUATIONS

VICTIM, NEWEST = -1, -2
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
    """A method of `faults.Faults` or `field_faults.FieldFaults`."""
    at: float = 0
    """Seconds after the start, or after the cue."""
    cue: str = ""
    nth: int = 1
    on: int = 0
    """Which machine, worker or step. VICTIM is the machine whose repair was last admitted, NEWEST the youngest."""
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
    role: str = "control-plane"
    """The one role of a control plane's Nodes. Or `master`, or `etcd`: their API servers run on other hosts."""
    etcd_pods: bool = True
    """False for k3s and Talos."""
    external: bool = False
    """The policy says that etcd is external, which it never is."""
    slow_pass: float = 0
    """The owner writes an order back this long after it was withdrawn."""
    refusal: str = ""
    """The reason with which the owner refuses every order."""
    wary: bool = False
    """A KubeadmControlPlane makes no Machine while another is unhealthy."""
    blind: bool = False
    """It reads a dead member on a live host as healthy."""
    creation_timeout: float = 0
    """The owner replaces a Machine that has not joined for this long."""
    ready_rules: bool = True
    pressure_rule: bool = False
    notice: float = 0
    """How long a Node stays as it was after its kubelet has fallen silent."""
    reaps: float = 0
    """The cloud controller deletes a Machine's Node that has been Unknown for this long."""
    boot: float = 1.5
    provider_delay: float = 0
    """How long the webhook answers 409."""
    registers_anew: bool = False
    """A restart gives a host's Node a new UID."""
    group: bool = False
    """Plain Nodes belong to an autoscaling group."""
    pods: int = 0
    """On each plain Node."""
    drain_timeout: int = 2
    on_drain_timeout: str = ""
    neighbour: "Story | None" = None
    """Another cluster, in another namespace, under the same watcher and workers."""

    @property
    def rancher(self):
        """Its etcd hosts are the Machines of a MachineSet."""
        return self.control_plane and self.role == "etcd" and not self.plain

    @property
    def kubeadm(self):
        """Its Machines belong to a KubeadmControlPlane."""
        return self.control_plane and not (self.plain or self.rancher)


class Deal:
    """A story that a situation is changing."""

    newest = NEWEST

    def __init__(self, rng, story):
        self._rng, self.story, self.pick = rng, story, rng.choice
        self.first = story.faults[0].on
        """The machine that the story begins by breaking."""
        self.other = self.first + 1

    def chance(self, share):
        return self._rng.random() < share

    def within(self, seconds):
        return round(self._rng.uniform(0, seconds), 1)

    def moment(self):
        """Any, but mostly one in the middle of a repair."""
        if self.chance(0.35):
            return {"at": self.within(8)}
        cue = self.pick(list(CUES))
        nth = self.pick((1, self._rng.randint(1, CUES[cue])))
        return {"at": self.pick((0, self.within(3))), "cue": cue, "nth": nth}

    def set(self, **values):
        self.story = replace(self.story, **values)

    def begin(self, kind, **details):
        self.set(faults=(replace(self.story.faults[0], kind=kind, **details), *self.story.faults[1:]))

    def add(self, kind, at=0, **details):
        self.set(faults=(*self.story.faults, Fault(kind, round(at, 1), **{"on": self.first} | details)))


def draw(seed):
    rng = random.Random(f"situations {seed}")
    story = _situated(rng, seed) if rng.random() < 0.6 else _ordinary(seed)
    if rng.random() < 0.04:
        other = rng.getrandbits(40)
        story = replace(story, neighbour=_situated(rng, other) if rng.random() < 0.5 else _ordinary(other))
    return story


def _situated(rng, seed):
    """One situation, sometimes two, and often the ordinary story's other faults as well."""
    chosen = [rng.choice(list(SITUATIONS))]
    shape = rng.choice(SITUATIONS[chosen[0]])
    if rng.random() < 0.2:
        chosen.insert(0, rng.choice([other for other in SITUATIONS if shape in SITUATIONS[other]]))
    story = _ordinary(seed, shape)
    deal = Deal(rng, replace(story, faults=story.faults[:1]) if rng.random() < 0.6 else story)
    for arrange in chosen:
        arrange(deal)
    return deal.story if _possible(deal.story) else _situated(rng, seed)


def _possible(story):
    ordered = {"Delete", "Owner"} & set(story.ladder)
    return not (
        (story.plain and (ordered or story.gardener))
        or (not story.plain and ("Replace" in story.ladder or story.group))
        or (story.gardener and "Owner" in story.ladder)
        or ((story.unborn or story.hook) and not story.kubeadm)
        or not (story.ready_rules or story.pressure_rule)
    )


def _ordinary(seed, shape=None):
    rng = random.Random(seed)
    pick = rng.choice

    def chance(share):
        return rng.random() < share

    plain, control_plane = shape or (chance(0.3), chance(0.45))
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
    if story.neighbour:
        yield from (replace(story, neighbour=None), story.neighbour)
        yield from (replace(story, neighbour=simpler) for simpler in _simpler(story.neighbour))
    for index in range(len(story.faults)):
        yield replace(story, faults=story.faults[:index] + story.faults[index + 1 :])
    for candidate in _with_a_default(story):
        if candidate.faults and _possible(candidate):
            yield candidate
    for index, fault in enumerate(story.faults):
        for plainer in _with_a_default(fault):
            yield replace(story, faults=(*story.faults[:index], plainer, *story.faults[index + 1 :]))


def _with_a_default(value):
    for field in fields(value):
        if field.default not in (MISSING, getattr(value, field.name)):
            yield replace(value, **{field.name: field.default})
