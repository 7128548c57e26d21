"""A real Redis with its append-only file on."""

import socket

from nodemend.lab import binaries
from nodemend.lab.ports import LOOPBACK
from nodemend.lab.scope import Scope
from nodemend.lab.waiting import wait_for


class RedisServer:
    def __init__(self, scope: Scope) -> None:
        self.port = scope.port()
        self.url = f"redis://{LOOPBACK}:{self.port}/0"
        flags = ["--bind", LOOPBACK, "--port", str(self.port), "--appendonly", "yes", "--save", ""]
        self.process = scope.spawn("redis", [binaries.find("redis-server"), *flags, "--dir", scope.folder])
        self.start()

    def start(self) -> None:
        """Undo a kill or a stall, and wait until it serves."""
        self.process.start()
        self._command("PING")

    def flush(self) -> None:
        self._command("FLUSHALL")

    def _command(self, command: str) -> None:
        def accepted() -> bool:
            with socket.create_connection((LOOPBACK, self.port), 5) as connection:
                connection.sendall(f"{command}\r\n".encode())
                return connection.recv(256).startswith(b"+")

        wait_for(f"Redis accepts {command}", accepted)
