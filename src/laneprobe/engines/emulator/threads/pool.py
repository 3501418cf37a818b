"""Runs blocks on threads, and keeps only what running them in order would have given.

The threads run a *window* of blocks at once, each into measurements of its own, and note the bytes that they write
and read. If no thread has touched a byte that another wrote, every block saw what it would have seen in order, and the
window is kept. Its events then reach their readers in the order of the blocks, while the next window runs. So do
atomics whose results nobody reads, which makes sums of floats exact too.

Otherwise the window is undone, as it is when a block faults, prints, waits or needs Python in any other way. Its blocks
then run in order, which alone raises faults. So timing decides which way a block takes, and never what it does.
"""

import ctypes
import mmap
import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from laneprobe.engines.emulator import c_layout
from laneprobe.engines.emulator.block_queue import BlockQueue
from laneprobe.engines.emulator.c_bridge import CObserver, RegionTable, c_blocks
from laneprobe.engines.emulator.launch import BlockBatch, LaunchContext
from laneprobe.toolchain.c_structs import Struct, read_header
from laneprobe.toolchain.compiler import BuildError, load_c

_SOURCES = Path(__file__).with_name("c")
C = read_header(_SOURCES / "layout.h", c_layout.C)
_TASK_INSTRUCTIONS = 1 << 13
"""A thread takes blocks for about so many at a time. The others may wait that long for it at a window's end."""
_FIRST_TASKS, _WINDOW_GROWTH, _MOST_WINDOW_BLOCKS = 4, 16, 1 << 16
"""Each thread has so many tasks in the first window, which is short because it is the likeliest to be undone."""
_INSTRUCTIONS_PER_PAGE = 16
"""Saving a page of memory takes about as long as so many instructions."""
_TABLE_BYTES = 2 << 20
"""The memory starts with a table that later pools use again. The system may take back the rest."""
_spare_memory: list[mmap.mmap] = []
"""That of the last pool. Fresh pages cost more than a short launch does."""
os.register_at_fork(after_in_child=_spare_memory.clear)


class ThreadModel(NamedTuple):
    """An instruction set's launch, of which each thread makes a copy."""

    library: ctypes.CDLL
    """It has the functions of `c/worker.h`."""
    folder: Path
    """The cache of compiled C."""
    struct: Struct
    regions: RegionTable
    observer: CObserver
    unit: int
    """The blocks that run together. The grid is divided by this whatever the number of threads."""


@cache
def pool_library(folder: Path) -> ctypes.CDLL | None:
    try:
        library = load_c(_SOURCES / "threads.c", folder, (*c_layout.C_OPTIONS, "-pthread"))
    except BuildError:
        return None
    library.open_pool.restype, library.memory_bytes.restype = ctypes.c_void_p, ctypes.c_uint64
    library.replay.restype = library.has_ended.restype = ctypes.c_bool
    return library


class Pool:
    """Some threads, for as long as the blocks of a launch suit them."""

    def __init__(self, library: ctypes.CDLL, model: ThreadModel, context: LaunchContext, threads: int) -> None:
        self._library, self._unit, self._context, self._threads = library, model.unit, context, threads
        names = "copy_for_thread", "run_on_thread", "hand_over"
        functions = {name: ctypes.cast(getattr(model.library, name), ctypes.c_void_p) for name in names}
        self._job = C.Job(ctypes.addressof(model.struct), threads=threads, **functions, **model.observer.sizes)
        self._job.regions, self._job.observer = model.regions.address, model.observer.address
        self._pool = ctypes.c_void_p()

    def run(self, queue: BlockQueue, block_instructions: float) -> int:
        """Runs the queue's blocks, each of about `block_instructions`. Gives how many it has left to run in order."""
        library, job = self._library, self._job
        if not (memory := _memory(library.memory_bytes(ctypes.byref(job)))):
            return queue.left
        job.memory = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        try:
            self._pool.value = library.open_pool(ctypes.byref(job))
            in_order = self._run_windows(queue, block_instructions) if self._pool else queue.left
        finally:
            # The threads use `memory` until they have ended.
            if self._pool:
                library.close_pool(self._pool)
            if job.has_swollen:
                with suppress(OSError):
                    memory.madvise(mmap.MADV_FREE, _TABLE_BYTES)
            _spare_memory[:] = [memory]
        return in_order

    def _run_windows(self, queue: BlockQueue, block_instructions: float) -> int:
        job, context, size, in_order = self._job, self._context, 0, 0
        while queue.left and not in_order:
            task_blocks = min(_TASK_INSTRUCTIONS / block_instructions, queue.left / (self._threads * _FIRST_TASKS))
            job.task_blocks = max(1, int(task_blocks / self._unit)) * self._unit
            if job.first == job.end:
                size = size * _WINDOW_GROWTH or job.task_blocks * self._threads * _FIRST_TASKS
                size = min(size, _MOST_WINDOW_BLOCKS // self._unit * self._unit)
                self._take(queue.peek(queue.left if queue.left < 2 * size else size))
            if self._run_window() == C.IN_ORDER:
                in_order = job.end - job.first
            elif job.blocks:
                queue.started, job.first = queue.started + job.blocks, job.first + job.blocks
                context.instructions += job.instructions
                if context.progress:
                    context.progress.finished_blocks = queue.started
                block_instructions = max(job.instructions, 1) / job.blocks
                if job.saved_pages * _INSTRUCTIONS_PER_PAGE > job.instructions * self._threads:
                    in_order = min(size, queue.left)
        self._replay()
        return in_order

    def _take(self, blocks: BlockBatch) -> None:
        self._blocks, self._source = blocks, c_blocks(blocks)
        self._job.source, self._job.first, self._job.end = ctypes.addressof(self._source), 0, blocks.count

    def _run_window(self) -> int:
        self._library.start_window(self._pool)
        self._replay()
        while not self._library.has_ended(self._pool):
            self._context.attend()
        return int(self._library.end_window(self._pool))

    def _replay(self) -> None:
        has_more = True
        while has_more:
            has_more = self._library.replay(self._pool)
            self._context.attend()


def _memory(size: int) -> mmap.mmap | None:
    with suppress(IndexError):
        if len(memory := _spare_memory.pop()) >= size:
            return memory
    try:
        memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    except OSError:
        return None
    with suppress(OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    return memory
