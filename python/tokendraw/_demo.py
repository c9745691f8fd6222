"""What the command line shows when it is given no file."""

import timeit
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._device_array import DeviceArray
from ._environment import info

PROMPT = "The cat sat on the"
NEXT_WORDS = {"mat": 0.5, "sofa": 0.2, "floor": 0.15, "roof": 0.1, "keyboard": 0.04, "moon": 0.01}

VOCAB = 151_936
TOP_K, TOP_P = 50, 0.9
GPU_BATCH = 256


def example(logits: bool) -> NDArray[np.float64]:
    probs = np.array(list(NEXT_WORDS.values()))
    return np.log(probs) if logits else probs


def show(tokens: NDArray[np.int64]) -> None:
    machine = info()
    words = list(NEXT_WORDS)
    print(f"tokendraw {machine['version']}\n")
    print(f"{PROMPT} ...  ({', '.join(f'{word} {p}' for word, p in NEXT_WORDS.items())})")
    for token in tokens:
        print(f"  token {token}: {words[token]}")
    print(f"\nMicroseconds for a row of {VOCAB:,} tokens, top_k={TOP_K}, top_p={TOP_P}:")
    row = _zipf_row()
    _report("numpy.argmax", _seconds(row.argmax), "for comparison")
    for name in machine["cpu_available"]:
        _report(f"cpu {name}", _time_cpu(row, name), "in use" if name == machine["cpu"] else "")
    for device in machine["cuda"] or []:
        _show_gpu(row, device)
    if not machine["cuda"]:
        print(f"  cuda: {'no device found' if machine['cuda_built'] else 'not in this build'}")


def _report(name: str, seconds: float, note: str) -> None:
    print(f"  {name:<14}{seconds * 1e6:8.1f}  {note}".rstrip())


def _zipf_row() -> NDArray[np.float32]:
    """Peaked, as a language model's rows are."""
    ranks = np.random.default_rng(0).permutation(VOCAB) + 1.0
    return (ranks**-1.6).astype(np.float32)


def _seconds(call: Callable[[], object], number: int = 50) -> float:
    return min(timeit.repeat(call, number=number, repeat=5)) / number


def _time_cpu(row: NDArray[np.float32], name: str) -> float:
    _native._force(cpu=name)
    try:
        return _seconds(lambda: _native.sample(row, TOP_K, TOP_P))
    finally:
        _native._force()


def _show_gpu(row: NDArray[np.float32], device: dict[str, Any]) -> None:
    try:
        rows = DeviceArray._from_host(np.broadcast_to(row, (GPU_BATCH, VOCAB)), device["index"])
        seconds = _seconds(lambda: _native.sample(rows, TOP_K, TOP_P).tolist(), number=5)
    except RuntimeError as error:
        print(f"  cuda {device['index']}: {error}")
    else:
        note = f"{device['name']}, in a batch of {GPU_BATCH}"
        _report(f"cuda {device['index']}", seconds / GPU_BATCH, note)
