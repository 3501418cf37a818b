"""Decides when threads are worth trying. Results do not depend on anything here."""

from dataclasses import dataclass

from laneprobe.cores import emulator_threads
from laneprobe.engines.emulator.block_queue import BlockQueue
from laneprobe.engines.emulator.launch import LaunchContext
from laneprobe.engines.emulator.threads.pool import Pool, ThreadModel, pool_library

INSTRUCTIONS_PER_THREAD = 1 << 15
"""A thread is started for no fewer, which take about a millisecond."""
_MOST_WITH_EVENTS = 5
"""The readers of events run on one thread, and cannot keep up with more."""
_GUESSED_TRIPS = 8
"""Before a kernel's first launch, each instruction is taken to run so often."""
_PAUSE_GROWTH, _MOST_SKIPPED_LAUNCHES = 8, 64


@dataclass
class KernelHistory:
    """What a kernel's earlier launches suggest of its next."""

    wave_instructions: float = 0
    """Those that a wave ran in the last."""
    skipped_launches: int = 0
    launches_to_skip: int = 0
    """After a launch in which threads achieved little, ever more run without."""


class ThreadPolicy:
    """For one launch."""

    def __init__(
        self, history: KernelHistory, queue: BlockQueue, waves_per_block: int, code_length: int, context: LaunchContext
    ) -> None:
        history.wave_instructions = history.wave_instructions or code_length * _GUESSED_TRIPS
        self._history, self._queue, self._waves, self._context = history, queue, waves_per_block, context
        self._instructions_before, self._by_threads, self._failures = context.instructions, 0, 0
        self._resume_at = queue.size if history.launches_to_skip else 0

    def threads(self) -> int:
        """How many to try on the blocks that are left, if more than one."""
        worthwhile = int(self._queue.left * self._block_instructions() / INSTRUCTIONS_PER_THREAD)
        if worthwhile < 2 or self._queue.started < self._resume_at:
            return 1
        return min(worthwhile, emulator_threads(), _MOST_WITH_EVENTS if self._context.events else worthwhile)

    def run(self, model: ThreadModel, threads: int) -> None:
        """Takes blocks from the queue for as long as they suit threads."""
        queue, before = self._queue, self._queue.started
        threads = min(threads, -(-queue.left // model.unit))
        if threads < 2 or not (library := pool_library(model.folder)):
            self._resume_at = queue.size
            return
        in_order = Pool(library, model, self._context, threads).run(queue, self._block_instructions())
        self._by_threads += queue.started - before
        if queue.started - before > in_order:
            self._resume_at = queue.started + 1
        else:
            self._resume_at = queue.started + in_order * _PAUSE_GROWTH**self._failures
            self._failures += 1

    def finish(self) -> None:
        history = self._history
        history.wave_instructions = self._block_instructions() / self._waves
        if self._failures and 2 * self._by_threads < self._queue.size:
            history.launches_to_skip = history.skipped_launches
            history.skipped_launches = min(2 * history.skipped_launches + 1, _MOST_SKIPPED_LAUNCHES)
        elif self._by_threads:
            history.skipped_launches = 0
        elif history.launches_to_skip:
            history.launches_to_skip -= 1

    def _block_instructions(self) -> float:
        if not self._queue.started:
            return self._history.wave_instructions * self._waves
        return max(self._context.instructions - self._instructions_before, 1) / self._queue.started
