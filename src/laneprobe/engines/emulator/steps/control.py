"""Instructions that end a block of straight code, and say where each wave goes next."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from laneprobe.arrays import Array, Flags
from laneprobe.engines.emulator.faults import Trap, Unsupported
from laneprobe.engines.emulator.instruction import EXEC, SCC, VCC, Instruction
from laneprobe.engines.emulator.program import Program
from laneprobe.engines.emulator.steps.operands import code_reader, scalar_writer
from laneprobe.engines.emulator.waves import Cohort

END = 1 << 40
"""The place of a wave that has finished. It sorts after every instruction."""

Exit: TypeAlias = Callable[[Cohort], "int | Array"]
"""Gives the index of the next instruction: one for all waves, or one for each."""


def _nonzero(register: int, count: int) -> Callable[[Cohort], Flags]:
    if count == 1:
        return lambda waves: waves.scalars[register, waves.rows] != 0
    return lambda waves: waves.scalars[register, waves.rows] | waves.scalars[register + 1, waves.rows] != 0


# The first register that is tested, their number, and whether the branch is taken when they are not zero.
CONDITIONS = {
    "s_cbranch_scc1": (SCC, 1, True),
    "s_cbranch_scc0": (SCC, 1, False),
    "s_cbranch_vccnz": (VCC, 2, True),
    "s_cbranch_vccz": (VCC, 2, False),
    "s_cbranch_execnz": (EXEC, 2, True),
    "s_cbranch_execz": (EXEC, 2, False),
}


def branch_target(instruction: Instruction, program: Program) -> int | None:
    """The index of the instruction that a direct branch or call names."""
    if instruction.mnemonic in CONDITIONS or instruction.mnemonic in ("s_branch", "s_call_b64"):
        return program.index_at.get(int(instruction.operands[-1].value))
    return None


def bind_exit(program: Program, index: int) -> Exit | None:
    instruction = program.instructions[index]
    name, following = instruction.mnemonic, index + 1
    if name.startswith("s_endpgm"):
        return lambda waves: END
    if name == "s_barrier":
        return lambda waves: following
    if name == "s_trap":
        raise Trap("ends the kernel: an assertion failed")
    if name in ("s_setpc_b64", "s_swappc_b64"):
        return _linking(instruction, _indirect(instruction, program))
    if name not in CONDITIONS and name not in ("s_branch", "s_call_b64"):
        return None
    target = branch_target(instruction, program)
    if target is None:
        raise Unsupported("a branch out of the code")
    if name not in CONDITIONS:
        return _linking(instruction, lambda waves: target)
    register, count, taken = CONDITIONS[name]
    test = _nonzero(register, count)
    if_true, if_false = (target, following) if taken else (following, target)

    def branch(waves: Cohort) -> "int | Array":
        holds = test(waves)
        count = np.count_nonzero(holds)
        return if_true if count == waves.size else np.where(holds, if_true, if_false) if count else if_false

    return branch


def _indirect(instruction: Instruction, program: Program) -> Exit:
    read = code_reader(instruction.operands[-1], "u64", per_lane=False)

    def jump(waves: Cohort) -> "int | Array":
        addresses, which = np.unique(read(waves), return_inverse=True)
        for at, address in enumerate(addresses.tolist()):
            if address not in program.index_at:
                raise Trap(f"jumps to {address:#x}, where there is no code", int((which == at).argmax()))
        targets = [program.index_at[address] for address in addresses.tolist()]
        return targets[0] if len(targets) == 1 else np.array(targets)[which]

    return jump


def _linking(instruction: Instruction, jump: Exit) -> Exit:
    """The jump, also saving the return address if the instruction is a call."""
    if len(instruction.operands) == 1:
        return jump
    save, following = scalar_writer(instruction.operands[0], "u64"), np.uint64(instruction.address + instruction.size)

    def call(waves: Cohort) -> "int | Array":
        target = jump(waves)
        save(waves, following)
        return target

    return call
