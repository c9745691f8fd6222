"""Finds what transformers' `generate` knows, and tells neither a custom loop nor a processor."""

import sys
from collections.abc import Mapping
from types import FrameType
from typing import Any

# By these its frame is told from those of wrappers, wherever a model has it from.
MARKS = {"prepared_logits_processor", "model_kwargs", "streamer"}


def variables() -> Mapping[str, Any]:
    """Those of this thread's innermost `generate`, if it is in one."""
    frame: FrameType | None = sys._getframe(1)
    while frame and not (
        frame.f_code.co_name == "generate" and MARKS.issubset(frame.f_locals.keys())
    ):
        frame = frame.f_back
    return frame.f_locals if frame else {}


def without_padding(input_ids: Any) -> Any:
    """The ids with -1 where the attention mask has left padding."""
    if not (call := variables()):
        return input_ids
    prefix = "decoder_" if call["self"].config.is_encoder_decoder else ""
    mask = call["model_kwargs"].get(f"{prefix}attention_mask")
    # Another shape is the mask of embeddings, or of another batch.
    if mask is None or mask.shape != (len(input_ids), call["input_ids"].shape[-1]):
        return input_ids
    history = input_ids.clone()
    padding = mask.to(input_ids.device).ne(0).cumsum(-1).eq(0)[:, : input_ids.shape[-1]]
    history[:, : padding.shape[-1]].masked_fill_(padding, -1)
    return history
