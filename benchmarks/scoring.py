"""Times `score` and its backward pass beside their peers, and has its results checked."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

import tokendraw.torch

from . import score_jobs
from .arrays import TorchArrays
from .builds import Build
from .cases import Case
from .checks import Checks, Fields, fields_of
from .clocks import WallClock
from .comparison import time_in_turn
from .jobs import Call, Contender
from .peers import yardsticks
from .results import OURS, QUEUING, Result
from .score_jobs import ScoreJob

BURST = 0.02  # seconds; long, so that the first launch and the last wait do not show
LONG = 0.03  # seconds; such a call gets only the best of its three warm-ups
QUEUED = 8  # calls; few, so that the device's queue has room for all


def forward(package: Any, job: ScoreJob) -> Fields:
    return fields_of(package.score(job.rows, job.tokens, **job.settings))


def both_ways(job: ScoreJob) -> Fields:
    logits = job.rows.detach().requires_grad_()
    score = tokendraw.torch.score(logits, job.tokens, **job.settings)
    used = (score.logprob, score.entropy)[: len(job.upstream)]
    return fields_of(score) | {"gradient": torch.autograd.grad(used, logits, job.upstream)[0]}


def bound(package: Any, job: ScoreJob) -> Call:
    return partial(both_ways, job) if job.case.backward else partial(forward, package, job)


@dataclass
class ScoreBench:
    device: str
    builds: dict[str, Build]
    checks: Checks
    peers: dict[str, Contender]

    def __post_init__(self) -> None:
        self.arrays = TorchArrays(self.device)
        self.on_gpu = self.device == "cuda"
        self.clock = WallClock(torch.cuda.synchronize if self.on_gpu else lambda: None, BURST)

    def measure(self, case: Case, result: Result) -> None:
        torch.set_num_threads(case.threads)
        job = score_jobs.job_for(self.arrays, case)
        # torch's ops can be registered only once, so another build has no backward pass.
        self.time_builds({OURS: self.builds[OURS]} if case.backward else self.builds, job, result)
        for family, contender in ({"read": yardsticks.read} | self.peers).items():
            self.time(family, contender(job), job, result)

    def time_builds(self, builds: dict[str, Build], job: ScoreJob, result: Result) -> None:
        def timer(build: Build) -> float:
            with build.active(threads=job.case.threads) as package:
                return self.seconds(job, bound(package, job))

        timers = {}
        for name, build in builds.items():
            try:
                with build.active(threads=job.case.threads) as package:
                    self.check(name, bound(package, job)(), job, result)
                timers[name] = partial(timer, build)
            except Exception as error:
                result.fail(name, error)
        time_in_turn(timers, result)
        if self.on_gpu and OURS in timers:
            call = bound(self.builds[OURS].package, job)
            result.microseconds[QUEUING] = 1e6 * WallClock().burst(call, QUEUED)
            result.memory[OURS] = self.memory(job, call)

    def check(self, name: str, fields: Fields, job: ScoreJob, result: Result) -> None:
        sequences, length = job.tokens.shape
        for place in ((0, 0), (sequences // 2, length // 3), (sequences - 1, length - 1)):
            given = {
                key: self.arrays.get(array[place].detach())
                for key, array in fields.items()
                if array is not None
            }
            expected = score_jobs.expected(self.arrays, job, *place)
            self.checks.add(result, f"row {place}", expected, {name: given})

    def time(
        self, family: str, routes: Iterator[tuple[str, Call]], job: ScoreJob, result: Result
    ) -> None:
        try:
            calls = dict(routes)
        except Exception as error:
            result.fail(family, error)
            return
        for name, call in calls.items():
            try:
                result.microseconds[name] = 1e6 * self.seconds(job, call)
                if self.on_gpu and name != "read":
                    result.memory[name] = self.memory(job, call)
            except Exception as error:
                result.fail(name, error)

    def seconds(self, job: ScoreJob, call: Call) -> float:
        once = self.clock.once(call)
        return once if once > LONG else self.clock.time([job], [call], once)

    def memory(self, job: ScoreJob, call: Call) -> float:
        """The peak beyond what a call returns, over the size of the logits.

        tokendraw's scratch counts too, since it comes from torch's allocator.
        """
        torch.cuda.reset_peak_memory_stats()
        returned = call()
        extra = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
        del returned
        return float(extra / (job.rows.numel() * job.rows.element_size()))
