"""The gradient of tokendraw.torch.score is that of float64 autograd, with the kept set fixed."""

import numpy as np
import pytest

from tokendraw import reference
from tokendraw._keywords import EDITS, FILTERS

torch = pytest.importorskip("torch")
ops = pytest.importorskip("tokendraw.torch")

ROWS, VOCAB = (2, 3), 203
TYPES = [torch.float32, torch.float16, torch.bfloat16, torch.float64]
DISTRIBUTIONS = ["kept", "unfiltered", "raw"]
COLUMNS = ("ids", "count", "vocab_offset")
# Of each term of the gradient: the contract's 1e-5, for its chance and for its other factor.
ERROR = 2e-5


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    if request.param == "cuda":
        request.getfixturevalue("torch")
    return request.param


def make_logits(shape=(*ROWS, VOCAB), dtype=torch.float32):
    return torch.from_numpy(np.random.default_rng(0).normal(0, 2, shape)).to(dtype)


def ranked(logits, ranks):
    """The columns at these ranks, from 0."""
    return logits.float().argsort(dim=-1, descending=True, stable=True)[..., ranks].numpy()


def as_tensor(value, device):
    if isinstance(value, tuple):
        return tuple(as_tensor(part, device) for part in value)
    return torch.tensor(value, device=device) if isinstance(value, np.ndarray) else value


def for_each_row(settings, name, default, logits):
    return np.broadcast_to(settings.get(name, default), logits.shape[:-1])[..., None]


def ids_of(logits, settings):
    columns = np.arange(logits.shape[-1]) + settings.get("vocab_offset", 0)
    return np.broadcast_to(settings.get("ids", columns), logits.shape)


def penalised(logits, settings):
    """Which columns the repetition penalty reaches."""
    lead, ids = logits.shape[:-1], ids_of(logits, settings)
    history = np.asarray(settings.get("history", []))
    history = np.broadcast_to(history, (*lead, history.shape[-1]))
    start, end, window = (
        for_each_row(settings, name, default, logits)[..., 0]
        for name, default in [("history_start", 0), ("history_length", 999), ("penalty_window", 0)]
    )
    seen = np.zeros(logits.shape, bool)
    for row in np.ndindex(lead):
        text = history[row][start[row] : end[row]]
        seen[row] = np.isin(ids[row], text[text >= 0][-window[row] :])
    return seen & ~np.isin(ids, settings.get("exempt", []))


def dense_bias(logits, settings):
    bias = settings.get("bias", 0.0)
    if isinstance(bias, tuple):
        named = ids_of(logits, settings)[..., None] == bias[0][..., None, :]
        return np.where(named, bias[1][..., None, :], 0).sum(-1)
    return np.asarray(bias)


def scaled_logits(x, tokens, settings):
    """The logits of the distribution as a function of `x`, and which columns are in it."""
    rows, of = x.detach().float().numpy(), settings.get("logprobs_of", "kept")
    if of == "raw":
        in_use = np.arange(x.shape[-1]) < for_each_row(settings, "count", x.shape[-1], x)
        return x, torch.tensor(in_use & (rows > -np.inf))
    edits = {key: settings[key] for key in (*EDITS, *COLUMNS, "exempt") if key in settings}
    edited = reference.filter_logits(rows, **edits | {"temperature": 1})
    inside = edited > -np.inf
    temperature = for_each_row(settings, "temperature", 1.0, x).astype(np.float32)
    if of == "kept":
        filters = {key: settings[key] for key in (*FILTERS, "seed", "step") if key in settings}
        kept = reference.filter_logits(rows, **edits | filters) > -np.inf
        if settings.get("keep_given"):
            kept |= (ids_of(x, settings) == tokens) & (temperature > 0)
        inside &= kept

    y = x + torch.tensor(dense_bias(x, settings))
    penalty = torch.tensor(for_each_row(settings, "repetition_penalty", 1.0, x))
    y = torch.where(
        torch.tensor(penalised(x, settings)), torch.where(y > 0, y / penalty, y * penalty), y
    )
    # The other edits, and the rounding to float32, only add constants.
    y = y + (torch.tensor(edited) - y).detach()
    return y / torch.tensor(np.where(temperature > 0, temperature, 1)), torch.tensor(inside)


def expect(logits, tokens, settings, logprob_grad, entropy_grad):
    """The logprobs, entropies and gradient, and how far rounding may move that gradient."""
    x = logits.double().detach().requires_grad_()
    tokens, logprob_grad = (each.reshape(*x.shape[:-1], -1) for each in (tokens, logprob_grad))
    y, inside = scaled_logits(x, tokens, settings)
    log_p = y.where(inside, -np.inf).log_softmax(-1).where(inside, 0)
    p = log_p.exp() * inside
    entropy = -(p * log_p).sum(-1) * torch.tensor((tokens >= 0).any(-1))
    hits = torch.tensor(ids_of(x, settings)[..., None, :] == tokens[..., None])
    hits &= inside[..., None, :]
    logprob = (hits * log_p[..., None, :]).sum(-1)
    (slope,) = torch.autograd.grad(y.sum(), x, retain_graph=True)
    (gradient,) = torch.autograd.grad([logprob, entropy], x, [logprob_grad, entropy_grad])

    given = (hits * logprob_grad.abs()[..., None]).sum(-2)
    spread = entropy_grad.abs()[..., None] * (1 - log_p + entropy[..., None])
    terms = slope * (given + p * (given.sum(-1, keepdim=True) + spread))
    outside = ~hits.any(-1) & torch.tensor(tokens >= 0)
    return logprob.masked_fill(outside, -np.inf), entropy, gradient, ERROR * terms.detach()


def assert_gradient(logits, tokens, device, view=lambda x: x, uses=(1, 1), **settings):
    """Scores `view(logits)`, with the logprobs and the entropies in the loss as `uses` says."""
    rng = np.random.default_rng(1)
    upstream = [
        torch.tensor(rng.normal(size=shape) * used).float()
        for shape, used in zip((tokens.shape, view(logits).shape[:-1]), uses, strict=True)
    ]
    logprob, entropy, expected, bound = expect(view(logits), tokens, settings, *upstream)

    x = view(logits.to(device, copy=True).requires_grad_())
    on_device = {name: as_tensor(value, device) for name, value in settings.items()}
    score = ops.score(x, as_tensor(tokens, device), **on_device)
    for got, wanted in (score.logprob, logprob.reshape(tokens.shape)), (score.entropy, entropy):
        torch.testing.assert_close(got.cpu().double(), wanted, rtol=1e-5, atol=1e-5)
    pairs = zip((score.logprob, score.entropy), upstream, uses, strict=True)
    results, grads = zip(*[(a, b.to(device)) for a, b, used in pairs if used], strict=True)
    (gradient,) = torch.autograd.grad(results, x, grads)

    assert (gradient.dtype, gradient.device) == (x.dtype, x.device)
    gradient = gradient.cpu().double()
    assert not gradient[bound == 0].any()
    info = torch.finfo(logits.dtype)
    least = max(info.tiny * info.eps, torch.finfo(torch.float32).tiny)
    excess = (gradient - expected).abs() - (bound + info.eps / 2 * expected.abs() + least)
    assert (excess <= 0).all(), np.unravel_index(int(excess.argmax()), excess.shape)
    return gradient


def make_cases():
    logits, rng = make_logits(), np.random.default_rng(2)
    # The last two have negative logits, which the repetition penalty multiplies.
    history = ranked(logits, [0, 2, 4, 0, 2, 1, 150, 120, 0, 2])
    past = {"history": history}
    repeats = {"repetition_penalty": 1.7, **past}
    per_row = np.arange(6).reshape(ROWS)
    dense = rng.normal(0, 2, logits.shape).astype(np.float32)
    xtc = {"xtc_probability": 0.6, "xtc_threshold": 0.03, "seed": 3, "step": per_row}
    cuts = {"top_k": 30, "top_p": 0.9, "min_p": 0.02, "temperature": 0.7}
    return {
        "plain": {},
        "temperature": {"temperature": 0.6},
        "temperatures": {"temperature": per_row / 3, "top_k": 9},  # the first row is greedy
        "bias": {"bias": np.where(dense < -3, -np.inf, dense)},
        "sparse-bias": {"bias": (history[..., :3], dense[..., :3])},
        "repetition": repeats,
        "repetitions": {**past, "repetition_penalty": 0.5 + per_row / 4, "temperature": 1.5},
        "bias-flips-signs": {**repeats, "bias": -2 * logits.numpy(), "temperature": 4.0},
        "window": {**repeats, "penalty_window": 4},
        "part-of-history": {**repeats, "history_start": 2, "history_length": 4 + per_row},
        "shared-history": {**repeats, "history": history[:, :1], "history_length": per_row[:1] * 4},
        "exempt": {**repeats, "exempt": history[0, :, 0]},
        "counts": {**repeats, "frequency_penalty": 0.4, "presence_penalty": 1, "prompt_length": 1},
        "dry": {**past, "dry_multiplier": 0.8, "dry_base": 1.5, "dry_allowed_length": 1},
        "dry-limits": {**past, "dry_multiplier": 2, "dry_window": 8, "dry_breakers": [7]},
        "ngrams": {**past, "no_repeat_ngram_size": 3, "ngram_window": 9},
        "mask": {"mask": dense < 1},
        "bitmask": {"bitmask": rng.integers(-(2**31), 2**31, (*ROWS, 6), np.int32)},
        "banned": {"banned": history[..., 1:3]},
        "sequences": {**past, "banned_sequences": history[..., None, [1, 2]]},
        "stop": {
            **past,
            "stop_tokens": history[..., :1],
            "min_tokens": 8,
            "prompt_length": per_row,
        },
        "top-k": {"top_k": 1 + 3 * per_row},
        "top-p": {"top_p": 0.8},
        "min-p": {"min_p": 0.1},
        "sigma": {"top_n_sigma": 1.0},
        "top-h": {"top_h": 0.6},
        "typical": {"typical_p": 0.5},
        "epsilon": {"epsilon_cutoff": 0.01},
        "eta": {"eta_cutoff": 0.02},
        "xtc": {**xtc, "xtc_threshold": 0.02, "exempt": history[1, :, 0]},
        "min-keep": {"top_p": 0.1, "min_keep": 5},
        "joint": {**cuts, "order": "joint"},
        "min-p-first": {**cuts, "order": "min-p-first"},
        "temperature-last": {**cuts, "order": "temperature-last"},
        "count": {"count": VOCAB - 30 * per_row, **repeats},
        "mixed": {**cuts, **xtc, **repeats, "bias": dense / 4, "presence_penalty": 0.3},
    }


CASES = make_cases()


def test_the_cases_have_every_edit_and_filter():
    assert {*EDITS, *FILTERS} - {name for case in CASES.values() for name in case} == {"ties"}


@pytest.mark.parametrize("name", CASES)
def test_every_setting(name, device):
    for dtype in TYPES:
        logits = make_logits((2, 4, VOCAB + 5), dtype)
        logits[:, :-1, :VOCAB] = make_logits()
        tokens = ranked(make_logits(), [0, 1, 2, 4, 1, 12, 150])
        for of in DISTRIBUTIONS:
            gradient = assert_gradient(
                logits, tokens, device, lambda x: x[:, :-1, :VOCAB], logprobs_of=of, **CASES[name]
            )
            assert gradient.any()


@pytest.mark.parametrize("name", CASES)
def test_keep_given(name, device):
    logits = make_logits()
    tokens = np.take_along_axis(
        ranked(logits, [0, 2, 40, 150]), np.arange(6).reshape(2, 3, 1) % 4, 2
    )
    assert_gradient(logits, tokens[..., 0], device, keep_given=True, **CASES[name])


@pytest.mark.parametrize("ties", ["lowest-id", "keep", "transformers"])
def test_cuts_among_equal_values(ties, device):
    logits = make_logits().round().clamp(max=3)
    for cut in {"top_k": 5}, {"top_p": 0.3}:
        assert_gradient(logits, ranked(logits, [0, 4, 5, 9]), device, ties=ties, **cut)


@pytest.mark.parametrize("of", DISTRIBUTIONS)
def test_token_ids_that_are_not_columns(of, device):
    logits = make_logits()
    ids = np.random.default_rng(3).permutation(5000)[: logits.numel()].reshape(logits.shape)
    for columns in {"ids": ids}, {"vocab_offset": 1000}:
        tokens = np.take_along_axis(ids_of(logits, columns), ranked(logits, [0, 3, 150, 1]), -1)
        edits = {"history": tokens[..., 1:].copy(), "repetition_penalty": 1.5, "top_k": 50}
        tokens[..., -1] = 6000
        assert_gradient(logits, tokens, device, logprobs_of=of, **columns, **edits)


@pytest.mark.parametrize("dtype", TYPES, ids=str)
@pytest.mark.parametrize("vocab", [1, 2, 63, 64, 65, 50_257, 128_256])
def test_every_width(vocab, dtype, device):
    logits = make_logits((1, 3, vocab), dtype)
    tokens = ranked(logits[:, 1:], [0, vocab // 2])
    tokens[0, 0, 1] = vocab - 1
    edits = {"history": tokens, "repetition_penalty": 1.3}
    for settings in {"temperature": 0.8}, {"top_p": 0.95, **edits}:
        assert_gradient(logits, tokens, device, lambda x: x[:, 1:], **settings)


VIEWS = {
    "one-row": lambda x: x[1, 2],
    "time-first": lambda x: x.transpose(0, 1),
    "vocab-first": lambda x: x.transpose(0, 2).contiguous().transpose(0, 2),
    "every-other": lambda x: x[:, ::2, 1::2],
    "broadcast": lambda x: x[:, :1].expand(-1, 4, -1),
}


@pytest.mark.parametrize("name", VIEWS)
def test_every_layout(name, device):
    logits = make_logits(dtype=torch.bfloat16)
    tokens = np.array(ranked(VIEWS[name](logits), 1))
    for settings in {}, {"top_k": 20}:
        assert_gradient(logits, tokens, device, VIEWS[name], **settings)


@pytest.mark.parametrize("uses", [(1, 0), (0, 1)], ids=["logprob", "entropy"])
def test_one_result_alone(uses, device):
    logits = make_logits()
    for name in "plain", "mixed":
        assert assert_gradient(logits, ranked(logits, 3), device, uses=uses, **CASES[name]).any()


@pytest.mark.parametrize("dtype", TYPES[:3], ids=str)
@pytest.mark.parametrize("vocab", [VOCAB, 50_257])
def test_masked_logits(vocab, dtype, device):
    logits = make_logits((4, vocab), dtype)
    for row, value in enumerate([-np.inf, torch.finfo(dtype).min, -1e4]):
        logits[row, 3::2] = logits[row, 64:192] = value
    logits[3, 1:] = -np.inf
    for settings in {"logprobs_of": "raw"}, {"temperature": 1.25}, {"top_p": 0.9}:
        assert_gradient(logits, np.tile([0, 2, 3], (4, 1)), device, **settings)


def test_a_mask_that_overflows_over_the_temperature(device):
    logits = make_logits()
    logits[..., 3::2] = torch.finfo(torch.float32).min
    assert_gradient(logits, ranked(logits, 1), device, temperature=0.5)


def test_padding_among_several_tokens(device):
    logits = make_logits()
    tokens = ranked(logits, [0, 1, 2])
    tokens[0, 0], tokens[0, 1, 0], tokens[1, 1, 1:] = -100, -1, -100
    for name in "plain", "mixed":
        assert not assert_gradient(logits, tokens, device, **CASES[name])[0, 0].any()


@pytest.mark.parametrize("vocab", [VOCAB, 50_257])
@pytest.mark.parametrize("settings", [{}, {"top_p": 0.9}, {"logprobs_of": "raw"}], ids=str)
def test_padding_and_bad_rows_give_no_nan(settings, vocab, device):
    clean = make_logits((7, vocab), torch.bfloat16)
    tokens = torch.tensor(ranked(clean, [0, 1]), device=device)
    tokens[1], tokens[5, 1], tokens[6, 1] = -100, -100, 9
    clean[6, 9] = -np.inf
    broken = clean.clone()
    broken[1], broken[2, 5], broken[3, -1], broken[4] = np.nan, np.nan, np.inf, -np.inf

    def gradient(logits, poison):
        x = logits.to(device, copy=True).requires_grad_()
        score = ops.score(x, tokens, check=False, **settings)
        upstream = torch.ones_like(score.logprob), torch.ones_like(score.entropy)
        upstream[0][1:5] = upstream[0][5:, 1] = upstream[1][1:5] = poison
        return torch.autograd.grad([score.logprob, score.entropy], x, upstream)[0]

    expected = gradient(clean, 0.0)
    assert expected.any(-1).tolist() == [True, False, False, False, False, True, True]
    for poison in 1.0, np.nan, np.inf:
        assert torch.equal(gradient(broken, poison), expected)
