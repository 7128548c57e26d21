"""The lifecycle of a machine under one policy. This state machine is the only way a state changes."""

from enum import StrEnum
from typing import Any, Protocol

from transitions import Machine


class State(StrEnum):
    """In order of severity: where policies overlap, the machine shows the last."""

    PROVISIONING = "Provisioning"
    RUNNING = "Running"
    UNKNOWN = "Unknown"
    FAILED = "Failed"
    REMEDIATING = "Remediating"
    DELETED = "Deleted"


SEVERITY = {state: rank for rank, state in enumerate(State)}
UNHEALTHY = (State.UNKNOWN, State.FAILED, State.REMEDIATING)

_P, _R, _U, _F, _M, _D = State
TRANSITIONS: list[dict[str, Any]] = [
    {"trigger": "pass", "source": [_P, _U, _F, _M], "dest": _R},
    {"trigger": "match", "source": [_P, _R, _F, _M], "dest": _U},
    {"trigger": "fail", "source": [_P, _R, _U, _M], "dest": _F},
    # From the healthy states only by hand, or when a restart finds a repair under way.
    {"trigger": "repair", "source": [_P, _R, _U, _F], "dest": _M},
    # A Machine with no Node yet whose rule cleared or whose startup timeout was raised, or one that never fully joined.
    {"trigger": "wait", "source": [_R, _U, _F, _M], "dest": _P},
    {"trigger": "vanish", "source": [_P, _R, _U, _F, _M], "dest": _D},
]

# Attaching a model costs time that grows with the fleet, so one machine with none serves them all.
_MACHINE = Machine(model=None, states=State, transitions=TRANSITIONS, initial=_P, auto_transitions=False)
_TOWARD = {entry["dest"]: _MACHINE.events[entry["trigger"]] for entry in TRANSITIONS}


class Stateful(Protocol):
    state: State


def advance(subject: Stateful, goal: State) -> None:
    """Take the transition that leads to `goal`. An illegal one raises MachineError."""
    if subject.state != goal:
        _TOWARD[goal].trigger(subject)


def diagram() -> str:
    """The state machine as Mermaid text."""
    lines = ["stateDiagram-v2", f"  [*] --> {_MACHINE.initial}"]
    for trigger, event in _MACHINE.events.items():
        for moves in event.transitions.values():
            lines += [f"  {State[str(m.source)]} --> {State[str(m.dest)]}: {trigger}" for m in moves]
    return "\n".join(lines).replace(_P.name, _P)
