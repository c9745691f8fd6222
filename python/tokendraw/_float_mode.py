"""Keeps the caller's flushing, rounding mode and traps out of arithmetic that is done in Python."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from . import _native

P = ParamSpec("P")
T = TypeVar("T")


def in_default_mode(function: Callable[P, T]) -> Callable[P, T]:
    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        return _native._call_in_default_mode(function, args, kwargs)

    return wrapper
