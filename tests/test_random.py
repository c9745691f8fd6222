"""Random combinations of all settings give the reference's results.

TOKENDRAW_TEST_ROUNDS=n tries n times as many.
"""

import functools
import os

import pytest

from random_problems import random_problem

ROUNDS = int(os.environ.get("TOKENDRAW_TEST_ROUNDS", "1"))
PROBLEMS_IN_A_TEST = 10
TESTS = {1: 2, 63: 4, 64: 4, 65: 4, 1000: 6, 2048: 6, 2049: 6, 5000: 20, 50_257: 10, 151_936: 5}


@functools.lru_cache(maxsize=1)
def problems(length, part):
    first = part * PROBLEMS_IN_A_TEST
    return [random_problem(length, first + i) for i in range(PROBLEMS_IN_A_TEST)]


@pytest.mark.parametrize(
    ("length", "part"),
    [(length, part) for length, parts in TESTS.items() for part in range(parts * ROUNDS)],
)
def test_random_settings(length, part, native):
    for problem in problems(length, part):
        problem.check(native)
