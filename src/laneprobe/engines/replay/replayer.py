"""Runs a sample of one launch's blocks on the emulator, under the detectors, for a bounded amount of work."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from laneprobe.engines.detectors.detection import detected_kinds
from laneprobe.engines.emulator.detection import detecting
from laneprobe.engines.emulator.instruction_set import instruction_set
from laneprobe.engines.emulator.launch import GridLaunch, LaunchContext
from laneprobe.engines.emulator.measurer import Observations
from laneprobe.engines.gpu.device import Device
from laneprobe.engines.host_launch import HostLaunch
from laneprobe.engines.replay.blocks import MOST_BLOCKS, chosen_blocks
from laneprobe.engines.replay.snapshot import BudgetSpent, Snapshot
from laneprobe.engines.sink import EngineSettings
from laneprobe.errors import LaneprobeError
from laneprobe.measurements.checks import Check
from laneprobe.measurements.faults import Argument
from laneprobe.measurements.results import Results

SAMPLE = "in a sample of the blocks of each kernel's first launch"
FRAGMENT = "in the start of a first launch whose blocks were too long to emulate"
_INVALID_MAP, _UNSEEN_MAP = "tensor map that is not valid", "tensor map that laneprobe did not see being made"
"""The emulator takes the driver's own form of a tensor map for a damaged one."""
_EVENT_WORK = 16
"""Work is counted in wave-instructions, so that the same blocks run on every machine. An event counts as so many."""
_LEADING_BLOCKS, _LEADING_WORK, _FURTHER_WORK = 4, 8_000_000, 1_000_000
"""A replay may work long for its first few blocks. Once those have ended, it goes on only if they were short."""
_MOST_SECONDS = 5.0
"""Of this thread's time, for code whose instructions are far slower to emulate than most."""


@dataclass
class _Budgeted(LaunchContext):
    deadline: float = field(default_factory=lambda: time.thread_time() + _MOST_SECONDS)

    @property
    def finished_blocks(self) -> int:
        return self.progress.finished_blocks if self.progress else 0

    def attend(self) -> None:
        super().attend()
        work = self.instructions + _EVENT_WORK * (self.events.delivered if self.events else 0)
        most = _LEADING_WORK if self.finished_blocks < _LEADING_BLOCKS else _FURTHER_WORK
        if work > most or time.thread_time() > self.deadline:
            raise BudgetSpent


def usual_ptx_builds(cache: Path) -> list[Callable[[], object]]:
    """What compiles each library that most replays of PTX need."""
    from laneprobe.engines.emulator.usual_builds import usual_builds

    return usual_builds(cache)


def replay(
    launch: HostLaunch, device: Device, arguments: Sequence[Argument | None], settings: EngineSettings
) -> Results:
    """The faults, and the checks that were made. The launch's stream must be idle."""
    cache, selection = settings.cache_folder("emulator"), settings.selection
    code, target = launch.code(), launch.kernel.target
    kinds = detected_kinds(is_cuda=target.vendor == "nvidia" and not code.uses)
    kernel = instruction_set(code, target, cache).load(Observations(events=kinds))
    rest = launch.arguments, launch.shared_bytes, launch.is_cooperative, launch.stack
    shape = GridLaunch(launch.grid, launch.block, *rest, cluster=launch.cluster, is_replay=True)
    # No block passes a barrier of the whole grid unless all have started.
    most = shape.blocks if launch.is_cooperative else MOST_BLOCKS
    shape = replace(shape, sample=chosen_blocks(launch.grid, kernel.cluster_of(shape), selection.blocks, most))
    memory = Snapshot(device, launch.regions, (range(own.start, own.end) for own in arguments if own))
    context, stop = _Budgeted(memory, muted_messages=math.inf), None
    with detecting(kernel, shape, context, arguments, cache) as detection:
        try:
            kernel.run(shape, context, settings.step_limit)
        except BudgetSpent:
            pass
        except LaneprobeError as error:
            stop = str(error).replace(_INVALID_MAP, _UNSEEN_MAP)
    faults = [fault for fault in detection.faults if selection.covers_any(fault.locations)]
    return Results(
        faults=faults, checks=[_qualified(check, context.finished_blocks, stop) for check in detection.checks]
    )


def _qualified(check: Check, finished_blocks: int, stop: str | None) -> Check:
    """A block may wait for one outside the sample, so a replay that was stopped counts if any block has ended."""
    if check.obstacle:
        return check
    if finished_blocks:
        return Check(check.name, only=SAMPLE)
    return (
        Check(check.name, obstacle=f"the emulator stopped a sample: {stop}")
        if stop
        else Check(check.name, only=FRAGMENT)
    )
