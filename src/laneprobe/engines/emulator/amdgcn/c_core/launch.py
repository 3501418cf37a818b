"""Runs the batches of one launch in C, and does for it what it declines."""

import ctypes

import numpy as np

from laneprobe.arrays import Array
from laneprobe.engines.emulator.amdgcn.c_core.code import CoreCode
from laneprobe.engines.emulator.amdgcn.c_core.library import C
from laneprobe.engines.emulator.amdgcn.scheduler import LOOPS_PER_ROUND, Scheduler
from laneprobe.engines.emulator.amdgcn.steps.control import END
from laneprobe.engines.emulator.amdgcn.steps.transfer import unmeasured_scratch
from laneprobe.engines.emulator.amdgcn.waves import Batch, Cohort
from laneprobe.engines.emulator.c_bridge import RegionTable, c_blocks, room_for
from laneprobe.engines.emulator.executable import Executable
from laneprobe.engines.emulator.launch import LaunchContext
from laneprobe.engines.kernel_faults import Suspicion, Trap
from laneprobe.toolchain.c_structs import Struct, address_of

_LONGEST_LIMIT = 1 << 62


class CoreLaunch:
    """The C state that the batches of a launch share. None of them is larger than `batch_waves`."""

    def __init__(
        self, kernel: Executable, code: CoreCode, context: LaunchContext, batch_waves: int, waves_per_block: int
    ) -> None:
        self.code, self._context = code, context
        self.regions, self.observer = RegionTable(context.memory), kernel.observer(context, waves_per_block)
        self._arrays = {
            "runs": code.table,
            "accesses": room_for(C.Access, 2 * batch_waves),
            "known_gaps": np.zeros(len(code.table), np.uint8),
        }
        self._template = C.Machine(**{name: address_of(array) for name, array in self._arrays.items()})
        self._template.regions, self._template.observer = self.regions.address, self.observer.address
        self._template.perturbs_inactive = bool(context.undefined.perturbs)
        self._template.watches_ranges = context.ranges is not None
        self._template.loops_per_round, self._template.end = LOOPS_PER_ROUND, END
        self._template.code_length = len(code.table)

    def scheduler(self, batch: Batch, waves: int, step_limit: int) -> Scheduler:
        machine = self.machine()
        scheduler = CoreScheduler(self, machine, batch, waves, step_limit)
        self.code.library.start(ctypes.byref(machine), ctypes.byref(c_blocks(batch.blocks)))
        return scheduler

    def machine(self) -> Struct:
        return C.Machine.from_buffer_copy(self._template)

    def hand_over_counts(self) -> None:
        """Gives C's counts to the measurements. Call it once, however the launch ended."""
        instructions = self.code.runs.program.instructions
        in_scratch = np.flatnonzero(self._arrays["known_gaps"] == C.SCRATCH_GAP).tolist()
        self._context.unmeasured.update(unmeasured_scratch(instructions[index]) for index in in_scratch)
        self.observer.hand_over()


class CoreScheduler(Scheduler):
    def __init__(self, launch: CoreLaunch, machine: Struct, batch: Batch, waves: int, step_limit: int) -> None:
        super().__init__(batch, launch.code.runs, waves, step_limit)
        self._launch, self._machine = launch, machine
        self._cohort, self._following = np.zeros((2, batch.size), np.int64)
        self._origins = room_for(C.Origin, batch.size)
        arrays: dict[str, Array | None] = {
            "vectors": batch.vectors,
            "scalars": batch.scalars,
            "lds": batch.lds,
            "scratch": batch.scratch,
            "origins": self._origins,
            "places": self._places,
            "steps": self._steps,
            "loops": self._loops,
            "polled_version": self._polled_version,
            "at_barrier": self._at_barrier,
            "cohort": self._cohort,
            "following": self._following,
        }
        for name, array in arrays.items():
            setattr(machine, name, address_of(array))
        machine.screen = batch.screen
        machine.waves, machine.waves_per_block = batch.size, batch.waves_per_block
        machine.register_words = batch.vectors.strides[0] // batch.vectors.itemsize
        machine.lds_size, machine.scratch_size = batch.lds_size, batch.scratch_size
        machine.step_limit, machine.last_loop = min(step_limit, _LONGEST_LIMIT), self._last_loop
        self._handed: tuple[tuple[int, int], Cohort] | None = None

    def _run_ready_waves(self) -> None:
        machine, context, launch = self._machine, self.batch.context, self._launch
        memory, advance, address = context.memory, launch.code.library.advance, ctypes.addressof(machine)
        machine.waiting, machine.watching, machine.instructions = False, memory.watching, context.instructions
        status = C.PAUSED
        while status != C.ROUND_OVER:
            launch.regions.refresh()
            machine.version = memory.version
            status = advance(address)
            memory.version, context.instructions = machine.version, machine.instructions
            context.attend()
            if status == C.UNTRANSLATED:
                launch.code.translate(machine.place)
            elif status == C.SUSPECT:
                raise Suspicion
            elif status in (C.DECLINED, C.ASKS_WAY, C.OVER_LIMIT):
                self._step_in(status)
        self.hand_over_flags()
        self._last_loop, self.waiting = machine.last_loop, bool(machine.waiting)

    def hand_over_flags(self) -> None:
        self.batch.context.undefined.is_suspect |= bool(self._machine.may_read_inactive)
        self.batch.context.has_overflowed |= bool(self._machine.has_overflowed)

    def _step_in(self, status: int) -> None:
        machine = self._machine
        run = self._runs[machine.place]
        index, waves = run.last, self._cohort_from(machine.done if status == C.DECLINED else 0)
        try:
            if status == C.DECLINED:
                index, step = run.steps[machine.next_op - 1]
                step(waves)
            elif status == C.ASKS_WAY:
                self._following[: waves.size] = run.exit(waves)
            else:
                raise self._over_limit(waves, index)
        except Trap as trap:
            raise self._trapped(waves, index, trap) from None

    def _cohort_from(self, position: int) -> Cohort:
        key = self._machine.number, position
        if self._handed is None or self._handed[0] != key:
            self._handed = key, Cohort(self.batch, self._cohort[position : self._machine.size])
        self._handed[1].exec_changed()
        return self._handed[1]
