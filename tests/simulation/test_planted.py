"""Without any one of its safety checks, nodemend breaks a promise, and the simulation says so."""

from itertools import islice

import pytest

from tests.simulation.history import play, shortest
from tests.simulation.planted import PLANTS
from tests.simulation.story import draw

SEEDS, HISTORIES = 200_000, 150


def catch(plant):
    stories = filter(plant.suits, map(draw, range(plant.seed, plant.seed + SEEDS)))
    return next((history for history in map(play, islice(stories, HISTORIES)) if history.rule in plant.rules), None)


@pytest.mark.parametrize("name", PLANTS)
def test_its_removal_is_caught(name):
    with pytest.MonkeyPatch.context() as patch:
        PLANTS[name].remove(patch)
        caught = catch(PLANTS[name])
    assert caught, f"no history breaks {PLANTS[name].rules} without it"
    intact = play(caught.story)
    assert not intact.broken, str(intact)


def test_a_broken_history_shrinks_to_its_cause(monkeypatch):
    PLANTS["the_approval"].remove(monkeypatch)
    caught = catch(PLANTS["the_approval"])
    short = shortest(caught)
    assert len(caught.story.faults) > len(short.story.faults) == 1
    assert short.story.mode == "Approve"
    assert str(short).splitlines()[-1].split()[1:3] == ["BROKEN", "approval:"]
