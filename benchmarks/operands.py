"""What a call of the card is given beside its rows: a host array, with an entry for each row."""

from functools import cache
from typing import Any

import numpy as np

from . import rows
from .arrays import Array, Arrays
from .cases import Case

LIKELY = 300  # a third of a history is drawn from this many of the row's best tokens
OFF = {"temperature": 1.0, "top_k": 0, "top_p": 1.0, "min_p": 0.0}


@cache
def histories(arrays: Arrays, kind: str, vocab: int, count: int, length: int) -> Array:
    best = arrays.get((-rows.logits(arrays, kind, vocab, count)[:count]).argsort(-1)[:, :LIKELY])
    rng = np.random.default_rng(1)
    history = rng.integers(0, vocab, (count, length))
    places = rng.integers(0, best.shape[1], history[:, ::3].shape)
    history[:, ::3] = np.take_along_axis(best, places, 1)
    return history


@cache
def bitmasks(vocab: int, count: int) -> Array:
    """As a grammar's: two rows in three allow 97% of the tokens, and the third allows 100."""
    rng = np.random.default_rng(2)
    allowed = rng.random((count, -(-vocab // 32) * 32), np.float32) < 0.97
    for row in allowed[2::3]:
        row[:] = False
        row[rng.choice(vocab, 100, replace=False)] = True
    return np.packbits(allowed, -1, bitorder="little").view(np.int32)


@cache
def distinct_ids(vocab: int, count: int, length: int) -> Array:
    rng = np.random.default_rng(3)
    return np.array([rng.choice(vocab, length, replace=False) for _ in range(count)], np.int32)


def token_list(arrays: Arrays, case: Case, name: str) -> Array:
    """Bans meet likely tokens. What would end a text is never drawn, so that timing can go on."""
    made_for = arrays, case.rows, case.width, case.distinct
    if name == "banned":
        return histories(*made_for, 100)
    if name == "banned_sequences":
        sequences = histories(*made_for, 48).reshape(-1, 16, 3)[..., ::-1].copy()
        sequences[:, ::4, :2] = histories(*made_for, case.history)[:, None, -2:]
        return sequences
    if "min_tokens" in case.settings:
        return histories(*made_for, 2)
    worst = arrays.get(rows.logits(*made_for)[: case.distinct].argmin(-1))
    return np.multiply.outer(worst, np.ones(2 if name == "stop_tokens" else (4, 3), int))


def requests(case: Case) -> dict[str, Array]:
    """A seed and settings for each row, which takes its filters from the mix in turn."""
    shared = {name: x for name, x in case.settings.items() if name.endswith("_penalty")}
    each = [OFF | shared | case.mix[row % len(case.mix)] for row in range(case.distinct)]
    columns = {
        name: np.array([row[name] for row in each], np.int32 if name == "top_k" else np.float32)
        for name in each[0]
    }
    return columns | {"seed": 1000 + np.arange(case.distinct)}


def for_rows(arrays: Arrays, case: Case) -> dict[str, Any]:
    found: dict[str, Any] = requests(case) if case.mix else {}
    vocab, count = case.width, case.distinct
    if case.history:
        found["history"] = histories(arrays, case.rows, vocab, count, case.history)
    if case.passed == "ragged":
        used = np.arange(case.history) < case.history - np.arange(count)[:, None]
        found["history"] = np.where(used, found["history"], -1)
    if case.bitmask:
        found["bitmask"] = bitmasks(vocab, count)
    if case.bias:
        values = np.random.default_rng(4).standard_normal((count, case.bias), np.float32)
        found["bias"] = distinct_ids(vocab, count, case.bias), values
    if case.ids:
        found["ids"] = distinct_ids(vocab, count, vocab)
    if case.skipped:
        found["skip"] = np.arange(count) % 2 < 2 * case.skipped
    return found | {name: token_list(arrays, case, name) for name in case.lists}


def as_passed(case: Case, logits: Array, settings: dict[str, Any]) -> dict[str, Any]:
    """The operands that the case passes in another form than a scalar or a device array."""
    match case.passed:
        case "lists":
            return {name: [value] * case.batch for name, value in settings.items()}
        case "pinned":
            return {"bitmask": settings["bitmask"].cpu().pin_memory()}
        case "ragged":
            return {"history": [row[row >= 0].tolist() for row in settings["history"].cpu()]}
        case "dicts":
            pairs = zip(*(part.tolist() for part in settings["bias"]), strict=True)
            return {"bias": [dict(zip(*pair, strict=True)) for pair in pairs]}
        case "CuPy":
            import cupy

            return {"rows": cupy.asarray(logits)}
    return {}
