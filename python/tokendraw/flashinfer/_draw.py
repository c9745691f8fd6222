"""The one draw behind all of FlashInfer's sampling functions."""

from typing import Any

from .. import _convert, _native
from . import _arrays, _noise

ORDERS = {"top_k_first": "k-then-p", "joint": "joint"}
FILTERS_OFF = {"top_k": 0, "top_p": 1, "min_p": 0}
REJECTION_ROUNDS = 32  # the random numbers that FlashInfer reserves for a row under top-k or top-p


def draw(
    name: str,
    values: Any,
    filters: dict[str, Any],
    indices: Any,
    generator: Any,
    check_nan: bool,
    seed: Any,
    offset: Any,
    return_valid: bool = False,
    order: str = "top_k_first",
) -> Any:
    """`name` says what `values` holds: "probs" or "logits"."""
    if order not in ORDERS:
        raise ValueError(f"filter_apply_order is {order!r}; pass 'top_k_first' or 'joint'")
    rows, library = _arrays.read_rows(name, values)
    if check_nan and (rows != rows).any():
        raise ValueError(f"{name} contains NaN, and check_nan is set; look at what computed it")
    dtype = library.module.int32
    if indices is not None:
        indices = _read_indices(library, indices)
        dtype = indices.dtype
        filters = {key: _pick_setting(library, key, x, indices) for key, x in filters.items()}
        rows = _pick_rows(library, rows, indices)

    batch, vocab = rows.shape
    rejects = "top_k" in filters or "top_p" in filters
    reserved = REJECTION_ROUNDS if rejects else vocab if name == "logits" else 1
    out = library.buffer(batch, dtype)
    tokens = (_native.sample_logits if name == "logits" else _native.sample)(
        rows,
        **filters,
        **_noise.keywords(library, batch, batch * reserved, generator, seed, offset),
        order=ORDERS[order],
        ties="keep",
        out=out,
        check=False if return_valid else None,
    )
    if out is None:
        tokens = library.cast(tokens, dtype)
    return (tokens.clip(0), tokens >= 0) if return_valid else tokens


def _read_indices(library: _arrays.Arrays, indices: Any) -> Any:
    array = library.beside(_arrays.read("indices", indices)[0])
    _arrays.require_integers("indices", array)
    if array.ndim != 1:
        raise ValueError(f"indices has shape {tuple(array.shape)}; pass a row number for each draw")
    return array


def _pick_rows(library: _arrays.Arrays, rows: Any, indices: Any) -> Any:
    if len(rows) == 1:  # many draws from one row need no copies of it
        return library.module.broadcast_to(rows, (len(indices), rows.shape[1]))
    return rows[indices]


def _pick_setting(library: _arrays.Arrays, name: str, value: Any, indices: Any) -> Any:
    """A setting belongs to a row of the input, not to a draw."""
    if _convert.holds_objects(value):
        value = _convert.setting(name, value, FILTERS_OFF[name])
    if value is None or not (array := _arrays.read(name, value)[0]).ndim:
        return value
    count = len(library.like)
    if tuple(array.shape) != (count,):
        raise ValueError(
            f"{name} has shape {tuple(array.shape)}; pass a scalar, or one value for each of the "
            f"{count} rows that indices chooses from"
        )
    return library.beside(array)[indices]
