"""Steps of the vector ALU, in the plain, VOP3, SDWA and DPP encodings."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from laneprobe.arrays import Array
from laneprobe.engines.emulator.amdgcn.opcodes import formats
from laneprobe.engines.emulator.amdgcn.opcodes.comparisons import COMPARE
from laneprobe.engines.emulator.amdgcn.opcodes.floats import FLOATING, flush_denormals
from laneprobe.engines.emulator.amdgcn.opcodes.integer import INTEGER
from laneprobe.engines.emulator.amdgcn.opcodes.table import Function, Opcode
from laneprobe.engines.emulator.amdgcn.steps.context import BindContext, allow_modifiers
from laneprobe.engines.emulator.amdgcn.steps.lanes import DPP_MODIFIERS, Shuffle
from laneprobe.engines.emulator.amdgcn.steps.operands import (
    HIGH_HALF,
    LOW_HALF,
    WHOLE,
    BitField,
    Reader,
    TypedOperand,
    Writer,
    dtype_of,
    encoder,
    in_mode,
    insert,
    mask_writer,
    reader,
    with_one_nan,
)
from laneprobe.engines.emulator.amdgcn.waves import Cohort, Step
from laneprobe.engines.kernel_faults import Unsupported
from laneprobe.isa.amd.instruction import EXEC, VCC, Instruction, Operand, scalar
from laneprobe.isa.amd.program import CLAMP_F16_OVERFLOW, KEEP_F32_DENORMAL_INPUTS, KEEP_F32_DENORMAL_OUTPUTS

VECTOR = INTEGER | FLOATING | COMPARE

SDWA_FIELDS = {"DWORD": WHOLE, "WORD_0": LOW_HALF, "WORD_1": HIGH_HALF} | {
    f"BYTE_{n}": BitField(8 * n, 8) for n in range(4)
}
_MODIFIERS = ("clamp", "mul", "div", "op_sel", "bitop3", "dst_sel", "dst_unused", "src0_sel", "src1_sel")


def vector_opcode(mnemonic: str) -> Opcode | None:
    """An instruction's entry in the opcode tables. A `v_cmpx` has that of its plain comparison."""
    return VECTOR.get(mnemonic.replace("v_cmpx_", "v_cmp_"))


def bind_vector(instruction: Instruction, context: BindContext) -> Step | None:
    opcode = vector_opcode(instruction.mnemonic)
    if opcode is None:
        return None
    allow_modifiers(instruction, *_MODIFIERS, *DPP_MODIFIERS)
    shuffle = Shuffle(instruction) if instruction.encoding == "dpp" else None
    readers = []
    for at, (operand, kind, field) in enumerate(vector_sources(instruction, opcode)):
        codes = shuffle.reader(operand, kind) if shuffle and at == 0 else None
        readers.append(flushing(reader(operand, kind, field, codes), kind, context))
    function = with_modifiers(opcode, instruction)
    write = _writer(instruction, opcode, context, shuffle)
    if len(opcode.results) == 1:
        return _apply(function, readers, write)
    write_flags = mask_writer(instruction.operands[1])

    def step(waves: Cohort) -> None:
        value, flags = function(*[read(waves) for read in readers])
        write(waves, value)
        write_flags(waves, flags)

    return step


def _apply(function: Function, readers: list[Reader], write: Writer) -> Step:
    if len(readers) == 2:
        first, second = readers
        return lambda waves: write(waves, function(first(waves), second(waves)))
    return lambda waves: write(waves, function(*[read(waves) for read in readers]))


def vector_sources(instruction: Instruction, opcode: Opcode) -> Iterator[TypedOperand]:
    """The sources of an instruction in the table of the vector ALU."""
    listed = instruction.operands[len(opcode.results) :]
    for at, kind in enumerate(opcode.sources):
        if kind == "vcc":
            yield TypedOperand(scalar(VCC, 2), "mask")
        elif kind[0] == "=":
            yield TypedOperand(instruction.operands[0], kind[1:])
        elif f"src{at}_sel" in instruction.modifiers:
            yield TypedOperand(listed[at], kind, SDWA_FIELDS[instruction.modifiers[f"src{at}_sel"]])
        else:
            is_upper = kind.endswith("16") and instruction.numbers("op_sel")[at]
            yield TypedOperand(listed[at], kind, HIGH_HALF if is_upper else WHOLE)


def may_flush_source(kind: str, context: BindContext) -> bool:
    return kind == "f32" and context.program.may_set_mode(KEEP_F32_DENORMAL_INPUTS, to=KEEP_F32_DENORMAL_INPUTS)


def may_flush_result(kind: str, context: BindContext) -> bool:
    return kind == "f32" and context.program.may_set_mode(KEEP_F32_DENORMAL_OUTPUTS, to=KEEP_F32_DENORMAL_OUTPUTS)


def may_saturate(kind: str, context: BindContext) -> bool:
    return kind == "f16" and context.program.may_set_mode(CLAMP_F16_OVERFLOW, to=0)


def flushing(read: Reader, kind: str, context: BindContext) -> Reader:
    """The reader, with denormal inputs flushed where the kernel's mode says so."""
    if not may_flush_source(kind, context):
        return read
    return lambda waves: in_mode(
        waves, KEEP_F32_DENORMAL_INPUTS, lambda: read(waves), lambda: flush_denormals(read(waves))
    )


def result_encoder(kind: str, context: BindContext) -> Callable[[Cohort, Array], Array]:
    """From a result to its words, under the kernel's modes for denormals and for overflow in 16 bits."""
    encode = encoder(kind)
    if may_flush_result(kind, context):
        return lambda waves, value: encode(
            in_mode(waves, KEEP_F32_DENORMAL_OUTPUTS, lambda: value, lambda: flush_denormals(value.astype(np.float32)))
        )
    if may_saturate(kind, context):

        def saturating(waves: Cohort, result: Array) -> Array:
            value = with_one_nan(result)
            fitted = in_mode(waves, CLAMP_F16_OVERFLOW, lambda: formats.saturate("f16", value), lambda: value)
            return formats.narrow("f16", value, fitted)

        return saturating
    return lambda waves, value: encode(value)


def with_modifiers(opcode: Opcode, instruction: Instruction) -> Function:
    """The opcode's function with the instruction's truth table, output scale and clamp."""
    function, kind = opcode.function, opcode.results[0]
    if "bitop3" in instruction.mnemonic:
        function = partial(function, instruction.number("bitop3"))
    scale, clamps = instruction.number("mul", 1) / instruction.number("div", 1), "clamp" in instruction.modifiers
    if kind == "mask" or (scale == 1 and not clamps):
        return function
    if kind[0] == "f" and len(opcode.results) == 1:
        return lambda *v: _clamped(function(*v) * scale) if clamps else function(*v) * scale
    if scale != 1 or kind.endswith("64") or "f" in "".join(opcode.sources):
        raise Unsupported("this output modifier")
    limits = np.iinfo(dtype_of(kind))

    def saturating(*sources: Array) -> Array | tuple[Array, Array]:
        wide = function(*(source if source.dtype == bool else source.astype(np.int64) for source in sources))
        if len(opcode.results) == 1:
            return np.asarray(np.clip(wide, limits.min, limits.max))
        return np.clip(wide[0], limits.min, limits.max), function(*sources)[1]

    return saturating


def _clamped(value: Array) -> Array:
    """The values clamped to [0, 1]. NaN and -0 become 0."""
    return np.where(value > 0, np.minimum(value, 1), 0)


def _writer(instruction: Instruction, opcode: Opcode, context: BindContext, shuffle: Shuffle | None) -> Writer:
    destination, kind = instruction.operands[0], opcode.results[0]
    if kind == "mask":
        if shuffle:
            raise Unsupported("a comparison in DPP form")
        return mask_writer(destination, *([scalar(EXEC, 2)] if "cmpx" in instruction.mnemonic else []))
    encode = result_encoder(kind, context)
    at = slice(destination.index, destination.index + 2) if kind.endswith("64") else destination.index
    if shuffle:
        return lambda waves, value: waves.write(at, encode(waves, value), shuffle.written(waves))
    if place := _placement(instruction, opcode, destination):
        return lambda waves, value: waves.write(at, place(waves, encode(waves, value)))
    return lambda waves, value: waves.write(at, encode(waves, value))


def result_field(instruction: Instruction, opcode: Opcode) -> tuple[BitField, str]:
    """The part of its register that the result fills, and what becomes of the rest."""
    unused = instruction.modifiers.get("dst_unused", "UNUSED_PRESERVE")
    if "dst_sel" in instruction.modifiers:
        field = SDWA_FIELDS[instruction.modifiers["dst_sel"]]
    elif opcode.results[0].endswith("16") and instruction.numbers("op_sel")[len(opcode.sources)]:
        field = HIGH_HALF
    else:
        field = LOW_HALF if opcode.keeps_half else WHOLE
    return field, unused


def _placement(
    instruction: Instruction, opcode: Opcode, destination: Operand
) -> Callable[[Cohort, Array], Array] | None:
    """How a result that fills part of its register becomes the whole word."""
    field, unused = result_field(instruction, opcode)
    if field == WHOLE:
        return None
    spare = 32 - field.bits
    if unused == "UNUSED_PAD":
        return lambda waves, code: code << spare >> (spare - field.shift)
    if unused == "UNUSED_SEXT":
        return lambda waves, code: ((code << spare).view(np.int32) >> (spare - field.shift)).view(np.uint32)
    return lambda waves, code: insert(waves.vectors[destination.index, waves.rows], field, code)
