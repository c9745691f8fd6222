"""Completions give each request the text of a plain loop over the reference, on every back end."""

import copy
import pickle

import numpy as np
import pytest

import tokendraw
from backends import REFERENCE
from compare import assert_equal
from plain_texts import BATCHES, LIKELY, MIXED, PAD, PENALTIES, SMALL, Batch, alike, requests
from rows import make_rows, pack_bits, softmax
from tokendraw import Completions

LOGITS = make_rows((3, 100), "broad")
PROMPTS = [[4, 5, 6], [], [7]]
SEEDS = [11, 12, 13]


def only(*tokens, vocab=100):
    """Logits that leave each row no choice. None gives a row of NaN."""
    rows = np.full((len(tokens), vocab), -np.inf, np.float32)
    for row, token in zip(rows, tokens, strict=True):
        row[slice(None) if token is None else token] = np.nan if token is None else 0
    return rows


def draw(texts, backend, logits, **more):
    return backend.get(texts.draw(backend.put(logits), **more)).tolist()


def first_draw(**settings):
    return REFERENCE.sample_logits(LOGITS, **settings | {"step": [3, 0, 1]}).tolist()


def test_the_mixed_batch_ends_in_every_way():
    ends = [(len(draws), reason) for draws, reason in MIXED.plain]
    assert ends[1] == (5, "stop") and ends[7] == (3, "stop")  # as soon as min_tokens allows
    assert ends[6][1] == "stop" and ends[9] == (0, "length") and ends[10] == (1, "stop")


@pytest.mark.parametrize("logprobs", [None, 0])
@pytest.mark.parametrize("name", BATCHES)
def test_texts_are_a_plain_loops(name, logprobs, native):
    texts = BATCHES[name].start(logprobs=logprobs)
    BATCHES[name].finish(texts, native)
    assert (texts.logprobs is None) == (logprobs is None)


@pytest.mark.parametrize("logprobs", [None, 0])
@pytest.mark.parametrize("name", ["mixed", "mixed-ignoring-prompts", "narrow-plain", "wide-p"])
def test_speculation_changes_no_text(name, logprobs, native):
    batch = BATCHES[name]
    batch.finish(batch.start(logprobs=logprobs), native, batch.speculate)


def test_a_perfect_drafter_is_always_accepted(native):
    texts = MIXED.start()
    counts = MIXED.speculate(texts, native, length=4, noise=0.0)
    assert counts.tolist() == [min(len(text), 5) for text in MIXED.expected]
    MIXED.finish(texts, native)


@pytest.mark.parametrize("rows", [[0], [3], [6], [13], [8, 2, 11], [12, 9, 5, 1]], ids=str)
def test_a_text_is_the_same_in_any_batch(rows, native):
    batch = MIXED.part(rows)
    batch.finish(batch.start(logprobs=0), native)


def test_verify_with_draft_probs(native):
    """The drafter has fewer columns, and its call is the first."""
    target = make_rows((3, 3, 100), "broad")
    probs = softmax(target[:, :2, :90] + np.float32(0.5) * make_rows((3, 2, 90), "flat"))
    drafts = REFERENCE.sample(probs, seed=1)
    settings = {"seed": SEEDS, "top_k": 60, "bitmask": [None, pack_bits(LOGITS[0] > -4), None]}
    texts = Completions(PROMPTS, 8, pad_token=-1, **settings)
    texts.propose(native.put(np.zeros((3, 20), np.float32)), bitmask=None)
    got = native.get(texts.verify(*map(native.put, (drafts, target, probs))))
    expected = REFERENCE.verify(drafts, target, probs, step=[3, 0, 1], **settings)
    assert_equal(got.tokens, expected.tokens)
    assert texts.tolist() == [[x for x in row if x >= 0] for row in expected.tokens.tolist()]


@pytest.mark.filterwarnings("error")
def test_a_held_mask_is_for_each_request_in_verify_too(native):
    texts = Completions(PROMPTS, 8, mask=only(7, 8, 9) == 0)
    drafts = np.array([[7, 7], [8, 0], [0, 0]])
    texts.verify(native.put(drafts), native.put(np.zeros((3, 3, 100), np.float32)))
    assert texts.tolist() == [[7, 7, 7], [8, 8], [9]]


# ---- Arguments ----


def test_padding_of_the_prompts_changes_nothing(native):
    batch = Batch([x | {"prompt": p} for x, p in zip(requests({}, {}, {}), PROMPTS, strict=True)])
    batch.shared = PENALTIES
    ids = np.array([[2, 4, 5, 6], [2, 2, 2, 2], [2, 7, 2, 2]], np.int32)
    forms = [
        (np.where(ids == 2, -100, ids), None),
        (ids.astype(np.uint8), ids != 2),
        (ids.T.copy().T, np.float16(ids != 2)),
        ([[2, 4, 5, 6], [], [7, -1]], [[0, 1, 1, 1], [], [True, True]]),
    ]
    for prompts, mask in forms:
        given = batch.arguments() | {"max_tokens": native.put(np.full((3, 1), 9, np.int16))}
        texts = Completions(native.put(prompts), attention_mask=native.put(mask), **given)
        while not texts.done():
            texts.draw(native.put(batch.logits(texts)))
        batch.check(texts, native)


@pytest.mark.parametrize(
    "settings",
    [
        {"seed": 5},
        {"seed": [5]},
        {"seed": [5, 5, 5]},
        {"seed": np.array([-1, 0, 2**40])},
        {"seed": np.array([[2**63], [1], [2**64 - 1]], np.uint64)},
        {"seed": 5, "lane": [None, 9, None]},
        {"seed": SEEDS, "lane": [None, 2**32 - 1, None]},
        {"seed": 5, "top_k": [2.0, 1e30, -1e30], "top_p": np.float16([0.9, 1, 0.3])},
        {"seed": 5, "top_k": np.array([2**64 - 1, 3, 0], np.uint64), "temperature": [1, 2, 0]},
        {"seed": 5, "count": [None, 7, 100], "xtc_probability": [0, -1, None]},
        {"seed": 5, "bias": LOGITS[::-1].astype(np.float64), "mask": LOGITS[0] > -4},
        {"seed": 5, "bias": ([[1, -1]], np.float64([9, 0])), "banned": 1},
        {"seed": 5, "bitmask": pack_bits(LOGITS[:, :64] < -3).view(np.uint32)},
        {
            "seed": 5,
            "ids": np.tile(np.arange(100)[::-1] * 7, (3, 1)),
            "banned": [[7], None, [2**40]],
        },
        {"seed": 5, "vocab_offset": np.int16(1000), "bitmask": [None] * 3, "replace": False},
        {"seed": 5, "bias": {}, "banned": [], "stop_tokens": (), "top_k": None, "step": None},
    ],
    ids=lambda settings: "-".join(settings),
)
def test_a_held_setting_keeps_its_meaning(settings, native):
    assert draw(Completions(PROMPTS, 4, **settings), native, LOGITS) == first_draw(**settings)


def test_host_settings_are_copied_at_once(native):
    settings = {
        "seed": np.array(SEEDS),
        "top_k": [5, 50, 1],
        "bias": {int(LOGITS[0].argmax()): -9.0},
        "mask": LOGITS < -1,
        "banned": np.argsort(-LOGITS)[:, :9],
    }
    expected, prompts, limits = first_draw(**settings), copy.deepcopy(PROMPTS), np.array([1, 2, 2])
    texts = Completions(prompts, limits, **settings)
    for value in (settings["top_k"], settings["bias"], prompts[0]):
        value.clear()
    for value in (settings["seed"], settings["mask"], settings["banned"], limits):
        value[:] = 0
    assert draw(texts, native, LOGITS) == expected
    assert texts.reasons() == ["length", None, None]


def test_more_takes_the_place_of_a_held_setting_for_one_step(native):
    texts = Completions(PROMPTS, 4, bias={9: 99.0}, logprobs=0)
    bitmask = native.put(pack_bits(only(1, 2, 3) == 0))
    assert draw(texts, native, LOGITS) == [9, 9, 9]
    assert draw(texts, native, LOGITS, bias={8: 50.0}, logprobs=None, step=None) == [8, 8, 8]
    assert draw(texts, native, LOGITS, bitmask=bitmask, logprobs=0) == [1, 2, 3]
    assert draw(texts, native, LOGITS) == [9, 9, 9]
    assert native.get(texts.supports).tolist() == [[100, 100, 1, 100]] * 3


def test_batches_with_nothing_to_do(native):
    for prompts, limit in (PROMPTS, 0), ([[]] * 3, 0), ([], 5):
        texts, rows = Completions(prompts, limit, pad_token=PAD, logprobs=0), len(prompts)
        assert texts.done()
        assert draw(texts, native, LOGITS[:rows]) == [PAD] * rows
        texts.stop(np.zeros(rows, bool))
        assert texts.done()
        assert (texts.tolist(), texts.reasons()) == ([[]] * rows, ["length"] * rows)


# ---- The ends of texts ----


def test_a_stop_sequence_lies_within_the_completion(native):
    texts = Completions([[5], [5], [5]], 4, stop_sequences=[[5, 6]])
    for tokens in (6, 5, 5), (5, 6, 5), (6, None, 6):
        draw(texts, native, only(*tokens))
    assert texts.tolist() == [[6, 5, 6], [5, 6], [5, 5, 6]]
    assert texts.reasons() == ["stop"] * 3


def test_a_stop_token_that_is_the_only_choice_comes_before_min_tokens(native):
    texts = Completions([[1], [2]], 9, stop_tokens=7, min_tokens=5)
    assert draw(texts, native, only(7, 8)) == [7, 8]
    assert texts.reasons() == ["stop", None]


def test_stop(native):
    texts = Completions([[0], [1], [2], [3], [4]], [1, 1, 9, 9, 9], pad_token=PAD, check=False)
    texts.stop(native.put(np.arange(5) == 2))
    assert (texts.reasons(), texts.finished) == ([None, None, "stop", None, None], None)
    assert draw(texts, native, only(7, None, 7, 7, 7)) == [7, PAD, PAD, 7, 7]
    texts.stop(native.put(np.array([True, True, False, False, False])))
    texts.stop([False, False, False, True, False])
    assert draw(texts, native, only(8, 8, 8, 8, 8)) == [PAD, PAD, PAD, PAD, 8]
    assert texts.tolist() == [[7], [], [], [7], [7, 8]]
    assert texts.reasons() == ["stop", "bad", "stop", "stop", None]


def test_done_is_one_call_late_on_a_gpu(native):
    texts = Completions([[1], [2]], 9, stop_tokens=[7])
    seen = [texts.done()]
    for tokens in (7, 8), (None, 7):
        draw(texts, native, only(*tokens))
        seen.append(texts.done())
    seen += [texts.done(), texts.done()]
    assert seen == [False, False, native.device == "cpu", True, True]
    assert {type(each) for each in seen} == {bool}


def test_done_at_once_after_the_longest_text(native):
    texts = Completions([[1], [2]], [1, 3])
    for expected in False, False, True:
        texts.propose(native.put(only(8, 8)))
        draw(texts, native, only(8, 8))
        assert texts.done() is expected


def test_the_arrays_are_live(native):
    texts = Completions([[1], [2]], [1, 2], logprobs=0)
    names = "tokens", "lengths", "finished", "logprobs", "entropies", "supports"
    texts.propose(native.put(only(8, 9)))
    assert [getattr(texts, name) for name in names] == [None] * 6
    assert (texts.tolist(), texts.reasons()) == ([[], []], [None, None])
    draw(texts, native, only(8, 9))
    tokens, lengths, finished = texts.tokens, texts.lengths, texts.finished
    draw(texts, native, only(8, 6))
    assert native.get(tokens).tolist() == [[8, -1], [9, 6]]
    assert (native.get(lengths).tolist(), native.get(finished).tolist()) == ([1, 2], [True, True])


# ---- Bad rows ----


def spoiled(batch, texts, row):
    logits = batch.logits(texts)
    logits[row, 20] = np.nan
    return logits


def assert_ended_alone(batch, texts, backend, row, length):
    while not texts.done():
        texts.draw(backend.put(batch.logits(texts)))
    expected = batch.expected
    expected[row] = expected[row][:length]
    assert texts.tolist() == expected
    assert [reason == "bad" for reason in texts.reasons()] == [i == row for i in range(4)]


FOUR = alike(SMALL, stop_tokens=[], **PENALTIES)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("earlier", [0, 2])
@pytest.mark.parametrize("check", [None, True, False])
def test_a_bad_row(check, earlier, native):
    texts = FOUR.start(check=check, logprobs=0)
    for _ in range(earlier):
        FOUR.draw(texts, native)
    logits = spoiled(FOUR, texts, 1)
    if check or (check is None and native.device == "cpu"):
        with pytest.raises(ValueError, match="bad row 1"):
            texts.draw(native.put(logits))
        if native.device == "cpu":  # nothing has changed
            assert (texts.tokens is None) == (earlier == 0)
            return FOUR.finish(texts, native)
    else:
        assert draw(texts, native, logits)[1] == PAD
    if check is None:
        with pytest.warns(tokendraw.BadRowWarning):
            FOUR.draw(texts, native)
    assert_ended_alone(FOUR, texts, native, 1, earlier)
    assert not native.get(texts.logprobs)[1, earlier:].any()


def test_a_bad_sequence_in_verify(native):
    texts = FOUR.start(check=False)
    target = np.stack([spoiled(FOUR, texts, 2)] * 2, 1)
    tokens, count = native.get(texts.verify(native.put(np.full((4, 1), -1)), native.put(target)))
    assert (count.tolist(), tokens[2].tolist()) == ([1, 1, 0, 1], [PAD, PAD])
    assert_ended_alone(FOUR, texts, native, 2, 0)


def test_a_bad_proposal_finishes_nothing(native):
    texts = FOUR.start(check=False)
    assert native.get(texts.propose(native.put(spoiled(FOUR, texts, 1))))[1] == PAD
    FOUR.finish(texts, native)


# ---- Pickles and copies ----


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, "pickle"])
@pytest.mark.parametrize("earlier", [0, 3])
def test_a_duplicate_carries_on_by_itself(earlier, duplicate, native):
    texts = MIXED.start(logprobs=0)
    for _ in range(earlier):
        MIXED.draw(texts, native)
    twin = pickle.loads(pickle.dumps(texts)) if duplicate == "pickle" else duplicate(texts)
    before = texts.tolist()
    MIXED.finish(twin, native)
    assert texts.tolist() == before
    MIXED.finish(texts, native)
    MIXED.check(pickle.loads(pickle.dumps(texts)), REFERENCE)


# ---- Generation configs ----


def from_config(batch, **config):
    config = {"do_sample": True, "top_k": 6, "max_new_tokens": 7, "pad_token_id": PAD} | config
    seeds = [request["seed"] for request in batch.requests]
    return Completions.from_generation_config(batch.prompts, config, seed=seeds, logprobs=0)


FIRST = list(range(1, LIKELY))  # so a text starts with 0, or with an unlikely token
CONFIG = {"eos_token_id": 5, "min_new_tokens": 2, "begin_suppress_tokens": FIRST}
AS_SETTINGS = {"max_tokens": 7, "top_k": 6, "ties": "transformers", "stop_tokens": [5]}
RECURRING = Batch(
    [{"prompt": prompt, "seed": seed} for seed, prompt in enumerate([[0], [], [0, 0], [4, 2]])],
    AS_SETTINGS | {"min_tokens": 2, "first_banned": FIRST},
)


@pytest.mark.parametrize("way", ["draw", "speculate", "pickle"])
def test_a_config_bans_tokens_at_the_start_alone(way, native):
    assert any(text[0] == 0 and text[1] in FIRST for text in RECURRING.expected[:3])
    texts = from_config(RECURRING, **CONFIG)
    if way == "pickle":
        texts = pickle.loads(pickle.dumps(texts))
        RECURRING.draw(texts, native)
        texts = pickle.loads(pickle.dumps(texts))
    if way == "speculate":
        counts = RECURRING.speculate(texts, native, noise=0.0)
        assert counts.tolist() == [min(len(text), 4) for text in RECURRING.expected]
    RECURRING.finish(texts, native)


def test_first_bans_join_a_calls_own(native):
    texts = Completions.from_generation_config(
        [[1], [2]], {"max_new_tokens": 5, "begin_suppress_tokens": [1000]}, vocab_offset=1000
    )
    logits = native.put(np.tile(np.float32([3, 2, 1, 0]), (2, 1)))
    mask = native.put(np.array([[1, 0, 1, 1], [1, 1, 1, 1]], bool))
    assert native.get(texts.propose(logits, [[7], []], mask=mask)).tolist() == [1000, 1001]
    assert native.get(texts.draw(logits, mask=mask, banned=[1002])).tolist() == [1003, 1001]
    assert native.get(texts.draw(logits, mask=mask)).tolist() == [1000, 1000]


def test_a_configs_max_length_counts_each_prompt_without_its_padding():
    ids, mask = [[9, 9, 1], [1, 2, 3]], [[0, 0, 1], [1, 1, 1]]
    texts = Completions.from_generation_config(ids, {"max_length": 5}, attention_mask=mask)
    while not texts.done():
        texts.draw(only(7, 8))
    assert texts.tolist() == [[7] * 4, [8] * 2]
