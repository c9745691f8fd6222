"""What any sampler must do at least: find the best token, or only read the row."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ..arrays import Arrays
from ..jobs import Call, Job

PIECE = 2048
_threads = ThreadPoolExecutor()


def argmax(arrays: Arrays, job: Job) -> Iterator[tuple[str, Call]]:
    function, rows = arrays.xp.argmax, job.rows[0] if job.single else job.rows
    yield "argmax", lambda: function(rows, -1)


def read_on_cpu(job: Job) -> Iterator[tuple[str, Call]]:
    if job.case.threads == 1:
        yield "read", job.rows.max
    else:
        parts = np.array_split(job.rows, job.case.threads)
        yield "read", lambda: list(_threads.map(np.max, parts))


def read_tensor(job: Job) -> Iterator[tuple[str, Call]]:
    """Sums in pieces, which fills the GPU at any batch size. The last part of a piece is left."""
    values = job.rows.flatten()
    piece = min(PIECE, len(values))
    pieces = values[: len(values) // piece * piece].view(-1, piece)
    yield "read", lambda: pieces.sum(-1)


def read(job: Job) -> Iterator[tuple[str, Call]]:
    return read_on_cpu(job) if isinstance(job.rows, np.ndarray) else read_tensor(job)
