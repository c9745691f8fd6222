"""The draw across ranks.

Noise follows token ids, so a row's token is also the token of any list that holds it and whatever
the filters must see. Each rank nominates a few tokens, and all make the plain call on their union.
"""

import copy
import itertools
import os
from typing import Any

import numpy as np
import torch

from .. import _convert, _native
from .._torch_rng import TorchRNG
from . import _keys
from ._filters import apply_filters
from ._ranks import Ranks
from ._report import report
from ._settings import EDITS, FILTERS, LOGPROBS, Settings
from ._shard import Shard


def draw(own: Shard, given: Settings, ranks: Ranks) -> Any:
    _share_row_seeds(given, ranks)
    seed = _fresh_seed(given.get("seed"))
    header = [_on_device(number, own.x) for number in (seed or 0, own.offset, own.end)]
    final = given.without(*EDITS)
    shortlist = given.shortlist()
    if shortlist:
        x = own.x
        nominees = _list_best(own, shortlist, given)
    else:
        if seed is not None:
            given.values["seed"] = ranks.first(header[0])[0]
        x = apply_filters(own, given, ranks)
        nominees = _race(x, own.offset, given)
        final = given.without(*EDITS, *FILTERS, *LOGPROBS)

    keys = _keys.of_ids(x, own.offset, nominees).masked_fill(own.bad, _keys.NOTHING)
    keys[..., :1].masked_fill_(own.bad, _keys.bad_mark(ranks.rank))
    headers, keys = ranks.gather_with_header(torch.cat(header), keys)
    if "n" in given.values:
        keys = _keys.without_repeats(keys)
    keys = keys.sort().values
    if given.raises:
        _check_columns(headers[:, 1:].tolist())
        _check_rows(keys[..., 0].cpu(), own.skipped)
    if seed is not None:
        final["seed"] = headers[0, 0]

    count = (keys != _keys.NOTHING).sum(-1)
    drawn = _native.sample_logits(_keys.values(keys), ids=_keys.ids(keys), count=count, **final)
    if shortlist or "logprobs" not in given.values:
        return drawn
    return report(drawn, own, x, given, ranks)


def _share_row_seeds(given: Settings, ranks: Ranks) -> None:
    """A row whose seed is None takes the one that the first rank picks."""
    seeds = given.get("seed")
    if _convert.holds_objects(seeds) and None in np.array(seeds, object).flat:
        own = np.asarray(_convert.seed(seeds, draw=True)).view(np.int64)
        given.values["seed"] = ranks.first(torch.from_numpy(own).to(given.device))


def _fresh_seed(seed: object) -> int | None:
    """This rank's seed as an int64, if ranks cannot be expected to have the same one."""
    if seed is None:
        return int.from_bytes(os.urandom(8), signed=True)
    if isinstance(seed, np.random.Generator):
        return int(np.array(_convert.seed(seed, draw=True), np.uint64).view(np.int64))
    return None


def _on_device(number: int, like: torch.Tensor) -> torch.Tensor:
    """A fill, since a copy from the host would synchronise."""
    return like.new_full((1,), number, dtype=torch.int64)


def _list_best(own: Shard, k: int, given: Settings) -> torch.Tensor:
    """The ids of the shard's k best tokens, padded with -1."""
    # The draw is not used, but one with other noise would hide a reused seed from its warning.
    plain_seed = not isinstance(given.get("seed"), (type(None), np.random.Generator, TorchRNG))
    noise = given.only("seed", "step", "lane") if plain_seed else {}
    best = _native.sample_logits(
        own.x, vocab_offset=own.offset, top_k=k, logprobs=k, check=False, **noise
    )
    return best.top_ids


def _race(x: torch.Tensor, offset: int, given: Settings) -> torch.Tensor:
    """The shard's winner of each draw, or -1. Only the final call moves a step or a stream on."""
    noise = given.only("temperature", "ties", "seed", "step", "lane", "n", "replace")
    if isinstance(noise["seed"], TorchRNG):
        noise["seed"] = copy.copy(noise["seed"])
    winners = _native.sample_logits(x, vocab_offset=offset, check=False, **noise)
    return winners if "n" in noise else winners[..., None]


def _check_columns(spans: list[list[int]]) -> None:
    used = sorted((first, end, rank) for rank, (first, end) in enumerate(spans) if first < end)
    for (_, end, before), (first, _, rank) in itertools.pairwise(used):
        if first < end:
            raise ValueError(
                f"vocab_offset is {first} on rank {rank}, but the shard of rank {before} reaches "
                f"token {end - 1}; pass the id of each shard's first column"
            )


def _check_rows(best: torch.Tensor, skipped: torch.Tensor | None) -> None:
    """The final call would raise too, but name a place in the list of nominees."""
    bad = ~_keys.values(best).isfinite()
    if skipped is not None:
        bad &= ~skipped[..., 0].cpu()
    if not bad.any():
        return
    index = tuple(bad.nonzero()[0].tolist())
    if best[index] == _keys.NOTHING:
        cause = "no shard has a candidate; at least one token must have a logit above -inf"
    else:
        cause = (
            f"rank {int(_keys.ids(best[index]))} refused an argument, or its shard holds NaN or "
            "+inf after the edits (to ban a token, use -inf)"
        )
    raise ValueError(f"bad row {index if len(index) > 1 else sum(index)}: {cause}")
