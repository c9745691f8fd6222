"""Moves arrays between NumPy and the GPU byte for byte, with CuPy and without running a kernel."""

import cupy
import numpy as np

from layouts import ALIGNMENT, extent

runtime = cupy.cuda.runtime


def upload(array):
    """A device array with the dtype, strides and alignment of `array`, gaps included."""
    low, high = extent(array.shape, array.strides, array.itemsize)
    start = array.ctypes.data + low
    skew = start % ALIGNMENT
    memory = cupy.cuda.alloc(max(skew + high - low, 1))
    if array.size:
        runtime.memcpy(memory.ptr + skew, start, high - low, runtime.memcpyHostToDevice)
    return cupy.ndarray(array.shape, array.dtype, memory + (skew - low), array.strides)


def download(result, dtype=None):
    """Waits for the device, and copies anything that has `__cuda_array_interface__`."""
    runtime.deviceSynchronize()
    interface = result.__cuda_array_interface__
    shape, dtype = (
        tuple(interface["shape"]),
        np.dtype(interface["typestr"] if dtype is None else dtype),
    )
    strides = interface.get("strides") or np.empty(shape, dtype).strides
    low, high = extent(shape, strides, dtype.itemsize)
    if low == high:
        return np.empty(shape, dtype)
    memory = np.empty(high - low, np.uint8)
    start = interface["data"][0] + low
    runtime.memcpy(memory.ctypes.data, start, high - low, runtime.memcpyDeviceToHost)
    return np.ndarray(shape, dtype, memory, -low, strides)


def unpooled():
    """A context in which each array is its own allocation, so that memcheck knows its bounds."""
    return cupy.cuda.using_allocator(
        lambda size: cupy.cuda.MemoryPointer(cupy.cuda.Memory(size), 0)
    )
