"""The rules of docs/contract.md for one row, in the contract's order and words.

A set of tokens is an array of their columns in rank order, so a filter keeps a prefix of it.
Edits round to float32 at each operation, and all that follows them is float64.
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
FLOAT32_MAX = float(np.finfo(np.float32).max)
SCORES_AT_ONCE = 2**16  # bounds the memory that many draws from one row take

FILTERS = {
    "k-then-p": ("top-k", "top-p", "min-p"),
    "joint": ("top-k", "top-p", "min-p"),
    "min-p-first": ("min-p", "top-k", "top-p"),
    "temperature-last": ("top-k", "top-p", "min-p"),
}
FILTERS_THAT_KEEP_TIES = {
    "lowest-id": (),
    "keep": ("top-k", "top-p", "min-p"),
    "transformers": ("top-k",),
}


# 1. Values


@dataclass(frozen=True, kw_only=True)
class Row:
    """The columns in use of one row, and its settings. Reals are already rounded to float32."""

    values: Singles
    ids: Integers
    logits: bool

    dense_bias: Singles | None
    sparse_bias: dict[int, float]
    history: Integers
    history_length: int
    penalty_window: int
    prompt_length: int
    repetition_penalty: float
    frequency_penalty: float
    presence_penalty: float
    mask: NDArray[np.bool_] | None
    bitmask: Integers | None

    temperature: float
    top_k: int
    top_p: float
    min_p: float
    min_keep: int
    order: str
    ties: str

    seed: int
    step: int
    lane: int

    @property
    def greedy(self) -> bool:
        return self.temperature <= 0

    @property
    def divisor(self) -> float:
        """The temperature that scales what a row reports."""
        return 1.0 if self.greedy else self.temperature


# 2. Edits


def edit(row: Row) -> Singles:
    x = row.values.copy()

    if row.dense_bias is not None:
        x += row.dense_bias
    biased = np.isin(row.ids, list(row.sparse_bias))
    x[biased] += np.array([row.sparse_bias[t] for t in row.ids[biased].tolist()], np.float32)

    window = np.flatnonzero(row.history[: max(row.history_length, 0)] >= 0)  # positions
    if row.penalty_window > 0:
        window = window[-row.penalty_window :]

    seen = occurrences(row.ids, row.history[window]) > 0
    r = np.float32(row.repetition_penalty)
    x[seen] = np.where(x[seen] > 0, x[seen] / r, x[seen] * r)

    c = occurrences(row.ids, row.history[window[window >= row.prompt_length]])
    frequency, presence = np.float32(row.frequency_penalty), np.float32(row.presence_penalty)
    x[c > 0] = (x[c > 0] - frequency * c[c > 0].astype(np.float32)) - presence

    if row.mask is not None:
        x[~row.mask] = -np.inf
    if row.bitmask is not None:
        words = np.append(row.bitmask, 0)  # stands for every word past the end
        word = words[np.minimum(row.ids // 32, len(row.bitmask))]
        x[(word >> (row.ids % 32)) & 1 == 0] = -np.inf
    return x


def occurrences(ids: Integers, tokens: Integers) -> Integers:
    """How often each of `ids` occurs in `tokens`."""
    tokens = np.sort(tokens)
    return np.searchsorted(tokens, ids, "right") - np.searchsorted(tokens, ids, "left")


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


# 4. Filters


def keep(row: Row, x: Singles, candidates: Integers) -> Integers:
    if row.greedy:
        best = candidates[x[candidates] == x[candidates[0]]]
        return np.array([best[np.argmin(row.ids[best])]])

    ranked = x[candidates]
    w = weights(row, ranked, 1.0 if row.order == "temperature-last" else row.temperature)
    size = len(candidates)
    for name in FILTERS[row.order]:
        if name == "top-k" and row.top_k > 0:
            m = row.top_k
        elif name == "top-p" and row.top_p < 1:
            z = w.sum() if row.order == "joint" else w[:size].sum()  # NumPy sums pairwise
            m = int(np.count_nonzero(weight_before(w[:size]) < row.top_p * SLACK * z))
        elif name == "min-p" and row.min_p > 0:
            m = int(np.count_nonzero(w[:size] >= row.min_p * SLACK * w[0]))
        else:
            continue
        m = min(max(m, row.min_keep), size)
        if name in FILTERS_THAT_KEEP_TIES[row.ties]:
            m = int(np.count_nonzero(ranked[:size] >= ranked[m - 1]))
        size = m
    return candidates[:size]


def weight_before(w: Doubles) -> Doubles:
    """For each of some falling weights, the compensated sum of those before it."""
    sums = np.concatenate(([0.0], np.cumsum(w[:-1])))
    lost = w[:-1] - np.diff(sums)  # exact, as no term exceeds the sum that it joins
    sums[1:] += np.cumsum(lost)
    return sums


# 5. The draw


def philox(seed: int, counter: tuple[ArrayLike, ...]) -> tuple[Words, Words, Words, Words]:
    """Philox4x32-10 on 32-bit words held in uint64. The four counter words broadcast."""
    low, shift = np.uint64(2**32 - 1), np.uint64(32)
    c0, c1, c2, c3 = (np.asarray(word, np.uint64) for word in counter)
    for i in range(10):
        k0 = np.uint64((seed + i * 0x9E3779B9) % 2**32)
        k1 = np.uint64((seed // 2**32 + i * 0xBB67AE85) % 2**32)
        p0, p1 = c0 * np.uint64(0xD2511F53), c2 * np.uint64(0xCD9E8D57)
        c0, c1, c2, c3 = (p1 >> shift) ^ c1 ^ k0, p1 & low, (p0 >> shift) ^ c3 ^ k1, p0 & low
    return c0, c1, c2, c3


def exponential(r0: Words, r1: Words) -> Doubles:
    u = (r0 * 2.0**20 + r1 // np.uint64(2**12) + 0.5) / 2.0**52  # exact: 53 bits
    return -np.log1p(-u)


def arrival_times(ids: Integers, seed: int, step: int, lane: int, draws: Integers) -> Doubles:
    """T(t), with a row for each of `draws` and a column for each of `ids`."""

    def words(index: Integers, kind: int) -> tuple[Words, Words, Words, Words]:
        return philox(seed, (index, 256 * draws[:, None] + kind, step, lane))

    groups, g = np.unique(ids // GROUP, return_inverse=True)
    r0, r1, r2, _ = words(groups, kind=0)
    first = exponential(r0, r1)[:, g] / GROUP
    leader = r2.astype(np.int64)[:, g] % GROUP
    r0, r1, _, _ = words(ids, kind=1)
    return np.where(ids % GROUP == leader, first, first + exponential(r0, r1))


def race(row: Row, x: Singles, kept: Integers, n: int) -> Integers:
    """The winning column of each of n draws."""
    w = weights(row, x[kept], row.divisor)
    winners = np.empty(n, np.int64)
    for draws in np.array_split(np.arange(n), min(n, 1 + n * len(kept) // SCORES_AT_ONCE)):
        times = arrival_times(row.ids[kept], row.seed, row.step, row.lane, draws)
        winners[draws] = kept[np.argmax(w / times, axis=1)]
    return winners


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
