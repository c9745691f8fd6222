"""A generation config's rules that have no keyword, as a Sampler applies them to one call."""

from typing import Any, NamedTuple

import numpy as np

from . import _convert, _keywords, _native

# What a call that only bans must know, to see the same rows and texts as the call after it.
SHARED = ("history", "history_length", "history_start", "prompt_length", "count", "skip")


class Opening(NamedTuple):
    first_banned: Any = None  # ids that no text may begin with
    min_length: int = 0  # a minimum that counts the prompt too

    def apply(self, logits: Any, keywords: dict[str, Any], verifies: bool = False) -> Any:
        """Changes `keywords`, and returns the logits to call with."""
        if self.first_banned and any(keywords.get(n) is None for n in ("history", "prompt_length")):
            raise ValueError(
                "the config has begin_suppress_tokens, which must know where the text begins; pass "
                "history and prompt_length, or make the sampler with begin_suppress_tokens=None"
            )
        if self.min_length and "min_tokens" not in keywords:
            if (prompt := keywords.get("prompt_length")) is None:
                prompt = keywords["prompt_length"] = 0
            elif _convert.holds_objects(prompt):
                prompt = _convert.setting("prompt_length", prompt, 0)
            if isinstance(prompt, (np.ndarray, np.generic)) and prompt.dtype.kind in "iu":
                prompt = prompt.astype(np.int64)  # the difference may be negative, or larger
            keywords["min_tokens"] = self.min_length - prompt
        if not self.first_banned:
            return logits

        # A minimum of one token bans its list just at the start, wherever the history lies.
        ban = {"stop_tokens": self.first_banned, "min_tokens": 1}
        if not verifies and not _keywords.is_on("min_tokens", keywords.get("min_tokens")):
            keywords.update(ban)
            return logits

        # The call needs these two keywords for itself, so the ban takes a pass of its own.
        if keywords.get("logprobs") is not None and keywords.get("logprobs_of") == "raw":
            raise ValueError(
                "logprobs_of is 'raw', but begin_suppress_tokens has to edit the logits first in "
                "verify, and beside a minimum length; pass another, or begin_suppress_tokens=None"
            )
        if verifies:
            if np.ndim(logits) < 2:
                return logits  # for the call to refuse
            *sequences, positions, _ = np.shape(logits)
            ban["min_tokens"] = np.eye(1, positions, dtype=np.int64)[
                (None,) * len(sequences) + (0,)
            ]
        for name in SHARED:
            if (value := keywords.get(name)) is not None:
                ban[name] = _for_each_position(name, value, len(sequences)) if verifies else value
        ban |= {name: keywords.get(name) for name in ("ids", "vocab_offset", "stream")}
        return _native.filter_logits(logits, check=False, **ban)


def _for_each_position(name: str, value: Any, axes: int) -> Any:
    """A value for each sequence gains an axis after the sequences' own."""
    if not axes:
        return value
    if name == "history":
        value = _convert.token_lists(name, value)
        return value[..., None, :] if np.ndim(value) > 1 else value
    if _convert.holds_objects(value):
        value = np.array(value, object)  # which keeps each None
    return value[..., None] if np.ndim(value) == axes else value
