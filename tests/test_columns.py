"""A list of candidates, a padded vocabulary or a shard gives the token of the full row."""

import numpy as np
import pytest

from compare import assert_equal, assert_same_draw
from rows import make_rows

LOGITS = make_rows((3, 6000), "few-levels")
SETTINGS = {
    "seed": 4,
    "top_k": 300,
    "top_p": 0.9,
    "n": 4,
    "logprobs": 5,
    "history": np.arange(0, 6000, 3),
    "presence_penalty": 1,
    "bias": {1200: 6, 4001: 7},
}


def with_only(backend, allowed):
    return backend.sample_logits(LOGITS, mask=allowed, **SETTINGS)


def test_shard(backend):
    shard = backend.sample_logits(LOGITS[:, 1091:5900], vocab_offset=1091, **SETTINGS)
    assert_same_draw(shard, with_only(backend, np.isin(np.arange(6000), range(1091, 5900))))


def test_count(backend):
    count = np.array([6000, 4097, 1])
    used = np.arange(6000) < count[:, None]
    padded = backend.sample_logits(np.where(used, LOGITS, np.nan), count=count, **SETTINGS)
    assert_same_draw(padded, with_only(backend, used))


def test_candidates_in_any_order(backend):
    ids = np.tile(np.random.default_rng(0).permutation(6000)[:700], (3, 1))
    listed = backend.sample_logits(np.take_along_axis(LOGITS, ids, 1), ids=ids, **SETTINGS)
    assert_same_draw(listed, with_only(backend, np.isin(np.arange(6000), ids)))


def test_dense_edits_speak_in_columns_and_sparse_ones_in_ids(backend):
    columns = {"ids": np.array([2, 0, 1])}
    assert backend.filter_logits([0, 0, 0], bias={0: 1}, **columns).tolist() == [0, 1, 0]
    assert backend.filter_logits([0, 0, 0], bias=[1, 0, 0], **columns).tolist() == [1, 0, 0]
    assert backend.sample_logits([0, 0, 0], mask=[True, False, False], **columns) == 2
    assert backend.sample_logits([0, 0, 0], bitmask=np.int32([1]), **columns) == 0


def test_what_lies_beyond_count_is_never_looked_at(backend):
    columns = {"ids": np.array([9, 4, -1]), "count": 2}
    assert backend.filter_probs([1, 3, np.nan], **columns).tolist() == [0.25, 0.75, 0]
    assert backend.filter_logits([1, 3, np.inf], **columns).tolist() == [1, 3, -np.inf]


def test_id_listed_twice_is_harmless(backend):
    tokens = backend.sample([1, 1, 1], ids=np.array([5, 8, 5]), top_k=2, seed=0, n=50)
    assert set(tokens.tolist()) <= {5, 8}


@pytest.mark.parametrize(
    ("edit", "value"),
    [
        ({"bias": {5: -np.inf}}, -np.inf),
        ({"history": [5], "no_repeat_ngram_size": 1}, -np.inf),
        ({"history": [5], "presence_penalty": 3}, -2),
    ],
)
def test_an_edit_reaches_each_column_of_an_id_listed_twice(edit, value, backend):
    ids = np.arange(300) + 10
    ids[[0, 100, 299]] = 5
    edited = backend.filter_logits([1] * 300, ids=ids, **edit)
    assert edited.tolist() == np.where(ids == 5, value, 1).tolist()
    assert backend.sample_logits([1] * 300, ids=ids, temperature=0, **edit) == 11


@pytest.mark.parametrize(
    "columns",
    [{"vocab_offset": 2**31 - 2}, {"ids": np.int32([0, 2**31 - 1])}],
    ids=["shard", "ids"],
)
def test_largest_token_id(columns, backend):
    assert_equal(backend.sample([0, 1], seed=0, **columns), np.int64(2**31 - 1))


def test_a_greedy_row_of_one_token_in_a_wide_array(backend):
    rows = np.zeros((3, 5000), np.float32)
    assert backend.sample_logits(rows, count=1, temperature=0).tolist() == [0, 0, 0]
