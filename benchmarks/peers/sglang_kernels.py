"""SGLang's argmax. Before Blackwell, the rest of its sampler is torch's and FlashInfer's."""

from collections.abc import Iterator
from functools import partial

import sglang
from sglang.kernels.ops.sampling import argmax_jit

from ..jobs import Call, Job

VERSION = sglang.__version__
SERVES = {"greedy", "temperature"}


def calls(job: Job) -> Iterator[tuple[str, Call]]:
    if "greedy" in job.needs and argmax_jit.can_argmax(job.rows):
        yield "SGLang", partial(argmax_jit.argmax, job.rows)
