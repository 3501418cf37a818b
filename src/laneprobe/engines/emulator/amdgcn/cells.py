"""A number's place in the registers. Vector and scalar registers share one numbering here, and so do their bytes."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from laneprobe.arrays import Array
from laneprobe.engines.emulator.amdgcn.opcodes import formats
from laneprobe.engines.emulator.amdgcn.steps.operands import constant_code, join_words
from laneprobe.engines.emulator.amdgcn.waves import Cohort
from laneprobe.isa.amd.instruction import VECTOR_REGISTERS, Operand

SCALARS = VECTOR_REGISTERS
"""The number of the first scalar register."""

DTYPES = {
    "f64": "float64", "f32": "float32", "f16": "float16", "bf16": "bfloat16",
    "fp8": "float8_e4m3fn", "bf8": "float8_e5m2", "fp8uz": "float8_e4m3fnuz", "bf8uz": "float8_e5m2fnuz",
}  # fmt: skip
FORMATS = {dtype: name for name, dtype in DTYPES.items()}

Words: TypeAlias = Callable[[int], Array]
"""A register's value in each wave and lane, by its number."""


def size_of(name: str) -> int:
    """The bytes of a format, or of an integer type such as `i32`."""
    return int("".join(filter(str.isdigit, name))) // 8


def decode(name: str, codes: Array) -> Array:
    if name in DTYPES:
        return codes.view(np.float64) if name == "f64" else formats.widen(name, codes)
    return codes.astype(f"{name[0]}{size_of(name)}").astype(np.float32)


def elements(name: str, data: Array) -> Array:
    """The numbers in each row of bytes."""
    return decode(name, np.ascontiguousarray(data).view(f"u{size_of(name)}"))


def register_of(operand: Operand) -> int:
    return operand.index + SCALARS * (operand.kind == "scalar")


def registers_of(operand: Operand) -> range:
    first = register_of(operand)
    return range(first, first + operand.count * (operand.kind in ("scalar", "vector")))


def bytes_of(register: int, count: int = 1) -> range:
    return range(4 * register, 4 * (register + count))


def words_of(waves: Cohort, register: int) -> Array:
    if register < SCALARS:
        return waves.vectors[register, waves.rows]
    return waves.scalars[register - SCALARS, waves.rows, None]


class Cell(NamedTuple):
    register: int | None
    """None for a constant."""
    format: str
    offset: int = 0
    """Of its first byte in the register."""
    code: int = 0
    """A constant's bits."""
    negate: bool = False
    absolute: bool = False
    shuffled: bool = False
    """It comes from another lane, by the instruction's DPP modifiers."""

    @classmethod
    def of(cls, operand: Operand, name: str, offset: int = 0) -> "Cell":
        """The offset may lead into the operand's later registers."""
        if operand.kind in ("scalar", "vector"):
            return cls(register_of(operand) + offset // 4, name, offset % 4, 0, operand.negate, operand.absolute)
        return cls(None, name, offset % 4, constant_code(operand.value, name), operand.negate, operand.absolute)

    @property
    def bytes(self) -> range:
        first = 4 * (self.register or 0) + self.offset
        return range(first, first + size_of(self.format) * (self.register is not None))

    @property
    def constant(self) -> float | None:
        return float(self.value(np.zeros).item()) if self.register is None else None

    def value(self, words: Words) -> Array:
        size = size_of(self.format)
        codes: Array
        if self.register is None:
            codes = np.array([[self.code]], np.uint64 if size == 8 else np.uint32)
        else:
            codes = join_words(words(self.register), words(self.register + 1)) if size == 8 else words(self.register)
        value = decode(self.format, codes >> 8 * self.offset & (1 << 8 * size) - 1 if size < 4 else codes)
        value = np.abs(value) if self.absolute else value
        return -value if self.negate else value
