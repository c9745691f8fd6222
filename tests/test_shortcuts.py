"""Single draws with everyday settings, for which each back end has shortcuts that can give up."""

import functools

import numpy as np
import pytest

from layouts import BFLOAT16
from problems import Problem
from rows import KINDS, make_rows

PENALTIES = {"repetition_penalty": 1.2, "frequency_penalty": 0.3, "presence_penalty": 0.1}
SETTINGS = [
    {"temperature": 0},
    {"top_k": 2},
    {"top_k": 50, "top_p": 0.9, "logprobs": 3},
    {"top_k": 65, "top_p": 0.5, "ties": "transformers", "logprobs": 0},
    {"top_k": 96, "top_p": 0.8, "min_p": 0.01, "order": "min-p-first", "logprobs": 0},
    {"top_k": 97, "top_p": 0.99, "logprobs": 0},
    {"top_k": 200, "ties": "transformers", "logprobs": 3, "penalised": 100},
    {"top_k": 256, "temperature": 3.0},
    {"top_k": 256, "top_p": 0.95, "ties": "transformers", "logprobs": 0},
    {"top_k": 40, "top_p": 0.8, "min_p": 0.01, "order": "temperature-last", "temperature": 2.0},
    {"top_k": 50, "top_p": 0.9, "logprobs": 3, "penalised": 30},
    {"top_k": 20, "logprobs": 3, "penalised": 300},
    {"temperature": 0, "penalised": 3},
    {},
    {"min_p": 0.1, "temperature": 0.6},
    {"top_p": 0.3},
    {"top_p": 0.6, "ties": "transformers", "vocab_offset": 640},
    {"top_p": 0.9, "min_p": 0.001, "temperature": 1.5},
]
# Rows of 16-byte vectors and not, whole groups and not, and one, a few or many blocks for a row.
SHAPES = [(3, 40_008), (12, 24_001), (20, 12_800), (140, 2_048)]


@functools.lru_cache(maxsize=1)
def problems(kind):
    made = []
    for number, listed in enumerate(SETTINGS):
        turn = number + KINDS.index(kind)
        settings = {"seed": turn, "step": number, **listed}
        logits = turn % 3 > 0 or "temperature" in settings or "penalised" in settings
        dtype = BFLOAT16 if turn % 5 == 0 else np.float32
        rows = make_rows(SHAPES[turn % len(SHAPES)], kind, logits, dtype, seed=turn)
        if count := settings.pop("penalised", 0):
            # The best tokens, as in real text: the penalties let others pass them.
            best = np.argsort(-rows.astype(np.float32), axis=-1, kind="stable")[:, :count]
            settings |= {"history": np.tile(best, 2), "prompt_length": count // 2, **PENALTIES}
        made.append(Problem(f"{kind} rows, settings {number}", logits, rows, settings))
    return made


@pytest.mark.parametrize("kind", KINDS)
def test_tokens_are_the_references(kind, native):
    for problem in problems(kind):
        problem.check_draw(native)
