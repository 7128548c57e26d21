"""`nodemend demo`: faults in the lab, the real service's own account of them, and a check of what really happened."""

import json
import signal
import time
from collections.abc import Callable
from typing import TypeVar

from rich.console import Console
from rich.text import Text

from clusters.kube import POLICIES
from machines.policy import HEALTH, HOLD
from nodemend.lab import Lab, LabError, wait_for
from nodemend.text import plain

T = TypeVar("T")

TIMEOUT_S, GRACE_S = 4, 5
_PATIENCE_S = 60
# Each of these is said better by the line next to it.
_UNSAID = ("MachineRemediating", "MachineDeleted")


class Demo:
    def __init__(self, lab: Lab, console: Console) -> None:
        self._lab, self._console, self._lines_told = lab, console, 0
        self.cluster = cluster = lab.cluster("demo")
        self.control_plane, self.workers = cluster.add_control_plane(3), cluster.add_workers(6)
        rules = [{"type": "Ready", "status": status, "timeout": f"{TIMEOUT_S}s"} for status in ("False", "Unknown")]
        for name, pool in ("workers", "workers"), ("control-plane", "cp"):
            cluster.policy(
                name,
                pool,
                checks={"unhealthyNodeConditions": rules},
                freeze={"unfrozenGracePeriod": f"{GRACE_S}s"},
                remediation={"mode": "Automatic"},
            )
        self._service = lab.service("run", args=["--log-format", "json"])
        self._began = time.monotonic()
        self.until("every machine passes", lambda: all(self.verdict(name) == "True" for name in cluster.machines()))

    def worker_dies(self) -> None:
        victim = self.workers[0]
        self.scene(f"1. The worker {victim} dies")
        self.cluster.break_machine(victim)
        self.proven(f"{victim} is gone, and {self.repaired(victim)} has taken its place")

    def leader_fails(self) -> None:
        etcd = self.cluster.etcd
        victim, writer = etcd.leader(), etcd.writer()
        self.scene(f"2. The machine of the etcd leader, {victim}, fails")
        self.cluster.break_machine(victim, "False")
        successor = self.repaired(victim)
        writer.stop()
        members = etcd.members()
        steps = [step["name"] for repair in self.cluster.remediations() for step in repair["status"]["steps"]]
        expect("move_leadership" in steps, "leadership was moved")
        expect(victim not in members and successor in members, "the member was replaced")
        expect(bool(writer.acknowledged) and not writer.lost(), "no write was lost")
        self.proven(f"etcd has {len(members)} members again, and all {len(writer.acknowledged)} writes made meanwhile")

    def quorum_is_at_stake(self) -> None:
        etcd = self.cluster.etcd
        silent, victim = sorted(set(etcd.members()) - {etcd.leader()})
        self.scene(f"3. The etcd member on {silent} dies unnoticed, then {victim} fails")
        etcd.kill(silent)
        self.cluster.break_machine(victim, "False")
        self.until("the repair is refused", lambda: self.cluster.condition(victim, HOLD).get("reason") == "EtcdQuorum")
        self.pause(1)
        expect(victim not in self.cluster.deleted and victim in etcd.members(), f"{victim} was left alone")
        self.proven(f"{victim} and its member are untouched, and etcd still has quorum")
        self.cluster.heal(victim)
        self.until(f"{victim} recovers", lambda: self.verdict(victim) == "True")
        etcd.restart(silent)

    def api_server_goes_away(self) -> None:
        stale, dead = self.workers[1:3]
        self.scene(f"4. {stale} and {dead} fall silent, then the API server goes away for longer than their timeout")
        for name in (stale, dead):
            self.cluster.break_machine(name)
        self.until("both are Unknown", lambda: self.verdict(stale) == self.verdict(dead) == "Unknown")
        self.cluster.link.cut()
        self.until("the policy freezes", self.frozen)
        self.pause(TIMEOUT_S)
        self.cluster.link.restore()
        back = time.monotonic()
        self.pause(2)
        self.cluster.heal(stale)
        self.until(f"{dead} is deleted", lambda: dead in self.cluster.deleted)
        waited = time.monotonic() - back
        self.repaired(dead)
        expect(waited >= GRACE_S and stale not in self.cluster.deleted, "the grace was kept")
        self.proven(f"{stale} reported in time and was kept; {dead} was replaced {waited:.0f} s after the outage")

    def verdict(self, name: str) -> object:
        return self.cluster.condition(name, HEALTH).get("status")

    def frozen(self) -> bool:
        status = self._lab.management.kube.get(POLICIES.path(self.cluster.namespace, "workers"))["status"]
        return any((c["type"], c["status"]) == ("Frozen", "True") for c in status["conditions"])

    def repaired(self, victim: str) -> str:
        """Wait for the machine's repair to succeed, and return the name of its replacement."""

        def succeeded() -> bool:
            own = (r for r in self.cluster.remediations() if r["spec"]["machine"]["name"] == victim)
            return any(repair.get("status", {}).get("phase") == "Succeeded" for repair in own)

        self.until(f"the repair of {victim} succeeds", succeeded)
        self.pause(0.2)
        expect(self.cluster.machine(victim) is None, f"{victim} is gone")
        return self.cluster.replacements[victim]

    def until(self, what: str, check: Callable[[], T]) -> T:
        def narrated() -> T:
            self._narrate()
            return check()

        return wait_for(what, narrated, _PATIENCE_S)

    def pause(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        self.until("a pause ends", lambda: time.monotonic() >= end)

    def scene(self, title: str) -> None:
        self.pause(0.2)
        self._began = time.monotonic()
        self._console.print(Text(f"\n{title}", "bold"))

    def proven(self, outcome: str) -> None:
        self._console.print(Text(f"   checked: {outcome}", "green"))

    def _narrate(self) -> None:
        *lines, _ = self._service.log().split("\n")
        for line in lines[self._lines_told :]:
            entry = json.loads(line) if line.startswith("{") else {"event": line, "reason": ""}
            if entry.get("reason") not in (None, *_UNSAID):
                said = plain(entry["event"].split(" since 2")[0])
                about = f"policy {entry['name']}: " if entry["reason"] in ("Frozen", "Thawed") else ""
                self._console.print(Text.assemble((f"{time.monotonic() - self._began:7.1f}s ", "dim"), about, said))
        self._lines_told = len(lines)


def expect(fact: bool, what: str) -> None:
    if not fact:
        raise LabError(f"the demo expected that {what}, and it is not so")


def play() -> None:
    """Raises LabError if anything that it is meant to show does not happen."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    console = Console(highlight=False, soft_wrap=True)
    console.print("Starting two API servers, a three-member etcd, Redis and nodemend, all on loopback.")
    with Lab() as lab:
        demo = Demo(lab, console)
        console.print(f"A Node may be bad for {TIMEOUT_S} s, and has {GRACE_S} s to report after an outage.")
        demo.worker_dies()
        demo.leader_fails()
        demo.quorum_is_at_stake()
        demo.api_server_goes_away()
    console.print(Text("\nAll four happened as described.", "bold green"))
