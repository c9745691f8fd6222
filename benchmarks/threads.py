"""Times a batch on several threads and on one, each in a process of its own."""

import os
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from unittest.mock import patch

from .cases import Case
from .measure import Bench
from .results import Result


def measure_here(case: Case) -> Result:
    result = Result.of("", case)
    Bench("cpu", captured=False, peers={}).measure(case, result)
    return result


def measure_in_child(case: Case) -> Result:
    """tokendraw reads its thread count at import."""
    with (
        patch.dict(os.environ, TOKENDRAW_THREADS=str(case.threads)),
        ProcessPoolExecutor(1, get_context("spawn")) as child,
    ):
        return child.submit(measure_here, case).result()


def measure(case: Case, result: Result) -> None:
    several, one = measure_in_child(case), measure_in_child(replace(case, threads=1))
    result.microseconds |= several.microseconds
    result.failures |= one.failures | several.failures
    for name, alias in (("tokendraw", "baseline"), ("read", "baseline read")):
        if name in one.microseconds:
            result.microseconds[alias] = one.microseconds[name]
