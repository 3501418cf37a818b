"""Compiles LLVM IR exactly as Triton compiled the kernel's own, and keeps the result outside Triton's cache."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import triton
from triton.compiler.compiler import make_backend

from laneprobe.errors import LaneprobeError


class Backend:
    def __init__(self, metadata: Any, cache: Path) -> None:
        """`metadata` is a compiled kernel's. It holds the options, and its hash covers them and Triton's version."""
        self._metadata, self._cache = metadata, cache

    def assembly(self, llvm_ir: str) -> str:
        return self._cached(llvm_ir, "s", lambda: self._run("make_amdgcn", llvm_ir).encode()).decode()

    def code_object(self, llvm_ir: str) -> bytes:
        return self._cached(llvm_ir, "hsaco", lambda: self._run("make_hsaco", self._run("make_amdgcn", llvm_ir)))

    def _run(self, stage: str, text: str) -> Any:
        backend, fields = make_backend(self._metadata.target), self._metadata._asdict()
        options = {name: _frozen(value) for name, value in fields.items()}
        options["extern_libs"] = dict(fields.get("extern_libs") or ())
        try:
            with triton.knobs.amd.scope():
                triton.knobs.amd.dump_amdgcn = False
                return getattr(backend, stage)(text, fields, backend.parse_options(options))
        except Exception as error:
            raise LaneprobeError(f"LLVM refused the probed code: {str(error).partition(chr(10))[0]}") from None

    def _cached(self, llvm_ir: str, suffix: str, make: Callable[[], bytes]) -> bytes:
        path = self._cache / f"{hashlib.sha256((self._metadata.hash + llvm_ir).encode()).hexdigest()}.{suffix}"
        with suppress(OSError):
            return path.read_bytes()
        made = make()
        with suppress(OSError):
            draft = path.with_suffix(f".{os.getpid()}")
            draft.write_bytes(made)
            draft.replace(path)
        return made


def _frozen(value: Any) -> Any:
    """Metadata has been through JSON."""
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
