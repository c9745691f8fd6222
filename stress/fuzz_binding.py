"""python -m stress.fuzz_binding: calls with arguments of every form, right and wrong.

A call must return, or raise a TypeError or a ValueError that names one of its arguments. It must
leave what it only reads unchanged, and the bytes around and between the items that it writes.
scripts/sanitize runs this where other stray accesses show.
"""

import argparse
import collections
import decimal
import fractions
import itertools
import os
import re
import sys
import time
import traceback
import warnings
from random import Random

import numpy as np

import tokendraw
from float_modes import MODES, calling_in
from layouts import FLOATS, INTEGERS, LAYOUTS, lay_out

from . import descriptions

JUNK = [
    *(None, True, False, 0, 1, -1, 3, 2**24 + 1, 2**31, 2**32, 2**63, -(2**63), 2**64, 10**400),
    *(0.0, -0.0, 0.5, 1e-50, 1e39, float("nan"), float("inf"), -float("inf"), 1j),
    *("", "keep", "1", "\udc80", "a\0b", "%s%n", b"\1\2", bytearray(4), memoryview(b"ab")),
    *([], [[]], [[], [1]], [1, [2]], [None], [0.5], [True], [2**70], [{}], [{1: 2}, 3], [[{}]]),
    *((), (1,), (1, 2), ([], []), ([1], [None]), {}, {1: "a"}, {"1": 1}, {1: [1]}, {1: None}, {1}),
    *(range(3), range(2**40), range(2**70), [range(2**70)], ..., object(), int, iter(())),
    *(fractions.Fraction(1, 2), decimal.Decimal(1), np.float16(2), np.uint64(2**63), np.True_),
    *(np.longdouble(1), np.complex64(1), np.timedelta64(1), np.str_("keep"), np.void(b"ab")),
    *(np.ones((1,) * 32), np.ones((0, 2**40)), np.ones((2**40, 0), int), np.array(None)),
    *(np.zeros(2, "M8[s]"), np.zeros(2, "i4,f4"), np.zeros(2, "V2"), np.ma.ones(2)),
]
ODD_TYPES = [*FLOATS, *INTEGERS, *map(np.dtype, ["?", ">f2", ">f4", ">i8", "g", "F"])]
FILTERS = ["top_p", "min_p", "top_n_sigma", "typical_p", "epsilon_cutoff", "eta_cutoff"]
FILTERS += ["top_h", "xtc_probability", "xtc_threshold"]
REAL_EDITS = ["temperature", "repetition_penalty", "frequency_penalty", "presence_penalty"]
REAL_EDITS += ["dry_multiplier", "dry_base"]
WHOLE_EDITS = ["history_length", "penalty_window", "prompt_length", "no_repeat_ngram_size"]
WHOLE_EDITS += ["dry_allowed_length", "dry_window", "history_start", "ngram_window", "min_tokens"]
FUNCTIONS = ["sample", "sample_logits", "filter_probs", "filter_logits", "verify"]
FUNCTIONS += ["score", "_score", "_score_gradient"]


GUARD, GUARD_BYTES = 0xA5, 512


class Guarded:
    """A copy of an array, for a call to write, with known bytes around it and perhaps within."""

    def __init__(self, random, array):
        gaps = array.ndim > 0 and random.choice([0, 0, 1])
        self.memory = np.full(2 * GUARD_BYTES + array.nbytes * (1 + gaps), GUARD, np.uint8)
        items = self.memory[GUARD_BYTES:-GUARD_BYTES].view(array.dtype)
        self.array = items[:: 1 + gaps].reshape(array.shape, order=random.choice("CF"))
        self.array[...] = array

    def is_intact(self):
        self.array[...] = np.full(self.array.itemsize, GUARD, np.uint8).view(self.array.dtype)[0]
        return bool(np.all(self.memory == GUARD))


class Call:
    """Starts from arguments that fit each other, and then disguises or spoils some."""

    def __init__(self, seed, number, tensors):
        self.tensors = tensors
        self.random = random = Random(f"{seed} {number}")
        self.rng = np.random.default_rng([seed, number])
        self.function = random.choice(FUNCTIONS)
        axes = random.choice([0, 1, 1, 1, 2, 2, 3, 5])
        self.outer = tuple(random.choice([1, 1, 2, 2, 2, 3, 3, 3, 0]) for _ in range(axes))
        self.vocab = random.choice([1, 2, 7, 64, 65, 200])
        self.spoiling = random.choice([0, 0.03, 0.2])
        self.arguments = {name: self.disguise(x) for name, x in self.fitting().items()}
        if random.random() < self.spoiling:
            self.arguments[random.choice(["stream", "n", "out", "history", "other"])] = self.junk()
        self.written = ["out", "step"] if "advance" in self.arguments else ["out"]
        self.written += ["memo"] if self.function == "_score" else ["gradient"]
        self.guarded = []
        for name in self.written:
            self.guard(name)

    def guard(self, name):
        array = self.arguments.get(name)
        is_numbers = type(array) is np.ndarray and array.dtype.char in "ilfd" and array.size
        if is_numbers and array.flags.writeable and self.random.random() < 0.8:
            self.guarded.append(guarded := Guarded(self.random, array))
            self.arguments[name] = descriptions.in_place(self.random, guarded.array, self.tensors)

    def junk(self):
        return self.random.choice(JUNK)

    def reals(self, *shape):
        return np.array(self.rng.uniform(0.1, 1, shape), self.random.choice(FLOATS))

    def integers(self, *shape):
        return np.array(self.rng.integers(1, self.vocab + 1, shape), np.int64)

    def per_row(self):
        fitted = tuple(self.random.choice([size, size, 1]) for size in self.outer)
        return self.random.choice([(), fitted, fitted, (*fitted, 1)])

    def token_list(self, listed):
        return self.integers(*self.random.choice([(), (*listed, 0), (*listed, 3), (*listed, 3)]))

    def fitting(self):
        random, name, outer, vocab = self.random, self.function, self.outer, self.vocab
        lead = (*outer, random.randint(1, 4)) if name == "verify" else outer
        logits, listed = name not in ("sample", "filter_probs"), random.choice([outer, ()])
        given = {"logits" if logits else "probs": self.reals(*lead, vocab)}
        options = {key: lambda: self.reals(*self.per_row()) for key in FILTERS}
        for key in ["top_k", "min_keep", "count", "step", "lane", *WHOLE_EDITS * logits]:
            options[key] = lambda: self.integers(*self.per_row())
        options |= {
            "seed": lambda: self.integers(*self.per_row()),
            "order": lambda: random.choice(["joint", "min-p-first", "temperature-last"]),
            "ties": lambda: random.choice(["keep", "transformers"]),
            "ids": lambda: np.broadcast_to(self.rng.permutation(vocab), (*lead, vocab)),
            "vocab_offset": lambda: random.choice([1, 64, 2**31 - vocab]),
            "exempt": lambda: self.token_list(listed),
            "skip": lambda: np.asarray(self.rng.random(self.per_row()) < 0.3),
            "check": lambda: random.random() < 0.5,
        }
        if logits:
            given["history"] = self.integers(*listed, random.choice([0, 1, 9]))
            options |= {key: lambda: self.reals(*self.per_row()) for key in REAL_EDITS}
            options |= {
                "dry_breakers": lambda: self.integers(*listed, 2),
                "banned": lambda: self.token_list(listed),
                "stop_tokens": lambda: self.token_list(listed),
                "banned_sequences": lambda: (
                    self.integers(*listed, *random.choices([0, 1, 2, 5], k=2)) - 2
                ),
                "mask": lambda: self.rng.random(random.choice([(*lead, vocab), vocab])) < 0.9,
                "bitmask": lambda: -self.integers(*listed, vocab // 32 + 1).astype(np.int32),
                "bias": lambda: random.choice(
                    [
                        self.reals(*listed, vocab),
                        (self.integers(*listed, 3), self.reals(*listed, 3)),
                        np.full(listed, {1: 0.5}).tolist(),
                    ]
                ),
            }
        if name == "verify":
            given["target_logits"] = given.pop("logits")
            given["draft_tokens"] = self.integers(*outer, lead[-1] - 1)
            if random.random() < 0.5:
                width = random.choice([vocab, random.randint(1, vocab)])
                given["draft_probs"] = self.reals(*outer, lead[-1] - 1, width)
            options["logprobs"] = lambda: random.choice([0, 2, 300])
            options["logprobs_of"] = lambda: random.choice(["raw", "unfiltered"])
        elif "score" in name:
            self.fit_score(given, options, listed)
        elif name.startswith("sample"):
            options |= {"n": lambda: random.choice([3, 3, 90, 1025]), "replace": lambda: False}
            options |= {"force_drawn": lambda: True, "logprobs_of": lambda: "raw"}
            options["logprobs"] = lambda: random.choice([0, 2, 300])
            options["out"] = lambda: self.integers(*lead)
        else:
            options["out"] = lambda: np.empty((*lead, vocab), np.float32)
        share = random.choice([0.05, 0.15, 0.5, 1])
        given |= {key: make() for key, make in options.items() if random.random() < share}
        if "ids" in given and random.random() < 0.9:
            given.pop("vocab_offset", None)
        if "min_tokens" in given and random.random() < 0.9:
            given["prompt_length"] = self.integers(*self.per_row())
        if "n" in given and random.random() < 0.9:
            given = {key: x for key, x in given.items() if key not in ("out", "force_drawn")}
        if name in ("sample", "sample_logits", "verify") and random.random() < 0.2:
            given |= {"advance": True, "step": self.integers(*outer)}
        elif random.random() < 0.15:
            size = random.choice([None, vocab, vocab + 70, 1])
            given["seed"] = tokendraw.TorchRNG(1, random.choice(["cpu", "cuda"]), 1, 256, size)
        return given

    def fit_score(self, given, options, listed):
        random, outer = self.random, self.outer
        shape = (*outer, *random.choice([(), (), (), (0,), (1,), (3,), (70,)]))
        given["tokens"] = np.asarray(self.integers(*shape) - random.choice([0, 1, 3]))
        given["seed"] = options.pop("seed")()
        if random.random() < 0.9:
            del options["skip"]
        if listed != outer and random.random() < 0.9:
            given["history_length"] = self.integers(*self.per_row())
        options["logprobs_of"] = lambda: random.choice(["raw", "unfiltered"])
        options["keep_given"] = lambda: shape == outer or random.random() < 0.2
        options["ranks"] = lambda: True
        if self.function != "score" and random.random() < 0.7:
            given["memo"] = self.reals(*outer, 8).astype(np.float32)
        if self.function == "_score_gradient":
            given["gradient"] = self.reals(*outer, self.vocab)
            given["logprob_grad"] = random.choice([self.reals(*shape)] * 3 + [None])
            given["entropy_grad"] = random.choice([self.reals(*outer), None])

    def disguise(self, value):
        random = self.random
        if random.random() < self.spoiling / 2:
            return self.junk()
        if isinstance(value, tuple):
            return tuple(map(self.disguise, value))
        if not isinstance(value, np.ndarray):
            return value
        if random.random() < self.spoiling:
            value = value.astype(np.float64).astype(random.choice(ODD_TYPES))
        if random.random() < self.spoiling:
            shape = [random.choice([size, size, 0, 1, size + 1]) for size in value.shape]
            shape = random.choice([shape, shape[1:], [1, *shape], [*shape, 2]])
            value = np.resize(value, shape)
        if random.random() < self.spoiling / 2:
            return descriptions.cuda_interface(random, value, self.junk)
        form = random.random()
        if form < 0.02 and value.ndim:
            return [random.choice([row, None]) for row in value.tolist()]
        if form < 0.1:
            return value.tolist()
        if form > 0.98 - self.spoiling:
            is_tensor = self.tensors and random.random() < 0.7
            return (descriptions.tensor if is_tensor else descriptions.masked)(random, value)
        if form < 0.1 + self.spoiling + 0.02:
            return descriptions.dlpack(random, value, self.junk)
        return lay_out(value, random.choice(LAYOUTS)) if form < 0.5 else np.array(value)

    def run(self):
        """The name of the exception, or "returned"."""
        read = [
            x
            for key, x in self.arguments.items()
            if type(x) is np.ndarray and key not in self.written
        ]
        before = [x.tobytes() for x in read if x.size]
        try:
            mode = self.random.choice(["default", *MODES])
            module = tokendraw._native if self.function.startswith("_") else tokendraw
            calling_in(mode, getattr(module, self.function))(**self.arguments)
            outcome = "returned"
        except (TypeError, ValueError) as error:
            # The last is NumPy's, for an empty result in a shape that it cannot hold.
            names = "|".join([*self.arguments, "bad row", "needs", "array is too big"])
            assert re.search(rf"\b({names})\b", str(error)), "the message names no argument"
            outcome = type(error).__name__
        except RuntimeError as error:
            assert "CUDA" in str(error)
            outcome = "no CUDA"
        assert before == [x.tobytes() for x in read if x.size], "an input was written"
        assert all(each.is_intact() for each in self.guarded), "a write went astray"
        return outcome


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m stress.fuzz_binding", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--first", type=int, default=0, help="the number of the first call")
    parser.add_argument("--calls", type=int, default=sys.maxsize)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--tensors", action="store_true", help="pass torch's tensors too")
    options = parser.parse_args(arguments)
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # a made-up stream handle must not reach a GPU
    warnings.simplefilter("ignore")
    counts, end = collections.Counter(), time.monotonic() + options.seconds
    for number in itertools.islice(itertools.count(options.first), options.calls):
        call = Call(options.seed, number, options.tensors)
        try:
            counts[call.run()] += 1
        except Exception:
            counts["faults"] += 1
            flag = " --tensors" * options.tensors
            print(f"--seed {options.seed} --first {number} --calls 1{flag}  # {call.function}")
            traceback.print_exc(file=sys.stdout)
        if time.monotonic() > end:
            break
    faults = counts.pop("faults", 0)
    print(*(f"{count:,} {outcome}," for outcome, count in counts.items()), f"{faults} faults")
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
