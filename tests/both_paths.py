"""Runs assembly on numpy and on the compiled path from one state, and compares everything that it can change."""

import copy
import functools
import os
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
from event_record import EventRecord

from laneprobe.asan import checks_own_c
from laneprobe.engines.emulator.amdgcn.c_core.launch import CoreLaunch
from laneprobe.engines.emulator.amdgcn.c_core.library import load
from laneprobe.engines.emulator.amdgcn.kernel import AmdgcnExecutable
from laneprobe.engines.emulator.amdgcn.scheduler import Scheduler
from laneprobe.engines.emulator.amdgcn.waves import Batch
from laneprobe.engines.emulator.c_layout import C
from laneprobe.engines.emulator.launch import BlockBatch, LaunchContext
from laneprobe.engines.emulator.memory import AddressSpace
from laneprobe.engines.events import ALL_KINDS
from laneprobe.engines.host_launch import Region
from laneprobe.engines.kernel_faults import KernelFault
from laneprobe.isa.amd.assembly import read_assembly
from laneprobe.isa.amd.instruction import EXEC, MODE
from laneprobe.measurements.counters import SiteCounters
from laneprobe.measurements.samples import Sampler
from laneprobe.measurements.visits import VisitCounters
from laneprobe.targets.names import find_target

START, SIZE, GAP = 0x7000_0000_0000, 8192, 4096
"""Two regions of SIZE bytes begin at START, with a gap between them."""
LDS_SIZE, SCRATCH_SIZE, REGISTERS = 4096, 64, 160
WAVES_PER_BLOCK = 2
_KINDS_IN_C = ALL_KINDS - {C.CROSS_LANE_EVENT}


@functools.cache
def library():
    folder = Path(os.environ["LANEPROBE_CACHE_DIR"], "emulator")
    folder.mkdir(parents=True, exist_ok=True)
    return load(folder)


class State:
    """Two-wave blocks. `memory` has a margin before, between and after the regions, which nothing may touch."""

    def __init__(self, blocks=2):
        waves = blocks * WAVES_PER_BLOCK
        self.v, self.s = np.zeros((REGISTERS, waves, 64), np.uint32), np.zeros((MODE + 1, waves), np.uint32)
        self.memory, self.lds = np.zeros(3 * GAP + 2 * SIZE, np.uint8), np.zeros(blocks * LDS_SIZE, np.uint8)
        self.scratch = np.zeros(waves * 64 * SCRATCH_SIZE, np.uint8)
        self.s[MODE], self.s[EXEC : EXEC + 2] = 0x3F0, 0xFFFFFFFF
        self.measured = None

    def copy(self):
        return copy.deepcopy(self)


class Comparison:
    def __init__(self, code, target="gfx950", step_limit=100_000, has_any_mode=True):
        """Statements are separated by `;`. Without `has_any_mode`, a state must have the usual MODE."""
        program = read_assembly("k:\n" + code.replace(";", "\n") + "\ns_endpgm\n.amdhsa_kernel k\n", "k")
        # As if the kernel could change its MODE, so that a state may have any.
        flags = {"float_denorm_mode_32": 0, "fp16_overflow": 1} if has_any_mode else {"float_denorm_mode_32": 3}
        program = replace(program, descriptor=flags)
        self.kernel, self.step_limit = (
            AmdgcnExecutable(program, find_target(target), lambda block: True, library(), _KINDS_IN_C),
            step_limit,
        )
        self.waves_by_numpy = Counter()
        """For each mnemonic, how many waves the compiled path handed to numpy in the latest comparison."""
        self._counted = set()

    def differences(self, state):
        """The names of what differs. The compiled path's results stay in `outcome`."""
        # A rerun under the sanitizers looks for C's own faults. The plain run has compared the build that users get.
        expected = {} if checks_own_c() else self._run(state, compiled=False)
        self._count_steps()
        self.outcome = self._run(state, compiled=True)
        return [name for name, value in expected.items() if not np.array_equal(value, self.outcome[name])]

    def _count_steps(self):
        def counted(name, step):
            return lambda waves: (self.waves_by_numpy.update({name: waves.size}), step(waves))

        runs, instructions = self.kernel.runs, self.kernel.program.instructions
        for start in runs.keys() - self._counted:
            self.kernel.code.translate(start)
            steps = tuple((at, counted(instructions[at].mnemonic, step)) for at, step in runs[start].steps)
            runs[start] = replace(runs[start], steps=steps)
            self._counted.add(start)
        self.waves_by_numpy.clear()

    def _run(self, state, compiled):
        kernel, memory, waves = self.kernel, state.memory.copy(), state.s.shape[1]
        regions = [Region("memory", START + at, memory[GAP + at :][:SIZE]) for at in (0, SIZE + GAP)]
        context = LaunchContext(AddressSpace(regions), frozenset(range(len(kernel.sites))))
        sampler = Sampler(len(kernel.sites), 64)
        context.counts, context.visits = SiteCounters(kernel.target, sampler), VisitCounters(kernel.blocks)
        events = EventRecord(64)
        context.events, context.executed = events.stream, np.zeros(len(kernel.instructions), np.int64)
        batch = Batch(context, waves // WAVES_PER_BLOCK, WAVES_PER_BLOCK, LDS_SIZE, SCRATCH_SIZE)
        batch.vectors[:REGISTERS], batch.scalars[: MODE + 1] = state.v, state.s
        batch.lds[:], batch.scratch[:] = state.lds, state.scratch
        ids, measured = batch.block_ids, None if state.measured is None else state.measured[::WAVES_PER_BLOCK].copy()
        ids[0] = range(ids.shape[1])
        followed = np.arange(waves)[slice(None) if state.measured is None else state.measured][:2]
        batch.assign(BlockBatch(ids, ids.shape[1], WAVES_PER_BLOCK, measured, dict(enumerate(followed))))
        if compiled:
            launch = CoreLaunch(kernel, kernel.code, context, waves, WAVES_PER_BLOCK)
            scheduler = launch.scheduler(batch, waves, self.step_limit)
        else:
            scheduler = Scheduler(batch, kernel.runs, waves, self.step_limit)
        rounds, fault = [], ""
        try:
            with np.errstate(all="ignore"):
                while not scheduler.finished:
                    scheduler.run_round()
                    rounds.append((context.instructions, context.memory.version > 0, scheduler.waiting))
                    if scheduler.stuck:
                        raise scheduler.no_progress("the kernel can make no progress: it is stuck")
        except KernelFault as error:
            fault = str(error)
        if compiled:
            launch.hand_over_counts()
        registers = {"vectors": batch.vectors[:REGISTERS], "scalars": batch.scalars}
        measurements = {
            "counts": context.counts.totals(),
            "visits": context.visits.totals().blocks,
            "gaps": context.unmeasured,
            "events": events.as_bytes(),
            "executed": context.executed,
        }
        measurements["samples"] = repr(sampler.news({}, kernel.sites, tuple))
        others = {"fault": fault, "rounds": rounds, "instructions": context.instructions, "observed": context.observed}
        return registers | {"memory": memory, "lds": batch.lds, "scratch": batch.scratch} | measurements | others
