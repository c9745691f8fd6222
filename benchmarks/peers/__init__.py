"""What tokendraw is timed beside. Each module has `VERSION` and `calls`, a `Contender`."""

from collections.abc import Iterable
from importlib import import_module

from ..jobs import Contender

MODULES = {
    "NumPy": "numpy_chain",
    "llama.cpp": "llama_cpp",
    "transformers": "processors",
    "torch": "torch_chain",
    "FlashInfer": "flashinfer_routes",
}


def find(names: Iterable[str], versions: dict[str, str]) -> dict[str, Contender]:
    """The peers that load here. Notes in `versions` the version of each, or why it is absent."""
    found = {}
    for name in names:
        try:
            module = import_module(f".{MODULES[name]}", __name__)
        except Exception as error:
            versions[name] = f"not found ({error})"
        else:
            versions[name], found[name] = module.VERSION, module.calls
    return found
