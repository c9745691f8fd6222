"""Lists and dicts mean what their arrays mean, whether C reads them or Python does."""

import numpy as np
import pytest

import tokendraw
from compare import assert_equal
from tokendraw import _convert

ROWS = np.random.default_rng(0).normal(0, 2, (3, 40)).astype(np.float32)
NOISE = {"seed": 7, "step": 0, "n": 30}
PENALISED = {"frequency_penalty": 3, "penalty_window": 3}

PLAIN = {
    "reals": ({"top_p": [0.5, 1, None]}, {"top_p": np.array([0.5, 1, 1])}),
    "integers": ({"top_k": [np.int64(2), None, 2**62]}, {"top_k": np.array([2, 0, 0])}),
    "counts": ({"count": [None, 2, 9]}, {"count": np.array([40, 2, 9])}),
    "seeds": ({"seed": [-1, 2**64 + 5, 2**63]}, {"seed": np.array([-1, 5, -(2**63)])}),
    "ragged": (
        {"history": [None, [3, np.int64(4), -7, 3], [5]], **PENALISED},
        {"history": np.array([[-1] * 4, [3, 4, -1, 3], [5, -1, -1, -1]]), **PENALISED},
    ),
    "empty rows": ({"history": [[], None, []], **PENALISED}, {}),
    "no history": ({"history": [], **PENALISED}, {}),
    "dict": ({"bias": {3: 9, -2: 1.0, 5: -np.inf}}, {"bias": ([3, 5], np.array([9, -np.inf]))}),
    "dicts": (
        {"bias": [{}, {1: 8.5, 2: -1e300}, None]},
        {"bias": (np.array([[-1, -1], [1, 2], [-1, -1]]), np.array([8.5, -np.inf]))},
    ),
    "no bias": ({"bias": {}}, {}),
}
# The last entry of each is one that only Python reads.
MIXED = {
    "whole floats": ({"top_k": [1, 2, 3.0]}, {"top_k": np.array([1, 2, 3])}),
    "vast": ({"top_p": [0.5, 0, 10**400]}, {"top_p": np.array([0.5, 0, 1])}),
    "seeds": ({"seed": [1, 2, np.uint8(3)]}, {"seed": np.array([1, 2, 3])}),
    "wide id": (
        {"history": [[1], [2], [3, 3, 3, 2**32 + 4]], **PENALISED},
        {"history": np.array([[1, -1, -1], [2, -1, -1], [3, 3, 99]]), **PENALISED},
    ),
    "vast id": (
        {"history": [[1], [2], [3, 3, 2**64 + 4]], **PENALISED},
        {"history": np.array([[1, -1, -1], [2, -1, -1], [3, 3, 99]]), **PENALISED},
    ),
    "tuple row": (
        {"history": [[1], [2], (3,)], **PENALISED},
        {"history": np.array([[1], [2], [3]]), **PENALISED},
    ),
    "keys": ({"bias": {1: 9.0, 2**32 + 2: 9.0, "3": 9}}, {"bias": ([1, 3], np.array([9, 9]))}),
}


@pytest.mark.parametrize("name", PLAIN)
def test_plain_forms_need_no_python(name, native, monkeypatch):
    given, arrays = PLAIN[name]
    expected = native.sample_logits(ROWS, **NOISE | arrays)
    for helper in "setting", "seed", "token_lists", "bias":
        monkeypatch.delattr(_convert, helper)
    assert_equal(native.sample_logits(ROWS, **NOISE | given), expected)


@pytest.mark.parametrize("name", MIXED)
def test_another_entry_is_not_lost(name, native):
    given, arrays = (native.sample_logits(ROWS, **NOISE | each) for each in MIXED[name])
    assert_equal(given, arrays)


@pytest.mark.parametrize(
    "given, error, message",
    [
        ({"top_p": [0.5, 0.5, np.nan]}, ValueError, r"top_p\[2\] is nan"),
        ({"top_k": [1, 2, 2.5]}, ValueError, r"top_k\[2\] is 2.5"),
        ({"step": [0, -1, 0]}, ValueError, r"step\[1\] is -1"),
        ({"top_k": [True] * 3}, TypeError, "top_k has type bool"),
        ({"seed": [1, 2, True]}, TypeError, "seed holds True"),
        ({"history": [[1], [2], [1.0]]}, TypeError, "history holds 1.0"),
        ({"history": [[1], [2], 3]}, ValueError, "history is unevenly nested"),
        ({"bias": [{}, {}, {1: True}]}, TypeError, "map each id to one number"),
        ({"bias": [{}, {}]}, ValueError, r"bias ids has shape \(2, 0\)"),
    ],
)
def test_a_wrong_entry_is_named(given, error, message):
    with pytest.raises(error, match=message):
        tokendraw.sample_logits(ROWS, **given)
