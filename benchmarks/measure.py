"""Checks one case, then times each contender on it."""

from collections import defaultdict
from functools import partial

from . import speculation, subject, torch_noise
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
        self.read = yardsticks.read_on_cpu if device == "cpu" else yardsticks.read_on_gpu

    def measure(self, case: Case, result: Result) -> None:
        jobs = jobs_for(self.arrays, case, self.captured)
        self.time_tokendraw("tokendraw", jobs, result)
        if case.baseline:
            plain = jobs_for(self.arrays, case.baseline, self.captured)
            self.time_tokendraw("baseline", plain, result)
        whole = jobs
        if case.drafts:
            result.acceptance = speculation.acceptance(self.arrays, jobs)
            whole = [speculation.all_rows(self.arrays, job) for job in jobs]
        self.time("argmax", partial(yardsticks.argmax, self.arrays), whole, result)
        if not case.baseline:
            self.time("read", self.read, whole, result)
            for family, contender in self.peers.items():
                self.time(family, contender, jobs, result)

    def time_tokendraw(self, name: str, jobs: list[Job], result: Result) -> None:
        case = jobs[0].case
        ours = speculation if case.drafts else torch_noise if case.noise else subject
        try:
            ours.check(self.arrays, jobs[-1])
            calls = [call for job in jobs for _, call in ours.calls(self.arrays, job)]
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
