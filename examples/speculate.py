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
    def __init__(self, name: str) -> None:
        self.model = AutoModelForCausalLM.from_pretrained(name).requires_grad_(False)
        self.cache = DynamicCache()

    def __call__(self, ids: list[int], positions: int = 1) -> torch.Tensor:
        """The logits after each of the last `positions` ids. The cache forgets from there on."""
        if (stale := self.cache.get_seq_length() - (len(ids) - positions)) > 0:
            self.cache.crop(-stale)
        unseen = torch.tensor([ids[self.cache.get_seq_length() :]])
        return self.model(unseen, self.cache, logits_to_keep=positions).logits


def main(prompt: str, seed: int, max_tokens: int, drafts: int) -> None:
    tokenizer = AutoTokenizer.from_pretrained(TARGET)
    target, drafter = CachedModel(TARGET), CachedModel(DRAFTER)
    start, eos = tokenizer.encode(prompt), tokenizer.eos_token_id

    # Without draft_probs the text is plain decoding's. With them, only its distribution is.
    for mode in "plain decoding", "without draft_probs", "with draft_probs":
        texts = tokendraw.Completions([start], max_tokens, stop_tokens=eos, seed=seed, **SETTINGS)
        passes = 0
        while not texts.done():
            ids, passes = start + texts.tolist()[0], passes + 1
            if mode == "plain decoding":
                texts.draw(target(ids)[:, 0])
                continue
            guess: list[int] = []
            rows = []
            for _ in range(drafts):
                rows.append(drafter(ids + guess)[:, 0])
                guess += texts.propose(rows[-1], [guess]).tolist()
            probs = None
            if mode == "with draft_probs":
                probs = tokendraw.filter_logits(torch.stack(rows, 1), **SETTINGS).softmax(-1)
            texts.verify([guess], target(ids + guess, drafts + 1), probs)
        print(f"{mode}, {passes} passes: {tokenizer.decode(texts.tolist()[0])!r}")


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
