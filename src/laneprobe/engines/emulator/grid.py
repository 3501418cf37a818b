"""Runs a grid in batches of blocks, and stops a launch that can make no progress.

One batch runs after another. While a batch waits on memory, later blocks start beside it, as on the GPU. Time passes in
rounds, and between two rounds a batch is checked for a state that it has had before. Whenever no batch is running,
threads may take the next blocks.
"""

import math
import time
from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from laneprobe.arrays import Array
from laneprobe.engines.emulator.block_queue import BlockQueue, Spans
from laneprobe.engines.emulator.c_layout import C
from laneprobe.engines.emulator.launch import BlockBatch, GridLaunch, LaunchContext
from laneprobe.engines.emulator.memory import AddressSpace
from laneprobe.engines.emulator.threads.policy import KernelHistory, ThreadPolicy
from laneprobe.engines.emulator.threads.pool import ThreadModel
from laneprobe.engines.events import model_event
from laneprobe.engines.kernel_faults import KernelFault
from laneprobe.targets.model import Target

_BATCH_BYTES = 48 << 20
_RESIDENT_BYTES = 384 << 20
"""For all batches together, when blocks wait for one another. Checking them for progress may double it."""
_THREADS_PER_COMPUTE_UNIT = 2048
_HOST_SECONDS, _GLANCE_SECONDS = 5.0, 0.002
"""A native program's kernel that polls in vain may be waiting for the host. It is given so long, and looks so often."""


class RunningBatch(ABC):
    """The waves of a batch of blocks, and the order in which they run."""

    announces_blocks: ClassVar[bool] = False
    """It emits the start and the end of each block itself."""

    def __init__(self, memory: AddressSpace, blocks: BlockBatch) -> None:
        self.blocks = blocks
        self.waiting = False
        """In the last round, a wave polled memory in vain. Later blocks may then start."""
        self._memory, self._watch = memory, RepeatWatch()

    @property
    @abstractmethod
    def finished(self) -> bool: ...

    @abstractmethod
    def advance(self) -> None:
        """Runs a round, in which each wave gets a bounded turn. A write to global memory raises `memory.version`."""

    @abstractmethod
    def state(self) -> list[Array]:
        """All that decides what the waves do next, but for global memory. It must hold no count of steps."""

    @abstractmethod
    def no_progress(self, reason: str) -> KernelFault:
        """The fault for a batch that is stuck, placed at a wave that loops."""

    def give_back(self) -> int:
        """Drops the blocks that it could start only once others have ended, and says how many those are."""
        return 0

    @property
    def resident_blocks(self) -> int:
        """The most that it runs at a time."""
        return self.blocks.count

    @property
    def stuck(self) -> bool:
        """The batch has come back to an earlier state, and memory has not changed since."""
        return self._watch.stuck_at == self._memory.version

    def run_round(self) -> None:
        self.advance()
        if not self.finished:
            self._watch.look(self._memory, self.state())


class Runner(ABC):
    """Starts the batches of one launch."""

    batch_waves: ClassVar[int] = 512
    """About so many make a batch."""
    may_wait_for_host = False
    """The program runs on meanwhile, and can write the kernel's memory."""

    def __init__(self, target: Target, launch: GridLaunch, block_bytes: int, code_length: int) -> None:
        """`block_bytes` is the host memory that a running block takes, and `code_length` is in instructions."""
        self.code_length = code_length
        self.blocks = launch.sample.size if launch.sample else launch.blocks
        self.waves_per_block = waves = waves_of(target, launch)
        cluster = math.prod(launch.cluster)
        fitting = 1 if launch.is_replay else min(self.blocks, self.batch_waves // waves, _BATCH_BYTES // block_bytes)
        self.batch_blocks = max(1, fitting // cluster) * cluster
        on_gpu = target.compute_units * _THREADS_PER_COMPUTE_UNIT // (waves * target.wave_size)
        resident = min(self.blocks, _RESIDENT_BYTES // block_bytes, on_gpu)
        self.most_batches = max(1, -(-resident // self.batch_blocks))

    @abstractmethod
    def start(self, queue: BlockQueue, room: int, is_alone: bool) -> RunningBatch:
        """Takes the next blocks, of which `room` may be resident. Unless it `is_alone`, others may wait for them."""

    @abstractmethod
    def thread_model(self) -> ThreadModel | None:
        """What threads need to run the next blocks, if they can. No batch is running."""

    def retire(self, batch: RunningBatch) -> None:  # noqa: B027
        """Takes back a finished batch, whose memory may serve a later one."""

    def close(self) -> None:  # noqa: B027
        """Gives what it has measured to the launch context. It is called once, however the launch ended."""


def waves_of(target: Target, launch: GridLaunch) -> int:
    """The waves of each block."""
    return -(-launch.threads // target.wave_size)


class GridRun:
    """One launch. `spans` bound the blocks that are measured, along each axis."""

    def __init__(
        self, runner: Runner, launch: GridLaunch, context: LaunchContext, spans: Spans, history: KernelHistory
    ) -> None:
        self._runner, self._launch, self._context = runner, launch, context
        self._queue, self._host_wait = BlockQueue(launch, runner.waves_per_block, spans), (-1, 0.0)
        self._running: list[RunningBatch] = []
        self._policy = ThreadPolicy(history, self._queue, runner.waves_per_block, runner.code_length, context)

    def run(self) -> None:
        runner, running, queue = self._runner, self._running, self._queue
        while running or queue.left:
            if not running and self._threads_finish():
                break
            room = runner.most_batches * runner.batch_blocks - sum(batch.resident_blocks for batch in running)
            if queue.left and room > 0 and all(batch.waiting or batch.stuck for batch in running):
                running.append(runner.start(queue, room, is_alone=not running))
                self._announce(C.BLOCK_START_EVENT, running[-1])
            elif all(batch.stuck for batch in running) and not self._waits_for_host():
                raise running[0].no_progress(f"the kernel can make no progress: {self._why_stuck()}")
            for batch in running:
                if not batch.stuck:
                    batch.run_round()
                if batch.waiting or batch.stuck or batch.finished:
                    queue.started -= batch.give_back()
            for batch in [batch for batch in running if batch.finished]:
                self._announce(C.BLOCK_END_EVENT, batch)
                running.remove(batch)
                runner.retire(batch)
            if not running:
                self._context.memory.watching = False
            if self._context.progress:
                self._context.progress.finished_blocks = queue.started - sum(batch.blocks.count for batch in running)
        self._policy.finish()

    def _threads_finish(self) -> bool:
        """Lets threads run the next blocks, if that is worth trying. True if none are left."""
        threads = 1 if self._launch.cooperative or self._launch.is_replay else self._policy.threads()
        if threads > 1 and (model := self._runner.thread_model()):
            self._policy.run(model, threads)
        return not self._queue.left

    def _announce(self, kind: int, batch: RunningBatch) -> None:
        if (events := self._context.events) and kind in events.kinds and not batch.announces_blocks:
            blocks = batch.blocks
            origins = blocks.origins(np.arange(blocks.count) * blocks.waves_per_block)
            events.add(model_event(kind), origins, np.ones((blocks.count, 1), bool))

    def _waits_for_host(self) -> bool:
        memory, (version, deadline) = self._context.memory, self._host_wait
        may_wait = self._runner.may_wait_for_host and not self._launch.is_replay
        if not (may_wait and any(batch.waiting for batch in self._running)):
            return False
        deadline = deadline if version == memory.version else time.monotonic() + _HOST_SECONDS
        time.sleep(_GLANCE_SECONDS)
        memory.version += 1
        self._host_wait = memory.version, deadline
        return time.monotonic() < deadline

    def _why_stuck(self) -> str:
        if self._launch.is_replay:
            return "it waits for blocks outside the sample, or for something outside the launch"
        why = "its waves repeat a loop in which nothing changes"
        if unstarted := self._queue.left:
            why += f", and {unstarted:,} blocks cannot start until some of them end"
        if self._launch.sample:
            why += "; it may be waiting for blocks that --sample-blocks left out"
        return why


class RepeatWatch:
    """Finds a state that repeats, by Brent's method: keep one for ever longer, and compare each new one with it."""

    def __init__(self) -> None:
        self.stuck_at: int | None = None
        self._kept: list[Array] = []
        self._version = 0
        self._age, self._keep_at = 0, 2

    def look(self, memory: AddressSpace, state: list[Array]) -> None:
        self._age += 1
        if self._kept and all(map(np.array_equal, state, self._kept)):
            # Stores count as changes unless they are watched, so a loop that rewrites one value needs a second look.
            memory.watching = True
            self.stuck_at = memory.version if memory.version == self._version else None
            self._version = memory.version
        elif self._age == self._keep_at:
            self._kept, self._version = [part.copy() for part in state], memory.version
            self._age, self._keep_at = 0, 2 * self._keep_at
