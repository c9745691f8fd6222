"""tokendraw.transformers against plain `generate`: the same text, and the same generator after."""

import copy
import functools
import importlib.util
import inspect
import sys

import pytest

import tokendraw

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
ours = importlib.import_module("tokendraw.transformers")
tails = importlib.import_module("tokendraw._generate_tail")

VOCAB = 1000
PAD, END = 0, 1
EVERYTHING = {
    "repetition_penalty": 1.3,
    "no_repeat_ngram_size": 2,
    "temperature": 1.4,
    "top_k": 200,
    "top_p": 0.97,
    "min_p": 0.002,
    "typical_p": 0.95,
    "epsilon_cutoff": 0.002,
    "eta_cutoff": 0.004,
}
# Each bans so much that the text must change.
ENDS = {"eos_token_id": list(range(500, VOCAB))}
BANS = [
    {"suppress_tokens": list(range(3, 700))},
    {"begin_suppress_tokens": list(range(3, 990))},
    {"bad_words_ids": [[END], *([token] for token in range(3, 700))]},
    ENDS | {"min_new_tokens": 5},
    ENDS | {"min_length": 8},
]
ALL_BANS = ENDS | {
    "suppress_tokens": list(range(100, 200)),
    "begin_suppress_tokens": list(range(200, 400)),
    "bad_words_ids": [[END], [5], *([last, token] for last in (3, 4, 7) for token in range(100))],
    "min_new_tokens": 5,
}
SETTINGS = [
    *BANS,
    EVERYTHING | ALL_BANS | {"top_h": 0.8},
    ALL_BANS | {"do_sample": False},
    ALL_BANS | {"forced_eos_token_id": 9, "repetition_penalty": 1.3},
    *({"top_k": 0, "temperature": 3.0, "top_h": share} for share in (0.4, 1.0)),
    {},
    {"top_k": 0},
    *({"top_k": 0, name: value} for name, value in [("top_p", 0.6), ("min_p", 0.2)]),
    {"top_k": 0, "typical_p": 0.4},
    {"top_k": 0, "epsilon_cutoff": 0.03},
    {"top_k": 0, "eta_cutoff": 0.5},
    {"top_k": 3, "repetition_penalty": 0.5, "no_repeat_ngram_size": 2},
    EVERYTHING,
    EVERYTHING | {"min_new_tokens": 4, "bad_words_ids": [[5], [6, 7]], "top_h": 0.8},
    EVERYTHING | {"renormalize_logits": True, "num_return_sequences": 2},
    EVERYTHING | {"watermarking_config": transformers.WatermarkingConfig()},
    EVERYTHING | {"use_cache": False},
    {"do_sample": False},
    {"do_sample": False, "repetition_penalty": 0.5, "no_repeat_ngram_size": 2},
]


@functools.cache
def tiny_model(kind, device):
    torch.manual_seed(0)
    tokens = {"vocab_size": VOCAB, "pad_token_id": PAD, "eos_token_id": END, "bos_token_id": 2}
    if kind == "decoder":
        config = transformers.GPT2Config(
            n_embd=32, n_layer=1, n_head=2, initializer_range=0.4, **tokens
        )
        return transformers.GPT2LMHeadModel(config).to(device).eval()
    config = transformers.T5Config(
        d_model=32, d_ff=32, num_layers=1, num_heads=2, decoder_start_token_id=PAD, **tokens
    )
    return transformers.T5ForConditionalGeneration(config).to(device).eval()


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, torch):
    return request.param


@pytest.fixture
def model(device):
    return tiny_model("decoder", device)


def padded_batch(model):
    ids = torch.tensor([[PAD, PAD, PAD, 9, 4], [7, 8, 7, 8, 7], [PAD, 3, 30, 300, 3]])
    return {"input_ids": ids.to(model.device), "attention_mask": (ids != PAD).to(model.device)}


def run(model, seed=1, **arguments):
    """The result, and the next numbers of the default generator."""
    torch.manual_seed(seed)
    defaults = {"do_sample": True, "max_new_tokens": 12, **padded_batch(model)}
    return model.generate(**defaults | arguments), torch.rand(4, device=model.device).tolist()


def same_text(model, **arguments):
    plain, plain_after = run(model, **arguments)
    drawn, drawn_after = run(model, **arguments, custom_generate=ours.generate)
    assert drawn.tolist() == plain.tolist()
    assert drawn_after == plain_after
    return drawn


@pytest.mark.parametrize("kind", ["decoder", "encoder-decoder"])
@pytest.mark.parametrize("settings", SETTINGS, ids=",".join)
def test_same_text(kind, settings, device):
    for seed in range(2):
        same_text(tiny_model(kind, device), seed=seed, **settings)


def test_real_model_with_padding_and_its_own_config():
    name = "distilbert/distilgpt2"
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    batch = tokenizer(["Once", "The keeper of the lighthouse"], padding=True, return_tensors="pt")
    default = same_text(model, **batch, max_new_tokens=8)
    model.generation_config.update(do_sample=True, **EVERYTHING)
    assert same_text(model, **batch, max_new_tokens=8).tolist() != default.tolist()
    assert model.generation_config.do_sample


def test_tokendraw_does_the_work(model, monkeypatch):
    settings = EVERYTHING | ALL_BANS | {"top_h": 0.9, "renormalize_logits": True}
    expected, _ = run(model, **settings)
    monkeypatch.delattr(torch, "multinomial")
    for processor in tails.STAGES:
        monkeypatch.setattr(processor, "__call__", None)
    monkeypatch.delattr(tokendraw._native, "filter_logits")
    drawn, _ = run(model, **settings, custom_generate=ours.generate)
    assert torch.equal(drawn, expected)


@pytest.mark.parametrize("ban", BANS, ids=",".join)
def test_each_ban_changes_the_text(model, ban):
    without = {name: value for name, value in ban.items() if name in ENDS}
    assert run(model, **ban)[0].tolist() != run(model, **without)[0].tolist()


@pytest.mark.parametrize("kind", ["decoder", "encoder-decoder"])
def test_bad_words_that_the_text_would_have(kind, device):
    model = tiny_model(kind, device)
    text = run(model)[0].tolist()
    words = [text[0][-7:-4], text[1][-9:-7], text[2][-6:-1], text[2][:-11]]
    assert same_text(model, bad_words_ids=words).tolist() != text


def test_rows_end_at_different_times(model):
    text = same_text(model, eos_token_id=list(range(800, VOCAB)), max_new_tokens=60)
    lengths = (text[:, 5:] != PAD).sum(-1).tolist()
    assert min(lengths) < max(lengths) < 60


def test_the_callers_processors_keep_their_place(model):
    class Inverted(transformers.TopKLogitsWarper):
        def __call__(self, input_ids, scores):
            return super().__call__(input_ids, -scores)

    for processors in [
        [Inverted(20)],
        [transformers.TopPLogitsWarper(0.5), transformers.TemperatureLogitsWarper(4.0)],
        [transformers.TopKLogitsWarper(9), transformers.RepetitionPenaltyLogitsProcessor(0.3)],
        [transformers.TopKLogitsWarper(2, filter_value=0.0)],
        [transformers.TopPLogitsWarper(0.01, min_tokens_to_keep=5)],
        [transformers.RepetitionPenaltyLogitsProcessor(0.01, prompt_ignore_length=5)],
    ]:
        given = transformers.LogitsProcessorList(processors)
        same_text(model, logits_processor=given, top_k=0)
        assert given == processors


def test_a_later_processor_may_mend_a_row(model):
    model = copy.deepcopy(model)
    model.lm_head.register_forward_hook(lambda *call: call[-1].masked_fill(call[-1] < 0, torch.nan))
    same_text(model, repetition_penalty=1.3, remove_invalid_values=True)


def test_embeddings_in_place_of_ids(model):
    embeddings = model.get_input_embeddings()(padded_batch(model)["input_ids"])
    same_text(model, input_ids=None, inputs_embeds=embeddings, no_repeat_ngram_size=1)


@pytest.mark.parametrize("output_scores", [False, True])
@pytest.mark.parametrize("more", [{}, {"do_sample": False}, {"renormalize_logits": True}])
def test_scores_and_logits(model, output_scores, more):
    wanted = {"return_dict_in_generate": True, "output_logits": True, **EVERYTHING, **more}
    plain, plain_after = run(model, **wanted, output_scores=output_scores)
    drawn, after = run(model, **wanted, output_scores=output_scores, custom_generate=ours.generate)
    assert (drawn.sequences.tolist(), after) == (plain.sequences.tolist(), plain_after)
    torch.testing.assert_close((drawn.scores, drawn.logits), (plain.scores, plain.logits))


def wrapped(function):
    def generate(*arguments, **keywords):
        return function(*arguments, **keywords)

    return generate


WRAPPERS = {
    "bare": lambda function: function,
    "nested": lambda function: wrapped(wrapped(function)),
    "decorated": torch.inference_mode(),
    "partial": functools.partial,
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_streamer_gets_every_token_and_the_end(model, wrapper):
    class Streamer(list):
        def put(self, tokens):
            self.append(tokens.tolist())

        def end(self):
            self.append("end")

    run(model, streamer=(plain := Streamer()))
    run(model, streamer=(drawn := Streamer()), custom_generate=WRAPPERS[wrapper](ours.generate))
    assert drawn == plain
    assert (len(drawn), drawn[-1]) == (14, "end")


def test_other_searches_are_refused(model):
    for arguments, mode in [
        ({"num_beams": 2}, "beam_sample"),
        ({"num_beams": 2, "do_sample": False}, "beam_search"),
        ({"assistant_model": model}, "assisted_generation"),
        ({"prompt_lookup_num_tokens": 2}, "assisted_generation"),
    ]:
        for generate in ours.generate, wrapped(ours.generate):
            with pytest.raises(ValueError, match=f"ask for {mode}.*leave out custom_generate"):
                run(model, **arguments, custom_generate=generate)


def test_the_way_to_stop_strings():
    name = "distilbert/distilgpt2"
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    prompt = tokenizer("The keeper of the lighthouse", return_tensors="pt")
    model.generation_config.stop_strings = ["e"]
    plain, _ = run(model, **prompt, tokenizer=tokenizer)
    stops = {"stopping_criteria": [transformers.StopStringCriteria(tokenizer, ["e"])]}
    drawn, _ = run(model, **prompt, **stops, stop_strings=None, custom_generate=ours.generate)
    assert drawn.tolist() == plain.tolist()
    assert drawn.shape[1] < prompt["input_ids"].shape[1] + 12
    assert "StopStringCriteria" in ours.generate.__doc__


def test_an_old_transformers_has_filter_and_is_named_for_generate(monkeypatch):
    monkeypatch.setattr(sys.modules["transformers"], "__version__", "4.55.4")
    old = importlib.util.module_from_spec(ours.__spec__)
    ours.__spec__.loader.exec_module(old)
    assert old.Filter(top_k=1)(torch.zeros(1, 1).long(), torch.rand(1, 9)).isfinite().sum() == 1
    with pytest.raises(ImportError, match=r"4\.56 or later.*this is 4\.55\.4; upgrade"):
        old.generate  # noqa: B018


def test_filter_in_transformers_own_loop(model):
    unpadded = {"attention_mask": torch.ones(3, 5, device=model.device)}
    expected, _ = run(model, **unpadded, **EVERYTHING)
    text, _ = run(model, **unpadded, top_k=0, logits_processor=[ours.Filter(**EVERYTHING)])
    assert torch.equal(text, expected)
    same_text(model, logits_processor=[ours.Filter(top_n_sigma=1.0, dry_multiplier=0.8)])


def first_scores(model, **arguments):
    wanted = {"return_dict_in_generate": True, "output_scores": True, "do_sample": False}
    return run(model, **wanted | arguments, max_new_tokens=2)[0].scores


@pytest.mark.parametrize(
    "penalty",
    [{"repetition_penalty": 9.0}, {"frequency_penalty": 2}, {"no_repeat_ngram_size": 1}],
    ids=str,
)
@pytest.mark.parametrize("loop", [{}, {"custom_generate": ours.generate}], ids=["plain", "ours"])
def test_filter_passes_over_left_padding(model, penalty, loop):
    arguments = {"logits_processor": [ours.Filter(**penalty)], **loop}
    ids = torch.tensor([[PAD, PAD, PAD, 9, 4], [PAD, 8, 7, 8, 7]], device=model.device)
    mask = torch.tensor([[0, 0, 0, 1, 1], [1, 1, 1, 1, 1]], device=model.device)
    together = first_scores(model, input_ids=ids, attention_mask=mask, **arguments)
    for row, start in enumerate([3, 0]):
        part = slice(row, row + 1), slice(start, None)
        alone = first_scores(model, input_ids=ids[part], attention_mask=mask[part], **arguments)
        for padded, bare in zip(together, alone, strict=True):
            torch.testing.assert_close(padded[row], bare[0], atol=1e-2, rtol=1e-3)


@pytest.mark.parametrize("kind", ["decoder", "encoder-decoder"])
@pytest.mark.parametrize("more", [{}, {"num_return_sequences": 2}, {"num_beams": 2}], ids=str)
def test_filter_penalises_a_padded_batch_as_generate_does(kind, more, device):
    theirs = inspect.getsource(transformers.GenerationMixin._get_logits_processor)
    if kind == "decoder" and "prompt_ignore_length" not in theirs:
        pytest.skip("this version of transformers penalises the padding too")
    wanted = {"return_dict_in_generate": True, "output_scores": True, "top_k": 0, **more}
    model, penalty = tiny_model(kind, device), {"repetition_penalty": 3.0}
    plain, _ = run(model, **wanted, **penalty)
    filtered, _ = run(model, **wanted, logits_processor=[ours.Filter(**penalty)])
    torch.testing.assert_close(filtered.scores, plain.scores)


def test_filter_takes_lists(model):
    lists = {"banned": 3, "banned_sequences": [[9, 4, 5]], "stop_tokens": [6], "min_tokens": 4}
    scores = first_scores(model, logits_processor=[ours.Filter(**lists, prompt_length=0)])[0]
    assert [row.isinf().nonzero()[:, 0].tolist() for row in scores] == [[3, 5, 6], [3], [3]]


def test_filter_takes_no_mask_of_embeddings_for_padding(model):
    embeddings = model.get_input_embeddings()(padded_batch(model)["input_ids"])
    arguments = {"input_ids": None, "inputs_embeds": embeddings, "do_sample": False}
    scores = first_scores(
        model, **arguments, logits_processor=[ours.Filter(no_repeat_ngram_size=1)]
    )
    assert scores[1].isinf().sum(-1).tolist() == [1, 1, 1]


def test_manual_seed_governs_xtc_and_only_xtc_takes_from_it(model):
    def text(**settings):
        ids, after = run(model, logits_processor=[ours.Filter(xtc_threshold=0.01, **settings)])
        return ids.tolist(), after

    assert text(xtc_probability=0.5) == text(xtc_probability=0.5) != text()
    assert text(xtc_probability=0) == text()
    assert text(xtc_probability=0.5, seed=1)[1] == text()[1]
    same_text(model, logits_processor=[ours.Filter(xtc_probability=0.5, xtc_threshold=0.01)])


def test_filter_keeps_ties_and_tosses_a_coin_for_each_length(device):
    scores = torch.tensor([[2.0, 1.0, 1.0, 0.0]], device=device)
    ids = torch.zeros(1, 20, dtype=torch.long, device=device)
    assert ours.Filter(top_k=2)(ids, scores).isfinite().sum() == 3
    assert ours.Filter(top_k=2, ties=None)(ids, scores).isfinite().sum() == 3
    assert ours.Filter(top_k=2, ties="lowest-id")(ids, scores).isfinite().sum() == 2
    xtc = {"xtc_probability": 0.5, "seed": 3, "ties": "keep"}
    filtered = [ours.Filter(**xtc)(ids[:, :n], scores).tolist() for n in range(20)]
    assert filtered == [tokendraw.filter_logits(scores, step=n, **xtc).tolist() for n in range(20)]
    assert len(set(map(str, filtered))) == 2


@pytest.mark.parametrize("name", ["history", "step", "top_q", "n", "logprobs"])
def test_filter_refuses_a_wrong_keyword_at_once(name):
    with pytest.raises(TypeError, match=f"Filter .*{name}"):
        ours.Filter(**{name: 1})
