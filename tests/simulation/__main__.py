"""python -m tests.simulation --seeds N [--start S] [--jobs J]"""

import argparse
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from tests.simulation.batches import batch, collect_by_hand
from tests.simulation.history import play, shortest
from tests.simulation.oracle.allowances import ALLOWANCES, EXCUSES
from tests.simulation.story import draw

_CHUNK = 100
_PROGRESS_S = 15


def tally(played, broken, spent):
    return f"{played} histories, {sum(map(len, broken.values()))} broken, {1000 * spent / played:.1f} ms of CPU each"


def report(covered, uses):
    """What the histories had in them, and then all that the oracle let pass, even if it was never needed."""
    print("histories")
    for what, count in sorted(covered.items()):
        if not what.startswith(("allowance: ", "excuse: ")):
            print(f"{count:9} {what}")
    print("\nhistories      uses")
    for kind, reasons in (("allowance", ALLOWANCES), ("excuse", EXCUSES)):
        for name, reason in reasons.items():
            what = f"{kind}: {name}"
            print(f"{covered[what]:9} {uses[what]:9} {what} ({reason})")


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description="Play many seeded histories.")
    parser.add_argument("--seeds", type=int, default=1000, help="how many")
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes")
    parser.add_argument("--show", type=int, metavar="SEED", help="print one history, shrunk if it breaks a rule")
    args = parser.parse_args()
    if args.show is not None:
        history = play(draw(args.show))
        print(shortest(history) if history.broken else history)
        return bool(history.broken)
    if args.seeds < 1 or args.jobs < 1:
        parser.error("--seeds and --jobs must be at least 1")

    seeds, covered, broken, spent = range(args.start, args.start + args.seeds), Counter(), {}, 0.0
    uses = Counter()
    chunks = [seeds[at : at + _CHUNK] for at in range(0, len(seeds), _CHUNK)]
    began = said = time.monotonic()
    with ProcessPoolExecutor(args.jobs, initializer=collect_by_hand) as pool:
        for chunk, (seen, used, failed, took) in zip(chunks, pool.map(batch, chunks), strict=True):
            covered, uses, spent = covered + seen, uses + used, spent + took
            for rule, found in failed.items():
                broken.setdefault(rule, []).extend(found)
                print(f"{rule}: broken by seeds {found}", file=sys.stderr)
            if (now := time.monotonic()) - said >= _PROGRESS_S:
                said, done = now, chunk.stop - seeds.start
                left = (now - began) * (len(seeds) - done) / done
                print(f"{tally(done, broken, spent)}; next seed {chunk.stop}, {left:.0f} s to go", file=sys.stderr)
    report(covered, uses)
    for rule, found in broken.items():
        print(f"BROKEN {rule}: {len(found)} histories; see --show with one of {found[:10]}")
    print(tally(len(seeds), broken, spent))
    return bool(broken)


if __name__ == "__main__":
    sys.exit(main())
