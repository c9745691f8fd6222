"""FlashInfer's generator, seed and offset as tokendraw's seed, step and lane.

An offset has 64 bits and a step 32, so the offset goes into the seed, and the step is 0.
"""

import sys
from numbers import Integral
from typing import Any

from .. import _locks
from .._torch_seed import default_generator
from . import _arrays

# Odd, so that one seed's offsets all differ; large, so that nearby seeds and offsets never meet.
OFFSET_STRIDE = 0x61C8864680B583EB

_generator_lock = _locks.new()


def keywords(
    library: _arrays.Arrays, batch: int, increment: int, generator: Any, seed: Any, offset: Any
) -> dict[str, Any]:
    """`increment` is how far FlashInfer moves a CUDA generator's offset for this call."""
    if seed is None or offset is None:  # FlashInfer ignores one without the other
        return {"seed": _from_generator(library, increment, generator), "step": 0}
    if isinstance(seed, Integral) and isinstance(offset, Integral):
        return {"seed": int(seed) + int(offset) * OFFSET_STRIDE, "step": 0}
    seeds = _words("seed", seed, batch) + _words("offset", offset, batch) * OFFSET_STRIDE
    # As in FlashInfer, rows with equal seeds still differ by their place in the batch.
    return {"seed": seeds, "step": 0, "lane": library.arange(batch) if len(seeds) > 1 else None}


def _words(name: str, value: Any, batch: int) -> Any:
    array, library = _arrays.read(name, value)
    if tuple(array.shape) not in ((1,), (batch,)):
        raise ValueError(
            f"{name} has shape {tuple(array.shape)} and type {_arrays.type_name(array)}; pass seed "
            f"and offset both as integers, or both as arrays of shape (1,) or ({batch},)"
        )
    if _arrays.type_name(array) not in ("int64", "uint64"):
        raise ValueError(f"{name} has type {_arrays.type_name(array)}; pass int64 or uint64")
    return array.view(library.module.int64)


def _from_generator(library: _arrays.Arrays, increment: int, generator: Any) -> Any:
    torch: Any = sys.modules.get("torch")
    if generator is None:
        if not isinstance(library, _arrays.TorchArrays):
            return None
        generator = default_generator(library.like)
    elif not isinstance(generator, getattr(torch, "Generator", ())):
        raise TypeError(f"generator is {generator!r}; pass a torch.Generator, or seed and offset")
    if generator.device.type != "cuda" or torch.cuda.is_current_stream_capturing():
        return torch.randint(2**63 - 1, (), generator=generator, device=generator.device)
    with _generator_lock:
        offset = generator.get_offset()
        generator.set_offset(offset + -(-increment // 4) * 4)
    return generator.initial_seed() + offset * OFFSET_STRIDE
