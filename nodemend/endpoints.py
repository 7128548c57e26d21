"""/healthz, /readyz and /metrics."""

import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Protocol

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from clusters.errors import ClusterError


class Part(Protocol):
    """Each answer is a cause, or empty if all is well."""

    def stalled(self) -> str: ...

    def unready(self) -> str: ...


def address(listen: str) -> tuple[str, int]:
    host, _, port = listen.rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise ClusterError(f"--listen must be HOST:PORT, such as 127.0.0.1:8080, not {listen!r}")
    return host.strip("[]") or "127.0.0.1", int(port)


@contextmanager
def serving(listen: str, parts: Sequence[Part]) -> Iterator[None]:
    host, port = address(listen)

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            status, body = _answer(self.path.partition("?")[0], parts)
            self.send_response(status)
            self.send_header("Content-Type", CONTENT_TYPE_PLAIN_0_0_4)
            with suppress(OSError):  # the caller has given up
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, *_: Any) -> None:
            """Kubernetes asks every few seconds."""

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    try:
        server = Server((host, port), Handler)
    except OSError as error:
        raise ClusterError(f"cannot listen on {listen}: {error.strerror}; name another address with --listen") from None
    threading.Thread(target=server.serve_forever, args=(3600,), name="endpoints", daemon=True).start()
    with server:
        yield


def _answer(path: str, parts: Sequence[Part]) -> tuple[int, bytes]:
    if path == "/metrics":
        return 200, generate_latest()
    if path == "/healthz":
        causes = [part.stalled() for part in parts]
    elif path == "/readyz":
        causes = [part.unready() for part in parts] or ["it is starting"]
    else:
        return 404, b"there is /healthz, /readyz and /metrics\n"
    return (503, f"{'; '.join(filter(None, causes))}\n".encode()) if any(causes) else (200, b"ok\n")
