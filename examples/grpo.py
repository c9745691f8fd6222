"""A few steps of GRPO on a CPU, which teach distilgpt2 to write numbers.

pip install torch transformers
python examples/grpo.py --steps 8
"""

import argparse
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

import tokendraw
import tokendraw.torch

MODEL = "distilbert/distilgpt2"
PROMPTS = ["The match ended", "She was born"]  # equally long, so no padding is needed
GROUP, MAX_TOKENS, UPDATES, CLIP = 8, 6, 2, 0.2
POLICY: dict[str, Any] = {"temperature": 0.9, "top_p": 0.95}  # for the rollouts and the loss alike


def reward(words: list[str]) -> float:
    return sum(word.strip().isdigit() for word in words) / MAX_TOKENS


def roll_out(model: Any, prompts: torch.Tensor, seeds: torch.Tensor) -> tokendraw.Completions:
    eos = model.config.eos_token_id
    texts = tokendraw.Completions(
        prompts, MAX_TOKENS, stop_tokens=eos, seed=seeds, logprobs=0, **POLICY
    )
    unseen, cache = prompts, DynamicCache()
    while not texts.done():
        unseen = texts.draw(model(unseen, cache, logits_to_keep=1).logits[:, -1])[:, None]
    return texts


def loss(model: Any, prompts: torch.Tensor, texts: Any, advantages: torch.Tensor) -> torch.Tensor:
    tokens = texts.tokens  # padded with -1, which has logprob 0 and no gradient
    ids = torch.cat([prompts, tokens[:, :-1].clamp(min=0)], dim=1)
    logits = model(ids, logits_to_keep=MAX_TOKENS).logits
    # An update moves the nucleus. keep_given holds the drawn token in it.
    score = tokendraw.torch.score(logits, tokens, keep_given=True, **POLICY)
    ratio = (score.logprob - texts.logprobs).exp()
    gains = torch.minimum(ratio * advantages, ratio.clamp(1 - CLIP, 1 + CLIP) * advantages)
    return -gains[tokens >= 0].mean()


def main(steps: int, seed: int) -> None:
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL).requires_grad_(False)  # dropout is off
    trained = model.transformer.h[-2:].requires_grad_()
    optimizer = torch.optim.Adam(trained.parameters(), lr=5e-4)
    prompts = tokenizer(PROMPTS, return_tensors="pt").input_ids.repeat_interleave(GROUP, dim=0)
    seeds = torch.randint(2**62, (steps, len(prompts)), generator=torch.manual_seed(seed))

    for step in range(steps):
        with torch.no_grad():
            texts = roll_out(model, prompts, seeds[step])
        words = [[tokenizer.decode(token) for token in text] for text in texts.tolist()]
        rewards = torch.tensor([reward(text) for text in words]).view(-1, GROUP)
        print(f"step {step}, reward {rewards.mean():.2f}: {PROMPTS[0] + ''.join(words[0])!r}")

        spread = rewards.std(1, keepdim=True) + 1e-6
        advantages = ((rewards - rewards.mean(1, keepdim=True)) / spread).view(-1, 1)
        for _ in range(UPDATES):
            optimizer.zero_grad()
            loss(model, prompts, texts, advantages).backward()
            optimizer.step()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Train a small model with GRPO.")
    parser.add_argument("--steps", type=int, default=8)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.steps < 1:
        parser.error("give at least 1 for --steps")
    main(**vars(arguments))
