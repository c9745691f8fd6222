"""Liger's cross-entropy. It has no temperature and no entropy, and is timed without them.

Where a gradient is wanted, its forward call writes that over the logits. It gets a copy, which is
neither timed nor restored, since its kernel does the same work on any values.
"""

from collections.abc import Iterator
from functools import partial
from importlib.metadata import version

import torch
from liger_kernel.transformers import LigerCrossEntropyLoss

from ..arrays import Array
from ..jobs import Call
from ..score_jobs import ScoreJob

VERSION = version("liger-kernel")
SERVES = {"temperature"}


def both_ways(loss: LigerCrossEntropyLoss, rows: Array, tokens: Array, weights: Array) -> Array:
    logits = rows.detach().requires_grad_()
    return torch.autograd.grad(loss(logits, tokens), logits, weights)[0]


def calls(job: ScoreJob) -> Iterator[tuple[str, Call]]:
    rows, tokens = job.rows.flatten(0, 1).clone(), job.tokens.flatten()
    each = LigerCrossEntropyLoss(reduction="none", loss_dtype=torch.float32, in_place=True)
    if not job.case.backward:
        yield "Liger", partial(each, rows, tokens)
        return
    yield "Liger", partial(both_ways, each, rows, tokens, -job.upstream[0].flatten())
    # With no weight for each token, its backward pass has nothing left to do.
    summed = LigerCrossEntropyLoss(reduction="sum")
    yield "Liger: unweighted", partial(both_ways, summed, rows, tokens, None)
