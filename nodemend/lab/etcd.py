"""A real etcd cluster with mutual TLS under its own authority."""

import itertools
import shutil
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import grpc
from aetcd import rpc

from nodemend.lab import binaries
from nodemend.lab.errors import LabError
from nodemend.lab.pki import Authority
from nodemend.lab.ports import LOOPBACK
from nodemend.lab.processes import Process
from nodemend.lab.scope import Scope
from nodemend.lab.waiting import wait_for

CALL_S = 2.0
# A shared subchannel would carry its reconnect backoff from one call over to the next.
_CHANNEL_OPTIONS = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
_serial = itertools.count(1)


class Member(NamedTuple):
    id: int
    learner: bool
    started: bool


@dataclass
class Seat:
    """Where a member runs, or is going to."""

    address: str
    client_port: int
    peer_port: int
    process: Process | None = None
    data: Path | None = None

    @property
    def url(self) -> str:
        return f"https://{self.address}:{self.client_port}"

    @property
    def peer_url(self) -> str:
        return f"https://{self.address}:{self.peer_port}"

    @property
    def awake(self) -> bool:
        return bool(self.process and self.process.running and not self.process.stalled)


class Etcd:
    def __init__(self, scope: Scope) -> None:
        self._scope, self._id = scope, f"etcd{next(_serial)}"
        self.authority = Authority(self._id)
        self.client = self.authority.issue("lab")
        self.ca_path = scope.write(f"{self._id}-ca.crt", self.authority.pair.certificate)
        self.seats: dict[str, Seat] = {}
        self._channels: dict[tuple[str, int], grpc.Channel] = {}
        scope.callback(self._channels.clear)
        self._credentials = grpc.ssl_channel_credentials(
            self.authority.pair.certificate.encode(), self.client.key.encode(), self.client.certificate.encode()
        )

    @property
    def endpoints(self) -> list[str]:
        """The client URL of every member that was ever started."""
        return [seat.url for seat in list(self.seats.values()) if seat.process]

    def found(self, addresses: Mapping[str, str]) -> None:
        """Start the first members, given by name."""
        for name, address in addresses.items():
            self._seat(name, address)
        for name in addresses:
            self._launch(name, list(addresses), "new")
        for name in addresses:
            self._await(name)

    # Looking

    def members(self) -> dict[str, Member]:
        """By name, which the lab knows for an unstarted member too."""
        leader = self.leader()
        with suppress(LabError):
            self._read(leader)  # so that it has applied every change that was acknowledged
        listed = self._ask(leader, rpc.ClusterStub, "MemberList", rpc.MemberListRequest()).members
        names = {seat.peer_url: name for name, seat in list(self.seats.items())}
        return {
            names.get(member.peerURLs[0], f"{member.ID:x}"): Member(member.ID, member.isLearner, bool(member.name))
            for member in listed
        }

    def leader(self) -> str:
        """Its name, or "" if no running member leads."""
        for name in self._awake():
            with suppress(LabError):
                status = self._call(name, rpc.MaintenanceStub, "Status", rpc.StatusRequest())
                if status.leader == status.header.member_id:
                    return name
        return ""

    def put(self, key: str, value: str) -> None:
        self._ask(self.leader(), rpc.KVStub, "Put", rpc.PutRequest(key=key.encode(), value=value.encode()))

    def get(self, key: str) -> str | None:
        return self.under(key).get(key)

    def under(self, prefix: str) -> dict[str, str]:
        request = rpc.RangeRequest(key=prefix.encode(), range_end=prefix.encode() + b"\xff")
        pairs = self._ask(self.leader(), rpc.KVStub, "Range", request).kvs
        return {pair.key.decode(): pair.value.decode() for pair in pairs}

    def writer(self) -> "Writer":
        writer = Writer(self)
        self._scope.callback(writer.stop)
        return writer

    # Breaking

    def process(self, name: str) -> Process:
        if name not in self.seats or not (process := self.seats[name].process):
            raise LabError(f"no etcd member named {name} was started")
        return process

    def kill(self, name: str) -> None:
        self.process(name).kill()

    def stall(self, name: str) -> None:
        self.process(name).stall()

    def resume(self, name: str) -> None:
        self.process(name).resume()

    def restart(self, name: str) -> None:
        """Returns once it answers, which takes a quorum."""
        self.process(name).restart()
        self._await(name)

    def wipe(self, name: str) -> None:
        """Free the disk of a member that has ended for good. Each reserves 128 MB for its log."""
        if (seat := self.seats.get(name)) and seat.data:
            shutil.rmtree(seat.data, ignore_errors=True)

    def raise_alarm(self, name: str) -> None:
        """NOSPACE: reads go on, and the whole cluster refuses writes."""
        self._alarm(name, rpc.AlarmRequest.ACTIVATE)

    def clear_alarm(self, name: str) -> None:
        self._alarm(name, rpc.AlarmRequest.DEACTIVATE)

    # Membership. etcd refuses changes as "unhealthy cluster" until its peers have been connected for 5 s.

    def make_leader(self, name: str) -> None:
        wait_for(f"{name} leads etcd", lambda: self.try_lead(name))

    def add_member(self, name: str, *, learner: bool = False, start: bool = True, address: str = LOOPBACK) -> None:
        wait_for(f"etcd admits {name}", lambda: self._try_add(name, address, learner, start))
        if start:
            self._await(name)

    def remove_member(self, name: str) -> None:
        wait_for(f"etcd removes {name}", lambda: self.try_remove(name))

    def try_lead(self, name: str) -> bool:
        if (leader := self.leader()) and leader != name:
            request = rpc.MoveLeaderRequest(targetID=self._member(name).id)
            self._call(leader, rpc.MaintenanceStub, "MoveLeader", request)
        return self.leader() == name

    def try_remove(self, name: str) -> bool:
        if member := self.members().get(name):
            self._ask("", rpc.ClusterStub, "MemberRemove", rpc.MemberRemoveRequest(ID=member.id), avoid=name)
        return True

    def try_join(self, name: str, address: str) -> bool:
        """A step of kubeadm's join: in as a learner, then promoted. True once it votes."""
        if not self.seats:
            self.found({name: address})
        member = self._try_add(name, address, learner=True, start=True)
        if member.learner and member.started:
            self._ask(self.leader(), rpc.ClusterStub, "MemberPromote", rpc.MemberPromoteRequest(ID=member.id))
        return member.started and not member.learner

    def _try_add(self, name: str, address: str, learner: bool, start: bool) -> Member:
        seat = self.seats.get(name) or self._seat(name, address)
        if name not in self.members():
            request = rpc.MemberAddRequest(peerURLs=[seat.peer_url], isLearner=learner)
            self._ask(self.leader(), rpc.ClusterStub, "MemberAdd", request)
        member = self._member(name)
        if start and not seat.process:
            self._launch(name, list(self.members()), "existing")
        elif start and not member.started:
            self.process(name).start()  # it exits if the peer that it asks has not yet heard of it
        return member

    def _member(self, name: str) -> Member:
        if not (member := self.members().get(name)):
            raise LabError(f"etcd has no member named {name}")
        return member

    def _seat(self, name: str, address: str) -> Seat:
        self.seats[name] = Seat(address, self._scope.port(), self._scope.port())
        return self.seats[name]

    def _launch(self, name: str, peers: list[str], state: str) -> None:
        seat, label = self.seats[name], f"{self._id}-{name}-{next(_serial)}"
        # Peers check the source address too, and on loopback that is always 127.0.0.1.
        certificate, key = self.authority.issue(name, addresses=[seat.address, LOOPBACK]).save(self._scope, label)
        tls = {"cert-file": certificate, "key-file": key, "trusted-ca-file": self.ca_path, "client-cert-auth": "true"}
        seat.data = self._scope.folder / label
        flags = {
            "name": name,
            "data-dir": seat.data,
            "listen-client-urls": seat.url,
            "advertise-client-urls": seat.url,
            "listen-peer-urls": seat.peer_url,
            "initial-advertise-peer-urls": seat.peer_url,
            "initial-cluster": ",".join(f"{peer}={self.seats[peer].peer_url}" for peer in peers),
            "initial-cluster-state": state,
            "initial-cluster-token": self._id,
            "election-timeout": 2500,  # on a busy computer the default causes elections that no test asked for
            "pre-vote": "true",  # a member that wakes must not unseat the leader
            "unsafe-no-fsync": "true",  # the page cache outlives kill -9
            **tls,
            **{f"peer-{flag}": value for flag, value in tls.items()},
        }
        argv = [str(binaries.find("etcd")), *(f"--{flag}={value}" for flag, value in flags.items())]
        seat.process = self._scope.spawn(label, argv, {"ETCD_UNSUPPORTED_ARCH": "arm64"})

    def _await(self, name: str) -> None:
        wait_for(f"etcd member {name} answers", partial(self._read, name, serializable=True))

    def _read(self, name: str, serializable: bool = False) -> Any:
        return self._call(name, rpc.KVStub, "Range", rpc.RangeRequest(key=b"health", serializable=serializable))

    def _alarm(self, name: str, action: int) -> None:
        request = rpc.AlarmRequest(action=action, memberID=self._member(name).id, alarm=rpc.NOSPACE)
        self._ask(self.leader(), rpc.MaintenanceStub, "Alarm", request)

    def _awake(self) -> list[str]:
        return [name for name, seat in list(self.seats.items()) if seat.awake]

    def _ask(self, first: str, stub: Any, method: str, request: object, avoid: str = "") -> Any:
        """The answer of `first`, or else of any member."""
        failures = []
        for name in sorted(self._awake(), key=lambda name: name != first):
            try:
                if name != avoid:
                    return self._call(name, stub, method, request)
            except LabError as error:
                failures.append(error)
        raise failures[0] if failures else LabError("no etcd member is running")

    def _call(self, name: str, stub: Any, method: str, request: object) -> Any:
        if not (seat := self.seats.get(name)):
            raise LabError(f"etcd has no member named {name}")
        # A handshake for each call would cost more than all else that the lab does.
        key = (seat.url.removeprefix("https://"), seat.process.pid if seat.process else 0)
        channel = self._channels.get(key) or grpc.secure_channel(key[0], self._credentials, _CHANNEL_OPTIONS)
        try:
            reply = getattr(stub(channel), method)(request, timeout=CALL_S)
        except grpc.RpcError as error:
            self._channels.pop(key, None)  # and with it its reconnect backoff
            raise LabError(f"{method} on etcd member {name}: {error.details()}") from None
        self._channels[key] = channel
        return reply


class Writer:
    """A client that writes all the time, and remembers what etcd acknowledged."""

    def __init__(self, etcd: Etcd) -> None:
        self.acknowledged: list[str] = []
        self.failures = 0
        self._etcd, self._prefix = etcd, f"writer{next(_serial)}/"
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._write, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join()

    def lost(self) -> list[str]:
        """The acknowledged keys that etcd no longer has."""
        expected = list(self.acknowledged)
        (stored,) = wait_for("etcd serves reads", lambda: [self._etcd.under(self._prefix)])
        return [key for key in expected if stored.get(key) != key]

    def _write(self) -> None:
        while not self._stopping.wait(0.2):
            key = f"{self._prefix}{len(self.acknowledged) + self.failures}"
            try:
                self._etcd.put(key, key)
                self.acknowledged.append(key)
            except LabError:
                self.failures += 1
