"""How a second terminal reaches `nodemend lab up`: one line of JSON each way, on a socket only the user can open."""

import fcntl
import json
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from nodemend.lab import binaries
from nodemend.lab.errors import LabError

ANSWER_S = 150  # healing an API server waits until it is ready


def _path() -> Path:
    return binaries.cache() / "up" / "socket"


@contextmanager
def listen() -> Iterator[socket.socket]:
    with ExitStack() as held:
        try:
            _path().parent.mkdir(0o700, parents=True, exist_ok=True)
            fcntl.flock(held.enter_context(_path().with_name("lock").open("w")), fcntl.LOCK_EX | fcntl.LOCK_NB)
            _path().unlink(missing_ok=True)
            listener = held.enter_context(socket.create_server(str(_path()), family=socket.AF_UNIX))
        except BlockingIOError:
            raise LabError("a lab is already up; end it with Ctrl-C in its terminal") from None
        except OSError as error:
            raise LabError(f"cannot listen on {_path()}: {error}; set XDG_CACHE_HOME to another folder") from None
        held.callback(_path().unlink, missing_ok=True)
        yield listener


def answer(listener: socket.socket, act: Callable[[str, str], str]) -> None:
    """Serve one request."""
    with listener.accept()[0] as client, suppress(OSError, ValueError):
        client.settimeout(5)
        verb, part = json.loads(client.makefile().readline())
        try:
            reply = {"done": act(verb, part)}
        except LabError as error:
            reply = {"error": str(error)}
        client.sendall(json.dumps(reply).encode() + b"\n")


def ask(verb: str, part: str) -> str:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(ANSWER_S)
        try:
            connection.connect(str(_path()))
            connection.sendall(json.dumps([verb, part]).encode() + b"\n")
            reply = json.loads(connection.makefile().readline())
        except (OSError, ValueError):
            raise LabError("no lab answers; start one with `nodemend lab up` in another terminal") from None
    if "error" in reply:
        raise LabError(reply["error"])
    return str(reply["done"])
