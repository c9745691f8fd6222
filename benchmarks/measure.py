"""Times each contender on one case, and has tokendraw's results checked."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from . import completions, output_layer, speculation, subject, torch_noise
from .arrays import Arrays
from .builds import Build
from .cases import Case
from .checks import Checks, Fields, WrongResultError, fields_of
from .clocks import AddedClock, Clock, GraphClock
from .comparison import time_in_turn
from .jobs import Call, Contender, Job, jobs_for
from .peers import yardsticks
from .results import OTHER, OURS, Result


def subject_of(case: Case) -> Any:
    """The module that has `bound` and `expected` for this kind of call."""
    if case.completions:
        return completions
    return speculation if case.drafts else torch_noise if case.noise else subject


def checked_rows(jobs: list[Job]) -> list[tuple[int, int]]:
    """The job and row of the last few rows: enough to meet every kind in a mixed batch."""
    case = jobs[0].case
    count = max(len(case.mix), 3 if case.bitmask else 1 if case.drafts or case.noise else 2)
    return [divmod(place, case.batch) for place in range(len(jobs) * case.batch)[-count:]]


@dataclass
class Bench:
    """A device and a way to time calls on it."""

    arrays: Arrays
    clock: Clock
    builds: dict[str, Build]
    checks: Checks
    peers: dict[str, Contender] = field(default_factory=dict)
    known_yardsticks: dict[tuple[object, ...], dict[str, float]] = field(default_factory=dict)

    @property
    def captured(self) -> bool:
        return isinstance(self.clock, GraphClock)

    def measure(self, case: Case, result: Result) -> None:
        jobs = jobs_for(self.arrays, case, self.captured)
        if isinstance(self.clock, AddedClock):
            jobs = output_layer.before_each(self.arrays, jobs)
        result.resolution = self.clock.resolution
        self.time_builds(self.builds, jobs, result)
        if case.baseline:
            plain = jobs_for(self.arrays, case.baseline, self.captured)
            self.time_builds({"baseline": self.builds[OURS]}, plain, result)
        if case.drafts:
            result.acceptance = speculation.acceptance(self.arrays, jobs)
        self.time_yardsticks(jobs, result)
        for family, contender in {} if case.baseline else self.peers.items():
            self.time(family, contender, jobs, result)

    def time_builds(self, builds: dict[str, Build], jobs: list[Job], result: Result) -> None:
        case, places = jobs[0].case, checked_rows(jobs)
        bound = subject_of(case).bound
        answers: dict[str, dict[int, Fields]] = {}
        once = 0.0
        for name, build in builds.items():
            try:
                with build.active(case.clusters) as package:
                    calls = {job: bound(package, self.arrays, jobs[job]) for job, _ in places}
                    found = {job: self.answer(jobs[job], call) for job, call in calls.items()}
                    once = max(once, self.clock.once(calls[len(jobs) - 1]))
                answers[name] = found
            except Exception as error:
                result.fail(name, error)

        def timer(build: Build) -> float:
            with build.active(case.clusters) as package:
                return self.clock.time(jobs, [bound(package, self.arrays, x) for x in jobs], once)

        rounds = 1 if self.captured else len(builds)  # one slow round must not hide a loss
        time_in_turn({name: partial(timer, builds[name]) for name in answers}, result, rounds)
        self.check(jobs, answers, result)

    def answer(self, job: Job, call: Call) -> Fields:
        """The call's result, with a batch axis, where the call left it."""
        job.before()
        fields = fields_of(call())
        if job.single and not (job.case.drafts or job.case.noise):
            return {name: np.asarray(array)[None] for name, array in fields.items()}
        return fields

    def check(self, jobs: list[Job], answers: dict[str, dict[int, Fields]], result: Result) -> None:
        """No row is bad, the builds agree on every token, and some rows are the reference's."""
        case, get = jobs[0].case, self.arrays.get
        if not case.function:
            tokens = {name: get(each[len(jobs) - 1]["tokens"]) for name, each in answers.items()}
            for name, drawn in tokens.items():
                least = -1 if case.skipped else 0
                if drawn.reshape(case.batch, -1)[:, 0].min() < least or drawn.max() >= case.width:
                    result.fail(name, WrongResultError("a token is outside the vocabulary"))
            if tokens.keys() >= {OURS, OTHER} and (tokens[OURS] != tokens[OTHER]).any():
                result.fail(OURS, WrongResultError("the other build draws other tokens"))
        for job, row in checked_rows(jobs):
            given = {
                name: {key: get(array[row]) for key, array in each[job].items()}
                for name, each in answers.items()
            }
            expected = subject_of(case).expected(self.arrays, jobs[job], row)
            self.checks.add(result, f"seed {jobs[job].seed}, row {row}", expected, given)

    def time_yardsticks(self, jobs: list[Job], result: Result) -> None:
        """By graph replay they depend on the shape alone, and are timed once for each."""
        case = jobs[0].case
        shape = *jobs[0].rows.shape, len(jobs), case.dtype, case.draft_probs
        if not (self.captured and shape in self.known_yardsticks):
            if case.drafts:
                jobs = [speculation.all_rows(self.arrays, job) for job in jobs]
            self.time("argmax", partial(yardsticks.argmax, self.arrays), jobs, result)
            self.time("read", yardsticks.read, jobs, result)
            self.known_yardsticks[shape] = {
                name: time for name in ("argmax", "read") if (time := result.time(name))
            }
        result.microseconds |= self.known_yardsticks[shape]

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
                once = self.clock.once(calls[0])
                result.microseconds[name] = 1e6 * self.clock.time(jobs, calls, once)
            except Exception as error:
                result.fail(name, error)
