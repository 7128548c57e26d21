"""/healthz and /readyz on a service that has stalled."""

import subprocess
import sys

from nodemend.lab import wait_for
from nodemend.lab.scope import environment
from tests.deploy.chart import ROOT, fetch

# The service with less patience, and a watcher that hangs while a file exists.
PROGRAM = """
import os, time
from nodemend import cli
from tasks import worker
from workflows import runtime, watcher

runtime._STALLED_S = worker._STALLED_S = 6
settle = watcher.Watcher.settle

def hanging(self):
    while os.path.exists(os.environ["HANG"]):
        time.sleep(0.1)
    return settle(self)

watcher.Watcher.settle = hanging
cli.main()
"""


def test_a_hung_watcher_and_a_worker_that_takes_no_tasks_fail_both_probes(lab):
    hang = lab.scope.folder / "hang"
    service = lab.service("run", program=["-c", PROGRAM], env={"HANG": str(hang)})

    def both(status, words):
        for path in ("/healthz", "/readyz"):
            wait_for(
                f"{path} says {words}",
                lambda path=path: (answer := fetch(service.url + path))[0] == status and words in answer[1],
                120,
            )

    both(200, "ok")
    hang.touch()
    both(503, "the watcher has not run for")
    hang.unlink()
    both(200, "ok")

    stop = ["-m", "celery", "-A", "tasks.app", "control", "--timeout", "3", "cancel_consumer", "nodemend.probes"]
    subprocess.run([sys.executable, *stop], env=environment({"NODEMEND_REDIS": lab.redis.url}), cwd=ROOT, timeout=120)
    both(503, "the worker takes no tasks")
    assert fetch(f"{service.url}/other")[0] == 404
