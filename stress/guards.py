"""A back end whose every result lies between guard bytes, which a call must leave alone."""

import dataclasses
import math
import types
from unittest import mock

import numpy as np

from backends import Backend
from tokendraw import _libraries

GUARD, PATTERN = 512, 0xA5


def of_no_library(array):
    """Results beside such an array are all made by `_libraries.allocate`."""
    on_gpu = hasattr(array, "__cuda_array_interface__")
    names = ["__cuda_array_interface__"] if on_gpu else ["__dlpack__", "__dlpack_device__"]
    shared = {name: getattr(array, name) for name in names}
    return types.SimpleNamespace(**shared, dtype=array.dtype, keeps=array)


@dataclasses.dataclass(frozen=True)
class Guarded(Backend):
    def call(self, function, rows, **settings):
        arguments = {"rows": rows, **settings}
        name = "target_logits" if function == "verify" else "rows"
        if self.device == "cpu" and arguments[name].dtype.name == "bfloat16":
            return super().call(function, **arguments)  # NumPy cannot export it
        arguments[name] = of_no_library(self.put(arguments[name]))
        blocks = []

        def allocate(_, shape, dtype, *where):
            size = math.prod(shape) * np.dtype(dtype).itemsize
            blocks.append(self.put(np.full(GUARD + size + GUARD, PATTERN, np.uint8)))
            return blocks[-1][GUARD:-GUARD].view(dtype).reshape(shape)

        with mock.patch.object(_libraries, "allocate", allocate):
            result = super().call(function, **arguments)
        assert blocks, "no result was guarded"
        for block in blocks:
            for guard in (block[:GUARD], block[-GUARD:]):
                assert (self.get(guard) == PATTERN).all(), "the call wrote outside a result"
        return result


def guarded(backend):
    return Guarded(**vars(backend))
