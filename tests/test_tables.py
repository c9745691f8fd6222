"""What is written by hand agrees with the tables of settings and arrays, and the rest follows."""

import ast
import inspect
import re
from pathlib import Path

import numpy as np
import pytest

import tokendraw
from tokendraw import __main__ as command_line
from tokendraw import _keywords, reference
from tokendraw._keywords import TABLE

ROOT = Path(__file__).parents[1]
FUNCTIONS = ["sample", "sample_logits", "filter_probs", "filter_logits", "verify", "score"]
HEADINGS = {"NOISE": "DRAW", "SAMPLE": "DRAW", "OUT": "RUN"}
SWITCHES = [
    keyword for keyword in TABLE.values() if keyword.kind != "array" and keyword.switch != "NEVER"
]


def parameters(function):
    each = inspect.signature(function).parameters.values()
    return {one.name: (one.kind, repr(one.default)) for one in each}


def a_value_that_is_on(keyword):
    if keyword.default is False:
        return True
    return keyword.default / 2 if keyword.switch == "BELOW" else keyword.default + 1


def test_the_api_page_has_each_keyword_under_its_group_with_its_default():
    text = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    sections = re.findall(r"^### ([A-Z]+)\n(.*?)(?=^#)", text, re.M | re.S)
    rows = [
        (name, heading, repr(ast.literal_eval(default)))
        for heading, body in sections
        for name, default in re.findall(r"^\| `(\w+)` \| `(.*?)` \|", body, re.M)
    ]
    assert sorted(rows) == sorted(
        (name, HEADINGS.get(keyword.group, keyword.group), repr(keyword.default))
        for name, keyword in TABLE.items()
    )


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_stub_has_the_signature(name):
    stub = Path(tokendraw.__file__).with_name("_native.pyi").read_text(encoding="utf-8")
    source = re.search(rf"^def {name}\(.*?: \.\.\.$", stub, re.M | re.S)[0]
    scope = {}
    exec("from __future__ import annotations\n" + source, scope)
    assert parameters(scope[name]) == parameters(getattr(tokendraw, name))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_reference_has_the_signature(name):
    ours = parameters(getattr(tokendraw, name))
    assert parameters(getattr(reference, name)) == {
        key: value for key, value in ours.items() if key not in ("out", "stream")
    }


def test_the_docstring_and_the_command_line_name_every_keyword_that_they_take():
    assert {*re.findall(r"^    (\w+): ", tokendraw.sample_logits.__doc__, re.M)} == {
        "logits",
        *TABLE,
    }
    options = vars(command_line.make_parser().parse_args([]))
    assert {name for name in _keywords.FILTERS if TABLE[name].kind != "array"} <= options.keys()


def test_the_docstring_of_score_speaks_of_no_draw_of_its_own():
    text = tokendraw.score.__doc__
    assert {*re.findall(r"^    (\w+): ", text, re.M)} == parameters(tokendraw.score).keys()
    assert not re.search("fresh entropy|TorchRNG|but n, logprobs", text)


@pytest.mark.parametrize(
    "name", ["input", "tokens", "bias_ids", "bias_values", "drafts", "logprob"]
)
def test_the_other_arrays_are_no_keywords(name):
    for function, arguments in (
        (tokendraw.sample_logits, [[0.0]]),
        (tokendraw.verify, [[], [[0.0]]]),
    ):
        with pytest.raises(TypeError, match=f"unexpected keyword argument '{name}'$"):
            function(*arguments, **{name: [0]})


@pytest.mark.parametrize("keyword", SWITCHES, ids=lambda keyword: keyword.name)
def test_a_switch_means_the_same_everywhere(keyword, host):
    on = a_value_that_is_on(keyword)
    assert _keywords.is_on(keyword.name, [keyword.default, on])
    assert not _keywords.is_on(keyword.name, [keyword.default, None])
    host.filter_logits(np.zeros(3), **{keyword.name: keyword.default})
    if keyword.needs_history:
        with pytest.raises(ValueError, match=f"{keyword.name} is .*history"):
            host.filter_logits(np.zeros(3), **{keyword.name: on})
    else:
        host.filter_logits(np.zeros(3), **{keyword.name: on})


def test_each_filter_has_a_rule_in_the_reference_and_for_shards(torch):
    from tokendraw.distributed._filters import RULES
    from tokendraw.reference._filters import FILTERS

    filters = {keyword.name for keyword in SWITCHES if keyword.group == "FILTER"} - {"min_keep"}
    assert [set(names) for names in (RULES, *FILTERS.values())] == [filters] * (1 + len(FILTERS))


def test_a_call_may_give_every_setting_for_each_row(native):
    rows = np.random.default_rng(0).standard_normal((2, 40), np.float32)
    settings = {
        name: np.full(2, 3 if keyword.default is None else keyword.default)
        for name, keyword in TABLE.items()
        if keyword.kind in ("integer", "real")
    }
    settings |= {
        "history": [1],
        "dry_breakers": [2],
        "banned": [3],
        "banned_sequences": [[1, 4]],
        "exempt": [5],
        "stop_tokens": [6],
        "bias": {1: 0.5},
        "mask": rows < 9,
        "bitmask": np.full(2, -1, np.int32),
        "ids": np.tile(np.arange(40), (2, 1)),
        "logprobs": 2,
    }
    got, want = native.sample_logits(rows, **settings), reference.sample_logits(rows, **settings)
    assert got.tokens.tolist() == want.tokens.tolist()
