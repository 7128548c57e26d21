"""The Remediation API: the write-ahead journal of one repair."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from machines.policy import Action, ClusterRef, EtcdAccess, TemplateRef
from machines.snapshots import Snapshot
from machines.values import NEVER, Model, Name, OpenModel, Time, rules, seconds

Phase = Literal["Waiting", "Running", "Succeeded", "Failed", "Cancelled"]
FINISHED = ("Succeeded", "Failed", "Cancelled")
BY_HAND = "CancelledByHand"
EXHAUSTED = "NoActionLeft"
TAKEN_OVER = "HostTakenOver"
DRY_RUN = "DryRun"
SUPERSEDED = "Superseded"
TIMED_OUT = "NoReplacement"
NOT_NEEDED = "ReplacementNotNeeded"
GONE = "MachineGone"


class StepName(StrEnum):
    """Each value is also the name of the step's Celery task, after `nodemend.`."""

    CORDON = "cordon_node"
    DRAIN = "drain_node"
    MOVE_LEADERSHIP = "move_leadership"
    ADD_HOOK = "add_hook"
    REMOVE_MEMBER = "remove_member"
    FORGET_ENDPOINT = "forget_endpoint"
    MARK = "mark_control_plane"
    DELETE = "delete_machine"
    HAND_OVER = "hand_over"
    CREATE_REMEDIATOR = "create_remediator"
    CALL_WEBHOOK = "call_webhook"
    RELEASE_HOOK = "release_hook"
    CHECK_REMEDIATOR = "check_remediator"
    FENCE = "fence_node"
    WITHDRAW = "withdraw"
    RESTORE = "restore"


# The step that asks for the repair itself; one per type of action.
REQUESTS = frozenset({StepName.DELETE, StepName.HAND_OVER, StepName.CREATE_REMEDIATOR, StepName.CALL_WEBHOOK})
IRREVERSIBLE = REQUESTS | {StepName.REMOVE_MEMBER}


class Step(OpenModel):
    name: StepName
    rung: int = 0
    state: Literal["Started", "InDoubt", "Retrying", "Waiting", "Done", "Failed", "Withdrawn"]
    """Started: a worker is on it. InDoubt: it was sent and not answered. Retrying: it certainly had no effect."""
    attempts: int = 1
    started_at: Time
    updated_at: Time
    message: str = ""
    template: TemplateRef | None = None
    """What a remediator's object was made from, so that it can be found when later rungs have run."""


class MachineRef(Model):
    name: Name
    uid: Annotated[str, Field(pattern=r"^[-0-9a-zA-Z]+$", max_length=64)]


class RemediationSpec(Model):
    model_config = ConfigDict(
        json_schema_extra=rules(
            ("has(self.machine) != has(self.etcdMember)", "name a machine or an etcdMember, not both"),
            ("!has(self.etcdMember) || self.manual", "etcdMember needs manual: true"),
            ("self.policy == oldSelf.policy && self.manual == oldSelf.manual", "policy and manual are immutable"),
            (
                "has(self.machine) ? has(oldSelf.machine) && self.machine == oldSelf.machine"
                " : has(oldSelf.etcdMember) && self.etcdMember == oldSelf.etcdMember",
                "machine and etcdMember are immutable",
            ),
        )
    )

    policy: Name
    """The HealthPolicy, in the same namespace, whose actions and limits apply."""
    machine: MachineRef | None = None
    etcd_member: Annotated[str, Field(pattern=r"^[0-9a-f]{1,16}$", max_length=16)] | None = None
    """The id, in hexadecimal as etcdctl prints it, of an orphaned member to remove."""
    manual: bool = False
    """A person asked for this repair, so it needs no Failed verdict."""
    approved: bool = False
    cancelled: bool = False
    """Ends the repair, unless it is past its first irreversible step."""

    @model_validator(mode="after")
    def _names_one_thing(self) -> Self:
        if (self.machine is None) == (self.etcd_member is None) or (self.etcd_member and not self.manual):
            raise ValueError("name a machine, or an etcdMember with manual: true")
        return self

    @property
    def subject(self) -> MachineRef:
        """What is repaired. An orphaned member gets a name that no machine has."""
        return self.machine or MachineRef(name=f"etcd-member-{self.etcd_member}", uid=f"member-{self.etcd_member}")


class Gate(OpenModel):
    """One gate's answer."""

    name: str
    holds: bool
    message: str


class MemberReport(OpenModel):
    id: str
    name: str
    role: str
    health: str
    detail: str = ""


class Baseline(OpenModel):
    """The newest machines of a lineage when a repair began. It tells replacements from them without a clock."""

    lineage: str
    created: int
    uids: list[str]
    name: str | None = None
    """Plain Nodes only: one with this name is a replacement too."""
    group: str | None = None
    """Plain Nodes only: so is one of this autoscaled group."""


class Replacement(OpenModel):
    name: str
    uid: str
    running_since: Time | None = None


class OwnerRef(OpenModel):
    kind: str
    name: str
    uid: str


class NodeReport(OpenModel):
    """How a Node stood when its repair acted. Only a later report shows that it has recovered."""

    uid: str = ""
    """Empty if the machine had no Node."""
    resource_version: str = ""
    conditions: str = ""
    """A digest of their types and statuses."""
    heartbeat: str = ""


class RemediationStatus(OpenModel):
    phase: Phase | None = None
    reason: str = ""
    message: str = ""
    retry_count: int = 0
    reset_by_hand: bool | None = None
    """Its retry count began with a manual repair."""
    cause: str = ""
    """What is wrong with the machine. Empty for a manual repair of a machine that was not Failed."""
    rung: int = 0
    rung_failure: str | None = None
    """Why the rung before this one was given up."""
    action: Action | None = None
    next: StepName | None = None
    """The task that is due."""
    steps: list[Step] = []
    gates: list[Gate] = []
    members: list[MemberReport] = []
    """etcd as last measured for this repair."""
    replacement: Replacement | None = None
    replacement_needed: bool | None = None
    """False once its owner had as many machines as it wants without one."""
    mark_left: bool | None = None
    """Its owner kept remediation-in-progress, which it clears only when it makes a Machine."""
    sought_since: Time | None = None
    """Since when this finished repair looks for the machine that carries its retry count on."""

    # Copied at admission, so that a repair can finish after its policy or its machine is gone.
    cluster: ClusterRef | None = None
    etcd: EtcdAccess | None = None
    control_plane: bool = False
    node_name: str = ""
    zone: str | None = None
    boot_id: str = ""
    node_before: NodeReport | None = None
    baseline: Baseline | None = None
    owner: OwnerRef | None = None
    """The set, deployment or control plane that would make the replacement."""
    member: str = ""
    """The id of the machine's etcd member."""
    powered_off: bool = False
    provider_busy: bool | None = None
    """The provider has said that it is at work, so asking again starts nothing new."""
    evicted_at: Time | None = None
    """When its drain first evicted a pod."""

    started_at: Time | None = None
    rung_deadline: Time | None = None
    rung_clock: Time | None = None
    """Freezes before this moment are already part of the deadline."""
    finished_at: Time | None = None
    recovered_at: Time | None = None
    """When the machine itself was first seen Running after this repair ended."""

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def step(self, name: StepName) -> Step | None:
        """The latest entry for that step on the current rung."""
        return next((s for s in reversed(self.steps) if s.name == name and s.rung == self.rung), None)

    def done(self, name: StepName) -> bool:
        return (step := self.step(name)) is not None and step.state == "Done"

    def _on_rung(self, names: frozenset[StepName], *states: str) -> Step | None:
        return next((s for s in self.steps if s.rung == self.rung and s.name in names and s.state in states), None)

    @property
    def finished(self) -> bool:
        return self.phase in FINISHED

    @property
    def committed(self) -> bool:
        """This rung is past an irreversible step, so it must be carried through."""
        return self._on_rung(IRREVERSIBLE, "Done") is not None or bool(self.provider_busy)

    @property
    def in_doubt(self) -> Step | None:
        """An irreversible step that may or may not have happened."""
        return self._on_rung(IRREVERSIBLE, "Started", "InDoubt")

    @property
    def unsettled(self) -> Step | None:
        """A step in doubt that a worker can look into. Of a webhook that never answered, nobody can know."""
        step = self.in_doubt
        return None if step and step.name == StepName.CALL_WEBHOOK and step.state == "InDoubt" else step

    @property
    def lost_member(self) -> bool:
        return any(step.name == StepName.REMOVE_MEMBER and step.state == "Done" for step in self.steps)

    @property
    def needs_slot(self) -> bool:
        busy = self.phase == "Running" or self.committed or self.in_doubt or self.next == StepName.WITHDRAW
        return bool(busy) and not self.finished

    def keeps_slot(self, now: float) -> bool:
        return self.needs_slot and now < self.slot_lapses_at

    @property
    def slot_lapses_at(self) -> float:
        """A provider that never answered may be at work, but gets no longer for that than one that did answer."""
        step = self.in_doubt
        if not (step and self.action and self.phase == "Waiting") or self.committed or self.unsettled or self.next:
            return NEVER
        return step.updated_at.timestamp() + seconds(self.action.timeout)

    @property
    def delivered(self) -> bool:
        return self._on_rung(REQUESTS, "Done") is not None

    @property
    def failure(self) -> Step | None:
        """The step at which this rung's provider reported failure."""
        return self._on_rung(frozenset(StepName), "Failed")

    @property
    def acted_at(self) -> float | None:
        """When the latest irreversible step that happened, or may have, was taken. None: this repair did nothing."""
        taken = [s for s in self.steps if s.name in IRREVERSIBLE and s.state not in ("Retrying", "Withdrawn")]
        return taken[-1].updated_at.timestamp() if taken else None

    @property
    def tried_at(self) -> float | None:
        """When it acted, or else evicted pods. None: it does not count toward the retry limit."""
        return self.acted_at or (self.evicted_at.timestamp() if self.evicted_at else None)

    @property
    def polls_without_node(self) -> bool:
        """A restart may delete a plain Node, and its provider must be heard out all the same.

        Not so on a control plane, where no request goes out without a measurement.
        """
        restarts = self.action and not self.action.replaces and self.baseline and self.baseline.name
        return bool(self.provider_busy and restarts and not self.control_plane)

    @property
    def ever_handed_over(self) -> bool:
        """On any rung, and even if the order was withdrawn."""
        return any(step.name == StepName.HAND_OVER for step in self.steps)


@dataclass(slots=True, kw_only=True)
class Remediation(Snapshot):
    created: float
    spec: RemediationSpec
    status: RemediationStatus
    deleting: bool = False
    finalizers: tuple[str, ...] = ()
    problem: str = ""
    """Why it cannot be read whole. `spec` and `status` then hold the fields that could, and nobody may write it."""

    @classmethod
    def draft(cls, namespace: str, name: str, spec: RemediationSpec) -> Self:
        """One that is not stored yet."""
        return cls(namespace=namespace, name=name, uid="", created=0.0, spec=spec, status=RemediationStatus())

    @property
    def called_off(self) -> bool:
        return self.spec.cancelled or self.deleting

    @property
    def stops_others(self) -> bool:
        """It ended in a way that forbids another automatic repair of its machine, until that recovers."""
        status = self.status
        superseded = status.replacement is not None and status.replacement.uid != self.spec.subject.uid
        stopped = superseded or status.reason in (BY_HAND, EXHAUSTED, TAKEN_OVER)
        return status.finished and not status.recovered_at and stopped
