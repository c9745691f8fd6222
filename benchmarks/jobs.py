"""Turns a case into the arrays that every contender is handed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from . import drafter, rows
from .arrays import Array, Arrays
from .cases import Case

Call = Callable[[], Any]
PENALTIES = ("repetition_penalty", "frequency_penalty", "presence_penalty")
PHRASE = 16


@dataclass(frozen=True)
class Job:
    case: Case
    rows: Array  # (batch, vocab), or (batch, drafts + 1, vocab)
    settings: dict[str, Any]  # tokendraw's keywords: scalars, or arrays with a batch axis
    seed: int
    captured: bool
    drafts: Array = None
    draft_probs: Array = None

    @property
    def logits(self) -> bool:
        return self.case.form == "logits"

    @property
    def single(self) -> bool:
        """Whether a user would pass one row with no batch axis."""
        return self.case.batch == 1 and isinstance(self.rows, np.ndarray)

    @property
    def largest_k(self) -> int:
        return int(max(self.case.settings.get("top_k", 0), self.case.last_row.get("top_k", 0)))

    def settings_of(self, row: int) -> dict[str, Any]:
        return {
            name: value if np.isscalar(value) else value[row]
            for name, value in self.settings.items()
        }


# Gives each of its ways to do a job, by name; none, if it cannot do that job.
Contender = Callable[[Job], Iterator[tuple[str, Call]]]


def settings_for(arrays: Arrays, case: Case) -> dict[str, Any]:
    settings: dict[str, Any] = dict(case.settings)
    if case.per_row:
        for name, value in case.settings.items():
            column = np.full(case.batch, value, np.int32 if isinstance(value, int) else np.float32)
            column[-1] = case.last_row.get(name, value)
            settings[name] = arrays.put(column)
    if case.history:
        settings["history"] = arrays.integers(0, case.vocab, (case.batch, case.history), seed=1)
    if case.bitmask:
        words = arrays.integers(-(2**31), 2**31, (case.batch, -(-case.vocab // 32)), seed=2)
        settings["bitmask"] = arrays.cast(words, "int32")
    return settings


def with_repeats(arrays: Arrays, job: Job) -> Job:
    """Every fourth phrase, the last included, is the first, which the row's best token follows."""
    phrases = arrays.get(job.settings["history"]).reshape(job.case.batch, -1, PHRASE).copy()
    phrases[:, 3::4] = phrases[:, :1]
    phrases[:, 1, 0] = arrays.get(job.rows.argmax(-1))
    history = arrays.put(phrases.reshape(job.case.batch, -1))
    return replace(job, settings=job.settings | {"history": history})


def with_drafts(arrays: Arrays, job: Job) -> Job:
    drafts, probs = drafter.draft(arrays, job.rows, job.settings, job.seed)
    return replace(job, drafts=drafts, draft_probs=probs if job.case.draft_probs else None)


def jobs_for(arrays: Arrays, case: Case, captured: bool) -> list[Job]:
    """A small batch comes several times, so that no time depends on the luck of one row."""
    positions = case.drafts + 1
    values = rows.logits(arrays, case.rows, case.vocab, max(case.batch, rows.BLOCK) * positions)
    if case.drafts:
        values = values.reshape(-1, positions, case.vocab)
    if case.form == "probs":
        values = arrays.softmax(values)
    values = arrays.cast(values, case.dtype)
    settings = settings_for(arrays, case)
    starts = range(0, len(values) - case.batch + 1, case.batch)
    jobs = [Job(case, values[i : i + case.batch], settings, i, captured) for i in starts]
    if case.repeats:
        jobs = [with_repeats(arrays, job) for job in jobs]
    return [with_drafts(arrays, job) for job in jobs] if case.drafts else jobs
