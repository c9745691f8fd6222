"""Cuts too deep for the shortlist, long lists and many draws, on rows of every awkward kind."""

import functools

import numpy as np
import pytest

from layouts import BFLOAT16
from problems import Problem
from rows import make_row, pack_bits

VOCAB = 30_011
KINDS = [
    *("broad", "normal", "flat", "rising", "falling", "two-valued", "few-levels"),
    *("neighbours", "masked", "masked-finite", "huge"),
]
TYPES = {"float32": np.float32, "bfloat16": BFLOAT16, "float16": np.float16}
HISTORY = np.random.default_rng(0).integers(0, VOCAB, (len(KINDS), 9000))
PENALTIES = {"history": HISTORY, "repetition_penalty": 1.2, "frequency_penalty": -0.3}
BITMASK = pack_bits(np.random.default_rng(1).random((len(KINDS), VOCAB)) < 0.8)
IDS = np.stack([np.random.default_rng(n).permutation(5 * VOCAB)[:VOCAB] for n in range(len(KINDS))])
CALLS = {
    "p": {"top_p": 0.93, "logprobs": 2},
    "p-as-transformers": {"top_p": 0.6, "ties": "transformers", "logprobs": 0, "vocab_offset": 77},
    "p-edited": {"top_p": 0.9, "logprobs": 0, "bitmask": BITMASK, **PENALTIES},
    "k-listed": {"top_k": 1900, "top_p": 0.97, "logprobs": 1900},
    "k": {"top_k": 9000, "top_p": 0.8, "ties": "keep"},
    "k-then-typical": {"top_k": 20_000, "typical_p": 0.7},
    "typical": {"typical_p": 0.9, "temperature": 1.5, "logprobs": 0},
    "sigma": {"top_n_sigma": 3.0},
    "every-logprob": {"logprobs": VOCAB, "logprobs_of": "raw", "top_k": 3, "n": 2},
    "ids": {"top_p": 0.7, "ids": IDS, "ties": "keep"},
    "ids-listed": {"top_p": 0.7, "ids": IDS, "logprobs": 3},
    "draws": {"n": 40, "logprobs": 0},
    "draws-deep": {"n": 37, "top_p": 0.9, "temperature": 2.0, **PENALTIES},
}


@functools.lru_cache(maxsize=1)
def problem_of(call, dtype, logits=True):
    rng = np.random.default_rng(2)
    rows = np.stack([make_row(rng, kind, VOCAB, logits, TYPES[dtype]) for kind in KINDS])
    return Problem(call, logits, rows, {"seed": 5, "step": 6, **CALLS[call]})


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("call", CALLS)
def test_logits(call, dtype, native):
    problem_of(call, dtype).check(native)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("call", ["p", "k-listed", "k-then-typical", "sigma", "draws"])
def test_probabilities(call, dtype, native):
    problem_of(call, dtype, logits=False).check(native)


def test_many_draws_advance_each_good_row_once(native):
    rows = problem_of("draws", "float32").rows[:3].copy()
    rows[1, 5] = np.nan
    problem = Problem("shared", True, rows, {"seed": 5, "step": np.array([7, 8, 9]), "n": 200})
    step = native.put(problem.settings["step"].copy())
    tokens = native.sample_logits(rows, seed=5, step=step, n=200, advance=True, check=False)
    assert tokens.tolist() == problem.drawn.tolist()
    assert native.get(step).tolist() == [8, 8, 10]
