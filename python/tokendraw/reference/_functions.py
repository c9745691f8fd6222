"""The signatures of the four functions. Each hands all its arguments on by name."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._batch import draw_rows, filter_rows

Setting: TypeAlias = ArrayLike | None
Seed: TypeAlias = ArrayLike | np.random.Generator | None
Tokens: TypeAlias = ArrayLike | None
Bias: TypeAlias = (
    Mapping[int, float]
    | Sequence[Mapping[int, float]]
    | tuple[ArrayLike, ArrayLike]
    | ArrayLike
    | None
)


def sample(
    probs: ArrayLike,
    top_k: Setting = 0,
    top_p: Setting = 1.0,
    seed: Seed = None,
    *,
    min_p: Setting = 0.0,
    min_keep: Setting = 1,
    order: str = "k-then-p",
    ties: str = "lowest-id",
    ids: Tokens = None,
    count: Setting = None,
    vocab_offset: int = 0,
    step: Setting = None,
    lane: Setting = None,
    advance: bool = False,
    n: int | None = None,
    logprobs: int | None = None,
    logprobs_of: str = "kept",
    force_drawn: bool = False,
    check: bool | None = None,
) -> Any:
    """As `tokendraw.sample`: int64 tokens from probabilities, or with `logprobs` a `Draw`."""
    return draw_rows("probs", locals())


def sample_logits(
    logits: ArrayLike,
    *,
    top_k: Setting = 0,
    top_p: Setting = 1.0,
    seed: Seed = None,
    temperature: Setting = 1.0,
    history: Tokens = None,
    history_length: Setting = None,
    repetition_penalty: Setting = 1.0,
    frequency_penalty: Setting = 0.0,
    presence_penalty: Setting = 0.0,
    penalty_window: Setting = 0,
    prompt_length: Setting = 0,
    bias: Bias = None,
    mask: ArrayLike | None = None,
    bitmask: ArrayLike | None = None,
    min_p: Setting = 0.0,
    min_keep: Setting = 1,
    order: str = "k-then-p",
    ties: str = "lowest-id",
    ids: Tokens = None,
    count: Setting = None,
    vocab_offset: int = 0,
    step: Setting = None,
    lane: Setting = None,
    advance: bool = False,
    n: int | None = None,
    logprobs: int | None = None,
    logprobs_of: str = "kept",
    force_drawn: bool = False,
    check: bool | None = None,
) -> Any:
    """As `tokendraw.sample_logits`: int64 tokens from logits, or with `logprobs` a `Draw`."""
    return draw_rows("logits", locals())


def filter_probs(
    probs: ArrayLike,
    top_k: Setting = 0,
    top_p: Setting = 1.0,
    *,
    min_p: Setting = 0.0,
    min_keep: Setting = 1,
    order: str = "k-then-p",
    ties: str = "lowest-id",
    ids: Tokens = None,
    count: Setting = None,
    vocab_offset: int = 0,
    check: bool | None = None,
) -> NDArray[np.float32]:
    """As `tokendraw.filter_probs`: the kept probabilities renormalised, and 0 elsewhere."""
    return filter_rows("probs", locals())


def filter_logits(
    logits: ArrayLike,
    *,
    top_k: Setting = 0,
    top_p: Setting = 1.0,
    temperature: Setting = 1.0,
    history: Tokens = None,
    history_length: Setting = None,
    repetition_penalty: Setting = 1.0,
    frequency_penalty: Setting = 0.0,
    presence_penalty: Setting = 0.0,
    penalty_window: Setting = 0,
    prompt_length: Setting = 0,
    bias: Bias = None,
    mask: ArrayLike | None = None,
    bitmask: ArrayLike | None = None,
    min_p: Setting = 0.0,
    min_keep: Setting = 1,
    order: str = "k-then-p",
    ties: str = "lowest-id",
    ids: Tokens = None,
    count: Setting = None,
    vocab_offset: int = 0,
    check: bool | None = None,
) -> NDArray[np.float32]:
    """As `tokendraw.filter_logits`: the kept logits, edited and scaled, and -inf elsewhere."""
    return filter_rows("logits", locals())
