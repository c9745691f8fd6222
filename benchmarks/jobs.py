"""Turns a case into the arrays that every contender is handed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from operator import itemgetter
from typing import Any

import numpy as np

from . import drafter, operands, rows
from .arrays import Array, Arrays
from .cases import PENALTY_SETTINGS, Case

Call = Callable[[], Any]
PENALTIES = tuple(PENALTY_SETTINGS)
COMMON = {"temperature", "top_k", "top_p", "min_p", "history", *PENALTIES}  # most peers have these
PHRASE = 16


def each_array(change: Callable[[Array], Array], settings: dict[str, Any]) -> dict[str, Any]:
    def changed(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(change, value))
        return value if np.isscalar(value) else change(value)

    return {name: changed(value) for name, value in settings.items()}


@dataclass(frozen=True)
class Job:
    case: Case
    rows: Array  # (batch, vocab), or (batch, drafts + 1, vocab)
    settings: dict[str, Any]  # tokendraw's keywords: scalars, or arrays with a batch axis
    seed: int
    captured: bool
    drafts: Array = None
    draft_probs: Array = None
    passed: dict[str, Any] = field(default_factory=dict)  # other forms of "rows" and of settings
    before: Call = field(default=lambda: None)  # writes the rows

    @property
    def needs(self) -> set[str]:
        """What a peer must have to do this job."""
        greedy = self.case.settings.get("temperature") == 0
        return {*self.settings, *["greedy"] * greedy, *filter(None, [self.case.function])}

    @property
    def logits(self) -> bool:
        return self.case.form == "logits"

    @property
    def single(self) -> bool:
        """Whether a user would pass one row with no batch axis."""
        is_alone = self.case.batch == 1 and not self.case.completions
        return is_alone and isinstance(self.rows, np.ndarray)

    @property
    def largest_k(self) -> int:
        return int(max(self.case.settings.get("top_k", 0), self.case.last_row.get("top_k", 0)))

    def settings_of(self, row: int) -> dict[str, Any]:
        return each_array(lambda array: array[row], self.settings)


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


def card_jobs(arrays: Arrays, case: Case, captured: bool) -> list[Job]:
    """A large batch repeats the distinct rows, each with its operands."""
    count = max(case.batch, case.distinct // case.batch * case.batch)
    order = arrays.put(np.arange(count) % case.distinct)
    values = arrays.cast(rows.logits(arrays, case.rows, case.width, case.distinct), case.dtype)
    values = values[order]
    given = each_array(lambda array: arrays.put(array)[order], operands.for_rows(arrays, case))
    jobs = []
    for start in range(0, count, case.batch):
        part = itemgetter(slice(start, start + case.batch))
        settings = case.settings | each_array(part, given)
        passed = operands.as_passed(case, part(values), settings)
        jobs.append(Job(case, part(values), settings, start, captured, passed=passed))
    return jobs


def distinct_jobs(arrays: Arrays, case: Case, captured: bool) -> list[Job]:
    positions = case.drafts + 1
    values = rows.logits(arrays, case.rows, case.vocab, max(case.batch, rows.BLOCK) * positions)
    if case.drafts:
        values = values.reshape(-1, positions, case.vocab)
    if case.form == "probs":
        values = arrays.softmax(values)
    values = arrays.cast(values, case.dtype)
    settings = settings_for(arrays, case)
    starts = range(0, len(values) - case.batch + 1, case.batch)
    return [Job(case, values[i : i + case.batch], settings, i, captured) for i in starts]


def jobs_for(arrays: Arrays, case: Case, captured: bool) -> list[Job]:
    """A small batch comes several times, so that no time depends on the luck of one row."""
    jobs = (card_jobs if case.distinct else distinct_jobs)(arrays, case, captured)
    if case.repeats:
        jobs = [with_repeats(arrays, job) for job in jobs]
    return [with_drafts(arrays, job) for job in jobs] if case.drafts else jobs
