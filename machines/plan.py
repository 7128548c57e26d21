"""Which steps a repair still needs. It follows from what is true now and from the journal, so any worker can resume."""

from machines.control_plane import hook_would_stick
from machines.remediation import IRREVERSIBLE, RemediationStatus, StepName
from machines.situation import Situation
from machines.versions import before

_REQUEST = {
    "Delete": StepName.DELETE,
    "Owner": StepName.HAND_OVER,
    "Template": StepName.CREATE_REMEDIATOR,
    "Webhook": StepName.CALL_WEBHOOK,
}
# What must be taken back if a rung stops short, and what stays until the machine recovers or is gone.
_STANDING = {StepName.ADD_HOOK, StepName.MARK, StepName.HAND_OVER, StepName.CREATE_REMEDIATOR}
_LASTING = {StepName.CORDON, StepName.FENCE, StepName.CREATE_REMEDIATOR}


def request_of(s: Situation) -> StepName:
    if s.control_plane and s.never_initialised and s.machine.owner_hook and s.action.type == "Delete":
        return StepName.HAND_OVER  # only the owner can close the race with `kubeadm init`
    return _REQUEST[s.action.type]


def remaining(s: Situation, journal: RemediationStatus) -> list[StepName]:
    """The steps up to and including the request."""
    request, steps = request_of(s), []
    if s.machine.bare and request == StepName.CALL_WEBHOOK:
        steps += [StepName.CORDON, StepName.DRAIN]
    if s.control_plane:
        steps += _etcd_steps(s, journal, request)
        if request == StepName.DELETE and s.request.machine:
            steps.append(StepName.MARK)
    if s.request.machine:
        steps.append(request)
    # Leadership can come back, and a hook can be taken off, so the facts decide on those and not the journal.
    return [step for step in steps if step in (StepName.MOVE_LEADERSHIP, StepName.ADD_HOOK) or not journal.done(step)]


def _etcd_steps(s: Situation, journal: RemediationStatus, request: StepName) -> list[StepName]:
    version = (s.node.kubelet_version if s.node else "") or (s.owner.kubernetes_version if s.owner else "")
    forget = [StepName.FORGET_ENDPOINT] * (before(version, 22) and bool(s.machine.own_node_name))
    if journal.done(StepName.REMOVE_MEMBER):
        return forget
    if not (s.quorum and (member := s.quorum.member)):
        return forget if s.action.replaces and request != StepName.HAND_OVER else []
    move = [StepName.MOVE_LEADERSHIP] * (s.leads and member.reachable and request != StepName.HAND_OVER)
    if not s.action.replaces:
        return move

    # Behind a dead kubelet a member may well be alive, and its removal is then as dangerous as any.
    alive = member.health != "down"
    hook_waits = s.machine.owner_hook and not (s.owner and before(s.owner.kubernetes_version, 31))
    guard = [StepName.ADD_HOOK] * (alive and hook_waits and not s.machine.our_hook)
    if request == StepName.HAND_OVER:
        # The owner waits for a joining machine, which in turn waits for the dead member to go.
        joining = any(not (machine.joined or machine.deleting) for machine, _ in s.others)
        deadlocked = s.member_dead and joining and s.owner and s.owner.runs_control_plane
        return [StepName.REMOVE_MEMBER, *forget] if deadlocked else guard
    hook_sticks = not (s.machine.has_node_ref and s.node) or (s.leads and not member.reachable)
    # The owner serves one hook at a time, and a dead member must not wait behind another Machine's drain.
    hook_sticks |= s.member_dead and (bool(hook_would_stick(s)) or any(machine.deleting for machine, _ in s.others))
    if request == StepName.DELETE and s.machine.owner_hook and not hook_sticks and (hook_waits or not alive):
        return move + guard
    return [*move, StepName.REMOVE_MEMBER, *forget]


def aftermath(journal: RemediationStatus) -> StepName | None:
    """The step that follows a delivered request."""
    if journal.done(StepName.ADD_HOOK) and not journal.done(StepName.RELEASE_HOOK):
        return StepName.RELEASE_HOOK
    if journal.done(StepName.CREATE_REMEDIATOR) and not journal.done(StepName.CHECK_REMEDIATOR):
        return StepName.CHECK_REMEDIATOR
    if journal.powered_off and not journal.done(StepName.FENCE):
        return StepName.FENCE
    return None


def to_withdraw(journal: RemediationStatus) -> set[StepName]:
    return _since(journal, StepName.WITHDRAW) & _STANDING


def to_restore(journal: RemediationStatus) -> set[StepName]:
    attempted = _since(journal, StepName.RESTORE)
    return attempted & _LASTING | ({StepName.MARK} if journal.mark_left and attempted else set())


def _since(journal: RemediationStatus, undo: StepName) -> set[StepName]:
    """The steps that were attempted after the last completed `undo`."""
    attempted: set[StepName] = set()
    for step in journal.steps:
        if step.name == undo and step.state == "Done":
            attempted.clear()
        elif step.state != "Withdrawn" and not (step.name in IRREVERSIBLE and step.state == "Retrying"):
            attempted.add(step.name)
    return attempted
