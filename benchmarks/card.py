"""The speed card: the calls that decoding loops make, each declared once, with its targets.

A call's GPU targets are microseconds on an H200 at each of BATCHES. Its CPU target is a multiple of
`numpy.argmax` with AVX-512.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from random import Random
from typing import Any

from .cases import MICROSECONDS, PENALTY_SETTINGS, Case

BATCHES = (1, 32, 256)
CPU_BATCH = 8
AFTER_MATMUL = 5  # microseconds that cold caches may add
GRID_CASES = 200
GRID_TARGETS = (2, 6, 20)  # of the median, the 90th percentile and the worst case
SLOPES = ("slope 2.5", "peaked", "slope 1.3", "broad", "slope 0")


@dataclass(frozen=True)
class Entry:
    case: Case
    gpu: tuple[float, float, float]
    cpu: float


def call(job: str, **settings: Any) -> Case:
    return Case(job, settings, dtype="bfloat16", distinct=32)


def plus(case: Case, words: str, settings: dict[str, Any] | None = None, **fields: Any) -> Case:
    merged = case.settings | (settings or {})
    return replace(case, job=f"{case.job}, {words}", settings=merged, **fields)


def penalties(case: Case) -> Case:
    return plus(case, "penalties", PENALTY_SETTINGS, history=2048)


FIVE_RAW = {"logprobs": 5, "logprobs_of": "raw"}
GREEDY = call("greedy", temperature=0.0)
TEMPERATURE = call("temperature", temperature=0.8)
K_P = call("k p", top_k=50, top_p=0.9)
P = call("p", top_p=0.95)
MIN_P = call("min-p", min_p=0.05)
DRY = call("DRY", dry_multiplier=0.8)
RL = plus(P, "logprob", {"logprobs": 0})
SERVER = replace(
    call("server", **PENALTY_SETTINGS, **FIVE_RAW),
    mix=tuple(case.settings for case in (GREEDY, K_P, P, MIN_P, TEMPERATURE)),
    history=2048,
    bitmask=True,
)

EVERYDAY = (
    Entry(GREEDY, (3.5, 5, 22), 1),
    Entry(TEMPERATURE, (5, 8, 26), 1.3),
    Entry(K_P, (7, 10, 26), 1.1),
    Entry(P, (8, 13, 34), 1.5),
    Entry(plus(P, "broad", rows="broad"), (10, 18, 50), 2.2),
    Entry(plus(TEMPERATURE, "logprob", FIVE_RAW | {"logprobs": 0}), (7, 11, 34), 2.5),
    Entry(plus(K_P, "5 raw logprobs", FIVE_RAW), (10, 14, 38), 2.5),
    Entry(RL, (16, 24, 70), 4),
    Entry(penalties(K_P), (10, 13, 32), 1.5),
    Entry(penalties(P), (13, 19, 46), 2.5),
    Entry(penalties(TEMPERATURE), (9, 13, 36), 2.2),
    Entry(plus(K_P, "bitmask", bitmask=True), (8, 11, 30), 1.3),
    Entry(plus(K_P, "bias", bias=300), (9, 12, 30), 1.3),
    Entry(plus(K_P, "odd width", extra_columns=1), (8, 11, 29), 1.1),
    Entry(SERVER, (16, 26, 70), 4),
)

CREATIVE = plus(
    MIN_P, "DRY, XTC", DRY.settings | {"xtc_probability": 0.5}, history=2048, repeats=True
)
CLIFFS = (
    Entry(plus(RL, "broad", rows="broad"), (20, 30, 100), 8),
    Entry(call("k=1000, p", top_k=1000, **P.settings), (16, 24, 60), 3),
    Entry(call("k=20000, p", top_k=20_000, **P.settings), (25, 40, 110), 12),
    Entry(plus(P, "filter_logits", function="filter_logits"), (20, 34, 110), 7),
    Entry(call("sigma=1", top_n_sigma=1.0), (10, 15, 45), 3),
    Entry(plus(call("typical_p=0.9", typical_p=0.9), "broad", rows="broad"), (35, 55, 160), 25),
    Entry(CREATIVE, (25, 32, 70), 2.5),
    Entry(plus(P, "n=16", {"n": 16}), (16, 28, 110), 6),
    Entry(plus(P, "ids", ids=True), (40, 70, 300), 25),
)

# Neighbouring values are at most about 1.5 times as much input, or a usual next choice, apart.
FIELD_SWEEPS: dict[str, tuple[Any, ...]] = {
    "vocab": (32_000, 50_257, 65_536, 100_277, 128_256, 151_936, 201_088, 262_144),
    "batch": (1, 4, 8, 16, 32, 48, 64, 96, 128, 192, 256),
    "dtype": ("float16", "bfloat16", "float32"),
    "history": (128, 512, 1024, 2048, 3072, 4096, 8192),
    "bias": (10, 100, 300, 1000),
}
SETTING_SWEEPS: dict[str, tuple[float, ...]] = {
    "top_k": (5, 20, 40, 50, 64, 100, 200, 300),
    "top_p": (0.5, 0.8, 0.9, 0.95, 0.98, 0.99),
    "logprobs": (0, 1, 5, 10, 20),
}


def on_gpu(entries: Iterable[Entry], allowance: float = 0) -> Iterator[Case]:
    for entry in entries:
        for batch, limit in zip(BATCHES, entry.gpu, strict=True):
            yield replace(entry.case, batch=batch).within(MICROSECONDS, limit + allowance)


def for_cpu(case: Case, batch: int = CPU_BATCH) -> Case:
    return replace(case, batch=batch, dtype="float32")


def on_cpu(entries: Iterable[Entry]) -> Iterator[Case]:
    return (for_cpu(entry.case).within("argmax", entry.cpu) for entry in entries)


def without_clusters() -> Iterator[Case]:
    return (replace(case, clusters=False, targets=()) for case in on_gpu(EVERYDAY))


def from_python() -> Iterator[Case]:
    plain = replace(K_P, vocab=4096, batch=32, dtype="float32")
    five = {"temperature": 0.8, "min_p": 0.05, "min_keep": 1}
    for case, limit in (
        (plus(plain, "logprobs=5", {"logprobs": 5}), 1.6),
        (plus(plain, "five settings as lists", five, passed="lists"), 2),
        (plus(plain, "pinned bitmask", bitmask=True, passed="pinned"), 1.6),
        (plus(plain, "ragged history", PENALTY_SETTINGS, history=2000, passed="ragged"), 50),
        (plus(plain, "bias dicts", bias=10, passed="dicts"), 5),
        (plus(plain, "CuPy", passed="CuPy"), 2.5),
    ):
        yield replace(case, baseline=plain).within("baseline", limit)


def around(case: Case, fields: Iterable[str]) -> Iterator[Case]:
    """The call with each value that it uses changed in turn."""
    for name in fields:
        for value in FIELD_SWEEPS[name] if getattr(case, name) else ():
            yield replace(case, axis=name, point=str(value), **{name: value})
    for name, values in SETTING_SWEEPS.items():
        for value in values if name in case.settings else ():
            yield replace(case, axis=name, point=str(value), settings=case.settings | {name: value})


def gpu_sweep() -> Iterator[Case]:
    for entry in EVERYDAY:
        yield from around(replace(entry.case, batch=32), FIELD_SWEEPS)


def cpu_sweep() -> Iterator[Case]:
    for entry in EVERYDAY:
        yield from around(for_cpu(entry.case), ("vocab", "history", "bias"))


def recorded_rows() -> Iterator[Case]:
    return (replace(plus(case, "distilgpt2").on("distilgpt2"), batch=32) for case in (P, RL))


def codebook(k: int) -> Case:
    case = call(f"k={k}", top_k=k) if k else TEMPERATURE
    return plus(case, "4,096 rows of 1,024", vocab=1024, batch=4096)


def gpu_shapes() -> Iterator[Case]:
    masked = plus(K_P, "transformers' ties, masked", {"ties": "transformers"})
    for case, limit in (
        *zip(recorded_rows(), (12, 22), strict=True),
        *zip(map(codebook, (0, 50, 250)), (8, 16, 30), strict=True),
        (replace(call("n=10000", n=10_000), distinct=1), 300),
        (replace(call("every logprob", logprobs=Case.vocab), distinct=1), 300),
        (plus(DRY, "history of 128,000", history=128_000, repeats=True, distinct=1), 100),
        (masked.on("ten left, -1e9"), 7),
    ):
        yield case.within(MICROSECONDS, limit)


def cpu_shapes() -> Iterator[Case]:
    yield from (for_cpu(case, 32) for case in recorded_rows())
    usual, larger = (for_cpu(codebook(k), 4096) for k in (64, 100))
    yield replace(larger, baseline=usual).within("baseline", 1.5)
    tiny = plus(TEMPERATURE, "4,096 rows of 5", vocab=5)
    yield for_cpu(tiny, 4096).within(MICROSECONDS, 0.1 * 4096)
    yield for_cpu(replace(call("n=10000", n=10_000), distinct=1), 1)


def grid(seed: int = 0) -> Iterator[Case]:
    """Seeded mixtures of a call, a shape, a slope and a type."""
    named = (entry.case for entry in (*EVERYDAY, *CLIFFS))
    calls = {case.job.removesuffix(", broad"): case for case in named}
    pick = Random(seed).choice
    for number in range(GRID_CASES):
        job = pick(list(calls))
        yield replace(
            calls[job],
            job=job,
            batch=pick((1, 8, 64, 512)),
            vocab=pick((1024, 4096, 32_000, 50_257, 128_256, 262_144)),
            rows=pick(SLOPES),
            dtype=(dtype := pick(("bfloat16", "float32"))),
            axis="case",
            point=f"{number} {dtype}",
        )


def floor(batch: int, vocab: int, dtype: str) -> float:
    """Microseconds for a launch and a short finish, plus the input at 4 TB/s."""
    return 6 + batch * vocab * (4 if dtype == "float32" else 2) / 4e6
