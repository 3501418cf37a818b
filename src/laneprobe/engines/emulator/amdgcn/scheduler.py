"""Decides which waves of a batch run next.

Waves at the lowest instruction go first, so those that branched ahead wait for the others and they run together again.
Time passes in rounds: a wave that has looped for long, or polls memory that has not changed, sits out the rest of the
round. That lets the holder of a lock move on, and gives the points at which a batch is checked for progress.
"""

import numpy as np

from laneprobe.arrays import Array
from laneprobe.engines.emulator.amdgcn.runs import Runs
from laneprobe.engines.emulator.amdgcn.steps.control import END
from laneprobe.engines.emulator.amdgcn.waves import Batch, Cohort
from laneprobe.engines.emulator.executable import fault_at, over_step_limit
from laneprobe.engines.emulator.grid import RunningBatch
from laneprobe.engines.kernel_faults import KernelFault, Trap

LOOPS_PER_ROUND = 256
_NOT_POLLING = -1


class Scheduler(RunningBatch):
    def __init__(self, batch: Batch, runs: Runs, waves: int, step_limit: int) -> None:
        """Runs the first `waves` waves of the batch, whose registers are ready, from the program's entry."""
        super().__init__(batch.context.memory, batch.blocks)
        self.batch = batch
        self._runs = runs
        self._step_limit = step_limit
        self._places = np.where(np.arange(batch.size) < waves, runs.program.entry, END).astype(np.int64)
        self._at_barrier = np.zeros(batch.size, bool)
        self._steps = np.zeros(batch.size, np.int64)
        self._loops = np.zeros(batch.size, np.int64)
        self._polled_version = np.full(batch.size, _NOT_POLLING, np.int64)
        """The version of memory just before each wave's latest poll in this pass of its loop."""
        self._last_loop = runs.program.entry

    @property
    def finished(self) -> bool:
        return bool(self._places.min() == END)

    def advance(self) -> None:
        self._loops[:] = 0
        self.waiting = False
        self._run_ready_waves()

    def state(self) -> list[Array]:
        batch = self.batch
        vectors = [batch.vectors[register] for register in self._runs.program.vector_registers]
        return [self._places, self._at_barrier, batch.scalars, *vectors, batch.lds, batch.scratch]

    def no_progress(self, reason: str) -> KernelFault:
        return self._fault(self._last_loop, int(np.where(self._at_barrier, END, self._places).argmin()), None, reason)

    def _run_ready_waves(self) -> None:
        """Runs the waves that can run. c_core/c/scheduler.h does the same, and must keep to the same order."""
        while True:
            places = np.where(self._at_barrier | (self._loops >= LOOPS_PER_ROUND), END, self._places)
            place = int(places.min())
            if place == END:
                break
            waves = np.flatnonzero(places == place)
            self._run(Cohort(self.batch, waves), place, alone=len(waves) == np.count_nonzero(self._places != END))

    def _run(self, waves: Cohort, place: int, alone: bool) -> None:
        """Run one run of code. A cohort that is `alone`, holding every live wave, goes on until it splits or rests."""
        context = self.batch.context
        rows, memory, runs = waves.rows, context.memory, self._runs
        steps, loops, index = 0, 0, place
        allowed = self._step_limit - int(self._steps[rows].max())
        try:
            while True:
                run = runs[place]
                if run.polls:
                    self._polled_version[rows] = memory.version
                for index, step in run.steps:  # noqa: B007 - the handler below reads it
                    step(waves)
                index = run.last
                steps += index + 1 - place
                context.instructions += (index + 1 - place) * waves.size
                if context.executed is not None:
                    context.executed[place : index + 1] += waves.size
                context.attend()
                following = run.exit(waves)
                if steps > allowed:
                    raise self._over_limit(waves, index)
                if not alone or not isinstance(following, int) or following == END:
                    break
                if following <= index:
                    if loops == LOOPS_PER_ROUND - 1 or self._polled_version[rows].max() == memory.version:
                        break
                    loops += 1
                place = following
        except Trap as trap:
            raise self._trapped(waves, index, trap) from None
        self._places[rows] = following
        self._steps[rows] += steps
        if np.min(following) <= index:
            self._count_loops(waves, index, following, loops + 1)
        if run.ends_at_barrier:
            self._at_barrier[rows] = True
        if run.ends_at_barrier or np.max(following) == END:
            self._open_barriers()

    def _count_loops(self, waves: Cohort, index: int, following: "int | Array", loops: int) -> None:
        self._last_loop = index
        looping = waves.wave_numbers[np.broadcast_to(following <= index, waves.size)]
        in_vain = self._polled_version[looping] == self.batch.context.memory.version
        self._loops[looping] += np.where(in_vain, LOOPS_PER_ROUND, loops)
        self._polled_version[looping] = _NOT_POLLING
        self.waiting |= bool(in_vain.any())

    def _trapped(self, waves: Cohort, index: int, trap: Trap) -> KernelFault:
        wave = int(waves.wave_numbers[trap.wave])
        fault = self._fault(index, wave, trap.lane, f"{self._runs.program.instructions[index].mnemonic} {trap}")
        fault.trap = type(trap)
        return fault

    def _over_limit(self, waves: Cohort, index: int) -> KernelFault:
        wave = int(waves.wave_numbers[self._steps[waves.rows].argmax()])
        return self._fault(index, wave, None, over_step_limit(self._runs.context.target, self._step_limit))

    def _open_barriers(self) -> None:
        """A barrier opens when every wave of its block has arrived or ended."""
        arrived = (self._at_barrier | (self._places == END)).reshape(-1, self.batch.waves_per_block)
        self._at_barrier.reshape(arrived.shape)[arrived.all(axis=1)] = False

    def _fault(self, index: int, wave: int, lane: int | None, reason: str) -> KernelFault:
        program, (*block, within) = self._runs.program, self.batch.blocks.origins(np.array([wave]))[:, 0].tolist()
        location = program.instructions[index].location
        return fault_at(location, reason, program.name, self._runs.context.target, block, within, lane)
