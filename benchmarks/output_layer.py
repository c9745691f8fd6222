"""A model's last matmul, to run before a call. It streams ten times what an H200 caches."""

from dataclasses import replace
from functools import lru_cache, partial

from .arrays import Array, Arrays
from .jobs import Job

HIDDEN = 2048


@lru_cache(1)
def weights_for(arrays: Arrays, vocab: int, dtype: str) -> Array:
    return arrays.cast(arrays.normal((vocab, HIDDEN), seed=0), dtype)


def before_each(arrays: Arrays, jobs: list[Job]) -> list[Job]:
    """Each hidden state picks out a column of weights that holds its row, so no logit changes."""
    torch, case = arrays.xp, jobs[0].case
    weights = weights_for(arrays, case.width, case.dtype)
    weights[:, : case.distinct] = torch.cat([job.rows for job in jobs])[: case.distinct].T
    columns = torch.arange(len(jobs) * case.batch, device=weights.device) % case.distinct
    states = torch.nn.functional.one_hot(columns, HIDDEN).to(weights.dtype).split(case.batch)
    return [
        replace(job, before=partial(torch.mm, state, weights.T, out=job.rows))
        for job, state in zip(jobs, states, strict=True)
    ]
