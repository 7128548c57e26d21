"""One run of one repair step: what it reads, and what it must confirm before it acts."""

from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cached_property

from clusters import ours
from clusters.errors import ClusterError
from clusters.etcd import Etcd
from clusters.kube import within
from machines import gates, health, slots
from machines.gates import Answer
from machines.journal import ACT_WITHIN_S, CLAIM_S
from machines.matching import LastNode
from machines.policy import EtcdAccess
from machines.quorum import Peer
from machines.remediation import IRREVERSIBLE, Remediation, Step, StepName
from machines.situation import Situation, heir_of, orphan
from machines.snapshots import Machine
from machines.values import Json
from workflows.reading import Context, Reader

_TRANSIT_S = 1.0


class Held(Exception):
    """A gate closed after admission."""

    def __init__(self, answer: Answer) -> None:
        self.answer = answer


class Job(ExitStack):
    def __init__(self, context: Context, repair: Remediation, step: Step, began: float) -> None:
        """`began` is a stopwatch reading from before the step was claimed."""
        super().__init__()
        assert repair.status.cluster
        self.context, self.repair, self.status, self.step, self._began = context, repair, repair.status, step, began
        self.reader = Reader(context, repair.status.cluster)
        self.management = context.connections.management
        self.sent = False
        """The request has been let go, so an error may no longer mean that nothing happened."""
        self.changes: Json = {}
        """Fields of the status to be written however the step ends."""

    @cached_property
    def etcd(self) -> Etcd:
        return self.enter_context(
            closing(self.context.connections.etcd(self.reader.ref, self.status.etcd or EtcdAccess()))
        )

    def machine(self) -> Machine | None:
        spec = self.repair.spec
        return self.reader.machine(spec.machine) if spec.machine else orphan(spec)

    def situation(self, *, measure: bool) -> Situation | None:
        """None if the machine is gone. A measurement takes time, so everything else is read after it."""
        external = False
        if not (measure and self.status.member):  # else the journal says that there is an etcd to measure
            s = self._read()
            if not (s and measure and s.needs_survey):
                return s
            external = bool(s.owner and s.owner.external_etcd)
        survey = self.etcd.survey(external=external)
        return replace(s, survey=survey) if (s := self._read()) else None

    def _read(self) -> Situation | None:
        reader, spec, status = self.reader, self.repair.spec, self.status
        # Past an irreversible step no gate applies, and the workload API server may have gone with the member.
        policies, hold_all = ({}, "") if status.committed else (reader.policies(), reader.hold_all())
        info, machine = reader.info(), self.machine()
        if not machine:
            return None
        assert status.action
        try:
            peer = reader.peer(machine, self._last_node())
        except ClusterError:
            if not status.committed or machine.bare:
                raise
            peer = Peer(replace(machine, control_plane=status.control_plane), None)
        machine = peer.machine
        others: list[Peer] = []
        removed = status.done(StepName.REMOVE_MEMBER) and not machine.bare  # a bare one was just read from there
        if peer.control_plane:
            peers = reader.control_plane(has_nodes=(info.initialised or machine.joined) and not removed)
            others = [p for p in peers if p.machine.uid != machine.uid]
        preflight = status.action.deletes and not (peer.control_plane or status.committed or spec.manual)
        selecting = {name: p for name, p in policies.items() if p.selector.matches(machine.labels) or spec.etcd_member}
        return Situation(
            now=self.context.now(),
            request=spec,
            action=status.action,
            machine=machine,
            node=peer.node,
            cluster=info,
            policies={name: p for name, p in selecting.items() if name == spec.policy or (p.acts and spec.machine)},
            owners=reader.owners(machine),
            hold_all=hold_all,
            others=others,
            heir=heir_of(machine, others),
            control_plane_owner=reader.owner(*info.control_plane) if preflight else None,
        )

    def _last_node(self) -> LastNode | None:
        """What the watcher knew of the machine's Node at the admission."""
        status, gone = self.status, self.status.cause == health.NODE_GONE
        uid = status.node_before.uid if status.node_before else ""
        if not (status.node_name and (uid or gone)):
            return None
        return LastNode(status.node_name, uid, control_plane=status.control_plane, seen_go=gone)

    def check(self, s: Situation, *, in_doubt: bool) -> None:
        """Raise Held unless every gate that a worker can see for itself is still open."""
        if cause := self._unwarranted(s, in_doubt):
            raise Held(Answer("NoLongerWarranted", True, cause))
        if hold := gates.first_hold(gates.answers(s)):
            raise Held(hold)

    def _unwarranted(self, s: Situation, in_doubt: bool) -> str:
        spec, status, policy = self.repair.spec, self.status, s.policies.get(self.repair.spec.policy)
        if s.machine.deleting:
            return "someone else is deleting the machine"
        if not policy:
            return f"no valid policy {spec.policy} selects the machine"
        if spec.machine and s.action not in policy.ladder:
            return f"policy {spec.policy} no longer has this action"
        if s.control_plane != status.control_plane:
            return "the machine's role has changed"
        if not spec.manual and (not policy.acts or self.reader.rivalled(s.machine, s.node)):
            return f"policy {spec.policy} no longer repairs this machine"
        node = s.node if s.machine.node_name else None
        bad = {
            symptom.subject
            for symptom in health.symptoms(policy.checks, health.Sight(s.machine, node, s.cluster, True))
        }
        recovered = (status.cause and not bad) if spec.manual else status.cause not in bad
        earlier = (step for step in status.steps if step.name in IRREVERSIBLE and step.rung < status.rung)
        if (in_doubt or any(earlier)) and not bad and node and not node.ready:
            return ""  # no rule may match a Node that has not come back
        return "the machine has recovered" if recovered and not status.lost_member else ""

    def confirm(self) -> None:
        """The last thing before a step acts: it is still admitted, holds its slot, and has not been stalled."""
        repair, context = self.repair, self.context
        current = ours.read_remediation(self.management, repair.namespace, repair.name)
        if not (current and current.uid == repair.uid and self.step in current.status.steps) or current.problem:
            raise ClusterError("the step is no longer ours")
        if not self.status.committed and (current.status.phase != "Running" or current.called_off):
            raise Held(Answer("NoLongerWarranted", True, "it was cancelled or held at the last moment"))
        note = ours.read_note(self.management, context.namespace, ours.slots_name(self.reader.ref))
        if repair.uid not in slots.decode(note.data if note else {}):
            raise ClusterError("it holds no repair slot")
        if (taken := context.stopwatch() - self._began) > ACT_WITHIN_S:
            raise ClusterError(f"its checks began {taken:.0f}s ago, which is too long to act on them")
        self.enter_context(within(CLAIM_S - _TRANSIT_S - taken))  # whoever takes over must find our request ended
        self.sent = True
