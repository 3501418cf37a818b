"""Translates arithmetic for the C core: conversions of narrow formats, matrix instructions, and the two ALUs."""

import re
from dataclasses import replace
from functools import cache, partial

import numpy as np

from laneprobe.arrays import Array, Flags
from laneprobe.engines.emulator.amdgcn.c_core.library import C, Library
from laneprobe.engines.emulator.amdgcn.c_core.operands import register, require, result, source, uniform, vector_op
from laneprobe.engines.emulator.amdgcn.opcodes import formats
from laneprobe.engines.emulator.amdgcn.opcodes.scalar import SCALAR
from laneprobe.engines.emulator.amdgcn.opcodes.table import Opcode
from laneprobe.engines.emulator.amdgcn.steps.context import BindContext
from laneprobe.engines.emulator.amdgcn.steps.lanes import DPP_MODIFIERS, Shuffle, swizzle_sources
from laneprobe.engines.emulator.amdgcn.steps.matrix import mfma_of
from laneprobe.engines.emulator.amdgcn.steps.narrow import Conversion, conversion_of
from laneprobe.engines.emulator.amdgcn.steps.operands import HIGH_HALF, LOW_HALF, WHOLE, BitField, TypedOperand
from laneprobe.engines.emulator.amdgcn.steps.packed import PACKED_MODIFIERS, mixed_operands, packed_sides
from laneprobe.engines.emulator.amdgcn.steps.scalar import scalar_operands
from laneprobe.engines.emulator.amdgcn.steps.vector import (
    VECTOR,
    may_flush_result,
    may_flush_source,
    may_saturate,
    result_field,
    vector_opcode,
    vector_sources,
)
from laneprobe.engines.emulator.amdgcn.waves import LANE_NUMBERS, LANES, pack_lanes
from laneprobe.isa.amd.instruction import EXEC, Instruction, Operand, constant
from laneprobe.toolchain.c_structs import Struct, pinned

_RESULT_KINDS = {"f32": "u32", "f16": "f16", "bf16": "u16"}
_FORMATS = {"f32": C.F32, "xf32": C.XF32, "f16": C.F16, "bf16": C.BF16, "f64": C.F64}
_FORMATS |= dict.fromkeys(("i8", "fp8", "bf8", "fp8uz", "bf8uz"), C.BYTES)
_MOST_FACTOR_REGISTERS = 8
# The kind of result, the rows of a block and the registers of the result.
_SHAPES = {(kind, *shape) for kind in ("f32", "i32") for shape in ((4, 4), (16, 4), (32, 16))} | {("f64", 16, 8)}
_PLAIN_MODIFIERS = {"op_sel", "clamp", "bitop3", "dst_sel", "dst_unused", "src0_sel", "src1_sel", *DPP_MODIFIERS}
_SINGLE_LANE = {
    "v_readlane_b32": C.READ_LANE,
    "v_readfirstlane_b32": C.READ_FIRST_LANE,
    "v_writelane_b32": C.WRITE_LANE,
}


def translate_narrow(instruction: Instruction, context: BindContext, library: Library) -> Struct | None:
    if (conversion := conversion_of(instruction, context.target.name)) is None:
        return None
    require(conversion.values <= 2 and not any(operand.negate or operand.absolute for operand in instruction.operands))
    require(not any(operand.sign_extend for operand in conversion.sources))
    scale = source(conversion.scale or constant(1.0), "f32")
    op = (_widening if conversion.widens else _narrowing)(library, instruction.operands[0], conversion, scale)
    op.format = narrow_format(conversion.narrow)
    op.flags_overflow = not (conversion.widens or context.program.marks_fp8_casts)
    return op


def _widening(library: Library, destination: Operand, conversion: Conversion, scale: Struct) -> Struct:
    wide, count, bits = conversion.wide, conversion.values, formats.bits_of(conversion.narrow)
    require(bits * (conversion.first + count) <= 32)
    codes = (BitField(bits * (conversion.first + at), bits) for at in range(count))
    sides = [[source(conversion.sources[0], "u32", field), scale] for field in codes]
    if wide == "f32":
        results = [result(destination, "vector", "u32", word=at) for at in range(count)]
    else:
        fields = (conversion.field, HIGH_HALF)[:count]
        results = [result(destination, "vector", _RESULT_KINDS[wide], field) for field in fields]
    return vector_op(library, "widen_to_bf16" if wide == "bf16" else "widen_to_float", sides, results)


def _narrowing(library: Library, destination: Operand, conversion: Conversion, scale: Struct) -> Struct:
    wide, listed = conversion.wide, conversion.sources
    if wide == "f32":
        values = [source(operand, "f32") for operand in listed]
    else:
        require(listed[0].kind != "constant")
        values = [source(listed[0], _RESULT_KINDS[wide], half) for half in (LOW_HALF, HIGH_HALF)]
    name = "narrow_from_bf16" if wide == "bf16" else "narrow_from_float"
    results = [result(destination, "vector", "u32", conversion.field)]
    return vector_op(library, name, [[*values, scale]], results, conversion.scale is not None)


@cache
def narrow_format(name: str) -> int:
    """The address of the format's description."""
    found = C.NarrowFormat()
    if name == "i8":
        found.values[:] = np.arange(256).astype(np.int8).astype(np.float32).view(np.uint32).tolist()
        return pinned(found)
    found.bits = formats.bits_of(name)
    found.values[: 1 << found.bits] = formats.widen(name, np.arange(1 << found.bits)).view(np.uint32).tolist()
    edges = np.array([1, 2, formats.largest(name), -0.0, np.inf, -np.inf], np.float32)
    one, two, found.largest, found.negative_zero, *found.overflows[:] = formats.narrow(name, edges).tolist()
    found.limit = formats.limit(name)
    found.fraction_bits = (two - one).bit_length() - 1
    return pinned(found)


def translate_matrix(instruction: Instruction, context: BindContext) -> Struct | None:
    if (mfma := mfma_of(instruction, context.target.name)) is None:
        return None
    kind, side, names = mfma.kind, mfma.side, mfma.formats
    destination, a, b, c, *scales = instruction.operands
    require(not scales and (kind, side, destination.count) in _SHAPES and set(names) <= _FORMATS.keys())
    require(mfma.is_mixed or side == 4 or not instruction.modifiers)
    require(a.count == b.count <= _MOST_FACTOR_REGISTERS and not (c.negate or c.absolute))
    op = C.Op(family=C.MATRIX)
    op.results[0].index = register(destination, "vector", destination.count)
    for at, factor in enumerate((a, b)):
        register(factor, "vector", factor.count)
        op.sources[at] = source(factor, kind)
    if c.kind != "constant":
        distance = abs(register(c, "vector", destination.count) - destination.index)
        require(distance == 0 or distance >= destination.count)
    op.sources[2] = source(c, kind)
    op.product = C.Product(side=side, registers=a.count, is_integer=kind == "i32", format=_FORMATS[names[0]])
    if op.product.format == C.BYTES:
        op.product.narrow[:] = [narrow_format(name) for name in names]
    if side == 4:
        both = (LANE_NUMBERS if lanes is None else lanes for lanes in mfma.lanes)
        sources = [lane for lanes in both for lane in lanes.tolist()]
        require(all(0 <= lane < LANES for lane in sources))
        op.product.lanes[:] = sources
    return op


def translate_alu(instruction: Instruction, context: BindContext, library: Library) -> Struct | None:
    name = instruction.mnemonic
    if name in library.scalar_functions:
        return _scalar(instruction, library.scalar_functions[name])
    if name == "s_getpc_b64":
        moved = (instruction.operands[0], constant(instruction.address + instruction.size))
        return _scalar(
            replace(instruction, mnemonic="s_mov_b64", operands=moved), library.scalar_functions["s_mov_b64"]
        )
    if name in _SINGLE_LANE:
        return _single_lane(instruction)
    vector = _Vector(instruction, context, library)
    if re.fullmatch(r"(ds_b?permute|ds_swizzle|v_swap|v_permlane\d+_swap)_b32", name):
        return vector.across_lanes()
    if name.startswith("v_pk_"):
        return vector.packed()
    if name.startswith("v_fma_mix"):
        return vector.mixed()
    opcode = vector_opcode(name)
    return None if opcode is None else vector.plain(opcode)


def _scalar(instruction: Instruction, function: int) -> Struct:
    written, read = scalar_operands(instruction)
    op = C.Op(family=C.SCALAR_ALU, function=function, source_count=len(read), result_count=len(written))
    op.sources[: len(read)] = [uniform(*pair) for pair in read]
    op.results[: len(written)] = [result(operand, "scalar", kind) for operand, kind in written]
    op.sets_nonzero = "nonzero" in SCALAR[instruction.mnemonic].results
    return op


def _single_lane(instruction: Instruction) -> Struct:
    op = C.Op(family=_SINGLE_LANE[instruction.mnemonic])
    destination, value, *lane = instruction.operands
    if op.family == C.WRITE_LANE:
        op.results[0], op.sources[0] = result(destination, "vector", "u32"), uniform(value, "u32")
    else:
        op.results[0], op.sources[0].index = result(destination, "scalar", "u32"), register(value, "vector")
    op.sources[1] = uniform(lane[0] if lane else constant(0), "u32")
    return op


class _Vector:
    """Translates one instruction of the vector ALU. Each public method takes one form."""

    def __init__(self, instruction: Instruction, context: BindContext, library: Library) -> None:
        self._instruction, self._context, self._op = instruction, context, partial(vector_op, library)

    def plain(self, opcode: Opcode) -> Struct:
        instruction, kinds = self._instruction, opcode.results
        require(instruction.modifiers.keys() <= _PLAIN_MODIFIERS)
        name, table = instruction.mnemonic.replace("v_cmpx_", "v_cmp_"), instruction.number("bitop3")
        if name.startswith("v_cmp_") and "class" not in name:
            name, table = f"compare_{opcode.sources[0]}", _outcomes(name)
        elif name == "v_perm_b32" and instruction.operands[-1].kind != "vector":
            name = "permute_alike"
        written = instruction.operands[: len(kinds)]
        sources = list(map(self._source, vector_sources(instruction, opcode)))
        results = [] if kinds[0] == "mask" else [self._result(written[0], kinds[0], *result_field(instruction, opcode))]
        op = self._op(self._clamped(name, kinds), [sources], results, table)
        op.flags_overflow = name.startswith(("v_cvt_pk_f16_f32", "v_range_"))
        if name.startswith("v_range_"):
            op.format = narrow_format(name.split("_")[2])
        if kinds[-1] == "mask":
            flags = [register(written[-1], "scalar", 2), *[EXEC] * ("cmpx" in instruction.mnemonic)]
            op.flag_count, op.flags_to[: len(flags)] = len(flags), flags
        if instruction.encoding == "dpp":
            require(not op.flag_count and sources[0].file == C.VECTOR and sources[0].form != C.PAIR)
            require(not results[0].bits)
            pattern = tuple(item for item in instruction.modifiers.items() if item[0] in DPP_MODIFIERS)
            op.shuffle = _dpp(pattern)
        return op

    def packed(self) -> Struct:
        instruction = self._instruction
        require(instruction.modifiers.keys() <= PACKED_MODIFIERS)
        destination, *listed = instruction.operands
        name = instruction.mnemonic.replace("pk_", "")
        require(name in VECTOR and len(VECTOR[name].sources) == len(listed) - (name == "v_mov_b32"))
        kinds, (kind,) = VECTOR[name].sources, VECTOR[name].results
        sides = [list(map(self._source, side)) for side in packed_sides(instruction, kinds)]
        name = self._clamped(name, (kind,))
        if kind.endswith("16"):
            return self._op(name, sides, [self._result(destination, kind), self._result(destination, kind, HIGH_HALF)])
        upper = replace(destination, index=destination.index + 1)
        return self._op(name, sides, [self._result(destination, kind), self._result(upper, kind)])

    def mixed(self) -> Struct:
        require(self._instruction.modifiers.keys() <= PACKED_MODIFIERS)
        written, *read = mixed_operands(self._instruction)
        return self._op("v_fma_f32", [[source(*given) for given in read]], [self._result(*written)])

    def across_lanes(self) -> Struct:
        instruction, name = self._instruction, self._instruction.mnemonic
        first, second, *_ = sources = [source(operand, "u32") for operand in instruction.operands]
        results = [result(operand, "vector", "u32") for operand in instruction.operands]
        if name.endswith("permute_b32"):
            return self._op(name, [sources[1:]], results[:1], instruction.number("offset"))
        if name == "v_swap_b32":
            return self._op("v_mov_b32", [[second], [first]], results)
        if name != "ds_swizzle_b32":
            return self._op("swap_rows", [[first, second], [second, first]], results, 16 if "16" in name else 32)
        op = self._op("v_mov_b32", [[second]], results[:1])
        op.shuffle = _swizzle(instruction.modifiers.get("offset", "0"))
        return op

    def _clamped(self, name: str, kinds: tuple[str, ...]) -> str:
        """Floats are clamped as they are written, and integers by functions of their own."""
        return (
            f"clamped_{name}" if "clamp" in self._instruction.modifiers and kinds not in (("f32",), ("f16",)) else name
        )

    def _source(self, given: TypedOperand) -> Struct:
        return source(*given, may_flush_source(given.kind, self._context))

    def _result(self, operand: Operand, kind: str, field: BitField = WHOLE, unused: str = "UNUSED_PRESERVE") -> Struct:
        found = result(operand, "vector", kind, field)
        found.flushes, found.saturates = may_flush_result(kind, self._context), may_saturate(kind, self._context)
        found.unused = getattr(C, unused)
        found.clamps = kind[0] == "f" and "clamp" in self._instruction.modifiers
        return found


@cache
def _outcomes(comparison: str) -> int:
    """A bit for whether it holds when the first source is less, equal, greater, or unordered."""
    holds = VECTOR[comparison].function(np.array([0, 1, 2, np.nan]), np.ones(4))
    return int(np.broadcast_to(holds, 4) @ (1, 2, 4, 8))


def _shuffle(sources: Array, written: Flags, reads_zero: bool) -> int:
    found = C.Shuffle(written=int.from_bytes(pack_lanes(written).tobytes(), "little"), reads_zero=reads_zero)
    found.sources[:] = sources.tolist()
    rows = [{source & -16 for source in found.sources[at : at + 8]} - {LANES} or {0} for at in range(0, LANES, 8)]
    found.rows[:] = [min(row) if len(row) == 1 else LANES for row in rows]
    return pinned(found)


@cache
def _dpp(modifiers: tuple[tuple[str, str], ...]) -> int:
    """For a lane with no source, C reads the zero that it keeps past the last lane."""
    shuffle = Shuffle(Instruction("v_mov_b32", (), dict(modifiers), "dpp"))
    return _shuffle(np.where(shuffle.exists, shuffle.sources, LANES), shuffle.receivers, shuffle.reads_zero)


@cache
def _swizzle(pattern: str) -> int:
    return _shuffle(swizzle_sources(pattern), np.ones(LANES, bool), reads_zero=True)
