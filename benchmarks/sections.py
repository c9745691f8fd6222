"""Groups the cases into tables, each with one device and one way to time a call."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

from . import card, cases, score_cases, steps
from .cases import Case

ON_CPU = ("NumPy", "llama.cpp", "transformers")
ON_GPU = ("torch", "FlashInfer")
ON_CARD = (*ON_GPU, "vLLM", "SGLang")

GPU_CARD = "Microseconds for 151,936 bfloat16 logits a row, at batch 1 / 32 / 256."
CPU_CARD = "Microseconds for 8 rows of 151,936 float32 logits, on one thread."

NOISE = "The seed is a `TorchRNG` or a `torch.Generator`, with the noise of this device."
VERIFY = (
    "Four drafts, drawn with the same seed and settings from the target's logits plus noise; the "
    "percentage is their acceptance rate. Read and argmax cover all the rows given: five for a "
    "sequence, or nine with `draft_probs`."
)
CHAIN = (
    "FlashInfer starts from the same logits: its softmax and filters, then "
    "`chain_speculative_sampling`, which needs `draft_probs`. *Chain alone* is that last step, "
    "from probabilities that are already filtered."
)
FILTERS = "Filter and draw together. A quarter of the history is one phrase, on which it ends."
STEPS = (
    "A step is `Completions.draw`, whose texts grow while it is timed. Its baseline is "
    "`sample_logits` with the same settings, on every row. Any other baseline is the call without "
    "its last keyword."
)
GPU_SCORE = (
    "Microseconds for 8 sequences of 512 rows of 128,256 bfloat16 logits. Calls are queued back to "
    "back, so one whose time is near that of *queuing* it is bound by the host. Memory is the peak "
    "beyond the results and the gradient, as a share of the logits. A peer's cell has its time, "
    "that over tokendraw's, and its memory."
)
LIGER = (
    "Liger does less: it has no temperature or entropy, its gradient overwrites the logits, and "
    "*unweighted* sums the loss with no weight for each token. Its target counts its faster route. "
    "It waits for the device in each call, which is part of its time. Widened rows are the "
    "recorded ones with a longer tail."
)
CPU_SCORE = (
    "Microseconds for 160 rows of 128,256 bfloat16 logits. torch runs a float32 `log_softmax` and "
    "`gather` on as many threads; its cell has its time, and that over tokendraw's."
)
LOOP = (
    "Tokens a second from SmolLM2-135M at temperature 0.8, top_k=50 and top_p=0.9, with the "
    "sampler called from Python."
)


@dataclass(frozen=True)
class Section:
    device: str
    method: str  # "calls", "graphs", "added", "threads", "loop" or "score"
    title: str
    cases: tuple[Case, ...]
    across: tuple[str, ...]  # the keys of tables.facets that tell its columns apart
    peers: tuple[str, ...]
    note: str
    layout: str  # a key of card_tables.LAYOUTS, or "" for a cell to each case


def section(
    device: str,
    method: str,
    title: str,
    *parts: Iterable[Case],
    across: tuple[str, ...] = (),
    peers: tuple[str, ...] = (),
    note: str = "",
    layout: str = "",
) -> Section:
    every = tuple(case for part in parts for case in part)
    return Section(device, method, title, every, across, peers, note, layout)


CASE_BY_CASE = {
    "cpu": section("cpu", "calls", "Common settings", cases.cpu(), across=("rows",), peers=ON_CPU),
    "cpu-call": section(
        "cpu", "calls", "A small array", cases.small_calls(100, 3), across=("job",), peers=ON_CPU
    ),
    "cpu-threads": section(
        "cpu",
        "threads",
        "Two threads",
        cases.two_threads(),
        across=("job", "form"),
        note="The batch is too large for the caches, so read shows what memory bandwidth allows. "
        "The baseline is one thread.",
    ),
    "cpu-cliffs": section(
        "cpu", "calls", "Hard cases", cases.cliffs((1,), 100), across=("k=50",), peers=ON_CPU
    ),
    "cpu-noise": section(
        "cpu",
        "calls",
        "torch's noise",
        cases.torch_noise((1,), 5),
        across=("job",),
        peers=("transformers",),
        note=NOISE,
    ),
    "cpu-verify": section(
        "cpu", "calls", "Speculation", cases.speculation(), across=("rows", "batch"), note=VERIFY
    ),
    "cpu-filters": section(
        "cpu",
        "calls",
        "Research filters",
        cases.research(cases.IN_TRANSFORMERS, "transformers"),
        cases.research(cases.IN_LLAMA_CPP, "llama.cpp"),
        across=("job",),
        peers=("llama.cpp", "transformers"),
        note=FILTERS,
    ),
    "cpu-loop": section(
        "cpu", "loop", "A decoding loop", cases.loops("real weights", ("eager", 1)), note=LOOP
    ),
    "gpu": section(
        "cuda", "graphs", "Common settings", cases.gpu(), across=("batch",), peers=ON_GPU
    ),
    "gpu-call": section(
        "cuda",
        "calls",
        "A small tensor",
        cases.small_calls(256, 1.1),
        across=("job",),
        peers=ON_GPU,
    ),
    "gpu-cliffs": section(
        "cuda",
        "graphs",
        "Hard cases",
        cases.cliffs((1, 64), 20),
        across=("k=50", "batch"),
        peers=ON_GPU,
    ),
    "gpu-noise": section(
        "cuda",
        "calls",
        "torch's noise",
        cases.torch_noise((1, 64), 20),
        across=("batch", "noise"),
        peers=("transformers",),
        note=NOISE,
    ),
    "gpu-verify": section(
        "cuda",
        "graphs",
        "Speculation",
        cases.speculation(),
        across=("rows", "batch"),
        peers=("FlashInfer",),
        note=f"{VERIFY} {CHAIN}",
    ),
    "gpu-filters": section(
        "cuda",
        "graphs",
        "Research filters",
        cases.research(cases.CAPTURED_IN_TRANSFORMERS, "transformers"),
        cases.research((cases.ETA, *cases.IN_LLAMA_CPP)),
        across=("job",),
        peers=("transformers",),
        note=f"{FILTERS} transformers' eta waits for the host, so it cannot be captured; "
        "the next table has it.",
    ),
    "gpu-filters-call": section(
        "cuda",
        "calls",
        "Research filters, both sides eager",
        cases.research(cases.IN_TRANSFORMERS, "transformers"),
        across=("job",),
        peers=("transformers",),
    ),
    "gpu-loop": section(
        "cuda",
        "loop",
        "A decoding loop",
        cases.loops("random weights", ("eager", 1), ("captured", 1), ("captured", 64)),
        note=f"{LOOP} A captured model is replayed as a CUDA graph. Random weights take the same "
        "time as real ones, but give flatter rows.",
    ),
}

cpu_card = partial(section, "cpu", "calls", layout="calls")
gpu_card = partial(section, "cuda", "graphs", layout="calls")

CARD = {
    "cpu-card": cpu_card(
        "Everyday calls", card.on_cpu(card.EVERYDAY), peers=ON_CPU[:2], note=CPU_CARD
    ),
    "cpu-sweep": cpu_card("Neighbouring values", card.cpu_sweep(), layout="sweep"),
    "cpu-rare": cpu_card("Rarer calls", card.on_cpu(card.CLIFFS), peers=ON_CPU[:2], note=CPU_CARD),
    "cpu-shapes": cpu_card("Other shapes", card.cpu_shapes()),
    "gpu-card": gpu_card(
        "Everyday calls", card.on_gpu(card.EVERYDAY), peers=ON_CARD, note=GPU_CARD
    ),
    "gpu-matmul": section(
        "cuda",
        "added",
        "What a call adds to the output layer",
        card.on_gpu(card.EVERYDAY, card.AFTER_MATMUL),
        layout="calls",
    ),
    "gpu-no-clusters": gpu_card("Without clusters, as before sm_90", card.without_clusters()),
    "gpu-python": section(
        "cuda",
        "calls",
        "32 rows of 4,096",
        card.from_python(),
        note="The baseline is k p alone.",
        layout="calls",
    ),
    "gpu-sweep": gpu_card("Neighbouring values at batch 32", card.gpu_sweep(), layout="sweep"),
    "gpu-rare": gpu_card("Rarer calls", card.on_gpu(card.CLIFFS), peers=ON_CARD, note=GPU_CARD),
    "gpu-shapes": gpu_card("Other shapes", card.gpu_shapes(), peers=ON_CARD),
    "gpu-grid": gpu_card(
        "The grid",
        card.grid(),
        note="Time over the floor of a draw: median / 90th percentile / worst.",
        layout="grid",
    ),
}

COMPLETIONS = {
    "cpu-completions": cpu_card(
        "Completions and token lists",
        steps.on_cpu(),
        note=f"Microseconds for 151,936 float32 logits a row, at batch 1 / 32. {STEPS}",
    ),
    "gpu-completions": gpu_card(
        "Completions and token lists",
        steps.at_each_batch((*steps.STEPS, *steps.KEYWORDS)),
        note=f"{GPU_CARD} {STEPS}",
    ),
    "gpu-completions-call": section(
        "cuda", "calls", "Completions", steps.from_python(), note=GPU_CARD, layout="calls"
    ),
}

scores = partial(section, peers=("torch",), layout="scores")

SCORE = {
    "cpu-score": scores(
        "cpu", "score", "Scoring given tokens", score_cases.on_cpu(), note=CPU_SCORE
    ),
    "gpu-score": scores(
        "cuda",
        "score",
        "Scoring given tokens",
        score_cases.on_gpu(),
        peers=("torch", "torch.compile", "Liger"),
        note=f"{GPU_SCORE} {LIGER}",
    ),
    "gpu-score-more": scores(
        "cuda",
        "score",
        "Scoring with one thing changed",
        score_cases.neighbours(),
        note="Each is a neighbour of logprob and entropy at T=0.8, for 4,096 rows of 128,256.",
    ),
}

SECTIONS = dict(
    sorted((CASE_BY_CASE | CARD | COMPLETIONS | SCORE).items(), key=lambda x: x[1].device)
)
# Each stands for those of its sections that run here.
GROUPS = {"completions": list(COMPLETIONS), "score": list(SCORE)}
