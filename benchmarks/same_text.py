"""Counts the generations in which tokendraw.transformers gives the text of plain `generate`.

python -m benchmarks.same_text

Each that differs is traced to its first other token. The times are of everything between one
forward pass and the next.
"""

import argparse
import statistics
import time
from typing import Any

import torch
import transformers

import tokendraw.transformers

SMALL = "distilbert/distilgpt2"
CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
CASES: list[tuple[str, dict[str, Any]]] = [
    (SMALL, {}),
    (SMALL, {"temperature": 0.8, "top_p": 0.9}),
    (SMALL, {"top_k": 0, "top_p": 0.95}),
    (SMALL, {"top_k": 0, "min_p": 0.05, "temperature": 1.5}),
    (SMALL, {"top_k": 0, "typical_p": 0.9}),
    (SMALL, {"top_k": 0, "epsilon_cutoff": 3e-4, "eta_cutoff": 2e-3}),
    (SMALL, {"repetition_penalty": 1.3, "no_repeat_ngram_size": 2}),
    (SMALL, {"top_k": 0}),
    (CHAT, {}),
    (CHAT, {"top_k": 0, "top_p": 0.9, "repetition_penalty": 1.1}),
]
PROMPTS = [
    "Once upon a time",
    "The keeper of the lighthouse had not slept, because",
    "def merge(left, right):",
    "Why is the sky blue?",
    "In a surprising finding, scientists",
]
SEEDS = 4
TOKENS = 20


class Gaps(list[float]):
    """The seconds from the end of each forward pass to the start of the next."""

    def __init__(self, model: Any) -> None:
        self.ended: float | None = None
        self.on_gpu = model.device.type == "cuda"
        self.hooks = [
            model.register_forward_pre_hook(self.start),
            model.register_forward_hook(self.end),
        ]

    def now(self) -> float:
        if self.on_gpu:
            torch.cuda.synchronize()
        return time.perf_counter()

    def start(self, *_: Any) -> None:
        if self.ended is not None:
            self.append(self.now() - self.ended)

    def end(self, *_: Any) -> None:
        self.ended = self.now()


def run(model: Any, seed: int, gaps: list[float], **arguments: Any) -> Any:
    measured = Gaps(model)
    torch.manual_seed(seed)
    result = model.generate(do_sample=True, max_new_tokens=TOKENS, **arguments)
    for hook in measured.hooks:
        hook.remove()
    gaps += measured
    return result


def explain(model: Any, seed: int, row: int, texts: list[Any], arguments: dict[str, Any]) -> str:
    place = next(i for i, (a, b) in enumerate(zip(*texts, strict=False)) if a != b)
    tokens = [int(text[place]) for text in texts]
    step = place - arguments["input_ids"].shape[1]
    wanted = {"return_dict_in_generate": True, "output_scores": True, **arguments}
    lines = [f"  seed {seed}, prompt {row}, step {step}: tokens {tokens[0]} and {tokens[1]}"]
    for name, loop in ("transformers", None), ("tokendraw", tokendraw.transformers.generate):
        scores = run(model, seed, [], **wanted, custom_generate=loop).scores[step][row]
        kept = int(scores.isfinite().sum())
        lines.append(f"    {name} keeps {kept} tokens and scores these {scores[tokens].tolist()}")
    return "\n".join(lines)


def count_equal(name: str, settings: dict[str, Any], first_seed: int, device: str) -> int:
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).to(device)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    arguments = {**tokenizer(PROMPTS, padding=True, return_tensors="pt").to(device), **settings}
    gaps: tuple[list[float], list[float]] = [], []
    differences = []
    for seed in range(first_seed, first_seed + SEEDS):
        plain = run(model, seed, gaps[0], **arguments)
        ours = run(
            model, seed, gaps[1], **arguments, custom_generate=tokendraw.transformers.generate
        )
        for row, texts in enumerate(zip(plain, ours, strict=True)):
            if any(a != b for a, b in zip(*texts, strict=False)):
                differences.append(explain(model, seed, row, list(texts), arguments))
    equal = SEEDS * len(PROMPTS) - len(differences)
    plain_ms, ours_ms = (1e3 * statistics.median(times) for times in gaps)
    summary = f"{name} {settings}: {equal} equal; {plain_ms:.1f} ms plain, {ours_ms:.1f} ms ours"
    print(summary, *differences, sep="\n", flush=True)
    return equal


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Compare texts with those of plain generate.")
    parser.add_argument("--device", default="cpu")
    device = parser.parse_args().device
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    print(f"torch {torch.__version__}, transformers {transformers.__version__}, {device}")
    equal = sum(count_equal(*case, i * SEEDS, device) for i, case in enumerate(CASES))
    print(f"{equal} of {len(CASES) * SEEDS * len(PROMPTS)} generations are equal")
