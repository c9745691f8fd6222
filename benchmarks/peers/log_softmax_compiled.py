"""The code of `log_softmax` under `torch.compile`, specialised to each shape."""

from collections.abc import Iterator
from functools import partial

import torch

from ..jobs import Call
from ..score_jobs import ScoreJob
from . import log_softmax

VERSION = log_softmax.VERSION
SERVES = log_softmax.SERVES

score = torch.compile(log_softmax.score, fullgraph=True, dynamic=False)


def calls(job: ScoreJob) -> Iterator[tuple[str, Call]]:
    yield "torch.compile", partial(log_softmax.run, score, job)
