"""The functions of `flashinfer.sampling`, on any array that tokendraw reads.

`import tokendraw.flashinfer as sampling` gives the same arguments, shapes, types and distributions,
with another random stream. Every filter keeps all ties at its cut. Results are always repeatable
and no bound on k is needed, so `deterministic`, `is_deterministic`, `enable_pdl` and `top_k_max`
change nothing.
"""

from typing import Any

from .. import _float_mode, _native
from . import _arrays, _chain, _draw

__all__ = [
    "chain_speculative_sampling",
    "min_p_sampling_from_probs",
    "sampling_from_logits",
    "sampling_from_probs",
    "softmax",
    "top_k_mask_logits",
    "top_k_renorm_probs",
    "top_k_sampling_from_probs",
    "top_k_top_p_sampling_from_logits",
    "top_k_top_p_sampling_from_probs",
    "top_p_renorm_probs",
    "top_p_sampling_from_probs",
]


@_float_mode.in_default_mode
def softmax(logits: Any, temperature: Any = None, enable_pdl: bool | None = None) -> Any:
    """The float32 probabilities of `logits / temperature`."""
    rows, library = _arrays.read_rows("logits", logits)
    return library.softmax(_native.filter_logits(rows, temperature=temperature))


def sampling_from_logits(
    logits: Any,
    indices: Any = None,
    deterministic: bool = True,
    generator: Any = None,
    check_nan: bool = False,
    seed: Any = None,
    offset: Any = None,
) -> Any:
    """A token from the softmax of each row."""
    return _draw.draw("logits", logits, {}, indices, generator, check_nan, seed, offset)


def sampling_from_probs(
    probs: Any,
    indices: Any = None,
    deterministic: bool = True,
    generator: Any = None,
    check_nan: bool = False,
    seed: Any = None,
    offset: Any = None,
    return_valid: bool = False,
) -> Any:
    """A token from each row."""
    return _draw.draw("probs", probs, {}, indices, generator, check_nan, seed, offset, return_valid)


def top_p_sampling_from_probs(
    probs: Any,
    top_p: Any,
    indices: Any = None,
    deterministic: bool = True,
    generator: Any = None,
    check_nan: bool = False,
    seed: Any = None,
    offset: Any = None,
    return_valid: bool = False,
) -> Any:
    """A token from the fewest best tokens of each row whose share reaches `top_p`."""
    filters = {"top_p": top_p}
    return _draw.draw(
        "probs", probs, filters, indices, generator, check_nan, seed, offset, return_valid
    )


def top_k_sampling_from_probs(
    probs: Any,
    top_k: Any,
    indices: Any = None,
    deterministic: bool = True,
    generator: Any = None,
    check_nan: bool = False,
    seed: Any = None,
    offset: Any = None,
    return_valid: bool = False,
) -> Any:
    """A token from the `top_k` best of each row."""
    filters = {"top_k": top_k}
    return _draw.draw(
        "probs", probs, filters, indices, generator, check_nan, seed, offset, return_valid
    )


def min_p_sampling_from_probs(
    probs: Any,
    min_p: Any,
    indices: Any = None,
    deterministic: bool = True,
    generator: Any = None,
    check_nan: bool = False,
    seed: Any = None,
    offset: Any = None,
    return_valid: bool = False,
) -> Any:
    """A token from those with at least `min_p` times the chance of their row's best."""
    filters = {"min_p": min_p}
    return _draw.draw(
        "probs", probs, filters, indices, generator, check_nan, seed, offset, return_valid
    )


def top_k_top_p_sampling_from_logits(
    logits: Any,
    top_k: Any,
    top_p: Any,
    indices: Any = None,
    filter_apply_order: str = "top_k_first",
    deterministic: bool = True,
    generator: Any = None,
    check_nan: bool = False,
    seed: Any = None,
    offset: Any = None,
    top_k_max: int | None = None,
) -> Any:
    """A token from what `top_k` and `top_p` keep of each row's softmax."""
    filters = {"top_k": top_k, "top_p": top_p}
    return _draw.draw(
        "logits",
        logits,
        filters,
        indices,
        generator,
        check_nan,
        seed,
        offset,
        order=filter_apply_order,
    )


def top_k_top_p_sampling_from_probs(
    probs: Any,
    top_k: Any,
    top_p: Any,
    indices: Any = None,
    filter_apply_order: str = "top_k_first",
    deterministic: bool = True,
    generator: Any = None,
    check_nan: bool = False,
    seed: Any = None,
    offset: Any = None,
    return_valid: bool = False,
    top_k_max: int | None = None,
) -> Any:
    """A token from what `top_k` and `top_p` keep of each row."""
    filters = {"top_k": top_k, "top_p": top_p}
    return _draw.draw(
        "probs",
        probs,
        filters,
        indices,
        generator,
        check_nan,
        seed,
        offset,
        return_valid,
        order=filter_apply_order,
    )


def top_p_renorm_probs(probs: Any, top_p: Any, is_deterministic: bool = False) -> Any:
    """What `top_p` keeps, renormalised, and 0 elsewhere, in float32."""
    rows, _ = _arrays.read_rows("probs", probs)
    return _native.filter_probs(rows, top_p=top_p, ties="keep")


def top_k_renorm_probs(probs: Any, top_k: Any, is_deterministic: bool = False) -> Any:
    """What `top_k` keeps, renormalised, and 0 elsewhere, in the type of `probs`."""
    rows, library = _arrays.read_rows("probs", probs)
    return _in_own_type(library, _native.filter_probs(rows, top_k=top_k, ties="keep"))


def top_k_mask_logits(logits: Any, top_k: Any) -> Any:
    """What `top_k` keeps, and -inf elsewhere, in the type of `logits`."""
    rows, library = _arrays.read_rows("logits", logits)
    return _in_own_type(library, _native.filter_logits(rows, top_k=top_k, ties="keep"))


def chain_speculative_sampling(
    draft_probs: Any,
    draft_token_ids: Any,
    target_probs: Any,
    maybe_output_accepted_token_num: Any = None,
    maybe_output_emitted_draft_token_num: Any = None,
    deterministic: bool = True,
    generator: Any = None,
    seed: Any = None,
    offset: Any = None,
) -> tuple[Any, Any, Any]:
    """The tokens of `verify` with ln `target_probs` as `target_logits`, and two counts of drafts.

    The last count is of the drafts among the tokens. The one before it adds those after the first
    rejection that pass a test of their own. Each is added to its counter, if one is given.
    """
    return _chain.verify_chain(
        draft_probs,
        draft_token_ids,
        target_probs,
        maybe_output_accepted_token_num,
        maybe_output_emitted_draft_token_num,
        generator,
        seed,
        offset,
    )


@_float_mode.in_default_mode
def _in_own_type(library: _arrays.Arrays, filtered: Any) -> Any:
    is_float = "float" in _arrays.type_name(library.like)
    return library.cast(filtered, library.like.dtype) if is_float else filtered
