"""Steps that convert to and from the 8-, 6- and 4-bit floating-point formats, with or without a scale."""

import re
from typing import NamedTuple

import numpy as np

from laneprobe.arrays import Array
from laneprobe.engines.emulator.amdgcn.opcodes import formats
from laneprobe.engines.emulator.amdgcn.steps.context import BindContext, allow_modifiers
from laneprobe.engines.emulator.amdgcn.steps.operands import (
    WHOLE,
    BitField,
    Reader,
    code_reader,
    in_mode,
    insert,
    reader,
    words_reader,
    words_writer,
)
from laneprobe.engines.emulator.amdgcn.steps.vector import SDWA_FIELDS
from laneprobe.engines.emulator.amdgcn.waves import LANES, Cohort, Step
from laneprobe.isa.amd.instruction import Instruction, Operand, constant
from laneprobe.isa.amd.program import CLAMP_F16_OVERFLOW

_WIDE, _NARROW = "(f32|f16|bf16)", "(fp8|bf8|fp6|bf6|fp4)"
_CONVERSION = re.compile(rf"v_cvt_(scalef32_)?(pk_|pk32_|2xpk16_)?(?:{_WIDE}_{_NARROW}|{_NARROW}_{_WIDE})")
_COUNTS = {None: 1, "pk_": 2, "pk32_": 32, "2xpk16_": 32}


class Conversion(NamedTuple):
    """What the mnemonic and the modifiers of a conversion say."""

    widens: bool
    wide: str
    narrow: str
    values: int
    sources: list[Operand]
    scale: Operand | None
    first: int
    """Of the narrow values that the source holds, the first to widen."""
    field: BitField
    """The part of the destination that the results fill."""


def conversion_of(instruction: Instruction, target: str) -> Conversion | None:
    parts = _CONVERSION.fullmatch(instruction.mnemonic)
    if parts is None:
        return None
    widens, wide, narrow = bool(parts[3]), parts[3] or parts[6], formats.format_on(target, parts[4] or parts[5])
    count, bits, select = _COUNTS[parts[2]], formats.bits_of(narrow), instruction.numbers("op_sel")
    sources, first, field = list(instruction.operands[1:]), count * (select[0] + 2 * select[1]), WHOLE
    if "src0_sel" in instruction.modifiers:
        first = SDWA_FIELDS[instruction.modifiers["src0_sel"]].shift // bits
    if widens and count == 1 and wide != "f32":
        field = BitField(16 * select[2], 16)
    elif not widens and count == 2:
        field = BitField(8 * (select[2] + 2 * select[3]), 8) if bits == 4 else BitField(16 * select[len(sources)], 16)
    scale = sources.pop() if parts[1] else None
    return Conversion(widens, wide, narrow, count, sources, scale, first, field)


def bind_narrow(instruction: Instruction, context: BindContext) -> Step | None:
    if (conversion := conversion_of(instruction, context.target.name)) is None:
        return None
    allow_modifiers(instruction, "op_sel", "src0_sel")
    scale, is_marked = _scale_reader(conversion.scale), context.program.marks_fp8_casts
    convert = _widening(conversion, scale) if conversion.widens else _narrowing(conversion, scale, is_marked)
    destination, field = instruction.operands[0], conversion.field
    write = words_writer(destination)
    if field == WHOLE:
        return lambda waves: write(waves, convert(waves))
    return lambda waves: write(waves, insert(waves.vectors[destination.index, waves.rows], field, convert(waves)))


def _scale_reader(operand: Operand | None) -> Reader:
    """A reader of the scale, of which only the exponent counts."""
    codes = code_reader(operand or constant(1.0), "f32")
    return lambda waves: formats.widen("e8m0", codes(waves) >> 23 & 0xFF)


def _words(operand: Operand) -> Reader:
    if operand.kind == "vector":
        return words_reader(operand)
    codes = code_reader(operand, "u32")
    return lambda waves: np.broadcast_to(codes(waves), (1, waves.size, LANES))


def _widening(conversion: Conversion, scale: Reader) -> Reader:
    wide, narrow, read = conversion.wide, conversion.narrow, _words(conversion.sources[0])
    bits, chosen = formats.bits_of(narrow), slice(conversion.first, conversion.first + conversion.values)

    def convert(waves: Cohort) -> Array:
        values = formats.widen(narrow, formats.unpack(read(waves), bits)[chosen]) * scale(waves)
        return formats.pack(formats.narrow(wide, values), formats.bits_of(wide))

    return convert


def _narrowing(conversion: Conversion, scale: Reader, is_marked: bool) -> Reader:
    narrow, read = conversion.narrow, _values(conversion.sources, conversion.wide)
    bits, scaled = formats.bits_of(narrow), conversion.scale is not None

    def convert(waves: Cohort) -> Array:
        fitted = given = read(waves) / scale(waves)
        if bits == 8:
            fitted = in_mode(waves, CLAMP_F16_OVERFLOW, lambda: formats.saturate(narrow, given, scaled), lambda: given)
        return formats.pack(formats.narrow(narrow, fitted if is_marked else given, fitted), bits)

    return convert


def _values(sources: list[Operand], wide: str) -> Reader:
    """The values to convert, on the first axis. Those of two sources alternate."""
    if wide != "f32":
        words = _words(sources[0])
        return lambda waves: formats.widen(wide, formats.unpack(words(waves), 16))
    readers = [words_reader(source) if source.count > 1 else reader(source, "f32") for source in sources]

    def read(waves: Cohort) -> Array:
        shape = (sources[0].count, waves.size, LANES)
        both = np.stack(
            [np.broadcast_to(read_source(waves).view(np.float32), shape) for read_source in readers], axis=1
        )
        return both.reshape(-1, waves.size, LANES)

    return read
