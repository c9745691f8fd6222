"""torch's own noise as a seed: the stream, and what a call takes from it."""

from typing import Any

from . import _convert, _locks, _twister

PICKLE_FORMAT = 1
BLOCK_THREADS = 256  # of the kernel with which torch fills a tensor


class TorchRNG:
    """A seed that gives the tokens of `torch.multinomial`, and moves on as a generator does.

    Args:
        seed: As for `torch.manual_seed`.
        device: "cpu" or "cuda": whose noise it is, wherever the call runs.
        sm_count: The multiprocessors of the GPU whose noise it is; by default, of the one in use.
        threads_per_sm: The most threads that each of them holds, with the same default.
        vocab_size: The width of the tensor that torch would draw from; by default, the number of
            columns. It must be given beside `ids` or `vocab_offset`.

    >>> rng = TorchRNG(0)
    >>> int(tokendraw.sample([0.2, 0.3, 0.5], seed=rng)), rng.offset
    (2, 3)
    """

    def __init__(
        self,
        seed: int,
        device: str = "cpu",
        sm_count: int | None = None,
        threads_per_sm: int | None = None,
        vocab_size: int | None = None,
    ) -> None:
        if not isinstance(device, str) or device not in ("cpu", "cuda"):
            error = ValueError if isinstance(device, str) else TypeError
            raise error(f"device is {device!r}; pass 'cpu' or 'cuda'")
        self._seed = _integer("seed", seed) % 2**64
        self._device = device
        self._sm_count = _size("sm_count", sm_count, 1, 2**15)
        self._threads_per_sm = _size("threads_per_sm", threads_per_sm, BLOCK_THREADS, 2**15)
        self._vocab_size = _size("vocab_size", vocab_size, 1, 2**31)
        self._lock = _locks.new()
        self._offset = 0
        self._twister: _twister.State | None = None  # at `_offset`; made when it is first needed

    @property
    def seed(self) -> int:
        return self._seed

    @property
    def device(self) -> str:
        return self._device

    @property
    def sm_count(self) -> int | None:
        return self._sm_count

    @property
    def threads_per_sm(self) -> int | None:
        return self._threads_per_sm

    @property
    def vocab_size(self) -> int | None:
        return self._vocab_size

    @property
    def offset(self) -> int:
        """How far the stream has come: elements on the CPU, Philox's offset on CUDA."""
        return self._offset

    @offset.setter
    def offset(self, value: int) -> None:
        offset = _integer("offset", value)
        if not 0 <= offset < 2**64 or (self._device == "cuda" and offset % 4):
            wanted = "a multiple of 4" if self._device == "cuda" else "a number"
            raise ValueError(f"offset is {offset}; pass {wanted} from 0 to below 2**64")
        with self._lock:
            self._offset, self._twister = offset, None

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            offset, twister = self._offset, self._twister
        words = twister and twister.words.tolist()
        return {"format": PICKLE_FORMAT, **self._arguments(), "offset": offset, "words": words}

    def __setstate__(self, state: dict[str, Any]) -> None:
        fields = dict(state)
        if (found := fields.pop("format", None)) != PICKLE_FORMAT:
            raise ValueError(
                f"this TorchRNG was pickled in format {found}, and this version reads "
                f"format {PICKLE_FORMAT}; upgrade tokendraw"
            )
        offset, words = fields.pop("offset"), fields.pop("words", None)
        TorchRNG.__init__(self, **fields)
        self.offset = offset
        if words:  # spares the replay of the stream up to the offset
            self._twister = _twister.resume(words, 2 * offset)

    def _arguments(self) -> dict[str, Any]:
        names = ("seed", "device", "sm_count", "threads_per_sm", "vocab_size")
        return {name: getattr(self, name) for name in names}

    def __repr__(self) -> str:
        shown = (f"{k}={v!r}" for k, v in self._arguments().items() if v is not None)
        return f"<TorchRNG {', '.join(shown)}, at offset {self._offset}>"


def _integer(name: str, value: Any) -> int:
    if (integer := _convert.as_integer(name, value)) is None:
        raise TypeError(f"{name} is {value!r}; pass an integer")
    return integer


def _size(name: str, value: Any, least: int, most: int) -> int | None:
    if value is None:
        return None
    if not least <= (size := _integer(name, value)) <= most:
        raise ValueError(f"{name} is {size}; pass a number from {least} to {most}, or None")
    return size
