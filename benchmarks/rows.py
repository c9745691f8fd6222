"""The kinds of rows that cases draw from, made on the device that will read them."""

from collections.abc import Callable
from functools import cache, partial
from math import inf

from . import recorded
from .arrays import Array, Arrays

BLOCK = 16  # rows are made in blocks, so a row is the same in a batch of any size

# Turns a block of standard normal noise, and the block's number, into logits.
Kind = Callable[[Arrays, Array, int], Array]


def ranks(arrays: Arrays, noise: Array, block: int) -> Array:
    """A shuffle of 1 to vocab for each row, independent of `noise`."""
    order = arrays.normal(tuple(noise.shape), seed=2 * block + 1).argsort(-1)
    return arrays.cast(order + 1, "float32")


def zipf(slope: float, arrays: Arrays, noise: Array, block: int) -> Array:
    return -slope * arrays.xp.log(ranks(arrays, noise, block)) + 0.3 * noise


def ten_left(banned: float, arrays: Arrays, noise: Array, block: int) -> Array:
    return arrays.xp.where(ranks(arrays, noise, block) <= 10, noise, banned)


def from_model(arrays: Arrays, noise: Array, block: int) -> Array:
    """The recorded rows; past the first block, a little noise keeps their copies distinct."""
    return arrays.put(recorded.logits()) + (0.01 if block else 0.0) * noise


def widened(arrays: Arrays, noise: Array, block: int) -> Array:
    """The recorded rows at any width. Further tokens take values from each row's lower half."""
    real = arrays.put(recorded.logits())
    picks = arrays.integers(0, recorded.VOCAB // 2, (noise.shape[1],), seed=block)
    rows = arrays.xp.concatenate([real, arrays.sort(real)[:, picks]], 1)
    return rows[:, : noise.shape[1]] + 0.01 * noise


def from_gpt2(arrays: Arrays, noise: Array, block: int) -> Array:
    start = block % 2 * BLOCK
    return arrays.put(recorded.gpt2_logits()[start : start + BLOCK])


KINDS: dict[str, Kind] = {
    "peaked": partial(zipf, 1.6),
    "broad": partial(zipf, 1.0),
    **{f"slope {slope}": partial(zipf, slope) for slope in (2.5, 1.3, 0)},
    "recorded": from_model,
    "widened": widened,
    "distilgpt2": from_gpt2,
    "flat": lambda arrays, noise, block: arrays.xp.zeros_like(noise) + noise[:, :1],
    "nearly flat": lambda arrays, noise, block: 0.01 * noise,
    "ascending": lambda arrays, noise, block: arrays.sort(zipf(1.0, arrays, noise, block)),
    "descending": lambda arrays, noise, block: -arrays.sort(-zipf(1.0, arrays, noise, block)),
    "two-valued": lambda arrays, noise, block: arrays.cast(noise > 0, "float32"),
    "ten left": partial(ten_left, -inf),
    "ten left, finite": partial(ten_left, -1e30),
    "ten left, -1e9": partial(ten_left, -1e9),
}


@cache
def block_of(arrays: Arrays, kind: str, vocab: int, block: int) -> Array:
    return KINDS[kind](arrays, arrays.normal((BLOCK, vocab), seed=2 * block), block)


def logits(arrays: Arrays, kind: str, vocab: int, count: int) -> Array:
    """At least `count` float32 rows, all distinct but for distilgpt2's, of which there are 32."""
    blocks = range(-(-count // BLOCK))
    return arrays.xp.concatenate([block_of(arrays, kind, vocab, block) for block in blocks])
