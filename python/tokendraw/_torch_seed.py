"""Takes a call's noise from a TorchRNG or a torch.Generator, and moves it on as torch would."""

import functools
import sys
from typing import Any

import numpy as np

from . import _locks, _native, _twister
from ._results import warn
from ._torch_rng import BLOCK_THREADS, TorchRNG

HOST = -1
GENERATOR_LOCK = _locks.new()
MOST_CUDA_ELEMENTS = (
    2**29
)  # torch fills more in pieces, each with a launch and an offset of its own

# The start of what a CPU generator's get_state() gives.
CPU_STATE = np.dtype(
    [
        ("seed", np.uint64),
        ("left", np.int32),
        ("seeded", np.int32),
        ("next", np.uint64),
        ("words", np.uint64, _twister.WORDS),
    ]
)

# For csrc/python/torch_seed.c: vocab_size, seed, offset, threads, the twister's words, and what
# `restore` needs, which is None if nothing was taken.
Taken = tuple[int, int, int, int, Any, Any]


def is_torch_seed(seed: object) -> bool:
    if isinstance(seed, TorchRNG):
        return True
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(seed, torch.Generator)


def default_generator(tensor: Any) -> Any:
    """The generator that torch itself draws from on the tensor's device."""
    torch = sys.modules["torch"]
    if tensor.is_cuda:
        return torch.cuda.default_generators[tensor.device.index]
    return torch.default_generator


def take(
    seed: Any, rows: int, columns: int, end: int, partial: bool, device: int, probs: Any
) -> Taken:
    """`end` is past the last token that a column names; `partial` if they may not name all.

    `probs` is the input if it is a tensor of probabilities, and so one that torch could draw from.
    """
    own = isinstance(seed, TorchRNG)
    vocab = seed._vocab_size if own else None
    if vocab is None and partial:
        raise ValueError(
            "seed is torch's noise, whose vocab_size is unknown beside ids or vocab_offset; "
            "pass TorchRNG(..., vocab_size=...)"
        )
    vocab = vocab or columns
    if end > vocab:
        raise ValueError(
            f"seed has vocab_size {vocab}, but the columns reach token {end - 1}; "
            "pass the width of the whole vocabulary"
        )
    if rows == 0:
        return vocab, 0, 0, 0, None, None
    on_cuda = (seed._device if own else seed.device.type) == "cuda"
    as_passed = probs is not None and not partial and vocab == columns
    by_columns = as_passed and _is_filled_by_columns(probs)
    if on_cuda:
        _check_cuda_noise(rows * vocab, by_columns)
    if as_passed:
        _warn_of_type(probs, on_cuda)
    with seed._lock if own else GENERATOR_LOCK:
        taken = _take_own(seed, rows, vocab, device) if own else _take_torch(seed, rows, vocab)
    if not by_columns:
        return taken
    words = taken[4].reshape(vocab, rows, 2).swapaxes(0, 1).flatten()
    return vocab, 0, 0, 0, words, taken[5]


def _is_filled_by_columns(probs: Any) -> bool:
    """torch lays its noise out as `probs` is laid out, and fills it in the order of memory."""
    if probs.ndim != 2 or min(probs.shape) == 1:
        return False
    (rows, columns), (down, across) = probs.shape, probs.stride()
    return bool(down and (down, rows) < (across, columns))


def _check_cuda_noise(elements: int, by_columns: bool) -> None:
    if elements > MOST_CUDA_ELEMENTS:
        raise ValueError(
            f"seed is torch's CUDA noise for {elements} elements, and beyond 2**29 torch makes it "
            "in pieces, which tokendraw does not; pass fewer rows, or an integer seed"
        )
    if by_columns:
        raise ValueError(
            "seed is torch's CUDA noise, and probs is transposed, for which torch orders that "
            "noise by columns; pass probs.contiguous(), to torch.multinomial too"
        )


def _warn_of_type(probs: Any, on_cuda: bool) -> None:
    size = probs.element_size()
    if probs.is_floating_point() and (size == 2 or (size == 8 and on_cuda)):
        warn(
            f"probs has type {probs.dtype}, for which torch.multinomial has other noise. The "
            "tokens are those that it gives for probs.float(); pass that to say so."
        )


def restore(seed: Any, move: tuple[Any, Any]) -> None:
    """Undoes `take`, for a call that raised, unless another thread has taken noise since."""
    before, after = move
    with seed._lock if isinstance(seed, TorchRNG) else GENERATOR_LOCK:
        if isinstance(seed, TorchRNG):
            if seed._offset == after:
                seed._offset, seed._twister = before
        elif isinstance(before, int):
            if seed.get_offset() == after:
                seed.set_offset(before)
        elif seed.get_state().equal(after):
            seed.set_state(before)


def _take_own(rng: TorchRNG, rows: int, vocab: int, device: int) -> Taken:
    before = offset, state = rng._offset, rng._twister
    if rng._device == "cpu":
        words, rng._twister = _twister.take(
            state or _twister.seeded(rng._seed, 2 * offset), 2 * rows * vocab
        )
        rng._offset += rows * vocab
        return vocab, 0, 0, 0, words, (before, rng._offset)
    most = _most_threads(device, rng._sm_count, rng._threads_per_sm)
    threads, rng._offset = _launch(rows * vocab, most, offset)
    return vocab, rng._seed, offset, threads, None, (before, rng._offset)


def _take_torch(generator: Any, rows: int, vocab: int) -> Taken:
    device = generator.device
    if device.type == "cuda":
        offset = generator.get_offset()
        index = sys.modules["torch"].cuda.current_device() if device.index is None else device.index
        threads, after = _launch(rows * vocab, _most_threads(index, None, None), offset)
        generator.set_offset(after)
        return vocab, generator.initial_seed(), offset, threads, None, (offset, after)
    if device.type != "cpu":
        raise ValueError(f"seed is a generator on {device}; pass one on the CPU or a CUDA device")
    _check_cpu_noise(sys.modules["torch"])
    before = generator.get_state()
    changed = before.clone()
    fields = changed.numpy()[: CPU_STATE.itemsize].view(CPU_STATE)[0]
    state = _twister.State(fields["words"], _twister.WORDS + 1 - int(fields["left"]))
    words, state = _twister.take(state, 2 * rows * vocab)
    fields["words"], fields["next"] = state
    fields["left"] = _twister.WORDS + 1 - state.used
    generator.set_state(changed)
    return vocab, 0, 0, 0, words, (before, generator.get_state())


def _check_cpu_noise(torch: Any) -> None:
    release = tuple(map(int, torch.__version__.split(".")[:2]))
    if release < (2, 7) and torch.backends.mkl.is_available():
        raise ValueError(
            f"seed is a CPU generator of torch {torch.__version__}, which takes its noise from "
            "MKL, so the tokens would not be torch's; use torch 2.7 or later, or an integer seed"
        )


def _launch(elements: int, most_threads: int, offset: int) -> tuple[int, int]:
    """The threads with which torch fills a tensor on a GPU, and the offset that it leaves."""
    threads = min(-(-elements // BLOCK_THREADS) * BLOCK_THREADS, most_threads)
    return threads, (offset + 4 * -(-elements // (4 * threads))) % 2**64


@functools.cache
def _most_threads(device: int, sm_count: int | None, threads_per_sm: int | None) -> int:
    """Beside host input, the GPU in use is the first."""
    if sm_count is None or threads_per_sm is None:
        devices = _native._devices()
        if not devices:
            raise ValueError(
                "seed is torch's CUDA noise, and there is no GPU whose shape it could take; "
                "pass TorchRNG(..., sm_count=..., threads_per_sm=...)"
            )
        facts = devices[0 if device == HOST else device]
        sm_count = sm_count or facts["sm_count"]
        threads_per_sm = threads_per_sm or facts["threads_per_sm"]
    return sm_count * (threads_per_sm // BLOCK_THREADS) * BLOCK_THREADS
