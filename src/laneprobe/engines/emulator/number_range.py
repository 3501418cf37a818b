"""How a rerun watches the range of fp16 and fp8, and gives it to fp16 values that lack it.

A *wide half* is a value beyond fp16's range that is kept in the code of a NaN, with four bits of fraction. So moves,
shuffles and memory carry it as they are, and only conversions know of it. fp8 has no codes to spare. A rerun puts half
of its largest value in the place of one beyond it, which shows whether a result depends on that.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from laneprobe.arrays import Array
from laneprobe.measurements.faults import Cause
from laneprobe.measurements.sites import Location

LIMITS = {
    "float16": 65520.0, "float8_e4m3fn": 464.0001, "float8_e4m3fnuz": 248.0, "float8_e5m2": 61440.0,
    "float8_e5m2fnuz": 61440.0,
}  # fmt: skip
"""For each type, the least magnitude that does not round to its largest value."""

# The PTX interpreter's `floats.h` has the same numbers.
_FIRST_CODE, _CODES, _FIRST_VALUE, _DROPPED_BITS = 0x7C01, 0x1FF, 0x47800000, 19


@dataclass
class RangeWatch:
    """One run's view of the operations whose results were out of range."""

    widens: bool = False
    but_for: Collection[Location] = ()
    """The operations that still overflow, though it `widens`."""
    causes: dict[Location, Cause] = field(default_factory=dict)
    """For each place, the operation that had its largest such result."""

    def widens_at(self, location: Location) -> bool:
        return self.widens and location not in self.but_for

    def note(self, location: Location, operation: str, value: float, dtype: str) -> None:
        known = self.causes.get(location)
        if known is None or abs(value) > abs(known.operands[0]):
            self.causes[location] = Cause(location, operation, (value,), dtype)


def operation_named(opcode: str) -> str:
    """What a `Cause` calls an instruction of either vendor."""
    names = {"mma": "dot", "cvt": "cast", "fma": "fma", "mad": "fma", "mul": "mul", "add": "add", "sub": "sub"}
    return next((name for part, name in names.items() if part in opcode), "unknown")


def wide_codes(values: Array) -> Array:
    """The wide halves nearest to values that are beyond fp16's range."""
    bits = np.asarray(values, np.float32).view(np.uint32)
    steps = ((bits & 0x7FFFFFFF).astype(np.int64) - _FIRST_VALUE + (1 << _DROPPED_BITS - 1)) >> _DROPPED_BITS
    return np.asarray((_FIRST_CODE + np.clip(steps, 0, _CODES - 1)).astype(np.uint32) | bits >> 31 << 15)


@cache
def wide_values() -> Array:
    """The value of each code, wide or not."""
    with np.errstate(invalid="ignore"):
        values = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32).reshape(2, -1)
    wide = (_FIRST_VALUE + (np.arange(_CODES, dtype=np.uint32) << _DROPPED_BITS)).view(np.float32)
    values[:, _FIRST_CODE : _FIRST_CODE + _CODES] = wide, -wide
    return values.ravel()
