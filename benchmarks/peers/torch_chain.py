"""Sampling as a careful user writes it in torch: `topk` or a sort, then `multinomial`."""

from collections.abc import Iterator
from typing import Any

import torch

from ..arrays import Array
from ..jobs import COMMON, PENALTIES, Call, Job

VERSION = str(torch.__version__)
SERVES = COMMON | {"n"}


def column(setting: Any) -> Any:
    return setting[:, None] if torch.is_tensor(setting) else setting


def penalise(logits: Array, settings: dict[str, Any]) -> Array:
    if "history" not in settings:
        return logits
    history = settings["history"]
    repetition, frequency, presence = (column(settings[name]) for name in PENALTIES)
    seen = logits.gather(1, history)
    counts = torch.zeros_like(logits).scatter_add_(1, history, torch.ones_like(seen))
    seen = torch.where(seen > 0, seen / repetition, seen * repetition)
    return logits.scatter(1, history, seen - frequency * counts.gather(1, history) - presence)


def cool(logits: Array, settings: dict[str, Any]) -> Array:
    return logits / column(settings["temperature"]) if "temperature" in settings else logits


def draw(rows: Array, logits: bool, settings: dict[str, Any], largest_k: int) -> Array:
    values, ids = penalise(rows, settings), None
    if largest_k:
        values, ids = values.topk(largest_k)
    elif "top_p" in settings:
        values, ids = values.sort(descending=True)
    if torch.is_tensor(settings.get("top_k")):
        beyond = torch.arange(largest_k, device=rows.device) >= column(settings["top_k"])
        values = values.masked_fill(beyond, -torch.inf if logits else 0.0)
    weights = cool(values.float(), settings).softmax(-1) if logits else values
    if "top_p" in settings:
        mass = weights.cumsum(-1)
        weights = weights * (mass - weights < column(settings["top_p"]) * mass[:, -1:])
    if "min_p" in settings:
        weights = weights * (weights >= column(settings["min_p"]) * weights.amax(-1, keepdim=True))
    index = torch.multinomial(weights, settings.get("n", 1), replacement="n" in settings)
    return (index if ids is None else ids.gather(1, index))[:, 0]


def calls(job: Job) -> Iterator[tuple[str, Call]]:
    largest_k = job.largest_k
    yield "torch", lambda: draw(job.rows, job.logits, job.settings, largest_k)
