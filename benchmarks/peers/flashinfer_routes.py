"""Each way that FlashInfer offers to do a job. Reports show the fastest.

The joint route counts too, though it measures top-p against the whole row. Penalties and
logprobs are left to torch. FlashInfer's batch-invariant routes need Blackwell and are left out.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from typing import Any

import flashinfer
import torch
from flashinfer import cake_sampling, sampling

from ..arrays import Array
from ..jobs import COMMON, Call, Job
from .torch_chain import cool, penalise

VERSION = flashinfer.__version__
SERVES = COMMON | {"logprobs", "logprobs_of"}
FUSED_LARGEST_K = 1024
OFFSET_STRIDE = 2**32

_offsets = count(0, OFFSET_STRIDE)

# Takes the seed and offset as keywords.
Route = Callable[..., Array]


def logits_of(job: Job) -> Array:
    return cool(penalise(job.rows, job.settings), job.settings)


def probs_of(job: Job) -> Array:
    if not job.logits:
        return job.rows
    return sampling.softmax(penalise(job.rows, job.settings), job.settings.get("temperature"))


def on(prepare: Callable[[Job], Array], job: Job, draw: Any, *settings: Any, **more: Any) -> Route:
    return lambda **noise: draw(prepare(job), *settings, **more, **noise)


def fused(job: Job, seed: int, offset: int) -> Array:
    return cake_sampling.top_k_top_p_sampling_from_probs(
        probs_of(job),
        job.settings["top_k"],
        job.settings.get("top_p", 1.0),
        top_k_max=job.largest_k,
        philox_seed=seed,
        philox_offset=offset,
    )


def unsorted_top_k(job: Job, **noise: int) -> Array:
    values, ids = flashinfer.top_k(penalise(job.rows, job.settings), job.largest_k)
    if job.logits:
        probs = cool(values.float(), job.settings).softmax(-1)
    else:
        probs = values / values.sum(-1, keepdim=True)
    index = sampling.top_p_sampling_from_probs(probs, job.settings.get("top_p", 1.0), **noise)
    return ids.gather(1, index[:, None].long())[:, 0]


def top_k_routes(job: Job) -> Iterator[tuple[str, Route]]:
    cuts = job.settings["top_k"], job.settings.get("top_p", 1.0)
    from_probs = partial(on, probs_of, job, sampling.top_k_top_p_sampling_from_probs, *cuts)
    from_logits = partial(on, logits_of, job, sampling.top_k_top_p_sampling_from_logits, *cuts)
    k_first = partial(from_logits if job.logits else from_probs, top_k_max=job.largest_k)
    yield "k first", k_first()
    yield "k first, not deterministic", k_first(deterministic=False)
    yield "joint", from_probs(filter_apply_order="joint", deterministic=False)
    if job.largest_k <= FUSED_LARGEST_K:
        yield "fused", partial(fused, job)
    if not job.case.per_row:
        yield "unsorted top_k", partial(unsorted_top_k, job)


def routes(job: Job) -> Iterator[tuple[str, Route]]:
    if "top_k" in job.settings:
        yield from top_k_routes(job)
        return
    name = next((name for name in ("top_p", "min_p") if name in job.settings), None)
    draw = getattr(sampling, f"{name}_sampling_from_probs" if name else "sampling_from_probs")
    from_probs = partial(on, probs_of, job, draw, *([job.settings[name]] if name else []))
    yield "default", from_probs()
    yield "not deterministic", from_probs(deterministic=False)
    if job.logits and not name:
        yield "from logits", on(logits_of, job, sampling.sampling_from_logits)


def kept_by_renorm(job: Job) -> Array:
    probs = sampling.softmax(job.rows.flatten(0, 1))
    if "top_k" in job.settings:
        probs = sampling.top_k_renorm_probs(probs, job.settings["top_k"])
        probs = sampling.top_p_renorm_probs(probs, job.settings["top_p"])
    return probs.view_as(job.rows)


def kept_by_mask(job: Job) -> Array:
    logits = sampling.top_k_mask_logits(job.rows.flatten(0, 1), job.settings["top_k"])
    probs = sampling.top_p_renorm_probs(sampling.softmax(logits), job.settings["top_p"])
    return probs.view_as(job.rows)


def chain_calls(job: Job) -> Iterator[tuple[str, Call]]:
    """The noise stays the same, as it does for `verify`."""
    if not job.case.draft_probs:
        return
    drafted = job.draft_probs, job.drafts.int()
    chain = partial(sampling.chain_speculative_sampling, *drafted, seed=job.seed, offset=0)
    yield "chain alone", partial(chain, kept_by_renorm(job))
    yield "FlashInfer: renorm", lambda: chain(kept_by_renorm(job))
    if "top_k" in job.settings:
        yield "FlashInfer: mask", lambda: chain(kept_by_mask(job))


def with_raw_logprobs(job: Job, route: Route, **noise: int) -> Any:
    logprobs, listed = job.rows.log_softmax(-1, dtype=torch.float32), job.settings["logprobs"]
    drawn = logprobs.gather(1, route(**noise)[:, None].long())
    return drawn, flashinfer.top_k(logprobs, listed, sorted=True) if listed else None


def with_kept_logprob(job: Job, **noise: int) -> Array:
    kept = sampling.top_p_renorm_probs(probs_of(job), job.settings["top_p"])
    return kept.gather(1, sampling.sampling_from_probs(kept, **noise)[:, None].long()).log()


def reporting_routes(job: Job) -> Iterator[tuple[str, Route]]:
    if "logprobs" not in job.settings:
        yield from routes(job)
    elif job.settings.get("logprobs_of") == "raw":
        yield from ((name, partial(with_raw_logprobs, job, route)) for name, route in routes(job))
    elif job.needs == {"top_p", "logprobs"} and job.settings["logprobs"] == 0:
        yield "renorm", partial(with_kept_logprob, job)


def with_fresh_noise(route: Route, seed: int) -> Array:
    return route(seed=seed, offset=next(_offsets))


def calls(job: Job) -> Iterator[tuple[str, Call]]:
    if job.case.drafts:
        yield from chain_calls(job)
        return
    for name, route in reporting_routes(job):
        yield f"FlashInfer: {name}", partial(with_fresh_noise, route, job.seed)
