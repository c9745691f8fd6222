"""Requests, a model for them, and their texts by a plain loop over the reference."""

import dataclasses
import functools

import numpy as np

from compare import assert_close, assert_equal
from rows import make_rows, pack_bits
from tokendraw import Completions, reference

PAD = 3
LIKELY = 12  # the model prefers this many ids, so that texts repeat and meet their stops


@dataclasses.dataclass(frozen=True)
class Model:
    """Logits that depend on the text alone. A drafter has `noise`."""

    vocab: int = 100
    noise: float = 0.0

    @functools.cached_property
    def table(self):
        rng = np.random.default_rng(0)
        table = make_rows((7, self.vocab))
        table[:, :LIKELY] = rng.normal(1, 1, (7, LIKELY))
        return (table + rng.normal(0, self.noise, table.shape)).astype(np.float32)

    def __call__(self, text):
        return self.table[(len(text) + 3 * sum(text[-2:])) % len(self.table)]


SMALL, WIDE = Model(), Model(151_936)


def plain_text(model, prompt, max_tokens, stop_sequences=(), ignore_prompt=False, **settings):
    """The draws of one request, and why it ended."""
    draws, tokens = [], []
    first_banned = settings.pop("first_banned", [])
    while len(tokens) < max_tokens:
        text = [*prompt, *tokens]
        given = settings | {"history": text, "step": len(text), "prompt_length": len(prompt)}
        given["history_start"] = len(prompt) * ignore_prompt
        if not tokens:
            given["banned"] = [*settings.get("banned", []), *first_banned]
        draws.append(reference.sample_logits(model(text), logprobs=0, **given))
        tokens.append(int(draws[-1].tokens))
        ends = any(tokens[-len(each) :] == each for each in stop_sequences)
        if tokens[-1] in settings.get("stop_tokens", ()) or (
            ends and len(tokens) >= settings.get("min_tokens", 0)
        ):
            return draws, "stop"
    return draws, "length"


@dataclasses.dataclass(eq=False)
class Batch:
    """Each request is a dict of its own arguments. `shared` holds those of all."""

    requests: list
    shared: dict = dataclasses.field(default_factory=dict)
    model: Model = SMALL

    @functools.cached_property
    def plain(self):
        return [plain_text(self.model, **self.shared | request) for request in self.requests]

    @property
    def expected(self):
        return [[int(draw.tokens) for draw in draws] for draws, _ in self.plain]

    @property
    def prompts(self):
        return [request["prompt"] for request in self.requests]

    def part(self, rows):
        part = dataclasses.replace(self, requests=[self.requests[row] for row in rows])
        part.plain = [self.plain[row] for row in rows]
        return part

    def arguments(self):
        names = {name for request in self.requests for name in request} - {"prompt"}
        each = {name: [request.get(name) for request in self.requests] for name in sorted(names)}
        for name in names & {"stop_sequences", "banned_sequences"}:
            each[name] = [sequences or [[]] for sequences in each[name]]
        return self.shared | each

    def start(self, **more):
        return Completions(self.prompts, **{"pad_token": PAD} | self.arguments() | more)

    def logits(self, texts, drafts=None, model=None):
        """For the texts as they are, with `drafts` appended. A finished row is all NaN."""
        drafts = np.zeros((len(self.requests), 0), int) if drafts is None else drafts
        whole = zip(self.prompts, texts.tolist(), drafts.tolist(), strict=True)
        rows = np.array([(model or self.model)([*a, *b, *c]) for a, b, c in whole])
        rows[[reason is not None for reason in texts.reasons()]] = np.nan
        return rows

    def draw(self, texts, backend, **more):
        before = texts.tolist()
        tokens = backend.get(texts.draw(backend.put(self.logits(texts)), **more))
        added = [new[len(old) :] or [PAD] for old, new in zip(before, texts.tolist(), strict=True)]
        assert_equal(tokens, np.ravel(added))

    def speculate(self, texts, backend, length=3, noise=0.5):
        """One round. Returns how many tokens each row gained."""
        drafter, before = drafter_of(self.model, noise), texts.tolist()
        drafts = np.zeros((len(before), 0), np.int64)
        for _ in range(length):
            rows = backend.put(self.logits(texts, drafts, drafter))
            proposed = texts.propose(rows, backend.put(drafts) if drafts.size else None)
            drafts = np.column_stack([drafts, backend.get(proposed)])
        assert texts.tolist() == before
        target = np.stack([self.logits(texts, drafts[:, :j]) for j in range(length + 1)], 1)
        tokens, count = backend.get(texts.verify(backend.put(drafts), backend.put(target)))
        added = [new[len(old) :] for old, new in zip(before, texts.tolist(), strict=True)]
        assert count.tolist() == [len(each) for each in added]
        assert tokens.tolist() == [each + [PAD] * (length + 1 - len(each)) for each in added]
        return count

    def finish(self, texts, backend, step=None):
        for _ in range(max(map(len, self.expected)) + 2):
            if texts.done():
                return self.check(texts, backend)
            (step or self.draw)(texts, backend)
        raise AssertionError(f"not done after {texts.tolist()}; expected {self.expected}")

    def check(self, texts, backend):
        assert texts.tolist() == self.expected
        assert texts.reasons() == [reason for _, reason in self.plain]
        shape = len(self.requests), np.max(self.arguments()["max_tokens"])

        def padded(field, fill, dtype):
            array = np.full(shape, fill, dtype)
            for row, (draws, _) in zip(array, self.plain, strict=True):
                row[: len(draws)] = [getattr(draw, field) for draw in draws]
            return array

        assert_equal(backend.get(texts.tokens), padded("tokens", -1, np.int64))
        assert backend.get(texts.lengths).tolist() == [len(each) for each in self.expected]
        assert_equal(backend.get(texts.finished), np.ones(shape[0], bool), "finished")
        if texts.logprobs is not None:
            assert_close(backend.get(texts.logprobs), padded("logprob", 0, np.float32), "logprobs")
            assert_close(backend.get(texts.entropies), padded("entropy", 0, np.float32), "entropy")
            assert_equal(backend.get(texts.supports), padded("support", 0, np.int64), "supports")


@functools.cache
def drafter_of(model, noise):
    return dataclasses.replace(model, noise=noise)


def requests(*each):
    """Gives each a seed, and unless it has them a prompt and a length."""
    rng = np.random.default_rng(1)
    return [
        {"prompt": rng.integers(0, LIKELY, 2 + row % 5).tolist(), "max_tokens": 9, "seed": 50 + row}
        | request
        for row, request in enumerate(each)
    ]


def mixed(model, **shared):
    """Every setting, each in some request, and every way for a text to end."""
    rng = np.random.default_rng(2)
    allowed = rng.random((2, model.vocab)) < 0.7
    each = requests(
        {"stop_tokens": [1, 5], "top_k": 20, "top_p": 0.9, "temperature": 0.8},
        {"stop_tokens": list(range(LIKELY)), "min_tokens": 4, "min_p": 0.001},
        {"prompt": [], "max_tokens": 5, "repetition_penalty": 1.8, "penalty_window": 3},
        {"frequency_penalty": 0.7, "presence_penalty": 0.9, "exempt": [2, 4], "lane": 7},
        {"temperature": 0, "no_repeat_ngram_size": 2, "ngram_window": 6, "max_tokens": 11},
        {"dry_multiplier": 2.0, "dry_allowed_length": 1, "dry_base": 1.5, "dry_breakers": [0]},
        {"stop_sequences": [[a, b] for a in range(6) for b in range(8)], "top_k": 8},
        {"stop_sequences": [[a] for a in range(LIKELY)], "min_tokens": 3, "seed": 2**64 - 1},
        {"banned": [0, 1, 2], "banned_sequences": [[4], [5, 6], [7, 7]], "bias": {8: 1.5}},
        {"max_tokens": 0},
        {"max_tokens": 1, "stop_tokens": list(range(LIKELY)), "top_k": 2, "seed": -5},
        {"xtc_probability": 0.6, "xtc_threshold": 0.08, "typical_p": 0.95, "min_keep": 2},
        {"top_n_sigma": 3.0, "top_h": 0.8, "epsilon_cutoff": 1e-3, "eta_cutoff": 1e-3},
        {"mask": allowed[0], "bitmask": pack_bits(allowed[1]), "count": 90, "max_tokens": 4},
    )
    return Batch(each, shared, model)


def alike(model, count=4, **shared):
    """Requests that differ only in prompt and seed, as most batches do."""
    each = [{"prompt": x["prompt"], "seed": x["seed"]} for x in requests(*[{}] * count)]
    return Batch(each, {"max_tokens": 6, "stop_tokens": [1, 5]} | shared, model)


PENALTIES = {"repetition_penalty": 1.3, "frequency_penalty": 0.4, "presence_penalty": 0.2}
MIXED = mixed(SMALL)
BATCHES = {
    "mixed": MIXED,
    "mixed-ignoring-prompts": mixed(SMALL, ignore_prompt=True, order="joint", ties="keep"),
    "mixed-longer": mixed(Model(5000), logprobs_of="raw"),
    "narrow-plain": alike(SMALL, 9, top_k=8),
    "wide-k-p": alike(WIDE, 3, top_k=50, top_p=0.9),
    "wide-p": alike(WIDE, 2, top_p=0.9, min_tokens=2, stop_sequences=[[4, 2], [7]]),
    "wide-greedy": alike(WIDE, 2, temperature=0),
    "wide-penalties": alike(WIDE, 2, top_k=50, **PENALTIES),
}
