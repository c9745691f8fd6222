"""Draws the headline from saved results: `python -m benchmarks.chart OUT.svg FILE.json ...`."""

import argparse
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from .cases import K_AND_P
from .results import Result, Run
from .tables import number

PANELS = (("cpu", 1), ("gpu", 1), ("gpu", 64), ("gpu", 1024))
COLOURS = {"tokendraw": "#d9480f", "argmax": "#495057"}
PEER_COLOUR = "#adb5bd"
LONGEST = 4.0  # a bar stops at this multiple of the second longest, to leave the others legible


def draw_panel(axes: Any, result: Result, hardware: str) -> None:
    times = {family: time for family, (_, time) in result.fastest().items() if family != "read"}
    limit = LONGEST * sorted(times.values())[-2]
    lengths = [min(time, limit) for time in times.values()]
    bars = axes.barh(list(times), lengths, color=[COLOURS.get(x, PEER_COLOUR) for x in times])
    labels = [f"{number(time)} µs{' (cut)' if time > limit else ''}" for time in times.values()]
    axes.bar_label(bars, labels, padding=3)
    axes.set_title(f"{hardware}, batch {result.batch}", loc="left", fontsize="medium")
    axes.set(xlim=(0, 1.45 * max(lengths)), xticks=[], frame_on=False)
    axes.tick_params(length=0)
    axes.invert_yaxis()


def chart(runs: list[Run], form: str) -> Figure:
    wanted = (K_AND_P.job, form, K_AND_P.rows)
    found = {
        (result.section, result.batch): (result, run.machine[result.section.upper()].split(",")[0])
        for run in runs
        for result in run.results
        if (result.section, result.batch) in PANELS
        and (result.job, result.form, result.rows) == wanted
    }
    panels = [found[key] for key in PANELS if key in found]
    if not panels:
        raise SystemExit(f"the results hold no case '{', '.join(wanted)}'")
    columns = min(2, len(panels))
    lines = -(-len(panels) // columns)
    figure = Figure(figsize=(9, 0.4 + 1.8 * lines), layout="constrained")
    source = "probabilities" if form == "probs" else form
    figure.suptitle(f"Time to draw from {K_AND_P.vocab:,} {source}, top_k=50, top_p=0.9")
    for index, (result, hardware) in enumerate(panels, 1):
        draw_panel(figure.add_subplot(lines, columns, index), result, hardware)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description="Draw the headline chart from saved results.")
    parser.add_argument("out", type=Path, metavar="OUT.svg")
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE.json")
    parser.add_argument("--form", choices=("probs", "logits"), default="probs")
    options = parser.parse_args()
    figure = chart([Run.load(path) for path in options.files], options.form)
    with matplotlib.rc_context({"svg.hashsalt": "tokendraw"}):  # the same results, the same file
        figure.savefig(options.out, metadata={"Date": None})


if __name__ == "__main__":
    main()
