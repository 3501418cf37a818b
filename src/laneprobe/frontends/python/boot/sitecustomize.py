"""Python imports this at start-up, because laneprobe puts its folder first in PYTHONPATH.

It runs in every Python process under the command, so it does nothing until that process imports Triton or PyTorch.
"""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import sys
from types import ModuleType

_HERE = os.path.dirname(os.path.abspath(__file__))


def _attach(name: str) -> None:
    if "laneprobe" not in sys.modules:
        # The program's environment may hold no laneprobe, or another version.
        package = os.path.normpath(os.path.join(_HERE, "..", "..", "..", "__init__.py"))
        _load(importlib.util.spec_from_file_location("laneprobe", package))
    importlib.import_module("laneprobe.frontends.python.attach").attach(name)


def _load(spec: importlib.machinery.ModuleSpec | None) -> None:
    if spec is not None and spec.loader is not None:
        sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[spec.name])


class _ImportWatch:
    """Lets the other finders find a watched package, and attaches once it has been imported."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> importlib.machinery.ModuleSpec | None:
        if name not in ("torch", "triton"):
            return None
        others = (finder for finder in sys.meta_path if not isinstance(finder, _ImportWatch))
        spec = next(filter(None, (finder.find_spec(name, None) for finder in others)), None)
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_attach(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name:
                    _attach(name)

            spec.loader.exec_module = execute_and_attach  # type: ignore[method-assign]
        return spec


sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
if "LANEPROBE_SETTINGS" in os.environ:
    sys.meta_path.insert(0, _ImportWatch())
# This module hides the user's own, which must still run.
_load(importlib.machinery.PathFinder.find_spec("sitecustomize"))
