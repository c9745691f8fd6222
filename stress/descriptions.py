"""Arrays as other libraries have them, with faults. Only a tensor may lack the memory it claims."""

import ctypes as c
import functools
import types

import numpy as np


class Tensor(c.Structure):
    _fields_ = (
        *(("data", c.c_void_p), ("device_type", c.c_int32), ("device_id", c.c_int32)),
        *(("ndim", c.c_int32), ("code", c.c_uint8), ("bits", c.c_uint8), ("lanes", c.c_uint16)),
        *(("shape", c.c_void_p), ("strides", c.c_void_p), ("byte_offset", c.c_uint64)),
    )


class Managed(c.Structure):
    _fields_ = (("tensor", Tensor), ("context", c.c_void_p), ("deleter", c.c_void_p))


class Versioned(c.Structure):
    _fields_ = (
        *(("major", c.c_uint32), ("minor", c.c_uint32), ("context", c.c_void_p)),
        *(("deleter", c.c_void_p), ("flags", c.c_uint64), ("tensor", Tensor)),
    )


new_capsule = c.PYFUNCTYPE(c.py_object, c.c_void_p, c.c_char_p, c.c_void_p)(
    ("PyCapsule_New", c.pythonapi)
)
CODES = {"i": 0, "u": 1, "f": 2, "V": 4, "c": 5, "b": 6}
FAULTS = [
    *({"device_type": kind} for kind in (0, 3, 4, 10, -1)),
    *({"ndim": ndim} for ndim in (-1, 65, 2**31 - 1)),
    *({"code": code} for code in (0, 1, 2, 3, 4, 6, 255)),
    *({"bits": bits} for bits in (0, 1, 8)),
    *({"lanes": lanes} for lanes in (0, 4)),
    {"data": None},
]


def dlpack(random, array, junk):
    array = np.array(array, order=random.choice("CF"))
    shape = np.array(array.shape, np.int64)
    strides = np.array(array.strides, np.int64) // array.itemsize
    strides[shape == 1] = random.choice([0, 1, 2**61, -(2**63)])  # which no index multiplies
    offset = random.choice([0, 0, 3, 4096])
    fields = {
        "data": array.ctypes.data - offset,
        "byte_offset": offset,
        "device_type": 1,
        "ndim": array.ndim,
        "code": CODES.get(array.dtype.kind, 3),
        "bits": 8 * array.itemsize,
        "lanes": 1,
        "shape": shape.ctypes.data,
        "strides": strides.ctypes.data,
    }
    if array.flags.c_contiguous and random.random() < 0.5:
        fields["strides"] = None
    if random.random() < 0.15:
        fields |= random.choice(FAULTS)
    elif array.ndim and random.random() < 0.15:
        shape[:] = [random.choice([size, 2**62, 2**63 - 1]) for size in shape]
        shape[random.randrange(array.ndim)] = random.choice([0, 0, -1])
    if random.random() < 0.5:
        managed, name = Managed(Tensor(**fields)), b"dltensor"
    else:
        major, flags = random.choice([1] * 9 + [0, 2]), random.randrange(4)
        managed, name = Versioned(major, 0, 0, 0, flags, Tensor(**fields)), b"dltensor_versioned"
    name = name if random.random() < 0.97 else b"used_dltensor"
    capsule = new_capsule(c.addressof(managed), name, None) if random.random() < 0.97 else junk()
    device = (1, 0) if random.random() < 0.97 else junk()
    return types.SimpleNamespace(
        __dlpack__=lambda **options: capsule,
        __dlpack_device__=lambda: device,
        owned=(array, shape, strides, managed, name),
    )


def cuda_interface(random, array, junk):
    """It points to the host, so it is refused once it has been read, if not before."""
    interface = dict(array.__array_interface__, stream=None, mask=None)
    for key in random.sample(sorted(interface), random.randrange(3)):
        if random.random() < 0.2:
            del interface[key]
        elif key == "data":
            interface[key] = random.choice([(junk(), False), (interface[key][0], junk()), junk()])
        else:
            interface[key] = random.choice([junk(), (junk(),) * array.ndim])
    interface = interface if random.random() < 0.97 else junk()
    return types.SimpleNamespace(__cuda_array_interface__=interface, owned=array)


def masked(random, array):
    """A mask hides the entries that equal one of them, or none."""
    hidden = array.size and random.random() < 0.5 and array == random.choice(array.ravel())
    whole = np.ma.array(array, mask=hidden, copy=True)
    return list(whole) if array.ndim and random.random() < 0.3 else whole


@functools.cache
def tensor_forms():
    """Functions that turn a plain tensor into another."""
    import torch

    class Subclass(torch.Tensor):
        pass

    class Wrapper(torch.Tensor):
        """It has no memory, as a DTensor has none, and its first item lies past address 0."""

        @staticmethod
        def __new__(cls, like):
            return cls._make_wrapper_subclass(cls, like.shape, like.stride(), 9, dtype=like.dtype)

        @classmethod
        def __torch_dispatch__(cls, *arguments, **keywords):
            return NotImplemented

    def shrunk(plain, share):
        whole = torch.stack([plain, plain])
        view = whole[1]
        whole.untyped_storage().resize_(int(share * whole.nbytes))
        return view

    return [
        *[lambda plain: plain] * 6,
        lambda plain: plain.as_subclass(Subclass),
        lambda plain: torch.nn.Parameter(plain, plain.is_floating_point()),
        lambda plain: plain.to("meta"),
        lambda plain: plain.to_sparse() if plain.dtype.is_signed else plain,
        torch._neg_view,
        Wrapper,
        *(functools.partial(shrunk, share=share) for share in (0, 0.5, 0.99)),
    ]


def tensor(random, array):
    """`array` itself, if torch has no such type."""
    if not array.dtype.isnative or array.dtype.char not in "?bBhilefdF":
        return array
    import torch

    return random.choice(tensor_forms())(torch.tensor(array.copy()))


def in_place(random, array, tensors):
    """The same memory, as NumPy's, as torch's or through DLPack."""
    form = random.randrange(4)
    if form == 0 and array.dtype.isnative:
        return types.SimpleNamespace(
            __dlpack__=array.__dlpack__, __dlpack_device__=array.__dlpack_device__
        )
    if form == 1 and tensors and array.dtype.isnative and array.dtype.char in "ilf":
        import torch

        return torch.from_numpy(array)
    return array
