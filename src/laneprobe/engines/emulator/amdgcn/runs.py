"""Basic blocks, and runs of straight code. A run's instructions are bound when a wave first reaches it.

The compiler turns a short `if` into a change of EXEC with no branch, so such a change ends a block too. A block that
joins two paths starts by restoring EXEC, so its lanes are counted at its first vector instruction.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from laneprobe.engines.emulator.amdgcn.steps.context import BindContext
from laneprobe.engines.emulator.amdgcn.steps.control import Exit, bind_exit, branch_target
from laneprobe.engines.emulator.amdgcn.steps.events import needed_kinds, steps_after, steps_before, with_access_events
from laneprobe.engines.emulator.amdgcn.steps.inactive_lanes import watched
from laneprobe.engines.emulator.amdgcn.steps.lanes import bind_indexed_move, bind_lanes
from laneprobe.engines.emulator.amdgcn.steps.matrix import bind_matrix
from laneprobe.engines.emulator.amdgcn.steps.memory import bind_lds, bind_scalar_memory, bind_vector_memory
from laneprobe.engines.emulator.amdgcn.steps.narrow import bind_narrow
from laneprobe.engines.emulator.amdgcn.steps.packed import bind_packed
from laneprobe.engines.emulator.amdgcn.steps.scalar import bind_scalar
from laneprobe.engines.emulator.amdgcn.steps.textures import bind_texture
from laneprobe.engines.emulator.amdgcn.steps.vector import bind_vector
from laneprobe.engines.emulator.amdgcn.waves import Cohort, Step
from laneprobe.engines.emulator.c_layout import C
from laneprobe.engines.events import model_event
from laneprobe.engines.kernel_faults import Trap
from laneprobe.isa.amd.instruction import EXEC, Instruction
from laneprobe.isa.amd.program import Program
from laneprobe.measurements.sites import Block
from laneprobe.toolchain.c_structs import Struct

_JUMPS = ("s_branch", "s_cbranch", "s_call", "s_setpc", "s_swappc", "s_endpgm", "s_trap")
_BINDERS = (
    bind_scalar,
    bind_packed,
    bind_vector,
    bind_lanes,
    bind_lds,
    bind_vector_memory,
    bind_scalar_memory,
    bind_matrix,
    bind_narrow,
    bind_texture,
)

# These order, hint or wait. The emulator finishes each instruction before the next, and has no caches.
WITHOUT_EFFECT = frozenset({
    "s_nop", "v_nop", "ds_nop", "s_waitcnt", "s_sleep", "s_wakeup", "s_setprio", "s_incperflevel", "s_decperflevel",
    "s_ttracedata", "v_clrexcp", "s_icache_inv", "s_dcache_inv", "s_dcache_inv_vol", "s_dcache_wb", "s_dcache_wb_vol",
    "buffer_inv", "buffer_invl2", "buffer_wbl2", "buffer_wbinvl1", "buffer_wbinvl1_vol", "s_set_gpr_idx_off",
})  # fmt: skip


def basic_blocks(program: Program) -> Iterator[tuple[int, Block]]:
    """Each block, with the index of the instruction before which its visits are counted."""
    instructions = program.instructions
    starts = {program.entry, len(instructions), *(branch_target(instruction, program) for instruction in instructions)}
    start, mark = 0, None
    for index, instruction in enumerate(instructions):
        if mark is None and not instruction.mnemonic.startswith("s_"):
            mark = index
        following = instructions[index + 1].mnemonic if index + 1 < len(instructions) else ""
        masks = mark is not None and _writes_exec(instruction) and not following.startswith(_JUMPS)
        if masks or instruction.mnemonic.startswith(_JUMPS) or index + 1 in starts:
            yield (
                index if mark is None else mark,
                Block(tuple(instruction.location for instruction in instructions[start : index + 1])),
            )
            start, mark = index + 1, None


def _writes_exec(instruction: Instruction) -> bool:
    name, first = instruction.mnemonic, instruction.operands[0] if instruction.operands else None
    if "exec_b64" in name or name.startswith("v_cmpx"):
        return True
    names_exec = first is not None and first.kind == "scalar" and first.index in (EXEC, EXEC + 1)
    return names_exec and not name.startswith(("s_cmp", "s_bitcmp"))


@dataclass(frozen=True)
class Visit:
    """The step that marks the entry into a measured basic block."""

    model: Struct

    def __call__(self, waves: Cohort) -> None:
        waves.visit(self.model)


@dataclass(frozen=True)
class Run:
    steps: tuple[tuple[int, Step], ...]
    """Each with its instruction's index."""
    last: int
    """The index of the last instruction."""
    exit: Exit
    ends_at_barrier: bool
    polls: bool
    """It reads memory in a way that sees other waves' writes, so a loop around it may be waiting for one."""
    fails: bool
    """Its exit raises a trap."""
    indexes_registers: bool
    """It has steps in which M0 is added to the numbers of registers."""


class Runs(dict[int, Run]):
    """The runs of a program, by the index of their first instruction."""

    def __init__(self, context: BindContext) -> None:
        super().__init__()
        self.context = replace(context, events=needed_kinds(context.program, context.events))
        self.program = context.program
        self._steps: dict[str, Step] = {}
        # Waves that took different paths meet again at a branch's target, so a run must start there.
        self._starts = {branch_target(instruction, self.program) for instruction in self.program.instructions}

    def _bound(self, index: int, indexing: str) -> Step:
        """`indexing` names the operands to whose register numbers M0 is added, if any."""
        instruction = self.program.instructions[index]
        if indexing and instruction.mnemonic.startswith("v_"):
            return bind_indexed_move(instruction, indexing)
        if not instruction.is_arithmetic:
            step = watched(bind(instruction, self.context), index, self.program)
            return with_access_events(step, index, self.context)
        if instruction.text not in self._steps:
            self._steps[instruction.text] = bind(instruction, self.context)
        return watched(self._steps[instruction.text], index, self.program)

    def __missing__(self, start: int) -> Run:
        instructions = self.program.instructions
        steps: list[tuple[int, Step]] = []
        index, indexing, fails = start, "", False
        while True:
            instruction = instructions[index]
            if index in self.context.block_marks:
                steps.append((index, Visit(model_event(C.VISIT_EVENT, index, self.context.block_marks[index]))))
            try:
                if self.context.events:
                    steps += [(index, step) for step in steps_before(index, self.context)]
                leave = bind_exit(self.program, index)
                if leave is None and instruction.mnemonic not in WITHOUT_EFFECT:
                    steps.append((index, self._bound(index, indexing)))
                    steps += [(index, step) for step in steps_after(index, self.context)]
                if leave is None and index + 1 == len(instructions):
                    raise Trap("is followed by no instruction")
            except Trap as trap:
                # The instructions before it still run, so that what they measure is kept.
                leave, fails = _raising(trap), True
            if instruction.mnemonic in ("s_set_gpr_idx_on", "s_set_gpr_idx_off"):
                indexing = instruction.operands[-1].text if instruction.operands else ""
            if leave is not None or index + 1 in self._starts:
                break
            index += 1
        whole = instructions[start : index + 1]
        self[start] = Run(
            tuple(steps),
            index,
            leave or (lambda waves: index + 1),
            ends_at_barrier=instruction.mnemonic == "s_barrier",
            polls=any(map(polls, whole)),
            fails=fails,
            indexes_registers=any(instruction.mnemonic == "s_set_gpr_idx_on" for instruction in whole),
        )
        return self[start]


def bind(instruction: Instruction, context: BindContext) -> Step:
    if instruction.mnemonic == "s_sendmsg" and "MSG_INTERRUPT" in instruction.operands[0].text:
        return lambda waves: waves.batch.context.interrupt()
    for binder in _BINDERS:
        if step := binder(instruction, context):
            return step
    raise Trap("is an opcode that the emulator does not implement")


def _raising(trap: Trap) -> Exit:
    def leave(waves: Cohort) -> int:
        raise trap.with_traceback(None)

    return leave


def polls(instruction: Instruction) -> bool:
    name = instruction.mnemonic
    coherent = bool({"glc", "sc0", "sc1"} & instruction.modifiers.keys())
    return (
        name in ("s_sleep", "ds_gws_barrier")
        or "_rtn" in name
        or (coherent and ("_load_" in name or "_atomic_" in name))
    )
