"""A call whose reference results are worked out once, and then asked of each back end."""

import contextlib
import copy
import dataclasses
import functools

import numpy as np

from backends import REFERENCE
from compare import assert_close, assert_close_probs, assert_equal, assert_same_draw
from tokendraw import TorchRNG

LOGPROB_KEYWORDS = {"logprobs", "logprobs_of", "force_drawn"}
DRAW_KEYWORDS = {"seed", "step", "lane", "n", "replace", *LOGPROB_KEYWORDS}


def brief(value):
    if isinstance(value, tuple):
        return f"({', '.join(map(brief, value))})"
    if not isinstance(value, np.ndarray):
        return f"{value!r:.200}"
    layout = f"{value.dtype}{value.shape}, strides {value.strides}, at {value.ctypes.data % 64}"
    return f"{value.tolist()} as {layout}" if value.size <= 16 else layout


@dataclasses.dataclass
class Problem:
    label: str
    logits: bool
    rows: np.ndarray
    settings: dict
    on_host: frozenset = frozenset()  # the operands that stay there beside device input

    def __str__(self):
        lines = [self.label, f"{'logits' if self.logits else 'probs'} = {brief(self.rows)}"]
        for key, value in self.settings.items():
            lines.append(f"{key} = {brief(value)}{' (on the host)' * (key in self.on_host)}")
        return "\n  ".join(lines)

    def run(self, backend, function, without=()):
        settings = {key: value for key, value in self.settings.items() if key not in without}
        if isinstance(settings.get("seed"), TorchRNG):  # a call moves it on
            settings["seed"] = copy.copy(settings["seed"])
        return backend.call(function, self.rows, on_host=self.on_host, check=False, **settings)

    def draw(self, backend, without=()):
        return self.run(backend, "sample_logits" if self.logits else "sample", without)

    def filter(self, backend):
        return self.run(backend, "filter_logits" if self.logits else "filter_probs", DRAW_KEYWORDS)

    @functools.cached_property
    def drawn(self):
        return self.draw(REFERENCE)

    @functools.cached_property
    def filtered(self):
        return self.filter(REFERENCE)

    @contextlib.contextmanager
    def reported(self, backend, what):
        try:
            yield
        except Exception as error:
            raise AssertionError(f"{what} on {backend.name}: {error}\n{self}") from error

    def check_draw(self, backend):
        with self.reported(backend, "drawing"):
            assert_same_draw(self.draw(backend), self.drawn)

    def check_filter(self, backend):
        compare = assert_close if self.logits else assert_close_probs
        with self.reported(backend, "filtering"):
            compare(self.filter(backend), self.filtered)

    def check(self, backend):
        if "logprobs" in self.settings:
            with self.reported(backend, "drawing without the logprobs"):
                assert_equal(self.draw(backend, without=LOGPROB_KEYWORDS), self.drawn.tokens)
        self.check_draw(backend)
        self.check_filter(backend)
