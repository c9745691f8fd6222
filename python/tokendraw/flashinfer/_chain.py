"""FlashInfer's speculative sampling: `verify`, and the two counters beside it."""

from typing import Any

import numpy as np

from .. import _native
from .._float_mode import in_default_mode
from . import _arrays, _noise


@in_default_mode
def verify_chain(
    draft_probs: Any,
    draft_token_ids: Any,
    target_probs: Any,
    accepted: Any,
    emitted: Any,
    generator: Any,
    seed: Any,
    offset: Any,
) -> tuple[Any, Any, Any]:
    target, library = _arrays.read("target_probs", target_probs)
    if target.ndim != 3 or 0 in target.shape[1:]:
        raise ValueError(
            f"target_probs has shape {tuple(target.shape)}; pass (batch, drafts + 1, vocab)"
        )
    batch, positions, vocab = target.shape
    module = library.module
    draft = library.beside(_read(library, "draft_probs", draft_probs, batch, positions - 1, vocab))
    ids = library.beside(_read(library, "draft_token_ids", draft_token_ids, batch, positions - 1))
    _arrays.require_integers("draft_token_ids", ids)
    accepted = _read_counter(library, "maybe_output_accepted_token_num", accepted)
    emitted = _read_counter(library, "maybe_output_emitted_draft_token_num", emitted)

    noise = _noise.keywords(library, batch, batch * (positions + 1), generator, seed, offset)
    target, draft = library.cast(target, module.float32), library.cast(draft, module.float32)
    with np.errstate(divide="ignore", invalid="ignore"):
        tokens, count = _native.verify(ids, module.log(target), draft, **noise)
        passes = _pass_alone(library, ids, target[:, :-1], draft, noise["seed"])
    in_chain = library.cast((count - 1).clip(0), module.int32)
    is_later = (library.arange(positions - 1) >= count[:, None]) & (count[:, None] > 0)
    in_all = in_chain + library.cast((passes & is_later).sum(-1), module.int32)
    return library.cast(tokens, module.int32), _add(accepted, in_all), _add(emitted, in_chain)


def _pass_alone(library: _arrays.Arrays, ids: Any, target: Any, draft: Any, seed: Any) -> Any:
    """True for each draft with the chance min(1, p / q), as a draw between passing and failing."""
    batch, drafts, vocab = draft.shape
    columns = library.cast(ids.clip(0, vocab - 1), library.module.int32)
    at_drafts = library.arange(batch)[:, None], library.arange(drafts), columns
    p, q = (probs[at_drafts] / probs.sum(-1) for probs in (target, draft))
    outcomes = _native.sample(
        library.module.stack([p, (q - p).clip(0)], -1),
        seed=seed[:, None] if getattr(seed, "ndim", 0) else seed,
        step=1,  # a drafter with the same seed and offset drew at step 0
        lane=library.arange(batch * drafts).reshape(batch, drafts),
        check=False,  # a draft that neither model could give is a bad row, and fails
    )
    return (outcomes == 0) & (columns == ids)


def _read(library: _arrays.Arrays, name: str, value: Any, *shape: int) -> Any:
    array, _ = _arrays.read(name, value)
    if tuple(array.shape) != shape:
        raise ValueError(
            f"{name} has shape {tuple(array.shape)} and target_probs "
            f"{tuple(library.like.shape)}; pass an array of shape {shape}"
        )
    return array


def _read_counter(library: _arrays.Arrays, name: str, value: Any) -> Any:
    if value is None:
        return None
    counter = _read(library, name, value, len(library.like))
    _arrays.require_integers(name, counter)
    if type(_arrays.read(name, counter)[1]) is not type(library):
        raise TypeError(
            f"{name} is a {type(value).__name__}; pass an array of the library of target_probs"
        )
    return counter


def _add(counter: Any, amount: Any) -> Any:
    if counter is None:
        return amount
    counter += amount  # in place, except in JAX
    return counter
