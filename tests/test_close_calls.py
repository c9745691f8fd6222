"""Comparisons too close for float32, yet wider than the 2^-40 within which back ends may differ."""

import functools

import numpy as np
import pytest

from problems import Problem
from rows import make_row
from tokendraw.reference._rules import SLACK, arrival_times

LENGTHS = [1000, 20_011]
MARGINS = [2.0**-36, -(2.0**-36), 2.0**-27, -(2.0**-27)]


def weights_of(row, logits):
    return np.exp(row.astype(np.float64)) if logits else row.astype(np.float64)


def values_of(weights, logits):
    return (np.log(weights) if logits else np.asarray(weights)).astype(np.float32)


def near_the_top_p_cut(rng, length, logits, filters, margin):
    """A row, top_p and step at which the winner of the race is inside the cut by `margin`.

    top_p is too coarse to place the cut so finely, so one light token tunes the total weight.
    """
    weights = make_row(rng, "broad", length, logits=False).astype(np.float64)
    ranked = np.argsort(-weights)
    top_k = filters.get("top_k", length)
    counted = ranked if filters.get("order") == "joint" else ranked[:top_k]
    counted, tuner = counted[:-1], counted[-1]
    weights[ranked[len(counted) :]] *= 2.0**-30  # these stay below the tuner
    row = values_of(weights, logits)
    weights = weights_of(row, logits)

    heavy = ranked[: min(top_k, len(counted))]
    for step in range(100):
        rank = np.argmax(weights[heavy] / arrival_times(heavy, 0, step, 0, np.arange(1)))
        if rank > 3:
            break
    before, total = weights[ranked[:rank]].sum(), weights[counted].sum()
    top_p = float(np.float32(before / (SLACK * total) * (1 - 2.0**-22)))
    row[tuner] = values_of(before / (top_p * SLACK) * (1 + margin) - total, logits)
    return row, top_p, step, ranked[rank]


@functools.lru_cache(maxsize=1)
def top_p_problem(length, logits, top_k, order):
    rng = np.random.default_rng(length)
    filters = {"order": order, **({"top_k": top_k} if top_k else {})}
    made = [near_the_top_p_cut(rng, length, logits, filters, margin) for margin in MARGINS * 2]
    rows, top_p, step, winners = map(np.array, zip(*made, strict=True))
    settings = {"top_p": top_p, "seed": 0, "step": step, "lane": 0, "logprobs": 0, **filters}
    problem = Problem(f"margins {MARGINS * 2}", logits, rows, settings)
    assert (problem.drawn.tokens == winners).tolist() == [margin > 0 for margin in MARGINS * 2]
    return problem


@pytest.mark.parametrize(("top_k", "order"), [(0, "k-then-p"), (50, "k-then-p"), (300, "joint")])
@pytest.mark.parametrize("logits", [False, True], ids=["probs", "logits"])
@pytest.mark.parametrize("length", LENGTHS)
def test_winner_at_the_top_p_cut(length, logits, top_k, order, native):
    top_p_problem(length, logits, top_k, order).check(native)


@functools.lru_cache(maxsize=1)
def race_problem(length, logits, top_k):
    """In each row two tokens have weights in the ratio of their arrival times, but for rounding."""
    rng = np.random.default_rng(length)
    rows = np.tile(values_of(np.full(length, 1e-12), logits), (32, 1))
    for lane, row in enumerate(rows):
        pair = rng.choice(rng.choice([64, length]), 2, replace=False)
        times = arrival_times(pair, 0, 0, lane, np.arange(1))[0]
        row[pair] = values_of(times / times[0], logits)
        first, second = weights_of(row[pair], logits) / times
        assert 2.0**-38 < abs(first / second - 1) < 2.0**-21
    return Problem("dead heats", logits, rows, {"top_k": top_k, "seed": 0, "step": 0})


@pytest.mark.parametrize("top_k", [0, 50])
@pytest.mark.parametrize("logits", [False, True], ids=["probs", "logits"])
@pytest.mark.parametrize("length", [1000, 5000])
def test_dead_heat(length, logits, top_k, native):
    race_problem(length, logits, top_k).check_draw(native)


@pytest.mark.parametrize("logits", [False, True], ids=["probs", "logits"])
@pytest.mark.parametrize("length", LENGTHS)
def test_neighbours_of_the_min_p_cut(length, logits, native):
    """All but one token are the float32 numbers around the threshold, so one of them wins."""
    rng = np.random.default_rng(length)
    min_p = np.float32(rng.uniform(0.4, 0.9, 6))
    threshold = values_of(min_p.astype(np.float64) * SLACK, logits)[:, None]
    rows = (threshold.view(np.int32) + rng.integers(-2, 3, (6, length), np.int32)).view(np.float32)
    rows[:, 7] = values_of(1.0, logits)
    problem = Problem("min-p", logits, rows, {"min_p": min_p, "seed": 0, "logprobs": 0})
    assert np.all(abs(problem.drawn.support / length - 0.5) < 0.2)
    problem.check(native)
