"""What Python code needs to know of the keywords of `sample_logits`."""

import functools
import inspect
from typing import Any

import numpy as np

from . import _native
from ._float_mode import in_default_mode
from ._gate import admit

# The edits that read the history.
PENALTIES = (
    *("repetition_penalty", "frequency_penalty", "presence_penalty"),
    *("no_repeat_ngram_size", "dry_multiplier"),
)
EDITS = ("temperature", *PENALTIES, "bias", "mask", "bitmask")
# These only say what the penalties see, and edit nothing themselves.
PENALTY_SCOPE = (
    *("history", "history_length", "penalty_window", "prompt_length"),
    *("dry_base", "dry_allowed_length", "dry_window", "dry_breakers"),
)
OFF_BELOW_DEFAULT = ("no_repeat_ngram_size", "xtc_probability")


@functools.cache
def defaults() -> dict[str, Any]:
    _, *keywords = inspect.signature(_native.sample_logits).parameters.values()
    return {keyword.name: keyword.default for keyword in keywords}


@in_default_mode
def is_on(name: str, value: Any) -> bool:
    """For an edit or XTC. Values on a GPU count as on, since looking at them would synchronise."""
    if value is None or (isinstance(value, dict) and not value):
        return False
    off = defaults()[name]
    if off is None or hasattr(value, "__cuda_array_interface__"):
        return True
    value = admit(name, value)
    # NumPy cannot read a tensor that is bfloat16 or has a gradient.
    entries = np.asarray(value.tolist() if hasattr(value, "tolist") else value, object)
    values = np.array([entry for entry in entries.flat if entry is not None], np.float32)
    return bool(np.any(values > off if name in OFF_BELOW_DEFAULT else values != off))
