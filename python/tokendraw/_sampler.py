"""The settings of a decoding loop, with its count of steps."""

from typing import Any, Self

import numpy as np

from . import _generation_config, _keywords, _native, _samp_string
from ._opening import Opening
from ._results import warn
from ._run import Run
from ._torch_seed import is_torch_seed

PICKLE_FORMAT = 1
NOT_FOR_VERIFY = ("n", "replace", "force_drawn", "out")


class Sampler:
    """Holds settings and a seed, and draws with a new step at each call.

    Each setting is also an attribute, which can be assigned. Threads may share a sampler: their
    calls take turns, each at its own step.

    Args:
        seed: As for `sample_logits`. With None, one is picked, and picked anew in a forked child.
        step: The step of the first call. An array is advanced in place, on its device.
        **settings: Any keywords of `sample_logits`. They are checked at once.

    >>> sampler = Sampler(temperature=0.8, top_k=1, seed=0)
    >>> int(sampler([0.5, 2.0, 1.0])), sampler.step
    (1, 1)
    """

    _run: Run

    def __init__(self, seed: Any = None, step: Any = 0, **settings: Any) -> None:
        if "logits" in settings:
            raise TypeError("logits is no setting; pass it when you call the sampler")
        _check(seed, 0 if step is None else step, settings)
        self._hold(seed, _countable(step), settings)

    def _hold(self, seed: Any, step: Any, settings: dict[str, Any]) -> None:
        vars(self).update(settings, _run=Run(seed, step, settings))

    @property
    def seed(self) -> Any:
        """The seed of every call."""
        return self._run.keywords["seed"]

    @seed.setter
    def seed(self, seed: Any) -> None:
        _native._check_settings(seed=seed)
        self._run.reseed(seed)

    @property
    def step(self) -> Any:
        """The step of the next call."""
        return self._run.step

    @step.setter
    def step(self, step: Any) -> None:
        _native._check_settings(step=step)
        with self._run.lock:
            self._run.step = _countable(step)

    def __getattr__(self, name: str) -> Any:
        """A setting that is not held has its default."""
        defaults = _keywords.DEFAULTS
        return defaults[name] if name in defaults else super().__getattribute__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        # What a subclass defines, or sets before it calls __init__, is its own.
        if "_run" in vars(self) and not hasattr(type(self), name):
            if name in _keywords.DEFAULTS:
                _check(self.seed, self.step, self._run.settings() | {name: value})
                self._run.keywords[name] = value
            elif not name.startswith("_") and name not in vars(self):
                _warn_of_attribute(name, type(self) is not Sampler)
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        self._run.keywords.pop(name, None)

    def __call__(self, logits: Any, **more: Any) -> Any:
        """`sample_logits` at `.step`, which then goes up by one.

        Keywords override the held ones. A call that brings its own `step` leaves `.step` alone, and
        so does one that raises.
        """
        run = self._run
        keywords = run.keywords | more
        if run.opening is not None:
            logits = run.opening.apply(logits, keywords)
        # Without a minimum they change no draw, and a list on the host would prevent a capture.
        if "stop_tokens" in run.keywords and keywords.get("min_tokens") is None:
            del keywords["stop_tokens"]
        return run.draw(_native.sample_logits, logits, keywords)

    def from_probs(self, probs: Any, **more: Any) -> Any:
        """`sample` at `.step`, which then goes up by one. No held edit may be on."""
        if self._run.opening is not None:
            raise ValueError(
                "the config has begin_suppress_tokens or min_length, which apply to logits only; "
                "call the sampler on logits, or make one with None for these"
            )
        held = self._run.keywords.copy()
        settings = held | more
        for name in held.keys() & _keywords.EDITS:
            value = settings.pop(name)
            is_empty = name.startswith("banned") and isinstance(value, (list, tuple)) and not value
            if not is_empty and _keywords.is_on(name, value):
                raise ValueError(
                    f"{name} is {value!r}, which applies to logits only; "
                    "call the sampler on logits, or use one without it"
                )
        return self._run.draw(_native.sample, probs, settings)

    def verify(
        self, draft_tokens: Any, target_logits: Any, draft_probs: Any = None, **more: Any
    ) -> Any:
        """`verify` at `.step`, which then goes up by the result's `count`.

        For several sequences, or on a GPU, `.step` must be an array with an entry for each.
        """
        run = self._run
        keywords = run.keywords | more
        for name in NOT_FOR_VERIFY:
            if name in keywords and (
                keywords[name] is None or keywords[name] is _keywords.DEFAULTS[name]
            ):
                del keywords[name]
        if run.opening is not None:
            target_logits = run.opening.apply(target_logits, keywords, verifies=True)
        return run.verify((draft_tokens, target_logits, draft_probs), keywords)

    @classmethod
    def from_string(cls, text: str) -> Self:
        """Read "samp=temperature,top_p,top_k,repetition,seed,frequency,presence".

        Trailing fields may be left out; the seed is then 0. The `samp=` word may stand in a longer
        line, or be left off. `top_p <= 0` and a repetition penalty of 1 or less mean off.

        >>> Sampler.from_string("samp=0.8,0.95,40")
        Sampler(seed=0, step=0, temperature=0.8, top_p=0.95, top_k=40)
        """
        return cls(**_samp_string.read(text))

    @classmethod
    def from_generation_config(cls, config: Any, **overrides: Any) -> Self:
        """Sample as transformers would with `config`, by its defaults and its rule for ties.

        Args:
            config: A `GenerationConfig`, a dict, or the path of a `generation_config.json` or of
                its directory. Fields that are keywords of `sample_logits` are followed too. One
                that is unknown, or has no effect, is named in a warning.
            **overrides: Fields of the config, or arguments of `Sampler`. A temperature given here
                applies even where the config does not sample. `min_new_tokens` needs a
                `prompt_length` here; `begin_suppress_tokens` needs one here or in each call.

        Raises:
            ValueError: A field would change the token in a way that tokendraw cannot follow.
        """
        settings = _generation_config.read(config, overrides)
        opening = {name: settings.pop(name) for name in Opening._fields if name in settings}
        sampler = cls(**settings)
        if opening:
            sampler._run.opening = Opening(**opening)
        return sampler

    def __getstate__(self) -> dict[str, Any]:
        state = {
            "format": PICKLE_FORMAT,
            "seed": self.seed,
            "step": self.step,
            "settings": self._run.settings(),
        }
        if self._run.opening is not None:
            state["opening"] = self._run.opening._asdict()
        return state | {"picked": True} if self._run.picked else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state.get("format") != PICKLE_FORMAT:
            raise ValueError(
                f"this Sampler was pickled in format {state.get('format')}, and this version reads "
                f"format {PICKLE_FORMAT}; upgrade tokendraw"
            )
        self._hold(state["seed"], state["step"], state["settings"])
        self._run.picked |= state.get("picked", False)
        if "opening" in state:
            self._run.opening = Opening(**state["opening"])

    def __repr__(self) -> str:
        held = {"seed": self.seed, "step": self.step, **self._run.settings()}
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in held.items())})"


def _check(seed: Any, step: Any, settings: dict[str, Any]) -> None:
    stepless = is_torch_seed(seed) and isinstance(step, int)
    _native._check_settings(seed=seed, step=None if stepless else step, **settings)


def _countable(step: Any) -> Any:
    """A checked step, in a form that can go up by one."""
    if isinstance(step, (list, tuple)):
        return np.array([_countable(entry) for entry in step], np.int64)
    return int(step or 0) if step is None or isinstance(step, (float, np.generic)) else step


def _warn_of_attribute(name: str, in_subclass: bool) -> None:
    """A subclass has attributes of its own, so there only a near miss is doubtful."""
    import difflib  # here, to keep it out of the time that importing tokendraw takes

    near = difflib.get_close_matches(name.lower(), _keywords.DEFAULTS, 1, cutoff=0.85)
    if near or not in_subclass:
        remedy = f"did you mean {near[0]}?" if near else "the settings are sample_logits' keywords"
        warn(f"{name} is no setting, and changes no draw; {remedy}")
