"""The gradient of `score` in float64, and how far one in float32 may be from it."""

from typing import NamedTuple

import ml_dtypes
import numpy as np

from compare import SMALLEST_NORMAL, TOLERANCE, assert_agree
from tokendraw.reference import _rules as rules
from tokendraw.reference._edits import with_bias
from tokendraw.reference._score import ScoreCall, scored_rows

LEAST_CHANCE = 2.0**-100  # a smaller one may count as 0


class Gradient(NamedTuple):
    values: np.ndarray
    error: np.ndarray  # 0 outside the distribution


def slopes(row):
    """The derivative of each edited logit. Only the repetition penalty is no shift."""
    penalised = np.isin(row.ids, row.history[row.window]) & ~np.isin(row.ids, row.exempt)
    r = row.repetition_penalty
    return np.where(penalised, np.where(with_bias(row) > 0, 1 / r, r), 1.0)


@np.errstate(all="ignore")
def score_gradient(logits, tokens, *, logprob_grad=None, entropy_grad=None, **settings):
    call = ScoreCall({**settings, "logits": logits, "tokens": tokens, "check": False})
    logprob_grad, entropy_grad = (
        np.zeros(shape) if given is None else np.asarray(given).astype(np.float64).reshape(shape)
        for given, shape in [(logprob_grad, call.tokens.shape), (entropy_grad, call.batch)]
    )
    result = Gradient(np.zeros(call.values.shape), np.zeros(call.values.shape))
    for each in scored_rows(call):
        members, h = each.members, entropy_grad[each.index]
        log_w = rules.log_weights(each.row, each.x[members], each.temperature)
        log_p = log_w - np.log(np.exp(log_w).sum())
        p = np.exp(log_p)
        entropy = -np.sum(p * log_p)
        inverse = 1 / each.temperature
        scale = 1 if call.logprobs_of == "raw" else slopes(each.row)[members] * inverse

        inside = np.isin(each.columns, members)
        columns, g = each.columns[inside], logprob_grad[each.index][inside]
        own, own_size = (np.bincount(columns, x, len(each.x))[members] for x in (g, np.abs(g)))
        values = own - p * g.sum() - h * p * (log_p + entropy)
        result.values[each.index][members] = scale * values

        # The terms may cancel, so the error goes by their sizes.
        size = np.abs(g).sum() + abs(h) * (1 + entropy + np.minimum(-log_p, 100))
        lost = np.where(p < LEAST_CHANCE * (1 + TOLERANCE), p, 0)
        error = 2 * TOLERANCE * (own_size + p * size) + lost * size + SMALLEST_NORMAL
        result.error[each.index][members] = scale * error + SMALLEST_NORMAL
    return result


@np.errstate(all="ignore")
def assert_gradient(got, want):
    """Each item is a number within the error, rounded to the type of `got`."""

    def rounded(values):
        largest = float(ml_dtypes.finfo(np.float32 if got.itemsize == 8 else got.dtype).max)
        values = np.clip(values, -largest, largest).astype(np.float32)
        return values.astype(got.dtype).astype(np.float64)

    low, high = rounded(want.values - want.error), rounded(want.values + want.error)
    items = rounded(got.astype(np.float64))
    assert_agree("gradient", items, want.values, lambda a, _: (low <= a) & (a <= high))
