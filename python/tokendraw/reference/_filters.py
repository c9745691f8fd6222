"""Section 4 of docs/contract.md: which of a row's candidates are kept."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ._rules import SLACK, XTC_COIN, Doubles, Integers, Row, Singles, coin, log_weights, weights

TYPICAL_MARGIN = 2.0**-20
SIGMA_DEPTH = 2.0**13
TOP_H_TOKENS = 100

# Each filter goes by the name of the setting that switches it on.
FIRST = ("top_n_sigma", "top_h")
LAST = ("epsilon_cutoff", "eta_cutoff", "xtc_probability")
FILTERS = {
    "k-then-p": (*FIRST, "top_k", "top_p", "min_p", "typical_p", *LAST),
    "joint": (*FIRST, "top_k", "top_p", "min_p", "typical_p", *LAST),
    "min-p-first": (*FIRST, "min_p", "top_k", "top_p", "typical_p", *LAST),
    "temperature-last": (*FIRST, "top_k", "typical_p", "top_p", "min_p", *LAST),
}
FILTERS_THAT_KEEP_TIES = {"lowest-id": (), "keep": FILTERS["joint"], "transformers": ("top_k",)}


@dataclass(frozen=True)
class Kept:
    """The tokens that are still kept, in rank order, as the filters weigh them."""

    row: Row
    x: Singles
    columns: Integers

    def only(self, part: slice | Integers) -> "Kept":
        return replace(self, columns=self.columns[part])

    @cached_property
    def values(self) -> Singles:
        return self.x[self.columns]

    @property
    def temperature(self) -> float:
        return 1.0 if self.row.order == "temperature-last" else self.row.temperature

    @cached_property
    def w(self) -> Doubles:
        return weights(self.row, self.values, self.temperature)

    @cached_property
    def log_w(self) -> Doubles:
        return log_weights(self.row, self.values, self.temperature)

    @cached_property
    def p(self) -> Doubles:
        p: Doubles = self.w / self.w.sum()  # NumPy sums pairwise
        return p

    @property
    def mean_log_w(self) -> float:
        return float(np.sum(self.p * self.log_w))

    @property
    def entropy(self) -> float:
        return float(np.log(self.w.sum())) - self.mean_log_w


def keep(row: Row, x: Singles, candidates: Integers) -> Integers:
    if row.greedy:
        best = candidates[x[candidates] == x[candidates[0]]]
        return np.array([best[np.argmin(row.ids[best])]])

    kept = everything = Kept(row, x, candidates)
    for name in FILTERS[row.order]:
        if name == "typical_p":
            kept = typical(row, kept)
        elif name == "xtc_probability":
            kept = xtc(row, kept)
        elif (m := passing(name, row, kept, everything)) is not None:
            m = min(max(m, row.min_keep), len(kept.columns))
            if name in FILTERS_THAT_KEEP_TIES[row.ties]:
                m = int(np.count_nonzero(kept.values >= kept.values[m - 1]))
            kept = kept.only(slice(m))
    return kept.columns


def passing(name: str, row: Row, kept: Kept, everything: Kept) -> int | None:
    """m, for a filter that keeps the first tokens in rank; None if the filter is off."""
    if name == "top_k" and row.top_k > 0:
        return row.top_k
    if name == "top_h" and row.top_h < 1:
        return within_entropy(kept.only(slice(TOP_H_TOKENS)).log_w, row.top_h)
    if name == "top_n_sigma" and row.top_n_sigma > 0:
        x = log_weights(row, kept.values, 1.0)
        below = x[0] - x
        sd = below[below <= SIGMA_DEPTH].std()
        passes = (below == 0) | (below * SLACK <= row.top_n_sigma * sd)
    elif name == "top_p" and row.top_p < 1:
        z = (everything if row.order == "joint" else kept).w.sum()
        passes = weight_before(kept.w) < row.top_p * SLACK * z
    elif name == "min_p" and row.min_p > 0:
        passes = kept.w >= row.min_p * SLACK * kept.w[0]
    elif name == "epsilon_cutoff" and row.epsilon_cutoff > 0:
        passes = kept.p >= row.epsilon_cutoff * SLACK
    elif name == "eta_cutoff" and (eta := row.eta_cutoff) > 0:
        passes = kept.p >= min(eta, np.sqrt(eta) * np.exp(-kept.entropy)) * SLACK
    else:
        return None
    return int(np.count_nonzero(passes))


def within_entropy(log_w: Doubles, share: float) -> int:
    log_w = log_w - log_w[0]
    rest = np.exp(log_w[1:]).sum()
    if rest == 0:
        return 1
    # Each -r ln r, times a factor that keeps it from underflowing.
    lifted = np.exp(log_w[1:] - log_w[1])
    first = lifted.sum() * (np.log1p(rest) / rest)
    running = np.cumsum([first, *(lifted * (np.log1p(rest) - log_w[1:]))])
    return int(np.count_nonzero(running <= share * running[-1] / SLACK))


def typical(row: Row, kept: Kept) -> Kept:
    if row.typical_p >= 1:
        return kept
    deviation = kept.log_w - kept.mean_log_w
    side, distance = np.sign(deviation), np.abs(deviation)
    nearest = np.argsort(distance, kind="stable")
    m = int(np.count_nonzero(weight_before(kept.p[nearest]) < row.typical_p * SLACK))
    last = nearest[min(max(m, row.min_keep), len(nearest)) - 1]
    # Logits often differ by exactly the margin, which the rounding of the mean must not upset.
    from_last = log_weights(row, np.append(kept.values[last], kept.values), kept.temperature)
    beside = side * (from_last[1:] - from_last[0])
    further = np.where(side == side[last], beside, distance - distance[last])
    return kept.only(np.flatnonzero(further <= TYPICAL_MARGIN))


def xtc(row: Row, kept: Kept) -> Kept:
    if row.xtc_probability <= 0 or coin(row, XTC_COIN) >= row.xtc_probability:
        return kept
    dropped = max(int(np.count_nonzero(kept.p >= row.xtc_threshold * SLACK)) - 1, 0)
    if len(kept.columns) - dropped < row.min_keep:
        return kept
    stays = np.isin(row.ids[kept.columns], row.exempt)
    stays[dropped:] = True
    return kept.only(np.flatnonzero(stays))


def weight_before(w: Doubles) -> Doubles:
    """For each weight, the compensated sum of those before it."""
    sums = np.concatenate(([0.0], np.cumsum(w[:-1])))
    larger, smaller = np.maximum(sums[:-1], w[:-1]), np.minimum(sums[:-1], w[:-1])
    lost = smaller - (sums[1:] - larger)  # exactly what each addition rounded away
    sums[1:] += np.cumsum(lost)
    return sums
