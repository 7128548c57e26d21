"""A port-forward through the API server to a pod, offered as a Unix socket because gRPC takes no open one."""

import socket
import ssl
import tempfile
import threading
from contextlib import suppress
from selectors import EVENT_READ, DefaultSelector
from urllib.parse import urlsplit

import websocket

from clusters.kube import PODS, Kube

# Each frame starts with its channel. The first frame of each channel holds only the port number.
_DATA, _ERROR = b"\0", b"\1"


class Tunnel:
    def __init__(self, kube: Kube, namespace: str, pod: str, port: int, timeout: float) -> None:
        self.error = ""
        self._kube, self._timeout = kube, timeout
        self._url = f"{kube.host.replace('http', 'ws', 1)}{PODS.path(namespace, pod, 'portforward')}?ports={port}"
        self._folder = tempfile.TemporaryDirectory(prefix="nodemend-")
        self.path = f"{self._folder.name}/socket"
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(self.path)
        self._listener.listen()
        self._listener.settimeout(timeout)
        threading.Thread(target=self._serve, name=f"tunnel-{pod}", daemon=True).start()

    def close(self) -> None:
        self._listener.close()
        self._folder.cleanup()

    def _serve(self) -> None:
        """Carries one connection, until either side closes it."""
        with suppress(OSError), self._listener, self._listener.accept()[0] as near:
            far = websocket.WebSocket()
            try:
                self._connect(far)
                with DefaultSelector() as selector:
                    self._relay(near, far, selector)
            except (websocket.WebSocketException, OSError) as error:
                said = getattr(error, "resp_body", None)
                self.error = (said.decode(errors="replace") if said else str(error).split(" -+-+- ")[0])[:300]
            finally:
                far.shutdown()

    def _connect(self, far: websocket.WebSocket) -> None:
        name = self._kube.configuration.tls_server_name or urlsplit(self._url).hostname
        far.sock_opt.sslopt = {"context": self._kube.tls(), "server_hostname": name}
        far.connect(
            self._url,
            header=self._kube.headers(),
            subprotocols=["v4.channel.k8s.io"],
            timeout=self._timeout,
            redirect_limit=0,
            suppress_origin=True,
        )

    def _relay(self, near: socket.socket, far: websocket.WebSocket, selector: DefaultSelector) -> None:
        opened: set[bytes] = set()
        assert far.sock
        for end in (near, far.sock):
            selector.register(end, EVENT_READ)
        while True:
            buffered = isinstance(far.sock, ssl.SSLSocket) and far.sock.pending()
            ready = [far.sock] if buffered else [key.fileobj for key, _ in selector.select(60)]
            if not ready:
                return
            if near in ready:
                if not (data := near.recv(65536)):
                    return
                far.send_binary(_DATA + data)
            if far.sock in ready:
                opcode, frame = far.recv_data(control_frame=True)
                channel, payload = frame[:1], frame[1:]
                if opcode == websocket.ABNF.OPCODE_CLOSE:
                    return
                if opcode != websocket.ABNF.OPCODE_BINARY or not frame:
                    continue
                if channel not in opened:
                    opened.add(channel)
                    payload = payload[2:]
                if channel == _ERROR and payload:
                    raise OSError(payload.decode(errors="replace"))
                near.sendall(payload)
