"""A skipped row is not read, is never bad, and leaves the other rows as they would be."""

import warnings

import numpy as np
import pytest

import tokendraw
from backends import forced
from compare import FIELDS, assert_equal, assert_same_draw
from layouts import lay_out
from rows import make_rows
from test_kernels import SHAPES, routes_of
from tokendraw import TorchRNG, reference

INF, NAN = np.inf, np.nan
SKIP = np.array([True, False, True, True, False])
NOISE = {"seed": 3, "step": 4}
BLANK = {
    "tokens": -1,
    "logprob": 0,
    "top_ids": -1,
    "top_logprobs": -INF,
    "support": 0,
    "entropy": 0,
}


def spoiled(rows):
    """Of the skipped rows, one is NaN, one has no candidate and one is sound."""
    rows = rows.copy()
    rows[0], rows[2] = NAN, -INF
    return rows


def blanked(result, skip):
    if not isinstance(result, tokendraw.Draw):
        result[skip] = -1
        return result
    for name in FIELDS:
        getattr(result, name)[skip] = BLANK[name]
    return result


CALLS = {
    "greedy": {"temperature": 0},
    "race": {},
    "k-p": {"top_k": 50, "top_p": 0.9},
    "p-logprob": {"top_p": 0.9, "logprobs": 0},
    "raw": {"top_k": 5, "logprobs": 3, "logprobs_of": "raw", "force_drawn": True},
    "draws": {"n": 70, "logprobs": 2, "logprobs_of": "unfiltered"},
    "distinct": {"n": 4, "replace": False, "top_k": 3, "logprobs": 0},
    "edits": {"history": [1, 2, 1], "presence_penalty": 1, "dry_multiplier": 1, "banned": 7},
    "typical": {"typical_p": 0.5, "xtc_probability": 0.5},
}


@pytest.mark.parametrize("width", [70, 5000])
@pytest.mark.parametrize("call", CALLS)
def test_skipped_rows_are_blank_and_the_rest_unchanged(call, width, backend):
    rows = make_rows((5, width))
    expected = blanked(reference.sample_logits(rows, **NOISE, **CALLS[call]), SKIP)
    got = backend.sample_logits(spoiled(rows), skip=SKIP, check=True, **NOISE, **CALLS[call])
    assert_same_draw(got, expected)


@pytest.mark.parametrize("shape", ["small-blocks", "wide-crew"])
@pytest.mark.parametrize("call", CALLS)
def test_rows_that_a_crew_would_share(call, shape, kernels):
    rows = spoiled(make_rows((5, 32_003)))
    assert routes_of(kernels, {"skip": SKIP, **CALLS[call]}, rows, **SHAPES[shape])


@pytest.mark.parametrize("call", ["greedy", "race", "k-p", "p-logprob"])
@pytest.mark.parametrize("columns", [5, 999, 4099])
def test_short_rows_in_bulk(columns, call, kernels):
    rows, skip = make_rows((37, columns)), np.arange(37) % 3 == 0
    expected = blanked(reference.sample_logits(rows, **NOISE, **CALLS[call]), skip)
    rows[skip] = NAN
    with forced(bulk=True):
        got = kernels.sample_logits(rows, skip=skip, check=True, **NOISE, **CALLS[call])
    assert_same_draw(got, expected)


def test_rows_that_threads_share(cpu):
    rows, skip = make_rows((300, 999), logits=False), np.arange(300) % 7 < 4
    expected = blanked(cpu.sample(rows, **NOISE), skip)
    rows[skip] = -1
    with forced(**cpu.route, threads=3):
        assert_equal(cpu.sample(rows, skip=skip, **NOISE), expected)


@pytest.mark.parametrize("width", [3, 5000])
def test_filtered_rows_keep_nothing(width, backend):
    rows = np.ones((5, width), np.float32)
    expected = np.float32(np.where(SKIP[:, None], -INF, rows))
    assert_equal(backend.filter_logits(spoiled(rows), skip=SKIP, check=True), expected)
    expected = np.float32(np.where(SKIP[:, None], 0, np.arange(width) < 2) / 2)
    assert_equal(backend.filter_probs(spoiled(rows), skip=SKIP, top_k=2, check=True), expected)


@pytest.mark.parametrize(
    ("skip", "tokens"),
    [
        (None, [[1, 1], [1, 1]]),
        (False, [[1, 1], [1, 1]]),
        (True, [[-1, -1], [-1, -1]]),
        (np.True_, [[-1, -1], [-1, -1]]),
        (np.array(True), [[-1, -1], [-1, -1]]),
        ([[True, None], [False, np.True_]], [[-1, 1], [1, -1]]),
        ([[None], [None]], [[1, 1], [1, 1]]),
        (np.array([[True], [False]]), [[-1, -1], [1, 1]]),
        (np.array([[True, False]]), [[-1, 1], [-1, 1]]),
        (np.array([[[False], [True]], [[False], [False]]]), [[1, -1], [1, 1]]),
        (lay_out(np.array([[False, True], [False, False]]), "transposed"), [[1, -1], [1, 1]]),
    ],
    ids=lambda value: " ".join(str(value).split()),
)
def test_forms(skip, tokens, backend):
    for on_host in ["skip"], []:
        assert backend.sample([[[0, 1]] * 2] * 2, skip=skip, on_host=on_host).tolist() == tokens


def test_a_lone_row(backend):
    draw = backend.sample([NAN], skip=True, logprobs=1, check=True)
    assert [getattr(draw, name).item() for name in BLANK] == list(BLANK.values())


def test_out_is_written(native):
    out = native.put(np.full(5, 7, np.int32))
    native.sample([[0, 1]] * 5, skip=SKIP, out=out)
    assert native.get(out).tolist() == [-1, 1, -1, -1, 1]


@pytest.mark.parametrize("width", [3, 20_011])
@pytest.mark.parametrize(("dtype", "last"), [(np.int32, 2**31 - 1), (np.int64, 2**32 - 1)])
def test_it_keeps_its_step_even_the_last(dtype, last, width, backend):
    step = backend.put(np.array([5, 5, 5, last, 0], dtype))
    rows = spoiled(make_rows((5, width)))
    backend.sample_logits(rows, skip=SKIP, seed=1, step=step, advance=True, check=True)
    assert backend.get(step).tolist() == [5, 6, 5, last, 1]


def test_its_ids_are_not_examined(backend):
    ids = np.array([[-1, 2**31], [4, 9]])
    assert backend.sample([[0, 1]] * 2, ids=ids, skip=[True, False], check=True).tolist() == [-1, 9]


def test_its_settings_in_device_memory_are_not_examined(cuda):
    settings = {"top_p": np.array([NAN, 1]), "step": np.array([-1, 0]), "count": np.array([9, 2])}
    tokens = cuda.sample([[0, 1]] * 2, skip=np.array([True, False]), check=True, **settings)
    assert tokens.tolist() == [-1, 1]


def test_a_refused_value_on_the_host_still_raises(backend):
    with pytest.raises(ValueError, match="top_p"):
        backend.sample([[0, 1]] * 2, skip=[True, False], top_p=[NAN, 1])


def test_the_error_names_a_row_that_was_read(backend):
    with pytest.raises(ValueError, match=r"probs\[1, 0\]"):
        backend.sample([[NAN, 1]] * 2, skip=[True, False], check=True)


def test_no_warning_follows(cuda):
    with warnings.catch_warnings(action="ignore"):  # of the bad rows of other tests
        for _ in range(2):
            cuda.sample([[0, 1]])
    with warnings.catch_warnings(action="error", category=tokendraw.BadRowWarning):
        for _ in range(3):
            assert cuda.sample([[NAN, 1]], skip=np.array([True])).tolist() == [-1]


@pytest.mark.parametrize("skip", [SKIP, np.ones(5, bool), True], ids=["some", "all", "scalar"])
@pytest.mark.parametrize("noise", [("cpu",), ("cuda", 3, 512)], ids=["cpu", "cuda"])
def test_it_takes_its_part_of_torchs_noise(noise, skip, backend):
    rows, ours, theirs = make_rows((5, 300), "flat"), TorchRNG(1, *noise), TorchRNG(1, *noise)
    expected = blanked(reference.sample_logits(rows, seed=theirs), skip)
    assert_equal(backend.sample_logits(rows, seed=ours, skip=skip), expected)
    assert ours.offset == theirs.offset > 0
