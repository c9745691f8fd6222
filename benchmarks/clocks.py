"""Two ways to time calls. Each takes one call for each job and gives seconds for a call."""

from collections.abc import Callable
from itertools import cycle, islice, pairwise
from statistics import mean, median
from time import perf_counter
from typing import Any

from .jobs import Call

Clock = Callable[[list[Call]], float]

BURST = 1e-3  # seconds of calls that are timed as one
SLOW = 4e-3  # what takes longer than this is repeated less
REPEATS = 5
MOST_CAPTURED = 32


class WallClock:
    """Calls from Python. Each job is repeated by itself, so its rows stay in the cache."""

    def __init__(self, wait: Call = lambda: None) -> None:
        self.wait = wait

    def burst(self, call: Call, count: int) -> float:
        self.wait()
        start = perf_counter()
        for _ in range(count):
            call()
        self.wait()
        return (perf_counter() - start) / count

    def __call__(self, calls: list[Call]) -> float:
        once = min(self.burst(calls[0], 1) for _ in range(3))  # one alone may be interrupted
        count = max(1, int(BURST / once))
        repeats = REPEATS if once < SLOW else max(1, REPEATS // len(calls))
        return mean(median(self.burst(call, count) for _ in range(repeats)) for call in calls)


class GraphClock:
    """Replays of a CUDA graph that holds several calls, between events."""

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

    def spans(self, call: Call, count: int) -> list[float]:
        events = [self.cuda.Event(enable_timing=True) for _ in range(count + 1)]
        events[0].record()
        for event in events[1:]:
            call()
            event.record()
        events[-1].synchronize()
        return [start.elapsed_time(end) / 1e3 for start, end in pairwise(events)]

    def __call__(self, calls: list[Call]) -> float:
        self.cuda.synchronize()
        with self.cuda.stream(self.stream):
            calls[0]()
            (once,) = self.spans(calls[0], 1)
            count = len(calls) * max(1, min(MOST_CAPTURED, int(BURST / once)) // len(calls))
            graph = self.capture(list(islice(cycle(calls), count)))
            # The first replay uploads the graph, and lets the host queue the others behind it.
            _, *spans = self.spans(graph.replay, 1 + (1 if once * count > SLOW else REPEATS))
        return median(spans) / count
