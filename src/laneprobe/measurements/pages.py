"""Page counts: where in global memory a launch's lanes went, and how much of each tensor they touched.

An access belongs to the page and the tensor of its first byte.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from laneprobe.arrays import Array

DIRECTIONS = ("read", "write", "read/write")
READ_MARK, WRITE_MARK = 1, 2
_MARKS = dict(zip(DIRECTIONS, (READ_MARK, WRITE_MARK, READ_MARK | WRITE_MARK), strict=True))
_WIDEST_ACCESS = 64
_CHUNK = 1 << 24
_SMALLEST_ARRAY = 128
"""Pointers that are closer are taken for shifted or interleaved views of one array."""


class Tensor(NamedTuple):
    """The span of a tensor argument, from its first element to the end of its last."""

    name: str
    start: int
    size: int
    axes: tuple[tuple[int, int], ...] = ()
    """Of a view that may have gaps: strides in bytes, each with its length. An element's own bytes are one of them."""

    def holds(self, address: int) -> bool:
        offset = address - self.start
        if not 0 <= offset < self.size:
            return False
        for stride, length in sorted(self.axes, reverse=True):
            offset -= stride and stride * min(offset // stride, length - 1)
        return not (self.axes and offset)


class Bystander(Tensor):
    """Other memory that has a name, such as a variable, is reported only if the launch touches it."""


class Carved(Tensor):
    """One of several arrays in an allocation. Its end is a guess, as its pointer may be indexed past the next one."""


class Touched(NamedTuple):
    """Distinct bytes."""

    read: int
    written: int
    either: int


class PageCounts(NamedTuple):
    page_size: int
    tensors: Sequence[Tensor]
    touched: Sequence[Touched]
    cells: Mapping[tuple[int, int], Sequence[int]]
    """By page number and tensor index, which is -1 outside them all: lanes in each direction, then bytes in each."""


def carve(pointers: Iterable[tuple[str, int, int, int]]) -> Iterator[Tensor]:
    """The arrays behind pointers, each given as its name, its address, and the start and end of its allocation.

    A pointer has no length, so an array ends where the next begins. The first begins with the allocation.
    """
    allocations: dict[tuple[int, int], list[tuple[str, int]]] = {}
    for name, address, start, end in pointers:
        allocations.setdefault((start, end), []).append((name, address))
    for (start, end), named in allocations.items():
        addresses = sorted(address for _, address in named)
        cuts = [later for earlier, later in pairwise(addresses) if later - earlier >= _SMALLEST_ARRAY and later < end]
        edges = [start, *cuts, end]
        for name, address in named:
            at = bisect_right(cuts, address)
            yield (Carved if cuts else Tensor)(name, edges[at], edges[at + 1] - edges[at])


def disjoint(tensors: Iterable[Tensor]) -> list[Tensor]:
    """The tensors in the order of their addresses. Those that overlap become one, with all their names."""
    merged: list[Tensor] = []
    for tensor in sorted((tensor for tensor in tensors if tensor.size), key=lambda tensor: tensor.start):
        if merged and tensor.start < merged[-1].start + merged[-1].size:
            name, start, size, _ = merged[-1]
            merged[-1] = Tensor(f"{name}, {tensor.name}", start, max(size, tensor.start + tensor.size - start))
        else:
            merged.append(tensor)
    return merged


class PageCounters:
    def __init__(self, tensors: Iterable[Tensor], page_size: int) -> None:
        self._tensors, self._page_size = disjoint(tensors), page_size
        self._bounds = np.array(
            [(tensor.start, tensor.start + tensor.size) for tensor in self._tensors], np.int64
        ).ravel()
        # A byte of marks for each byte. Those of untouched pages take no memory.
        self._marks = [np.zeros(tensor.size + _WIDEST_ACCESS, np.uint8) for tensor in self._tensors]
        self._cells: dict[tuple[int, int], list[int]] = {}

    def add(self, direction: str, width: int, addresses: Array) -> None:
        """Counts lanes that each access `width` bytes of global memory."""
        if not len(addresses):
            return
        low, high = np.searchsorted(self._bounds, (addresses.min(), addresses.max()), "right").tolist()
        if low == high:
            self._add(direction, width, low, addresses)
            return
        regions = np.searchsorted(self._bounds, addresses, "right")
        for region in np.unique(regions).tolist():
            self._add(direction, width, region, addresses[regions == region])

    def totals(self) -> PageCounts:
        reached = {tensor for _, tensor in self._cells}
        kept = [at for at, tensor in enumerate(self._tensors) if at in reached or not isinstance(tensor, Bystander)]
        numbers = {at: number for number, at in enumerate(kept)}
        cells = {(page, numbers.get(tensor, -1)): cell for (page, tensor), cell in self._cells.items()}
        touched = [self._touched(at) for at in kept]
        return PageCounts(self._page_size, [self._tensors[at] for at in kept], touched, cells)

    def _add(self, direction: str, width: int, region: int, addresses: Array) -> None:
        """Odd regions are the tensors, and even ones lie between them."""
        tensor = region // 2 if region % 2 else -1
        pages, lanes = np.unique(addresses // self._page_size, return_counts=True)
        for page, count in zip(pages.tolist(), lanes.tolist(), strict=True):
            self._count(page, tensor, direction, count, count * width)
        if tensor >= 0:
            marks, step = self._marks[tensor], min(width & -width, 8)
            words: Array = np.ndarray(len(marks) - step + 1, f"u{step}", marks, strides=(1,))
            pattern = np.full(step, _MARKS[direction], np.uint8).view(words.dtype)
            for within in range(0, width, step):
                words[addresses + (within - self._tensors[tensor].start)] |= pattern

    def _count(self, page: int, tensor: int, direction: str, lanes: int, size: int) -> None:
        cell, column = self._cells.setdefault((page, tensor), [0] * 2 * len(DIRECTIONS)), DIRECTIONS.index(direction)
        cell[column] += lanes
        cell[len(DIRECTIONS) + column] += size

    def _touched(self, tensor: int) -> Touched:
        marks = self._marks[tensor]
        chunks = [marks[at : at + _CHUNK] for at in range(0, len(marks), _CHUNK)]
        return Touched(*(sum(int(np.count_nonzero(chunk & mark)) for chunk in chunks) for mark in _MARKS.values()))
