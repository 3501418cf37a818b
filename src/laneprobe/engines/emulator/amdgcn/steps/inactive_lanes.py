"""Notices the shuffles that read a lane which EXEC disables, and perturbs what they give if a rerun asks for that."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from laneprobe.arrays import Array
from laneprobe.engines.emulator.amdgcn.steps.lanes import source_lanes
from laneprobe.engines.emulator.amdgcn.steps.operands import scalar_writer
from laneprobe.engines.emulator.amdgcn.waves import Cohort, Step
from laneprobe.engines.emulator.undefined_reads import FILLS
from laneprobe.isa.amd.instruction import Instruction
from laneprobe.isa.amd.program import Program
from laneprobe.measurements.undefined import UndefinedSource

_IGNORES_ZERO = re.compile(r"v_(pk_)?(add|sub|or|xor|lshl_add|max_u)")
_WHOLE_WAVE = re.compile(r"s_x?or_saveexec_b64 .*, -1")
_NEARBY = 16


@dataclass(frozen=True)
class WatchedShuffle:
    instruction: Instruction
    step: Step
    sources: Callable[[Cohort], Array]

    def __call__(self, waves: Cohort) -> None:
        reads, instruction, lanes = waves.batch.context.undefined, self.instruction, waves.lanes
        reads.is_suspect |= lanes is not None
        if lanes is None or not reads.perturbs:
            return self.step(waves)
        sources, goal = np.broadcast_to(self.sources(waves), lanes.shape).astype(np.intp), instruction.operands[0]
        served_none = lanes & ~np.take_along_axis(lanes, sources, axis=1)
        self.step(waves)
        if instruction.encoding == "dpp" and "bound_ctrl" not in instruction.modifiers:
            # Such a lane keeps the value that the program gave for the case, which is 0 if it gave it no thought.
            served_none &= waves.vectors[goal.index, waves.rows] == 0
        for wave, lane in np.argwhere(served_none)[:1].tolist():
            reads.note(UndefinedSource("shuffle", instruction.location, lanes=(lane, int(sources[wave, lane]))))
        if not reads.perturbs(instruction.location):
            return None
        fills = np.array(FILLS, np.uint32)[sources & 1]
        if goal.kind == "vector":
            return waves.write(goal.index, fills, served_none)
        kept = waves.scalars[goal.index, waves.rows]
        return scalar_writer(goal, "u32")(waves, np.where(served_none.any(axis=1), fills[:, 0], kept))


def watched(step: Step, index: int, program: Program) -> Step:
    """An instruction's step, which is watched if it is a shuffle of the program's own."""
    instruction = program.instructions[index]
    if instruction.encoding == "dpp":
        is_watched = _may_need_lane(instruction, program.instructions[index + 1 : index + _NEARBY])
    elif instruction.mnemonic == "v_readlane_b32":
        is_watched = not _is_compilers(instruction, program)
    else:
        is_watched = instruction.mnemonic in ("ds_bpermute_b32", "ds_swizzle_b32")
    return WatchedShuffle(instruction, step, sources) if is_watched and (sources := source_lanes(instruction)) else step


def _may_need_lane(dpp: Instruction, following: tuple[Instruction, ...]) -> bool:
    """DPP defines what an inactive lane gives: 0, or no write. Code may rely on that where 0 is neutral."""
    if dpp.mnemonic != "v_mov_b32":
        return "bound_ctrl" in dpp.modifiers and not _IGNORES_ZERO.match(dpp.mnemonic)
    goal = dpp.operands[0].index
    for user in following:
        if any(own.kind == "vector" and 0 <= goal - own.index < own.count for own in user.operands[1:]):
            return not _IGNORES_ZERO.match(user.mnemonic)
    return True


def _is_compilers(read: Instruction, program: Program) -> bool:
    """The compiler spills scalars to lanes whatever EXEC holds, and may enable all lanes for a while to fill them."""
    register = read.operands[1].index
    return any(
        (other.mnemonic == "v_writelane_b32" and other.operands[0].index == register) or _WHOLE_WAVE.match(other.text)
        for other in program.instructions
    )
