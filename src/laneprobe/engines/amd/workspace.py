"""The workspace on an AMD GPU. The header comes first, then a word for each site and block, and last the samples."""

import math
from collections.abc import Container, Iterable, Mapping, Sequence
from itertools import pairwise

import numpy as np

from laneprobe.arrays import Array
from laneprobe.engines.amd import block_counts, counters, pages, samples, visits
from laneprobe.engines.amd.header import HEADER_WORDS, KNOWN, IrField
from laneprobe.engines.amd.rewrite import KernelProbes
from laneprobe.engines.gpu.analysed import TraceReader
from laneprobe.engines.gpu.workspace import Read, Workspace
from laneprobe.measurements.metrics import Metrics
from laneprobe.measurements.pages import Tensor, Touched
from laneprobe.measurements.results import Results
from laneprobe.measurements.samples import Samples, followed_blocks
from laneprobe.measurements.selection import Selection
from laneprobe.measurements.visits import VisitCounts
from laneprobe.targets.model import Target

_ALL_BLOCKS = 0, 1 << 32
_WORDS_AT_ONCE = 1 << 22
_LINE_WORDS = 16


class AmdWorkspace(Workspace):
    """An AMD launch's workspace. The host counts the bits of its bitmaps."""

    FIELDS = IrField

    def __init__(
        self,
        kernel: KernelProbes,
        target: Target,
        metrics: Metrics,
        selection: Selection,
        threads: tuple[int, int, int],
        tensors: Iterable[Tensor],
        page_size: int,
        grid: tuple[int, int, int] = (1, 1, 1),
        known_ranks: Mapping[int, int] | None = None,
        analysed: TraceReader | None = None,
        known_sites: Container[int] = (),
    ) -> None:
        """Only samples that outrank the known ones are read."""
        self._given, self._known_ranks, self._known_sites = list(tensors), known_ranks or {}, known_sites
        super().__init__(metrics, self._given, page_size, analysed)
        self._kernel, self._target, self._selection, self._threads = kernel, target, selection, threads
        self._followed = samples.followed_fields(followed_blocks(grid, selection.blocks), math.prod(threads))
        self._grid, (self._sites, self._blocks) = grid, kernel.within(selection)
        self._tensor_list = HEADER_WORDS + len(kernel.sites) + len(kernel.blocks)
        # The scalar cache serves the opening, so it shares no line with what atomics change.
        opening = -(-(self._tensor_list + self._tensor_words) // _LINE_WORDS) * _LINE_WORDS
        counted = (max(kernel.counted_as.values(), default=0) + 1) * (Metrics.COUNTS in metrics)
        visit_words = visits.TABLE.block_words * len(kernel.blocks)
        self._block_rows = opening + counters.COUNTER_WORDS * counted
        counter_words = self._block_rows - opening + block_counts.ROWS * len(analysed.blocks if analysed else ())
        self._lay_out(opening, counter_words, visit_words, pages.SPARE_WORDS)
        self._samples = self.size
        self.size += samples.BUFFER_WORDS * counted

    @property
    def counter_span(self) -> slice:
        """Two launches with the same words there have the same counts, and samples of the same ranks."""
        return slice(self._counters, self._cells)

    def _own_opening(self, address: int) -> list[int]:
        sites, blocks, words = self._kernel.sites, self._kernel.blocks, super()._own_opening(address)
        in_scope = [KNOWN if at in self._known_sites else at in self._sites for at in sites]
        in_scope += [at in self._blocks for at in blocks]
        words[HEADER_WORDS : self._tensor_list] = map(int, in_scope)
        places = {IrField.SITES: HEADER_WORDS, IrField.BLOCKS: HEADER_WORDS + len(sites)}
        places |= {IrField.COUNTERS: self._counters, IrField.SAMPLES: self._samples}
        places[IrField.BLOCK_COUNTS] = self._block_rows
        fields = {name: address + 8 * at for name, at in places.items()}
        fields[IrField.METRICS] = self._metrics.value
        fields[IrField.THREADS_X], fields[IrField.THREADS_Y], _ = self._threads
        fields[IrField.GRID_X], fields[IrField.GRID_Y], _ = self._grid
        fields[IrField.COUNTED_BLOCKS] = self._kernel.counted_blocks
        for field, value in {**fields, **self._followed}.items():
            words[field] = value
        for axis, span in enumerate(self._selection.blocks):
            start, stop = (min(edge, _ALL_BLOCKS[1]) for edge in span or _ALL_BLOCKS)
            words[IrField.X_START + 2 * axis], words[IrField.X_COUNT + 2 * axis] = start, max(stop - start, 0)
        return words

    def _add_counts(self, results: Results, counted: Array, read: Read) -> None:
        counted = counted[: self._block_rows - self._counters]
        results.counts = counters.decode(counted, self._sites, self._kernel.counted_as, self._target)
        results.samples = self._news(counters.ranks(counted), read)

    def _block_counts(self, words: Array) -> Array:
        return block_counts.decode(words[self._block_rows : self._cells])

    def _touched(self, words: Array, read: Read) -> list[Touched]:
        return [_count_bits(read, start, stop) for start, stop in pairwise(self._bitmaps)]

    def _decode_visits(self, table: Array) -> VisitCounts:
        return visits.TABLE.decode(table.reshape(-1, visits.TABLE.block_words)[list(self._blocks)], list(self._blocks))

    def _news(self, ranks: Sequence[int], read: Read) -> Samples | None:
        kernel, known = self._kernel, self._known_ranks
        if all(ranks[kernel.counted_as[site]] <= known.get(site, 0) for site in self._sites):
            return None
        sampler = samples.decode(read(self._samples, self.size), self._sites, kernel.counted_as, kernel.distances)
        return sampler.news(known, self._sites, self._given.copy)


def _count_bits(read: Read, start: int, stop: int) -> Touched:
    sums = [0] * len(Touched._fields)
    for at in range(start, stop, _WORDS_AT_ONCE):
        was_read, written = read(at, min(at + _WORDS_AT_ONCE, stop)).view(np.uint32).reshape(-1, 2).T
        for field, bits in enumerate((was_read, written, was_read | written)):
            sums[field] += _ones(bits)
    return Touched(*sums)


def _ones(bits: Array) -> int:
    # The program's numpy may be older than `bitwise_count`.
    return int.from_bytes(bits.tobytes(), "little").bit_count()
