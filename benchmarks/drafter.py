"""A stand-in for a draft model: the target's logits plus noise."""

from typing import Any

import numpy as np

import tokendraw

from .arrays import Array, Arrays

DEVIATION = 0.8  # about 70% of the drafts are then accepted
FIRST_SEED = 2**20  # past those that made the rows


def draft(
    arrays: Arrays, target: Array, settings: dict[str, Any], seed: int
) -> tuple[Array, Array]:
    """Drafts from step 0 on, with the noise that the target will use, and their distributions."""
    rows = target[:, :-1]
    settings = {name: value for name, value in settings.items() if name != "logprobs"}
    logits = rows + DEVIATION * arrays.normal(tuple(rows.shape), FIRST_SEED + seed)
    lanes, steps = map(arrays.put, np.indices(rows.shape[:2]))
    tokens = tokendraw.sample_logits(logits, seed=seed, step=steps, lane=lanes, **settings)
    return tokens, arrays.softmax(tokendraw.filter_logits(logits, **settings))
