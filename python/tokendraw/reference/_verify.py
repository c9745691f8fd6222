"""Section 8 of docs/contract.md: which drafts a target accepts, and the token that follows them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from .._float_mode import in_default_mode
from .._results import Verified
from . import _rules as rules
from ._arguments import (
    MAX_STEP,
    Array,
    Call,
    Shape,
    all_words,
    broadcast,
    padded,
    plain,
    settled,
    singles,
)
from ._batch import GoodRow, at, examine
from ._rules import ACCEPTANCE, VERIFYING_RACE, Integers, Row, Singles
from ._torch_noise import Stream


@in_default_mode
@np.errstate(all="ignore")
def verify_sequences(
    draft_tokens: object, target_logits: object, draft_probs: object, settings: Mapping[str, Any]
) -> Verified:
    settings = {key: plain(key, value) for key, value in settings.items()}
    draft_tokens, draft_probs = (
        plain("draft_tokens", draft_tokens),
        plain("draft_probs", draft_probs),
    )
    target = singles("target_logits", plain("target_logits", target_logits))
    if target.ndim < 2 or 0 in target.shape[-2:]:
        raise ValueError(f"target_logits has shape {target.shape}; pass (..., drafts + 1, vocab)")
    shape = (*target.shape[:-2], target.shape[-2] - 1)
    drafts = shaped("draft_tokens", padded("draft_tokens", draft_tokens), shape)
    probs = None
    if draft_probs is not None:
        probs = shaped(
            "draft_probs", singles("draft_probs", draft_probs), (*shape, target.shape[-1])
        )
    calls = calls_by_position(target, settings)

    tokens = np.full(target.shape[:-1], -1, np.int64)
    for index in np.ndindex(shape[:-1]):
        found = verify_sequence(
            calls, index, drafts[index], None if probs is None else probs[index]
        )
        if isinstance(found, list):
            tokens[index][: len(found)] = found
        elif calls[0].check:
            raise ValueError(found)
    count = np.sum(tokens >= 0, axis=-1, dtype=np.int64)
    if calls[0].steps is not None:
        calls[0].steps += count
    return Verified(tokens, count)


def shaped(name: str, array: Array, shape: Shape) -> Array:
    if array.shape != shape:
        raise ValueError(f"{name} has shape {array.shape}; to match target_logits, pass {shape}")
    return array


def calls_by_position(target: Singles, settings: Mapping[str, Any]) -> list[Call]:
    """For each position, the call that has its rows. They all have one seed."""
    seed = settled(settings["seed"])
    if isinstance(seed, Stream):
        raise ValueError(f"seed is {seed!r}; verify cannot use torch's noise, so pass an integer")
    settings = {**settings, "bitmask": all_words(settings, target.shape[-1])}
    by_position: dict[str, Array] = {"target_logits": target}
    if settings.get("ids") is not None:
        by_position["ids"] = shaped("ids", np.asarray(settings["ids"]), target.shape)
    for name in ("mask", "bitmask", "bias"):
        given: Any = settings.get(name)
        is_sparse = name == "bias" and isinstance(given, tuple)
        if not is_sparse and (array := np.asarray(given)).ndim == target.ndim:
            by_position[name] = broadcast(name, array, (*target.shape[:-1], array.shape[-1]))
    return [
        Call(
            "target_logits",
            {**settings, "seed": seed} | {key: x[..., j, :] for key, x in by_position.items()},
        )
        for j in range(target.shape[-2])
    ]


def verify_sequence(
    calls: list[Call], index: Shape, drafts: Integers, draft_probs: Singles | None
) -> list[int] | str:
    """The tokens of one sequence, or why it is bad."""
    tokens: list[int] = []
    for j, (call, draft) in enumerate(zip(calls, [*drafts.tolist(), -1], strict=True)):
        row = following(call.row(index), tokens)
        if row.step > MAX_STEP:
            return f"{at('step', *index)} passes 2^32 - 1 at position {j}; go on with another seed"
        if isinstance(good := examine(call, index, row, (j,)), str):
            return good

        if draft_probs is None:
            accepted = (token := winner(good, good.weights, rules.PLAIN_RACE)) == draft
        elif draft < 0:
            accepted, token = False, winner(good, good.weights, VERIFYING_RACE)
        else:
            q = draft_probs[j, : len(row.ids)]
            if not (np.all(np.isfinite(q) & (q >= 0)) and q.any()):
                return (
                    f"{at('draft_probs', *index, j)} is no distribution; "
                    "pass finite numbers, none negative and not all 0"
                )
            accepted, token = accept_or_replace(good, draft, q)
        tokens.append(token)
        if not accepted:
            break
    return tokens


def following(row: Row, tokens: list[int]) -> Row:
    """The row as it stands once `tokens` have been accepted."""
    end = row.positions.max(initial=-1) + 1
    history = np.concatenate((row.history[:end], np.array(tokens, np.int64)))
    return replace(row, history=history, history_length=len(history), step=row.step + len(tokens))


def winner(good: GoodRow, weights: rules.Doubles, kind: int) -> int:
    return int(good.row.ids[rules.race(good.row, good.kept, weights, kind=kind)[0]])


def accept_or_replace(good: GoodRow, draft: int, draft_probs: Singles) -> tuple[bool, int]:
    p = good.weights / good.weights.sum()
    q = draft_probs[good.kept].astype(np.float64) / draft_probs.astype(np.float64).sum()
    is_draft = good.row.ids[good.kept] == draft
    # A kept token's p is above 0, even where float64 cannot hold it.
    if np.any(is_draft & ((q == 0) | (rules.coin(good.row, ACCEPTANCE) * q < p))):
        return True, draft
    residual = np.maximum(p - q, 0)
    return False, winner(good, residual if residual.any() else p, VERIFYING_RACE)
