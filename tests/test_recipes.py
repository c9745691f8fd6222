"""What the recipes claim beyond their printed output, checked on the pages' own code."""

from types import SimpleNamespace

import numpy as np
import pytest

import tokendraw
from test_docs import EXAMPLE, ROOT


def recipe(page, heading):
    """The names that the example under a heading leaves behind."""
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    names = {}
    exec(EXAMPLE.search(text, text.index(f"\n## {heading}\n"))[1], names)
    return SimpleNamespace(**names)


def log_softmax(logits):
    return logits - np.log(np.exp(logits).sum(-1, keepdims=True))


def test_a_server_draws_what_completions_would():
    it = recipe("recipes.md", "A batch of requests")
    settings = {name: [request[name] for request in it.requests] for name in it.requests[0]}
    prompts = settings.pop("ids")
    texts = tokendraw.Completions(prompts, 1, repetition_penalty=1.1, **settings)
    logits = 3 * np.sin(np.arange(1000) * np.array([prompt[-1:] for prompt in prompts]))
    assert texts.draw(logits).tolist() == it.draw(it.requests).tolist()


def test_rollouts_differ_and_record_the_behaviour_policy():
    it = recipe("recipes.md", "RL rollouts with logprobs")
    assert len({tuple(text) for text in it.texts.tolist()[: it.K]}) == it.K
    assert {"stop", "length"} == set(it.texts.reasons())
    for prompt, text, logprobs in zip(
        it.prompts, it.texts.tolist(), it.texts.logprobs, strict=True
    ):
        kept = tokendraw.filter_logits(it.model(np.array([prompt[-1], *text[:-1]])), top_p=0.95)
        expected = log_softmax(kept)[np.arange(len(text)), text]
        assert logprobs.sum() == pytest.approx(expected.sum(), abs=1e-4)


def test_a_rule_changes_a_draw_only_where_it_drops_the_winner():
    it = recipe("research.md", "A rule of your own")
    ruled = it.top_a(it.kept, 1.0)
    noise = {"seed": 1, "step": 2, "n": 200}
    plain = tokendraw.sample_logits(it.logits, **it.settings, **noise)
    dropped = np.isinf(np.take_along_axis(ruled, plain, axis=1))
    assert 0 < dropped.mean() < 1
    assert np.array_equal(tokendraw.sample_logits(ruled, **noise) != plain, dropped)


def test_mirostat_cuts_at_mu_and_reaches_its_target():
    it = recipe("research.md", "Mirostat")
    logits = it.model(it.tokens)
    kept = np.isfinite(tokendraw.filter_logits(logits, epsilon_cutoff=np.exp(-it.mu)))
    assert np.array_equal(kept, -log_softmax(logits) <= it.mu[:, None])
    assert np.mean(it.surprises, axis=0) == pytest.approx(it.target, abs=0.1)
    assert (tokendraw.sample_logits(logits, seed=0, logprobs=0).entropy > it.target + 1).all()


def test_the_dynamic_temperature_follows_the_entropy():
    it = recipe("research.md", "A dynamic temperature")
    logprobs = log_softmax(it.logits)
    entropy = -(np.exp(logprobs) * logprobs).sum(-1)
    assert it.temperature == pytest.approx(0.5 + entropy / np.log(4), abs=1e-5)


@pytest.fixture(scope="module")
def watermark():
    return recipe("research.md", "A watermark and its detector")


def test_the_watermark_is_found_even_after_edits(watermark):
    for key in range(5):
        text = watermark.write(key, [3, key], 100)
        edited = [token for place, token in enumerate(text) if place % 6]
        assert watermark.z_score(key, text) > watermark.z_score(key, edited) > 6


@pytest.mark.parametrize("repeats", [1, 8])
def test_the_detector_is_calibrated_on_unmarked_text(watermark, repeats):
    scores = [watermark.z_score(key, watermark.text * repeats) for key in range(400)]
    assert abs(np.mean(scores)) < 0.2 and 0.85 < np.std(scores) < 1.15


def test_unmasking_fills_the_surest_positions_whatever_the_blocks():
    it = recipe("research.md", "Parallel unmasking")
    text = np.array([[17, 4] + [it.MASK] * 6, [it.MASK] * 6 + [9, 5]])
    for step in range(3):
        for row, logits in enumerate(it.model(text)):
            places = np.flatnonzero(text[row] == it.MASK)
            tokens = tokendraw.sample_logits(
                logits[places], top_p=0.9, banned=it.MASK, seed=row + 1, step=step, lane=places
            )
            surest = np.argsort(-log_softmax(logits)[places, tokens])[:2]
            text[row, places[surest]] = tokens[surest]
    assert it.MASK not in text
    assert np.array_equal(it.text, text)


def test_best_of_n_scores_by_the_model_and_only_gains_with_n():
    it = recipe("research.md", "Best-of-n")
    texts, scores = zip(*(it.best_of(n, [17, 4]) for n in range(1, 17)), strict=True)
    assert list(scores) == sorted(scores) and scores[0] < scores[-1]
    for text, score in zip(texts, scores, strict=True):
        logprobs = log_softmax(it.model(np.array([4, *text[:-1]])))
        assert score == pytest.approx(logprobs[np.arange(len(text)), text].mean(), abs=1e-4)


def test_perplexity_and_ranks_are_those_of_each_text_alone():
    it = recipe("research.md", "Perplexity and ranks")
    surprises = []
    for row, text in enumerate([it.ids[0], it.ids[1, :4]]):
        logprobs = log_softmax(it.model(text[:-1]))
        given = logprobs[np.arange(len(text) - 1), text[1:]]
        assert it.each[row] == pytest.approx(np.exp(-given.mean()), rel=1e-4)
        ranks = (logprobs >= given[:, None]).sum(1)
        assert it.score.rank[row, it.real[row]].tolist() == ranks.tolist()
        surprises += list(-given)
    assert it.overall == pytest.approx(np.exp(np.mean(surprises)), rel=1e-4)
    cut = tokendraw.score(it.model(it.ids)[:, :-1], it.labels, top_p=0.9)
    assert np.isfinite(cut.logprob.sum(1)).tolist() == [True, False]
