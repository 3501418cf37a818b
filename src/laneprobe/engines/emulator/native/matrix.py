"""Translates the matrix instructions that have one block of 16 or 32 rows, and no scale or modifier."""

from functools import cache

import numpy as np

from laneprobe.arrays import Array
from laneprobe.engines.emulator.instruction import Instruction
from laneprobe.engines.emulator.native.layout import C, Struct
from laneprobe.engines.emulator.native.operands import register, require, source
from laneprobe.engines.emulator.opcodes import formats
from laneprobe.engines.emulator.steps.context import Context
from laneprobe.engines.emulator.steps.matrix import MFMA
from laneprobe.engines.emulator.waves import LANES

_WIDE_FORMATS = {"f32": C.F32, "xf32": C.XF32, "f16": C.F16, "bf16": C.BF16}
_BYTE_FORMATS = ("i8", "fp8", "bf8")
_MOST_FACTOR_REGISTERS = 4


def translate_matrix(instruction: Instruction, context: Context) -> Struct | None:
    parts = MFMA.fullmatch(instruction.mnemonic)
    if parts is None:
        return None
    kind, side, names = parts[2], int(parts[3]), (parts[4], parts[5] or parts[4])
    require(not instruction.modifiers and side in (16, 32) and names[0] in (*_WIDE_FORMATS, *_BYTE_FORMATS))
    destination, a, b, c = instruction.operands
    require(destination.count * LANES == side * side and a.count == b.count <= _MOST_FACTOR_REGISTERS)
    op = C.Op(family=C.MATRIX)
    op.results[0].index = register(destination, "vector", destination.count)
    op.sources[0].index, op.sources[1].index = (register(factor, "vector", a.count) for factor in (a, b))
    require(not (c.negate or c.absolute))
    if c.kind != "constant":
        distance = abs(register(c, "vector", destination.count) - destination.index)
        require(distance == 0 or distance >= destination.count)
    op.sources[2] = source(c, kind)
    product = op.product
    product.side, product.registers, product.is_integer = side, a.count, kind == "i32"
    product.format = _WIDE_FORMATS.get(names[0], C.BYTES)
    if product.format == C.BYTES:
        product.byte_values[:] = [_values(formats.format_on(context.target.name, name)).ctypes.data for name in names]
    return op


@cache
def _values(name: str) -> Array:
    """Of each byte. C holds a pointer to them, which the cache keeps alive."""
    codes = np.arange(256)
    return codes.astype(np.int8).astype(np.float32) if name == "i8" else formats.widen(name, codes)
