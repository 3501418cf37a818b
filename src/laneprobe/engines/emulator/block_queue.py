"""The blocks of a launch, in the order in which they start: cluster by cluster, and along x first."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from laneprobe.arrays import Array
from laneprobe.engines.emulator.launch import BlockBatch, GridLaunch
from laneprobe.measurements.samples import followed_blocks
from laneprobe.measurements.selection import Span

Spans = tuple[Span | None, ...]


class BlockQueue:
    def __init__(self, launch: GridLaunch, waves_per_block: int, spans: Spans) -> None:
        """`spans` bound the blocks that are measured, along each axis."""
        self._launch, self._waves, self._spans = launch, waves_per_block, spans
        self._clusters = [blocks // size for blocks, size in zip(launch.grid, launch.cluster, strict=True)]
        self.size = launch.sample.size if launch.sample else launch.blocks
        self.started = 0
        first, middle = map(self._position, followed_blocks(launch.grid, spans or (None,) * 3))
        if launch.sample:
            first, middle = 0, launch.sample.size // 2
        self._followed = first * waves_per_block, middle * waves_per_block + waves_per_block // 2

    @property
    def left(self) -> int:
        return self.size - self.started

    def peek(self, size: int) -> BlockBatch:
        """The next `size` blocks. Past the end of the grid, the batch is filled with some that do not run."""
        sample, waves = self._launch.sample, self._waves
        positions = np.arange(self.started, self.started + size)
        ids = self._ids(sample.numbers.take(positions, mode="clip") if sample else positions)
        within = [(span[0] <= axis) & (axis < span[1]) for axis, span in zip(ids, self._spans, strict=False) if span]
        rows = (wave - self.started * waves for wave in self._followed)
        followed = {wave: row for wave, row in enumerate(rows) if 0 <= row < size * waves}
        measured = np.asarray(np.all(within, axis=0)) if within else None
        return BlockBatch(ids, min(size, self.left), waves, measured, followed)

    def take(self, size: int, most: int | None = None) -> BlockBatch:
        """A batch of this size, in which `most` may limit the blocks that run."""
        blocks = self.peek(size)
        blocks = blocks if most is None else replace(blocks, count=min(blocks.count, most))
        self.started += blocks.count
        return blocks

    def _ids(self, positions: Array) -> Array:
        cluster = self._launch.cluster
        if (size := math.prod(cluster)) == 1:
            return _coordinates(positions, self._clusters)
        corners = _coordinates(positions // size, self._clusters) * np.array(cluster)[:, None]
        return np.asarray(corners + _coordinates(positions % size, cluster))

    def _position(self, block: Sequence[int]) -> int:
        cluster = self._launch.cluster
        corner, within = zip(*map(divmod, block, cluster), strict=True)
        return _number(corner, self._clusters) * math.prod(cluster) + _number(within, cluster)


def _coordinates(numbers: Array, shape: Sequence[int]) -> Array:
    """numpy divides by a constant much faster than it takes a remainder."""
    width, height, _ = shape
    rows = numbers // width
    planes = rows // height
    return np.array([numbers - rows * width, rows - planes * height, planes])


def _number(place: Sequence[int], shape: Sequence[int]) -> int:
    return (place[2] * shape[1] + place[1]) * shape[0] + place[0]
