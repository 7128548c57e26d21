"""Child processes that can be killed, stalled and restarted, and that never outlive their parent."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from nodemend.lab import reaper
from nodemend.lab.errors import LabError

Argv = Sequence[str | Path]

_reaper_lock = threading.Lock()
_reaper: subprocess.Popen[bytes] | None = None


def tell_reaper(line: str) -> None:
    global _reaper
    with _reaper_lock:
        _reaper = _reaper or subprocess.Popen(
            [sys.executable, "-I", "-S", reaper.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,  # out of reach of Ctrl-C
        )
        assert _reaper.stdin
        _reaper.stdin.write(os.fsencode(line) + b"\n")


class Process:
    """Starts at once, in a process group of its own. `env` is its whole environment; the default is ours."""

    def __init__(self, name: str, argv: Argv, log_path: Path, env: Mapping[str, str] | None = None) -> None:
        self.name, self.argv, self.log_path, self.env = name, list(argv), log_path, env
        self.stalled = False
        self._lock = threading.RLock()
        self._spawn()

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def returncode(self) -> int | None:
        with self._lock:
            if self._child.returncode is None and self._child.poll() is not None:
                self._signal_group(signal.SIGKILL)  # its children
                tell_reaper(f"-group {self.pid}")
                self.stalled = False
            return self._child.returncode

    @property
    def running(self) -> bool:
        return self.returncode is None

    def log(self) -> str:
        """Its standard output and error, over all restarts."""
        return self.log_path.read_text(errors="replace")

    def signal(self, number: int) -> None:
        with self._lock:
            if self.running:  # else its id may be someone else's by now
                self._signal_group(number)

    def wait(self, seconds: float = 30) -> int:
        """Its exit status, negative for a signal."""
        for _ in range(int(seconds * 200) + 1):
            if (status := self.returncode) is not None:
                return status
            time.sleep(0.005)
        raise LabError(f"{self.name} did not end within {seconds:g} s")

    def kill(self) -> None:
        self.signal(signal.SIGKILL)
        self.wait()

    def terminate(self, seconds: float = 30) -> int:
        """SIGTERM, then SIGKILL if that takes too long. Returns the exit status."""
        self.signal(signal.SIGTERM)
        self.resume()
        with contextlib.suppress(LabError):
            return self.wait(seconds)
        self.kill()
        return self.wait()

    def stall(self) -> None:
        self.signal(signal.SIGSTOP)
        self.stalled = self.running

    def resume(self) -> None:
        self.signal(signal.SIGCONT)
        self.stalled = False

    def start(self) -> None:
        """Undo a kill or a stall."""
        with self._lock:
            if self.running:
                self.resume()
            else:
                self._spawn()

    def restart(self) -> None:
        self.kill()
        self.start()

    def _spawn(self) -> None:
        with self.log_path.open("ab") as log:
            self._child = subprocess.Popen(
                self.argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=self.env, start_new_session=True
            )
        tell_reaper(f"+group {self.pid}")

    def _signal_group(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, number)
