"""A bad row never harms the others, and never looks like a token."""

import warnings

import numpy as np
import pytest

import tokendraw
from backends import REFERENCE
from compare import assert_equal
from layouts import FLOATS
from rows import make_probs, make_rows

NAN, INF = np.nan, np.inf
FILTERS = [{}, {"top_k": 5}, {"top_p": 0.9}, {"min_p": 0.1}]


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("length", [70, 4501])
@pytest.mark.parametrize("logits", [False, True], ids=["probs", "logits"])
def test_one_bad_value_anywhere_is_noticed(logits, length, dtype, backend):
    spoilers = [NAN, -NAN, INF] + ([] if logits else [-INF, -(2.0**-24)])
    places = [(value, column) for value in spoilers for column in (0, 37, 64, length - 1)]
    rows = np.repeat(make_rows((1, length), "broad", logits, dtype), 1 + len(places), axis=0)
    for row, (value, column) in zip(rows[1:], places, strict=True):
        row[column] = value
    function = "sample_logits" if logits else "sample"
    placed = backend.put(rows)
    for filters in FILTERS + [{"temperature": 0}] * logits:
        alone = REFERENCE.call(function, rows[0], seed=0, **filters)
        tokens = backend.call(function, placed, seed=0, check=False, **filters)
        assert tokens.tolist() == [alone] + [-1] * len(places), filters


@pytest.mark.parametrize(
    "settings",
    [
        {"mask": np.array([[False], [True]])},
        {"bitmask": np.int32([[0], [-1]])},
        {"count": np.array([0, 2])},
        {"bias": [{1: -INF}, {}]},
        {"bias": [{1: 3e38}, {}]},
        {"bias": [{0: INF}, {}]},
        {"history": [[1], []], "repetition_penalty": 0.25},
        {"history": [[1, 1], []], "frequency_penalty": 3e38},
    ],
    ids=lambda settings: "-".join(settings),
)
def test_edits_can_make_a_row_bad(settings, backend):
    tokens = backend.sample_logits([[-INF, 1e38]] * 2, seed=0, check=False, **settings)
    assert tokens.tolist() == [-1, 1]


def test_float64_too_large_for_float32_is_infinite(backend):
    assert backend.sample(np.array([[1e39, 1], [1, 0]]), check=False).tolist() == [-1, 0]


@pytest.mark.parametrize("length", [4, 4501])
def test_results_of_a_bad_row(length, backend):
    probs = make_probs((2, length))
    probs[0, 1] = NAN
    result = backend.sample(probs, seed=0, n=2, logprobs=2, check=False)
    assert result.tokens[0].tolist() == result.top_ids[0].tolist() == [-1, -1]
    assert (result.top_logprobs[0].tolist(), result.support[0]) == ([-INF, -INF], 0)
    assert np.isnan([*result.logprob[0], result.entropy[0]]).all()
    assert_equal(result.tokens[1], REFERENCE.sample(probs[1], seed=0, lane=1, n=2))

    for cut in (backend.filter_probs, backend.filter_logits):
        filtered = cut(probs, top_k=2, count=length - 1, check=False)
        assert np.isnan(filtered).sum(axis=1).tolist() == [length, 0]


@pytest.mark.parametrize(
    ("function", "value", "cause"),
    [
        ("sample", -4.25, "negative"),
        ("sample", NAN, "nan"),
        ("sample", 0, "candidate|zero|above 0|positive"),
        ("filter_probs", INF, "inf"),
        ("sample_logits", INF, "inf"),
        ("filter_logits", -INF, "candidate|-inf"),
    ],
)
def test_error_names_the_row_and_the_cause(function, value, cause, backend):
    rows = np.ones((20, 8), np.float32)
    rows[13] = value
    for check in [True] if backend.device == "cuda" else [True, None]:
        with pytest.raises(ValueError, match=f"(?i){cause}") as caught:
            backend.call(function, rows, check=check)
        assert "13" in str(caught.value)
    assert backend.sample([0, 1], check=True) == 1


def warnings_of(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        call()
    return [each for each in caught if each.category is tokendraw.BadRowWarning]


@pytest.mark.parametrize(("check", "expected"), [(None, 1), (False, 0)])
def test_later_call_warns_once_of_a_bad_row_on_the_device(check, expected, cuda):
    def good():
        assert cuda.sample([0, 1]) == 1

    def bad():
        assert cuda.sample([[0, 0], [0, 1]], check=check).tolist() == [-1, 1]

    warnings_of(lambda: (good(), good()))  # an earlier test may have left a warning pending
    assert [len(warnings_of(call)) for call in (bad, good, good)] == [0, expected, 0]
