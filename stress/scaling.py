"""python -m stress.scaling: what ten times the vocabulary, the batch or the history costs."""

import argparse
import time

import numpy as np

import tokendraw
from backends import carrier, forced, machine
from rows import make_rows

VOCAB, BATCH, HISTORY = 151_936, 32, 32_768
FILTERS = {
    "top-k, top-p": {"top_k": 50, "top_p": 0.9},
    "top-k 5,000": {"top_k": 5000},
    "top-p": {"top_p": 0.95},
    "min-p": {"min_p": 0.02},
    "no filter": {},
    "typical": {"typical_p": 0.9},
    "sigma, eta, XTC": {"top_n_sigma": 9, "eta_cutoff": 1e-4, "xtc_probability": 1},
    "logprobs": {"logprobs": 20},
}
EDITS = {
    "penalties": {"repetition_penalty": 1.2, "frequency_penalty": 0.1},
    "n-gram ban": {"no_repeat_ngram_size": 3},
    "DRY": {"dry_multiplier": 0.8},
}
TEXTS = {
    "random": lambda n: np.random.default_rng(0).integers(VOCAB, size=n),
    "one token": lambda n: np.full(n, 7),
    "a loop": lambda n: np.arange(n) % 100 * 64,
    "Thue-Morse": lambda n: np.array([i.bit_count() % 2 for i in range(n)]),
}


def cases(put):
    """The name of each, and a function from a factor to its call."""

    def rows(batch, vocab, kind="broad"):
        return put(np.tile(make_rows((1, vocab), kind), (batch, 1)))

    def draw(logits, **settings):
        return lambda: tokendraw.sample_logits(logits, seed=0, step=0, **settings)

    def torch_noise(logits):
        return lambda: tokendraw.sample_logits(logits, seed=tokendraw.TorchRNG(0), top_p=0.95)

    def verify(batch, vocab):
        target, drafts = rows(4 * batch, vocab), put(np.zeros((batch, 3), int))
        probs = put(np.ones((batch, 3, vocab), np.float16))
        return lambda: tokendraw.verify(drafts, target.reshape(batch, 4, vocab), probs, seed=0)

    for name, settings in FILTERS.items():
        for kind in ("broad", "rising", "flat"):
            yield (
                f"vocabulary, {name}, {kind}",
                lambda x, k=kind, s=settings: draw(rows(2, x * VOCAB, k), **s),
            )
        yield f"batch, {name}", lambda x, s=settings: draw(rows(x * BATCH, VOCAB), **s)
    yield "vocabulary, torch's noise", lambda x: torch_noise(rows(2, x * VOCAB))
    yield "vocabulary, verify", lambda x: verify(2, x * VOCAB)
    yield "batch, verify", lambda x: verify(x * BATCH // 4, VOCAB)
    for name, settings in EDITS.items():
        for kind, text in TEXTS.items():
            yield (
                f"history, {name}, {kind}",
                lambda x, t=text, s=settings: draw(
                    rows(1, VOCAB), history=put(t(x * HISTORY)), top_k=50, **s
                ),
            )


def gpu_clock():
    carrier().runtime.deviceSynchronize()
    return time.perf_counter()


def seconds(call, clock):
    def once():
        start = clock()
        call()
        return clock() - start

    return min(once() for _ in range(5))


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m stress.scaling", description=__doc__)
    parser.add_argument("--gpu", action="store_true", help="with CuPy's arrays")
    options = parser.parse_args(arguments)
    if options.gpu and not machine()["cuda"]:
        parser.error("there is no GPU")
    clock = gpu_clock if options.gpu else time.thread_time
    print(machine()["cuda"][0]["name"] if options.gpu else f"One thread of {machine()['cpu']}")
    print(f"From a vocabulary of {VOCAB:,}, a batch of {BATCH} and a history of {HISTORY:,}:")
    with forced(threads=1):
        for name, make in cases(carrier().upload if options.gpu else np.asarray):
            usual, tenfold = seconds(make(1), clock), seconds(make(10), clock)
            print(f"{name:<40}{usual * 1e3:9.3f} ms{tenfold * 1e3:10.3f} ms{tenfold / usual:7.1f}x")


if __name__ == "__main__":
    main()
