"""Any keywords as the fixed arguments of an op, so that the ops need no list of them.

Tensors and numbers travel in lists, where the compiler can treat them as inputs. A text, the
layout, says where each belongs: a Python literal in which every value is a tuple (kind, *parts).
"""

import ast
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch._subclasses import FakeTensor

SCHEMA = "str layout, Tensor[] tensors, SymInt[] integers, float[] reals"
CONTAINERS = {"list": list, "tuple": tuple, "dict": dict}

Adopt = Callable[[str, Any], torch.Tensor]  # makes a tensor of an array in the named setting


def _shared(name: str, array: Any) -> torch.Tensor:
    return torch.as_tensor(array).detach()


def pack(
    settings: dict[str, Any], adopt: Adopt = _shared
) -> tuple[str, list[Any], list[Any], list[Any]]:
    leaves: dict[str, list[Any]] = {"tensor": [], "integer": [], "real": []}
    entries = [
        f"'{name}': {_describe(name, item, leaves, adopt)}" for name, item in settings.items()
    ]
    return "{" + ", ".join(entries) + "}", leaves["tensor"], leaves["integer"], leaves["real"]


def _describe(name: str, value: Any, leaves: dict[str, list[Any]], adopt: Adopt) -> str:
    if value is None or isinstance(value, (bool, str)):
        return f"('constant', {value!r})"
    if isinstance(value, (int, torch.SymInt)):
        if -(2**63) <= value < 2**63:
            return _leaf("integer", value, leaves)
        return f"('constant', {value})"
    if is_varying_real(value):
        # An op's floats are constants, but the compiler follows a product with a tensor.
        leaves["tensor"].append(torch.ones((), dtype=torch.float64, device="cpu") * value)
        return "('varying',)"
    if isinstance(value, float):
        return _leaf("real", value, leaves)
    # As a tensor, a masked array would lose its mask.
    is_array = isinstance(value, (torch.Tensor, np.ndarray, np.generic))
    if is_array and not isinstance(value, np.ma.MaskedArray):
        return _leaf("tensor", adopt(name, value), leaves)
    parts: list[Any]
    if isinstance(value, Mapping):
        kind, parts = "dict", list(value.items())
    elif isinstance(value, (list, tuple, range)):
        kind, parts = "tuple" if isinstance(value, tuple) else "list", list(value)
    else:
        raise TypeError(
            f"{name} holds a {type(value).__name__}, which an op cannot take; "
            "pass tensors or numbers, or call the plain function"
        )
    return (
        f"('{kind}', " + ", ".join([_describe(name, part, leaves, adopt) for part in parts]) + ")"
    )


def is_varying_real(value: Any) -> bool:
    """Whether the compiler has made this float an input of its graph."""
    return (
        isinstance(value, (float, torch.SymFloat))
        and torch.compiler.is_compiling()
        and not torch.fx.experimental.symbolic_shapes.has_static_value(value)
    )


def _leaf(kind: str, value: Any, leaves: dict[str, list[Any]]) -> str:
    leaves[kind].append(value)
    return f"('{kind}',)"


def unpack(
    layout: str, tensors: list[Any], integers: list[Any], reals: list[Any]
) -> dict[str, Any]:
    leaves = {"tensor": iter(tensors), "integer": iter(integers), "real": iter(reals)}
    return {name: _build(node, leaves) for name, node in _parse(layout).items()}


_parse = functools.lru_cache(maxsize=256)(ast.literal_eval)


def _build(node: tuple[Any, ...], leaves: dict[str, Iterator[Any]]) -> Any:
    kind, *parts = node
    if kind in leaves:
        return next(leaves[kind])
    if kind == "varying":
        holder = next(leaves["tensor"])
        return holder if isinstance(holder, FakeTensor) else holder.item()
    if kind == "constant":
        return parts[0]
    return CONTAINERS[kind]([_build(part, leaves) for part in parts])
