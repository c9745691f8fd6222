"""tokendraw inside transformers' `generate`.

`model.generate(..., custom_generate=tokendraw.transformers.generate)` gives the text of plain
`generate` after the same `torch.manual_seed`. `Filter` is tokendraw's edits and filters as a logits
processor.
"""

import copy
import inspect
import math
import sys
from typing import Any

import torch
import transformers

from . import _native, _torch_seed

__all__ = ["Filter", "generate"]

# The processors that tokendraw can replace, in the order in which it applies them, each with its
# keyword and the attribute that holds the value.
_STAGES = {
    transformers.RepetitionPenaltyLogitsProcessor: ("repetition_penalty", "penalty"),
    transformers.NoRepeatNGramLogitsProcessor: ("no_repeat_ngram_size", "ngram_size"),
    transformers.TemperatureLogitsWarper: ("temperature", "temperature"),
    transformers.TopKLogitsWarper: ("top_k", "top_k"),
    transformers.TopPLogitsWarper: ("top_p", "top_p"),
    transformers.MinPLogitsWarper: ("min_p", "min_p"),
    transformers.TypicalLogitsWarper: ("typical_p", "mass"),
    transformers.EpsilonLogitsWarper: ("epsilon_cutoff", "epsilon"),
    transformers.EtaLogitsWarper: ("eta_cutoff", "epsilon"),
}


class Filter(transformers.LogitsProcessor):  # type: ignore[misc]
    """`filter_logits` as a logits processor, with `input_ids` as the history.

    `ties` defaults to "transformers". The step of XTC's coin is the length of `input_ids`.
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
        return _native.filter_logits(scores, step=input_ids.shape[-1], **self._keywords(input_ids))

    def _keywords(self, input_ids: Any) -> dict[str, Any]:
        return {"history": input_ids, **self._settings}


class _Tail(Filter):
    """Stands for the last of transformers' processors. If it `draws`, only the token scores."""

    def __init__(self, processors: list[Any], draws: bool, device: Any) -> None:
        super().__init__()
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
            return super().__call__(input_ids, scores)
        generator = _torch_seed.default_generator(scores)
        tokens = _native.sample_logits(scores, seed=generator, **self._keywords(input_ids))
        return torch.zeros_like(scores).scatter_(-1, tokens[:, None], 1.0)

    def _keywords(self, input_ids: Any) -> dict[str, Any]:
        keywords = super()._keywords(input_ids)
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
    """
    # transformers gives these to its own loops only. Lost, they would leave a stream's reader
    # waiting for ever, so they are read from the `model.generate` that called.
    caller = sys._getframe(1).f_locals
    withheld = {name: caller.get(name) for name in ("streamer", "synced_gpus", "assistant_model")}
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
    return model._sample(
        input_ids,
        logits_processor=processors,
        stopping_criteria=stopping_criteria,
        generation_config=config,
        **model._extract_generation_mode_kwargs(None, {}, **withheld),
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
