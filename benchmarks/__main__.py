"""`make bench`: each benchmark prints one JSON line for each figure."""

import argparse

from benchmarks import repairs, scale

BENCHMARKS = {"latency": repairs.latency, "workers": repairs.workers, "scale": scale.run}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", help=f"any of {', '.join(BENCHMARKS)}; the default is all")
for name in parser.parse_args().names or BENCHMARKS:
    BENCHMARKS[name]()
