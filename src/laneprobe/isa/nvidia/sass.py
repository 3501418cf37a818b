"""Reads a kernel's machine code from a cubin: accesses, branches, predicates, lines, pipes and the schedule.

The encoding is that of compute capability 8.0 to 12.1. NVIDIA does not document it, so tests check it against
`nvdisasm`, which users may not have.
"""

import struct
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from laneprobe.isa.control_flow import EXIT, ControlFlow, Jump
from laneprobe.isa.elf import Elf, reading
from laneprobe.isa.nvidia.line_table import rows

NEWEST_CAPABILITY = 121
_INSTRUCTION_BYTES = 16
_TRUE, _FALSE = 7, 15
_VERBS = {
    **dict.fromkeys((0x17E, 0x180, 0x181, 0x184), "ld"),
    **dict.fromkeys((0x17F, 0x185, 0x186, 0x188), "st"),
    **dict.fromkeys((0x18A, 0x18B, 0x18C, 0x18D, 0x18E, 0x1A2, 0x1A3, 0x1A6, 0x1A8, 0x1A9), "atom"),
    0x03B: "ldmatrix",
    0x044: "stmatrix",
    0x1AE: "cp",
}
_WIDTHS, _MOVES_OF_32_BYTES = (1, 1, 2, 2, 4, 8, 16, 16), (0x17E, 0x17F)
_SWAPS, _VOTES, _COUNTING_ATOMIC = (0x18B, 0x18D, 0x1A9), (0x006, 0x086), 0xF8C
_SELECTS, _FUSED = (0x007, 0x008), (0x023, 0x049)
_BRANCH, _INDIRECT_BRANCH, _CALL, _EXIT, _DEAD_ENDS = 0x147, 0x149, 0x144, 0x14D, (0x150, 0x15C)
_ABSOLUTE_CALL, _YIELD = 0x143, 0x146
_UNIFORM_BRANCH, _IF_DIVERGED = 0x547, 2
_SETS_TWO_PREDICATES = (0x00B, 0x00C, 0x010, 0x01C, 0x02A, 0x034)
_SETS_A_PREDICATE = (0x006, 0x011, 0x012, 0x025, 0x102, 0x11C, 0x189, 0x18A, 0x1A2, 0x1A3, 0x1A8, 0x1AA, 0x1C2, *_SWAPS)
_SETS_ALL_PREDICATES = 0x004
_STACK_VERBS = {0x183: "ld", 0x187: "st"}
_FLOPS = {0x020: 1, 0x021: 1, 0x023: 2, 0x030: 2, 0x031: 4, 0x032: 2, 0x035: 4, 0x028: 1, 0x029: 1, 0x02B: 2}
_PIPES = {
    **dict.fromkeys(range(0x080), "integer"),
    # The multiplier does IMAD too.
    **dict.fromkeys((*_FLOPS, 0x024, 0x025, 0x027), "float"),
    **dict.fromkeys((0x028, 0x029, 0x02A, 0x02B), "double"),
    **dict.fromkeys((0x100, 0x101, *range(0x104, 0x10A), *range(0x110, 0x114)), "special"),
    **dict.fromkeys((0x037, 0x03C, 0x03D, 0x03F, 0x1F0, 0x1F1, 0x1F2, 0x1F3), "matrix"),
    **dict.fromkeys((*_VERBS, *_STACK_VERBS), "memory"),
    0x11D: "barrier",
    0x189: "shuffle",
}
_FAR_LOADS = (0x17E, 0x180, 0x181, 0x183, 0x18A, 0x18B, 0x1A2, 0x1A3, 0x1A8, 0x1A9, 0x1AF)
"""Loads and atomics that may leave the SM, and `LDGDEPBAR`, which stands for the asynchronous copies before it."""
_COUNTED_WAIT, _SCOREBOARDS = 0x11A, 6


class SassInstruction(NamedTuple):
    bits: int
    at: int = 0
    """Its index in the kernel."""
    line: int = 0

    @property
    def verb(self) -> str | None:
        """PTX's word for its access to global or shared memory, with `atom` for `red` too. None if it makes none."""
        return _VERBS.get(self.opcode) if self._field(12, 4) != _FALSE else None

    @property
    def width(self) -> int:
        """The bytes that each lane of a load or a store moves."""
        return 32 if self.opcode in _MOVES_OF_32_BYTES else _WIDTHS[self._field(73, 3)]

    @property
    def base(self) -> int:
        """The register of a load's or a store's address."""
        return self._field(24, 8)

    @property
    def offset(self) -> int:
        return self._signed(40, 16) * 32 if self.opcode in _MOVES_OF_32_BYTES else self._signed(40, 24)

    @property
    def guard(self) -> int | None:
        """Its predicate register, plus 8 if negated."""
        return None if self._field(12, 4) == _TRUE else self._field(12, 4)

    @property
    def joins_lanes(self) -> bool:
        """`ATOMS.POPC.INC`, or the vote after which one lane makes an atomic for all."""
        return self._field(0, 12) == _COUNTING_ATOMIC or self.opcode in _VOTES

    @property
    def is_swap(self) -> bool:
        return self.opcode in _SWAPS

    @property
    def is_select(self) -> bool:
        return self.opcode in _SELECTS

    @property
    def is_fused(self) -> bool:
        """`FFMA` or `FFMA2`."""
        return self.opcode in _FUSED

    @property
    def is_call(self) -> bool:
        return self.opcode in (_CALL, _ABSOLUTE_CALL)

    @property
    def is_yield(self) -> bool:
        return self.opcode == _YIELD

    @property
    def stack_verb(self) -> str | None:
        """`ld` or `st` for an access to the thread's stack."""
        return _STACK_VERBS.get(self.opcode)

    @property
    def pipe(self) -> str:
        return _PIPES.get(self.opcode, "other")

    @property
    def flops(self) -> int:
        """Those of one lane, unless it is a matrix product."""
        return _FLOPS.get(self.opcode, 0) if not self._is_constant_move else 0

    @property
    def _is_constant_move(self) -> bool:
        """`ptxas` loads a constant by multiplying zero with zero and adding it."""
        return self.opcode == 0x035 and self.base == 0xFF

    @property
    def is_far_load(self) -> bool:
        return self.opcode in _FAR_LOADS

    @property
    def stall(self) -> int:
        """The cycles before its warp may issue again."""
        return max(self._field(105, 4), 1)

    @property
    def scoreboard(self) -> int | None:
        """The one that counts it until its result is written."""
        return number if (number := self._field(110, 3)) < _SCOREBOARDS else None

    @property
    def waits(self) -> list[tuple[int, int]]:
        """The scoreboards that it waits for, each with the count that may remain."""
        mask = self._field(116, _SCOREBOARDS)
        counted = [(self._field(44, 3), self._field(38, 6))] if self.opcode == _COUNTED_WAIT else []
        return [(number, 0) for number in range(mask.bit_length()) if mask >> number & 1] + counted

    def sets(self, predicate: int) -> bool:
        if self.opcode in _SETS_TWO_PREDICATES:
            return predicate in (self._field(81, 3), self._field(84, 3))
        if self.opcode in _SETS_A_PREDICATE:
            return predicate == self._field(81, 3)
        return self.opcode == _SETS_ALL_PREDICATES

    def target(self, capability: int) -> int:
        words = self._signed(34, 48) if capability < 90 else self._signed(34, 48) << 8 | self._field(16, 8)
        return self.at + 1 + words * 4 // _INSTRUCTION_BYTES

    def jump(self, capability: int) -> Jump | None:
        """Its jump, as a converged warp takes it. An indirect one has no targets yet."""
        opcode = self.opcode
        is_conditional = self.guard is not None or self._field(87, 4) != _TRUE or self._field(0, 12) == _UNIFORM_BRANCH
        if opcode == _BRANCH and self._field(32, 2) != _IF_DIVERGED:
            return Jump([self.target(capability)], is_conditional)
        if opcode == _CALL and self.guard is not None:
            # Before 9.0 a long loop is left by a call that never returns.
            return Jump([self.target(capability)], True)
        if opcode in (_EXIT, _INDIRECT_BRANCH, *_DEAD_ENDS):
            return Jump([EXIT] * (opcode == _EXIT), self.guard is not None)
        return None

    @property
    def opcode(self) -> int:
        """Without the bits that give the kinds of its operands."""
        return self.bits & 0x1FF

    def _field(self, start: int, size: int) -> int:
        return self.bits >> start & (1 << size) - 1

    def _signed(self, start: int, size: int) -> int:
        return self._field(start, size) - (self._field(start + size - 1, 1) << size)


def machine_code(cubin: bytes, function: str) -> list[SassInstruction]:
    """A kernel's instructions, without source lines."""
    with reading("its machine code"):
        code = Elf(cubin).section(f".text.{function}") or b""
        return [SassInstruction(low | high << 64, at) for at, (low, high) in enumerate(struct.iter_unpack("<QQ", code))]


def instructions(cubin: bytes, kernel: str) -> list[SassInstruction]:
    """A kernel's instructions with source lines, 0 for none. No other function may have lines."""
    with reading("its lines"):
        table = Elf(cubin).section(".debug_line")
        spans = pairwise(row[:2] for row in rows(bytes(table or b"")))
        lines = {at: line for (start, line), (end, _) in spans for at in range(start, end, _INSTRUCTION_BYTES) if line}
    return [
        SassInstruction(bits, at, lines.get(at * _INSTRUCTION_BYTES, 0)) for bits, at, _ in machine_code(cubin, kernel)
    ]


def control_flow(code: Sequence[SassInstruction], capability: int) -> ControlFlow:
    """The control-flow graph. An indirect branch may lead to any later code that nothing else leads to."""
    jumps = {instruction.at: jump for instruction in code if (jump := instruction.jump(capability))}
    reached = {target for jump in jumps.values() for target in jump.targets}
    orphans = [at + 1 for at, jump in jumps.items() if not jump.is_conditional and at + 1 not in reached]
    for at in jumps:
        if code[at].bits & 0x1FF == _INDIRECT_BRANCH:
            jumps[at] = jumps[at]._replace(targets=[start for start in orphans if at < start < len(code)])
    return ControlFlow(len(code), jumps)
