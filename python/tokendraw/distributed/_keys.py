"""A token as one int64, its value above its id. Rising keys are the contract's rank."""

import torch

ID_BITS = 31
LAST_ID = 2**ID_BITS - 1
SIGN = 2**31
INFINITY = 0x7F800000  # as float32
NOTHING = INFINITY << ID_BITS | LAST_ID  # a logit of -inf, after every candidate


def pack(x: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
    bits = x.float().view(torch.int32).long()
    falling = torch.where(bits < 0, bits + SIGN, -bits)  # both zeros give 0
    return (falling * 2**ID_BITS + ids).masked_fill(x == -torch.inf, NOTHING)


def values(keys: torch.Tensor) -> torch.Tensor:
    falling = keys >> ID_BITS
    return torch.where(falling > 0, falling - SIGN, -falling).int().view(torch.float32)


def ids(keys: torch.Tensor) -> torch.Tensor:
    return keys & LAST_ID


def bad_mark(rank: int) -> int:
    """A logit of +inf, which comes first and makes its row bad."""
    return -INFINITY << ID_BITS | rank


def look_up(x: torch.Tensor, offset: int, tokens: torch.Tensor) -> torch.Tensor:
    """The values of `tokens`, and -inf for those outside the shard."""
    columns = tokens - offset
    inside = columns.clamp(0, x.shape[-1] - 1)
    return x.gather(-1, inside).masked_fill(columns != inside, -torch.inf)


def of_ids(x: torch.Tensor, offset: int, tokens: torch.Tensor) -> torch.Tensor:
    return pack(look_up(x, offset, tokens), tokens)


def of_columns(x: torch.Tensor, offset: int, falling_ids: bool) -> torch.Tensor:
    """With `falling_ids`, a key holds LAST_ID less the id."""
    tokens = torch.arange(offset, offset + x.shape[-1], device=x.device)
    return pack(x, LAST_ID - tokens if falling_ids else tokens)


def without_repeats(keys: torch.Tensor) -> torch.Tensor:
    keys = keys.sort().values
    rest = torch.where(keys[..., 1:] == keys[..., :-1], NOTHING, keys[..., 1:])
    return torch.cat([keys[..., :1], rest], -1)
