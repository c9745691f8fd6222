"""This build beside another: timing the two in turn, and the cases in which this one is slower."""

from collections.abc import Callable, Iterator, Mapping
from itertools import groupby
from statistics import geometric_mean

from .results import OTHER, OURS, Result
from .tables import line, number

TOLERATED = 1.03
MOST_ROUNDS = 7
MOST_LISTED = 25

Timer = Callable[[], float]  # gives seconds


def slower(result: Result) -> bool:
    ours, other = result.time(OURS), result.time(OTHER)
    if ours is None or other is None:
        return False
    return ours > TOLERATED * other and ours - other > result.resolution


def time_in_turn(timers: Mapping[str, Timer], result: Result, rounds: int = 1) -> None:
    """Notes each one's best, since noise only adds time.

    While this build seems slower, further rounds are timed.
    """
    times: dict[str, list[float]] = {name: [] for name in timers}
    for done in range(MOST_ROUNDS):
        if done >= rounds and not (OTHER in timers and slower(result)):
            break
        for name in reversed(times) if done % 2 else times:
            times[name].append(timers[name]())
            result.microseconds[name] = 1e6 * min(times[name])


def summary(results: list[Result]) -> Iterator[str]:
    ratios = [(ratio, result) for result in results if (ratio := result.ratio(OTHER))]
    if not ratios:
        return
    yield "\n**This build's time over the other's.**\n"
    yield line(["section", "cases", "least", "geometric mean", "most", "slower"])
    yield line(["---"] * 6)
    for section, group in groupby(ratios, lambda pair: pair[1].section):
        values, members = zip(*group, strict=True)
        spread = (number(of(values)) for of in (min, geometric_mean, max))
        yield line([section, str(len(values)), *spread, str(sum(map(slower, members)))])
    worse = sorted((pair for pair in ratios if slower(pair[1])), key=lambda pair: -pair[0])
    yield f"\n{len(worse)} of {len(ratios)} cases are more than {TOLERATED - 1:.0%} slower.\n"
    for ratio, result in worse[:MOST_LISTED]:
        times = f"{number(result.time(OURS))} / {number(result.time(OTHER))}"
        yield f"- {ratio:.2f}x, {times}: {result.section}: {result.name}"
