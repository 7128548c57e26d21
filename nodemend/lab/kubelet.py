"""The port-forward endpoint of a kubelet, after Kubernetes' pkg/cri/streaming/portforward/websocket.go.

The API server passes `pods/NAME/portforward?ports=P` on as `/portForward/NAMESPACE/NAME?port=P`. Each message starts
with its channel's number. The port at index i has data on channel 2i and errors on 2i+1, and both open with the port
in two bytes, little-endian.
"""

import logging
import socket
import ssl
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from urllib.parse import parse_qs, urlsplit

from websockets.exceptions import ConnectionClosed
from websockets.sync.server import ServerConnection, serve
from websockets.typing import Subprotocol

from nodemend.lab.pki import Authority
from nodemend.lab.ports import LOOPBACK
from nodemend.lab.scope import Scope

PROTOCOL = Subprotocol("v4.channel.k8s.io")

Route = Callable[[str, int], tuple[str, int] | None]
"""From a pod's name and a port to the address that listens there."""

_quiet = logging.Logger(__name__, logging.CRITICAL)  # connections break here on purpose


def serve_port_forward(scope: Scope, authority: Authority, route: Route) -> int:
    """Returns the port. As a kubelet does, it admits only clients of the cluster's authority."""
    port = scope.port()
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*authority.issue("kubelet", addresses=[LOOPBACK]).save(scope, f"kubelet-{port}"))
    tls.load_verify_locations(cadata=authority.pair.certificate)
    tls.verify_mode = ssl.CERT_REQUIRED
    server = serve(
        lambda client: _forward(client, route),
        LOOPBACK,
        port,
        ssl=tls,
        select_subprotocol=lambda _, offered: PROTOCOL if PROTOCOL in offered else None,  # none means the same
        compression=None,
        ping_interval=None,
        close_timeout=1,
        max_size=None,
        logger=_quiet,
    )
    threading.Thread(target=server.serve_forever, daemon=True).start()
    scope.callback(server.shutdown)
    return port


def _forward(client: ServerConnection, route: Route) -> None:
    assert client.request
    url = urlsplit(client.request.path)
    pod = url.path.rsplit("/", 1)[-1]
    ports = [int(port) for listed in parse_qs(url.query).get("port", []) for port in listed.split(",")]
    with ExitStack() as opened, suppress(ConnectionClosed, OSError):
        for channel in range(2 * len(ports)):
            client.send(bytes([channel]) + ports[channel // 2].to_bytes(2, "little"))
        streams: dict[int, socket.socket] = {}
        for index, port in enumerate(ports):
            try:
                if not (address := route(pod, port)):
                    raise ConnectionRefusedError("connection refused")
                streams[2 * index] = stream = opened.enter_context(socket.create_connection(address))
            except OSError as error:
                client.send(
                    bytes([2 * index + 1]) + f"error forwarding port {port} to pod {pod}, uid : {error}".encode()
                )
            else:
                stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                opened.callback(stream.shutdown, socket.SHUT_RDWR)
        live = set(streams)
        for channel, stream in streams.items():
            threading.Thread(target=_reply, args=[stream, client, channel, live], daemon=True).start()
        for message in client if streams else ():
            if isinstance(message, bytes) and message and message[0] in live:
                streams[message[0]].sendall(message[1:])


def _reply(stream: socket.socket, client: ServerConnection, channel: int, live: set[int]) -> None:
    with suppress(ConnectionClosed, OSError):
        while data := stream.recv(1 << 15):
            client.send(bytes([channel]) + data)
    live.discard(channel)
    if not live:
        client.close()
