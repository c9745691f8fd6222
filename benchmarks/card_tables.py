"""The card's sections as short tables: a line for each call, whatever its batch sizes."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise

import numpy as np

from . import card
from .cases import MICROSECONDS
from .results import OTHER, OURS, QUEUING, YARDSTICKS, Result
from .tables import MARKS, line, number, verdicts, wording

WORST_LISTED = 20  # of a whole grid, those beyond the 90th percentile


def short(value: float | None) -> str:
    return "-" if value is None else f"{value:,.{0 if value >= 10 else 1}f}"


def by_call(results: list[Result]) -> dict[str, list[Result]]:
    calls = defaultdict(list)
    for result in results:
        calls[result.job].append(result)
    return calls


def target(result: Result) -> str:
    return "".join(
        f"{x.limit:.3g}{'' if x.against == MICROSECONDS else 'x'}{'' if result.meets(x) else '✗'}"
        for x in result.targets
    )


def peer_names(results: list[Result]) -> str:
    names = (name.partition(":")[0] for result in results for name, _ in result.peers()[:1])
    return ", ".join(dict.fromkeys(names))


def calls(results: list[Result], device: str, targets: bool) -> Iterator[str]:
    """A column that would be empty is left out."""
    columns: dict[str, Callable[[Result], str]] = {
        OURS: lambda result: short(result.time(OURS)),
        "argmax": lambda result: short(result.time("argmax")),
        "over argmax": lambda result: short(result.ratio("argmax")) * (device == "cpu"),
        "baseline": lambda result: short(result.time("baseline")),
        "over baseline": lambda result: short(result.ratio("baseline")),
        "target": lambda result: target(result) * targets,
        "over other build": lambda result: number(result.ratio(OTHER)),
        "best peer": lambda result: short(result.time("best peer")),
    }
    shown = [name for name, cell in columns.items() if {*map(cell, results)} - {"", "-"}]
    yield line(["call", *shown])
    yield line(["---"] * (1 + len(shown)))
    for job, group in by_call(results).items():
        cells = [" / ".join(map(columns[name], group)) for name in shown]
        if names := peer_names(group):
            cells[-1] += f" ({names})"
        yield line([job, *cells])


def steps(results: list[Result]) -> Iterator[tuple[float, str]]:
    """How many times as long one call takes as its neighbour, and where."""
    for a, b in pairwise(results):
        first, second = a.time(OURS), b.time(OURS)
        if a.axis == b.axis and first and second:
            where = f"{a.axis} {a.point} to {b.point}: {short(first)} to {short(second)}"
            yield max(first / second, second / first), where


def sweep(results: list[Result], device: str, targets: bool) -> Iterator[str]:
    yield line(["call", "largest step", "where", "steps over 2x"])
    yield line(["---"] * 4)
    for job, group in by_call(results).items():
        if found := list(steps(group)):
            largest, where = max(found)
            yield line([job, number(largest), where, str(sum(step > 2 for step, _ in found))])


def cost(result: Result, build: str = OURS) -> float:
    """The time over the floor of a draw, or 0 if there is none."""
    return (result.time(build) or 0) / card.floor(result.batch, result.vocab, result.dtype)


def grid(results: list[Result], device: str, targets: bool) -> Iterator[str]:
    for build in (OURS, OTHER):
        if costs := [each for x in results if (each := cost(x, build))]:
            spread = np.percentile(costs, (50, 90, 100))
            yield f"- {build}, {len(costs)} cases: {' / '.join(map(short, spread))}"
    if targets:
        yield f"- target: {' / '.join(map(str, card.GRID_TARGETS))}"
    yield "\nThe worst cases:\n"
    yield line(["cost", OURS, "call", "rows", "vocab", "batch", "case"])
    yield line(["---"] * 7)
    for x in sorted(filter(cost, results), key=cost, reverse=True)[:WORST_LISTED]:
        shape = [x.rows, str(x.vocab), str(x.batch), x.point]
        yield line([short(cost(x)), short(x.time(OURS)), x.job, *shape])


def share(result: Result, name: str) -> str:
    return f"{number(100 * result.memory[name])}%" if name in result.memory else ""


def beside_ours(name: str, result: Result) -> str:
    ours, theirs = result.time(OURS), result.microseconds.get(name)
    if not (ours and theirs):
        return "failed" if name in result.failures else short(theirs)
    notes = filter(None, [f"{number(theirs / ours)}x", share(result, name)])
    return f"{short(theirs)} ({', '.join(notes)})"


def marks(result: Result) -> str:
    return ", ".join(f"{MARKS[met]} {wording(target)}" for target, met in verdicts(result))


def scores(results: list[Result], device: str, targets: bool) -> Iterator[str]:
    """A line for each case, and a column for each route of each peer."""
    names = dict.fromkeys(name for x in results for name in (*x.microseconds, *x.failures))
    columns: dict[str, Callable[[Result], str]] = {
        OURS: lambda result: short(result.time(OURS)),
        QUEUING: lambda result: short(result.time(QUEUING)),
        "read": lambda result: short(result.time("read")),
        "over read": lambda result: number(result.ratio("read")),
        "memory": lambda result: share(result, OURS),
        "over other build": lambda result: number(result.ratio(OTHER)),
        **{name: partial(beside_ours, name) for name in names if name not in YARDSTICKS},
        "targets": lambda result: marks(result) * targets,
    }
    shown = [name for name, cell in columns.items() if {*map(cell, results)} - {"", "-"}]
    yield line(["call", *shown])
    yield line(["---"] * (1 + len(shown)))
    for result in results:
        yield line([result.job, *(columns[name](result) for name in shown)])


LAYOUTS = {"calls": calls, "scores": scores, "sweep": sweep, "grid": grid}
