"""The logprobs of a distribution that no rank holds."""

from typing import Any

import torch

from .._results import Draw
from . import _keys
from ._ranks import Ranks
from ._settings import Settings
from ._shard import Shard, spoiled_rows

LOWEST = torch.finfo(torch.float32).min


def report(drawn: Any, own: Shard, kept: torch.Tensor, given: Settings, ranks: Ranks) -> Draw:
    tokens = torch.as_tensor(drawn, device=given.device).long()
    tokens = tokens if "n" in given.values else tokens[..., None]
    x, temperature = _distribution(tokens, own, kept, given)
    x = torch.where(spoiled_rows(x), torch.inf, x).double()
    top = ranks.max(x)
    good = top.isfinite() & (tokens[..., :1] >= 0)

    candidates = x > -torch.inf
    log_w = torch.where(candidates, (x - top) / temperature, 0.0)
    w = log_w.exp() * candidates
    parts = torch.stack([w.sum(-1), (w * log_w).sum(-1), candidates.sum(-1).double()], -1)
    z, weighted_log_w, support = ranks.reduce(parts, "SUM").split(1, -1)

    def logprob_of(values: torch.Tensor) -> torch.Tensor:
        return ((values - top) / temperature - z.log()).clamp(min=LOWEST).float()

    logprob = logprob_of(ranks.reduce(_keys.look_up(x, own.offset, tokens), "MAX"))
    best_ids, best_values = _best(x, own.offset, given, ranks)
    listed = good & (best_values > -torch.inf)
    top_ids = torch.where(listed, best_ids, -1)
    top_logprobs = torch.where(listed, logprob_of(best_values), -torch.inf)
    if given.get("force_drawn"):
        missing = good & (top_ids != tokens).all(-1, keepdim=True)
        top_ids[..., -1:] = torch.where(missing, tokens, top_ids[..., -1:])
        top_logprobs[..., -1:] = torch.where(missing, logprob, top_logprobs[..., -1:])

    # Without replacement, the tokens may run out.
    logprob = torch.where(good, logprob.masked_fill(tokens < 0, -torch.inf), torch.nan)
    entropy = torch.where(good, z.log() - weighted_log_w / z, torch.nan)
    if own.skipped is not None:
        logprob, entropy = logprob.masked_fill(own.skipped, 0), entropy.masked_fill(own.skipped, 0)
    return Draw(
        tokens=drawn,
        logprob=logprob if "n" in given.values else logprob[..., 0],
        top_ids=top_ids,
        top_logprobs=top_logprobs,
        support=torch.where(good, support, 0.0)[..., 0].long(),
        entropy=entropy[..., 0].float(),
    )


def _distribution(
    tokens: torch.Tensor, own: Shard, kept: torch.Tensor, given: Settings
) -> tuple[torch.Tensor, Any]:
    """The logits that `logprobs_of` names, and their temperature."""
    if given.get("logprobs_of") == "raw":
        return own.raw, 1.0
    temperature = given.per_row("temperature")
    greedy = temperature <= 0
    x = own.x
    if given.get("logprobs_of") == "kept":
        others = torch.arange(x.shape[-1], device=x.device) != tokens[..., :1] - own.offset
        x = torch.where(greedy & others, -torch.inf, kept)
    return x, torch.where(greedy, 1.0, temperature)


def _best(
    x: torch.Tensor, offset: int, given: Settings, ranks: Ranks
) -> tuple[torch.Tensor, torch.Tensor]:
    """The ids and values of the first `logprobs` tokens in rank."""
    length = int(given.get("logprobs"))
    falling_ids = given.get("ties") == "transformers"
    keys = _keys.of_columns(x, offset, falling_ids)
    keys = keys.topk(min(length, keys.shape[-1]), largest=False).values
    if length:
        filler = keys.new_full((*keys.shape[:-1], length - keys.shape[-1]), _keys.NOTHING)
        keys = ranks.gather(torch.cat([keys, filler], -1)).sort().values[..., :length]
    ids = _keys.ids(keys)
    return _keys.LAST_ID - ids if falling_ids else ids, _keys.values(keys)
