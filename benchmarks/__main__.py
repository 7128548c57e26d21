"""`make bench`: each benchmark prints one JSON line for each figure."""

import argparse

from benchmarks import commands, features, repairs, scale

BENCHMARKS = {
    "latency": repairs.latency,
    "workers": repairs.workers,
    "scale": scale.run,
    "targets": features.targets,
    "drain": features.drain,
    "status": commands.status,
    "history": commands.history,
    "import": commands.importing,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", help=f"any of {', '.join(BENCHMARKS)}; the default is all")
for name in parser.parse_args().names or BENCHMARKS:
    BENCHMARKS[name]()
