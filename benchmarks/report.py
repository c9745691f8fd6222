"""Results as Markdown. For saved ones: `python -m benchmarks.report FILE.json ...`."""

import argparse
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from pathlib import Path

from .cases import SECTIONS, Target
from .results import Result, Run

Columns = dict[str, Callable[[Result], object]]
VERDICTS = {True: "met", False: "**missed**", None: "not measured"}


def number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def time_of(family: str) -> Callable[[Result], str]:
    return lambda result: number(result.time(family))


def rate_of(family: str) -> Callable[[Result], str]:
    return lambda result: number(
        1e6 * result.batch / time if (time := result.time(family)) else None
    )


def speedup(result: Result, family: str = "best peer") -> str:
    ratio = result.ratio(family)
    return number(1 / ratio if ratio else None)


def peers(result: Result) -> str:
    return "; ".join(f"{name} {number(time)}" for name, time in result.peers())


def wording(target: Target) -> str:
    if target.limit == 1:
        return f"as fast as {target.against}"
    if target.limit < 1:
        return f"{1 / target.limit:.3g}x faster than {target.against}"
    return f"{target.limit:g}x {target.against}"


def verdicts(result: Result) -> str:
    """A target that is met speaks for the looser ones that follow it."""
    notes = [f"**{name} failed**" for name in result.failures]
    for _, targets in groupby(result.targets, lambda target: target.against):
        for target in targets:
            met = result.meets(target)
            notes.append(f"{wording(target)}: {VERDICTS[met]}")
            if met is not False:
                break
    return "; ".join(notes)


CASE: Columns = {
    "Case": lambda result: result.job,
    "From": lambda result: result.form,
    "Rows": lambda result: result.rows,
    "Vocab": lambda result: f"{result.vocab:,}",
    "Batch": lambda result: result.batch,
}
TIMES: Columns = CASE | {
    "tokendraw": time_of("tokendraw"),
    "Read": time_of("read"),
    "argmax": time_of("argmax"),
    "x argmax": lambda result: number(result.ratio("argmax")),
    "Baseline": time_of("baseline"),
    "Peers": peers,
    "Lead": speedup,
    "Targets": verdicts,
}
THREADS: Columns = CASE | {
    "One thread": time_of("baseline"),
    "Two": time_of("tokendraw"),
    "Gain": lambda result: speedup(result, "baseline"),
    "Read, one": time_of("baseline read"),
    "Read, two": time_of("read"),
    "Targets": verdicts,
}
RATES: Columns = {name: CASE[name] for name in ("Case", "Rows", "Batch")} | {
    "tokendraw": rate_of("tokendraw"),
    "torch, by topk": rate_of("torch"),
    "transformers' processors": rate_of("transformers"),
    "argmax (no sampling)": rate_of("argmax"),
}

LEGEND = (
    "Read is a plain reduction of the input. Baseline is tokendraw without the case's last word. "
    "Lead is the best peer's time over tokendraw's."
)
METHODS: dict[str, tuple[Columns, str]] = {
    "calls": (
        TIMES,
        "Microseconds for a call from Python, with warm caches: the mean over 16 rows of each "
        f"row's median. {LEGEND}",
    ),
    "graphs": (
        TIMES,
        "Microseconds for a call, by graph replay: the median of replays that each hold several "
        "calls, over 16 rows or more. Caches are not flushed, so input that fits in L2 is read "
        f"from there. {LEGEND}",
    ),
    "threads": (
        THREADS,
        "Microseconds for a batch too large for the caches. Read, a plain reduction of the input, "
        "shows what memory bandwidth allows. The baseline is one thread.",
    ),
    "loop": (
        RATES,
        "Tokens a second from SmolLM2-135M at temperature 0.8, top_k=50 and top_p=0.9, with the "
        "sampler called from Python. A captured model is replayed as a CUDA graph. Random weights "
        "take the same time as real ones, but give flatter rows.",
    ),
}


def line(cells: Iterable[object]) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def preamble(run: Run) -> Iterator[str]:
    yield f"`{run.command}`\n"
    yield from (f"- {name}: {value}" for name, value in run.machine.items())


def heading(section: str) -> Iterator[str]:
    columns, note = METHODS[SECTIONS[section].method]
    yield f"\n## {SECTIONS[section].title}\n\n{note}\n"
    yield line(columns)
    yield line("---" for _ in columns)


def row(result: Result) -> str:
    columns, _ = METHODS[SECTIONS[result.section].method]
    return line(cell(result) for cell in columns.values())


def summary(results: list[Result]) -> Iterator[str]:
    tally = Counter(result.meets(target) for result in results for target in result.targets)
    yield "\n## Summary\n"
    yield f"Targets: {tally[True]} met, {tally[False]} missed, {tally[None]} not measured."
    failures = Counter(failure for result in results for failure in result.failures.items())
    if failures:
        yield "\nFailures:\n"
        yield from (f"- {name}, in {n} cases: {why}" for (name, why), n in failures.items())
    lost = [result for result in results if (result.ratio("best peer") or 0) > 1]
    if lost:
        yield "\nWhere a peer wins, in microseconds:\n"
        yield line(["Section", *CASE, "tokendraw", "Peers"])
        yield line(["---"] * (len(CASE) + 3))
        for result in lost:
            case = (cell(result) for cell in CASE.values())
            yield line([result.section, *case, number(result.time("tokendraw")), peers(result)])
    elif any(result.peers() for result in results):
        yield "\nNo peer wins a case."


def markdown(run: Run) -> Iterator[str]:
    yield from preamble(run)
    for section, results in groupby(run.results, lambda result: result.section):
        yield from heading(section)
        yield from map(row, results)
    yield from summary(run.results)


def main() -> None:
    parser = argparse.ArgumentParser(description="Print saved results as Markdown.")
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE.json")
    print("\n\n".join("\n".join(markdown(Run.load(path))) for path in parser.parse_args().files))


if __name__ == "__main__":
    main()
