"""`sample_logits` for a vocabulary that is split over the ranks of `torch.distributed`."""

from typing import Any

import torch

from .. import _float_mode, _libraries
from . import _draw, _ranks, _settings, _shard

__all__ = ["sample_logits"]


@_float_mode.in_default_mode
def sample_logits(
    shard: torch.Tensor, vocab_offset: int, group: Any = None, **settings: Any
) -> Any:
    """Gives every rank what `tokendraw.sample_logits` would give for the whole rows.

    Args:
        shard: This rank's logits, of shape (..., columns). Ranks may have any number of columns.
        vocab_offset: The token id of its first column.
        group: The process group, all of whose ranks must call; by default, the world.
        **settings: Those of `tokendraw.sample_logits`, less `ids`, `count` and `stream`, and equal
            on all ranks. Only `mask` and a dense `bias` differ: they cover the shard's columns.
    """
    given = _settings.Settings(shard, settings)
    if "logprobs" in given.values:
        for name, value in {"shard": shard, **given.values}.items():
            if isinstance(value, torch.Tensor) and value.requires_grad:
                _libraries.warn_of_gradient(name)
    with torch.no_grad():
        return _sample(shard, vocab_offset, given, _ranks.Ranks(group))


def _sample(
    shard: torch.Tensor, vocab_offset: int, given: _settings.Settings, ranks: _ranks.Ranks
) -> Any:
    refused, skipped = given.refused_and_skipped_rows()

    # A rank whose own arguments are at fault goes on with bad rows, so that no other waits for it.
    failure = None
    try:
        own = _shard.edit(shard, vocab_offset, given)
    except (TypeError, ValueError) as error:
        failure, own = error, _shard.spoiled(shard)
    if given.has_minimum:
        own.lift_minimum_from_empty_rows(ranks)
    own.bad |= refused
    if "skip" in given.values:
        own.skip(skipped)
    try:
        result = _draw.draw(own, given, ranks)
    except ValueError:
        if failure is None:
            raise
    if failure is not None:
        raise failure
    return result
