"""Answers several requests in one batch, each with its own seed, settings and length.

pip install torch transformers
python examples/batch.py
"""

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

import tokendraw

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTIONS = ["What is the capital of France?", "Tell me a story.", "Tell me a story."]

tokenizer = AutoTokenizer.from_pretrained(MODEL, padding_side="left")
model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).requires_grad_(False)
chats = [[{"role": "user", "content": question}] for question in QUESTIONS]
prompts = tokenizer.apply_chat_template(
    chats, add_generation_prompt=True, padding=True, return_tensors="pt"
)
unseen, mask, cache = prompts.input_ids, prompts.attention_mask, DynamicCache()

texts = tokendraw.Completions(
    unseen,
    attention_mask=mask,
    stop_tokens=tokenizer.eos_token_id,
    max_tokens=[20, 20, 12],
    temperature=[0.0, 0.8, 1.0],
    repetition_penalty=[1.0, 1.1, 1.3],
    top_p=0.9,
    seed=[0, 1, 2],
)
while not texts.done():
    positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -unseen.shape[1] :]
    unseen = texts.draw(model(unseen, mask, positions, cache).logits[:, -1])[:, None]
    mask = torch.cat([mask, torch.ones_like(unseen)], dim=1)

for tokens, reason in zip(texts.tolist(), texts.reasons(), strict=True):
    print(f"{reason} after {len(tokens)} tokens: {tokenizer.decode(tokens)!r}")
