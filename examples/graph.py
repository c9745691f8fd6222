"""Runs a model's whole decoding step in one CUDA graph, and times it beside the usual torch code.

Both sides penalise repeats, filter, draw, record logprobs and stop at EOS. The timings leave out
the prompt and the capture. Without a GPU, only the eager loops run.

    pip install torch transformers
    python examples/graph.py --batch 32
"""

import argparse
from collections.abc import Callable
from time import perf_counter
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, StaticCache

import tokendraw

MODEL = "EleutherAI/pythia-14m"
PROMPTS = ["Once upon a time,", "The keeper of the lighthouse", "In 1905,", "It is well known that"]
TEMPERATURE, TOP_K, TOP_P, PENALTY = 0.8, 50, 0.9, 1.1
STEPS_PER_CHECK = 16  # torch's check for the end waits for the device, so neither side asks often
ROUNDS = 3


class StaticModel:
    """A model whose state is all in fixed tensors, so that a graph can replay a call."""

    def __init__(self, model: Any, attention_mask: torch.Tensor, max_tokens: int) -> None:
        real = torch.nn.functional.pad(attention_mask, (0, max_tokens), value=1).bool()
        slots = torch.arange(real.shape[1], device=real.device)
        # Padding attends to itself, since a row that attends to nothing may give NaN.
        self.masks = real[:, None, None] & (slots < slots[:, None]) | (slots == slots[:, None])
        self.positions = (real.cumsum(1) - 1).clamp(min=0)
        self.slots = slots
        self.model, self.cache = model, StaticCache(model.config, max_cache_len=len(slots))

    def __call__(self, ids: torch.Tensor) -> torch.Tensor:
        slots = self.slots[: ids.shape[1]]
        logits = self.model(
            ids,
            attention_mask=self.masks.index_select(2, slots),
            position_ids=self.positions.index_select(1, slots),
            past_key_values=self.cache,
            logits_to_keep=1,
        ).logits
        self.slots += ids.shape[1]
        return logits[:, -1]


def with_tokendraw(prompts: Any, max_tokens: int, eos: int) -> tokendraw.Completions:
    return tokendraw.Completions(
        prompts.input_ids,
        max_tokens,
        attention_mask=prompts.attention_mask,
        stop_tokens=eos,
        temperature=TEMPERATURE,
        top_k=TOP_K,
        top_p=TOP_P,
        repetition_penalty=PENALTY,
        logprobs=0,
        seed=0,
    )


class WithTorch:
    """The same job in torch. It sorts only the top k, and never waits in `draw`."""

    def __init__(self, prompts: Any, max_tokens: int, eos: int) -> None:
        ids, self.eos = prompts.input_ids, eos
        # Unused places repeat the prompt's last token, which is penalised anyway.
        known = ids.where(prompts.attention_mask.bool(), ids[:, -1:])
        self.history = torch.cat([known, ids[:, -1:].expand(-1, max_tokens)], dim=1)
        self.logprobs = torch.zeros_like(self.history, dtype=torch.float32)
        self.slot = ids.new_full((1,), ids.shape[1])
        self.lengths = torch.zeros_like(ids[:, -1:])
        self.running = torch.ones_like(self.lengths, dtype=torch.bool)
        torch.manual_seed(0)

    def draw(self, logits: torch.Tensor) -> torch.Tensor:
        seen = logits.gather(1, self.history)
        logits.scatter_(1, self.history, torch.where(seen > 0, seen / PENALTY, seen * PENALTY))
        values, ids = logits.topk(TOP_K)
        probs = (values / TEMPERATURE).softmax(-1, dtype=torch.float32)
        probs *= probs.cumsum(-1) - probs < TOP_P
        # This is `multinomial` without the launches that check its input.
        index = (probs / torch.empty_like(probs).exponential_()).argmax(-1, keepdim=True)
        logprob = (probs.gather(1, index) / probs.sum(-1, keepdim=True)).log()
        tokens = ids.gather(1, index) * self.running
        self.history.index_copy_(1, self.slot, tokens)
        self.logprobs.index_copy_(1, self.slot, logprob * self.running)
        self.slot += 1
        self.lengths += self.running
        self.running &= tokens != self.eos
        return tokens[:, 0]

    def done(self) -> bool:
        return not self.running.any()


def captured(step: Callable[[], None]) -> Any:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return graph.replay


def decode(model: Any, prompts: Any, texts: Any, max_tokens: int, in_graph: bool) -> Any:
    """Completes `texts`. Returns the tokens a second, and the seconds a step."""
    forward = StaticModel(model, prompts.attention_mask, max_tokens)
    tokens = texts.draw(forward(prompts.input_ids))

    def step() -> None:
        tokens.copy_(texts.draw(forward(tokens[:, None])))

    step()  # loads the kernels, which a capture cannot do
    run = captured(step) if in_graph else step

    before = int(texts.lengths.sum())  # this waits for the device, as does the count below
    start = perf_counter()
    for steps in range(1, max_tokens - 1):
        run()
        if steps % STEPS_PER_CHECK == 0 and texts.done():
            break
    drawn = int(texts.lengths.sum()) - before
    seconds = perf_counter() - start
    return drawn / seconds, seconds / steps


def main(name: str, device: str, batch: int, max_tokens: int) -> None:
    on_gpu = device == "cuda"
    tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    model = AutoModelForCausalLM.from_pretrained(name, dtype="auto" if on_gpu else torch.float32)
    model.requires_grad_(False).to(device)
    strings = [PROMPTS[row % len(PROMPTS)] for row in range(batch)]
    prompts = tokenizer(strings, padding=True, return_tensors="pt").to(device)

    ours = {}
    for mode in ["eager", "graph"] if on_gpu else ["eager"]:
        for side, make in ("torch", WithTorch), ("tokendraw", with_tokendraw):
            timings = []
            for _ in range(ROUNDS):
                texts: Any = make(prompts, max_tokens, tokenizer.eos_token_id)
                timings.append(decode(model, prompts, texts, max_tokens, mode == "graph"))
            rate, seconds = max(timings)
            print(f"{side}, {mode}: {rate:,.0f} tokens a second, {seconds * 1e6:,.0f} us a step")
        ours[mode] = texts.tolist()

    print(f"first text: {PROMPTS[0] + tokenizer.decode(ours['eager'][0])!r}")
    if on_gpu:
        # A text repeats if its logits do. In a large batch, a model's may differ from run to run.
        same = sum(a == b for a, b in zip(ours["graph"], ours["eager"], strict=True))
        print(f"{same} of the graph's {batch} texts are the eager ones")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Time a decoding step in one CUDA graph.")
    parser.add_argument("name", nargs="?", default=MODEL, help="a model's name or directory")
    default_device = "cuda" if torch.cuda.is_available() else "cpu"
    parser.add_argument("--device", choices=["cpu", "cuda"], default=default_device)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--max-tokens", type=int, default=128)
    arguments = parser.parse_args()
    if arguments.batch < 1 or arguments.max_tokens < 3:
        parser.error("give at least 1 for --batch, and 3 for --max-tokens")
    main(**vars(arguments))
