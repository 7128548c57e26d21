"""`remediate` and `remove-member`: show what would happen, ask, create a manual Remediation, and follow it."""

import re
import time
from contextlib import closing
from typing import NamedTuple

from clusters import ours
from clusters.errors import ClusterError, Unreachable
from clusters.kube import REMEDIATIONS
from machines import gates, plan
from machines.freeze import Outage
from machines.policy import DELETE, Action
from machines.quorum import Survey
from machines.remediation import IRREVERSIBLE, MachineRef, Remediation, RemediationSpec, Step, StepName
from machines.snapshots import Policy
from machines.values import API_VERSION, NEVER, Json, moment, stamp
from nodemend.operate import reports, screen, views
from nodemend.operate.exits import Exit, Stop
from nodemend.operate.finding import Finder, Found
from nodemend.operate.session import Session, about
from nodemend.options import Going
from workflows.job import Job
from workflows.reading import Reader

_POLL_S = 0.5


class Preview(NamedTuple):
    gates: list[Json]
    """`holds` is None for one that cannot be checked from here. The service checks them all again anyway."""
    members: list[Json]
    steps: list[StepName]


def remediate(session: Session, name: str, policy_name: str | None, going: Going) -> None:
    finder = Finder(session)
    found = finder.one(name, policy_name)
    policy = _policy_for(found, policy_name)
    assert policy.spec
    if found.machine.deleting:
        raise Stop(f"{name} is being deleted already", Exit.REFUSED)
    spec = RemediationSpec(policy=policy.name, machine=MachineRef(name=name, uid=found.machine.uid), manual=True)
    mode, ladder = policy.spec.remediation.mode, policy.spec.ladder
    title = f"Repair of {name} under policy {policy.name}: {', then if need be '.join(map(str, ladder))}"
    note = "" if policy.spec.acts else f"The policy is in mode {mode}, but a repair by hand is real."
    _request(session, finder, policy, spec, ladder[0], [title, note], f"Run {ladder[0]} on {name}?", going)


def _policy_for(found: Found, wanted: str | None) -> Policy:
    name = found.machine.name
    usable = [p for p in found.policies if wanted in (None, p.name) and "Invalid" not in reports.troubles(p)]
    if not usable:
        raise Stop(f"no valid policy {f'{wanted} ' if wanted else ''}selects {name}", Exit.REFUSED)
    if not (usable := [p for p in usable if p.spec and p.spec.ladder]):
        raise Stop(f"no policy of {name} names an action; add spec.remediation.actions", Exit.REFUSED)
    usable = [p for p in usable if p.spec and p.spec.acts] or usable
    if any(p.spec and usable[0].spec and p.spec.ladder != usable[0].spec.ladder for p in usable):
        raise Stop(f"policies {', '.join(p.name for p in usable)} repair {name} differently; choose one with --policy")
    return usable[0]


def remove_member(session: Session, member: str | None, policy_name: str | None, going: Going) -> None:
    finder = Finder(session)
    policy = _control_plane_policy(finder, policy_name)
    assert policy.spec and policy.cluster
    try:
        with closing(finder.context.connections.etcd(policy.cluster, policy.spec.etcd)) as etcd:
            survey = etcd.survey(external=False)
    except ClusterError as error:
        survey = Survey(error=str(error))
    if not survey.members and not (member and re.fullmatch(r"[0-9a-f]{1,16}", member)):
        cause = survey.error or "etcd is external"
        raise Stop(f"cannot list the members from here: {cause}; give the member's id, as etcdctl prints it")
    if not member:
        screen.show(views.members([m.wire() for m in survey.report()])[1:])
        return
    matches = [m for m in survey.members if member.lstrip("0") == m.id.lstrip("0") or member == m.name]
    if survey.members and len(matches) != 1:
        listed = ", ".join(f"{m.label} ({m.id})" for m in survey.members)
        raise Stop(f"{member} does not name exactly one etcd member; there are {listed}")
    chosen = matches[0].id if matches else member
    label = f"{matches[0].label} ({chosen})" if matches else chosen
    spec = RemediationSpec(policy=policy.name, etcd_member=chosen, manual=True)
    title = f"Removal of etcd member {label} under policy {policy.name}"
    _request(session, finder, policy, spec, DELETE, [title], f"Remove etcd member {label}?", going)


def _control_plane_policy(finder: Finder, wanted: str | None) -> Policy:
    """Its `etcd` block says how to reach the members."""

    def selects_control_plane(policy: Policy) -> bool:
        assert policy.spec and policy.cluster
        reader = Reader(finder.context, policy.cluster)
        peers = reader.control_plane(has_nodes=not reader.target.machines)
        return any(policy.spec.selector.matches(peer.machine.labels) for peer in peers)

    valid = [p for p in finder.named(wanted) if "Invalid" not in reports.troubles(p)]
    fitting = valid if wanted else list(filter(selects_control_plane, valid))
    if len({policy.cluster for policy in fitting}) != 1:
        cause = "policies select several control planes" if fitting else "no valid policy selects a control plane"
        raise Stop(f"{cause}; name one with --policy")
    return fitting[0]


def _request(
    session: Session,
    finder: Finder,
    policy: Policy,
    spec: RemediationSpec,
    action: Action,
    heading: list[str],
    question: str,
    going: Going,
) -> None:
    subject, namespace = spec.subject, policy.namespace
    other = reports.leading(r for r in session.repairs(about(subject.uid)) if r.spec.subject.uid == subject.uid)
    if other and other.problem:
        raise Stop(reports.unreadable(other), Exit.REFUSED)
    if other and (other.spec.manual or other.status.needs_slot):
        see = session.command(f"explain {subject.name}", namespace)
        raise Stop(f"Remediation {other.name} is at it already; see `{see}`", Exit.REFUSED)
    meta = {"generateName": f"{subject.name[:48].rstrip('.-')}-by-hand-"}
    body = {"apiVersion": API_VERSION, "kind": "Remediation", "metadata": meta, "spec": spec.wire()}
    # Someone who may not do it should hear so before the question.
    session.kube.call("POST", REMEDIATIONS.path(namespace), body, {"dryRun": "All"})

    preview = _preview(finder, policy, spec, action)
    steps = ([step, "irreversible" * (step in IRREVERSIBLE)] for step in preview.steps)
    lines = [screen.line(heading[0], "bold"), *(screen.line(note, "yellow") for note in heading[1:] if note)]
    screen.show([*lines, *views.gates(preview.gates), *views.members(preview.members), *screen.section("Steps", steps)])
    screen.say("")
    # Left waiting, it would start whenever the gate opened, perhaps days after its author has forgotten it.
    if hold := next((gate for gate in preview.gates if gate["holds"]), None):
        raise Stop(f"{hold['name']} holds it, so nothing was created: {hold['message']}", Exit.REFUSED)
    if absent := session.absent_watcher():
        screen.warn(f"{absent}, so it would wait for one")
    if going.dry_run:
        screen.say("This was a dry run, so nothing was created.")
        return
    if not going.yes:
        screen.ask(question)
    repair = ours.create_remediation(session.kube, namespace, meta, spec)
    screen.say(
        f"Remediation {repair.name} is created. To call it off: {session.command(f'cancel {repair.name}', namespace)}"
    )
    if going.wait:
        follow(session, repair, going.timeout or NEVER)


def _preview(finder: Finder, policy: Policy, spec: RemediationSpec, action: Action) -> Preview:
    """What a worker would find now."""
    assert policy.spec
    draft, now = Remediation.draft(policy.namespace, "preview", spec), moment(time.time())
    draft.status = draft.status.but(cluster=policy.cluster, action=action, etcd=policy.spec.etcd)
    step = Step(name=StepName.DELETE, state="Started", started_at=now, updated_at=now)
    try:
        with Job(finder.context, draft, step, 0.0) as job:
            s = job.situation(measure=True)
    except ClusterError as error:
        unchecked = {"name": "All", "holds": None, "message": f"left to the service: {error}"}
        return Preview([*_freezes(policy, control_plane=bool(spec.etcd_member)), unchecked], [], [])
    if not s:
        raise Stop(f"{spec.subject.name} is gone")
    # Workers may well reach an etcd that this computer cannot.
    answers = [
        {"name": gate.name, "holds": None if gate.name == "EtcdUnreachable" else gate.holds, "message": gate.message}
        for gate in gates.answers(s)
    ]
    members = [member.wire() for member in s.survey.report()] if s.survey else []
    sure = all(gate["holds"] is False for gate in answers)
    frozen = _freezes(policy, control_plane=s.control_plane)
    return Preview([*frozen, *answers], members, plan.remaining(s, draft.status) if sure else [])


def _freezes(policy: Policy, *, control_plane: bool) -> list[Json]:
    """Those that hold even a repair by hand, as the policy's status tells of them."""
    outages = (Outage(*trouble) for trouble in reports.troubles(policy).items())
    holding = (outage for outage in outages if outage.holds_manual_repair(control_plane=control_plane))
    return [{"name": "Frozen", "holds": True, "message": f"{outage.reason}: {outage.message}"} for outage in holding]


def follow(session: Session, repair: Remediation, timeout: float) -> None:
    """Print each step and each wait until the repair ends."""
    deadline, said, waiting = time.monotonic() + timeout, set(), ""

    def tell(state: str, message: str) -> None:
        screen.show(screen.table([[stamp(time.time())[11:], f"{state:9}", message]]))

    while True:
        if repair.problem:
            raise Stop(reports.unreadable(repair))
        status = repair.status
        for step in status.steps:
            if step.state != "Started" and (news := (step.name, step.rung, step.state, step.message)) not in said:
                said.add(news)
                tell(step.state, f"{step.name}: {step.message}")
        repeats_step = any(status.message.startswith(f"{step.name}: ") for step in status.steps)
        if status.phase and not repeats_step and waiting != (waiting := f"{status.reason}: {status.message}"):
            tell(status.phase, waiting)
        if status.phase == "Succeeded":
            return
        if status.finished:
            raise Stop(f"Remediation {repair.name} ended as {status.phase}: {status.message}", Exit.UNREPAIRED)
        if time.monotonic() >= deadline:
            raise Stop(f"Remediation {repair.name} is still {status.phase or 'new'}, and goes on", Exit.TIMEOUT)
        time.sleep(_POLL_S)
        try:
            fresh = ours.read_remediation(session.kube, repair.namespace, repair.name)
        except Unreachable:  # the API server may be on the very machine that is being repaired
            continue
        if not (fresh and fresh.uid == repair.uid):
            raise Stop(f"Remediation {repair.name} was deleted", Exit.UNREPAIRED)
        repair = fresh
