"""A kernel's machine instructions by line, from a cubin. Only those of shared memory are told apart."""

import struct
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from laneprobe.engines.objects.elf import Elf, reading

_INSTRUCTION_BYTES = 16
_MOVES, _VOTES = (0x184, 0x188), (0x006, 0x086)
_COUNTING_ATOMIC, _SWAP = 0xF8C, 0x18D
_WIDTHS = (1, 1, 2, 2, 4, 8, 16, 0)
_COPY, _ADVANCE_PC, _ADVANCE_LINE, _ADD_CONSTANT_PC, _FIXED_ADVANCE_PC = 1, 2, 3, 8, 9
_END_SEQUENCE = 1


class Instruction(NamedTuple):
    """The encoding is that of compute capability 8.0 to 12.0."""

    bits: int

    @property
    def moved_bytes(self) -> int:
        """By each lane, for `LDS` and `STS`. 0 for any other."""
        return _WIDTHS[self.bits >> 73 & 7] if self.bits & 0x1FF in _MOVES else 0

    @property
    def joins_lanes(self) -> bool:
        """`ATOMS.POPC.INC`, or the vote after which one lane makes an atomic for all."""
        return self.bits & 0xFFF == _COUNTING_ATOMIC or self.bits & 0x1FF in _VOTES

    @property
    def is_swap(self) -> bool:
        return self.bits & 0x1FF == _SWAP


def instructions_by_line(cubin: bytes, kernel: str) -> dict[int, list[Instruction]]:
    """No other function may have lines."""
    found: dict[int, list[Instruction]] = {}
    with reading("its machine code"):
        code, table = Elf(cubin).section(f".text.{kernel}") or b"", Elf(cubin).section(".debug_line")
        rows = list(_rows(bytes(table))) if code and table else []
        for (start, line), (end, _) in pairwise(rows):
            for at in range(start, end, _INSTRUCTION_BYTES) if line else ():
                found.setdefault(line, []).append(Instruction(int.from_bytes(code[at : at + 16], "little")))
    return found


def _rows(table: bytes) -> Iterator[tuple[int, int]]:
    """Addresses and lines, from a table of DWARF 2 or 3. The row that ends a sequence has line 0."""
    size, _, header, step, _, base, span, first_special = struct.unpack_from("<IHIBBbBB", table)
    data, address, line = iter(table[10 + header : 4 + size]), 0, 1
    for opcode in data:
        if opcode >= first_special:
            advance, change = divmod(opcode - first_special, span)
            address, line = address + step * advance, line + base + change
            yield address, line
        elif opcode == 0:
            if [next(data, 0) for _ in range(_number(data))][:1] == [_END_SEQUENCE]:
                yield address, 0
                address, line = 0, 1
        elif opcode == _COPY:
            yield address, line
        elif opcode == _ADVANCE_LINE:
            line += _number(data, is_signed=True)
        elif opcode == _FIXED_ADVANCE_PC:
            address += next(data, 0) + (next(data, 0) << 8)
        elif opcode in (_ADVANCE_PC, _ADD_CONSTANT_PC):
            address += step * (_number(data) if opcode == _ADVANCE_PC else (255 - first_special) // span)
        else:
            for _ in range(table[14 + opcode]):
                _number(data)


def _number(data: Iterator[int], is_signed: bool = False) -> int:
    value = shift = byte = 0
    for byte in data:
        value, shift = value | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            break
    return value - (1 << shift) if is_signed and byte & 0x40 else value
