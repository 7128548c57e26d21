"""The watcher's only way to the outside. The service runs it on threads; the simulation, on a virtual clock.

Every callback is made on the watcher's own thread, so the watcher needs no locks.
"""

from collections.abc import Callable
from typing import Protocol, TypeVar

from clusters.connections import Connections
from clusters.errors import ClusterError
from clusters.feed import News
from clusters.target import Source
from machines.policy import ClusterRef
from workflows.store import Entry

T = TypeVar("T")


class Subscription(Protocol):
    def close(self) -> None: ...

    def nudge(self) -> None: ...


class Edge(Protocol):
    connections: Connections
    """For use inside jobs only."""

    def now(self) -> float:
        """Seconds since the epoch, on a clock that never steps."""

    def leading(self) -> bool:
        """Whether the Lease was renewed so recently that no other watcher can hold it."""

    def watch(
        self, source: Source, cluster: ClusterRef | None, namespace: str, deliver: Callable[[News], None]
    ) -> Subscription: ...

    def run(self, job: Callable[[], T], done: Callable[[T | ClusterError], None]) -> None: ...

    def send(self, task: str, *args: object) -> None:
        """Enqueue a Celery task. It may be lost."""

    def load(self, cluster: str, done: Callable[[dict[str, Entry]], None]) -> None:
        """A cluster's records; none if Redis does not answer."""

    def save(self, cluster: str, field: str, entry: Entry | None) -> None: ...

    def fault(self, where: str) -> None:
        """Report the exception being handled, which is a fault of our own."""
