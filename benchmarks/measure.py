"""Checks one case, then times each contender on it."""

from collections import defaultdict
from functools import partial

from . import subject
from .arrays import Arrays, NumpyArrays, TorchArrays
from .cases import Case
from .clocks import Clock, GraphClock, WallClock
from .jobs import Call, Contender, Job, jobs_for
from .peers import yardsticks
from .results import Result


class Bench:
    """A device and a way to time calls on it."""

    def __init__(self, device: str, captured: bool, peers: dict[str, Contender]) -> None:
        self.arrays: Arrays = NumpyArrays() if device == "cpu" else TorchArrays(device)
        self.clock: Clock
        if device == "cpu":
            self.clock = WallClock()
        else:
            self.clock = GraphClock() if captured else WallClock(self.arrays.xp.cuda.synchronize)
        self.captured, self.peers = captured, peers
        self.ours = partial(subject.calls, self.arrays, captured)
        self.read = yardsticks.read_on_cpu if device == "cpu" else yardsticks.read_on_gpu

    def measure(self, case: Case, result: Result) -> None:
        jobs = jobs_for(self.arrays, case)
        self.time_tokendraw("tokendraw", jobs, result)
        if case.baseline:
            self.time_tokendraw("baseline", jobs_for(self.arrays, case.baseline), result)
        self.time("argmax", partial(yardsticks.argmax, self.arrays), jobs, result)
        if not case.baseline:
            for family, contender in ({"read": self.read} | self.peers).items():
                self.time(family, contender, jobs, result)

    def time_tokendraw(self, name: str, jobs: list[Job], result: Result) -> None:
        try:
            subject.check(self.arrays, self.captured, jobs[-1])
            calls = [call for job in jobs for _, call in self.ours(job)]
            result.microseconds[name] = 1e6 * self.clock(calls)
        except Exception as error:
            result.fail(name, error)

    def time(self, family: str, contender: Contender, jobs: list[Job], result: Result) -> None:
        routes: dict[str, list[Call]] = defaultdict(list)
        try:
            for job in jobs:
                for name, call in contender(job):
                    routes[name].append(call)
        except Exception as error:
            result.fail(family, error)
            return
        for name, calls in routes.items():
            try:
                result.microseconds[name] = 1e6 * self.clock(calls)
            except Exception as error:
                result.fail(name, error)
