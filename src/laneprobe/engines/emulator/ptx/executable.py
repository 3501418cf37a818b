"""A PTX kernel that the machine can launch."""

import gc
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from laneprobe.engines.emulator.block_queue import Spans
from laneprobe.engines.emulator.executable import Executable
from laneprobe.engines.emulator.grid import Runner
from laneprobe.engines.emulator.launch import GridLaunch, LaunchContext
from laneprobe.engines.emulator.ptx.module import SHARED_START, Module
from laneprobe.engines.emulator.ptx.program import Program
from laneprobe.engines.emulator.ptx.runner import PtxRunner
from laneprobe.engines.kernel_faults import KernelFault
from laneprobe.engines.sink import Grid
from laneprobe.isa.nvidia.ptx import PtxFunction
from laneprobe.targets.model import Target

_CLUSTER_SHAPE = re.compile(r"\.reqnctapercluster\s+([\d\s,]+)")


@contextmanager
def without_collection() -> Iterator[None]:
    """Pauses Python's garbage collector, which would take a third of the time in which a large kernel is decoded."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class PtxExecutable(Executable):
    def __init__(
        self,
        text: str,
        functions: Sequence[PtxFunction],
        name: str,
        target: Target,
        cache: Path,
        variables: Mapping[str, int] | None = None,
    ) -> None:
        """`functions` are those of the text, to which statements may have been added."""
        super().__init__(name, target)
        self.program = Program(Module(text, functions, target, variables or {}), name, cache)

    def shared_addresses(self, launch: GridLaunch) -> range:
        return range(SHARED_START, self.program.module.shared_memory.end + launch.dynamic_shared)

    def cluster_of(self, launch: GridLaunch) -> Grid:
        if required := _CLUSTER_SHAPE.search(self.program.kernel.source.directives):
            x, y, z, *_ = *map(int, required[1].split(",")), 1, 1
            return x, y, z
        return launch.cluster

    def run(self, launch: GridLaunch, context: LaunchContext, step_limit: int, measured_blocks: Spans = ()) -> None:
        launch = replace(launch, cluster=self.cluster_of(launch))
        if any(blocks % size for blocks, size in zip(launch.grid, launch.cluster, strict=True)):
            raise KernelFault(f"kernel {self.name} has clusters of {launch.cluster}, which do not fill {launch.grid}")
        super().run(launch, context, step_limit, measured_blocks)

    def prepare(self, launch: GridLaunch, context: LaunchContext, step_limit: int) -> Runner:
        return PtxRunner(self, self.program, launch, context, step_limit)
