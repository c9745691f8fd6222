"""All that passes between ranks. A row's items lie along the last axis, in every shard at once."""

from functools import cached_property
from typing import Any

import torch
import torch.distributed as dist

PIVOTS = 64  # from each rank in each round of a search; three rounds settle 262,143 columns
UNREACHED = 2**63 - 1


class Ranks:
    def __init__(self, group: Any) -> None:
        self.group = group
        self.rank: int = dist.get_rank(group)
        if self.rank < 0:
            raise ValueError(
                "group does not include this rank; call only on the ranks of the group"
            )
        self.size: int = dist.get_world_size(group)

    def _stack(self, own: torch.Tensor) -> torch.Tensor:
        every = own.new_empty((self.size, *own.shape))
        dist.all_gather(list(every.unbind()), own.contiguous(), group=self.group)
        return every

    def first(self, own: torch.Tensor) -> torch.Tensor:
        return self._stack(own)[0]

    def gather(self, own: torch.Tensor) -> torch.Tensor:
        return _side_by_side(self._stack(own))

    def gather_with_header(
        self, header: torch.Tensor, own: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        every = self._stack(torch.cat([header, own.flatten()]))
        items = every[:, len(header) :].reshape(self.size, *own.shape)
        return every[:, : len(header)], _side_by_side(items)

    def reduce(self, own: torch.Tensor, operation: str) -> torch.Tensor:
        """Item by item. It may overwrite `own`."""
        own = own.contiguous()
        dist.all_reduce(own, getattr(dist.ReduceOp, operation), group=self.group)
        return own

    def sum(self, items: torch.Tensor) -> torch.Tensor:
        return self.reduce(items.sum(-1, keepdim=True), "SUM")

    def min(self, items: torch.Tensor) -> torch.Tensor:
        return self.reduce(items.amin(-1, keepdim=True), "MIN")

    def max(self, items: torch.Tensor) -> torch.Tensor:
        return self.reduce(items.amax(-1, keepdim=True), "MAX")


class Ordering:
    """The tokens of all shards by rising int64 keys."""

    def __init__(self, keys: torch.Tensor, ranks: Ranks) -> None:
        self.keys = keys
        self.ranks = ranks

    @cached_property
    def _sorted(self) -> Any:
        return self.keys.contiguous().sort()

    @cached_property
    def _rounds(self) -> int:
        widest = int(self.ranks.max(self.keys.new_full((1,), self.keys.shape[-1])))
        return next(rounds for rounds in range(1, 32) if PIVOTS**rounds > widest)

    def reach(self, weights: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        """The first key up to which `weights`, each at most 1, sum to `target`; or UNREACHED.

        In a round, each rank offers evenly spaced keys from those still in doubt, and all weigh
        their tokens up to each offer. That leaves each rank less than 1 / PIVOTS of its doubts.
        """
        keys, order = self._sorted
        sums = _running_sums(weights.double().gather(-1, order))
        spacing = torch.arange(PIVOTS, device=keys.device)
        high = keys.new_full((*keys.shape[:-1], 1), UNREACHED)
        low = -high
        for _ in range(self._rounds):
            start = torch.searchsorted(keys, low, right=True)
            doubts = torch.searchsorted(keys, high) - start
            places = (start + doubts * spacing // PIVOTS).clamp(0, keys.shape[-1] - 1)
            pivots = self.ranks.gather(keys.gather(-1, places))
            own = sums.gather(-1, torch.searchsorted(keys, pivots, right=True))
            reached = self.ranks.reduce(own, "SUM") >= target
            high = high.minimum(torch.where(reached, pivots, high).amin(-1, keepdim=True))
            low = low.maximum(torch.where(reached, low, pivots).amax(-1, keepdim=True))
        return high


def _side_by_side(every: torch.Tensor) -> torch.Tensor:
    return every.movedim(0, -2).flatten(-2).contiguous()


def _running_sums(weights: torch.Tensor) -> torch.Tensor:
    """Starts at 0. Multiples of 2^-30 add exactly, and what is left is too small to lose 2^-40."""
    weights = torch.nn.functional.pad(weights, (1, 0))
    coarse = (weights * 2.0**30).round() * 2.0**-30
    return coarse.cumsum(-1) + (weights - coarse).cumsum(-1)
