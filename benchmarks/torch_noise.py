"""tokendraw with torch's noise as a contender, and the check of its tokens."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import tokendraw
from tokendraw import reference

from .arrays import Arrays
from .jobs import Call, Job
from .subject import WrongTokenError


def bound(job: Job) -> Call:
    """On the CPU too the rows are a tensor, as for anyone who wants torch's tokens."""
    import torch

    rows = torch.as_tensor(job.rows)
    seed: Any = torch.Generator(rows.device).manual_seed(job.seed)
    if job.case.noise == "TorchRNG":
        seed = tokendraw.TorchRNG(job.seed, rows.device.type)
    return partial(tokendraw.sample_logits, rows, seed=seed, **job.settings)


def calls(arrays: Arrays, job: Job) -> Iterator[tuple[str, Call]]:
    yield "tokendraw", bound(job)


def check(arrays: Arrays, job: Job) -> None:
    """The last row's token is what `torch.multinomial` draws from the reference's kept set."""
    import torch

    logits = torch.as_tensor(job.rows).clone()
    logits[-1] = torch.as_tensor(reference.filter_logits(arrays.get(job.rows[-1]), **job.settings))
    generator = torch.Generator(logits.device).manual_seed(job.seed)
    expected = int(torch.multinomial(logits.softmax(-1), 1, generator=generator)[-1])
    if (token := int(bound(job)()[-1])) != expected:
        raise WrongTokenError(f"seed {job.seed}, row {len(logits) - 1}: {token}, not {expected}")
