"""The known answers that pin the contract."""

import functools
import json
from pathlib import Path

import numpy as np
import pytest

from compare import assert_close
from tokendraw import reference
from tokendraw.reference import _rules

VECTORS = json.loads((Path(__file__).parent / "data" / "vectors.json").read_text())


def read_row(row, logits):
    if not isinstance(row, dict):
        return row
    i = np.arange(row["vocab"], dtype=np.int64)
    h = (i * 2654435761 + row["salt"] * 40503) % 1000003 % row["levels"]
    return 6 - np.sqrt(h) / 2 if logits else 1 / (1 + h)


@functools.lru_cache(maxsize=1)
def read_case(number):
    case = VECTORS["cases"][number]
    row, settings = read_row(case["row"], case["input"] == "logits"), dict(case["settings"])
    if "bias" in settings:
        settings["bias"] = {int(token): value for token, value in settings["bias"].items()}
    return case, np.array([row, row], np.float32), settings


@pytest.mark.parametrize("number", range(len(VECTORS["cases"])))
def test_case(number, backend):
    case, rows, settings = read_case(number)
    logits = case["input"] == "logits"
    draw = backend.sample_logits if logits else backend.sample
    rows = backend.put(rows)

    tokens = [draw(rows, seed=case["seed"], step=s, **settings).tolist() for s in VECTORS["steps"]]
    assert tokens == case["tokens"]

    filters = {name: x for name, x in settings.items() if name not in ("n", "replace")}
    for row in (backend.filter_logits if logits else backend.filter_probs)(rows, **filters):
        kept = np.flatnonzero(row > (-np.inf if logits else 0)) + settings.get("vocab_offset", 0)
        assert (len(kept), kept.sum()) == (case["kept"], case["kept_id_sum"])

    result = draw(rows, seed=case["seed"], step=0, logprobs=0, **settings)
    assert result.tokens.tolist() == case["tokens"][0]
    assert result.support.tolist() == [case["kept"]] * 2


@pytest.mark.parametrize("number", range(len(VECTORS["speculation"])))
def test_speculation(number, backend):
    case = VECTORS["speculation"][number]
    drafts, target = [case["drafts"]] * 2, np.float32([case["target_logits"]] * 2)
    probs = case["draft_probs"] and np.float32([case["draft_probs"]] * 2)
    for step, tokens in zip(VECTORS["steps"], case["tokens"], strict=True):
        settings = {"seed": case["seed"], "step": step, "check": False, **case["settings"]}
        assert backend.verify(drafts, target, probs, **settings).tokens.tolist() == tokens


@pytest.mark.parametrize("number", range(len(VECTORS["scores"])))
def test_score(number, backend):
    case = VECTORS["scores"][number]
    row = np.float32(read_row(case["row"], logits=True))
    got = backend.score(row, case["tokens"], ranks=True, **case["settings"])
    assert (got.rank.tolist(), int(got.support)) == (case["rank"], case["support"])
    assert_close(got.logprob, [-np.inf if x is None else x for x in case["logprob"]], "logprob")
    assert_close(got.entropy, case["entropy"], "entropy")


@pytest.mark.parametrize("vector", VECTORS["philox"])
def test_philox(vector):
    words = _rules.philox(vector["seed"], vector["counter"])
    assert [int(word) for word in words] == vector["words"]


@pytest.mark.parametrize("vector", VECTORS["arrivals"])
def test_arrival_times(vector):
    ids, draws = np.array(vector["ids"]), np.array([vector["draw"]])
    times = _rules.arrival_times(ids, vector["seed"], vector["step"], vector["lane"], draws)
    np.testing.assert_allclose(times[0], vector["times"], rtol=1e-15)
    noise = {name: vector[name] for name in ("seed", "step", "lane", "draw")}
    assert reference.arrival_times(ids, **noise).tolist() == times[0].tolist()
