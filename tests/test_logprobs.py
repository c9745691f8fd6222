"""The fields of a `Draw`, worked out by hand."""

import dataclasses

import numpy as np
import pytest

from compare import assert_close, assert_equal
from rows import make_rows

INF = np.inf
LOGITS = np.log([0.1, 0.4, 0.2, 0.3]).astype(np.float32)


@pytest.mark.parametrize(
    ("logprobs_of", "temperature", "weights"),
    [
        ("kept", 0.5, {3: 9, 2: 4}),
        ("unfiltered", 0.5, {3: 9, 2: 4, 0: 1}),
        ("raw", 0.5, {1: 4, 3: 3, 2: 2, 0: 1}),
        ("kept", 0, {3: 1}),
        ("unfiltered", 0, {3: 3, 2: 2, 0: 1}),
        ("raw", 0, {1: 4, 3: 3, 2: 2, 0: 1}),
    ],
)
def test_fields(logprobs_of, temperature, weights, backend):
    settings = {"temperature": temperature, "top_k": 2, "bias": {1: -INF}, "seed": 0, "n": 6}
    result = backend.sample_logits(LOGITS, logprobs=5, logprobs_of=logprobs_of, **settings)
    logprob = {token: np.log(w / sum(weights.values())) for token, w in weights.items()}
    padding = 5 - len(weights)

    assert_equal(result.tokens, backend.sample_logits(LOGITS, **settings))
    assert_close(result.logprob, [logprob[token] for token in result.tokens.tolist()])
    assert_equal(result.top_ids, [*weights] + [-1] * padding)
    assert_close(result.top_logprobs, [*logprob.values()] + [-INF] * padding)
    assert_equal(result.support, np.int64(len(weights)))
    assert_close(result.entropy, -sum(np.exp(each) * each for each in logprob.values()))


def test_probabilities_are_normalised(backend):
    result = backend.sample([2, 0, 6], top_k=1, seed=0, logprobs=3, logprobs_of="raw")
    assert_close(result.top_logprobs, [np.log(0.75), np.log(0.25), -INF])


@pytest.mark.parametrize("logprobs", [0, 3])
@pytest.mark.parametrize(("n", "draws"), [(None, ()), (1, (1,)), (4, (4,))])
@pytest.mark.parametrize("batch", [(), (0,), (2, 3)], ids=str)
def test_shapes_and_types(batch, n, draws, logprobs, backend):
    result = backend.sample_logits(np.zeros((*batch, 5)), seed=0, n=n, logprobs=logprobs)
    expected = {
        "tokens": (batch + draws, np.int64),
        "logprob": (batch + draws, np.float32),
        "top_ids": ((*batch, logprobs), np.int64),
        "top_logprobs": ((*batch, logprobs), np.float32),
        "support": (batch, np.int64),
        "entropy": (batch, np.float32),
    }
    fields = {name: getattr(result, name) for name in expected}
    assert {name: (field.shape, field.dtype) for name, field in fields.items()} == expected


def test_draw_is_frozen_and_does_not_unpack(host):
    result = host.sample_logits(LOGITS, seed=0, logprobs=1)
    with pytest.raises(TypeError):
        iter(result)
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.tokens = 0


@pytest.mark.parametrize(("ties", "order"), [("lowest-id", [0, 1, 2]), ("transformers", [2, 1, 0])])
def test_lists_are_in_rank_order(ties, order, backend):
    assert backend.sample([1, 1, 1], ties=ties, seed=0, logprobs=3).top_ids.tolist() == order


def test_force_drawn(backend):
    rows = np.tile(LOGITS, (24, 1))
    result = backend.sample_logits(rows, seed=0, logprobs=2, force_drawn=True)
    assert set(result.tokens.tolist()) == {0, 1, 2, 3}
    listed = np.array([[1, 3 if token == 1 else token] for token in result.tokens.tolist()])
    assert_equal(result.top_ids, listed)
    assert_close(result.top_logprobs, LOGITS[listed])
    assert backend.sample_logits(rows, seed=0, logprobs=0, force_drawn=True).top_ids.shape == (
        24,
        0,
    )


def test_logprob_saturates(backend):
    result = backend.sample_logits([3e38, -3e38], temperature=1e-30, seed=0, logprobs=2)
    assert result.top_logprobs.tolist() == [0, np.finfo(np.float32).min]
    assert (result.support, result.entropy) == (2, 0)


def test_raw_row_without_a_softmax_still_gives_its_token(backend):
    result = backend.sample_logits(
        [np.nan, 1], mask=[False, True], seed=0, logprobs=2, logprobs_of="raw", force_drawn=True
    )
    assert (result.tokens, result.support) == (1, 0)
    assert (result.top_ids.tolist(), result.top_logprobs.tolist()) == ([-1, -1], [-INF, -INF])
    assert np.isnan([result.logprob, result.entropy]).all()


def test_whole_vocabulary_can_be_listed(backend):
    logits = make_rows((20_000,), "broad")
    result = backend.sample_logits(logits, seed=0, logprobs=20_000)
    assert_equal(result.top_ids, np.argsort(-logits, kind="stable"))
