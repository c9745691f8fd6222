"""No result depends on the caller's flushing, rounding mode or traps, and the mode is restored."""

import numpy as np
import pytest

import tokendraw
from backends import forced
from compare import assert_equal, bits
from float_modes import MODES, calling_in
from processes import run_python
from random_problems import MAKERS
from score_problems import SCORE_MAKERS
from tokendraw import flashinfer

TINY = np.float32([1, 3, 2]) * np.float32(2.0**-149)

in_each_mode = pytest.mark.parametrize("mode", MODES)


@in_each_mode
def test_short_rows_end_where_they_end(backend, mode):
    caller = backend.in_mode(mode)
    drawn = caller.sample_logits([1.0, 0.0, -1.0], top_k=2, seed=1, n=64, logprobs=3)
    assert (set(drawn.tokens.tolist()), drawn.top_ids.tolist()) == ({0, 1}, [0, 1, -1])
    assert caller.sample([0.5, 0.25, 0.25], seed=1, logprobs=0).support == 3


@in_each_mode
def test_nothing_is_written_past_a_result(native, mode):
    buffer = native.put(np.full(100, 7, np.float32))
    native.in_mode(mode).filter_probs([0.5, 0.25, 0.25], out=buffer[:3])
    assert native.get(buffer).tolist() == [0.5, 0.25, 0.25] + [7] * 97


@in_each_mode
def test_subnormal_numbers_count(backend, mode):
    caller = backend.in_mode(mode)
    for row in (TINY, TINY.astype(np.float64)):
        assert caller.sample_logits(row, temperature=0) == 1
        assert caller.sample(row, seed=1, logprobs=3).top_ids.tolist() == [1, 2, 0]
    assert caller.filter_logits(TINY, temperature=2.0**-149).tolist() == [1, 3, 2]
    assert caller.sample_logits([0, 0, 0], bias={2: 1e-44}, temperature=0) == 2
    assert caller.verify([1], np.stack([TINY, -TINY]), temperature=0).tokens.tolist() == [1, 0]


@in_each_mode
def test_numbers_round_to_the_nearest(backend, mode):
    caller, row = backend.in_mode(mode), np.arange(1, 100) / 7
    for temperature in (0.7, 0.1, [0.7]):
        want = row.astype(np.float32) / np.float32(temperature)
        assert_equal(caller.filter_logits(row[None], temperature=temperature)[0], want)
    assert caller.filter_logits(np.float32([2**24]), bias=[1])[0] == 2**24
    with pytest.raises(ValueError, match="temperature"):
        caller.sample_logits(row, temperature=1e39)


@in_each_mode
def test_a_bad_row_is_an_error_and_no_trap(backend, mode):
    with pytest.raises(ValueError, match="nan"):
        backend.in_mode(mode).sample_logits([0.0, np.nan], check=True)


@in_each_mode
@pytest.mark.parametrize("make", MAKERS + SCORE_MAKERS)
def test_random_problems(backend, mode, make):
    make(65, MODES.index(mode)).check(backend.in_mode(mode))


@in_each_mode
def test_rows_that_threads_share(cpu, mode):
    rows = np.tile(TINY, (4000, 100))
    with forced(**cpu.route, threads=3):
        assert set(cpu.in_mode(mode).sample_logits(rows, temperature=0).tolist()) == {1}


def test_threads_do_not_keep_the_mode_that_a_process_first_called_in():
    run_python("""
        import numpy as np, tokendraw
        from float_modes import calling_in
        rows = np.tile(np.float32([1e-45, 4e-45, 3e-45]), (2000, 1000))
        tokendraw._native._force(threads=4)
        for mode in ["flush", "default", "default"]:
            assert (calling_in(mode, tokendraw.sample_logits)(rows, temperature=0) == 1).all()
    """)


@in_each_mode
def test_arithmetic_in_python(mode):
    logits = np.float32([[0, -95, -0.3, -np.inf]])
    probs = np.tile(TINY, (8, 3, 1))
    drafts = probs[:, :2, ::-1], np.zeros((8, 2), np.int32), probs
    for call in (
        lambda: flashinfer.softmax(logits),
        lambda: flashinfer.top_k_renorm_probs(probs[0], 2),
        lambda: flashinfer.chain_speculative_sampling(*drafts, seed=1, offset=0)[0],
        lambda: tokendraw.Sampler(1, temperature=1.00000001).from_probs(TINY),
    ):
        assert bits(calling_in(mode, call)()) == bits(call())


def test_after_torch_is_told_to_flush(torch):
    probs = torch.from_numpy(TINY)
    assert torch.set_flush_denormal(True)
    try:
        drawn = tokendraw.sample(probs, logprobs=3)
        still_flushes = float(probs.sum()) == 0
    finally:
        torch.set_flush_denormal(False)
    assert (drawn.top_ids.tolist(), still_flushes) == ([1, 2, 0], True)


def test_in_a_callback_from_xla(jax):
    def support(probs):
        return np.int32(tokendraw.sample(np.asarray(probs), logprobs=0).support)

    result = jax.ShapeDtypeStruct((), np.int32)
    assert jax.jit(lambda probs: jax.pure_callback(support, result, probs))(TINY) == 3


def test_a_shard_in_a_process_of_its_own(torch, tmp_path):
    run_python(f"""
        import torch, tokendraw.distributed
        from float_modes import MODES, calling_in
        store = "file://{tmp_path}/store"
        torch.distributed.init_process_group("gloo", store, rank=0, world_size=1)
        row = torch.tensor([1e-45, 4e-45, 3e-45])
        for mode in MODES:
            draw = calling_in(mode, tokendraw.distributed.sample_logits)
            assert draw(row, 0, top_p=0.5, bias=row, logprobs=3).top_ids.tolist() == [1, 2, -1]
        torch.distributed.destroy_process_group()
    """)
