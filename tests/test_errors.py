"""A refused call names its argument, and the next call works."""

import numpy as np
import pytest

import tokendraw

NAN, INF = np.nan, np.inf
ROWS = np.float32([[0, 1, 0, 0], [0, 0, 1, 0]])
EITHER = (TypeError, ValueError)
LISTS = ("banned", "exempt", "stop_tokens")

# As host values these raise. In device memory they make their row bad.
REFUSED_VALUES = [
    *((name, NAN) for name in ["temperature", "top_k", "top_p", "min_p", "repetition_penalty"]),
    ("frequency_penalty", NAN),
    ("presence_penalty", NAN),
    ("temperature", INF),
    ("temperature", -INF),
    ("temperature", 1e39),
    ("repetition_penalty", INF),
    ("frequency_penalty", -INF),
    ("presence_penalty", INF),
    ("repetition_penalty", 0),
    ("repetition_penalty", -1.5),
    ("repetition_penalty", 1e-50),
    ("min_keep", 0),
    ("step", -1),
    ("step", 2**32),
    ("lane", -1),
    ("lane", 2**32),
    ("count", -1),
    ("count", 5),
    ("top_k", 2.5),
    ("top_k", INF),
    ("history_start", 0.5),
    ("ngram_window", NAN),
    ("min_tokens", 1.5),
]

# The first keyword is the one that the message must name.
REFUSED_CALLS = [
    (TypeError, {"top_q": 1}),
    (TypeError, {"top_k": "50"}),
    (TypeError, {"top_p": 0.5j}),
    (TypeError, {"temperature": object()}),
    (ValueError, {"top_k": np.array([1, 2, 3])}),
    (ValueError, {"top_p": np.ones((2, 2))}),
    (ValueError, {"top_p": np.ones((2, 1, 1))}),
    (TypeError, {"seed": 1.0}),
    (TypeError, {"seed": np.ones(2)}),
    (TypeError, {"seed": "1"}),
    (ValueError, {"seed": np.arange(3)}),
    (EITHER, {"step": 1.5}),
    (ValueError, {"order": "p-then-k"}),
    (ValueError, {"ties": "highest-id"}),
    (TypeError, {"ties": 1}),
    (ValueError, {"n": 0}),
    (ValueError, {"n": 2**24 + 1}),
    (EITHER, {"n": [1, 2]}),
    (ValueError, {"logprobs": -1}),
    (ValueError, {"logprobs": 2**24 + 1}),
    (TypeError, {"logprobs": True}),
    (ValueError, {"logprobs_of": "all", "logprobs": 1}),
    (ValueError, {"force_drawn": True, "logprobs": 1, "n": 2}),
    (ValueError, {"repetition_penalty": 1.1}),
    (ValueError, {"frequency_penalty": 0.1}),
    (ValueError, {"presence_penalty": [0, -0.1]}),
    (TypeError, {"history": np.ones(3), "presence_penalty": 1}),
    (ValueError, {"history": np.ones((3, 5), int), "presence_penalty": 1}),
    (ValueError, {"history": [[1], [2, 3], []], "presence_penalty": 1}),
    (ValueError, {"history": np.broadcast_to(np.int8(0), 2**24 + 1), "presence_penalty": 1}),
    *((TypeError, {name: wrong}) for name in LISTS for wrong in (1.0, True, "a", {1}, np.ones(2))),
    *((ValueError, {name: np.ones((3, 1), int)}) for name in LISTS),
    *((ValueError, {name: np.broadcast_to(np.int8(0), 2**24 + 1)}) for name in LISTS),
    (ValueError, {"banned_sequences": [[1, 2]]}),
    (ValueError, {"banned_sequences": [1, 2], "history": []}),
    (ValueError, {"banned_sequences": np.array([1, 2]), "history": []}),
    (ValueError, {"banned_sequences": [[1, 2], 3], "history": []}),
    (ValueError, {"banned_sequences": [[[1, 2]], [3]], "history": []}),
    (ValueError, {"banned_sequences": np.ones((3, 1, 2), int), "history": []}),
    (ValueError, {"banned_sequences": np.ones((2, 1, 1, 2), int), "history": []}),
    (EITHER, {"banned_sequences": 1, "history": []}),
    (TypeError, {"banned_sequences": [[1.0]], "history": []}),
    (TypeError, {"banned_sequences": ["ab"], "history": []}),
    (TypeError, {"banned_sequences": np.ones((1, 2)), "history": []}),
    (ValueError, {"min_tokens": 1, "stop_tokens": 0, "prompt_length": 0}),
    (ValueError, {"min_tokens": [0, 1], "stop_tokens": 0, "history": []}),
    (ValueError, {"prompt_length": None, "min_tokens": 1, "history": []}),
    *((TypeError, {"skip": wrong}) for wrong in (1, 0.0, "no", [1, 0], np.ones(2, np.uint8))),
    (ValueError, {"skip": np.ones(3, bool)}),
    (ValueError, {"skip": np.ones((2, 4), bool)}),
    (TypeError, {"replace": "no", "n": 2}),
    (ValueError, {"n": 1025, "replace": False}),
    (ValueError, {"force_drawn": True, "logprobs": 1, "n": 2, "replace": False}),
    (ValueError, {"bias": np.ones(3)}),
    (ValueError, {"bias": [{0: 1}] * 3}),
    (ValueError, {"bias": (np.arange(2), np.ones(3))}),
    (TypeError, {"bias": (np.ones(2), np.ones(2))}),
    (TypeError, {"bias": {"the": 1}}),
    (TypeError, {"bias": np.ones(4, bool)}),
    (TypeError, {"bias": (np.arange(2), np.ones(2, bool))}),
    (TypeError, {"bias": {0: True}}),
    (TypeError, {"mask": np.ones(4, np.int32)}),
    (TypeError, {"mask": np.ones(4, np.float32)}),
    (ValueError, {"mask": np.ones(3, bool)}),
    (TypeError, {"bitmask": np.ones(4, bool)}),
    (TypeError, {"bitmask": np.ones(1, np.int64)}),
    (TypeError, {"bitmask": np.ones(1, np.float32)}),
    (ValueError, {"bitmask": np.ones((3, 1), np.int32)}),
    (TypeError, {"ids": np.ones((2, 4))}),
    (ValueError, {"ids": np.ones((2, 3), int)}),
    (ValueError, {"ids": [[0, 1, 2, 3], [0, 1, -2, 3]]}),
    (ValueError, {"ids": [[0, 1, 2, 3], [0, 1, 2**31, 3]]}),
    (ValueError, {"vocab_offset": 4, "ids": [[0, 1, 2, 3]] * 2}),
    (ValueError, {"vocab_offset": -1}),
    (ValueError, {"vocab_offset": 2**31 - 3}),
    (EITHER, {"vocab_offset": [0, 4]}),
    (EITHER, {"step": None, "advance": True}),
    (EITHER, {"step": 3, "advance": True}),
    (EITHER, {"step": [3, 3], "advance": True}),
    (EITHER, {"step": np.zeros(2, np.int16), "advance": True}),
    (ValueError, {"step": np.zeros((), np.int64), "advance": True}),
    (ValueError, {"step": np.zeros(1, np.int64), "advance": True}),
    (ValueError, {"step": np.ndarray(2, np.int64, np.zeros(1), strides=[0]), "advance": True}),
]


def assert_refused(backend, error, name, *, function="sample_logits", rows=ROWS, **settings):
    with pytest.raises(error, match=name):
        backend.call(function, rows, **settings)
    assert backend.sample(ROWS).tolist() == [1, 2]


@pytest.mark.parametrize(("name", "value"), REFUSED_VALUES)
def test_refused_value_on_the_host(name, value, backend):
    for given in (value, [1, value], np.array([1, value])):
        settings = {name: given, "history": [], "prompt_length": 0, "on_host": [name]}
        assert_refused(backend, ValueError, name, check=False, **settings)


@pytest.mark.parametrize(("name", "value"), REFUSED_VALUES)
def test_refused_value_in_device_memory(name, value, cuda):
    good = {"count": 4}.get(name, 1)
    settings = {name: np.array([value, good]), "history": [], "prompt_length": 0}
    logits = np.where(ROWS > 0, 0, -INF)
    assert cuda.sample_logits(logits, check=False, **settings).tolist() == [-1, 2]
    assert_refused(cuda, ValueError, name, check=True, **settings)


@pytest.mark.parametrize("wrong", [-1, 2**31])
def test_refused_id_in_device_memory(wrong, cuda):
    ids = np.array([[wrong, 5, 6, 7], [4, 5, 6, 7]])
    assert cuda.sample(ROWS, ids=ids, check=False).tolist() == [-1, 6]
    assert_refused(cuda, ValueError, "ids", ids=ids, check=True)


@pytest.mark.parametrize(
    ("error", "settings"), REFUSED_CALLS, ids=[next(iter(each)) for _, each in REFUSED_CALLS]
)
def test_refused_call(error, settings, backend):
    assert_refused(backend, error, next(iter(settings)), **settings)


def test_message_gives_the_value(backend):
    assert_refused(backend, ValueError, r"-1\.5", repetition_penalty=-1.5, history=[])
    assert_refused(backend, ValueError, "p-then-k", order="p-then-k")


def test_setting_cannot_land_on_the_wrong_axis(backend):
    assert_refused(backend, ValueError, "top_k", rows=np.ones((2, 2, 4)), top_k=np.array([1, 2]))


@pytest.mark.parametrize(
    ("function", "keyword"),
    [
        ("sample", "temperature"),
        ("sample", "bias"),
        ("filter_probs", "history"),
        ("sample", "banned"),
        ("sample", "stop_tokens"),
        ("filter_probs", "n"),
        ("filter_logits", "replace"),
        ("filter_logits", "logprobs"),
    ],
)
def test_keyword_of_another_function(function, keyword, backend):
    assert_refused(backend, TypeError, keyword, function=function, **{keyword: 1})


@pytest.mark.parametrize(
    ("error", "rows"),
    [
        (ValueError, np.ones((2, 0), np.float32)),
        (ValueError, np.ones((), np.float32)),
        (TypeError, np.ones(4, np.complex64)),
    ],
    ids=["no-columns", "scalar", "complex"],
)
def test_refused_input(error, rows, backend):
    assert_refused(backend, error, "logits", rows=rows)


@pytest.mark.parametrize("rows", [None, "text", {0: 1.0}, np.array(["a", "b"])], ids=repr)
def test_input_that_is_no_numbers(rows, host):
    assert_refused(host, TypeError, "logits", rows=rows)


@pytest.mark.parametrize("shape", [(2**31, 1), (1, 2**31 + 1)], ids=["rows", "columns"])
def test_input_past_the_limits(shape):
    with pytest.raises(ValueError, match="probs"):
        tokendraw.sample(np.broadcast_to(np.float32(1), shape))


@pytest.mark.parametrize(
    ("error", "function", "out"),
    [
        (TypeError, "sample", np.zeros(2, np.float32)),
        (TypeError, "sample", np.zeros(2, np.int16)),
        (TypeError, "sample", [0, 0]),
        (ValueError, "sample", np.zeros(3, np.int64)),
        (ValueError, "sample", np.zeros(1, np.int64)),
        (TypeError, "filter_probs", np.zeros((2, 4), np.int32)),
        (ValueError, "filter_probs", np.zeros((2, 3), np.float32)),
    ],
)
def test_refused_out(error, function, out, native):
    assert_refused(native, error, "out", function=function, out=out)


def read_only():
    array = np.zeros(2, np.int64)
    array.flags.writeable = False
    return array


def test_read_only_step_cannot_advance(host):
    assert_refused(host, EITHER, "step", step=read_only(), advance=True)


def test_read_only_out(cpu):
    assert_refused(cpu, EITHER, "out", out=read_only())


def test_what_is_written_must_be_on_the_device(cuda):
    host_array = np.zeros(2, np.int64)
    assert_refused(cuda, EITHER, "out", out=host_array, on_host=["out"])
    assert_refused(cuda, EITHER, "step", step=host_array, advance=True, on_host=["step"])


@pytest.mark.parametrize(
    ("settings", "way_out"),
    [({"seed": np.random.RandomState(0)}, "Generator"), ({"dry_breakers": {1, 2}}, "a list")],
)
def test_an_object_of_another_kind_is_told_what_to_be(settings, way_out):
    with pytest.raises(TypeError, match=way_out):
        tokendraw.sample_logits([0.0, 1.0], **settings)
