"""Completions on a GPU: graphs, streams, libraries, and what a step may not do."""

import copy
import json
import pickle

import numpy as np
import pytest

from backends import BACKENDS, REFERENCE, carrier
from plain_texts import BATCHES, MIXED, PENALTIES, SMALL, alike
from processes import run_python
from rows import make_rows
from test_gpu_graphs import captured
from test_gpu_libraries import Bare
from test_gpu_streams import keep_busy
from tokendraw import Completions

pytestmark = pytest.mark.gpu

GPU = next((each for each in BACKENDS if each.name == "cuda"), None)
BATCH = alike(SMALL, top_k=10, **PENALTIES)
PROMPTS = [[4, 5, 6], [], [7]]
LOGITS = make_rows((3, 5000), "broad")


class Library:
    def __init__(self, put, kind, fetch=None):
        self.put, self.kind, self.fetch = put, kind, fetch or carrier().download

    def get(self, result):
        if isinstance(result, tuple):
            return tuple(map(self.get, result))
        assert isinstance(result, self.kind)
        values = self.fetch(result)
        return values.astype(np.int64) if values.dtype == np.int32 else values


@pytest.fixture
def tensors(torch):
    return Library(
        lambda x: torch.tensor(x, device="cuda"), torch.Tensor, lambda x: x.cpu().numpy()
    )


def on_host(prompts=PROMPTS, limit=4, logits=LOGITS, **settings):
    texts = Completions(prompts, limit, **settings)
    while not texts.done():
        texts.draw(logits)
    return texts.tolist()


@pytest.mark.sanitize
@pytest.mark.parametrize("name", ["mixed", "narrow-plain", "wide-p"])
def test_routes_on_the_gpu(name, cuda):
    batch = BATCHES[name]
    with carrier().unpooled():
        texts = batch.start(logprobs=0)
        batch.draw(texts, cuda)
        batch.speculate(texts, cuda, length=1)
        texts.stop(cuda.put(np.zeros(len(batch.requests), bool)))
        batch.finish(texts, cuda)


# ---- Libraries ----


def assert_works(library):
    arguments = BATCH.arguments() | {"max_tokens": library.put(np.full(4, 6, np.int32))}
    arguments["seed"] = library.put(np.array(arguments["seed"], np.int32))
    width = max(map(len, BATCH.prompts))
    ids = np.array([[-1] * (width - len(prompt)) + prompt for prompt in BATCH.prompts], np.int32)
    mask = library.put(ids >= 0)
    texts = Completions(
        library.put(abs(ids)), attention_mask=mask, pad_token=3, logprobs=0, **arguments
    )
    BATCH.draw(texts, library)
    texts.stop(library.put(np.zeros(4, bool)))
    BATCH.speculate(texts, library)
    twin = pickle.loads(pickle.dumps(texts))
    BATCH.finish(texts, library)
    BATCH.finish(twin, REFERENCE)


def test_torch(torch, tensors):
    assert_works(tensors)
    with torch.inference_mode():
        assert_works(tensors)


def test_cupy():
    assert_works(Library(carrier().upload, pytest.importorskip("cupy").ndarray))


def test_numba():
    numba_cuda = pytest.importorskip("numba.cuda")
    kind = type(numba_cuda.to_device(LOGITS))
    assert_works(Library(lambda x: numba_cuda.to_device(np.ascontiguousarray(x)), kind))


def test_jax(jax):
    assert_works(Library(jax.device_put, jax.Array, np.asarray))


def test_arrays_of_no_known_library():
    assert_works(Library(lambda x: Bare(np.ascontiguousarray(x)), object))


def test_the_callers_device_arrays_stay_live(tensors):
    bias, stops = tensors.put(np.zeros((3, 5000), np.float32)), tensors.put([[-1], [-1], [-1]])
    texts, logits = Completions(PROMPTS, 4, bias=bias, stop_tokens=stops), tensors.put(LOGITS)
    for token in 7, 8:
        bias[:, token] = 100.0 * token
        stops[1] = 8
        assert texts.draw(logits).tolist() == [token] * 3
    assert texts.reasons() == [None, "stop", None]


def test_logits_of_another_device_or_library_are_refused(torch, tensors):
    host, device = torch.tensor(LOGITS), tensors.put(LOGITS)
    for first, other in (host, device), (device, host), (device, LOGITS), (LOGITS, device):
        texts = Completions(PROMPTS, 4, seed=1)
        texts.draw(first)
        with pytest.raises(ValueError, match="as their first logits were"):
            texts.draw(other)
        moved = copy.copy(texts)
        for _ in range(3):
            moved.draw(other)
        assert moved.tolist() == on_host(seed=1)
    with pytest.raises(TypeError, match="logits is of cupy, but these completions are in torch"):
        moved.draw(carrier().upload(LOGITS))


def test_a_first_call_that_raises_binds_no_device(tensors):
    texts = Completions(PROMPTS, 1, seed=1)
    with pytest.raises(ValueError, match="top_k"):
        texts.draw(tensors.put(LOGITS), top_k=[1, 2])
    assert texts.draw(LOGITS)[:, None].tolist() == on_host(limit=1, seed=1)


def test_a_pickle_opens_without_a_gpu(torch, tensors, tmp_path):
    temperature = torch.full((3, 2), 0.75, dtype=torch.bfloat16, device="cuda")[:, 0]
    texts = Completions(
        PROMPTS,
        4,
        seed=tensors.put([-1, 2, 3]),
        temperature=temperature,
        stream=torch.cuda.Stream(),
    )
    logits = tensors.put(LOGITS)
    torch.cuda.synchronize()
    texts.draw(logits)
    (path := tmp_path / "texts").write_bytes(pickle.dumps((texts, LOGITS)))
    script = f"""
        import pickle, sys
        texts, logits = pickle.load(open({str(path)!r}, "rb"))
        while not texts.done():
            texts.draw(logits)
        assert "torch" not in sys.modules
        print(texts.tolist())
    """
    printed = run_python(script, CUDA_VISIBLE_DEVICES="").stdout
    assert json.loads(printed) == on_host(seed=[-1, 2, 3], temperature=0.75)


def test_through_the_cpu_back_end():
    script = """
        from backends import BACKENDS
        from plain_texts import MIXED

        gpu = next(each for each in BACKENDS if each.name == "cuda")
        texts = MIXED.start(logprobs=0)
        MIXED.speculate(texts, gpu)
        MIXED.finish(texts, gpu)
        texts.stop([True] * len(MIXED.requests))
        print(set(texts.reasons()))
    """
    assert run_python(script, TOKENDRAW_BACKEND="cpu").stdout.strip() == "{'stop'}"


# ---- Graphs ----


@pytest.mark.parametrize("name", ["mixed", "wide-k-p", "wide-p"])
def test_replays_give_the_same_texts(name, torch, tensors, cuda):
    """A capture refuses any operand on the host, so a later draw copies nothing from there."""
    batch = BATCHES[name]
    texts = batch.start(logprobs=0)
    logits = tensors.put(batch.logits(texts))
    texts.propose(logits)
    with captured(torch) as graph:
        tokens = texts.draw(logits)
    assert texts.tolist() == [[]] * len(logits)

    def replay(texts, _):
        logits.copy_(torch.tensor(batch.logits(texts)))
        graph.replay()

    batch.finish(texts, tensors, replay)
    graph.replay()
    assert tokens.tolist() == [3] * len(logits)


def test_a_round_of_speculation_in_a_graph(torch, tensors):
    texts, logits = Completions(PROMPTS, 8, seed=1, **PENALTIES), tensors.put(LOGITS)
    target, halt = torch.stack([logits] * 3, 1), tensors.put([False] * 3)

    def speculate():
        first = texts.propose(logits)[:, None]
        drafts = torch.cat([first, texts.propose(logits, first)[:, None]], 1)
        texts.stop(halt)
        return texts.verify(drafts, target).count

    speculate()
    with captured(torch) as graph:
        count = speculate()
    graph.replay()
    halt[1] = True
    graph.replay()
    expected = on_host(limit=8, seed=1, **PENALTIES)
    assert (count.tolist(), texts.tolist()) == (
        [2, 0, 2],
        [expected[0], expected[1][:6], expected[2]],
    )


def test_captured_draws_do_not_count_towards_done(torch, tensors):
    texts, logits = Completions(PROMPTS, 3, seed=1), tensors.put(LOGITS)
    texts.draw(logits)
    with captured(torch) as graph:
        texts.draw(logits)
        texts.draw(logits)
    assert [texts.done(), texts.done()] == [False, False]
    graph.replay()
    assert [texts.done(), texts.done()] == [False, True]
    assert texts.tolist() == on_host(limit=3, seed=1)


def test_a_graph_does_not_repeat_the_first_tokens_bans(torch, tensors):
    config = {"max_new_tokens": 3, "begin_suppress_tokens": [0]}
    texts, logits = Completions.from_generation_config([[0]], config), tensors.put([[2.0, 1.0]])
    texts.draw(logits)
    with captured(torch) as graph:
        texts.draw(logits)
    graph.replay()
    graph.replay()
    assert texts.tolist() == [[1, 0, 0]]


def test_what_waits_is_refused_and_leaves_the_capture_usable(torch, tensors):
    texts, logits = Completions(PROMPTS, 2, seed=[1, 2, 3]), tensors.put(LOGITS)
    fresh = Completions(PROMPTS, 2)
    texts.draw(logits)
    calls = texts.done, texts.tolist, texts.reasons, lambda: copy.copy(texts)
    with captured(torch) as graph:
        for call in (*calls, lambda: fresh.draw(logits), lambda: Completions(logits, 1)):
            with pytest.raises(ValueError, match="graph capture forbids"):
                call()
        texts.draw(logits)
    texts.seed = [4, 5, 6]  # the graph keeps the old ones
    bystanders = [torch.full((3,), 9, device="cuda") for _ in range(50)]
    graph.replay()
    assert texts.tolist() == on_host(limit=2, seed=[1, 2, 3])
    assert fresh.tokens is None and all(each.tolist() == [9] * 3 for each in bystanders)


def test_capture_with_cupy():
    cupy = pytest.importorskip("cupy")
    texts, logits = Completions(PROMPTS, 4, seed=1, **PENALTIES), GPU.put(LOGITS)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        texts.draw(logits)  # which also leaves the pool a block for the next result
        stream.begin_capture()
        try:
            tokens = texts.draw(logits)
        finally:
            graph = stream.end_capture()
        while not texts.done():
            graph.launch(stream)
        assert texts.tolist() == on_host(seed=1, **PENALTIES)
        assert tokens.tolist() == [0] * 3


# ---- Streams ----


@pytest.mark.parametrize("way", ["current", "held", "each-call"])
def test_readers_follow_the_stream_of_the_draws(way, torch, tensors):
    """The stream is busy, so a read on any other would find the rows unfinished."""
    stream, logits = torch.cuda.Stream(), tensors.put(LOGITS)
    texts = Completions(PROMPTS, 9, seed=1, stream=stream if way == "held" else None)
    more = {"stream": stream.cuda_stream} if way == "each-call" else {}
    halt = tensors.put([True] * 3)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream if way == "current" else torch.cuda.current_stream()):
        for _ in range(2):
            texts.draw(logits, **more)
            keep_busy(torch, stream)
        texts.draw(logits, **more)
        texts.stop(halt)
    assert [texts.done(), texts.done()] == [False, True]
    assert texts.tolist() == on_host(limit=3, seed=1)


def test_a_stream_of_cupy_may_be_gone_before_the_texts_are_read():
    texts = Completions(PROMPTS, 4, seed=1)
    for _ in range(2):
        with pytest.importorskip("cupy").cuda.Stream():
            texts.draw(GPU.put(LOGITS))
            texts.draw(GPU.put(LOGITS))
        assert texts.reasons()[0] in (None, "length")
    assert texts.tolist() == on_host(seed=1)


def test_a_step_neither_waits_nor_allocates_more_than_its_result(torch, tensors):
    texts = MIXED.start(logprobs=0)
    logits = tensors.put(np.nan_to_num(MIXED.logits(texts)))
    for _ in range(3):  # kernels are loaded, and done() has its memory
        texts.draw(logits)
        texts.done()
    torch.cuda.synchronize()
    before = torch.cuda.memory_stats()["allocation.all.allocated"]
    keep_busy(torch, torch.cuda.current_stream(), 1_000_000_000)
    (behind := torch.cuda.Event()).record()
    for _ in range(3):
        texts.draw(logits)
    assert not texts.done()
    assert not behind.query()
    assert torch.cuda.memory_stats()["allocation.all.allocated"] - before == 3
    torch.cuda.synchronize()
