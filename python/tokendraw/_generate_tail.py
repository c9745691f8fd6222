"""Stands for the last of the processors in transformers' `generate`, as one call."""

import math
from typing import Any

import torch
import transformers

from . import _convert, _native, _torch_seed


def _by_class(table: dict[str, Any]) -> dict[type, Any]:
    return {
        getattr(transformers, n): entry for n, entry in table.items() if hasattr(transformers, n)
    }


# The processors that tokendraw can replace, each with its keyword and the attribute that holds the
# value. The edits may stand in any order, since all but one only ban.
EDITS = _by_class(
    {
        "RepetitionPenaltyLogitsProcessor": ("repetition_penalty", "penalty"),
        "NoRepeatNGramLogitsProcessor": ("no_repeat_ngram_size", "ngram_size"),
        "NoBadWordsLogitsProcessor": ("banned_sequences", "sequence_bias"),
        "MinLengthLogitsProcessor": ("banned", "eos_token_id"),
        "MinNewTokensLengthLogitsProcessor": ("banned", "eos_token_id"),
        "SuppressTokensLogitsProcessor": ("banned", "suppress_tokens"),
        "SuppressTokensAtBeginLogitsProcessor": ("banned", "begin_suppress_tokens"),
    }
)
# These must stand in the order in which tokendraw applies them.
WARPERS = _by_class(
    {
        "TemperatureLogitsWarper": ("temperature", "temperature"),
        "TopHLogitsWarper": ("top_h", "top_h"),
        "TopKLogitsWarper": ("top_k", "top_k"),
        "TopPLogitsWarper": ("top_p", "top_p"),
        "MinPLogitsWarper": ("min_p", "min_p"),
        "TypicalLogitsWarper": ("typical_p", "mass"),
        "EpsilonLogitsWarper": ("epsilon_cutoff", "epsilon"),
        "EtaLogitsWarper": ("eta_cutoff", "epsilon"),
    }
)
STAGES = EDITS | WARPERS
TOP_H_TOKENS = 100


class Tail(transformers.LogitsProcessor):  # type: ignore[misc]
    """Applies `processors` and `settings`. If it `draws`, only the token scores.

    Without a `seed` among the settings, the noise is that of torch's default generator. With one,
    the step is the length of each row's ids less its `padding`.
    """

    def __init__(
        self, processors: list[Any], draws: bool, device: Any, padding: Any = 0, **settings: Any
    ) -> None:
        self._settings: dict[str, Any] = {"ties": "transformers"}
        self._draws, self._padding = draws, padding
        self._unpenalised = None  # how many of each row's first ids the repetition penalty skips
        self._bans: list[tuple[range, Any]] = []  # the lengths at which a list is banned
        self._joined: dict[tuple[int, ...], Any] = {}  # the bans that hold at once, as one list
        self._bad_words: tuple[Any, set[int]] = None, set()  # and the lengths of their prefixes
        for processor in processors:
            keyword, attribute = STAGES[type(processor)]
            value = getattr(processor, attribute)
            if keyword == "banned":
                ids = torch.as_tensor(value, dtype=torch.int64, device=device).flatten()
                self._bans.append((_lengths_of(processor), ids))
            elif keyword == "banned_sequences":
                self._bad_words = processor, {len(word) - 1 for word in value} - {0}
                padded = _convert.sequences(keyword, list(value))
                self._settings[keyword] = torch.as_tensor(padded, device=device)
            else:
                self._settings[keyword] = value.item() if torch.is_tensor(value) else value
            if (skipped := getattr(processor, "prompt_ignore_length", None)) is not None:
                self._unpenalised = torch.as_tensor(skipped, device=device)
        self._settings |= settings

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        keywords = self._keywords(input_ids)
        # Versions of transformers differ on whether a prefix may be the whole text. So ask it.
        processor, prefix_lengths = self._bad_words
        if input_ids.shape[-1] in prefix_lengths:
            scores, keywords["banned_sequences"] = processor(input_ids, scores), None
        if not self._draws:
            return _native.filter_logits(scores, **keywords)
        if "seed" not in keywords:
            keywords["seed"] = _torch_seed.default_generator(scores)
        tokens = _native.sample_logits(scores, **keywords)
        return torch.full_like(scores, -math.inf).scatter_(-1, tokens[:, None], 0.0)

    def _keywords(self, input_ids: Any) -> dict[str, Any]:
        length = input_ids.shape[-1]
        keywords = {"history": input_ids, **self._settings}
        if "seed" in keywords and not _torch_seed.is_torch_seed(keywords["seed"]):
            keywords["step"] = length - self._padding
        if self._unpenalised is not None:
            window = keywords["penalty_window"] = length - self._unpenalised
            # An empty window would mean the whole history.
            keywords["repetition_penalty"] = torch.where(
                window > 0, keywords["repetition_penalty"], 1.0
            )
        if holding := tuple(i for i, (lengths, _) in enumerate(self._bans) if length in lengths):
            if holding not in self._joined:
                self._joined[holding] = torch.cat([self._bans[i][1] for i in holding])
            keywords["banned"] = self._joined[holding]
        return keywords


def _lengths_of(ban: Any) -> range:
    """transformers counts the padding too, so all rows have one length, which the host knows."""
    if hasattr(ban, "min_length"):
        return range(ban.min_length)
    if hasattr(ban, "min_new_tokens"):
        return range(ban.prompt_length_to_skip + ban.min_new_tokens)
    if hasattr(ban, "begin_index"):
        return range(ban.begin_index, ban.begin_index + 1)
    return range(2**63 - 1)


def take_over(processors: list[Any], config: Any, device: Any) -> None:
    """Changes both, so that transformers' loop gives the same text through tokendraw."""
    draws = bool(config.do_sample) and not returns_scores(config)
    if draws:
        config.do_sample = False  # the loop's argmax finds the token, and takes no more noise
        if processors and type(processors[-1]) is transformers.LogitNormalization:
            processors.pop()  # it changes no chance
    tail = pop_warpers(processors)
    tail += pop_edits(processors)
    if tail or draws:
        processors.append(Tail(tail, draws, device))


def returns_scores(config: Any) -> bool:
    return bool(config.return_dict_in_generate and config.output_scores)


def pop_warpers(processors: list[Any]) -> list[Any]:
    """Removes and returns the most final warpers that one call applies in the same order."""
    tail = []
    for stage in reversed(WARPERS):
        if processors and type(last := processors[-1]) is stage and _is_plain(last):
            tail.append(processors.pop())
    return tail


def pop_edits(processors: list[Any], taken: Any = ()) -> list[Any]:
    """The same for edits, up to one whose keyword is `taken` or cannot hold a second value."""
    tail, taken = [], set(taken)
    while processors and (entry := EDITS.get(type(processors[-1]))) and entry[0] not in taken:
        tail.append(processors.pop())
        taken |= {entry[0]} - {"banned"}
    return tail


def _is_plain(processor: Any) -> bool:
    return (
        getattr(processor, "filter_value", -math.inf) == -math.inf
        and getattr(processor, "min_tokens_to_keep", 1) == 1
        and getattr(processor, "top_n", TOP_H_TOKENS) == TOP_H_TOKENS
        and getattr(processor, "top_h", 0) < 1  # at 1 ours is off, and theirs keeps top_n tokens
    )
