"""Compiles a kernel once more from its IR, into the code that Sanitize checks.

- Buffer operations are off, because a stray buffer offset can look exactly like a masked lane.
- LLVM does not pair up scalar arithmetic, since the pairs get the line of their store. `noimplicitfloat` says so.
- Operations are numbered, and instructions kept at their places, as `numbering` and `pinning` say.
"""

import hashlib
import json
import re
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

import triton
from triton._C.libtriton import ir
from triton.compiler.compiler import make_backend
from triton.runtime.cache import get_cache_manager

from laneprobe.engines.emulator.assembly import read_assembly
from laneprobe.engines.emulator.program import Program
from laneprobe.frontends.checking import CheckedCode
from laneprobe.frontends.triton.amd_backend import options_of
from laneprobe.frontends.triton.numbering import Numbering
from laneprobe.frontends.triton.pinning import pin_places, put_in_place
from laneprobe.frontends.triton.source_files import SourceFiles
from laneprobe.measurements.sites import Gap

_FILE = "sanitize-2.json"
"""The number goes up with any change to what is compiled."""
_FUNCTION = re.compile(r"(tt\.func .* attributes \{.*noinline = \w+)")


def source_stage(kernel: Any) -> str | None:
    """The first of Triton's IRs that the kernel has, unless its code may come from elsewhere."""
    if triton.knobs.compilation.override or getattr(kernel.metadata, "ir_override", None):
        return None
    return next((stage for stage in ("ttir", "ttgir") if stage in kernel.asm), None)


def checked_code(kernel: Any, stock: Program) -> CheckedCode:
    if (stage := source_stage(kernel)) is None:
        return _as_it_is(kernel, stock, "its code does not come from Triton's IR")
    files = SourceFiles(kernel)
    numbering = Numbering(kernel.asm[stage], files)
    cache = get_cache_manager(hashlib.sha256((kernel.hash + numbering.text).encode()).hexdigest())
    if path := cache.get_file(_FILE):
        assembly, shared = json.loads(Path(path).read_text())
    else:
        try:
            text = _FUNCTION.sub(r'\1, passthrough = ["noimplicitfloat"]', numbering.text)
            assembly, shared = without_buffers(kernel, stage, text, "amdgcn")
        except Exception as error:
            return _as_it_is(kernel, stock, f"Triton could not compile it again ({error})")
        cache.put(json.dumps([assembly, shared]), _FILE, binary=False)
    if shared > triton.runtime.driver.active.utils.get_device_properties(0)["max_shared_mem"]:
        return _as_it_is(kernel, stock, "it needs too much LDS without buffer operations")
    return CheckedCode(*numbering.restore(read_assembly(assembly, kernel.name, files)), shared)


def _as_it_is(kernel: Any, stock: Program, why: str) -> CheckedCode:
    first = stock.instructions[stock.entry]
    reason = f"Sanitize checks this kernel's stock code, and names causes by their opcodes, as {why}"
    return CheckedCode(stock, {}, kernel.metadata.shared, (Gap(first.location, first.mnemonic, reason),))


def without_buffers(
    kernel: Any, stage: str, text: str, last: str, edit: Callable[[str], str] | None = None
) -> tuple[str, int]:
    """The stages of `triton.compile` after `stage`, up to `llir` or `amdgcn`, and the LDS. `edit` gets the TTGIR."""
    metadata, backend = kernel.metadata._asdict(), make_backend(kernel.metadata.target)
    stages: dict[str, Any] = {}
    backend.add_stages(stages, options_of(backend, metadata), kernel.src.language)
    context, names = ir.context(), list(stages)
    ir.load_dialects(context)
    backend.load_dialects(context)
    module = _parsed(text, context)
    with _without_buffer_operations():
        for name in names[names.index(stage) + 1 : names.index("amdgcn")]:
            module = stages[name](_parsed(edit(str(module)), context) if edit and name == "llir" else module, metadata)
        if last == "amdgcn":
            module = put_in_place(stages["amdgcn"](pin_places(module), metadata))
        return module, metadata["shared"]


def _parsed(text: str, context: Any) -> Any:
    with tempfile.NamedTemporaryFile("w", suffix=".mlir") as file:
        file.write(text)
        file.flush()
        module = ir.parse_mlir_module(file.name, context)
    module.context = context
    return module


@contextmanager
def _without_buffer_operations() -> Iterator[None]:
    """For this thread alone. Another may be compiling stock code, which would go into the cache under the wrong key."""
    knobs = type(triton.knobs.amd)
    if not isinstance(stock := vars(knobs)["use_buffer_ops"], _Switch):
        knobs.use_buffer_ops = switch = _Switch(stock.key, stock.default)
        switch.__set_name__(knobs, "use_buffer_ops")
    _Switch.off_in.add(threading.get_ident())
    try:
        yield
    finally:
        _Switch.off_in.discard(threading.get_ident())


class _Switch(triton.knobs.env_bool):  # type: ignore[misc]
    off_in: ClassVar[set[int]] = set()

    def __get__(self, knobs: object, kind: object = None) -> bool:
        return threading.get_ident() not in self.off_in and bool(super().__get__(knobs, kind))
