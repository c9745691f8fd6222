"""The state of an MT19937, which is torch's generator on the CPU."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from . import _native

if TYPE_CHECKING:  # it is slow to import from NumPy 1
    from numpy.typing import NDArray

WORDS = 624
SKIP_AT_ONCE = 2**20


class State(NamedTuple):
    words: NDArray[Any]
    used: int  # of `words`


def seeded(seed: int, used: int) -> State:
    """The state after `used` outputs."""
    words = [seed % 2**32]
    for i in range(1, WORDS):
        words.append((1812433253 * (words[-1] ^ words[-1] >> 30) + i) % 2**32)
    state = State(np.array(words, np.uint32), WORDS)
    for done in range(0, used, SKIP_AT_ONCE):
        _, state = take(state, min(used - done, SKIP_AT_ONCE))
    return state


def resume(words: list[int], used: int) -> State:
    """The state that holds `words` after `used` outputs."""
    return State(np.array(words, np.uint32), (used - 1) % WORDS + 1)


def take(state: State, count: int) -> tuple[NDArray[np.uint32], State]:
    """The next outputs, not yet tempered, since a race reads few of them. And the state after."""
    end = state.used + count
    words = np.empty(-(-end // WORDS) * WORDS, np.uint32)
    words[:WORDS] = state.words
    _native._twist(words)
    return words[state.used : end], State(words[-WORDS:].copy(), (end - 1) % WORDS + 1)
