"""min_tokens bans the stop tokens, unless nothing else is left in the whole row."""

import functools

import numpy as np
import pytest

from compare import assert_close, assert_equal
from problems import Problem
from rows import make_rows, pack_bits
from test_kernels import SHAPES, routes_of
from test_token_lists import ROW, assert_edited, widened, without

INF, NAN = np.inf, np.nan
TOO_SHORT = {"history": [], "prompt_length": 0, "min_tokens": 1, "stop_tokens": [0, 2]}


@pytest.mark.parametrize(
    ("settings", "count"),
    [
        ({}, 2),
        ({"prompt_length": 0}, 4),
        ({"prompt_length": -5}, 4),
        ({"prompt_length": 9}, 0),
        ({"history": [5, -1, -1, 5, -1, 9000, 2**40]}, 3),
        ({"history_length": 3}, 1),
        ({"history_start": 3}, 1),
        ({"history_start": 1}, 2),
        ({"penalty_window": 1, "ngram_window": 1, "dry_window": 1}, 2),
        ({"history": np.tile([5, -1, 5], 1500)}, 2999),
    ],
    ids=lambda value: str(value)[:40],
)
def test_the_ban_lasts_until_the_count_is_reached(settings, count, backend):
    settings = {"history": [5, 5, 5, 5], "prompt_length": 2, "stop_tokens": [0, 2], **settings}
    minimum = np.array([count + 1, count, 2**40, -1])
    expected = [without(0, 2), ROW, without(0, 2), ROW]
    assert_edited(backend, [ROW] * 4, expected, min_tokens=minimum, **settings)


def test_without_stop_tokens_it_does_nothing(backend):
    assert_edited(backend, ROW, ROW, **TOO_SHORT | {"stop_tokens": None})


def test_switched_off_it_needs_no_history(backend):
    assert_edited(backend, [ROW] * 2, [ROW] * 2, stop_tokens=0, min_tokens=[0, -1])


def test_the_ban_reaches_bad_values_and_beats_a_bias(backend):
    assert_edited(backend, [NAN, *ROW[1:]], without(0, 2), bias={2: INF}, **TOO_SHORT)


ONLY_STOPS = without(1, 3, 4, 5)


@pytest.mark.parametrize(
    ("row", "settings", "expected"),
    [
        (ONLY_STOPS, {}, ONLY_STOPS),
        (ROW, {"stop_tokens": range(6)}, ROW),
        (ROW, {"bitmask": np.array([0b101], np.int32)}, ONLY_STOPS),
        (ROW, {"bitmask": np.array([0b100101], np.int32)}, without(0, 1, 2, 3, 4)),
        (ROW, {"bitmask": np.array([0b100], np.int32)}, without(0, 1, 3, 4, 5)),
        (ROW, {"banned": [1, 3, 4, 5]}, ONLY_STOPS),
        (ROW, {"banned": [0, 1, 3, 4, 5]}, without(0, 1, 3, 4, 5)),
        (ROW, {"banned_sequences": [[1], [3], [4], [5]]}, ONLY_STOPS),
        (ROW, {"bias": {1: -INF, 3: -INF, 4: -INF, 5: -INF, 2: 4}}, [5, -INF, 7, *[-INF] * 3]),
        (ROW, {"history": [1, 3, 4, 5], "min_tokens": 9, "no_repeat_ngram_size": 1}, ONLY_STOPS),
        (ROW, {"count": 1}, without(1, 2, 3, 4, 5)),
        ([5, NAN, 3, 2, 1, 0], {"banned": [1, 3, 4, 5]}, ONLY_STOPS),
        ([5, -1e30, 3, -INF, -INF, -INF], {}, [-INF, -1e30, *[-INF] * 4]),
        (
            ONLY_STOPS,
            {
                "history": [0, 2, 2],
                "min_tokens": 4,
                "repetition_penalty": 2,
                "frequency_penalty": 1,
            },
            [1.5, -INF, -0.5, -INF, -INF, -INF],
        ),
        (
            ONLY_STOPS,
            {"history": [0, 2], "min_tokens": 4, "presence_penalty": 4, "exempt": 2},
            [1, -INF, 3, -INF, -INF, -INF],
        ),
        (
            ONLY_STOPS,
            {"history": [0], "min_tokens": 4, "no_repeat_ngram_size": 1},
            without(0, 1, 3, 4, 5),
        ),
    ],
    ids=str,
)
def test_the_ban_alone_is_lifted_if_it_leaves_no_candidate(row, settings, expected, backend):
    assert_edited(backend, row, expected, **TOO_SHORT | settings)


def test_each_row_decides_for_itself(backend):
    assert_edited(backend, [ROW, ONLY_STOPS] * 2, [without(0, 2), ONLY_STOPS] * 2, **TOO_SHORT)


@pytest.mark.parametrize("width", [3, 5000])
def test_lifting_saves_no_bad_row(width, backend):
    rows = [[0, NAN, 0], [0, INF, 0], [NAN, -INF, 0], [-INF, -INF, -INF], [-INF, -INF, 0]]
    tokens = backend.sample_logits(widened(rows, width), check=False, **TOO_SHORT)
    assert tokens.tolist() == [-1, -1, -1, -1, 2]
    with pytest.raises(ValueError, match=r"logits\[0, 0\] is nan"):
        backend.sample_logits(widened(rows[2], width), check=True, **TOO_SHORT)


@pytest.mark.parametrize("width", [4, 5000])
@pytest.mark.parametrize(
    ("kind", "lifted", "banned"),
    [
        ("kept", {0: 1}, {1: 1}),
        ("unfiltered", {0: 2 / 3, 2: 1 / 3}, {1: 1}),
        ("raw", *[{0: 0.4, 1: 0.3, 2: 0.2, 3: 0.1}] * 2),
    ],
)
def test_logprobs_describe_the_row_that_was_drawn_from(kind, lifted, banned, width, backend):
    rows = widened(np.log([[4, 3, 2, 1]] * 2), width)
    settings = {"bitmask": np.array([[0b101], [0b111]], np.int32), "top_k": 1, **TOO_SHORT}
    draw = backend.sample_logits(rows, logprobs=4, logprobs_of=kind, **settings)
    assert draw.tokens.tolist() == [0, 1]
    assert draw.support.tolist() == [len(lifted), len(banned)]
    assert_close(draw.logprob, np.log([lifted[0], banned[1]]))
    for row, chances in enumerate([lifted, banned]):
        p = np.array(list(chances.values()))
        assert draw.top_ids[row].tolist() == [*chances, -1, -1, -1][:4]
        assert_close(draw.top_logprobs[row, : len(p)], np.log(p))
        assert_close(draw.entropy[row], -np.sum(p * np.log(p)))


def test_lifting_among_listed_candidates(backend):
    ids, rows = np.array([[7, 2, 0], [2, 0, 7]]), [[-INF, 0, 9], [9, 0, -50]]
    assert backend.sample_logits(rows, ids=ids, temperature=0, **TOO_SHORT).tolist() == [0, 7]


def test_a_lifted_row_advances_once(backend):
    step = backend.put(np.array([3, 3]))
    backend.sample_logits(widened([ONLY_STOPS, ROW], 5000), step=step, advance=True, **TOO_SHORT)
    assert backend.get(step).tolist() == [4, 4]


def test_in_device_memory_it_counts_as_on(cuda):
    with pytest.raises(ValueError, match="min_tokens"):
        cuda.sample_logits([ROW], min_tokens=np.zeros(1, int), prompt_length=0)
    with pytest.raises(ValueError, match="prompt_length"):
        cuda.sample_logits([ROW], min_tokens=np.zeros(1, int), history=[])


# Rows that several blocks share, of which one at most sees the reason to keep the ban

VOCAB = 32_003
STOPS = [5, 16_000, VOCAB - 2]
OTHERS = [None, 0, 11_111, VOCAB - 1]
CALLS = {
    "greedy": {"temperature": 0},
    "race": {"temperature": 9},
    "top-k": {"top_k": 2, "temperature": 9, "logprobs": 3},
    "top-p": {"top_p": 0.9, "logprobs": 3, "logprobs_of": "unfiltered"},
    "raw": {"logprobs": 2, "logprobs_of": "raw"},
    "penalties": {"history": STOPS[:2], "min_tokens": 3, "presence_penalty": 3, "top_k": 50},
    "typical": {"typical_p": 0.7, "n": 3, "replace": False},
    "ids": {"ids": np.tile(np.arange(VOCAB), (len(OTHERS), 1)), "top_k": 50},
}


@functools.lru_cache(maxsize=1)
def wide_problem(call):
    allowed = np.stack([np.isin(np.arange(VOCAB), [*STOPS, other or 0]) for other in OTHERS])
    allowed[:, 0] = [other == 0 for other in OTHERS]
    settings = TOO_SHORT | {"stop_tokens": STOPS, "bitmask": pack_bits(allowed)} | CALLS[call]
    rows = make_rows(allowed.shape, "normal")
    return Problem(call, True, rows, {"seed": 3, "step": 4, **settings})


@pytest.mark.parametrize("call", CALLS)
def test_wide_rows(call, native):
    problem = wide_problem(call)
    problem.check(native)
    tokens = problem.draw(native, without={"n", "logprobs"})
    assert tokens[0] in STOPS
    assert_equal(tokens[1:], np.array(OTHERS[1:]))


@pytest.mark.parametrize("shape", ["small-blocks", "wide-crew"])
@pytest.mark.parametrize("call", CALLS)
def test_wide_rows_in_other_crews(call, shape, kernels):
    problem = wide_problem(call)
    assert routes_of(kernels, problem.settings, problem.rows, **SHAPES[shape])
