"""Which accesses are atomic, and at which scope, where AMD's instructions do not show it.

The source says so if it can be read. Otherwise the code around an access of LDS may: a compiler takes a plain load out
of a loop that cannot change its value, so one that stays is a poll. And in a kernel that polls or takes a lock, a store
to a single address may be what ends the wait.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property

from laneprobe.engines.emulator.amdgcn.cells import registers_of
from laneprobe.engines.emulator.amdgcn.effects import describe, effects_of
from laneprobe.engines.emulator.amdgcn.steps.control import branch_target
from laneprobe.isa.amd.instruction import Instruction
from laneprobe.isa.amd.program import Program
from laneprobe.isa.attribution.cpp_atomics import Atomicity

_LOAD, _STORE = re.compile(r"ds_read_[bui](8|16|32|64)$"), re.compile(r"ds_write_b(8|16|32|64)$")
_LOCK = re.compile(r"ds_(cmpst|wrxchg)_rtn")
_UPDATE = re.compile(r"ds_(add|sub|inc|dec|min|max|and|or|xor|cmpst|wrxchg)_")
_MAY_CHANGE_LDS = re.compile(r"ds_write|flat_(store|atomic)|s_barrier|s_swappc|s_call")
_TEST = re.compile(r"[sv]_(cmp|bitcmp)|v_readfirstlane|v_and_b32")


class Atomics:
    def __init__(self, program: Program) -> None:
        self._program, self._instructions = program, program.instructions

    def __call__(self, index: int) -> Atomicity:
        """It is `unknown` only for a store that may set a flag."""
        instruction = self._instructions[index]
        if (source := self._program.atomicity(instruction.location)) != "unknown":
            return source
        if not self._program.has_image:
            return "plain"
        if _STORE.match(instruction.mnemonic) and self._waits:
            return "unknown"
        return "block" if self._is_atomic_load(index) else "plain"

    def _is_atomic_load(self, index: int) -> bool:
        """It polls, or it tests a value to spare an atomic, as in `if (x > load(best)) atomicMax(best, x)`."""
        if not _LOAD.match(self._instructions[index].mnemonic) or not self._is_tested(index):
            return False
        following = (own.mnemonic for own in self._instructions[index:])
        stop = next((name for name in following if _UPDATE.match(name) or name in ("s_barrier", "s_endpgm")), "")
        return stop.startswith("ds_") or index in self._waits

    @cached_property
    def _waits(self) -> set[int]:
        """The polls and locks, by their indexes."""
        ends = ((branch_target(own, self._program), index) for index, own in enumerate(self._instructions))
        loops = (range(start, end + 1) for start, end in ends if start is not None and start <= end)
        return {index for loop in loops for index in self._waits_in(loop)}

    def _waits_in(self, loop: range) -> Iterator[int]:
        body = self._instructions[loop.start : loop.stop]
        may_change = any(_MAY_CHANGE_LDS.match(own.mnemonic) for own in body)
        for index, own in zip(loop, body, strict=True):
            is_candidate = _LOCK.match(own.mnemonic) or (_LOAD.match(own.mnemonic) and not may_change)
            if is_candidate and self._is_tested(index) and _repeats(own, body):
                yield index

    def _is_tested(self, index: int) -> bool:
        """Whether the first instruction to use its result compares it."""
        loaded = _written(self._instructions[index])
        users = (own for own in self._instructions[index + 1 :] if not loaded.isdisjoint(_read(own)))
        return bool((user := next(users, None)) and _TEST.match(user.mnemonic))


def _repeats(access: Instruction, loop: Sequence[Instruction]) -> bool:
    """Whether it has the same operands in each pass. The loop may set them to constants again."""
    changing = (own for own in loop if not own.mnemonic.startswith("v_mov_") or _read(own))
    return all(_read(access).isdisjoint(_written(own)) for own in changing)


def _read(instruction: Instruction) -> set[int]:
    if transfer := describe(instruction):
        return {register for operand in (*transfer.address, *transfer.data) for register in registers_of(operand)}
    return {use.register for use in effects_of(instruction).reads if not use.is_flag}


def _written(instruction: Instruction) -> set[int]:
    transfer = describe(instruction)
    return set(transfer.loaded_registers) if transfer else {use.register for use in effects_of(instruction).writes}
