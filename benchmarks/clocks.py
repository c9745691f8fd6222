"""Ways to time calls. Each takes one call for each job and gives seconds for a call."""

from itertools import cycle, islice, pairwise
from statistics import mean, median
from time import perf_counter
from typing import Any, Protocol

from .jobs import Call, Job

BURST = 1e-3  # seconds of calls that are timed as one
SLOW = 4e-3  # what takes longer than this is repeated less
REPEATS = 5
MOST_CAPTURED = 32


class Clock(Protocol):
    resolution: float  # microseconds of difference that are noise, however short the call

    def once(self, call: Call) -> float:
        """Warms a call up, and gives its rough time."""

    def time(self, jobs: list[Job], calls: list[Call], once: float) -> float:
        """`once` sets how often the calls are made, so that two builds can do the same work."""


class WallClock:
    """Calls from Python. Each job is repeated by itself, so its rows stay in the cache."""

    resolution = 0.0

    def __init__(self, wait: Call = lambda: None, span: float = BURST) -> None:
        self.wait, self.span = wait, span

    def burst(self, call: Call, count: int) -> float:
        self.wait()
        start = perf_counter()
        for _ in range(count):
            call()
        self.wait()
        return (perf_counter() - start) / count

    def once(self, call: Call) -> float:
        return min(self.burst(call, 1) for _ in range(3))  # one alone may be interrupted

    def time(self, jobs: list[Job], calls: list[Call], once: float) -> float:
        count = max(1, int(self.span / once))
        repeats = REPEATS if once < SLOW else max(1, REPEATS // len(calls))
        return mean(median(self.burst(call, count) for _ in range(repeats)) for call in calls)


class GraphClock:
    """Replays of a CUDA graph that holds several calls, between events."""

    resolution = 0.0

    def __init__(self) -> None:
        import torch

        self.cuda: Any = torch.cuda
        self.stream = self.cuda.Stream()
        self.previous: Any = None  # keeps the memory pool that graphs hand on to each other

    def capture(self, calls: list[Call]) -> Any:
        """As torch.cuda.graph, less its emptying of caches, which would take most of a run."""
        graph = self.cuda.CUDAGraph()
        previous, self.previous = self.previous, None  # a failed capture spoils its pool
        graph.capture_begin(pool=previous.pool() if previous else None)
        try:
            for call in calls:
                call()
        finally:
            graph.capture_end()
        self.previous = graph
        return graph

    def spans(self, calls: list[Call]) -> list[float]:
        events = [self.cuda.Event(enable_timing=True) for _ in range(len(calls) + 1)]
        events[0].record()
        for call, event in zip(calls, events[1:], strict=True):
            call()
            event.record()
        events[-1].synchronize()
        return [start.elapsed_time(end) / 1e3 for start, end in pairwise(events)]

    def once(self, call: Call) -> float:
        self.cuda.synchronize()
        with self.cuda.stream(self.stream):
            return self.spans([call, call])[1]

    def time(self, jobs: list[Job], calls: list[Call], once: float) -> float:
        count = len(calls) * max(1, min(MOST_CAPTURED, int(BURST / once)) // len(calls))
        self.cuda.synchronize()
        with self.cuda.stream(self.stream):
            graph = self.capture(list(islice(cycle(calls), count)))
            # The first replay uploads the graph, and lets the host queue the others behind it.
            _, *spans = self.spans([graph.replay] * (1 + (1 if once * count > SLOW else REPEATS)))
        return median(spans) / count


class AddedClock(GraphClock):
    """What a call adds to the work before it. Graphs with and without it take turns."""

    resolution = 1.0

    def time(self, jobs: list[Job], calls: list[Call], once: float) -> float:
        count = max(len(calls), MOST_CAPTURED // 4)
        pairs = [(job.before, call) for job, call in zip(jobs, calls, strict=True)]
        pairs = list(islice(cycle(pairs), count))
        self.cuda.synchronize()
        with self.cuda.stream(self.stream):
            jobs[0].before()  # cuBLAS prepares each stream at first use
            without = self.capture([before for before, _ in pairs])
            whole = self.capture([call for pair in pairs for call in pair])
            spans = self.spans([without.replay, whole.replay] * (1 + REPEATS))
        return median(b - a for a, b in zip(spans[2::2], spans[3::2], strict=True)) / count
