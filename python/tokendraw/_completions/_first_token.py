"""Bans that hold for a request's first token alone, as transformers' begin_suppress_tokens does.

Every row that goes on gets its first token from the first draw or verify. So only calls up to that
one need them, and those may wait for the device: the bans join the call's mask on the host.
"""

from typing import Any

import numpy as np

from .. import _convert
from ._arrays import Array, fetch


def mask(
    banned: Array, rows: Array, shape: tuple[int, ...], keywords: dict[str, Any], drafts: Any
) -> Any:
    """The mask for logits of `shape`, of which `rows` have no token yet."""
    if keywords.get("ids") is None:
        ids = np.arange(shape[-1]) + fetch("vocab_offset", keywords.get("vocab_offset") or 0)
    else:
        ids = fetch("ids", _convert.token_lists("ids", keywords["ids"]))
    given = keywords.get("mask")
    allowed = np.array(True) if given is None else fetch("mask", _convert.mask(given))
    if allowed.dtype != bool:
        return given  # for the call to refuse
    if len(shape) == 3:
        first = rows[:, None] & (np.arange(shape[1]) == 0)
        allowed = allowed[:, None] if allowed.ndim == 2 else allowed
    elif drafts is None:
        first = rows
    else:
        drafted = fetch("drafts", _convert.token_lists("drafts", drafts))
        if drafted.shape[:-1] != rows.shape:
            return given  # for the call to refuse
        first = rows & (drafted[..., :1] < 0).all(-1)
    if (first == first[0]).all():
        first = first[:1]
    try:
        return allowed & ~(first[..., None] & np.isin(ids, banned))
    except ValueError:  # the call will say which shape is wrong
        return given
