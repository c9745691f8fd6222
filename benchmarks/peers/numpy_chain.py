"""Sampling as a careful user writes it in NumPy, a row at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..arrays import Array
from ..jobs import COMMON, PENALTIES, Call, Job

VERSION = np.__version__
SERVES = COMMON


def penalise(row: Array, settings: dict[str, Any]) -> Array:
    repetition, frequency, presence = (settings[name] for name in PENALTIES)
    ids, counts = np.unique(settings["history"], return_counts=True)
    row, seen = row.copy(), row[ids]
    seen = np.where(seen > 0, seen / repetition, seen * repetition)
    row[ids] = seen - frequency * counts - presence
    return row


def draw(row: Array, logits: bool, settings: dict[str, Any], rng: np.random.Generator) -> int:
    if "history" in settings:
        row = penalise(row, settings)
    ids = None
    if "top_k" in settings:
        ids = np.argpartition(row, -settings["top_k"])[-settings["top_k"] :]
        ids = ids[np.argsort(row[ids])[::-1]]
    elif "top_p" in settings:
        ids = np.argsort(row)[::-1]
    weights = row if ids is None else row[ids]
    if logits:
        weights = np.exp((weights - weights.max()) / settings.get("temperature", 1.0))
    if "min_p" in settings:
        weights = weights * (weights >= settings["min_p"] * weights.max())
    mass = np.cumsum(weights)
    kept = mass[np.searchsorted(mass, settings.get("top_p", 1.0) * mass[-1])]
    index = int(np.searchsorted(mass, rng.random() * kept))
    return index if ids is None else int(ids[index])


def calls(job: Job) -> Iterator[tuple[str, Call]]:
    rng = np.random.default_rng(job.seed)
    rows = [(row, job.settings_of(i)) for i, row in enumerate(job.rows)]
    yield "NumPy", lambda: [draw(row, job.logits, settings, rng) for row, settings in rows]
