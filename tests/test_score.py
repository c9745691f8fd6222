"""Section 9 of the contract, with values worked out by hand, and `score` beside the draws."""

import math
import pickle

import numpy as np
import pytest

import tokendraw
from backends import REFERENCE
from compare import assert_close, assert_equal, assert_same_score
from plain_texts import BATCHES, PENALTIES, SMALL, Batch, alike
from rows import make_rows

NAN, INF = np.nan, np.inf
ROW = np.log(np.float32([1, 4, 2, 1]))  # chances of 1/8, 1/2, 1/4 and 1/8
ALL = [0, 1, 2, 3]
LOGITS = make_rows((6, 3001), "broad")


def ln(*chances):
    return [math.log(chance) if chance else -INF for chance in chances]


def entropy(*chances):
    return -sum(chance * math.log(chance) for chance in chances if chance)


def assert_distribution(backend, weights, ranks, row=ROW, **settings):
    """Of the row as it is and widened with non-candidates, as short rows take another path."""
    chances = np.divide(weights, sum(weights))
    for width in (len(row), 5000):
        wide = np.pad(np.float32(row), (0, width - len(row)), constant_values=-INF)
        for with_ranks in (False, True):
            got = backend.score(wide, np.arange(len(row)), ranks=with_ranks, **settings)
            assert_close(got.logprob, ln(*chances), "logprob")
            assert_close(got.entropy, entropy(*chances), "entropy")
            assert got.support == np.count_nonzero(weights)
            assert got.rank.tolist() == ranks if with_ranks else got.rank is None


# ---- The distribution and the ranks ----

EDITED = {"temperature": 0.5, "banned": [2], "top_k": 2}
DISTRIBUTIONS = {
    "plain": ({}, [1, 4, 2, 1], [3, 1, 2, 4]),
    "temperature": ({"temperature": 0.5}, [1, 16, 4, 1], [3, 1, 2, 4]),
    "ranks-ignore-filters": ({"top_p": 0.7}, [0, 4, 2, 0], [3, 1, 2, 4]),
    "a-cut-among-equals": ({"top_k": 3}, [1, 4, 2, 0], [3, 1, 2, 4]),
    "keeping-ties": ({"top_k": 3, "ties": "keep"}, [1, 4, 2, 1], [3, 1, 2, 4]),
    "falling-ids": ({"top_p": 0.8, "ties": "transformers"}, [0, 4, 2, 1], [4, 1, 2, 3]),
    "bias": ({"bias": {3: math.log(8)}}, [1, 4, 2, 8], [4, 2, 3, 1]),
    "penalty": ({"history": [1], "repetition_penalty": 4}, [1, 2**0.5, 2, 1], [3, 2, 1, 4]),
    "kept": (EDITED, [1, 16, 0, 0], [2, 1, 0, 3]),
    "unfiltered": (EDITED | {"logprobs_of": "unfiltered"}, [1, 16, 0, 1], [2, 1, 0, 3]),
    "raw": (EDITED | {"logprobs_of": "raw"}, [1, 4, 2, 1], [3, 1, 2, 4]),
    "count": ({"count": 2}, [1, 4, 0, 0], [2, 1, 0, 0]),
    "greedy": ({"temperature": 0, "ties": "transformers"}, [0, 1, 0, 0], [3, 1, 2, 4]),
    "greedy-unfiltered": (
        {"temperature": 0, "ties": "transformers", "logprobs_of": "unfiltered"},
        [1, 4, 2, 1],
        [4, 1, 2, 3],
    ),
    "xtc": (
        {"xtc_probability": 1, "xtc_threshold": 0.2, "seed": 0, "step": 0},
        [1, 0, 2, 1],
        [3, 1, 2, 4],
    ),
    "typical": ({"typical_p": 0.2}, [0, 0, 1, 0], [3, 1, 2, 4]),
}


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_distribution(name, backend):
    settings, weights, ranks = DISTRIBUTIONS[name]
    assert_distribution(backend, weights, ranks, **settings)


def test_a_greedy_row_keeps_the_lowest_of_its_best_ids(backend):
    assert_distribution(
        backend, [0, 1, 0], [3, 1, 2], [0, 5, 5], temperature=0, ties="transformers"
    )


@pytest.mark.parametrize(
    ("columns", "tokens"),
    [
        ({"vocab_offset": 100}, [101, 103, 1, 99, 104]),
        ({"ids": np.array([7, 2**31 - 1, 0, 9])}, [2**31 - 1, 9, 1, 2**31, 2**32]),
        ({}, [1, 3, 4, 2**32 + 1, 2**63 - 1]),
    ],
    ids=["vocab_offset", "ids", "neither"],
)
def test_tokens_are_ids_and_one_without_a_column_is_no_candidate(columns, tokens, backend):
    got = backend.score(ROW, np.array(tokens), ranks=True, **columns)
    assert_close(got.logprob, ln(1 / 2, 1 / 8, 0, 0, 0))
    assert (got.rank.tolist(), got.support) == ([1, 4, 0, 0, 0], 4)


def test_a_logprob_that_would_overflow_stays_finite(backend):
    got = backend.score([3e38, -3e38, -INF], [0, 1, 2])
    assert got.logprob.tolist() == [0, np.finfo(np.float32).min, -INF]
    assert_close(got.entropy, 0, "entropy")
    assert got.support == 2


# ---- Shapes and forms ----


@pytest.mark.parametrize("several", [(), (0,), (1,), (3,)], ids=str)
@pytest.mark.parametrize("rows", [(), (2,), (2, 3), (0,), (2, 0)], ids=str)
def test_shapes_and_types(rows, several, backend):
    got = backend.score(np.tile(ROW, (*rows, 1)), np.full((*rows, *several), 2), ranks=True)
    is_read = several != (0,)
    assert_close(got.logprob, np.full((*rows, *several), math.log(1 / 4)))
    assert_equal(got.rank, np.full((*rows, *several), 2))
    assert_close(got.entropy, np.full(rows, 1.75 * math.log(2) * is_read))
    assert_equal(got.support, np.full(rows, 4 * is_read))


def test_one_row_gives_scalars_in_a_result_that_is_read_by_name(host):
    got = host.score(ROW, 1, ranks=True)
    types = [type(x) for x in (got.logprob, got.rank, got.entropy, got.support)]
    assert types == [np.float32, np.int64, np.float32, np.int64]
    assert_same_score(pickle.loads(pickle.dumps(got)), got)
    with pytest.raises(TypeError):
        _, _, _, _ = got
    with pytest.raises(AttributeError):
        got.rank = None


@pytest.mark.parametrize(
    "tokens",
    [
        [[1, 2], [0]],
        ((1, 2), (0, -(2**70))),
        [np.int8([1, 2]), np.uint64([0])],
        np.ma.masked_equal(np.uint8([[1, 2], [0, 3]]), 3),
    ],
    ids=["ragged", "tuples", "arrays-in-a-list", "masked"],
)
def test_forms_of_tokens(tokens, backend):
    got = backend.score(np.tile(ROW, (2, 1)), tokens, on_host={"tokens"})
    assert_close(got.logprob, [ln(1 / 2, 1 / 4), ln(1 / 8, 1)])


def test_tensors_give_tensors(torch):
    got = tokendraw.score(torch.tensor(ROW).expand(2, 4), torch.tensor([1, -100]), ranks=True)
    assert (got.rank.dtype, got.rank.tolist()) == (torch.int64, [1, 0])
    assert_close(got.logprob.numpy(), ln(1 / 2, 1))


def test_nothing_is_shifted_and_each_position_sees_its_own_past(backend):
    ids = np.array([[0, 1, 2, 1]])
    past = {"history": ids[:, None], "history_length": (1 + np.arange(3))[None]}
    logits = np.zeros((1, 3, 4), np.float32)
    got = backend.score(logits, ids[:, 1:], presence_penalty=math.log(2), **past)
    assert_close(got.logprob, [ln(1 / 3.5, 1 / 3, 0.5 / 2.5)])


# ---- Padding and bad rows ----


@pytest.mark.parametrize("settings", [{}, {"top_k": 4, "ranks": True}], ids=["plain", "filtered"])
def test_a_row_of_padding_is_not_read(settings, backend):
    tokens = np.array([[-100, 1], [-1, -100]])
    got = backend.score(np.float32([ROW, [NAN] * 4]), tokens, check=True, **settings)
    assert_close(got.logprob, [ln(1, 1 / 2), [0, 0]])
    assert_close(got.entropy, [1.75 * math.log(2), 0])
    assert got.support.tolist() == [4, 0]
    assert got.rank is None or got.rank.tolist() == [[0, 1], [0, 0]]


def test_nor_are_its_ids(backend):
    ids = np.array([[-5] * 4, ALL])
    got = backend.score(np.tile(ROW, (2, 1)), np.array([-1, 1]), ids=ids, check=True)
    assert_close(got.logprob, ln(1, 1 / 2))


@pytest.mark.parametrize("logprobs_of", ["kept", "unfiltered", "raw"])
def test_bad_rows_spare_the_others(logprobs_of, backend):
    rows = np.float32([[0, NAN, 0, 0], [0, 0, INF, 0], [-INF] * 4, ROW, ROW])
    mask = np.arange(5)[:, None] != 3
    tokens, settings = np.tile([1, -1, 9], (5, 1)), {"logprobs_of": logprobs_of, "mask": mask}
    got = backend.score(rows, tokens, ranks=True, check=False, **settings)
    assert_close(got.logprob, [[NAN, 0, NAN]] * 4 + [ln(1 / 2, 1, 0)])
    assert_close(got.entropy, [NAN] * 4 + [1.75 * math.log(2)])
    assert got.rank.tolist() == [[0, 0, 0]] * 4 + [[1, 0, 0]]
    assert got.support.tolist() == [0, 0, 0, 0, 4]
    with pytest.raises(ValueError, match=r"logits\[0, 1\] is nan"):
        backend.score(rows, tokens, check=True, **settings)


def test_a_bad_row_raises_on_the_host_by_default(host):
    with pytest.raises(ValueError, match="no candidate"):
        host.score(ROW, 1, banned=ALL, logprobs_of="raw")


def test_a_raw_row_without_a_softmax_is_not_reported(backend):
    settings = {"banned": [0], "logprobs_of": "raw", "ranks": True, "check": True}
    got = backend.score([NAN, 0, 1], [1, -1], **settings)
    assert_close(got.logprob, [NAN, 0])
    assert (got.rank.tolist(), math.isnan(got.entropy), got.support) == ([0, 0], True, 0)


# ---- keep_given ----


@pytest.mark.parametrize(
    ("settings", "token", "weights"),
    [
        ({"top_k": 1}, 3, [0, 4, 0, 1]),
        ({"top_k": 1, "ties": "keep"}, 0, [1, 4, 0, 0]),
        ({"top_k": 2}, 2, [0, 4, 2, 0]),
        ({"top_p": 0.7, "temperature": 0.5}, 0, [1, 16, 0, 0]),
        ({"typical_p": 0.2}, 1, [0, 4, 2, 0]),
        ({"typical_p": 0.2}, 3, [0, 0, 2, 1]),
        ({"xtc_probability": 1}, 1, [0, 4, 0, 1]),
        ({"xtc_probability": 1}, 0, [1, 0, 0, 1]),
        ({"xtc_probability": 1, "exempt": [2]}, 1, [0, 4, 2, 1]),
        ({"top_k": 1, "banned": [3]}, 3, [0, 4, 0, 0]),
        ({"top_k": 1}, 4, [0, 4, 0, 0, 0]),
        ({"temperature": 0}, 2, [0, 4, 0, 0]),
        ({"top_k": 1, "logprobs_of": "unfiltered"}, 2, [1, 4, 2, 1]),
    ],
    ids=str,
)
def test_keep_given(settings, token, weights, backend):
    chances = np.divide(weights, sum(weights))
    for width in (4, 5000):
        row = np.pad(ROW, (0, width - 4), constant_values=-INF)
        got = backend.score(row, [token], keep_given=True, seed=0, step=0, **settings)
        assert_close(got.logprob, ln(chances[token]), "logprob")
        assert_close(got.entropy, entropy(*chances), "entropy")
        assert got.support == np.count_nonzero(weights)


def test_a_given_token_may_outweigh_all_that_were_kept(backend):
    settings = {"xtc_probability": 1, "xtc_threshold": 0, "seed": 0, "step": 0}
    got = backend.score([500, 0, -500], 0, keep_given=True, **settings)
    assert_close(np.float32([got.logprob, got.entropy]), [0, 0])
    assert got.support == 2


# ---- Beside the draws ----

DRAWS = {
    "temperature": {"temperature": 0.7},
    "k-p": {"top_k": 50, "top_p": 0.9, "order": "joint"},
    "p-penalties": {"top_p": 0.95, "history": np.argsort(-LOGITS)[:, :20:3], **PENALTIES},
    "min-p-by-row": {"min_p": 0.01, "temperature": np.linspace(0, 2, 6)},
    "xtc-typical": {"xtc_probability": 0.5, "xtc_threshold": 0.01, "typical_p": 0.9},
}


@pytest.mark.parametrize("logprobs_of", ["kept", "unfiltered", "raw"])
@pytest.mark.parametrize("name", DRAWS)
def test_drawn_tokens_have_their_draws_logprobs(name, logprobs_of, backend):
    settings = {"seed": 5, "step": 9, "logprobs_of": logprobs_of, **DRAWS[name]}
    draw = backend.sample_logits(LOGITS, n=7, logprobs=1, **settings)
    got = backend.score(LOGITS, draw.tokens, **settings)
    assert_same_score(got, tokendraw.Score(draw.logprob, None, draw.entropy, draw.support))
    assert np.isfinite(got.logprob).all()


def test_ranks_are_places_in_the_list_of_the_best(backend):
    rows = np.round(LOGITS)
    draw = REFERENCE.sample_logits(rows, logprobs=300, ties="transformers")
    got = backend.score(rows, draw.top_ids, ranks=True, ties="transformers")
    assert got.rank.tolist() == [list(range(1, 301))] * 6
    assert_close(got.logprob, draw.top_logprobs)


def test_support_replays_the_size_of_a_cut(backend):
    draw = REFERENCE.sample_logits(LOGITS, top_p=0.8, min_p=0.002, seed=1, logprobs=0)
    got = backend.score(LOGITS, draw.tokens, top_k=draw.support)
    assert_same_score(got, tokendraw.Score(draw.logprob, None, draw.entropy, draw.support))

    trainers = LOGITS + make_rows(LOGITS.shape, "broad", seed=1) / 20
    anew = backend.score(trainers, draw.tokens, top_p=0.8, min_p=0.002)
    replayed = backend.score(trainers, draw.tokens, top_k=draw.support)
    assert anew.support.tolist() != replayed.support.tolist() == draw.support.tolist()


def assert_recorded(got, texts, backend, where=...):
    recorded = [backend.get(x)[where] for x in (texts.logprobs, texts.entropies, texts.supports)]
    assert_same_score(got, tokendraw.Score(recorded[0], None, *recorded[1:]))


@pytest.mark.parametrize("name", ["mixed", "mixed-ignoring-prompts", "mixed-longer"])
def test_completions_recorded_what_score_gives(name, native):
    batch = BATCHES[name]
    texts = batch.start(logprobs=0)
    batch.finish(texts, native)
    tokens = native.get(texts.tokens)
    places = np.argwhere(tokens >= 0)
    rows = Batch([batch.requests[row] for row, _ in places], batch.shared)
    past = [batch.prompts[row] + tokens[row, :t].tolist() for row, t in places]

    settings = rows.arguments()
    prompts = np.array(list(map(len, rows.prompts)))
    settings["history_start"] = prompts * settings.pop("ignore_prompt", False)
    del settings["max_tokens"], settings["stop_sequences"]
    settings |= {"history": past, "prompt_length": prompts, "step": list(map(len, past))}
    got = native.score(np.array(list(map(batch.model, past))), tokens[tokens >= 0], **settings)
    assert_recorded(got, texts, native, tokens >= 0)


def test_a_padded_batch_of_completions_is_scored_whole(native):
    settings = {"top_p": 0.9, "xtc_probability": 0.5, **PENALTIES}
    batch = alike(SMALL, **settings)
    texts = batch.start(logprobs=0)
    batch.finish(texts, native)
    tokens, prompts = native.get(texts.tokens), np.array(list(map(len, batch.prompts)))[:, None]
    assert (tokens < 0).any()
    whole = [[*prompt, *row] for prompt, row in zip(batch.prompts, tokens.tolist(), strict=True)]
    ends = prompts + np.arange(tokens.shape[1])
    logits = np.array([[SMALL(text[:end]) for end in ends[i]] for i, text in enumerate(whole)])
    past = {"history": [[text] for text in whole], "history_length": ends, "prompt_length": prompts}
    noise = {"seed": [[each["seed"]] for each in batch.requests], "step": ends, "lane": 0}
    assert_recorded(native.score(logits, tokens, **past, **noise, **settings), texts, native)


def test_torchs_noise_stays_where_it_is(backend):
    rng = tokendraw.TorchRNG(0)
    assert_close(backend.score(ROW, 1, seed=rng).logprob, math.log(1 / 2))
    assert rng.offset == 0


# ---- Errors ----

ROWS = np.zeros((2, 3, 4), np.float32)
TOKENS = np.zeros((2, 3), int)


@pytest.mark.parametrize(
    ("shape", "off_by_one"),
    [((2, 4), True), ((2, 2), True), ((2, 4, 5), True), ((2, 5), False), ((1, 3), False),
     ((3,), False), ((), False), ((2, 3, 1, 1), False)],
    ids=str,
)  # fmt: skip
def test_a_mismatch_names_both_shapes(shape, off_by_one, backend):
    with pytest.raises(ValueError, match="tokens has shape") as caught:
        backend.score(ROWS, np.zeros(shape, int))
    message = str(caught.value)
    assert str(shape) in message and "(2, 3, 4)" in message
    assert ("logits[:, :-1]" in message and "tokens[:, 1:]" in message) == off_by_one


@pytest.mark.parametrize(
    "history",
    [[1, 2], np.ones((2, 1, 5), int), [[[1]] * 3], np.broadcast_to(1, (2, 3, 5))],
    ids=["for-all", "along-time", "along-the-batch", "stride-0"],
)
def test_a_shared_history_needs_a_length(history, backend):
    with pytest.raises(ValueError, match="history_length"):
        backend.score(ROWS, TOKENS, history=history)
    assert backend.score(ROWS, TOKENS, history=history, history_length=1).support.min() == 4


def test_a_history_that_is_empty_or_one_rows_needs_none(backend):
    assert backend.score(ROWS, TOKENS, history=[]).support.min() == 4
    assert backend.score(ROWS[:1, :1], [[0]], history=[1], no_repeat_ngram_size=1).support == 3


@pytest.mark.parametrize(
    ("error", "named", "wrong"),
    [
        (TypeError, "tokens", {"tokens": np.zeros((2, 3))}),
        (TypeError, "tokens", {"tokens": np.zeros((2, 3), bool)}),
        (TypeError, "tokens", {"tokens": None}),
        (ValueError, "keep_given", {"tokens": np.zeros((2, 3, 2), int), "keep_given": True}),
        (ValueError, "keep_given", {"tokens": np.zeros((2, 3, 0), int), "keep_given": True}),
        (ValueError, "seed", {"xtc_probability": 0.5}),
        (ValueError, "seed", {"xtc_probability": np.array([[0], [0.5]])}),
        (ValueError, "logprobs_of", {"logprobs_of": "all"}),
        (ValueError, "history", {"repetition_penalty": 2}),
        *((TypeError, name, {name: 1}) for name in ("skip", "out", "n", "logprobs", "advance")),
        *((TypeError, name, {name: ROWS}) for name in ("memo", "gradient", "logprob_grad")),
    ],
    ids=lambda x: "-".join(x) if isinstance(x, dict) else None,
)
def test_refusals(error, named, wrong, backend):
    with pytest.raises(error, match=named):
        backend.score(ROWS, **{"tokens": TOKENS, **wrong})


def test_a_row_has_at_most_2_to_the_24_tokens(host):
    with pytest.raises(ValueError, match=r"tokens .* at most 2\S+24"):
        host.score(ROW, np.broadcast_to(np.int8(0), 2**24 + 1))
