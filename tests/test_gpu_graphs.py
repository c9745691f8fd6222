"""Calls captured in a CUDA graph, in the strict capture mode that torch uses."""

import contextlib
import gc
import json

import numpy as np
import pytest

import tokendraw
from backends import REFERENCE
from compare import assert_close, assert_equal, assert_same_draw
from gradients import assert_gradient, score_gradient
from processes import run_python
from rows import make_rows, pack_bits

pytestmark = pytest.mark.gpu

LOGITS = make_rows((3, 20_011))
FILTERS = {"top_k": 50, "top_p": 0.9}


@contextlib.contextmanager
def captured(torch):
    """Collecting another test's graph or array would free memory, which ends a capture."""
    graph = torch.cuda.CUDAGraph()
    gc.disable()
    try:
        with torch.cuda.graph(graph):
            yield graph
    finally:
        gc.enable()


def on_gpu(torch, *arrays):
    return [torch.tensor(array, device="cuda") for array in arrays]


def test_replay_reads_the_step_anew(torch, cuda):
    weights = np.ones(4096, np.float32)
    probs, step = on_gpu(torch, weights, 0)
    with captured(torch) as graph:
        token = tokendraw.sample(probs, seed=1, step=step)
    for i in range(8):
        step.fill_(i)
        graph.replay()
        plain = tokendraw.sample(probs, seed=1, step=i)
        assert token.item() == plain.item() == REFERENCE.sample(weights, seed=1, step=i)


def test_replay_reads_the_seed_and_the_input_anew(torch, cuda):
    logits, seed, out = on_gpu(torch, LOGITS, 0, np.zeros(3, np.int32))
    with captured(torch) as graph:
        tokendraw.sample_logits(logits, seed=seed, out=out, **FILTERS)
    for i in range(3):
        rows = np.roll(LOGITS, i, axis=1)
        logits.copy_(torch.tensor(rows))
        seed.fill_(i)
        graph.replay()
        assert out.tolist() == REFERENCE.sample_logits(rows, seed=i, **FILTERS).tolist()


@pytest.mark.parametrize("filters", [FILTERS, {"top_p": 0.9}], ids=["k-and-p", "p-alone"])
def test_whole_step(filters, torch, cuda):
    """The graph appends each token to the history that its next replay reads."""
    settings = {"repetition_penalty": 1.5, "frequency_penalty": 0.4, "presence_penalty": 0.3}
    settings |= {"temperature": 0.8, "logprobs": 5, **filters}
    operands = {
        "history": np.full((3, 16), np.argmax(LOGITS[0])),
        "step": np.array([0, 2, 5]),
        "seed": np.array([7, 8, 9]),
        "bitmask": pack_bits(np.random.default_rng(0).random(LOGITS.shape) < 0.8),
    }
    logits, *tensors = on_gpu(torch, LOGITS, *operands.values())
    placed = dict(zip(operands, tensors, strict=True))
    (length,) = on_gpu(torch, operands["step"])

    def append(tokens):
        placed["history"].scatter_(1, length[:, None], tokens[:, None])
        length.copy_(placed["step"])

    append(placed["history"][:, 0].clone())  # changes nothing, but loads torch's kernel
    with captured(torch) as graph:
        result = tokendraw.sample_logits(
            logits, history_length=length, advance=True, **placed, **settings
        )
        append(result.tokens)

    for _ in range(6):
        graph.replay()
        used = operands["step"].copy()
        expected = REFERENCE.sample_logits(
            LOGITS, history_length=used, advance=True, **operands, **settings
        )
        operands["history"][range(3), used] = expected.tokens
        assert_same_draw(cuda.get(result), expected)
    assert placed["step"].tolist() == [6, 8, 11]


def test_graph_keeps_its_memory_whatever_runs_later(torch, cuda):
    settings = {"top_k": 5000, "top_p": 0.9, "seed": 1, "logprobs": 2100}
    logits, step = on_gpu(torch, LOGITS, 4)
    with captured(torch) as graph:
        result = tokendraw.sample_logits(logits, step=step, **settings)
    history = torch.arange(9000, device="cuda")
    larger = logits.repeat(40, 8)
    tokendraw.sample_logits(larger, step=0, history=history, presence_penalty=1, **settings)
    del larger
    torch.cuda.empty_cache()
    bystanders = [torch.full((size,), 7, device="cuda") for size in (3, 6300, 2**20)]
    for _ in range(2):
        graph.replay()
    assert_same_draw(cuda.get(result), REFERENCE.sample_logits(LOGITS, step=4, **settings))
    assert all((each == 7).all() for each in bystanders)


def test_calls_without_noise_need_no_step(torch, cuda):
    (logits,) = on_gpu(torch, LOGITS)
    with captured(torch) as graph:
        greedy = tokendraw.sample_logits(logits, temperature=0)
        filtered = tokendraw.filter_logits(logits, **FILTERS)
    graph.replay()
    assert_equal(cuda.get(greedy), np.argmax(LOGITS, axis=1))
    assert_close(cuda.get(filtered), REFERENCE.filter_logits(LOGITS, **FILTERS))


def test_row_that_is_bad_in_one_replay_only(torch, cuda):
    logits, step = on_gpu(torch, LOGITS, np.zeros(3, np.int32))
    with captured(torch) as graph:
        tokens = tokendraw.sample_logits(logits, seed=1, step=step, advance=True, check=False)
    logits[1, 5] = np.nan
    graph.replay()
    assert (tokens[1].item(), step.tolist()) == (-1, [1, 0, 1])
    logits.copy_(torch.tensor(LOGITS))
    graph.replay()
    assert tokens.tolist() == REFERENCE.sample_logits(LOGITS, seed=1, step=[1, 0, 1]).tolist()


@pytest.mark.parametrize(
    ("named", "settings"),
    [
        ("seed|step", {"step": 0}),
        ("seed|step", {"seed": None, "step": None}),
        ("check", {"check": True}),
        ("top_k", {"top_k": [1, 2, 3]}),
        ("history", {"history": np.arange(5), "presence_penalty": 1}),
        ("bias", {"bias": {1: 2.0}}),
    ],
    ids=["frozen", "frozen-entropy", "check", "host-list", "host-array", "host-dict"],
)
def test_refusal_leaves_the_capture_usable(named, settings, torch):
    logits, step = on_gpu(torch, LOGITS, 3)
    noise = {"seed": 1, "step": step}
    with captured(torch) as graph:
        with pytest.raises((ValueError, RuntimeError), match=named):
            tokendraw.sample_logits(logits, **noise | settings)
        tokens = tokendraw.sample_logits(logits, **noise)
    graph.replay()
    assert tokens.tolist() == REFERENCE.sample_logits(LOGITS, seed=1, step=3).tolist()


def test_capture_with_cupy(cuda):
    cupy = pytest.importorskip("cupy")
    logits, step, out = map(cuda.put, (LOGITS, np.zeros(3, np.int32), np.zeros(3, np.int64)))
    cupy.cuda.runtime.deviceSynchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        try:
            tokendraw.sample_logits(logits, seed=1, step=step, advance=True, out=out, **FILTERS)
        finally:
            graph = stream.end_capture()
        for i in range(3):
            graph.launch(stream)
            assert_equal(cuda.get(out), REFERENCE.sample_logits(LOGITS, seed=1, step=i, **FILTERS))


def test_first_launch_of_a_process_may_be_captured(torch):
    script = """
        import torch, tokendraw
        from rows import make_rows

        logits = torch.tensor(make_rows((3, 20_011)), device="cuda")
        settings = {"top_k": 50, "top_p": 0.9, "seed": 1, "step": torch.tensor(3, device="cuda")}
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            plain = tokendraw.sample_logits(logits, **settings)
            full = tokendraw.sample_logits(logits, **settings, logprobs=2)
        graph.replay()
        print([plain.tolist(), full.tokens.tolist()])
    """
    expected = REFERENCE.sample_logits(LOGITS, seed=1, step=3, **FILTERS).tolist()
    assert json.loads(run_python(script).stdout) == [expected] * 2


@pytest.mark.parametrize("filters", [{}, {"top_p": 0.9}], ids=["plain", "p"])
def test_a_score_and_its_gradient_need_no_seed(filters, torch, cuda):
    upstream = {"logprob_grad": np.float32([1, -2, 3]), "entropy_grad": np.float32([0.5, 0, 1])}
    pulls = dict(zip(upstream, on_gpu(torch, *upstream.values()), strict=True))
    logits, tokens, gradient = on_gpu(torch, LOGITS, np.zeros(3, int), LOGITS)
    settings = {"temperature": 0.8, "check": False, **filters}
    memo = torch.empty(3, 8, device="cuda")
    with captured(torch) as graph:
        score = tokendraw._native._score(logits, tokens, memo=memo, **settings)
        tokendraw._native._score_gradient(
            logits, tokens, gradient=gradient, memo=memo, **pulls, **settings
        )
    for i in range(3):
        rows = np.roll(LOGITS, i + 1, axis=1)
        given = np.where(np.arange(3) == i, -100, rows.argmax(axis=1))
        logits.copy_(torch.tensor(rows))
        tokens.copy_(torch.tensor(given))
        graph.replay()
        want = REFERENCE.score(rows, given, **settings)
        assert_close(score.logprob.cpu().numpy(), want.logprob, "logprob")
        assert_close(score.entropy.cpu().numpy(), want.entropy, "entropy")
        assert_gradient(gradient.cpu().numpy(), score_gradient(rows, given, **upstream, **settings))
