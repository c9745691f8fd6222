"""Steps of `Completions`, and calls with token lists and the like, each beside a plainer call."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from .card import BATCHES, K_P, RL, P, for_cpu, penalties, plus
from .cases import Case

PROMPT = 2048
WITH_PROMPT = replace(K_P, history=PROMPT, settings=K_P.settings | {"prompt_length": PROMPT})
STOPS = plus(K_P, "stop tokens", lists=("stop_tokens",))
MINIMUM = plus(WITH_PROMPT, "min_tokens", {"min_tokens": 10_000}, lists=("stop_tokens",))
VERIFY = replace(K_P, job="verify, k p", drafts=4, distinct=0)


def step(case: Case, baseline: Case | None = None) -> Case:
    return replace(case, job=f"step: {case.job}", completions=True, baseline=baseline or case)


STEPS = (
    *map(step, (K_P, RL, penalties(WITH_PROMPT), STOPS, MINIMUM)),
    step(plus(K_P, "stop sequences", lists=("stop_sequences",)), K_P),
    step(plus(K_P, "half finished", skipped=0.5), K_P),
    step(plus(K_P, "all finished", skipped=1.0), K_P),
)
KEYWORDS = (
    plus(K_P, "banned", lists=("banned",), baseline=K_P),
    plus(WITH_PROMPT, "banned_sequences", lists=("banned_sequences",), baseline=K_P),
    replace(MINIMUM, baseline=K_P),
    plus(K_P, "half skipped", skipped=0.5, baseline=K_P),
    *(
        plus(many, "replace=False", {"replace": False}, baseline=many)
        for many in (plus(P, f"n={n}", {"n": n}) for n in (8, 1024))
    ),
    plus(VERIFY, "logprobs", {"logprobs": 0}, baseline=VERIFY),
)


def at_each_batch(cases: Iterable[Case]) -> Iterator[Case]:
    for case in cases:
        for batch in BATCHES:
            baseline = case.baseline and replace(case.baseline, batch=batch)
            yield replace(case, batch=batch, baseline=baseline)


def from_python() -> Iterator[Case]:
    return (case.within("baseline", 1.5) for case in at_each_batch(STEPS))


def on_cpu() -> Iterator[Case]:
    """The largest batch would only time the memory, and take longer than all the rest."""
    for case in at_each_batch((*STEPS, *KEYWORDS)):
        if case.baseline and case.batch < max(BATCHES):
            yield replace(for_cpu(case, case.batch), baseline=for_cpu(case.baseline, case.batch))
