"""What is known of an integer in the lanes of a warp before a kernel runs, and how instructions change that.

A value is a known *offset* for each thread of the block, plus an unknown *base* that the lanes of a warp share.
None stands for a value of which that cannot be shown. A 32-bit index is taken not to wrap around between two active
lanes of one warp, which would take an array of 2**32 elements.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from laneprobe.arrays import Array

EXACT = 64
_MOST_ZEROS = 30
_WIDEST_SPREAD = 1 << 26
"""Offsets that lie further apart may be those of a hash, which does wrap around."""


class LaneValue(NamedTuple):
    offsets: Array
    """Signed, by warp and lane. A constant has only one."""
    zeros: int = EXACT
    """How many low bits of the base are 0."""

    @property
    def is_exact(self) -> bool:
        return self.zeros == EXACT

    @property
    def is_uniform(self) -> bool:
        return bool((self.offsets == self.offsets[:, :1]).all())

    def fits_below(self, bit: int) -> bool:
        """Whether the offsets have no bit from this one on."""
        return not (self.offsets >> min(bit, EXACT - 1)).any()

    def equals(self, other: "LaneValue") -> bool:
        return self.zeros == other.zeros and bool((self.offsets == other.offsets).all())


def constant(number: int) -> LaneValue:
    return LaneValue(np.array([[(number + (1 << 63)) % (1 << 64) - (1 << 63)]], np.int64))


UNIFORM = constant(0)._replace(zeros=0)


def made(offsets: Array, zeros: int, bits: int) -> LaneValue:
    """A register's value. The base takes all that it can, so that equal values have equal offsets."""
    if zeros < bits:
        zeros = min(zeros, _MOST_ZEROS)
        offsets = offsets - (offsets[:, :1] >> zeros << zeros)
    return LaneValue(offsets << 64 - bits >> 64 - bits, zeros if zeros < bits else EXACT)


def unsigned(value: LaneValue, bits: int) -> Array:
    return value.offsets.view(np.uint64) & np.uint64((1 << bits) - 1)


def trailing_zeros(numbers: Array) -> int:
    union = int(np.bitwise_or.reduce(numbers, axis=None))
    return (union & -union).bit_length() - 1 if union else EXACT


def either(first: LaneValue, second: LaneValue, bits: int) -> LaneValue | None:
    """One of two values, where all the lanes of a warp have the same one."""
    difference = made(first.offsets - second.offsets, EXACT, bits)
    if not difference.is_uniform:
        return None
    return made(first.offsets, min(first.zeros, second.zeros, trailing_zeros(difference.offsets)), bits)


def total(first: LaneValue, second: LaneValue, bits: int, sign: int = 1) -> LaneValue:
    return made(first.offsets + sign * second.offsets, min(first.zeros, second.zeros), bits)


def product(first: LaneValue, second: LaneValue, bits: int) -> LaneValue | None:
    if not ((first.is_exact or second.is_uniform) and (second.is_exact or first.is_uniform)):
        return None
    low = min(trailing_zeros(second.offsets), second.zeros), trailing_zeros(first.offsets)
    return made(first.offsets * second.offsets, min(first.zeros + low[0], second.zeros + low[1]), bits)


def widened(value: LaneValue, bits: int, is_signed: bool) -> LaneValue | None:
    """The value of the low `bits` of a register, in a wider one."""
    value = made(value.offsets, value.zeros, bits)
    if value.is_exact:
        return value if is_signed else LaneValue(unsigned(value, bits).view(np.int64))
    is_close = bits >= 32 and abs(value.offsets - value.offsets[:, :1]).max() < _WIDEST_SPREAD
    return value if is_close or value.fits_below(value.zeros) else None


def bitwise(operation: Callable[..., Array], first: LaneValue, second: LaneValue, bits: int) -> LaneValue | None:
    """`and`, `or` or `xor`. It is known if bits that differ between lanes meet none of a base's."""
    if first.is_exact:
        first, second = second, first
    offsets, zeros = operation(first.offsets, second.offsets), min(first.zeros, second.zeros)
    if second.is_exact and (first.is_exact or second.fits_below(zeros)):
        return made(offsets, EXACT if operation is np.bitwise_and else zeros, bits)
    is_apart = all(LaneValue(value.offsets >> zeros).is_uniform for value in (first, second))
    return made(offsets, zeros, bits) if is_apart else None


def shifted_right(value: LaneValue, count: int, bits: int, is_signed: bool) -> LaneValue | None:
    """Offsets that carry nothing into the base are shifted apart from it."""
    if value.is_exact:
        return made(((value.offsets if is_signed else unsigned(value, bits)) >> count).view(np.int64), EXACT, bits)
    return made(value.offsets >> count, max(value.zeros - count, 0), bits) if value.fits_below(value.zeros) else None
