"""The four functions as torch custom ops, for `torch.compile` and `torch.export`.

They take the keywords of the plain functions, less `stream`, and give the same results. `seed=None`
takes a seed from torch's generator on the input's device, so `torch.manual_seed` governs it and a
replayed graph draws afresh.
"""

import dataclasses
import functools
from typing import Any

import torch

from .. import _native
from .._results import Draw
from . import _packing

__all__ = ["filter_logits", "filter_probs", "sample", "sample_logits"]

_DRAWING = ("sample", "sample_logits")
_DRAW_FIELDS = tuple(field.name for field in dataclasses.fields(Draw))


def sample(
    probs: torch.Tensor, top_k: Any = 0, top_p: Any = 1.0, seed: Any = None, **settings: Any
) -> Any:
    """`tokendraw.sample` as a custom op."""
    return _call("sample", probs, {"top_k": top_k, "top_p": top_p, "seed": seed, **settings})


def sample_logits(logits: torch.Tensor, **settings: Any) -> Any:
    """`tokendraw.sample_logits` as a custom op."""
    return _call("sample_logits", logits, settings)


def filter_probs(probs: torch.Tensor, top_k: Any = 0, top_p: Any = 1.0, **settings: Any) -> Any:
    """`tokendraw.filter_probs` as a custom op."""
    return _call("filter_probs", probs, {"top_k": top_k, "top_p": top_p, **settings})


def filter_logits(logits: torch.Tensor, **settings: Any) -> Any:
    """`tokendraw.filter_logits` as a custom op."""
    return _call("filter_logits", logits, settings)


# Before and after the op. The compiler traces this part.


def _call(function: str, rows: torch.Tensor, given: dict[str, Any]) -> Any:
    """The ops write to no argument: `out` and an advanced `step` are copied from their results."""
    if not isinstance(rows, torch.Tensor):
        raise TypeError(
            f"the input is a {type(rows).__name__}; pass a tensor, or call tokendraw.{function}"
        )
    settings = {name: value for name, value in given.items() if value is not None}
    if "stream" in settings:
        raise TypeError("stream is given, but ops run on the current one; use torch.cuda.stream")
    out = settings.pop("out", None)
    if "seed" in settings:
        settings["seed"] = _signed(settings["seed"])
    elif function in _DRAWING or "xtc_probability" in settings:
        settings["seed"] = torch.randint(2**63 - 1, (), device=rows.device)

    overloads = getattr(torch.ops.tokendraw, function)
    op = overloads.default if _suits_a_graph(rows, settings) else overloads.uncaptured
    results = list(op(rows.detach(), *_packing.pack(settings)))

    if out is not None:
        _check_out(out, results[0])
        results[0] = out.copy_(results[0])
    if settings.get("advance"):
        settings["step"].copy_(results.pop())
    return Draw(*results) if "logprobs" in settings else results[0]


def _signed(seed: Any) -> Any:
    """The same seed mod 2^64, in the range of an op's integers, with no branch to guard."""
    if isinstance(seed, bool) or not isinstance(seed, (int, torch.SymInt)):
        return seed
    return (seed + 2**63) % 2**64 - 2**63


def _suits_a_graph(rows: torch.Tensor, settings: dict[str, Any]) -> bool:
    """Not if capture would refuse the call, or would be repeated for each new seed or step."""
    counter = settings.get("step", settings.get("seed", rows))
    return (
        isinstance(counter, torch.Tensor)
        and not settings.get("check")
        and all(_needs_no_copy(value, rows.device) for value in settings.values())
    )


def _needs_no_copy(value: Any, device: torch.device) -> bool:
    if isinstance(value, torch.Tensor):
        return bool(value.device == device)
    if isinstance(value, tuple):
        return all(isinstance(part, torch.Tensor) and part.device == device for part in value)
    return isinstance(value, (int, float, str, torch.SymInt))


def _check_out(out: Any, result: torch.Tensor) -> None:
    """`copy_` would convert, broadcast and move in silence."""
    if not isinstance(out, torch.Tensor):
        raise TypeError(f"out is a {type(out).__name__}; pass a tensor")
    types = (torch.float32,) if result.is_floating_point() else (torch.int32, torch.int64)
    if out.dtype not in types:
        raise TypeError(f"out has type {out.dtype}; pass {' or '.join(map(str, types))}")
    if out.shape != result.shape or out.device != result.device:
        raise ValueError(
            f"out has shape {tuple(out.shape)} on {out.device}; "
            f"pass a tensor of shape {tuple(result.shape)} on {result.device}"
        )


# The ops. Each gives the tokens, a Draw's fields or the filtered rows; then the advanced step.


def _run(function: str, rows: torch.Tensor, *packed: Any) -> list[torch.Tensor]:
    settings = _packing.unpack(*packed)
    advanced = []
    if settings.get("advance") and isinstance(settings.get("step"), torch.Tensor):
        settings["step"] = settings["step"].clone()
        advanced.append(settings["step"])
    result = getattr(_native, function)(rows, **settings)
    if isinstance(result, Draw):
        return [getattr(result, name) for name in _DRAW_FIELDS] + advanced
    return [result, *advanced]


def _empty_results(function: str, rows: torch.Tensor, *packed: Any) -> list[torch.Tensor]:
    if function not in _DRAWING:
        return [rows.new_empty(rows.shape, dtype=torch.float32)]
    settings = _packing.unpack(*packed)
    lead = tuple(rows.shape[:-1])
    drawn = (*lead, settings["n"]) if "n" in settings else lead
    listed = (*lead, settings.get("logprobs"))
    fields = {
        "tokens": (drawn, torch.int64),
        "logprob": (drawn, torch.float32),
        "top_ids": (listed, torch.int64),
        "top_logprobs": (listed, torch.float32),
        "support": (lead, torch.int64),
        "entropy": (lead, torch.float32),
    }
    names = _DRAW_FIELDS if "logprobs" in settings else ("tokens",)
    results = [rows.new_empty(fields[name][0], dtype=fields[name][1]) for name in names]
    if settings.get("advance"):
        if not isinstance(step := settings.get("step"), torch.Tensor):
            raise TypeError(f"step is {step}; pass an int32 or int64 tensor, for advance=True")
        results.append(torch.empty_like(step))
    return results


def _register(function: str, overload: str, *tags: torch.Tag) -> None:
    name = f"tokendraw::{function}{overload}"
    schema = f"(Tensor rows, {_packing.SCHEMA}) -> Tensor[]"
    torch.library.define(name, schema, tags=(torch.Tag.pt2_compliant_tag, *tags))
    torch.library.impl(name, "default", functools.partial(_run, function))
    torch.library.register_fake(name, functools.partial(_empty_results, function))


for _function in __all__:
    _register(_function, "")
    _register(_function, ".uncaptured", torch.Tag.cudagraph_unsafe)
