"""Kept sets worked out by hand from the contract."""

import numpy as np
import pytest

from compare import assert_close, assert_close_probs, assert_keeps

FALLING = [0.4, 0.25, 0.15, 0.12, 0.08]
TIED = [0.1, 0.2, 0.2, 0.2, 0.3]
EVERY = {0, 1, 2, 3, 4}
FLOAT32_MAX = float(np.finfo(np.float32).max)


@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        ({"top_k": None, "top_p": None, "min_p": None}, EVERY),
        ({"top_k": -1, "top_p": 1.5, "min_p": -0.5}, EVERY),
        ({"top_k": 10**30}, EVERY),
        ({"top_k": 2.0}, {0, 1}),
        ({"top_p": 0.65}, {0, 1}),
        ({"top_p": 0.66}, {0, 1, 2}),
        ({"top_p": 0}, {0}),
        ({"top_p": -1}, {0}),
        ({"min_p": 0.3}, {0, 1, 2, 3}),
        ({"min_p": 0.31}, {0, 1, 2}),
        ({"min_p": 2}, {0}),
        ({"min_p": 2, "min_keep": 2}, {0, 1}),
        ({"top_k": 1, "top_p": 0, "min_keep": 3}, {0, 1, 2}),
        ({"top_k": 1, "min_keep": 99}, EVERY),
        ({"top_k": 3, "top_p": 0.8}, {0, 1}),
        ({"top_k": 3, "top_p": 0.8, "order": "joint"}, {0, 1, 2}),
        ({"min_p": 0.35, "top_p": 0.8}, {0, 1, 2}),
        ({"min_p": 0.35, "top_p": 0.8, "order": "min-p-first"}, {0, 1}),
    ],
    ids=str,
)
def test_kept_set(settings, kept, backend):
    assert_keeps(backend, kept, probs=FALLING, **settings)


@pytest.mark.parametrize(
    ("settings", "ties", "kept"),
    [
        ({"top_k": 2}, "lowest-id", {4, 1}),
        ({"top_k": 2}, "keep", {4, 1, 2, 3}),
        ({"top_k": 2}, "transformers", {4, 1, 2, 3}),
        ({"top_p": 0.4}, "lowest-id", {4, 1}),
        ({"top_p": 0.4}, "keep", {4, 1, 2, 3}),
        ({"top_p": 0.4}, "transformers", {4, 3}),
        ({"min_p": 0.9, "min_keep": 2}, "lowest-id", {4, 1}),
        ({"min_p": 0.9, "min_keep": 2}, "keep", {4, 1, 2, 3}),
        ({"min_p": 0.9, "min_keep": 2}, "transformers", {4, 3}),
    ],
    ids=str,
)
def test_cut_through_equal_values(settings, ties, kept, backend):
    assert_keeps(backend, kept, probs=TIED, ties=ties, **settings)


def test_temperature_last_filters_at_temperature_1(backend):
    settings = {"logits": np.log(FALLING), "temperature": 0.25, "top_p": 0.7}
    assert_keeps(backend, {0}, **settings)
    assert_keeps(backend, {0, 1, 2}, order="temperature-last", **settings)


@pytest.mark.parametrize("ties", ["lowest-id", "keep", "transformers"])
@pytest.mark.parametrize("temperature", [0, -1, 1e-50])
def test_greedy_keeps_the_best_of_lowest_id(temperature, ties, backend):
    settings = {"temperature": temperature, "ties": ties, "top_k": 3, "min_keep": 3}
    assert_keeps(backend, {1}, logits=[1, 5, 2, 5], **settings)
    assert backend.filter_logits([1, 5, 2, 5], **settings)[1] == 5


def test_minus_zero_equals_zero(backend):
    assert_keeps(backend, {1}, logits=[-1, -0.0, 0.0], top_k=1)
    assert_keeps(backend, {1, 2}, logits=[-1, 0.0, -0.0], top_k=1, ties="keep")
    assert_keeps(backend, {1}, probs=[-0.0, 1, 0.0])


def test_values_round_to_float32_first(backend):
    probs = np.array([1e-50, 1, 1 + 1e-12])
    assert_close_probs(backend.filter_probs(probs, top_k=1), [0, 1, 0])
    assert backend.sample(probs, seed=0, logprobs=0).support == 2


def test_settings_round_to_float32_first(backend):
    assert_keeps(backend, {0, 1}, probs=[1, 1e-12], top_p=1 - 1e-12)


def test_candidate_whose_weight_underflows_is_still_kept(backend):
    assert_keeps(backend, {0, 2}, logits=[0, -np.inf, -5000])


def test_kept_logit_saturates(backend):
    filtered = backend.filter_logits([3e38, -3e38, -np.inf], temperature=0.5)
    assert filtered.tolist() == [FLOAT32_MAX, -FLOAT32_MAX, -np.inf]


def test_whole_chain(backend):
    filtered = backend.filter_logits(
        [0.2, -0.3, 1.4, 0.8, 0.1, 1.2, -0.6],
        history=[2, 2, 4],
        repetition_penalty=1.2,
        temperature=0.5,
        top_k=3,
        top_p=0.75,
    )
    assert_close(filtered, [-np.inf, -np.inf, 2.3333333, -np.inf, -np.inf, 2.4, -np.inf])
