"""Decodes several requests in one batch, each with its own seed and settings.

Each request is then drawn again by itself, from the same logits, and gives the same text. (The
model's logits may depend on the batch in their last bits; the draw never does.)

    pip install torch transformers
    python examples/batch.py
"""

import argparse
from dataclasses import dataclass

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

import tokendraw

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@dataclass
class Request:
    prompt: str
    seed: int
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    repetition_penalty: float = 1.0


REQUESTS = [
    Request("The capital of France is", seed=0, temperature=0.0),
    Request("Once upon a time,", seed=1, temperature=0.8, top_p=0.9),
    Request("Once upon a time,", seed=2, temperature=0.8, top_p=0.9),
    Request("My favourite animal is", seed=3, top_k=20, repetition_penalty=1.3),
]


def draw(requests: list[Request], logits: torch.Tensor, texts: list[list[int]]) -> None:
    """Adds one token to each text. Every setting has one value for each row."""
    tokens = tokendraw.sample_logits(
        logits,
        seed=[request.seed for request in requests],
        step=[len(text) for text in texts],
        temperature=[request.temperature for request in requests],
        top_k=[request.top_k for request in requests],
        top_p=[request.top_p for request in requests],
        repetition_penalty=[request.repetition_penalty for request in requests],
        history=texts,
    )
    for text, token in zip(texts, tokens.tolist(), strict=True):
        text.append(token)


def main(max_tokens: int) -> None:
    tokenizer = AutoTokenizer.from_pretrained(MODEL, padding_side="left")
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).requires_grad_(False)
    prompts = [tokenizer.encode(request.prompt) for request in REQUESTS]
    padded = tokenizer.pad({"input_ids": prompts}, return_tensors="pt")
    unseen, mask = padded.input_ids, padded.attention_mask

    texts = [prompt.copy() for prompt in prompts]
    cache, all_logits = DynamicCache(), []
    for _ in range(max_tokens):
        positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -unseen.shape[1] :]
        all_logits.append(model(unseen, mask, positions, cache).logits[:, -1])
        draw(REQUESTS, all_logits[-1], texts)
        unseen = torch.tensor([text[-1:] for text in texts])
        mask = torch.cat([mask, torch.ones_like(unseen)], dim=1)

    for row, request in enumerate(REQUESTS):
        alone = prompts[row].copy()
        for logits in all_logits:
            draw([request], logits[row : row + 1], [alone])
        print(f"seed {request.seed}: {tokenizer.decode(texts[row])!r}")
        print(f"  the same when drawn alone: {alone == texts[row]}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Decode a batch of different requests.")
    parser.add_argument("--max-tokens", type=int, default=24)
    main(parser.parse_args().max_tokens)
