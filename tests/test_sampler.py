"""Sampler: its steps, its settings and its pickle."""

import copy
import os
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

import tokendraw
from processes import run_python
from tokendraw import Sampler

LOGITS = np.random.default_rng(0).normal(size=(16, 300)).astype(np.float32)
PROBS = np.exp(LOGITS)

# Sampler(seed=7, step=3, top_k=40, temperature=0.8), as the first release pickled it.
FORMAT_1 = (
    b"ctokendraw\nSampler\n)\x81(dVformat\nI1\nsVseed\nI7\nsVstep\nI3\nsVsettings\n"
    b"(dVtop_k\nI40\nsVtemperature\nF0.8\nssb."
)


def draws(sampler, count=3, **more):
    return [sampler(LOGITS, **more).tolist() for _ in range(count)]


def plain_draws(steps=range(3), **settings):
    return [tokendraw.sample_logits(LOGITS, step=step, **settings).tolist() for step in steps]


def test_each_call_takes_the_next_step():
    sampler = Sampler(seed=5, step=np.int8(126), top_p=0.9)
    assert draws(sampler) == plain_draws(range(126, 129), seed=5, top_p=0.9)
    assert sampler.step == 129


def test_picked_seed_is_shown_and_repeats_the_run():
    sampler = Sampler()
    assert draws(sampler) == draws(Sampler(sampler.seed))
    assert sampler.seed != Sampler().seed


def test_long_run_gives_no_warning():
    with warnings.catch_warnings(action="error"):
        draws(Sampler(seed=0), 40)


def test_keywords_override_for_one_call():
    sampler = Sampler(seed=5, top_k=3)
    assert draws(sampler, 1, top_k=None, seed=6) == plain_draws([0], seed=6)
    assert draws(sampler, 1) == plain_draws([1], seed=5, top_k=3)


def test_step_stays_for_a_call_that_brings_its_own_or_raises():
    sampler = Sampler(seed=5)
    assert draws(sampler, 1, step=9) == plain_draws([9], seed=5)
    with pytest.raises(ValueError, match="bad row"):
        sampler([np.nan])
    assert sampler.step == 0


@pytest.mark.parametrize("start", [np.arange(16), np.arange(16, dtype=np.int32), np.array(4)])
def test_array_step_advances_in_place(start):
    step = start.copy()
    assert draws(Sampler(5, step)) == plain_draws([start, start + 1, start + 2], seed=5)
    assert np.array_equal(step, start + 3)


def test_array_step_advances_with_advance_none_and_rests_beside_torchs_noise():
    sampler = Sampler(5, np.zeros(16, np.int64))
    sampler(LOGITS, advance=None)
    tokens = sampler(LOGITS, seed=tokendraw.TorchRNG(1))
    assert np.array_equal(tokens, tokendraw.sample_logits(LOGITS, seed=tokendraw.TorchRNG(1)))
    assert sampler.step.tolist() == [1] * 16


def test_generator_is_only_drawn_from_by_calls():
    sampler = Sampler(np.random.default_rng(1))
    assert draws(sampler) == plain_draws(seed=np.random.default_rng(1))


@pytest.mark.parametrize(
    ("error", "settings"),
    [
        (TypeError, {"top_q": 1}),
        (TypeError, {"logits": LOGITS}),
        (TypeError, {"seed": 0.5}),
        (TypeError, {"mask": np.ones(3)}),
        (TypeError, {"bias": {"the": 1}}),
        (ValueError, {"step": -1}),
        (ValueError, {"top_p": [0.5, np.nan]}),
        (ValueError, {"repetition_penalty": 0}),
        (ValueError, {"order": "any"}),
    ],
)
def test_settings_are_checked_at_once(error, settings):
    with pytest.raises(error, match=next(iter(settings))):
        Sampler(**settings)


def test_penalty_waits_for_the_history_of_a_call():
    sampler = Sampler(seed=5, presence_penalty=9)
    with pytest.raises(ValueError, match="history"):
        sampler(LOGITS)
    assert draws(sampler, history=[1]) == plain_draws(seed=5, presence_penalty=9, history=[1])


def test_from_probs_shares_the_steps_and_passes_over_edits_that_are_off():
    sampler = Sampler(5, top_k=9, temperature=1, presence_penalty=np.zeros(16), penalty_window=4)
    sampler(LOGITS)
    assert sampler.from_probs(PROBS).tolist() == tokendraw.sample(PROBS, 9, 1, 5, step=1).tolist()
    assert sampler.step == 2


def test_from_probs_takes_exempt_and_passes_over_lists_that_ban_nothing():
    xtc = {"xtc_probability": 1, "xtc_threshold": 0.002, "exempt": range(100)}
    sampler = Sampler(5, banned=[], stop_tokens=[1], history_start=2, ngram_window=3, **xtc)
    assert sampler.from_probs(PROBS).tolist() == tokendraw.sample(PROBS, 0, 1, 5, **xtc).tolist()


def test_from_probs_takes_a_row_of_none_for_off():
    sampler = Sampler(5, temperature=[None, 1] * 8)
    assert sampler.from_probs(PROBS).tolist() == tokendraw.sample(PROBS, seed=5, step=0).tolist()


def test_from_probs_sees_that_an_edit_is_off_in_any_form(torch):
    expected = tokendraw.sample(PROBS, seed=5, step=0).tolist()
    for ones in torch.ones(16, dtype=torch.bfloat16), torch.ones(16, requires_grad=True):
        sampler = Sampler(5, temperature=ones, no_repeat_ngram_size=-1)
        assert sampler.from_probs(PROBS).tolist() == expected


@pytest.mark.parametrize(
    "edit",
    [
        *({"temperature": 0}, {"repetition_penalty": [1, 2]}, {"bias": {1: 1}}),
        *({"banned": 0}, {"banned_sequences": [[1]]}, {"min_tokens": 1}),
    ],
    ids=str,
)
def test_from_probs_refuses_an_edit_that_is_on(edit):
    sampler = Sampler(**edit)
    with pytest.raises(ValueError, match=next(iter(edit))):
        sampler.from_probs(PROBS)
    sampler.from_probs(PROBS, **dict.fromkeys(edit))


@pytest.mark.parametrize("step", [0, np.zeros(16, np.int64)], ids=["number", "array"])
def test_pickle_resumes(step):
    sampler = Sampler(step=step, top_k=9, bias={3: 2.0})
    draws(sampler)
    stored = pickle.dumps(sampler)
    assert b"_sampler" not in stored
    assert draws(pickle.loads(stored)) == draws(sampler)


def test_stored_pickle_still_loads():
    expected = plain_draws(range(3, 6), seed=7, top_k=40, temperature=0.8)
    assert draws(pickle.loads(FORMAT_1)) == expected


def test_pickle_of_a_later_format_is_refused():
    with pytest.raises(ValueError, match="format 2"):
        pickle.loads(FORMAT_1.replace(b"format\nI1", b"format\nI2"))


def test_a_seeded_pickle_is_what_the_first_release_wrote():
    state = {"format": 1, "seed": 7, "step": 3, "settings": {"top_k": 40, "temperature": 0.8}}
    assert pickle.loads(FORMAT_1).__getstate__() == state


# ---- Lists, skipped rows and speculation ----


def test_held_lists_apply_and_pickle():
    settings = {"banned": range(100), "banned_sequences": [[7, token] for token in range(100, 200)]}
    settings |= {"stop_tokens": [*range(200, 290)], "min_tokens": 1, "prompt_length": 1}
    sampler = pickle.loads(pickle.dumps(Sampler(5, **settings)))
    tokens = draws(sampler, history=[7])
    assert tokens == plain_draws(seed=5, history=[7], **settings)
    assert np.min(tokens) >= 290
    sampler.min_tokens = None
    assert 200 <= np.min(draws(sampler, history=[7])) < 290


def test_a_skipped_row_keeps_its_entry_of_the_step():
    skip = np.arange(16) % 2 == 1
    for step, after in (0, 1), (np.zeros(16, np.int64), ~skip):
        sampler = Sampler(5, step)
        tokens = sampler(LOGITS, skip=skip)
        assert tokens.tolist() == np.where(skip, -1, plain_draws([0], seed=5)[0]).tolist()
        assert np.array_equal(sampler.step, after)


@pytest.mark.parametrize("step", [7, np.array(7), np.array([7], np.int32)], ids=repr)
def test_verify_gives_the_samplers_own_text(step):
    settings = {"seed": 5, "top_k": 40, "temperature": 0.8, "replace": True, "n": None}
    plain, sampler = Sampler(step=7, **settings), Sampler(step=copy.copy(step), **settings)
    text = [int(plain(row)) for row in LOGITS[:6]]
    first = sampler.verify([*text[:2], text[2] + 1], LOGITS[:4])
    second = sampler.verify([text[3:5]], LOGITS[None, 3:6], logprobs=0)
    assert [*first.tokens, *second.tokens[0]] == [*text[:3], -1, *text[3:]]
    assert (sampler.step, type(sampler.step)) == (13, type(step))


def test_verify_moves_each_sequence_on_by_its_count(native):
    target, probs = LOGITS.reshape(4, 4, -1), PROBS.reshape(4, 4, -1)[:, :3]
    drafts = target[:, :3].argmax(-1)
    drafts[0, 1:] = -1
    settings = {"seed": [1, 2, 3, 4], "temperature": 0.5, "stop_tokens": int(drafts[1, 1])}
    skip = np.arange(4) == 3
    expected = tokendraw.verify(drafts, target, probs, step=5, skip=skip, **settings)
    sampler = Sampler(step=native.put(np.full(4, 5)), **settings)
    result = sampler.verify(*map(native.put, (drafts, target, probs)), skip=native.put(skip))
    assert native.get(result.tokens).tolist() == expected.tokens.tolist()
    assert native.get(sampler.step).tolist() == (5 + expected.count).tolist() == [7, 7, 9, 5]


def test_verify_leaves_the_step_if_it_brings_its_own_or_raises():
    sampler = Sampler(5, 3)
    assert sampler.verify([], LOGITS[:1], step=9).tokens[0] == plain_draws([9], seed=5)[0][0]
    with pytest.raises(ValueError, match="bad"):
        sampler.verify([], [[np.nan]])
    with pytest.raises(ValueError, match=r"step is 3, .* set \.step to an array"):
        sampler.verify([[1], [2]], LOGITS[:4].reshape(2, 2, -1))
    with pytest.raises(TypeError, match="'n'"):
        sampler.verify([], LOGITS[:1], n=2)
    assert sampler.step == 3


def test_verify_on_a_gpu_asks_for_an_array_step(cuda):
    with pytest.raises(ValueError, match=r"set \.step to an array"):
        Sampler(5).verify([1], cuda.put(LOGITS[:2]))


# ---- Settings as attributes ----


def test_an_assigned_setting_applies_and_can_be_read():
    sampler = Sampler(seed=5, top_k=3)
    assert (sampler.top_k, sampler.temperature, sampler.bias) == (3, 1, None)
    twin = copy.copy(sampler)
    sampler.temperature *= 0.1
    sampler.top_k = None
    assert sampler.temperature == pickle.loads(pickle.dumps(sampler)).temperature == 0.1
    assert draws(sampler) == plain_draws(seed=5, temperature=0.1)
    assert draws(twin) == plain_draws(seed=5, top_k=3)
    del twin.top_k
    assert draws(twin) == plain_draws(range(3, 6), seed=5)


def test_a_patched_setting_comes_back():
    sampler = Sampler(seed=5, top_k=3)
    with mock.patch.object(sampler, "top_k", 9), mock.patch.object(sampler, "min_p", 0.5):
        assert draws(sampler, 1) == plain_draws([0], seed=5, top_k=9, min_p=0.5)
    assert draws(sampler, 1) == plain_draws([1], seed=5, top_k=3)


@pytest.mark.parametrize(
    ("name", "value"),
    [("top_p", np.nan), ("order", "any"), ("force_drawn", True), ("seed", 0.5), ("step", -1)],
)
def test_a_refused_assignment_changes_nothing(name, value):
    sampler = Sampler(seed=5, top_p=0.5, n=2, logprobs=1)
    before = repr(sampler), getattr(sampler, name)
    with pytest.raises((TypeError, ValueError), match=name):
        setattr(sampler, name, value)
    assert (repr(sampler), getattr(sampler, name)) == before


def test_an_assigned_seed_and_step():
    sampler = Sampler()
    sampler.seed, sampler.step = 5, [*range(16)]
    assert draws(sampler, 2) == plain_draws([np.arange(16), np.arange(1, 17)], seed=5)


def test_another_attribute_is_kept_with_a_warning():
    sampler = Sampler()
    with pytest.warns(UserWarning, match="temprature is no setting.*did you mean temperature"):
        sampler.temprature = 0.1
    with pytest.warns(UserWarning, match="rep_pen is no setting") as caught:
        sampler.rep_pen = 2
    assert (sampler.rep_pen, caught[0].filename) == (2, __file__)
    assert not hasattr(sampler, "top_q")


def test_a_subclass_keeps_its_own_attributes():
    class Counting(Sampler):
        count = 0

        def __init__(self):
            self.n = 7
            super().__init__(seed=5)
            self.label, self.count = "mine", 1

    with warnings.catch_warnings(action="error"):
        sampler = Counting()
    assert draws(sampler) == plain_draws(seed=5)
    assert (sampler.n, sampler.label, sampler.count) == (7, "mine", 1)
    with pytest.warns(UserWarning, match="did you mean top_k"):
        sampler.topk = 1


# ---- Threads and forks ----


@pytest.mark.parametrize(
    "make",
    [
        lambda: Sampler(5),
        lambda: Sampler(5, np.array(0)),
        lambda: Sampler(5, np.zeros(16, np.int64)),
        lambda: Sampler(np.random.default_rng(5)),
        lambda: Sampler(tokendraw.TorchRNG(5)),
    ],
    ids=["number", "0-d", "array", "generator", "torch"],
)
def test_threads_take_each_step_once(make):
    rows = np.zeros((16, 20_000), np.float32)  # large enough that a call lets other threads run
    shared, alone = make(), make()
    # A generator of NumPy's gives up a seed even to a call that meets a bad row.
    failing = rows[:, :0] if isinstance(shared.seed, np.random.Generator) else rows + np.nan

    def call(number):
        if number % 3:
            return shared(rows).tolist()
        with pytest.raises(ValueError, match=r"bad row|shape"):
            shared(failing)

    with ThreadPoolExecutor(4) as pool:
        drawn = [*filter(None, pool.map(call, range(60)))]
    assert sorted(drawn) == sorted(alone(rows).tolist() for _ in range(40))
    assert np.all(shared.step == 40)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_a_forked_child_picks_anew_what_was_picked():
    run_python("""
        import copy, os, pickle, signal, threading
        import numpy as np
        from tokendraw import Sampler

        picked, given, assigned = Sampler(), Sampler(5), Sampler()
        assigned.seed = 5
        copies = [copy.copy(picked), copy.deepcopy(picked), pickle.loads(pickle.dumps(picked))]
        seed, inside, forked = picked.seed, threading.Event(), threading.Event()

        class Slow:
            def __array__(self, *_, **__):
                inside.set(), forked.wait()
                return np.zeros(3)

        threading.Thread(target=picked, args=[Slow()], daemon=True).start()
        inside.wait()
        if os.fork() == 0:
            signal.alarm(20)
            assert len({seed, *(each.seed for each in [picked, *copies])}) == 5
            assert given.seed == assigned.seed == 5
            row = np.zeros(99_999)
            assert picked(row) == Sampler(picked.seed)(row)
            os._exit(0)
        assert os.wait()[1] == 0
        assert {each.seed for each in [picked, *copies]} == {seed}
        forked.set()
    """)
