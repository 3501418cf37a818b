"""Runs blocks in C in small groups, each to its end before the next starts.

One group's registers stay in the processor's cache, and C starts the next with no help from Python. Groups are also
what threads share out. Blocks that wait for others, and code that needs numpy, are better off in large batches.
"""

import ctypes
import threading
from contextlib import suppress
from dataclasses import replace

import numpy as np

from laneprobe.arrays import Array, Flags
from laneprobe.engines.emulator.amdgcn.c_core.code import CoreCode
from laneprobe.engines.emulator.amdgcn.c_core.launch import CoreLaunch, CoreScheduler
from laneprobe.engines.emulator.amdgcn.c_core.library import C
from laneprobe.engines.emulator.amdgcn.opcodes import formats
from laneprobe.engines.emulator.amdgcn.startup import Startup
from laneprobe.engines.emulator.amdgcn.waves import Batch, Cohort
from laneprobe.engines.emulator.c_bridge import c_blocks
from laneprobe.engines.emulator.grid import RepeatWatch
from laneprobe.engines.emulator.launch import BlockBatch
from laneprobe.engines.emulator.threads.pool import ThreadModel
from laneprobe.toolchain.c_structs import Struct, address_of

GROUP_WAVES = 8
"""About so many make a group."""
_ASSIST = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_void_p, ctypes.c_int)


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

    @property
    def resident_blocks(self) -> int:
        return min(self.group_blocks, self.blocks.count)

    def restart(self, blocks: BlockBatch) -> "GroupScheduler":
        """`blocks` must fill whole groups."""
        self.blocks, self._source = blocks, c_blocks(blocks)
        self._machine.source, self._machine.started = ctypes.addressof(self._source), 0
        self._assigned = self._watched = -1
        return self

    def thread_model(self) -> ThreadModel:
        launch, library = self._launch, self._launch.code.library
        self._assist = _ASSIST(_Assistant(launch.code, self.batch))
        self._machine.assist = ctypes.cast(self._assist, ctypes.c_void_p)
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


class _Assistant(formats.RangeObserver):
    """Does for threads what C cannot, one at a time: it translates runs, and does the arithmetic that C declines."""

    def __init__(self, code: CoreCode, batch: Batch) -> None:
        """`batch` is idle while threads run, and has the shape of theirs."""
        self._code, self._batch, self._lock = code, batch, threading.Lock()

    def __call__(self, address: int, status: int) -> bool:
        """After an error the thread's blocks run in order, and meet the error again."""
        with self._lock, suppress(Exception), np.errstate(all="ignore"), formats.observed(self):
            self._machine = machine = C.Machine.from_address(address)
            if status == C.DECLINED:
                self._step(machine)
            elif not self._code.table[machine.place]:
                self._code.translate(machine.place)
            return True
        return False

    def replacement(self, name: str, values: Array, beyond: Flags) -> None:
        self._machine.has_overflowed = True

    def _step(self, machine: Struct) -> None:
        batch, runs = self._batch, self._code.runs
        vectors = batch.vectors[: runs.program.vector_registers[-1] + 1]
        parts = [(vectors.ctypes.data, machine.vectors, len(vectors) * vectors.strides[0])]
        parts += [(batch.scalars.ctypes.data, machine.scalars, batch.scalars.nbytes)]
        for own, threads, size in parts:
            ctypes.memmove(own, threads, size)
        rows = np.array((ctypes.c_int64 * batch.size).from_address(machine.cohort)[machine.done : machine.size])
        runs[machine.place].steps[machine.next_op - 1][1](Cohort(batch, rows))
        for own, threads, size in parts:
            ctypes.memmove(threads, own, size)
