"""The GPU's kernel for `score` with no edit, and which calls it takes."""

import dataclasses
from collections import Counter

import numpy as np
import pytest

from backends import carrier
from compare import bits
from layouts import BFLOAT16, FLOATS, lay_out
from rows import make_rows
from score_problems import ScoreProblem
from test_kernels import counting
from tokendraw import reference

NAN, INF = np.nan, np.inf
PACKED_TYPES = FLOATS[:3]
each_type = pytest.mark.parametrize("dtype", PACKED_TYPES, ids=str)


def problem(rows, tokens=None, layout="packed", **settings):
    """By default each row scores one token: its first, its last, its best or any."""
    rng = np.random.default_rng(rows.shape)
    batch, width = rows.shape[:-1], settings.get("count", rows.shape[-1])
    if tokens is None:
        best = np.argmax(rows.astype(np.float32), axis=-1)
        choices = [0, np.max(width) - 1, best, rng.integers(np.max(width), size=batch)]
        turn = np.arange(best.size).reshape(batch) % 4
        tokens = np.asarray(np.choose(turn, choices) + settings.get("vocab_offset", 0))
    upstream = {
        "logprob_grad": rng.normal(size=np.shape(tokens)).astype(np.float32),
        "entropy_grad": rng.normal(size=batch).astype(np.float32),
    }
    given = {"tokens": tokens, "upstream": upstream, "gradient_layout": layout}
    return ScoreProblem("kernel", True, rows, settings, **given)


def kernels_of(kernels, check, **force):
    with counting(kernels, **force) as taken:
        check(kernels)
    return {name: taken[name] for name in taken.keys() & {"score", "general", "serve", "plain"}}


def assert_served(kernels, call, **force):
    """The gradient's check makes a forward call too, for its memo."""

    def check(kernels):
        call.check_score(kernels)
        call.check_gradient(kernels, with_memo=True)

    assert kernels_of(kernels, check, **force) == {"score": 3 * call.rows[..., 0].size}


# ---- Which calls ----

LOGITS = make_rows((4, 5003), dtype=BFLOAT16)
SCORE, GENERAL = {"score": 4}, {"general": 4}
# The settings, and the kernels for the scores and for their gradient from a memo
ROUTES = {
    "plain": ({}, SCORE, SCORE),
    "temperature": ({"temperature": 0.7}, SCORE, SCORE),
    "raw": ({"temperature": 0.7, "logprobs_of": "raw"}, SCORE, SCORE),
    "unfiltered": ({"temperature": 0.7, "top_p": 0.5, "logprobs_of": "unfiltered"}, SCORE, SCORE),
    "keep-given": ({"keep_given": True, "ties": "transformers", "seed": 3}, SCORE, SCORE),
    "filters-that-are-off": ({"top_k": 0, "top_p": 1.0}, SCORE, SCORE),
    "row-temperature": ({"temperature": np.linspace(0.5, 2, 4)}, SCORE, SCORE),
    "a-greedy-row": ({"temperature": np.arange(4)}, SCORE | {"general": 1}, SCORE),
    "top-p": ({"top_p": 0.9}, SCORE, SCORE),
    "row-top-k": ({"top_k": np.array([1, 50, 0, 700]), "min_p": 1e-4}, SCORE, SCORE),
    "greedy": ({"temperature": 0}, GENERAL, SCORE),
    "sigma": ({"top_n_sigma": 2}, GENERAL, SCORE),
    "ranks": ({"ranks": True}, GENERAL, SCORE),
    "typical": ({"typical_p": 0.9}, GENERAL, GENERAL),
    "banned": ({"banned": [3]}, GENERAL, GENERAL),
    "ids": ({"ids": np.tile(np.arange(5003), (4, 1))}, GENERAL, GENERAL),
}


@pytest.mark.parametrize("name", ROUTES)
def test_a_call_takes_the_kernel_meant_for_it(name, kernels):
    settings, forward, backward = ROUTES[name]
    call = problem(LOGITS, **settings)
    both = Counter(forward) + Counter(backward)
    assert kernels_of(kernels, call.check_score) == forward
    assert kernels_of(kernels, lambda on: call.check_gradient(on, True)) == both
    assert kernels_of(kernels, lambda on: call.check_gradient(on, False)) == GENERAL


@pytest.mark.parametrize(
    "other",
    [
        problem(LOGITS, np.arange(4 * 700).reshape(4, 700) % 650 - 9),
        problem(LOGITS, layout="every-other"),
        dataclasses.replace(problem(LOGITS), gradient_type=np.dtype(np.float32)),
    ],
    ids=["several-tokens", "strided", "another-type"],
)
def test_some_gradients_are_left_to_the_general_kernel(other, kernels):
    assert kernels_of(kernels, other.check_score) == {"score": 4}
    taken = kernels_of(kernels, lambda on: other.check_gradient(on, True))
    assert taken == {"score": 4, "general": 4}


@pytest.mark.parametrize(
    "rows",
    [LOGITS.astype(np.float64), lay_out(LOGITS, "every-other"), lay_out(LOGITS, "unaligned")],
    ids=["float64", "strided", "unaligned"],
)
def test_so_are_scattered_rows(rows, kernels):
    assert kernels_of(kernels, problem(rows).check).keys() == {"general"}


# ---- Widths and alignments ----


def at_every_alignment(rows):
    """Each row starts one item further from a multiple of 16 bytes. The gaps hold NaN."""
    count, width = rows.shape
    stride = width + (1 - width) % 8
    memory = lay_out(np.full((count, stride), NAN, rows.dtype), "packed")
    memory[:, :width] = rows
    return memory[:, :width]


@each_type
@pytest.mark.parametrize("first", range(1, 131, 26))
def test_short_rows(first, dtype, kernels):
    for width in range(first, first + 26):
        rows = at_every_alignment(make_rows((16 // dtype.itemsize, width), "broad", dtype=dtype))
        assert_served(kernels, problem(rows, temperature=0.8))
        assert_served(kernels, problem(lay_out(rows, "shifted"), layout="shifted"))


@each_type
@pytest.mark.parametrize("width", [50_257, 128_256])
def test_long_rows(width, dtype, kernels):
    rows = at_every_alignment(make_rows((16 // dtype.itemsize, width), dtype=dtype))
    assert_served(kernels, problem(rows, temperature=0.8))


@each_type
@pytest.mark.parametrize("block", [64, 256])
@pytest.mark.parametrize("layout", ["packed", "odd-rows", "shifted", "rows-reversed"])
def test_a_gradient_that_is_aligned_as_the_rows_are(layout, block, dtype, kernels):
    rows = lay_out(make_rows((8, 9001), "broad", dtype=dtype), layout)
    assert_served(kernels, problem(rows, layout=layout), block=block)


def test_three_leading_axes(kernels):
    rows = make_rows((2, 4, 4, 301), dtype=BFLOAT16)[:, ::2, :-1]
    assert_served(kernels, problem(rows, layout="padded-rows", temperature=1.2))


@each_type
@pytest.mark.parametrize("count", [1, 7, 8, 1001, 2999])
def test_count_and_vocab_offset(count, dtype, kernels):
    rows = make_rows((8, 3001), dtype=dtype)
    rows[:, count:] = NAN
    offset = 2**31 - 3001 if count % 2 else 37
    tokens = offset + np.array([0, count - 1, count, 3000, 3001, -1, 2**32, count // 2])
    assert_served(kernels, problem(rows, tokens, count=count, vocab_offset=offset))


# ---- Values ----


def awkward_rows(width, dtype):
    kinds = ["rising", "falling", "flat", "two-valued", "masked", "masked-finite", "huge", "zeros"]
    rows = [make_rows((width,), kind, dtype=dtype) for kind in [*kinds, "subnormal", "neighbours"]]
    largest = 6e4 if dtype == np.float16 else 3e38
    ramp, last = np.linspace(-1, 1, width), np.arange(width) == width - 1
    rows += [ramp * 100, ramp * 3e4, ramp * largest, np.full(width, largest)]
    rows += [np.full(width, -largest), np.where(last, largest, -largest), np.where(last, 5, -INF)]
    return np.stack([np.asarray(row).astype(dtype) for row in rows])


@each_type
@pytest.mark.parametrize("temperature", [1, 0.01, 30, 1e-18, 1e18])
def test_awkward_rows(temperature, dtype, kernels):
    call = problem(awkward_rows(20_011, dtype), temperature=temperature)
    assert_served(kernels, call, block=64)  # so that each thread meets many rises


@pytest.mark.parametrize("temperature", [1e-44, 1e-30, 1e30, 3e38])
def test_extreme_temperatures(temperature, kernels):
    problem(awkward_rows(1001, np.dtype(np.float32)), temperature=temperature).check(kernels)


def test_each_run_gives_the_same_bits(kernels):
    call = problem(LOGITS)
    runs = [(call.score(kernels), call.differentiate(kernels, True)) for _ in range(3)]
    assert len({(bits(s.logprob), bits(s.entropy), bits(g)) for s, g in runs}) == 1


# ---- Filters, by counting ----

CUTS = [
    {"top_p": 0.95},
    {"top_p": 0.3, "temperature": 2},
    {"top_p": 0.9999, "temperature": 0.3},
    {"top_k": 777},
    {"top_k": 40, "top_p": 0.9},
    {"top_k": 10**6, "min_p": 0.001},
    {"top_k": 3000, "top_p": 0.99, "min_p": 1e-5},
]
each_cut = pytest.mark.parametrize("cut", CUTS, ids=str)
each_tie_rule = pytest.mark.parametrize("ties", ["lowest-id", "keep", "transformers"])


def around_the_cut(rows, **settings):
    """For each row, the two last tokens that are kept and the two first that are not."""
    kept = np.isfinite(reference.filter_logits(rows, check=False, **settings)).sum(-1)
    ids = np.arange(rows.shape[-1]) * (-1 if settings["ties"] == "transformers" else 1)
    ranked = [np.lexsort((ids, -row)) for row in rows.astype(np.float64)]
    places = np.clip(kept[:, None] + np.arange(-2, 2), 0, rows.shape[-1] - 1)
    return np.take_along_axis(np.array(ranked), places, -1) + settings.get("vocab_offset", 0)


@each_cut
@each_tie_rule
@pytest.mark.parametrize("width", [9, 1003, 50_257])
def test_tokens_around_a_cut(width, ties, cut, kernels):
    kinds = ["normal", "broad", "rising", "falling"]
    rows = np.concatenate([make_rows((2, width), kind, dtype=BFLOAT16) for kind in kinds])
    settings = {**cut, "ties": ties, "vocab_offset": width % 100}
    tokens = around_the_cut(rows := at_every_alignment(rows), **settings)
    problem(rows, tokens, **settings).check_score(kernels)
    one = tokens[np.arange(8), np.arange(8) % 4]
    for keep_given in (False, True):
        call = problem(rows, one, keep_given=keep_given, **settings)
        assert kernels_of(kernels, call.check_score).get("general", 0) <= 1
        call.check_gradient(kernels, with_memo=True)


@each_cut
@each_tie_rule
def test_awkward_rows_under_a_cut(ties, cut, kernels):
    """Among them, values that have no bin of their own: huge, tiny and masked."""
    normal = make_rows((6, 4001), "normal")
    normal[0, ::3], normal[1, ::3], normal[2, ::2] = 0, 1e-7, -1e-7
    normal[3] *= 1e-6
    normal[4] = normal[4] * 10 - 2030
    normal[5] = normal[5] * 10 + 2000
    rows = np.concatenate([awkward_rows(4001, BFLOAT16), normal.astype(BFLOAT16)])
    tokens = around_the_cut(rows, ties=ties, **cut)
    problem(rows, tokens, ties=ties, **cut).check_score(kernels)
    problem(rows, tokens[:, 1], ties=ties, **cut).check(kernels)


def test_a_cut_that_tiny_values_decide(kernels):
    """Counting them as 0 would keep one token more, or fewer, at some of these shares."""
    row = np.concatenate([[1.0, 0.5], np.full(2000, 4e-7)]).astype(BFLOAT16)
    weights = np.exp(row.astype(np.float64))
    share = np.float32(weights[0] / weights.sum() / (1 - 2.0**-20))
    shares = (share.view(np.int32) + np.arange(-8, 8, dtype=np.int32)).view(np.float32)
    call = problem(np.tile(row, (16, 1)), np.ones(16, int), top_p=shares)
    assert set(call.scored.support) == {1, 2}
    call.check_score(kernels)


@each_tie_rule
def test_a_top_k_that_ends_among_tiny_values(ties, kernels):
    rows = np.array([[2, 1, 1e-8, 1e-9, 1e-10], [2, 1, 0.0, -0.0, -0.0]]).astype(BFLOAT16)
    problem(rows, np.ones(2, int), top_k=3, top_p=0.6, ties=ties).check(kernels)


def test_bad_rows_under_a_cut(kernels):
    call = spoiled(BFLOAT16)
    dataclasses.replace(call, settings={"top_p": 0.9}).check(kernels)


# ---- Bad rows and padding ----


def spoiled(dtype, width=4503):
    """Good rows, bad ones, and padding that holds anything. No upstream NaN may get through."""
    places = [(x, column) for x in (NAN, -NAN, INF) for column in (0, 8, width // 2, width - 1)]
    rows = make_rows((len(places) + 5, width), dtype=dtype)
    for row, (value, column) in zip(rows[1:], places, strict=False):
        row[column] = value
    rows[-4], rows[-3] = -INF, NAN
    call = problem(rows, np.array([5] * (len(rows) - 3) + [-100, -1, 5]))
    for upstream in call.upstream.values():
        upstream[1:-1] = NAN
    return call


@each_type
def test_bad_rows_and_padding(dtype, kernels):
    call = spoiled(dtype)
    assert np.flatnonzero(call.scored.support).tolist() == [0, 16]
    assert_served(kernels, call)


@each_type
@pytest.mark.parametrize(
    ("columns", "value", "message"),
    [
        ([4502], NAN, r"logits\[2, 4502\] is nan"),
        ([700, 701, 4000], INF, r"logits\[2, 700\] is inf"),
        (slice(None), -INF, r"logits\[2, :\] has no candidate"),
    ],
    ids=["nan", "inf", "empty"],
)
def test_check_names_the_first_bad_value(columns, value, message, dtype, kernels):
    rows, tokens = make_rows((4, 4503), dtype=dtype), np.array([1, -100, 1, 1])
    rows[1], rows[2, columns] = NAN, value
    with counting(kernels) as taken, pytest.raises(ValueError, match=f"^bad row 2: {message}"):
        kernels.score(rows, tokens, check=True)
    assert taken == {"score": 4}
    tokens[2] = -100
    assert kernels.score(rows, tokens, check=True).support.tolist() == [4503, 0, 0, 4503]


# ---- For the sanitizers ----

SANITIZED = {
    "one-pass": problem(make_rows((3, 2051), dtype=BFLOAT16), temperature=0.8),
    "otherwise-aligned": problem(make_rows((3, 1027)), layout="shifted", count=1000),
    "bad-rows": spoiled(np.dtype(np.float16), 301),
    "top-p": problem(LOGITS[:2], top_p=0.9, keep_given=True),
    "several-with-edits": problem(
        LOGITS[:2],
        np.arange(80).reshape(2, 40) % 30 - 3,
        history=np.arange(20).reshape(2, 10),
        repetition_penalty=1.3,
        ids=np.tile(np.arange(5003)[::-1], (2, 1)),
        ranks=True,
    ),
}


@pytest.mark.sanitize
@pytest.mark.parametrize("name", SANITIZED)
def test_on_the_gpu(name, cuda):
    with carrier().unpooled():
        SANITIZED[name].check(cuda)
