"""Has Python's frameworks build their CUDA kernels with line information, which also keeps the PTX in a cubin.

Each framework's cache holds those builds apart, so a plain run's build does not hide them, and is not replaced by them.
"""

import inspect
import mmap
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from laneprobe.frontends.patches import replacing
from laneprobe.profiles.names import PERFORMANCE, SANITIZE
from laneprobe.session.settings import Settings

RECORDS = "LANEPROBE_NVRTC"
"""The variable that names the folder of `cuda/nvrtc.h`. A process without it could not measure what is built."""
_LINES = "-lineinfo"
_HAVE_LINES = {_LINES, "--generate-line-info", "-G", "--device-debug"}
_XLA_FLAGS = {"xla_gpu_generate_line_info": "true", "xla_gpu_enable_command_buffer": ""}
"""A command buffer is a CUDA graph, which is not measured in a Python program."""


def _changing_arguments(owner: object, name: str, change: Callable[[dict[str, Any]], None]) -> None:
    """Patches a function so that `change` can edit its arguments by name. A version that lacks it stays as it is."""
    if original := getattr(owner, name, None):
        signature = inspect.signature(original)

        @replacing(owner, name)
        def changed(*arguments: Any, **named: Any) -> Any:
            call = signature.bind(*arguments, **named)
            change(call.arguments)
            return original(*call.args, **call.kwargs)


def _with_lines(options: Any) -> list[str]:
    return [*options, *[_LINES] * _HAVE_LINES.isdisjoint(options)]


def _cupy(cupy: ModuleType, settings: Settings) -> None:
    """The options are part of the key of its cache. One of them changes whenever NVRTC's records have been cleared."""
    stamp = []
    with suppress(OSError), Path(os.environ[RECORDS], "stamp").open("a") as file:
        stamp.append(f"-DLANEPROBE_STAMP={os.fstat(file.fileno()).st_mtime_ns}")

    def add_lines(arguments: dict[str, Any]) -> None:
        if "options" in arguments:
            arguments["options"] = (*_with_lines(arguments["options"]), *stamp)

    _changing_arguments(sys.modules.get("cupy.cuda.compiler"), "_compile_with_cache_cuda", add_lines)
    if not settings.gpu_vendor:
        # Its sums through CUB are machine code, and it would not notice that they failed.
        cupy._core.set_routine_accelerators([])
        cupy._core.set_reduction_accelerators([])
    if SANITIZE in settings.analyzers:
        # In its pool, an access past the end of one array would land in the same allocation.
        cupy.cuda.set_allocator(None)


def _numba(dispatcher: ModuleType, settings: Settings) -> None:
    def add_lines(arguments: dict[str, Any]) -> None:
        if (options := arguments.get("targetoptions")) is not None and not options.get("debug"):
            arguments["targetoptions"] = options | {"lineinfo": True}

    _changing_arguments(dispatcher.CUDADispatcher, "__init__", add_lines)
    if original := getattr(dispatcher.CUDACache, "_index_key", None):

        @replacing(dispatcher.CUDACache, "_index_key")
        def index_key(*arguments: Any) -> Any:
            return *original(*arguments), _LINES


def _xla(plugin: ModuleType, settings: Settings) -> None:
    """JAX imports its plugin just before XLA reads the variables. The flags are part of the key of its cache."""
    given = os.environ.get("XLA_FLAGS", "")
    # The variable may also name a file. XLA ends the program at a flag that it does not know.
    for library in Path(plugin.__file__ or "").parent.glob("*.so") if given.lstrip()[:1] in ("", "-") else ():
        with library.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as code:
            known = [name for name in _XLA_FLAGS if name not in given and code.find(f"{name}\0".encode()) >= 0]
        os.environ["XLA_FLAGS"] = " ".join((given, *(f"--{name}={_XLA_FLAGS[name]}" for name in known))).strip()
    # XLA takes most of the GPU's memory as one block, which leaves no room for probes and tells no array from another.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if PERFORMANCE not in settings.analyzers or SANITIZE in settings.analyzers:
        os.environ.setdefault("XLA_PYTHON_CLIENT_ALLOCATOR", "platform")


def _extensions(builder: ModuleType, settings: Settings) -> None:
    """ninja builds again when a flag changes, which in a folder that the program names is at each change of run."""

    def add_lines(arguments: dict[str, Any]) -> None:
        if "extra_cuda_cflags" in arguments:
            arguments["extra_cuda_cflags"] = _with_lines(arguments["extra_cuda_cflags"] or ())

    if not (original := getattr(builder, "_get_build_directory", None)) or settings.gpu_vendor != "nvidia":
        return
    _changing_arguments(builder, "_jit_compile", add_lines)

    @replacing(builder, "_get_build_directory")
    def build_directory(*arguments: Any, **named: Any) -> str:
        os.makedirs(folder := os.path.join(original(*arguments, **named), "laneprobe"), exist_ok=True)
        return folder


COMPILERS: dict[str, Callable[[ModuleType, Settings], None]] = {
    "cupy": _cupy,
    "numba.cuda.dispatcher": _numba,
    "jax_plugins.xla_cuda12": _xla,
    "jax_plugins.xla_cuda13": _xla,
    "torch.utils.cpp_extension": _extensions,
}
"""By the module after whose import it is called."""
