"""The signatures of the functions. Each hands all its arguments on by name."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import asdict
from inspect import Parameter, signature
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._results import Score
from ._batch import draw_rows, filter_rows
from ._rules import Edits, Filters
from ._score import score_rows
from ._torch_noise import Stream
from ._verify import verify_sequences

Setting: TypeAlias = ArrayLike | Sequence[Any] | None
Seed: TypeAlias = Setting | np.random.Generator | Stream
Function = TypeVar("Function", bound=Callable[..., Any])

# The groups of keywords, with their defaults.
EDIT = {
    **asdict(Edits()),
    **dict.fromkeys(("history", "history_length", "bias", "mask", "bitmask")),
    **dict.fromkeys(("banned", "banned_sequences", "stop_tokens")),
    "dry_breakers": (),
}
ANY = {
    **asdict(Filters()),
    "order": "k-then-p",
    "ties": "lowest-id",
    "vocab_offset": 0,
    **dict.fromkeys(("exempt", "ids", "count", "seed", "step", "lane", "check")),
    "skip": False,
}
DRAW = {
    "advance": False,
    "n": None,
    "replace": True,
    "logprobs": None,
    "logprobs_of": "kept",
    "force_drawn": False,
}
SCORE = {"logprobs_of": "kept", "keep_given": False, "ranks": False}


def taking(keywords: dict[str, Any]) -> Callable[[Function], Function]:
    """Puts these keywords in the place of a function's `**settings`."""

    def decorate(function: Function) -> Function:
        own = signature(function)
        *named, _ = own.parameters.values()
        named += [
            Parameter(name, Parameter.KEYWORD_ONLY, default=default)
            for name, default in keywords.items()
            if name not in own.parameters
        ]
        whole = own.replace(parameters=named)

        @functools.wraps(function)
        def checked(*args: Any, **given: Any) -> Any:
            for name in given.keys() - whole.parameters.keys():
                raise TypeError(
                    f"{function.__name__}() got an unexpected keyword argument {name!r}"
                )
            return function(*args, **given)

        vars(checked)["__signature__"] = whole
        return cast(Function, checked)

    return decorate


@taking(ANY | DRAW)
def sample(
    probs: ArrayLike, top_k: Setting = 0, top_p: Setting = 1.0, seed: Seed = None, **settings: Any
) -> Any:
    """As `tokendraw.sample`: int64 tokens from probabilities, or with `logprobs` a `Draw`."""
    return draw_rows("probs", dict(settings, probs=probs, top_k=top_k, top_p=top_p, seed=seed))


@taking(EDIT | ANY | DRAW)
def sample_logits(logits: ArrayLike, **settings: Any) -> Any:
    """As `tokendraw.sample_logits`: int64 tokens from logits, or with `logprobs` a `Draw`."""
    return draw_rows("logits", dict(settings, logits=logits))


@taking(ANY)
def filter_probs(
    probs: ArrayLike, top_k: Setting = 0, top_p: Setting = 1.0, **settings: Any
) -> NDArray[np.float32]:
    """As `tokendraw.filter_probs`: the kept probabilities renormalised, and 0 elsewhere."""
    return filter_rows("probs", dict(settings, probs=probs, top_k=top_k, top_p=top_p))


@taking(EDIT | ANY)
def filter_logits(logits: ArrayLike, **settings: Any) -> NDArray[np.float32]:
    """As `tokendraw.filter_logits`: the kept logits, edited and scaled, and -inf elsewhere."""
    return filter_rows("logits", dict(settings, logits=logits))


@taking(SCORE | EDIT | {name: default for name, default in ANY.items() if name != "skip"})
def score(logits: ArrayLike, tokens: ArrayLike | Sequence[Any], **settings: Any) -> Score:
    """As `tokendraw.score`: the logprobs of given tokens, and each row's entropy and support."""
    return score_rows(dict(settings, logits=logits, tokens=tokens))


def verify(
    draft_tokens: ArrayLike,
    target_logits: ArrayLike,
    draft_probs: ArrayLike | None = None,
    *,
    seed: Seed = None,
    step: Setting = 0,
    advance: bool = False,
    logprobs: int | None = None,
    **settings: Any,
) -> Any:
    """As `tokendraw.verify`: the accepted drafts and one more token, with their count."""
    refused = {"logits", "n", "replace", "force_drawn"}
    for name in settings:
        if name in refused or name not in signature(sample_logits).parameters:
            raise TypeError(f"verify takes no keyword {name}; leave it out")
    settings |= {"seed": seed, "step": step, "advance": advance, "logprobs": logprobs}
    return verify_sequences(draft_tokens, target_logits, draft_probs, settings)
