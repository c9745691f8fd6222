"""The keywords of `sample_logits`, from the binding's tables of settings, arrays and options."""

import ast
from typing import Any, NamedTuple

import numpy as np

from . import _native
from ._float_mode import in_default_mode
from ._gate import admit


class Keyword(NamedTuple):
    name: str
    group: str  # as in csrc/python/keywords.h
    kind: str  # "integer" or "real" for a setting, which may differ by row; "array"; "option"
    default: Any
    switch: str  # on when "ABOVE", "BELOW" or "UNLIKE" the default, "UP_TO_0", "PRESENT", "NEVER"
    needs_history: bool

    def acts(self, values: Any) -> Any:
        """Which of an array of a setting's values change something."""
        if self.switch == "ABOVE":
            return values > self.default
        return values < self.default if self.switch == "BELOW" else values != self.default


TABLE = {
    name: Keyword(name, group, kind, ast.literal_eval(default), switch, needs_history)
    for name, group, kind, default, switch, needs_history in _native._keywords()
}
DEFAULTS = {name: keyword.default for name, keyword in TABLE.items()}
EDITS = tuple(name for name, keyword in TABLE.items() if keyword.group == "EDIT")
FILTERS = tuple(name for name, keyword in TABLE.items() if keyword.group == "FILTER")
PENALTIES = tuple(name for name, keyword in TABLE.items() if keyword.needs_history)


@in_default_mode
def is_on(name: str, value: Any) -> bool:
    """Values on a GPU count as on, since looking at them would synchronise."""
    keyword = TABLE[name]
    if keyword.switch == "NEVER" or value is None or (isinstance(value, dict) and not value):
        return False
    if keyword.kind == "array" or hasattr(value, "__cuda_array_interface__"):
        return True
    value = admit(name, value)
    # NumPy cannot read a tensor that is bfloat16 or has a gradient.
    entries = np.asarray(value.tolist() if hasattr(value, "tolist") else value, object)
    values = np.array([entry for entry in entries.flat if entry is not None], np.float32)
    return bool(np.any(keyword.acts(values)))
