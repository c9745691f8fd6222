"""Batches in which each row's token hangs on one comparison, by a margin of 1e-4 to 1e-9."""

import numpy as np

import tokendraw
from rows import make_row
from tokendraw.reference._rules import SLACK, arrival_times

TOO_CLOSE = 2.0**-36  # back ends may differ within 2^-40
TUNER_SHARE = 2.0**-21


def make(rng, size, vocab, logits, dtype):
    """The rows, the settings, and the margins that rounding to `dtype` has left."""
    shape = make_row(rng, rng.choice(["peaked", "broad"]), vocab, False, np.float64)
    weights = shape * (0.5 + rng.random((size, vocab), np.float32))
    wanted = 10.0 ** rng.uniform(-9, -4, size) * rng.choice([-1, 1], size)
    settings = {"seed": int(rng.integers(2**63)), "step": 0}
    name = rng.choice(["top_p", "top_p", "top_p", "epsilon_cutoff", "min_p", "top_n_sigma", "race"])

    def encode(weights):
        return (np.log(weights) if logits else weights).astype(dtype)

    def decode(rows):
        return np.exp(rows.astype(np.float64)) if logits else rows.astype(np.float64)

    with np.errstate(divide="ignore", invalid="ignore"):
        if name == "race":
            rows, margins = dead_heat(rng, weights, wanted, settings, encode, decode)
        else:
            rows, margins = on_the_cut(rng, name, weights, wanted, settings, encode, decode, logits)
    unfit = ~(np.abs(margins) > TOO_CLOSE)
    rows[unfit] = 1
    return rows, settings, np.abs(margins[~unfit])


def dead_heat(rng, weights, wanted, settings, encode, decode):
    size, vocab = weights.shape
    pair = rng.choice(min(vocab, rng.choice([64, vocab])), 2, replace=False)
    times = arrival_times(pair, settings["seed"], 0, np.arange(size)[:, None], np.arange(1))
    weights[:, pair] = 100 * times
    weights[:, pair[0]] *= 1 + wanted
    rows = encode(weights / weights.max(axis=1, keepdims=True))
    settings["top_k"] = int(rng.choice([0, 50]))
    scores = decode(rows[:, pair]) / times
    return rows, scores[:, 0] / scores[:, 1] - 1


def on_the_cut(rng, name, weights, wanted, settings, encode, decode, logits):
    """Finds the token that wins without the filter, and then puts the filter's cut on it.

    A float32 setting is too coarse for that, so one light token tunes the total weight.
    """
    vocab = weights.shape[1]
    ranked = np.argsort(-weights[0])
    top_k = min(vocab, int(rng.choice([vocab, vocab, 40, 1000])))
    tuner, counted = ranked[top_k - 1], np.sort(ranked[:top_k])
    weights /= weights.max(axis=1, keepdims=True)
    weights[:, ranked[top_k:]] *= 2.0**-30  # these stay below the tuner
    weights[:, tuner] = TUNER_SHARE * weights.sum(axis=1)
    rows = encode(weights)
    if top_k < vocab:
        settings["top_k"] = top_k
    draw = tokendraw.sample_logits if logits else tokendraw.sample
    winners = draw(rows, **settings)[:, None]

    def critical():
        """The setting at which the winner is on the cut, and the weight that top-k keeps."""
        w = decode(rows)
        own, total = np.take_along_axis(w, winners, axis=1), w.take(counted, axis=1).sum(axis=1)
        if name == "top_p":
            before = (w > own) | ((w == own) & (np.arange(vocab) < winners))
            return (w * before).sum(axis=1) / total / SLACK, total
        if name == "top_n_sigma":
            spread = np.log(w).std(axis=1, where=w > 0)
            return np.log(w.max(axis=1) / own[:, 0]) * SLACK / spread, total
        return own[:, 0] / (w.max(axis=1) if name == "min_p" else total) / SLACK, total

    value, total = critical()
    settings[str(name)] = setting = np.nan_to_num(value * (1 + wanted)).astype(np.float32)
    if name in ("top_p", "epsilon_cutoff"):
        lacking = np.nan_to_num(total * (value * (1 + wanted) / setting - 1))
        rows[:, tuner] = encode(decode(rows[:, tuner]) + lacking)
        value, _ = critical()
    return rows, np.where(value == 0, 1, setting / value - 1)  # the best token is never cut
