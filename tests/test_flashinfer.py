"""tokendraw.flashinfer means what flashinfer.sampling means.

A test that takes `side` runs on ours with each array library, and on the real package where it is
installed, so that what it expects is known to be FlashInfer's behaviour.
"""

import dataclasses
import inspect
from collections.abc import Callable

import numpy as np
import pytest

import tokendraw.flashinfer as ours

DRAWS = 4000
KEY = {"seed": 11, "offset": 8}
ROW = np.array([0.125, 0.3, 0.125, 0.2, 0.125, 0.075, 0.05, 0], np.float32)
with np.errstate(divide="ignore"):
    INPUTS = {"probs": ROW, "logits": np.log(ROW) + 2}
TIED = [0, 1, 2, 3, 4]
CHAIN = "chain_speculative_sampling"
JOINT = {"filter_apply_order": "joint"}
# A function, its filters, its other arguments, and the tokens of ROW that it keeps.
CASES = [
    ("sampling_from_logits", (), {}, range(7)),
    ("sampling_from_probs", (), {}, range(7)),
    ("top_p_sampling_from_probs", (0.45,), {}, [1, 3]),
    ("top_p_sampling_from_probs", (0.55,), {}, TIED),
    ("top_k_sampling_from_probs", (2,), {}, [1, 3]),
    ("top_k_sampling_from_probs", (3,), {}, TIED),
    ("top_k_sampling_from_probs", (100,), {}, range(7)),
    ("min_p_sampling_from_probs", (0.4,), {}, TIED),
    *(
        (f"top_k_top_p_sampling_from_{kind}", *rest)
        for kind in INPUTS
        for rest in [
            ((2, 0.55), {"top_k_max": 2}, [1]),
            ((2, 0.55), JOINT, [1, 3]),
            ((3, 0.7), {}, TIED),
        ]
    ),
]
SAMPLERS = {name: filters for name, filters, _, _ in CASES}


class Foreign:
    """An array of no known library."""

    def __init__(self, array, *attributes):
        for name in attributes:
            setattr(self, name, getattr(array, name))
        self.owner = array


@dataclasses.dataclass
class Side:
    module: object
    put: Callable
    result_type: type

    def __call__(self, name, *arguments, **keywords):
        """Calls a function with its NumPy arguments as this side's arrays, and gives NumPy's."""

        def put(value):
            return self.put(value) if isinstance(value, np.ndarray) else value

        keywords = {key: put(value) for key, value in keywords.items()}
        result = getattr(self.module, name)(*map(put, arguments), **keywords)
        return tuple(map(self.get, result)) if isinstance(result, tuple) else self.get(result)

    def get(self, array):
        assert isinstance(array, self.result_type)
        return np.array(array.tolist(), str(array.dtype).removeprefix("torch."))


@pytest.fixture
def real(torch):
    return pytest.importorskip("flashinfer.sampling", reason="FlashInfer is not installed")


def make_side(request):
    name, _, where = request.param.partition("-")
    if name in ("torch", "real"):
        torch = request.getfixturevalue("torch")
        module = request.getfixturevalue("real") if name == "real" else ours
        return Side(module, lambda x: torch.tensor(x, device=where), torch.Tensor)
    if name == "jax":
        jax = request.getfixturevalue("jax")
        device = jax.devices(where)[0]
        # JAX would narrow 64-bit arrays.
        return Side(ours, lambda x: x if x.itemsize == 8 else jax.device_put(x, device), jax.Array)
    library = pytest.importorskip("cupy") if where == "cuda" else np
    protocols = {
        "dlpack": ("__dlpack__", "__dlpack_device__"),
        "interface": ("__cuda_array_interface__",),
    }
    if name in protocols:
        return Side(ours, lambda x: Foreign(library.array(x), *protocols[name]), library.ndarray)
    return Side(ours, library.array, library.ndarray)


def sides(*names):
    return [pytest.param(x, marks=[pytest.mark.gpu] if "cuda" in x else []) for x in names]


HOST = ["numpy-cpu", "torch-cpu", "jax-cpu", "dlpack-cpu"]
DEVICE = ["torch-cuda", "cupy-cuda", "jax-cuda", "dlpack-cuda", "interface-cuda"]


@pytest.fixture(params=sides(*HOST, *DEVICE, "real-cuda"))
def side(request):
    return make_side(request)


@pytest.fixture(params=sides("torch-cpu", "torch-cuda", "real-cuda"))
def torch_side(request):
    return make_side(request)


def rows_for(name, count):
    return np.tile(INPUTS[name.rpartition("_")[2]], (count, 1))


def renormalised(kept):
    weights = np.where(np.isin(range(len(ROW)), kept), ROW, 0)
    return weights / weights.sum()


def assert_drawn_from(tokens, chances):
    shares = np.bincount(tokens, minlength=len(chances)) / len(tokens)
    assert (abs(shares - chances) <= 4.5 * np.sqrt(chances * (1 - chances) / len(tokens))).all()


def test_distributions_and_ties(side):
    for name, filters, more, kept in CASES:
        per_row = [np.full(DRAWS, x, np.int32 if type(x) is int else np.float32) for x in filters]
        for settings in filters, per_row:
            print(name, settings, more)
            tokens = side(name, rows_for(name, DRAWS), *settings, **more, **KEY)
            assert (tokens.dtype, tokens.shape) == (np.int32, (DRAWS,))
            assert_drawn_from(tokens, renormalised(kept))


def test_filtered_rows(side):
    probs, logits = rows_for("probs", 2), rows_for("logits", 2)
    expected = np.stack([renormalised([1, 3]), renormalised(TIED)])
    k, p = np.array([2, 3], np.int32), np.array([0.45, 0.55], np.float32)
    warm = np.sqrt(ROW) / np.sqrt(ROW).sum()
    for result, wanted in [
        (side("top_k_renorm_probs", probs, k), expected),
        (side("top_k_renorm_probs", probs, 3, True), expected[[1, 1]]),
        (side("top_p_renorm_probs", probs, p), expected),
        (side("top_p_renorm_probs", probs, 0.45, True), expected[[0, 0]]),
        (side("top_k_mask_logits", logits, k), np.where(expected > 0, logits, -np.inf)),
        (side("softmax", logits), probs),
        (side("softmax", logits, 2.0), [warm, warm]),
        (side("softmax", logits, np.array([2, 1], np.float32)), [warm, ROW]),
    ]:
        assert result.dtype == np.float32
        np.testing.assert_allclose(result, wanted, rtol=1e-5)


def test_types_of_half_precision_results(side):
    probs, logits = rows_for("probs", 2).astype("f2"), rows_for("logits", 2).astype("f2")
    assert side("top_k_renorm_probs", probs, 2).dtype == np.float16
    assert side("top_k_mask_logits", logits, 2).dtype == np.float16
    assert side("top_p_renorm_probs", probs, 0.5).dtype == np.float32
    assert side("softmax", logits).dtype == np.float32
    assert side("top_k_top_p_sampling_from_logits", logits, 1, 0.5).tolist() == [1, 1]


def test_indices_choose_rows_with_their_settings(side):
    probs, k = np.stack([ROW, ROW[::-1], ROW]), np.array([2, 3, 1], np.int32)
    indices = np.tile(np.array([1, 0], np.int32), DRAWS)
    for name, more in [("top_k", ()), ("top_k_top_p", (1.0,))]:
        tokens = side(f"{name}_sampling_from_probs", probs, k, *more, indices, **KEY)
        assert tokens.dtype == np.int32
        assert_drawn_from(tokens[0::2], renormalised(TIED)[::-1])
        assert_drawn_from(tokens[1::2], renormalised([1, 3]))
    one_row = side("sampling_from_probs", probs[:1], np.zeros(DRAWS, np.int32), **KEY)
    assert_drawn_from(one_row, ROW)


def test_tokens_have_the_type_of_indices(torch_side):
    for name, filters in SAMPLERS.items():
        indices = np.array([1, 0, 1], np.int64)
        assert torch_side(name, rows_for(name, 2), *filters, indices).dtype == np.int64


def test_seeds_and_offsets(side):
    def draw(seed, offset):
        return tuple(side("sampling_from_probs", rows_for("probs", 64), seed=seed, offset=offset))

    assert draw(5, 8) == draw(5, 8) == draw(np.array([5]), np.array([8], np.uint64))
    assert draw(5, 8) == draw(np.full(64, 5), np.array([8])) == draw(np.array([5]), np.full(64, 8))
    assert len({draw(5, 8), draw(6, 8), draw(5, 9), draw(5, 8 + 2**32), draw(6, 7)}) == 5
    mixed = draw(np.repeat([5, 6], 32), np.repeat([8, 2**40], 32))
    assert mixed == draw(5, 8)[:32] + draw(6, 2**40)[32:]
    assert draw(5, None) != draw(5, None)
    for seed, offset in [
        (np.array([5]), 8),
        (np.array([5, 6]), np.array([8])),
        (np.array([5], np.int32), np.array([8])),
    ]:
        with pytest.raises(ValueError, match="seed"):
            draw(seed, offset)


def test_generators(torch_side, torch):
    generator = torch.Generator(torch_side.put(ROW).device)

    def two_draws(**source):
        probs = rows_for("probs", 64)
        return [tuple(torch_side("sampling_from_probs", probs, **source)) for _ in range(2)]

    torch.manual_seed(3)
    first = two_draws()
    torch.manual_seed(4)
    assert two_draws(generator=generator.manual_seed(3)) == first
    assert len({*first, *two_draws()}) == 4
    torch.manual_seed(3)
    assert two_draws() == first


def test_return_valid(side):
    probs = np.stack([np.eye(8)[5], np.zeros(8), np.full(8, np.nan)]).astype(np.float32)
    for name, filters, more, _ in CASES:
        if name.endswith("probs"):
            if side.module is not ours and name.startswith("min_p"):
                continue  # FlashInfer's min-p calls a row of zeros valid
            tokens, valid = side(name, probs, *filters, **more, return_valid=True)
            assert (tokens.dtype, valid.dtype) == (np.int32, bool)
            assert (name, tokens.tolist(), valid.tolist()) == (name, [5, 0, 0], [1, 0, 0])


def test_check_nan(side):
    for name, filters in SAMPLERS.items():
        rows = rows_for(name, 2)
        assert side(name, rows, *filters, check_nan=True).shape == (2,)
        rows[1] = np.nan
        # With top-k first, FlashInfer looks only at what top-k has kept.
        more = JOINT if side.module is not ours and len(filters) == 2 else {}
        with pytest.raises(ValueError, match="contains NaN"):
            side(name, rows, *filters, **more, check_nan=True)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"probs": ROW}, ValueError, r"probs has shape \(8,\)"),
        ({"probs": np.zeros((2, 8))}, ValueError, "probs"),
        ({"filter_apply_order": "p"}, ValueError, "filter_apply_order is 'p'"),
        ({"indices": [0.0]}, TypeError, "indices has type float64"),
        ({"indices": [[0]]}, ValueError, r"indices has shape \(1, 1\)"),
        ({"indices": [0, 1, 1], "top_k": [1, 2, 3]}, ValueError, r"top_k has shape \(3,\).*2 rows"),
        ({"generator": np.random.default_rng(0)}, TypeError, "generator is.*torch.Generator"),
        ({"seed": 1.5, "offset": 0}, ValueError, "seed.*float64.*integers"),
    ],
)
def test_bad_arguments(changes, error, message):
    arguments = {"probs": rows_for("probs", 2), "top_k": 2, "top_p": 0.5}
    with pytest.raises(error, match=message):
        ours.top_k_top_p_sampling_from_probs(**arguments | changes)


def chain(drafts, count):
    """Arguments in which the drafter proposes from ROW reversed, and the target holds to ROW."""
    ids = np.random.default_rng(0).choice(8, (count, drafts), p=ROW[::-1]).astype(np.int32)
    return np.tile(ROW[::-1], (count, drafts, 1)), ids, np.tile(ROW, (count, drafts + 1, 1))


def test_chain_follows_the_target_and_counts_drafts(side):
    draft, ids, target = chain(3, DRAWS)
    tokens, accepted, emitted = side(CHAIN, draft, ids, target, **KEY)
    assert (tokens.shape, accepted.shape, emitted.shape) == ((DRAWS, 4), (DRAWS,), (DRAWS,))
    assert tokens.dtype == accepted.dtype == emitted.dtype == np.int32
    assert ((tokens >= 0) == (np.arange(4) <= emitted[:, None])).all()
    assert ((tokens[:, :3] == ids) == (np.arange(3) < emitted[:, None])).all()
    for column in tokens.T:
        assert_drawn_from(column[column >= 0], ROW)
    yes = np.minimum(ROW, ROW[::-1]).sum()
    no = 1 - yes
    assert_drawn_from(emitted, np.array([no, yes * no, yes**2 * no, yes**3]))
    assert_drawn_from(accepted, np.array([no**3, 3 * yes * no**2, 3 * yes**2 * no, yes**3]))


def test_chain_adds_to_its_counters(side):
    one_hot = np.eye(4, dtype=np.float32)
    ids = np.array([[0, 1, 2, 3], [0, 1, 2, 3], [0, 1, 2, 3]], np.int32)
    target = one_hot[[[0, 1, 2, 3, 1], [0, 3, 2, 0, 1], [2, 1, 2, 3, 1]]]
    draft = one_hot[ids]
    draft[2, 2] = draft[1, 3] = one_hot[1]  # drafts to which the drafter gave no chance
    counters = [side.put(np.full(3, start, np.int32)) for start in (10, 20)]
    arguments = map(side.put, (draft, ids, target))
    tokens, *counts = map(side.get, getattr(side.module, CHAIN)(*arguments, *counters))
    assert tokens.tolist() == [[0, 1, 2, 3, 1], [0, 3, -1, -1, -1], [2, -1, -1, -1, -1]]
    assert np.array_equal(counts, [[14, 12, 13], [24, 21, 20]])
    if "jax" not in side.result_type.__module__:
        assert np.array_equal([getattr(x, "owner", x).tolist() for x in counters], counts)


def test_chain_seeds(side):
    def draw(seed, offset):
        return np.column_stack(side(CHAIN, *chain(3, 64), seed=seed, offset=offset)).tolist()

    assert draw(5, 8) == draw(np.array([5]), np.array([8])) == draw(np.full(64, 5), np.array([8]))
    assert draw(6, 8) != draw(5, 8) != draw(5, 12)
    assert draw(np.repeat([5, 6], 32), np.array([8])) == draw(5, 8)[:32] + draw(6, 8)[32:]


def test_chain_with_few_drafts_or_rows():
    draft, ids, target = chain(3, 2)
    ids[:] = [[1, -1, -1], [8, 9, 1]]  # padding, and ids past the vocabulary
    _, accepted, emitted = ours.chain_speculative_sampling(draft, ids, target)
    assert (accepted.tolist(), emitted.tolist()) == ([1, 1], [1, 0])
    for drafts, count in (0, 2), (3, 0):
        tokens, accepted, _ = ours.chain_speculative_sampling(*chain(drafts, count))
        assert (tokens.shape, accepted.tolist()) == ((count, drafts + 1), [0] * count)


@pytest.mark.parametrize(
    ("place", "value", "error", "message"),
    [
        (0, np.ones((2, 4, 8)), ValueError, r"draft_probs has shape \(2, 4, 8\).*\(2, 3, 8\)"),
        (1, np.ones((2, 4), int), ValueError, r"draft_token_ids has shape \(2, 4\).*\(2, 3\)"),
        (1, np.ones((2, 3)), TypeError, "draft_token_ids has type float64"),
        (2, np.ones((2, 8)), ValueError, r"target_probs has shape \(2, 8\)"),
        (2, np.zeros((2, 4, 8)), ValueError, "target"),
        (3, np.ones(3, int), ValueError, r"accepted_token_num has shape \(3,\)"),
        (4, np.ones(2), TypeError, "emitted_draft_token_num has type float64"),
    ],
)
def test_bad_chains(place, value, error, message):
    arguments = [*chain(3, 2), None, None]
    arguments[place] = value
    with pytest.raises(error, match=message):
        ours.chain_speculative_sampling(*arguments)


@pytest.mark.gpu
def test_replays_draw_afresh(torch):
    probs = torch.tensor(rows_for("probs", 64), device="cuda")
    seed, offset = torch.tensor([[5], [0]], device="cuda")
    ours.sampling_from_probs(probs)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        keyed = ours.sampling_from_probs(probs, seed=seed, offset=offset)
        unseeded = ours.sampling_from_probs(probs)
    seen = set()
    for value in range(3):
        offset.fill_(value)
        graph.replay()
        assert torch.equal(keyed, ours.sampling_from_probs(probs, seed=5, offset=value))
        seen.add(tuple(unseeded.tolist()))
    assert len(seen) == 3


@pytest.mark.gpu
def test_same_arguments_as_the_real_package(real):
    def arguments(function):
        parameters = inspect.signature(function).parameters.values()
        return [(x.name, x.default) for x in parameters if x.kind != x.KEYWORD_ONLY]

    for name in ours.__all__:
        assert arguments(getattr(ours, name)) == arguments(getattr(real, name))


@pytest.mark.gpu
def test_a_generator_ends_where_the_real_package_leaves_it(real, torch):
    calls = [(name, [rows_for(name, 5)], filters, more) for name, filters, more, _ in CASES]
    for name, arrays, filters, more in [*calls, (CHAIN, chain(3, 5), (), {})]:
        tensors, offsets = [torch.tensor(x, device="cuda") for x in arrays], []
        for module in ours, real:
            generator = torch.Generator("cuda")
            getattr(module, name)(*tensors, *filters, **more, generator=generator)
            offsets.append(generator.get_offset())
        assert offsets[0] == offsets[1] > 0


@pytest.mark.gpu
@pytest.mark.parametrize("vocab", [32000, 151936])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_whole_vocabularies_against_the_real_package(vocab, dtype, real, torch):
    torch.manual_seed(vocab)
    logits = (4 * torch.randn(8, vocab, device="cuda")).to(getattr(torch, dtype))
    probs, k = real.softmax(logits), torch.arange(1, 801, 100, device="cuda")
    for name, arguments in [
        ("softmax", (logits, 0.7)),
        ("top_k_mask_logits", (logits, k)),
        ("top_k_renorm_probs", (probs.to(logits.dtype), k)),
        ("top_p_renorm_probs", (probs, 0.9)),
    ]:
        result, expected = getattr(ours, name)(*arguments), getattr(real, name)(*arguments)
        torch.testing.assert_close(result, expected)
        assert torch.equal(result > 0, expected > 0)
    chances = real.top_p_renorm_probs(real.top_k_renorm_probs(probs[:1], 300), 0.5)[0]
    indices = torch.zeros(DRAWS, dtype=torch.int32, device="cuda")
    for module in ours, real:
        tokens = module.top_k_top_p_sampling_from_probs(probs[:1], 300, 0.5, indices, **KEY)
        assert_drawn_from(tokens.cpu().numpy(), chances.cpu().numpy().clip(0, 1))
