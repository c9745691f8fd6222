"""The Triton kernels of vLLM's sampler, in the order in which it launches them.

Its engine keeps each request's token counts from step to step, so making them is not timed.
"""

from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

import torch
import vllm
from vllm.v1.sample.ops.topk_topp_sampler import flashinfer_sample
from vllm.v1.sample.ops.topk_topp_triton import apply_top_k_top_p_triton
from vllm.v1.worker.gpu import structured_outputs
from vllm.v1.worker.gpu.sample import greedy_argmax, gumbel, logit_bias, logprob, min_p, penalties

from ..arrays import Array
from ..jobs import COMMON, PENALTIES, Call, Job

VERSION = vllm.__version__
SERVES = COMMON | {"greedy", "seed", "bias", "bitmask", "logprobs", "logprobs_of"}
HAS_FLASHINFER = find_spec("flashinfer") is not None
BITMASK_BLOCK = 8192


class Sampler:
    def __init__(self, job: Job) -> None:
        self.rows, self.settings = job.rows, job.settings
        batch, vocab = job.rows.shape
        self.starts = torch.arange(batch + 1, dtype=torch.int32, device=job.rows.device)
        self.requests = self.starts[:-1]
        self.zeros = torch.zeros_like(self.requests)
        self.positions = self.zeros.long()
        self.seeds = self.positions + job.settings.get("seed", self.requests)
        self.temperature = self.column("temperature", 1.0)
        self.top_p, self.min_p = self.column("top_p"), self.column("min_p")
        self.top_k = self.column("top_k")
        if self.top_k is not None:
            self.top_k = torch.where(self.top_k > 0, self.top_k, vocab).int()
        self.penalties = [self.column(name) for name in PENALTIES]
        if (history := job.settings.get("history")) is not None:
            self.counts = self.zeros.new_zeros(batch, vocab)
            self.counts.scatter_add_(1, history, torch.ones_like(history, dtype=torch.int32))
            self.in_prompt = self.zeros.new_zeros(batch, -(-vocab // 32))
        self.biased = self.zeros + job.case.bias

    def column(self, name: str, default: float | None = None) -> Array:
        """A new array, since Triton would compile anew for a slice that is not aligned."""
        value = self.settings.get(name, default)
        if value is None:
            return None
        return torch.zeros_like(self.requests, dtype=torch.float32) + value

    def ban(self, logits: Array) -> None:
        batch, vocab = logits.shape
        words = self.settings["bitmask"]
        kernel = structured_outputs._apply_grammar_bitmask_kernel[batch, -(-vocab // BITMASK_BLOCK)]
        where = self.requests, self.starts
        kernel(logits, logits.stride(0), *where, words, words.stride(0), vocab, MASK_STRIDE=1)

    def edited(self) -> Array:
        logits = self.rows.to(torch.float32, copy=True)
        requests, zeros = self.requests, self.zeros
        if "bitmask" in self.settings:
            self.ban(logits)
        if "bias" in self.settings:
            allowed = zeros, zeros[:, None]
            stops = zeros, zeros, zeros, zeros[:, None]
            biases = self.biased, *self.settings["bias"]
            logit_bias.apply_logit_bias(logits, requests, self.positions, *allowed, *biases, *stops)
        if "history" in self.settings:
            seen = self.in_prompt, self.counts
            penalties.apply_penalties(logits, requests, zeros, zeros, *self.penalties, *seen)
        if "temperature" in self.settings:
            gumbel.apply_temperature(logits, requests, self.temperature)
        if self.min_p is not None:
            min_p.apply_min_p(logits, requests, self.min_p)
        return logits

    def race(self, logits: Array, cool: bool) -> Array:
        state = self.requests, self.temperature, self.seeds, self.positions
        return gumbel.gumbel_sample(logits, *state, apply_temperature=cool, is_drafting=False)

    def report(self, tokens: Array, kept: Array) -> Any:
        if "logprobs" not in self.settings:
            return tokens
        logits = self.rows if self.settings.get("logprobs_of") == "raw" else kept
        return logprob.compute_topk_scores(logits, self.settings["logprobs"], tokens)

    def by_triton(self) -> Any:
        kept = apply_top_k_top_p_triton(self.edited(), self.top_k, self.top_p)
        return self.report(self.race(kept, cool=False), kept)

    def by_flashinfer(self) -> Any:
        return self.report(flashinfer_sample(self.edited(), self.top_k, self.top_p).long(), None)

    def by_race_alone(self) -> Any:
        return self.report(self.race(self.rows, cool=True), self.rows)


def calls(job: Job) -> Iterator[tuple[str, Call]]:
    if "greedy" in job.needs:
        yield "vLLM: argmax", lambda: greedy_argmax.greedy_argmax(job.rows)
        return
    sampler, needs = Sampler(job), job.needs
    of_kept = "logprobs" in needs and job.settings.get("logprobs_of") != "raw"
    yield "vLLM: Triton", sampler.by_triton
    if needs <= {"temperature", "logprobs", "logprobs_of"} and not of_kept:
        yield "vLLM: race alone", sampler.by_race_alone
    if HAS_FLASHINFER and needs & {"top_k", "top_p"} and "seed" not in needs and not of_kept:
        yield "vLLM: FlashInfer", sampler.by_flashinfer
