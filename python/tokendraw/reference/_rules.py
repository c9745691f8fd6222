"""The rules of docs/contract.md for one row, in the contract's order and words.

Its sections 2 and 4 are in `_edits` and `_filters`. A set of tokens is an array of their columns in
rank order. Edits round to float32 at each operation, and all that follows them is float64.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

Singles = NDArray[np.float32]
Doubles = NDArray[np.float64]
Integers = NDArray[np.int64]
Words = NDArray[np.uint64]

GROUP = 64
SLACK = 1 - 2.0**-20
MAX_TOKENS = 2**31
MAX_ITEMS = 2**24
MAX_DISTINCT = 1024
FLOAT32_MAX = float(np.finfo(np.float32).max)
SCORES_AT_ONCE = 2**16  # bounds the memory that many draws from one row take

# Kinds of noise. A race takes two: this one for the groups, and the next for their members.
PLAIN_RACE, ACCEPTANCE, VERIFYING_RACE, XTC_COIN = 0, 2, 3, 5


# 1. Values


@dataclass(frozen=True, kw_only=True)
class Edits:
    """The edits' settings, each with its default. The functions take their keywords from here."""

    temperature: float = 1.0
    history_start: int = 0
    history_length: int = MAX_ITEMS
    penalty_window: int = 0
    prompt_length: int = 0
    repetition_penalty: float = 1.0
    frequency_penalty: float = 0.0
    presence_penalty: float = 0.0
    dry_multiplier: float = 0.0
    dry_base: float = 1.75
    dry_allowed_length: int = 2
    dry_window: int = 0
    no_repeat_ngram_size: int = 0
    ngram_window: int = 0
    min_tokens: int = 0


@dataclass(frozen=True, kw_only=True)
class Filters:
    """The same for the filters."""

    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    top_n_sigma: float = 0.0
    top_h: float = 1.0
    typical_p: float = 1.0
    epsilon_cutoff: float = 0.0
    eta_cutoff: float = 0.0
    xtc_probability: float = 0.0
    xtc_threshold: float = 0.1
    min_keep: int = 1


@dataclass(frozen=True, kw_only=True)
class Row(Edits, Filters):
    """The columns in use of one row, and its settings. Reals are already rounded to float32."""

    values: Singles
    ids: Integers
    logits: bool

    dense_bias: Singles | None
    sparse_bias: list[tuple[int, float]]
    history: Integers
    dry_breakers: Integers
    banned: Integers
    banned_sequences: Integers
    exempt: Integers
    stop_tokens: Integers
    mask: NDArray[np.bool_] | None
    bitmask: Integers | None

    order: str
    ties: str

    seed: int
    step: int
    lane: int

    @property
    def filled(self) -> Integers:
        """Where `history` holds a token, be that before `history_start`."""
        return np.flatnonzero(self.history[: max(self.history_length, 0)] >= 0)

    @property
    def positions(self) -> Integers:
        """Where `history` holds no padding."""
        filled = self.filled
        return filled[filled >= self.history_start]

    @property
    def window(self) -> Integers:
        """The positions that the penalties see."""
        return self.positions[-self.penalty_window :] if self.penalty_window > 0 else self.positions

    @property
    def greedy(self) -> bool:
        return self.temperature <= 0

    @property
    def divisor(self) -> float:
        """The temperature that scales what a row reports."""
        return 1.0 if self.greedy else self.temperature


# 3. Candidates, rank, weight


def bad_columns(row: Row, x: Singles) -> Integers:
    return np.flatnonzero(np.isnan(x) | (x == np.inf) | ((x < 0) & (not row.logits)))


def rank(row: Row, x: Singles) -> Integers:
    """The candidates, best first. A bad row has none."""
    if len(bad_columns(row, x)):
        return np.empty(0, np.int64)
    columns = np.flatnonzero(x > (-np.inf if row.logits else 0))
    tie_break = -row.ids if row.ties == "transformers" else row.ids
    return columns[np.lexsort((tie_break[columns], -x[columns]))]


def log_weights(row: Row, ranked: Singles, temperature: float) -> Doubles:
    """ln w, which stays finite where w underflows."""
    x = ranked.astype(np.float64)
    log_w: Doubles = (x - x[0]) / temperature if row.logits else np.log(x)
    return log_w


def weights(row: Row, ranked: Singles, temperature: float) -> Doubles:
    if row.logits:
        return np.exp(log_weights(row, ranked, temperature))
    return ranked.astype(np.float64)


# 5. The draw


def philox(seed: int | Words, counter: tuple[ArrayLike, ...]) -> tuple[Words, Words, Words, Words]:
    """Philox4x32-10 on 32-bit words held in uint64. The seed and the counter's words broadcast."""
    low, shift = np.uint64(2**32 - 1), np.uint64(32)
    c0, c1, c2, c3 = (np.asarray(word, np.uint64) for word in counter)
    key = np.uint64(seed % 2**64) if isinstance(seed, int) else seed
    for i in range(10):
        k0 = ((key & low) + np.uint64(i * 0x9E3779B9)) & low
        k1 = ((key >> shift) + np.uint64(i * 0xBB67AE85)) & low
        p0, p1 = c0 * np.uint64(0xD2511F53), c2 * np.uint64(0xCD9E8D57)
        c0, c1, c2, c3 = (p1 >> shift) ^ c1 ^ k0, p1 & low, (p0 >> shift) ^ c3 ^ k1, p0 & low
    return c0, c1, c2, c3


def uniform(r0: Words, r1: Words) -> Doubles:
    return (r0 * 2.0**20 + r1 // np.uint64(2**12) + 0.5) / 2.0**52  # exact: 53 bits


def exponential(r0: Words, r1: Words) -> Doubles:
    return -np.log1p(-uniform(r0, r1))


def coin(row: Row, kind: int) -> float:
    """u of index 0 and draw 0."""
    r0, r1, _, _ = philox(row.seed, (0, kind, row.step, row.lane))
    return float(uniform(r0, r1))


def arrival_times(
    ids: Integers, seed: int, step: int, lane: int, draws: Integers, kind: int = PLAIN_RACE
) -> Doubles:
    """T(t), with a row for each of `draws` and a column for each of `ids`."""

    def words(index: Integers, kind: int) -> tuple[Words, Words, Words, Words]:
        return philox(seed, (index, 256 * draws[:, None] + kind, step, lane))

    groups, g = np.unique(ids // GROUP, return_inverse=True)
    r0, r1, r2, _ = words(groups, kind)
    first = exponential(r0, r1)[:, g] / GROUP
    leader = r2.astype(np.int64)[:, g] % GROUP
    r0, r1, _, _ = words(ids, kind + 1)
    return np.where(ids % GROUP == leader, first, first + exponential(r0, r1))


def race(row: Row, columns: Integers, w: Doubles, n: int = 1, kind: int = PLAIN_RACE) -> Integers:
    """The winner of each of n draws among `columns`, which are in rank order."""
    winners = np.empty(n, np.int64)
    for draws in np.array_split(np.arange(n), min(n, 1 + n * len(w) // SCORES_AT_ONCE)):
        times = arrival_times(row.ids[columns], row.seed, row.step, row.lane, draws, kind)
        winners[draws] = columns[np.argmax(w / times, axis=1)]
    return winners


def finishers(columns: Integers, log_w: Doubles, times: Doubles, n: int) -> Integers:
    """The first n of one race, or all if there are fewer. `columns` are in rank order."""
    return columns[np.argsort(np.log(times) - log_w, kind="stable")[:n]]


# 6. Reported numbers


def saturate(numbers: Doubles) -> Singles:
    return np.clip(numbers, -FLOAT32_MAX, FLOAT32_MAX).astype(np.float32)


def distribution(
    row: Row, x: Singles, tokens: Integers, temperature: float
) -> tuple[Singles, float]:
    """The logprob of each column, -inf outside `tokens`, and the entropy."""
    log_w = log_weights(row, x[tokens], temperature)
    log_p = log_w - np.log(np.exp(log_w).sum())
    logprobs = np.full(len(x), -np.inf, np.float32)
    logprobs[tokens] = saturate(log_p)
    return logprobs, float(np.sum(np.exp(log_p) * -log_p))


def filtered(row: Row, x: Singles, kept: Integers) -> Singles:
    """What `filter_logits` or `filter_probs` gives the kept tokens."""
    values = x[kept].astype(np.float64)
    return saturate(values / (row.divisor if row.logits else values.sum()))
