"""A cubin's line tables: DWARF 2 or 3, with NVIDIA's opcode for inlined calls. They have no columns."""

import os
import struct
from collections.abc import Iterator
from operator import length_hint
from typing import NamedTuple

_HEADER = struct.Struct("<IHIBBbBB")
_COPY, _ADVANCE_PC, _ADVANCE_LINE, _SET_FILE, _ADD_CONSTANT_PC, _FIXED_ADVANCE_PC = 1, 2, 3, 4, 8, 9
_END_SEQUENCE, _SET_ADDRESS, _INLINED_CALL = 1, 2, 0x90


class Row(NamedTuple):
    """The line of the code from an address to that of the next row. The row that ends a sequence has line 0."""

    address: int
    line: int
    file: str
    caller: "Row | None"
    """The call that was inlined here."""
    relocation: int
    """The offset in the table whose relocation names the function."""


def rows(table: bytes) -> Iterator[Row]:
    """A linker leaves one unit for each file, one after the other."""
    start = 0
    while start + _HEADER.size <= len(table):
        end = start + 4 + _HEADER.unpack_from(table, start)[0]
        yield from _unit_rows(table[start:end], end)
        start = end


def _unit_rows(unit: bytes, end: int) -> Iterator[Row]:
    _, _, header, step, _, base, span, first_special = _HEADER.unpack_from(unit)
    files = _files(iter(unit[_HEADER.size + first_special - 1 : 10 + header]))
    data, address, line, file, caller, relocation = iter(unit[10 + header :]), 0, 1, 1, None, 0
    sequence: list[Row] = []
    for opcode in data:
        if opcode >= first_special or opcode == _COPY:
            advance, change = divmod(opcode - first_special, span) if opcode != _COPY else (0, -base)
            address, line = address + step * advance, line + base + change
            sequence.append(Row(address, line, files.get(file, ""), caller, relocation))
        elif opcode == 0:
            kind, *operands = [next(data, 0) for _ in range(_number(data))] or [0]
            if kind == _END_SEQUENCE:
                yield from (*sequence, Row(address, 0, "", None, relocation))
                address, line, file, caller, sequence = 0, 1, 1, None, []
            elif kind == _SET_ADDRESS:
                address, relocation = 0, end - length_hint(data) - len(operands)
            elif kind == _INLINED_CALL:
                number = _number(iter(operands))
                caller = sequence[number - 1] if 0 < number <= len(sequence) else None
        elif opcode == _ADVANCE_LINE:
            line += _number(data, is_signed=True)
        elif opcode == _SET_FILE:
            file = _number(data)
        elif opcode == _FIXED_ADVANCE_PC:
            address += next(data, 0) + (next(data, 0) << 8)
        elif opcode in (_ADVANCE_PC, _ADD_CONSTANT_PC):
            address += step * (_number(data) if opcode == _ADVANCE_PC else (255 - first_special) // span)
        else:
            for _ in range(unit[_HEADER.size - 1 + opcode]):
                _number(data)


def _files(data: Iterator[int]) -> dict[int, str]:
    """The paths by number, from a list of folders and a list of files. An empty name ends each."""

    def name() -> str:
        return os.fsdecode(bytes(iter(lambda: next(data, 0), 0)))

    folders, files = ["", *iter(name, "")], {}
    for number, file in enumerate(iter(name, ""), 1):
        folder, _time, _size = _number(data), _number(data), _number(data)
        files[number] = os.path.join(folders[folder], file)
    return files


def _number(data: Iterator[int], is_signed: bool = False) -> int:
    value = shift = byte = 0
    for byte in data:
        value, shift = value | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            break
    return value - (1 << shift) if is_signed and byte & 0x40 else value
