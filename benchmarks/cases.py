"""What is measured, and the target that each measurement should meet."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

from . import recorded

MICROSECONDS = "microseconds"
MEMORY = "memory"  # beyond the results, as a share of the input
PENALTY_SETTINGS = {"repetition_penalty": 1.1, "frequency_penalty": 0.1, "presence_penalty": 0.2}
RECORDED_VOCABS = {"recorded": recorded.VOCAB, "distilgpt2": recorded.GPT2_VOCAB}


@dataclass(frozen=True)
class Target:
    """tokendraw takes at most `limit` times as long as `against`."""

    against: str  # a contender's family, "best peer", "baseline", MICROSECONDS or MEMORY
    limit: float


@dataclass(frozen=True)
class Case:
    job: str
    settings: dict[str, Any] = field(default_factory=dict)
    form: str = "logits"  # or "probs"
    rows: str = "peaked"  # a key of rows.KINDS
    vocab: int = 151_936
    batch: int = 1
    dtype: str = "float32"
    per_row: bool = False  # settings come as arrays, with one value for each row
    last_row: dict[str, float] = field(default_factory=dict)  # what differs there, if per_row
    history: int = 0
    repeats: bool = False  # the history repeats a phrase, and ends on it
    bitmask: bool = False
    noise: str = ""  # "TorchRNG" or "Generator", for torch's noise in place of an integer seed
    drafts: int = 0  # a call of `verify`, with this many for each sequence
    draft_probs: bool = False
    threads: int = 1
    baseline: "Case | None" = None  # another call of tokendraw's, timed in place of the peers
    targets: tuple[Target, ...] = ()

    # The card's cases repeat a few rows, and take their operands from `operands`.
    distinct: int = 0  # how many rows
    extra_columns: int = 0
    function: str = ""  # "filter_logits", in place of a draw
    mix: tuple[dict[str, Any], ...] = ()  # settings that the rows take in turn, each with a seed
    bias: int = 0  # sparse entries
    ids: bool = False
    lists: tuple[str, ...] = ()  # keywords for which `operands.token_list` makes ids
    skipped: float = 0.0  # the share of rows: 0, 0.5 or 1
    completions: bool = False  # a step of Completions, in place of sample_logits
    passed: str = ""  # a form that `operands.as_passed` knows
    clusters: bool = True
    axis: str = ""  # what a sweep changes
    point: str = ""  # and to which value

    # For `score`.
    entropy: bool = True  # the loss uses it, beside the logprob
    backward: bool = False
    sliced: bool = False  # the logits are `[:, :-1]` of a longer array

    @property
    def width(self) -> int:
        return self.vocab + self.extra_columns

    @property
    def name(self) -> str:
        job = f"{self.job} {self.noise}".strip()
        name = f"{job}, {self.form}, {self.rows}, vocab {self.width}, batch {self.batch}"
        return f"{name} [{self.axis} {self.point}]" if self.axis else name

    def on(self, rows: str) -> "Case":
        return replace(self, rows=rows, vocab=RECORDED_VOCABS.get(rows, self.vocab))

    def adding(self, job: str, **settings: float) -> "Case":
        return replace(self, job=f"{self.job} {job}", settings=self.settings | settings)

    def within(self, against: str, *limits: float) -> "Case":
        return replace(self, targets=(*self.targets, *(Target(against, x) for x in limits)))


ROWS = ("peaked", "broad", "recorded")
FORMS = ("probs", "logits")
GPU_BATCHES = (1, 8, 64, 256, 1024)

K_AND_P = Case("k=50 p=0.9", {"top_k": 50, "top_p": 0.9})
TOP_P = Case("p=0.9", {"top_p": 0.9})
MIN_P = Case("min_p=0.05", {"min_p": 0.05})
NO_FILTER = Case("no filter")

REPEATING = Case("history=2048", history=2048, repeats=True)
ETA = Case("eta=3e-4", {"eta_cutoff": 3e-4})
CAPTURED_IN_TRANSFORMERS = (
    Case("typical_p=0.9", {"typical_p": 0.9}),
    Case("epsilon=3e-4", {"epsilon_cutoff": 3e-4}),
    REPEATING.adding("n-gram=3", no_repeat_ngram_size=3),
)
IN_TRANSFORMERS = (*CAPTURED_IN_TRANSFORMERS, ETA)
IN_LLAMA_CPP = (
    Case("sigma=2", {"top_n_sigma": 2.0}),
    Case("XTC", {"xtc_probability": 1.0, "xtc_threshold": 0.1}),
    REPEATING.adding("DRY", dry_multiplier=0.8, dry_base=1.75, dry_allowed_length=2),
)


def penalised(case: Case, history: int) -> Case:
    return replace(case.adding(f"history={history}", **PENALTY_SETTINGS), history=history)


def extras(plain: Case) -> Iterator[Case]:
    """What a decoding step may add to a plain call."""
    for case in (
        penalised(plain, 2048),
        replace(plain.adding("bitmask"), bitmask=True),
        plain.adding("logprobs=20", logprobs=20),
    ):
        yield replace(case, baseline=plain).within("baseline", 1.5)


def cpu() -> Iterator[Case]:
    top_p_limits = {("probs", "peaked"): [2], ("logits", "peaked"): [3], ("logits", "broad"): [5]}
    for form, rows in product(FORMS, ROWS):
        yield (
            replace(K_AND_P.on(rows), form=form)
            .within("argmax", 1.2, 2)
            .within("llama.cpp", 1 / 15)
        )
    for form, rows in product(FORMS, ROWS):
        limits = top_p_limits.get((form, rows), [])
        yield replace(TOP_P.on(rows), form=form).within("argmax", *limits)
    for case, form, rows in product((MIN_P, NO_FILTER), FORMS, ROWS):
        yield replace(case.on(rows), form=form)
    for rows in ROWS:
        yield from extras(K_AND_P.on(rows))


def gpu() -> Iterator[Case]:
    per_row = replace(K_AND_P.adding("per row"), per_row=True)
    for case, form, rows, batch in product((K_AND_P, per_row), FORMS, ROWS, GPU_BATCHES):
        small = batch <= 8
        sized = replace(case.on(rows), form=form, batch=batch)
        sized = sized.within("argmax", 1.15, 2 if small else 1.5)
        yield sized.within("FlashInfer", 1 / 5 if small else 1 / 2.2, 1 / 1.5)
    for case, form, rows, batch in product((TOP_P, MIN_P, NO_FILTER), FORMS, ROWS, GPU_BATCHES):
        limit = 1.6 if case is TOP_P and rows == "broad" else 1.15
        yield replace(case.on(rows), form=form, batch=batch).within("argmax", limit)
    for case, rows, batch in product((K_AND_P, TOP_P), ROWS, (256, 1024)):
        wide = replace(case.on(rows), batch=batch)
        narrow = replace(wide.adding("bfloat16"), dtype="bfloat16", baseline=wide)
        yield narrow.within("baseline", 0.6)
    for rows, batch in product(ROWS, GPU_BATCHES):
        yield from extras(replace(K_AND_P.on(rows), batch=batch))


def hard_rows() -> Iterator[Case]:
    for case in (K_AND_P, TOP_P):
        for vocab in (256, 2048, 32_000, 50_257, 262_144):
            yield replace(case, vocab=vocab)
        for rows in ("flat", "nearly flat", "ascending", "descending", "two-valued", "ten left"):
            yield case.on(rows)
        yield case.on("ten left, finite")
        for rows in ("peaked", "broad"):
            yield case.on(rows).adding("T=2", temperature=2.0)
        yield penalised(case, 32_768)
    for k, rows in product((1000, 50_000), ("peaked", "broad")):
        yield Case(f"k={k} p=0.9", {"top_k": k, "top_p": 0.9}, rows=rows)


def cliffs(batches: tuple[int, ...], limit: float) -> Iterator[Case]:
    slow = {"top_k": 50_000, "temperature": 2.0}
    fast = K_AND_P.adding("but one row k=50000 T=2", temperature=1.0)
    cases = [replace(case, batch=batch) for case, batch in product(hard_rows(), batches)]
    for case in (*cases, replace(fast, batch=64, per_row=True, last_row=slow)):
        yield case.within("argmax", limit).within("best peer", 1)


def small_calls(vocab: int, limit: float) -> Iterator[Case]:
    for case, form in product((K_AND_P, TOP_P, NO_FILTER), FORMS):
        yield replace(case, form=form, vocab=vocab).within("argmax", limit)


def two_threads() -> Iterator[Case]:
    for case, form in product((K_AND_P, TOP_P), FORMS):
        yield replace(case, form=form, batch=256, threads=2).within("baseline", 1 / 1.7)


def loops(rows: str, *runs: tuple[str, int]) -> Iterator[Case]:
    settings = K_AND_P.settings | {"temperature": 0.8}
    for job, batch in runs:
        yield Case(job, settings, rows=rows, vocab=recorded.VOCAB, batch=batch)


def torch_noise(batches: tuple[int, ...], lead: float) -> Iterator[Case]:
    seeds = ("TorchRNG", "Generator")
    for case, batch, noise in product((K_AND_P, TOP_P, NO_FILTER), batches, seeds):
        limits = [1 / lead] if case is K_AND_P and batch == 1 else []
        yield replace(case, batch=batch, noise=noise).within("transformers", *limits)


def speculation() -> Iterator[Case]:
    for case in (K_AND_P, NO_FILTER):
        for mode in (case, replace(case.adding("draft_probs"), draft_probs=True)):
            for rows, batch in product(("peaked", "broad"), (1, 64)):
                yield replace(mode.on(rows), batch=batch, drafts=4).within("argmax", 2)


def research(cases: tuple[Case, ...], peer: str = "") -> Iterator[Case]:
    for case in cases:
        yield case.within(peer, 1 / 5) if peer else case
        yield case.on("broad")
