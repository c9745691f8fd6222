"""Which kernel a GPU call gets, and in what shape. It needs a C compiler, and no GPU."""

import collections
import itertools
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
Launch = collections.namedtuple("Launch", "kernel crews crew threads near workspace")
SHARED_MEMORY = {"h200": 227 << 10, "a100": 163 << 10}


@pytest.fixture(scope="module")
def dispatch(tmp_path_factory):
    program = tmp_path_factory.mktemp("dispatch") / "dispatch"
    sources = ["tests/c/dispatch.c", "cuda/dispatch.c", *ROOT.glob("csrc/core/plan/*.c")]
    folders = ["-Icsrc", "-Icsrc/include", "-Icuda"]
    subprocess.run(["cc", *folders, *sources, "-lm", "-o", program], cwd=ROOT, check=True)

    def dispatch(words="", rows=1, columns=151_936, device="h200"):
        command = [program, device, str(rows), str(columns), *words.split()]
        kernel, *numbers = subprocess.check_output(command, text=True).split()
        return Launch(kernel, *map(int, numbers))

    return dispatch


KERNELS = {
    "plain": [
        "",
        "greedy",
        "k p",
        "p",
        "k history",
        "greedy typical",
        "k row-p",
        "k row-temperature",
    ],
    "serve": [
        "p row-temperature",
        "row-count",
        "large-k",
        "p logprob",
        "k bitmask",
        "k history penalty",
        "row-p history penalty",
    ],
    "general": [
        *("typical", "top-h", "draws", "float64", "strided", "misaligned"),
        "long-history penalty typical",
    ],
}


@pytest.mark.parametrize("device", SHARED_MEMORY)
@pytest.mark.parametrize("rows", [2, 32, 1024])
@pytest.mark.parametrize("kernel", KERNELS)
def test_a_call_takes_the_leanest_kernel_that_serves_it(kernel, rows, device, dispatch):
    taken = {words: dispatch(words, rows, device=device).kernel for words in KERNELS[kernel]}
    assert taken == dict.fromkeys(KERNELS[kernel], kernel)


def test_masses_are_summed_on_chance_only_for_split_rows(dispatch):
    assert [dispatch("row-p", rows).kernel for rows in (8, 1024)] == ["plain", "serve"]


def test_rows_split_only_while_the_gpu_has_room(dispatch):
    assert [dispatch(rows=rows).crew for rows in (1, 8, 32, 64, 128, 1024)] == [10, 8, 3, 2, 1, 1]
    assert dispatch(columns=4096).crew == dispatch(device="a100").crew == 1


def test_a_long_row_is_split_to_keep_its_summary_near(dispatch):
    launch = dispatch(rows=1024, columns=2**21)
    assert (launch.kernel, launch.workspace, launch.crew > 1) == ("plain", 0, True)
    assert dispatch(rows=1024, columns=2**21, device="a100").kernel == "general"


def test_many_short_rows_go_in_bulk(dispatch):
    for words in "", "greedy", "large-k p", "row-count row-p":
        assert dispatch(words, 4097, 2048)[:4] == ("bulk", 1025, 1, 128)
        assert dispatch(words, 4097, 2049)[:4] == ("bulk", 4097, 1, 64)
        assert dispatch(words, 4097, 8192)[:4] == ("bulk", 4097, 1, 128)
    assert dispatch("", 4097, 8193).kernel == "plain"
    assert dispatch("k bitmask", 4097, 2048).kernel == "serve"
    assert [dispatch("k p", rows, 2048).kernel for rows in (200, 4097)] == ["plain", "bulk"]
    assert [dispatch("p logprob", 1, n).kernel for n in (2048, 2049)] == ["bulk", "serve"]


def test_many_draws_spread_over_idle_multiprocessors(dispatch):
    assert [dispatch("many-draws", rows).crews for rows in (1, 50, 200)] == [132, 100, 200]
    assert dispatch("draws").crews == 1


def test_workspace_does_not_grow_with_the_batch(dispatch):
    some, many = (dispatch("long-history penalty", rows, 2**22) for rows in (1000, 100_000))
    assert some.workspace == many.workspace > 0


@pytest.mark.parametrize("device", SHARED_MEMORY)
def test_every_shape_can_be_launched(device, dispatch):
    calls = ["k p", "row-p history penalty logprob", "long-history penalty typical"]
    for words, rows, columns in itertools.product(
        calls, (1, 7, 33, 200, 70_000), (1, 1000, 50_257, 262_144, 2**24)
    ):
        launch = dispatch(words, rows, columns, device)
        assert launch.threads in (64, 128, 256, 512)
        assert launch.threads >= 32 * launch.crew
        assert launch.near + 7168 <= SHARED_MEMORY[device]
        crews = -(-rows // 4) if words == "k p" and launch.kernel == "bulk" else rows
        assert launch.kernel == "general" or (launch.crews, launch.workspace) == (crews, 0)
