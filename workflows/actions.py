"""The steps up to and including the request. Each calls `job.confirm()` and then acts at once."""

from collections.abc import Callable
from contextlib import suppress

from clusters import capi, nodes
from clusters.errors import ClusterError
from clusters.kube import CONNECT_S, within
from clusters.remediators import Remediator, works_on_nodes
from clusters.target import machine_path
from machines import drain, hooks, plan, recovery
from machines.journal import POLL_S, Outcome
from machines.policy import HAND_OVER, HEALTH
from machines.remediation import Step, StepName
from machines.situation import Situation
from machines.snapshots import Condition, Earlier, Machine, status_of
from machines.values import Json, seconds
from machines.verdicts import SIGNATURE
from workflows.job import Job

TROUBLE = {StepName.CALL_WEBHOOK: "WebhookError", StepName.CREATE_REMEDIATOR: "TemplateError"}


def cordon(job: Job, s: Situation) -> Outcome:
    assert s.node
    job.confirm()
    nodes.cordon(job.reader.workload, s.node)
    return Outcome("Done", f"{s.node.name} takes no new pods")


def drain_node(job: Job, s: Situation) -> Outcome:
    assert s.node
    job.confirm()
    try:
        evictions = nodes.evict(job.reader.workload, s.node, int(s.now / POLL_S))
    except ClusterError as error:
        evictions = [nodes.Eviction(str(error), refused=True)]
    left = sorted((e for e in evictions if e.obstacle), key=lambda e: (not e.refused, e.obstacle))
    obstacle = left[0].obstacle + (f" (and {len(left) - 1} more)" if left[1:] else "") if left else ""
    elapsed = s.now - job.step.started_at.timestamp()
    result = drain.outcome(s.action, s.node, obstacle, any(e.refused for e in left), elapsed)
    return result._replace(evicted=any(e.evicted for e in evictions))


def move_leadership(job: Job, s: Situation) -> Outcome:
    assert s.quorum and s.quorum.member
    heir = s.quorum.survivors[0][0]
    job.confirm()
    job.etcd.move_leadership(s.quorum.member, heir)
    return Outcome("Done", f"etcd leadership moved from {s.quorum.member.name} to {heir.name}")


def add_hook(job: Job, s: Situation) -> Outcome:
    job.confirm()
    capi.set_hook(job.management, s.machine, present=True)
    return Outcome("Done", "its member will not be removed before quorum has been measured again")


def remove_member(job: Job, s: Situation) -> Outcome:
    assert s.quorum and s.quorum.member
    member = s.quorum.member
    if member.id != job.status.member:  # whoever takes over must know which member to look for
        return Outcome("Retrying", f"its member is {member.id}", changes={"member": member.id})
    job.confirm()
    job.etcd.remove(member, via=s.quorum.survivors[0][0])
    return Outcome("Done", f"etcd member {member.label} ({member.id}) is removed; {s.quorum.message}")


def forget_endpoint(job: Job, s: Situation) -> Outcome:
    job.confirm()
    nodes.forget_endpoint(job.reader.workload, s.machine.own_node_name)
    return Outcome("Done", "kubeadm's ClusterStatus does not list it")


def mark(job: Job, s: Situation) -> Outcome:
    if not (s.owner and s.owner.runs_control_plane):
        return Outcome("Done", "its owner is gone")
    # The owner was read after the Machine. Had it made the replacement in between, nothing would consume the mark.
    if not job.machine():
        return Outcome("Dropped", "the machine is gone")
    # The owner discards a mark that is older than any Machine, so a slow clock of ours must not show.
    at = max(s.now, s.machine.created, *(peer.machine.created for peer in s.others))
    job.confirm()
    capi.set_mark(job.management, s.owner, Earlier(s.machine.name, at, job.status.retry_count))
    return Outcome("Done", f"{s.owner.name} has the remediation-in-progress annotation")


def delete(job: Job, s: Situation) -> Outcome:
    job.confirm()
    job.management.delete(machine_path(s.machine), s.machine.uid, s.machine.version)
    return Outcome("Done", f"Machine {s.machine.name} is deleted")


def hand_over(job: Job, s: Situation) -> Outcome:
    if status_of(s.machine.conditions, HEALTH) != "False":
        raise ClusterError(f"an owner acts only once {HEALTH} is False")
    job.confirm()
    order = Condition(HAND_OVER, "False", hooks.ORDERED, f"{SIGNATURE}every gate is open", s.now)
    capi.set_order(job.management, s.machine, order)
    return Outcome("Done", f"{s.machine.owner_kind} {s.machine.owner_name} is asked to replace it")


def create_remediator(job: Job, s: Situation) -> Outcome:
    _allow(job, s)
    target, machine = remediator(job, job.step), s.machine
    node_name = machine.own_node_name
    meta: Json = {"annotations": {"remediation.medik8s.io/node-name": node_name}} if node_name else {}
    if _beside_nodes(job, job.step) and machine.namesake:
        return Outcome(
            "Failed", f"Node {machine.node_name} is another host's, and the remediator would restart that one"
        )
    if not _beside_nodes(job, job.step):
        owner = {"apiVersion": machine.api_version, "kind": "Machine", "name": machine.name, "uid": machine.uid}
        meta |= {"ownerReferences": [owner], "labels": {capi.CLUSTER_LABEL: machine.cluster}}
    if body := target.prepare(meta, s.now):
        job.confirm()
        target.create(body)
    name = body["metadata"]["name"] if body else target.name
    return Outcome("Done", f"{target.kind} {target.namespace}/{name} is created")


def _beside_nodes(job: Job, step: Step) -> bool:
    """Cluster API's remediators live beside the Machines, and all others beside the Nodes."""
    assert step.template
    return job.reader.target.verdict_on_node or works_on_nodes(step.template)


def remediator(job: Job, step: Step) -> Remediator:
    assert step.template
    repair, on_node = job.repair, _beside_nodes(job, step)
    name = (on_node and job.status.node_name) or repair.spec.subject.name
    kube = job.reader.workload if on_node else job.management
    return Remediator(kube, step.template, step.template.namespace or repair.namespace, name, _request_id(job, step))


def call_webhook(job: Job, s: Situation) -> Outcome:
    _allow(job, s)
    settings, repair = job.context.settings.webhooks[s.action.webhook or ""], job.repair
    try:
        key = settings.key_file.read_bytes().strip()
    except OSError as error:
        raise ClusterError(f"cannot read the key of webhook {s.action.webhook}: {error.strerror}") from None
    if not key:
        raise ClusterError(f"the key file of webhook {s.action.webhook} is empty")
    payload = {
        "effect": s.action.effect or "Restart",
        "remediation": {"namespace": repair.namespace, "name": repair.name, "uid": repair.uid},
        "policy": repair.spec.policy,
        "cause": job.status.cause,
        "machine": {"name": s.machine.name, "uid": s.machine.uid, "providerID": s.machine.provider_id},
        "node": {"name": s.machine.own_node_name, "addresses": s.node.addresses if s.node else ()},
    }
    job.confirm()
    reply = job.context.connections.call_webhook(
        settings.url, key, _request_id(job, job.step), payload, seconds(settings.timeout)
    )
    said = f": {reply.message[:300]}" if reply.message else ""
    if reply.failed:
        return Outcome("Failed", f"webhook {s.action.webhook} reports failure{said}")
    changes: Json = {"powered_off": reply.powered_off and s.machine.bare}
    if reply.powered_off and s.node:
        # What the Node reported while the provider was still at work does not show that it has power again.
        node = s.node
        with suppress(ClusterError), within(CONNECT_S):
            node = job.reader.node(node.name) or node
        changes["node_before"] = recovery.report(node if node.uid == s.node.uid else s.node)
    return Outcome("Done", f"webhook {s.action.webhook} accepted it{said}", changes=changes)


def poll_webhook(job: Job) -> Outcome:
    """Ask again about a plain Node that is gone, as the journal describes it."""
    status, spec = job.status, job.repair.spec
    assert status.action and status.baseline
    name, lineage = spec.subject.name, status.baseline.lineage
    gone = Machine(name=name, uid=spec.subject.uid, node_name=name, provider_id="" if lineage == name else lineage)
    s = Situation(
        now=job.context.now(),
        request=spec,
        action=status.action,
        machine=gone,
        node=None,
        cluster=job.reader.info(),
        policies={},
    )
    return call_webhook(job, s)


def _allow(job: Job, s: Situation) -> None:
    if refusal := job.context.settings.refusal(s.action, job.repair.namespace):
        raise ClusterError(refusal)


def _request_id(job: Job, step: Step) -> str:
    return f"{job.repair.uid}-{step.rung}"


def landed(job: Job) -> Outcome | None:
    """Whether an irreversible step that was never answered had its effect. If we cannot tell, that is an error."""
    name, found = job.step.name, Outcome("Done", "an earlier attempt had its effect")
    if name == StepName.CREATE_REMEDIATOR:
        # The object goes with its machine, so its absence then proves nothing.
        return found if remediator(job, job.step).find() or not job.machine() else None
    machine = job.machine()
    if name == StepName.REMOVE_MEMBER and machine:
        s = job.situation(measure=True)
        if not (s and s.survey and s.quorum) or s.quorum.refusal == "EtcdUnreachable":
            raise ClusterError(s.quorum.message if s and s.quorum else "etcd was not measured")
        if all(member.id != job.status.member for member in s.survey.members):
            done = job.step.model_copy(update={"state": "Done"})
            return found._replace(plan=tuple(plan.remaining(s, job.status.but(steps=[*job.status.steps, done]))))
        if not any(member.health == "healthy" for member in s.survey.members):
            raise ClusterError("etcd has no quorum, so its member list may be out of date")
        return None
    handed = name == StepName.HAND_OVER and machine and machine.order
    return found if handed or not machine or machine.deleting else None


STEPS: dict[StepName, Callable[[Job, Situation], Outcome]] = {
    StepName.CORDON: cordon,
    StepName.DRAIN: drain_node,
    StepName.MOVE_LEADERSHIP: move_leadership,
    StepName.ADD_HOOK: add_hook,
    StepName.REMOVE_MEMBER: remove_member,
    StepName.FORGET_ENDPOINT: forget_endpoint,
    StepName.MARK: mark,
    StepName.DELETE: delete,
    StepName.HAND_OVER: hand_over,
    StepName.CREATE_REMEDIATOR: create_remediator,
    StepName.CALL_WEBHOOK: call_webhook,
}
