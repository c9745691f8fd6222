"""The logits that `benchmarks.record` saved, for the benchmark and the tests."""

from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
VOCAB = 49_152
PATH = Path(__file__).parents[1] / "tests" / "data" / "recorded.npz"

GPT2_MODEL = "distilbert/distilgpt2"
GPT2_VOCAB = 50_257
GPT2_PATH = PATH.with_name("distilgpt2.npz")


@cache
def logits() -> NDArray[np.float32]:
    """One row for each prompt."""
    with np.load(PATH) as saved:
        return np.asarray(saved["logits"])


@cache
def gpt2_logits() -> NDArray[np.float32]:
    """32 rows. The file holds the upper half of each float32, which is a bfloat16."""
    with np.load(GPT2_PATH) as saved:
        return (np.asarray(saved["bfloat16"]).astype(np.uint32) << 16).view(np.float32)
