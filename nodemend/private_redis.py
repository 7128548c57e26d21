"""A Redis for `nodemend run` alone, when none is named."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from nodemend.lab import binaries
from nodemend.lab.scope import Scope
from nodemend.lab.waiting import wait_for


@contextmanager
def running() -> Iterator[str]:
    """Its URL. It listens on a socket in a folder that only this user can enter, and ends with this process."""
    program = shutil.which("redis-server") or binaries.find("redis-server")
    with Scope() as scope:
        socket = scope.folder / "redis.sock"
        flags = [
            "--port",
            "0",
            "--unixsocket",
            str(socket),
            "--unixsocketperm",
            "700",
            "--appendonly",
            "yes",
            "--save",
            "",
        ]
        scope.spawn("redis", [program, *flags, "--dir", scope.folder])
        wait_for("the private Redis starts", socket.exists)
        yield f"redis+socket://{socket}"
