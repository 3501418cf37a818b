"""Heatmap's counters and the trace's sample of lines, in C. With no compiler, numpy gives the same results."""

import ctypes
import os
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

from laneprobe.arrays import Array
from laneprobe.engines.emulator.c_layout import COMPILED_SWITCH
from laneprobe.engines.events import DIRECTION_NAMES, HEADERS, EventBatch, untouched
from laneprobe.measurements import trace
from laneprobe.measurements.pages import PageCounters, Tensor, Touched
from laneprobe.toolchain.c_structs import address_of, read_header
from laneprobe.toolchain.compiler import BuildError, load_c

_SOURCES = Path(__file__).with_name("c")
_C = read_header(_SOURCES / "readers_layout.h")


def readers_library(folder: Path, lanes: int) -> ctypes.CDLL | None:
    """The library for waves of so many lanes, if this process can have it. The instruction set says so if not."""
    return None if os.environ.get(COMPILED_SWITCH) == "0" else _library(folder, lanes)


@cache
def _library(folder: Path, lanes: int) -> ctypes.CDLL | None:
    with suppress(BuildError):
        library = load_c(_SOURCES / "readers.c", folder, (f"-DLANES={lanes}", f"-I{HEADERS}"))
        library.count_pages.argtypes = library.sample_lines.argtypes = [ctypes.c_void_p] * 3
        return library
    return None


class CompiledPages(PageCounters):
    def __init__(self, library: ctypes.CDLL, lanes: int, tensors: Iterable[Tensor], page_size: int) -> None:
        super().__init__(tensors, page_size)
        self._library, self._new_cells = library, untouched(np.dtype(_C.PageCell), lanes).ravel()
        # Two bits for each byte fit in the marks that numpy would have used.
        self._marked = (_C.MarkedTensor * len(self._marks))(*((address_of(marks),) for marks in self._marks))
        shape = len(self._marks), page_size.bit_length() - 1
        self._struct = _C.Pages(address_of(self._bounds), ctypes.addressof(self._marked), *shape)

    def read(self, batch: EventBatch) -> None:
        count = self._library.count_pages(batch.pointer, ctypes.byref(self._struct), address_of(self._new_cells))
        for page, tensor, direction, lanes, size in self._new_cells[:count].tolist():
            self._count(page, tensor, DIRECTION_NAMES[direction], lanes, size)

    def _touched(self, tensor: int) -> Touched:
        marked = self._marked[tensor]
        return Touched(marked.read, marked.written, marked.either)


class LineSampler:
    """`edges` and `moves` give each line its fixed place, as in tracer.py."""

    def __init__(self, library: ctypes.CDLL, lanes: int, edges: Array, moves: Array) -> None:
        self._library, self._kept = library, (edges, moves)
        # No access is wider than a line, so a lane touches at most two.
        self._records = untouched(np.dtype(_C.TouchedLine), 2 * lanes).ravel()
        self._struct = _C.LineSample(edges=address_of(edges), moves=address_of(moves), edge_count=len(edges))
        self._struct.line_mask, self._struct.line_factor = (1 << trace.SITE_SHIFT) - 1, trace.LINE_FACTOR

    def sample(self, batch: EventBatch, rows: Array, units: Array, level: int) -> tuple[Array, Array, Array, Array]:
        """For each sampled line that these events touch: the event's index, the line, its words and its hash."""
        struct, terms = self._struct, trace.unit_hash(np.zeros_like(units), units)
        struct.rows, struct.unit_terms = address_of(rows), address_of(terms)
        struct.count, struct.limit = len(rows), trace.limit(level)
        found = self._records[
            : self._library.sample_lines(batch.pointer, ctypes.byref(struct), address_of(self._records))
        ]
        return found["event"], found["line"], found["words"], found["hash"]
