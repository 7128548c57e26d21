"""A private folder, with the ports, processes and relays that end together with it."""

import os
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TypeVar

from nodemend.lab import ports
from nodemend.lab.processes import Argv, Process, tell_reaper
from nodemend.lab.relay import Relay

P = TypeVar("P", bound=Process)


class Scope(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self.folder = Path(tempfile.mkdtemp(prefix="nodemend-lab-"))
        tell_reaper(f"+folder {self.folder}")
        self.callback(tell_reaper, f"-folder {self.folder}")
        self.callback(shutil.rmtree, self.folder, ignore_errors=True)

    def port(self) -> int:
        return ports.claim(self)

    def write(self, name: str, text: str) -> Path:
        path = self.folder / name
        path.touch(0o600)
        path.write_text(text)
        return path

    def spawn(self, name: str, argv: Argv, env: Mapping[str, str] | None = None) -> Process:
        return self.adopt(Process(name, argv, self.folder / f"{name}.log", environment(env)))

    def adopt(self, process: P) -> P:
        self.callback(process.kill)
        return process

    def relay(self, to: int, address: str = ports.LOOPBACK) -> Relay:
        relay = Relay(self.port(), to, address)
        self.callback(relay.cut)
        return relay


def environment(extra: Mapping[str, str] | None) -> dict[str, str]:
    """Ours, without the settings that the user keeps for real servers."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("NODEMEND_", "ETCD_"))}
    # The servers are written in Go, and with less garbage collection they start and answer much sooner.
    return {"GOGC": "300"} | inherited | dict(extra or {})
