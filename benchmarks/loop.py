"""Times a small model's decoding loop around each sampler."""

import os
from collections.abc import Callable
from functools import cache, partial
from time import perf_counter
from typing import Any

import torch
import transformers

from . import recorded
from .arrays import Array
from .builds import Build
from .cases import Case
from .comparison import time_in_turn
from .peers import processors, torch_chain
from .results import Result

Draw = Callable[[Array], Array]

STEPS = {"eager": 12, "captured": 48}
ROUNDS = 3
ARCHITECTURE: dict[str, Any] = {  # that of recorded.MODEL
    "vocab_size": recorded.VOCAB,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "tie_word_embeddings": True,
}


@cache
def model_for(device: str, weights: str) -> Any:
    factory: Any = transformers.AutoModelForCausalLM
    dtype = torch.float32 if device == "cpu" else torch.bfloat16
    if weights == "real weights":
        return factory.from_pretrained(recorded.MODEL, dtype=dtype).to(device)
    with torch.device(device):
        return factory.from_config(transformers.LlamaConfig(**ARCHITECTURE), dtype=dtype).eval()


class Decoder:
    """Keeps its state in fixed tensors, so that a step can be captured in a CUDA graph."""

    def __init__(self, model: Any, batch: int, steps: int) -> None:
        self.model, self.steps = model.requires_grad_(False), steps
        self.cache: Any = transformers.StaticCache(model.config, max_cache_len=steps)
        self.tokens = torch.ones((batch, 1), dtype=torch.int64, device=model.device)
        self.position = torch.zeros_like(self.tokens)
        self.slots = torch.arange(steps, device=model.device)
        self.next_logits: Callable[[], Array] = self.forward

    def forward(self) -> Array:
        mask = (self.slots <= self.position)[:, None, None]
        output = self.model(self.tokens, mask, self.position, self.cache)
        self.position += 1
        return output.logits[:, -1]

    def capture(self) -> None:
        self.forward()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            logits = self.forward()

        def replay() -> Array:
            graph.replay()
            return logits

        self.next_logits = replay

    def seconds_a_step(self, draw: Draw) -> float:
        self.cache.reset()
        self.position.zero_()
        self.tokens.fill_(1).tolist()
        start = perf_counter()
        for _ in range(self.steps):
            self.tokens[:, 0] = draw(self.next_logits())
            self.tokens.tolist()  # a loop that streams text waits for each token
        return (perf_counter() - start) / self.steps


def draws(settings: dict[str, Any], device: str, peers: bool) -> dict[str, Draw]:
    found: dict[str, Draw] = {"argmax": partial(torch.argmax, dim=-1)}
    if peers:
        top_k = settings["top_k"]
        found["torch"] = partial(torch_chain.draw, logits=True, settings=settings, largest_k=top_k)
        found["transformers"] = processors.sampler(settings, device)
    return found


def measure(device: str, builds: dict[str, Build], peers: bool, case: Case, result: Result) -> None:
    torch.set_num_threads(min(4, os.cpu_count() or 1))
    decoder = Decoder(model_for(device, case.rows), case.batch, STEPS[case.job])
    if case.job == "captured":
        decoder.capture()

    def timer(build: Build) -> float:
        with build.active() as package:
            return decoder.seconds_a_step(package.Sampler(seed=0, **case.settings))

    timers = {name: partial(timer, build) for name, build in builds.items()}
    for name, draw in draws(case.settings, device, peers).items():
        timers[name] = partial(decoder.seconds_a_step, draw)
    time_in_turn(timers, result, ROUNDS)
