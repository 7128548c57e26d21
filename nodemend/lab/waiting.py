"""Waiting for something to come true."""

import time
from collections.abc import Callable
from typing import TypeVar

from clusters.errors import ClusterError
from nodemend.lab.errors import LabError

T = TypeVar("T")

# What a server that is starting, stopped or electing a leader may cause.
PASSING = (ClusterError, LabError, OSError)


def wait_for(what: str, check: Callable[[], T | None], seconds: float = 30) -> T:
    """The first truthy result of `check`. A server that fails to answer counts as "not yet"."""
    deadline, pause = time.monotonic() + seconds, 0.02
    while True:
        try:
            if result := check():
                return result
            last = repr(result)
        except PASSING as error:
            last = str(error)
        if time.monotonic() >= deadline:
            raise LabError(f"waited {seconds:g} s in vain for: {what} (last result: {last})")
        time.sleep(pause := min(pause * 1.3, 0.3))
