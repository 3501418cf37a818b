"""An AMD kernel's resources, and the work of each of its basic blocks."""

import math
import re
from collections.abc import Collection, Sequence

from laneprobe.engines.schedule import ROUND_TRIP, Step, block_work
from laneprobe.isa.amd.instruction import Instruction
from laneprobe.isa.amd.program import Program
from laneprobe.measurements.resources import Resources
from laneprobe.measurements.work import CodeSummary, StackAccess
from laneprobe.targets.model import Target
from laneprobe.targets.operations import amd_operation
from laneprobe.targets.rates import rates_of

_LANES, _SIMDS, _ISSUE_CYCLES = 64, 4, 4
"""A SIMD has 16 lanes, and its waves get a turn every fourth cycle."""
_VECTOR_MEMORY, _LDS_AND_SCALAR = 0, 1
_LDS_LATENCY = 64
_COUNTERS = {"vmcnt": _VECTOR_MEMORY, "lgkmcnt": _LDS_AND_SCALAR}
_PRODUCT = re.compile(r"v_s?mfmac?_(?:scale_)?\w\d+_(\d+)x(\d+)x(\d+)(?:_(\d+)b)?_?(\w+)")
_ADDS_OFFSET = re.compile(r"s_add_u32\s+s(\d+), s\1, s\d+")
_OPERAND_BITS = (("f64", 64), ("xf32", 32), ("f32", "32_exact"), ("f16", 16), ("bf16", 16))
_PIPES = (
    (re.compile(r"s_barrier"), "barrier"),
    (re.compile(r"ds_(b?permute|swizzle)"), "shuffle"),
    (re.compile(r"(ds|global|flat|buffer|scratch)_"), "memory"),
    (re.compile(r"v_(exp|log|rcp|rsq|sqrt|sin|cos)_"), "special"),
    (re.compile(r"v_(add|mul|fma|fmac)_f64"), "double"),
    (re.compile(r"v_(pk_)?(add|sub|subrev|mul|fma\w*|ma[cd]\w*)_f(16|32)"), "float"),
    (re.compile(r"v_"), "integer"),
    (re.compile(""), "other"),
)


def resources(program: Program) -> Resources:
    descriptor = program.descriptor
    return Resources(
        descriptor.get("next_free_vgpr", 0),
        descriptor.get("private_segment_fixed_size", 0),
        descriptor.get("group_segment_fixed_size", 0),
        descriptor.get("next_free_sgpr", 0),
    )


def summarize(program: Program, target: Target, block_of: Sequence[int | None]) -> CodeSummary:
    """`block_of` has, for each instruction, the number of the block whose visits count it."""
    stacks = _stack_descriptors(program)
    steps = [_step(instruction, program, target, stacks) for instruction in program.instructions]
    if program.spill_count == 0 and not _has_calls(program):
        # An array's element at a constant index is addressed as a spill is.
        steps = [step._replace(stack=step.stack and step.stack._replace(is_array=True)) for step in steps]
    shares = [None if block is None else (block, 1.0) for block in block_of]
    return CodeSummary(resources(program), block_work(steps, shares))


def _step(instruction: Instruction, program: Program, target: Target, stacks: Collection[int]) -> Step:
    name, location = instruction.mnemonic, instruction.location
    if product := _PRODUCT.match(name):
        kind = f"mma{next((bits for ending, bits in _OPERAND_BITS if product[5].startswith(ending)), 8)}"
        flops = 2 * math.prod(int(size or 1) for size in product.groups()[:4]) // (1 + name.startswith("v_smfmac"))
        return Step("matrix", flops * _SIMDS / rates_of(target).matrix_flops(kind), location, (kind, flops))
    pipe = next(pipe for pattern, pipe in _PIPES if pattern.match(name))
    step = Step(pipe, _ISSUE_CYCLES * (4 if pipe == "special" else 1), location)
    if pipe in ("float", "double"):
        return step._replace(flops=(pipe, _LANES * (1 + ("ma" in name)) * (1 + ("_pk_" in name))))
    if name == "s_waitcnt":
        counts = re.findall(r"(vmcnt|lgkmcnt)\((\d+)\)", instruction.text)
        return step._replace(waits=[(_COUNTERS[counter], int(left)) for counter, left in counts])
    if name.startswith(("ds_", "s_load", "s_buffer_load")):
        return step._replace(counter=_LDS_AND_SCALAR, latency=_LDS_LATENCY)
    if pipe == "memory":
        return step._replace(
            counter=_VECTOR_MEMORY, latency=0 if "_store" in name else ROUND_TRIP, stack=_stack(instruction, stacks)
        )
    if name.startswith(("s_branch", "s_cbranch")) and (goal := instruction.operands[-1].value) < instruction.address:
        return step._replace(loops_to=program.index_at.get(int(goal)))
    return step


def _stack_descriptors(program: Program) -> set[int]:
    """Before gfx942 the stack is a buffer. These are the first registers of its descriptors.

    A kernel keeps it where it likes, and begins by adding the wave's offset to it. A function has it in the first four.
    """
    descriptor = program.descriptor
    if not (descriptor.get("private_segment_fixed_size") and descriptor.get("user_sgpr_private_segment_buffer")):
        return set()
    additions = (_ADDS_OFFSET.match(instruction.text) for instruction in program.instructions[program.entry :])
    own = next((int(found[1]) for found in additions if found and not int(found[1]) % 4), 0)
    return {own, 0} if _has_calls(program) else {own}


def _has_calls(program: Program) -> bool:
    return any(instruction.mnemonic.startswith("s_swappc") for instruction in program.instructions)


def _stack(instruction: Instruction, descriptors: Collection[int]) -> StackAccess | None:
    family, _, rest = instruction.mnemonic.partition("_")
    wide = (operand.index for operand in instruction.operands if operand.kind == "scalar" and operand.count == 4)
    is_stack = family == "scratch" or (family == "buffer" and next(wide, None) in descriptors)
    if not (is_stack and (operation := amd_operation(f"global_{rest}"))):
        return None
    # A spill's address is the same in all lanes.
    is_array = sum(operand.kind == "vector" for operand in instruction.operands) > 1
    moved = [operation.width * (operation.direction == direction) for direction in ("read", "write")]
    return StackAccess(instruction.location, is_array, 1, *moved)
