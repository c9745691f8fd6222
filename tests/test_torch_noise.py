"""With torch's noise as the seed, a call gives torch's tokens and moves the stream as torch does.

CUDA noise on the CPU rarely gives another token than on a GPU. The cases here are seeded.
"""

import copy
import functools
import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import tokendraw
from backends import REFERENCE
from compare import assert_close_probs, assert_equal, assert_same_draw
from processes import run_python
from rows import make_probs, make_rows
from tokendraw import Sampler, TorchRNG, reference

GOLDEN = json.loads((Path(__file__).parent / "data" / "torch_golden.json").read_text())["cases"]
NOISES = {
    "cpu": {"device": "cpu"},
    "cuda": {"device": "cuda", "sm_count": 128, "threads_per_sm": 1536},
    "small-cuda": {"device": "cuda", "sm_count": 3, "threads_per_sm": 600},  # many turns a thread
}
PROBS = make_probs((3, 5000))
LOGITS = make_rows((3, 5000), "broad")


@pytest.fixture(params=NOISES)
def stream(request):
    """Makes a `TorchRNG`, for each kind of noise in turn."""
    return functools.partial(TorchRNG, **NOISES[request.param])


# Known answers


@functools.lru_cache(maxsize=4)
def golden_weights(batch, vocab, call):
    mixed = (np.arange(batch * vocab, dtype=np.int64) * 2654435761 + call * 40503) % 1000003
    return ((mixed % 997 + 1) ** 4).astype(np.float32).reshape(batch, vocab)


@pytest.mark.parametrize("case", GOLDEN, ids="{0[device]}-{0[seed]}-{0[batch]}x{0[vocab]}".format)
def test_tokens_recorded_from_torch(case, backend):
    rng = TorchRNG(case["seed"], case["device"], case.get("sm_count"), case.get("threads_per_sm"))
    size = case["batch"] * case["vocab"]
    offsets = case.get("offsets", range(size, 5 * size, size))
    calls = 1 if backend is REFERENCE and size > 200_000 else None  # it is slow
    for call, tokens in enumerate(case["tokens"][:calls]):
        weights = golden_weights(case["batch"], case["vocab"], call)
        assert backend.sample(weights, seed=rng).tolist() == tokens
        assert rng.offset == offsets[call]


@pytest.mark.parametrize(
    ("noise", "expected"),
    [
        ("cpu", [3974, 2514, 2514, 3946, 2491, 2490, 3922, 2477, 2487, 2479]),
        ("cuda", [2537, 2526, 2513, 3960, 3934, 2507, 3946, 3933, 3921, 2478]),
    ],
)
def test_known_text_through_the_whole_chain(noise, expected, backend):
    rng = TorchRNG(1, **NOISES[noise])
    chain = {"temperature": 0.82, "top_k": 64, "top_p": 0.86, "min_keep": 2}
    for s, token in enumerate(expected, 3):
        x = 0.013 * np.arange(1, 4097) + 0.071 * s
        logits = np.float32(3 * np.sin(x) + 1.5 * np.cos(0.37 * x))
        edits = {"history": (37 * np.arange(80) + 11 * s) % 4096, "repetition_penalty": 1.15}
        assert backend.sample_logits(logits, seed=rng, **chain, **edits) == token


def test_torch_is_not_imported():
    run_python("""
        import sys, tokendraw
        for shape in ({}, {"device": "cuda", "sm_count": 132, "threads_per_sm": 2048}):
            ours, theirs = (tokendraw.TorchRNG(0, **shape) for _ in range(2))
            token = tokendraw.sample([0.2, 0.3, 0.5], seed=ours)
            assert token == tokendraw.reference.sample([0.2, 0.3, 0.5], seed=theirs)
        assert "torch" not in sys.modules
    """)


# Beside torch itself

SHAPES = [(1,), (7,), (2, 311), (312,), (5, 64), (3, 5000), (2, 50_257), (2, 2, 1000)]


def multinomial(torch, probs, generator, device="cpu"):
    rows = torch.tensor(probs, device=device).reshape(-1, probs.shape[-1])
    return torch.multinomial(rows, 1, generator=generator).reshape(probs.shape[:-1]).cpu().numpy()


@pytest.mark.parametrize("seed", [5, 2**32 + 5, 2**64 - 1, -3])
def test_multinomial_on_the_cpu(seed, backend, torch):
    rng, generator = TorchRNG(seed), torch.Generator().manual_seed(seed)
    for shape in SHAPES:
        probs = make_probs(shape)
        assert_equal(backend.sample(probs, seed=rng), multinomial(torch, probs, generator))


def test_multinomial_of_what_the_filters_keep(backend, torch):
    rng, generator = TorchRNG(2), torch.Generator().manual_seed(2)
    for filters in ({"top_k": 50}, {"top_p": 0.9}, {"min_p": 0.01}, {"typical_p": 0.5}):
        kept = reference.filter_probs(PROBS, **filters)
        assert_equal(
            backend.sample(PROBS, seed=rng, **filters), multinomial(torch, kept, generator)
        )


EARLIER_USES = {
    "fresh": lambda torch, **where: None,
    "one-word": lambda torch, **where: torch.rand(1, **where),
    "all-but-one-word": lambda torch, **where: torch.rand(623, **where),
    "all-words": lambda torch, **where: torch.rand(624, **where),
    "cached-normal": lambda torch, **where: torch.randn(3, dtype=torch.float64, **where),
    "many": lambda torch, **where: torch.randperm(100_002, **where),
}


def assert_acts_as_torch(torch, ours, theirs, use, draw):
    device = theirs.device
    for shape in SHAPES:
        for generator in (ours, theirs):
            EARLIER_USES[use](torch, generator=generator, device=device)
        probs = make_probs(shape)
        assert_equal(draw(probs, seed=ours), multinomial(torch, probs, theirs, device))
        assert torch.equal(ours.get_state(), theirs.get_state())


@pytest.mark.parametrize("use", EARLIER_USES)
def test_cpu_generator_is_left_as_torch_leaves_it(use, native, torch):
    ours, theirs = (torch.Generator().manual_seed(7) for _ in range(2))
    assert_acts_as_torch(torch, ours, theirs, use, native.sample)


def test_default_cpu_generator(native, torch):
    with torch.random.fork_rng(devices=[]):
        ours, theirs = torch.default_generator.manual_seed(8), torch.Generator().manual_seed(8)
        assert_acts_as_torch(torch, ours, theirs, "one-word", native.sample)


def test_generator_stays_after_greedy_and_raising_calls(native, torch):
    generator = torch.Generator().manual_seed(1)
    before = generator.get_state()
    native.sample_logits(LOGITS, seed=generator, temperature=0)
    with pytest.raises(ValueError, match="probs"):
        native.sample(-PROBS, seed=generator, check=True)
    assert torch.equal(generator.get_state(), before)


def test_reference_refuses_a_generator(torch):
    with pytest.raises(TypeError, match=r"seed .* TorchRNG"):
        reference.sample(PROBS, seed=torch.Generator())


def drawing_on(torch, device):
    return lambda probs, seed: tokendraw.sample(torch.tensor(probs, device=device), seed=seed).cpu()


@pytest.mark.gpu
@pytest.mark.parametrize("seed", [5, 2**40 + 5, 2**64 - 1])
def test_multinomial_on_the_gpu(seed, torch):
    rng, generator = TorchRNG(seed, "cuda"), torch.Generator("cuda").manual_seed(seed)
    for shape in [*SHAPES, (1, 151_936), (12, 151_936), (300, 5000)]:
        probs = make_probs(shape)
        tokens = drawing_on(torch, "cuda")(probs, rng)
        assert_equal(tokens, multinomial(torch, probs, generator, "cuda"))
        assert rng.offset == generator.get_offset()


@pytest.mark.gpu
@pytest.mark.parametrize("use", ["fresh", "one-word", "many"])
@pytest.mark.parametrize("rows_on", ["cpu", "cuda"])
def test_cuda_generator_is_left_as_torch_leaves_it(rows_on, use, torch):
    ours, theirs = (torch.Generator("cuda").manual_seed(7) for _ in range(2))
    assert_acts_as_torch(torch, ours, theirs, use, drawing_on(torch, rows_on))


@pytest.mark.gpu
def test_default_cuda_generator(torch):
    with torch.random.fork_rng(devices=[0]):
        ours = torch.cuda.default_generators[0].manual_seed(8)
        theirs = torch.Generator("cuda").manual_seed(8)
        assert_acts_as_torch(torch, ours, theirs, "one-word", drawing_on(torch, "cuda"))


@pytest.mark.gpu
def test_graph_capture_is_refused(stream, torch):
    rng, probs = stream(0), torch.tensor(PROBS, device="cuda")
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        probs *= 2  # torch warns of an empty graph
        with pytest.raises(ValueError, match="seed"):
            tokendraw.sample(probs, seed=rng)
    assert rng.offset == 0


# With the other settings

HISTORY = np.argsort(-LOGITS)[:, [0, 1, 2, 0, 1, 5, 0, 1]]
SETTINGS = {
    "plain": {},
    "top-k": {"top_k": 50, "top_p": 0.9, "temperature": 0.8},
    "wide-top-k": {"top_k": 3000, "temperature": 3},
    "top-p": {"top_p": 0.95},
    "min-p": {"min_p": 0.001, "order": "temperature-last", "temperature": 2},
    "sigma": {"top_n_sigma": 6, "temperature": 2},
    "typical": {"typical_p": 0.6},
    "cutoffs": {"epsilon_cutoff": 3e-4, "eta_cutoff": 1e-3, "xtc_probability": 0},
    "logprobs": {"logprobs": 5, "force_drawn": True},
    "top-k-logprobs": {"top_k": 20, "logprobs": 3, "logprobs_of": "raw"},
    "edits": {"history": HISTORY, "presence_penalty": 1, "dry_multiplier": 1, "bias": {7: 9.0}},
    "bans": {"history": HISTORY, "no_repeat_ngram_size": 2, "mask": np.arange(5000) % 3 > 0},
    "each-row": {"temperature": np.array([0, 1, 2.0]), "top_k": np.array([5, 0, 70])},
    "count": {"count": np.array([5000, 70, 2500])},
}


def assert_matches_the_reference(backend, stream, logits, calls, **settings):
    ours, theirs = stream(3), stream(3)
    for _ in range(calls):
        expected = reference.sample_logits(logits, seed=theirs, **settings)
        assert_same_draw(backend.sample_logits(logits, seed=ours, **settings), expected)
        assert ours.offset == theirs.offset > 0


@pytest.mark.parametrize("name", SETTINGS)
def test_every_setting_works_with_it(name, stream, native):
    assert_matches_the_reference(native, stream, LOGITS, 2, **SETTINGS[name])


@pytest.mark.sanitize
@pytest.mark.parametrize("name", ["plain", "top-k", "top-p"])
@pytest.mark.parametrize("length", [100, 5000])
def test_routes_on_the_gpu(length, name, stream, cuda):
    assert_matches_the_reference(cuda, stream, LOGITS[:, :length], 1, **SETTINGS[name])


@pytest.mark.parametrize(("first", "end"), [(0, 100), (37, 4200), (4900, 5000)])
def test_shard_draws_what_the_masked_row_would(first, end, stream, backend):
    whole, part = stream(4), stream(4, vocab_size=5000)
    allowed = (np.arange(5000) >= first) & (np.arange(5000) < end)
    for filters in ({}, {"top_k": 20}):
        tokens = backend.sample(PROBS[:, first:end], seed=part, vocab_offset=first, **filters)
        assert_equal(tokens, reference.sample(PROBS * allowed, seed=whole, **filters))
        assert part.offset == whole.offset


@pytest.mark.parametrize("size", [40, 3000])
def test_candidates_draw_what_the_masked_row_would(size, stream, backend):
    whole, part = stream(5), stream(5, vocab_size=5000)
    ids = np.random.default_rng(0).permuted(np.tile(np.arange(5000), (3, 1)), axis=1)[:, :size]
    listed, masked = np.take_along_axis(PROBS, ids, 1), np.zeros_like(PROBS)
    np.put_along_axis(masked, ids, listed, 1)
    for filters in ({}, {"top_p": 0.8}):
        tokens = backend.sample(listed, seed=part, ids=ids, **filters)
        assert_equal(tokens, reference.sample(masked, seed=whole, **filters))
        assert part.offset == whole.offset


def test_scalar_count_cuts_a_padded_row_to_the_vocabulary(stream, backend):
    tokens = backend.sample(PROBS, seed=stream(6, vocab_size=4321), count=4321)
    assert_equal(tokens, reference.sample(PROBS[:, :4321], seed=stream(6)))


# How the stream moves


def test_calls_that_draw_nothing_leave_the_stream(stream, backend):
    rng = stream(0)
    for temperature in (0, -1.0, np.float32(0)):
        tokens = backend.sample_logits(LOGITS, seed=rng, temperature=temperature)
        assert_equal(tokens, LOGITS.argmax(axis=1))
    assert backend.sample(PROBS[:0], seed=rng).shape == (0,)
    assert_close_probs(backend.filter_probs(PROBS, seed=rng), PROBS)
    with pytest.raises(ValueError, match="probs"):
        backend.sample(PROBS * np.float32([[1], [1], [0]]), seed=rng, check=True)
    assert rng.offset == 0
    assert_equal(backend.sample(PROBS, seed=rng), reference.sample(PROBS, seed=stream(0)))


def test_bad_and_greedy_rows_take_their_share(stream, backend):
    ours, theirs = stream(0), stream(0)
    probs = PROBS * np.float32([[0], [1], [1]])
    expected = reference.sample(PROBS, seed=theirs)
    assert backend.sample(probs, seed=ours, check=False).tolist() == [-1, *expected[1:]]
    backend.sample_logits(LOGITS, seed=ours, temperature=np.zeros(3))
    reference.sample(PROBS, seed=theirs)
    assert ours.offset == theirs.offset
    assert_equal(backend.sample(PROBS, seed=ours), reference.sample(PROBS, seed=theirs))


def test_offset_can_be_set(stream, backend):
    rng = stream(9)
    drawn = [(rng.offset, backend.sample(PROBS, seed=rng)) for _ in range(3)]
    for rng.offset, tokens in reversed(drawn):
        assert_equal(backend.sample(PROBS, seed=rng), tokens)


def test_cuda_counter_carries_into_its_second_word(native):
    def stream(seed):
        rng = TorchRNG(seed, **NOISES["small-cuda"])
        rng.offset = 4 * (2**32 - 1)
        return rng

    assert_matches_the_reference(native, stream, LOGITS, 2, temperature=3)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copy_goes_on_by_itself(clone, stream, backend):
    rng = stream(1, vocab_size=5001)
    backend.sample(PROBS, seed=rng)
    twin = clone(rng)
    first = [backend.sample(PROBS, seed=rng).tolist() for _ in range(2)]
    assert [backend.sample(PROBS, seed=twin).tolist() for _ in range(2)] == first


STORED = (
    b"ctokendraw\nTorchRNG\n)\x81(dVformat\nI1\nsVseed\nI1234\nsVdevice\nVcpu\nsVsm_count\nNs"
    b"Vthreads_per_sm\nNsVvocab_size\nNsVoffset\nI4096\nsVwords\nNsb."
)


def test_stored_pickle_resumes(backend):
    rng = pickle.loads(STORED)
    assert backend.sample(golden_weights(1, 4096, 1), seed=rng).tolist() == [1200]
    assert rng.__getstate__()["format"] == 1


def test_pickle_of_a_later_format_is_refused():
    with pytest.raises(ValueError, match="format 2"):
        pickle.loads(STORED.replace(b"format\nI1", b"format\nI2"))


def test_sampler_passes_no_step(stream):
    sampler, rng = Sampler(seed=stream(2), top_p=0.9), stream(2)
    for _ in range(2):
        assert_equal(sampler(LOGITS), reference.sample_logits(LOGITS, seed=rng, top_p=0.9))
        assert_equal(sampler.from_probs(PROBS), reference.sample(PROBS, seed=rng, top_p=0.9))
        sampler = pickle.loads(pickle.dumps(sampler))


# Refusals


@pytest.mark.parametrize(
    ("name", "vocab_size", "settings"),
    [
        ("step", None, {"step": 0}),
        ("lane", None, {"lane": 0}),
        ("n", None, {"n": 1}),
        ("step|advance", None, {"step": np.zeros(3, np.int64), "advance": True}),
        ("xtc_probability", None, {"xtc_probability": 0.5}),
        ("xtc_probability", None, {"xtc_probability": np.array([0, 0.5, 0])}),
        ("vocab_size", None, {"vocab_offset": 1}),
        ("vocab_size", None, {"ids": np.tile(np.arange(5000), (3, 1))}),
        ("vocab_size", 4999, {}),
        ("vocab_size", 5000, {"vocab_offset": 1}),
        ("vocab_size", 5000, {"vocab_offset": 2, "count": 4999}),
        ("vocab_size", 4999, {"count": np.array([1, 2, 3])}),
        ("ids", 5000, {"ids": np.tile(np.arange(1, 5001), (3, 1)), "check": True}),
    ],
)
def test_refused_call_leaves_the_stream(name, vocab_size, settings, backend):
    rng = TorchRNG(0, vocab_size=vocab_size)
    with pytest.raises(ValueError, match=rf"\b({name})\b"):
        backend.sample(PROBS, seed=rng, **settings)
    assert rng.offset == 0


def test_verify_refuses_it(stream, backend):
    with pytest.raises(ValueError, match="seed"):
        backend.verify([1, 2], LOGITS, seed=stream(0))


def test_id_past_the_vocabulary_in_device_memory(stream, cuda):
    ids, rng = np.array([[0, 9], [0, 10]]), stream(0, vocab_size=10)
    assert cuda.sample([[0, 1], [1, 1]], seed=rng, ids=ids, check=False).tolist() == [9, -1]


def test_reference_must_be_told_the_shape_of_the_gpu():
    with pytest.raises(ValueError, match="sm_count"):
        reference.sample(PROBS, seed=TorchRNG(0, "cuda"))


@pytest.mark.parametrize(
    ("error", "name", "value"),
    [
        (TypeError, "seed", 1.5),
        (ValueError, "device", "mps"),
        (ValueError, "sm_count", 0),
        (ValueError, "threads_per_sm", 255),
        (ValueError, "vocab_size", 0),
    ],
)
def test_refused_arguments(error, name, value):
    with pytest.raises(error, match=name):
        TorchRNG(**{"seed": 0, "device": "cuda", name: value})


def test_only_the_offset_can_be_assigned():
    rng = TorchRNG(-1, "cuda", 132, 2048, 50)
    shown = {"seed": 2**64 - 1, "device": "cuda", "sm_count": 132, "threads_per_sm": 2048}
    for name, value in {**shown, "vocab_size": 50}.items():
        assert getattr(rng, name) == value
        with pytest.raises(AttributeError):
            setattr(rng, name, value)
    for offset in (-4, 3, 2**64):
        with pytest.raises(ValueError, match="offset"):
            rng.offset = offset
