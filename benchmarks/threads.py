"""Times a batch on several threads and on one, each in a process of its own."""

import os
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path
from unittest.mock import patch

from .arrays import NumpyArrays
from .builds import Build
from .cases import Case
from .checks import Checks
from .clocks import WallClock
from .measure import Bench
from .results import OURS, Result


def measure_here(case: Case, folders: dict[str, Path | None]) -> Result:
    result = Result.of("", case)
    builds = {name: Build(folder) for name, folder in folders.items()}
    with Checks(1) as checks:
        Bench(NumpyArrays(), WallClock(), builds, checks).measure(case, result)
        checks.settle()
    return result


def measure_in_child(case: Case, folders: dict[str, Path | None]) -> Result:
    """tokendraw reads its thread count at import."""
    with (
        patch.dict(os.environ, TOKENDRAW_THREADS=str(case.threads)),
        ProcessPoolExecutor(1, get_context("spawn")) as child,
    ):
        return child.submit(measure_here, case, folders).result()


def measure(builds: dict[str, Build], case: Case, result: Result) -> None:
    several = measure_in_child(case, {name: build.folder for name, build in builds.items()})
    one = measure_in_child(replace(case, threads=1), {OURS: None})
    result.microseconds |= several.microseconds
    result.failures |= one.failures | several.failures
    for name, alias in ((OURS, "baseline"), ("read", "baseline read")):
        if name in one.microseconds:
            result.microseconds[alias] = one.microseconds[name]
