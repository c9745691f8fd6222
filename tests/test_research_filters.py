"""Top-n-sigma, typical, epsilon, eta and XTC: sets worked out by hand, and rows of real size."""

import functools

import ml_dtypes
import numpy as np
import pytest

from compare import assert_equal, assert_keeps
from random_problems import SeededFilterProblem
from rows import make_rows
from tokendraw import reference
from tokendraw.reference import _rules

# H is 1.28, so the distances are 0.36, 0.08, 0.33 and 1.02.
FOUR = [0.4, 0.3, 0.2, 0.1]
TIED = [0.2, 0.4, 0.2, 0.2]
XTC = {"xtc_probability": 1}

BY_HAND = [
    # ln FOUR has a deviation of 0.52, and lies 0, 0.29, 0.69 and 1.39 below its maximum.
    # The running shares of H are 0.286, 0.569, 0.820 and 1.
    (FOUR, {"top_h": 0.56}, {0}),
    (FOUR, {"top_h": 0.57}, {0, 1}),
    (FOUR, {"top_h": 0.99}, {0, 1, 2}),
    (FOUR, {"top_h": -1}, {0}),
    (FOUR, {"top_h": 0.1, "min_keep": 3}, {0, 1, 2}),
    (FOUR, {"top_h": 0.57, "top_k": 2}, {0, 1}),  # it sees what top-k drops
    (FOUR, {"top_h": 0.57, "top_n_sigma": 1.3}, {0}),  # but not what sigma does
    (FOUR, {"top_h": 0.57, "top_p": 0.5, "order": "joint"}, {0, 1}),
    ([0.25] * 4, {"top_h": 0.5}, {0, 1}),  # on the threshold
    ([0.25] * 4, {"top_h": 0.5, "ties": "keep"}, {0, 1, 2, 3}),
    ([0.25] * 4, {"top_h": 0.5, "ties": "transformers"}, {2, 3}),
    ([1 / 256] * 256, {"top_h": 0.5}, set(range(50))),
    ([1, 1e-30, 1e-30], {"top_h": 0.6}, {0, 1}),
    (FOUR, {"top_n_sigma": 0.5}, {0}),
    (FOUR, {"top_n_sigma": 1.3}, {0, 1}),  # the sample deviation would keep three
    (FOUR, {"top_n_sigma": 1.4}, {0, 1, 2}),
    (FOUR, {"top_n_sigma": 1.4, "top_k": 3}, {0, 1, 2}),  # it sees what top-k drops
    (FOUR, {"top_n_sigma": 1.3, "top_p": 0.5}, {0}),
    (FOUR, {"top_n_sigma": 1.3, "top_p": 0.5, "order": "joint"}, {0, 1}),
    (FOUR, {"top_n_sigma": 0.5, "min_keep": 3}, {0, 1, 2}),
    (FOUR, {"top_n_sigma": -1}, {0, 1, 2, 3}),
    ([0.8, 0.2], {"top_n_sigma": 2}, {0, 1}),  # on the threshold
    ([0.25] * 4, {"top_n_sigma": 1e-3}, {0, 1, 2, 3}),
    ([0.25] * 4, {"top_n_sigma": np.inf}, {0, 1, 2, 3}),
    (TIED, {"top_n_sigma": 1, "min_keep": 2}, {0, 1}),
    (TIED, {"top_n_sigma": 1, "min_keep": 2, "ties": "keep"}, {0, 1, 2, 3}),
    (TIED, {"top_n_sigma": 1, "min_keep": 2, "ties": "transformers"}, {1, 3}),
    (FOUR, {"typical_p": -1}, {1}),
    (FOUR, {"typical_p": 0}, {1}),
    (FOUR, {"typical_p": 0.3}, {1}),
    (FOUR, {"typical_p": 0.5}, {1, 2}),
    (FOUR, {"typical_p": 0.51}, {0, 1, 2}),
    (FOUR, {"typical_p": 0.91}, {0, 1, 2, 3}),
    (FOUR, {"typical_p": 0.1, "min_keep": 2}, {1, 2}),
    (FOUR, {"typical_p": 0.1, "min_keep": 9}, {0, 1, 2, 3}),
    (FOUR, {"typical_p": 0.1, "top_k": 2}, {0}),
    (FOUR, {"typical_p": 0.5, "top_p": 0.5}, {0}),
    (FOUR, {"typical_p": 0.5, "top_p": 0.5, "order": "temperature-last"}, {1}),
    (FOUR, {"typical_p": 0.5, "min_p": 0.6, "order": "temperature-last"}, {1, 2}),
    (TIED, {"typical_p": 0.1}, {0, 2, 3}),
    (TIED, {"typical_p": 0.1, "top_k": 3}, {0, 1, 2}),  # all three are as far from the mean
    ([0.4, 0.3, 0.1, 0.1, 0.1], {"typical_p": 0.1, "min_keep": 3}, {0, 1, 2, 3, 4}),
    (FOUR, {"epsilon_cutoff": 0.2}, {0, 1, 2}),
    (FOUR, {"epsilon_cutoff": 0.21}, {0, 1}),
    (FOUR, {"epsilon_cutoff": 0.21, "top_k": 3}, {0, 1, 2}),
    (FOUR, {"epsilon_cutoff": 2}, {0}),
    (FOUR, {"epsilon_cutoff": 2, "min_keep": 2}, {0, 1}),
    (FOUR, {"epsilon_cutoff": 0.45, "typical_p": 0.5}, {1}),
    ([0.25] * 4, {"epsilon_cutoff": 0.5}, {0}),
    ([0.25] * 4, {"epsilon_cutoff": 0.5, "ties": "keep"}, {0, 1, 2, 3}),
    ([0.25] * 4, {"epsilon_cutoff": 0.5, "ties": "transformers"}, {3}),
    # exp(-H) is 0.278.
    (FOUR, {"eta_cutoff": 0.12}, {0, 1, 2, 3}),
    (FOUR, {"eta_cutoff": 0.14}, {0, 1, 2}),
    (FOUR, {"eta_cutoff": 0.6}, {0, 1}),
    (FOUR, {"eta_cutoff": np.inf}, {0}),
    (FOUR, {"eta_cutoff": 0.45}, {0, 1, 2}),
    (FOUR, {"eta_cutoff": 0.45, "epsilon_cutoff": 0.15}, {0, 1}),
    ([0.9, 0.06, 0.04], {"eta_cutoff": 0.05}, {0, 1}),  # eta itself is the smaller
    ([0.25] * 4, {"eta_cutoff": 4, "ties": "keep"}, {0, 1, 2, 3}),
    (FOUR, XTC, {3}),
    (FOUR, {**XTC, "xtc_threshold": 0.2}, {2, 3}),
    (FOUR, {**XTC, "xtc_threshold": 0.21}, {1, 2, 3}),
    (FOUR, {**XTC, "xtc_threshold": 0.35}, {0, 1, 2, 3}),
    (FOUR, {**XTC, "xtc_threshold": 0.9}, {0, 1, 2, 3}),
    (FOUR, {**XTC, "xtc_threshold": -1}, {3}),
    (FOUR, {**XTC, "xtc_threshold": 0.2, "min_keep": 2}, {2, 3}),
    (FOUR, {**XTC, "xtc_threshold": 0.2, "min_keep": 3}, {0, 1, 2, 3}),
    (FOUR, {**XTC, "xtc_threshold": 0.21, "top_k": 3}, {2}),
    (FOUR, {**XTC, "xtc_threshold": 0.35, "typical_p": 0.5}, {2}),
    (FOUR, {"xtc_probability": 0, "xtc_threshold": 0.2}, {0, 1, 2, 3}),
    (TIED, XTC, {3}),
    (TIED, {**XTC, "ties": "keep"}, {3}),
    (TIED, {**XTC, "ties": "transformers"}, {0}),
]


@pytest.mark.parametrize(("probs", "settings", "kept"), BY_HAND, ids=str)
def test_kept_set(probs, settings, kept, backend):
    assert_keeps(backend, kept, probs=probs, **settings)
    assert_keeps(backend, kept, logits=np.log(probs), **settings)


@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        ({"top_n_sigma": 1.3}, {0, 1}),
        ({"epsilon_cutoff": 0.15}, {0, 1}),
        ({"epsilon_cutoff": 0.15, "order": "temperature-last"}, {0, 1, 2}),
        ({"typical_p": 0.5}, {0, 1}),
        ({"typical_p": 0.5, "order": "temperature-last"}, {1, 2}),
        ({**XTC, "xtc_threshold": 0.2}, {1, 2, 3}),
        ({**XTC, "xtc_threshold": 0.2, "order": "temperature-last"}, {2, 3}),
    ],
    ids=str,
)
def test_which_temperature_a_filter_sees(settings, kept, backend):
    assert_keeps(backend, kept, logits=np.log(FOUR), temperature=0.5, **settings)


@pytest.mark.parametrize("mask", [-1e4, -65504, -1e9, np.finfo(np.float32).min])
@pytest.mark.parametrize("shift", [0, 1000])
def test_sigma_takes_a_finite_mask_for_a_ban(mask, shift, backend):
    logits = np.random.default_rng(0).normal(shift, 2, 1000).astype(np.float32)
    real = logits[10:].astype(np.float64)
    kept = 10 + np.flatnonzero(real >= real.max() - real.std())
    logits[:10] = mask
    assert 1 < len(kept) < 100
    assert_keeps(backend, set(kept.tolist()), logits=logits, top_n_sigma=1)


@pytest.mark.parametrize(("last", "kept"), [(-8191, {0, 1}), (-8191.001, {0})])
def test_sigma_counts_values_down_to_8192_below_the_best(last, kept, backend):
    assert_keeps(backend, kept, logits=[1, 0, last], top_n_sigma=1)


def test_sigma_sees_the_edited_candidates(backend):
    logits, mask = np.float32([0, 0, 0, 0, -50, -np.inf]), np.arange(6) != 4
    bias = dict(enumerate(np.log(FOUR)))
    filtered = backend.filter_logits(logits, bias=bias, mask=mask, top_n_sigma=1.3)
    assert np.flatnonzero(np.isfinite(filtered)).tolist() == [0, 1]


def test_greedy_row_ignores_them(backend):
    settings = {"typical_p": 0.1, "eta_cutoff": 0.5, "top_n_sigma": 9, **XTC}
    assert_keeps(backend, {0}, logits=np.log(FOUR), temperature=0, **settings)


def test_weights_are_taken_from_the_best_that_is_left(backend):
    """Beside the dropped token, the others weigh less than float64 can hold."""
    settings = {"order": "temperature-last", "temperature": 1e-4, "xtc_threshold": 0.25, **XTC}
    logits = np.full(5000, -np.inf, np.float32)
    logits[[4000, 70, 9, 200]] = np.log([0.4, 0.3, 0.15, 0.15])
    result = backend.sample_logits(logits, seed=0, n=4, logprobs=0, **settings)
    assert result.tokens.tolist() == [70] * 4
    assert (result.support, result.logprob.tolist()) == (3, [0] * 4)


@pytest.mark.parametrize("top", [1.3, 2.9, 3.7, 4.1])
def test_typical_takes_a_logit_exactly_its_margin_away(top, backend):
    logits = [top, *[1] * 30, 1 - 2.0**-20, 1 - 2.0**-20 - 2.0**-24]
    assert_keeps(backend, set(range(1, 32)), logits=logits, typical_p=0.1)


def test_xtc_tosses_one_coin_for_each_row(backend):
    rows, noise = np.tile(np.float32(FOUR), (200, 1)), {"seed": 2**40 + 3, "step": 7}
    coins = _rules.uniform(*_rules.philox(noise["seed"], (0, 5, 7, np.arange(200)))[:2])
    settings = {"xtc_probability": 0.3, **noise}
    result = backend.sample(rows, n=12, logprobs=0, **settings)
    assert_equal(result.support, np.where(coins < 0.3, 1, 4))
    assert_equal(np.all(result.tokens == 3, axis=1), coins < 0.3)
    assert_equal(backend.filter_probs(rows, **settings)[:, 0] == 0, coins < 0.3)
    backwards = backend.filter_logits(np.log(rows), lane=np.arange(200)[::-1], **settings)
    assert_equal(np.isinf(backwards[::-1, 0]), coins < 0.3)


def test_xtc_without_a_seed_tosses_afresh(backend):
    rows = np.tile(np.float32(FOUR), (100, 1))
    first, second = (backend.filter_probs(rows, xtc_probability=0.5) for _ in range(2))
    assert np.any(first != second)


@pytest.mark.parametrize(("gap", "kept"), [(700, {0, 1}), (740, {0, 1}), (800, {0})])
def test_top_h_where_the_best_token_has_all_the_weight(gap, kept, backend):
    filtered = backend.filter_logits([0, -gap, -gap], top_h=0.6)
    assert set(np.flatnonzero(np.isfinite(filtered))) == kept


NAMES = ["top_n_sigma", "top_h", "typical_p", "epsilon_cutoff", "eta_cutoff", "xtc_probability"]


@pytest.mark.parametrize("name", [*NAMES, "xtc_threshold"])
def test_only_nan_is_refused(name, backend):
    with pytest.raises(ValueError, match=name):
        backend.sample(FOUR, **{name: np.nan})
    for value in (None, np.inf, -np.inf):
        settings = {"seed": 0, "step": 0, "n": 20, **XTC, name: value}
        assert_equal(backend.sample(FOUR, **settings), reference.sample(FOUR, **settings))


@pytest.mark.parametrize("name", [*NAMES, "xtc_threshold"])
def test_nan_in_device_memory_makes_its_row_bad(name, cuda):
    settings = {name: np.array([np.nan, 0.5])}
    assert cuda.sample([[0, 1], [0, 1]], check=False, **settings).tolist() == [-1, 1]


# Rows of real size

FILTERS = {
    "sigma": {"top_n_sigma": np.array([2, 5.5])},
    "top-h": {"top_h": np.array([0.4, 0.97])},
    "typical": {"typical_p": np.array([0.2, 0.95])},
    "epsilon": {"epsilon_cutoff": np.array([3e-4, 2e-6])},
    "eta": {"eta_cutoff": np.array([2e-3, 1e-5])},
    "xtc": {"xtc_threshold": np.array([0.02, 1e-6]), **XTC},
    "all": {
        "top_n_sigma": 9,
        "top_p": 0.99,
        "typical_p": 0.9,
        "epsilon_cutoff": 1e-6,
        "eta_cutoff": 1e-3,
        "xtc_threshold": 0.01,
        **XTC,
    },
}
ROWS = {
    "peaked": (151_936, "peaked", np.float32, {"temperature": 0.8}),
    "peaked-top-k": (50_257, "peaked", np.float32, {"top_k": 50, "logprobs": 3}),
    "broad": (50_257, "broad", np.float32, {"n": 3, "logprobs": 3, "vocab_offset": 37}),
    "ties": (20_011, "broad", ml_dtypes.bfloat16, {"top_k": 3000, "logprobs": 0, "min_keep": 5}),
    "flat": (5000, "flat", np.float32, {"logprobs": 2}),
    "listed": (5000, "broad", np.float32, {"ids": np.tile(np.arange(15_000, 0, -3), (2, 1))}),
    "short": (200, "broad", np.float16, {"logprobs": 2}),
}


@functools.lru_cache(maxsize=1)
def problem(rows, name):
    length, kind, dtype, more = ROWS[rows]
    settings = {"seed": 1, "step": 2, **FILTERS[name], **more}
    return SeededFilterProblem(rows, True, make_rows((2, length), kind, dtype=dtype), settings)


@pytest.mark.parametrize("name", FILTERS)
@pytest.mark.parametrize("rows", ROWS)
def test_matches_the_reference(rows, name, native):
    problem(rows, name).check(native)


@pytest.mark.sanitize
@pytest.mark.parametrize("rows", ["short", "listed", "peaked-top-k", "ties"])
def test_routes_on_the_gpu(rows, cuda):
    problem(rows, "all").check(cuda)
