"""TCP ports that stay ours while their server is down, however many labs run side by side."""

import random
import socket
from contextlib import ExitStack
from pathlib import Path

from nodemend.lab.errors import LabError

LOOPBACK = "127.0.0.1"
_EPHEMERAL = Path("/proc/sys/net/ipv4/ip_local_port_range")
_CHOICES = range(12000, 32768)
_random = random.SystemRandom()  # tests may seed the shared generator alike in every process


def claim(until: ExitStack) -> int:
    """A free port that the kernel gives to no client.

    The claim is a UDP socket of the same number: other labs see it, it leaves the TCP port free, and it ends with us.
    """
    low, high = map(int, _EPHEMERAL.read_text().split()) if _EPHEMERAL.exists() else (0, 0)
    # The sort is stable, so ephemeral ports come last, for a machine that has no others.
    for port in sorted(_random.sample(_CHOICES, 200), key=lambda port: low <= port <= high):
        marker = socket.socket(type=socket.SOCK_DGRAM)
        try:
            marker.bind((LOOPBACK, port))
            with socket.socket() as trial:
                trial.bind((LOOPBACK, port))
        except OSError:
            marker.close()
        else:
            until.enter_context(marker)
            return port
    raise LabError(f"found no free port from {_CHOICES[0]} to {_CHOICES[-1]} on {LOOPBACK}")
