"""Prepares the quick look that the C core takes at a launch, in c_core/c/screen.h."""

import ctypes
import math
import re
from collections.abc import Iterator

import numpy as np

from laneprobe.arrays import Array
from laneprobe.engines.emulator.amdgcn.c_core.code import CoreCode
from laneprobe.engines.emulator.amdgcn.c_core.library import C, Library
from laneprobe.engines.emulator.amdgcn.cells import DTYPES, FORMATS, SCALARS, registers_of
from laneprobe.engines.emulator.amdgcn.effects import LANE_MOVES, Effects, Use, describe, effects_of, parts_of
from laneprobe.engines.emulator.amdgcn.runs import Run, Runs
from laneprobe.engines.emulator.amdgcn.sanitize.lineage import NAN_CODES
from laneprobe.engines.emulator.amdgcn.sanitize.taints import INDEX
from laneprobe.engines.emulator.amdgcn.sanitize.tracker import Inquiry, Variables
from laneprobe.engines.emulator.amdgcn.startup import ARGUMENTS_BASE, preloaded
from laneprobe.engines.emulator.amdgcn.steps.events import Announcement, RegisterEvent
from laneprobe.engines.emulator.amdgcn.steps.vector import VECTOR
from laneprobe.engines.emulator.amdgcn.waves import LANES, Batch, Step
from laneprobe.isa.amd.instruction import EXEC, SCALAR_REGISTERS, SCC, Instruction
from laneprobe.isa.amd.program import Program
from laneprobe.measurements.views import View
from laneprobe.toolchain.c_structs import Struct, address_of

TAGS = 255
"""A tag is an argument's position plus 1. The last means several, and its extent holds nothing."""
_ALL = (1 << 64) - 1
_SPARE = SCALARS + SCALAR_REGISTERS
_PADDING_WORDS = 128

# For a word of each format: the bits that a NaN or an infinity has set, after flipping some, and the signs if it has
# those set too.
_PATTERNS = {
    "f64": (0x7FF00000, 0, 0), "f32": (0x7F800000, 0, 0), "f16": (0x7C007C00, 0, 0), "bf16": (0x7F807F80, 0, 0),
    "fp8": (0x7F7F7F7F, 0, 0), "bf8": (0x7C7C7C7C, 0, 0),
    "fp8uz": (0x7F7F7F7F, 0x7F7F7F7F, 0x80808080), "bf8uz": (0x7F7F7F7F, 0x7F7F7F7F, 0x80808080),
}  # fmt: skip


class ScreenedCode(CoreCode):
    """The C core's code, where each op also says how pointer tags flow through it."""

    def __init__(self, runs: Runs, library: Library, variables: Variables) -> None:
        super().__init__(runs, library)
        self._references = {index: number for number, index in enumerate(variables.references, 1)}
        self._flows: list[Struct] = []

    def _op(self, run: Run, index: int, step: Step) -> Struct:
        op, instruction = super()._op(run, index, step), self.runs.program.instructions[index]
        if isinstance(step, Announcement | RegisterEvent):
            return op
        transfer = describe(instruction)
        op.needs_screen = bool(transfer) or run.indexes_registers or instruction.mnemonic.startswith("s_movrel")
        op.transfer.leaves_gap = False
        if transfer is None:
            flows = list(_flows(instruction, self.runs.context.target.name))
            op.steering, op.steering_words = _steering(instruction)
            if index in self._references:
                flows[0].reference = self._references[index]
        else:
            op.pointer = transfer.pointer or 0
            is_carried = transfer.family in ("s", "ds", "scratch") and transfer.operation.direction == "read"
            flows = [] if is_carried else [C.Flow(goal=register) for register in transfer.loaded_registers]
        self._flows.append(table := (C.Flow * len(flows))(*flows))
        op.flows, op.flow_count = ctypes.addressof(table), len(flows)
        return op

    def _for_other_memory(self, op: Struct) -> Struct:
        """Scratch and LDS keep tags, which a load brings back."""
        op.transfer.leaves_gap = C.NO_GAP
        op.flow_count *= op.transfer.action != C.LOAD
        return super()._for_other_memory(op)


def _steering(instruction: Instruction) -> tuple[int, int]:
    """The registers that decide which values an instruction passes on, or which lanes run: the first, and how many."""
    name, operands = instruction.mnemonic, instruction.operands
    if effects_of(instruction).writes_exec:
        return SCALARS + EXEC, 2
    if name.startswith(("s_cselect", "s_cmov")):
        return SCALARS + SCC, 1
    if name.endswith("permute_b32") or name.startswith(("v_cndmask", "v_readlane", "v_writelane", "v_perm_b32")):
        registers = registers_of(operands[1 if name.startswith("ds_") else -1])
        return registers.start, len(registers)
    return 0, 0


def _flows(instruction: Instruction, target: str) -> Iterator[Struct]:
    name, effects = instruction.mnemonic, effects_of(instruction)
    opcode = VECTOR.get(name)
    is_float = name.startswith("v_mfma") or parts_of(instruction, target) or (opcode and opcode.sources[0] in DTYPES)
    pairs = [
        (use.register, [] if is_float or use.is_flag else _sources(instruction, effects, use)) for use in effects.writes
    ]
    if len(pairs) > 1 and pairs[0][0] in pairs[1][1]:
        (goal, sources), *rest = pairs
        pairs = [(_SPARE, sources), *rest, (goal, [_SPARE])]
    last = instruction.operands[-1] if instruction.operands else None
    lane = 1 << int(last.value) % LANES if last and last.kind == "constant" else _ALL
    for goal, sources in pairs:
        flow = C.Flow(
            goal=goal, given=_ALL * (goal >= SCALARS), crosses=name in LANE_MOVES or instruction.encoding == "dpp"
        )
        if name == "v_writelane_b32":
            flow.given, flow.crosses, sources = lane, False, sources[lane != _ALL :]
        elif name == "v_readlane_b32" or "permlane" in name:
            flow.taken = lane
        elif instruction.encoding == "dpp" and not is_float:
            sources = [*sources, goal]
        flow.sources[: len(sources)], flow.count = sources, len(sources)
        yield flow


def _sources(instruction: Instruction, effects: Effects, result: Use) -> list[int]:
    """In 64-bit operands each word keeps to itself, but for shifts and the like."""
    operands, name = instruction.operands, instruction.mnemonic
    reads = [use for use in effects.reads if not use.is_flag]
    if name == "v_pk_mov_b32":
        word = instruction.numbers("op_sel")[result.word]
        return [use.register for use in reads if (use.operand, use.word) == (1 + result.word, word)]
    if operands[0].count == 2 and any(verb in name for verb in ("mov", "add", "mad", "select", "and", "or")):
        reads = [use for use in reads if use.word == result.word or operands[use.operand or 0].count == 1]
    return list(dict.fromkeys(use.register for use in reads))


class FaultScreen:
    """The C core's quick check of one launch, which passes it only if it cannot have a fault."""

    def __init__(self, inquiry: Inquiry, untyped: tuple[str | None, int], marks_blocks: bool) -> None:
        """`untyped` is the format and unit by which memory of no known type is screened.

        If it `marks_blocks`, one that stores a NaN or an infinity gets a signature, and does not stop the launch.
        """
        self.signatures = np.zeros(math.prod(inquiry.grid), np.uint64) if marks_blocks else None
        self._inquiry, self._taints = inquiry, inquiry.argument_taints()
        self._extents = (C.Extent * (TAGS + 1))(_extent(0, _ALL, *untyped))
        owners = [inquiry.variables.at(address) for address in inquiry.variables.references.values()]
        free = range(max(inquiry.pointers, default=0) + 2, TAGS)
        tags = dict(zip(set(filter(None, owners)), free, strict=False))
        self._reference_tags = np.array([tags.get(owner, TAGS) if owner else 0 for owner in owners], np.uint8)
        for at, argument in {**inquiry.pointers, **{tag - 1: owner for owner, tag in tags.items()}}.items():
            if argument is None:
                self._extents[at + 1] = _extent(0, _ALL, None, 1)
            else:
                kind = untyped if argument.is_untyped else (FORMATS.get(argument.dtype), argument.element_size)
                self._extents[at + 1] = _extent(argument.start, argument.end, *kind)
                if argument.view:
                    _narrow(self._extents[at + 1], argument.view)
        self._extents[TAGS].unit = 1
        self._argument_tags = np.zeros(inquiry.program.argument_bytes // 4 + _PADDING_WORDS, np.uint8)
        for offset, taint in self._taints.items():
            self._argument_tags[offset // 4] = (taint & INDEX) + 1
        self._first_tags = np.zeros(_SPARE + 1, np.uint8)
        for register, offset in preloaded(inquiry.program).items():
            self._first_tags[SCALARS + register] = self._argument_tags[offset // 4] if offset in self._taints else 0

    @property
    def written(self) -> set[int]:
        return {at for at, argument in self._inquiry.pointers.items() if argument and self._extents[at + 1].written}

    @property
    def has_marked(self) -> bool:
        return bool(np.frombuffer(self._extents, C.Extent)["has_non_finite"].any())

    def start(self, batch: Batch) -> None:
        inquiry = self._inquiry
        if batch.tracker is None:
            tags = np.zeros((_SPARE + 1, batch.size, LANES), np.uint8)
        else:
            # Few registers ever have a tag, and clearing all would take longer than a short kernel.
            tags = batch.tracker[1]["tags"]
            tags[batch.tracker[1]["is_tagged"] != 0] = 0
        arrays: dict[str, Array] = {
            "tags": tags,
            "is_tagged": (self._first_tags != 0).view(np.uint8),
            "first_tags": self._first_tags,
            "argument_tags": self._argument_tags,
            "reference_tags": self._reference_tags,
            "lds_tags": np.zeros(len(batch.lds) // 4 + 1, np.uint8),
            "scratch_tags": np.zeros(len(batch.scratch) // 4 + 1, np.uint8),
            "written_lds": np.zeros(len(batch.lds), np.uint8),
        }
        arrays["tags"][self._first_tags != 0] = self._first_tags[self._first_tags != 0, None, None]
        screen = C.Screen(registers=_SPARE + 1, **{name: array.ctypes.data for name, array in arrays.items()})
        screen.extents, screen.arguments_start = ctypes.addressof(self._extents), ARGUMENTS_BASE
        screen.shared_bytes, screen.uninitialized = inquiry.shared_bytes, inquiry.uninitialized
        screen.suspect_blocks, screen.grid[:] = address_of(self.signatures), inquiry.grid[:2]
        # Only a type tells which loaded values are NaNs.
        screen.may_sign = not inquiry.program.has_image and not any(
            own and own.is_untyped for own in inquiry.pointers.values()
        )
        batch.tracker, batch.screen = (screen, arrays), ctypes.addressof(screen)


def narrowest_format(program: Program) -> tuple[str | None, int]:
    """The narrowest float format that a program makes, with a unit. Its NaN pattern is part of the wider ones'."""
    names = " ".join({instruction.mnemonic for instruction in program.instructions})
    if not program.has_image or re.search("f16|[fb][pf]8|mix", names):
        return "f16", 1
    if "f32" not in names and "f64" in names:
        return "f64", 8
    has_nan = any(
        operand.value in NAN_CODES for instruction in program.instructions for operand in instruction.operands
    )
    return "f16" if has_nan and "short" in names else "f32" if has_nan or "f32" in names else None, 1


def _extent(start: int, end: int, name: str | None, unit: int) -> Struct:
    exponents, flips, signs = _PATTERNS[name] if name else (0, 0, 0)
    ones, carries = exponents & ~(exponents << 1), exponents << 1 & ~exponents
    return C.Extent(start, end, unit, exponents, flips, signs, ones, carries)


def _narrow(extent: Struct, view: View) -> None:
    extent.start, extent.end = view.start, view.end
    for at, level in enumerate(view.levels):
        extent.periods[at], extent.insides[at] = level
