"""A step of `Completions` as a contender, and the token that the reference says it should give."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from . import subject
from .arrays import Arrays
from .checks import Expected, fields_of
from .jobs import Call, Job, each_array

MAX_TOKENS = 2048  # more than a clock ever asks of one call
PAD_TOKEN = 0


def bound(package: Any, arrays: Arrays, job: Job) -> Call:
    """The history is the prompt, skipped rows are finished, and lists come from the host."""
    settings = each_array(arrays.get, job.settings)
    prompts = settings.pop("history", np.zeros((job.case.batch, 0), int))
    finished = settings.pop("skip", np.zeros(job.case.batch, bool))
    settings.pop("prompt_length", None)
    texts = package.Completions(prompts, MAX_TOKENS, seed=job.seed, **settings)
    texts.stop(finished)
    rows = job.rows
    texts.propose(rows)  # moves the state to the device
    return lambda: texts.draw(rows)


def expected(arrays: Arrays, job: Job, row: int) -> Expected:
    if "skip" in job.settings and job.settings["skip"][row]:
        return partial(fields_of, PAD_TOKEN)
    settings = {k: x for k, x in job.settings.items() if k not in ("stop_sequences", "logprobs")}
    return subject.expected(arrays, replace(job, settings=settings), row, step=job.case.history)
