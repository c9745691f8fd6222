"""tokendraw with torch's noise as a contender, and the token that torch would draw."""

from functools import partial
from typing import Any

from tokendraw import reference

from .arrays import Arrays
from .checks import Expected, fields_of
from .jobs import Call, Job


def bound(package: Any, arrays: Arrays, job: Job) -> Call:
    """On the CPU too the rows are a tensor, as for anyone who wants torch's tokens."""
    import torch

    rows = torch.as_tensor(job.rows)
    seed: Any = torch.Generator(rows.device).manual_seed(job.seed)
    if job.case.noise == "TorchRNG":
        seed = package.TorchRNG(job.seed, rows.device.type)
    return partial(package.sample_logits, rows, seed=seed, **job.settings)


def expected(arrays: Arrays, job: Job, row: int) -> Expected:
    """What `torch.multinomial` draws from the reference's kept set."""
    import torch

    kept = reference.filter_logits(arrays.get(job.rows[row]), **job.settings)
    logits = torch.as_tensor(job.rows).clone()
    logits[row] = torch.as_tensor(kept)
    generator = torch.Generator(logits.device).manual_seed(job.seed)
    token = int(torch.multinomial(logits.softmax(-1), 1, generator=generator)[row])
    return partial(fields_of, token)
