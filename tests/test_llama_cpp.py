"""Top-n-sigma, XTC and DRY agree with the libllama that LLAMA_CPP_LIB names."""

import ctypes
import functools
import os
from ctypes import POINTER, c_bool, c_float, c_int32, c_int64, c_size_t, c_uint32, c_void_p

import numpy as np
import pytest

from compare import assert_close
from rows import make_rows

pytestmark = pytest.mark.skipif(
    not os.environ.get("LLAMA_CPP_LIB"), reason="LLAMA_CPP_LIB does not name llama.cpp's library"
)

TOKEN_DATA = np.dtype([("id", "i4"), ("logit", "f4"), ("p", "f4")])
# DRY's public initialiser wants a model's vocabulary. This one, in C++, takes token ids.
INIT_DRY = "_Z30llama_sampler_init_dry_testingiffiiRKSt6vectorIS_IiSaIiEESaIS1_EE"


class Candidates(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("size", c_size_t), ("selected", c_int64), ("sorted", c_bool))


@functools.cache
def function(name, *argument_types):
    found = ctypes.CDLL(os.environ["LLAMA_CPP_LIB"])[name]
    found.restype, found.argtypes = c_void_p, argument_types
    return found


def stage(name, *arguments):
    return function(f"llama_sampler_init_{name}", *map(type, arguments))(*arguments)


def vector(array):
    """libstdc++'s std::vector over an array: its start, its end and the end of its room."""
    start = array.ctypes.data
    return [start, start + array.nbytes, start + array.nbytes]


def dry_stage(multiplier, base, allowed_length, window, breakers):
    tokens = np.array(breakers, np.int32).reshape(-1, 1)
    sequences = np.array([vector(token) for token in tokens], np.uintp)
    outer = np.array(vector(sequences), np.uintp)
    init = function(INIT_DRY, c_int32, c_float, c_float, c_int32, c_int32, c_void_p)
    return init(4096, multiplier, base, allowed_length, window or -1, outer.ctypes.data)


def processed(logits, *stages, history=()):
    """The logits after the stages, which are used up, with -inf for the dropped ones."""
    data = np.zeros(len(logits), TOKEN_DATA)
    data["id"], data["logit"] = np.arange(len(logits)), logits
    candidates = Candidates(data.ctypes.data, len(data), -1, False)
    for each in stages:
        for token in history:
            function("llama_sampler_accept", c_void_p, c_int32)(each, token)
        function("llama_sampler_apply", c_void_p, POINTER(Candidates))(each, candidates)
        function("llama_sampler_free", c_void_p)(each)
    left = data[(candidates.data - data.ctypes.data) // TOKEN_DATA.itemsize :][: candidates.size]
    result = np.full(len(logits), -np.inf, np.float32)
    result[left["id"]] = left["logit"]
    return result


@pytest.mark.parametrize("n", [1, 3, 6])
@pytest.mark.parametrize("kind", ["peaked", "broad", "masked", "few-levels"])
def test_top_n_sigma(kind, n, host):
    logits = make_rows((6, 5000), kind)
    expected = [processed(row, stage("top_n_sigma", c_float(n))) for row in logits]
    assert_close(host.filter_logits(logits, top_n_sigma=n), expected)


def xtc_stage(threshold, min_keep):
    return stage("xtc", c_float(1), c_float(threshold), c_size_t(min_keep), c_uint32(0))


@pytest.mark.parametrize("min_keep", [1, 4995])
@pytest.mark.parametrize("threshold", [0.001, 0.02, 0.1, 0.6])
def test_xtc(threshold, min_keep, host):
    logits = make_rows((6, 5000))
    expected = [processed(row, xtc_stage(threshold, min_keep)) for row in logits]
    settings = {"xtc_probability": 1, "xtc_threshold": threshold, "min_keep": min_keep}
    assert_close(host.filter_logits(logits, **settings), expected)


@pytest.mark.parametrize("breakers", [[], [4], [3, 4, 50]], ids=str)
@pytest.mark.parametrize(("allowed_length", "window"), [(2, 0), (1, 0), (3, 20), (2, 7)])
def test_dry(allowed_length, window, breakers, host):
    rng, logits = np.random.default_rng(0), make_rows((60, 100))
    texts = np.array([np.resize(rng.integers(4, size=rng.integers(1, 9)), 50) for _ in logits])
    texts = np.where(rng.random(texts.shape) < 0.08, rng.integers(7, size=texts.shape), texts)
    dry = {"multiplier": 0.8, "base": 1.75, "allowed_length": allowed_length}
    dry |= {"window": window, "breakers": breakers}
    expected = [
        processed(row, dry_stage(**dry), history=text)
        for row, text in zip(logits, texts.tolist(), strict=True)
    ]
    assert np.any(expected != logits, axis=1).sum() >= 10
    settings = {f"dry_{name}": value for name, value in dry.items()}
    assert_close(host.filter_logits(logits, history=texts, **settings), expected)


def test_default_chain_is_temperature_last(host):
    logits = make_rows((20, 5000), "broad")

    def chain():
        yield stage("top_n_sigma", c_float(6))
        yield stage("top_k", c_int32(100))
        for name, value in (("typical", 0.7), ("top_p", 0.95), ("min_p", 0.05)):
            yield stage(name, c_float(value), c_size_t(1))
        yield xtc_stage(0.1, 1)
        yield stage("temp", c_float(0.7))

    settings = {"top_n_sigma": 6, "top_k": 100, "typical_p": 0.7, "top_p": 0.95, "min_p": 0.05}
    settings |= {"xtc_probability": 1, "temperature": 0.7, "order": "temperature-last"}
    assert_close(host.filter_logits(logits, **settings), [processed(x, *chain()) for x in logits])
