"""`info()`, and the switches that are read at import."""

import json
import platform
import sys

import pytest

import tokendraw
from backends import REFERENCE, forced
from processes import run_python
from rows import make_probs

ISAS = ["scalar", "avx2", "avx512", "neon"]
TOKENS = REFERENCE.sample(make_probs((4, 9000)), top_p=0.9, seed=0).tolist()
REPORT = """
    import json, os, tokendraw
    from rows import make_probs

    os.environ.update(TOKENDRAW_CPU="none", TOKENDRAW_THREADS="77")  # too late to count
    tokens = tokendraw.sample(make_probs((4, 9000)), top_p=0.9, seed=0).tolist()
    print(json.dumps({**tokendraw.info(), "tokens": tokens}))
"""


def test_info():
    info = tokendraw.info()
    assert {"version", "cpu", "cpu_available", "threads", "cuda_built", "cuda"} <= set(info)
    assert isinstance(info["version"], str)
    assert {"scalar", info["cpu"]} <= set(info["cpu_available"]) <= set(ISAS)
    assert info["threads"] >= 1
    assert info["cuda"] is None or (info["cuda_built"] and len(info["cuda"]) >= 1)


def test_forcing_a_back_end_takes_effect_and_ends():
    before = tokendraw.info()
    with forced(cpu="scalar", threads=3):
        assert (tokendraw.info()["cpu"], tokendraw.info()["threads"]) == ("scalar", 3)
    assert tokendraw.info() == before


@pytest.mark.parametrize("isa", ISAS)
def test_cpu_and_threads(isa):
    if isa not in tokendraw.info()["cpu_available"]:
        pytest.skip(f"this processor or build lacks {isa}")
    report = json.loads(run_python(REPORT, TOKENDRAW_CPU=isa, TOKENDRAW_THREADS="3").stdout)
    assert (report["cpu"], report["threads"], report["tokens"]) == (isa, 3, TOKENS)


@pytest.mark.parametrize("switch", ["TOKENDRAW_CPU", "TOKENDRAW_THREADS", "TOKENDRAW_BACKEND"])
def test_nonsense_in_a_switch_is_reported(switch):
    process = run_python("import tokendraw", succeeds=False, **{switch: "fastest"})
    assert switch in process.stderr
    assert process.returncode >= 0


def test_numpy_is_the_only_dependency():
    script = """
        import sys, tokendraw

        tokendraw.sample([0.5, 0.5])
        print(*{"torch", "jax", "cupy", "numba", "transformers", "ml_dtypes"} & set(sys.modules))
    """
    assert run_python(script).stdout.split() == []


def test_an_import_loads_little_beyond_numpy():
    script = """
        import sys, numpy

        before = set(sys.modules)
        import tokendraw
        print(*set(sys.modules) - before)
    """
    added = set(run_python(script).stdout.split())
    packages = {name.partition(".")[0] for name in added}
    assert packages - sys.stdlib_module_names - {"numpy"} == {"tokendraw"}
    assert [name for name in added if name.startswith("tokendraw.") and "._" not in name] == []


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="reads the log of glibc's loader")
def test_an_import_and_a_host_call_leave_the_gpu_driver_alone():
    def seeks_driver(code):
        return "libcuda.so" in run_python(code, LD_DEBUG="libs").stderr

    assert not seeks_driver("import tokendraw; tokendraw.sample([0.5, 0.5])")
    assert seeks_driver("import tokendraw; tokendraw.info()") == tokendraw.info()["cuda_built"]


@pytest.mark.gpu
def test_backend_cpu_takes_device_arrays():
    pytest.importorskip("cupy")
    script = """
        import numpy as np, tokendraw
        from carrier import download, upload
        from rows import make_probs

        probs, step = upload(make_probs((4, 9000))), upload(np.zeros(4, np.int32))
        tokens = tokendraw.sample(probs, top_p=0.9, seed=0, step=step, advance=True)
        assert type(tokens) is type(probs)
        print([download(tokens).tolist(), download(step).tolist()])
    """
    assert json.loads(run_python(script, TOKENDRAW_BACKEND="cpu").stdout) == [TOKENS, [1] * 4]
