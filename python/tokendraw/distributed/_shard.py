"""One rank's columns, edited."""

from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.functional import pad

from .. import _convert, _native
from .._gate import admit
from .._torch_rng import TorchRNG
from ._ranks import Ranks
from ._settings import BANS, EDITS, Settings, as_tensor

NO_TOKEN = _convert.LARGEST_ID + 1
LISTS = {"history", "dry_breakers", "banned", "banned_sequences", "stop_tokens"}


@dataclass
class Shard:
    raw: torch.Tensor
    x: torch.Tensor  # after the edits; at least one column
    bad: torch.Tensor  # (..., 1): the rows with NaN or +inf. To lack a candidate is no fault.
    offset: int
    end: int
    without_minimum: torch.Tensor | None = None  # x, were the stop tokens allowed
    skipped: torch.Tensor | None = None  # (..., 1)

    def lift_minimum_from_empty_rows(self, ranks: Ranks) -> None:
        """Only the whole row can tell whether the ban of its stop tokens leaves it anything."""
        is_empty = ranks.max((self.x != -torch.inf).any(-1, keepdim=True).int()) == 0
        if self.without_minimum is not None:
            self.x = torch.where(is_empty, self.without_minimum, self.x)
            self.bad = spoiled_rows(self.x)

    def skip(self, rows: torch.Tensor) -> None:
        self.skipped = rows
        self.x = self.x.masked_fill(rows, -torch.inf)
        self.bad &= ~rows


def edit(shard: torch.Tensor, vocab_offset: object, given: Settings) -> Shard:
    offset = _check_offset(vocab_offset, shard.shape[-1], given.get("seed"))
    shard = admit("shard", shard)
    if not shard.is_floating_point():
        raise TypeError(f"shard has type {shard.dtype}; pass floating-point logits")
    if shard.shape[-1] == 0:
        return _filled(shard, -torch.inf)
    raw = shard.detach()
    if raw.dtype not in (torch.float16, torch.bfloat16):
        raw = raw.float()
    edits = given.only(*EDITS)
    exempt = given.only("exempt")
    x = _apply(raw, offset, edits | exempt) if edits else raw
    own = Shard(raw, x, spoiled_rows(x), offset, offset + x.shape[-1])
    if given.has_minimum:
        own.without_minimum = _apply(raw, offset, edits | exempt | {"min_tokens": 0})
    return own


def spoiled(shard: torch.Tensor) -> Shard:
    return _filled(shard, torch.nan)


def spoiled_rows(x: torch.Tensor) -> torch.Tensor:
    return ~(x.amax(-1, keepdim=True) < torch.inf)


def _filled(shard: torch.Tensor, value: float) -> Shard:
    x = torch.full((*shard.shape[:-1], 1), value, dtype=torch.float32, device=shard.device)
    return Shard(x, x, spoiled_rows(x), 0, 0)


def _check_offset(vocab_offset: object, columns: int, seed: object) -> int:
    offset = _convert.as_integer("vocab_offset", vocab_offset)
    if offset is None:
        raise TypeError(f"vocab_offset is {vocab_offset!r}; pass an integer")
    limit = (seed.vocab_size or NO_TOKEN) if isinstance(seed, TorchRNG) else NO_TOKEN
    if not 0 <= offset <= limit - columns:
        bound = "2**31" if limit == NO_TOKEN else f"the seed's vocab_size, {limit}"
        raise ValueError(
            f"vocab_offset is {offset}, for {columns} columns; pass one that keeps their ids "
            f"from 0 to below {bound}"
        )
    return offset


def _apply(raw: torch.Tensor, offset: int, edits: dict[str, Any]) -> torch.Tensor:
    """`filter_logits` gives NaN for a row without a candidate, just as for a row with a bad value.

    So it gets one more column, which no edit touches: the masks are widened to allow it, and where
    the other edits name its token, they are given an id that is no token's.
    """
    _native._check_settings(**edits)
    x = raw.float()
    before = 1 if offset else 0  # there may be no id after the shard's last
    padding, spare = (before, 1 - before), offset - 1 if before else x.shape[-1]
    bias = _convert.bias(edits.pop("bias", None))
    if isinstance(bias, tuple):
        edits["bias"] = _avoiding(spare, "bias ids", bias[0]), bias[1]
    elif bias is not None:
        edits["bias"] = pad(_dense_bias(bias, x), padding)
    for name in edits.keys() & LISTS:
        edits[name] = _avoiding(spare, name, edits[name])
    if bans := {name: edits.pop(name) for name in BANS if name in edits}:
        zeros = x.new_zeros(x.shape[-1]).expand(x.shape)
        allowed = _native.filter_logits(zeros, vocab_offset=offset, check=False, **bans) == 0
        edits["mask"] = pad(allowed, padding, value=True)
    edited = _native.filter_logits(
        pad(x, padding), vocab_offset=offset - before, check=False, **edits
    )
    return edited.narrow(-1, before, x.shape[-1])


def _avoiding(spare: int, name: str, tokens: object) -> torch.Tensor:
    read = _convert.sequences if name == "banned_sequences" else _convert.token_lists
    ids = as_tensor(name, read(name, tokens)).double().clamp(-1, NO_TOKEN).long()
    return torch.atleast_1d(ids.masked_fill(ids == spare, NO_TOKEN))


def _dense_bias(bias: Any, x: torch.Tensor) -> torch.Tensor:
    dense = as_tensor("bias", bias)
    if x.ndim == 1 and dense.shape[:-1] == (1,):
        dense = dense[0]
    sizes = zip(reversed(dense.shape), reversed(x.shape), strict=False)
    if dense.ndim > x.ndim or any(size not in (1, wanted) for size, wanted in sizes):
        raise ValueError(
            f"bias has shape {tuple(dense.shape)}; pass one that broadcasts to the shard's, "
            f"{tuple(x.shape)}"
        )
    return dense.to(x.device, torch.float32).expand(*dense.shape[:-1], x.shape[-1])
