"""A sample of a launch's blocks, for launches that are too big to emulate whole."""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from laneprobe.arrays import Array
from laneprobe.measurements.selection import Span


@dataclass(frozen=True, eq=False)
class Sample:
    numbers: Array
    """The blocks to run, in ascending order. Blocks are numbered along x first."""
    population: int
    """How many blocks they stand for."""

    @property
    def size(self) -> int:
        return len(self.numbers)

    def scale(self, count: int) -> int:
        """From a sum over the sample to the nearest whole estimate for the population."""
        return (2 * count * self.population + self.size) // (2 * self.size)


def draw(grid: Sequence[int], most: int | None, spans: Sequence[Span | None] = (None, None, None)) -> Sample | None:
    """At most `most` of the blocks within `spans`, the same ones each time. None if the whole grid may run."""
    if most is None or math.prod(grid) <= most:
        return None
    axes = [range(size)[slice(*span or (None,))] for size, span in zip(grid, spans, strict=True)]
    population = math.prod(map(len, axes))
    size = min(most, population)
    rest = np.fromiter(_spread(size, population), np.int64, size)
    numbers, stride = np.zeros(size, np.int64), 1
    for axis, length in zip(axes, grid, strict=True):
        rest, within = np.divmod(rest, len(axis))
        numbers += (axis.start + within) * stride
        stride *= length
    return Sample(numbers, population)


def _spread(size: int, population: int) -> Iterator[int]:
    """One number at random from each of `size` equal stretches, so that no period can line up with them.

    This is Deville's systematic sampling. A number that two stretches share is drawn at most once, and with the same
    chance as any other. Lengths are in units of 1/size, which keeps them whole.
    """
    generator, drawn = random.Random(0), -1
    for start in range(0, size * population, population):
        first, before = divmod(start, size)
        shared = -start % size
        if shared and drawn != first and generator.randrange(population - before) < shared:
            drawn = first
        else:
            drawn = generator.randrange(start + shared, start + population) // size
        yield drawn
