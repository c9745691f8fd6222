"""The reference draws from the right distribution. Other back ends only have to match it."""

import itertools
import math

import numpy as np
import pytest

from tokendraw import reference
from tokendraw.reference import _filters, _rules

DEVIATIONS = 4.5  # a sound sampler would pass with all but one seed in 100,000


def assert_fits(tokens, chances):
    """Pearson's chi-square, made normal by Wilson and Hilferty's cube root."""
    chances = np.asarray(chances, np.float64).ravel()
    counts = np.bincount(tokens.ravel(), minlength=len(chances))
    possible = chances > 0
    assert not counts[~possible].any()
    expected = chances[possible] / chances.sum() * tokens.size
    assert expected.min() >= 5
    chi_square = np.sum((counts[possible] - expected) ** 2 / expected)
    freedom = len(expected) - 1
    variance = 2 / (9 * freedom)
    deviation = ((chi_square / freedom) ** (1 / 3) - (1 - variance)) / math.sqrt(variance)
    assert abs(deviation) < DEVIATIONS


def test_only_seven_names_are_public():
    public = sorted(name for name in vars(reference) if not name.startswith("_"))
    assert public == reference.__all__
    functions = ["filter_logits", "filter_probs", "sample", "sample_logits", "score", "verify"]
    assert public == ["arrival_times", *functions]


def test_chi_square_notices_a_small_skew():
    tokens = reference.sample([0.5, 0.3, 0.2], seed=0, n=50_000)
    with pytest.raises(AssertionError):
        assert_fits(tokens, [0.48, 0.32, 0.2])


@pytest.mark.parametrize("length", [3, 64, 150])
def test_draws_follow_the_probabilities(length):
    probs = 1 / np.random.default_rng(0).permutation(np.arange(1, length + 1))
    assert_fits(reference.sample(probs, seed=1, n=30_000), probs)


def test_draws_follow_the_kept_softmax():
    logits = np.linspace(2, -2, 200)
    weights = np.exp(logits / 0.7) * (np.arange(200) < 70)
    assert_fits(
        reference.sample_logits(logits, temperature=0.7, top_k=70, seed=2, n=30_000), weights
    )


@pytest.mark.parametrize("varied", ["seed", "step", "lane"])
def test_neighbouring_noise_is_independent(varied):
    probs = np.array([0.5, 0.3, 0.2])
    noise = {"seed": 3, "step": 0, "lane": 0, varied: np.arange(800)}
    tokens = reference.sample(np.tile(probs, (800, 1)), **noise)
    assert_fits(3 * tokens[::2] + tokens[1::2], np.outer(probs, probs))


@pytest.mark.parametrize("pair", [(0, 1), (63, 64)], ids=["one-group", "two-groups"])
def test_arrival_times_are_independent_exponentials(pair):
    times = _rules.arrival_times(np.array(pair), 4, 0, 0, np.arange(200_000))
    edges = -np.log1p(-np.array([0.01, 0.03, 0.1, 0.5, 0.9]))  # the early bins test the leader
    chances = np.diff([0, *-np.expm1(-edges), 1])
    first, second = np.digitize(times, edges).T
    assert_fits(len(chances) * first + second, np.outer(chances, chances))


def test_arrival_times_explain_each_draw():
    probs, seeds = np.random.default_rng(0).random((3, 150), np.float32), [5, -1, 2**63]
    tokens = reference.sample(probs, seed=seeds, step=[0, 9, 2**32 - 1], lane=4, n=6)
    by_row = [[[seed]] for seed in seeds], [[[0]], [[9]], [[2**32 - 1]]]
    times = reference.arrival_times(np.arange(150), *by_row, lane=4, draw=np.arange(6)[:, None])
    assert (times.shape, times.dtype) == ((3, 6, 150), np.float64)
    assert np.argmax(probs[:, None] / times, axis=-1).tolist() == tokens.tolist()


def test_arrival_times_of_any_integers():
    time = reference.arrival_times(70, 2**64 - 1)
    assert type(time) is np.float64
    for seed in -1, 2**65 - 1, np.int8(-1), np.array([2**64 - 1], np.uint64), [np.int32(-1)]:
        assert reference.arrival_times(np.uint8(70), seed, 0, np.uint64(0), np.int8(0)) == time
    assert reference.arrival_times([], 0).shape == (0,)


@pytest.mark.parametrize(
    ("error", "wrong"),
    [
        (ValueError, {"tokens": [1, -1]}),
        (ValueError, {"tokens": 2**31}),
        (TypeError, {"tokens": 1.0}),
        (TypeError, {"seed": None}),
        (TypeError, {"seed": [1, 2.0]}),
        (TypeError, {"seed": np.ones(2)}),
        (ValueError, {"step": 2**32}),
        (ValueError, {"lane": -1}),
        (ValueError, {"draw": 2**24}),
        (ValueError, {"step": [1, 2, 3]}),
    ],
    ids=str,
)
def test_refused_arrival_times(error, wrong):
    with pytest.raises(error, match=next(iter(wrong))):
        reference.arrival_times(**{"tokens": [1, 2], "seed": 0, **wrong})


@pytest.mark.parametrize("heavy", [0, 500], ids=["falling", "unordered"])
def test_running_sum_is_compensated(heavy):
    weights = np.insert(np.full(150_000, 2.0**-54 * 1.9), heavy, 1.0)
    sums = _filters.weight_before(weights)
    for end in itertools.chain(range(3), [1000, 150_000]):
        assert sums[end] == pytest.approx(math.fsum(weights[:end]), rel=2.0**-51, abs=0)
