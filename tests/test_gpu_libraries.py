"""Device arrays of each library go in, and results come back in that library."""

import gc

import numpy as np
import pytest

import tokendraw
from backends import REFERENCE, carrier
from compare import FIELDS, assert_close_probs, assert_equal, assert_same_draw
from layouts import FLOATS
from rows import make_probs

pytestmark = pytest.mark.gpu

SETTINGS = {"top_k": 50, "top_p": 0.9, "seed": 2, "step": 0}
PROBS = make_probs((3, 9001))
TOKENS = REFERENCE.sample(PROBS, **SETTINGS)


def assert_results(probs, expected_from, array_type, to_numpy):
    """Tokens, logprobs and filtered rows are right, and all of `array_type`."""

    def checked(result):
        assert isinstance(result, array_type)
        return to_numpy(result)

    expected = REFERENCE.sample(expected_from, logprobs=3, **SETTINGS)
    assert_equal(checked(tokendraw.sample(probs, **SETTINGS)), expected.tokens)
    result = tokendraw.sample(probs, logprobs=3, **SETTINGS)
    assert_same_draw(tokendraw.Draw(*(checked(getattr(result, name)) for name in FIELDS)), expected)
    filtered = checked(tokendraw.filter_probs(probs, top_k=50))
    assert_close_probs(filtered, REFERENCE.filter_probs(expected_from, top_k=50))


def from_torch(tensor):
    assert tensor.is_cuda
    return tensor.cpu().numpy()


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_torch(dtype, torch):
    host = torch.tensor(PROBS).to(getattr(torch, dtype.name))
    output = torch.zeros(3, 2, 9088, dtype=host.dtype, device="cuda")
    output[:, -1, :9001] = host.cuda()
    probs = output.requires_grad_()[:, -1, :9001]
    assert_results(probs, host.float().numpy(), torch.Tensor, from_torch)


def test_torch_single_row_and_empty_batch(torch):
    probs = torch.tensor(PROBS, device="cuda")
    assert_equal(from_torch(tokendraw.sample(probs[0], **SETTINGS)), TOKENS[0])
    assert_equal(from_torch(tokendraw.sample(probs[:0], **SETTINGS)), TOKENS[:0])


def test_torch_in_inference_mode_with_out_and_advance(torch):
    with torch.inference_mode():
        probs = torch.tensor(PROBS, device="cuda")
        out, step = torch.zeros(2, 3, dtype=torch.int32, device="cuda")
        seed = torch.tensor(2, device="cuda")
        assert tokendraw.sample(probs, 50, 0.9, seed, step=step, advance=True, out=out) is out
    assert (out.tolist(), step.tolist()) == (TOKENS.tolist(), [1, 1, 1])


def test_torch_on_a_device_that_is_not_current(torch):
    if torch.cuda.device_count() < 2:
        pytest.skip("there is only one CUDA device")
    probs = torch.tensor(PROBS, device="cuda:1")
    tokens = tokendraw.sample(probs, **SETTINGS)
    assert (tokens.device, torch.cuda.current_device()) == (probs.device, 0)
    assert_equal(from_torch(tokens), TOKENS)
    with pytest.raises(ValueError, match="top_k"):
        tokendraw.sample(probs, top_k=torch.tensor([1, 2, 3], device="cuda:0"))


def test_operands_of_other_libraries(torch):
    tokens = tokendraw.sample(
        torch.tensor(PROBS, device="cuda"),
        top_k=carrier().upload(np.full(3, 50)),
        top_p=torch.full((3,), 0.9),
        seed=np.array(2),
        step=[0, 0, 0],
    )
    assert_equal(from_torch(tokens), TOKENS)


def test_device_operand_beside_host_input_is_refused():
    with pytest.raises((TypeError, ValueError), match="top_k"):
        tokendraw.sample(PROBS, top_k=carrier().upload(np.full(3, 50)))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_cupy(dtype):
    cupy = pytest.importorskip("cupy")
    probs = PROBS.astype(dtype)
    assert_results(carrier().upload(probs), probs, cupy.ndarray, cupy.asnumpy)


def test_cupy_views_and_operands_need_no_python(monkeypatch):
    cupy = pytest.importorskip("cupy")
    probs = cupy.array(PROBS[::-1].T, order="C").T[::-1]
    step, out = cupy.zeros((3, 2), cupy.int32).T
    tokendraw.sample(probs, **SETTINGS)  # the first call finds the library
    for helper in "describe", "allocate", "deliver":
        monkeypatch.delattr(f"tokendraw._libraries.{helper}")
    with cupy.cuda.Stream():
        assert_results(probs, PROBS, cupy.ndarray, cupy.asnumpy)
        assert_results(probs[0], PROBS[0], cupy.ndarray, cupy.asnumpy)
        tokendraw.sample(probs, 50, 0.9, cupy.array(2), step=step, advance=True, out=out)
        assert (out.tolist(), step.tolist()) == (TOKENS.tolist(), [1, 1, 1])


def test_cupy_arrays_that_are_empty_or_unreadable():
    cupy = pytest.importorskip("cupy")
    assert_equal(tokendraw.sample(cupy.array(PROBS[:0]), **SETTINGS).get(), TOKENS[:0])
    assert tokendraw.sample(cupy.array(PROBS), logprobs=0, **SETTINGS).top_ids.shape == (3, 0)
    with pytest.raises(TypeError, match="probs has type complex64"):
        tokendraw.sample(cupy.ones(3, cupy.complex64))


def test_cupy_rows_more_than_4_gib_apart():
    cupy = pytest.importorskip("cupy")
    gap = 2**32 + 64
    memory = cupy.cuda.MemoryPointer(cupy.cuda.Memory(gap + PROBS[0].nbytes), 0)
    for row in range(2):
        (memory + row * gap).copy_from_host(PROBS[row].ctypes.data, PROBS[row].nbytes)
    probs = cupy.ndarray((2, PROBS.shape[1]), np.float32, memory, (gap, 4))
    assert_equal(tokendraw.sample(probs, **SETTINGS).get(), TOKENS[:2])


def test_numba():
    numba_cuda = pytest.importorskip("numba.cuda")
    probs = numba_cuda.to_device(PROBS)
    assert_results(probs, PROBS, type(probs), carrier().download)


def test_jax(jax):
    def from_jax(array):
        assert array.devices() == {jax.devices()[0]}
        assert array.dtype in (np.int32, np.float32)
        return np.asarray(array).astype(np.int64 if array.dtype == np.int32 else np.float32)

    for dtype in FLOATS[:3]:
        probs = PROBS.astype(dtype)
        assert_results(jax.device_put(probs), probs, jax.Array, from_jax)


def test_jax_in_x64_mode(jax):
    jax.config.update("jax_enable_x64", True)
    try:
        assert_equal(np.asarray(tokendraw.sample(jax.device_put(PROBS), **SETTINGS)), TOKENS)
    finally:
        jax.config.update("jax_enable_x64", False)


def test_jax_array_is_never_written(jax):
    probs, zeros = jax.device_put(PROBS), jax.device_put(np.zeros(3, np.int32))
    with pytest.raises((TypeError, ValueError), match="out"):
        tokendraw.sample(probs, out=zeros)
    with pytest.raises((TypeError, ValueError), match="step"):
        tokendraw.sample(probs, step=zeros, advance=True)


class Bare:
    """A device array of no known library, which gives the required keys and `extra` ones."""

    def __init__(self, array, read_only=False, **extra):
        self.owner = carrier().upload(array)
        self.__cuda_array_interface__ = {
            "shape": array.shape,
            "typestr": array.dtype.str,
            "data": (self.owner.__cuda_array_interface__["data"][0], read_only),
            "version": 3,
            **extra,
        }


@pytest.mark.parametrize("extra", [{}, {"version": 2}, {"stream": 1}, {"strides": None}], ids=str)
def test_bare_interface(extra):
    assert_results(Bare(PROBS, read_only=True, **extra), PROBS, object, carrier().download)


def test_bare_result_owns_its_memory():
    tokens = tokendraw.sample(Bare(PROBS), **SETTINGS)
    others = [tokendraw.sample(Bare(PROBS), seed=seed) for seed in range(5)]
    assert tokens.tolist() == TOKENS.tolist()
    assert others[0].tolist() == REFERENCE.sample(PROBS, seed=0).tolist()
    assert tokendraw.sample(Bare(PROBS[0]), **SETTINGS).tolist() == TOKENS[0]


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_bare_result_lives_on_through_dlpack(library):
    from_dlpack = pytest.importorskip(library).from_dlpack
    tokens = from_dlpack(tokendraw.sample(Bare(PROBS), **SETTINGS))
    gc.collect()
    tokendraw.sample(Bare(PROBS), seed=99).tolist()  # would reuse the memory, had it been freed
    assert tokens.tolist() == TOKENS.tolist()


def test_bare_interface_refusals():
    with pytest.raises((TypeError, ValueError), match="mask"):
        tokendraw.sample(Bare(PROBS, mask=Bare(PROBS > 0)))
    with pytest.raises((TypeError, ValueError), match="stream"):
        tokendraw.sample(Bare(PROBS, stream=0))
    with pytest.raises((TypeError, ValueError), match="out"):
        tokendraw.sample(Bare(PROBS), out=Bare(TOKENS, read_only=True))


def test_array_that_has_only_dlpack():
    owner = carrier().upload(PROBS)

    class OnlyDLPack:
        def __dlpack__(self, **options):
            return owner.__dlpack__(**options)

        def __dlpack_device__(self):
            return owner.__dlpack_device__()

    assert tokendraw.sample(OnlyDLPack(), **SETTINGS).tolist() == TOKENS.tolist()
