"""llama.cpp's sampler chain, from the libllama that LLAMA_CPP_LIB names or the loader finds.

llama.cpp fills an array of (id, logit, p) from the logits before each draw. That loop is private
to a model's context, so a memcpy of a filled array stands in for it, which costs less.
"""

import ctypes
import ctypes.util
import os
import weakref
from collections.abc import Iterator
from ctypes import c_bool, c_float, c_int32, c_int64, c_size_t, c_uint32, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

from ..arrays import Array
from ..jobs import COMMON, PENALTIES, Call, Job

TOKEN_DATA = np.dtype([("id", "i4"), ("logit", "f4"), ("p", "f4")])
DRY = {"dry_multiplier": 0.0, "dry_base": 1.75, "dry_allowed_length": 2}  # with their defaults
SERVES = {*COMMON, *DRY, "greedy", "top_n_sigma", "typical_p", "xtc_probability", "xtc_threshold"}
# DRY's public initialiser wants a model's vocabulary. This one, in C++, does without.
INIT_DRY = "_Z30llama_sampler_init_dry_testingiffiiRKSt6vectorIS_IiSaIiEESaIS1_EE"


class Candidates(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("size", c_size_t), ("selected", c_int64), ("sorted", c_bool))


class ChainParams(ctypes.Structure):
    _fields_ = (("no_perf", c_bool),)


def version_of(library: Path) -> str:
    """libllama does not report its build, but conda records it."""
    for package in (library.parent.parent / "conda-meta").glob("llama.cpp-*.json"):
        return f"b{package.name.split('-')[1]}"
    return library.resolve().name


_path = os.environ.get("LLAMA_CPP_LIB") or ctypes.util.find_library("llama")
if not _path:
    raise ImportError("set LLAMA_CPP_LIB to the path of libllama")
_library = ctypes.CDLL(_path)
VERSION = version_of(Path(_path))


def function(name: str, *argument_types: Any) -> Any:
    found = _library[name if name == INIT_DRY else f"llama_sampler_{name}"]
    found.restype, found.argtypes = c_void_p, argument_types
    return found


def vector_of(element: Any) -> Any:
    """libstdc++'s std::vector over one element: its start, its end and the end of its room."""
    start = ctypes.addressof(element)
    end = start + ctypes.sizeof(element)
    return (c_void_p * 3)(start, end, end)


def dry_stage(settings: dict[str, Any]) -> Any:
    init = function(INIT_DRY, c_int32, c_float, c_float, c_int32, c_int32, c_void_p)
    values = (settings.get(name, default) for name, default in DRY.items())
    length = len(settings["history"])
    no_token = c_int32(-1)  # llama.cpp complains of an empty list of breakers
    breaker = vector_of(no_token)
    return init(length, *values, length, vector_of(breaker))


def stages(settings: dict[str, Any], seed: int) -> Iterator[int]:
    if "repetition_penalty" in settings:
        penalties = function("init_penalties", c_int32, c_float, c_float, c_float)
        yield penalties(len(settings["history"]), *(settings[name] for name in PENALTIES))
    if "dry_multiplier" in settings:
        yield dry_stage(settings)
    if "top_n_sigma" in settings:
        yield function("init_top_n_sigma", c_float)(settings["top_n_sigma"])
    if settings.get("temperature") == 0:
        yield function("init_greedy")()
        return
    if "temperature" in settings:
        yield function("init_temp", c_float)(settings["temperature"])
    if "top_k" in settings:
        yield function("init_top_k", c_int32)(settings["top_k"])
    for name in ("top_p", "min_p"):
        if name in settings:
            yield function(f"init_{name}", c_float, c_size_t)(settings[name], 1)
    if "typical_p" in settings:
        yield function("init_typical", c_float, c_size_t)(settings["typical_p"], 1)
    if "xtc_probability" in settings:
        xtc = function("init_xtc", c_float, c_float, c_size_t, c_uint32)
        yield xtc(settings["xtc_probability"], settings.get("xtc_threshold", 0.1), 1, seed)
    yield function("init_dist", c_uint32)(seed)


class Chain:
    def __init__(self, logits: Array, settings: dict[str, Any], seed: int) -> None:
        self.chain = function("chain_init", ChainParams)(ChainParams(no_perf=True))
        weakref.finalize(self, function("free", c_void_p), self.chain)
        for stage in stages(settings, seed):
            function("chain_add", c_void_p, c_void_p)(self.chain, stage)
        accept = function("accept", c_void_p, c_int32)
        for token in settings.get("history", ()):
            accept(self.chain, token)
        self.apply = function("apply", c_void_p, ctypes.POINTER(Candidates))
        self.filled = np.zeros(len(logits), TOKEN_DATA)
        self.filled["id"], self.filled["logit"] = np.arange(len(logits)), logits
        self.scratch = self.filled.copy()
        self.source, self.data = self.filled.ctypes.data, self.scratch.ctypes.data

    def draw(self) -> int:
        ctypes.memmove(self.data, self.source, self.filled.nbytes)
        candidates = Candidates(self.data, len(self.filled), -1, False)
        self.apply(self.chain, candidates)
        return c_int32.from_address(
            candidates.data + candidates.selected * TOKEN_DATA.itemsize
        ).value


def calls(job: Job) -> Iterator[tuple[str, Call]]:
    logits = job.rows if job.logits else np.log(job.rows)
    chains = [Chain(row, job.settings_of(i), job.seed) for i, row in enumerate(logits)]
    yield "llama.cpp", lambda: [chain.draw() for chain in chains]
