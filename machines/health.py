"""Health rules: what is wrong with a machine, since when by our own clock, and when that makes it fail."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from machines.lifecycle import State
from machines.policy import Checks
from machines.snapshots import ClusterInfo, Condition, Machine, Node
from machines.values import NEVER, epoch, seconds, span, stamp

NO_NODE = "It has no Node"
NODE_GONE = "Its Node"
NODE_MISMATCH = "NodeMismatch"


class Symptom(NamedTuple):
    reason: str
    subject: str
    """What is bad. A spell belongs to this, so a flip of `status` does not restart it."""
    status: str
    timeout: float
    detail: str = ""
    start: float | None = None
    """Set where the start is on record, and so not ours to time."""
    excuse: str = ""
    """Why it cannot fail the machine for now, in words."""


class Spell(NamedTuple):
    start: float
    """Moved forward by each short recovery, so that now - start is the bad time so far."""
    ended: float | None = None


class Finding(NamedTuple):
    health: State
    reason: str = ""
    subject: str = ""
    text: str = ""
    detail: str = ""
    since: float = 0.0
    deadline: float = NEVER


@dataclass(slots=True)
class Record:
    """One machine under one policy. This is what Redis keeps."""

    state: State = State.PROVISIONING
    failed: bool = False
    spells: dict[str, Spell] = field(default_factory=dict)
    saved: float = 0.0


class Sight(NamedTuple):
    """What can be seen of one machine."""

    machine: Machine
    node: Node | None
    cluster: ClusterInfo
    node_gone: bool = False
    """A direct read has confirmed that its Node does not exist."""
    first_seen: float = 0.0
    """When we saw it being created, if we did; for a control plane machine, no earlier than etcd could admit it."""
    grace: float = 0.0
    """How long its Node may be missing."""
    down_voter: str = ""
    """The etcd member that keeps it from joining."""

    @property
    def judged(self) -> bool:
        """Nothing can be expected of a machine before its cluster's infrastructure and control plane exist."""
        return self.cluster.provisioned and (self.cluster.initialised or self.machine.control_plane)

    @property
    def blind(self) -> bool:
        """Its Node is missing from our view, which proves nothing yet."""
        return self.machine.joined and self.node is None and not (self.node_gone or self.machine.node_doubt)


def symptoms(checks: Checks, sight: Sight) -> Iterator[Symptom]:
    """Every rule that matches now, the one whose reason wins first."""
    machine, node = sight.machine, sight.node
    if failure := machine.failure:
        yield Symptom("UnhealthyMachine", "Its failureReason", failure.reason, 0, failure.message)
    for rule in checks.unhealthy_machine_conditions:
        if (found := machine.conditions.get(rule.type)) and found.status == rule.status:
            yield _matched("UnhealthyMachine", "Machine", found, rule.timeout)
    if node:
        for rule in checks.unhealthy_node_conditions:
            if (found := node.conditions.get(rule.type)) and found.status == rule.status:
                yield _matched("UnhealthyNode", "Node", found, rule.timeout)
    elif machine.node_doubt:
        yield Symptom(
            NODE_MISMATCH, "Its Node's identity", "unclear", 0, excuse=f"{machine.node_doubt}; a person is needed"
        )
    elif machine.joined:
        yield Symptom("NodeDeleted", NODE_GONE, "gone", sight.grace)
    elif not machine.node_optional and (timeout := seconds(checks.node_startup_timeout)):
        start = max(machine.created, machine.provisioned_at, sight.cluster.ready_at, sight.first_seen)
        excuse = sight.down_voter and f"it cannot join while etcd member {sight.down_voter} is down"
        yield Symptom("NodeStartupTimeout", NO_NODE, "", timeout, start=start, excuse=excuse)


def _matched(reason: str, kind: str, found: Condition, timeout: str) -> Symptom:
    detail = ": ".join(filter(None, (found.reason, found.message)))
    return Symptom(reason, f"{kind} condition {found.type}", found.status, seconds(timeout), detail)


def judge(policy: str, checks: Checks, sight: Sight, record: Record, now: float, not_before: float) -> Finding:
    """Update the record's spells, and say how the machine stands. It does not newly fail before `not_before`."""
    not_before = not_before if sight.judged else NEVER
    seen = list(symptoms(checks, sight))
    # A Node that is out of sight has not recovered, so the spells of its conditions stay as they are.
    unseen = {k: v for k, v in record.spells.items() if sight.node is None and k.startswith("Node condition")}
    record.spells = _timed(record.spells, seen, now, seconds(checks.recovery_period)) | unseen
    if not seen:
        record.failed = False
        return Finding(State.RUNNING if sight.node else State.PROVISIONING)

    def start(symptom: Symptom) -> float:
        return record.spells[symptom.subject].start if symptom.start is None else symptom.start

    def due(symptom: Symptom) -> float:
        end = start(symptom) + symptom.timeout
        # Losing its Node is no recovery, and neither is a stranger's in the cluster that a freeze calls wrong.
        if record.failed and (
            symptom.subject == NODE_GONE or (symptom.reason == NODE_MISMATCH and not_before == NEVER)
        ):
            return end if end <= now else start(symptom)
        unconfirmed = symptom.subject == NODE_GONE and sight.blind and end <= now
        return NEVER if symptom.excuse or unconfirmed else end

    worst = next((symptom for symptom in seen if due(symptom) <= now), None) or min(seen, key=due)
    deadline = due(worst) if record.failed and due(worst) <= now else max(due(worst), not_before)
    record.failed = deadline <= now
    if record.failed:
        health = State.FAILED
    else:
        health = State.PROVISIONING if all(s.subject == NO_NODE for s in seen) else State.UNKNOWN
    what = f"{worst.subject} is {worst.status}" if worst.status else worst.subject
    # Rounded up, so that a spell resumed from this sentence is never longer than the real one.
    text = f"{what} since {stamp(math.ceil(start(worst)))}; policy {policy} allows {span(worst.timeout)}"
    if worst.excuse:
        text = f"{what}: {worst.excuse}"
    return Finding(health, worst.reason, worst.subject, text, worst.detail, start(worst), deadline)


def _timed(spells: dict[str, Spell], seen: list[Symptom], now: float, recovery: float) -> dict[str, Spell]:
    bad = {symptom.subject for symptom in seen if symptom.start is None}
    timed = {subject: Spell(now) for subject in bad}
    for subject, (start, ended) in spells.items():
        if ended is not None and now - ended >= recovery:
            continue
        if subject in bad:
            timed[subject] = Spell(start if ended is None else start + now - ended)
        else:
            timed[subject] = Spell(start, now if ended is None else ended)
    return timed


_SENTENCE = re.compile(
    r"(?P<subject>(Node|Machine) condition \S+|Its Node|Its failureReason|It has no Node)( is \w+)?"
    r" since (?P<since>\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ); policy (?P<policy>\S+) allows"
)


def resume(policy: str, stored: Record | None, verdict: Condition | None, now: float) -> Record:
    """After a restart: our record, else our own condition, else a fresh start."""
    # A record that is older than the verdict comes from a Redis that lost its latest writes.
    if stored and (verdict is None or stored.saved >= verdict.since - 1):
        spells = {s: Spell(min(start, now), ended and min(ended, now)) for s, (start, ended) in stored.spells.items()}
        return Record(failed=stored.failed, spells=spells, saved=stored.saved)
    said = _SENTENCE.search(verdict.message) if verdict else None
    if verdict and said and said["policy"] == policy:
        spell = Spell(min(epoch(said["since"]), now))
        return Record(failed=verdict.status == "False", spells={said["subject"]: spell})
    return Record()
