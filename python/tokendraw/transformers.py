"""tokendraw inside transformers' `generate`.

`attach(model)` makes the model's `generate` draw with tokendraw, and take its keywords. For one
call, `model.generate(..., custom_generate=tokendraw.transformers.generate)` does the former. Both
give the text of plain `generate` after the same `torch.manual_seed`. `Filter` is tokendraw's edits
and filters as a logits processor.
"""

import copy
import inspect
import typing
from typing import Any

import torch
import transformers

from . import _attachment, _generate_call, _generate_tail, _keywords, _native

__all__ = ["Filter", "attach", "generate"]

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


def attach(model: Any, **settings: Any) -> Any:
    """Makes `model.generate`, and so any pipeline of it, draw with tokendraw. Returns the model.

    `generate` then also takes the edits and filters of `sample_logits` that transformers lacks, and
    `seed` and `lane`, as scalars or with a value for each request. They join the config's settings
    in tokendraw's order, and leave out left padding. Without them the text is plain `generate`'s.

    Args:
        model: A model that has `generate`. Attaching it again replaces the defaults.
        **settings: Defaults for those keywords. `None` in a call switches one off.
    """
    _attachment.attach(model, settings)
    return model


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
    processors = transformers.LogitsProcessorList(logits_processor)
    _generate_tail.take_over(processors, config, input_ids.device)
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
