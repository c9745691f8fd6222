"""The few array operations that NumPy and torch spell differently."""

from functools import cache
from typing import Any

import numpy as np

Array = Any  # a NumPy array on the CPU, a torch tensor on the GPU
Shape = tuple[int, ...]


class NumpyArrays:
    xp: Any = np

    def normal(self, shape: Shape, seed: int) -> Array:
        return np.random.default_rng(seed).standard_normal(shape, dtype=np.float32)

    def integers(self, low: int, high: int, shape: Shape, seed: int) -> Array:
        return np.random.default_rng(seed).integers(low, high, shape)

    def cast(self, array: Array, dtype: str) -> Array:
        return array.astype(dtype, copy=False)

    def sort(self, array: Array) -> Array:
        return np.sort(array)

    def softmax(self, logits: Array) -> Array:
        weights = np.exp(logits - logits.max(-1, keepdims=True))
        return weights / weights.sum(-1, keepdims=True)

    def put(self, array: Array) -> Array:
        return array

    def get(self, array: Array) -> Array:
        return np.asarray(array)


class TorchArrays:
    def __init__(self, device: str) -> None:
        import torch

        self.xp: Any = torch
        self.device = device
        self.generator = torch.Generator(device)

    def normal(self, shape: Shape, seed: int) -> Array:
        return self.xp.randn(shape, generator=self.generator.manual_seed(seed), device=self.device)

    def integers(self, low: int, high: int, shape: Shape, seed: int) -> Array:
        generator = self.generator.manual_seed(seed)
        return self.xp.randint(low, high, shape, generator=generator, device=self.device)

    def cast(self, array: Array, dtype: str) -> Array:
        return array.to(getattr(self.xp, dtype))

    def sort(self, array: Array) -> Array:
        return array.sort().values

    def softmax(self, logits: Array) -> Array:
        return logits.softmax(-1)

    def put(self, array: Array) -> Array:
        return self.xp.from_numpy(array).to(self.device)

    def get(self, array: Array) -> Array:
        array = self.xp.as_tensor(array)
        return (array.float() if array.is_floating_point() else array).cpu().numpy()


Arrays = NumpyArrays | TorchArrays


@cache
def arrays_on(device: str) -> Arrays:
    """One for each device, so that all sections share the rows made there."""
    return NumpyArrays() if device == "cpu" else TorchArrays(device)
