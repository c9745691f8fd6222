"""tokendraw.torch.score as a part of torch: its arguments, autograd's rules and the compiler."""

import dataclasses
import functools
import warnings

import numpy as np
import pytest

import tokendraw

torch = pytest.importorskip("torch")
ops = pytest.importorskip("tokendraw.torch")

from torch._dynamo.testing import CompileCounterWithBackend  # noqa: E402
from torch.autograd import forward_ad  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

from test_torch_ops import OpRecorder, compiled, in_graphs  # noqa: E402

BATCH, VOCAB = 4, 300
XTC = {"xtc_probability": 0.5, "xtc_threshold": 0.01}
assert_equal = functools.partial(torch.testing.assert_close, rtol=0, atol=0)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    if request.param == "cuda":
        request.getfixturevalue("torch")
    return request.param


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def make_inputs(device, shape=(BATCH, VOCAB)):
    """Logits that require a gradient, and each row's third best token."""
    logits = 2 * torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(device)
    return logits.requires_grad_(), logits.topk(3).indices[..., 2]


def loss_of(score):
    return score.logprob.sum() + 0.5 * score.entropy.sum()


def gradient_of(score, logits):
    return torch.autograd.grad(loss_of(score), logits)[0]


def assert_same(score, expected):
    assert type(score) is tokendraw.Score
    for field in dataclasses.fields(score):
        assert_equal(getattr(score, field.name), getattr(expected, field.name))


def make_cases(device):
    """For each name tokens and settings, and then as tensors those of them that are not."""
    logits, tokens = make_inputs(device)
    best, per_row = logits.topk(3).indices, torch.arange(1, BATCH + 1, device=device)
    lists = best.tolist()
    ragged, padded = [lists[0], [], lists[2][:1], lists[3]], best.clone()
    padded[1], padded[2, 1:] = -1, -1
    edits = {"tokens": tokens, "repetition_penalty": 1.5}
    return {
        "scalars": ({"tokens": tokens, "top_p": 0.9, "temperature": 0.7, "min_p": None}, {}),
        "tensors": ({**edits, "history": best, "top_k": per_row, "keep_given": True}, {}),
        "several": ({"tokens": padded.int(), "ranks": True, "logprobs_of": "raw"}, {}),
        "xtc": ({"tokens": best, "seed": 2**63 + 1, "step": 3, "lane": per_row, **XTC}, {}),
        "lists": (
            {**edits, "tokens": ragged, "history": ragged, "top_k": [9, None, 2, 5], "ranks": True},
            {"tokens": padded, "history": padded, "top_k": per_row.new_tensor([9, 0, 2, 5])},
        ),
        "numpy": (
            {"tokens": tokens.cpu().numpy(), "temperature": np.arange(1, 5) / 2, "check": True},
            {"tokens": tokens, "temperature": per_row / 2},
        ),
        "dict": (
            {"tokens": tokens, "bias": {3: 2.0}, "banned": 7},
            {"bias": (per_row[2:3], per_row[1:2].float()), "banned": per_row[:1] * 7},
        ),
    }


@pytest.mark.parametrize("name", make_cases("cpu"))
def test_every_form_of_argument(name, device):
    logits, _ = make_inputs(device)
    settings, as_tensors = make_cases(device)[name]
    expected = tokendraw.score(logits.detach(), **settings)
    gradient = gradient_of(ops.score(logits, **settings | as_tensors), logits)
    for call in ops.score, compiled(ops.score):
        score = call(logits, **settings)
        assert_same(score, expected)
        assert_equal(gradient_of(score, logits), gradient)


def test_one_row_and_no_rows(device):
    logits, tokens = make_inputs(device)
    expected = gradient_of(ops.score(logits[:1], tokens[:1]), logits)
    assert_equal(gradient_of(ops.score(logits[0], int(tokens[0])), logits), expected)
    assert not gradient_of(ops.score(logits[:0], tokens[:0]), logits).any()
    assert not gradient_of(ops.score(logits, tokens[:, None][:, :0]), logits).any()


@pytest.mark.parametrize("name", ["tensors", "several", "lists"])
def test_opcheck(name, device):
    logits, _ = make_inputs(device)
    with OpRecorder() as recorder:
        ops.score(logits, **make_cases(device)[name][0])
    [(op, arguments)] = recorder.calls
    assert set(torch.library.opcheck(op, (logits, *arguments[1:])).values()) == {"SUCCESS"}


def test_opcheck_of_the_other_ops(device):
    logits, tokens = make_inputs(device)
    mask = np.lib.stride_tricks.as_strided(np.arange(VOCAB) > 5, (BATCH, VOCAB), (0, 1))
    with OpRecorder() as recorder:
        gradient_of(ops.score(logits, tokens, mask=mask), logits)
    (snapshot, [array]), _, (gradient, arguments) = recorder.calls
    assert snapshot(array).untyped_storage().nbytes() == VOCAB
    for op, given in (snapshot, [array]), (gradient, [logits.detach(), *arguments[1:]]):
        assert set(torch.library.opcheck(op, tuple(given)).values()) == {"SUCCESS"}


def test_only_the_memo_is_saved_beside_the_arguments(device):
    logits, tokens = make_inputs(device, (2, 3, VOCAB))
    given = logits[:, :-1], tokens[:, 1:], torch.ones(2, 2, device=device)
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        ops.score(*given[:2], temperature=given[2])
    (memo,) = [x for x in saved if x.data_ptr() not in [each.data_ptr() for each in given]]
    assert (len(saved), memo.shape) == (4, (2, 2, 8))


@pytest.mark.parametrize("used", ["logprob", "entropy"])
def test_an_unused_result_costs_no_zeros(used):
    with OpRecorder() as recorder:
        getattr(ops.score(*make_inputs("cpu"), ranks=True), used).sum().backward()
    _, _, logprob_grad, entropy_grad, *_ = recorder.calls[-1][1]
    assert (logprob_grad is None, entropy_grad is None) == (used != "logprob", used != "entropy")


def test_results_may_be_changed_in_place(device):
    logits, tokens = make_inputs(device)
    expected, score = ops.score(logits, tokens), ops.score(logits, tokens)
    score.logprob.mul_(2), score.entropy.mul_(2), score.support.zero_()
    assert_equal(gradient_of(score, logits), 2 * gradient_of(expected, logits))


@pytest.mark.parametrize("name", ["logits", "tokens", "top_k", "bias"])
def test_autograd_notices_a_changed_argument(name, device):
    logits, tokens = make_inputs(device)
    given = {
        "logits": logits + 0,
        "tokens": tokens,
        "top_k": tokens + 9,
        "bias": logits.detach()[0],
    }
    score = ops.score(**given | {"bias": (torch.arange(VOCAB, device=device), given["bias"])})
    given[name].add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss_of(score).backward()


@pytest.mark.parametrize("wrap", [lambda function: function, compiled], ids=["eager", "compiled"])
def test_host_settings_are_frozen(wrap, device):
    logits, tokens = make_inputs(device)
    tokens, temperature, top_k, bias = tokens.cpu().numpy(), np.full(BATCH, 0.5), [9] * BATCH, {}
    settings = {"temperature": temperature, "top_k": top_k, "bias": bias}
    expected = gradient_of(ops.score(logits, tokens, **settings), logits)
    score = wrap(ops.score)(logits, tokens, **settings)
    tokens[:], temperature[:], top_k[0], bias[5] = 0, 2, 1, 9.0
    assert_equal(gradient_of(score, logits), expected)


def test_a_generator_gives_one_seed_to_both_passes(device):
    logits, tokens = make_inputs(device, (32, VOCAB))
    generator, twin = np.random.default_rng(0), np.random.default_rng(0)
    for call in ops.score, torch.compile(ops.score, backend="aot_eager"):
        score = call(logits, tokens, seed=generator, **XTC)
        expected = ops.score(logits, tokens, seed=int(twin.integers(2**64, dtype=np.uint64)), **XTC)
        assert_same(score, expected)
        assert_equal(gradient_of(score, logits), gradient_of(expected, logits))


def test_rows_without_a_seed_toss_one_coin_for_both_passes(device):
    logits, tokens = make_inputs(device, (32, VOCAB))
    torch.manual_seed(0)
    score = ops.score(logits, tokens, seed=[1] + [None] * 31, **XTC)
    assert 0 < (score.support < VOCAB).sum() < 32
    assert_equal(gradient_of(score, logits).count_nonzero(-1), score.support)


def test_a_bad_row_is_reported_by_the_forward_pass_alone(device):
    logits, tokens = make_inputs(device)
    broken = logits.index_fill(0, torch.tensor([2], device=device), torch.nan)
    with pytest.raises(ValueError, match="bad row 2"):
        ops.score(broken, tokens, check=True if device == "cuda" else None)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        score = ops.score(broken, tokens, check=None if device == "cuda" else False)
        assert score.logprob.isnan().tolist() == [False, False, True, False]
        ops.score(logits, tokens)
        assert gradient_of(score, broken).any(-1).tolist() == [True, True, False, True]
        ops.score(logits, tokens)
    reports = [each for each in caught if each.category is tokendraw.BadRowWarning]
    assert len(reports) == (device == "cuda")


def test_no_gradient_is_no_error(device):
    logits, tokens = make_inputs(device)
    settings = {"temperature": torch.tensor(0.5, device=device, requires_grad=True)}
    expected = ops.score(logits.detach(), tokens, temperature=settings["temperature"].detach())
    assert not expected.logprob.requires_grad
    for mode in torch.no_grad, torch.inference_mode:
        with mode(), warnings.catch_warnings():
            warnings.simplefilter("error")
            assert_same(ops.score(logits, tokens, **settings), expected)


def test_a_second_derivative_is_refused(device):
    logits, tokens = make_inputs(device)
    (gradient,) = torch.autograd.grad(loss_of(ops.score(logits, tokens)), logits, create_graph=True)
    assert_equal(gradient, gradient_of(ops.score(logits, tokens), logits))
    with pytest.raises(NotImplementedError, match="no second derivative"):
        gradient.square().sum().backward()


def test_other_kinds_of_derivative_are_refused():
    logits, tokens = make_inputs("cpu")
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="no forward-mode"):
        ops.score(forward_ad.make_dual(logits.detach(), torch.ones_like(logits)), tokens)
    for transform in torch.func.grad, torch.func.vmap:
        with pytest.raises(NotImplementedError, match=r"torch\.func; pass the whole batch"):
            transform(lambda x, y: loss_of(ops.score(x, y)))(logits, tokens)


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"temperature": torch.ones(1, requires_grad=True)}, ValueError, "temperature requires"),
        ({"bias": ([1], torch.ones(1, requires_grad=True))}, ValueError, "bias requires a grad"),
        ({"logits": np.ones((BATCH, VOCAB))}, TypeError, r"ndarray.*tokendraw\.score"),
        ({"tokens": torch.zeros(BATCH - 1).long()}, ValueError, r"\(3,\).*\(4,"),
        ({"tokens": torch.zeros(BATCH)}, TypeError, "tokens"),
        ({"tokens": None}, TypeError, "tokens"),
        ({"history": np.ones((1, 5), int)}, ValueError, "history_length"),
        (XTC, ValueError, "seed"),
        ({"seed": torch.Generator()}, TypeError, "seed holds a Generator"),
        ({"stream": 1}, TypeError, "stream.*torch.cuda.stream"),
        *(({name: 1}, TypeError, f"'{name}'") for name in ("out", "skip", "n", "memo", "gradient")),
    ],
)
def test_bad_arguments(settings, error, message):
    logits, tokens = make_inputs("cpu")
    with pytest.raises(error, match=message):
        ops.score(**{"logits": logits, "tokens": tokens} | settings)


@pytest.mark.parametrize("shape", [(BATCH, 6), (BATCH,)])
def test_the_compiler_names_mismatched_shapes(shape):
    logits, _ = make_inputs("cpu", (BATCH, 6, VOCAB))

    def masked_sum(x, tokens):
        return (ops.score(x[:, :-1], tokens).logprob * torch.ones(BATCH, 5)).sum()

    with pytest.raises(RuntimeError, match=r"tokens has shape \(4,.*\(4, 5, 300\).*\[:, 1:\]"):
        compiled(masked_sum)(logits, torch.zeros(shape).long())


def test_rows_that_a_mask_picks_compile():
    logits, tokens = make_inputs("cpu")

    def picked(x):
        return ops.score(x[tokens > 100], tokens[tokens > 100])

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        score = compiled(picked)(logits)
    assert 0 < len(score.logprob) < BATCH
    assert_equal(gradient_of(score, logits), gradient_of(picked(logits), logits))


def test_the_plain_function_points_here_for_a_gradient():
    with pytest.warns(UserWarning, match=r"call tokendraw\.torch\.score"):
        tokendraw.score(*make_inputs("cpu"))


def test_autocast_casts_nothing(device):
    logits, tokens = make_inputs(device)
    for dtype in torch.float32, torch.bfloat16, torch.float16:
        x = logits.to(dtype)
        expected = ops.score(x, tokens, top_p=0.9)
        with torch.autocast(device, torch.bfloat16), OpRecorder() as recorder:
            score = ops.score(x, tokens, top_p=0.9)
            gradient = gradient_of(score, x)
        assert [arguments[0].data_ptr() for _, arguments in recorder.calls] == [x.data_ptr()] * 2
        assert_same(score, expected)
        assert_equal(gradient, gradient_of(expected, x))


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(reentrant, device):
    logits, tokens = make_inputs(device)
    settings = {"seed": [1, None, None, None], "top_k": np.arange(20, 20 + BATCH), **XTC}

    def head(x):
        score = ops.score(2 * x, tokens, keep_given=True, **settings)
        return score.logprob + score.entropy

    torch.manual_seed(0)
    (expected,) = torch.autograd.grad(head(logits).sum(), logits)
    torch.manual_seed(0)
    checkpoint(head, logits, use_reentrant=reentrant).sum().backward()
    assert_equal(logits.grad, expected)


def trainer_loss(logits, tokens, temperature=0.5):
    lengths = torch.arange(1, tokens.shape[1], device=tokens.device)[None]
    edits = {"history": tokens[:, None], "history_length": lengths, "repetition_penalty": 1.2}
    settings = {"temperature": temperature, "top_p": 0.9, "keep_given": True, **edits}
    score = ops.score((logits / 2)[:, :-1], tokens[:, 1:], **settings)
    return score.logprob + score.entropy


def assert_trains_alike(fast, logits, *arguments):
    results = [call(logits, *arguments) for call in (fast, trainer_loss)]
    assert_equal(*results)
    assert_equal(*[torch.autograd.grad(result.sum(), logits) for result in results])


def test_new_shapes_and_temperatures_compile_once_more(device):
    counter = CompileCounterWithBackend("aot_eager")
    fast = compiled(trainer_loss, counter)
    for i in range(3, 7):
        assert_trains_alike(fast, *make_inputs(device, (i, 2 * i + 1, VOCAB + i)), i / 7)
    assert counter.frame_count == 2


def test_inductor_with_a_checkpoint(device):
    fast = compiled(
        lambda *given: checkpoint(trainer_loss, *given, use_reentrant=False),
        "inductor",
        dynamic=True,
    )
    for i in 3, 4:
        assert_trains_alike(fast, *make_inputs(device, (i, 2 * i + 1, VOCAB)))


def test_an_exported_program_has_the_gradient():
    class Head(torch.nn.Module):
        def forward(self, logits, tokens):
            return trainer_loss(logits, tokens)

    logits, tokens = make_inputs("cpu", (2, 5, VOCAB))
    assert_trains_alike(torch.export.export(Head(), (logits, tokens)).module(), logits, tokens)


def test_both_passes_may_be_captured_or_neither():
    logits, tokens = make_inputs("cpu")
    for given, unsafe in (tokens, False), (tokens.tolist(), True):
        with OpRecorder() as recorder:
            gradient_of(ops.score(logits, given, top_p=0.9), logits)
        assert [torch.Tag.cudagraph_unsafe in op.tags for op, _ in recorder.calls] == [unsafe] * 2


@pytest.mark.gpu
def test_both_passes_are_replayed(torch, monkeypatch):
    calls = []

    def count(name):
        plain = getattr(tokendraw._native, name)
        monkeypatch.setattr(
            tokendraw._native, name, lambda *a, **k: calls.append(name) or plain(*a, **k)
        )

    count("_score"), count("_score_gradient")
    fast = in_graphs(trainer_loss)
    for step in range(6):
        logits, tokens = make_inputs("cuda", (2, 5, VOCAB))
        torch.compiler.cudagraph_mark_step_begin()
        calls.clear()
        assert_trains_alike(fast, logits, (tokens + step) % VOCAB)
    assert calls == ["_score", "_score_gradient"]  # of the eager call


@pytest.mark.gpu
def test_host_settings_run_beside_the_graph(torch):
    logits, tokens = make_inputs("cuda")

    def logprob(x):
        return 2 * ops.score(2 * x, tokens, bias={3: 5.0}, check=True).logprob

    fast = in_graphs(logprob)
    for _ in range(4):
        torch.compiler.cudagraph_mark_step_begin()
        assert_equal(*[torch.autograd.grad(call(logits).sum(), logits) for call in (fast, logprob)])


@pytest.mark.gpu
def test_the_backward_pass_follows_the_stream(torch):
    logits, tokens = make_inputs("cuda")
    expected = gradient_of(ops.score(logits, tokens), logits)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        x = logits.detach().clone().requires_grad_()
        score = ops.score(x, tokens)
        torch.cuda._sleep(50_000_000)  # so that another stream would find no upstream gradient yet
        assert_equal(gradient_of(score, x), expected)


@pytest.mark.gpu
@pytest.mark.parametrize("settings", [{"temperature": 0.8}, {"top_p": 0.95}], ids=str)
def test_memory_beyond_the_gradient(torch, settings):
    logits = torch.empty(4, 1025, 128_256, dtype=torch.bfloat16, device="cuda")
    logits.normal_(0, 3, generator=torch.Generator("cuda").manual_seed(0))
    x = logits.requires_grad_()[:, :-1]
    tokens, allowed = x.argmax(-1), x.nbytes // 100
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    score = ops.score(x, tokens, **settings)
    assert torch.cuda.max_memory_allocated() - before < allowed
    gradient = gradient_of(score, x)
    assert torch.cuda.max_memory_allocated() - before < gradient.nbytes + allowed
