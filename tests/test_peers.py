"""Kept sets and bitmasks agree with the real libraries that users come from."""

import functools

import numpy as np
import pytest

from compare import assert_close
from rows import make_rows

CHAINS = {
    "top-k": {"top_k": 50},
    "top-p": {"top_p": 0.8},
    "min-p": {"min_p": 0.02},
    "min-keep": {"top_k": 2, "top_p": 0.1, "min_p": 0.5, "min_keep": 4},
    "all": {"repetition_penalty": 1.3, "temperature": 1.7, "top_k": 40, "top_p": 0.9, "min_p": 0.1},
    "top-h": {"top_h": 0.6},
    "top-h-then-p": {"temperature": 1.5, "top_h": 0.9, "top_p": 0.9},
    "typical": {"typical_p": 0.8},
    "narrow-typical": {"typical_p": 0.1, "temperature": 1.5},
    "typical-min-keep": {"typical_p": 0.1, "min_keep": 6},
    "epsilon": {"epsilon_cutoff": 3e-4},
    "eta": {"eta_cutoff": 2e-3},
    "eta-by-entropy": {"eta_cutoff": 2e-3, "temperature": 1.8},
    "cutoffs-min-keep": {"epsilon_cutoff": 0.2, "eta_cutoff": 0.5, "min_keep": 4},
    "research": {
        "temperature": 1.5,
        "top_k": 400,
        "top_p": 0.95,
        "typical_p": 0.7,
        "epsilon_cutoff": 2e-3,
        "eta_cutoff": 0.1,
    },
}
LOGITS = make_rows((8, 5000))
HISTORY = np.argsort(-LOGITS)[:, [0, 2, 2, 9, 4000]]


def processed_by_transformers(logits, min_keep=1, **settings):
    torch = pytest.importorskip("torch")
    module = pytest.importorskip("transformers.generation.logits_process")
    keep = {"min_tokens_to_keep": min_keep}
    processors = {
        "repetition_penalty": module.RepetitionPenaltyLogitsProcessor,
        "temperature": module.TemperatureLogitsWarper,
        "top_h": lambda share: module.TopHLogitsWarper(share),
        "top_k": functools.partial(module.TopKLogitsWarper, **keep),
        "top_p": functools.partial(module.TopPLogitsWarper, **keep),
        "min_p": functools.partial(module.MinPLogitsWarper, **keep),
        "typical_p": functools.partial(module.TypicalLogitsWarper, **keep),
        "epsilon_cutoff": functools.partial(module.EpsilonLogitsWarper, **keep),
        "eta_cutoff": functools.partial(module.EtaLogitsWarper, **keep),
    }
    scores = torch.tensor(logits)
    for name, processor in processors.items():
        if name in settings:
            scores = processor(settings[name])(torch.tensor(HISTORY), scores)
    return scores.numpy()


@pytest.mark.parametrize("chain", CHAINS)
def test_transformers_keeps_the_same_logits(chain, host):
    filtered = host.filter_logits(LOGITS, history=HISTORY, ties="transformers", **CHAINS[chain])
    assert_close(filtered, processed_by_transformers(LOGITS, **CHAINS[chain]))


def test_transformers_keeps_the_same_ties_of_top_k(host):
    logits = make_rows((8, 5000), "few-levels")
    filtered = host.filter_logits(logits, top_k=50, ties="transformers")
    assert np.isfinite(filtered).sum() > 8 * 50
    assert_close(filtered, processed_by_transformers(logits, top_k=50))


def test_transformers_keeps_the_same_ties_of_typical(host):
    logits = make_rows((8, 5000), "few-levels")
    filtered = host.filter_logits(logits, typical_p=0.5, ties="transformers")
    assert_close(filtered, processed_by_transformers(logits, typical_p=0.5))


@pytest.mark.parametrize("size", [1, 2, 3, 5])
def test_transformers_bans_the_same_ngrams(size, host, torch):
    module = pytest.importorskip("transformers.generation.logits_process")
    history = np.random.default_rng(0).integers(3, size=(8, 100))
    processor = module.NoRepeatNGramLogitsProcessor(size)
    expected = processor(torch.tensor(history), torch.tensor(LOGITS)).numpy()
    assert np.isinf(expected).any()
    assert_close(host.filter_logits(LOGITS, history=history, no_repeat_ngram_size=size), expected)


def test_bitmask_filled_by_xgrammar(host):
    xgrammar = pytest.importorskip("xgrammar")
    vocab = [f"{number:x}" for number in range(4500)] + ["</s>"]
    tokenizer = xgrammar.TokenizerInfo(vocab, stop_token_ids=[4500])
    compiler = xgrammar.GrammarCompiler(tokenizer, max_threads=1)
    bitmask = xgrammar.allocate_token_bitmask(2, len(vocab))
    for row, pattern in enumerate(["[0-9]+", "[a-f]+"]):
        matcher = xgrammar.GrammarMatcher(compiler.compile_regex(pattern))
        matcher.fill_next_token_bitmask(bitmask, row)

    # The model's rows are wider than the tokenizer's vocabulary, as they often are.
    filtered = host.filter_logits(LOGITS[:2], bitmask=bitmask)
    for row, allows in zip(filtered, [str.isdigit, str.isalpha], strict=True):
        expected = [token for token, text in enumerate(vocab) if allows(text)]
        assert np.flatnonzero(np.isfinite(row)).tolist() == expected
