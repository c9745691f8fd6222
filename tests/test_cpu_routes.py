"""Everyday calls take the CPU's route that is meant for them, and give the reference's results."""

import functools
from collections import Counter

import numpy as np
import pytest

import tokendraw
from backends import BACKENDS, forced
from layouts import BFLOAT16
from problems import Problem
from rows import KINDS, make_rows, pack_bits

ROWS, WIDTH = 3, 32_011
K_AND_P = {"top_k": 50, "top_p": 0.9}
P = {"top_p": 0.95}
RL = {**P, "logprobs": 0}
RAW = {"logprobs": 5, "logprobs_of": "raw"}
SAVINGS = ("tallied", "cut", "deferred", "best_patched")

on_each_isa = pytest.mark.parametrize(
    "cpu_backend", [each for each in BACKENDS if "cpu" in each.route], ids=lambda each: each.name
)


def best_tokens(rows, count):
    return np.argsort(-rows.astype(np.float32), axis=-1, kind="stable")[:, :count]


def penalties(rng, rows):
    history = rng.integers(-1, WIDTH, (ROWS, 600))
    history[:, ::3] = rng.choice(best_tokens(rows, 100), 200, axis=1)
    settings = {"repetition_penalty": 1.3, "frequency_penalty": 0.1, "presence_penalty": 0.2}
    return {"history": history, "prompt_length": 200, **settings}


def bias(rng, rows):
    """Some of the best tokens are lowered, some others raised past them, and some listed twice."""
    ids = np.hstack([best_tokens(rows, 5), rng.integers(0, WIDTH, (ROWS, 100))])
    ids = np.hstack([ids, ids[:, ::4]])
    return {"bias": (ids, rng.normal(0, 6, ids.shape).astype(np.float32))}


def bitmask(rng, rows):
    return {"bitmask": pack_bits(rng.random(rows.shape) < [[0.97], [0.5], [0.005]])}


# The savings that each row of a call gets, its settings, and what makes its operands.
CALLS = {
    "greedy": ("", {"temperature": 0}),
    "temperature": ("", {"temperature": 0.8}),
    "k p": ("", K_AND_P),
    "p": ("deferred", P),
    "temperature, logprob": ("tallied", {"temperature": 0.8, "logprobs": 0}),
    "k p, raw": ("tallied", K_AND_P | RAW),
    "k p, unfiltered": ("tallied", K_AND_P | {"logprobs": 3, "logprobs_of": "unfiltered"}, bias),
    "p, logprob": ("tallied cut", RL),
    "p, logprob, cold": ("tallied cut", RL | {"temperature": 0.05, "vocab_offset": 70}),
    "p, min-p, logprobs": ("tallied cut", {"top_p": 0.99, "min_p": 1e-4, "logprobs": 4, "n": 3}),
    "p, logprob, edits": ("tallied cut", RL | {"ties": "transformers"}, penalties, bitmask),
    "greedy, penalties": ("best_patched", {"temperature": 0}, penalties),
    "temperature, penalties": ("best_patched", {"temperature": 1.5}, penalties),
    "k p, penalties": ("best_patched", K_AND_P | {"logprobs": 2}, penalties),
    "p, penalties": ("best_patched deferred", {"top_p": 0.6, "vocab_offset": 70}, penalties),
    "k p, bitmask": ("", K_AND_P, bitmask),
    "k p, bias": ("best_patched", K_AND_P | {"logprobs": 2}, bias),
    "server, k p": ("tallied best_patched", K_AND_P | RAW, penalties, bias, bitmask),
    "server, p": ("tallied best_patched deferred", P | RAW, penalties, bias, bitmask),
    "server, min-p": ("tallied best_patched", {"min_p": 0.05} | RAW, penalties, bitmask),
    "k=120, penalties": ("best_patched", {"top_k": 120, "logprobs": 0}, penalties),
}


@functools.lru_cache(maxsize=len(CALLS))
def problem_of(name, kind="peaked"):
    _, settings, *makers = CALLS[name]
    turn = list(CALLS).index(name) + KINDS.index(kind)
    rng = np.random.default_rng(turn)
    dtype = BFLOAT16 if turn % 5 == 4 else np.float32
    rows = make_rows((ROWS, WIDTH), kind, dtype=dtype, seed=turn)
    settings = {"seed": turn, **settings}
    for make in makers:
        settings |= make(rng, rows)
    return Problem(f"{name} on {kind} rows", True, rows, settings)


def routes_taken(backend, check, **route):
    names = tokendraw._native._routes().split()
    counts = np.zeros(len(names), np.uint32)
    with backend.forced(), forced(**backend.route, **route, counts=counts.ctypes.data):
        check(backend)
    return Counter(dict(zip(names, counts.tolist(), strict=True)))


def savings(taken):
    return {name: taken[name] for name in SAVINGS if taken[name]}


@on_each_isa
@pytest.mark.parametrize("name", CALLS)
def test_a_call_takes_its_route(name, cpu_backend):
    taken = routes_taken(cpu_backend, problem_of(name).check_draw)
    assert savings(taken) == dict.fromkeys(CALLS[name][0].split(), ROWS)
    assert (taken["streamed"], taken["cut"] + taken["finish"]) == (ROWS, ROWS)


@on_each_isa
def test_a_filtered_row_is_cut(cpu_backend):
    assert routes_taken(cpu_backend, problem_of("p").check_filter)["cut"] == ROWS


@on_each_isa
@pytest.mark.parametrize("name", ["p, logprob", "server, p"])
def test_no_saving_serves_a_new_feature(name, cpu_backend):
    assert not savings(routes_taken(cpu_backend, problem_of(name).check_draw, shortcuts=False))


@pytest.mark.parametrize("kind", KINDS[1:])
def test_other_kinds_of_rows(kind, cpu):
    for name in list(CALLS)[4 + KINDS.index(kind) % 2 :: 2]:
        problem_of(name, kind).check_draw(cpu)


@pytest.mark.parametrize("name", ["k p, raw", "p, logprob", "k p, bias", "server, p"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_bad_value_far_from_the_best(name, value, cpu):
    good = problem_of(name)
    rows = good.rows.copy()
    rows[0, 15_000:15_008], rows[1] = value, -np.inf
    problem = Problem(good.label, True, rows, good.settings)
    problem.check_draw(cpu)
    tokens = getattr(problem.drawn, "tokens", problem.drawn)
    assert (tokens < 0).tolist() == [True, True, False]


@pytest.mark.parametrize("values", [[np.nan], [np.inf], [3e38, 3e38], [-np.inf, np.inf]])
def test_a_bias_that_spoils_a_light_token(values, cpu):
    rows = problem_of("k p").rows.astype(np.float32)
    given = np.zeros((ROWS, len(values)), np.float32)
    given[1] = values
    ids = np.repeat(rows.argmin(-1)[:, None], len(values), 1)
    problem = Problem("bias", True, rows, {"seed": 1, "bias": (ids, given), **K_AND_P})
    problem.check_draw(cpu)
    assert (problem.drawn < 0).tolist() == [False, True, False]
