"""A view: the bytes of a storage that one tensor holds, in a form that is quick to test an address against."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from laneprobe.arrays import Array, Flags

LEVELS = 2
WORDS = 2 + 3 * LEVELS
"""A view on a device is its start and its size, and then each level's period, extent and reciprocal."""


class Level(NamedTuple):
    """An axis with gaps. Of every `period` bytes, the first `extent` are in the view."""

    period: int
    extent: int


_NO_GAPS = Level(1 << 62, 1 << 62)


class View(NamedTuple):
    """It may hold more bytes than its tensor does, and never fewer."""

    start: int
    size: int
    """From its first byte to its last."""
    levels: tuple[Level, ...] = ()
    """Outermost first. Each counts from the start of a period of the one before."""

    @classmethod
    def of_strides(cls, start: int, element_size: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> "View":
        return cls(start, *_layout(element_size, shape, strides))

    @property
    def end(self) -> int:
        return self.start + self.size

    @property
    def words(self) -> list[int]:
        """The high word of an offset times a reciprocal is the number of whole periods, or one less."""
        levels = (*self.levels, *[_NO_GAPS] * LEVELS)[:LEVELS]
        return [self.start, self.size, *(word for own in levels for word in (*own, ((1 << 64) - 1) // own.period))]

    def excludes(self, addresses: Array, width: int) -> Flags:
        """Whether each access has a byte outside. The checks in C, PTX and LLVM IR repeat this."""
        offsets = np.asarray(addresses, np.int64) - self.start
        is_outside = (offsets < 0) | (offsets > self.size - width)
        for period, extent in self.levels:
            offsets = offsets % period
            is_outside |= offsets > extent - width
        return is_outside


@lru_cache(maxsize=1024)
def _layout(element_size: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[int, tuple[Level, ...]]:
    size, levels = element_size, list[Level]()
    axes = sorted((stride * element_size, length) for stride, length in zip(strides, shape, strict=True) if length > 1)
    for stride, length in axes:
        keeps_period = levels and not stride % levels[0].period
        if stride > size and not (keeps_period and stride - size < levels[0].period):
            levels.insert(0, Level(stride, size))
        elif not keeps_period:
            # Its copies overlap, and may fill each other's gaps.
            levels.clear()
        size += stride * (length - 1)
    return size * (0 not in shape), tuple(levels[:LEVELS])
