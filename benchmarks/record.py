"""Records next-token logits from a real model: `python -m benchmarks.record`."""

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from .recorded import MODEL, PATH

# Each stops where the next token is anything from nearly certain to wide open.
PROMPTS = [
    "The capital of France is",
    "Once upon a time, there was a",
    "She opened the door and",
    "The",
    "Photosynthesis is the process by which plants",
    "In 1969, astronauts first walked on the",
    "My favourite word is '",
    "Shopping list:\n- eggs\n- flour\n-",
    "def fibonacci(n):\n    if n <",
    "import numpy as np\n\n\ndef",
    '{"name": "',
    "17 + 25 = ",
    "Il était une fois un",
    "one two three one two three one two",
    "<|im_start|>user\nWrite a poem about the sea.<|im_end|>\n<|im_start|>assistant\n",
    "<|im_start|>user\nWhy is the sky blue?<|im_end|>\n<|im_start|>assistant\nThe sky is blue",
]


def main() -> None:
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).requires_grad_(False)
    rows = [model(**tokenizer(prompt, return_tensors="pt")).logits[0, -1] for prompt in PROMPTS]
    np.savez_compressed(PATH, logits=torch.stack(rows).numpy())
    print(f"wrote {len(rows)} rows to {PATH}")


if __name__ == "__main__":
    main()
