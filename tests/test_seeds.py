"""Which noise a row gets: seeds, lanes, steps and draws."""

import warnings

import numpy as np
import pytest

import tokendraw
from backends import REFERENCE
from compare import assert_equal
from layouts import INTEGERS, lay_out
from rows import make_rows

FLAT = np.ones(1000, np.float32)


def flat(*batch):
    return np.broadcast_to(FLAT, (*batch, len(FLAT)))


def tokens_of(seed, step, lane):
    """What flat rows give, each drawn alone with its noise spelled out."""
    seed, step, lane = np.broadcast_arrays(np.array(seed, object), step, lane)
    tokens = np.empty(seed.shape, np.int64)
    for i in np.ndindex(seed.shape):
        tokens[i] = REFERENCE.sample(FLAT, seed=seed[i], step=step[i], lane=lane[i])
    return tokens


@pytest.mark.parametrize(
    ("seed", "lanes"),
    [
        (5, [[0, 1, 2], [3, 4, 5]]),
        (np.array(5), [[0, 1, 2], [3, 4, 5]]),
        (np.array([[5]]), [[0, 1, 2], [3, 4, 5]]),
        (np.array([[5], [6]]), [[0, 1, 2], [0, 1, 2]]),
        (np.array([[5, 6, 7]]), [[0, 0, 0], [1, 1, 1]]),
        (np.array([[5, 6, 7], [5, 5, 5]]), 0),
        ([[5, 6, 7], [5, 5, 5]], 0),
    ],
)
def test_lanes_run_over_the_axes_that_share_a_seed(seed, lanes, backend):
    assert_equal(backend.sample(flat(2, 3), seed=seed), tokens_of(seed, 0, lanes))


def test_lanes_with_many_axes(backend):
    seed = np.arange(4).reshape(1, 2, 1, 2, 1)
    lanes = np.arange(8).reshape(2, 1, 2, 1, 2)
    assert_equal(backend.sample(flat(2, 2, 2, 2, 2), seed=seed), tokens_of(seed, 0, lanes))


def test_seeds_that_repeat_by_a_stride_of_0_are_still_one_for_each_row(backend):
    assert_equal(backend.sample(flat(3), seed=np.broadcast_to(5, 3)), tokens_of([5] * 3, 0, 0))


@pytest.mark.parametrize("lane", [9, np.array([2, 2**32 - 1, 2])])
def test_lane_given(lane, backend):
    assert_equal(backend.sample(flat(3), seed=1, step=4, lane=lane), tokens_of([1] * 3, 4, lane))


@pytest.mark.parametrize("seed", [-1, 2**64 - 1, 2**70 - 1, np.int8(-1), np.uint64(2**64 - 1)])
def test_seed_is_taken_mod_2_to_the_64(seed, backend):
    assert_equal(backend.sample(flat(2), seed=seed), tokens_of(2**64 - 1, 0, [0, 1]))


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_seeds_of_each_integer_type(dtype, backend):
    seeds = [np.iinfo(dtype).min, np.iinfo(dtype).max]
    assert_equal(backend.sample(flat(2), seed=np.array(seeds, dtype)), tokens_of(seeds, 0, 0))


def test_list_of_seeds_that_no_one_type_holds(backend):
    seeds = [-3, 2**63 + 1]
    assert_equal(backend.sample(flat(2), seed=seeds), tokens_of(seeds, 0, 0))


def test_generator_gives_one_integer_a_call(backend):
    generator, twin = np.random.default_rng(3), np.random.default_rng(3)
    for _ in range(2):
        seed = int(twin.integers(2**64, dtype=np.uint64))
        assert_equal(backend.sample(flat(2), seed=generator), tokens_of(seed, 0, [0, 1]))


def test_no_seed_is_fresh_whatever_the_global_seed(backend):
    def draw():
        np.random.seed(0)
        return backend.sample(flat(8)).tolist()

    assert draw() != draw()


def test_more_draws_extend_fewer(backend):
    many = backend.sample(flat(2), seed=1, n=70)
    assert_equal(backend.sample(flat(2), seed=1, n=3), many[:, :3])
    assert_equal(backend.sample(flat(2), seed=1), many[:, 0])
    assert len(set(many[0].tolist())) > 60


@pytest.mark.parametrize("length", [500, 9000])
def test_request_gives_its_token_in_any_batch(length, native):
    rng = np.random.default_rng(0)
    rows = make_rows((300, length), "broad")
    settings = {
        "seed": rng.integers(2**63, size=300),
        "step": rng.integers(1000, size=300),
        "temperature": rng.choice([0, 0.7, 1, 1.4], 300),
        "top_k": rng.choice([0, 0, 50, 3000], 300),
        "top_p": rng.choice([1, 0.9], 300),
    }
    whole = native.sample_logits(rows, **settings)
    for size in (1, 2, 7, 8, 33, 64, 140, 300):
        chosen = rng.permutation(300)[:size]
        part = native.sample_logits(rows[chosen], **{k: x[chosen] for k, x in settings.items()})
        assert_equal(part, whole[chosen], f"a batch of {size}")


@pytest.mark.parametrize("layout", ["packed", "every-other", "all-reversed"])
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_advance(dtype, layout, backend):
    start = np.array([[0, 7], [7, 1000]], dtype)
    step = backend.put(lay_out(start, layout))
    for done in range(2):
        tokens = backend.sample(flat(2, 2), seed=1, step=step, advance=True, n=2)
        assert_equal(tokens[..., 0], tokens_of(1, start + done, [[0, 1], [2, 3]]))
    assert_equal(backend.get(step), start + 2, "step")


@pytest.mark.parametrize(("batch", "shape"), [((), ()), ((), (1,)), ((2,), (2, 1))])
def test_advance_in_other_shapes(batch, shape, backend):
    step = backend.put(np.full(shape, 3))
    backend.sample_logits(flat(*batch), temperature=0, step=step, advance=True)
    assert_equal(backend.get(step), np.full(shape, 4), "step")


def test_step_stays_without_advance(backend):
    step = backend.put(np.array([3, 4]))
    backend.sample(flat(2), seed=1, step=step)
    assert backend.get(step).tolist() == [3, 4]


def test_bad_row_does_not_advance(backend):
    step = backend.put(np.array([3, 3]))
    backend.sample([[0, 0], [0, 1]], seed=1, step=step, advance=True, check=False)
    assert backend.get(step).tolist() == [3, 4]


def test_no_row_advances_in_a_host_call_that_raises(host):
    step = np.array([3, 3, 3])
    with pytest.raises(ValueError, match="probs"):
        host.sample([[0, 1], [0, 0], [0, 1]], seed=1, step=step, advance=True)
    assert step.tolist() == [3, 3, 3]


@pytest.mark.parametrize(("dtype", "last"), [(np.int32, 2**31 - 1), (np.int64, 2**32 - 1)])
def test_step_at_its_limit_does_not_wrap(dtype, last, backend):
    step = backend.put(np.array([last, last - 1], dtype))
    tokens = backend.sample([[0, 1], [0, 1]], seed=1, step=step, advance=True, check=False)
    assert (tokens.tolist(), backend.get(step).tolist()) == ([-1, 1], [last, last])
    with pytest.raises(ValueError, match="step"):
        backend.sample([[0, 1], [0, 1]], seed=1, step=step, advance=True, check=True)


def reuse_warnings(seeds, **settings):
    """The places in `seeds` at which a call warned."""
    tokendraw.sample_logits(FLAT, seed=987_654_321)  # ends any earlier run of one seed
    places = []
    for place, seed in enumerate(seeds):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            tokendraw.sample_logits(FLAT, seed=seed, **settings)
        for warning in caught:
            assert warning.category is tokendraw.SeedReuseWarning
            assert "step" in str(warning.message)
            assert "Sampler" in str(warning.message)
            places.append(place)
    return places


def test_32nd_call_with_one_seed_warns():
    assert reuse_warnings([11] * 32) == [31]


@pytest.mark.parametrize(
    ("seeds", "settings"),
    [
        ([12] * 31 + [13] + [12] * 31, {}),
        ([14] * 40, {"step": 0}),
        ([15] * 40, {"temperature": 0}),
        ([None] * 40, {}),
        ([np.random.default_rng(0)] * 40, {}),
    ],
    ids=["interrupted", "step", "greedy", "no-seed", "generator"],
)
def test_other_loops_are_silent(seeds, settings):
    assert reuse_warnings(seeds, **settings) == []
