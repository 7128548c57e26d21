import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from nodemend.lab import LabError, binaries, download, wait_for
from nodemend.lab.scope import Scope

PARENT = """
import threading, time
from nodemend.lab.scope import Scope
scope, started = Scope(), []
thread = threading.Thread(target=lambda: started.append(scope.spawn("child", ["sleep", "60"])))
thread.start()
thread.join()
started[0].stall()
print(started[0].pid, scope.folder, flush=True)
time.sleep(60)
"""


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


def test_a_child_outlives_its_thread_but_not_a_killed_parent():
    with subprocess.Popen([sys.executable, "-c", PARENT], stdout=subprocess.PIPE, text=True) as parent:
        pid, folder = parent.stdout.readline().split()
        outlived_its_thread = alive(pid)
        parent.kill()
    assert outlived_its_thread
    wait_for("nothing is left", lambda: not alive(pid) and not Path(folder).exists())


def test_a_stalled_process_can_be_terminated_and_started_again():
    with Scope() as scope:
        process = scope.spawn("sleeper", ["sleep", "60"])
        process.stall()
        assert process.terminate() == -15
        process.restart()
        assert process.running
    assert not process.running


def test_an_interrupted_fetch_is_redone_once_by_racing_callers(tmp_path, monkeypatch):
    attempts = []

    def install(channel, spec, prefix, downloads):
        attempts.append(spec)
        (prefix / "bin").mkdir(parents=True)
        (prefix / "bin/etcd").touch()
        if len(attempts) == 1:
            raise ConnectionError("connection reset")

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(download, "install", install)
    with pytest.raises(LabError, match="cannot fetch etcd from conda-forge: connection reset"):
        binaries.find("etcd")
    with ThreadPoolExecutor() as pool:
        assert len(set(pool.map(binaries.find, ["etcd"] * 4))) == 1
    assert len(attempts) == 2


def test_the_commands_import_nothing_heavy():
    check = "import sys, nodemend.lab.commands; assert not {'grpc', 'rattler', 'pydantic'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
