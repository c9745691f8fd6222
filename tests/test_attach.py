"""tokendraw.transformers.attach: plain `generate`'s text, and tokendraw's own keywords."""

import copy
import pickle

import pytest

import tokendraw
from test_transformers import (
    ALL_BANS,
    EVERYTHING,
    PAD,
    VOCAB,
    ours,
    padded_batch,
    tiny_model,
    torch,
    transformers,
)

KINDS = ["decoder", "encoder-decoder"]
SEEDS = [11, 22, 2**64 - 1]
OWN = {
    **{"top_n_sigma": 2.5, "xtc_probability": 0.5, "xtc_threshold": 0.02, "min_keep": 2},
    **{"dry_multiplier": 3.0, "dry_allowed_length": 1, "frequency_penalty": 1.0},
    **{"bias": {7: 9.0, 8: 9.0, PAD: 9.0}, "exempt": [8], "penalty_window": 6},
}
THEIRS = {"temperature": 1.7, "top_k": 300, "top_p": 0.95, "repetition_penalty": 1.6}
ENDLESS = {"eos_token_id": VOCAB}


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, torch):
    return request.param


def run(model, manual_seed=1, **arguments):
    """The result, and the next numbers of the default generator."""
    torch.manual_seed(manual_seed)
    defaults = {"do_sample": True, "max_new_tokens": 12, **padded_batch(model)}
    return model.generate(**defaults | arguments), torch.rand(4, device=model.device).tolist()


def attached(kind, device, **settings):
    return ours.attach(copy.deepcopy(tiny_model(kind, device)), **settings)


@pytest.fixture
def model(device):
    return attached("decoder", device)


def check_steps(model, settings, between=lambda scores: scores, **arguments):
    """Each token must be that of one plain call on the step's logits and the unpadded text."""
    wanted = {"return_dict_in_generate": True, "output_logits": True, **ENDLESS}
    result, _ = run(model, **wanted, **arguments)
    ids, prompt = result.sequences.clone(), result.sequences.shape[1] - len(result.logits)
    if not model.config.is_encoder_decoder:
        ids[:, :prompt][~padded_batch(model)["attention_mask"]] = -1
    for length, logits in enumerate(result.logits, prompt):
        text = {"history": ids[:, :length], "prompt_length": prompt, "ties": "transformers"}
        text["step"] = (text["history"] >= 0).sum(-1)
        expected = tokendraw.sample_logits(between(logits), **text, **settings)
        assert ids[:, length].tolist() == expected.tolist()
        if result.scores:
            kept = tokendraw.filter_logits(between(logits), **text, **settings)
            torch.testing.assert_close(result.scores[length - prompt], kept)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "settings",
    [
        {},
        EVERYTHING | ALL_BANS | {"top_h": 0.8, "num_return_sequences": 2},
        ALL_BANS | {"do_sample": False, "repetition_penalty": 1.3},
        {"num_beams": 2},
    ],
    ids=",".join,
)
def test_without_keywords_the_text_is_plain_generates(kind, settings, device):
    plain, after = run(tiny_model(kind, device), **settings)
    drawn, drawn_after = run(attached(kind, device), **settings)
    assert (drawn.tolist(), drawn_after) == (plain.tolist(), after)


def test_assisted_generation_is_left_alone():
    def text(model, assistant):
        ids = padded_batch(model)["input_ids"][1:2]
        arguments = {"assistant_model": assistant} if assistant else {"prompt_lookup_num_tokens": 2}
        return run(model, input_ids=ids, attention_mask=ids >= 0, **arguments)[0].tolist()

    plain = tiny_model("decoder", "cpu")
    assert text(attached("decoder", "cpu"), None) == text(plain, None)
    expected = text(plain, copy.deepcopy(plain))
    assert text(attached("decoder", "cpu"), attached("decoder", "cpu")) == expected


def test_tokendraw_draws_and_reads_no_frame(model, monkeypatch):
    monkeypatch.delattr(torch, "multinomial")
    monkeypatch.delattr(tokendraw._native, "filter_logits")
    monkeypatch.delattr(tokendraw._generate_call, "variables")
    assert run(model, **THEIRS)[0].tolist() != run(model, **THEIRS, **OWN)[0].tolist()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("output_scores", [False, True])
@pytest.mark.parametrize("order", ["k-then-p", "temperature-last"])
def test_own_keywords_join_the_configs_in_one_order(kind, output_scores, order, device):
    settings = OWN | THEIRS | {"seed": SEEDS, "order": order}
    check_steps(attached(kind, device), settings, **settings, output_scores=output_scores)


def test_own_bans_join_the_configs(model):
    own = OWN | THEIRS | {"seed": 5, "banned": range(400), "banned_sequences": [[4, 999]]}
    theirs = {
        "suppress_tokens": [*range(400, 900)],
        "bad_words_ids": [[t] for t in range(900, 950)],
    }
    check_steps(model, own | {"banned": range(950)}, **own, **theirs)


def test_own_edits_stay_with_the_penalty_when_a_processor_follows_it(model):
    def ban_odd_tokens(scores):
        return scores.masked_fill(torch.arange(VOCAB, device=scores.device) % 2 == 1, -torch.inf)

    settings = OWN | THEIRS | {"seed": SEEDS, "no_repeat_ngram_size": 1, "ngram_window": 3}
    processors = [lambda ids, scores: ban_odd_tokens(scores)]
    check_steps(model, settings, ban_odd_tokens, **settings, logits_processor=processors)
    assert len(processors) == 1


def test_a_callers_penalty_keeps_its_window(model):
    penalty = [transformers.RepetitionPenaltyLogitsProcessor(0.01, prompt_ignore_length=5)]
    expected = run(model, logits_processor=penalty)[0]
    assert torch.equal(run(model, logits_processor=penalty, min_keep=1)[0], expected)


def test_a_watermark_comes_after_our_filters(model):
    marked = {"watermarking_config": transformers.WatermarkingConfig(bias=50.0), "top_k": 0}
    best = run(model, do_sample=False)[0]
    assert torch.equal(run(model, **marked, top_n_sigma=1e-9, seed=3)[0], best)
    assert not torch.equal(run(model, **marked, seed=3)[0], run(model, top_k=0, seed=3)[0])


def test_greedy_decoding_takes_the_edits_and_names_the_filters(model):
    settings = OWN | {"repetition_penalty": 1.6}
    with pytest.warns(UserWarning, match="xtc_probability.* no effect .* do_sample=True"):
        check_steps(model, settings | {"temperature": 0}, **settings, do_sample=False)


def test_a_request_has_one_text_in_any_batch(device):
    model = attached("decoder", device).double()  # so that padding does not move the logits
    settings = OWN | THEIRS | ENDLESS | {"num_return_sequences": 2, "max_new_tokens": 12}
    each = {"seed": SEEDS, "banned": [range(9, 500), [], None], "presence_penalty": [0, 2, None]}
    each["bias"] = [{7: 9.0}, {PAD: 9.0}, {8: 5.0, 9: 5.0}]
    together = model.generate(**padded_batch(model), **settings | each, do_sample=True)
    for row, start in enumerate([3, 0, 1]):
        prompt = {name: x[row : row + 1, start:] for name, x in padded_batch(model).items()}
        own = {name: values[row : row + 1] for name, values in each.items()}
        alone = model.generate(**prompt, **settings | own, do_sample=True)
        assert alone.tolist() == together[2 * row : 2 * row + 2, start:].tolist()
        assert alone[0].tolist() != alone[1].tolist()


def test_torchs_generator_governs_a_call_without_a_seed(model):
    def text(manual_seed, **settings):
        return run(model, manual_seed, xtc_threshold=0.01, **settings)[0].tolist()

    assert text(1, xtc_probability=0.5) == text(1, xtc_probability=0.5)
    assert text(1, xtc_probability=0.5) not in (text(2, xtc_probability=0.5), text(1))
    assert text(1, xtc_probability=0) == run(tiny_model("decoder", model.device.type))[0].tolist()
    generator = torch.Generator(model.device).manual_seed(1)
    assert text(2, seed=generator, renormalize_logits=True) == text(1)


def test_defaults_can_be_overridden_replaced_and_copied():
    def text(model, **settings):
        return run(model, **settings)[0].tolist()

    bare, model = attached("decoder", "cpu"), attached("decoder", "cpu", seed=4, top_n_sigma=1.0)
    expected = text(bare, seed=4, top_n_sigma=1.0)
    twins = copy.deepcopy(model), pickle.loads(pickle.dumps(model))
    assert text(model) == expected != text(model, top_n_sigma=None) == text(bare, seed=4)
    assert text(ours.attach(model)) == text(bare)
    model.lm_head = None  # the twins must not run this one
    assert [text(twin) for twin in twins] == [expected, expected]


def test_arguments_by_position(model):
    ids = padded_batch(model)["input_ids"][1:2]
    config = transformers.GenerationConfig(do_sample=True, max_new_tokens=4)
    processors = [transformers.SuppressTokensLogitsProcessor(range(900), model.device)]
    assert model.generate(ids, config, processors, seed=1)[0, 5:].min() >= 900
    assert config.do_sample


def test_embeddings_in_place_of_ids(model):
    embeddings = model.get_input_embeddings()(padded_batch(model)["input_ids"])
    settings = {"seed": 1, "presence_penalty": 99, "bias": {7: 50.0}}
    text, _ = run(model, input_ids=None, inputs_embeds=embeddings, **settings)
    assert (text == 7).sum(-1).tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"num_beams": 2}, "seed cannot be used with beam_sample"),
        ({"prompt_lookup_num_tokens": 2}, "seed cannot be used with assisted_generation"),
        ({"custom_generate": ours.generate}, "seed cannot be used with custom_generate"),
        ({"lane": 0, "num_return_sequences": 2}, "lane numbers the sequences"),
        ({"dry_base": -1}, "dry_base is -1"),
        ({"top_n_sigma": [1, 2]}, r"top_n_sigma has shape \(2,\)"),
        ({"top_n_sgima": 1}, "not used by the model.*top_n_sgima"),
    ],
)
def test_what_generate_refuses(arguments, message):
    model = attached("decoder", "cpu")
    one = {name: x[1:2] for name, x in padded_batch(model).items()}
    with pytest.raises(ValueError, match=message):
        model.generate(**one, do_sample=True, max_new_tokens=2, seed=1, **arguments)


@pytest.mark.parametrize(
    ("name", "remedy"),
    [("top_p", "generation_config"), ("step", "input_ids"), ("min_tokens", "min_new"), ("n", "")],
)
def test_what_attach_refuses(name, remedy):
    with pytest.raises(TypeError, match=f"attach takes no {name}; .*{remedy}"):
        attached("decoder", "cpu", **{name: 1})
    with pytest.raises(TypeError, match="model has type Linear"):
        ours.attach(torch.nn.Linear(1, 1))


def test_keywords_are_not_lost_in_a_wrapper():
    class Wrapper:
        device = "cpu"

        def generate(self, *arguments, **keywords):
            return tiny_model("decoder", "cpu").generate(*arguments, **keywords)

        def __getattr__(self, name):
            return getattr(tiny_model("decoder", "cpu"), name)

    model = ours.attach(Wrapper())
    assert torch.equal(run(model)[0], run(Wrapper())[0])
    with pytest.raises(ValueError, match="attach tokendraw to that one"):
        run(model, top_n_sigma=1.0)


def test_a_pipeline_with_a_seed_for_each_request_a_streamer_and_stop_strings():
    pipe = transformers.pipeline("text-generation", "distilbert/distilgpt2", device="cpu")
    pipe.tokenizer.pad_token, pipe.tokenizer.padding_side = pipe.tokenizer.eos_token, "left"
    ours.attach(pipe.model, dry_multiplier=0.8)
    prompts = ["Once", "The keeper of the lighthouse"]
    settings = {"do_sample": True, "max_new_tokens": 6, "top_n_sigma": 1.5}
    together = pipe(prompts, batch_size=2, seed=[1, 2], **settings)
    assert together == [pipe(text, seed=seed, **settings) for seed, text in enumerate(prompts, 1)]
    assert together[0] != pipe(prompts[0], seed=2, **settings)

    whole = together[1][0]["generated_text"]
    stop = whole[len(prompts[1]) :].split()[1]
    streamer = transformers.TextIteratorStreamer(pipe.tokenizer, timeout=1)
    stops = {"stop_strings": [stop], "tokenizer": pipe.tokenizer, "streamer": streamer}
    [cut] = pipe(prompts[1], seed=2, **settings, **stops)
    assert "".join(streamer) == cut["generated_text"] != whole
    assert whole.startswith(cut["generated_text"])


def test_whisper():
    model = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    sound = torch.randn(1, 80, 3000, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        heard = {"encoder_outputs": model.model.encoder(sound), "language": "en"}

    def text(**settings):
        torch.manual_seed(1)
        return model.generate(**heard, temperature=1.5, max_new_tokens=6, **settings).tolist()

    plain = text()
    assert text(custom_generate=ours.generate) == plain
    ours.attach(model)
    assert text() == plain
    assert not {*text(banned=plain[0], dry_multiplier=0.8)[0]} & {*plain[0]}
