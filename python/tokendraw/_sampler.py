"""The settings of a decoding loop, with its count of steps."""

import os
from typing import Any, Self

import numpy as np

from . import _native, _presets
from ._float_mode import in_default_mode
from ._torch_seed import is_torch_seed

PICKLE_FORMAT = 1

# The settings that only logits take, each with the value that switches it off.
EDITS: dict[str, float | None] = {
    "temperature": 1,
    "repetition_penalty": 1,
    "frequency_penalty": 0,
    "presence_penalty": 0,
    "no_repeat_ngram_size": 0,
    "dry_multiplier": 0,
    "bias": None,
    "mask": None,
    "bitmask": None,
}
# These only say what the penalties see, and edit nothing themselves.
PENALTY_SCOPE = (
    *("history", "history_length", "penalty_window", "prompt_length"),
    *("dry_base", "dry_allowed_length", "dry_window", "dry_breakers"),
)


class Sampler:
    """Holds settings and a seed, and draws with a new step at each call.

    Args:
        seed: As for `sample_logits`. With None, one is picked and shown as `.seed`.
        step: The step of the first call. An array is advanced in place, on its device.
        **settings: Any keywords of `sample_logits`. They are checked at once.

    Attributes:
        seed: The seed of every call.
        step: The step of the next call.

    >>> sampler = Sampler(temperature=0.8, top_k=1, seed=0)
    >>> int(sampler([0.5, 2.0, 1.0])), sampler.step
    (1, 1)
    """

    def __init__(self, seed: Any = None, step: Any = 0, **settings: Any) -> None:
        self.seed: Any = int.from_bytes(os.urandom(8)) if seed is None else seed
        self.step: Any = 0 if step is None else step
        self._settings = settings
        if "logits" in settings:
            raise TypeError("logits is no setting; pass it when you call the sampler")
        stepless = is_torch_seed(self.seed) and isinstance(self.step, int)
        _native._check_settings(seed=self.seed, step=None if stepless else self.step, **settings)
        if isinstance(step, (list, tuple)):
            self.step = np.array(step, np.int64)
        elif isinstance(step, (float, np.generic)):
            self.step = int(step)

    def __call__(self, logits: Any, **more: Any) -> Any:
        """`sample_logits` at `.step`, which then goes up by one.

        Keywords override the held ones. A call that brings its own `step` leaves `.step` alone, and
        so does one that raises.
        """
        return self._draw(_native.sample_logits, logits, self._settings | more)

    def from_probs(self, probs: Any, **more: Any) -> Any:
        """`sample` at `.step`, which then goes up by one. No held edit may be on."""
        settings = self._settings | more
        for name in self._settings.keys() & {*EDITS, *PENALTY_SCOPE}:
            value = settings.pop(name)
            if name in EDITS and _is_on(name, value):
                raise ValueError(
                    f"{name} is {value!r}, which applies to logits only; "
                    "call the sampler on logits, or use one without it"
                )
        return self._draw(_native.sample, probs, settings)

    def _draw(self, function: Any, rows: Any, settings: dict[str, Any]) -> Any:
        settings.setdefault("seed", self.seed)
        if settings.get("step") is not None:
            return function(rows, **settings)
        if isinstance(settings["seed"], int) or not is_torch_seed(settings["seed"]):
            settings["step"] = self.step
        # A 0-d array serves every row, so it cannot advance with each.
        if getattr(self.step, "shape", ()):
            if settings.get("advance") is None:
                settings["advance"] = settings.get("step") is not None
            return function(rows, **settings)
        result = function(rows, **settings)
        if not settings.get("advance"):
            self.step += 1
        return result

    @classmethod
    def from_string(cls, text: str) -> Self:
        """Read "samp=temperature,top_p,top_k,repetition,seed,frequency,presence".

        Trailing fields may be left out; the seed is then 0. The `samp=` word may stand in a longer
        line, or be left off. `top_p <= 0` and a repetition penalty of 1 or less mean off.

        >>> Sampler.from_string("samp=0.8,0.95,40")
        Sampler(seed=0, step=0, temperature=0.8, top_p=0.95, top_k=40)
        """
        return cls(**_presets.from_string(text))

    @classmethod
    def from_generation_config(cls, config: Any, **overrides: Any) -> Self:
        """Sample as transformers would with `config`, by its defaults and its rule for ties.

        Args:
            config: A `GenerationConfig`, a dict, or the path of a `generation_config.json`.
            **overrides: Fields of the config, or arguments of `Sampler`. A temperature given here
                applies even where the config does not sample.

        Raises:
            ValueError: A field would change the token in a way that tokendraw cannot follow.
        """
        return cls(**_presets.from_generation_config(config, overrides))

    def __getstate__(self) -> dict[str, Any]:
        return {
            "format": PICKLE_FORMAT,
            "seed": self.seed,
            "step": self.step,
            "settings": self._settings,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state.get("format") != PICKLE_FORMAT:
            raise ValueError(
                f"this Sampler was pickled in format {state.get('format')}, and this version reads "
                f"format {PICKLE_FORMAT}; upgrade tokendraw"
            )
        self.seed, self.step, self._settings = state["seed"], state["step"], state["settings"]

    def __repr__(self) -> str:
        held = {"seed": self.seed, "step": self.step, **self._settings}
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in held.items())})"


@in_default_mode
def _is_on(name: str, value: Any) -> bool:
    """Values on a GPU count as on, since looking at them would synchronise."""
    if value is None or (isinstance(value, dict) and not value):
        return False
    off = EDITS[name]
    if off is None or hasattr(value, "__cuda_array_interface__"):
        return True
    # NumPy cannot read a tensor that is bfloat16 or has a gradient.
    values = np.asarray(value.tolist() if hasattr(value, "tolist") else value, np.float32)
    return bool(np.any(values > off if name == "no_repeat_ngram_size" else values != off))
