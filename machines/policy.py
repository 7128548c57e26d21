"""The HealthPolicy API."""

import re
from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, WithJsonSchema, field_validator, model_validator

from machines.selectors import Selector
from machines.values import Amount, Duration, Model, Name, OpenModel, QualifiedName, Time, rules

HEALTH = "HealthCheckSucceeded"
HOLD = "ExternallyRemediated"
HAND_OVER = "OwnerRemediated"

# Summaries of our own verdict: a rule on one of them would feed on itself.
DERIVED_TYPES = ["Ready", "Available", HEALTH, HAND_OVER, HOLD]
RESERVED_TYPES = [
    *DERIVED_TYPES,
    *("BootstrapConfigReady", "BootstrapReady", "InfrastructureReady", "NodeReady", "NodeHealthy", "Deleting"),
    *("Updating", "Paused", "UpToDate", "DrainingSucceeded", "VolumeDetachSucceeded", "PreDrainDeleteHookSucceeded"),
    *("PreTerminateDeleteHookSucceeded", "APIServerPodHealthy", "ControllerManagerPodHealthy", "SchedulerPodHealthy"),
    *("EtcdPodHealthy", "EtcdMemberHealthy", "NodeKubeadmLabelsAndTaintsSet"),
    *("ExternalRemediationTemplateAvailable", "ExternalRemediationRequestAvailable"),
]
LISTED_UNHEALTHY = 100
# A Machine may have 32 conditions, and one of a control plane has up to 19 without these.
SURFACED_LIMIT = 12

TargetName = Literal["ClusterAPI", "Gardener", "Node"]
Mode = Literal["DryRun", "Observe", "Approve", "Automatic"]
Status = Literal["True", "False", "Unknown"]

_UNREACHABLE = r"^(Never|(100|[1-9][0-9]?)%)$"
_ACTION_TYPES = {
    "ClusterAPI": ("Delete", "Owner", "Template", "Webhook"),
    "Gardener": ("Delete", "Template", "Webhook"),
    "Node": ("Template", "Webhook"),
}


class Rule(Model):
    """A condition that counts as bad, and how long it may last."""

    type: QualifiedName
    status: Status
    timeout: Duration


class Checks(Model):
    node_startup_timeout: Duration = "10m"
    """How long a Machine may go without a Node. 0s turns the check off."""
    unhealthy_node_conditions: list[Rule] = Field(
        [Rule(type="Ready", status="False", timeout="5m"), Rule(type="Ready", status="Unknown", timeout="5m")],
        max_length=100,
    )
    """Any one of these makes a machine unhealthy. An explicit [] means none."""
    unhealthy_machine_conditions: list[Rule] = Field(
        [],
        max_length=100,
        json_schema_extra=rules(
            (f"self.all(r, !(r.type in {DERIVED_TYPES}))", f"type may not be one of {', '.join(DERIVED_TYPES)}")
        ),
    )
    """The same, over the conditions of a Cluster API Machine."""
    recovery_period: Duration = "1m"
    """Bad time adds up across recoveries shorter than this."""

    @field_validator("unhealthy_machine_conditions")
    @classmethod
    def _not_derived(cls, listed: list[Rule]) -> list[Rule]:
        if refused := [rule.type for rule in listed if rule.type in DERIVED_TYPES]:
            raise ValueError(f"{refused[0]} follows from the verdict, so it cannot be a rule")
        return listed


class Freeze(Model):
    unfrozen_grace_period: Duration = "1m"
    """Time that Nodes get to report after an outage, before any machine fails or is repaired."""
    unreachable_nodes: Annotated[str, Field(pattern=_UNREACHABLE, max_length=5)] = "60%"
    """Freeze when this share of a cluster's or a zone's Nodes is Ready=Unknown or missing. Or Never."""


class TemplateRef(Model):
    api_version: Annotated[str, Field(pattern=r"^[a-z0-9][-a-z0-9.]*/[a-z0-9]+$", max_length=316)]
    kind: Annotated[str, Field(pattern=r"^[A-Z][A-Za-z0-9]*Template$", max_length=63)]
    name: Name
    namespace: Name | None = None
    """Gardener and Node only: the namespace in the Nodes' cluster. The default is the policy's own."""


class Action(Model):
    """One rung of the repair ladder."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            ("(self.type == 'Template') == has(self.templateRef)", "templateRef goes with type Template"),
            ("(self.type == 'Webhook') == has(self.webhook)", "webhook goes with type Webhook"),
        )
    )

    type: Literal["Delete", "Owner", "Template", "Webhook"]
    timeout: Duration = "30m"
    """How long to wait for the machine, or its replacement, once the request is delivered."""
    template_ref: TemplateRef | None = None
    webhook: Name | None = None
    """The name of a webhook in nodemend's settings."""
    effect: Literal["Restart", "Replace"] | None = None
    """Template and Webhook only. Restart, the default, keeps the machine and its etcd member."""
    drain_timeout: Duration | None = None
    """Webhook on a plain Node only: how long the drain may take. The default is 5m, and 0s means no deadline."""
    on_drain_timeout: Literal["Proceed", "Hold"] | None = None
    """What follows that deadline. Unset: Hold while the Node is Ready and an eviction is refused, else Proceed."""

    @model_validator(mode="after")
    def _fields_suit_the_type(self) -> Self:
        if (self.type == "Template") != (self.template_ref is not None):
            raise ValueError("templateRef goes with type Template")
        if (self.type == "Webhook") != (self.webhook is not None):
            raise ValueError("webhook goes with type Webhook")
        if self.deletes and self.effect == "Restart":
            raise ValueError(f"type {self.type} replaces the machine, so its effect cannot be Restart")
        if self.drain_field and self.type != "Webhook":
            raise ValueError(f"{self.drain_field} goes with type Webhook")
        return self

    @property
    def drain_field(self) -> str:
        """The name of one that is set."""
        return "drainTimeout" if self.drain_timeout else "onDrainTimeout" if self.on_drain_timeout else ""

    @property
    def deletes(self) -> bool:
        return self.type in ("Delete", "Owner")

    @property
    def replaces(self) -> bool:
        return self.deletes or self.effect == "Replace"

    def __str__(self) -> str:
        return f"{self.type} {self.webhook or (self.template_ref.name if self.template_ref else '')}".strip()


class RemediationRules(Model):
    mode: Mode = "DryRun"
    """DryRun only records; Observe writes verdicts; Approve waits for a person; Automatic repairs."""
    max_unhealthy: Amount = "40%"
    """No repair starts while more machines than this are Unknown, Failed or Remediating."""
    unhealthy_range: Annotated[str, Field(pattern=r"^\[[0-9]{1,9}-[0-9]{1,9}\]$", max_length=32)] | None = None
    """Such as [1-5]: repair only while the unhealthy count lies within it. Overrides maxUnhealthy."""
    max_in_flight: Amount = "10%"
    """How many repairs may run at once."""
    max_retry: int = Field(3, ge=0, le=2**31 - 1)
    """How often a repair that did not last is repeated."""
    retry_period: Duration = "0s"
    """The least time between a repair and its retry."""
    min_healthy_period: Duration = "1h"
    """A replacement that has been Running this long starts with a clean record."""
    actions: list[Action] | None = Field(None, min_length=1, max_length=10)
    """The ladder. The default is one Delete; target Node has no default."""

    @model_validator(mode="after")
    def _range_is_ordered(self) -> Self:
        if self.bounds and self.bounds[0] > self.bounds[1]:
            raise ValueError(f"unhealthyRange {self.unhealthy_range} ends before it starts")
        return self

    @property
    def bounds(self) -> tuple[int, ...]:
        return tuple(int(number) for number in re.findall(r"\d+", self.unhealthy_range or ""))


class EtcdAccess(Model):
    access: Literal["PortForward", "Direct", "External"] = "PortForward"
    """Through the workload API server to each etcd pod, straight to the members, or no etcd steps at all."""
    endpoints: list[Annotated[str, Field(pattern=r"^https://[-A-Za-z0-9.:\[\]]+:[0-9]+/?$", max_length=300)]] = Field(
        [], max_length=16
    )
    """Direct only: where to ask for the member list."""
    secret_name: Name | None = None
    """A Secret with ca.crt, tls.crt and tls.key. Unset: a short-lived certificate is signed with <cluster>-etcd."""

    @model_validator(mode="after")
    def _endpoints_suit_the_access(self) -> Self:
        if (self.access == "Direct") != bool(self.endpoints):
            raise ValueError("endpoints go with access Direct, which needs at least one")
        return self


class SecretKey(Model):
    name: Name
    key: Annotated[str, Field(pattern=r"^[-._a-zA-Z0-9]+$", max_length=253)] = "kubeconfig"


class ClusterRef(Model):
    """One workload cluster, as the policies of one namespace reach it."""

    namespace: str
    target: TargetName
    name: str = ""
    secret: SecretKey | None = None

    def __str__(self) -> str:
        place = self.name or (f"{self.secret.name}:{self.secret.key}" if self.secret else "local")
        return f"{self.namespace}/{self.target}/{place}"


class PolicySpec(Model):
    model_config = ConfigDict(
        json_schema_extra=rules(
            ("(self.target == 'ClusterAPI') == has(self.clusterName)", "clusterName goes with target ClusterAPI"),
            ("self.target != 'Gardener' || has(self.kubeconfigSecret)", "target Gardener needs kubeconfigSecret"),
        )
    )

    target: TargetName = "ClusterAPI"
    cluster_name: Annotated[Name, Field(max_length=63)] | None = None
    """ClusterAPI only. Its kubeconfig is read from Secret <clusterName>-kubeconfig."""
    kubeconfig_secret: SecretKey | None = None
    """Required for Gardener. For Node, unset means the cluster that nodemend runs in."""
    selector: Selector
    """Selects Machines, or Nodes for target Node."""
    paused: bool = False
    """Holds every repair. Verdicts are still written."""
    checks: Checks = Checks()
    surface_node_conditions: list[QualifiedName] = Field(
        [],
        max_length=SURFACED_LIMIT,
        json_schema_extra=rules((f"self.all(t, !(t in {RESERVED_TYPES}))", "Cluster API or nodemend owns that type")),
    )
    """Node conditions to mirror on the Cluster API Machine. They never count toward a verdict."""
    freeze: Freeze = Freeze()
    remediation: RemediationRules = RemediationRules()
    etcd: EtcdAccess = EtcdAccess()

    @field_validator("surface_node_conditions")
    @classmethod
    def _not_reserved(cls, listed: list[str]) -> list[str]:
        if refused := [kind for kind in listed if kind in RESERVED_TYPES]:
            raise ValueError(f"Cluster API or nodemend owns the type {refused[0]}")
        return listed

    @model_validator(mode="after")
    def _fields_suit_the_target(self) -> Self:
        """The one place in this package that knows the targets by name: it validates, and decides nothing."""
        capi = self.target == "ClusterAPI"
        if capi != (self.cluster_name is not None):
            raise ValueError("clusterName goes with target ClusterAPI, which needs it")
        if capi and self.kubeconfig_secret:
            raise ValueError("target ClusterAPI reads Secret <clusterName>-kubeconfig, so it takes no kubeconfigSecret")
        if self.target == "Gardener" and not self.kubeconfig_secret:
            raise ValueError("target Gardener needs kubeconfigSecret")
        if not capi and (self.surface_node_conditions or self.checks.unhealthy_machine_conditions):
            raise ValueError("surfaceNodeConditions and unhealthyMachineConditions go with target ClusterAPI")
        if self.acts and not self.ladder:
            raise ValueError(f"target {self.target} has no default action, so remediation.actions is required")
        for action in self.ladder:
            if action.type not in _ACTION_TYPES[self.target]:
                raise ValueError(f"target {self.target} has no action {action.type}")
            if capi and action.template_ref and action.template_ref.namespace:
                raise ValueError("for target ClusterAPI a template is in the policy's namespace")
            if action.drain_field and self.target != "Node":
                raise ValueError(f"{action.drain_field} goes with target Node")
        return self

    @property
    def acts(self) -> bool:
        return self.remediation.mode in ("Approve", "Automatic")

    @property
    def ladder(self) -> list[Action]:
        return self.remediation.actions or [DELETE] * ("Delete" in _ACTION_TYPES[self.target])

    def cluster(self, namespace: str) -> ClusterRef:
        secret = self.kubeconfig_secret
        if self.cluster_name:
            secret = SecretKey(name=f"{self.cluster_name}-kubeconfig", key="value")
        return ClusterRef(namespace=namespace, target=self.target, name=self.cluster_name or "", secret=secret)


DELETE = Action(type="Delete")


class PolicyCondition(Model):
    type: str
    status: Status
    reason: str
    message: str = ""
    last_transition_time: Annotated[str, WithJsonSchema({"type": "string", "format": "date-time"})]


class UnhealthyMachine(OpenModel):
    name: str
    state: str
    rule: str
    """What is wrong, in words."""
    deadline: Time | None = None
    """When it fails, or failed. Unset while a freeze holds that off."""
    detail: str | None = None
    """The reason and message of the matching condition."""
    hold: str | None = None
    """The reason code of what holds its repair."""
    hold_message: str | None = None
    zone: str | None = None
    """That of its Node, which it keeps when the Node goes."""


class DarkScope(OpenModel):
    """The cluster or a zone, frozen because too many of its Nodes are unreachable."""

    zone: str = ""
    """Empty for the whole cluster."""
    reporting: int = 0
    """How many of its Nodes report. The freeze lasts until more do, or no unreachable machine is left."""


class PolicyStatus(OpenModel):
    observed_generation: int = 0
    expected_machines: int = 0
    current_healthy: int = 0
    remediations_allowed: int = 0
    conditions: list[PolicyCondition] = []
    unhealthy: list[UnhealthyMachine] = []
    """Up to 100 machines that are not Running, the worst first."""
    unreachable: list[DarkScope] = []
