"""Builds of tokendraw that live side by side in this process."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

NAME = "tokendraw"


def exchange(modules: dict[str, ModuleType]) -> dict[str, ModuleType]:
    """Registers these as tokendraw's modules, and gives those that were."""
    names = [name for name in sys.modules if name.startswith(NAME)]
    before = {name: sys.modules.pop(name) for name in names}
    sys.modules.update(modules)
    return before


class Build:
    """The package in `folder`, or by default the one that Python imports."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder
        self.modules: dict[str, ModuleType] = {}
        self.package: Any
        if folder is None:
            self.package = import_module(NAME)
            return
        spec = spec_from_file_location(NAME, folder / "__init__.py")
        assert spec and spec.loader
        self.package = self.modules[NAME] = module_from_spec(spec)
        with self.registered():
            spec.loader.exec_module(self.package)

    @contextmanager
    def registered(self) -> Iterator[None]:
        """The extension imports its helpers by name, at first use, and must get its own."""
        if self.folder is None:
            yield
            return
        usual = exchange(self.modules)
        try:
            yield
        finally:
            self.modules = exchange(usual)

    @contextmanager
    def active(self, clusters: bool = True, threads: int | None = None) -> Iterator[Any]:
        """The package, for calls made within the block."""
        with self.registered():
            self.package._native._force(clusters=clusters, threads=threads)
            try:
                yield self.package
            finally:
                self.package._native._force()
