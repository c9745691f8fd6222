"""A call's settings, which are equal on all ranks and so lead all down one route."""

from typing import Any

import numpy as np
import torch

from .. import _convert, _keywords, _native
from .._gate import admit
from .._keywords import DEFAULTS, TABLE
from .._torch_rng import TorchRNG
from ..reference._filters import FILTERS as ORDERS

BANS = ("mask", "bitmask")
# What the ranks apply to their shards. The last call, on their nominees, takes the rest.
EDITS = tuple(name for name in _keywords.EDITS if name != "temperature")
FILTERS = tuple(name for name in _keywords.FILTERS if TABLE[name].kind != "option")
LOGPROBS = ("logprobs", "logprobs_of", "force_drawn")
REFUSED = {
    "ids": "pass consecutive tokens, and the first one's id as vocab_offset",
    "count": "pass shard[..., :count], or a mask",
    "stream": "make the call under `with torch.cuda.stream(...)`, which the collectives follow too",
}
LONGEST_SHORTLIST = 2048  # beyond it, a search for the cut exchanges less


def as_tensor(name: str, value: Any) -> torch.Tensor:
    """On the device where it is."""
    value = admit(name, value)
    if isinstance(value, torch.Tensor) or hasattr(value, "__cuda_array_interface__"):
        return torch.as_tensor(value).detach()
    return torch.from_numpy(np.array(_convert.numbers(name, value), np.float64, order="C"))


class Settings:
    def __init__(self, shard: torch.Tensor, settings: dict[str, Any]) -> None:
        if not isinstance(shard, torch.Tensor):
            raise TypeError(f"shard has type {type(shard).__name__}; pass a torch.Tensor")
        if shard.is_nested or shard.is_meta:  # with no rows or device, it cannot join the others
            admit("shard", shard)
        if shard.ndim == 0:
            raise ValueError("shard has shape (); pass a tensor of shape (..., columns)")
        for name in settings.keys() - TABLE.keys():
            raise TypeError(f"sample_logits() got an unexpected keyword argument {name!r}")
        self.rows = shard.shape[:-1]
        self.device = shard.device
        self.values = {name: value for name, value in settings.items() if value is not None}
        for name in self.only(*REFUSED):
            raise ValueError(f"{name} cannot be used across shards; {REFUSED[name]}")
        seed = self.get("seed")
        if isinstance(seed, torch.Generator) or (
            isinstance(seed, TorchRNG) and not seed.vocab_size
        ):
            raise ValueError(
                "seed is torch's noise, whose vocab_size no shard can tell; "
                "pass TorchRNG(..., vocab_size=...)"
            )
        _native._check_settings(**self.without(*EDITS))

    def get(self, name: str) -> Any:
        return self.values.get(name, DEFAULTS[name])

    def only(self, *names: str) -> dict[str, Any]:
        return {name: self.values[name] for name in names if name in self.values}

    def without(self, *names: str) -> dict[str, Any]:
        return {name: value for name, value in self.values.items() if name not in names}

    @property
    def raises(self) -> bool:
        """Whether a bad row raises."""
        check = self.get("check")
        return self.device.type == "cpu" if check is None else bool(check)

    def refused_and_skipped_rows(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Tries the settings on one column. A fault in device memory spoils only its row."""
        tried = self.only(*FILTERS, "temperature", "step", "lane", "skip", "check")
        if not isinstance(self.get("seed"), np.random.Generator):
            tried |= self.only("seed")
        column = torch.zeros((*self.rows, 1), dtype=torch.float32, device=self.device)
        filtered = _native.filter_logits(column, **tried)
        return filtered.isnan(), filtered.isneginf()

    @property
    def has_minimum(self) -> bool:
        """Whether stop tokens may be banned. Nothing is read, so this neither fails nor waits."""
        least = self.get("min_tokens")
        return "stop_tokens" in self.values and not (isinstance(least, int) and least <= 0)

    def _per_row(self, name: str) -> torch.Tensor:
        value = self.get(name)
        if _convert.holds_objects(value):
            value = _convert.setting(name, value, DEFAULTS[name])
        value = as_tensor(name, value)
        value = value.double() if TABLE[name].kind == "integer" else value.float().double()
        return value[..., None] if value.ndim <= len(self.rows) else value

    def per_row(self, name: str) -> torch.Tensor:
        """As float64 that broadcasts to the shard."""
        return self._per_row(name).to(self.device)

    def on_host(self, name: str) -> torch.Tensor:
        """Synchronises if the setting is in device memory."""
        return self._per_row(name).cpu()

    def is_on(self, name: str) -> bool:
        """Whether any row uses a filter."""
        return name in self.values and bool(TABLE[name].acts(self.on_host(name)).any())

    def shortlist(self) -> int:
        """How many of each shard's best tokens are sure to settle the call, or 0 if none is."""
        if "logprobs" in self.values and self.get("logprobs_of") != "kept":
            return 0
        k = self.on_host("top_k")
        k = torch.where(k > 0, k.maximum(self.on_host("min_keep")), torch.inf)
        # Of the filters before top-k, only min-p is known to need no token beyond the k best.
        order = ORDERS[self.get("order")]
        if (
            self.get("ties") != "lowest-id"
            or any(name != "min_p" and self.is_on(name) for name in order[: order.index("top_k")])
            or (self.get("order") == "joint" and self.is_on("top_p"))
        ):
            k = torch.full_like(k, torch.inf)
        if not (k <= LONGEST_SHORTLIST).all():
            k = torch.where(self.on_host("temperature") <= 0, 1, k)
        longest = k.numpy().max(initial=1)
        return int(longest) if longest <= LONGEST_SHORTLIST else 0
