"""Runs at the start of every Python process under the command, and does nothing until that imports Triton or PyTorch.

It must parse in any Python 3, so that one which is too old gets a clear message.
"""

import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from types import ModuleType

WATCHED = (
    "torch",
    "triton",
    "torch._dynamo",
    "torch._inductor.async_compile",
    "torch._inductor.autotune_process",
    "torch._inductor.compile_fx",
    "torch._inductor.output_code",
    "torch._inductor.runtime.benchmarking",
    "torch._inductor.runtime.triton_heuristics",
    # Frameworks that compile CUDA kernels.
    "cupy",
    "numba.cuda.dispatcher",
    "jax_plugins.xla_cuda12",
    "jax_plugins.xla_cuda13",
    "torch.utils.cpp_extension",
    # Profilers, to which the count of other kernels gives way.
    "triton.profiler",
    "cupti",
    # NVML's bindings, and vLLM's copy of them.
    "pynvml",
    "vllm.third_party.pynvml",
)
_OLDEST_PYTHON = (3, 10)


def _attach(module: ModuleType) -> None:
    if sys.version_info < _OLDEST_PYTHON:
        sys.stderr.write("laneprobe: " + sys.executable + " is too old to be measured; use Python 3.10 or later\n")
        return
    if "laneprobe" not in sys.modules:
        # The program's environment may hold no laneprobe, or another version.
        package = os.path.normpath(os.path.join(__file__, "..", "..", "..", "..", "__init__.py"))
        spec = importlib.util.spec_from_file_location("laneprobe", package)
        assert spec is not None and spec.loader is not None
        sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[spec.name])
    importlib.import_module("laneprobe.frontends.python.attach").attach(module)


def _execute_torch(execute: "Callable[[ModuleType], None]", module: ModuleType) -> None:
    if "LANEPROBE_BEFORE_TORCH" in os.environ:
        importlib.import_module("ctypes").CDLL(os.environ["LANEPROBE_BEFORE_TORCH"], os.RTLD_GLOBAL)
    _tell_redirect("laneprobe:before-torch")
    try:
        execute(module)
    finally:
        _tell_redirect("laneprobe:after-torch")


def _tell_redirect(name: str) -> None:
    """native/c/redirect.c has a namespace of its own, and hears only the names that the loader is asked for."""
    if "LANEPROBE_STUB_RUNTIME" in os.environ:
        with suppress(OSError):
            importlib.import_module("ctypes").CDLL(name)


class LaneprobeImportWatch:
    """Lets the other finders find a watched module, and attaches once it has been imported."""

    def __init__(self, attach: "Callable[[ModuleType], None]" = _attach) -> None:
        self._attach = attach

    def find_spec(
        self, name: str, path: "Sequence[str] | None" = None, target: object = None
    ) -> "importlib.machinery.ModuleSpec | None":
        if name not in WATCHED:
            return None
        # Before Python 3.12, a finder may have only `find_module`.
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path) for finder in others)), None)
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_attach(module: ModuleType) -> None:
                _execute_torch(execute, module) if module.__name__ == "torch" else execute(module)
                if module.__name__ == name:
                    self._attach(module)

            spec.loader.exec_module = execute_and_attach  # type: ignore[method-assign]
        return spec


_IS_THERE = any(type(finder).__name__ == LaneprobeImportWatch.__name__ for finder in sys.meta_path)
# `laneprobe.profile` imports this under its own name, for the class alone.
if __name__ == "_laneprobe_watch" and not _IS_THERE:
    sys.meta_path.insert(0, LaneprobeImportWatch())
