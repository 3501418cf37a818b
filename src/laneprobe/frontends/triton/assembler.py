"""Assembles PTX exactly as Triton assembled the kernel's own, and keeps the result outside Triton's cache."""

import os
import re
import shutil
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

from triton import knobs
from triton.backends.nvidia import compiler
from triton.backends.nvidia.compiler import CUDABackend, get_ptxas, ptx_get_version
from triton.compiler.compiler import make_backend
from triton.runtime.errors import PTXASError

from laneprobe.errors import LaneprobeError
from laneprobe.frontends.patches import patch, replacing
from laneprobe.isa.nvidia.numbering import numbered
from laneprobe.isa.nvidia.ptx import parse
from laneprobe.toolchain.cache import cached

_LONG_LINES = 3000
"""From about this length, `ptxas` takes over half a second."""
_own_threads: set[int] = set()
"""Those that are assembling a copy."""


def assemble_beside_triton(cache: Path) -> None:
    """Puts a long kernel's numbered copy into the cache while Triton assembles the original, which takes as long."""
    make_cubin = CUDABackend.make_cubin

    def make_copy(backend: Any, ptx: str, key: str, *options: Any) -> None:
        text = numbered(ptx, next(function for function in parse(ptx, None) if function.kind == "entry"))
        with _quietly():
            cached(cache, key + text, "cubin", lambda: make_cubin(backend, text, {}, *options))

    @replacing(CUDABackend, "make_cubin")
    def make_both(backend: Any, ptx: str, metadata: dict[str, Any], *options: Any) -> Any:
        with ThreadPoolExecutor(1) as beside:
            if "hash" in metadata and ptx.count("\n") > _LONG_LINES and not knobs.compilation.disable_line_info:
                # If this fails, so will `assemble`, which says why.
                beside.submit(make_copy, backend, ptx, metadata["hash"], *options)
            return make_cubin(backend, ptx, metadata, *options)


def assemble(ptx: str, metadata: Any, cache: Path) -> bytes:
    """The cubin of PTX.

    `metadata` is a compiled kernel's. Its hash covers Triton's version, `ptxas` and the options.
    """
    return cached(cache, metadata.hash + ptx, "cubin", lambda: _cubin(ptx, metadata))


def _cubin(ptx: str, metadata: Any) -> bytes:
    try:
        with _quietly(), _ptxas_for(ptx, metadata.target.arch), knobs.compilation.scope():
            if knobs.compilation.disable_line_info:
                knobs.compilation.disable_line_info = False
            cubin: bytes = make_backend(metadata.target).make_cubin(ptx, {}, metadata, metadata.target.arch)
    except PTXASError as error:
        cause = next((line for line in str(error).splitlines() if "error  " in line or "fatal  " in line), "it failed")
        raise LaneprobeError(f"ptxas refused the instrumented code: {cause.rpartition('  :')[2].strip()}") from None
    return cubin


@contextmanager
def _quietly() -> Iterator[None]:
    """On failure Triton prints the whole module into the program's output. Other threads may print meanwhile."""
    if "print" not in vars(compiler):
        patch(compiler, "print", _print_for_program)
    _own_threads.add(threading.get_ident())
    try:
        yield
    finally:
        _own_threads.remove(threading.get_ident())


def _print_for_program(*values: object, **options: Any) -> None:
    if threading.get_ident() not in _own_threads:
        print(*values, **options)


@contextmanager
def _ptxas_for(ptx: str, capability: int) -> Iterator[None]:
    """Triton writes the newest version of PTX that its `ptxas` knows, which tells which one that was.

    `torch.compile` gives Triton a `ptxas` of its own, but only in processes that find no kernel in its cache.
    """
    version, usual = re.search(r"\.version (\d+)\.(\d)", ptx), get_ptxas(capability)
    wanted = int(version[1] + version[2]) if version else 0
    tools = (knobs.NvidiaTool.from_path(str(path)) for path in _places_of_ptxas() if os.access(path, os.X_OK))
    fitting = (tool for tool in chain([usual], tools) if tool and ptx_get_version(tool.version) == wanted)
    with knobs.nvidia.scope():
        if (tool := next(fitting, usual)) != usual:
            knobs.nvidia.ptxas = knobs.nvidia.ptxas_blackwell = tool.path
        yield


def _places_of_ptxas() -> Iterator[Path]:
    if torch := sys.modules.get("torch"):
        yield from (Path(str(torch.__file__)).parent / folder / "ptxas" for folder in ("bin", "_inductor/bin"))
    yield from Path(knobs.__file__).parent.glob("backends/nvidia/bin/ptxas*")
    yield from map(Path, filter(None, [shutil.which("ptxas")]))
