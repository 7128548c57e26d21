"""Draws docs/lag.svg from the side-by-side benchmark's JSON lines: `python -m benchmarks.chart < lines`."""

import json
import statistics
import sys

from matplotlib import pyplot

CHECKERS = {
    "nodemend": ("nodemend", "#1a7f37"),
    "capi-unthrottled": ("Cluster API, unthrottled", "#8c959f"),
    "capi": ("Cluster API, as shipped", "#8c959f"),
    "floor": ("API server alone", "#d0d7de"),
}
FIGURES = {
    "failure_lag_s": "A failure shows",
    "recovery_lag_s": "A recovery shows",
    "storm_lag_s": "300 failures at once",
    "first_verdicts_s": "1,000 first verdicts",
}

runs = [json.loads(line) for line in sys.stdin]
pyplot.rcParams |= {"svg.fonttype": "none", "font.size": 10}
chart, panels = pyplot.subplots(1, len(FIGURES), sharey=True, figsize=(10, 2), layout="constrained")
for panel, (figure, title) in zip(panels, FIGURES.items(), strict=True):
    for checker, (label, colour) in CHECKERS.items():
        found = [run[figure] for run in runs if run["checker"] == checker]
        seconds = statistics.median(value["p50"] if isinstance(value, dict) else value for value in found)
        words = f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"
        panel.bar_label(panel.barh(label, seconds, color=colour), [words], padding=3)
    panel.set(title=title, xticks=[], xmargin=0.4, frame_on=False)
    panel.tick_params(left=False)
panels[0].invert_yaxis()
chart.savefig("docs/lag.svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
