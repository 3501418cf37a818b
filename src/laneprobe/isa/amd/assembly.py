"""Reads a `Program` from the assembly text that LLVM's AMDGPU back end prints."""

import re
import struct

from laneprobe.errors import LaneprobeError
from laneprobe.isa.amd.code_object import Kernarg
from laneprobe.isa.amd.instruction import decode
from laneprobe.isa.amd.program import CODE_BASE, DATA_BASE, Program
from laneprobe.isa.attribution.amd import ReadSource, amd_locations
from laneprobe.isa.attribution.cpp import cpp_source
from laneprobe.isa.line_directives import FindFile, LocationReader, quoted_bytes
from laneprobe.measurements.sites import Frame, Location

# Text gives no addresses. With one size for all, the constants in PC-relative pairs (+4, +12) come out right.
_INSTRUCTION_SIZE = 8
_SYMBOL = r'(?:"[^"]+"|[\w.$]+)'
_LABEL = re.compile(rf"\s*({_SYMBOL}):(.*)")
_RELATIVE = re.compile(rf"({_SYMBOL})@(rel32|gotpcrel32)@(lo|hi)([+-]\d+)?")
_DISTANCE = re.compile(rf"\(({_SYMBOL})-({_SYMBOL})\)(&4294967295|>>32)")
_INTEGER_SIZES = {".byte": 1, ".short": 2, ".long": 4, ".quad": 8}


def read_assembly(
    text: str, name: str, find_file: FindFile | None = None, read_source: ReadSource = cpp_source
) -> Program:
    """The program of the kernel `name`, with any functions that it calls."""
    code, _, metadata = text.partition(".amdgpu_metadata")
    listing = _Listing(LocationReader(code, find_file))
    for line in code.split("\n"):
        listing.read(line)
    if name not in listing.symbols or name not in listing.descriptors:
        raise LaneprobeError(f"the assembly holds no kernel named {name!r}")
    instructions = []
    for index, (statement, location) in enumerate(zip(listing.statements, listing.locations(read_source), strict=True)):
        address = CODE_BASE + index * _INSTRUCTION_SIZE
        instructions.append(decode(listing.link(statement, address), address, location))
    entry = (listing.symbols[name] - CODE_BASE) // _INSTRUCTION_SIZE
    spills = re.search(rf"\.symbol: +{re.escape(name)}\.kd\n.*?\.vgpr_spill_count: +(\d+)", metadata, re.DOTALL)
    parts = tuple(instructions), entry, listing.descriptors[name], _arguments(metadata), listing.image()
    return Program(name, *parts, spill_count=int(spills[1]) if spills else None)


def _arguments(metadata: str) -> tuple[Kernarg, ...]:
    fields = re.findall(r"\.offset:\s+(\d+).*?\.size:\s+(\d+).*?\.value_kind:\s+(\w+)", metadata, re.DOTALL)
    return tuple(Kernarg(int(offset), int(size), kind) for offset, size, kind in fields)


class _Listing:
    """Sorts the lines of a listing into code, data and kernel descriptors."""

    def __init__(self, locations: LocationReader) -> None:
        self.statements: list[str] = []
        self.symbols: dict[str, int] = {}
        self.descriptors: dict[str, dict[str, int]] = {}
        self._data = bytearray()
        self._pointers: list[tuple[int, str]] = []
        self._reader = locations
        self._stack: tuple[Frame, ...] = ()
        self._functions: list[list[tuple[Frame, ...]]] = [[]]
        self._section = ".text"
        self._descriptor: dict[str, int] = {}

    def read(self, line: str) -> None:
        if self._section.startswith(".debug") and ".section" not in line and ".text" not in line:
            return
        if (stack := self._reader.stack(line)) is not None:
            self._stack = stack
            return
        if label := _LABEL.match(line):
            self._define(label[1])
            line = label[2]
        statement = line.strip() if ".asci" in line else line.partition(";")[0].strip()
        if statement.startswith("."):
            self._directive(*[*statement.split(None, 1), ""][:2])
        elif statement and self._in_code():
            self.statements.append(statement)
            self._functions[-1].append(self._stack)

    def locations(self, read_source: ReadSource) -> list[Location]:
        found: list[Location] = []
        for stacks in self._functions:
            found += amd_locations(self.statements[len(found) :][: len(stacks)], stacks, read_source)
        return found

    def link(self, statement: str, address: int) -> str:
        """The statement with numbers in place of symbols. One that is not defined stays, and fails if it runs."""
        if "branch" in statement or statement.startswith("s_call"):
            label = statement.split()[-1]
            return statement.removesuffix(label) + str(self.symbols.get(label, label))
        if (relative := _RELATIVE.search(statement)) and relative[1] in self.symbols:
            target = self.symbols[relative[1]] if relative[2] == "rel32" else self._add_pointer(relative[1])
            distance = target + int(relative[4] or 0) - (address + 4)
            return statement.replace(relative[0], _half(distance, upper=relative[3] == "hi"))
        if far := _DISTANCE.search(statement):
            return statement.replace(far[0], _half(self.symbols[far[1]] - self.symbols[far[2]], upper=far[3] == ">>32"))
        return statement

    def image(self) -> bytes:
        for offset, expression in self._pointers:
            symbol, _, addend = expression.partition("+")
            struct.pack_into("<Q", self._data, offset, self.symbols.get(symbol, 0) + int(addend or 0))
        return bytes(self._data)

    def _in_code(self) -> bool:
        return self._section.startswith(".text")

    def _define(self, symbol: str) -> None:
        if self._in_code():
            self.symbols[symbol] = CODE_BASE + len(self.statements) * _INSTRUCTION_SIZE
            if symbol.startswith(".Lfunc_begin"):
                self._stack = ()
                self._functions.append([])
        else:
            self.symbols[symbol] = DATA_BASE + len(self._data)

    def _directive(self, name: str, rest: str) -> None:
        if name in (".text", ".data", ".bss", ".section"):
            self._section = rest.split(",")[0] if name == ".section" else name
        elif name == ".amdhsa_kernel":
            self._descriptor = self.descriptors.setdefault(rest, {})
        elif name.startswith(".amdhsa_") and rest.isdecimal():
            self._descriptor[name.removeprefix(".amdhsa_")] = int(rest)
        elif self._section.startswith((".rodata", ".data", ".bss")):
            self._data_directive(name, rest)

    def _data_directive(self, name: str, rest: str) -> None:
        items = [item.strip() for item in rest.split(",")]
        if name in (".ascii", ".asciz"):
            self._data += quoted_bytes(rest)[0] + (b"\0" if name == ".asciz" else b"")
        elif name == ".p2align":
            self._data += bytes(-len(self._data) % (1 << int(items[0])))
        elif name in (".zero", ".space"):
            self._data += bytes([int(items[1], 0) if len(items) > 1 else 0]) * int(items[0])
        elif size := _INTEGER_SIZES.get(name):
            for item in items:
                if re.fullmatch(r"-?(0x[0-9a-fA-F]+|\d+)", item):
                    self._data += (int(item, 0) % (1 << 8 * size)).to_bytes(size, "little")
                else:
                    self._add_pointer(item)

    def _add_pointer(self, expression: str) -> int:
        self._data += bytes(-len(self._data) % 8 + 8)
        self._pointers.append((len(self._data) - 8, expression))
        return DATA_BASE + len(self._data) - 8


def _half(value: int, upper: bool) -> str:
    return hex((value >> 32 if upper else value) & 0xFFFFFFFF)
