"""What lies between Python and the kernels: signatures, axes, conversions and memory."""

import contextlib
import doctest
import gc
import inspect
import sys
import tracemalloc
import types

import numpy as np
import pytest

import tokendraw
from backends import REFERENCE
from compare import assert_equal, assert_same_draw
from tokendraw import reference

FUNCTIONS = ["sample", "sample_logits", "filter_probs", "filter_logits"]
ROWS = np.random.default_rng(0).random((4, 70), np.float32)
NOISE = {"seed": 3, "step": 0}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_signature_is_the_references_and_every_default_works(name):
    function = getattr(tokendraw, name)
    own = dict(inspect.signature(function).parameters)
    defaults = {key: each.default for key, each in own.items() if each.default is not each.empty}
    function(ROWS, **defaults)
    del own["out"], own["stream"]
    theirs = inspect.signature(getattr(reference, name)).parameters
    assert {key: (each.kind, each.default) for key, each in own.items()} == {
        key: (each.kind, each.default) for key, each in theirs.items()
    }


@pytest.mark.parametrize("name", [*FUNCTIONS, "Sampler"])
def test_docstring_examples(name):
    runner = doctest.DocTestRunner()
    for test in doctest.DocTestFinder().find(
        getattr(tokendraw, name), name, False, vars(tokendraw)
    ):
        runner.run(test)
    assert runner.tries > 0
    assert runner.failures == 0


def test_keyword_built_at_run_time():
    assert tokendraw.sample(**{"".join("probs"): [1, 3], "_".join(["top", "k"]): 1}) == 1


@pytest.mark.parametrize(
    ("arguments", "keywords"),
    [((), {}), ((ROWS, None), {"top_k": 1}), ((ROWS, 1, 1, 1, 1), {}), ((ROWS,), {"check": "no"})],
    ids=["no-input", "twice", "too-many", "no-bool"],
)
def test_malformed_call(arguments, keywords):
    with pytest.raises(TypeError):
        tokendraw.sample(*arguments, **keywords)


# Leading axes that cannot be merged, so that a call runs in several parts

TANGLED = (
    np.random.default_rng(1).random((2, 3, 2, 3, 2, 70), np.float32).transpose(4, 3, 2, 1, 0, 5)
)
BATCH = TANGLED.shape[:-1]


@pytest.mark.parametrize("shape", [(), (2, 1, 2, 1, 1), (1, 3, 1, 1, 2), BATCH], ids=str)
def test_parts_keep_their_lanes(shape, native):
    settings = {"seed": np.full(shape, 5), "step": 0, "n": 2, "logprobs": 2}
    assert_same_draw(native.sample(TANGLED, **settings), REFERENCE.sample(TANGLED, **settings))


def test_bad_row_in_a_later_part_is_named(native):
    probs = TANGLED.copy("K")
    probs[1, 2, 0, 1, 1, 9] = -4.25
    with pytest.raises(ValueError, match=r"probs\[1, 2, 0, 1, 1, 9\] is -4.25"):
        native.sample(probs, check=True)


def test_bad_row_in_a_later_part_holds_every_step_back():
    probs, step = TANGLED.copy("K"), np.zeros(BATCH, np.int32)
    probs[1, 2, 0, 1, 1] = 0
    with pytest.raises(ValueError, match="no candidate"):
        tokendraw.sample(probs, step=step, advance=True)
    assert not step.any()
    tokens = tokendraw.sample(probs, step=step, advance=True, check=False)
    assert np.array_equal(step, tokens >= 0)


def test_host_operands_with_gaps_and_broadcast_axes(native):
    table = np.random.default_rng(2).integers(1, 60, (4, 5000))
    settings = {
        "top_k": table[::-1, 7],
        "history": table[:, 100:4000:300],
        "bias": np.broadcast_to(table[:, 9:10], (4, 70)),
        "mask": (table > 9)[0, :140:2],
        "presence_penalty": 1,
    }
    tokens = native.sample_logits(ROWS, on_host=settings, **settings, **NOISE)
    assert_equal(tokens, REFERENCE.sample_logits(ROWS, **settings, **NOISE))


# Arrays that the call writes


def test_overlapping_writes_are_refused():
    probs, steps = ROWS.copy(), np.zeros(5, np.int64)
    repeated = np.ndarray((4, 2), np.int64, steps, strides=(8, 8))
    for function, settings in [
        (tokendraw.filter_probs, {"out": probs}),
        (tokendraw.sample, {"out": probs.view(np.int32)[:, 3]}),
        (tokendraw.sample, {"out": repeated, "n": 2}),
        (tokendraw.sample, {"out": steps[:4], "step": steps[:4], "advance": True}),
        (tokendraw.sample, {"lane": steps[1:], "step": steps[:4], "advance": True}),
    ]:
        with pytest.raises(ValueError, match="overlaps"):
            function(probs, **settings)
    assert np.array_equal(probs, ROWS)
    assert not steps.any()


@pytest.mark.parametrize("whole", [False, True], ids=["slice", "history_length"])
def test_tokens_go_straight_into_the_history(whole):
    history, lengths = np.zeros((4, 6), np.int64), np.zeros(4, np.int64)
    settings = {"temperature": 0, "presence_penalty": 9, "step": lengths, "advance": True}
    for i in range(6):
        seen = (
            {"history": history, "history_length": lengths}
            if whole
            else {"history": history[:, :i]}
        )
        tokendraw.sample_logits(ROWS, out=history[:, i], **seen, **settings)
    assert np.array_equal(history, np.argsort(-ROWS)[:, :6])


def test_out_that_would_need_converting_is_refused():
    with pytest.raises(ValueError, match="out cannot be written"):
        tokendraw.sample(ROWS, out=np.zeros(4, np.dtype(np.int64).newbyteorder()))


# Conversions


def test_integers_of_any_size():
    given = {
        "top_k": [10**400, 1, -(10**30), 2],
        "seed": [2**64 + 1, -1, 2**63, 0],
        "min_keep": 10**400,
    }
    plain = {"seed": np.array([1, 2**64 - 1, 2**63, 0], np.uint64)}
    assert_equal(tokendraw.sample(ROWS, **given), tokendraw.sample(ROWS, **plain))
    edited = tokendraw.filter_logits(
        [1, 1], history=[2**70, 1], presence_penalty=1, bias={2**70: 5}
    )
    assert edited.tolist() == [1, 0]


def test_long_double_is_rounded_once():
    above_half = np.longdouble(1) + np.longdouble(2) ** -24 + np.longdouble(2) ** -60
    assert tokendraw.filter_logits(np.array([above_half])) == above_half.astype(np.float32)


def test_ragged_operands_for_two_leading_axes():
    history = [[[0], np.array([0, 1], np.uint8)], [(), range(3)]]
    bias = [[types.MappingProxyType({2: 4})], [{}]]
    edited = tokendraw.filter_logits(
        np.zeros((2, 2, 3)), history=history, presence_penalty=1, bias=bias
    )
    assert edited.tolist() == [[[-1, 0, 4], [-1, -1, 4]], [[0, 0, 0], [-1, -1, -1]]]


def test_history_of_earlier_results():
    logits, ids = pytest.importorskip("torch").tensor(ROWS[0]), []
    for _ in range(3):
        ids.append(tokendraw.sample_logits(logits, temperature=0, history=ids, presence_penalty=9))
    assert ids == np.argsort(-ROWS[0])[:3].tolist()


class OnlyDLPack:
    def __init__(self, array, versioned):
        self.array, self.versioned = array, versioned

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **options):
        if options and not self.versioned:
            raise TypeError("unexpected keyword")
        return self.array.__dlpack__(**options)


@pytest.mark.parametrize("versioned", [False, True])
def test_dlpack_capsule_is_read_and_released(versioned):
    rows, out = ROWS[:, ::2], np.zeros(4, np.int32)
    before = sys.getrefcount(rows)
    tokendraw.sample(OnlyDLPack(rows, versioned), out=OnlyDLPack(out, versioned), **NOISE)
    assert out.tolist() == REFERENCE.sample(rows, **NOISE).tolist()
    assert sys.getrefcount(rows) == before


@pytest.mark.parametrize("answer", [None, (), 1, {}], ids=repr)
@pytest.mark.parametrize("method", ["__dlpack__", "__dlpack_device__"])
def test_malformed_dlpack(method, answer):
    rows = types.SimpleNamespace(__dlpack__=ROWS.__dlpack__, __dlpack_device__=lambda: (1, 0))
    setattr(rows, method, lambda **options: answer)
    with pytest.raises(TypeError, match="probs"):
        tokendraw.sample(rows)


def test_torch_without_the_exchange_table():
    torch = pytest.importorskip("torch")

    class Older(torch.Tensor):
        __dlpack_c_exchange_api__ = None

    tokens = tokendraw.sample(torch.tensor(ROWS).as_subclass(Older).requires_grad_(), **NOISE)
    assert isinstance(tokens, torch.Tensor)
    assert_equal(tokens.numpy(), REFERENCE.sample(ROWS, **NOISE))


def test_tensors_that_hold_no_plain_values():
    torch = pytest.importorskip("torch")
    ones = torch.ones(4)
    for tensor in (ones.to("meta"), ones.to_sparse(), ones.to(torch.complex64)):
        with pytest.raises((TypeError, ValueError), match="probs"):
            tokendraw.sample(tensor)


@pytest.mark.parametrize(
    "fault",
    [
        {"shape": (-1,)},
        {"shape": None},
        {"shape": range(2**40)},
        {"shape": (1,) * 99},
        {"shape": (2**70,)},
        {"strides": (4, 4)},
        {"typestr": ">f4"},
        {"typestr": "<V2"},
        {"data": (0, False)},
        {"data": 8},
        {"data": (-8, False)},
        {"data": (8, ROWS)},
        {"stream": 0},
    ],
    ids=lambda fault: str(fault)[:24],
)
def test_malformed_cuda_array_interface(fault):
    interface = {"version": 3, "shape": (1,), "typestr": "<f4", "data": (ROWS.ctypes.data, False)}
    with pytest.raises((TypeError, ValueError), match="probs"):
        tokendraw.sample(types.SimpleNamespace(__cuda_array_interface__=interface | fault))


# Memory


@pytest.mark.parametrize("dtype", [np.int8, np.dtype(np.float32).newbyteorder()], ids=str)
def test_limits_come_before_conversion(dtype):
    with pytest.raises(ValueError, match=r"2\*\*31"):
        tokendraw.sample(np.broadcast_to(np.ones((), dtype), (2**31, 2**20)))
    with pytest.raises(ValueError, match=r"2\*\*24"):
        tokendraw.sample_logits(ROWS, history=range(2**40))


def test_result_too_large_for_memory():
    with pytest.raises(MemoryError):
        tokendraw.sample(np.broadcast_to(np.float32(1), (2**30, 1)), n=2**24)
    assert tokendraw.sample([0, 1]) == 1


def test_calls_leak_nothing_whether_or_not_they_fail():
    rows, steps, bad = ROWS.copy(), np.zeros(4, np.int64), -ROWS
    calls = [
        {"logprobs": 2, "history": [[1], [], [2], []], "bias": {1: 2}, "seed": [1, 2, 3, 4]},
        {"step": steps, "advance": True, "top_k": np.int8(3), "bias": (steps[:0], rows[0, :0])},
        {"out": steps, "logprobs": 0, "bias": rows.astype(">f4"), "stream": 0},
        {"top_k": steps, "bias": bad * np.nan},
        {"top_k": steps, "top_p": rows},
        {"out": steps, "top_k": steps},
        {"bias": (steps, "text")},
        {"order": "none"},
        {"n": steps},
    ]

    # Python's cache of attribute names fills slowly, which would look like a leak.
    clear_caches = getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache

    def usage():
        for settings in calls * 200:
            with contextlib.suppress(TypeError, ValueError):
                tokendraw.sample_logits(rows, **settings)
        gc.collect()
        clear_caches()
        return tracemalloc.get_traced_memory()[0], [sys.getrefcount(x) for x in (rows, steps)]

    tracemalloc.start()
    try:
        usage()
        (before, counts_before), (after, counts_after) = usage(), usage()
    finally:
        tracemalloc.stop()
    assert counts_after == counts_before
    assert after - before < 4000
