"""Records next-token logits from two real models: `python -m benchmarks.record`."""

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from .recorded import GPT2_MODEL, GPT2_PATH, MODEL, PATH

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

# distilgpt2's rows are taken at evenly spaced places in this text.
TEXT = (
    "The ferry left the harbour an hour late, because the captain would not sail until the fog "
    "had lifted. Most of the passengers stayed inside and drank coffee, but an old woman stood at "
    "the rail with a notebook and counted the birds. She told me that she had made the same trip "
    "every spring for thirty years, and that there were fewer of them each time. When we reached "
    "the island, the only shop was closed, so we walked up the hill to the school, where a teacher "
    "gave us bread and asked what news we had brought from the city."
)
GPT2_ROWS = 32


def logits_after(name: str, texts: list[str]) -> list[torch.Tensor]:
    """For each text, a row for each of its tokens."""
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).requires_grad_(False)
    return [model(**tokenizer(text, return_tensors="pt")).logits[0] for text in texts]


def record_prompts() -> None:
    rows = torch.stack([each[-1] for each in logits_after(MODEL, PROMPTS)])
    np.savez_compressed(PATH, logits=rows.numpy())


def record_text() -> None:
    """Its logits lie near -80, where bfloat16 is coarse, so each row's best is moved to 0."""
    (every,) = logits_after(GPT2_MODEL, [TEXT])
    rows = every[torch.linspace(4, len(every) - 1, GPT2_ROWS).long()]
    rows = (rows - rows.amax(-1, keepdim=True)).bfloat16()
    np.savez_compressed(GPT2_PATH, bfloat16=rows.view(torch.uint16).numpy())


if __name__ == "__main__":
    record_prompts()
    record_text()
    print(f"wrote {PATH} and {GPT2_PATH}")
