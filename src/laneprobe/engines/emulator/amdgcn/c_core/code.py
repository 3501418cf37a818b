"""A kernel's runs as C reads them. Each is translated when a wave first reaches it."""

import ctypes

import numpy as np

from laneprobe.engines.emulator.amdgcn.c_core.alu import translate_alu, translate_matrix, translate_narrow
from laneprobe.engines.emulator.amdgcn.c_core.library import C, Library
from laneprobe.engines.emulator.amdgcn.c_core.memory import other_memories, translate_memory
from laneprobe.engines.emulator.amdgcn.c_core.operands import LeftToNumpy
from laneprobe.engines.emulator.amdgcn.runs import Run, Runs, Visit
from laneprobe.engines.emulator.amdgcn.steps.context import BindContext
from laneprobe.engines.emulator.amdgcn.steps.control import CONDITIONS, END, branch_target
from laneprobe.engines.emulator.amdgcn.steps.events import Announcement, ObservedStep, RegisterEvent
from laneprobe.engines.emulator.amdgcn.steps.inactive_lanes import WatchedShuffle
from laneprobe.engines.emulator.amdgcn.waves import Step
from laneprobe.isa.amd.instruction import Instruction
from laneprobe.toolchain.c_structs import Struct


class CoreCode:
    """A kernel's runs as C's ops. There is one for each of numpy's steps, so any can be handed back."""

    def __init__(self, runs: Runs, library: Library) -> None:
        self.runs, self.library = runs, library
        self.table = np.zeros(len(runs.program.instructions) + 1, np.uintp)
        """The address of the run that starts at each instruction, or 0."""
        self._kept: list[tuple[Struct, Struct]] = []
        self._ops: dict[str, Struct | None] = {}
        self._others: list[Struct] = []

    def translate(self, start: int) -> None:
        run = self.runs[start]
        ops = (C.Op * len(run.steps))(*(self._op(run, index, step) for index, step in run.steps))
        for op in ops:
            for field, other in other_memories(op, self.runs.program.instructions[op.index], self.runs.context):
                self._others.append(self._for_other_memory(other))
                setattr(op, field, ctypes.addressof(other))
        c_run = C.Run(ops=ctypes.addressof(ops), count=len(ops), last=run.last)
        c_run.polls, c_run.ends_at_barrier = run.polls, run.ends_at_barrier
        self._set_exit(c_run, run)
        self._kept.append((c_run, ops))
        self.table[start] = ctypes.addressof(c_run)

    def _op(self, run: Run, index: int, step: Step) -> Struct:
        if isinstance(step, Visit):
            return C.Op(family=C.VISIT, event=ctypes.addressof(step.model))
        if isinstance(step, Announcement):
            return C.Op(family=C.ANNOUNCE, event=ctypes.addressof(step.model))
        instruction = self.runs.program.instructions[index]
        op = None if run.indexes_registers or isinstance(step, RegisterEvent) else self._translated(instruction)
        if op is None:
            return C.Op(family=C.BY_NUMPY)
        op.index, op.is_watched = index, isinstance(step, WatchedShuffle)
        if isinstance(step, ObservedStep):
            op.event = ctypes.addressof(step.access.model)
        return op

    def _for_other_memory(self, op: Struct) -> Struct:
        op.in_scratch = op.in_lds = None
        return op

    def _translated(self, instruction: Instruction) -> Struct | None:
        if not instruction.is_arithmetic:
            return translate(instruction, self.runs.context, self.library)
        if instruction.text not in self._ops:
            self._ops[instruction.text] = translate(instruction, self.runs.context, self.library)
        return None if (op := self._ops[instruction.text]) is None else C.Op.from_buffer_copy(op)

    def _set_exit(self, c_run: Struct, run: Run) -> None:
        instruction = self.runs.program.instructions[run.last]
        name, target = instruction.mnemonic, branch_target(instruction, self.runs.program)
        if run.fails or name in ("s_call_b64", "s_setpc_b64", "s_swappc_b64", "ds_gws_barrier"):
            c_run.asks_way = True
        elif name in CONDITIONS:
            c_run.tested, c_run.tested_count, taken = CONDITIONS[name]
            c_run.if_nonzero, c_run.if_zero = (target, run.last + 1) if taken else (run.last + 1, target)
        else:
            following = END if name.startswith("s_endpgm") else run.last + 1 if target is None else target
            c_run.if_nonzero = c_run.if_zero = following


def translate(instruction: Instruction, context: BindContext, library: Library) -> Struct | None:
    """The op for an instruction that numpy has accepted, or None if C does not take it."""
    try:
        return (
            translate_alu(instruction, context, library)
            or translate_narrow(instruction, context, library)
            or translate_memory(instruction, context)
            or translate_matrix(instruction, context)
        )
    except LeftToNumpy:
        return None
