"""The benchmark measures what it says, and notices a wrong result or a slower build."""

import shutil
import sys
from dataclasses import replace
from itertools import chain, repeat
from pathlib import Path

import numpy as np
import pytest

import tokendraw

sys.path.append(str(Path(__file__).parents[1]))

from benchmarks import (
    card,
    card_tables,
    comparison,
    output_layer,
    peers,
    recorded,
    report,
    score_cases,
    score_jobs,
    steps,
)
from benchmarks.__main__ import main
from benchmarks.arrays import arrays_on
from benchmarks.builds import Build
from benchmarks.checks import Checks, difference
from benchmarks.jobs import jobs_for
from benchmarks.measure import Bench
from benchmarks.results import OTHER, OURS, Result, Run
from benchmarks.sections import SECTIONS

CPU = arrays_on("cpu")


class StoppedClock:
    resolution = 0.0

    def once(self, call):
        return 1e-5

    def time(self, jobs, calls, once):
        return 1e-5


@pytest.fixture(scope="module")
def checks():
    with Checks(1) as pool:
        yield pool


def small(case):
    return replace(card.for_cpu(case), vocab=1000)


def measured(case, checks, builds):
    result = Result.of("cpu-card", case)
    Bench(CPU, StoppedClock(), builds, checks).measure(case, result)
    checks.settle()
    return result


def altered_build(folder, change):
    """A copy of this build, whose `sample_logits` passes its result through `change`."""
    shutil.copytree(Path(tokendraw.__file__).parent, folder)
    with (folder / "__init__.py").open("a") as source:
        source.write(f"sample_logits = lambda *a, **k: ({change})(_native.sample_logits(*a, **k))")
    return Build(folder)


@pytest.mark.parametrize("entry", [*card.EVERYDAY, *card.CLIFFS], ids=lambda x: x.case.job)
def test_each_call_of_the_card_passes_its_check(entry, checks):
    result = measured(small(entry.case), checks, {OURS: Build()})
    assert result.failures == {}
    assert result.time(OURS) == pytest.approx(10)


@pytest.mark.parametrize("case", [*steps.STEPS, *steps.KEYWORDS], ids=lambda x: x.job)
def test_each_step_and_its_baseline_pass_their_checks(case, checks):
    case = replace(small(case), baseline=small(case.baseline))
    result = measured(case, checks, {OURS: Build()})
    assert result.failures == {}
    assert result.ratio("baseline") == pytest.approx(1)


def test_a_wrong_token_fails_and_loses_its_time(checks, tmp_path):
    wrong = altered_build(tmp_path / "copy", "lambda tokens: tokens ^ 1")
    result = measured(small(card.K_P), checks, {OURS: wrong})
    assert "tokens[0] is" in result.failures[OURS]
    assert result.time(OURS) is None


def test_a_wrong_number_is_blamed_on_its_build_alone(checks, tmp_path):
    wrong = altered_build(tmp_path / "copy", "lambda draw: (draw.entropy.__imul__(1.001), draw)[1]")
    result = measured(small(card.RL), checks, {OURS: Build(), OTHER: wrong})
    assert list(result.failures) == [OTHER]
    assert "entropy[0] is" in result.failures[OTHER]
    assert sys.modules["tokendraw"] is tokendraw


@pytest.mark.parametrize(
    ("first", "later", "listed"), [(1.2, 1.0, False), (1.05, 1.05, True), (1.02, 9.0, False)]
)
def test_only_a_lasting_loss_is_listed(first, later, listed):
    result = Result.of("gpu-card", card.K_P)
    ours = chain([first], repeat(later))
    comparison.time_in_turn({OURS: lambda: next(ours), OTHER: lambda: 1.0}, result)
    assert (result.name in "\n".join(comparison.summary([result]))) == listed


def small_score(case):
    return replace(case, vocab=500, batch=min(case.batch, 1024), distinct=16)


def scored(case, checks, device="cpu"):
    from benchmarks.scoring import ScoreBench

    result = Result.of("gpu-score", case)
    bench = ScoreBench(device, {OURS: Build()}, checks, peers.find(["torch"], {}, peers.SCORERS))
    bench.clock = StoppedClock()
    bench.measure(case, result)
    checks.settle()
    return result


@pytest.fixture
def own_threads(torch):
    """The benchmark sets torch's thread count."""
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


@pytest.mark.usefixtures("own_threads")
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    "case", [*score_cases.on_gpu(), *score_cases.neighbours()], ids=lambda x: x.job
)
def test_each_call_of_score_passes_its_check(case, device, checks):
    result = scored(small_score(case), checks, device)
    assert result.failures == {}
    assert result.ratio("read") == pytest.approx(1)
    assert (OURS in result.memory) == (device == "cuda")


@pytest.mark.usefixtures("own_threads")
def test_a_wrong_gradient_fails_and_loses_its_time(checks, monkeypatch):
    monkeypatch.setattr("torch.autograd.grad", lambda used, logits, upstream: [0 * logits])
    result = scored(small_score(score_cases.with_backward(score_cases.BOTH)), checks)
    assert "gradient[" in result.failures[OURS]
    assert result.time(OURS) is None


@pytest.mark.parametrize(
    "change", [{}, {"per_row": True}, {"skipped": 0.5}, {"entropy": False}], ids=str
)
def test_torch_does_the_same_job_as_score(torch, change):
    from benchmarks.arrays import TorchArrays
    from benchmarks.peers import log_softmax

    arrays = TorchArrays("cpu")
    job = score_jobs.job_for(
        arrays, replace(small_score(score_cases.BOTH), backward=True, **change)
    )
    names = ["logprob", *["entropy"] * job.case.entropy, "gradient"]
    results = log_softmax.run(log_softmax.score, job)
    for place in (0, 0), (1, 511):
        got = {name: arrays.get(x[place].detach()) for name, x in zip(names, results, strict=True)}
        right = score_jobs.expected(arrays, job, *place)()
        assert difference(got, {name: right[name] for name in names}) is None


def test_a_saved_score_shows_each_peer_and_target(tmp_path):
    result = Result.of("gpu-score", next(score_cases.on_gpu()))
    result.microseconds = {OURS: 330, "read": 300, "torch": 3300, "Liger": 297}
    result.memory = {OURS: 0.02, "torch": 6.0}
    result.fail("torch.compile", RuntimeError("no compiler"))
    Run("command", {}, [result]).save(tmp_path / "run.json")
    text = report.markdown([Run.load(tmp_path / "run.json")])
    assert "| 330 | 300 | 1.10 | 2.00% | 3,300 (10.0x, 600%) | 297 (0.90x) | failed |" in text
    assert "✓ 1.15x read, ✗ 1% more memory, ? as fast as torch.compile, ✗ as fast as Liger" in text


def test_the_servers_operands_are_as_described():
    (job,) = jobs_for(CPU, replace(small(card.SERVER), vocab=4096, batch=256), captured=False)
    assert len(np.unique(job.rows, axis=0)) == 32
    allowed = np.unpackbits(job.settings["bitmask"].view(np.uint8), axis=1).sum(1)
    assert allowed[:3] == pytest.approx([0.97 * 4096, 0.97 * 4096, 100], rel=0.01)
    likely = np.isin(job.settings["history"][0], np.argsort(job.rows[0])[-300:])
    assert likely.mean() == pytest.approx(1 / 3 + 2 / 3 * 300 / 4096, abs=0.02)
    assert job.settings["temperature"][:5].tolist() == pytest.approx([0, 1, 1, 1, 0.8])


@pytest.mark.parametrize("batch", [1, 64])
def test_the_output_layer_writes_the_cases_rows(torch, batch):
    from benchmarks.arrays import TorchArrays

    arrays = TorchArrays("cpu")
    jobs = jobs_for(arrays, replace(card.K_P, vocab=100, batch=batch), captured=True)
    for job in output_layer.before_each(arrays, jobs):
        rows = job.rows.clone()
        job.rows.zero_()
        job.before()
        assert torch.equal(job.rows, rows)


def test_distilgpt2s_nuclei_lie_between_peaked_and_broad():
    def nucleus(rows):
        return np.median(tokendraw.sample_logits(rows, **card.RL.settings).support)

    peaked, broad = (
        jobs_for(CPU, replace(card.for_cpu(card.P), rows=kind, vocab=50_257), False)[0].rows
        for kind in ("peaked", "broad")
    )
    assert nucleus(peaked) < nucleus(recorded.gpt2_logits()) < nucleus(broad)


def test_a_sweep_compares_neighbours_on_one_axis_only():
    results = [Result.of("gpu-sweep", case) for case in card.around(card.K_P, ["dtype"])]
    for result in results:
        high = result.axis == "top_k" and int(result.point) > 64
        result.microseconds[OURS] = 99 if result.axis == "dtype" else 30 if high else 10
    assert max(card_tables.steps(results)) == (3, "top_k 64 to 100: 10 to 30")


def test_the_grid_follows_its_seed(monkeypatch, capsys):
    def listed(*options):
        monkeypatch.setattr(sys, "argv", ["benchmarks", "gpu-grid", "--list", *options])
        main()
        return capsys.readouterr().out.splitlines()

    monkeypatch.setenv("TOKENDRAW_THREADS", "1")  # main sets it, and this puts it back
    assert listed() == listed("--grid-seed", "0") != listed("--grid-seed", "1")
    assert len(listed("--grid-seed", "1")) == card.GRID_CASES


def test_the_grid_lists_its_worst_cases_first():
    results = [Result.of("gpu-grid", case) for case in card.grid()]
    for cost, x in enumerate(results[1:], 1):
        x.microseconds[OURS] = cost * card.floor(x.batch, x.vocab, x.dtype)
    lines = list(card_tables.grid(results, "cuda", targets=False))
    assert lines[0] == "- tokendraw, 199 cases: 100 / 179 / 199"
    assert [int(line.split("|")[1]) for line in lines[4:]] == list(range(199, 179, -1))
    assert lines[4].endswith(f"| {results[-1].point} |")


def test_a_saved_card_shows_the_best_peer_and_no_target(tmp_path):
    result = Result.of("gpu-card", next(card.on_gpu(card.EVERYDAY)))
    result.microseconds = {OURS: 7, "argmax": 8.5, "vLLM: argmax": 4, "SGLang": 2}
    Run("command", {}, [result]).save(tmp_path / "run.json")
    runs = [Run.load(tmp_path / "run.json")]
    assert "| greedy | 7.0 | 8.5 | 2.0 (SGLang) |" in report.markdown(runs, targets=False)
    assert "| greedy | 7.0 | 8.5 | 3.5✗ | 2.0 (SGLang) |" in report.markdown(runs)


@pytest.mark.parametrize("section", SECTIONS)
def test_each_case_has_a_name_of_its_own(section):
    names = [case.name for case in SECTIONS[section].cases]
    assert len(set(names)) == len(names) > 0
