"""replace=False gives the first n to finish the race of the plain draw."""

import functools
import itertools

import numpy as np
import pytest

import tokendraw
from backends import REFERENCE
from compare import assert_close, assert_equal
from layouts import BFLOAT16
from problems import Problem
from rows import make_probs, make_rows
from test_kernels import SHAPES, routes_of
from test_reference import assert_fits
from test_token_lists import widened
from tokendraw import TorchRNG, reference

INF, NAN = np.inf, np.nan
DISTINCT = {"replace": False, "seed": 3, "step": 4}


def test_known_arrival_times_give_the_order(backend):
    """Tokens 62 to 67 arrive at 0.026, 0.280, 0.587, 0.177, 0.091 and 0.486."""
    settings = {"vocab_offset": 62, "seed": 7, "step": 3, "lane": 2, "replace": False}
    assert backend.sample([1] * 6, n=6, **settings).tolist() == [62, 66, 65, 63, 67, 64]
    assert backend.sample([1, 20, 1, 0, 1, 10], n=4, **settings).tolist() == [63, 62, 67, 66]


@pytest.mark.parametrize("n", [1, 2, 63, 65, 1024])
@pytest.mark.parametrize("width", [1024, 20_011])
def test_a_flat_row_is_drawn_in_order_of_arrival(width, n, backend):
    times = reference.arrival_times(np.arange(width), 3, 4, [[0], [1]])
    tokens = backend.sample_logits(np.zeros((2, width), np.float32), n=n, **DISTINCT)
    assert_equal(tokens, np.argsort(times)[:, :n])


@pytest.mark.parametrize("width", [40, 20_011])
@pytest.mark.parametrize(("gap", "temperature"), [(100, 1), (1000, 1), (1, 1e-3), (1, 1e-40)])
def test_weights_that_underflow_still_rank(gap, temperature, width, backend):
    best = np.random.default_rng(0).permutation(width)
    row = np.empty(width, np.float32)
    row[best] = -gap * np.arange(width)
    assert_equal(backend.sample_logits(row, n=40, temperature=temperature, **DISTINCT), best[:40])


def test_subnormal_probabilities_still_rank(backend):
    tokens = backend.sample([1e-45, 3e38, 0, 1e-25, 1], n=5, **DISTINCT)
    assert tokens.tolist() == [1, 4, 3, 0, -1]


@pytest.mark.parametrize("width", [100, 20_011])
def test_tokens_behind_a_finite_mask_race_among_themselves(width, backend):
    row = np.full(width, -1e9, np.float32)
    row[[70, 9]] = 0, -100
    rest = np.argsort(reference.arrival_times(np.arange(width), 3, 4))
    expected = [70, 9, *rest[~np.isin(rest, [70, 9])][:6]]
    assert backend.sample_logits(row, n=8, **DISTINCT).tolist() == expected


@pytest.mark.parametrize("width", [100, 20_011])
@pytest.mark.parametrize("ties", ["lowest-id", "transformers"])
def test_rank_decides_where_the_noise_rounds_away(ties, width, backend):
    row = np.full(width, -1e30, np.float32)
    row[70] = 0
    rest = [0, 1, 2] if ties == "lowest-id" else [width - 1, width - 2, width - 3]
    assert backend.sample_logits(row, n=4, ties=ties, **DISTINCT).tolist() == [70, *rest]


@pytest.mark.parametrize("width", [4, 5000])
@pytest.mark.parametrize(
    ("settings", "chances"),
    [
        ({}, {0: 0.2, 1: 0.5, 3: 0.3}),
        ({"top_k": 2}, {1: 0.625, 3: 0.375}),
        ({"top_k": 2, "logprobs_of": "unfiltered"}, {1: 0.5, 3: 0.3}),
        ({"banned": 1, "logprobs_of": "raw"}, {0: 0.2, 3: 0.3}),
        ({"temperature": 0}, {1: 1}),
    ],
    ids=str,
)
def test_each_has_its_own_logprob_and_the_rest_is_padding(settings, chances, width, backend):
    rows = widened([np.log(2), np.log(5), -INF, np.log(3)], width)
    draw = backend.sample_logits(rows, n=7, logprobs=0, **DISTINCT, **settings)
    tokens, padding = draw.tokens[0, : len(chances)].tolist(), 7 - len(chances)
    assert (sorted(tokens), draw.tokens[0].tolist()) == (list(chances), tokens + [-1] * padding)
    assert_close(draw.logprob[0], [np.log(chances[token]) for token in tokens] + [-INF] * padding)


def test_a_short_row_is_not_bad_and_advances(backend):
    step, rows = backend.put(np.array([4, 4])), [[0, 1], [NAN, 1]]
    settings = {"n": 3, "replace": False, "logprobs": 0, "seed": 1}
    assert backend.sample(rows[:1], check=True, **settings).tokens.tolist() == [[1, -1, -1]]
    draw = backend.sample(rows, step=step, advance=True, check=False, **settings)
    assert draw.tokens.tolist() == [[1, -1, -1], [-1, -1, -1]]
    assert_close(draw.logprob, [[0, -INF, -INF], [NAN] * 3])
    assert backend.get(step).tolist() == [5, 4]


def test_without_n_it_is_the_plain_draw(backend):
    rows = make_rows((9, 300), "flat")
    plain = reference.sample_logits(rows, seed=3, step=4)
    assert_equal(backend.sample_logits(rows, **DISTINCT), plain)


def test_none_and_true_replace(backend):
    for replace in None, True:
        assert backend.sample([0, 1], n=3, replace=replace).tolist() == [1, 1, 1]


def test_out_of_another_type_and_stride(native):
    rows = make_rows((3, 5000), "broad")
    out = native.put(np.zeros((3, 70), np.int32, order="F"))
    native.sample_logits(rows, n=70, out=out, **DISTINCT)
    assert native.get(out).tolist() == reference.sample_logits(rows, n=70, **DISTINCT).tolist()


def test_orders_follow_successive_draws(backend):
    p, size = np.array([0.4, 0.3, 0.2, 0.1]), 1500 if backend is REFERENCE else 30_000
    tokens = backend.sample(np.broadcast_to(np.float32(p), (size, 4)), n=3, **DISTINCT)
    chances = np.zeros((4, 4, 4))
    for a, b, c in itertools.permutations(range(4), 3):
        chances[a, b, c] = p[a] * p[b] / (1 - p[a]) * p[c] / (1 - p[a] - p[b])
    assert_fits(tokens @ [16, 4, 1], chances)


# Rows of real size

CASES = {
    "peaked": (151_936, "peaked", np.float32, 8, {}),
    "most": (50_257, "broad", BFLOAT16, 1024, {"temperature": 0.7, "logprobs": 3}),
    "top-k": (50_257, "peaked", np.float32, 30, {"top_k": 50, "top_p": 0.99, "logprobs": 0}),
    "all-that-top-k-keeps": (20_011, "broad", np.float16, 300, {"top_k": 257}),
    "top-p": (20_011, "broad", np.float32, 100, {"top_p": 0.9, "vocab_offset": 37}),
    "tied": (20_011, "two-valued", np.float32, 1024, {"top_k": 3000, "ties": "transformers"}),
    "rising": (20_011, "rising", np.float32, 700, {"temperature": 0.05}),
    "masked-finite": (20_011, "masked-finite", np.float32, 1024, {}),
    "huge": (5000, "huge", np.float32, 33, {"logprobs": 0}),
    "interval": (5000, "broad", np.float32, 64, {"typical_p": 0.6, "xtc_probability": 1}),
    "ids": (5000, "normal", np.float32, 65, {"ids": np.arange(10_000).reshape(2, -1)[:, ::-1] * 7}),
    "short": (100, "peaked", np.float32, 1024, {"history": [1, 2], "presence_penalty": -9}),
}


@functools.lru_cache(maxsize=1)
def problem(case):
    vocab, kind, dtype, n, settings = CASES[case]
    rows = make_rows((2, vocab), kind, dtype=dtype)
    return Problem(case, True, rows, {"n": n, **DISTINCT, **settings})


@pytest.mark.parametrize("case", CASES)
def test_matches_the_reference_and_starts_with_the_plain_draw(case, native):
    problem(case).check_draw(native)
    tokens = problem(case).draw(native, without={"logprobs"})
    assert_equal(tokens[:, 0], problem(case).draw(native, without={"logprobs", "n", "replace"}))
    for row in tokens:
        assert len(set(row[row >= 0])) == np.count_nonzero(row >= 0)


@pytest.mark.parametrize("shape", ["small-blocks", "wide-crew"])
@pytest.mark.parametrize("case", ["most", "top-k", "tied", "masked-finite"])
def test_other_crews(case, shape, kernels):
    assert routes_of(kernels, problem(case).settings, problem(case).rows, **SHAPES[shape])


# Beside torch


@pytest.mark.parametrize(
    ("shape", "n"), [((7,), 7), ((3, 311), 1), ((3, 5000), 50), ((2, 2000), 300)]
)
def test_multinomial_on_the_cpu(shape, n, backend, torch):
    rng, generator = TorchRNG(5), torch.Generator().manual_seed(5)
    probs = make_probs(shape)
    for _ in range(2):
        expected = torch.multinomial(torch.tensor(probs), n, generator=generator)
        assert_equal(backend.sample(probs, n=n, replace=False, seed=rng), expected.numpy())


def test_torch_fills_up_with_tokens_of_chance_0(backend, torch):
    probs = make_probs((3, 300))
    kept = torch.tensor(reference.filter_probs(probs, top_k=4))
    expected = torch.multinomial(kept, 6, generator=torch.Generator().manual_seed(5)).numpy()
    expected[:, 4:] = -1
    assert_equal(backend.sample(probs, top_k=4, n=6, replace=False, seed=TorchRNG(5)), expected)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_generator_is_left_as_torch_leaves_it(device, torch):
    ours, theirs = (torch.Generator(device).manual_seed(7) for _ in range(2))
    for shape, n in ((2, 64), 64), ((3, 5000), 20), ((1, 50_257), 8):
        probs = torch.tensor(make_probs(shape), device=device)
        expected = torch.multinomial(probs, n, generator=theirs)
        assert torch.equal(tokendraw.sample(probs, n=n, replace=False, seed=ours), expected)
        assert torch.equal(ours.get_state(), theirs.get_state())


def test_cuda_noise_gives_the_references_order(native):
    probs, noise = make_probs((3, 5000)), functools.partial(TorchRNG, 5, "cuda", 3, 512)
    expected = reference.sample(probs, n=9, replace=False, seed=noise())
    assert_equal(native.sample(probs, n=9, replace=False, seed=noise()), expected)
