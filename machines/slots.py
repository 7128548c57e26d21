"""Repair slots: which Remediations of one cluster may act."""

from collections.abc import Mapping

from pydantic import TypeAdapter

from machines.values import Model


class Slot(Model):
    remediation: str
    machine: str
    machine_uid: str
    control_plane: bool
    policies: list[str]


Slots = Mapping[str, Slot]
"""By the UID of the Remediation."""

_ADAPTER = TypeAdapter(dict[str, Slot])


def decode(data: Mapping[str, str]) -> dict[str, Slot]:
    """Unreadable slots are no slots: nobody may act on them, and the watcher writes them anew."""
    try:
        return _ADAPTER.validate_json(data.get("slots", "{}"))
    except ValueError:
        return {}


def encode(slots: Slots) -> dict[str, str]:
    return {"slots": _ADAPTER.dump_json(dict(slots)).decode()}
