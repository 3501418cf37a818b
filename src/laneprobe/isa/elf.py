"""The parts of a 64-bit ELF file that loading needs. pyelftools takes seconds over a library's symbols."""

import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from laneprobe.errors import LaneprobeError

MAGIC = b"\x7fELF"
OBJECT, FUNCTION = 1, 2
_HEADER = struct.Struct("<4s5B7xHHIQQQI6H")
_SEGMENT, _SYMBOL = struct.Struct("<IIQQQQQQ"), struct.Struct("<IBBHQQ")
SECTION, RELOCATION, TAG = struct.Struct("<IIQQQQIIQQ"), struct.Struct("<QIIq"), struct.Struct("<qQ")
PROGRAM_BITS, _SYMBOLS, RELOCATIONS, DYNAMIC, _NOTES, _NO_BITS, _DYNAMIC_SYMBOLS = 1, 2, 4, 6, 7, 8, 11
_LOAD, _NEEDED = 1, 1
ALLOCATED, EXECUTABLE = 2, 4

Read = Callable[[int, int], bytes]
"""Gives the bytes at an offset: as many as asked for, or fewer where the data ends."""


class Damaged(LaneprobeError):
    """The bytes are not what their headers say."""


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Turns what parsers raise on bad bytes into one line."""
    try:
        yield
    except LaneprobeError:
        raise
    except (struct.error, ValueError, LookupError, TypeError, AttributeError, OverflowError, MemoryError) as error:
        raise Damaged(f"{what} is damaged or cut short") from error


class ElfSection(NamedTuple):
    name_at: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


class Segment(NamedTuple):
    address: int
    size: int
    data: memoryview
    """Zeros follow it, up to `size`."""


class Symbol(NamedTuple):
    name: str
    address: int
    size: int
    kind: int
    section: int
    """0 for one that is not defined."""
    is_global: bool


class Relocation(NamedTuple):
    address: int
    kind: int
    symbol: Symbol
    addend: int


def elf_size(read: Read) -> int:
    """The length of the file, for `hipModuleLoadData`, which is given none."""
    *_, segments_at, sections_at, _, _, _, segments, _, sections, _ = _HEADER.unpack(read(0, _HEADER.size))
    table = map(ElfSection._make, SECTION.iter_unpack(read(sections_at, sections * SECTION.size)))
    ends = [section.offset + section.size for section in table if section.kind != _NO_BITS]
    return int(max(segments_at + segments * _SEGMENT.size, sections_at + sections * SECTION.size, *ends))


class Elf:
    def __init__(self, data: bytes) -> None:
        self.data = data
        magic, width, order, _, _, self.abi_version, self.kind, self.machine, *rest = _HEADER.unpack_from(data)
        _, _, segments_at, sections_at, self.flags, _, _, segments, _, sections, self._names = rest
        if (magic, width, order) != (MAGIC, 2, 1):
            raise ValueError("not a little-endian ELF64 file")
        self.sections = [*map(ElfSection._make, SECTION.iter_unpack(self._cut(sections_at, sections * SECTION.size)))]
        table = _SEGMENT.iter_unpack(self._cut(segments_at, segments * _SEGMENT.size))
        self.segments = [
            Segment(address, max(size, stored), self._cut(offset, stored))
            for kind, _, offset, address, _, stored, size, _ in table
            if kind == _LOAD
        ]

    def section(self, name: str) -> memoryview | None:
        for section in self.sections:
            if self._string(self.sections[self._names], section.name_at) == name:
                return self._cut(section.offset, section.size)
        return None

    def section_names(self) -> list[str]:
        return [self._string(self.sections[self._names], section.name_at) for section in self.sections]

    def section_size(self, name: str) -> int:
        """Also of one that has no bytes in the file. 0 if there is none."""
        names = self.sections[self._names]
        return sum(section.size for section in self.sections if self._string(names, section.name_at) == name)

    def at(self, address: int, size: int) -> memoryview:
        """The stored bytes that are loaded at this address."""
        for segment in self.segments:
            if segment.address <= address <= segment.address + len(segment.data) - size:
                return segment.data[address - segment.address :][:size]
        raise ValueError("an address lies outside every segment")

    def symbols(self) -> Iterator[Symbol]:
        """Its symbols. Exported ones come twice, unless the file is stripped."""
        for section in self.sections:
            if section.kind in (_SYMBOLS, _DYNAMIC_SYMBOLS):
                yield from self._symbols(section)

    def exported_symbols(self) -> Iterator[Symbol]:
        for section in self.sections:
            if section.kind == _DYNAMIC_SYMBOLS:
                yield from self._symbols(section)

    def needed(self) -> Iterator[str]:
        """The libraries that it links."""
        for section in self.sections:
            if section.kind == DYNAMIC:
                names = self.sections[section.link]
                for tag, at in TAG.iter_unpack(self._cut(section.offset, section.size)):
                    if tag == _NEEDED:
                        yield bytes(self._cut(names.offset, names.size)[at:][:4096]).partition(b"\0")[0].decode()

    def relocations(self) -> Iterator[Relocation]:
        for section in self.sections:
            if section.kind == RELOCATIONS and section.flags & ALLOCATED:
                symbols = list(self._symbols(self.sections[section.link]))
                for address, kind, symbol, addend in RELOCATION.iter_unpack(self._cut(section.offset, section.size)):
                    yield Relocation(address, kind, symbols[symbol], addend)

    def notes(self, owner: bytes, wanted: int) -> Iterator[memoryview]:
        for section in self.sections:
            at, end = section.offset, section.offset + section.size * (section.kind == _NOTES)
            while at < end:
                name_size, size, kind = struct.unpack_from("<3I", self.data, at)
                body = at + 12 + name_size + -name_size % 4
                if kind == wanted and bytes(self._cut(at + 12, name_size)).rstrip(b"\0") == owner:
                    yield self._cut(body, size)
                at = body + size + -size % 4

    def _symbols(self, table: ElfSection) -> Iterator[Symbol]:
        names = self.sections[table.link]
        for name, info, _, section, address, size in _SYMBOL.iter_unpack(self._cut(table.offset, table.size)):
            yield Symbol(self._string(names, name), address, size, info & 15, section, info >> 4 != 0)

    def _string(self, table: ElfSection, at: int) -> str:
        start = table.offset + at
        # A mapped file has no `index`.
        if (end := self.data.find(b"\0", start)) < 0:
            raise ValueError("a name has no end")
        return self.data[start:end].decode(errors="replace")

    def _cut(self, offset: int, size: int) -> memoryview:
        if offset + size > len(self.data):
            raise ValueError("a part lies past the end of the file")
        return memoryview(self.data)[offset : offset + size]
