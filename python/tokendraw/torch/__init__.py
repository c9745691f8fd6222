"""The four functions as torch custom ops, for `torch.compile` and `torch.export`.

They take the keywords of the plain functions, less `stream`, and give the same results. `seed=None`
takes a seed from torch's generator on the input's device, so `torch.manual_seed` governs it and a
replayed graph draws afresh.
"""

from typing import Any

import torch

from . import _call

__all__ = ["filter_logits", "filter_probs", "sample", "sample_logits"]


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
