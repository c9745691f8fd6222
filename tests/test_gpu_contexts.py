"""What else a process does with CUDA: resets, contexts of its own, captures, and old drivers."""

import ctypes
import shutil
import subprocess
import types
import warnings

import numpy as np
import pytest

import tokendraw
from backends import REFERENCE, carrier, forced, machine
from processes import run_python
from rows import make_rows

# These need clusters of 16 blocks, and more shared memory than a kernel has unless it asks.
LOGITS = make_rows((2, 2**18))
SETTINGS = {"top_k": [50, 0], "top_p": 0.9, "seed": 1, "step": 0}


def in_a_new_process(call):
    run_python(f"import test_gpu_contexts; test_gpu_contexts.{call}")


# ---- Contexts, through the driver alone, since libraries do not survive a reset themselves ----


def driver(name, *arguments):
    assert getattr(ctypes.CDLL("libcuda.so.1"), name)(*arguments) == 0, name


def handle(name, *arguments):
    driver(name, ctypes.byref(result := ctypes.c_void_p()), *arguments)
    return result


def upload(array):
    size = ctypes.c_size_t(array.nbytes)
    address = handle("cuMemAlloc_v2", size)
    driver("cuMemcpyHtoD_v2", address, ctypes.c_void_p(array.ctypes.data), size)
    interface = array.__array_interface__ | {"data": (address.value, False), "stream": 1}
    return types.SimpleNamespace(__cuda_array_interface__=interface)


def use_the_gpu():
    """Returns a result, and leaves a bad row unreported."""
    logits, bad = upload(LOGITS), upload(LOGITS * np.nan)
    expected = REFERENCE.sample_logits(LOGITS, **SETTINGS).tolist()
    for check in (None, True):
        tokens = tokendraw.sample_logits(logits, check=check, **SETTINGS)
        assert tokens.tolist() == expected
    with pytest.raises(ValueError, match="bad row 0"):
        tokendraw.sample_logits(bad, check=True)
    assert tokendraw.sample_logits(bad).tolist() == [-1, -1]
    return tokens


def use_the_cpu():
    with pytest.warns(tokendraw.BadRowWarning):
        assert tokendraw.sample([0, 1]) == 1
    with warnings.catch_warnings(action="error"):
        assert tokendraw.sample([0, 1]) == 1


def reset_between_calls(pools):
    driver("cuInit", 0)
    with forced(pools=pools):
        for _ in range(3):
            driver("cuCtxSetCurrent", handle("cuDevicePrimaryCtxRetain", 0))
            result = use_the_gpu()  # which frees the one from before the reset
            assert result.tolist() == REFERENCE.sample_logits(LOGITS, **SETTINGS).tolist()
            driver("cuDevicePrimaryCtxReset_v2", 0)
            use_the_cpu()


@pytest.mark.gpu
@pytest.mark.parametrize("pools", [True, False])
def test_reset(pools):
    in_a_new_process(f"reset_between_calls({pools})")


def use_contexts_in_turn():
    driver("cuInit", 0)
    contexts = [handle("cuCtxCreate_v2", 0, 0) for _ in range(2)]
    for context in contexts * 2:
        driver("cuCtxSetCurrent", context)
        use_the_gpu()
        use_the_cpu()
        assert handle("cuCtxGetCurrent").value == context.value
    driver("cuCtxDestroy_v2", contexts[0])
    use_the_gpu()
    driver("cuCtxDestroy_v2", contexts[1])
    use_the_cpu()
    driver("cuCtxSetCurrent", handle("cuDevicePrimaryCtxRetain", 0))
    use_the_gpu()


@pytest.mark.gpu
def test_contexts_that_are_not_primary():
    in_a_new_process("use_contexts_in_turn()")


def close_numba_between_calls():
    from numba import cuda

    tokens = tokendraw.sample_logits(cuda.to_device(LOGITS), **SETTINGS).copy_to_host()
    cuda.close()
    assert tokens.tolist() == tokendraw.sample_logits(LOGITS, **SETTINGS).tolist()
    # Numba itself does not bring the context back.
    driver("cuCtxSetCurrent", handle("cuDevicePrimaryCtxRetain", 0))
    use_the_gpu()


@pytest.mark.gpu
def test_numba_closes():
    pytest.importorskip("numba.cuda")
    in_a_new_process("close_numba_between_calls()")


# ---- Another thread's capture ----


def call_during_a_capture(first, pools):
    import threading
    from concurrent.futures import ThreadPoolExecutor

    import torch

    logits, counter = torch.tensor(LOGITS, device="cuda"), torch.zeros(1, device="cuda").add_(1)
    bare = upload(LOGITS)
    history = np.arange(100_000) % 977
    calls = [
        lambda: tokendraw.sample_logits(logits, **SETTINGS),
        lambda: tokendraw.sample_logits(logits, check=True, **SETTINGS),
        lambda: tokendraw.sample_logits(logits, history=history, dry_multiplier=1, **SETTINGS),
        lambda: tokendraw.filter_logits(logits.expand(40, -1, -1), top_k=5),  # torch must allocate
        lambda: tokendraw.sample_logits(bare, **SETTINGS).tolist(),
    ]
    graph, meeting = torch.cuda.CUDAGraph(), threading.Barrier(2)

    def capture():
        with torch.cuda.graph(graph, capture_error_mode="global"):
            counter.add_(1)
            meeting.wait()
            meeting.wait()
            counter.add_(1)

    with ThreadPoolExecutor(1) as pool, forced(pools=pools):
        capturing = pool.submit(capture)
        meeting.wait()
        try:
            results = {i: calls[i]() for i in (first, *range(len(calls)))}
        finally:
            meeting.wait()
        capturing.result()
    graph.replay()
    assert counter.item() == 3
    assert results[0].tolist() == results[4] == REFERENCE.sample_logits(LOGITS, **SETTINGS).tolist()


@pytest.mark.gpu
@pytest.mark.parametrize(("first", "pools"), [(0, True), (2, True), (4, True), (4, False)])
def test_another_threads_capture_survives(first, pools, torch):
    in_a_new_process(f"call_during_a_capture({first}, {pools})")


@pytest.mark.gpu
def test_the_threads_capture_mode_is_restored():
    tokendraw.sample_logits(carrier().upload(LOGITS), **SETTINGS)
    driver("cuThreadExchangeStreamCaptureMode", ctypes.byref(mode := ctypes.c_int(0)))
    assert mode.value == 0


# ---- The driver ----


def test_a_driver_too_old_for_the_build(tmp_path):
    if not machine()["cuda_built"] or not shutil.which("cc"):
        pytest.skip("it needs a build with CUDA, and a C compiler")
    source = "int cuDriverGetVersion(int *version) { *version = 10020; return 0; }"
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(command, input=source, text=True, check=True)
    script = """
        import types, pytest, tokendraw
        interface = {"shape": (3,), "typestr": "<f4", "data": (4096, False), "version": 3}
        with pytest.raises(RuntimeError, match=r"built with CUDA 1.* only 10.2; update the driver"):
            tokendraw.sample(types.SimpleNamespace(__cuda_array_interface__=interface))
        assert tokendraw.sample([0, 1]) == 1
    """
    run_python(script, LD_LIBRARY_PATH=str(tmp_path))
