"""tokendraw as a contender, and the check of its tokens."""

from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np

import tokendraw
from tokendraw import reference

from .arrays import Arrays
from .jobs import Call, Job

_expected: dict[int, int] = {}  # cases share rows, and the reference is slow


class WrongTokenError(Exception):
    pass


def function_for(module: Any, job: Job) -> Any:
    return module.sample_logits if job.logits else module.sample


def calls(arrays: Arrays, job: Job) -> Iterator[tuple[str, Call]]:
    """A call that draws at step 0, then 1, and so on."""
    rows, settings = (job.rows[0], job.settings_of(0)) if job.single else (job.rows, job.settings)
    names = settings | {"draw": function_for(tokendraw, job), "rows": rows}
    if job.captured:
        names["steps"] = arrays.xp.zeros_like(job.rows[:, 0], dtype=arrays.xp.int64)
        step = "step=steps, advance=True"
    else:
        names["steps"] = count()
        step = "step=next(steps)"
    # Keywords are spelled out as a user would: unpacking a dict would show in a small call's time.
    keywords = "".join(f"{name}={name}, " for name in job.settings)
    yield "tokendraw", eval(f"lambda: draw(rows, {keywords}seed={job.seed}, {step})", names)


def expected_token(arrays: Arrays, job: Job, row: int) -> int:
    values = arrays.get(job.rows[row])
    settings: dict[str, Any] = {
        name: value if np.isscalar(value) else arrays.get(value)
        for name, value in job.settings_of(row).items()
        if name != "logprobs"
    }
    settings |= {"seed": job.seed, "lane": row, "step": 0}
    contents = [
        (name, x.tobytes() if np.ndim(x) else np.float32(x)) for name, x in settings.items()
    ]
    key = hash((job.logits, values.tobytes(), *contents))
    if key not in _expected:
        _expected[key] = int(function_for(reference, job)(values, **settings))
    return _expected[key]


def check(arrays: Arrays, job: Job) -> None:
    """Every token is in range, and that of the last row is the reference's."""
    ((_, call),) = calls(arrays, job)
    drawn = call()
    tokens = arrays.get(getattr(drawn, "tokens", drawn)).reshape(-1)
    if tokens.min() < 0 or tokens.max() >= job.case.vocab:
        raise WrongTokenError(f"tokens range from {tokens.min()} to {tokens.max()}")
    row = len(tokens) - 1
    expected = expected_token(arrays, job, row)
    if tokens[row] != expected:
        raise WrongTokenError(f"seed {job.seed}, row {row}: {tokens[row]}, not {expected}")
