"""The functions as torch custom ops, for `torch.compile`, `torch.export` and autograd.

They take the keywords of the plain functions, less `stream`, and give the same results. Except in
`score`, `seed=None` takes a seed from torch's generator on the input's device, so that
`torch.manual_seed` governs it and a replayed graph draws afresh. Only `score` has a gradient.
"""

from typing import Any

import torch

from .._results import Score
from . import _call, _score

__all__ = ["filter_logits", "filter_probs", "sample", "sample_logits", "score"]


def sample(
    probs: torch.Tensor, top_k: Any = 0, top_p: Any = 1.0, seed: Any = None, **settings: Any
) -> Any:
    """`tokendraw.sample` as a custom op."""
    return _call.call("sample", probs, {"top_k": top_k, "top_p": top_p, "seed": seed, **settings})


def sample_logits(logits: torch.Tensor, **settings: Any) -> Any:
    """`tokendraw.sample_logits` as a custom op."""
    return _call.call("sample_logits", logits, settings)


def filter_probs(probs: torch.Tensor, top_k: Any = 0, top_p: Any = 1.0, **settings: Any) -> Any:
    """`tokendraw.filter_probs` as a custom op."""
    return _call.call("filter_probs", probs, {"top_k": top_k, "top_p": top_p, **settings})


def filter_logits(logits: torch.Tensor, **settings: Any) -> Any:
    """`tokendraw.filter_logits` as a custom op."""
    return _call.call("filter_logits", logits, settings)


def score(logits: torch.Tensor, tokens: Any, **settings: Any) -> Score:
    """`tokendraw.score` as a custom op, whose `logprob` and `entropy` have a gradient.

    The gradient reaches the logits through the edits, with the kept set held fixed. It has their
    type, and is 0 outside the distribution and in bad and padding rows. Settings get none.
    """
    return _score.call(logits, tokens, settings)
