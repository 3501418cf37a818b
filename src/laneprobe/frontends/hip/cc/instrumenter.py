"""Makes the instrumented copy of a code object that has just been linked."""

import os
import re
from collections import Counter
from collections.abc import Callable, Container, Iterable
from functools import partial
from typing import Any

from laneprobe.engines.amd.checks.kernel import add_checks
from laneprobe.engines.amd.checks.memory import KernelChecks
from laneprobe.engines.amd.checks.rounding import ROUNDS_APART, fuse_as_many, round_alike, split_by_kernel
from laneprobe.engines.amd.clones import Clone
from laneprobe.engines.amd.machine_code import Backend
from laneprobe.engines.amd.rewrite import InstrumentedIr, instrument
from laneprobe.errors import LaneprobeError, cause_of, say
from laneprobe.frontends.hip.cc.command import CompileJob
from laneprobe.frontends.hip.cc.instrumented_code import InstrumentedCode, embedded_in
from laneprobe.frontends.hip.cc.toolchain import Toolchain
from laneprobe.isa.amd.code_object import CodeObject
from laneprobe.isa.elf import Elf
from laneprobe.isa.graphs import reachable
from laneprobe.isa.line_directives import FindFile
from laneprobe.isa.llvm.ir import unescaped
from laneprobe.isa.llvm.syntax import NAME
from laneprobe.measurements.selection import BuildScope, Selection
from laneprobe.targets.names import find_target

_MAY_FUSE = re.compile(r"= (?:fmul|fdiv|fptrunc) |@llvm\.fmuladd")
_GLOBAL = re.compile(f"@{NAME}")
_ADDRESS = re.compile(rf"(@{NAME})(?![-\w$.(])")
_FUNCTION = re.compile(rf"^define [^@\n]*(@{NAME}).*?^}}$", re.MULTILINE | re.DOTALL)
_CONSTANT = re.compile(rf"^(@{NAME}) = (?:\S+ )*?constant (.*)$", re.MULTILINE)
_INDIRECT_CALL = re.compile(rf'\bcall [^@\n"]*?%{NAME}\(')
# Constructors ran when the original was loaded.
_FOR_THE_LOADER = re.compile(r"^@llvm\.(?:used|compiler\.used|global_[cd]tors) = .*$", re.MULTILINE)
_POINTERS = "it uses function pointers or virtual functions, which must not mix instrumented code with the original"
_DEFINITION = re.compile(
    r'^@(?P<name>"[^"]*"|[-\w$.]+) = (?P<traits>(?:\w+ )*?)(?P<kind>addrspace\([14]\) (?:externally_initialized )?'
    r"(?:global|constant)) (?P<rest>.*)$",
    re.MULTILINE,
)


class ModuleSymbols:
    """The functions and constants of a module's text, and which of them a kernel reaches."""

    def __init__(self, text: str) -> None:
        self._text = _FOR_THE_LOADER.sub("", text)
        self._functions = {found[1]: found[0] for found in _FUNCTION.finditer(self._text)}
        self._by_symbol = {name[1:].strip('"'): name for name in self._functions}
        bodies = {**dict(_CONSTANT.findall(self._text)), **self._functions}
        self._named = {name: set(_GLOBAL.findall(body)) for name, body in bodies.items()}
        self._with_pointers = {
            name
            for name, body in bodies.items()
            if _INDIRECT_CALL.search(body) or not self._functions.keys().isdisjoint(_ADDRESS.findall(body))
        }

    def uses_pointers(self, kernel: str) -> bool:
        """Whether it calls through one or takes a function's address.

        Each code object has its own copy of the function, which counts on its own layout of shared memory.
        """
        return not self._with_pointers.isdisjoint(self._reached([self._by_symbol[kernel]]))

    def with_only(self, kernels: Iterable[str]) -> str:
        """The text with these, and the functions that they or data name."""
        of_data = _GLOBAL.findall(_FUNCTION.sub("", self._text))
        kept = self._reached([*(self._by_symbol[kernel] for kernel in kernels), *of_data])
        return _FUNCTION.sub(lambda found: found[0] * (found[1] in kept), self._text)

    def _reached(self, names: list[str]) -> set[str]:
        return set(reachable(names, lambda name: self._named.get(name, ())))


def with_instrumented_code(image: bytes, toolchain: Toolchain, job: CompileJob) -> bytes:
    """The code object with its instrumented copy inside.

    No failure here may fail the build. It is told now, and again in the report of each kernel that it concerns.
    """
    what = "a code object"
    try:
        code = CodeObject(image)
        what = f"the {code.processor} code of {toolchain.source}"
        if not code.kernel_symbols:
            return image
        instrumented = _instrumented(code, toolchain, job, what)
    except Exception as error:
        instrumented = InstrumentedCode(obstacle=f"`laneprobe cc` could not add probes to it: {cause_of(error)}")
        say(f"no probes were added to {what}: {cause_of(error)}")
    return embedded_in(image, instrumented)


def _instrumented(code: CodeObject, toolchain: Toolchain, job: CompileJob, what: str) -> InstrumentedCode:
    plain, backend = toolchain.optimised_ir(), partial(toolchain.assembly, target=code.target)
    symbols = [symbol for symbol in code.kernel_symbols if not symbol.startswith("amdgcn.device.")]
    original = backend(plain)
    options: dict[str, Any] = {"kernels": symbols, "selection": Selection(job.scope), "find_file": _whole_paths(plain)}
    rewrite = partial(instrument, plain, find_target(code.processor), backend, assembly=original, **options)
    try:
        rewritten = with_checks(rewrite, original, backend if _MAY_FUSE.search(plain) else None)
        return _linked(code, toolchain, job, rewritten, ROUNDS_APART)
    except Exception as error:
        why = f"`laneprobe cc` could not add Sanitize's checks to it: {cause_of(error)}"
        instrumented = _linked(code, toolchain, job, rewrite(), why)
        say(f"Sanitize's checks were not added to {what}: {cause_of(error)}")
        return instrumented


def with_checks(rewrite: Callable[..., InstrumentedIr], original: str, backend: Backend | None) -> InstrumentedIr:
    """Gives each kernel the most checks with which it rounds as in the `original` assembly: all, bounds or none."""
    setbacks = Counter[str]()

    def checks(clone: Clone) -> KernelChecks | None:
        return add_checks(clone, checks_values=not setbacks[clone.name]) if setbacks[clone.name] < 2 else None

    while True:
        rewritten = rewrite(add_checks=checks)
        copies = {symbol: copy.symbol for symbol, copy in rewritten.kernels.items() if copy.checks}
        if not (backend and copies):
            return rewritten
        before = split_by_kernel(original, copies)
        after = split_by_kernel(backend(ModuleSymbols(rewritten.text).with_only(copies.values())), copies.values())
        apart = [
            symbol
            for symbol, copy in copies.items()
            if not (fuse_as_many if setbacks[symbol] else round_alike)(before[symbol], after[copy])
        ]
        if not apart:
            return rewritten
        setbacks.update(apart)


def _linked(
    code: CodeObject, toolchain: Toolchain, job: CompileJob, rewritten: InstrumentedIr, unchecked: str
) -> InstrumentedCode:
    parts = ModuleSymbols(rewritten.text)
    obstacles = {symbol: _POINTERS for symbol, copy in rewritten.kernels.items() if parts.uses_pointers(copy.symbol)}
    kernels = {symbol: copy for symbol, copy in rewritten.kernels.items() if symbol not in obstacles}
    text, shared = share(parts.with_only(copy.symbol for copy in kernels.values()), code.variables)
    image = toolchain.code_object(text, code.target)
    used = {relocation.symbol.name for relocation in Elf(image).relocations()}
    variables = [name for name in shared if name in used]
    scope = BuildScope(Selection(job.scope), job.spelled_scope)
    return InstrumentedCode(image, kernels, variables, obstacles, scope, unchecked=unchecked)


def _whole_paths(ir: str) -> FindFile:
    """Assembly names a file under the compiler's folder from there, and the program may run elsewhere."""
    paths: dict[str, str] = {}
    for fields in re.findall(r'!DIFile\(filename: "([^"]*)", directory: "([^"]*)"', ir):
        name, folder = map(unescaped, fields)
        paths.setdefault(os.path.normpath(name), os.path.normpath(os.path.join(folder, name)))
    return lambda frame: paths.get(os.path.normpath(frame.file), frame.file)


def share(ir: str, originals: Container[str]) -> tuple[str, list[str]]:
    """Makes the IR use the variables of the original code object. Gives it, and the names of those variables.

    A weak symbol is reached through the global offset table, where the original's address is written before loading.
    """
    shared = []

    def edit(found: re.Match[str]) -> str:
        name, traits = unescaped(found["name"].strip('"')), found["traits"].split()
        is_fixed = found["kind"].endswith(") constant")
        if name.startswith("llvm.") or {"external", "extern_weak"} & set(traits):
            return found[0]
        if is_fixed and (name not in originals or "unnamed_addr" in traits):
            return found[0]
        if name not in originals:
            raise LaneprobeError(f"its code object has no symbol for the variable {name}")
        shared.append(name)
        alignment = re.findall(r", align \d+", found["rest"])[-1:]
        return f"@{found['name']} = weak {found['kind']} i8 0{''.join(alignment)}"

    return _DEFINITION.sub(edit, ir), shared
