"""Arrays in and out: shapes, types, strides and libraries on the host."""

import functools
import mmap

import numpy as np
import pytest

import tokendraw
from backends import REFERENCE
from compare import FIELDS, assert_close, assert_close_probs, assert_equal, bits
from layouts import FLOATS, LAYOUTS, lay_out
from problems import Problem
from rows import make_probs, make_rows, pack_bits
from tokendraw import reference

SETTINGS = {"top_k": 50, "top_p": 0.9, "seed": 2, "step": 0}
PROBS = make_probs((3, 4501))
TOKENS = REFERENCE.sample(PROBS, **SETTINGS)


@functools.lru_cache(maxsize=1)
def laid_out(dtype, layout):
    probs, logits = make_probs((2, 4501), dtype=dtype), make_rows((2, 2, 131), dtype=dtype)
    return [
        Problem(layout, False, lay_out(probs, layout), SETTINGS),
        Problem(layout, True, lay_out(logits, layout), SETTINGS),
    ]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_each_type_in_each_layout(dtype, layout, native):
    for problem in laid_out(dtype, layout):
        problem.check(native)


@pytest.mark.parametrize("dtype", FLOATS[1:3], ids=str)
def test_every_finite_half_widens_exactly(dtype, backend):
    logits = np.arange(2**16, dtype=np.uint16).view(dtype)
    logits = logits[np.isfinite(logits.astype(np.float32))]
    assert_equal(backend.filter_logits(logits), logits.astype(np.float32), "logits")


def test_last_position_of_a_padded_vocabulary(backend):
    output = np.full((3, 2, 4608), np.nan, np.float32)
    output[:, -1, :4501] = PROBS
    assert_equal(backend.sample(output[:, -1, :4501], **SETTINGS), TOKENS)


@pytest.mark.parametrize("source", [PROBS[:1], PROBS[:, :1]], ids=["rows", "columns"])
def test_stride_of_0(source, native):
    Problem("broadcast", False, np.broadcast_to(source, PROBS.shape), SETTINGS).check(native)


def test_rows_more_than_4_gib_apart(cpu):
    gap = 2**32 + 64
    try:
        memory = mmap.mmap(-1, gap + PROBS[0].nbytes)  # only the pages in use are ever touched
    except OSError:
        pytest.skip("4 GiB of address space is not to be had")
    probs = np.ndarray((2, PROBS.shape[1]), np.float32, memory, strides=(gap, 4))
    probs[...] = PROBS[:2]
    assert_equal(cpu.sample(probs, **SETTINGS), TOKENS[:2])


@functools.lru_cache(maxsize=1)
def million_columns():
    return Problem("long row", True, make_rows((1_000_003,)), SETTINGS)


def test_million_columns(native):
    million_columns().check(native)


@pytest.mark.parametrize("batch", [(0,), (3, 0), (0, 2)], ids=str)
def test_empty_batch(batch, backend):
    rows = np.zeros((*batch, 7), np.float32)
    assert_equal(backend.sample(rows, seed=0, top_k=np.ones(batch, int)), np.zeros(batch, np.int64))
    assert_equal(backend.filter_logits(rows), rows)


def test_one_row_gives_a_numpy_int64(host):
    assert type(host.sample(PROBS[0], **SETTINGS)) is np.int64


@pytest.mark.parametrize("module", [tokendraw, reference], ids=["native", "reference"])
class TestSignatures:
    def test_positional_arguments(self, module):
        assert_equal(module.sample(PROBS, 50, 0.9, 2, step=0), TOKENS)
        assert_close_probs(module.filter_probs([4, 3, 2, 1], 3, 0.5), [4 / 7, 3 / 7, 0, 0])

    def test_input_by_name(self, module):
        assert module.sample(probs=[0, 1]) == module.sample_logits(logits=[-np.inf, 0]) == 1

    def test_settings_of_logits_are_keywords(self, module):
        for function in (module.sample_logits, module.filter_logits):
            with pytest.raises(TypeError):
                function([0, 1], 50)

    @pytest.mark.parametrize(
        "probs",
        [[0, 0, 3], (0.0, 0.0, 0.5), np.uint8([0, 0, 9]), np.array([0, 0, 1], ">f4")],
        ids=["list", "tuple", "integers", "big-endian"],
    )
    def test_whatever_numpy_reads_as_real_numbers(self, probs, module):
        assert module.sample(probs) == 2


@pytest.mark.parametrize("shape", [(), (1, 1), (2, 1), (1, 3), (2, 3), (2, 3, 1), (2, 1, 1)])
def test_shapes_of_a_setting(shape, backend):
    top_k = np.arange(1, 1 + np.prod(shape, dtype=int)).reshape(shape)
    kept = np.count_nonzero(backend.filter_probs(np.ones((2, 3, 8)), top_k=top_k), axis=-1)
    assert kept.tolist() == np.broadcast_to(top_k.reshape(shape[:2]), (2, 3)).tolist()


@pytest.mark.parametrize("length", [100, 9000])
def test_inputs_are_never_written(length, backend):
    rng = np.random.default_rng(0)
    operands = {
        "rows": make_rows((2, length)),
        "history": rng.integers(length, size=(2, 500)),
        "bias": np.ones(length, np.float32),
        "mask": rng.random(length) < 0.9,
        "bitmask": pack_bits(rng.random(length) < 0.9),
        "temperature": np.float32([0.5, 2]),
    }
    placed = {name: backend.put(array.copy()) for name, array in operands.items()}
    backend.sample_logits(repetition_penalty=2, logprobs=3, **placed, **SETTINGS)
    backend.filter_logits(repetition_penalty=2, top_p=0.5, **placed)
    for name, array in operands.items():
        assert bits(backend.get(placed[name])) == bits(array), name


@pytest.mark.parametrize("layout", ["packed", "unaligned", "transposed", "all-reversed"])
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("n", [None, 2])
def test_out_takes_the_tokens(n, dtype, layout, native):
    expected = REFERENCE.sample(PROBS, n=n, **SETTINGS).astype(dtype)
    out = native.put(lay_out(np.full_like(expected, -7), layout))
    assert tokendraw.sample(native.put(PROBS), n=n, out=out, **SETTINGS) is out
    assert_equal(native.get(out), expected)


def test_out_leaves_its_gaps_alone(native):
    table = native.put(np.full((3, 3), -7, np.int32))
    native.sample(PROBS, out=table[:, 1], **SETTINGS)
    assert native.get(table).tolist() == [[-7, token, -7] for token in TOKENS.tolist()]


def test_out_beside_logprobs(native):
    out = native.put(np.zeros(3, np.int64))
    assert tokendraw.sample(native.put(PROBS), logprobs=2, out=out, **SETTINGS).tokens is out
    assert_equal(native.get(out), TOKENS)


@pytest.mark.parametrize("layout", ["packed", "odd-rows", "unaligned", "transposed"])
def test_out_takes_the_filtered_rows(layout, native):
    out = native.put(lay_out(np.full_like(PROBS, 7), layout))
    assert tokendraw.filter_probs(native.put(PROBS), top_k=50, out=out) is out
    assert_close_probs(native.get(out), REFERENCE.filter_probs(PROBS, top_k=50))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_torch_tensor_on_the_cpu(dtype, torch):
    tensor = torch.tensor(PROBS.T.copy(), dtype=getattr(torch, dtype.name), requires_grad=True).T
    tokens = tokendraw.sample(tensor, torch.tensor([5, 50, 500]), seed=torch.tensor(2), step=0)
    assert type(tokens) is torch.Tensor
    probs = tensor.detach().float().numpy()
    assert_equal(tokens.numpy(), REFERENCE.sample(probs, top_k=[5, 50, 500], seed=2))


def test_torch_results_on_the_cpu(torch):
    tensor, step, out = torch.tensor(PROBS), torch.zeros(3).int(), torch.zeros(3).long()
    result = tokendraw.sample(tensor, 50, 0.9, 2, step=step, advance=True, out=out, logprobs=2)
    assert {type(getattr(result, name)) for name in FIELDS} == {torch.Tensor}
    assert (out.tolist(), step.tolist()) == (TOKENS.tolist(), [1, 1, 1])
    assert tokendraw.sample(tensor[0]).shape == ()
    assert_close(tokendraw.filter_logits(tensor).numpy(), PROBS)


def test_jax_array_on_the_cpu(jax):
    tokens = tokendraw.sample(jax.device_put(PROBS, jax.devices("cpu")[0]), **SETTINGS)
    assert isinstance(tokens, jax.Array)
    assert tokens.tolist() == TOKENS.tolist()
