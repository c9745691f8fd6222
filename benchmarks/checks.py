"""Compares rows of results with the reference's, in other processes, while nothing is timed."""

import dataclasses
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import numpy as np

from .arrays import Array
from .results import Result

TOLERANCE = 1e-5  # the contract's bound on reported numbers
ROUNDED = 2**-7  # relative, for a gradient, which may be bfloat16

Fields = dict[str, Array]
Expected = Callable[[], Fields]  # gives one row's right result, and can be pickled


class WrongResultError(Exception):
    pass


def fields_of(result: Any) -> Fields:
    """The arrays of any result. A bare array is called tokens, even if it holds filtered rows."""
    if dataclasses.is_dataclass(result):
        return {field.name: getattr(result, field.name) for field in dataclasses.fields(result)}
    return result._asdict() if hasattr(result, "_asdict") else {"tokens": result}


def difference(got: Fields, expected: Fields) -> str | None:
    """Where fewer draws are expected than were made, the first ones are compared."""
    for name, right in expected.items():
        right, found = np.ravel(right), np.ravel(got[name])
        found = found[: len(right)]
        tolerance = TOLERANCE if right.dtype.kind == "f" else 0
        relative = ROUNDED if name == "gradient" else tolerance
        wrong = np.flatnonzero(~np.isclose(found, right, rtol=relative, atol=tolerance))
        if len(wrong):
            return f"{name}[{wrong[0]}] is {found[wrong[0]]}, not {right[wrong[0]]}"
    return None


def judge(expected: Expected, answers: dict[str, Fields]) -> dict[str, str | None]:
    right = expected()
    return {name: difference(got, right) for name, got in answers.items()}


class Checks:
    def __init__(self, processes: int | None = None) -> None:
        processes = processes or min(16, os.cpu_count() or 1)
        self.pool = ProcessPoolExecutor(processes, get_context("spawn"))
        self.waiting: list[tuple[Result, str, Expected, dict[str, Fields]]] = []
        for _ in range(processes):  # they start while torch is being imported
            self.pool.submit(int)

    def __enter__(self) -> "Checks":
        return self

    def __exit__(self, *_: object) -> None:
        self.pool.shutdown(cancel_futures=True)

    def add(self, result: Result, row: str, expected: Expected, answers: dict[str, Fields]) -> None:
        """`answers` has what each contender gave for that row."""
        self.waiting.append((result, row, expected, answers))

    def settle(self) -> None:
        """Notes each wrong answer as a failure of its result, whose time is then dropped."""
        waiting, self.waiting = self.waiting, []
        verdicts = [self.pool.submit(judge, *check[2:]) for check in waiting]
        for (result, row, _, _), verdict in zip(waiting, verdicts, strict=True):
            for name, wrong in verdict.result().items():
                if wrong:
                    result.fail(name, WrongResultError(f"{row}: {wrong}"))
