"""etcd over gRPC with mutual TLS: measure every member, move leadership, remove a member."""

import socket
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, as_completed, wait
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

import grpc
from aetcd import rpc

from clusters.credentials import Credentials
from clusters.errors import ApiError, ClusterError, Unreachable
from clusters.etcd_peers import PeerMetrics
from clusters.kube import PODS, Kube
from clusters.objects import dig, labels
from clusters.tunnel import Tunnel
from machines.policy import EtcdAccess
from machines.quorum import Health, Member, Survey

PROBE_S = 2.0
CHANGE_S = 4.0
_SLOW_S = 0.5
_NAMESPACE, _CLIENT_PORT = "kube-system", 2379
_POD_SERVER_NAME = "localhost"  # kubeadm puts it in every certificate
_OPENSHIFT_NAMESPACE = "openshift-etcd"
_USE_DIRECT = "set etcd.access to Direct, with etcd.endpoints and a client certificate in etcd.secretName"
# etcd refuses with these before it proposes the change. They share their codes with network errors.
_REFUSALS = (
    "unhealthy cluster",
    "not enough started members",
    "not leader",
    "bad leader transferee",
    "permission denied",
    "user name is empty",
)


@dataclass
class _Reply:
    route: str
    health: Health = "unknown"
    detail: str = ""
    member: int = 0
    cluster: int = 0
    leader: int = 0
    members: list[Any] = field(default_factory=list)
    linearizable: bool = False

    @property
    def ids(self) -> set[int]:
        return {member.ID for member in self.members}


class Etcd:
    """A route is a client URL, or with PortForward the name of a pod."""

    def __init__(self, kube: Kube, access: EtcdAccess, load_credentials: Callable[[], Credentials]) -> None:
        self._kube, self._access, self._load_credentials = kube, access, load_credentials
        self._channels: dict[str, grpc.Channel] = {}
        self._tunnels: dict[str, Tunnel] = {}
        self._open = ExitStack()

    def close(self) -> None:
        self._open.close()

    def survey(self, *, external: bool) -> Survey:
        """`external`: the control plane says that it runs no etcd. Nothing is remembered from one call to the next."""
        try:
            pods = self._kube.items(PODS.path(_NAMESPACE), {"labelSelector": "tier=control-plane"})
            unready = tuple(sorted({dig(pod, "spec", "nodeName") or "" for pod in pods if not _ready(pod)}))
            etcd_pods = [pod["metadata"]["name"] for pod in pods if labels(pod).get("component") == "etcd"]
            if external or self._access.access == "External":
                return Survey(external=True, error=self._not_external(etcd_pods), unready_nodes=unready)
            return Survey(*self._measure(self._access.endpoints or etcd_pods), unready_nodes=unready)
        except ClusterError as error:
            return Survey(error=str(error))

    def move_leadership(self, leader: Member, to: Member) -> None:
        request = rpc.MoveLeaderRequest(targetID=int(to.id, 16))
        self._change(rpc.MaintenanceStub(self._channel(leader.route)).MoveLeader, request)

    def remove(self, member: Member, via: Member) -> None:
        request = rpc.MemberRemoveRequest(ID=int(member.id, 16))
        self._change(rpc.ClusterStub(self._channel(via.route)).MemberRemove, request)

    def _change(self, call: Callable[..., object], request: object) -> None:
        try:
            call(request, timeout=CHANGE_S)
        except grpc.RpcError as error:
            said = error.details() or ""
            if "member not found" not in said:
                refused = any(refusal in said for refusal in _REFUSALS)
                raise (ClusterError if refused else Unreachable)(f"etcd said: {said}") from None

    def _not_external(self, etcd_pods: list[str]) -> str:
        """The pod that shows that etcd runs in the cluster after all, and what to do about it."""
        if etcd_pods:
            pod, remedy = f"{_NAMESPACE}/{etcd_pods[0]}", "set etcd.access to PortForward or Direct"
        elif openshift_pods := self._openshift_pods():
            pod, remedy = f"{_OPENSHIFT_NAMESPACE}/{openshift_pods[0]}", _USE_DIRECT
        else:
            return ""
        if self._access.access != "External":
            remedy = "the control plane's spec says so, and must be corrected"
        return f"etcd is said to be external, but pod {pod} runs it; {remedy}"

    def _openshift_pods(self) -> list[str]:
        try:
            pods = self._kube.items(PODS.path(_OPENSHIFT_NAMESPACE), {"labelSelector": "k8s-app=etcd"})
        except ApiError as error:
            if error.code in (403, 404):  # on other distributions, rights in kube-system are enough
                return []
            raise
        return [pod["metadata"]["name"] for pod in pods]

    def _measure(self, seeds: list[str]) -> tuple[tuple[Member, ...], str]:
        if not seeds:
            raise ClusterError(f"{_NAMESPACE} has no etcd pods to forward a port to; {_USE_DIRECT}")
        began = time.monotonic()
        with PeerMetrics(self._dial, self._credentials, PROBE_S) as metrics:
            replies = self._ask(seeds, metrics)
            witness = self._witness(replies)
            if self._access.access == "Direct":
                answered = {reply.member for reply in replies.values()}
                urls = {url for m in witness.members if m.ID not in answered for url in m.clientURLs[:1]}
                replies |= self._ask(urls - replies.keys(), metrics)
            found = {f"{m.ID:x}": _reply_of(m, replies) for m in witness.members if m.name}
            silent = any(reply.health == "unknown" for reply in found.values())
            lost = metrics.lost_by({id: r.route for id, r in found.items() if r.member}) if silent else {}
        if time.monotonic() - began > _SLOW_S:  # the good answers have aged while we waited for the silent
            replies |= self._ask(route for route, reply in replies.items() if reply.linearizable)
        witness = self._witness(replies)
        for reply in replies.values():
            if reply.member not in witness.ids and len(reply.ids - witness.ids) > 1:  # a removed one differs by itself
                raise ClusterError("the members disagree on who belongs to etcd")
            # One that lost its data and founded the cluster anew has the same ids, and a quorum of its own.
            if reply.linearizable and reply.ids != witness.ids:
                reply.health, reply.detail = "unhealthy", "it lists other members than its peers do"
        members = [_described(listed, _reply_of(listed, replies)) for listed in witness.members]
        members = [_as_peers_see_it(member, members, lost) for member in members]
        return tuple(sorted(members, key=lambda m: m.name)), f"{witness.leader:x}"

    def _witness(self, replies: dict[str, _Reply]) -> _Reply:
        """The reply whose member list we believe. One that has just passed a linearizable read is up to date."""
        if len({reply.cluster for reply in replies.values() if reply.member}) > 1:
            raise ClusterError("the endpoints belong to more than one etcd cluster")
        best = max(replies.values(), key=lambda reply: (bool(reply.members), reply.linearizable, len(reply.members)))
        if not best.members:
            raise ClusterError(
                f"no member answers with the credentials of Secret {self._credentials.secret}, "
                f"or none has had quorum since it started: {best.route}: {best.detail}"
            )
        return best

    def _ask(self, routes: Iterable[str], metrics: PeerMetrics | None = None) -> dict[str, _Reply]:
        channels = {route: self._channel(route) for route in routes}
        with ThreadPoolExecutor(len(channels) or 1) as pool:
            probes = {route: pool.submit(self._probe, route, channel) for route, channel in channels.items()}
            # A page needs a connection of its own, which takes about 7 round trips. They pass while the probes run.
            if metrics and _one_is_silent(probes.values()):
                metrics.request(route for route, probe in probes.items() if not probe.done() or probe.result().member)
        return {route: probe.result() for route, probe in probes.items()}

    def _probe(self, route: str, channel: grpc.Channel) -> _Reply:
        reply, deadline = _Reply(route), time.monotonic() + PROBE_S
        maintenance, cluster = rpc.MaintenanceStub(channel), rpc.ClusterStub(channel)

        def ask(call: Any, request: object) -> Any:
            return call.future(request, timeout=max(deadline - time.monotonic(), 0.01))

        def introduce() -> tuple[Any, Any]:
            return ask(maintenance.Status, rpc.StatusRequest()), ask(cluster.MemberList, rpc.MemberListRequest())

        # Status and MemberList answer without quorum too, and so name the members of a cluster that has lost it.
        status, listed = introduce()
        read = ask(rpc.KVStub(channel).Range, rpc.RangeRequest(key=b"health", count_only=True))
        raised = ask(maintenance.Alarm, rpc.AlarmRequest(action=rpc.AlarmRequest.GET))  # this goes through the raft log
        try:
            header, reply.leader = status.result().header, status.result().leader
            reply.member, reply.cluster, reply.health = header.member_id, header.cluster_id, "unhealthy"
            reply.members = list(listed.result().members)
            read.result()
            status, listed = introduce()  # only what it says after that read is up to date
            reply.leader, reply.members = status.result().leader, list(listed.result().members)
            reply.linearizable = True
            alarms = raised.result().alarms
        except grpc.RpcError as error:
            tunnel = self._tunnels.get(route)
            reply.detail = (tunnel and tunnel.error) or _brief(error.details() or error.code().name)
            if not reply.member and not tunnel and "refused" in reply.detail.lower():
                reply.health = "down"
            return reply
        # An alarm that names no member, as most for corruption do, may be about any of them.
        own = [_ALARMS.get(a.alarm, "unknown") for a in alarms if a.memberID not in reply.ids - {reply.member}]
        reply.health, reply.detail = ("unhealthy", f"alarm {', '.join(own)}") if own else ("healthy", "")
        return reply

    @cached_property
    def _credentials(self) -> Credentials:
        return self._load_credentials()

    def _channel(self, route: str) -> grpc.Channel:
        if route not in self._channels:
            own = self._credentials
            # A shared pool would hand us another task's connection, and its backoff.
            options: list[tuple[str, Any]] = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
            address = urlsplit(route).netloc
            if self._access.access == "PortForward":
                self._tunnels[route] = tunnel = Tunnel(self._kube, _NAMESPACE, route, _CLIENT_PORT, PROBE_S)
                self._open.callback(tunnel.close)
                address = f"unix:{tunnel.path}"
                options.append(("grpc.ssl_target_name_override", _POD_SERVER_NAME))
            tls = grpc.ssl_channel_credentials(own.ca, own.key, own.certificate)
            self._channels[route] = self._open.enter_context(grpc.secure_channel(address, tls, options))
        return self._channels[route]

    @contextmanager
    def _dial(self, route: str) -> Iterator[tuple[socket.socket, str]]:
        if self._access.access == "PortForward":
            tunnel = Tunnel(self._kube, _NAMESPACE, route, _CLIENT_PORT, PROBE_S)
            with closing(tunnel), socket.socket(socket.AF_UNIX) as near:
                near.connect(tunnel.path)
                yield near, _POD_SERVER_NAME
        else:
            url = urlsplit(route)
            if not url.hostname:
                raise ValueError(f"{route} names no host")
            with socket.create_connection((url.hostname, url.port or 443), PROBE_S) as near:
                yield near, url.hostname


_ALARMS = {1: "NOSPACE", 2: "CORRUPT"}


def _one_is_silent(probes: Collection[Future[_Reply]]) -> bool:
    """Returns as soon as a probe has found no way to its member, or lags behind the first."""
    wait(probes, return_when=FIRST_COMPLETED)
    try:
        return any(probe.result().health == "unknown" for probe in as_completed(probes, _SLOW_S))
    except TimeoutError:
        return True


def _reply_of(listed: Any, replies: dict[str, _Reply]) -> _Reply:
    by_id = {reply.member: reply for reply in replies.values()}
    routes = (*listed.clientURLs, f"etcd-{listed.name}")
    silent = next((replies[r] for r in routes if r in replies and not replies[r].member), None)
    return by_id.get(listed.ID) or silent or _Reply("", detail="there is no way to it")


def _described(listed: Any, reply: _Reply) -> Member:
    peers = tuple(listed.peerURLs)
    return Member(f"{listed.ID:x}", listed.name, peers, listed.isLearner, reply.health, reply.detail, reply.route)


def _as_peers_see_it(member: Member, members: list[Member], lost: dict[str, set[str]]) -> Member:
    """A silent member is down if every member that answers has lost it. One that has yet to start has not died."""
    peers = [peer for peer in members if peer.reachable]
    if member.health != "unknown" or not member.name or not peers:
        return member
    if not all(member.id in lost.get(peer.id, ()) for peer in peers):
        return member
    names = ", ".join(sorted(peer.label for peer in peers))
    return replace(member, health="down", detail=f"it has no connection to its peers {names}; {member.detail}")


def _ready(pod: dict[str, Any]) -> bool:
    return any(c.get("type") == "Ready" and c.get("status") == "True" for c in dig(pod, "status", "conditions") or ())


def _brief(said: str) -> str:
    return said.rpartition("last error: ")[2][:300]
