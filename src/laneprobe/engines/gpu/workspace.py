"""A workspace is the device memory that the probes of one launch write to. Places and sizes count 64-bit words.

- The *opening* is a header and the list of tensors. The host writes it, and all else starts as 0.
- The *counters* are each vendor's own.
- The *page table* is a hash table with a cell for each page of each tensor.
- The *visit table* has, for each basic block, a row of sums for every compute unit and then a few shared histograms.
- Each tensor's *bitmap* has a word for every 32 bytes: the bytes read in its low half, those written in its high half.
- The buffers of the *sampled trace* follow. Their cursors are in the header.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import IntEnum
from itertools import accumulate
from typing import ClassVar, NamedTuple

import numpy as np

from laneprobe.arrays import Array
from laneprobe.engines.gpu.analysed import RECORD_WORDS, TraceBuffer, TraceReader
from laneprobe.measurements.metrics import Metrics
from laneprobe.measurements.pages import PageCounts, Tensor, Touched, disjoint
from laneprobe.measurements.results import Results
from laneprobe.measurements.trace import Sample
from laneprobe.measurements.visits import BUCKETS, VisitCounts, Visits

CELL_WORDS = 8
"""The key, lanes in each direction, then bytes in each."""
TENSOR_WORDS = 3
"""An entry of the list of tensors: the start, the size, and where the bitmap of address 0 would be. Size 0 ends it."""
BYTES_PER_WORD = 32
TAG_BITS = 12
OUTSIDE = 1
"""A key is the page, then a tag that is never 0: this one, or a later one for each tensor."""
MOST_TRIES = 256
_MOST_CELLS = 1 << 22
SPREAD = 0x9E3779B97F4A7C15
OVERFLOWED = "it touched more pages than the heatmap can count; choose a larger --page-size"
ROW_WORDS, HISTOGRAMS = 8, 8
Read = Callable[[int, int], Array]
"""Gives a workspace's words from one place up to another."""


def cells_for(tensors: Sequence[Tensor], page_size: int) -> int:
    """The size of the page table: a power of two, with room to spare for memory that is no argument's."""
    pages = sum(tensor.size // page_size + 2 for tensor in tensors) + min(max((4 << 30) // page_size, 4096), 1 << 17)
    return min(1 << (pages * 3 // 2).bit_length(), _MOST_CELLS)


def bitmap_words(tensor: Tensor) -> int:
    return (tensor.start + tensor.size - 1) // BYTES_PER_WORD - tensor.start // BYTES_PER_WORD + 1


def decode_pages(words: Array) -> dict[tuple[int, int], Sequence[int]]:
    table = words.reshape(-1, CELL_WORDS)
    return {
        (key >> TAG_BITS, key % (1 << TAG_BITS) - OUTSIDE - 1): counts
        for key, *counts, _ in table[table[:, 0] != 0].tolist()
    }


def tensor_entry(tensor: Tensor, bitmap: int) -> tuple[int, int, int]:
    """The list's entry for a tensor whose bitmap lies at this address."""
    return tensor.start, tensor.size, (bitmap - 8 * (tensor.start // BYTES_PER_WORD)) % (1 << 64)


class Column(IntEnum):
    """The words of a row. The shortest is kept inverted, so that it too starts at 0."""

    VISITS, TOTAL, IDLE_LANES, NOT_SHORTEST, LONGEST = range(5)


class VisitTable(NamedTuple):
    units: int
    wave_size: int

    @property
    def block_words(self) -> int:
        return self.units * ROW_WORDS + HISTOGRAMS * BUCKETS

    def decode(self, words: Array, numbers: Sequence[int]) -> VisitCounts:
        tables = words.reshape(-1, self.block_words)
        rows = tables[:, : self.units * ROW_WORDS].reshape(-1, self.units, ROW_WORDS)
        histograms = tables[:, self.units * ROW_WORDS :].reshape(-1, HISTOGRAMS, BUCKETS).sum(axis=1)
        blocks = {}
        for block, own, histogram in zip(numbers, rows, histograms, strict=True):
            visits, total, idle = (
                int(own[:, field].sum()) for field in (Column.VISITS, Column.TOTAL, Column.IDLE_LANES)
            )
            if visits:
                extremes = int(~own[:, Column.NOT_SHORTEST].max()), int(own[:, Column.LONGEST].max())
                counts = {bucket: int(histogram[bucket]) for bucket in np.flatnonzero(histogram).tolist()}
                blocks[block] = Visits(visits, self.wave_size * visits - idle, total, *extremes, counts)
        loads = rows[:, :, [Column.VISITS, Column.TOTAL]].sum(axis=0).tolist()
        return VisitCounts(blocks, {unit: (visits, total) for unit, (visits, total) in enumerate(loads) if visits})


class Workspace(ABC):
    """Lays a workspace out, and decodes it after the launch. A vendor's subclass knows its header and its counters."""

    FIELDS: ClassVar[type[IntEnum]]
    """The header's words, by their distance from `header`. Shared code knows them by name."""
    WARNINGS: ClassVar[Mapping[str, str]] = {"PAGES_LOST": OVERFLOWED}
    """The fields that probes set, each with the note that the results then get."""
    header = 0
    """The place whose address the kernel is given."""
    _tensor_list = 0

    def __init__(
        self, metrics: Metrics, tensors: Iterable[Tensor], page_size: int, analysed: TraceReader | None = None
    ) -> None:
        self._metrics, self._page_size, self._analysed = metrics, page_size, analysed
        self._tensors = disjoint(tensors) if Metrics.PAGES in metrics else []
        self._cell_count = cells_for(self._tensors, page_size) if Metrics.PAGES in metrics else 0
        self._tensor_words = TENSOR_WORDS * (len(self._tensors) + 1)

    def _lay_out(self, opening: int, counters: int, visits: int, spare_words: int = 0) -> None:
        """Takes the sizes of the parts that differ between vendors."""
        sizes = opening, counters, CELL_WORDS * self._cell_count, visits * (Metrics.VISITS in self._metrics)
        bitmaps = (bitmap_words(tensor) + spare_words for tensor in self._tensors)
        self._counters, self._cells, self._visits, *self._bitmaps = accumulate((*sizes, *bitmaps))
        self.size, self._buffers = self._bitmaps[-1], dict[TraceBuffer, int]()
        for buffer in self._analysed.buffers if self._analysed else ():
            # A record is written by one instruction, so it must be aligned.
            self._buffers[buffer] = self.size + -self.size % RECORD_WORDS
            self.size = self._buffers[buffer] + RECORD_WORDS * buffer.capacity

    def opening(self, address: int, fields: Mapping[str, int]) -> bytes:
        """The first bytes of a workspace at this address, with more fields for its header."""
        words = self._own_opening(address)
        for index, (tensor, bitmap) in enumerate(zip(self._tensors, self._bitmaps, strict=False)):
            at = self._tensor_list + TENSOR_WORDS * index
            words[at : at + TENSOR_WORDS] = tensor_entry(tensor, address + 8 * bitmap)
        places = {"TENSORS": self._tensor_list, "CELLS": self._cells, "VISITS": self._visits}
        places |= {buffer.records: at for buffer, at in self._buffers.items()}
        shared = {name: address + 8 * at for name, at in places.items()}
        shared |= {"PAGE_SHIFT": self._page_size.bit_length() - 1, "CELL_MASK": max(self._cell_count - 1, 0)}
        for name, value in {**shared, **fields}.items():
            words[self.header + self.FIELDS[name]] = value
        return np.array(words, np.uint64).tobytes()

    def reduce(self, address: int, stream: int) -> None:  # noqa: B027
        """Queues the work that the device does on a workspace after its kernel."""

    def decode(self, read: Read) -> Results:
        words = read(0, self._bitmaps[0])
        warnings = (note for name, note in self.WARNINGS.items() if words[self.header + self.FIELDS[name]])
        results = Results(partial="; ".join(warnings) or None)
        if Metrics.COUNTS in self._metrics:
            self._add_counts(results, words[self._counters : self._cells], read)
        if Metrics.PAGES in self._metrics:
            cells = decode_pages(words[self._cells : self._visits])
            results.pages = PageCounts(self._page_size, self._tensors, self._touched(words, read), cells)
        if Metrics.VISITS in self._metrics:
            results.visits = self._decode_visits(words[self._visits :])
        if self._analysed:
            samples = [self._sample(buffer, words, read) for buffer in self._buffers]
            runs = zip(self._analysed.blocks, self._block_counts(words).tolist(), strict=True)
            self._analysed.complete(results, samples, {block: count for block, count in runs if count})
        return results

    def _sample(self, buffer: TraceBuffer, words: Array, read: Read) -> Sample:
        cursor, start = int(words[self.header + self.FIELDS[buffer.cursor]]), self._buffers[buffer]
        return buffer.sample(cursor, lambda size: read(start, start + size) if size else words[:0])

    def _own_opening(self, address: int) -> list[int]:
        """The opening, with only the vendor's own words filled in."""
        return [0] * self._counters

    @abstractmethod
    def _add_counts(self, results: Results, counted: Array, read: Read) -> None: ...

    @abstractmethod
    def _block_counts(self, words: Array) -> Array:
        """How often a wave ran each block that is counted."""

    @abstractmethod
    def _touched(self, words: Array, read: Read) -> list[Touched]:
        """The sums of each tensor's bitmap. `words` are all those before the bitmaps."""

    @abstractmethod
    def _decode_visits(self, table: Array) -> VisitCounts: ...
