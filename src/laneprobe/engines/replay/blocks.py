"""Which blocks a replay runs, and in what order. It may be cut short, so those that show the most races come first."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice, product

import numpy as np

from laneprobe.engines.emulator.sampling import BlockSample
from laneprobe.measurements.selection import Span

MOST_BLOCKS = 64


def chosen_blocks(
    grid: Sequence[int], cluster: Sequence[int], spans: Sequence[Span | None], most: int = MOST_BLOCKS
) -> BlockSample:
    """About `most` blocks within `spans`, in whole clusters."""
    shape, together = [blocks // size for blocks, size in zip(grid, cluster, strict=True)], math.prod(cluster)
    bounds = [span and (span[0] // size, -(-span[1] // size)) for span, size in zip(spans, cluster, strict=True)]
    axes = [range(size)[slice(*span or (None,))] for size, span in zip(shape, bounds, strict=True)]
    count = -(-most // together)
    in_order = (place[::-1] for place in product(*(axis[:count] for axis in reversed(axes))))
    places = dict.fromkeys([*_landmarks(axes), *islice(in_order, count)])
    numbers = np.array([x + shape[0] * (y + shape[1] * z) for x, y, z in islice(places, count)], np.int64)
    return BlockSample((numbers[:, None] * together + np.arange(together)).ravel(), math.prod(grid))


def _landmarks(axes: Sequence[range]) -> Iterator[tuple[int, ...]]:
    """The first block, the last and a middle one, each with its neighbours. Then the far end of each axis.

    Neighbours meet at the edges of their tiles, and blocks that differ along one axis meet where an index ignores it.
    """
    first, last, middle = (tuple(axis[len(axis) * part // 2 - part // 2] for axis in axes) for part in (0, 2, 1))
    for place, step in ((first, 1), (last, -1), (middle, 1)):
        yield place
        for at, axis in enumerate(axes):
            if place[at] + step in axis:
                yield (*place[:at], place[at] + step, *place[at + 1 :])
    for at, axis in enumerate(axes):
        yield (*first[:at], axis[-1], *first[at + 1 :])
