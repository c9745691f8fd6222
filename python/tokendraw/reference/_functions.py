"""The signatures of the functions. Each hands all its arguments on by name."""

from collections.abc import Mapping, Sequence
from inspect import signature
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._results import Verified
from ._batch import draw_rows, filter_rows
from ._torch_noise import Stream
from ._verify import verify_sequences

Setting: TypeAlias = ArrayLike | Sequence[Any] | None
Seed: TypeAlias = Setting | np.random.Generator | Stream
Tokens: TypeAlias = ArrayLike | Sequence[Any] | None
Bias: TypeAlias = (
    Mapping[Any, float]
    | Sequence[Mapping[Any, float] | None]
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
    top_n_sigma: Setting = 0.0,
    typical_p: Setting = 1.0,
    epsilon_cutoff: Setting = 0.0,
    eta_cutoff: Setting = 0.0,
    xtc_probability: Setting = 0.0,
    xtc_threshold: Setting = 0.1,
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
    no_repeat_ngram_size: Setting = 0,
    dry_multiplier: Setting = 0.0,
    dry_base: Setting = 1.75,
    dry_allowed_length: Setting = 2,
    dry_window: Setting = 0,
    dry_breakers: Tokens = (),
    min_p: Setting = 0.0,
    min_keep: Setting = 1,
    order: str = "k-then-p",
    ties: str = "lowest-id",
    top_n_sigma: Setting = 0.0,
    typical_p: Setting = 1.0,
    epsilon_cutoff: Setting = 0.0,
    eta_cutoff: Setting = 0.0,
    xtc_probability: Setting = 0.0,
    xtc_threshold: Setting = 0.1,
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
    top_n_sigma: Setting = 0.0,
    typical_p: Setting = 1.0,
    epsilon_cutoff: Setting = 0.0,
    eta_cutoff: Setting = 0.0,
    xtc_probability: Setting = 0.0,
    xtc_threshold: Setting = 0.1,
    ids: Tokens = None,
    count: Setting = None,
    vocab_offset: int = 0,
    seed: Seed = None,
    step: Setting = None,
    lane: Setting = None,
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
    no_repeat_ngram_size: Setting = 0,
    dry_multiplier: Setting = 0.0,
    dry_base: Setting = 1.75,
    dry_allowed_length: Setting = 2,
    dry_window: Setting = 0,
    dry_breakers: Tokens = (),
    min_p: Setting = 0.0,
    min_keep: Setting = 1,
    order: str = "k-then-p",
    ties: str = "lowest-id",
    top_n_sigma: Setting = 0.0,
    typical_p: Setting = 1.0,
    epsilon_cutoff: Setting = 0.0,
    eta_cutoff: Setting = 0.0,
    xtc_probability: Setting = 0.0,
    xtc_threshold: Setting = 0.1,
    ids: Tokens = None,
    count: Setting = None,
    vocab_offset: int = 0,
    seed: Seed = None,
    step: Setting = None,
    lane: Setting = None,
    check: bool | None = None,
) -> NDArray[np.float32]:
    """As `tokendraw.filter_logits`: the kept logits, edited and scaled, and -inf elsewhere."""
    return filter_rows("logits", locals())


def verify(
    draft_tokens: ArrayLike,
    target_logits: ArrayLike,
    draft_probs: ArrayLike | None = None,
    *,
    seed: Seed = None,
    step: Setting = 0,
    advance: bool = False,
    **settings: Any,
) -> Verified:
    """As `tokendraw.verify`: the accepted drafts and one more token, with their count."""
    refused = {"logits", "n", "logprobs", "logprobs_of", "force_drawn"}
    for name in settings:
        if name in refused or name not in signature(sample_logits).parameters:
            raise TypeError(f"verify takes no keyword {name}; leave it out")
    settings |= {"seed": seed, "step": step, "advance": advance}
    return verify_sequences(draft_tokens, target_logits, draft_probs, settings)
