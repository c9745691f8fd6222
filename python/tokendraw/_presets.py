"""Reads the ways that other programs write sampling settings, as arguments for Sampler."""

import os
import re
from collections.abc import Callable, Mapping
from typing import Any

STRING_FIELDS: dict[str, Callable[[str], float]] = {
    "temperature": float,
    "top_p": float,
    "top_k": int,
    "repetition_penalty": float,
    "seed": int,
    "frequency_penalty": float,
    "presence_penalty": float,
}


def from_string(text: str) -> dict[str, Any]:
    if not isinstance(text, str):
        raise TypeError(f"text is {text!r}; pass a string such as 'samp=0.8,0.95,40'")
    word = re.search(r"(?<!\S)samp=((?:[^\s,]*,[ \t]*)*\S*)", text)
    fields = (word[1] if word else text).split(",")
    if len(fields) > len(STRING_FIELDS):
        raise ValueError(
            f"{text!r} has {len(fields)} fields; give at most {', '.join(STRING_FIELDS)}"
        )
    settings: dict[str, Any] = {"seed": 0}
    for (name, read), field in zip(STRING_FIELDS.items(), fields, strict=False):
        try:
            settings[name] = read(field)
        except ValueError:
            wanted = "a whole number" if read is int else "a number"
            raise ValueError(f"{name} is {field!r} in {text!r}; write {wanted}") from None
    if settings.get("top_p", 1) <= 0:
        settings["top_p"] = 1.0
    if settings.get("repetition_penalty", 1) < 1:
        settings["repetition_penalty"] = 1.0
    return settings


# Fields of transformers' GenerationConfig that tokendraw follows, with their values when unset.
FOLLOWED: dict[str, Any] = {
    "temperature": 1.0,
    "top_k": 50,
    "top_p": 1.0,
    "min_p": 0.0,
    "repetition_penalty": 1.0,
}
# These become settings only where the config has them.
FOLLOWED_IF_SET = ("no_repeat_ngram_size", "typical_p", "epsilon_cutoff", "eta_cutoff")

# Fields that change the token in other ways, with the value, besides None, that switches each off.
UNFOLLOWED: dict[str, Any] = {
    "num_beams": 1,
    "num_beam_groups": 1,
    "dola_layers": None,
    "guidance_scale": 1,
    "constraints": [],
    "force_words_ids": [],
    "bad_words_ids": [],
    "sequence_bias": [],
    "suppress_tokens": [],
    "begin_suppress_tokens": [],
    "forced_decoder_ids": [],
    "forced_bos_token_id": None,
    "forced_eos_token_id": None,
    "min_length": 0,
    "min_new_tokens": 0,
    "exponential_decay_length_penalty": None,
    "encoder_no_repeat_ngram_size": 0,
    "encoder_repetition_penalty": 1,
    "remove_invalid_values": False,
    "token_healing": False,
    "watermarking_config": None,
}
UNFOLLOWED_IF_SAMPLING = {"top_h": None}
UNFOLLOWED_IF_GREEDY = {"penalty_alpha": 0}

CONFIG_FIELDS = {
    "do_sample",
    *FOLLOWED,
    *FOLLOWED_IF_SET,
    *UNFOLLOWED,
    *UNFOLLOWED_IF_SAMPLING,
    *UNFOLLOWED_IF_GREEDY,
}


def from_generation_config(config: Any, overrides: dict[str, Any]) -> dict[str, Any]:
    fields = dict(_fields_of(config))
    if overrides.get("temperature") is not None:
        fields["do_sample"] = True
    fields = {name: value for name, value in (fields | overrides).items() if value is not None}
    samples = fields.get("do_sample", False)
    if samples not in (True, False):
        raise TypeError(f"do_sample is {samples!r}; pass True or False")
    _refuse(fields, UNFOLLOWED | (UNFOLLOWED_IF_SAMPLING if samples else UNFOLLOWED_IF_GREEDY))
    settings = {name: fields.get(name, unset) for name, unset in FOLLOWED.items()}
    settings |= {name: fields[name] for name in FOLLOWED_IF_SET if name in fields}
    for name in ("epsilon_cutoff", "eta_cutoff"):  # which transformers leaves off from 1 up
        if isinstance(settings.get(name), (int, float)) and settings[name] >= 1:
            del settings[name]
    if not samples:
        settings["temperature"] = 0.0
    own = {name: value for name, value in overrides.items() if name not in CONFIG_FIELDS}
    return {**settings, "ties": "transformers", **own}


def _fields_of(config: Any) -> Mapping[str, Any]:
    if isinstance(config, (str, os.PathLike)):
        return _load(config)
    fields = config.to_dict() if hasattr(config, "to_dict") else config
    if not isinstance(fields, Mapping):
        raise TypeError(f"config is {config!r}; pass a GenerationConfig, a dict or a path")
    return fields


def _load(path: str | os.PathLike[str]) -> dict[str, Any]:
    import json  # here, to keep it out of the time that importing tokendraw takes

    with open(path, "rb") as file:
        try:
            fields = json.load(file)
        except ValueError as error:
            raise ValueError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(fields, dict):
        raise ValueError(f"{path} holds no JSON object; pass a generation_config.json")
    return fields


def _refuse(fields: dict[str, Any], unfollowed: dict[str, Any]) -> None:
    on = [name for name, off in unfollowed.items() if fields.get(name, off) != off]
    if on:
        found = ", ".join(f"{name}={fields[name]!r}" for name in on)
        switches = ", ".join(f"{name}=None" for name in on)
        raise ValueError(
            f"the config has {found}, which would change the token and which tokendraw cannot "
            f"follow; to sample without it, pass {switches}"
        )
