"""The scripts in examples/, on the real models that they download."""

import os
import re
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

from tokendraw.reference import arrival_times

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


def test_batch_ends_each_request_by_itself(run):
    ends, texts = zip(*(line.split(": ", 1) for line in run("batch.py").splitlines()), strict=True)
    assert ends[0].startswith("stop") and "Paris" in texts[0] and "<|im_end|>" in texts[0]
    assert ends[1:] == ("length after 20 tokens", "length after 12 tokens")
    assert not texts[1].startswith(texts[2][:-1])


def test_speculate_gives_the_text_of_plain_decoding_in_fewer_passes(run):
    output = run("speculate.py", "--max-tokens=16")
    passes, texts = zip(*re.findall(r"(\d+) passes: (.*)", output), strict=True)
    assert texts[0] == texts[1] != texts[2]
    assert passes[0] == "16" and 4 < int(passes[1]) < 16 and 4 < int(passes[2]) < 16


def test_grpo_raises_its_reward(run):
    rewards = [float(each) for each in re.findall(r"reward ([\d.]+)", run("grpo.py", "--steps=4"))]
    assert len(rewards) == 4
    assert rewards[-1] > rewards[0] + 0.2


def test_graph_times_the_eager_loops_on_a_cpu(run):
    output = run("graph.py", "--device=cpu", "--batch=2", "--max-tokens=4")
    assert re.findall(r"(\w+), eager: [1-9][\d,]* tokens", output) == ["torch", "tokendraw"]


@pytest.fixture(scope="module")
def graph():
    """The names of graph.py, with its model and a batch of prompts that needs padding."""
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    it = SimpleNamespace(**runpy.run_path(os.fspath(EXAMPLES / "graph.py")))
    tokenizer = transformers.AutoTokenizer.from_pretrained(it.MODEL, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    it.prompts = tokenizer(it.PROMPTS, padding=True, return_tensors="pt")
    assert not it.prompts.attention_mask.all()
    it.model = transformers.AutoModelForCausalLM.from_pretrained(it.MODEL, dtype=torch.float64)
    it.model.requires_grad_(False)
    return it


def test_graph_replays_a_traced_forward_pass_rightly(graph, torch):
    """A trace freezes Python's state as a capture does, and refuses to read a tensor's value."""
    from torch.fx.experimental.proxy_tensor import make_fx

    ids, mask = graph.prompts.input_ids, graph.prompts.attention_mask
    more = torch.arange(100, 120).reshape(4, 5)
    forward = graph.StaticModel(graph.model, mask, 5)
    forward(ids)
    replay = make_fx(lambda tokens: forward(tokens))(more[:, :1])
    assert "lift_fresh" not in replay.code  # a tensor made from host data
    replayed = torch.stack([replay(more[:, [step]]) for step in range(1, 5)], dim=1)
    for row in range(4):
        text = torch.cat([ids[row][mask[row].bool()], more[row]])
        torch.testing.assert_close(replayed[row], graph.model(text[None]).logits[0, -4:])


def test_graph_gives_both_sides_the_same_job(graph, torch):
    """Given tokendraw's noise, the torch code draws, records and stops as tokendraw does."""
    eos, steps = 15, 24  # a full stop, so that some texts end early
    ours = graph.with_tokendraw(graph.prompts, steps, eos)
    theirs = graph.WithTorch(graph.prompts, steps, eos)
    forward = graph.StaticModel(graph.model, graph.prompts.attention_mask, steps)
    unseen, lengths = graph.prompts.input_ids, graph.prompts.attention_mask.sum(1, keepdim=True)

    def their_noise(times):
        ids = logits.topk(graph.TOP_K).indices  # by now they have penalised it in place
        lanes = torch.arange(4)[:, None]
        return torch.tensor(arrival_times(ids, 0, lengths + step, lanes))

    with mock.patch.object(torch.Tensor, "exponential_", their_noise):
        for step in range(steps):  # noqa: B007
            logits = forward(unseen).float()
            unseen = ours.draw(logits)[:, None]
            assert theirs.draw(logits).tolist() == unseen[:, 0].tolist()
    assert "stop" in ours.reasons()
    assert theirs.lengths[:, 0].tolist() == ours.lengths.tolist()
    torch.testing.assert_close(theirs.logprobs[:, -steps:], ours.logprobs, atol=1e-4, rtol=0)
