"""Floating-point formats, and PTX that looks at the elements of a register by their bits alone.

Arithmetic in a check could be fused with the program's, and integers serve every format alike.
"""

import re
import struct
from typing import NamedTuple

from laneprobe.engines.nvidia.code import Code


class Format(NamedTuple):
    dtype: str
    bits: int
    least_bad: int
    least_nan: int
    """Both are magnitudes: the element's bits without its sign, or the upper 32 of them."""

    @property
    def sign(self) -> int:
        return 1 << min(self.bits, 32) - 1

    def number(self, pattern: int) -> float:
        code, shift = {"float16": ("e", 0), "bfloat16": ("f", 16), "float32": ("f", 0)}.get(self.dtype, ("d", 0))
        return float(struct.unpack(code, (pattern << shift).to_bytes(8, "little")[: struct.calcsize(code)])[0])


_BY_TYPE = {
    "f16": Format("float16", 16, 0x7C00, 0x7C01),
    "bf16": Format("bfloat16", 16, 0x7F80, 0x7F81),
    "f32": Format("float32", 32, 0x7F800000, 0x7F800001),
    "f64": Format("float64", 64, 0x7FF00000, 0x7FF00001),
    "e5m2": Format("float8_e5m2", 8, 0x7C, 0x7D),
    "e4m3": Format("float8_e4m3fn", 8, 0x7F, 0x7F),
}
BY_DTYPE = {format.dtype: format for format in _BY_TYPE.values()}
_BY_TYPE["tf32"] = _BY_TYPE["f32"]
_TYPE = re.compile(r"\.((?:b?f|tf|[bsu])\d+|e\dm\d)(x2)?(?=\.|$)")


class Type(NamedTuple):
    """One that an opcode names."""

    name: str
    format: Format | None
    bits: int


def types_of(opcode: str) -> list[Type]:
    return [
        Type(name + pair, _BY_TYPE.get(name), (8 if name[0] == "e" else int(name.lstrip("bfstu"))) * (2 if pair else 1))
        for name, pair in _TYPE.findall(opcode)
    ]


def literal(operand: str) -> int | None:
    """The bits of an operand that is a constant."""
    try:
        return int(operand[2:], 16) if operand[:2] in ("0f", "0F", "0d", "0D") else int(operand.removesuffix("U"), 0)
    except ValueError:
        return None


def worst_of(pattern: int, bits: int, format: Format) -> int:
    """The largest magnitude among a constant's elements."""
    tops = range(format.bits, max(bits, format.bits) + 1, format.bits)
    return max(pattern >> max(top - 32, top - format.bits) & format.sign - 1 for top in tops)


def elements(code: Code, register: str, bits: int, format: Format) -> list[str]:
    """Each in a word of its own, lowest first. A 64-bit element gives its upper half."""
    if bits == 64:
        words = code.halves(register)
    else:
        words = [code.word("cvt.u32.u16", code.sized(16, "mov.b16", register)) if bits == 16 else register]
    if format.bits >= min(bits, 32):
        return words[format.bits == 64 :]
    return [
        code.word("bfe.u32", code.word("mov.b32", word), low, format.bits)
        for word in words
        for low in range(0, min(bits, 32), format.bits)
    ]


def magnitude(code: Code, element: str, format: Format) -> str:
    return code.word("and.b32", element, format.sign - 1)


def classify(code: Code, element: str, format: Format) -> tuple[str, str]:
    """Whether it is not finite, and whether it is a NaN."""
    size = magnitude(code, element, format)
    return code.flag("setp.ge.u32", size, format.least_bad), code.flag("setp.ge.u32", size, format.least_nan)
