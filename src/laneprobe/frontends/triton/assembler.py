"""Assembles PTX exactly as Triton assembled the kernel's own, and keeps the result outside Triton's cache."""

import hashlib
import io
import os
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any

from triton.compiler.compiler import make_backend
from triton.runtime.errors import PTXASError

from laneprobe.errors import LaneprobeError


def assemble(ptx: str, metadata: Any, cache: Path) -> bytes:
    """`metadata` is a compiled kernel's. Its hash covers Triton's version, `ptxas` and the options."""
    path = cache / f"{hashlib.sha256((metadata.hash + ptx).encode()).hexdigest()}.cubin"
    with suppress(OSError):
        return path.read_bytes()
    try:
        # On failure Triton prints the whole module into the program's output.
        with redirect_stdout(io.StringIO()):
            cubin: bytes = make_backend(metadata.target).make_cubin(ptx, {}, metadata, metadata.target.arch)
    except PTXASError as error:
        cause = next((line for line in str(error).splitlines() if "error  " in line or "fatal  " in line), "it failed")
        raise LaneprobeError(f"ptxas refused the probed code: {cause.rpartition('  :')[2].strip()}") from None
    with suppress(OSError):
        draft = path.with_suffix(f".{os.getpid()}")
        draft.write_bytes(cubin)
        draft.replace(path)
    return cubin
