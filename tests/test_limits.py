"""Input past a limit is refused at once, and running out of memory is only an exception."""

import sys
import tracemalloc
import types

import numpy as np
import pytest

import tokendraw
from backends import carrier
from compare import assert_equal
from processes import run_python

ROW = np.ones(4, np.float32)
TOO_MANY = 2**24 + 1


def vast(*shape, dtype=np.float32):
    return np.broadcast_to(np.ones((), dtype), shape)


def overlapping(*shape, dtype):
    """It takes little memory, but a copy of it would take all of its size."""
    memory = np.ones(sum(shape), dtype)
    return np.lib.stride_tricks.as_strided(memory, shape, memory.strides * len(shape))


WIDE = overlapping(2**12, 2**12, dtype=np.int8)  # which has to be converted
SEQUENCES = {
    "draft_tokens": vast(2**11, 1, dtype=int),
    "target_logits": WIDE.reshape(-1, 2, 2**12),
    "draft_probs": WIDE[::2, None],
}
PAST_A_LIMIT = [
    ("logits", {"logits": vast(2**31, 1)}),
    ("logits", {"logits": vast(2**16, 2**15, 8)}),
    ("logits", {"logits": vast(2**31 + 1)}),
    ("logits", {"logits": range(2**31 + 1)}),
    *(("logits", {"logits": overlapping(2**16, 2**16, 2**9, dtype=t)}) for t in ("i1", ">f4", "g")),
    ("logprobs", {"logits": WIDE, "logprobs": TOO_MANY}),
    ("n", {"logits": WIDE, "n": TOO_MANY}),
    ("vocab_offset", {"logits": WIDE, "vocab_offset": 2**31 - 1}),
    ("history", {"logits": WIDE, "history": vast(TOO_MANY, dtype=int)}),
    ("history", {"logits": ROW, "history": range(2**70)}),
    ("history", {"logits": ROW[None], "history": [vast(TOO_MANY, dtype=np.uint32)]}),
    ("history", {"logits": ROW[None], "history": [vast(TOO_MANY, dtype=np.int32)]}),
    ("dry_breakers", {"logits": WIDE, "dry_breakers": vast(TOO_MANY, dtype=int)}),
    ("bias", {"logits": WIDE, "bias": (vast(2**31, dtype=int), vast(2**31))}),
]


def assert_refused_at_once(name, function, arguments):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=f"^{name} "):
            function(**arguments)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("torch_noise", [False, True])
@pytest.mark.parametrize(("name", "arguments"), PAST_A_LIMIT, ids=[x[0] for x in PAST_A_LIMIT])
def test_past_a_limit(name, arguments, torch_noise):
    rng = tokendraw.TorchRNG(0)
    seed = rng if torch_noise else 0
    assert_refused_at_once(name, tokendraw.sample_logits, arguments | {"seed": seed})
    assert rng.offset == 0


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("target_logits", {"target_logits": vast(TOO_MANY + 1, 8)}),
        ("target_logits", {"target_logits": vast(2**30, 2, 8)}),
        ("draft_tokens", {"draft_tokens": range(2**40)}),
        ("history", {"history": vast(TOO_MANY, dtype=int)}),
        ("step", {"step": 2**32}),
    ],
)
def test_verify_past_a_limit(name, arguments):
    assert_refused_at_once(name, tokendraw.verify, SEQUENCES | arguments)


def test_largest_sizes_are_served(native):
    history = np.broadcast_to(np.int8(1), 2**24)
    token = native.sample_logits([0, 1], history=history, presence_penalty=2, temperature=0)
    assert_equal(token, np.int64(0))
    assert_equal(native.sample([0, 1], vocab_offset=2**31 - 2), np.int64(2**31 - 1))


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_out_of_host_memory():
    """Each call runs out in another place. With so little room, threads cannot start either."""
    script = """
        import resource
        import numpy as np, tokendraw

        def vast(*shape, dtype=np.float32):
            return np.broadcast_to(np.ones((), dtype), shape)

        windows = np.lib.stride_tricks.sliding_window_view(np.ones(2**17, np.int8), 2**16)
        rng, steps = tokendraw.TorchRNG(0), np.zeros((), int)
        calls = [
            lambda: tokendraw.sample(vast(2**31), step=steps, advance=True),  # the workspace
            lambda: tokendraw.verify([0], vast(2, 2**31), step=steps, advance=True),
            lambda: tokendraw.filter_probs(vast(2**30)),  # a result
            lambda: tokendraw.sample(vast(64, 9), logprobs=2**24, seed=rng),  # a later one
            lambda: tokendraw.sample(vast(2**30), seed=rng),  # torch's noise
            lambda: tokendraw.sample(windows),  # a conversion
            lambda: tokendraw.sample_logits(vast(64, 9), history=[vast(2**24, dtype=int)] * 64),
        ]
        rows = np.eye(64, 30_000, dtype=np.float32)
        with open("/proc/self/statm") as file:
            in_use = int(file.read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (in_use + 2**26,) * 2)
        for call in calls:
            try:
                call()
            except MemoryError:
                print(tokendraw.sample(rows).tolist() == list(range(64)), rng.offset, steps)
    """
    assert run_python(script, TOKENDRAW_THREADS="64").stdout.splitlines() == ["True 0 0"] * 7


@pytest.mark.gpu
def test_out_of_device_memory():
    """These need terabytes, so they fail however empty the GPU is."""
    upload, download = carrier().upload, carrier().download
    rows, steps = upload(vast(1024, 2**30)), upload(np.zeros(1024, int))
    bias = upload(vast(2**30, dtype=int)), upload(vast(2**30))
    narrow = upload(vast(2**20, 4))
    unknown = types.SimpleNamespace(__cuda_array_interface__=narrow.__cuda_array_interface__)
    for call in (
        lambda: tokendraw.sample_logits(rows, bias=bias, step=steps, advance=True),  # the workspace
        lambda: tokendraw.sample(narrow, n=2**24),
        lambda: tokendraw.sample(unknown, n=2**24),
    ):
        with pytest.raises((MemoryError, RuntimeError), match=r"(?i)out of memory"):
            call()
        assert download(tokendraw.sample(upload(np.eye(3)), top_k=[1, 2, 3])).tolist() == [0, 1, 2]
    assert not download(steps).any()
