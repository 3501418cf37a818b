"""The workspace on an NVIDIA GPU. The list of tensors comes first, and the header lies just before the counters."""

from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar

from laneprobe.arrays import Array
from laneprobe.drivers.cuda import SmallKernel
from laneprobe.engines.gpu.analysed import TraceReader
from laneprobe.engines.gpu.workspace import Read, Workspace, bitmap_words
from laneprobe.engines.nvidia import counters, pages, trace, visits
from laneprobe.engines.nvidia.header import PtxField
from laneprobe.errors import DriverError
from laneprobe.measurements.metrics import Metrics
from laneprobe.measurements.pages import Tensor, Touched
from laneprobe.measurements.results import Results
from laneprobe.measurements.visits import VisitCounts
from laneprobe.notes import SPLIT_WARP

_TOUCHED_WORDS = len(Touched._fields)
_BITMAP_BLOCKS = 512


class NvidiaWorkspace(Workspace):
    """An NVIDIA launch's workspace. The sites' counters come first, then the blocks', then the sums of each bitmap."""

    FIELDS = PtxField
    WARNINGS: ClassVar[Mapping[str, str]] = {**Workspace.WARNINGS, "MAY_HAVE_SPLIT": SPLIT_WARP}

    def __init__(
        self,
        metrics: Metrics,
        layout: counters.CounterLayout,
        blocks: Sequence[int],
        tensors: Iterable[Tensor],
        page_size: int,
        count_bits: SmallKernel,
        analysed: TraceReader | None = None,
    ) -> None:
        """`count_bits` is `pages.bitmap_counter`."""
        super().__init__(metrics, tensors, page_size, analysed)
        self._layout, self._blocks, self._count_bits = layout, blocks, count_bits
        rows = counters.ROWS * layout.words
        self.header = self._tensor_words + trace.HINT_WORDS * bool(analysed) + len(PtxField)
        self._block_rows = self.header + rows
        self._sums = self._block_rows + counters.ROWS * len(analysed.blocks if analysed else ())
        counted = self._sums - self.header + _TOUCHED_WORDS * len(self._tensors)
        self._lay_out(self.header, counted, visits.TABLE.block_words * len(blocks))

    def reduce(self, address: int, stream: int) -> None:
        for index, (tensor, bitmap) in enumerate(zip(self._tensors, self._bitmaps, strict=False)):
            words, sums = bitmap_words(tensor), self._sums + _TOUCHED_WORDS * index
            blocks = min(words // pages.BITMAP_THREADS + 1, _BITMAP_BLOCKS)
            if not self._count_bits(blocks, stream, address + 8 * bitmap, address + 8 * sums, words):
                raise DriverError("the touched bytes could not be counted")

    def _add_counts(self, results: Results, counted: Array, read: Read) -> None:
        rows = counted[: self._block_rows - self.header].reshape(counters.ROWS, self._layout.words)
        results.counts = self._layout.decode(rows.sum(axis=0).tolist())

    def _block_counts(self, words: Array) -> Array:
        sums: Array = words[self._block_rows : self._sums].reshape(counters.ROWS, -1).sum(axis=0)
        return sums

    def _touched(self, words: Array, read: Read) -> list[Touched]:
        return [Touched(*row) for row in words[self._sums : self._cells].reshape(-1, _TOUCHED_WORDS).tolist()]

    def _decode_visits(self, table: Array) -> VisitCounts:
        return visits.TABLE.decode(table, self._blocks)
