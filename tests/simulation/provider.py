"""Whoever restarts and replaces hosts: the receiver of our webhook, and a remediator."""

from typing import NamedTuple

from tests.simulation.hosts import Host

_PROVISION_S = 1.0


class Call(NamedTuple):
    host: Host
    effect: str
    began: float
    done_at: float
    """Until then the answer is 409."""
    reply: dict
    answered: list
    """Each time at which the reply left the provider."""


def _line(host):
    """The host, and those that it replaces."""
    return [host, *_line(host.predecessor)] if host else []


class Provider:
    def __init__(self, world):
        self._world, self._clock, self._story = world, world.clock, world.story
        self._acts, self._fences = self._story.provider in ("works", "fences"), self._story.provider == "fences"
        world.store.observers["reboots"].append(self._remediator_changed)

    def webhook(self, key, host, effect):
        """The reply, or None while the work goes on."""
        calls, now, delay = self._world.calls, self._clock.now, self._story.provider_delay
        if key not in calls:
            reply = {"failed": self._story.provider == "fails", "poweredOff": self._fences}
            calls[key] = Call(host, effect, now, now + delay, reply, [])
            if self._acts and not host.retired and effect == "Replace":
                self.replace(host, in_place=not self._story.group, lingers=(7 + delay) * self._fences)
            elif self._acts and not host.retired:  # one that says poweredOff keeps the power off until it has
                self._restart(host, self._story.boot + delay * self._fences)
        if now < calls[key].done_at:
            return None
        calls[key].answered.append(now)
        host.powered_off = self._fences
        return calls[key].reply

    def _remediator_changed(self, old, new):
        if not old and (host := self._world.hosts.get(name := new["metadata"]["name"])):
            if self._acts:
                self._restart(host, self._story.boot)
            if self._story.provider != "idles":
                said = {"status": {"conditions": [{"type": "Succeeded", "status": str(self._acts)}]}}
                self._clock.after(1, self._world.store.edit, "reboots", name, said)

    def _restart(self, host, takes):
        world = self._world

        def boot():
            host.ailments, host.boots = [], host.boots + 1
            self._clock.say(f"{host.name} has restarted")
            world.reconcile()

        host.ailments.append("die")
        world.count_votes()
        world.nudge()
        if self._story.registers_anew:
            self._clock.after(takes - 0.5, lambda: host.retired or world.unregister(host))
        self._clock.after(takes, boot)

    def replace(self, host, *, in_place, lingers=0):
        """`in_place`: the new host has the old one's providerID. One from an autoscaling group has its own."""
        world = self._world

        def provision():
            # In a group, nothing tells which of several new hosts replaces this one.
            clear = in_place or all(other in _line(host) for other in world.everyone if other.born or other.retired)
            heir = world.add_host(provider_id=host.provider_id * in_place)
            # If the provider only ever reports failure, this is a person's work and no repair's replacement.
            if clear and self._story.provider != "fails":
                heir.predecessor = host

        host.retired = True
        world.count_votes()
        world.nudge()
        self._clock.after(_PROVISION_S, provision)
        # A cloud controller deletes the Node in the end.
        self._clock.after(
            self._story.lingers + lingers, lambda: world.hosts.get(host.name) is host and world.destroy(host)
        )
