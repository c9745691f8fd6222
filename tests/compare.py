"""What it means for a result to be right: exact ids, and numbers within the contract's bounds."""

import dataclasses

import numpy as np

from tokendraw._results import Draw, Score, Verified

TOLERANCE = 1e-5
SMALLEST_NORMAL = 2.0**-126
FIELDS = [field.name for field in dataclasses.fields(Draw)]


def assert_agree(name, got, want, agree):
    got, want = np.asarray(got), np.asarray(want)
    assert (got.shape, got.dtype) == (want.shape, want.dtype), f"shape and type of {name}"
    with np.errstate(invalid="ignore"):
        wrong = np.argwhere(~np.asarray(agree(got, want)))
    if len(wrong):
        first = tuple(wrong[0].tolist())
        raise AssertionError(
            f"{name} differs in {len(wrong)} of {want.size} places, first at {first} (the row, "
            f"then the item): got {got[first]!r}, expected {want[first]!r}"
        )


def within(got, want, floor):
    got, want = got.astype(np.float64), want.astype(np.float64)
    near = np.abs(got - want) <= np.maximum(TOLERANCE * np.abs(want), floor)
    return np.where(np.isfinite(want), near, (got == want) | (np.isnan(got) & np.isnan(want)))


def assert_equal(got, want, name="tokens"):
    assert_agree(name, got, want, np.equal)


def assert_close(got, want, name="logits"):
    assert_agree(name, got, np.asarray(want, np.float32), lambda a, b: within(a, b, TOLERANCE))


def assert_close_probs(got, want):
    want = np.asarray(want, np.float32)
    floor = np.where((want > 0) & (want < SMALLEST_NORMAL), SMALLEST_NORMAL, 0)
    assert_agree("probabilities", got, want, lambda a, b: within(a, b, floor))


def assert_same_draw(got, want):
    """For plain tokens, or a `Draw`."""
    if not isinstance(want, Draw):
        assert_equal(got, want)
        return
    assert isinstance(got, Draw)
    for name in FIELDS:
        compare = assert_equal if getattr(want, name).dtype == np.int64 else assert_close
        compare(getattr(got, name), getattr(want, name), name)


def assert_same_verdict(got, want):
    assert type(got) is type(want)
    if isinstance(want, Verified):
        assert_equal(got.tokens, want.tokens)
    else:
        assert_same_draw(got, want)
    assert_equal(got.count, want.count, "count")


def assert_same_score(got, want):
    assert type(got) is Score
    assert_equal(got.support, want.support, "support")
    assert_close(got.logprob, want.logprob, "logprob")
    assert_close(got.entropy, want.entropy, "entropy")
    if want.rank is None:
        assert got.rank is None
    else:
        assert_equal(got.rank, want.rank, "rank")


def bits(result):
    """The bytes of an array, or of each field of a `Draw`."""
    if isinstance(result, Draw):
        return [bits(getattr(result, name)) for name in FIELDS]
    return np.asarray(result).tobytes()


def assert_keeps(backend, kept, *, probs=None, logits=None, **settings):
    """The filtered row, the logprobs and the tokens all show the set `kept`.

    The row is tried as it is and widened with non-candidates, as short rows take another path.
    """
    if probs is None:
        row, empty, draw, cut = logits, -np.inf, backend.sample_logits, backend.filter_logits
    else:
        row, empty, draw, cut = probs, 0, backend.sample, backend.filter_probs
    for width in {len(row), max(len(row), 5000)}:
        rows = np.full((2, width), empty, np.float32)
        rows[:, : len(row)] = row
        for filtered in cut(rows, **settings):
            assert set(np.flatnonzero(filtered != empty).tolist()) == kept
        result = draw(rows, seed=1, logprobs=len(kept), n=8, **settings)
        assert result.support.tolist() == [len(kept)] * 2
        assert set(result.top_ids.ravel().tolist()) == kept
        assert set(result.tokens.ravel().tolist()) <= kept
        assert_equal(draw(rows, seed=1, **settings), result.tokens[:, 0])
