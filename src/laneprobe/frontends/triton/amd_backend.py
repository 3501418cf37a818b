"""Compiles LLVM IR exactly as Triton compiled the kernel's own, and keeps the result outside Triton's cache."""

import os
import signal
import tempfile
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import triton
from triton._C.libtriton import llvm
from triton.compiler.compiler import make_backend

from laneprobe.errors import LaneprobeError
from laneprobe.toolchain.cache import cached

_REFUSED = "LLVM refused the instrumented code: "
_END = b"\0"
_MOST_SECONDS = 900


def options_of(backend: Any, metadata: dict[str, Any]) -> Any:
    """Those with which a kernel was compiled."""
    options = {name: _frozen(value) for name, value in metadata.items()}
    libraries = dict(metadata.get("extern_libs") or ())
    # A cached kernel names the libdevice of the installation that compiled it. If that is gone, Triton takes its own.
    if not os.path.exists(libraries.get("libdevice", "")):
        libraries.pop("libdevice", None)
    return backend.parse_options(options | {"extern_libs": libraries})


def _frozen(value: Any) -> Any:
    """Metadata has been through JSON."""
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


class Backend:
    def __init__(self, metadata: Any, cache: Path) -> None:
        """`metadata` is a compiled kernel's. It holds the options, and its hash covers them and Triton's version."""
        self._metadata, self._cache = metadata, cache

    def assembly(self, llvm_ir: str) -> str:
        return self._cached(llvm_ir, "s", lambda: self._assembly(llvm_ir)).decode()

    def code_object(self, llvm_ir: str) -> bytes:
        return self._cached(llvm_ir, "hsaco", lambda: self._run("make_hsaco", self.assembly(llvm_ir)))

    def _assembly(self, llvm_ir: str) -> bytes:
        # Triton does this only when it misses its cache.
        llvm.init_targets()
        return _in_child(lambda: self._run("make_amdgcn", llvm_ir).encode())

    def _run(self, stage: str, text: str) -> Any:
        backend, fields = make_backend(self._metadata.target), self._metadata._asdict()
        try:
            with triton.knobs.amd.scope():
                triton.knobs.amd.dump_amdgcn = False
                return getattr(backend, stage)(text, fields, options_of(backend, fields))
        except Exception as error:
            raise LaneprobeError(_REFUSED + str(error).partition("\n")[0]) from None

    def _cached(self, llvm_ir: str, suffix: str, make: Callable[[], bytes]) -> bytes:
        return cached(self._cache, self._metadata.hash + llvm_ir, suffix, make)


def _in_child(work: Callable[[], bytes]) -> bytes:
    """LLVM ends the process on code that it cannot compile, and that must not be the program's."""
    with tempfile.TemporaryFile() as made, tempfile.TemporaryFile() as said, warnings.catch_warnings():
        # Python warns of a fork among threads, but the child needs none of theirs.
        warnings.simplefilter("ignore", DeprecationWarning)
        if not (child := os.fork()):
            try:
                os.dup2(said.fileno(), 2)
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(_MOST_SECONDS)
                made.write(work() + _END)
                made.flush()
            except BaseException as error:
                os.write(2, str(error).encode(errors="replace"))
            finally:
                os._exit(0)
        # A program may have chosen not to wait for its children.
        with suppress(ChildProcessError):
            os.waitpid(child, 0)
        result, complaint = (os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0) for file in (made, said))
    if not result.endswith(_END):
        cause = complaint.decode(errors="replace").strip().partition("\n")[0].removeprefix(_REFUSED)
        raise LaneprobeError(_REFUSED + (cause or "it crashed"))
    return result.removesuffix(_END)
