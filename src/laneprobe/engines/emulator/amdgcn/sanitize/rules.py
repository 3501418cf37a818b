"""The runs of a program, with each step wrapped in the rule that moves its taints and checks its accesses."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from laneprobe.arrays import Array, Flags
from laneprobe.engines.emulator.amdgcn.cells import DTYPES, SCALARS, bytes_of, register_of, registers_of
from laneprobe.engines.emulator.amdgcn.effects import LANE_MOVES, Transfer, describe, effects_of, parts_of
from laneprobe.engines.emulator.amdgcn.runs import Run, Runs
from laneprobe.engines.emulator.amdgcn.sanitize.blame import completed, keeping_leaves
from laneprobe.engines.emulator.amdgcn.sanitize.execution import Execution, Touch
from laneprobe.engines.emulator.amdgcn.sanitize.floats import Floats, Product
from laneprobe.engines.emulator.amdgcn.sanitize.global_memory import check_global
from laneprobe.engines.emulator.amdgcn.sanitize.integers import Bits, LaneMove, Move, TaintRule, indexed_move, is_move
from laneprobe.engines.emulator.amdgcn.sanitize.lineage import Notes, trace
from laneprobe.engines.emulator.amdgcn.sanitize.local_memory import carry_scratch, check_lds
from laneprobe.engines.emulator.amdgcn.sanitize.taints import NONE, POINTER
from laneprobe.engines.emulator.amdgcn.sanitize.tracker import REFERENCES, Variables, tracker_of
from laneprobe.engines.emulator.amdgcn.steps.context import BindContext
from laneprobe.engines.emulator.amdgcn.steps.control import CONDITIONS, Exit
from laneprobe.engines.emulator.amdgcn.steps.transfer import half_of
from laneprobe.engines.emulator.amdgcn.steps.vector import VECTOR
from laneprobe.engines.emulator.amdgcn.waves import LANES, Cohort, Reach, Step
from laneprobe.engines.emulator.memory import Piece
from laneprobe.isa.amd.instruction import Instruction
from laneprobe.measurements.sites import SourceOperation


def _guard(execution: Execution, waves: Cohort, reach: Reach, addresses: Array, active: Flags | None) -> list[Piece]:
    shape = waves.size, 1 if execution.transfer.family == "s" else LANES
    addresses = np.broadcast_to(addresses, shape)
    at = np.arange(addresses.size) if active is None else np.flatnonzero(active)
    touch = Touch(waves, shape, at, addresses.reshape(-1)[at])
    if not len(at):
        return []
    if reach == "global":
        return check_global(execution, touch)
    if reach == "scratch":
        return carry_scratch(execution, touch, active, addresses)
    pieces = check_lds(execution, touch)
    execution.which += execution.transfer.operation.addresses - 1
    return pieces


class MemoryRule:
    def __init__(self, transfer: Transfer, step: Step, feeds_exchange: bool) -> None:
        self._transfer, self._step, self._feeds_exchange = transfer, step, feeds_exchange
        self._address = frozenset(
            key for operand in transfer.address for r in registers_of(operand) for key in bytes_of(r)
        )
        registers, name = transfer.loaded_registers, transfer.instruction.mnemonic
        keys = bytes_of(registers.start, len(registers))
        self._loaded = keys[transfer.first_byte :][:2] if half_of(name) else keys
        self._transposed_bits = int(name.rpartition("_b")[2]) if "b64_tr_" in name else 0

    def __call__(self, waves: Cohort) -> None:
        execution, lanes = Execution(self._transfer, waves, self._feeds_exchange), waves.lanes
        shadow = execution.tracker.shadow
        execution.tracker.settle(shadow.doubts(waves, self._address), None if self._transfer.family == "s" else lanes)
        waves.batch.guard = partial(_guard, execution)
        self._step(waves)
        waves.batch.guard = None
        for fence in execution.fences:
            fence.write_back()
        loaded = self._transposed(waves, execution.loaded) if self._transposed_bits else execution.loaded
        if loaded or shadow.holds(self._loaded):
            for position, key in enumerate(self._loaded):
                shadow.put(waves, key, loaded.get(position, NONE), lanes)

    def _transposed(self, waves: Cohort, loaded: dict[int, Array]) -> dict[int, Array]:
        """As in `steps.memory`. Values of under a byte go as bytes, which is near enough since none is a NaN."""
        if not loaded:
            return loaded
        size = max(self._transposed_bits // 8, 1)
        taints = np.stack([np.broadcast_to(loaded.get(byte, NONE), (waves.size, LANES)) for byte in range(8)])
        matrices = taints.reshape(8 // size, size, waves.size, LANES // 16, 8 // size, 2 * size)
        return dict(enumerate(matrices.transpose(4, 1, 2, 3, 5, 0).reshape(8, waves.size, LANES)))


class TrackedRuns(Runs):
    def __init__(self, context: BindContext, operations: Mapping[int, SourceOperation], variables: Variables) -> None:
        super().__init__(context)
        self._operations, self._variables = operations, variables

    def __missing__(self, start: int) -> Run:
        run = super().__missing__(start)
        steps = run.steps
        if self.program.instructions[run.last].mnemonic == "s_swappc_b64" and (keeps := self._notes[run.last].keeps):
            steps += ((run.last, keeping_leaves(lambda waves: None, keeps)),)
        self[start] = replace(run, steps=steps, exit=_tracked_exit(self.program.instructions[run.last], run.exit))
        return self[start]

    @cached_property
    def _notes(self) -> dict[int, Notes]:
        return trace(self.program, self._operations, self.context.target.name)

    def _bound(self, index: int, indexing: str) -> Step:
        step, instruction = super()._bound(index, indexing), self.program.instructions[index]
        name, context, notes = instruction.mnemonic, self.context, self._notes[index]
        if transfer := describe(instruction):
            return MemoryRule(transfer, step, self._feeds_exchange(transfer, index))
        if name == "v_mov_b32" and indexing:
            return indexed_move(instruction, step, indexing)
        if name.startswith("v_mfma"):
            return Product(instruction, step, context.target.name)
        if parts := parts_of(instruction, context.target.name):
            step = Floats(instruction, step, context, parts, notes)
        else:
            step = completed(_rule_of(instruction)(instruction, step, context), notes)
        if index in self._variables.references:
            step = _marking(step, register_of(instruction.operands[0]), POINTER + REFERENCES + index)
        return keeping_leaves(step, notes.keeps) if notes.keeps else step

    def _feeds_exchange(self, load: Transfer, index: int) -> bool:
        """Whether it is the first read of a loop that the compiler made of an atomic."""
        if load.operation.direction != "read" or load.operation.width > 8:
            return False
        later = (describe(self.program.instructions[at]) for at in range(index + 1, len(self.program.instructions)))
        following = next((transfer for transfer in later if transfer and transfer.pointer is not None), None)
        if following is None or "cmpswap" not in following.instruction.mnemonic:
            return False
        here, there = load.instruction.location, following.instruction.location
        has_line = here.stack and here.stack[0].line and not here.approximate
        return here == there if has_line else load.address == following.address


def _marking(step: Step, register: int, taint: int) -> Step:
    def tainted(waves: Cohort) -> None:
        step(waves)
        tracker_of(waves).shadow.put(waves, 4 * register, np.full((1, 1), taint, np.uint32), None)

    return tainted


def _rule_of(instruction: Instruction) -> type[TaintRule]:
    if instruction.mnemonic in LANE_MOVES:
        return LaneMove
    if is_move(instruction) and not effects_of(instruction).writes_exec:
        return Move
    opcode = VECTOR.get(instruction.mnemonic)
    return TaintRule if opcode and opcode.sources[0] in DTYPES else Bits


def _tracked_exit(instruction: Instruction, leave: Exit) -> Exit:
    def tracked(waves: Cohort) -> "int | Array":
        tracker = tracker_of(waves)
        if instruction.mnemonic in CONDITIONS:
            tracker.settle(tracker.shadow.doubts(waves, [4 * (SCALARS + CONDITIONS[instruction.mnemonic][0])]))
        return leave(waves)

    return tracked
