"""One call for each route through the kernels, few enough to run under compute-sanitizer."""

import functools

import numpy as np
import pytest

from backends import carrier
from layouts import BFLOAT16, lay_out
from problems import Problem
from rows import make_rows, pack_bits

ONE, EIGHT, MANY = (1, 151_936), (8, 20_011), (300, 4_500)
SHORT, MANY_SHORT = (3, 1_000), (300, 65)
K_AND_P = {"top_k": 50, "top_p": 0.9}
PENALTIES = {"repetition_penalty": 1.3, "frequency_penalty": 0.2, "presence_penalty": 0.5}


def history(length):
    return lambda rng, shape: rng.integers(-1, shape[1], (shape[0], length))


def mask(rng, shape):
    return rng.random(shape) < 0.5


def bitmask(rng, shape):
    return pack_bits(mask(rng, shape))


def dense_bias(rng, shape):
    return rng.normal(0, 1, shape[1]).astype(np.float32)


def sparse_bias(rng, shape):
    return rng.choice(shape[1], 40, replace=False), rng.normal(0, 9, 40).astype(np.float32)


def ids(rng, shape):
    return np.stack([rng.choice(3 * shape[1], shape[1], replace=False) for _ in range(shape[0])])


def sequences(rng, shape):
    return rng.integers(-4, 4, (shape[0], 70, 3))


def only_first_ids(rng, shape):
    """In every other row, nothing but the first three tokens is allowed."""
    return pack_bits((np.arange(shape[1]) < 3) | (np.arange(shape[0])[:, None] % 2 == 0))


def each_row(*choices):
    return lambda rng, shape: np.resize(choices, shape[0])


def route(
    shape,
    kind="peaked",
    *,
    logits=True,
    dtype=np.float32,
    layout="packed",
    spoiled=False,
    filtering=False,
    **settings,
):
    """Puts off making the problem. A setting may be a function of (rng, shape)."""

    def make_check(name):
        rows = make_rows(shape, kind, logits, dtype)
        if spoiled:
            rows[0, -1], rows[2] = np.nan, -np.inf if logits else 0
        rng = np.random.default_rng(1)
        made = {key: x(rng, shape) if callable(x) else x for key, x in settings.items()}
        problem = Problem(name, logits, lay_out(rows, layout), {"seed": 3, "step": 4, **made})
        return problem.check_filter if filtering else problem.check_draw

    return make_check


ROUTES = {
    "greedy": route(ONE, temperature=0),
    "no-filter": route(ONE, logits=False),
    "k-and-p": route(ONE, logits=False, **K_AND_P),
    "k-and-p-bfloat16": route(ONE, dtype=BFLOAT16, temperature=0.8, **K_AND_P),
    "p-alone": route(ONE, "broad", top_p=0.9),
    "p-alone-flat": route((8, 32_000), "flat", top_p=0.3),
    "penalties": route(ONE, history=history(2048), **PENALTIES, **K_AND_P),
    "logprobs": route(ONE, logprobs=20, **K_AND_P),
    "eight-float16": route(EIGHT, dtype=np.float16, layout="odd-rows", logits=False, **K_AND_P),
    "eight-float64": route(EIGHT, dtype=np.float64, min_p=0.05),
    "eight-unaligned": route(EIGHT, layout="unaligned", top_p=0.5),
    "eight-transposed": route(EIGHT, layout="transposed", dtype=BFLOAT16, top_k=5),
    "eight-mixed": route(
        EIGHT, temperature=each_row(0, 0.7, 1), top_k=each_row(0, 40), top_p=each_row(1, 1, 0.9)
    ),
    "medium-k": route(EIGHT, "broad", top_k=250, top_p=0.95),
    "large-k": route(EIGHT, "broad", top_k=5000, top_p=0.95),
    "rising": route(EIGHT, "rising", **K_AND_P),
    "flat": route(EIGHT, "flat", top_k=50),
    "masked-finite": route(EIGHT, "masked-finite", top_k=200),
    "ties-keep": route(EIGHT, "few-levels", ties="keep", top_k=300, top_p=0.8),
    "ties-transformers": route(EIGHT, "two-valued", ties="transformers", top_p=0.4),
    "joint": route(EIGHT, "broad", order="joint", top_k=50, top_p=0.3),
    "min-p-first": route(EIGHT, order="min-p-first", min_p=0.001, min_keep=3, top_p=0.9),
    "temperature-last": route(EIGHT, order="temperature-last", temperature=3, top_p=0.9),
    "short-history": route(EIGHT, history=history(30), penalty_window=9, **PENALTIES),
    "long-history": route(EIGHT, history=history(9000), prompt_length=99, top_p=0.9, **PENALTIES),
    "sparse-bias": route(EIGHT, bias=sparse_bias, **K_AND_P),
    "dense-bias-and-mask": route(EIGHT, bias=dense_bias, mask=mask, top_p=0.9),
    "bitmask": route(EIGHT, bitmask=bitmask, vocab_offset=91, **K_AND_P),
    "count": route(EIGHT, count=each_row(20_011, 1, 0, 4097), **K_AND_P),
    "ids": route(EIGHT, ids=ids, history=history(50), top_p=0.9, **PENALTIES),
    "draws": route(EIGHT, n=5, top_p=0.9),
    "draws-top-k": route(EIGHT, n=40, logprobs=0, **K_AND_P),
    "draws-shared": route(EIGHT, "broad", n=100, logprobs=0, spoiled=True),
    "deep-p": route(EIGHT, "broad", dtype=BFLOAT16, top_p=0.9, logprobs=0),
    "deep-typical": route(EIGHT, "broad", typical_p=0.9, top_n_sigma=9.0),
    "logprobs-1024": route(EIGHT, "broad", logprobs=1024, top_p=0.9, force_drawn=True),
    "logprobs-3000": route(EIGHT, logprobs=3000, logprobs_of="unfiltered", **K_AND_P),
    "logprobs-raw": route(EIGHT, logprobs=5, logprobs_of="raw", mask=mask, temperature=0.5),
    "filter-probs": route(EIGHT, "broad", filtering=True, logits=False, top_p=0.9),
    "filter-logits": route(EIGHT, filtering=True, spoiled=True, bias=sparse_bias, **K_AND_P),
    "bad-rows": route(EIGHT, spoiled=True, logprobs=3, **K_AND_P),
    "many": route(MANY, spoiled=True, logits=False, **K_AND_P),
    "many-p-alone": route(MANY, dtype=BFLOAT16, top_p=0.9),
    "many-whole-step": route(
        MANY, history=history(300), bitmask=bitmask, logprobs=5, **PENALTIES, **K_AND_P
    ),
    "many-filter": route(MANY, filtering=True, dtype=np.float16, top_k=1500),
    "short": route(SHORT, spoiled=True, logits=False, **K_AND_P),
    "short-whole-step": route(
        SHORT, ids=ids, history=history(99), bias=sparse_bias, logprobs=70, n=3, **PENALTIES
    ),
    "short-filter": route(SHORT, "few-levels", filtering=True, ties="keep", top_p=0.7),
    "many-short": route(MANY_SHORT, dtype=np.float16, top_p=0.9),
    "many-short-spoiled": route((270, 1_025), spoiled=True, top_k=50, logprobs=0),
    "lists": route(
        EIGHT,
        "low-ids-first",
        history=history(300),
        banned=history(40),
        exempt=history(9),
        banned_sequences=sequences,
        history_start=7,
        no_repeat_ngram_size=2,
        ngram_window=99,
        **PENALTIES,
        **K_AND_P,
    ),
    "lifted-minimum": route(
        EIGHT,
        history=history(30),
        prompt_length=9,
        min_tokens=50,
        stop_tokens=[0, 2],
        bitmask=only_first_ids,
        banned=1,
        logprobs=3,
        **K_AND_P,
    ),
    "exempt-from-xtc": route(
        EIGHT, "low-ids-first", xtc_probability=1, xtc_threshold=1e-3, exempt=[0, 5], logprobs=4
    ),
    "skipped": route(EIGHT, spoiled=True, skip=each_row(True, False), logprobs=3, **K_AND_P),
    "skipped-filter": route(SHORT, filtering=True, skip=each_row(True, False), top_p=0.9),
    "many-short-skipped": route(MANY_SHORT, skip=each_row(True, False, False), top_p=0.9),
    "distinct": route(EIGHT, "broad", n=300, replace=False, logprobs=0, spoiled=True),
    "distinct-short": route(SHORT, n=1024, replace=False, ids=ids, top_k=700),
    "one-column": route((2, 1), logprobs=2),
}


@functools.lru_cache(maxsize=1)
def check_of(name):
    return ROUTES[name](name)


@pytest.mark.parametrize("name", ROUTES)
def test_route_on_the_cpu(name, cpu):
    check_of(name)(cpu)


@pytest.mark.sanitize
@pytest.mark.parametrize("name", ROUTES)
def test_route_on_the_gpu(name, cuda):
    with carrier().unpooled():
        check_of(name)(cuda)


@pytest.mark.sanitize
def test_advance_on_the_gpu(cuda):
    rows = make_rows(EIGHT)
    rows[1] = np.nan
    with carrier().unpooled():
        step = cuda.put(np.arange(8))
        cuda.sample_logits(rows, seed=3, step=step, advance=True, check=False, **K_AND_P)
    assert cuda.get(step).tolist() == [1, 1, 3, 4, 5, 6, 7, 8]
