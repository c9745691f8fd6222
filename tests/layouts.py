"""The ways in which the same numbers can lie in memory."""

import ml_dtypes
import numpy as np

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
FLOATS = [np.dtype(np.float32), np.dtype(np.float16), BFLOAT16, np.dtype(np.float64)]
INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]

ALIGNMENT = 64
LAYOUTS = [
    "packed",
    "padded-rows",  # logits[:, :vocab]
    "odd-rows",  # each row at another alignment
    "shifted",  # one item past an aligned address
    "unaligned",  # one byte past it
    "packed-records",  # a field of a structured array: no stride is a multiple of the item size
    "every-other",
    "transposed",
    "rows-reversed",
    "all-reversed",
]


def extent(shape, strides, itemsize):
    """The offsets, from the first item, of an array's lowest byte and of the one past its last."""
    if 0 in shape:
        return 0, 0
    reaches = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    return sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0) + itemsize


def strides_of(layout, shape, itemsize):
    stride = {"every-other": 2 * itemsize, "packed-records": itemsize + 1}.get(layout, itemsize)
    gap = {"padded-rows": ALIGNMENT, "odd-rows": 3 * itemsize}.get(layout, 0)
    strides = []
    for size in shape if layout == "transposed" else reversed(shape):
        strides.append(stride)
        stride = stride * size + gap
    if layout != "transposed":
        strides.reverse()
    flipped = {"rows-reversed": len(shape) - 1, "all-reversed": len(shape)}.get(layout, 0)
    return [-stride if axis < flipped else stride for axis, stride in enumerate(strides)]


def lay_out(array, layout):
    """A copy of `array` whose gaps hold bytes of 0xFF, so that a stray read meets NaN or -1."""
    strides = strides_of(layout, array.shape, array.itemsize)
    low, high = extent(array.shape, strides, array.itemsize)
    memory = np.full(high - low + 2 * ALIGNMENT, 0xFF, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    start += {"shifted": array.itemsize, "unaligned": 1}.get(layout, 0)
    copy = np.ndarray(array.shape, array.dtype, memory, start - low, strides)
    copy[...] = array
    return copy
