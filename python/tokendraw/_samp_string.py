"""Reads "samp=0.8,0.95,40" as arguments for Sampler."""

import re
from collections.abc import Callable
from typing import Any

from ._results import warn

FIELDS: dict[str, Callable[[str], float]] = {
    "temperature": float,
    "top_p": float,
    "top_k": int,
    "repetition_penalty": float,
    "seed": int,
    "frequency_penalty": float,
    "presence_penalty": float,
}

START = r"(?<!\S)samp\s*=\s*"
# A comma after a space belongs to the rest of the line, unless a field follows it.
WORD = START + r"((?:[^\s,]*(?:,|\s+,(?=\s*[-+.,\d]))\s*)*[^\s,]*)"
# What may have been meant as more fields, in the rest of the line.
LEFT_OVER = r"^\s*(?:[,;]|[-+.]*\d)|" + START


def read(text: str) -> dict[str, Any]:
    if not isinstance(text, str):
        raise TypeError(f"text is {text!r}; pass a string such as 'samp=0.8,0.95,40'")
    word = re.search(WORD, text)
    fields = (word[1] if word else text).split(",")
    if len(fields) > len(FIELDS):
        raise ValueError(f"{text!r} has {len(fields)} fields; give at most {', '.join(FIELDS)}")
    settings: dict[str, Any] = {"seed": 0}
    for (name, kind), field in zip(FIELDS.items(), fields, strict=False):
        try:
            settings[name] = kind(field)
        except ValueError:
            wanted = "a whole number" if kind is int else "a number"
            raise ValueError(f"{name} is {field!r} in {text!r}; write {wanted}") from None
    if settings.get("top_p", 1) <= 0:
        settings["top_p"] = 1.0
    if settings.get("repetition_penalty", 1) < 1:
        settings["repetition_penalty"] = 1.0
    if word and re.search(LEFT_OVER, rest := text[word.end() :]):
        warn(
            f"{rest.strip()!r} in {text!r} is not read; write one samp=, with commas between its "
            "numbers"
        )
    return settings
