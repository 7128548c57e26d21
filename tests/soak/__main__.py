"""Runs the soak, prints its report, and exits with 1 after a breach."""

import argparse
import random
import shutil
import sys
import tempfile
import threading
import time
import traceback
from collections import Counter
from pathlib import Path

from nodemend.lab import Lab
from tests.soak import checks, gauges
from tests.soak.chaos import Chaos
from tests.soak.history import Act, History, now, pool_of
from tests.soak.world import World

SAMPLE_S = 5
SETTLE_S = 300


def soak(lab, history, seconds, seed):
    world, stop_writing = World(lab, history, seed), threading.Event()
    world.observer.start()
    writers = [
        threading.Thread(target=etcd.write, args=[stop_writing], name="writer", daemon=True)
        for etcd in world.etcd_clients
    ]
    for writer in writers:
        writer.start()
    time.sleep(SAMPLE_S)
    warm, end = now() + seconds / 4, now() + seconds
    chaos, said = Chaos(world, seed, flush_until=warm), now()
    lanes = chaos.start()
    try:
        while now() < end:
            time.sleep(SAMPLE_S)
            if now() > warm:
                sample(world)
            if now() > said + 60:
                said = now()
                print(f"{clock(said)} {len(history.faults)} faults, {len(history.acts)} acts", flush=True)
        chaos.stop.set()
        while True:
            waiting = [f"the driver still waits on {lane.name}" for lane in lanes if lane.is_alive()]
            history.leftovers = waiting + world.observer.leftovers()
            if not history.leftovers or now() > end + SETTLE_S:
                break
            time.sleep(2)
        chaos.revive()
        stop_writing.set()
        for writer, etcd in zip(writers, world.etcd_clients, strict=True):
            writer.join()
            any(etcd.read_back() or time.sleep(3) for _ in range(10))
        if history.leftovers:
            history.leftovers += [f"the lab is stuck: {c.chores.errors}" for c in lab.clusters if c.chores.errors]
        history.crashes += [f"{s.name} logged a traceback" for s in lab.services if "Traceback" in s.log()]
    finally:  # no lane may start a process once the lab has ended
        chaos.stop.set()
        chaos.abandon.set()
        for lane in lanes:
            lane.join(30)


def sample(world):
    figures = gauges.of_redis(world.lab.redis.url) | {("Remediations", "objects"): len(world.observer.remediations)}
    for spared, _ in world.services.values():
        if not spared.stalled:
            figures |= gauges.of_process(spared.name, spared.pid, spared.url)
    for series, figure in figures.items():
        world.history.gauges[series].append(figure)


def clock(at):
    return time.strftime("%H:%M:%S", time.gmtime(at)) + f"{at % 1:.3f}"[1:]


def report(h):
    def counted(things):
        return ", ".join(f"{thing} {count}" for thing, count in sorted(Counter(things).items()))

    yield f"Faults: {len(h.faults)}"
    for part in sorted({f.part for f in h.faults}):
        yield f"  {part}: {counted(f.how for f in h.faults if f.part == part)}"
    yield f"Repairs: {len(list(checks.openings(h)))}"
    for cluster, keys in h.acknowledged.items():
        yield f"  {cluster}: {counted(f'{pool_of(a.machine)} {a.kind}' for a in h.acts if a.cluster == cluster)}"
        yield f"    {len(keys)} etcd writes acknowledged, {len(keys - h.stored[cluster])} lost"
    yield "Medians of the early, middle and late samples, after a quarter of the run as warm-up:"
    for (whose, what), samples in sorted(h.gauges.items()):
        levels = "".join(f"{level:6.0f}" for level in checks.thirds(samples)) or "  too few samples"
        yield f"  {whose:20}{what:12}{levels}"


def keep(lab, h):
    folder = Path(tempfile.mkdtemp(prefix="nodemend-soak-"))
    for log in [*lab.folder.glob("*.log"), *lab.scope.folder.glob("*.log")]:
        shutil.copy(log, folder)
    lines = [(f.start, f"{f.part} {f.how} {f.name or f.cluster}, for {f.end - f.start:.1f} s") for f in h.faults]
    lines += [(a.latest, f"ACT {a.kind} {a.machine} {a.key}, since {clock(a.earliest)}") for a in h.acts]
    (folder / "timeline.txt").write_text("".join(f"{clock(at)} {line}\n" for at, line in sorted(lines)))
    return folder


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument(
        "--seed", type=int, default=random.randrange(10**6), help="decides the faults, not their timing"
    )
    parser.add_argument("--keep", action="store_true", help="keep the logs even if it passes")
    options, history, errors = parser.parse_args(), History(), []

    def note(error):
        traceback.print_exception(error)
        if not threading.current_thread().name.startswith("Thread-"):  # those serve one connection of the lab's
            errors.append(("the soak itself failed", repr(error)))

    threading.excepthook = lambda failure: note(failure.exc_value)
    print(f"Soaking for {options.minutes:g} minutes with seed {options.seed}", flush=True)
    with Lab() as lab:
        try:
            soak(lab, history, options.minutes * 60, options.seed)
        except (Exception, KeyboardInterrupt) as error:  # what was seen until then is still worth a report
            note(error)
        found = checks.breaches(history) + errors
        print(*report(history), sep="\n")
        for about, sentence in found:
            about = f"{clock(about.latest)} {about.kind} of {about.machine}" if isinstance(about, Act) else about
            print(f"BREACH {about}: {sentence}")
        if found or options.keep:
            print(f"The logs and a timeline are in {keep(lab, history)}")
    print(f"Failed, with {len(found)} breaches" if found else "Passed", flush=True)
    return bool(found)


if __name__ == "__main__":
    sys.exit(main())
