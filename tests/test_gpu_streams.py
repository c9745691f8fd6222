"""A call takes its place on the caller's stream, and does not wait for it.

Each test keeps a stream busy and has the real input arrive behind that work, so a call that ran
anywhere else would read the decoy. A slow host can only make a test less sharp, not fail it.
"""

import numpy as np
import pytest

import tokendraw
from backends import REFERENCE, carrier
from compare import assert_equal, assert_same_draw
from rows import make_probs

pytestmark = pytest.mark.gpu

SETTINGS = {"top_k": 50, "top_p": 0.9, "seed": 2, "step": 0}
PROBS, DECOY = make_probs((4, 20_011)), make_probs((4, 20_011), seed=1)
TOKENS = REFERENCE.sample(PROBS, **SETTINGS)
CYCLES = 50_000_000  # some 30 ms


def keep_busy(torch, stream, cycles=CYCLES):
    with torch.cuda.stream(stream):
        torch.cuda._sleep(cycles)


def arrive_late(torch, stream, target, values=PROBS):
    """Queues a copy of `values` into `target`, a device array of any library, behind a delay."""
    address = target.__cuda_array_interface__["data"][0]
    source = torch.tensor(values, device="cuda")
    source.record_stream(stream)
    # The first launch loads a kernel, which may wait for the whole device.
    tokendraw.sample(torch.tensor(DECOY, device="cuda"), **SETTINGS)
    torch.cuda.synchronize()
    keep_busy(torch, stream)
    runtime = pytest.importorskip("cupy").cuda.runtime
    kind = runtime.memcpyDeviceToDevice
    runtime.memcpyAsync(address, source.data_ptr(), values.nbytes, kind, stream.cuda_stream)


@pytest.fixture
def cupy_streams(torch):
    """One stream, as CuPy and as torch see it. It does not wait for the default stream."""
    stream = pytest.importorskip("cupy").cuda.Stream(non_blocking=True)
    yield stream, torch.cuda.ExternalStream(stream.ptr)
    torch.cuda.synchronize()


def test_current_stream_of_torch(torch):
    probs, stream = torch.tensor(DECOY, device="cuda"), torch.cuda.Stream()
    arrive_late(torch, stream, probs)
    with torch.cuda.stream(stream):
        assert tokendraw.sample(probs, **SETTINGS).tolist() == TOKENS.tolist()


@pytest.mark.parametrize("form", ["object", "handle"])
def test_stream_given(form, torch):
    probs, stream = torch.tensor(DECOY, device="cuda"), torch.cuda.Stream()
    arrive_late(torch, stream, probs)
    given = stream if form == "object" else stream.cuda_stream
    tokens = tokendraw.sample(probs, stream=given, **SETTINGS)
    stream.synchronize()
    assert tokens.tolist() == TOKENS.tolist()


def test_what_is_no_stream_is_refused():
    with pytest.raises(TypeError, match="stream"):
        tokendraw.sample(carrier().upload(PROBS), stream="default")


def test_current_stream_of_cupy(cupy_streams, torch):
    stream, as_torch = cupy_streams
    probs = carrier().upload(DECOY)
    arrive_late(torch, as_torch, probs)
    with stream:
        assert tokendraw.sample(probs, **SETTINGS).get().tolist() == TOKENS.tolist()


def test_cupy_stream_given(cupy_streams, torch):
    stream, as_torch = cupy_streams
    probs = carrier().upload(DECOY)
    arrive_late(torch, as_torch, probs)
    assert_equal(carrier().download(tokendraw.sample(probs, stream=stream, **SETTINGS)), TOKENS)


def test_operand_that_names_another_stream_is_waited_for(cupy_streams, torch):
    stream, as_torch = cupy_streams
    probs, top_k = torch.tensor(PROBS, device="cuda"), carrier().upload(np.full(4, 1))
    arrive_late(torch, as_torch, top_k, np.full(4, 50))
    with stream:
        tokens = tokendraw.sample(probs, **SETTINGS | {"top_k": top_k})
    assert tokens.tolist() == TOKENS.tolist()


@pytest.mark.parametrize("own_stream", [False, True], ids=["default", "own"])
def test_stream_of_a_numba_array(own_stream, torch):
    numba_cuda = pytest.importorskip("numba.cuda")
    stream = numba_cuda.stream() if own_stream else 0
    as_torch = torch.cuda.ExternalStream(int(stream)) if own_stream else torch.cuda.default_stream()
    probs = numba_cuda.to_device(DECOY, stream=stream)
    arrive_late(torch, as_torch, probs)
    assert_equal(carrier().download(tokendraw.sample(probs, **SETTINGS)), TOKENS)


def test_jax_streams_in_and_out(jax):
    @jax.jit
    def slowly(rows):
        return jax.lax.fori_loop(0, 2001, lambda _, x: x[::-1], rows)

    plus_one = jax.jit(lambda tokens: tokens + 1)
    reversed_rows = jax.device_put(PROBS[::-1].copy())
    for step in range(3):  # the first round compiles, which leaves nothing pending
        settings = SETTINGS | {"step": step}
        tokens = plus_one(tokendraw.sample(slowly(reversed_rows), **settings))
        assert tokens.tolist() == (REFERENCE.sample(PROBS, **settings) + 1).tolist()


def test_call_does_not_wait_for_its_stream(torch):
    probs, stream = torch.tensor(PROBS, device="cuda"), torch.cuda.Stream()
    settings = SETTINGS | {"top_k": torch.full((4,), 50, device="cuda"), "logprobs": 5}
    torch.cuda.synchronize()

    def returns_early(cycles):
        keep_busy(torch, stream, cycles)
        with torch.cuda.stream(stream):
            tokendraw.sample(probs, **settings)
        early = not stream.query()
        stream.synchronize()
        return early

    assert any(returns_early(CYCLES << doublings) for doublings in range(6))


@pytest.mark.parametrize("pinned", [False, True], ids=["pageable", "pinned"])
def test_host_operand_may_be_refilled_at_once(pinned, torch):
    probs, stream = torch.tensor(PROBS, device="cuda"), torch.cuda.Stream()
    seeds = torch.zeros(4, dtype=torch.int64, pin_memory=pinned)
    tokendraw.sample(probs, seed=seeds)
    torch.cuda.synchronize()
    keep_busy(torch, stream)
    with torch.cuda.stream(stream):
        tokens = []
        for seed in range(5):
            seeds.fill_(seed)
            tokens.append(tokendraw.sample(probs, seed=seeds))
        seeds.fill_(99)
        for seed, each in enumerate(tokens):
            assert each.tolist() == REFERENCE.sample(PROBS, seed=[seed] * 4).tolist()


def test_operands_may_be_dropped_at_once(torch):
    """As for any torch operation, one that was made on another stream needs `record_stream`."""
    stream = torch.cuda.Stream()
    probs = torch.tensor(PROBS, device="cuda")
    tokendraw.sample(probs.clone().fill_(1), **SETTINGS)  # loads the kernels
    probs.record_stream(stream)
    torch.cuda.synchronize()
    keep_busy(torch, stream)
    with torch.cuda.stream(stream):
        tokens = tokendraw.sample(
            probs, **SETTINGS | {"top_k": torch.full((4,), 50, device="cuda")}
        )
        torch.ones(4, dtype=torch.int64, device="cuda")
    del probs
    torch.ones(PROBS.shape, device="cuda")
    stream.synchronize()
    assert tokens.tolist() == TOKENS.tolist()


def test_streams_share_no_scratch(torch, cuda):
    settings = {"top_p": 0.9, "seed": 2, "step": 0, "logprobs": 3}
    jobs = [(torch.cuda.Stream(), x, torch.tensor(x, device="cuda")) for x in (PROBS, DECOY)]
    tokendraw.sample(jobs[0][2], **settings)
    torch.cuda.synchronize()
    for stream, _, _ in jobs:
        keep_busy(torch, stream)
    results = [[], []]
    for _ in range(30):
        for (stream, _, probs), own in zip(jobs, results, strict=True):
            with torch.cuda.stream(stream):
                own.append(tokendraw.sample(probs, **settings))
    torch.cuda.synchronize()
    for (_, probs, _), own in zip(jobs, results, strict=True):
        expected = REFERENCE.sample(probs, **settings)
        for result in own:
            assert_same_draw(cuda.get(result), expected)
