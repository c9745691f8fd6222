"""Random combinations of all settings give the reference's results.

TOKENDRAW_TEST_ROUNDS=n tries n times as many.
"""

import functools
import os

import pytest

from random_problems import (
    lists_problem,
    random_problem,
    research_problem,
    verify_lists_problem,
    verify_problem,
)
from score_problems import plain_score_problem, score_problem

ROUNDS = int(os.environ.get("TOKENDRAW_TEST_ROUNDS", "1"))
PROBLEMS_IN_A_TEST = 10
TESTS = {1: 2, 63: 4, 64: 4, 65: 4, 1000: 6, 2048: 6, 2049: 6, 5000: 20, 50_257: 10, 151_936: 5}
FEWER_TESTS = {1: 1, 63: 2, 65: 2, 1000: 3, 2049: 3, 5000: 8, 50_257: 2, 151_936: 1}


@functools.lru_cache(maxsize=1)
def problems(make, length, part):
    first = part * PROBLEMS_IN_A_TEST
    return [make(length, first + i) for i in range(PROBLEMS_IN_A_TEST)]


def in_parts(tests):
    cases = [(length, part) for length, parts in tests.items() for part in range(parts * ROUNDS)]
    return pytest.mark.parametrize(("length", "part"), cases)


@in_parts(TESTS)
def test_random_settings(length, part, native):
    for problem in problems(random_problem, length, part):
        problem.check(native)


@in_parts(FEWER_TESTS)
def test_random_research_settings(length, part, native):
    for problem in problems(research_problem, length, part):
        problem.check(native)


@in_parts(FEWER_TESTS)
def test_random_speculation(length, part, native):
    for problem in problems(verify_problem, length, part):
        problem.check(native)


@in_parts(FEWER_TESTS)
def test_random_lists(length, part, native):
    for problem in problems(lists_problem, length, part):
        problem.check(native)


@in_parts(FEWER_TESTS)
def test_random_speculation_with_lists(length, part, native):
    for problem in problems(verify_lists_problem, length, part):
        problem.check(native)


@in_parts(FEWER_TESTS)
def test_random_scores(length, part, native):
    for problem in problems(score_problem, length, part):
        problem.check(native)


@in_parts(dict.fromkeys(FEWER_TESTS, 1))
def test_random_plain_scores(length, part, native):
    for problem in problems(plain_score_problem, length, part):
        problem.check(native)
