"""How a command ends."""

from enum import IntEnum


class Exit(IntEnum):
    ERROR = 1
    USAGE = 2
    REFUSED = 3
    UNREPAIRED = 4
    TIMEOUT = 5


class Stop(Exception):
    """Ends the command with one line on stderr."""

    def __init__(self, message: str, status: Exit = Exit.ERROR) -> None:
        super().__init__(message)
        self.status = status
