"""Seeded calls of `score` and of its gradient, made as those of random_problems.py are."""

import dataclasses
import functools

import numpy as np

from backends import REFERENCE
from compare import assert_same_score
from gradients import assert_gradient, score_gradient
from layouts import FLOATS, LAYOUTS, lay_out
from problems import Problem, brief
from random_problems import LOGPROBS_OF, ListsMaker, Maker
from tokendraw.reference._arguments import padded


class ScoreMaker(ListsMaker):
    """Makes the settings of a draw, and then tokens to score under them."""

    share_of_logits = 1
    share_with_ranks = 0.5

    def __init__(self, length, seed):
        super().__init__(length, seed)
        self.add_history_length()
        self.add_tokens()
        self.add_upstream()

    def add_draw(self):
        Maker.add_draw(self)
        for name in ("n", "logprobs", "force_drawn"):
            self.settings.pop(name, None)
        self.settings["logprobs_of"] = self.pick(["kept", "kept", *LOGPROBS_OF])
        if self.chance(0.7 if "xtc_probability" in self.settings else 0.35):
            self.set_list("exempt")

    def add_history_length(self):
        """Rows that share a history need one."""
        if "history" in self.settings and "history_length" not in self.settings:
            history = padded("history", self.settings["history"])
            if history.shape[:-1] != self.batch:
                self.set("history_length", [history.shape[-1], 2**40])

    def add_tokens(self):
        """Drawn ones, likely ones, any, some without a column, repeats and padding."""
        several = self.pick([(), (), (), (), (1,), (2,), (3,), (5,), (33,), (300,), (2100,), (0,)])
        (m,) = several or (1,)
        drawn = REFERENCE.sample_logits(self.rows, n=2, check=False, **self.settings)
        tokens = np.empty((*self.batch, m), np.int64)
        for index in np.ndindex(self.batch):
            own = self.rng.choice(drawn[index], m) if drawn[index][0] >= 0 else 0
            row = np.where(self.rng.random(m) < 0.4, own, self.some_ids(index, m))
            odd = self.rng.choice([-1, -100, -100, self.ids.max() + 1, 2**31, 2**32, 2**62], m)
            row = np.where(self.rng.random(m) < self.pick([0, 0, 0, 0.3]), odd, row)
            tokens[index] = -100 if self.chance(0.08) else row
            if np.all(tokens[index] < 0) and self.chance(0.5):
                self.rows[index] = np.nan
        self.tokens = tokens.reshape((*self.batch, *several))
        self.settings["ranks"] = self.chance(self.share_with_ranks)
        self.settings["keep_given"] = m == 1 and self.chance(0.4)

    def add_upstream(self):
        """NaN stands where the gradient must not look."""
        forward = REFERENCE.score(self.rows, self.tokens, check=False, **self.settings)
        unused = {
            "logprob_grad": ~np.isfinite(forward.logprob) | (self.tokens < 0),
            "entropy_grad": forward.support == 0,
        }
        self.upstream = {}
        for name, where in unused.items():
            dtype, scale = self.pick(FLOATS[:1] * 3 + FLOATS), self.pick([1, 1, 1, 1e-3, 100])
            if self.chance(0.2):  # as autograd passes the gradient of a sum
                self.upstream[name] = np.broadcast_to(np.array(scale, dtype), np.shape(where))
            elif self.chance(0.8):
                values = self.rng.normal(0, scale, np.shape(where))
                self.upstream[name] = self.placed(np.where(where, np.nan, values).astype(dtype))


class PlainScoreMaker(ScoreMaker):
    """A trainer's usual call: scalar settings, and no filter, edit or ranks."""

    share_with_ranks = 0

    def add_columns(self):
        self.ids = np.broadcast_to(np.arange(self.length), self.shape)
        if self.chance(0.25):
            self.settings["count"] = self.pick([self.length, self.length // 2 + 1, 1])
            self.rows[..., self.settings["count"] :] = np.nan
        if self.chance(0.25):
            self.settings["vocab_offset"] = self.pick([1, 37, 4096, 2**31 - self.length])
            self.ids = self.ids + self.settings["vocab_offset"]

    def add_filters(self):
        pass

    def add_draw(self):
        self.settings["logprobs_of"] = self.pick(LOGPROBS_OF)

    def add_edits(self):
        usual, extreme = [0.3, 0.7, 1, 1, 1.3, 2], [0, 1e-44, 1e-30, 1e-3, 100, 1e30, 3e38]
        self.settings["temperature"] = self.pick(usual * 3 + extreme)


@dataclasses.dataclass(kw_only=True)
class ScoreProblem(Problem):
    tokens: np.ndarray | list
    upstream: dict = dataclasses.field(default_factory=dict)
    gradient_type: np.dtype | None = None  # by default, that of the rows
    gradient_layout: str = "packed"

    def __str__(self):
        given = {"tokens": self.tokens, **self.upstream}
        return "\n  ".join([super().__str__(), *(f"{k} = {brief(x)}" for k, x in given.items())])

    def score(self, backend):
        settings = {"on_host": self.on_host, "check": False, **self.settings}
        return backend.score(self.rows, self.tokens, **settings)

    def differentiate(self, backend, with_memo):
        dtype = self.rows.dtype if self.gradient_type is None else self.gradient_type
        blank = lay_out(np.full(self.rows.shape, np.nan, dtype), self.gradient_layout)
        settings = {"on_host": self.on_host, "with_memo": with_memo, **self.settings}
        written = backend.score_gradient(self.rows, self.tokens, blank, **self.upstream, **settings)
        gaps, start = written.base.copy(), written.ctypes.data - written.base.ctypes.data
        np.ndarray(written.shape, f"i{written.itemsize}", gaps, start, written.strides)[...] = -1
        assert np.all(gaps == 0xFF), "bytes between the gradient's items were written"
        return written

    @functools.cached_property
    def scored(self):
        return self.score(REFERENCE)

    @functools.cached_property
    def gradient(self):
        return score_gradient(self.rows, self.tokens, **self.upstream, **self.settings)

    def check_score(self, backend):
        with self.reported(backend, "scoring"):
            assert_same_score(self.score(backend), self.scored)

    def check_gradient(self, backend, with_memo):
        what = f"a {self.gradient_layout} gradient of type {self.gradient_type}, {with_memo=},"
        with self.reported(backend, what):
            assert_gradient(self.differentiate(backend, with_memo), self.gradient)

    def check(self, backend):
        self.check_score(backend)
        if backend.device != "reference":  # which has no gradient
            for with_memo in (False, True):
                self.check_gradient(backend, with_memo)


def problem_of(maker, label):
    as_lists = maker.tokens.size and maker.chance(0.15)
    return ScoreProblem(
        f"{label}, with rows {maker.kinds}",
        True,
        maker.placed(maker.rows),
        maker.settings,
        frozenset(name for name in [*maker.settings, "tokens"] if maker.chance(0.15)),
        tokens=maker.tokens.tolist() if as_lists else maker.placed_ids(maker.tokens),
        upstream=maker.upstream,
        gradient_type=maker.pick(FLOATS) if maker.chance(0.3) else maker.rows.dtype,
        gradient_layout=maker.pick(LAYOUTS) if maker.chance(0.5) else "packed",
    )


def score_problem(length, seed):
    return problem_of(ScoreMaker(length, seed), f"score_problem({length}, {seed})")


def plain_score_problem(length, seed):
    return problem_of(PlainScoreMaker(length, seed), f"plain_score_problem({length}, {seed})")


SCORE_MAKERS = (score_problem, plain_score_problem)
