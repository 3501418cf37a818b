"""Device code that the program has handed over, and its kernels. It is loaded only once something in it is used."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from laneprobe.engines.host_launch import Region
from laneprobe.errors import LaneprobeError
from laneprobe.frontends.hip.device_code import INSTRUMENTED_SECTION, is_declared
from laneprobe.frontends.hip.runtime.status import HipStatus
from laneprobe.frontends.native.process import window
from laneprobe.frontends.native.stub.heap import Heap, HeapAllocation
from laneprobe.frontends.native.stub.status import Refusal, Status
from laneprobe.isa.amd.bundles import MissingTarget, choose, code_object, code_objects
from laneprobe.isa.amd.code_object import CodeObject, DeviceVariable, KernelEntry
from laneprobe.isa.amd.instruction import Instruction, decode
from laneprobe.isa.amd.listing import AmdFunction, AmdStatement, Body, Disassembly, link
from laneprobe.isa.amd.program import Program
from laneprobe.measurements.selection import BuildScope
from laneprobe.targets.amd import TARGETS

_PAGE = 4096
_PRELOAD_HEADER = 256
"""A GPU that preloads arguments skips so many bytes, which are there for one that cannot."""
_MANAGED = ".managed"
_WITHOUT_ASAN = "build it with -fno-gpu-sanitize, and check kernels with -a Sanitize"


class Module:
    """A code object loaded into memory. Its variables keep their values from launch to launch."""

    def __init__(self, code: CodeObject, allocate: Callable[[int], int], base: int | None = None) -> None:
        """`allocate` gives the address of so many bytes in this process, which stay while the module is in use.

        With a `base`, it is linked for that address in place of theirs.
        """
        self.code, self._listing = code, Disassembly(code)
        self._programs: dict[str, Program] = {}
        self._bodies: dict[AmdFunction, Body] = {}
        # The last page leaves room for a wide scalar load of the last variable.
        start = allocate(code.size + 2 * _PAGE)
        start += -start % _PAGE
        self.base = start if base is None else base
        self.region = replace(Region.of_host("", start, code.size + _PAGE), start=self.base, placed_at=self.base)
        """The whole image. Its own kernels always reach it; for those of other modules, add it to their memory."""
        image = self.region.data
        image[:] = 0
        for segment in code.elf.segments:
            image[segment.address :][: len(segment.data)] = np.frombuffer(segment.data, np.uint8)
        for address, size, value in code.pointers(self.base):
            image[address : address + size] = np.frombuffer(value.to_bytes(size, "little"), np.uint8)

    @cached_property
    def variables(self) -> dict[str, DeviceVariable]:
        """Its variables by symbol, at their addresses in memory."""
        return {name: DeviceVariable(self.base + at, size) for name, (at, size) in self.code.variables.items()}

    @cached_property
    def build_scope(self) -> BuildScope:
        if not self.code.elf.section(INSTRUMENTED_SECTION):
            return BuildScope()
        # It imports the AMD engine, which takes a while.
        from laneprobe.frontends.hip.cc.instrumented_code import instrumented_code_of

        return instrumented_code_of(self.code).scope

    def program(self, symbol: str) -> Program:
        """The kernel with all that it may call. Its name is the demangled one."""
        if symbol not in self._programs:
            kernel = self.code.kernel(symbol)
            instructions, copies = link([self._body(function) for function in self._listing.reached(kernel)])
            indices = {instruction.address - self.base: index for index, instruction in enumerate(instructions)}
            skipped = _PRELOAD_HEADER * bool(kernel.descriptor["user_sgpr_kernarg_preload_length"])
            self._programs[symbol] = Program(
                kernel.name,
                instructions,
                indices.get(kernel.address + skipped, indices[kernel.address]),
                kernel.descriptor,
                kernel.arguments,
                image=(self.base, len(self.region.data)),
                variables=self.variables,
                copies=copies,
                spill_count=kernel.metadata.get(".vgpr_spill_count"),
            )
        return self._programs[symbol]

    def _body(self, function: AmdFunction) -> Body:
        if function not in self._bodies:
            calls = {at: self.base + self._listing.resolved(call.goal) for at, call in function.calls.items()}
            is_library = not any(statement.location.is_users for statement in function.statements)
            self._bodies[function] = Body(list(map(self._instruction, function.statements)), calls, is_library)
        return self._bodies[function]

    def _instruction(self, statement: AmdStatement) -> Instruction:
        text = statement.text if statement.target is None else f"{statement.text} {self.base + statement.target}"
        return decode(text, self.base + statement.address, statement.location, statement.size, statement.callee)


class EmulatedBinary:
    def __init__(self, heap: Heap, target: str, read: Callable[[], bytes], paths: Callable[[], list[str]]) -> None:
        """`paths` gives the names of the file that it is from, the best first."""
        self._heap, self._target, self._read, self.paths = heap, target, read, cache(paths)
        self._failure: Refusal | None = None
        self.image: HeapAllocation | None = None
        self.managed: dict[str, HeapAllocation] = {}

    @cached_property
    def module(self) -> Module:
        if self._failure:
            raise self._failure
        try:
            module = self._load(os.path.basename(self.paths()[0]))
        except LaneprobeError as error:
            status = Status.NoBinaryForGpu if isinstance(error, MissingTarget) else Status.InvalidImage
            self._failure = Refusal(status, str(error))
            raise self._failure from None
        self.image = self._heap.add(module.base, len(module.region.data), "module")
        self.image.variables = module.variables.values()
        # Device code reaches a `__managed__` variable through a pointer of its name.
        for symbol, own in module.variables.items():
            name = symbol.removesuffix(_MANAGED)
            if name != symbol and name in module.variables:
                address = self.managed[name].start if name in self.managed else own.address
                window(module.variables[name].address, 8)[:] = address.to_bytes(8, "little")
        return module

    def _load(self, name: str) -> Module:
        image = self._read()
        try:
            code = code_object(image, self._target, name)
        except MissingTarget as error:
            held = code_objects(image, name)
            other = next((target.name for target in TARGETS if choose(held, target.name)), None)
            raise MissingTarget(f"{error}" + f", or run it with --target {other}" * bool(other)) from None
        if b"\0__asan_report_" in code.elf.data:
            raise LaneprobeError(f"{code.what} has AddressSanitizer's checks, which need a GPU; {_WITHOUT_ASAN}")
        return Module(code, self._heap.reserve)

    def variable(self, symbol: str) -> DeviceVariable | None:
        if managed := self.managed.get(symbol):
            return DeviceVariable(managed.start, managed.size)
        return self.module.variables.get(symbol + _MANAGED) or self.module.variables.get(symbol)

    def program_variables(self) -> list[tuple[str, int, int]]:
        """The symbol, address and size of those that the program declared."""
        symbols = filter(is_declared, self.module.variables)
        return [(symbol, *found) for symbol in symbols if (found := self.variable(symbol))]

    def unload(self) -> None:
        for allocation in filter(None, (self.image, *self.managed.values())):
            self._heap.release(allocation)


@dataclass(eq=False)
class Function:
    """A kernel, as the program's handle names it."""

    binary: EmulatedBinary
    name: Callable[[], str]

    @cached_property
    def symbol(self) -> str:
        return self.name()

    @cached_property
    def kernel(self) -> KernelEntry:
        code = self.binary.module.code
        try:
            return code.kernel(self.symbol)
        except LaneprobeError as error:
            raise Refusal(HipStatus.InvalidDeviceFunction, str(error)) from None
