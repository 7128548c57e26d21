"""A network path that can fail."""

import socket
import threading
from contextlib import suppress

from nodemend.lab.ports import LOOPBACK


class Relay:
    """Carries TCP from `address:port` to a loopback port."""

    def __init__(self, port: int, to: int, address: str = LOOPBACK) -> None:
        self.address, self.port, self._to = address, port, to
        self._hung = False
        self._lock = threading.Lock()
        self._listener: socket.socket | None = None
        self._accepting: threading.Thread | None = None
        self._ends: set[socket.socket] = set()
        self.restore()

    def hang(self) -> None:
        """Connections open and stay open, but carry nothing."""
        self._hung = True

    def cut(self) -> None:
        """Connections are closed, and new ones refused."""
        with self._lock:
            if self._listener and self._accepting:
                _shut(self._listener)
                self._accepting.join()
                self._listener.close()
                self._listener = None
            _shut(*self._ends.copy())

    def restore(self) -> None:
        """End the outage. Connections that hung have lost bytes, so they are closed."""
        with self._lock:
            if self._hung:
                spoilt, self._hung = self._ends.copy(), False
                _shut(*spoilt)
            if not self._listener:
                self._listener = socket.create_server((self.address, self.port))
                self._accepting = threading.Thread(target=self._accept, args=[self._listener], daemon=True)
                self._accepting.start()

    def _accept(self, listener: socket.socket) -> None:
        with suppress(OSError):
            while True:
                client = listener.accept()[0]
                self._ends.add(client)
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with client, suppress(OSError), socket.create_connection((LOOPBACK, self._to)) as server:
            replies = threading.Thread(target=self._carry, args=[server, client], daemon=True)
            replies.start()
            self._carry(client, server)
            _shut(server)
            replies.join()
        self._ends.discard(client)

    def _carry(self, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                if not self._hung:
                    sink.sendall(data)
        if not self._hung:  # a dead path carries no goodbye either
            _shut(sink)


def _shut(*ends: socket.socket) -> None:
    """Unlike close, this wakes a thread that waits on the socket."""
    for end in ends:
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
