"""What the lab does in the background, in the roles of controllers and kubelets."""

import threading
from collections.abc import Callable

from nodemend.lab.waiting import PASSING

RETRY_S = 0.25


class Chores:
    """One thread that calls each chore until it returns True. With no chore, it sleeps."""

    def __init__(self) -> None:
        self.errors: dict[str, str] = {}
        """Why each unfinished chore last failed, for when the lab seems stuck."""
        self._due: dict[str, Callable[[], bool]] = {}
        self._added = threading.Event()
        self._stopping = False
        self._thread = threading.Thread(target=self._work, name="lab chores", daemon=True)
        self._thread.start()

    def add(self, name: str, chore: Callable[[], bool]) -> None:
        self._due[name] = chore
        self._added.set()

    def stop(self) -> None:
        self._stopping = True
        self._added.set()

    def join(self) -> None:
        self._thread.join()

    def _work(self) -> None:
        while not self._stopping:
            self._added.wait(RETRY_S if self._due else None)
            self._added.clear()
            for name in list(self._due):
                chore = self._due.pop(name)  # first, so that an event during the call brings it back
                if not self._stopping and not self._attempt(name, chore):
                    self._due.setdefault(name, chore)

    def _attempt(self, name: str, chore: Callable[[], bool]) -> bool:
        try:
            done = chore()
        except PASSING as error:
            self.errors[name] = str(error)
            return False
        self.errors.pop(name, None)
        return done
