"""Compiles a kernel once more from its IR, into the code that Sanitize checks.

- Buffer operations are off, because a stray buffer offset can look exactly like a masked lane.
- Accesses on different lines are kept from being merged into one instruction, which would have only one line.
- LLVM does not pair up scalar arithmetic, since the pairs get the line of their store. `noimplicitfloat` says so.
- Nor does it fuse a cast to fp16 with the packing that follows, for the same reason.
- Operations are numbered, as `numbering` says.
"""

import hashlib
import json
import re
import tempfile
import threading
from collections.abc import Iterator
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
from laneprobe.frontends.triton.numbering import Numbering
from laneprobe.frontends.triton.source_files import SourceFiles
from laneprobe.measurements.sites import Gap

_FILE = "sanitize-4.json"
"""The number goes up with any change to what is compiled."""
_ACCESS = re.compile(r"  (?:\S+ = (?:load|atomicrmw|cmpxchg)|store) .*ptr addrspace\(1\) .*!dbg !(\d+)")
_FUNCTION = re.compile(r"(tt\.func .* attributes \{.*noinline = \w+)")
_TO_HALF = re.compile(r"^  %([\w.]+) = (fptrunc .* to half)(, !dbg !\d+)$", re.MULTILINE)
_OPAQUE = r'  %cast.\1 = \2\3\n  %\1 = call half asm "", "=v,0"(half %cast.\1)\3'
_MARKER = "; access"
_FENCE = "@llvm.amdgcn.wave.barrier()"
"""It is no instruction, but LLVM moves no access across it."""


def checked_code(kernel: Any, stock: Program) -> CheckedCode:
    stage = next((stage for stage in ("ttir", "ttgir") if stage in kernel.asm), None)
    if stage is None or triton.knobs.compilation.override or getattr(kernel.metadata, "ir_override", None):
        return _as_it_is(kernel, stock, "its code does not come from Triton's IR")
    files = SourceFiles(kernel)
    numbering = Numbering(kernel.asm[stage], files)
    cache = get_cache_manager(hashlib.sha256((kernel.hash + numbering.text).encode()).hexdigest())
    if path := cache.get_file(_FILE):
        assembly, shared = json.loads(Path(path).read_text())
    else:
        try:
            assembly, shared = _compile(kernel, stage, numbering.text)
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


def _compile(kernel: Any, stage: str, text: str) -> tuple[str, int]:
    """The stages of `triton.compile` that follow `stage`, up to the assembly."""
    metadata, backend = kernel.metadata._asdict(), make_backend(kernel.metadata.target)
    options = {name: _frozen(value) for name, value in metadata.items()}
    options["extern_libs"] = dict(metadata.get("extern_libs") or ())
    stages: dict[str, Any] = {}
    backend.add_stages(stages, backend.parse_options(options), kernel.src.language)
    context, names = ir.context(), list(stages)
    ir.load_dialects(context)
    backend.load_dialects(context)
    with tempfile.NamedTemporaryFile("w", suffix=f".{stage}") as file:
        file.write(_FUNCTION.sub(r'\1, passthrough = ["noimplicitfloat"]', text))
        file.flush()
        module = ir.parse_mlir_module(file.name, context)
    module.context = context
    with _without_buffer_operations():
        for name in names[names.index(stage) + 1 : names.index("amdgcn")]:
            module = stages[name](module, metadata)
        return _loads_in_place(stages["amdgcn"](_kept_apart(_TO_HALF.sub(_OPAQUE, module)), metadata)), metadata[
            "shared"
        ]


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


def _frozen(value: Any) -> Any:
    """Metadata has been through JSON."""
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def _kept_apart(llvm_ir: str) -> str:
    lines, place = [], None
    for line in llvm_ir.split("\n"):
        if access := _ACCESS.match(line):
            marker = (
                f'  call void asm sideeffect "{_MARKER}", ""() memory(inaccessiblemem: readwrite), !dbg !{access[1]}'
            )
            lines += [f"  call void {_FENCE}", marker] * (place != access[1])
            place = access[1]
        elif not line.startswith("  "):
            place = None
        lines.append(line)
    return "\n".join(lines + [f"declare void {_FENCE}"] * (f"declare void {_FENCE}" not in llvm_ir))


def _loads_in_place(assembly: str) -> str:
    """A load that LLVM joined with a cast has the place of the cast. It takes that of the marker before it."""
    places = {place.partition(";")[2] for place, line in _with_places(assembly) if line.strip() == _MARKER}
    lines, marked = [], ""
    for place, line in _with_places(assembly):
        marked = place if line.strip() == _MARKER else marked
        is_astray = re.match(r"\s+(global|flat|s)_load_", line) and place.partition(";")[2] not in places
        lines += [marked, line, place] if is_astray and marked else [line]
    return "\n".join(lines)


def _with_places(assembly: str) -> Iterator[tuple[str, str]]:
    """Each line, after the `.loc` that holds for it."""
    place = ""
    for line in assembly.split("\n"):
        place = line if line.startswith("\t.loc\t") else place
        yield place, line
