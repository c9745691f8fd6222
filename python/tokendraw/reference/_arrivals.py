"""The noise of section 5 of docs/contract.md, for callers who need the numbers themselves."""

import numpy as np
from numpy.typing import ArrayLike

from .._float_mode import in_default_mode
from ._arguments import MAX_STEP, integers, plain, seed_bits
from ._rules import GROUP, MAX_ITEMS, MAX_TOKENS, Doubles, Integers, Words, exponential, philox


@in_default_mode
def arrival_times(
    tokens: ArrayLike,
    seed: ArrayLike,
    step: ArrayLike = 0,
    lane: ArrayLike = 0,
    draw: ArrayLike = 0,
) -> Doubles:
    """The contract's `T` of each token, in float64. All arguments are integers, and broadcast.

    A draw returns the kept token with the greatest weight over `T`. No lane is implied here, so
    for row `i` of a batch that shares one seed, pass `lane=i`.
    """
    ids, keys = field("tokens", tokens, MAX_TOKENS - 1), seeds(seed)
    steps, lanes = field("step", step, MAX_STEP), field("lane", lane, MAX_STEP)
    draws = field("draw", draw, MAX_ITEMS - 1)
    shapes = [each.shape for each in (ids, keys, steps, lanes, draws)]
    try:
        np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(
            f"tokens, seed, step, lane and draw have shapes {shapes}; they must broadcast"
        ) from None

    r0, r1, r2, _ = philox(keys, (ids // GROUP, 256 * draws, steps, lanes))
    first, leader = exponential(r0, r1) / GROUP, r2.astype(np.int64) % GROUP
    r0, r1, _, _ = philox(keys, (ids, 256 * draws + 1, steps, lanes))
    times: Doubles = first + np.where(ids % GROUP == leader, 0, exponential(r0, r1))
    return times


def field(name: str, value: object, last: int) -> Integers:
    array = integers(name, plain(name, value))
    if len(wrong := array[(array < 0) | (array > last)]):
        raise ValueError(f"{name} holds {wrong[0]}; pass integers from 0 to {last}")
    return array


def seeds(value: object) -> Words:
    value = plain("seed", value)
    # NumPy would turn a list that spans both int64 and uint64 into floats.
    array = np.asarray(value, object if isinstance(value, (list, tuple)) else None)
    if array.dtype.kind in "iu":
        return array.astype(np.uint64)
    bits = [seed_bits("seed", each) for each in array.flat]
    return np.array(bits, np.uint64).reshape(array.shape)
