"""`verify` as a contender, and what the reference says it should give."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import tokendraw

from .arrays import Arrays
from .checks import Expected
from .jobs import Call, Job
from .subject import by_reference


def bound(package: Any, arrays: Arrays, job: Job) -> Call:
    """The step stays at 0, for which the drafts were drawn. Capture needs it on the device."""
    step = arrays.put(np.zeros(job.case.batch, np.int64))
    given = job.drafts, job.rows, job.draft_probs
    return partial(package.verify, *given, seed=job.seed, step=step, **job.settings)


def expected(arrays: Arrays, job: Job, row: int) -> Expected:
    given = job.drafts, job.rows, job.draft_probs
    parts = (arrays.get(part[row]) for part in given if part is not None)
    return partial(by_reference, "verify", *parts, seed=job.seed, lane=row, **job.settings)


def acceptance(arrays: Arrays, jobs: list[Job]) -> float:
    """The share accepted of the drafts that were reached."""
    counts = np.concatenate([arrays.get(bound(tokendraw, arrays, job)().count) for job in jobs])
    return float((counts - 1).sum() / np.minimum(counts, jobs[0].case.drafts).sum())


def all_rows(arrays: Arrays, job: Job) -> Job:
    """A job whose one array holds every row that `verify` is given."""
    parts = [job.rows, job.draft_probs] if job.case.draft_probs else [job.rows]
    return replace(job, rows=arrays.xp.concatenate(parts, 1))
