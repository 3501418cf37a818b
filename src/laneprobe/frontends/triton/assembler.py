"""Assembles PTX exactly as Triton assembled the kernel's own, and keeps the result outside Triton's cache."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from types import FunctionType
from typing import Any

from triton import knobs
from triton.backends.nvidia.compiler import CUDABackend, get_ptxas, ptx_get_version
from triton.compiler.compiler import make_backend
from triton.runtime.errors import PTXASError

from laneprobe.errors import LaneprobeError
from laneprobe.frontends.patches import replacing
from laneprobe.isa.nvidia.numbering import numbered
from laneprobe.isa.nvidia.ptx import parse
from laneprobe.session.modes import mode
from laneprobe.toolchain.background import in_background, run_tool
from laneprobe.toolchain.cache import cached

_LONG_LINES = 3000
"""From about this length, `ptxas` takes over half a second."""
_make_cubin = CUDABackend.make_cubin


class _Overlay:
    """An object with some of its attributes replaced."""

    def __init__(self, original: object, **replaced: object) -> None:
        vars(self).update(replaced, _original=original)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)


def number_long_kernels_ahead(cache: Path) -> None:
    """Starts on a long kernel's numbered copy when Triton starts on the original, which takes as long."""
    make_cubin = CUDABackend.make_cubin

    def make_copy(backend: Any, ptx: str, key: str, *options: Any) -> None:
        text = numbered(ptx, next(function for function in parse(ptx, None) if function.kind == "entry"))
        cached(cache, key + text, "cubin", partial(_cubin, text, backend, *options))

    @replacing(CUDABackend, "make_cubin")
    def make_both(backend: Any, ptx: str, metadata: dict[str, Any], *options: Any) -> Any:
        # Most of an autotuner's candidates are never measured.
        if "hash" in metadata and ptx.count("\n") > _LONG_LINES and not mode.uninstrumented:
            in_background(partial(make_copy, backend, ptx, metadata["hash"], *options))
        return make_cubin(backend, ptx, metadata, *options)


def assemble(ptx: str, metadata: Any, cache: Path) -> bytes:
    """The cubin of PTX. Any thread may ask.

    `metadata` is a compiled kernel's. Its hash covers Triton's version, `ptxas` and the options.
    """
    target = metadata.target
    return cached(cache, metadata.hash + ptx, "cubin", lambda: _cubin(ptx, make_backend(target), metadata, target.arch))


def _cubin(ptx: str, backend: Any, options: Any, capability: int) -> bytes:
    """Runs Triton's own code among other globals, as its settings belong to the program, which may be compiling too."""
    ptxas = _ptxas_for(ptx, capability)
    with tempfile.TemporaryDirectory(prefix="laneprobe-") as folder:
        names = _make_cubin.__globals__ | {
            "get_ptxas": lambda *_: ptxas,
            "knobs": _Overlay(knobs, compilation=_Overlay(knobs.compilation, disable_line_info=False)),
            "subprocess": _Overlay(subprocess, run=run_tool),
            "tempfile": _Overlay(tempfile, NamedTemporaryFile=partial(tempfile.NamedTemporaryFile, dir=folder)),
            # On failure Triton prints the whole module.
            "print": lambda *_, **__: None,
        }
        try:
            return bytes(FunctionType(_make_cubin.__code__, names)(backend, ptx, {}, options, capability))
        except PTXASError as error:
            causes = (line for line in str(error).splitlines() if "error  " in line or "fatal  " in line)
            cause = next(causes, "it failed").rpartition("  :")[2].strip()
            raise LaneprobeError(f"ptxas refused the instrumented code: {cause}") from None


def _ptxas_for(ptx: str, capability: int) -> Any:
    """Triton writes the newest version of PTX that its `ptxas` knows, which tells which one that was.

    `torch.compile` gives Triton a `ptxas` of its own, but only in processes that find no kernel in its cache.
    """
    version, usual = re.search(r"\.version (\d+)\.(\d)", ptx), get_ptxas(capability)
    wanted = int(version[1] + version[2]) if version else 0
    tools = (knobs.NvidiaTool.from_path(str(path)) for path in _places_of_ptxas() if os.access(path, os.X_OK))
    return next((tool for tool in chain([usual], tools) if tool and ptx_get_version(tool.version) == wanted), usual)


def _places_of_ptxas() -> Iterator[Path]:
    if torch := sys.modules.get("torch"):
        yield from (Path(str(torch.__file__)).parent / folder / "ptxas" for folder in ("bin", "_inductor/bin"))
    yield from Path(knobs.__file__).parent.glob("backends/nvidia/bin/ptxas*")
    yield from map(Path, filter(None, [shutil.which("ptxas")]))
