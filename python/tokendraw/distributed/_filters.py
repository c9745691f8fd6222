"""Section 4 of docs/contract.md, for rows that no rank holds: sums and searches span the ranks.

Each rank marks which of its own tokens are kept. Which collectives run depends on the settings
alone, never on a row.
"""

from collections.abc import Callable

import torch

from .. import _native
from ..reference._filters import (
    FILTERS,
    FILTERS_THAT_KEEP_TIES,
    SIGMA_DEPTH,
    TOP_H_TOKENS,
    TYPICAL_MARGIN,
)
from ..reference._rules import SLACK
from . import _keys
from ._ranks import UNREACHED, Ordering, Ranks
from ._settings import Settings
from ._shard import Shard


class Kept:
    def __init__(self, own: Shard, given: Settings, ranks: Ranks) -> None:
        self.given, self.ranks, self.offset = given, ranks, own.offset
        self.x = torch.where(own.bad, -torch.inf, own.x).double()
        self.candidates = self.mask = self.x > -torch.inf
        self.keys = _keys.of_columns(self.x, own.offset, given.get("ties") == "transformers")
        self.by_rank = Ordering(self.keys, ranks)
        temperature = given.per_row("temperature")
        self.greedy = temperature <= 0
        at_one = self.greedy | (given.get("order") == "temperature-last")
        self.temperature = torch.where(at_one, 1.0, temperature)
        self.find_best()

    def find_best(self) -> None:
        self.best = self.ranks.min(torch.where(self.mask, self.keys, _keys.NOTHING))
        self.below = _keys.values(self.best) - self.x
        self.log_w = -self.below / self.temperature

    def only(self, items: torch.Tensor) -> torch.Tensor:
        return torch.where(self.mask, items, 0.0)

    def weights(self) -> tuple[torch.Tensor, torch.Tensor]:
        w = self.only(self.log_w.exp())
        return w, self.ranks.sum(w)

    def mean_log_w(self, w: torch.Tensor, z: torch.Tensor) -> torch.Tensor:
        return self.ranks.sum(self.only(w * self.log_w)) / z

    def up_to(self, name: str, last: torch.Tensor) -> torch.Tensor:
        with_ties = name in FILTERS_THAT_KEEP_TIES[self.given.get("ties")]
        return self.keys <= (last | _keys.LAST_ID if with_ties else last)

    def cut(self, name: str, on: torch.Tensor, passes: torch.Tensor) -> None:
        least = self.best
        if self.given.is_on("min_keep"):
            least = self.by_rank.reach(self.mask, self.given.per_row("min_keep"))
        self.narrow(on, passes | self.up_to(name, least))

    def narrow(self, on: torch.Tensor, passes: torch.Tensor) -> None:
        self.mask = self.mask & (passes | ~on | self.greedy)


def _sigma(kept: Kept, n: torch.Tensor) -> None:
    near = kept.mask & (kept.below <= SIGMA_DEPTH)
    count = kept.ranks.sum(near)
    mean = kept.ranks.sum(torch.where(near, kept.below, 0.0)) / count
    sd = (kept.ranks.sum(torch.where(near, (kept.below - mean) ** 2, 0.0)) / count).sqrt()
    kept.cut("top_n_sigma", n > 0, (kept.below == 0) | (kept.below * SLACK <= n * sd))


def _top_h(kept: Kept, share: torch.Tensor) -> None:
    last = kept.by_rank.reach(kept.mask, torch.full_like(share, TOP_H_TOKENS))
    among = kept.mask & (kept.keys <= last)
    others = among & (kept.keys != kept.best)
    # Each -r ln r is taken over the second token's r, so that none underflows.
    second = kept.ranks.max(torch.where(others, kept.log_w, -torch.inf))
    lifted = torch.where(others, (kept.log_w - second).exp(), 0.0)
    total = kept.ranks.sum(lifted)
    rest = total * second.exp()
    terms = torch.where(others, lifted * (rest.log1p() - kept.log_w), total * (rest.log1p() / rest))
    terms = torch.where(among & (rest > 0), terms, 0.0)
    entropy = kept.ranks.sum(terms).clamp(min=torch.finfo(terms.dtype).tiny)
    beyond = kept.by_rank.reach(terms / entropy, share / SLACK)
    passes = among & (rest > 0) & (kept.keys < beyond)
    last = kept.ranks.max(torch.where(passes, kept.keys, kept.best))
    kept.cut("top_h", share < 1, kept.up_to("top_h", last))


def _top_k(kept: Kept, k: torch.Tensor) -> None:
    kept.cut("top_k", k > 0, kept.up_to("top_k", kept.by_rank.reach(kept.mask, k)))


def _top_p(kept: Kept, p: torch.Tensor) -> None:
    w = kept.log_w.exp()
    whole = kept.candidates if kept.given.get("order") == "joint" else kept.mask
    z = kept.ranks.sum(torch.where(whole, w, 0.0))
    kept.cut("top_p", p < 1, kept.up_to("top_p", kept.by_rank.reach(kept.only(w), p * SLACK * z)))


def _min_p(kept: Kept, p: torch.Tensor) -> None:
    kept.cut("min_p", p > 0, kept.log_w.exp() >= p * SLACK)


def _epsilon(kept: Kept, epsilon: torch.Tensor) -> None:
    w, z = kept.weights()
    kept.cut("epsilon_cutoff", epsilon > 0, w / z >= epsilon * SLACK)


def _eta(kept: Kept, eta: torch.Tensor) -> None:
    w, z = kept.weights()
    entropy = z.log() - kept.mean_log_w(w, z)
    kept.cut("eta_cutoff", eta > 0, w / z >= eta.minimum(eta.sqrt() * (-entropy).exp()) * SLACK)


def _typical(kept: Kept, p: torch.Tensor) -> None:
    w, z = kept.weights()
    mean = kept.mean_log_w(w, z)
    deviation = kept.log_w - mean
    keys = torch.where(kept.mask, deviation.abs().view(torch.int64), UNREACHED)
    by_distance = Ordering(keys, kept.ranks)
    last = by_distance.reach(w, p * SLACK * z)
    if kept.given.is_on("min_keep"):
        last = last.maximum(by_distance.reach(kept.mask, kept.given.per_row("min_keep")))
    # On the last token's side, distances are compared without the mean and its rounding.
    last_x = kept.ranks.max(torch.where(keys == last, kept.x, -torch.inf))
    last_deviation = (last_x - _keys.values(kept.best)) / kept.temperature - mean
    further = torch.where(
        deviation.sign() == last_deviation.sign(),
        deviation.sign() * (kept.x - last_x) / kept.temperature,
        deviation.abs() - last_deviation.abs(),
    )
    kept.narrow(p < 1, (last == UNREACHED) | (further <= TYPICAL_MARGIN))
    kept.find_best()


def _xtc(kept: Kept, probability: torch.Tensor) -> None:
    given, ranks = kept.given, kept.ranks
    # The coin shows in whether XTC drops the first of two equal tokens.
    pair = kept.x.new_ones((*given.rows, 2))
    coin = given.only("xtc_probability", "seed", "step", "lane")
    acts = _native.filter_probs(pair, check=False, **coin)[..., :1] == 0
    w, z = kept.weights()
    likely = kept.mask & (w / z >= given.per_row("xtc_threshold") * SLACK)
    stays = kept.keys >= ranks.max(torch.where(likely, kept.keys, -UNREACHED))
    acts &= ranks.sum(kept.mask & stays) >= given.per_row("min_keep")
    if "exempt" in given.values:
        # A ban finds their columns. If it leaves none, the row is NaN, which is not 0 either.
        zeros = kept.x.new_zeros(kept.x.shape[-1], dtype=torch.float32).expand(kept.x.shape)
        ban = {"banned": given.get("exempt"), "vocab_offset": kept.offset}
        stays |= _native.filter_logits(zeros, check=False, **ban) != 0
    kept.narrow(acts, stays)


RULES: dict[str, Callable[[Kept, torch.Tensor], None]] = {
    "top_n_sigma": _sigma,
    "top_h": _top_h,
    "top_k": _top_k,
    "top_p": _top_p,
    "min_p": _min_p,
    "typical_p": _typical,
    "epsilon_cutoff": _epsilon,
    "eta_cutoff": _eta,
    "xtc_probability": _xtc,
}


def apply_filters(own: Shard, given: Settings, ranks: Ranks) -> torch.Tensor:
    """The shard, with -inf for the tokens that are dropped. Greedy rows are left whole."""
    names = [name for name in FILTERS[given.get("order")] if given.is_on(name)]
    if not names:
        return own.x
    kept = Kept(own, given, ranks)
    for name in names:
        RULES[name](kept, given.per_row(name))
    return torch.where(kept.mask, own.x, -torch.inf)
