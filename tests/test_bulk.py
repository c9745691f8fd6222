"""Short rows that are held in registers: the reference's results, from that route and no other."""

import numpy as np
import pytest

from backends import REFERENCE, forced
from compare import assert_equal
from layouts import BFLOAT16
from rows import KINDS, make_row, make_rows
from test_kernels import routes_of

pytestmark = pytest.mark.filterwarnings("ignore::tokendraw.SeedReuseWarning")

# Every kind of row whose probabilities float32 weights can stand.
MODERATE = [kind for kind in KINDS if kind not in ("subnormal", "huge")]
CALLS = {
    "plain": {},
    "k": {"top_k": 50},
    "large-k": {"top_k": 700},
    "one": {"top_k": 1},
    "p": {"top_p": 0.6},
    "min-p": {"min_p": 0.05},
    "k-p": {"top_k": 20, "top_p": 0.7, "min_p": 0.01},
    "joint": {"top_k": 20, "top_p": 0.3, "order": "joint"},
    "min-p-first": {"top_p": 0.5, "min_p": 0.1, "order": "min-p-first"},
    "temperature-last": {"top_k": 250, "top_p": 0.8, "min_p": 0.02, "order": "temperature-last"},
    "keep-ties": {"top_k": 9, "top_p": 0.43, "ties": "keep"},
    "transformers": {"top_k": 9, "top_p": 0.43, "ties": "transformers"},
    "logprob": {"logprobs": 0},
    "k-logprob": {"top_k": 33, "min_p": 0.001, "logprobs": 0},
    "p-logprob": {"top_p": 0.93, "logprobs": 0},
    "joint-logprob": {"top_k": 99, "top_p": 0.4, "min_p": 0.01, "order": "joint", "logprobs": 0},
    "keep-ties-logprob": {"top_p": 0.43, "ties": "keep", "logprobs": 0},
    "transformers-logprob": {"top_k": 300, "top_p": 0.43, "ties": "transformers", "logprobs": 0},
    "p-unfiltered": {"top_p": 0.8, "logprobs": 0, "logprobs_of": "unfiltered"},
    "k-raw": {"top_k": 3, "logprobs": 0, "logprobs_of": "raw"},
}
# Columns, the first one's id, the type, and whether they are logits.
FORMS = [
    (5, 0, np.float32, True),
    (512, 0, np.float16, False),
    (1024, 0, BFLOAT16, True),
    (1027, 70, np.float16, True),
    (1501, 0, np.float32, False),
    (2047, 1, BFLOAT16, True),
    (2048, 640, np.float32, True),
    (2051, 0, BFLOAT16, True),
    (4096, 0, np.float32, False),
    (4097, 127, np.float16, True),
    (16_500, 0, np.float32, True),
]


def every_kind(columns, dtype, logits):
    rng = np.random.default_rng(columns)
    kinds = KINDS if logits else MODERATE
    rows = np.stack([make_row(rng, kind, columns, logits, dtype) for kind in kinds])
    return rows[(rows > (-np.inf if logits else 0)).any(axis=1)]


@pytest.mark.parametrize("form", FORMS, ids=lambda form: str(form[0]))
@pytest.mark.parametrize("call", CALLS)
def test_every_kind_of_row(call, form, kernels):
    columns, offset, dtype, logits = form
    rows = every_kind(columns, dtype, logits)
    settings = CALLS[call] | {"vocab_offset": offset} | ({"temperature": 0.7} if logits else {})
    taken = routes_of(kernels, settings, rows, logits, bulk=True, crew=1)
    assert taken == {"bulk": len(rows), "held": len(rows)}


@pytest.mark.parametrize("reports", [{}, {"logprobs": 0}, {"logprobs": 0, "logprobs_of": "raw"}])
@pytest.mark.parametrize("columns", [5, 1025, 2048, 5000])
def test_greedy_rows(columns, reports, kernels):
    rows = every_kind(columns, BFLOAT16, True)
    settings = {"temperature": 0, "ties": "transformers", **reports}
    assert routes_of(kernels, settings, rows, bulk=True)["held"] == len(rows)


@pytest.mark.parametrize(("columns", "block"), [(999, 0), (999, 64), (999, 256), (4099, 0)])
def test_rows_have_their_own_settings_and_bad_ones_go_to_the_block(columns, block, kernels):
    rng = np.random.default_rng(1)
    rows = make_rows((5, 9, columns), "broad", dtype=BFLOAT16)[:, :7]
    shape = rows.shape[:-1]
    settings = {
        "seed": rng.integers(0, 2**62, shape),
        "step": rng.integers(0, 2**32, shape),
        "temperature": rng.choice([0, 0.5, 1.5], shape),
        "top_k": rng.choice([0, 3, 250, 5000], shape),
        "top_p": rng.choice([0.5, 1], shape),
        "min_p": rng.choice([0, 0.1], shape),
        "count": rng.choice([1, 500, columns - 1], shape),
    }
    rows[..., -1] = rows[0, 0, 0] = np.nan
    rows[0, 1, 0], rows[4, 6] = np.inf, -np.inf
    settings["temperature"][2, :4] = 1e30, 1e-30, 1, 1
    settings["top_p"][2, 2], settings["count"][2, 3] = 0, 0
    taken = routes_of(kernels, settings, rows, bulk=True, block=block)
    assert (taken["bulk"], taken["held"]) == (35, 28)


def test_a_negative_probability_goes_to_the_block(kernels):
    rows = make_rows((3, 700), logits=False)
    rows[1, 699] = -1e-9
    assert routes_of(kernels, {}, rows, False, bulk=True)["held"] == 2


@pytest.mark.parametrize("columns", [100, 3000])
def test_a_close_race(columns, kernels):
    """Bisection finds the neighbouring logits at which the winner changes."""
    rows = np.zeros((8, columns), np.float32)
    low, high = np.full(8, -40, np.float32), np.full(8, 40, np.float32)
    for _ in range(40):
        rows[:, 70] = middle = (low + high) / 2
        wins = REFERENCE.sample_logits(rows, seed=3, step=4) == 70
        low, high = np.where(wins, low, middle), np.where(wins, middle, high)
    for rows[:, 70] in low, high:
        assert routes_of(kernels, {}, rows, bulk=True)["held"] == 8


@pytest.mark.parametrize("spacing", [1, 700])
@pytest.mark.parametrize("reports", [{}, {"logprobs": 0}])
@pytest.mark.parametrize("nudge", [1, 1 + 2e-6])
@pytest.mark.parametrize(("order", "total"), [("joint", 16), ("k-then-p", 15), ("min-p-first", 11)])
def test_the_edge_of_the_nucleus(order, total, nudge, reports, spacing, kernels):
    rows = np.zeros((30, 5 * spacing), np.float32)
    rows[:, ::spacing] = 1, 4, 2, 2, 7
    settings = {"top_k": 4, "min_p": 0.3, "top_p": 7 / total * nudge, "order": order} | reports
    assert routes_of(kernels, settings, rows, False, bulk=True)["held"] == 30


def test_good_rows_advance(kernels):
    rows = make_rows((6, 300))
    rows[4, 0] = np.nan
    steps = kernels.put(np.arange(6))
    expected = REFERENCE.sample_logits(rows, seed=1, step=np.arange(6), check=False)
    with forced(bulk=True):
        drawn = kernels.sample_logits(rows, seed=1, step=steps, advance=True, check=False)
    assert_equal(drawn, expected)
    assert kernels.get(steps).tolist() == [1, 2, 3, 4, 4, 6]
