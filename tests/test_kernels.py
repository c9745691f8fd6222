"""Which of the GPU's kernels and routes settle a call, each with the reference's results."""

import contextlib

import numpy as np
import pytest

from backends import forced
from compare import assert_same_draw
from layouts import BFLOAT16
from problems import Problem
from rows import make_rows, pack_bits
from tokendraw import _native, reference

ROWS, VOCAB = 2, 32_003
LOGITS = make_rows((ROWS, VOCAB), dtype=BFLOAT16)
BEST = np.argsort(-LOGITS.astype(np.float32))[:, :300]
K_P = {"top_k": 50, "top_p": 0.9}
PENALTIES = {"history": BEST[:, ::3], "repetition_penalty": 1.1, "presence_penalty": 0.2}
BITMASK = {"bitmask": pack_bits(np.random.default_rng(0).random((ROWS, VOCAB)) < 0.97)}
RAW = {"logprobs": 5, "logprobs_of": "raw"}

# Every row of the call takes these routes, and no other.
CALLS = {
    "greedy": ({"temperature": 0}, "plain greedy"),
    "temperature": ({"temperature": 0.8}, "plain race"),
    "min-p": ({"min_p": 0.05}, "plain race"),
    "k-p": (K_P, "plain top_k"),
    "k-p-as-transformers": ({**K_P, "ties": "transformers"}, "plain top_k"),
    "p": ({"top_p": 0.95}, "plain race"),
    "p-with-min-keep": ({"top_p": 0.95, "min_keep": 2}, "serve streamed finish deferred"),
    "joint": ({**K_P, "order": "joint"}, "plain finish"),
    "row-k": ({"top_k": np.array([5, 400])}, "plain top_k"),
    "row-temperature": ({"temperature": np.array([0.5, 0.9]), "top_p": 0.9}, "serve streamed race"),
    "temperature-logprob": ({"temperature": 0.8, "logprobs": 0}, "serve streamed tallied race"),
    "k-p-raw": (K_P | RAW, "serve streamed tallied top_k"),
    "p-logprob": ({"top_p": 0.95, "logprobs": 0}, "serve streamed race"),
    "k-p-penalties": (K_P | PENALTIES, "serve quickly_patched streamed top_k"),
    "p-penalties": ({"top_p": 0.95} | PENALTIES, "serve quickly_patched streamed race"),
    "penalties-logprob": (
        {"logprobs": 3} | PENALTIES | BITMASK,
        "serve quickly_patched streamed tallied race",
    ),
    "k-p-bitmask": (K_P | BITMASK, "serve streamed top_k"),
    "k-p-bias": (
        {**K_P, "bias": (BEST[0], np.linspace(-9, 9, 300, dtype=np.float32))},
        "serve quickly_patched streamed top_k",
    ),
    "greedy-whole-step": (
        {"temperature": 0} | PENALTIES | BITMASK | RAW,
        "serve quickly_patched streamed tallied greedy",
    ),
    "n-gram-ban": ({"history": BEST % 7, "no_repeat_ngram_size": 2}, "serve streamed race"),
    "dense-bias": ({**K_P, "bias": np.linspace(0, 1, VOCAB, dtype=np.float32)}, "general top_k"),
    "large-k": ({"top_k": 1000, "top_p": 0.9}, "serve streamed finish"),
    "huge-k": ({"top_k": 9000}, "serve streamed finish surveyed"),
    "deep-p-logprob": (
        {"top_p": 0.9, "temperature": 2, "logprobs": 0},
        "serve streamed race surveyed",
    ),
    "draws": ({"n": 70}, "general streamed finish"),
    "top-h": ({"top_h": 0.5}, "general streamed finish"),
}
SHAPES = {
    "as-chosen": {},
    "no-clusters": {"clusters": False},
    "small-blocks": {"crew": 2, "block": 64},
    "wide-crew": {"crew": 13},
}


@contextlib.contextmanager
def counting(kernels, **force):
    """Gives a dict that, after the block, has how many rows took each route."""
    names, taken = _native._routes().split(), {}
    counts = kernels.put(np.zeros(len(names), np.uint32))
    interface = getattr(counts, "__cuda_array_interface__", None) or counts.__array_interface__
    with forced(counts=interface["data"][0], **force):
        yield taken
    taken |= {name: n for name, n in zip(names, kernels.get(counts).tolist(), strict=True) if n}


def routes_of(kernels, settings, rows=LOGITS, logits=True, **force):
    """Checks a call's results, and gives its routes."""
    with counting(kernels, **force) as taken:
        Problem("routes", logits, rows, {"seed": 3, "step": 4, **settings}).check_draw(kernels)
    return taken


pytestmark = pytest.mark.filterwarnings("ignore::tokendraw.SeedReuseWarning")


@pytest.mark.parametrize("shape", ["as-chosen", "no-clusters", "wide-crew"])
@pytest.mark.parametrize("call", CALLS)
def test_a_call_takes_the_route_meant_for_it(call, shape, kernels):
    settings, routes = CALLS[call]
    assert routes_of(kernels, settings, **SHAPES[shape]) == dict.fromkeys(routes.split(), ROWS)


@pytest.mark.parametrize("call", CALLS)
def test_the_general_kernel_serves_it_in_small_blocks(call, kernels):
    taken = routes_of(kernels, CALLS[call][0], serve=False, **SHAPES["small-blocks"])
    assert (taken["general"], {"plain", "serve"} & taken.keys()) == (ROWS, set())


@pytest.mark.parametrize("call", CALLS)
def test_a_new_feature_switches_every_shortcut_off(call, kernels):
    taken = routes_of(kernels, CALLS[call][0], shortcuts=False)
    assert taken == dict.fromkeys({"general", "finish"} | (taken.keys() & {"surveyed"}), ROWS)


@pytest.mark.parametrize(("filters", "route"), [({}, "race"), (K_P, "top_k")])
def test_drafts_with_probabilities_take_a_quick_route(filters, route, kernels):
    rng = np.random.default_rng(0)
    target = make_rows((8, 2, 5000))
    probs = np.exp(target[:, :1] + rng.normal(0, 1, (8, 1, 5000))).astype(np.float32)
    call = np.argsort(-probs)[np.arange(8), :, np.arange(8) % 2 * 30], target, probs
    with counting(kernels) as taken:
        got = kernels.verify(*call, seed=3, step=4, **filters)
    want = reference.verify(*call, seed=3, step=4, **filters)
    assert (got.tokens.tolist(), set(want.count)) == (want.tokens.tolist(), {1, 2})
    assert taken == {"general": 16, "streamed": 16, route: 16}


def test_a_finite_mask_leaves_top_k_its_quick_route(kernels):
    rows = np.full((ROWS, VOCAB), -1e9, np.float32)
    rows[:, 3:9000:1000] = np.arange(9)
    assert routes_of(kernels, K_P | {"ties": "transformers"}, rows) == {"plain": 2, "top_k": 2}


def test_each_row_of_a_server_takes_its_own_route(kernels):
    settings = {"temperature": np.array([0, 1, 1, 1]), "top_k": np.array([0, 50, 0, 0])}
    settings["top_p"] = np.array([1, 1, 0.9, 1])
    rows = make_rows((4, VOCAB))
    rows[3, -1] = np.nan
    taken = routes_of(kernels, settings, rows)
    assert taken == {"serve": 4, "streamed": 4, "greedy": 1, "top_k": 1, "race": 1, "finish": 1}


def test_many_short_rows_go_in_bulk(kernels):
    rows, k = make_rows((301, 130), dtype=BFLOAT16), {"top_k": 50}
    assert routes_of(kernels, k, rows) == {"bulk": 301, "held": 301}
    assert routes_of(kernels, k, rows, bulk=False) == {"plain": 301, "top_k": 301}


@pytest.mark.parametrize("extra", [{"bias": np.ones(VOCAB, np.float32)}, {"mask": LOGITS > -3}])
def test_raw_logprobs_of_rows_at_odd_addresses(extra, kernels):
    settings = {"seed": 1, "step": 0, **RAW, **extra}
    drawn = kernels.sample_logits(LOGITS, **settings)
    assert_same_draw(drawn, reference.sample_logits(LOGITS, **settings))
