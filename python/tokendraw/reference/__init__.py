"""The functions of tokendraw in plain NumPy and float64: slow, and the specification.

Every back end returns these tokens. The rules of docs/contract.md start in `_rules`, and they share
no code with the kernels.
"""

from ._arrivals import arrival_times
from ._functions import filter_logits, filter_probs, sample, sample_logits, score, verify

__all__ = [
    "arrival_times",
    "filter_logits",
    "filter_probs",
    "sample",
    "sample_logits",
    "score",
    "verify",
]
