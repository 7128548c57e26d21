"""A machine as it truly is, whatever its Node and its Machine say."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Truth(NamedTuple):
    """One host at one moment."""

    ready: str
    pressure: bool
    up: bool
    joined: bool
    boots: int
    outdated: bool
    shut_out: bool


@dataclass(eq=False)
class Host:
    name: str
    number: int
    born: float
    provider_id: str
    uids: list = field(default_factory=list)
    """Of its Machine, or where Nodes are plain, of each Node that it has had."""
    dud: bool = False
    joined: bool = False
    linked: bool = False
    """Its Machine names its Node."""
    overlooked: bool = False
    """The Machine's controller does not get round to naming its Node."""
    shut_out: bool = False
    """It would join, but etcd admits nobody while a voter is down."""
    returns: bool = False
    """Its Node is gone, and its kubelet registers a new one as soon as it can."""
    outdated: bool = False
    ailments: list = field(default_factory=list)
    hog: bool = False
    """Its pods fill its disk."""
    loaded: bool = False
    """It runs pods."""
    boots: int = 0
    powered_off: bool = False
    """A provider has said so."""
    retired: bool = False
    """A provider has replaced it."""
    predecessor: "Host | None" = None
    """Set only where there can be no doubt of which machine it replaces."""
    since: dict = field(default_factory=dict)

    @property
    def uid(self):
        return self.uids[-1] if self.uids else ""

    @property
    def up(self):
        return not (self.retired or "die" in self.ailments)

    @property
    def ready(self):
        if not self.up or "mute" in self.ailments:
            return "Unknown"
        return "False" if "sicken" in self.ailments else "True"

    @property
    def pressure(self):
        return "pressure" in self.ailments or (self.hog and self.loaded)

    @property
    def etcd_runs(self):
        return self.up and "stop_etcd" not in self.ailments

    @property
    def truth(self):
        return Truth(self.ready, self.pressure, self.up, self.joined, self.boots, self.outdated, self.shut_out)
