"""Sampler: its steps, its pickle, and the two ways of writing settings that it reads."""

import json
import pickle
import warnings

import numpy as np
import pytest

import tokendraw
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


def test_from_probs_sees_that_an_edit_is_off_in_any_form(torch):
    expected = tokendraw.sample(PROBS, seed=5, step=0).tolist()
    for ones in torch.ones(16, dtype=torch.bfloat16), torch.ones(16, requires_grad=True):
        sampler = Sampler(5, temperature=ones, no_repeat_ngram_size=-1)
        assert sampler.from_probs(PROBS).tolist() == expected


@pytest.mark.parametrize(
    "edit", [{"temperature": 0}, {"repetition_penalty": [1, 2]}, {"bias": {1: 1}}], ids=str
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


ALL_FIELDS = {"temperature": 0.8, "top_p": 0.95, "top_k": 40, "repetition_penalty": 1.1, "seed": 42}
ALL_FIELDS |= {"frequency_penalty": 0.1, "presence_penalty": 0.2}
HISTORY = np.argsort(LOGITS)[:, -9:]


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        ("samp=0.8,0.95,40,1.1,42,0.1,0.2", ALL_FIELDS),
        ("0.8, 0.95, 40, 1.1, 42, 0.1, 0.2\r\n", ALL_FIELDS),
        ("run resamp=9 samp=0.8,0.95,40,1.1,42,0.1,0.2 n=3,4", ALL_FIELDS),
        ("samp=0.5, 0.9 next", {"temperature": 0.5, "top_p": 0.9, "seed": 0}),
        ("samp=2,0,0,0.5", {"temperature": 2, "seed": 0}),
        ("samp=1,-1,0,0,18446744073709551615", {"seed": -1}),
    ],
)
def test_from_string(text, settings):
    expected = plain_draws(history=HISTORY, **settings)
    assert draws(Sampler.from_string(text), history=HISTORY) == expected


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("", "temperature"),
        ("samp=1,,40", "top_p"),
        ("samp=1,1,2.5", "top_k"),
        ("samp=1,1,0,nan", "repetition_penalty"),
        ("1,1,1,1,1,1,1,1", "8 fields"),
    ],
)
def test_from_string_names_what_is_wrong(text, named):
    with pytest.raises(ValueError, match=named):
        Sampler.from_string(text)


@pytest.mark.parametrize(
    ("config", "overrides", "settings"),
    [
        ({"temperature": 2, "typical_p": 0.5}, {}, {"temperature": 0}),
        ({"do_sample": True, "top_k": None, "eos_token_id": [1, 2]}, {}, {"top_k": 50}),
        ({"do_sample": True, "top_k": 0, "min_p": 0.1}, {}, {"min_p": 0.1}),
        ({"top_p": 0.5}, {"do_sample": True, "min_keep": 30}, {"top_k": 30}),
        ({"num_beams": 4}, {"num_beams": 1, "temperature": 2}, {"temperature": 2, "top_k": 50}),
        ({"no_repeat_ngram_size": 1}, {}, {"temperature": 0, "no_repeat_ngram_size": 1}),
        ({"do_sample": True, "typical_p": 0.3}, {}, {"top_k": 50, "typical_p": 0.3}),
        ({"do_sample": True, "eta_cutoff": 0.2}, {}, {"top_k": 50, "eta_cutoff": 0.2}),
        ({"do_sample": True, "epsilon_cutoff": 0.1}, {}, {"top_k": 50, "epsilon_cutoff": 0.1}),
        ({"do_sample": True, "epsilon_cutoff": 1.0}, {}, {"top_k": 50}),
        ({"repetition_penalty": 3}, {}, {"temperature": 0, "repetition_penalty": 3}),
    ],
)
def test_from_generation_config(config, overrides, settings):
    sampler = Sampler.from_generation_config(config, seed=5, **overrides)
    assert draws(sampler, history=HISTORY) == plain_draws(seed=5, history=HISTORY, **settings)


def test_generation_config_brings_its_rule_for_ties():
    sampler = Sampler.from_generation_config({"do_sample": True, "top_k": 2})
    assert sampler([1, 1, 1, 0], logprobs=0).support == 3


@pytest.mark.parametrize(
    "field",
    [{"num_beams": 2}, {"top_h": 0.9}, {"suppress_tokens": [0]}, {"forced_bos_token_id": 0}],
    ids=str,
)
def test_generation_config_that_cannot_be_followed(field):
    config = {"do_sample": True, **field}
    with pytest.raises(ValueError, match=next(iter(field))):
        Sampler.from_generation_config(config)
    Sampler.from_generation_config(config, **dict.fromkeys(field))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_generation_config_file(encoding, tmp_path):
    path = tmp_path / "generation_config.json"
    path.write_text(json.dumps({"do_sample": True, "top_k": 7}, indent=2), encoding, newline="\r\n")
    assert draws(Sampler.from_generation_config(path, seed=5)) == plain_draws(seed=5, top_k=7)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("{'top_k': 1}", "not valid JSON"),
        ("[]", "no JSON object"),
        ('{"do_sample": "false"}', "do_sample"),
    ],
)
def test_faulty_generation_config_file(text, named, tmp_path):
    path = tmp_path / "generation_config.json"
    path.write_text(text)
    with pytest.raises((TypeError, ValueError), match=named):
        Sampler.from_generation_config(str(path))


def test_generation_config_of_transformers():
    config = pytest.importorskip("transformers").GenerationConfig(do_sample=True, top_p=0.8)
    expected = plain_draws(seed=5, top_k=50, top_p=0.8)
    assert draws(Sampler.from_generation_config(config, seed=5)) == expected
