"""Draws everyday calls from saved results: `python -m benchmarks.chart OUT.svg FILE.json ...`."""

import argparse
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from . import card
from .card_tables import peer_names, short
from .results import OURS, Result, Run

CALLS = {
    card.GREEDY.job: "greedy",
    card.TEMPERATURE.job: "temperature",
    card.K_P.job: "top-k, top-p",
    card.penalties(card.K_P).job: "top-k, top-p,\npenalties",
    card.RL.job: "top-p, logprob\n(RL rollouts)",
    card.SERVER.job: "a server's\nmixed batch",
}
HARDWARE = {"gpu-card": "GPU", "cpu-card": "CPU"}
BARS = {OURS: "#d9480f", "best peer": "#adb5bd"}
ARGMAX_COLOUR = "#343a40"
THICKNESS = 0.38


def draw_panel(axes: Any, results: dict[str, Result], title: str) -> None:
    """Each panel has a linear scale of its own."""
    longest = max(x.time(family) or 0 for x in results.values() for family in (*BARS, "argmax"))
    for place, job in enumerate(CALLS):
        for shift, (family, colour) in zip((-0.5, 0.5), BARS.items(), strict=True):
            if job in results and (time := results[job].time(family)):
                bar = axes.barh(place + shift * THICKNESS, time, THICKNESS, color=colour)
                bar.set_label(family)
                name = "" if family == OURS else peer_names([results[job]])
                behind = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}
                axes.bar_label(bar, [f"{short(time)} {name}"], padding=3, size=8, bbox=behind)
    if argmax := next(iter(results.values())).time("argmax"):
        axes.axvline(argmax, color=ARGMAX_COLOUR, linewidth=1, linestyle=":", label="argmax")
        title += f"\nargmax {short(argmax)}"
    axes.set_title(title, loc="left", size=9)
    axes.set(xlim=(0, 1.55 * longest), ylim=(len(CALLS) - 0.5, -0.5), xticks=[], frame_on=False)
    axes.set_yticks(range(len(CALLS)), CALLS.values(), size=9)
    axes.tick_params(length=0)


def chart(runs: list[Run]) -> Figure:
    """A panel for each batch size on the GPU; without any, the CPU's."""
    panels: dict[str, dict[str, Result]] = {}
    for section, part in HARDWARE.items():
        for run in runs:
            for x in run.results:
                if x.section == section and x.job in CALLS and x.time(OURS):
                    title = f"{run.machine[part].split(',')[0]}, batch {x.batch}"
                    panels.setdefault(title, {})[x.job] = last = x
        if panels:
            break
    else:
        raise SystemExit(f"the results hold no call to chart; run {' or '.join(HARDWARE)}")
    figure = Figure(figsize=(9, 4.2), layout="constrained")
    figure.suptitle(f"Microseconds for a call on {last.vocab:,} {last.dtype} logits a row")
    row = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (title, results) in zip(row, panels.items(), strict=True):
        draw_panel(axes, results, title)
    handles, labels = row[0].get_legend_handles_labels()
    legend = dict(zip(labels, handles, strict=True))
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=3, frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description="Draw everyday calls from saved results.")
    parser.add_argument("out", type=Path, metavar="OUT.svg", help="or a .png")
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE.json")
    options = parser.parse_args()
    figure = chart([Run.load(path) for path in options.files])
    with matplotlib.rc_context({"svg.hashsalt": "tokendraw"}):  # the same results, the same file
        figure.savefig(options.out, metadata={"Date": None})


if __name__ == "__main__":
    main()
