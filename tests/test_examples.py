"""The scripts in examples/, on the real model that they download."""

import os
import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"
QUESTION = "What is the capital of France?"


@pytest.fixture
def run(monkeypatch, capsys):
    pytest.importorskip("torch")
    pytest.importorskip("transformers")

    def run(script, *arguments):
        monkeypatch.setattr(sys, "argv", [script, *arguments])
        runpy.run_path(os.fspath(EXAMPLES / script), run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize("flags", [[], ["--from-probs"]], ids=["logits", "probs"])
def test_generate_answers_a_question(run, flags):
    assert "Paris" in run("generate.py", QUESTION, "--max-tokens=16", *flags)


def test_generate_follows_its_seed(run):
    first, again, other = (run("generate.py", "--max-tokens=12", f"--seed={s}") for s in (1, 1, 2))
    assert first == again != other


def test_batch_gives_each_request_its_own_text(run):
    lines = run("batch.py", "--max-tokens=12").splitlines()
    texts = [line.partition(": ")[2] for line in lines[::2]]
    assert "Paris" in texts[0]
    assert len(set(texts)) == 4
    assert lines[1::2] == ["  the same when drawn alone: True"] * 4


def test_speculate_gives_the_text_of_plain_decoding(run):
    lines = run("speculate.py", "--max-tokens=16").splitlines()
    plain, text, rate, same, _, rate_with_probs = (line.partition(": ")[2] for line in lines)
    assert (text, same) == (plain, "True")
    assert all(0 < int(share.rstrip("%")) < 100 for share in (rate, rate_with_probs))
