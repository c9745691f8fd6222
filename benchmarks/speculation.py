"""`verify` as a contender, and the check of its tokens."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

import tokendraw
from tokendraw import reference

from .arrays import Arrays
from .jobs import Call, Job
from .subject import WrongTokenError


def bound(arrays: Arrays, job: Job) -> Call:
    """The step stays at 0, for which the drafts were drawn. Capture needs it on the device."""
    step = arrays.put(np.zeros(job.case.batch, np.int64))
    given = job.drafts, job.rows, job.draft_probs
    return partial(tokendraw.verify, *given, seed=job.seed, step=step, **job.settings)


def calls(arrays: Arrays, job: Job) -> Iterator[tuple[str, Call]]:
    yield "tokendraw", bound(arrays, job)


def check(arrays: Arrays, job: Job) -> None:
    """No sequence is bad, and the tokens of the last are the reference's."""
    tokens = arrays.get(bound(arrays, job)().tokens)
    if tokens[:, 0].min() < 0:
        raise WrongTokenError(f"seed {job.seed}: a sequence has no tokens")
    drafts, logits = arrays.get(job.drafts[-1]), arrays.get(job.rows[-1])
    probs = arrays.get(job.draft_probs[-1]) if job.case.draft_probs else None
    lane = len(tokens) - 1
    expected = reference.verify(drafts, logits, probs, seed=job.seed, lane=lane, **job.settings)
    if not np.array_equal(tokens[-1], expected.tokens):
        raise WrongTokenError(f"seed {job.seed}, row {lane}: {tokens[-1]}, not {expected.tokens}")


def acceptance(arrays: Arrays, jobs: list[Job]) -> float:
    """The share accepted of the drafts that were reached."""
    counts = np.concatenate([arrays.get(bound(arrays, job)().count) for job in jobs])
    return float((counts - 1).sum() / np.minimum(counts, jobs[0].case.drafts).sum())


def all_rows(arrays: Arrays, job: Job) -> Job:
    """A job whose one array holds every row that `verify` is given."""
    parts = [job.rows, job.draft_probs] if job.case.draft_probs else [job.rows]
    return replace(job, rows=arrays.xp.concatenate(parts, 1))
