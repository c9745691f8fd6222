"""Short forms of the commands in stress/, and proof that they notice a fault."""

from pathlib import Path

import pytest

from backends import carrier
from processes import run_python

ROOT = str(Path(__file__).parents[1])


def run(tool, options, fault=""):
    script = f"""
        import sys
        sys.path.insert(0, {ROOT!r})
        import tokendraw
        from stress import {tool}
        {fault}
        sys.exit({tool}.main({options.split()}))
    """
    process = run_python(script, succeeds=False)
    assert process.returncode == bool(fault), process.stdout + process.stderr
    return process.stdout


def test_nothing_grows_on_the_cpu():
    assert "changed: []" in run("leaks", "--calls 20000")


@pytest.mark.gpu
def test_nothing_grows_on_the_gpu():
    carrier()
    assert "changed: []" in run("leaks", "--calls 10000 --gpu")


def test_leak_is_noticed():
    fault = "kept = []; tokendraw.filter_logits = lambda rows, **_: kept.append(rows)"
    assert "changed: ['references to operands']" in run("leaks", "--calls 100", fault)


def test_soak():
    assert "\n0 differing tokens" in run("soak", "--rows 1500 --workers 1")


def test_soak_notices_other_noise():
    fault = (
        "real = tokendraw.reference.sample_logits; tokendraw.reference.sample_logits = "
        "lambda rows, **settings: real(rows, **settings | {'step': 1})"
    )
    assert "python -m stress.soak --seed 0 --batch" in run("soak", "--rows 1500 --workers 1", fault)


def test_soak_notices_a_write_past_a_result():
    fault = (
        "import ctypes; real = tokendraw.filter_probs; tokendraw.filter_probs = lambda rows, **k: "
        "(out := real(rows, **k), hasattr(rows, 'keeps') and "
        "ctypes.memset(out.ctypes.data + out.nbytes, 0, 1))[0]; "
        "soak.rivals = lambda: [soak.CPU]"
    )
    assert "wrote outside a result" in run("soak", "--rows 1500 --workers 1", fault)


def test_soak_notices_a_wrong_gradient():
    fault = (
        "real = tokendraw._native._score_gradient; tokendraw._native._score_gradient = "
        "lambda *operands, entropy_grad, **settings: real(*operands, **settings)"
    )
    assert "gradient differs" in run("soak", "--rows 1500 --workers 1", fault)


def test_binding_fuzzer():
    assert " 0 faults" in run("fuzz_binding", "--calls 1000")


def test_binding_fuzzer_with_tensors(torch):
    assert " 0 faults" in run("fuzz_binding", "--calls 1000 --tensors")


def test_binding_fuzzer_notices_a_stray_write():
    fault = (
        "import numpy as np; tokendraw.filter_probs = lambda out=None, **_: "
        "isinstance(getattr(out, 'base', None), np.ndarray) and out.base.fill(0)"
    )
    assert "a write went astray" in run("fuzz_binding", "--calls 300", fault)
