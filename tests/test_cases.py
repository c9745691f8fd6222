"""Faults that have shipped in public samplers, one test for each kind.

The one about graphs that replay a single random number is in test_gpu_graphs.py.
"""

import numpy as np
import pytest

import tokendraw
from backends import REFERENCE
from compare import assert_close, assert_close_probs, assert_equal, assert_keeps, bits
from layouts import INTEGERS
from problems import Problem
from rows import make_probs, make_rows
from tokendraw.reference import _rules


def test_block_reduction_gives_no_id_past_the_row(native):
    logits = np.full((1024, 32_003), -300, np.float32)
    logits[:, -1] = -100
    logits = native.put(logits)
    for step in range(20 if native.device == "cuda" else 1):
        assert set(native.sample_logits(logits, seed=0, step=step).tolist()) == {32_002}


def test_nan_leaves_no_index_unset(backend):
    probs = np.zeros((3, 1000), np.float32)
    probs[0, 7], probs[1], probs[2, 9] = 1, np.nan, 1
    assert backend.sample(probs, top_k=20, top_p=0.9, seed=0, check=False).tolist() == [7, -1, 9]


def test_empty_row_neither_aborts_nor_gives_token_0(backend):
    logits = np.full((2, 64), -np.inf, np.float32)
    logits[1, 5] = 0
    assert backend.sample_logits(logits, seed=0, check=False).tolist() == [-1, 5]
    assert backend.sample(np.exp(logits), seed=0, check=False).tolist() == [-1, 5]


@pytest.mark.parametrize(("top_k", "kept"), [(1, {70_000}), (50, {3, 70_000})])
def test_threshold_search_ends(top_k, kept, backend):
    logits = np.full(100_000, -np.inf)
    logits[[3, 70_000]] = 1, 2
    assert_keeps(backend, kept, logits=logits, top_k=top_k)


@pytest.mark.parametrize("first", [0, 65_535, 131_070])
def test_masked_stretch_gives_no_nan(first, backend):
    logits = np.full(131_072, -np.inf, np.float32)
    logits[first : first + 2] = 0
    result = backend.sample_logits(logits, seed=0, n=400, logprobs=2)
    assert result.top_ids.tolist() == [first, first + 1]
    assert_close(result.top_logprobs, np.log([0.5, 0.5]))
    assert set(result.tokens.tolist()) == {first, first + 1}
    assert 160 < np.count_nonzero(result.tokens == first) < 240


@pytest.mark.parametrize("row", [[0, 0.25, 0, 0.75, 0], [0.5, 0.4999, 0, 0]])
def test_weight_0_is_never_drawn(row, backend):
    row = np.array(row, np.float32)
    if backend is REFERENCE:
        tokens = backend.sample(row, seed=0, n=10**6)
    else:
        tokens = backend.sample(np.broadcast_to(row, (10**6, len(row))), seed=0)
    np.testing.assert_allclose(np.bincount(tokens, minlength=len(row)) / 10**6, row, rtol=0.01)


def test_extreme_words_give_finite_positive_times():
    words = np.array([0, 2**32 - 1], np.uint64)
    shortest, longest = _rules.exponential(words, words)
    assert shortest == pytest.approx(2.0**-53, rel=1e-15, abs=0)
    assert longest == pytest.approx(53 * np.log(2), rel=1e-15)
    # Token 0 of [0, -inf, -60] wins even when it arrives last and token 2 first.
    assert 1 / (longest / 64 + longest) > np.exp(-60) / (shortest / 64)


def test_no_noise_lifts_a_hopeless_token(backend):
    assert not backend.sample_logits([0, -np.inf, -60], seed=0, n=10_000).any()


def test_mass_exactly_on_top_p(backend):
    probs = [0.125, 0.5, 0.125, 0.25]
    assert_keeps(backend, {1, 3}, probs=probs, top_p=0.75)
    assert_close_probs(backend.filter_probs(probs, top_p=0.75), [0, 2 / 3, 0, 1 / 3])


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_tiny_top_p_keeps_the_best(dtype, backend):
    probs = np.tile(np.array([0.25, 0.125, 0.5, 0.125], dtype), (16, 1))
    assert set(backend.sample(probs, top_p=1e-9, seed=0).tolist()) == {2}


@pytest.mark.parametrize("batch", [1, 7, 8, 64])
def test_batch_size_does_not_pick_the_tie_rule(batch, backend):
    probs = np.tile(np.float32([0.125, 0.25, 0.25, 0.25, 0.125]), (batch, 1))
    for top_k, kept in [(2, [1, 2]), (1, [1])]:
        filtered = backend.filter_probs(probs, top_k=top_k)
        assert [np.flatnonzero(row).tolist() for row in filtered] == [kept] * batch
        assert set(backend.sample(probs, top_k=top_k, seed=0).tolist()) <= set(kept)


def test_runs_give_the_same_bits(native):
    logits = np.random.default_rng(0).standard_exponential((64, 150_000), np.float32)
    logits = native.put(logits)

    def draw():
        return bits(native.sample_logits(logits, top_k=1000, seed=0, step=0, logprobs=20))

    def cut():
        return bits(native.filter_logits(logits, top_k=1000))

    # Only a GPU merges the sums of one row in an order that could vary.
    runs = 100 if native.device == "cuda" else 2
    for run, repeats in [(draw, runs), (cut, max(runs // 20, 2))]:
        first = run()
        assert all(run() == first for _ in range(repeats - 1))


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_setting_is_read_in_its_own_type(dtype, backend):
    probs = [[0.4, 0.3, 0.2, 0.1]] * 4
    filtered = backend.filter_probs(probs, top_k=np.array([3, 1, 4, 2], dtype))
    assert np.count_nonzero(filtered, axis=1).tolist() == [3, 1, 4, 2]


def shifted_rows():
    """Each row starts one item before the last, so one 1 in memory is id i of row i."""
    rows, vocab = 2**15 + 2, 2**17
    memory = np.zeros(rows + vocab, np.float16)
    memory[rows] = 1
    return np.lib.stride_tricks.as_strided(memory[rows:], (rows, vocab), (-2, 2))


def test_row_times_vocabulary_does_not_wrap_on_the_cpu():
    """On the best instruction set only: the scalar one takes many seconds over 2^32 values."""
    assert_equal(tokendraw.sample(shifted_rows(), top_k=1, seed=0, step=0), np.arange(2**15 + 2))


def test_row_times_vocabulary_does_not_wrap_on_the_gpu(cuda):
    assert_equal(cuda.sample(shifted_rows(), top_k=1, seed=0), np.arange(2**15 + 2))


def test_features_combine(backend):
    logits = np.log([0.1, 0.5, 0.15, 0.25])
    assert_keeps(backend, {1, 3}, logits=logits, min_p=0.4)
    first, second = (backend.sample_logits(logits, min_p=0.4, seed=5, n=50) for _ in range(2))
    assert_equal(first, second)


@pytest.mark.parametrize(
    ("prompt_length", "edited"), [(3, [2, 0.25, -8, 4]), (0, [0.75, 0.25, -8.75, 4])]
)
def test_penalties_neither_count_the_prompt_nor_compound(prompt_length, edited, backend):
    filtered = backend.filter_logits(
        [4, 4, -4, 4],
        history=np.array([0, 0, 2, 1, 1, 1]),
        repetition_penalty=2,
        frequency_penalty=0.5,
        presence_penalty=0.25,
        prompt_length=prompt_length,
    )
    assert filtered.tolist() == edited


def test_trainer_gets_the_kept_set(backend):
    probs = [[0.125, 0.5, 0.125, 0.25], [0, 0, 1, 0]]
    result = backend.sample(probs, top_p=0.75, seed=0, logprobs=3)
    assert result.top_ids.tolist() == [[1, 3, -1], [2, -1, -1]]
    filtered = backend.filter_probs(probs, top_p=0.75)
    assert_close_probs(filtered, [[0, 2 / 3, 0, 1 / 3], [0, 0, 1, 0]])
    assert_close(result.logprob, np.log(filtered[[0, 1], result.tokens]))


def test_scratch_does_not_leak_into_the_next_call(native):
    edits = {"history": np.arange(0, 3000, 2), "presence_penalty": 9, "bias": {5: 30}}
    noise = {"seed": 0, "step": 0}
    filtered = Problem("filtered", True, make_rows((2, 9000)), {"top_k": 5, **edits, **noise})
    plain = Problem("plain", False, make_probs((3, 4200)), noise)
    for problem in (filtered, plain, filtered, plain):
        problem.check(native)
