"""Bans by id and by sequence, exemptions, and the settings that hide a part of the history."""

import numpy as np
import pytest

from compare import assert_equal, assert_keeps, assert_same_draw
from layouts import INTEGERS, lay_out
from tokendraw import reference

INF, NAN = np.inf, np.nan
ROW = [5, 4, 3, 2, 1, 0]
DRAWS = [{"temperature": 0}, {"n": 3}, {}, {"top_k": 2, "logprobs": 2}]


def without(*tokens, row=ROW):
    return [-INF if token in tokens else x for token, x in enumerate(row)]


def widened(rows, width):
    rows = np.atleast_2d(np.float32(rows))
    return np.pad(rows, [(0, 0), (0, width - rows.shape[1])], constant_values=-INF)


def assert_edited(backend, rows, expected, **settings):
    """The filtered rows and the draws show these logits, in short rows and in long ones."""
    for width in (np.shape(rows)[-1], 5000):
        given, edited = widened(rows, width), widened(expected, width)
        assert_equal(backend.filter_logits(given, **settings), edited, "logits")
        for draw in DRAWS:
            want = reference.sample_logits(edited, seed=1, step=0, **draw)
            assert_same_draw(backend.sample_logits(given, seed=1, step=0, **draw, **settings), want)


# The forms of a list

# What each of three rows gets from them.
FORMS = {
    "integer": (1, [[1]] * 3),
    "zero": (0, [[0]] * 3),
    "numpy-integer": (np.uint8(1), [[1]] * 3),
    "0-d": (np.array(1), [[1]] * 3),
    "negative": (-1, [[]] * 3),
    "empty": ([], [[]] * 3),
    "shared": ([2, 0], [[0, 2]] * 3),
    "as-long-as-the-batch": (np.array([0, 1, 2]), [[0, 1, 2]] * 3),
    "tuple": ((2, 0), [[0, 2]] * 3),
    "range": (range(2), [[0, 1]] * 3),
    "duplicates": ([1, 1, 3, 1], [[1, 3]] * 3),
    "no-column": (np.array([9000, 2**31, 2**32 + 1, 2]), [[2]] * 3),
    "vast": ([2**64 + 1, -(2**70), 2], [[2]] * 3),
    "one-for-all": (np.array([[4, 0]]), [[0, 4]] * 3),
    "padded": (np.array([[0, -1], [-100, -1], [-1, 2]]), [[0], [], [2]]),
    "ragged": ([[0, 3], None, [1]], [[0, 3], [], [1]]),
    "masked": (np.ma.masked_equal([[0, 5], [5, 5], [5, 2]], 5), [[0], [], [2]]),
}
# Settings under which a list bans, or is all that escapes a ban.
IN_USE = {
    "banned": {},
    "stop_tokens": {"history": [], "prompt_length": 0, "min_tokens": 1},
    "exempt": {"history": [0, 1, 2, 3, 4], "no_repeat_ngram_size": 1},
}


def edited_by(name, tokens):
    return without(*{0, 1, 2, 3, 4} - set(tokens)) if name == "exempt" else without(*tokens)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", IN_USE)
def test_forms_of_a_list(name, form, backend):
    value, tokens = FORMS[form]
    expected = np.float32([edited_by(name, each) for each in tokens])
    for on_host in ([name], []) if type(value) is np.ndarray else [[name]]:
        got = backend.filter_logits([ROW] * 3, on_host=on_host, **{name: value}, **IN_USE[name])
        assert_equal(got, expected)


@pytest.mark.parametrize("name", IN_USE)
def test_a_list_of_any_type_and_stride(name, backend):
    expected = np.float32([edited_by(name, [0, 3]), edited_by(name, [1])])
    for dtype in INTEGERS:
        ids = lay_out(np.array([[3, 0], [1, 1]], dtype), "transposed")
        assert_equal(backend.filter_logits([ROW] * 2, **{name: ids}, **IN_USE[name]), expected)


@pytest.mark.parametrize("name", IN_USE)
def test_a_list_names_tokens_and_not_columns(name, backend):
    for ids in np.arange(70, 76), np.array([90, 2, 2**31 - 1, 7, 0, 64]):
        columns = {"vocab_offset": 70} if ids[0] == 70 else {"ids": ids}
        settings = IN_USE[name] | ({"history": ids[:5]} if name == "exempt" else {})
        got = backend.filter_logits(ROW, **{name: [1, *ids[[2, 4]]]}, **settings, **columns)
        assert_equal(got, np.float32(edited_by(name, [2, 4])))


@pytest.mark.parametrize("name", IN_USE)
def test_a_long_list(name, backend):
    ids = np.concatenate((np.arange(6, 9000), [3], np.full(3000, -1), [0]))
    assert_edited(backend, ROW, edited_by(name, [0, 3]), **{name: ids}, **IN_USE[name])


# banned


@pytest.mark.parametrize("bias", [{0: 100.0}, {0: INF}, {0: NAN}], ids=str)
def test_no_bias_undoes_a_ban(bias, backend):
    assert_edited(backend, ROW, without(0), banned=0, bias=bias)
    assert_edited(backend, ROW, without(0), banned_sequences=[[0]], history=[], bias=bias)


def test_a_ban_reaches_bad_values(backend):
    row = [NAN, 4, INF, 2, 1, 0]
    assert_edited(backend, row, without(0, 2), banned=[0, 2])
    assert_edited(backend, row, without(0, 2), banned_sequences=[[0], [5, 2]], history=[5])


def test_a_ban_comes_before_the_filters(backend):
    assert_keeps(backend, {1, 3}, logits=ROW, banned=[0, 2], top_k=2)


def test_a_row_that_is_all_banned_is_bad(backend):
    rows, banned = [[0, 1], [0, 1]], [[0, 1], [1]]
    assert backend.sample_logits(rows, banned=banned, check=False).tolist() == [-1, 0]
    with pytest.raises(ValueError, match="no candidate"):
        backend.sample_logits(rows, banned=banned, check=True)


def test_stop_tokens_alone_change_nothing(backend):
    assert_edited(backend, ROW, ROW, stop_tokens=[0, 1])


# banned_sequences


@pytest.mark.parametrize(
    ("sequences", "settings", "banned"),
    [
        ([[3, 0]], {}, [0]),
        ([[2, 3, 0], [1, 2, 3, 4]], {}, [0, 4]),
        ([[2, 0], [1, 3, 0], [1, 2, 0], [0, 3]], {}, []),
        ([[0, 1, 2, 3, 4]], {}, []),
        ([[3, 3]], {}, [3]),
        ([[0], [5]], {"history": []}, [0, 5]),
        ([[], [-1, -1], [3, 1]], {}, [1]),
        ([[]], {}, []),
        ([], {}, []),
        ([[-1, 2, -7, 3, -1, 0, -1]], {}, [0]),
        ([[3, 0], [3, 0], [2, 3, 0], [3, 9000], [3, 2**32]], {}, [0]),
        ([[2, 3, 0]], {"history": [-1, 2, -1, 3, -1]}, [0]),
        ([[2, 0], [3, 1]], {"history_length": 2}, [0]),
        ([[1, 2, 3, 0], [2, 3, 1]], {"history_start": 1}, [1]),
        ([[1, 2, 3, 0]], {"penalty_window": 1, "ngram_window": 1, "dry_window": 1}, [0]),
        ([[1, 2, 3, 0]], {"prompt_length": 3}, [0]),
        ([[9000, 0], [9001, 1]], {"history": [9000]}, [0]),
        ([[2**31, 0], [3, 1], [2**31 - 1, 2]], {"history": [2**32 + 3]}, [0]),
        ([[2**32 + 3, 0]], {}, []),
    ],
    ids=str,
)
def test_banned_sequences(sequences, settings, banned, backend):
    settings = {"history": [1, 2, 3], "banned_sequences": sequences, **settings}
    assert_edited(backend, ROW, without(*banned), **settings)


@pytest.mark.parametrize(
    ("sequences", "banned"),
    [
        ([[1, 0], [2, 4]], [[0], [4]]),
        ([[2, 0], [1, 4]], [[4], [0]]),
        (np.array([[2, 0], [4, -1]], np.int16), [[4], [0, 4]]),
        (np.array([[[2, 0], [4, -1]]]), [[4], [0, 4]]),
        (np.array([[[1, 0], [2, 5]], [[-1, 3], [2, 4]]]), [[0], [3, 4]]),
        ([[[1, 0]], [[3], [2, 4], [1, 2, 5]]], [[0], [3, 4]]),
        ([[], [[2, 4]]], [[], [4]]),
        ([None, [[2, 4]]], [[], [4]]),
        ([np.array([[1, 0], [1, 3]]), [[4]]], [[0, 3], [4]]),
        (np.empty((2, 0, 3), np.int32), [[], []]),
        (np.empty((3, 0), np.int32), [[], []]),
    ],
    ids=lambda value: " ".join(str(value).split()),
)
def test_sequences_are_shared_in_two_levels_and_for_each_row_in_three(sequences, banned, backend):
    settings = {"history": np.array([[1], [2]]), "banned_sequences": sequences}
    assert_edited(backend, [ROW] * 2, [without(*each) for each in banned], **settings)


def test_sequences_beside_two_leading_axes(backend):
    rows, sequences = np.float32([[ROW] * 3] * 2), np.array([[[[1, 0]]], [[[1, 4]]]])
    expected = np.float32([[without(0)] * 3, [without(4)] * 3])
    for given in sequences, sequences.tolist():
        assert_equal(backend.filter_logits(rows, history=[1], banned_sequences=given), expected)
    with pytest.raises(ValueError, match="banned_sequences"):
        backend.filter_logits(rows, history=[1], banned_sequences=sequences[:, 0])


def test_lists_of_sequences_beside_two_leading_axes(backend):
    rows = np.float32([[ROW] * 2] * 2)
    for sequences, banned in [
        ([[[[]], [[]]], [[[]], [[]]]], [[[], []], [[], []]]),
        ([[None, [[0]]], [[], [[1, 4], [5]]]], [[[], [0]], [[], [4, 5]]]),
        ([None, [[[0]], [[1]]]], [[[], []], [[0], [1]]]),
        ([[], [[[0]], [[1]]]], [[[], []], [[0], [1]]]),
    ]:
        expected = np.float32([[without(*each) for each in block] for block in banned])
        assert_equal(backend.filter_logits(rows, history=[1], banned_sequences=sequences), expected)
    with pytest.raises(ValueError, match="banned_sequences is unevenly nested"):
        backend.filter_logits(rows, history=[1], banned_sequences=[[[[0]], [[0]]], [[[1]]]])


def test_many_long_sequences(backend):
    """Each but the last differs from the text in one place."""
    text = np.arange(700) % 5 + 6
    sequences = np.tile(np.append(text[-300:], 1), (301, 1))
    sequences[np.arange(300), np.arange(300)] = 5
    sequences[-1, -1] = 0
    assert_edited(backend, ROW, without(0), history=text, banned_sequences=sequences)


# exempt


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"repetition_penalty": 2}, [5, 2, 1.5, 2, 1, 0]),
        ({"frequency_penalty": 0.5, "presence_penalty": 1}, [5, 2, 1.5, 2, 1, 0]),
        ({"presence_penalty": -8}, [5, 12, 11, 2, 1, 0]),
        ({"no_repeat_ngram_size": 1}, without(1, 2)),
        ({"dry_multiplier": 1, "dry_base": 2, "dry_allowed_length": 0}, [5, 3, -1, 2, 1, 0]),
        ({"presence_penalty": 1, "bias": {0: -2.5, 1: 0.5}}, [2.5, 3.5, 2, 2, 1, 0]),
        # It fills its place in each window, and is a part of runs.
        ({"presence_penalty": 1, "penalty_window": 2}, [5, 3, 3, 2, 1, 0]),
        ({"no_repeat_ngram_size": 3}, without(2)),
        ({"dry_multiplier": 2}, [5, 4, 1, 2, 1, 0]),
        ({"dry_multiplier": 2, "exempt": 2}, ROW),
        ({"no_repeat_ngram_size": 3, "exempt": 2}, ROW),
    ],
    ids=str,
)
def test_an_exempt_token_keeps_its_logit(settings, expected, backend):
    assert_edited(backend, ROW, expected, **{"history": [0, 1, 2, 0, 1], "exempt": 0, **settings})


@pytest.mark.parametrize(
    "ban",
    [
        {"banned": 0},
        {"banned_sequences": [[1, 0]]},
        {"stop_tokens": 0, "min_tokens": 2, "prompt_length": 0},
        {"bias": {0: -INF}},
        {"bitmask": np.array([0b111110], np.int32)},
    ],
    ids=lambda ban: next(iter(ban)),
)
def test_explicit_bans_reach_an_exempt_token(ban, backend):
    assert_edited(backend, ROW, without(0), history=[1], exempt=[0], **ban)


def test_the_ngram_ban_does_not_clear_an_exempt_nan(backend):
    settings = {"history": [0], "no_repeat_ngram_size": 1, "exempt": [[0], [1]], "check": False}
    assert backend.sample_logits([[NAN, 0], [NAN, 0]], **settings).tolist() == [-1, 1]


PROBS = [0.3, 0.25, 0.2, 0.15, 0.06, 0.04]


@pytest.mark.parametrize("logits", [False, True], ids=["probs", "logits"])
@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        ({"exempt": []}, {3, 4, 5}),
        ({"exempt": 0}, {0, 3, 4, 5}),
        ({"exempt": [1, 1, 9000]}, {1, 3, 4, 5}),
        ({"exempt": [2, 0, 1]}, {0, 1, 2, 3, 4, 5}),
        ({"exempt": [3, 5]}, {3, 4, 5}),  # 3 is still the last to reach the threshold
        ({"exempt": 0, "min_keep": 4}, {0, 1, 2, 3, 4, 5}),  # and only three would remain
        ({"exempt": 1, "xtc_threshold": 0}, {1, 5}),
        ({"exempt": 5, "xtc_threshold": 0}, {5}),
        ({"exempt": [0, 5], "xtc_threshold": 0, "top_k": 3}, {0, 2}),
        ({"exempt": 4, "xtc_threshold": 0.7}, {0, 1, 2, 3, 4, 5}),
        # Typical keeps tokens 1 to 3, and exempts none.
        ({"exempt": 0, "typical_p": 0.5, "xtc_probability": 0}, {1, 2, 3}),
        ({"exempt": [0, 4], "typical_p": 0.5}, {3}),
        ({"exempt": [0, 1], "typical_p": 0.5}, {1, 3}),
    ],
    ids=str,
)
def test_xtc_spares_exempt_tokens(settings, kept, logits, backend):
    row = {"logits": np.log(PROBS)} if logits else {"probs": PROBS}
    assert_keeps(backend, kept, **row, **{"xtc_probability": 1, **settings})


@pytest.mark.parametrize(("ties", "last"), [("lowest-id", 3), ("transformers", 0)])
def test_xtc_spares_an_exempt_token_among_equals(ties, last, backend):
    assert_keeps(backend, {1, last}, probs=[1, 1, 1, 1], xtc_probability=1, exempt=1, ties=ties)


def test_what_xtc_spares_is_weighed_with_the_rest(backend):
    draw = backend.sample(PROBS, xtc_probability=1, exempt=1, seed=0, step=0, logprobs=5)
    assert draw.top_ids.tolist() == [1, 3, 4, 5, -1]
    np.testing.assert_allclose(np.exp(draw.top_logprobs), [0.5, 0.3, 0.12, 0.08, 0], rtol=1e-5)


def test_an_exempt_token_far_above_what_xtc_leaves(backend):
    """The best that is kept sets the scale of the weights, exempt or not."""
    settings = {"xtc_probability": 1, "xtc_threshold": 0, "seed": 0, "step": 0, "logprobs": 2}
    draw = backend.sample_logits([[0, -2000, -4000]] * 2, exempt=[[1], [0]], **settings)
    assert draw.tokens.tolist() == [1, 0]
    assert draw.top_logprobs.tolist() == [[0, -2000], [0, -4000]]


# history_start and ngram_window


@pytest.mark.parametrize(
    ("start", "seen"), [(-3, [0, 1, 2]), (1, [1, 2]), (2, [1, 2]), (3, [2]), (4, []), (2**40, [])]
)
@pytest.mark.parametrize(
    ("edit", "change"),
    [
        ({"repetition_penalty": 2}, lambda x: x / 2),
        ({"frequency_penalty": 1, "presence_penalty": 2}, lambda x: x - 3),
        ({"dry_multiplier": 3, "dry_allowed_length": 0}, lambda x: x - 3),
        ({"no_repeat_ngram_size": 1}, lambda x: -INF),
    ],
    ids=["repetition", "frequency", "dry", "n-gram"],
)
def test_history_start_hides_entries_from_every_edit(edit, change, start, seen, backend):
    expected = [change(x) if token in seen else x for token, x in enumerate(ROW)]
    got = backend.filter_logits(ROW, history=[0, -1, 1, 2], history_start=start, **edit)
    assert_equal(got, np.float32(expected))


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"history_start": 1, "history_length": 3}, [5, 3, 2, 2, 1, 0]),
        ({"history_start": 3, "history_length": 2}, ROW),
        ({"history_start": 2, "penalty_window": 3}, [5, 4, 2, 1, 1, 0]),
        ({"history_start": 1, "penalty_window": 1}, [5, 4, 3, 1, 1, 0]),
        ({"history_start": 1, "prompt_length": 2}, [5, 4, 2, 1, 1, 0]),
        ({"history_start": 3, "prompt_length": 1}, [5, 4, 3, 1, 1, 0]),
    ],
    ids=str,
)
def test_history_start_moves_no_position(settings, expected, backend):
    assert_edited(backend, ROW, expected, history=[0, 1, 2, 3], presence_penalty=1, **settings)


@pytest.mark.parametrize("none", [[], [[]], np.zeros((0, 2), int)], ids=repr)
def test_a_list_of_no_sequences_needs_no_history(none, backend):
    assert_edited(backend, ROW, ROW, banned_sequences=none)


def test_history_start_skips_each_rows_left_padding(backend):
    history = np.array([[0, 0, 0, 2], [0, 1, 1, 2]])
    settings = {"history": history, "history_start": np.array([3, 1]), "frequency_penalty": 1}
    assert_edited(backend, [ROW] * 2, [[5, 4, 2, 2, 1, 0], [5, 2, 2, 2, 1, 0]], **settings)


@pytest.mark.parametrize(
    ("size", "window", "banned"),
    [
        (1, 1, [0]),
        (1, 3, [0, 2]),
        (1, 4, [0, 1, 2]),
        (2, 2, []),
        (2, 3, [2]),
        (2, 4, [2]),
        (2, 5, [1, 2]),
        (2, 0, [1, 2, 3]),
        (2, -1, [1, 2, 3]),
        (2, 2**40, [1, 2, 3]),
    ],
)
def test_ngram_window(size, window, banned, backend):
    history = [0, 3, 0, 1, 0, -1, 2, 0, -1]
    settings = {"history": history, "no_repeat_ngram_size": size, "ngram_window": window}
    assert_edited(backend, ROW, without(*banned), **settings)


@pytest.mark.parametrize(
    ("windows", "expected"),
    [
        ({"ngram_window": 3}, [5, 3, -INF, 1, 1, 0]),
        ({"ngram_window": 3, "dry_window": 5}, [5, 3, -INF, 2, 1, 0]),
        ({"ngram_window": 5, "dry_window": 3}, [5, -INF, -INF, 2, 1, 0]),
        ({"ngram_window": 2, "dry_window": 3}, [5, 4, 2, 2, 1, 0]),
        ({"ngram_window": 3, "history_start": 1}, [5, 3, -INF, 2, 1, 0]),
        ({"ngram_window": 1, "no_repeat_ngram_size": 1}, [-INF, 3, 2, 1, 1, 0]),
        ({"ngram_window": 1, "no_repeat_ngram_size": 0}, [5, 3, 2, 1, 1, 0]),
    ],
    ids=str,
)
def test_dry_and_the_ngram_ban_each_have_their_window(windows, expected, backend):
    both = {"dry_multiplier": 1, "dry_allowed_length": 1, "no_repeat_ngram_size": 2}
    assert_edited(backend, ROW, expected, history=[0, 3, 0, 1, 0, 2, 0], **both | windows)
