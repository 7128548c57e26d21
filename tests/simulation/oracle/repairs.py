"""The oracle's own record of each repair, and the chains of retries that they form."""

from dataclasses import dataclass, field
from typing import NamedTuple

from tests.simulation.oracle.sight import Window
from tests.simulation.world import Host

FINISHED = ("Succeeded", "Failed", "Cancelled")
REPLACING = ("delete_machine", "hand_over", "remove_member", "Replace")
_COUNTED_STEPS = (
    "remove_member", "mark_control_plane", "delete_machine", "hand_over", "create_remediator", "call_webhook"
)  # fmt: skip


def phase(raw):
    return raw.get("status", {}).get("phase") if raw else None


def holds_slot(configmaps, repair):
    return any(repair.uid in raw.get("data", {}).get("slots", "") for raw in configmaps.values())


@dataclass(eq=False)
class Repair:
    name: str
    uid: str
    host: Host
    manual: bool
    raw: dict
    """Its Remediation as last stored."""
    acts: list = field(default_factory=list)
    admitted_at: float = 0.0
    """The start of the view on which its latest rung was admitted."""
    drains: list = field(default_factory=list)
    """The threads that have worked on its drain since its last act."""
    reported: list = field(default_factory=list)
    """The threads that have journalled how their act went, and so let go of the step."""
    clocks: set = field(default_factory=set)
    """The skew of each clock that has written its journal."""
    overtaken: bool = False
    """A request was so long on its way that its step may have passed to another worker."""
    deleted: bool = False
    ended: tuple[float, str] | None = None
    """When, and with what reason."""

    @property
    def status(self):
        return self.raw.get("status", {})

    @property
    def last_request(self):
        """The first sending of its latest act."""
        return next(act for act in self.acts if (act.rung, act.kind) == (self.acts[-1].rung, self.acts[-1].kind))

    @property
    def spread(self):
        return max(self.clocks, default=0.0) - min(self.clocks, default=0.0)

    @property
    def in_doubt(self):
        """Only the journal knows of a request that was lost, or whose worker died just before it."""
        steps = self.status.get("steps", ())
        return any(step["name"] in _COUNTED_STEPS and step["state"] != "Retrying" for step in steps)


class Act(NamedTuple):
    kind: str
    repair: Repair
    rung: int
    at: float
    key: str
    thread: object
    window: Window

    @property
    def host(self):
        return self.repair.host


def deeds(oracle, host, *kinds):
    return [deed for deed in oracle.world.deeds if deed.host is host and deed.what in kinds]


def heirs(oracle, host):
    """The later machines that have taken over its host."""
    return [other for other in oracle.world.everyone[host.number + 1 :] if other.provider_id == host.provider_id]


def evictions(oracle, repair):
    return [e for e in oracle.world.evictions if e.host is repair.host and oracle.repair_of(e.thread) is repair]


def tried_at(oracle, repair):
    """When the repair first cost something; None if it has not. An order counts once the owner has obeyed it."""
    times = [act.at for act in repair.acts if act.kind != "hand_over" or _obeyed(oracle, act)]
    times += [eviction.at for eviction in evictions(oracle, repair) if eviction.outcome == "evicted"]
    return min(times, default=None)


def _obeyed(oracle, order):
    last = [act for act in oracle.acts if act.kind == "hand_over" and act.host is order.host][-1]
    return order is last and deeds(oracle, order.host, "owner deleted")


def replaced_by_us(oracle, host):
    ours = any(act.host is host and act.kind in ("delete_machine", "Replace") for act in oracle.acts)
    return ours or bool(deeds(oracle, host, "owner deleted"))


def _tries(oracle, host):
    own = [(at, r) for r in oracle.repairs.values() if r.host is host and (at := tried_at(oracle, r)) is not None]
    return [repair for _, repair in sorted(own, key=lambda pair: pair[0])]


def _since_reset(repairs):
    manual = [index for index, repair in enumerate(repairs) if repair.manual and repair.acts]
    return repairs[manual[-1] if manual else 0 :]


def _predecessor(oracle, host):
    """None if another machine was made in the meantime, and may count as the replacement just as well."""
    by_provider_id = oracle.story.plain and not oracle.story.group
    if not (earlier := host.predecessor) or by_provider_id:
        return earlier
    since = min((r.admitted_at for r in _tries(oracle, earlier)[-1:]), default=earlier.born)
    between = oracle.world.everyone[earlier.number + 1 : host.number]
    return None if any(other.born > since for other in between) else earlier


def chain(oracle, host):
    """The repairs that beyond doubt count against the machine: its own, and those of the machines that it replaces."""
    repairs = _tries(oracle, host)
    while (host := _predecessor(oracle, host)) and (
        replaced_by_us(oracle, host) or deeds(oracle, host, "owner gave up on")
    ):
        repairs = [*_tries(oracle, host), *repairs]
    return _since_reset(repairs)


def longest_chain(oracle, host, *, guessing):
    """With the requests that may have been sent. `guessing` follows each machine that it may be the replacement of."""
    known = _predecessor(oracle, host)
    older = oracle.world.everyone[: host.number] if guessing and host.born else []
    earlier = [h for h in older if _sought_one(oracle, h, host.born, or_late=not known)] + [known] * bool(known)
    inherited = max((longest_chain(oracle, h, guessing=guessing) for h in earlier), key=len, default=[])
    own = [r for r in oracle.repairs.values() if r.host is host and (r.in_doubt or tried_at(oracle, r) is not None)]
    repairs = [*inherited, *own]
    resets = [index for index, r in enumerate(repairs) if r.manual and r.acts and tried_at(oracle, r) is not None]
    return repairs[resets[-1] if resets else 0 :]


def _sought_one(oracle, host, at, *, or_late):
    """A repair of the machine was looking for a replacement then. `or_late`: or it had ended, and may have had none."""
    repairs = [repair for repair in oracle.repairs.values() if repair.host is host and repair.in_doubt]
    return any(r.admitted_at <= at and not (r.ended and r.ended[0] < at) for r in repairs) or (
        or_late and bool(host.retired or repairs)
    )


def check_retry(oracle, repair):
    """At a repair's first eviction or act. No history is as long as minHealthyPeriod, so each relapse is a retry."""
    story, earlier = oracle.story, [r for r in chain(oracle, repair.host) if r is not repair]
    if repair.manual or not earlier:
        return
    oracle.seen["retry"] += 1

    def forgiven():
        involved = [repair, *earlier]
        return oracle.allow("record deleted", any(r.deleted for r in involved)) or oracle.allow(
            "overtaken request", any(r.overtaken for r in involved)
        )

    oracle.require(len(earlier) <= story.max_retry or forgiven(), "maxRetry", f"{repair.name} is retry {len(earlier)}")
    short_by = tried_at(oracle, earlier[-1]) + story.retry_period - oracle.clock.now - 0.01
    ahead = max(repair.clocks) - min(earlier[-1].clocks)
    waited = short_by <= 0 or oracle.allow("worker's clock", short_by <= ahead) or forgiven()
    oracle.require(waited, "retryPeriod", repair.name)
