"""Comparisons too close for float32, yet wider than the 2^-40 within which back ends may differ."""

import functools

import numpy as np
import pytest

from problems import Problem
from random_problems import SeededFilterProblem, VerifyProblem
from rows import make_row
from tokendraw.reference._rules import ACCEPTANCE, SLACK, arrival_times, philox, uniform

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
@pytest.mark.parametrize("length", [150, *LENGTHS])
def test_winner_at_the_top_p_cut(length, logits, top_k, order, native):
    top_p_problem(length, logits, top_k, order).check(native)


@functools.lru_cache(maxsize=1)
def race_problem(length, logits, top_k):
    """In each row two tokens have weights in the ratio of their arrival times, but for rounding."""
    rng = np.random.default_rng(length)
    rows = np.tile(values_of(np.full(length, 1e-12), logits), (32, 1))
    for lane, row in enumerate(rows):
        pair = rng.choice(rng.choice([min(64, length), length]), 2, replace=False)
        times = arrival_times(pair, 0, 0, lane, np.arange(1))[0]
        row[pair] = values_of(times / times[0], logits)
        first, second = weights_of(row[pair], logits) / times
        assert 2.0**-38 < abs(first / second - 1) < 2.0**-21
    return Problem("dead heats", logits, rows, {"top_k": top_k, "seed": 0, "step": 0})


@pytest.mark.parametrize("top_k", [0, 50])
@pytest.mark.parametrize("logits", [False, True], ids=["probs", "logits"])
@pytest.mark.parametrize("length", [5, 100, 1000, 5000])
def test_dead_heat(length, logits, top_k, native):
    race_problem(length, logits, top_k).check_draw(native)


@pytest.mark.parametrize("logits", [False, True], ids=["probs", "logits"])
def test_dead_heat_in_one_of_many_draws(logits, native):
    one = race_problem(1000, logits, 0)
    Problem(one.label, logits, one.rows, one.settings | {"n": 64}).check_draw(native)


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


# The research filters, and speculation

FINE_MARGINS = [1e-5, -1e-5, 1e-7, -1e-7, 1e-9, -1e-9]


def tune(row, column, span, logits, excess, margin):
    """Scales one weight by up to e^span either way, until `excess()` is just beyond `margin`."""
    weight = weights_of(row[column], logits)

    def is_beyond(exponent):
        row[column] = values_of(weight * np.exp(exponent), logits)
        return excess() / margin >= 1

    short, beyond = (-span, span) if is_beyond(span) else (span, -span)
    assert is_beyond(beyond) and not is_beyond(short)
    for _ in range(26):
        middle = (short + beyond) / 2
        short, beyond = (short, middle) if is_beyond(middle) else (middle, beyond)
    is_beyond(beyond)


def critical_value(name, weights, column):
    """The value of a setting at which `column` is exactly on its threshold."""
    p = weights / weights.sum()
    surprise = -np.log(p)
    entropy = np.sum(p * surprise)
    if name == "top_n_sigma":
        return (surprise[column] - surprise.min()) * SLACK / surprise.std()
    if name == "typical_p":
        distance = abs(surprise - entropy)
        return p[distance < distance[column]].sum() / SLACK
    if name == "eta_cutoff":
        return max(p[column] / SLACK, (p[column] / SLACK * np.exp(entropy)) ** 2)
    return p[column] / SLACK


def near_a_threshold(rng, name, length, logits, top_k, margin):
    """A row, setting and step at which `margin` decides whether the race's winner is kept."""
    row = values_of(make_row(rng, "broad", length, logits=False), logits)
    ranked = np.argsort(-row)
    seen = ranked if name == "top_n_sigma" or not top_k else ranked[:top_k]
    for step in range(1000):
        times = arrival_times(ranked[: top_k or None], 0, step, 0, np.arange(1))
        rank = int(np.argmax(weights_of(row[ranked[: top_k or None]], logits) / times))
        if 8 < rank < 100:
            break
    # XTC spares the winner if the next in rank falls short of the threshold.
    target = rank + (name == "xtc_threshold")

    def critical():
        return critical_value(name, weights_of(row[seen], logits), target)

    def excess():
        return value / critical() - 1

    value = float(np.float32(critical() * (1 + margin)))
    tune(row, seen[len(seen) * 4 // 5], 0.05, logits, excess, margin)
    assert abs(excess() - margin) < 3e-9  # the step of a float32 tuner
    return row, value, step, ranked[rank]


@functools.lru_cache(maxsize=1)
def threshold_problem(name, length, logits, top_k):
    rng = np.random.default_rng(length)
    made = [near_a_threshold(rng, name, length, logits, top_k, margin) for margin in FINE_MARGINS]
    rows, values, step, winners = map(np.array, zip(*made, strict=True))
    settings = {name: values, "top_k": top_k, "seed": 0, "step": step, "lane": 0, "logprobs": 0}
    settings["xtc_probability"] = int(name == "xtc_threshold")
    problem = SeededFilterProblem(f"margins {FINE_MARGINS}", logits, rows, settings)
    kept = (np.array(FINE_MARGINS) > 0) != name.endswith("cutoff")
    assert (problem.drawn.tokens == winners).tolist() == kept.tolist()
    return problem


@pytest.mark.parametrize(("length", "top_k"), [(1000, 0), (20_011, 0), (20_011, 300)])
@pytest.mark.parametrize("logits", [False, True], ids=["probs", "logits"])
@pytest.mark.parametrize(
    "name", ["top_n_sigma", "typical_p", "epsilon_cutoff", "eta_cutoff", "xtc_threshold"]
)
def test_winner_at_a_research_threshold(name, length, logits, top_k, backend):
    threshold_problem(name, length, logits, top_k).check(backend)


def two_levels(length, logits, margin):
    """Ten heavy tokens lie 2^-20 + `margin` further from the mean than the light ones."""
    row = values_of([0.1] * 10 + [1e-6] + [1 / (length - 11)] * (length - 11), logits)

    def excess():
        w = weights_of(row, logits)
        return np.log(w[0] * w[-1]) - 2 * np.average(np.log(w), weights=w) - 2.0**-20

    tune(row, slice(10), 0.01, logits, excess, margin)
    tune(row, 10, 3, logits, excess, margin)
    assert abs(excess() - margin) < 1e-10
    return row


@functools.lru_cache(maxsize=1)
def two_level_problem(length, logits):
    margins = [1e-7, -1e-7, 1e-9, -1e-9]
    rows = np.array([two_levels(length, logits, margin) for margin in margins])
    settings = {"typical_p": 0.3, "seed": 0, "n": 8, "logprobs": 0}
    problem = Problem(f"margins {margins}", logits, rows, settings)
    assert problem.drawn.support.tolist() == [length - 11, length - 1] * 2
    return problem


@pytest.mark.parametrize("logits", [False, True], ids=["probs", "logits"])
@pytest.mark.parametrize("length", LENGTHS)
def test_typical_distances_on_either_side_of_the_mean(length, logits, backend):
    two_level_problem(length, logits).check(backend)


def near_acceptance(rng, length, top_k, lane, margin):
    """A target, a draft and its row, in which p exceeds u * q by `margin`."""
    target = make_row(rng, "broad", length, logits=True)
    ranked = np.argsort(-target)[: top_k or None]
    draft = ranked[20]
    p = weights_of(target[draft], True) / weights_of(target[ranked], True).sum()
    u = uniform(*philox(0, (0, ACCEPTANCE, 0, lane))[:2])
    probs = make_row(rng, "broad", length, logits=False)
    probs[draft] = 0
    probs[draft] = probs.sum(dtype=np.float64) / (u * (1 + margin) / p - 1)

    def excess():
        return p * probs.sum(dtype=np.float64) / (u * float(probs[draft])) - 1

    tune(probs, np.argsort(probs)[length // 2], 0.5, False, excess, margin)
    assert abs(excess() - margin) < 1e-10
    return [target, target], [draft], [probs]


@functools.lru_cache(maxsize=1)
def acceptance_problem(length, top_k):
    rng = np.random.default_rng(length)
    made = [near_acceptance(rng, length, top_k, *each) for each in enumerate(FINE_MARGINS)]
    target, drafts, probs = map(np.array, zip(*made, strict=True))
    settings = {"top_k": top_k, "seed": 0, "step": 0}
    problem = VerifyProblem("acceptance", True, target, settings, drafts=drafts, draft_probs=probs)
    assert problem.verified.count.tolist() == [2, 1] * 3
    return problem


@pytest.mark.parametrize("top_k", [0, 50])
@pytest.mark.parametrize("length", LENGTHS)
def test_draft_at_the_edge_of_acceptance(length, top_k, backend):
    acceptance_problem(length, top_k).check(backend)
