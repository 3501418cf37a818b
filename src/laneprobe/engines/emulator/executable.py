"""A loaded kernel of any instruction set, which the machine can launch."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np

from laneprobe.engines.emulator.block_queue import Spans
from laneprobe.engines.emulator.c_bridge import CObserver
from laneprobe.engines.emulator.grid import GridRun, Runner
from laneprobe.engines.emulator.launch import GridLaunch, LaunchContext
from laneprobe.engines.emulator.progress import Progress
from laneprobe.engines.emulator.threads.policy import KernelHistory
from laneprobe.engines.events import ListedInstruction
from laneprobe.engines.kernel_faults import KernelFault
from laneprobe.engines.sink import Grid
from laneprobe.measurements.arrays import NO_ARRAYS, KernelArrays
from laneprobe.measurements.faults import Lane
from laneprobe.measurements.sites import Block, Location, Site, Unmeasured, Uses
from laneprobe.measurements.work import CodeSummary
from laneprobe.targets.model import Target


class Executable(ABC):
    def __init__(self, name: str, target: Target) -> None:
        self.name, self.target = name, target
        self.sites: Sequence[Site] = ()
        """All of them, whatever the scope."""
        self.blocks: Mapping[int, Block] = {}
        """The basic blocks whose visits are observed."""
        self.unmeasured: Sequence[Unmeasured] = ()
        """Those that are known before it runs."""
        self.instructions: Sequence[ListedInstruction] = ()
        """Events and `LaunchContext.executed` index these. They may be missing if it was loaded for neither."""
        self.summary: CodeSummary | None = None
        """It has one if it was loaded to count its instructions."""
        self.uses: Uses | None = None
        self._history = KernelHistory()

    @abstractmethod
    def prepare(self, launch: GridLaunch, context: LaunchContext, step_limit: int) -> Runner:
        """Checks a launch against the kernel, and adds the kernel's own regions to its memory."""

    @abstractmethod
    def shared_addresses(self, launch: GridLaunch) -> range:
        """Those of a block's shared memory."""

    @property
    def arrays(self) -> KernelArrays:
        return NO_ARRAYS

    def cluster_of(self, launch: GridLaunch) -> Grid:
        """The launch's, unless the code requires its own."""
        return launch.cluster

    def observer(self, context: LaunchContext, waves_per_block: int) -> CObserver:
        return CObserver(self.target, len(self.sites), self.blocks, context, waves_per_block)

    def run(self, launch: GridLaunch, context: LaunchContext, step_limit: int, measured_blocks: Spans = ()) -> None:
        """Runs the grid or its sample, or raises `KernelFault`. `step_limit` bounds the instructions of any wave."""
        if not launch.blocks:
            return
        _raise_heap_thresholds()
        with np.errstate(all="ignore"):
            runner = self.prepare(launch, context, step_limit)
            context.progress = progress = Progress(self.name, runner.blocks)
            try:
                GridRun(runner, launch, context, measured_blocks, self._history).run()
            finally:
                runner.close()
                progress.clear()
                if context.events:
                    context.events.deliver()


def _raise_heap_thresholds() -> None:
    """glibc maps and unmaps each large temporary array afresh, until it has once freed a larger block."""
    np.empty(16 << 20, np.uint8)


def fault_at(
    location: Location, reason: str, kernel: str, target: Target, block: Sequence[int], wave: int, lane: int | None
) -> KernelFault:
    """The fault of one lane, or with None of a whole wave. `wave` counts within the block."""
    who = f"{_wave_noun(target)} {wave}" if lane is None else f"thread {wave * target.wave_size + lane}"
    fault = KernelFault(f"{location}: {reason} (kernel {kernel}, block {tuple(block)}, {who})")
    fault.location, fault.lane = location, Lane((block[0], block[1], block[2]), wave * target.wave_size + (lane or 0))
    return fault


def over_step_limit(target: Target, limit: int) -> str:
    """The reason for a fault."""
    return f"a {_wave_noun(target)} passed the limit of {limit:,} instructions; if it is meant to, raise --step-limit"


def _wave_noun(target: Target) -> str:
    return "warp" if target.vendor == "nvidia" else "wave"
