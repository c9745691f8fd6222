"""The soak's random batches. A seed and a number decide all of one."""

import dataclasses

import numpy as np

import tokendraw
from layouts import FLOATS
from rows import KINDS, make_row, pack_bits

from . import close_calls

VOCABS = [3, 64, 65, 257, 1000, 4099, 20_011, 32_000, 50_257, 128_256, 151_936]
# On a GPU, these split a row among 16, 8, 4 and 2 blocks, or give it one of each size.
SIZES = [1, 2, 4, 5, 8, 16, 24, 33, 64, 100, 132, 200, 300, 1024, 2048, 4096]
MOST_VALUES = {"everyday": 2**26, "edited": 2**23, "verify": 2**22, "close": 2**22}
ORDERS = ["k-then-p", "joint", "min-p-first", "temperature-last"]
TIES = ["lowest-id", "keep", "transformers"]
ONLY_FOR_DRAWS = {"n", "replace", "logprobs", "logprobs_of", "force_drawn"}


@dataclasses.dataclass
class Batch:
    """A call. Each array among its operands has the rows, or sequences, on its first axis."""

    function: str
    first: np.ndarray
    settings: dict
    torch_seed: int | None = None
    margins: np.ndarray = dataclasses.field(default_factory=lambda: np.empty(0))

    def run(self, backend):
        settings = dict(self.settings, check=False)
        if self.torch_seed is not None:
            settings["seed"] = tokendraw.TorchRNG(self.torch_seed)
        with backend.forced():
            return backend.call(self.function, self.first, **settings)

    def as_filter(self):
        """The call that gives the filtered rows in place of a draw; None for `verify`."""
        function = {"sample": "filter_probs", "sample_logits": "filter_logits"}.get(self.function)
        settings = {name: x for name, x in self.settings.items() if name not in ONLY_FOR_DRAWS}
        return function and Batch(function, self.first, settings)

    def as_score(self, rng, drawn):
        """The call that scores the drawn tokens and some others; None but for `sample_logits`."""
        if self.function != "sample_logits":
            return None
        left_out = {"skip", *ONLY_FOR_DRAWS}
        settings = {"seed": 0} | {k: x for k, x in self.settings.items() if k not in left_out}
        others = rng.integers(self.first.shape[1], size=drawn.shape)
        settings |= {
            "tokens": np.where(rng.random(drawn.shape) < 0.3, others, drawn),
            "logprobs_of": logprobs(rng)["logprobs_of"],
            "ranks": rng.random() < 0.3,
            "keep_given": drawn.ndim == 1 and rng.random() < 0.3,
        }
        return Batch("score", self.first, settings)

    def only(self, row):
        def cut(x):
            if isinstance(x, tuple):
                return tuple(map(cut, x))
            return x[row : row + 1] if isinstance(x, np.ndarray) else x

        lane = {} if np.ndim(self.settings["seed"]) else {"lane": row}
        settings = lane | {name: cut(x) for name, x in self.settings.items()}
        return Batch(self.function, cut(self.first), settings)


def pick(rng, options):
    return options[rng.integers(len(options))]


def outline(seed, number):
    """The batch's generator, kind, rows and vocabulary, which cost nothing to find."""
    rng = np.random.default_rng([seed, number])
    kind, vocab = pick(rng, [*MOST_VALUES, "edited"]), pick(rng, VOCABS)
    size = pick(rng, [size for size in SIZES if size * vocab <= MOST_VALUES[kind]])
    return rng, kind, size, vocab


def make_batch(seed, number):
    rng, kind, size, vocab = outline(seed, number)
    logits, dtype = kind == "verify" or rng.random() < 0.7, pick(rng, FLOATS)
    function = "sample_logits" if logits else "sample"
    if kind == "close":
        rows, settings, margins = close_calls.make(rng, size, vocab, logits, dtype)
        return Batch(function, rows, settings, margins=margins)
    rows = make_rows(rng, size, vocab, logits, dtype)
    if kind == "verify":
        return make_verify(rng, rows)
    settings = filters(rng, size, vocab, logits) | noise(rng, size)
    if kind == "everyday":
        return Batch(function, rows, settings)
    settings |= research(rng, size, vocab) | columns(rng, size, vocab)
    if logits:
        settings |= edits(rng, rows, settings)
    settings |= token_lists(rng, rows, settings, logits) | skipped(rng, size)
    if rng.random() < 0.15:
        settings |= {"replace": False, "n": pick(rng, [2, 5, 33, 200])}
    if rng.random() < 0.25:
        settings |= logprobs(rng)
        settings["force_drawn"] = "n" not in settings and rng.random() < 0.3
    elif rng.random() < 0.15:
        settings["n"] = pick(rng, [2, 5, 33])
    elif rng.random() < 0.3 and not {"ids", "vocab_offset", "xtc_probability"} & set(settings):
        for name in ("seed", "step", "lane"):
            settings.pop(name, None)
        return Batch(function, rows, settings, torch_seed=number)
    return Batch(function, rows, settings)


def make_rows(rng, size, vocab, logits, dtype):
    """Windows of a few long rows, which are much quicker to copy than to make."""
    kinds = [pick(rng, ["peaked", "broad", *KINDS]) for _ in range(min(size, 3))]
    length = vocab + max(vocab // 8, 4 * size)
    long = np.stack([make_row(rng, kind, length, logits, dtype) for kind in kinds])
    windows = np.lib.stride_tricks.sliding_window_view(long, vocab, axis=1)
    rows = windows[rng.integers(len(kinds), size=size), rng.integers(length - vocab, size=size)]
    rows[rng.random(size) < 0.002, rng.integers(vocab)] = pick(rng, [np.nan, np.inf, -1])
    return rows


def some(rng, size, chance, **makers):
    """Each setting is absent, a scalar, or one value for each row, among which some are off."""
    settings = {}
    for name, (make, off) in makers.items():
        if rng.random() < chance:
            values = np.where(rng.random(size) < 0.2, off, make(size))
            settings[name] = values if rng.random() < 0.7 else make(1).item()
    return settings


def between(rng, low, high):
    return lambda size: rng.uniform(low, high, size)


def magnitudes(rng, low, high):
    return lambda size: np.exp(rng.uniform(np.log(low), np.log(high), size))


def counts(rng, most):
    return lambda size: magnitudes(rng, 1, most + 1)(size).astype(np.int64)


def filters(rng, size, vocab, logits):
    makers = {
        "top_k": (counts(rng, pick(rng, [64, 64, 2000, vocab])), 0),
        "top_p": (lambda size: 1 - magnitudes(rng, 1e-3, 1)(size), 1),
    }
    if logits:
        makers["temperature"] = (magnitudes(rng, 0.2, 3), pick(rng, [0, 1]))
    settings = some(rng, size, 0.6, **makers)
    settings |= some(rng, size, 0.3, min_p=(magnitudes(rng, 1e-4, 1), 0))
    settings |= some(rng, size, 0.1, min_keep=(counts(rng, 100), 1))
    if rng.random() < 0.4:
        settings |= {"order": pick(rng, ORDERS), "ties": pick(rng, TIES)}
    return settings


def noise(rng, size):
    def words(size):
        return rng.integers(2**32 - 64, size=size)

    seeds = rng.integers(2**63, size=size)
    settings = {"seed": seeds if rng.random() < 0.5 else int(seeds[0]), "step": 0}
    return settings | some(rng, size, 0.5, step=(words, 0), lane=(words, 0))


def skipped(rng, size):
    return {"skip": rng.random(size) < pick(rng, [0.1, 0.9])} if rng.random() < 0.15 else {}


def logprobs(rng):
    kinds = ["kept", "unfiltered", "raw"]
    return {"logprobs": pick(rng, [0, 1, 5, 20, 100]), "logprobs_of": pick(rng, kinds)}


def research(rng, size, vocab):
    return some(
        rng,
        size,
        pick(rng, [0, 0.2, 0.5]),
        top_n_sigma=(between(rng, 0.3, 6), 0),
        top_h=(between(rng, 0.05, 1), 1),
        typical_p=(between(rng, 0.05, 1), 1),
        epsilon_cutoff=(magnitudes(rng, 0.1 / vocab, 0.1), 0),
        eta_cutoff=(magnitudes(rng, 0.1 / vocab, 0.1), 0),
        xtc_probability=(between(rng, 0, 1.5), 0),
        xtc_threshold=(magnitudes(rng, 0.3 / vocab, 0.5), 0.1),
    )


def columns(rng, size, vocab):
    settings = some(rng, size, 0.15, count=(counts(rng, vocab), vocab))
    if rng.random() < 0.1:
        ids = (rng.permutation(vocab) * pick(rng, [1, 3])).astype(np.int32)
        settings["ids"] = ids + rng.integers(100, size=(size, 1), dtype=np.int32)
    elif rng.random() < 0.1:
        settings["vocab_offset"] = pick(rng, [1, 64, 75_968])
    return settings


def edits(rng, rows, given):
    size, vocab = rows.shape
    offset = given.get("vocab_offset", 0)
    settings = {}
    if rng.random() < 0.7:
        length = min(pick(rng, [1, 30, 500, 5000]), 2**19 // size)
        # Few distinct tokens make repeats, and the best ones make the edits matter.
        alphabet = rng.integers(-1, vocab, (size, pick(rng, [2, 8, 2000]) % length + 2)) + offset
        alphabet[:, 0] = np.argmax(rows[:, :4096], axis=1) + offset
        places = rng.integers(alphabet.shape[1], size=(size, length))
        settings["history"] = np.take_along_axis(alphabet, places, axis=1)
        settings |= some(
            rng,
            size,
            0.35,
            repetition_penalty=(between(rng, pick(rng, [0.7, 1]), 2), 1),
            frequency_penalty=(between(rng, pick(rng, [-0.1, 0]), 1), 0),
            presence_penalty=(between(rng, pick(rng, [-1, 0]), 2), 0),
            history_start=(counts(rng, length), 0),
            history_length=(counts(rng, length), length),
            penalty_window=(counts(rng, length), 0),
            prompt_length=(counts(rng, length), 0),
            no_repeat_ngram_size=(counts(rng, 5), 0),
            ngram_window=(counts(rng, length), 0),
            dry_multiplier=(between(rng, -0.2, 2), 0),
            dry_base=(between(rng, 0.8, 2), 1.75),
            dry_allowed_length=(counts(rng, 4), 0),
            dry_window=(counts(rng, length), 0),
        )
        if rng.random() < 0.3:
            settings["dry_breakers"] = alphabet[:, 1:3].copy()
    if rng.random() < 0.2:
        ids = rng.choice(vocab, min(vocab, pick(rng, [1, 20, 300])), replace=False) + offset
        ids = ids + rng.integers(-1, 5, (size, 1))
        settings["bias"] = (ids, rng.normal(0, 4, ids.shape).astype(np.float32))
    elif rng.random() < 0.1:
        settings["bias"] = rng.random(rows.shape, np.float32) * 4
    share = pick(rng, [0.01, 0.5, 0.99])
    if rng.random() < 0.1:
        settings["mask"] = rng.random(rows.shape, np.float32) < share
    if rng.random() < 0.15 and not offset:
        settings["bitmask"] = pack_bits(rng.random(rows.shape, np.float32) < share)
    return settings


def token_lists(rng, rows, given, logits):
    size, vocab = rows.shape
    best = np.argmax(rows[:, :4096], axis=1)[:, None]

    def ids(length):
        columns = rng.integers(-1, vocab, (size, length))
        columns = np.where(rng.random(columns.shape) < 0.6 / length, best, columns)
        if "ids" in given:
            return np.take_along_axis(given["ids"], columns, axis=1)
        return columns + given.get("vocab_offset", 0)

    names = ["exempt", "banned", "stop_tokens"] if logits else ["exempt"]
    settings = {name: ids(pick(rng, [1, 3, 100])) for name in names if rng.random() < 0.25}
    if (history := given.get("history")) is None:
        return settings
    if "stop_tokens" in settings:
        settings["min_tokens"] = rng.integers(2 * history.shape[1] + 1, size=size)
        settings["prompt_length"] = given.get("prompt_length", 0)
        if "ids" not in given and rng.random() < 0.3:  # a grammar that has finished in some rows
            first = settings["stop_tokens"][:, :1] - given.get("vocab_offset", 0)
            settings["mask"] = (np.arange(vocab) == first) | (rng.random((size, 1)) < 0.5)
    if rng.random() < 0.25:
        last = ids(pick(rng, [1, 4, 30]))[..., None]
        end = history[:, None, -pick(rng, [1, 2, 5]) :].repeat(last.shape[1], axis=1)
        end[rng.random(end.shape) < 0.2] = -1
        settings["banned_sequences"] = np.concatenate((end, last), axis=2)
    return settings


def make_verify(rng, rows):
    """The drafts are draws from a noisy copy of the target, so that many are accepted."""
    size, vocab = rows.shape
    positions = pick(rng, [each for each in (1, 2, 3, 4, 5, 8) if size % each == 0])
    target = rows.reshape(-1, positions, vocab)
    sequences = len(target)
    settings = filters(rng, sequences, vocab, True) | noise(rng, sequences)
    if rng.random() < 0.5:
        settings |= research(rng, sequences, vocab) | edits(rng, target[:, 0], {})
        settings |= token_lists(rng, target[:, 0], settings, True) | skipped(rng, sequences)
    if rng.random() < 0.25:
        settings |= logprobs(rng)
    finite = np.clip(np.nan_to_num(target[:, :-1].astype(np.float32)), -1e4, 1e4)
    drafter = finite + rng.random(finite.shape, np.float32)
    if rng.random() < 0.6:
        probs = np.exp(drafter - drafter.max(axis=-1, keepdims=True))
        width = pick(rng, [vocab, vocab, vocab - 1, vocab // 2])
        settings["draft_probs"] = probs[..., :width].astype(pick(rng, FLOATS))
    drafts = tokendraw.sample_logits(drafter, temperature=pick(rng, [0, 1]), seed=0, step=0)
    drafts[rng.random(drafts.shape) < 0.05] = -1
    return Batch("verify", drafts, {"target_logits": target, **settings})
