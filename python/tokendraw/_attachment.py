"""Carries tokendraw's own keywords through a model's `generate`.

A stand-in for `generate` takes them out of the call, and sends them along as the last of the
caller's processors. A stand-in for the method that completes that list finds them there, beside the
final config and mask. The loop, with its streamer, stop strings and caches, is left alone.
"""

import functools
import inspect
from collections.abc import Mapping
from typing import Any

import torch
import transformers

from . import _convert, _keywords, _native, _torch_seed
from . import _generate_tail as tails
from ._results import warn

# What the loop knows better, with the way out.
REFUSED = {
    **dict.fromkeys(("history", "history_length", "prompt_length", "step"), "input_ids tells it"),
    "stop_tokens": "generate stops at eos_token_id",
    "min_tokens": "generate has min_new_tokens",
}
# transformers' own settings reach us as its processors.
THEIRS = vars(transformers.GenerationConfig()).keys()
OWN = {*_keywords.EDITS, *_keywords.FILTERS, "seed", "lane"} - THEIRS - REFUSED.keys()
EDITS = {*_keywords.EDITS, "exempt"}


def attach(model: Any, settings: dict[str, Any]) -> None:
    if not all(hasattr(model, name) for name in ("generate", "_get_logits_processor")):
        raise TypeError(f"model has type {type(model).__name__}; pass one that has generate")
    for name in settings.keys() - OWN:
        remedy = "set it in model.generation_config, or pass it to generate"
        if name not in THEIRS:
            remedy = REFUSED.get(name, "pass seed, lane, or an edit or filter of sample_logits")
        raise TypeError(f"attach takes no {name}; {remedy}")
    _native._check_settings(**settings)
    if isinstance(model.generate, Generate):
        model.generate.settings = settings
    else:
        model.generate = Generate(model.generate, settings)
        model._get_logits_processor = Complete(model, model._get_logits_processor)


class Generate:
    """The model's `generate`, which also takes tokendraw's keywords."""

    def __init__(self, plain: Any, settings: dict[str, Any]) -> None:
        self.__wrapped__, self.settings = plain, settings

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        given = self.settings | {name: keywords.pop(name) for name in OWN & keywords.keys()}
        request = Request({name: value for name, value in given.items() if value is not None})
        # The first argument has several names, and stays where it is.
        _, *others = inspect.signature(self.__wrapped__).parameters.values()
        names = [each.name for each in others if each.kind is each.POSITIONAL_OR_KEYWORD]
        by_place = dict(zip(names, arguments[1:], strict=False))
        keywords = dict(**by_place, **keywords)
        arguments = arguments[:1] + arguments[1 + len(by_place) :]

        if any(keywords.get(name) is not None for name in ("custom_generate", "assistant_model")):
            request.stand_aside("custom_generate or an assistant")
            return self.__wrapped__(*arguments, **keywords)
        processors = [*(keywords.get("logits_processor") or ()), request]
        keywords["logits_processor"] = transformers.LogitsProcessorList(processors)
        if request.settings:
            criteria = [request.scores, *(keywords.get("stopping_criteria") or ())]
            keywords["stopping_criteria"] = transformers.StoppingCriteriaList(criteria)
        return self.__wrapped__(*arguments, **keywords)


class Request(transformers.LogitsProcessor):  # type: ignore[misc]
    """One call's keywords. `Complete` takes it out of the list, so it runs only if that did not."""

    def __init__(self, settings: dict[str, Any]) -> None:
        _native._check_settings(**settings)
        self.settings = settings
        self.scores = Scores()

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        if self.settings:
            raise ValueError(
                "this model leaves generate to another inside it, where tokendraw's keywords would "
                "be lost; attach tokendraw to that one"
            )
        return scores

    def stand_aside(self, search: str) -> None:
        if self.settings:
            raise ValueError(
                f"{', '.join(sorted(self.settings))} cannot be used with {search}, since tokendraw "
                "only samples or decodes greedily; pass num_beams=1 and no other search, or None "
                "for these keywords"
            )


class Scores(transformers.StoppingCriteria):  # type: ignore[misc]
    """Stops nothing, but runs after the loop's argmax.

    The scores that the loop returns are the very tensors in which it found our tokens. So each gets
    the filtered row back, once its token has been read.
    """

    pending: tuple[Any, Any] | None = None

    def draw(self, tail: Any, input_ids: Any, scores: Any) -> Any:
        self.pending = tail(input_ids, scores), scores
        return self.pending[0]

    def __call__(self, input_ids: Any, scores: Any, **_: Any) -> Any:
        if self.pending is not None:
            (shown, kept), self.pending = self.pending, None
            shown.copy_(kept)
        return input_ids.new_zeros(len(input_ids), dtype=torch.bool)


class Complete:
    """The model's `_get_logits_processor`, with tokendraw in place of the last processors."""

    def __init__(self, model: Any, plain: Any) -> None:
        self.model, self.__wrapped__ = model, plain

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        processors = self.__wrapped__(*arguments, **keywords)
        place = next((i for i, each in enumerate(processors) if type(each) is Request), None)
        if place is None:
            return processors
        request = processors.pop(place)
        call = inspect.signature(self.__wrapped__).bind(*arguments, **keywords).arguments
        config = call["generation_config"]  # the call's own copy
        device = call.get("device") or self.model.device
        if (mode := config.get_generation_mode().value) not in ("sample", "greedy_search"):
            request.stand_aside(mode)
        elif request.settings:
            settings = _for_each_row(request.settings, config.num_return_sequences or 1, device)
            settings |= self._locate_text(call, device, settings.get("history_start"))
            for each in processors:
                if _has_own_window(each) and each not in call["logits_processor"]:
                    each.prompt_ignore_length = None  # the padding, which history_start now skips
            _take_over(processors, place, config, device, settings, request.scores)
        else:
            tails.take_over(processors, config, device)
        return processors

    def _locate_text(self, call: Mapping[str, Any], device: Any, start: Any) -> dict[str, Any]:
        """Without its left padding, a request has the same history and steps in any batch."""
        length = call["input_ids_seq_length"]
        prefix = "decoder_" if self.model.config.is_encoder_decoder else ""
        mask = (call.get("model_kwargs") or {}).get(f"{prefix}attention_mask")
        if mask is None or mask.shape[-1] != length:  # another length is that of embeddings
            return {"prompt_length": length, "history_start": 0 if start is None else start}
        first = padding = mask.to(device).ne(0).cumsum(-1).eq(0).sum(-1)
        if start is not None:
            if _convert.holds_objects(start):
                start = _convert.setting("history_start", start, 0)
            first = padding.maximum(torch.as_tensor(start, device=device).flatten())
        return {"prompt_length": length, "history_start": first, "padding": padding}


def _take_over(
    processors: list[Any],
    place: int,
    config: Any,
    device: Any,
    settings: dict[str, Any],
    scores: Scores,
) -> None:
    """As `tails.take_over`, with keywords of our own. The warpers start at `place`."""
    samples = bool(config.do_sample)
    if not samples:
        filters = [name for name in _keywords.FILTERS if name in settings and name != "exempt"]
        if idle := [name for name in filters if _keywords.is_on(name, settings[name])]:
            warn(f"{', '.join(idle)} has no effect in greedy decoding; pass do_sample=True")
        settings = {n: x for n, x in settings.items() if n not in (*filters, "seed", "lane")}
    elif "seed" not in settings and (
        "lane" in settings or _keywords.is_on("xtc_probability", settings.get("xtc_probability"))
    ):
        settings["seed"] = torch.randint(2**63 - 1, (), device=device)  # torch's noise has neither
    noise = {name: settings[name] for name in ("seed", "lane", "padding") if name in settings}

    # A watermark, or a normalisation, stays behind the filters.
    while place < len(processors) and type(processors[place]) in tails.WARPERS:
        place += 1
    later = processors[place:]
    del processors[place:]
    last = tails.pop_warpers(processors)
    last += _pop_edits(processors, settings)

    # Where another processor parts the penalty from the filters, our edits go with the penalty.
    penalties = [i for i, each in enumerate(processors) if _reads_the_history(each)]
    if penalties:
        earlier = processors[: penalties[-1] + 1]
        found = _pop_edits(earlier, settings)
        edits = {name: value for name, value in settings.items() if name in EDITS}
        processors[: penalties[-1] + 1] = [*earlier, tails.Tail(found, False, device, **edits)]
        shared = ("history_start", "exempt")
        settings = {n: x for n, x in settings.items() if n not in edits or n in shared}

    shows_scores = tails.returns_scores(config)
    if samples and not later and not shows_scores:
        processors.append(tails.Tail(last, True, device, **settings))
    else:
        if _torch_seed.is_torch_seed(settings.get("seed")):
            del settings["seed"]
        processors += [tails.Tail(last, False, device, **settings), *later]
        if samples:
            draw = tails.Tail([], True, device, **noise)
            processors.append(functools.partial(scores.draw, draw) if shows_scores else draw)
    config.do_sample = False  # the loop's argmax finds the token


def _pop_edits(processors: list[Any], settings: dict[str, Any]) -> list[Any]:
    """A penalty of the caller's that skips some ids keeps that window to itself."""
    found = tails.pop_edits(processors, settings)
    for i, each in enumerate(found):
        if _has_own_window(each):
            processors += reversed(found[i:])
            return found[:i]
    return found


def _has_own_window(processor: Any) -> bool:
    return getattr(processor, "prompt_ignore_length", None) is not None


def _reads_the_history(processor: Any) -> bool:
    keyword, _ = tails.EDITS.get(type(processor), (None, None))
    return keyword in ("repetition_penalty", "no_repeat_ngram_size") and not _has_own_window(
        processor
    )


def _for_each_row(settings: dict[str, Any], copies: int, device: Any) -> dict[str, Any]:
    """`generate` repeats each request for its sequences, which lanes then tell apart."""
    if copies == 1:
        return dict(settings)
    if "lane" in settings:
        raise ValueError(
            "lane numbers the sequences of num_return_sequences; leave one of them out"
        )
    rows = {name: _repeat(name, value, copies) for name, value in settings.items()}
    if _axes(rows.get("seed")) and len(rows["seed"]) > 1:
        rows["lane"] = torch.arange(len(rows["seed"]), device=device) % copies
    return rows


def _repeat(name: str, value: Any, copies: int) -> Any:
    if name == "bias" and isinstance(value, tuple):
        return tuple(_repeat("ids", part, copies) for part in value)
    shared_axes = 2 if name == "banned_sequences" else _keywords.TABLE[name].kind == "array"
    if _axes(value) <= shared_axes or len(value) == 1:
        return value
    places = [place for place in range(len(value)) for _ in range(copies)]
    return value[places] if hasattr(value, "shape") else [value[place] for place in places]


def _axes(value: Any) -> int:
    if isinstance(value, (list, tuple)):
        return 1 + max(map(_axes, value), default=0)
    return 1 if isinstance(value, (Mapping, range)) else len(getattr(value, "shape", ()))
