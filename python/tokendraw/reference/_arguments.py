"""Checks the arguments of a call, and deals them out to its rows."""

import math
import secrets
from collections.abc import Callable, Collection, Mapping
from dataclasses import fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._gate import admit
from ._filters import FILTERS, FILTERS_THAT_KEEP_TIES
from ._rules import MAX_DISTINCT, MAX_ITEMS, MAX_TOKENS, Edits, Filters, Integers, Row, Singles
from ._torch_noise import Stream, TorchNoise

Array = NDArray[Any]
Shape = tuple[int, ...]

MAX_STEP = 2**32 - 1
INT64_MAX = 2**63 - 1
MAY_BE_ONE_ID = ("banned", "exempt", "stop_tokens")


# One value


def number(name: str, value: object) -> int | float:
    if isinstance(value, (np.generic, np.ndarray)) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, (int, float)):
        raise TypeError(f"{name} is {value!r}; pass a number")
    if isinstance(value, float) and math.isnan(value):
        raise ValueError(f"{name} is nan; pass a number")
    return value


def real(name: str, value: object) -> float:
    return float(np.float32(number(name, value)))


def finite(name: str, value: object) -> float:
    if math.isinf(rounded := real(name, value)):
        raise ValueError(f"{name} is {value}; pass a number that is finite in float32")
    return rounded


def positive(name: str, value: object) -> float:
    if (rounded := finite(name, value)) <= 0:
        raise ValueError(f"{name} is {value}; pass a number above 0")
    return rounded


def whole(name: str, value: object, low: float = -math.inf, high: float = math.inf) -> int:
    value = number(name, value)
    if isinstance(value, float) and not value.is_integer():
        raise ValueError(f"{name} is {value}; pass a whole number")
    if not low <= value <= high:
        raise ValueError(f"{name} is {value}; pass a whole number from {low} to {high}")
    return max(-INT64_MAX, min(int(value), INT64_MAX))


def within(low: float, high: float = math.inf) -> Callable[[str, object], int]:
    return lambda name, value: whole(name, value, low, high)


def seed_bits(name: str, value: object) -> int:
    if isinstance(value, (float, np.floating)) or isinstance(bits := number(name, value), float):
        raise TypeError(f"{name} is {value!r}; pass an integer")
    return bits % 2**64


def settled(seed: Any) -> Any:
    """The seed, with what None or a NumPy generator stands for drawn."""
    if hasattr(seed, "initial_seed"):
        raise TypeError(f"seed is {seed!r}; the reference takes torch's noise as a TorchRNG")
    if isinstance(seed, np.random.Generator):
        return seed.integers(2**64, dtype=np.uint64)
    if isinstance(seed, np.ndarray) and seed.dtype == object:
        seed = seed.tolist()
    if isinstance(seed, (list, tuple)):
        return [settled(each) if each is None or np.ndim(each) else each for each in seed]
    return secrets.randbits(64) if seed is None else seed


def flag(name: str, value: object) -> bool:
    if isinstance(value, (np.generic, np.ndarray)) and value.ndim == 0:
        value = value.item()
    if not isinstance(value, bool):
        raise TypeError(f"{name} is {value!r}; pass bools")
    return value


def choice(name: str, value: object, choices: Collection[str]) -> str:
    if isinstance(value, str) and value in choices:
        return value
    error = ValueError if isinstance(value, str) else TypeError
    raise error(f"{name} is {value!r}; pass one of {', '.join(map(repr, choices))}")


# The settings that do not take every number of their type.
LIMITED: dict[str, Callable[[str, object], float]] = {
    **dict.fromkeys(("temperature", "frequency_penalty", "presence_penalty"), finite),
    **dict.fromkeys(("repetition_penalty", "dry_base"), positive),
    "dry_multiplier": finite,
    "min_keep": within(1),
}
# The settings that are a scalar or one value for each row: what None means, and how to read one.
SETTINGS: dict[str, tuple[Any, Callable[[str, object], float]]] = {
    field.name: (field.default, LIMITED.get(field.name, whole if field.type is int else real))
    for field in (*fields(Edits), *fields(Filters))
} | {"step": (0, within(0, MAX_STEP))}


# Arrays


def plain(name: str, value: Any) -> Any:
    """An argument with nothing hidden behind its values, and no row of an edit left as None."""
    if name == "bias" and isinstance(value, tuple) and len(value) == 2:
        return admit("bias ids", value[0]), admit("bias values", value[1])
    value = admit(name, value)
    if name == "mask" or (name == "bias" and isinstance(value, list)):
        return without_none(value, True if name == "mask" else 0.0)
    return value


def without_none(rows: Any, neutral: float) -> Any:
    if not isinstance(rows, (list, tuple)):
        return rows
    rows = [without_none(row, neutral) for row in rows]
    other: Any = next((row for row in rows if row is not None), [True] if neutral else {})
    if np.isscalar(other) or all(row is not None for row in rows):
        return rows
    blank: Any = {} if isinstance(other, Mapping) else np.full(np.shape(other), neutral)
    return [blank if row is None else row for row in rows]


def all_words(given: Mapping[str, Any], columns: int) -> Any:
    """The bitmask, in which a row that is None allows the token of every column."""
    rows: Any = given.get("bitmask")
    if not isinstance(rows, (list, tuple)) or all(row is not None for row in rows):
        return rows
    if given.get("ids") is not None:
        raise ValueError("bitmask holds None beside ids; pass words of -1 for a row without bans")
    end = whole("vocab_offset", given.get("vocab_offset") or 0, 0, MAX_TOKENS - columns) + columns
    other = next((np.asarray(row) for row in rows if row is not None), np.zeros(0, np.int32))
    widths = [(0, 0)] * (other.ndim - 1) + [(0, max(0, math.ceil(end / 32) - other.shape[-1]))]
    allowing = ~np.zeros_like(np.pad(other, widths))
    return [allowing if row is None else np.pad(row, widths) for row in rows]


def singles(name: str, value: object) -> Singles:
    array = np.asarray(value)
    if array.dtype.kind not in "biuf" and array.dtype.name != "bfloat16":
        raise TypeError(f"{name} has type {array.dtype}; pass real numbers")
    return array.astype(np.float32)


def bias_values(value: object) -> Singles:
    if np.asarray(value).dtype == np.bool_:
        raise TypeError("bias has type bool; pass numbers (bools go in mask)")
    return singles("bias", value)


def integers(name: str, value: object) -> Integers:
    array = np.asarray(value)
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(f"{name} has type {array.dtype}; pass integers")
    if array.dtype == np.uint64:
        array = np.minimum(array, np.uint64(INT64_MAX))
    return array.astype(np.int64)


def within_int64(ids: Any) -> Any:
    """A Python integer that is no token id stays none, whatever its size."""
    if isinstance(ids, (list, tuple)):
        return list(map(within_int64, ids))
    return max(-1, min(ids, INT64_MAX)) if type(ids) is int else ids


def padded(name: str, value: Any) -> Integers:
    """Token ids from an array, or from nested lists whose short rows get -1 at the end."""
    first = value[0] if isinstance(value, (list, tuple)) and value else 0
    if first is not None and not hasattr(first, "__len__"):
        return integers(name, within_int64(value))
    parts = [padded(name, [] if part is None else part) for part in value]
    if len({(part.shape[:-1], part.ndim) for part in parts}) > 1:
        raise ValueError(f"{name} is unevenly nested; only its rows may differ in length")
    if parts[0].ndim == 0:
        return np.stack(parts)
    rows = np.full((len(parts), *parts[0].shape[:-1], max(p.shape[-1] for p in parts)), -1)
    for row, part in zip(rows, parts, strict=True):
        row[..., : part.shape[-1]] = part
    return rows


def depth(value: Any) -> int:
    """How many levels the deepest of nested lists has. None stands for an empty list."""
    if isinstance(value, (list, tuple)):
        return 1 + max(map(depth, value), default=0)
    return 1 if value is None else int(np.ndim(value))


def padded_sequences(name: str, value: Any, levels: int) -> Integers:
    """Lists of sequences in so many levels, of which the last two are filled up with -1."""
    if not isinstance(value, (list, tuple)) and value is not None:
        array = integers(name, value)
    elif not value:
        array = np.empty((0,) * levels, np.int64)
    elif levels == 2:
        array = padded(name, value)
    else:
        parts = [padded_sequences(name, part, levels - 1) for part in value]
        if len({part.shape[:-2] for part in parts if len(part)}) > 1:
            raise ValueError(f"{name} is unevenly nested; pass a list of sequences for each row")
        array = np.full((len(parts), *np.max([part.shape for part in parts], axis=0)), -1)
        for row, part in zip(array, parts, strict=True):
            row[tuple(map(slice, part.shape))] = part
    if array.ndim != levels:
        raise ValueError(f"{name} is unevenly nested; pass a list of sequences for each row")
    return array


def bias_id(key: Any) -> Any:
    try:
        return int(key) if isinstance(key, str) else key
    except ValueError:
        raise TypeError(f"bias holds {key!r}; pass integers") from None


def broadcast(name: str, array: Array, shape: Shape) -> Array:
    if len(shape) == 1 and array.shape[:-1] == (1,):  # a lone row's, as a batch of one
        array = array[0]
    try:
        return np.broadcast_to(array, shape)
    except ValueError:
        raise ValueError(f"{name} has shape {array.shape}; it must broadcast to {shape}") from None


def align(name: str, array: Array, batch: Shape) -> Array:
    """A setting with every leading axis, at its size or at 1."""
    if array.ndim == 0:
        return array.reshape((1,) * len(batch))
    aligned = array[..., 0] if array.shape[len(batch) :] == (1,) else array
    if aligned.ndim != len(batch) or any(
        size not in (1, full) for size, full in zip(aligned.shape, batch, strict=True)
    ):
        raise ValueError(
            f"{name} has shape {array.shape}; pass a scalar, or an array with every leading axis "
            f"of the input, {batch}, at its size or at 1"
        )
    return aligned


def setting(
    name: str, value: object, read: Callable[[str, object], float], batch: Shape, default: Any
) -> Array:
    """A setting as aligned Python numbers, which unlike any dtype hold every seed and every k.

    `default` takes the place of None, be that the whole setting or a row's.
    """
    array = np.asarray(value, dtype=object if isinstance(value, (list, tuple)) else None)
    numbers = np.array([default if x is None else read(name, x) for x in array.flat], dtype=object)
    return align(name, numbers.reshape(array.shape), batch)


def lists(name: str, array: Array, batch: Shape) -> Array:
    """An operand of shape (..., length), or (length,) for all rows, with a list for each row."""
    if array.ndim not in (1, len(batch) + 1) and (batch or array.shape[:-1] != (1,)):
        raise ValueError(
            f"{name} has shape {array.shape}; pass one axis for all rows, or the leading axes of "
            f"the input, {batch}, and one more"
        )
    return broadcast(name, array, (*batch, array.shape[-1]))


# The call


class Call:
    """The checked arguments of one call. A keyword that its function lacks counts as None."""

    def __init__(self, name: str, arguments: Mapping[str, Any]) -> None:
        self.name = name
        self.values = singles(name, plain(name, arguments[name]))
        if self.values.ndim == 0 or self.values.shape[-1] == 0:
            raise ValueError(f"{name} has shape {self.values.shape}; pass at least one column")
        self.batch: Shape = self.values.shape[:-1]

        given = {
            key: plain(key, x) for key, x in arguments.items() if x is not None and key != name
        }
        self.check = bool(given.get("check", True))
        self.order = choice("order", given.get("order", "k-then-p"), FILTERS)
        self.ties = choice("ties", given.get("ties", "lowest-id"), FILTERS_THAT_KEEP_TIES)
        self.settings = {
            key: setting(key, given.get(key), read, self.batch, read(key, default))
            for key, (default, read) in SETTINGS.items()
        }
        skip = setting("skip", given.get("skip"), flag, self.batch, False)
        self.skip = np.broadcast_to(skip.astype(np.bool_), self.batch)
        self._read_columns(given)
        self._read_sequences(given)
        self._read_history(given)
        self._read_lists(given)
        self._read_bias(given)
        self._read_masks(given)
        self._read_results(given)
        self._read_advance(given)
        self._read_seed(given)
        for key, each in self.settings.items():
            self.settings[key] = np.broadcast_to(each, self.batch)

    def row(self, index: Shape) -> Row:
        used = slice(self.count[index])
        return Row(
            values=self.values[index][used],
            ids=self.ids[index][used],
            logits=self.name != "probs",
            dense_bias=None if self.dense_bias is None else self.dense_bias[index][used],
            sparse_bias=self.sparse_bias.item(*index) or [],
            banned_sequences=self.banned_sequences[index],
            mask=None if self.mask is None else self.mask[index][used],
            bitmask=None if self.bitmask is None else self.bitmask[index],
            order=self.order,
            ties=self.ties,
            **{key: each[index] for key, each in self.lists.items()},
            **{key: each.item(*index) for key, each in self.settings.items()},
        )

    def _read_columns(self, given: Mapping[str, Any]) -> None:
        shape, columns = self.values.shape, self.values.shape[-1]
        count = setting("count", given.get("count"), within(0, columns), self.batch, columns)
        self.count = np.broadcast_to(count.astype(np.int64), self.batch)
        offset = whole("vocab_offset", given.get("vocab_offset", 0), 0, MAX_TOKENS - columns)
        if "ids" not in given:
            self.ids = np.broadcast_to(offset + np.arange(columns, dtype=np.int64), shape)
            return
        if offset:
            raise ValueError(f"vocab_offset is {offset} beside ids; add it to ids instead")
        self.ids = integers("ids", given["ids"])
        if self.ids.shape != shape:
            raise ValueError(f"ids has shape {self.ids.shape}; pass the input's shape, {shape}")
        self._check_ids(MAX_TOKENS)

    def _check_ids(self, limit: int) -> None:
        count = np.where(self.skip, 0, self.count)
        used = self.ids[np.arange(self.ids.shape[-1]) < count[..., None]]
        if len(wrong := used[(used < 0) | (used >= limit)]):
            raise ValueError(f"ids holds {wrong[0]}; pass ids in [0, {limit}), or a smaller count")

    def _read_history(self, given: Mapping[str, Any]) -> None:
        keys = ("repetition_penalty", "frequency_penalty", "presence_penalty", "dry_multiplier")
        on = {key: self.settings[key] != SETTINGS[key][0] for key in keys}
        on |= {key: self.settings[key] > 0 for key in ("no_repeat_ngram_size", "min_tokens")}
        on["banned_sequences"] = np.array(self.banned_sequences.size > 0)
        for key, rows in on.items():
            if "history" not in given and np.any(rows):
                raise ValueError(f"{key} is {given[key]} with no history; pass [] for none yet")
        if "prompt_length" not in given and np.any(on["min_tokens"]):
            raise ValueError(
                f"min_tokens is {given['min_tokens']} with no prompt_length; pass 0 if the history "
                "has no prompt"
            )

    def _read_lists(self, given: Mapping[str, Any]) -> None:
        self.lists: dict[str, Integers] = {}
        for name in ("history", "dry_breakers", *MAY_BE_ONE_ID):
            ids = padded(name, given.get(name, []))
            ids = lists(name, np.atleast_1d(ids) if name in MAY_BE_ONE_ID else ids, self.batch)
            if (length := ids.shape[-1]) > MAX_ITEMS:
                raise ValueError(f"{name} has length {length}; pass at most 2^24 ids for a row")
            self.lists[name] = ids

    def _read_sequences(self, given: Mapping[str, Any]) -> None:
        name, value = "banned_sequences", given.get("banned_sequences", [])
        levels = 2 if isinstance(value, (list, tuple)) and not value else depth(value)
        if levels not in (2, max(len(self.batch), 1) + 2):
            integers(name, value if levels < 2 else [])  # a wrong type is named first
            raise ValueError(
                f"{name} has {levels} levels; pass a list of sequences for all rows, or the "
                f"leading axes of the input, {self.batch}, and two more"
            )
        ids = padded_sequences(name, value, levels)
        if not self.batch and ids.shape[:-2] == (1,):
            ids = ids[0]
        if math.prod(ids.shape[-2:]) > MAX_ITEMS:
            raise ValueError(f"{name} has shape {ids.shape}; pass at most 2^24 ids for a row")
        self.banned_sequences = broadcast(name, ids, (*self.batch, *ids.shape[-2:]))

    def _read_bias(self, given: Mapping[str, Any]) -> None:
        bias = given.get("bias", {})
        self.dense_bias: Singles | None = None
        self.sparse_bias: Array = np.full(self.batch, None, dtype=object)
        if isinstance(bias, tuple):
            pairs = self._bias_arrays(bias)
        elif isinstance(bias, (Mapping, list)) and all(
            isinstance(each, Mapping) for each in np.asarray(bias, dtype=object).flat
        ):
            pairs = self._bias_dicts(np.asarray(bias, dtype=object))
        else:
            self.dense_bias = broadcast("bias", bias_values(bias), self.values.shape)
            return
        for index, (ids, values) in zip(np.ndindex(self.batch), pairs, strict=True):
            self.sparse_bias[index] = list(zip(ids.tolist(), values.tolist(), strict=True))

    def _bias_arrays(self, bias: tuple[object, ...]) -> list[tuple[Integers, Singles]]:
        if len(bias) != 2:
            raise ValueError(f"bias is a tuple of {len(bias)}; pass (ids, values)")
        ids = lists("bias", integers("bias", bias[0]), self.batch)
        values = lists("bias", bias_values(bias[1]), self.batch)
        if ids.shape != values.shape:
            raise ValueError(
                f"bias has {ids.shape[-1]} ids and {values.shape[-1]} values; pass as many of each"
            )
        return [(ids[index], values[index]) for index in np.ndindex(self.batch)]

    def _bias_dicts(self, dicts: Array) -> list[tuple[Integers, Singles]]:
        return [
            (integers("bias", list(map(bias_id, each))), bias_values(list(each.values())))
            for each in np.broadcast_to(align("bias", dicts, self.batch), self.batch).flat
        ]

    def _read_masks(self, given: Mapping[str, Any]) -> None:
        self.mask: NDArray[np.bool_] | None = None
        self.bitmask: Integers | None = None
        if "mask" in given:
            mask = np.asarray(given["mask"])
            if mask.dtype != np.bool_:
                raise TypeError(f"mask has type {mask.dtype}; pass bools, True where allowed")
            self.mask = broadcast("mask", mask, self.values.shape)
        if "bitmask" in given:
            words = np.asarray(all_words(given, self.values.shape[-1]))
            if words.dtype.kind not in "iu" or words.dtype.itemsize != 4:
                raise TypeError(f"bitmask has type {words.dtype}; pass int32 or uint32 words")
            self.bitmask = lists("bitmask", words.astype(np.int64), self.batch)

    def _read_results(self, given: Mapping[str, Any]) -> None:
        self.n = whole("n", given["n"], 1, MAX_ITEMS) if "n" in given else None
        self.replace = given.get("replace", True)
        if not isinstance(self.replace, (int, np.integer, np.bool_)):
            raise TypeError(f"replace is {self.replace!r}; pass True or False")
        if not self.replace and self.n is not None and self.n > MAX_DISTINCT:
            raise ValueError(f"n is {self.n} beside replace=False; pass at most {MAX_DISTINCT}")
        self.logprobs = (
            whole("logprobs", given["logprobs"], 0, MAX_ITEMS) if "logprobs" in given else None
        )
        self.logprobs_of = choice(
            "logprobs_of", given.get("logprobs_of", "kept"), ("kept", "unfiltered", "raw")
        )
        self.force_drawn = bool(given.get("force_drawn"))
        if self.force_drawn and self.n is not None:
            raise ValueError(f"force_drawn is set beside n={self.n}; leave one of them out")

    def _read_advance(self, given: Mapping[str, Any]) -> None:
        """With `advance`, `steps` is a view of the caller's array, and `last_step` is refused."""
        self.steps: Array | None = None
        self.last_step: int | None = None
        if not given.get("advance"):
            return
        step = given.get("step")
        if not isinstance(step, np.ndarray) or step.dtype not in (np.int32, np.int64):
            raise TypeError(f"step is {step!r}; for advance, pass an int32 or int64 array")
        self.steps = align("step", step, self.batch)
        shared = any(n > 1 and not gap for n, gap in zip(step.shape, step.strides, strict=True))
        if self.steps.shape != self.batch or (shared and step.size) or not step.flags.writeable:
            raise ValueError(
                f"step has shape {step.shape}; for advance, pass a writable array with an entry "
                f"of its own for each row, {self.batch}"
            )
        self.last_step = min(int(np.iinfo(step.dtype).max), MAX_STEP)

    def _read_seed(self, given: Mapping[str, Any]) -> None:
        seed = settled(given.get("seed"))
        self.torch_noise: TorchNoise | None = None
        if isinstance(seed, Stream):
            self._read_stream(seed, given)
            seed = 0
        seeds = self.settings["seed"] = setting("seed", seed, seed_bits, self.batch, None)
        sharing = [n if own == 1 else 1 for n, own in zip(self.batch, seeds.shape, strict=True)]
        numbered = np.arange(math.prod(sharing)).astype(object).reshape(sharing)
        lanes = setting("lane", given.get("lane"), within(0, MAX_STEP), self.batch, -1)
        self.settings["lane"] = np.where(lanes < 0, numbered, lanes)

    def _read_stream(self, stream: Stream, given: Mapping[str, Any]) -> None:
        refused = [key for key in ("step", "lane") if key in given]
        if self.n is not None and self.replace:
            refused.append("n")
        if np.any(self.settings["xtc_probability"] > 0):
            refused.append("xtc_probability")
        if refused:
            raise ValueError(
                f"{refused[0]} is {given[refused[0]]} beside a TorchRNG; "
                "leave it out, or pass an integer seed"
            )
        columns, offset = self.values.shape[-1], int(given.get("vocab_offset", 0))
        if stream.vocab_size is None and ("ids" in given or offset):
            name = "vocab_offset" if offset else "ids"
            raise ValueError(f"{name} is given beside a TorchRNG with no vocab_size; pass it one")
        vocab_size = stream.vocab_size or columns
        count = given.get("count", columns)
        end = offset + (columns if np.ndim(count) else int(count))
        if "ids" in given:
            self._check_ids(vocab_size)
        elif end > vocab_size:
            raise ValueError(
                f"vocab_size is {vocab_size}, and with vocab_offset {offset} the columns reach "
                f"token {end - 1}; pass a TorchRNG with the size of the whole vocabulary"
            )
        temperature = given.get("temperature", 1)
        greedy = np.ndim(temperature) == 0 and real("temperature", temperature) <= 0
        self.torch_noise = TorchNoise(stream, self.batch, vocab_size, moves=not greedy)
