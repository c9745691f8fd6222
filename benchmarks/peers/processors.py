"""transformers' logits processors, then the draw that its `generate` makes."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import transformers

from ..arrays import Array
from ..jobs import Call, Job

VERSION = f"{transformers.__version__} on torch {torch.__version__}"

# Each takes the setting and the device. They are in the order of `generate`.
PROCESSORS: dict[str, Callable[[Any, Any], Any]] = {
    "no_repeat_ngram_size": lambda n, _: transformers.NoRepeatNGramLogitsProcessor(int(n)),
    "temperature": lambda value, _: transformers.TemperatureLogitsWarper(float(value)),
    "top_k": lambda value, _: transformers.TopKLogitsWarper(int(value)),
    "top_p": lambda value, _: transformers.TopPLogitsWarper(float(value)),
    "min_p": lambda value, _: transformers.MinPLogitsWarper(float(value)),
    "typical_p": lambda value, _: transformers.TypicalLogitsWarper(value),
    "epsilon_cutoff": lambda value, _: transformers.EpsilonLogitsWarper(value),
    "eta_cutoff": lambda value, device: transformers.EtaLogitsWarper(value, device=device),
}
SERVES = {*PROCESSORS, "history"}


def sampler(settings: dict[str, Any], device: Any) -> Callable[[Array], Array]:
    chain = [make(settings[name], device) for name, make in PROCESSORS.items() if name in settings]
    history = torch.as_tensor(settings["history"]) if "history" in settings else None

    def draw(logits: Array) -> Array:
        logits = logits.float()
        for processor in chain:
            logits = processor(history, logits)
        return torch.multinomial(logits.softmax(-1), 1)[:, 0]

    return draw


def calls(job: Job) -> Iterator[tuple[str, Call]]:
    if job.captured and "eta_cutoff" in job.settings:  # which waits for the host
        return
    torch.set_num_threads(job.case.threads)
    logits = torch.as_tensor(job.rows) if job.logits else torch.as_tensor(job.rows).log()
    if job.case.per_row:
        rows = [(x[None], sampler(job.settings_of(i), x.device)) for i, x in enumerate(logits)]
        yield "transformers", lambda: [draw(row) for row, draw in rows]
    else:
        yield "transformers", partial(sampler(job.settings, logits.device), logits)
