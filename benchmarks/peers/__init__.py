"""What tokendraw is timed beside. Each module has `VERSION`, `SERVES` and `calls`.

A peer is given only the jobs whose every need is in its `SERVES`.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from importlib import import_module
from typing import Any

from ..jobs import Call, Contender, Job

MODULES = {
    "NumPy": "numpy_chain",
    "llama.cpp": "llama_cpp",
    "transformers": "processors",
    "torch": "torch_chain",
    "FlashInfer": "flashinfer_routes",
    "vLLM": "vllm_kernels",
    "SGLang": "sglang_kernels",
}
SCORERS = {"torch": "log_softmax", "torch.compile": "log_softmax_compiled", "Liger": "liger"}


def calls_of(module: Any, job: Job) -> Iterator[tuple[str, Call]]:
    if job.needs <= module.SERVES:
        yield from module.calls(job)


def find(
    names: Iterable[str], versions: dict[str, str], modules: dict[str, str] = MODULES
) -> dict[str, Contender]:
    """The peers that load here. Notes in `versions` the version of each, or why it is absent."""
    found: dict[str, Contender] = {}
    for name in names:
        try:
            module = import_module(f".{modules[name]}", __name__)
        except Exception as error:
            versions[name] = f"not found ({error})"
        else:
            versions[name], found[name] = module.VERSION, partial(calls_of, module)
    return found
