"""One section's results as a Markdown table, with a case in each cell."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby
from string import ascii_lowercase

from .cases import MEMORY, MICROSECONDS, Case, Target
from .results import OTHER, Result
from .sections import Section

MARKS = {True: "✓", False: "✗", None: "?"}
TIMED = {
    "calls": "called from Python",
    "score": "called from Python",
    "graphs": "by graph replay",
    "added": "by graph replay",
}
UNSAID = {f"vocab {Case.vocab:,}", "batch 1"}
LOOP_COLUMNS = {
    "tokendraw": "tokendraw",
    "torch": "torch, by topk",
    "transformers": "transformers' processors",
    "argmax": "argmax (no sampling)",
}


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def facets(result: Result, across: tuple[str, ...] = ()) -> dict[str, str]:
    """The words that tell a case from the others."""
    words = {"job": result.job}
    if "k=50" in across:
        rest = result.job.removeprefix("k=50 ")
        words = {"job": rest, "k=50": "without k=50" if rest == result.job else "with k=50"}
    return words | {
        "noise": result.noise,
        "form": result.form,
        "rows": result.rows,
        "vocab": "" if result.rows == "recorded" else f"vocab {result.vocab:,}",
        "batch": f"batch {result.batch}",
    }


def label(words: Iterable[str]) -> str:
    return ", ".join(word for word in words if word and word not in UNSAID)


def wording(target: Target) -> str:
    if target.against == MICROSECONDS:
        return f"{target.limit:g} µs"
    if target.against == MEMORY:
        return f"{target.limit:.0%} more memory"
    if target.limit == 1:
        return f"as fast as {target.against}"
    if target.limit < 1:
        return f"{1 / target.limit:.3g}x faster than {target.against}"
    return f"{target.limit:g}x {target.against}"


def verdicts(result: Result) -> Iterator[tuple[Target, bool | None]]:
    """A target that is met speaks for the looser ones that follow it."""
    for _, targets in groupby(result.targets, lambda target: target.against):
        for target in targets:
            yield target, (met := result.meets(target))
            if met is not False:
                break


def cell(result: Result, letters: dict[Target, str]) -> str:
    first = [f"{number(result.time('tokendraw'))} ({number(result.ratio('argmax'))}x)"]
    for target, met in verdicts(result):
        mark = MARKS[met] + letters[target]
        first.append(mark if met else f"**{mark}**")
    if result.acceptance is not None:
        first.append(f"{result.acceptance:.0%}")
    first += [f"**{name} failed**" for name in result.failures]

    best_peer = [name.partition(":")[0] for name, _ in result.peers()[:1]]
    named = [target.against for target in result.targets if target.against != "best peer"]
    second = [number(result.time("read")), number(result.time("argmax"))]
    for family in dict.fromkeys([*best_peer, *named, "baseline read", "chain alone", OTHER]):
        if family != "argmax" and (time := result.time(family)):
            second.append(f"{family} {number(time)}")
    return f"{' '.join(first)}<br>{' / '.join(second)}"


def rates(result: Result) -> dict[str, str]:
    return {
        title: number(1e6 * result.batch / time if (time := result.time(family)) else None)
        for family, title in LOOP_COLUMNS.items()
    }


def line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def heading(section: Section, *notes: str) -> str:
    title = label([section.title, TIMED.get(section.method, "") * (section.device == "cuda")])
    return " ".join(filter(None, [f"\n**{title}.**", section.note, *notes])) + "\n"


def table(section: Section, results: list[Result]) -> Iterator[str]:
    """What all the cases share goes in the corner."""
    shown = dict.fromkeys(target for result in results for target, _ in verdicts(result))
    letters = dict(zip(shown, ascii_lowercase, strict=False))
    described = [facets(result, section.across) for result in results]
    down = [key for key in described[0] if key not in section.across]
    shared = [key for key in down if len({words[key] for words in described}) == 1]

    lines: dict[str, dict[str, str]] = defaultdict(dict)
    for result, words in zip(results, described, strict=True):
        cells = lines[label(words[key] for key in down if key not in shared)]
        if section.method == "loop":
            cells |= rates(result)
        else:
            cells[", ".join(words[key] for key in section.across)] = cell(result, letters)
    columns = dict.fromkeys(column for cells in lines.values() for column in cells)

    targets = ", ".join(f"({letter}) {wording(target)}" for target, letter in letters.items())
    yield heading(section, targets and f"Targets: {targets}.")
    yield line([label(described[0][key] for key in shared), *columns])
    yield line(["---"] * (1 + len(columns)))
    for name, cells in lines.items():
        yield line([name, *(cells.get(column, "") for column in columns)])
