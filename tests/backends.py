"""The back ends, each behind the same functions on NumPy arrays."""

import contextlib
import dataclasses
import functools
import importlib
import os

import numpy as np
import pytest

import float_modes
import tokendraw
from tokendraw import reference
from tokendraw._results import Draw, Score, Verified


def lacks_gpu(reason):
    if os.environ.get("TOKENDRAW_TEST_REQUIRE_GPU") == "1":
        pytest.fail(f"TOKENDRAW_TEST_REQUIRE_GPU is set, but {reason}", pytrace=False)
    pytest.skip(reason)


@functools.cache
def machine():
    return tokendraw.info()


def require_gpu():
    if not machine()["cuda_built"]:
        lacks_gpu("tokendraw was built without CUDA")
    if not machine()["cuda"]:
        lacks_gpu("there is no CUDA device")


@functools.cache
def carrier():
    try:
        return importlib.import_module("carrier")
    except ImportError as error:
        lacks_gpu(f"arrays cannot be moved to the GPU: {error}")


@contextlib.contextmanager
def forced(**route):
    tokendraw._native._force(**route)
    try:
        yield
    finally:
        tokendraw._native._force()


@dataclasses.dataclass(frozen=True)
class Backend:
    name: str
    device: str
    route: dict = dataclasses.field(default_factory=dict, repr=False)
    float_mode: str = dataclasses.field(default="default", repr=False)  # of the caller

    def forced(self):
        if self.device == "reference":
            return contextlib.nullcontext()
        isa = self.route.get("cpu")
        if isa and isa not in machine()["cpu_available"]:
            pytest.skip(f"this processor or build lacks {isa}")
        return forced(**self.route)

    def in_mode(self, float_mode):
        return dataclasses.replace(self, float_mode=float_mode)

    def put(self, operand):
        """Moves NumPy arrays to the device. Lists and scalars stay on the host."""
        if isinstance(operand, tuple):
            return tuple(map(self.put, operand))
        if self.device == "cuda" and isinstance(operand, np.ndarray):
            return carrier().upload(operand)
        return operand

    def get(self, result):
        if self.device != "cuda" or result is None:
            return result
        if isinstance(result, (Draw, Score)):
            names = [field.name for field in dataclasses.fields(result)]
            return type(result)(**{name: self.get(getattr(result, name)) for name in names})
        if isinstance(result, Verified):
            return Verified(*map(self.get, result))
        return carrier().download(result)

    def call(self, function, rows, *, on_host=(), **settings):
        """Calls `function` with every NumPy operand on the device, but for those in `on_host`."""
        if isinstance(rows, list):
            rows = np.array(rows, np.float32)
        settings = {key: x if key in on_host else self.put(x) for key, x in settings.items()}
        module = reference if self.device == "reference" else tokendraw
        run = float_modes.calling_in(self.float_mode, getattr(module, function))
        return self.get(run(self.put(rows), **settings))

    def verify(self, drafts, target_logits, draft_probs=None, **settings):
        operands = {"target_logits": target_logits, "draft_probs": draft_probs}
        return self.call("verify", np.asarray(drafts), **operands, **settings)

    def score(self, logits, tokens, **settings):
        return self.call("score", logits, tokens=tokens, **settings)

    def score_gradient(self, logits, tokens, gradient, *, with_memo=False, **settings):
        """What is written to an array like `gradient`. A memo comes from a call before it."""
        on_host = settings.pop("on_host", ())
        given = {"logits": logits, "tokens": tokens, "check": False, **settings}
        given = {key: x if key in on_host else self.put(x) for key, x in given.items()}
        operands = given.pop("logits"), given.pop("tokens")
        upstream = {key: given.pop(key, None) for key in ("logprob_grad", "entropy_grad")}
        forward, backward = (
            float_modes.calling_in(self.float_mode, function)
            for function in (tokendraw._native._score, tokendraw._native._score_gradient)
        )
        if with_memo:
            given["memo"] = self.put(np.full((*logits.shape[:-1], 8), np.nan, np.float32))
            forward(*operands, **given)
        written = self.put(gradient)
        assert backward(*operands, gradient=written, **upstream, **given) is None
        return carrier().download(written, gradient.dtype) if self.device == "cuda" else written

    sample = functools.partialmethod(call, "sample")
    sample_logits = functools.partialmethod(call, "sample_logits")
    filter_probs = functools.partialmethod(call, "filter_probs")
    filter_logits = functools.partialmethod(call, "filter_logits")


REFERENCE = Backend("reference", "reference")
BACKENDS = [
    REFERENCE,
    *(Backend(isa, "cpu", {"cpu": isa}) for isa in ("scalar", "avx2", "avx512", "neon")),
    Backend("cpu-exact", "cpu", {"exact": True}),
    Backend("cpu-no-shortcuts", "cpu", {"shortcuts": False}),
]
GPU_ROUTES = {
    "": {},
    "-no-clusters": {"clusters": False, "bulk": False},
    "-serve": {"plain": False, "bulk": False},
    "-general": {"serve": False, "crew": 3},
    "-exact": {"exact": True, "shortcuts": False},
}
BACKENDS += [Backend(f"cuda{name}", "cuda", route) for name, route in GPU_ROUTES.items()]
if os.environ.get("TOKENDRAW_TEST_EMULATED") == "1":  # see scripts/emulate
    BACKENDS = [Backend(f"emulated{name}", "cpu", route) for name, route in GPU_ROUTES.items()]
