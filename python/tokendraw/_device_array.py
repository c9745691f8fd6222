"""The result of a call on a device array of no known library."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native

DEFAULT_STREAM = 1
NO_STREAM = -1
DLPACK_CUDA = 2


class DeviceArray:
    """An array in GPU memory of its own, which other libraries can take without a copy.

    Its values are ready in the order of the stream that made it, and of CUDA's default stream.
    """

    def __init__(
        self, shape: tuple[int, ...], dtype: str, device: int, stream: int = DEFAULT_STREAM
    ) -> None:
        self.shape = shape
        self.dtype = np.dtype(dtype)
        self._device = device
        self._bytes = math.prod(shape) * self.dtype.itemsize
        self._block, self._address = _native._allocate(self._bytes, device, stream)

    @classmethod
    def _from_host(cls, values: NDArray[Any], device: int) -> "DeviceArray":
        values = values.copy(order="C")
        array = cls(values.shape, values.dtype.name, device)
        _native._copy(device, array._address, values.ctypes.data, array._bytes)
        return array

    def _follow(self, stream: int) -> None:
        """Orders the array's readers, and its release, after what `stream` has been given."""
        if stream != DEFAULT_STREAM:
            _native._order(self._device, stream, DEFAULT_STREAM)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return {
            "version": 3,
            "shape": self.shape,
            "strides": None,
            "typestr": self.dtype.str,
            "data": (self._address if self._bytes else 0, False),
            "stream": DEFAULT_STREAM,
        }

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_CUDA, self._device

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("this array is only exported in place; copy it after importing it")
        if stream not in (None, NO_STREAM, DEFAULT_STREAM):
            _native._order(self._device, DEFAULT_STREAM, stream)
        versioned = max_version is not None and max_version[0] >= 1
        return _native._export(self._block, self.dtype.name, self.shape, versioned)

    def tolist(self) -> Any:
        """Wait for the values, and give them as nested lists, or with no axis as a number."""
        values = np.empty(self.shape, self.dtype)
        _native._copy(self._device, values.ctypes.data, self._address, self._bytes)
        return values.tolist()

    def __index__(self) -> int:
        if self.shape or self.dtype.kind != "i":
            raise TypeError(f"{self!r} is not one token; call tolist()")
        return int(self.tolist())

    def __repr__(self) -> str:
        return f"<tokendraw array of shape {self.shape}, {self.dtype}, on GPU {self._device}>"
