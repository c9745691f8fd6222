"""Results as Markdown. For saved ones: `python -m benchmarks.report FILE.json ...`."""

import argparse
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from .results import Result, Run
from .sections import SECTIONS
from .tables import MARKS, facets, label, number, table, verdicts, wording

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
    return "; ".join([*times, *targets, *failures])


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
    failures = Counter(failure for result in results for failure in result.failures.items())
    if failures:
        yield "\nFailures:\n"
        yield from (f"- {name}, in {n} cases: {why}" for (name, why), n in failures.items())
    yield from losses(results)


def chapters(run: Run) -> Iterator[str]:
    machine = "; ".join(f"{name}: {value}" for name, value in run.machine.items())
    for device, group in groupby(run.results, lambda result: SECTIONS[result.section].device):
        results = list(group)
        yield f"\n## On a {'CPU' if device == 'cpu' else 'GPU'}\n\n`{run.command}`. {machine}."
        for name, section in groupby(results, lambda result: result.section):
            yield from table(SECTIONS[name], list(section))
        yield from summary(results)


def markdown(runs: list[Run]) -> str:
    return "\n".join([LEGEND, *(line for run in runs for line in chapters(run))])


def main() -> None:
    parser = argparse.ArgumentParser(description="Print saved results as Markdown.")
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE.json")
    print(markdown([Run.load(path) for path in parser.parse_args().files]))


if __name__ == "__main__":
    main()
