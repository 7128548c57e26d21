"""The means to take a check out of the product, and to pick the stories in which that may show."""

from collections.abc import Callable
from typing import NamedTuple

from machines import gates
from tests.simulation.story import VICTIM


class Plant(NamedTuple):
    remove: Callable
    """Takes pytest's monkeypatch."""
    rules: tuple[str, ...]
    """The oracle must object with one of these."""
    seed: int
    """Where the search starts. This one caught it when it was noted."""
    suits: Callable
    """Whether a story is worth playing in the search."""


PLANTS = {}


def plant(*rules, seed, suits):
    def note(remove):
        PLANTS[remove.__name__] = Plant(remove, rules, seed, suits)
        return remove

    return note


def wrap(patch, holder, name, wrapper):
    real = getattr(holder, name)
    patch.setattr(holder, name, lambda *args, **kwargs: wrapper(real, *args, **kwargs))


def drop_gate(patch, name, *, in_watcher=True):
    def answers(real, s, overview=None):
        return [gate for gate in real(s, overview) if gate.name != name or (overview and not in_watcher)]

    wrap(patch, gates, "answers", answers)


def has(story, *kinds, cue=None, nth=None, lasts=0):
    return any(
        f.kind in kinds and cue in (None, f.cue) and nth in (None, f.nth) and f.lasts >= lasts for f in story.faults
    )


def at_once(story, cue, *kinds):
    """At the first such cue, one of these befalls the machine under repair."""
    victim = (VICTIM, story.faults[0].on)
    return any(f.kind in kinds and (f.cue, f.nth, f.at) == (cue, 1, 0) and f.on in victim for f in story.faults)


def deletes_workers(story):
    return story.ladder == ("Delete",) and not story.control_plane and story.mode == "Automatic"


def two_fail(story):
    return len({f.on % story.size for f in story.faults if f.kind in ("die", "mute") and not (f.lasts or f.cue)}) > 1


def live_victim(story):
    return story.control_plane and story.size == 3 and story.faults[0].kind == "sicken" and not story.plain
