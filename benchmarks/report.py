"""Results as Markdown. For saved ones: `python -m benchmarks.report FILE.json ...`."""

import argparse
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from . import card_tables, comparison
from .results import OTHER, Result, Run
from .sections import SECTIONS
from .tables import MARKS, facets, heading, label, number, table, verdicts, wording

LONGEST_REASON = 200
LEGEND = """\
## Reading the tables

Times are microseconds for a call. A cell's first line has tokendraw's time, its ratio to argmax,
and each target as met (✓), missed (✗) or not measured (?). Its second line has
*read / argmax / the best peer*. Read is a plain reduction of the input, and a baseline is tokendraw
without the case's last word. Unless a table says otherwise, a call has one thread and one row of
151,936 tokens; recorded rows have 49,152.

A call from Python is the mean over 16 rows of each row's median. Graph replay is the median of
replays that each hold several calls, over 16 rows or more. Caches are not flushed."""


def in_full(result: Result) -> str:
    times = (f"{name} {number(time)}" for name, time in result.microseconds.items())
    targets = (f"{MARKS[met]} {wording(target)}" for target, met in verdicts(result))
    failures = (f"{name} failed: {why}" for name, why in result.failures.items())
    change = [f"{ratio:.2f}x the other build"] if (ratio := result.ratio(OTHER)) else []
    return "; ".join([*times, *change, *targets, *failures])


def losses(results: list[Result]) -> Iterator[str]:
    """A line for the cases that differ only in their rows and batch."""
    groups: dict[str, list[Result]] = defaultdict(list)
    for result in results:
        if (result.ratio("best peer") or 0) > 1:
            title = SECTIONS[result.section].title
            groups[label([title, result.job, result.noise, result.form])].append(result)
    if groups:
        yield "\nA peer wins these cases, at the batch sizes listed:\n"
    elif any(result.peers() for result in results):
        yield "\nNo peer wins a case."
    for name, lost in groups.items():
        batches = defaultdict(list)
        for result in lost:
            batches[label([result.rows, facets(result)["vocab"]])].append(str(result.batch))
        where = "; ".join(f"{rows} at {', '.join(sizes)}" for rows, sizes in batches.items())
        winners = " or ".join(dict.fromkeys(x.peers()[0][0].partition(":")[0] for x in lost))
        worst = max(result.ratio("best peer") or 0 for result in lost)
        yield f"- {name}: {where} ({winners}, by up to {number(worst)}x)"


def summary(results: list[Result]) -> Iterator[str]:
    tally = Counter(result.meets(target) for result in results for target in result.targets)
    yield f"\n**Targets:** {tally[True]} met, {tally[False]} missed, {tally[None]} not measured."
    yield from losses(results)


def failures(results: list[Result]) -> Iterator[str]:
    """A line for each contender, with its first failure."""
    failed = defaultdict(list)
    for result in results:
        for name, why in result.failures.items():
            failed[name].append(f"{result.section}: {result.name}: {why[:LONGEST_REASON]}")
    if failed:
        yield "\nFailures:\n"
    yield from (f"- {name}, in {len(each)} cases, first {each[0]}" for name, each in failed.items())


def chapters(run: Run, targets: bool) -> Iterator[str]:
    machine = "; ".join(f"{name}: {value}" for name, value in run.machine.items())
    for device, group in groupby(run.results, lambda result: SECTIONS[result.section].device):
        results = list(group)
        yield f"\n## On a {'CPU' if device == 'cpu' else 'GPU'}\n\n`{run.command}`. {machine}."
        for name, members in groupby(results, lambda result: result.section):
            section = SECTIONS[name]
            if section.layout:
                yield heading(section)
                yield from card_tables.LAYOUTS[section.layout](list(members), device, targets)
            else:
                yield from table(section, list(members))
        yield from summary(results) if targets else losses(results)
    yield from comparison.summary(run.results)
    yield from failures(run.results)


def markdown(runs: list[Run], targets: bool = True) -> str:
    """The long tables come first, and what most needs attention last."""
    by_case = any(not SECTIONS[x.section].layout for run in runs for x in run.results)
    lines = (line for run in runs for line in chapters(run, targets))
    return "\n".join([LEGEND * by_case, *lines]).lstrip()


def main() -> None:
    parser = argparse.ArgumentParser(description="Print saved results as Markdown.")
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE.json")
    parser.add_argument("--card", action="store_true", help="only everyday calls, with no targets")
    options = parser.parse_args()
    runs = [Run.load(path) for path in options.files]
    if options.card:
        for run in runs:
            run.results = [x for x in run.results if x.section in ("cpu-card", "gpu-card")]
    print(markdown(runs, targets=not options.card))


if __name__ == "__main__":
    main()
