"""The logits that `benchmarks.record` saved, for the benchmark and the tests."""

from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
VOCAB = 49_152
PATH = Path(__file__).parents[1] / "tests" / "data" / "recorded.npz"


@cache
def logits() -> NDArray[np.float32]:
    """One row for each prompt."""
    with np.load(PATH) as saved:
        return np.asarray(saved["logits"])
