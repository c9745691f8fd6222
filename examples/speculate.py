"""Speculative decoding: distilgpt2 drafts, and `verify` checks the drafts against gpt2.

pip install torch transformers
python examples/speculate.py "The keeper of the lighthouse" --drafts 4
"""

import argparse
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

import tokendraw

TARGET = "openai-community/gpt2"
DRAFTER = "distilbert/distilgpt2"
SETTINGS: dict[str, Any] = {"temperature": 0.8, "top_k": 50, "top_p": 0.95}


class CachedModel:
    """A model whose KV cache follows the text, forgetting drafts that were rejected."""

    def __init__(self, name: str) -> None:
        self.model = AutoModelForCausalLM.from_pretrained(name).requires_grad_(False)
        self.cache = DynamicCache()
        self.seen: list[int] = []

    def logits(self, ids: list[int], positions: int = 1) -> torch.Tensor:
        """The logits that follow each of the last `positions` ids."""
        reusable = min(len(self.seen), len(ids) - positions)
        kept = next((i for i in range(reusable) if self.seen[i] != ids[i]), reusable)
        if kept < len(self.seen):
            self.cache.crop(kept - len(self.seen))
        self.seen = list(ids)
        unseen = torch.tensor([ids[kept:]])
        return self.model(unseen, self.cache, logits_to_keep=positions).logits[0]


def decode(model: CachedModel, ids: list[int], count: int, seed: int) -> tuple[list[int], Any]:
    """Plain decoding: `count` more tokens, and the logits that they were drawn from."""
    tokens: list[int] = []
    rows = []
    for step in range(len(ids), len(ids) + count):
        rows.append(model.logits(ids + tokens)[0])
        tokens.append(int(tokendraw.sample_logits(rows[-1], seed=seed, step=step, **SETTINGS)))
    return tokens, torch.stack(rows)


def speculate(
    target: CachedModel,
    drafter: CachedModel,
    prompt: list[int],
    count: int,
    drafts: int,
    seed: int,
    with_probs: bool,
) -> tuple[list[int], float]:
    """`count` more tokens, and the share of the drafts put to the test that passed."""
    ids = list(prompt)
    accepted = tested = 0
    while len(ids) < len(prompt) + count:
        # The drafter shares the target's seed and steps, so that the two tend to draw alike.
        proposed, draft_logits = decode(drafter, ids, drafts, seed)
        probs = (
            tokendraw.filter_logits(draft_logits, **SETTINGS).softmax(-1) if with_probs else None
        )
        logits = target.logits(ids + proposed, drafts + 1)
        tokens, length = tokendraw.verify(
            proposed, logits, probs, seed=seed, step=len(ids), **SETTINGS
        )
        ids += tokens[:length].tolist()
        accepted += int(length) - 1
        tested += min(int(length), drafts)
    return ids[len(prompt) :][:count], accepted / tested


def main(prompt: str, seed: int, max_tokens: int, drafts: int) -> None:
    tokenizer = AutoTokenizer.from_pretrained(TARGET)
    target, drafter = CachedModel(TARGET), CachedModel(DRAFTER)
    ids = tokenizer.encode(prompt)
    plain, _ = decode(target, ids, max_tokens, seed)
    print(f"plain decoding: {tokenizer.decode(plain)!r}")
    for mode, with_probs in ("without draft_probs", False), ("with draft_probs", True):
        tokens, rate = speculate(target, drafter, ids, max_tokens, drafts, seed, with_probs)
        print(f"{mode}: {tokenizer.decode(tokens)!r}")
        print(f"  drafts accepted: {rate:.0%}")
        if not with_probs:  # with them, only the distribution is plain decoding's
            print(f"  the same as plain decoding: {tokens == plain}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Decode with a small model's drafts.")
    parser.add_argument("prompt", nargs="?", default="The keeper of the lighthouse")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--max-tokens", type=int, default=60)
    parser.add_argument("--drafts", type=int, default=4, help="how many to propose at a time")
    arguments = parser.parse_args()
    if not arguments.prompt or min(arguments.max_tokens, arguments.drafts) < 1:
        parser.error("give a prompt, and at least 1 for --max-tokens and --drafts")
    main(**vars(arguments))
