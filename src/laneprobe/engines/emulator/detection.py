"""Attaches Sanitize's detectors to one run of a kernel."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from laneprobe.engines.detectors.base import WatchedLaunch
from laneprobe.engines.detectors.detection import Detection
from laneprobe.engines.emulator.block_queue import Spans
from laneprobe.engines.emulator.executable import Executable
from laneprobe.engines.emulator.launch import GridLaunch, LaunchContext
from laneprobe.engines.emulator.memory import AddressSpace
from laneprobe.measurements.faults import Argument


@contextmanager
def detecting(
    kernel: Executable,
    launch: GridLaunch,
    context: LaunchContext,
    arguments: Iterable[Argument | None],
    cache: Path,
    may_guess: bool = False,
    blocks: Spans = (None, None, None),
) -> Iterator[Detection]:
    """Watches what runs in `context` meanwhile. The kernel must have been loaded for `detected_kinds`."""
    placed = [_placed(argument, context.memory) for argument in arguments if argument]
    shape = launch.grid, launch.threads, kernel.cluster_of(launch), kernel.shared_addresses(launch)
    watched = WatchedLaunch(kernel.target, kernel.instructions, *shape, placed, cache, kernel.arrays, kernel.uses)
    detection = Detection(replace(watched, may_guess=may_guess, blocks=blocks))
    context.events = detection.events
    try:
        yield detection
    finally:
        detection.finish()
        context.events = detection.events = None


def _placed(argument: Argument, memory: AddressSpace) -> Argument:
    """Events have the device's addresses, and not the host's."""
    is_known = any(region.start <= argument.start < region.end for region in memory.regions)
    shift = memory.device_address(argument.start) - argument.start if is_known else 0
    return argument._replace(address=argument.address + shift, start=argument.start + shift, end=argument.end + shift)
