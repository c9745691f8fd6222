"""Bias, penalties and masks, worked out by hand from the contract."""

import numpy as np
import pytest

from compare import assert_equal
from rows import pack_bits

INF = np.inf
ZEROS = np.zeros((2, 4), np.float32)


def occurrences(backend, history, **settings):
    """How often the frequency penalty counted each of four tokens, in each of two rows."""
    filtered = backend.filter_logits(ZEROS, history=history, frequency_penalty=-1, **settings)
    return filtered.tolist()


@pytest.mark.parametrize(
    ("settings", "counts"),
    [
        ({}, [1, 2, 1, 1]),
        ({"history_length": 4}, [1, 1, 0, 0]),
        ({"history_length": 0}, [0, 0, 0, 0]),
        ({"history_length": -1}, [0, 0, 0, 0]),
        ({"history_length": 99}, [1, 2, 1, 1]),
        ({"penalty_window": 3}, [0, 1, 0, 1]),
        ({"penalty_window": -3}, [1, 2, 1, 1]),
        ({"penalty_window": 2, "history_length": 5}, [0, 1, 1, 0]),
        ({"prompt_length": 2}, [0, 2, 1, 1]),
        ({"prompt_length": -2}, [1, 2, 1, 1]),
        ({"prompt_length": 99}, [0, 0, 0, 0]),
    ],
    ids=str,
)
def test_window(settings, counts, backend):
    history = np.array([-1, 0, 1, -1, 2, 1, 77, 3, -5])
    assert occurrences(backend, history, **settings) == [counts] * 2


@pytest.mark.parametrize(
    ("history", "counts"),
    [
        ([], [[0, 0, 0, 0]] * 2),
        ([[], []], [[0, 0, 0, 0]] * 2),
        ([2, 2], [[0, 0, 2, 0]] * 2),
        ([[0, 1, 1], []], [[1, 2, 0, 0], [0, 0, 0, 0]]),
        ([[3], [0, 0]], [[0, 0, 0, 1], [2, 0, 0, 0]]),
        (np.array([[3, 3]], np.uint8), [[0, 0, 0, 2]] * 2),
        (np.array([2**32 + 1, 2]), [[0, 0, 1, 0]] * 2),
        (np.full(70_000, 1, np.int32), [[0, 70_000, 0, 0]] * 2),
    ],
)
def test_forms_of_history(history, counts, backend):
    assert occurrences(backend, history) == counts


def test_edits_apply_in_order(backend):
    filtered = backend.filter_logits(
        [1, 1, 1, 0],
        bias={0: -3, 1: 5},
        history=[0, 1, 1, 3],
        repetition_penalty=2,
        frequency_penalty=0.5,
        presence_penalty=0.25,
    )
    assert filtered.tolist() == [-2 * 2 - 0.5 - 0.25, 6 / 2 - 1 - 0.25, 1, -0.75]


def test_each_operation_rounds_to_float32(backend):
    rng = np.random.default_rng(0)
    x, bias = rng.normal(0, 3, (2, 5000)).astype(np.float32)
    c = rng.integers(1, 8, 5000)
    r, frequency, presence = np.float32([1.3, 0.37, 0.11])
    edited = np.where(x + bias > 0, (x + bias) / r, (x + bias) * r)
    edited = (edited - frequency * c.astype(np.float32)) - presence
    filtered = backend.filter_logits(
        x,
        bias=bias,
        history=np.repeat(np.arange(5000), c),
        repetition_penalty=1.3,
        frequency_penalty=0.37,
        presence_penalty=0.11,
    )
    assert_equal(filtered, edited, "logits")


def test_none_is_off(backend):
    names = "temperature repetition_penalty frequency_penalty presence_penalty penalty_window"
    settings = dict.fromkeys([*names.split(), "bias", "mask", "bitmask"])
    assert backend.filter_logits([1, -2], history=[0, 1], **settings).tolist() == [1, -2]


@pytest.mark.parametrize(
    ("bias", "edited"),
    [
        ({}, [[0, 0, 0, 0]] * 2),
        ({1: 2, 3: -INF, 99: 5}, [[0, 2, 0, -INF]] * 2),
        ([{0: 1}, {}], [[1, 0, 0, 0], [0, 0, 0, 0]]),
        (([2, 0], [1.5, 3]), [[3, 0, 1.5, 0]] * 2),
        (
            (np.array([[1, -1], [3, 2]]), np.float32([[1, np.nan], [2, 3]])),
            [[0, 1, 0, 0], [0, 0, 3, 2]],
        ),
        ([1, 2, 3, -INF], [[1, 2, 3, -INF]] * 2),
        (np.float16([[1], [2]]), [[1, 1, 1, 1], [2, 2, 2, 2]]),
    ],
)
def test_forms_of_bias(bias, edited, backend):
    assert backend.filter_logits(ZEROS, bias=bias).tolist() == edited


@pytest.mark.parametrize(
    ("values", "total"),
    [
        ([4, 6, 1], 11),
        ([-INF, 1, 1], -INF),
        ([1, 1, -INF], -INF),
        ([2**24, 1, 1], 2**24),  # each addition rounds
        ([1, 1, 2**24], 2**24 + 2),
    ],
)
@pytest.mark.parametrize("apart", [1, 700])
def test_biases_of_one_id_add_up_in_their_order(values, total, apart, backend):
    ids, biases = np.arange(3 * apart + 1) + 2, np.full(3 * apart + 1, 5, np.float32)
    ids[:-1:apart], biases[:-1:apart] = 1, values
    edited = np.zeros(3000)
    edited[ids], edited[1] = 5, total
    assert backend.filter_logits([0] * 3000, bias=(ids, biases)).tolist() == edited.tolist()


@pytest.mark.parametrize("length", [4, 5000])
def test_mask_bans_whatever_a_token_held(length, backend):
    logits = np.full(length, np.nan, np.float32)
    logits[1:3] = INF, 1
    allowed = np.arange(length) == 2
    assert backend.sample_logits(logits, mask=allowed, seed=0) == 2
    assert backend.sample_logits(logits, bitmask=pack_bits(allowed), seed=0) == 2


@pytest.mark.parametrize("dtype", [np.int32, np.uint32])
def test_bitmask_is_by_token_id_and_bans_what_lies_past_its_end(dtype, backend):
    bitmask = np.array([1 << 31 | 1 << 4, 0b11], np.uint32).view(dtype)
    filtered = backend.filter_logits([0] * 100, bitmask=bitmask, vocab_offset=5)
    assert (np.flatnonzero(filtered == 0) + 5).tolist() == [31, 32, 33]


def test_spare_bits_of_a_bitmask_allow_nothing(backend):
    result = backend.sample_logits([0] * 33, bitmask=np.int32([0, -1, -1]), seed=0, logprobs=0)
    assert (result.tokens, result.support) == (32, 1)
