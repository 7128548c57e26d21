"""The computers that the lab pretends to have, and the Nodes that they register."""

import itertools
import time
import uuid
from dataclasses import dataclass, field, replace
from ipaddress import IPv4Address

from machines.values import Json, stamp

VERSION = "v1.34.3"
ZONE = "topology.kubernetes.io/zone"
CONTROL_PLANE_ROLE = "node-role.kubernetes.io/control-plane"

_serial = itertools.count(1)


@dataclass
class Host:
    """Its Machine, Node and etcd member all take its name. Names sort by age."""

    prefix: str
    pool: str
    zone: str | None = None
    version: str = VERSION
    control_plane: bool = False
    owner: Json | None = None
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)
    """Of its Machine, or of a plain Node."""
    name: str = ""
    provider_id: str = ""
    address: str = field(init=False)

    def __post_init__(self) -> None:
        number = next(_serial)
        self.name = self.name or f"{self.prefix}-{self.pool}-{number:04}"
        self.provider_id = self.provider_id or f"lab://{self.name}"
        self.address = str(IPv4Address("127.1.0.0") + number)  # all of 127/8 is loopback on Linux

    def successor(self, name: str = "", provider_id: str = "") -> "Host":
        return replace(self, name=name, provider_id=provider_id, annotations=dict(self.annotations))

    @property
    def addresses(self) -> list[Json]:
        return [{"type": "InternalIP", "address": self.address}, {"type": "Hostname", "address": self.name}]

    def node(self) -> Json:
        labels = {"pool": self.pool, "kubernetes.io/hostname": self.name, **self.labels}
        labels |= {ZONE: self.zone} if self.zone else {}
        labels |= {CONTROL_PLANE_ROLE: ""} if self.control_plane else {}
        now = stamp(time.time())
        ready = {"type": "Ready", "status": "True", "reason": "KubeletReady"}
        return {
            "metadata": {"name": self.name, "labels": labels},
            "spec": {"providerID": self.provider_id},
            "status": {
                "addresses": self.addresses,
                "conditions": [ready | {"lastHeartbeatTime": now, "lastTransitionTime": now}],
                "nodeInfo": {"bootID": str(uuid.uuid4()), "kubeletVersion": self.version},
            },
        }
