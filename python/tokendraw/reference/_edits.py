"""Section 2 of docs/contract.md: what changes a row of logits before it is ranked."""

import numpy as np

from ._repeats import dry_penalties, ngram_bans, sequence_bans
from ._rules import Integers, Row, Singles


def with_bias(row: Row) -> Singles:
    x = row.values.copy()
    if row.dense_bias is not None:
        x += row.dense_bias
    sums: dict[int, np.float32] = {}
    for token, bias in row.sparse_bias:
        sums[token] = sums.get(token, np.float32(-0.0)) + np.float32(bias)
    biased = np.isin(row.ids, list(sums))
    x[biased] += np.array([sums[t] for t in row.ids[biased].tolist()], np.float32)
    return x


def edit(row: Row) -> Singles:
    x = with_bias(row)
    unpenalised, window = x.copy(), row.window

    seen = occurrences(row.ids, row.history[window]) > 0
    r = np.float32(row.repetition_penalty)
    x[seen] = np.where(x[seen] > 0, x[seen] / r, x[seen] * r)

    c = occurrences(row.ids, row.history[window[window >= row.prompt_length]])
    frequency, presence = np.float32(row.frequency_penalty), np.float32(row.presence_penalty)
    x[c > 0] = (x[c > 0] - frequency * c[c > 0].astype(np.float32)) - presence

    if row.dry_multiplier != 0:
        tokens, penalties = dry_penalties(row)
        repeated = np.isin(row.ids, tokens)
        x[repeated] -= penalties[np.searchsorted(tokens, row.ids[repeated])]
    if row.no_repeat_ngram_size > 0:
        x[np.isin(row.ids, ngram_bans(row))] = -np.inf
    np.copyto(x, unpenalised, where=np.isin(row.ids, row.exempt))

    x[np.isin(row.ids, row.banned)] = -np.inf
    if row.banned_sequences.size:
        x[np.isin(row.ids, sequence_bans(row))] = -np.inf
    if row.mask is not None:
        x[~row.mask] = -np.inf
    if row.bitmask is not None:
        words = np.append(row.bitmask, 0)  # stands for every word past the end
        word = words[np.minimum(row.ids // 32, len(row.bitmask))]
        x[(word >> (row.ids % 32)) & 1 == 0] = -np.inf

    if np.count_nonzero(row.positions >= row.prompt_length) < row.min_tokens:
        stops = np.isin(row.ids, row.stop_tokens)
        if np.any(x[~stops] != -np.inf):  # a candidate, or a bad value
            x[stops] = -np.inf
    return x


def occurrences(ids: Integers, tokens: Integers) -> Integers:
    """How often each of `ids` occurs in `tokens`."""
    tokens = np.sort(tokens)
    return np.searchsorted(tokens, ids, "right") - np.searchsorted(tokens, ids, "left")
