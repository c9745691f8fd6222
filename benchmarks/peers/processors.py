"""transformers' logits processors, then the draw that its `generate` makes."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
import transformers

from ..arrays import Array
from ..jobs import Call, Job

VERSION = f"{transformers.__version__} on torch {torch.__version__}"

WARPERS: dict[str, Callable[[Any], Any]] = {
    "temperature": lambda value: transformers.TemperatureLogitsWarper(float(value)),
    "top_k": lambda value: transformers.TopKLogitsWarper(int(value)),
    "top_p": lambda value: transformers.TopPLogitsWarper(float(value)),
    "min_p": lambda value: transformers.MinPLogitsWarper(float(value)),
}


def sampler(settings: dict[str, Any]) -> Callable[[Array], Array]:
    warpers = [make(settings[name]) for name, make in WARPERS.items() if name in settings]

    def draw(logits: Array) -> Array:
        logits = logits.float()
        for warper in warpers:
            logits = warper(None, logits)
        return torch.multinomial(logits.softmax(-1), 1)[:, 0]

    return draw


def calls(job: Job) -> Iterator[tuple[str, Call]]:
    if job.case.history:  # it has no frequency or presence penalty
        return
    torch.set_num_threads(job.case.threads)
    logits = torch.from_numpy(job.rows) if job.logits else torch.from_numpy(job.rows).log()
    rows = [(row[None], sampler(job.settings_of(i))) for i, row in enumerate(logits)]
    yield "transformers", lambda: [draw(row) for row, draw in rows]
