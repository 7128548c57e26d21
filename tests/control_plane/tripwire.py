"""nodemend, wrapped from outside so that a test can stop it at an exact point and count what it does.

Run as a program, it is `nodemend`. A point is `MOMENT-STEP`, and the moments of a step are, in order:
`claimed` (nothing is read yet), `checked` (only the last confirmation is left), `before` and `after` its acting call.
"""

import os
import time
from pathlib import Path


class Tripwire:
    """The test's end. Each armed point stops one thread, once."""

    def __init__(self, lab, twice=False):
        self._lab, self._folder = lab, lab.scope.folder / "tripwire"
        self._folder.mkdir()
        (self._folder / "effects").touch()
        self._env = {"TRIPWIRE": str(self._folder), "TRIPWIRE_TWICE": "yes" if twice else ""}

    def service(self, command, args=()):
        return self._lab.service(command, args=args, env=self._env, program=[__file__])

    def arm(self, point):
        (self._folder / f"{point}.armed").touch()

    def reached(self, point, seconds=120):
        """Wait for it, and return the service that stands there."""
        from nodemend.lab import wait_for

        mark = wait_for(f"a worker is at {point}", lambda: next(self._folder.glob(f"{point}.*.held"), None), seconds)
        return next(service for service in self._lab.services if str(service.pid) == mark.name.split(".")[1])

    def release(self, point):
        for mark in self._folder.glob(f"{point}.*.held"):
            mark.unlink()

    def effects(self):
        """The steps whose acting call has returned, in order."""
        return (self._folder / "effects").read_text().split()


def _install(folder, twice):
    from clusters import capi, nodes
    from clusters.connections import Connections
    from clusters.etcd import Etcd
    from clusters.kube import Kube
    from clusters.remediators import Remediator
    from tasks.app import app
    from workflows.job import Job

    def pause(point):
        mark = folder / f"{point}.{os.getpid()}.held"
        try:
            (folder / f"{point}.armed").rename(mark)
        except FileNotFoundError:
            return
        while mark.exists():
            time.sleep(0.02)

    def acting(holder, method, step_of):
        original = getattr(holder, method)

        def wrapped(*args, **kwargs):
            if not (step := step_of(*args, **kwargs)):
                return original(*args, **kwargs)
            pause(f"before-{step}")
            result = original(*args, **kwargs)
            with (folder / "effects").open("a") as effects:
                effects.write(f"{step}\n")
            pause(f"after-{step}")
            return result

        setattr(holder, method, wrapped)

    def preceded(method, moment):
        original = getattr(Job, method)

        def wrapped(job):
            pause(f"{moment}-{job.step.name}")
            return original(job)

        setattr(Job, method, wrapped)

    acting(Etcd, "move_leadership", lambda *_, **__: "move_leadership")
    acting(Etcd, "remove", lambda *_, **__: "remove_member")
    acting(capi, "set_mark", lambda _, __, mark: "mark_control_plane" if mark else "unmark")
    acting(capi, "set_hook", lambda *_, present: "add_hook" if present else "release_hook")
    acting(Kube, "delete", lambda _, path, *__: "/machines/" in path and "delete_machine")
    acting(capi, "set_order", lambda _, __, order: order and "hand_over")
    acting(Remediator, "create", lambda *_: "create_remediator")
    acting(Connections, "call_webhook", lambda *_: "call_webhook")
    Connections.call_webhook = staticmethod(Connections.call_webhook)
    acting(nodes, "taint", lambda *_: "fence_node")
    preceded("__enter__", "claimed")
    preceded("confirm", "checked")
    if twice:
        send = app.send_task
        app.send_task = lambda *args, **kwargs: [send(*args, **kwargs) for _ in range(2)]


if __name__ == "__main__":
    from nodemend.cli import main

    _install(Path(os.environ["TRIPWIRE"]), bool(os.environ["TRIPWIRE_TWICE"]))
    main()
