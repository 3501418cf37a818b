"""Runs blocks in C in small groups, each to its end before the next starts.

One group's registers stay in the processor's cache, and C starts the next with no help from Python. Groups are also
what threads share out. Blocks that wait for others, and code that needs numpy, are better off in large batches.
"""

import ctypes
import threading
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from laneprobe.engines.emulator.amdgcn.c_core.code import CoreCode
from laneprobe.engines.emulator.amdgcn.c_core.launch import CoreLaunch, CoreScheduler
from laneprobe.engines.emulator.amdgcn.c_core.library import C
from laneprobe.engines.emulator.amdgcn.startup import Startup
from laneprobe.engines.emulator.amdgcn.waves import Batch
from laneprobe.engines.emulator.c_bridge import c_blocks
from laneprobe.engines.emulator.grid import RepeatWatch
from laneprobe.engines.emulator.launch import BlockBatch
from laneprobe.engines.emulator.threads.pool import ThreadModel
from laneprobe.toolchain.c_structs import address_of

GROUP_WAVES = 8
"""About so many make a group."""
_TRANSLATOR = ctypes.CFUNCTYPE(None, ctypes.c_int64)


class GroupScheduler(CoreScheduler):
    """One serves a whole launch. Its batch holds the running group."""

    announces_blocks = True

    def __init__(self, launch: CoreLaunch, batch: Batch, startup: Startup, step_limit: int) -> None:
        """The batch's registers must be ready, as every group starts with a copy of them."""
        super().__init__(launch, launch.machine(), batch, 0, step_limit)
        self.group_blocks, program = batch.size // batch.waves_per_block, self._runs.program
        scalars, cleared = batch.scalars.copy(), np.array(program.vector_registers[1:], np.int64)
        self._start_arrays = scalars, batch.vectors[0].copy(), cleared
        self._start = C.GroupStart(*map(address_of, self._start_arrays), len(scalars), len(cleared), program.entry)
        self._start.block_ids[:] = startup.block_id_registers
        self._machine.start = ctypes.addressof(self._start)

    @property
    def needs_numpy(self) -> bool:
        """Whether a wave has come to an instruction that C never runs."""
        return bool(self._machine.needs_numpy)

    def restart(self, blocks: BlockBatch) -> "GroupScheduler":
        """`blocks` must fill whole groups."""
        self.blocks, self._source = blocks, c_blocks(blocks)
        self._machine.source, self._machine.started = ctypes.addressof(self._source), 0
        self._assigned = self._watched = -1
        return self

    def thread_model(self) -> ThreadModel:
        launch, library = self._launch, self._launch.code.library
        self._translator = _TRANSLATOR(partial(_translate, launch.code, threading.Lock()))
        self._machine.translate = ctypes.cast(self._translator, ctypes.c_void_p)
        launch.regions.refresh()
        parts = self._machine, launch.regions, launch.observer, self.group_blocks
        return ThreadModel(library.functions, library.folder, *parts)

    def advance(self) -> None:
        super().advance()
        if self._watched != self._machine.group_first:
            self._watch, self._watched = RepeatWatch(), self._machine.group_first
        if not self.finished:
            self._assign_group()

    def give_back(self) -> int:
        unstarted, self._source.count = self._source.count - self._machine.started, self._machine.started
        self.blocks = replace(self.blocks, count=self._source.count)
        return int(unstarted)

    def _step_in(self, status: int) -> None:
        self._assign_group()
        super()._step_in(status)

    def _assign_group(self) -> None:
        """Tells numpy's steps and the faults which blocks are running."""
        if self._assigned != (first := self._machine.group_first):
            self._assigned = first
            self.batch.assign(self.blocks.part(first, self.group_blocks))


def _translate(code: CoreCode, lock: threading.Lock, start: int) -> None:
    """For a thread of C's. After an error its blocks run in order, and meet the error again."""
    with lock, suppress(Exception), np.errstate(all="ignore"):
        if not code.table[start]:
            code.translate(start)
