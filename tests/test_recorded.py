"""A real model's rows (data/recorded.md) give the reference's tokens on every back end."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest

from backends import REFERENCE

SEED, STEP, DRAWS = 2024, 7, 4

SETTINGS = {
    "no-filter": {},
    "top-k": {"top_k": 1000},
    "top-p": {"top_p": 0.9},
    "min-p": {"min_p": 0.05},
    "k-then-p": {"top_k": 50, "top_p": 0.9},
    "joint": {"top_k": 50, "top_p": 0.9, "order": "joint"},
}


@cache
def inputs():
    """Each form of the rows, with the function that reads it. Rounding to float16 makes ties."""
    with np.load(Path(__file__).parent / "data" / "recorded.npz") as saved:
        logits = saved["logits"]
    weights = np.exp(logits - logits.max(-1, keepdims=True))
    return {
        "probs": ("sample", weights / weights.sum(-1, keepdims=True)),
        "logits": ("sample_logits", logits),
        "float16-logits": ("sample_logits", logits.astype(np.float16)),
    }


def draw(backend, form, name, n):
    return backend.call(*inputs()[form], seed=SEED, step=STEP, n=n, **SETTINGS[name])


@cache
def expected(form, name):
    return draw(REFERENCE, form, name, DRAWS)


@pytest.mark.parametrize("name", SETTINGS)
@pytest.mark.parametrize("form", ["probs", "logits", "float16-logits"])
def test_tokens_are_the_references(native, form, name):
    np.testing.assert_array_equal(draw(native, form, name, None), expected(form, name)[:, 0])
    np.testing.assert_array_equal(draw(native, form, name, DRAWS), expected(form, name))
