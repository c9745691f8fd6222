"""tokendraw inside transformers' `generate`.

`model.generate(..., custom_generate=tokendraw.transformers.generate)` gives the text of plain
`generate` after the same `torch.manual_seed`. `Filter` is tokendraw's edits and filters as a logits
processor.
"""

import copy
import inspect
import math
import typing
from typing import Any

import torch
import transformers

from . import _generate_call, _keywords, _native, _torch_seed

__all__ = ["Filter", "generate"]

# The processors that tokendraw can replace, in the order in which it applies them, each with its
# keyword and the attribute that holds the value.
_STAGES = {
    getattr(transformers, name): (keyword, attribute)
    for name, keyword, attribute in [
        ("RepetitionPenaltyLogitsProcessor", "repetition_penalty", "penalty"),
        ("NoRepeatNGramLogitsProcessor", "no_repeat_ngram_size", "ngram_size"),
        ("TemperatureLogitsWarper", "temperature", "temperature"),
        ("TopKLogitsWarper", "top_k", "top_k"),
        ("TopPLogitsWarper", "top_p", "top_p"),
        ("MinPLogitsWarper", "min_p", "min_p"),
        ("TypicalLogitsWarper", "typical_p", "mass"),
        ("EpsilonLogitsWarper", "epsilon_cutoff", "epsilon"),
        ("EtaLogitsWarper", "eta_cutoff", "epsilon"),
    ]
    if hasattr(transformers, name)
}
_WITHHELD = ("streamer", "synced_gpus", "assistant_model")


class Filter(transformers.LogitsProcessor):  # type: ignore[misc]
    """`filter_logits` as a logits processor, with `input_ids` as the history.

    Inside `generate` the history leaves out left padding, and the filter runs before `generate`'s
    own temperature, top-k and the like. `ties` defaults to "transformers". Without a `seed`, XTC's
    coin comes from torch's generator; with one, its step is the length of `input_ids`.
    """

    def __init__(self, **settings: Any) -> None:
        for name in ("history", "step"):
            if name in settings:
                raise TypeError(f"Filter takes {name} from input_ids at each call; leave it out")
        _, *keywords = inspect.signature(_native.filter_logits).parameters
        for name in settings.keys() - keywords:
            raise TypeError(f"Filter has no keyword {name!r}; pass those of filter_logits")
        _native._check_settings(step=0, **settings)
        given = {name: value for name, value in settings.items() if value is not None}
        self._settings = {"ties": "transformers", **given}

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        settings = self._settings
        if not settings.keys().isdisjoint(_keywords.PENALTIES):
            input_ids = _generate_call.without_padding(input_ids)
        tosses = _keywords.is_on("xtc_probability", settings.get("xtc_probability"))
        if tosses and "seed" not in settings:
            settings = settings | {"seed": torch.randint(2**63 - 1, (), device=scores.device)}
        return _native.filter_logits(
            scores, history=input_ids, step=input_ids.shape[-1], **settings
        )


class _Tail(transformers.LogitsProcessor):  # type: ignore[misc]
    """Stands for the last of transformers' processors. If it `draws`, only the token scores."""

    def __init__(self, processors: list[Any], draws: bool, device: Any) -> None:
        self._settings: dict[str, Any] = {"ties": "transformers"}
        self._draws = draws
        self._unpenalised = None  # how many of each row's first ids the repetition penalty skips
        for processor in processors:
            keyword, attribute = _STAGES[type(processor)]
            value = getattr(processor, attribute)
            self._settings[keyword] = value.item() if torch.is_tensor(value) else value
            if (skipped := getattr(processor, "prompt_ignore_length", None)) is not None:
                self._unpenalised = torch.as_tensor(skipped, device=device)

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        if not self._draws:
            return _native.filter_logits(scores, **self._keywords(input_ids))
        generator = _torch_seed.default_generator(scores)
        tokens = _native.sample_logits(scores, seed=generator, **self._keywords(input_ids))
        return torch.zeros_like(scores).scatter_(-1, tokens[:, None], 1.0)

    def _keywords(self, input_ids: Any) -> dict[str, Any]:
        keywords = {"history": input_ids, **self._settings}
        if self._unpenalised is not None:
            window = keywords["penalty_window"] = input_ids.shape[-1] - self._unpenalised
            # An empty window would mean the whole history.
            keywords["repetition_penalty"] = torch.where(
                window > 0, keywords["repetition_penalty"], 1.0
            )
        return keywords


def generate(
    model: Any,
    input_ids: Any,
    logits_processor: Any,
    stopping_criteria: Any,
    generation_config: Any,
    **model_kwargs: Any,
) -> Any:
    """Pass this as `custom_generate` to `model.generate`, for sampling or greedy decoding.

    The loop is transformers' own. One tokendraw call replaces the draw and the processors just
    before it, and takes its noise from torch's default generator. With `output_scores` that call
    only filters, and transformers draws the same token from the scores that it returns.

    From 4.57 on, transformers drops `tokenizer` beside any `custom_generate`, so `stop_strings`
    fails before this is called. Pass `stop_strings=None` and
    `stopping_criteria=[transformers.StopStringCriteria(tokenizer, strings)]`.
    """
    # transformers gives these to its own loops only. Lost, they would leave a stream's reader
    # waiting for ever. Version 4.56 does pass the first two, and so may a wrapper.
    call = _generate_call.variables()
    withheld = {name: model_kwargs.pop(name, call.get(name)) for name in _WITHHELD}
    mode = generation_config.get_generation_mode(withheld["assistant_model"]).value
    if mode not in ("sample", "greedy_search"):
        raise ValueError(
            f"the arguments and the model's generation_config ask for {mode}, and tokendraw only "
            "samples or decodes greedily; pass num_beams=1 and no assistant, or leave out "
            "custom_generate"
        )

    config = copy.copy(generation_config)
    draws = bool(config.do_sample) and not (config.return_dict_in_generate and config.output_scores)
    processors = transformers.LogitsProcessorList(logits_processor)
    if draws:
        config.do_sample = False  # the loop's argmax finds the token, and takes no more noise
        if processors and type(processors[-1]) is transformers.LogitNormalization:
            processors.pop()  # it changes no chance
    tail = _pop_tail(processors)
    if tail or draws:
        processors.append(_Tail(tail, draws, input_ids.device))
    if hasattr(model, "_extract_generation_mode_kwargs"):  # which gives synced_gpus its default
        withheld = model._extract_generation_mode_kwargs(None, {}, **withheld)
    else:
        del withheld["assistant_model"]
    return model._sample(
        input_ids,
        logits_processor=processors,
        stopping_criteria=stopping_criteria,
        generation_config=config,
        **withheld,
        **model_kwargs,
    )


def _pop_tail(processors: list[Any]) -> list[Any]:
    """Removes and returns the most final processors that one call applies in the same order."""
    tail = []
    for stage in reversed(_STAGES):
        if processors and type(last := processors[-1]) is stage and _is_plain(last):
            tail.append(processors.pop())
    return tail


def _is_plain(processor: Any) -> bool:
    bans = getattr(processor, "filter_value", -math.inf) == -math.inf
    return bans and getattr(processor, "min_tokens_to_keep", 1) == 1


# Older versions would fail before they called `generate`, so asking for it fails. `Filter` works.
if not typing.TYPE_CHECKING and [*map(int, transformers.__version__.split(".")[:2])] < [4, 56]:
    del generate

    def __getattr__(name):
        if name != "generate":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        raise ImportError(
            "tokendraw.transformers.generate needs transformers 4.56 or later, the first to take a "
            f"function as custom_generate, and this is {transformers.__version__}; upgrade it"
        )
