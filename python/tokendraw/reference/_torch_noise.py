"""Section 7 of docs/contract.md: the arrival times that `torch.multinomial` uses."""

import math
from functools import cached_property
from typing import Protocol, runtime_checkable

import numpy as np

from ._rules import Integers, Singles, philox

BLOCK_THREADS = 256


@runtime_checkable
class Stream(Protocol):
    """What the reference reads of a `TorchRNG`."""

    offset: int

    @property
    def seed(self) -> int: ...
    @property
    def device(self) -> str: ...
    @property
    def sm_count(self) -> int | None: ...
    @property
    def threads_per_sm(self) -> int | None: ...
    @property
    def vocab_size(self) -> int | None: ...


class TorchNoise:
    """The elements that one call takes from a stream, one for each row and token id."""

    def __init__(
        self, stream: Stream, batch: tuple[int, ...], vocab_size: int, moves: bool
    ) -> None:
        self.stream, self.batch, self.vocab_size = stream, batch, vocab_size
        self.size = math.prod(batch) * vocab_size
        self.moves = moves and self.size > 0
        if stream.device == "cpu":
            return
        if self.moves and self.size > 2**29:
            raise ValueError(
                f"seed is torch's CUDA noise for {self.size} elements; pass at most 2^29"
            )
        if stream.sm_count is None or stream.threads_per_sm is None:
            raise ValueError(
                f"seed is {stream!r}; the reference knows no GPU, so pass the TorchRNG "
                "sm_count and threads_per_sm"
            )
        resident = stream.sm_count * (stream.threads_per_sm // BLOCK_THREADS)
        self.threads = BLOCK_THREADS * min(-(-self.size // BLOCK_THREADS), resident)

    def arrival_times(self, index: tuple[int, ...], ids: Integers) -> Singles:
        row = int(np.ravel_multi_index(index, self.batch)) if index else 0
        elements = row * self.vocab_size + ids
        return self.on_cpu[elements] if self.stream.device == "cpu" else self.on_cuda(elements)

    @cached_property
    def on_cpu(self) -> Singles:
        twister = np.random.MT19937()
        # RandomState seeds in the standard way, and MT19937 itself does not.
        np.random.RandomState(twister).seed(self.stream.seed % 2**32)
        twister.random_raw(2 * self.stream.offset, output=False)
        high, low = twister.random_raw((self.size, 2)).T
        u = (high % np.uint64(2**21) * 2.0**32 + low) / 2.0**53
        times: Singles = (-np.log1p(-u)).astype(np.float32)
        return times

    def on_cuda(self, elements: Integers) -> Singles:
        j, t = np.divmod(elements, self.threads)
        block = self.stream.offset // 4 + j // 4
        words = philox(self.stream.seed, (block % 2**32, block // 2**32, t % 2**32, t // 2**32))
        u = np.choose(j % 4, words).astype(np.float32) * np.float32(2**-32) + np.float32(2**-33)
        return np.where(u >= 1 - 2**-24, 2**-24, -np.log(u, dtype=np.float64)).astype(np.float32)

    def move_on(self) -> None:
        if self.moves:
            on_cpu = self.stream.device == "cpu"
            taken = self.size if on_cpu else 4 * -(-self.size // (4 * self.threads))
            self.stream.offset = (self.stream.offset + taken) % 2**64
