"""A call's scratch comes from the input's library, and is never another's while the call runs."""

import functools
import types

import numpy as np
import pytest

import tokendraw
from backends import REFERENCE, carrier, forced
from rows import make_rows
from test_gpu_graphs import captured

pytestmark = pytest.mark.gpu

LOGITS = make_rows((2, 5000))
HISTORY = np.random.default_rng(0).integers(0, 5000, (2, 100_000))
SETTINGS = {"dry_multiplier": 1, "presence_penalty": 2, "top_p": 0.9, "seed": 1}
WORKSPACE = 8 * HISTORY.size  # bytes, at least


@functools.cache
def expected():
    return tokendraw.sample_logits(LOGITS, history=HISTORY, step=0, **SETTINGS).tolist()


def draw(logits, history, step=0, **more):
    return tokendraw.sample_logits(logits, history=history, step=step, **SETTINGS, **more)


@pytest.mark.parametrize("named_stream", [False, True])
@pytest.mark.parametrize("staged", [False, True])
def test_torch_lends_it_and_gets_it_back(torch, staged, named_stream):
    logits = torch.tensor(LOGITS, device="cuda")
    history = HISTORY if staged else torch.tensor(HISTORY, device="cuda")
    out = torch.empty(2, dtype=torch.int64, device="cuda")
    torch.cuda.synchronize()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    draw(logits, history, out=out, stream=torch.cuda.Stream() if named_stream else None)
    torch.cuda.synchronize()
    assert out.tolist() == expected()
    assert torch.cuda.max_memory_allocated() - before >= WORKSPACE + staged * HISTORY.nbytes
    assert torch.cuda.memory_allocated() == before


@pytest.mark.parametrize("named_stream", [False, True])
def test_cupy_lends_it_on_the_calls_stream(named_stream):
    cupy = carrier().cupy
    logits, out = cupy.asarray(LOGITS), cupy.empty(2, np.int64)
    stream = cupy.cuda.Stream() if named_stream else cupy.cuda.Stream.null
    pool, asked = cupy.cuda.MemoryPool(), []

    def allocate(size):
        asked.append((size, cupy.cuda.get_current_stream().ptr))
        return pool.malloc(size)

    with cupy.cuda.using_allocator(allocate):
        draw(logits, HISTORY, out=out, stream=stream if named_stream else None)
    assert (out.tolist(), pool.used_bytes()) == (expected(), 0)
    assert sum(size for size, _ in asked) >= WORKSPACE + HISTORY.nbytes
    assert {pointer for _, pointer in asked} == {stream.ptr}


def test_a_library_at_its_own_limit_does_not_stop_the_call():
    cupy = carrier().cupy
    logits, pool = cupy.asarray(LOGITS), cupy.cuda.MemoryPool()
    pool.set_limit(size=4096)
    with cupy.cuda.using_allocator(pool.malloc):
        assert draw(logits, HISTORY).tolist() == expected()


def test_work_on_torchs_own_stream_cannot_reach_it(torch):
    logits, side = torch.tensor(LOGITS, device="cuda"), torch.cuda.Stream()
    draw(logits, HISTORY[:, :9])
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(200_000_000)
    tokens = tokendraw.sample_logits(logits, top_k=[1, 1], stream=side)
    bystanders = [torch.full((size,), 7, device="cuda") for size in (1, 2, 64) * 20]
    torch.cuda.synchronize()
    assert tokens.tolist() == LOGITS.argmax(1).tolist()
    assert all((each == 7).all() for each in bystanders)


def test_a_graph_that_its_library_does_not_know_of_owns_it():
    cupy = carrier().cupy
    operands = map(cupy.asarray, (LOGITS, HISTORY, np.zeros(2, int), np.zeros(2, int)))
    logits, history, step, out = operands
    cupy.cuda.runtime.deviceSynchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        try:
            draw(logits, history, step, out=out)
        finally:
            graph = stream.end_capture()
        bystanders = [cupy.full(2**size, 7, np.int8) for size in range(10, 23)]
        graph.launch(stream)
        assert out.tolist() == expected()
        assert all((each == 7).all() for each in bystanders)


@pytest.mark.parametrize("pools", [True, False])
def test_an_array_of_no_library(pools):
    logits = carrier().upload(LOGITS)
    bare = types.SimpleNamespace(__cuda_array_interface__=logits.__cuda_array_interface__)
    with forced(pools=pools):
        assert (
            draw(bare, HISTORY).tolist() == draw(bare, HISTORY, check=True).tolist() == expected()
        )


def test_without_pools_a_capture_is_refused_and_stays_usable(torch):
    logits, history, step = (torch.tensor(x, device="cuda") for x in (LOGITS, HISTORY, 0))
    with forced(pools=False), captured(torch) as graph:
        with pytest.raises(RuntimeError, match="no memory pools"):
            draw(logits, history, step)
        tokens = tokendraw.sample_logits(logits, seed=1, step=step)
    graph.replay()
    assert tokens.tolist() == REFERENCE.sample_logits(LOGITS, seed=1).tolist()
