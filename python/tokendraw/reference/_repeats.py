"""The edits that match the end of the history: DRY, the n-gram ban and banned sequences."""

import numpy as np

from ._rules import MAX_TOKENS, Integers, Row, Singles, saturate


def text_of(row: Row, window: int = 0) -> Integers:
    """The history without its padding. All that is too large for a token is one non-token."""
    text: Integers = np.minimum(row.history[row.positions], MAX_TOKENS)
    return text[-window:] if window > 0 else text


def run_lengths(text: Integers) -> Integers:
    """For each position, the length of the longest run just before it that also ends the text.

    This is Gusfield's Z algorithm on the reversed text, which takes linear time.
    """
    backwards, size = text[::-1].tolist(), len(text)
    z = [0] * (size + 1)
    start = end = 0  # of the match that reaches furthest
    for i in range(1, size):
        length = min(z[i - start], end - i) if i < end else 0
        while i + length < size and backwards[length] == backwards[i + length]:
            length += 1
        z[i] = length
        if i + length > end:
            start, end = i, i + length
    return np.array(z[:0:-1], np.int64)


def ngram_bans(row: Row) -> Integers:
    text = text_of(row, row.ngram_window)
    return text[run_lengths(text) >= row.no_repeat_ngram_size - 1]


def sequence_bans(row: Row) -> list[int]:
    backwards = text_of(row, row.banned_sequences.shape[-1])[::-1].tolist()
    bans = []
    for padded in np.minimum(row.banned_sequences, MAX_TOKENS):
        ids = padded[padded >= 0][::-1].tolist()
        if ids and ids[1:] == backwards[: len(ids) - 1]:
            bans.append(ids[0])
    return bans


def dry_penalties(row: Row) -> tuple[Integers, Singles]:
    """The penalised tokens in rising order, and what each of them loses."""
    window = text_of(row, row.dry_window)
    breaks = np.isin(window, np.minimum(row.dry_breakers, MAX_TOKENS))
    since_breaker = len(window) - 1 - np.flatnonzero(breaks).max(initial=-1)

    tokens, which = np.unique(window[~breaks], return_inverse=True)
    longest = np.zeros(len(tokens), np.int64)
    np.maximum.at(longest, which, np.minimum(run_lengths(window)[~breaks], since_breaker))
    long_enough = longest >= row.dry_allowed_length
    excess = longest[long_enough].astype(np.float64) - row.dry_allowed_length
    return tokens[long_enough], saturate(row.dry_multiplier * row.dry_base**excess)
