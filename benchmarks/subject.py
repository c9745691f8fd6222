"""A draw or a filter of tokendraw's as a contender, and what the reference says it should give."""

from functools import cache, partial
from itertools import count
from types import CodeType
from typing import Any

from tokendraw import reference

from .arrays import Array, Arrays
from .cases import Case
from .checks import Expected, Fields, fields_of
from .jobs import Call, Job, each_array

CHECKED_DRAWS = 4  # of a call with `n`: the reference makes noise for every token of every draw


def function_of(case: Case) -> str:
    return case.function or ("sample_logits" if case.form == "logits" else "sample")


@cache
def spelled_out(keywords: tuple[str, ...], rest: str) -> CodeType:
    """Keywords are written as a user would: unpacking a dict would show in a small call's time."""
    written = "".join(f"{name}={name}, " for name in keywords)
    return compile(f"lambda: function(rows, {written}{rest})", "<call>", "eval")


def bound(package: Any, arrays: Arrays, job: Job) -> Call:
    """A call that draws at step 0, then 1, and so on."""
    rows, settings = (job.rows[0], job.settings_of(0)) if job.single else (job.rows, job.settings)
    settings = {"seed": job.seed} | settings
    names = settings | {"function": getattr(package, function_of(job.case)), "rows": rows}
    if job.case.function:
        step = "step=0"
    elif job.captured:
        names["steps"] = arrays.xp.zeros_like(job.rows[:, 0], dtype=arrays.xp.int64)
        step = "step=steps, advance=True"
    else:
        names["steps"] = count()
        step = "step=next(steps)"
    call: Call = eval(spelled_out(tuple(settings), step), names | job.passed)
    return call


def by_reference(function: str, *given: Array, **settings: Any) -> Fields:
    return fields_of(getattr(reference, function)(*given, **settings))


def expected(arrays: Arrays, job: Job, row: int, step: int = 0) -> Expected:
    settings = each_array(arrays.get, job.settings_of(row))
    if "seed" not in settings:
        settings |= {"seed": job.seed, "lane": row}
    if "n" in settings:
        settings["n"] = min(settings["n"], CHECKED_DRAWS)
    values = arrays.get(job.rows[row])
    return partial(by_reference, function_of(job.case), values, step=step, **settings)
