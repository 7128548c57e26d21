"""The work of one process in a long run. A process that is not forked cannot import it from `__main__`."""

import gc
import time
from collections import Counter

from tests.simulation.history import play
from tests.simulation.story import draw


def collect_by_hand():
    """All that a history makes lives until its end. Freeing it then lets the next use memory that is still cached."""
    gc.freeze()
    gc.disable()


def batch(seeds):
    """How many histories had each thing in them and how often, the seeds that broke each rule, and the CPU time."""
    began, covered, uses, broken = time.process_time(), Counter(), Counter(), {}
    for seed in seeds:
        history = play(draw(seed))
        covered.update(history.seen.keys())
        uses.update(history.seen)
        if history.broken:
            broken.setdefault(history.rule, []).append(seed)
        del history
        gc.collect(0)
    gc.collect()
    return covered, uses, broken, time.process_time() - began
