"""Reads a generation config of transformers as arguments for Sampler."""

import errno
import os
import reprlib
from collections.abc import Mapping
from typing import Any

from . import _keywords
from ._results import warn

# Every keyword of ours is followed. These are held even where the config has none.
UNSET: dict[str, Any] = {
    "temperature": 1.0,
    "top_k": 50,
    "top_p": 1.0,
    "min_p": 0.0,
    "repetition_penalty": 1.0,
}
# As a bool, each of these is a server's switch and not our keyword.
NAMESAKES = ("stream", "logprobs")
CUTOFFS = ("epsilon_cutoff", "eta_cutoff")  # which transformers leaves off from 1 up

# Fields that change the token in other ways, with the value, besides None, that switches each off.
# One that is a keyword of ours is followed all the same.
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
UNFOLLOWED_IF_GREEDY = {"penalty_alpha": 0}
REFUSABLE = UNFOLLOWED | UNFOLLOWED_IF_GREEDY

# Fields for the loop around the draw: its length, special tokens, caches, outputs and drafts.
FOR_THE_LOOP = {
    *("max_length", "max_new_tokens", "max_time", "stop_strings", "num_return_sequences"),
    *("bos_token_id", "eos_token_id", "pad_token_id", "decoder_start_token_id"),
    *("use_cache", "cache_implementation", "cache_config", "max_cache_len", "return_legacy_cache"),
    *("compile_config", "disable_compile", "prefill_chunk_size", "continuous_batching_config"),
    *("output_attentions", "output_hidden_states", "output_scores", "output_logits"),
    *("return_dict_in_generate", "renormalize_logits", "low_memory", "transformers_version"),
    *("is_assistant", "num_assistant_tokens", "num_assistant_tokens_schedule", "use_mtp"),
    *("assistant_confidence_threshold", "assistant_early_exit", "assistant_ensemble_weight"),
    *("assistant_lookbehind", "target_lookbehind", "speculation_type"),
    *("prompt_lookup_num_tokens", "max_matching_ngram_size"),
}

# Fields that act only beside another, with the values at which they ask for nothing.
FOR_SAMPLING: dict[str, tuple[Any, ...]] = {
    **{
        keyword.name: (keyword.default,)
        for keyword in _keywords.TABLE.values()
        if keyword.group == "FILTER" and keyword.switch != "NEVER"
    },
    "temperature": (0, 1),
    "top_k": (-1, 0, 1, 50),
}
FOR_OTHER_SEARCHES = {
    "length_penalty": (1,),
    **dict.fromkeys(("early_stopping", "diversity_penalty", "penalty_alpha"), (0,)),
}
FOR_ANOTHER = {
    "xtc_threshold": "xtc_probability",
    **dict.fromkeys(("dry_base", "dry_allowed_length", "dry_window"), "dry_multiplier"),
}
TO_SILENCE = "pass None for a field to leave it out"


def read(config: Any, overrides: dict[str, Any]) -> dict[str, Any]:
    stored = dict(_fields_of(config))
    # transformers 4 takes None for off, where later versions take it for unset.
    if str(stored.get("transformers_version")).startswith("4.") and stored.get("top_k", 0) is None:
        stored["top_k"] = 0
    if overrides.get("temperature") is not None:
        stored["do_sample"] = True
    fields = {name: value for name, value in (stored | overrides).items() if value is not None}
    samples = fields.get("do_sample", False)
    if samples not in (True, False):
        raise TypeError(f"do_sample is {samples!r}; pass True or False")
    _refuse(fields, UNFOLLOWED if samples else REFUSABLE)

    settings = UNSET | {name: value for name, value in fields.items() if _is_ours(name, value)}
    settings.setdefault("ties", "transformers")
    for name in CUTOFFS:
        if isinstance(settings.get(name), (int, float)) and settings[name] >= 1:
            del settings[name]
    if not samples:
        settings["temperature"] = 0.0
    # Sampler judges the other overrides. With None, one only takes a field out of the config.
    for name in overrides.keys() - {"do_sample", *UNSET, *REFUSABLE, *CUTOFFS}:
        if overrides[name] is not None or name not in stored:
            settings[name] = overrides[name]

    idle: dict[str, list[str]] = {}
    greedy_by_choice = overrides.get("do_sample") is False
    for name, value in fields.items():
        why = _why_idle(str(name), value, settings, bool(samples) or greedy_by_choice)
        if why and (name in stored or name in FOR_SAMPLING):
            idle.setdefault(why, []).append(f"{name}={reprlib.repr(value)}")
    for why, found in idle.items():
        warn(f"the config has {', '.join(found)}, {why}")
    return settings


def _is_ours(name: str, value: Any) -> bool:
    return name in _keywords.DEFAULTS and not (name in NAMESAKES and isinstance(value, bool))


def _why_idle(name: str, value: Any, settings: dict[str, Any], mode_is_meant: bool) -> str | None:
    """Why a field that asks for something does not get it, and the remedy."""

    def asks(*nothing: Any) -> bool:
        return not (isinstance(value, (int, float)) and value in nothing)

    if name in FOR_SAMPLING and not mode_is_meant and asks(*FOR_SAMPLING[name]):
        return (
            "with no effect, since without do_sample it is greedy, as in transformers; pass "
            "do_sample=True to sample, or do_sample=False if greedy is meant"
        )
    if name in FOR_ANOTHER and asks(_keywords.DEFAULTS[name]):
        other = FOR_ANOTHER[name]
        is_idle = not _keywords.is_on(other, settings.get(other))
        return f"with no effect while {other} is off; set that too" if is_idle else None
    if name in settings or name in FOR_THE_LOOP or name.startswith("_") or name == "do_sample":
        return None
    if name in FOR_OTHER_SEARCHES:
        wanted = asks(*FOR_OTHER_SEARCHES[name])
        return f"with no effect on a draw; {TO_SILENCE}" if wanted else None
    if name in CUTOFFS:
        return f"with no effect from 1 up, as in transformers; {TO_SILENCE}"
    if name in REFUSABLE:
        return None
    return f"which tokendraw does not know and ignores; use sample_logits' names, or {TO_SILENCE}"


def _fields_of(config: Any) -> Mapping[str, Any]:
    if isinstance(config, (str, os.PathLike)):
        return _load(config)
    fields = config.to_dict() if hasattr(config, "to_dict") else config
    if not isinstance(fields, Mapping):
        raise TypeError(f"config is {config!r}; pass a GenerationConfig, a dict or a path")
    return fields


def _load(path: str | os.PathLike[str]) -> dict[str, Any]:
    import json  # here, to keep it out of the time that importing tokendraw takes

    if os.path.isdir(path):
        path = os.path.join(path, "generation_config.json")
    if not os.path.exists(path):
        raise FileNotFoundError(
            errno.ENOENT,
            "No such file; for a model without it, or one on the Hub, pass model.generation_config",
            os.fspath(path),
        )
    with open(path, "rb") as file:
        try:
            fields = json.load(file)
        except ValueError as error:
            raise ValueError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(fields, dict):
        raise ValueError(f"{path} holds no JSON object; pass a generation_config.json")
    return fields


def _refuse(fields: dict[str, Any], unfollowed: dict[str, Any]) -> None:
    foreign = {name: value for name, value in fields.items() if name not in _keywords.TABLE}
    on = [name for name, off in unfollowed.items() if foreign.get(name, off) != off]
    if on:
        found = ", ".join(f"{name}={fields[name]!r}" for name in on)
        switches = ", ".join(f"{name}=None" for name in on)
        raise ValueError(
            f"the config has {found}, which would change the token and which tokendraw cannot "
            f"follow; to sample without it, pass {switches}"
        )
