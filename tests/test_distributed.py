"""`tokendraw.distributed` in real processes, against the plain call on the whole rows.

A function marked `on_every_rank` is a test whose body runs in each process of a group.
"""

import re
from pathlib import Path

import numpy as np
import pytest

import tokendraw
from compare import assert_equal, assert_same_draw
from random_problems import ORDERS
from shard_worker import VOCAB, Group, ListsCall, PlainCall, ResearchCall, fetch, random_calls

GROUPS = {
    "gloo-2": (2, "gloo", "cpu"),
    "gloo-3": (3, "gloo", "cpu"),
    "nccl-1": (1, "nccl", "cuda"),
    "gloo-cuda-2": (2, "gloo", "cuda"),
}
ROUTES = [{"top_k": 20}, {}, {"top_p": 0.8}]  # a shortlist, a race, and a search before the race


def group_parameter(name):
    return pytest.param(name, marks=[pytest.mark.gpu] if GROUPS[name][2] == "cuda" else [])


@pytest.fixture(scope="module", params=[group_parameter(name) for name in GROUPS])
def group(request, tmp_path_factory):
    torch = pytest.importorskip("torch")
    size, backend, device = GROUPS[request.param]
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("this build of torch cannot use the GPU")
    group = Group(size, backend, device, tmp_path_factory.mktemp("ranks") / "store")
    yield group
    group.close()


BODIES = {}


def run_body(me, name):
    BODIES[name](me)


def on_every_rank(body):
    BODIES[body.__name__] = body

    def test(group):
        group.run(run_body, body.__name__)

    return test


def logits(*shape):
    return np.random.default_rng(shape).normal(0, 2, shape).astype(np.float32)


def assert_as_plain(me, rows, span=None, **settings):
    assert_same_draw(me.draw(rows, span, **settings), tokendraw.sample_logits(rows, **settings))


@pytest.mark.parametrize("length", [5, 300, 5000])
@pytest.mark.parametrize("kind", [PlainCall, ResearchCall, ListsCall])
def test_random_calls(group, kind, length):
    seeds = range(100 * group.size, 100 * group.size + 20)
    assert group.run(random_calls, kind, length, seeds) == [[]] * group.size


@on_every_rank
def test_a_servers_settings(me):
    rows = logits(3, 300)
    for route in [{"top_k": [20, 5, 7]}, {"top_k": [None, 5, None], "top_p": [0.8, None, 0.5]}]:
        settings = {"temperature": [None, 0.5, 2], "lane": [None, 7, None], "seed": 4, "step": 1}
        edits = {"bias": [None, {"3": 9}, {}], "history": [None, [3], [4, 5]]}
        assert_as_plain(me, rows, presence_penalty=[None, 1, 2], **route, **settings, **edits)
    first, end = me.span(300)
    shard = me.put(np.zeros((3, 300), np.float32))[:, first:end]
    tokens = fetch(me.sample_logits(shard, first, seed=[None, 4, None], step=0, n=8))
    assert_equal(tokens[1], tokendraw.sample_logits(np.zeros(300), seed=4, step=0, n=8))
    every = [None] * me.size
    pytest.importorskip("torch.distributed").all_gather_object(every, tokens.tolist())
    assert every == [tokens.tolist()] * me.size


@on_every_rank
def test_a_shard_without_memory_leaves_no_rank_waiting(me):
    first, end = me.span(300)
    shard = me.put(logits(2, 300))[:, first:end].clone()[1:]
    if me.rank == 0:
        shard.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match=r"shard .* freed" if me.rank == 0 else "rank 0 refused"):
        me.sample_logits(shard, first, seed=0, check=True)
    assert_as_plain(me, logits(2, 300), seed=0, step=0)


@on_every_rank
def test_a_whole_vocabulary_in_bfloat16(me):
    rows = me.put(logits(2, VOCAB)).bfloat16()
    first, end = me.span(VOCAB)
    for settings in [*ROUTES, {"top_k": 50, "ties": "transformers", "top_p": 0.9}]:
        settings = {"seed": 3, "step": 9, "n": 4, "logprobs": 3, **settings}
        got = me.sample_logits(rows[:, first:end], first, **settings)
        assert got.tokens.device == rows.device
        assert_same_draw(fetch(got), fetch(tokendraw.sample_logits(rows.cpu(), **settings)))


@on_every_rank
def test_each_order_of_the_filters(me):
    filters = {"top_k": 60, "top_p": 0.8, "min_p": 0.01, "typical_p": 0.9, "temperature": 1.3}
    for order in ORDERS:
        for ties in ("lowest-id", "keep"):  # the second never takes the shortlist
            settings = {"order": order, "ties": ties, "logprobs": 60, **filters}
            assert_as_plain(me, logits(4, 700), seed=1, step=0, **settings)


@on_every_rank
def test_top_h(me):
    rows = logits(5, 700)
    rows[0], rows[1, 1:], rows[2, 1:] = rows[0].round(), -np.inf, rows[2, 0] - 900
    for ties in ("lowest-id", "keep", "transformers"):
        for share in (-1, 0.37, 0.91, np.array([0.2, 0.5, 0.5, 1, 0.8])):
            assert_as_plain(
                me, rows, seed=1, step=0, logprobs=120, ties=ties, top_h=share, top_k=90
            )


@on_every_rank
def test_cuts_among_equal_values(me):
    rows = logits(3, 700).round()
    rows[0] = np.copysign(0, rows[0])
    for ties in ("lowest-id", "keep", "transformers"):
        for cut in ({"top_k": 300}, {"top_p": 0.5}, {"min_p": 0.9, "min_keep": 40}):
            assert_as_plain(me, rows, seed=1, step=0, n=5, logprobs=700, ties=ties, **cut)


@on_every_rank
def test_shards_without_columns_or_candidates(me):
    rows = logits(3, 500)
    on_the_last_rank = (0, 500) if me.rank == me.size - 1 else (0, 0)
    banned = np.where(np.arange(500) < 400, -np.inf, rows)
    bans = [
        {"bitmask": np.array([0] * 13 + [-1] * 3, np.int32)},
        {"bias": dict.fromkeys(range(400), -np.inf)},
        {"history": np.arange(400), "no_repeat_ngram_size": 1},
    ]
    for route in ROUTES:
        assert_as_plain(me, rows, on_the_last_rank, seed=1, step=0, **route)
        assert_as_plain(me, banned, seed=1, step=0, **route)
        assert_as_plain(me, rows[:0], seed=1, step=0, logprobs=2, **route)
        for ban in bans:
            assert_as_plain(me, rows, seed=1, step=0, **ban, **route)


@on_every_rank
def test_a_bad_row_is_bad_on_every_rank(me):
    holder = f"bad row 1: rank {me.size - 1} .* NaN or \\+inf"
    for columns, value, cause in [
        (499, np.nan, holder),
        (499, np.inf, holder),
        (slice(None), -np.inf, "bad row 1: no shard has a candidate"),
    ]:
        rows = logits(3, 500)
        rows[1, columns] = value
        for route in [*ROUTES, {"top_k": 5, "bias": {3: 1.0}}]:
            assert_as_plain(me, rows, seed=1, step=0, check=False, **route)
            with pytest.raises(ValueError, match=cause):
                me.draw(rows, check=None if me.device == "cpu" else True, **route)


@on_every_rank
def test_a_fault_in_the_arguments_of_one_rank_leaves_none_waiting(me):
    rows, (first, end) = logits(2, 500), me.span(500)
    shard = me.put(rows)[:, first:end]
    faults = [
        ({"mask": np.ones(7, bool)}, "mask has shape"),
        ({"bias": np.ones(7)}, "bias has shape"),
        ({"vocab_offset": -1}, "vocab_offset is -1"),
        ({"vocab_offset": 1.5}, "vocab_offset is 1.5"),
        ({"shard": shard.long()}, "shard has type torch.int64"),
    ]
    minimum = {"history": [], "prompt_length": 0, "min_tokens": 1, "stop_tokens": 3}
    for route in [*ROUTES, minimum]:
        sound = {"shard": shard, "vocab_offset": first, **route}
        for fault, message in faults:
            for check in (True, False):
                if me.rank == 0:
                    with pytest.raises((TypeError, ValueError), match=message):
                        me.sample_logits(check=check, **sound | fault)
                elif check:
                    with pytest.raises(ValueError, match="rank 0 refused an argument"):
                        me.sample_logits(check=check, **sound)
                else:
                    assert me.sample_logits(check=check, **sound).tolist() == [-1, -1]
        assert_as_plain(me, rows, seed=1, step=0, **route)


@on_every_rank
def test_refusals_come_before_any_collective(me):
    torch, shard = me.torch, me.put(logits(2, 50))
    refusals = [
        ({"ids": shard.long()}, "ids cannot be used across shards; pass"),
        ({"count": 3}, "count cannot be used across shards; pass"),
        ({"stream": 0}, "stream cannot be used across shards; make"),
        ({"seed": torch.Generator()}, r"pass TorchRNG\(..., vocab_size"),
        ({"seed": tokendraw.TorchRNG(0)}, r"pass TorchRNG\(..., vocab_size"),
        ({"top_p": float("nan")}, "top_p is nan"),
        ({"top_k": [1, 2, 3]}, "top_k has shape"),
        ({"topk": 3}, "sample_logits.* 'topk'"),
        ({"shard": [1.0]}, "shard has type list"),
        ({"shard": shard[0, 0]}, r"shard has shape \(\)"),
    ]
    with me.counting() as sizes:
        for arguments, message in refusals:
            with pytest.raises((TypeError, ValueError), match=message):
                me.sample_logits(**{"shard": shard, "vocab_offset": 50 * me.rank} | arguments)
    assert sizes == []


@on_every_rank
def test_overlapping_shards_and_smaller_groups(me):
    rows = logits(2, 500)
    if me.size > 1:
        with pytest.raises(ValueError, match=r"vocab_offset is 0 on rank 1, but .* token 499"):
            me.draw(rows, (0, 500), check=True)
    members = list(range(me.size))[-2:]
    group = me.torch.distributed.new_group(members)
    if me.rank not in members:
        with pytest.raises(ValueError, match="group does not include this rank"):
            me.draw(rows, group=group)
        return
    span = (0, 500) if me.size == 1 else [(0, 77), (77, 500)][members.index(me.rank)]
    got = me.draw(rows, span, group=group, seed=1, step=0, top_p=0.9)
    assert_equal(got, tokendraw.sample_logits(rows, seed=1, step=0, top_p=0.9))


@on_every_rank
def test_edits_of_the_tokens_beside_a_shard(me):
    rows, (first, end) = logits(2, 500), me.span(500)
    rows[:, :400] = -np.inf
    spans = [None] * me.size
    me.torch.distributed.all_gather_object(spans, (end, max(first - 1, 0)))
    ends = [token for span in spans for token in span]
    text = [token for end in ends for token in (450, end)] * 3 + [450]
    for edits in [
        {"bias": dict.fromkeys(ends, -np.inf)},
        {"history": text, "no_repeat_ngram_size": 2},
        {"history": text, "frequency_penalty": 3e38},
        {"history": [*text, ends[0]], "dry_multiplier": 2, "dry_breakers": ends[:1]},
        {"banned": ends},
        {"history": [*text, ends[0]], "banned_sequences": [[ends[0], end] for end in [451, *ends]]},
        {"history": text, "prompt_length": 0, "min_tokens": 99, "stop_tokens": ends},
        {"history": text, "no_repeat_ngram_size": 2, "exempt": ends[:1]},
    ]:
        assert_as_plain(me, rows, seed=1, step=0, top_k=100, logprobs=100, **edits)


@on_every_rank
def test_only_an_empty_whole_row_lifts_the_minimum(me):
    rows = np.full((4, 500), -np.inf, np.float32)
    rows[:, [3, 499]], rows[1, 498], rows[2, 498], rows[3, 3] = 0, -50, np.nan, np.nan
    settings = {"history": [1], "prompt_length": 1, "min_tokens": 1, "stop_tokens": [3, 499]}
    settings |= {"seed": 1, "step": 0, "logprobs": 2, "check": False}
    for route in ROUTES:
        assert_as_plain(me, rows, **settings, **route)
        assert me.draw(rows, **settings, **route).support.tolist() == [2, 1, 0, 0]
    with me.counting() as sizes:
        me.draw(rows, **settings | {"min_tokens": 0}, top_k=5)
        assert len(sizes) == 1
        me.draw(rows, **settings, top_k=5)
    assert len(sizes) == 3


@on_every_rank
def test_skipped_rows_and_draws_without_replacement(me):
    rows = logits(3, 500)
    rows[0, 499], rows[2, 3:] = np.nan, -np.inf
    settings = {"seed": 1, "step": 0, "n": 5, "replace": False, "check": True, "logprobs": 2}
    for route in [*ROUTES, {"logprobs_of": "raw"}, {"temperature": 0}]:
        assert_as_plain(me, rows, skip=[True, None, False], **settings, **route)
        assert_as_plain(me, rows, skip=True, **settings, **route)
        with pytest.raises(ValueError, match="bad row 0"):
            me.draw(rows, skip=[False, True, False], **settings, **route)


@on_every_rank
def test_xtc_spares_exempt_tokens_on_any_rank(me):
    rows = logits(3, 500)
    rows[:, [2, 250, 499]] = 12, 11.8, 11.5
    settings = {"seed": 1, "step": 0, "logprobs": 3, "xtc_probability": 1}
    for route in ROUTES:
        for exempt in 2, [[250], [], [499, 2]], range(500):
            assert_as_plain(me, rows, exempt=exempt, **settings, **route)


@on_every_rank
def test_the_largest_token_id(me):
    rows, (first, end) = logits(4, 500), me.span(500)
    rows[:, -1] = 7
    offset, last = 2**31 - 500, 2**31 - 1
    shard = me.put(rows)[:, first:end]
    history = [last, last - 1, offset - 1, last - 2, last]
    for route in ROUTES:
        for edits in {}, {"history": history, "no_repeat_ngram_size": 2, "bias": {last: 1.0}}:
            settings = {"seed": 1, "step": 0, "logprobs": 500, **route, **edits}
            want = tokendraw.sample_logits(rows, vocab_offset=offset, **settings)
            assert last in want.tokens
            assert_same_draw(fetch(me.sample_logits(shard, offset + first, **settings)), want)


def test_each_edit_and_filter_has_its_place(torch):
    from tokendraw.distributed import _settings

    placed = {*_settings.EDITS, *_settings.FILTERS, *_settings.LOGPROBS, *_settings.REFUSED}
    assert _settings.DEFAULTS.keys() - placed == {
        *("vocab_offset", "temperature", "order", "ties"),
        *("seed", "step", "lane", "advance", "n", "replace", "skip", "out", "check"),
    }


@on_every_rank
def test_a_reused_seed_is_warned_of(me):
    for seed, route in enumerate(ROUTES):
        with pytest.warns(tokendraw.SeedReuseWarning):
            for _ in range(16):
                me.draw(logits(1, 50), seed=seed, **route)


def test_running_sums_keep_the_contracts_precision(torch):
    from tokendraw.distributed._ranks import _running_sums

    sums = _running_sums(torch.full((2**22,), 0.1, dtype=torch.float64)).numpy()
    np.testing.assert_allclose(sums, 0.1 * np.arange(2**22 + 1), rtol=2**-40, atol=0)


def draws_without_a_seed(me):
    return [me.draw(logits(40, 500), **route).tolist() for route in ROUTES * 2]


def test_without_a_seed_the_ranks_agree_and_calls_differ(group):
    first, *others = group.run(draws_without_a_seed)
    assert others == [first] * len(others)
    assert len(set(map(tuple, first))) == len(first)


@on_every_rank
def test_the_generator_of_rank_0_serves_all(me):
    rows, own, first = logits(9, 500), np.random.default_rng(me.rank), np.random.default_rng(0)
    for route in [*ROUTES, {"xtc_probability": 0.5, "xtc_threshold": 0.01}] * 2:
        want = tokendraw.sample_logits(rows, seed=first, **route)
        assert_equal(me.draw(rows, seed=own, **route), want)


@on_every_rank
def test_torch_noise_moves_on_once(me):
    rows = logits(9, 500)
    for device in ("cpu", "cuda"):
        ours, plain = (tokendraw.TorchRNG(5, device, 4, 512, vocab_size=500) for _ in range(2))
        for route in [*ROUTES, {"temperature": 0}, *ROUTES]:
            want = tokendraw.sample_logits(me.put(rows), seed=plain, **route)
            assert_equal(me.draw(rows, seed=ours, **route), fetch(want))
            assert ours.offset == plain.offset > 0


@on_every_rank
def test_advance_and_out(me):
    rows, (first, end) = logits(3, 500), me.span(500)
    rows[1, 0] = np.nan
    plain_step = np.array([4, 5, 6])
    step, out = me.put(plain_step), me.put(np.zeros(3, np.int32))
    for route in ROUTES:
        settings = {"seed": 1, "advance": True, "check": False, "logprobs": 2, **route}
        got = me.sample_logits(me.put(rows)[:, first:end], first, step=step, out=out, **settings)
        assert got.tokens is out
        assert (
            out.tolist()
            == tokendraw.sample_logits(rows, step=plain_step, **settings).tokens.tolist()
        )
    assert step.tolist() == [7, 5, 9]


def traffic(me, vocab, settings):
    with me.counting() as sizes:
        assert_as_plain(me, logits(1, vocab), seed=1, step=0, **settings)
    return sizes


def test_top_k_exchanges_little_whatever_the_vocabulary(group):
    settings = {"top_k": 50, "top_p": 0.9, "repetition_penalty": 1.2, "history": [1, 2]}
    small, large = (group.run(traffic, vocab, settings) for vocab in (1000, VOCAB))
    assert small == large
    assert [len(sizes) for sizes in large] == [1] * group.size
    assert 0 < 100 * sum(map(sum, large)) <= 2 * VOCAB  # the row in bfloat16


def test_the_manual_has_the_bytes_that_are_exchanged(group):
    page = (Path(__file__).parents[1] / "docs" / "distributed.md").read_text(encoding="utf-8")
    calls = {"`top_k=50`": {"top_k": 50}, "no filter": {}, "`top_p=0.9`": {"top_p": 0.9}}
    for label, settings in calls.items():
        cells = re.search(rf"^\| {label} \|(.*)\|$", page, re.M)[1].replace(",", "").split("|")
        sizes = group.run(traffic, VOCAB, settings)[0]
        assert [len(sizes), sum(sizes)] == [int(cells[0]), int(cells[group.size])]


def draw_behind_a_busy_gpu(me):
    torch, rows = me.torch, me.put(logits(4, 5000))
    history = me.put(np.arange(40).reshape(4, 10))
    edits = {"history": history, "repetition_penalty": 1.2, "mask": rows > -3}
    edits |= {"stop_tokens": history[0], "min_tokens": 12, "prompt_length": 0}
    edits |= {"banned": history[1], "skip": history[:, 0] < 0}
    for settings in [{"top_k": 50}, {"top_k": 50, "top_p": 0.9, "seed": 1, "step": 2, **edits}, {}]:
        me.sample_logits(rows, 0, **settings)  # loads the kernels, which may wait
        torch.cuda.synchronize()
        torch.cuda._sleep(10**9)
        awake = torch.cuda.Event()
        awake.record()
        tokens = me.sample_logits(rows, 0, **settings)
        assert not awake.query(), f"the call waited for the GPU, with {list(settings)}"
        assert min(tokens.tolist()) >= 0


@pytest.mark.gpu
def test_top_k_and_a_plain_race_do_not_synchronise(torch, tmp_path):
    group = Group(*GROUPS["nccl-1"], tmp_path / "store")
    try:
        group.run(draw_behind_a_busy_gpu)
    finally:
        group.close()
