"""Arguments as servers and JSON have them, and those that could be meant in two ways."""

import json
import warnings

import numpy as np
import pytest

import tokendraw
from compare import assert_equal
from tokendraw import flashinfer
from tokendraw.reference._arguments import SETTINGS

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

ROWS = np.random.default_rng(0).normal(0, 2, (3, 40)).astype(np.float32)
EVERY_ROW = {"history": [1, 2, 3, 1, 2], "seed": 7, "step": 0, "n": 50}
IN_USE = {"presence_penalty": 1, "dry_multiplier": 1, "prompt_length": 0}


@pytest.mark.parametrize("name", [*SETTINGS, "count", "lane"])
def test_none_is_a_rows_default(name, backend):
    base = {key: x for key, x in (EVERY_ROW | IN_USE).items() if key != name}
    expected = backend.sample_logits(ROWS, **base)
    expected[1] = backend.sample_logits(ROWS, **base, **{name: 2})[1]
    for values in [None, 2, None], ([None], [2], [None]), np.array([None, 2, None]):
        assert_equal(
            backend.sample_logits(ROWS, on_host=[name], **base, **{name: values}), expected
        )


def test_a_missing_lane_counts_the_rows_that_share_a_seed(backend):
    rows, noise = np.zeros((2, 3, 40), np.float32), {"seed": [[4], [5]], "step": 0, "n": 9}
    expected = backend.sample_logits(rows, lane=[[0, 1, 2], [8, 8, 8]], **noise)
    assert_equal(backend.sample_logits(rows, lane=[[None], [8]], **noise), expected)


def test_a_missing_seed_is_new_at_each_call(backend):
    first, second = (backend.sample_logits(ROWS, seed=[None, -1, None], n=99) for _ in range(2))
    assert (first == second).all(-1).tolist() == [False, True, False]
    assert_equal(first[1], backend.sample_logits(ROWS[1], seed=2**64 - 1, n=99))


@pytest.mark.parametrize(
    "name, row, neutral",
    [
        ("history", [4, 5], []),
        ("dry_breakers", [2], []),
        ("banned", [2, 7], []),
        ("exempt", [2], []),
        ("banned_sequences", [[2, 7], [9]], [[]]),
        ("bias", {4: 3.0}, {}),
        ("bias", [1.0, -1.0] * 20, [0.0] * 40),
        ("mask", [True, False] * 20, [True] * 40),
    ],
)
def test_none_leaves_a_row_alone(name, row, neutral, backend):
    base = {"history": EVERY_ROW["history"], **IN_USE}
    for rows in [None, row, None], [row, None, row], [None] * 3:
        filled = [neutral if each is None else each for each in rows]
        expected = backend.filter_logits(ROWS, **base | {name: filled})
        assert_equal(backend.filter_logits(ROWS, **base | {name: rows}), expected)


@pytest.mark.parametrize("offset", [0, 30])
def test_none_allows_tokens_past_the_other_rows_words(offset, backend):
    words = np.array([0xC000_0005], np.uint32)
    expected = ROWS.copy()
    expected[1] = backend.filter_logits(ROWS[1], bitmask=words, vocab_offset=offset)
    bans = {"bitmask": [None, words, None], "vocab_offset": offset}
    assert_equal(backend.filter_logits(ROWS, **bans), expected)
    assert_equal(backend.filter_logits(ROWS, bitmask=[None] * 3, vocab_offset=offset), ROWS)
    tokens = backend.verify(np.zeros((3, 0), np.int64), ROWS[:, None], top_k=1, **bans).tokens
    assert_equal(tokens[:, 0], expected.argmax(-1) + offset)
    with pytest.raises(ValueError, match="bitmask holds None beside ids"):
        backend.filter_logits(ROWS[:, :1], bitmask=[None] * 3, ids=[[0], [1], [99]])


def test_none_beside_flashinfers_indices():
    probs = np.array([[1, 0, 0], [1, 2, 3]], np.float32)
    assert flashinfer.top_k_sampling_from_probs(probs, [None, 1], [1, 0]).tolist() == [2, 0]


def test_bias_from_json(backend):
    bias = json.loads('{"1": -100, "2": 0.5, "-1": 4, "9": 4}')
    assert backend.filter_logits([0, 0, 0], bias=bias).tolist() == [0, -100, 0.5]
    assert backend.filter_logits([0, 0, 0], bias={1: 2, "1": 3}).tolist() == [0, 5, 0]
    assert backend.sample_logits([0, 9, 1], bias={"1": -np.inf, 1: 3}, top_k=1) == 2
    with pytest.raises(TypeError, match="bias holds 'the'"):
        backend.filter_logits([0, 0, 0], bias={"the": 1})


@pytest.mark.parametrize(
    "name, value",
    [
        ("bitmask", np.array([0x5555, 3], np.int32)),
        ("mask", ROWS[1] > 0),
        ("bias", ROWS[1]),
        ("bias", {3: 2.0}),
        ("bias", (np.array([3, 4]), ROWS[1, :2])),
        ("history", np.array([4, 5])),
        ("dry_breakers", np.array([2])),
        ("banned", np.array([2, 7])),
        ("exempt", np.array([2])),
        ("stop_tokens", np.array([1])),
        ("banned_sequences", np.array([[2, 7], [9, -1]])),
    ],
)
def test_a_batch_of_one_beside_a_lone_row(name, value, backend):
    def batched(x):
        return tuple(map(batched, x)) if type(x) is tuple else [x] if type(x) is dict else x[None]

    base = {"history": EVERY_ROW["history"], **IN_USE}
    expected = backend.filter_logits(ROWS[0], **base | {name: value})
    assert_equal(backend.filter_logits(ROWS[0], **base | {name: batched(value)}), expected)
    base |= {"seed": 1, "step": 0}
    expected = backend.verify([1, 2], ROWS, **base | {name: value}).tokens
    assert_equal(backend.verify([1, 2], ROWS, **base | {name: batched(value)}).tokens, expected)


@pytest.mark.parametrize("name", ["mask", "bias"])
def test_two_axes_that_could_be_meant(name, native):
    edit = ROWS[:2, :4] if name == "bias" else np.eye(2, 4, dtype=bool)
    for lead in (2, 2), (2, 3, 2), (3, 2, 2):
        rows = np.zeros((*lead, 4), np.float32)
        with pytest.warns(UserWarning, match=f"{name} has 2 axes .* would fit axis"):
            got = native.filter_logits(rows, **{name: edit})
        assert_equal(got, native.filter_logits(rows, **{name: np.broadcast_to(edit, rows.shape)}))
    with pytest.warns(UserWarning, match="taken for axis 0, but would fit axis 1"):
        native.verify([[1], [1]], np.zeros((2, 2, 4), np.float32), **{name: edit})
    for lead, unambiguous in ((3, 2), edit), ((2, 2), edit[:1]), ((4, 4), edit[0]):
        native.filter_logits(np.zeros((*lead, 4), np.float32), **{name: unambiguous})


def reuse_warnings(settings):
    tokendraw.sample_logits(ROWS)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for i in range(40):
            tokendraw.sample_logits(ROWS, **settings(i))
    return [each.category for each in caught]


@pytest.mark.parametrize("form", [list, tuple, np.array])
def test_reused_seeds_for_each_row(form):
    seeds = form([1, 2, 3])
    assert reuse_warnings(lambda i: {"seed": seeds}) == [tokendraw.SeedReuseWarning]
    assert not reuse_warnings(lambda i: {"seed": form([1, i, 3])})
    assert not reuse_warnings(lambda i: {"seed": seeds, "step": 0})
    assert not reuse_warnings(lambda i: {"seed": seeds, "lane": [i, i, i]})
    assert not reuse_warnings(lambda i: {"seed": seeds, "temperature": [0, 0, 0]})
