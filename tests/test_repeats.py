"""DRY and the n-gram ban."""

import functools

import numpy as np
import pytest

from backends import REFERENCE
from compare import assert_close, assert_equal
from problems import Problem
from rows import make_rows

INF, LARGEST = np.inf, float(np.finfo(np.float32).max)
DRY = {"dry_multiplier": 1, "dry_base": 2}


def assert_changes(backend, changes, history, **settings):
    """Logits of 0 become `changes`, in a short row and in a long one."""
    for width in (10, 5000):
        expected = np.zeros(width)
        expected[list(changes)] = list(changes.values())
        logits = np.zeros(width, np.float32)
        assert_close(backend.filter_logits(logits, history=history, **settings), expected)
        assert backend.sample_logits(logits, history=history, top_k=1, **settings) == np.argmax(
            expected
        )


@pytest.mark.parametrize(
    ("history", "n", "banned", "settings"),
    [
        ([0, 1, 2, 0], 1, [0, 1, 2], {}),
        ([0, 1, 2, 0], 2, [1], {}),
        ([0, 1, 2, 0], 3, [], {}),
        ([0, 1, 2, 0], 0, [], {}),
        ([0, 1, 2, 0], -1, [], {}),
        ([], 1, [], {}),
        ([4, 5, 0, 4, 5, 1, 3, 5, 2, 4, 5], 3, [0, 1], {}),
        ([0, 0, 0], 3, [0], {}),
        ([0, 0, 0], 4, [], {}),
        ([0, 0, 0], 2**40, [], {}),
        ([-1, 4, -1, 5, -7, 0, 4, 5, -1], 3, [0], {}),
        ([4, 0, 4, 1], 2, [0], {"history_length": 3}),
        ([4, 0, 4], 2, [0], {"penalty_window": 1, "prompt_length": 3}),
        ([4, 0, 4], 2, [0], {"dry_window": 1, "dry_breakers": [0, 4]}),
        ([4, 0, 4], 2, [0], {"bias": {0: np.nan}}),
        ([9000, 0, 9001, 1, 9000], 2, [0], {}),
        ([2**31, 0, 2**31 - 1, 1, 5, 2, 2**32 + 5], 2, [0], {}),
    ],
    ids=str,
)
def test_ngram_ban(history, n, banned, settings, backend):
    changes = dict.fromkeys(banned, -INF)
    assert_changes(backend, changes, history, no_repeat_ngram_size=n, **settings)


TEXT = [5, 6, 7, 0, 6, 7, 1, 7, 2, 5, 6, 7]  # tokens 0, 1 and 2 follow runs of 3, 2 and 1


@pytest.mark.parametrize(
    ("history", "settings", "changes"),
    [
        (TEXT, {}, {0: -2, 1: -1}),
        (TEXT, {"dry_multiplier": 0.8, "dry_base": None}, {0: -1.4, 1: -0.8}),
        (TEXT, {"dry_multiplier": 0}, {}),
        (TEXT, {"dry_multiplier": -1}, {0: 2, 1: 1}),
        (TEXT, {"dry_base": 0.5}, {0: -0.5, 1: -1}),
        (TEXT, {"dry_allowed_length": 1}, {0: -4, 1: -2, 2: -1}),
        (TEXT, {"dry_allowed_length": 4}, {}),
        ([0, 1, 2, 1], {"dry_allowed_length": 0}, {0: -1, 1: -1, 2: -2}),
        ([0, 1, 2, 1], {"dry_allowed_length": -2}, {0: -4, 1: -4, 2: -8}),
        (TEXT, {"dry_window": 11}, {0: -1, 1: -1}),
        (TEXT, {"dry_window": 8}, {1: -1}),
        (TEXT, {"dry_window": 7}, {}),
        (TEXT, {"dry_window": -1}, {0: -2, 1: -1}),
        (TEXT, {"dry_breakers": [5]}, {0: -1, 1: -1}),
        (TEXT, {"dry_breakers": [6]}, {}),
        (TEXT, {"dry_breakers": [9, -1, 0]}, {1: -1}),
        (TEXT, {"dry_breakers": [7], "dry_allowed_length": 0}, dict.fromkeys([0, 1, 2, 5, 6], -1)),
        (TEXT, {"penalty_window": 1, "prompt_length": 99}, {0: -2, 1: -1}),
        (TEXT, {"no_repeat_ngram_size": 4}, {0: -INF, 1: -1}),
        ([*TEXT, 3, 4], {"history_length": 12}, {0: -2, 1: -1}),
        ([5, -1, 6, 0, -1, 5, 6, -1], {"dry_window": 5, "dry_breakers": [-1]}, {0: -1}),
        ([0] * 6, {}, {0: -8}),
        ([0] * 200, {}, {0: -LARGEST}),
        ([0] * 2000, {"dry_multiplier": -1}, {0: LARGEST}),
        ([2**31, 2**33, 0, 2**40, 2**31 + 1], {}, {0: -1}),
        ([], {"dry_allowed_length": 0}, {}),
        # (0 + 6) / 2 - 1 - 8: DRY follows the bias and the penalties.
        ([0] * 6, {"bias": {0: 6}, "repetition_penalty": 2, "presence_penalty": 1}, {0: -6}),
    ],
    ids=lambda value: f"{value}"[:60],
)
def test_dry(history, settings, changes, backend):
    assert_changes(backend, changes, history, **DRY | settings)


def test_dry_rounds_its_penalty_once(backend):
    """In each row the penalty cancels the logit."""
    lengths, multiplier, base = np.arange(3, 60), np.float32(0.8), np.float32(1.3)
    logits = np.float32(float(multiplier) * float(base) ** (lengths[:, None] - 3))
    settings = {"history": [0] * 60, "dry_multiplier": multiplier, "dry_base": base}
    assert not backend.filter_logits(logits, history_length=lengths, **settings).any()


def test_every_setting_may_differ_by_row(backend):
    filtered = backend.filter_logits(
        np.zeros((4, 3), np.float32),
        history=TEXT,
        dry_multiplier=np.array([1, 3, 1, 0]),
        dry_base=np.array([2, 3, 2, 2]),
        dry_allowed_length=np.array([1, 2, 1, 1]),
        dry_window=np.array([0, 0, 8, 0]),
        dry_breakers=[[], [1, 9], [2], []],
        no_repeat_ngram_size=np.array([0, 0, 0, 3]),
    )
    assert_close(filtered, [[-4, -2, -1], [-9, 0, 0], [0, -2, 0], [-INF, -INF, 0]])


def test_they_speak_in_token_ids(backend):
    logits, settings = np.zeros(3, np.float32), {"history": TEXT, "no_repeat_ngram_size": 4, **DRY}
    assert_close(backend.filter_logits(logits, ids=[1, 8, 0], **settings), [-1, 0, -INF])
    assert_close(backend.filter_logits(logits, vocab_offset=1, **settings), [-1, 0, 0])


def test_banning_every_token_makes_a_bad_row(backend):
    settings = {"history": [[0, 1], [0, 0]], "no_repeat_ngram_size": 1}
    assert backend.sample_logits([[0, 0], [0, 0]], check=False, **settings).tolist() == [-1, 1]


def longest_runs(text):
    """For each token, straight from the definition."""
    runs = {}
    for end, token in enumerate(text):
        fits = (n for n in range(end + 1) if text[end - n : end] == text[len(text) - n :])
        runs[token] = max(runs.get(token, 0), *fits)
    return runs


def test_runs_are_those_of_the_definition(backend):
    rng = np.random.default_rng(0)
    phrases = [rng.integers(3, size=rng.integers(1, 9)) for _ in range(150)]
    texts = np.array([np.resize(phrase, 70) for phrase in phrases])
    texts = np.where(rng.random(texts.shape) < 0.04, rng.integers(6, size=texts.shape), texts)
    runs = np.array(
        [[longest_runs(text).get(t, -INF) for t in range(7)] for text in texts.tolist()]
    )
    logits, n = np.zeros(runs.shape, np.float32), rng.integers(1, 20, len(texts))
    filtered = backend.filter_logits(logits, history=texts, dry_allowed_length=0, **DRY)
    assert_close(filtered, -(2**runs))
    filtered = backend.filter_logits(logits, history=texts, no_repeat_ngram_size=n)
    assert_equal(np.isinf(filtered), runs >= n[:, None] - 1)


@pytest.mark.parametrize("period", [1, 3])
def test_long_loop_takes_linear_time(period, backend):
    """A quadratic search would take billions of steps."""
    size = 2**17
    history, logits = np.arange(-size, 0) % period, np.zeros(5000, np.float32)
    settings = {"history": history, "dry_allowed_length": size - period - 3, **DRY}
    assert backend.filter_logits(logits, **settings)[:3].tolist() == [-8, 0, 0]
    filtered = backend.filter_logits(logits, history=history, no_repeat_ngram_size=size // 2)
    assert np.flatnonzero(filtered).tolist() == [0]


def fibonacci_word(size):
    shorter, word = [0], [0, 1]
    while len(word) < size:
        shorter, word = word, word + shorter
    return np.array(word[:size])[::-1]


@functools.lru_cache(maxsize=1)
def self_similar_problem(size, padding):
    """Matches of every length lie within one another, and many tokens follow them."""
    rng = np.random.default_rng(size)
    loops = [np.resize(rng.integers(3, size=period), size) for period in (1, 2, 31, 64, 100, 700)]
    texts = np.array([*loops, fibonacci_word(size), np.arange(size) % 70 == 0] * 3)
    spoiled = rng.random(texts.shape) < np.repeat([0, 0.001, 0.01], 8)[:, None]
    texts = np.where(spoiled, rng.integers(200, size=texts.shape), texts)
    pads = {"none": [], "ends": [0] * 45 + [size] * 600, "within": rng.integers(size, size=99)}
    settings = {
        "history": np.insert(texts, np.array(pads[padding], int), -1, axis=1),
        "dry_multiplier": 1,
        "dry_base": 1 + 2 / size,  # so that each length has its own finite penalty
        "dry_allowed_length": rng.choice([0, 1, 2, 70], len(texts)),
        "dry_window": rng.choice([0, 0, size // 2], len(texts)),
        "dry_breakers": np.arange(190, 200),
        "no_repeat_ngram_size": rng.choice([0, 0, 90], len(texts)),
    }
    logits = np.zeros((len(texts), 201), np.float32)
    return logits, settings, REFERENCE.filter_logits(logits, **settings)


@pytest.mark.parametrize("padding", ["none", "ends", "within"])
@pytest.mark.parametrize("size", [31, 32, 33, 2048, 20_000])
def test_texts_that_match_themselves(size, padding, native):
    logits, settings, expected = self_similar_problem(size, padding)
    assert_equal(native.filter_logits(logits, **settings), expected)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [np.int16, np.int32, np.int64])
def test_a_long_history_of_any_type_and_stride(dtype, order, native):
    logits, settings, expected = self_similar_problem(2048, "within")
    history = settings["history"].astype(dtype, order)
    assert_equal(native.filter_logits(logits, **settings | {"history": history}), expected)


@functools.lru_cache(maxsize=1)
def problem(length, size, top_k):
    logits, rng = make_rows((2, length)), np.random.default_rng(size)
    best = np.argsort(-logits)[:, :6]
    history = np.take_along_axis(best, rng.integers(6, size=(2, size)), axis=1)
    history[:, ::11] = rng.integers(-length // 4, length, history[:, ::11].shape)
    history[:, -3:] = history[:, 1:4]
    settings = {"history": history, "no_repeat_ngram_size": np.array([0, 4]), "top_k": top_k}
    settings |= {"dry_multiplier": 0.8, "dry_breakers": history[:, 11:40:11], "logprobs": 5}
    return Problem("repeats", True, logits, {"seed": 0, "step": 0, **settings})


@pytest.mark.parametrize("top_k", [0, 50])
@pytest.mark.parametrize(("length", "size"), [(5000, 20_000), (151_936, 500)])
def test_matches_the_reference(length, size, top_k, native):
    problem(length, size, top_k).check(native)


@pytest.mark.sanitize
@pytest.mark.parametrize(("length", "size"), [(100, 50), (5000, 3000)])
def test_routes_on_the_gpu(length, size, cuda):
    problem(length, size, 50).check(cuda)


REFUSED_VALUES = [
    ("dry_multiplier", np.nan),
    ("dry_multiplier", INF),
    ("dry_base", 0),
    ("dry_base", -1),
    ("dry_base", INF),
    ("dry_base", np.nan),
    ("dry_allowed_length", 1.5),
    ("dry_window", 1.5),
    ("no_repeat_ngram_size", 1.5),
]


@pytest.mark.parametrize(("name", "value"), REFUSED_VALUES)
def test_refused_value(name, value, backend):
    with pytest.raises(ValueError, match=name):
        backend.sample_logits([0, 0], history=[], **DRY | {name: value})


@pytest.mark.parametrize(("name", "value"), REFUSED_VALUES)
def test_refused_value_in_device_memory(name, value, cuda):
    settings = DRY | {name: np.array([value, 1]), "history": [], "check": False}
    assert cuda.sample_logits([[-INF, 0], [-INF, 0]], **settings).tolist() == [-1, 1]


@pytest.mark.parametrize(
    ("error", "settings"),
    [
        (ValueError, {"dry_multiplier": 0.8}),
        (ValueError, {"dry_multiplier": [0, -1]}),
        (ValueError, {"no_repeat_ngram_size": 2}),
        (TypeError, {"dry_breakers": ["\n"], "history": [], **DRY}),
        (TypeError, {"dry_breakers": np.ones(2), "history": [], **DRY}),
        (ValueError, {"dry_breakers": np.ones((3, 1), int), "history": [], **DRY}),
    ],
    ids=str,
)
def test_refused_call(error, settings, backend):
    with pytest.raises(error, match=next(iter(settings))):
        backend.sample_logits([[0, 0], [0, 0]], **settings)


def test_switched_off_they_need_no_history(backend):
    off = {"no_repeat_ngram_size": -1, "dry_multiplier": 0, "dry_base": 3, "dry_breakers": [1]}
    assert backend.sample_logits([-INF, 0], **off) == 1


@pytest.mark.parametrize("name", ["dry_multiplier", "no_repeat_ngram_size"])
def test_probabilities_take_neither(name, backend):
    with pytest.raises(TypeError, match=name):
        backend.sample([0, 1], **{name: 1})
