"""What comes before and after an op. The compiler traces this part."""

from typing import Any

import torch

from .._keywords import TABLE
from .._results import Draw
from . import _ops, _packing

ARRAYS = tuple(name for name, keyword in TABLE.items() if keyword.kind == "array")


def call(function: str, rows: torch.Tensor, given: dict[str, Any]) -> Any:
    """The ops write to no argument: `out` and an advanced `step` are copied from their results."""
    settings = settings_of(function, rows, given)
    out = settings.pop("out", None)
    if "seed" in settings:
        settings["seed"] = signed(settings["seed"])
    elif function in _ops.DRAWING or "xtc_probability" in settings:
        settings["seed"] = torch.randint(2**63 - 1, (), device=rows.device)
    gives_floats = function not in _ops.DRAWING or "logprobs" in settings
    if gives_floats and torch.is_grad_enabled() and not _is_exporting():
        for name, value in {"the input": rows, **settings}.items():
            if isinstance(value, torch.Tensor) and value.requires_grad:
                settings[_ops.DETACHED] = name

    overloads = getattr(torch.ops.tokendraw, function)
    op = overloads.default if suits_a_graph(rows, settings) else overloads.uncaptured
    results = list(op(rows.detach(), *_packing.pack(settings)))

    if out is not None:
        _check_out(out, results[0])
        results[0] = out.copy_(results[0])
    if settings.get("advance"):
        settings["step"].copy_(results.pop())
    return Draw(*results) if "logprobs" in settings else results[0]


def settings_of(function: str, rows: torch.Tensor, given: dict[str, Any]) -> dict[str, Any]:
    """The keywords that are not None, once it is clear that an op can make this call."""
    if not isinstance(rows, torch.Tensor):
        raise TypeError(
            f"the input has type {type(rows).__name__}; pass a tensor, or call tokendraw.{function}"
        )
    settings = {name: value for name, value in given.items() if value is not None}
    if "stream" in settings:
        raise TypeError("stream is given, but ops run on the current one; use torch.cuda.stream")
    return settings


def _is_exporting() -> bool:
    """The compiler of torch 2.11 takes is_exporting() for true, but reads the flag behind it."""
    return getattr(torch.compiler, "_is_exporting_flag", True) and torch.compiler.is_exporting()


def signed(seed: Any) -> Any:
    """The same seed mod 2^64, in the range of an op's integers, with no branch to guard."""
    if isinstance(seed, bool) or not isinstance(seed, (int, torch.SymInt)):
        return seed
    return (seed + 2**63) % 2**64 - 2**63


def suits_a_graph(rows: torch.Tensor, settings: dict[str, Any]) -> bool:
    """Not if capture would refuse the call, or would be repeated for each new seed or step."""
    counter = settings.get("step", settings.get("seed", rows))
    return (
        isinstance(counter, torch.Tensor)
        and not settings.get("check")
        # A single id becomes a list on the host.
        and not any(isinstance(settings.get(name), (int, torch.SymInt)) for name in ARRAYS)
        and all(_needs_no_copy(value, rows.device) for value in settings.values())
    )


def _needs_no_copy(value: Any, device: torch.device) -> bool:
    if isinstance(value, torch.Tensor):
        return bool(value.device == device)
    if isinstance(value, tuple):
        return all(isinstance(part, torch.Tensor) and part.device == device for part in value)
    return isinstance(value, (int, float, str, torch.SymInt)) and not _packing.is_varying_real(
        value
    )


def _check_out(out: Any, result: torch.Tensor) -> None:
    """`copy_` would convert, broadcast and move in silence."""
    if not isinstance(out, torch.Tensor):
        raise TypeError(f"out has type {type(out).__name__}; pass a tensor")
    types = (torch.float32,) if result.is_floating_point() else (torch.int32, torch.int64)
    if out.dtype not in types:
        raise TypeError(f"out has type {out.dtype}; pass {' or '.join(map(str, types))}")
    if out.shape != result.shape or out.device != result.device:
        raise ValueError(
            f"out has shape {tuple(out.shape)} on {out.device}; "
            f"pass a tensor of shape {tuple(result.shape)} on {result.device}"
        )
