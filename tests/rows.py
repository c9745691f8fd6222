"""Rows of every kind that a sampler meets, from the usual to the awkward."""

import ml_dtypes
import numpy as np

TINIEST = 2.0**-149


def zipf(rng, length, slope):
    """Logits in rank order, as a language model gives them."""
    return -slope * np.log(np.arange(1, length + 1)) + rng.normal(0, 0.3, length)


def peaked(rng, length):
    return rng.permutation(zipf(rng, length, 1.6))


def masked(rng, length, filler):
    allowed = rng.random(length) < rng.choice([0.0005, 0.02, 0.5])
    allowed[rng.integers(length)] = True
    return np.where(allowed, peaked(rng, length), filler)


LOGITS = {
    "peaked": peaked,
    "broad": lambda rng, n: rng.permutation(zipf(rng, n, 1.0)),
    "low-ids-first": lambda rng, n: zipf(rng, n, 1.2) + 20,
    "normal": lambda rng, n: rng.normal(0, rng.choice([0.01, 1, 4, 50]), n),
    "flat": lambda rng, n: np.full(n, rng.normal()),
    "rising": lambda rng, n: np.sort(rng.normal(0, 2, n)),
    "falling": lambda rng, n: -np.sort(rng.normal(0, 2, n)),
    "two-valued": lambda rng, n: np.where(rng.random(n) < rng.choice([0.01, 0.5]), 2.5, -1.0),
    "few-levels": lambda rng, n: np.round(rng.normal(0, 2, n)),
    "neighbours": lambda rng, n: 1 + rng.integers(0, 300, n) * 2.0**-23,
    "masked": lambda rng, n: masked(rng, n, -np.inf),
    "masked-finite": lambda rng, n: masked(rng, n, -1e30),
    "subnormal": lambda rng, n: rng.integers(-40, 40, n) * TINIEST,
    "huge": lambda rng, n: rng.uniform(-3.3e38, 3.3e38, n),
    "zeros": lambda rng, n: rng.choice([0.0, -0.0, -1.0], n),
}

# Probabilities of the other kinds are the softmax of their logits.
PROBS = {
    "subnormal": lambda rng, n: rng.integers(0, 40, n) * TINIEST,
    "huge": lambda rng, n: rng.uniform(0, 3.3e38, n),
    "zeros": lambda rng, n: rng.choice([0.0, -0.0, 0.25], n),
}

KINDS = list(LOGITS)


def softmax(logits):
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def make_row(rng, kind, length, logits, dtype=np.float32):
    if logits:
        row = LOGITS[kind](rng, length)
    else:
        row = PROBS[kind](rng, length) if kind in PROBS else softmax(LOGITS[kind](rng, length))
    largest = float(ml_dtypes.finfo(dtype).max)
    return np.where(np.isinf(row), row, np.clip(row, -largest, largest)).astype(dtype)


def make_rows(shape, kind="peaked", logits=True, dtype=np.float32, seed=0):
    rng = np.random.default_rng(seed)
    rows = np.empty(shape, dtype)
    for index in np.ndindex(shape[:-1]):
        rows[index] = make_row(rng, kind, shape[-1], logits, dtype)
    return rows


def make_probs(shape, kind="broad", **options):
    return make_rows(shape, kind, logits=False, **options)


def pack_bits(allowed):
    """The int32 bitmask of a bool array."""
    padding = [(0, 0)] * (allowed.ndim - 1) + [(0, -allowed.shape[-1] % 32)]
    return np.packbits(np.pad(allowed, padding), axis=-1, bitorder="little").view("<i4")
