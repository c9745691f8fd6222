"""Scoring as trainers write it in torch: a float32 `log_softmax`, then `gather`."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

from ..arrays import Array
from ..jobs import Call
from ..score_jobs import ScoreJob

VERSION = str(torch.__version__)
SERVES = {"temperature"}

Scorer = Callable[..., tuple[Array, ...]]


def score(logits: Array, tokens: Array, temperature: Any, entropy: bool) -> tuple[Array, ...]:
    scaled = logits.float() if temperature is None else logits.float() / temperature
    logprobs = scaled.log_softmax(-1)
    logprob = logprobs.gather(-1, tokens.clamp(min=0)[..., None])[..., 0] * (tokens >= 0)
    if not entropy:
        return (logprob,)
    return logprob, -(logprobs.exp() * logprobs).sum(-1) * (tokens >= 0)


def run(scorer: Scorer, job: ScoreJob) -> tuple[Array, ...]:
    """The logprobs, then the entropy and the gradient if the case has them."""
    temperature = job.settings.get("temperature")
    if job.case.per_row:
        temperature = job.settings["temperature"][..., None]
    logits = job.rows.detach().requires_grad_(job.case.backward)
    results = scorer(logits, job.tokens, temperature, job.case.entropy)
    if not job.case.backward:
        return results
    return (*results, *torch.autograd.grad(results, logits, job.upstream))


def calls(job: ScoreJob) -> Iterator[tuple[str, Call]]:
    yield "torch", partial(run, score, job)
