"""What tokendraw is timed beside. Each module has `VERSION` and `calls`, a `Contender`."""

from importlib import import_module

from ..jobs import Contender

MODULES = {
    "cpu": {"NumPy": "numpy_chain", "llama.cpp": "llama_cpp", "transformers": "processors"},
    "cuda": {"torch": "torch_chain", "FlashInfer": "flashinfer_routes"},
}


def find(device: str, versions: dict[str, str]) -> dict[str, Contender]:
    """The peers that load here. Notes in `versions` the version of each, or why it is absent."""
    found = {}
    for name, module_name in MODULES[device].items():
        try:
            module = import_module(f".{module_name}", __name__)
        except Exception as error:
            versions[name] = f"not found ({error})"
        else:
            versions[name], found[name] = module.VERSION, module.calls
    return found
