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
    "p, logprob": ("cut", RL),
    "p, logprob, cold": ("cut", RL | {"temperature": 0.05, "vocab_offset": 70}),
    "p, min-p, logprobs": ("cut", {"top_p": 0.99, "min_p": 1e-4, "logprobs": 4, "n": 3}),
    "p, logprob, edits": ("cut", RL | {"ties": "transformers"}, penalties, bitmask),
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
    assert (taken["streamed"], taken["finish"]) == (ROWS, ROWS)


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


def check_route(backend, problem, **expected):
    taken = routes_taken(backend, problem.check_draw)
    assert {name: taken[name] for name in expected} == expected


SHORT_CALLS = [
    (5, {"temperature": 0.8}),
    (5, {"temperature": 0, "logprobs": 0, "logprobs_of": "raw"}),
    (24, {"top_p": 0.9, "logprobs": 0}),
    (65, {"min_p": 0.05, "top_p": 0.8, "order": "min-p-first", "vocab_offset": 128}),
    (150, {"top_p": 0.9, "ties": "keep", "logprobs": 0, "logprobs_of": "unfiltered"}),
    (500, {"top_k": 2}),
    (1024, {"top_k": 100}),
    (1025, {"top_k": 250, "top_p": 0.9, "ties": "transformers"}),
    (8192, {"top_k": 1000, "min_p": 1e-4, "logprobs": 0}),
]


@on_each_isa
@pytest.mark.parametrize("dtype", [np.float32, BFLOAT16], ids=["float32", "bfloat16"])
@pytest.mark.parametrize(("width", "settings"), SHORT_CALLS)
def test_short_rows_are_lined_up(width, settings, dtype, cpu_backend):
    rows = make_rows((12, width), dtype=dtype, seed=width)
    allowed = np.random.default_rng(0).random((12, 128 + width)) < 0.9
    masks = {} if "logprobs_of" in settings else {"bitmask": pack_bits(allowed)}
    problem = Problem("short", True, rows, {"seed": 1, "step": 0, **settings, **masks})
    check_route(cpu_backend, problem, short=12, finish=0)


@pytest.mark.parametrize("logits", [True, False], ids=["logits", "probs"])
@pytest.mark.parametrize("kind", KINDS)
def test_other_kinds_of_short_rows(kind, logits, cpu):
    for width, settings in SHORT_CALLS:
        if logits or "temperature" not in settings:
            rows = make_rows((6, width), kind, logits, seed=width)
            Problem(kind, logits, rows, {"seed": 2, "step": 0, **settings}).check_draw(cpu)


@on_each_isa
@pytest.mark.parametrize("width", [1, 2, 4, 5, 15, 24])
def test_noise_is_forecast_while_the_lanes_count_up(width, cpu_backend):
    rows = make_rows((300, width), "broad")
    rows[100, 0] = np.nan
    lanes = (2**32 - 20 + np.arange(300)) % 2**32
    steps = np.arange(300) // 150
    count = np.where(np.arange(300) == 200, 1, width)
    settings = {"seed": 3, "lane": lanes, "step": steps, "count": count, "vocab_offset": 64}
    problem = Problem("forecast", True, rows, settings)
    check_route(cpu_backend, problem, short=299, forecast=296 - 2 * (width > 1))
    problem = Problem("seeds", True, rows, {"seed": np.arange(300), "lane": lanes})
    check_route(cpu_backend, problem, short=299, forecast=0)


MANY_DRAWS = {
    "no filter": ({"n": 300},),
    "p": ({"n": 16, **P},),
    "p, logprobs": ({"n": 257, **P, "logprobs": 2, "vocab_offset": 70},),
    "k p": ({"n": 600, **K_AND_P, "ties": "transformers"}, penalties, bitmask),
    "min-p": ({"n": 3, "min_p": 1e-4, "temperature": 0.9}, bias),
    "typical": ({"n": 70, "typical_p": 0.9, "order": "temperature-last", "temperature": 3},),
}


def many_draws(name, kind, width):
    settings, *makers = MANY_DRAWS[name]
    rows = make_rows((ROWS, width), kind, seed=5)
    for make in makers:
        settings = settings | make(np.random.default_rng(5), rows)
    return Problem(f"{name} on {kind} rows", True, rows, {"seed": 5, "step": 0, **settings})


@on_each_isa
@pytest.mark.parametrize("name", MANY_DRAWS)
def test_many_draws_run_in_blocks(name, cpu_backend):
    check_route(cpu_backend, many_draws(name, "peaked", WIDTH), blocks=ROWS)


@pytest.mark.parametrize("kind", KINDS[1:])
def test_many_draws_from_other_kinds_of_rows(kind, cpu):
    for name in ("no filter", "p, logprobs", "typical"):
        many_draws(name, kind, 700).check_draw(cpu)


# Settings whose cut is sifted for, in every row of the kinds of a language model.
SIFTED = {
    "p": RL,
    "half": {"top_p": 0.5, "temperature": 3, "logprobs": 2, "vocab_offset": 70},
    "k": {"top_k": 9000, "logprobs": 0},
    "k, falling ids": {"top_k": 2000, "ties": "transformers", "logprobs": 0},
    "sigma": {"top_n_sigma": 2.5, "logprobs": 0},
    "typical": {"typical_p": 0.9, "temperature": 1.6, "logprobs": 0},
}


@functools.lru_cache(maxsize=1)
def sifted(name, kind, dtype=np.float32, logits=True, width=WIDTH, shift=0):
    settings = {key: x for key, x in SIFTED[name].items() if logits or key != "temperature"}
    rows = make_rows((ROWS, width), kind, logits, dtype, seed=7)
    rows += shift
    return Problem(f"{name} on {kind} rows", logits, rows, {"seed": 7, "step": 0, **settings})


@on_each_isa
@pytest.mark.parametrize("dtype", [np.float32, BFLOAT16], ids=["float32", "bfloat16"])
@pytest.mark.parametrize("kind", ["peaked", "broad", "low-ids-first"])
@pytest.mark.parametrize("name", SIFTED)
def test_a_cut_is_sifted_for(name, kind, dtype, cpu_backend):
    check_route(cpu_backend, sifted(name, kind, dtype), cut=ROWS, surveyed=0)


@on_each_isa
@pytest.mark.parametrize("name", ["p", "k"])
@pytest.mark.parametrize("form", [{"logits": False}, {"shift": 3000}, {"kind": "flat"}], ids=str)
def test_so_is_that_of_other_rows(name, form, cpu_backend):
    check_route(cpu_backend, sifted(name, **{"kind": "broad"} | form), cut=ROWS, surveyed=0)


@pytest.mark.parametrize("logits", [True, False], ids=["logits", "probs"])
@pytest.mark.parametrize("kind", KINDS)
def test_cuts_of_other_kinds_of_rows(kind, logits, cpu):
    for name in SIFTED:
        sifted(name, kind, logits=logits, width=20_011).check_draw(cpu)


@on_each_isa
def test_a_sample_that_misleads_is_not_believed(cpu_backend):
    """Whichever groups are sampled, some row has far heavier or far lighter tokens in those."""
    rows = make_rows((38, WIDTH), "broad").astype(np.float32)
    for i, row in enumerate(rows):
        row[np.arange(WIDTH) // 64 % 19 == i // 2] += 3 if i % 2 else -3
    for settings in SIFTED.values():
        Problem("uneven", True, rows, {"seed": 1, "step": 0, **settings}).check_draw(cpu_backend)


@on_each_isa
@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint16])
def test_ids_are_timed_by_a_table(dtype, cpu_backend):
    rng = np.random.default_rng(0)
    ids = np.array([rng.permutation(60_000)[:WIDTH] for _ in range(ROWS)], dtype)
    if dtype != np.uint16:
        ids[1, ::2] += 2**30  # past the table
    problem = Problem("ids", True, make_rows(ids.shape, "broad"), {"seed": 4, "ids": ids})
    assert routes_taken(cpu_backend, problem.check_draw)["timetable"] >= ROWS


@pytest.mark.parametrize("ties", ["lowest-id", "transformers"])
@pytest.mark.parametrize("kind", ["broad", "few-levels", "flat", "zeros", "masked"])
def test_long_lists_are_in_order(kind, ties, cpu):
    rows = make_rows((2, 9001), kind)
    for logprobs in (300, 9001):
        Problem(kind, True, rows, {"seed": 0, "logprobs": logprobs, "ties": ties}).check_draw(cpu)
