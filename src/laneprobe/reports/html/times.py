"""Where the time went: basic blocks, SMs and dispatches."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from laneprobe.profiles.records import BlockUse, Dispatch, Kernel, UnitLoad
from laneprobe.reports.blocks import source_lines
from laneprobe.reports.section import Fields

_MOST_BARS = 200
_FIGURES = ("visits", "duration", "share", "branchiness", "min", "median", "p90", "p99", "max")


def block(use: BlockUse) -> Fields:
    figures = {name: getattr(use, name) for name in _FIGURES}
    frames = tuple(frame._replace(source_file=frame.source_file.rpartition("/")[2]) for frame in use.block.lines)
    return {"number": use.block.number, "lines": source_lines(replace(use.block, lines=frames)), **figures}


def units(loads: Iterable[UnitLoad]) -> list[Fields]:
    in_order = sorted(loads, key=lambda load: load.unit)
    return [{"unit": load.unit, "visits": load.visits, "duration": load.duration} for load in in_order]


@dataclass
class Times:
    """A kernel's dispatches, in nanoseconds."""

    shortest: int
    longest: int = 0
    count: int = 0
    total: int = 0
    first: list[tuple[int, int]] = field(default_factory=list)
    """The ids and times of those that get a bar."""


def dispatch_times(dispatches: Iterable[Dispatch]) -> dict[Kernel, Times]:
    found: dict[Kernel, Times] = {}
    for dispatch in dispatches:
        if dispatch.start_ns is None or dispatch.end_ns is None:
            continue
        took = dispatch.end_ns - dispatch.start_ns
        times = found.get(dispatch.kernel) or found.setdefault(dispatch.kernel, Times(took))
        times.shortest, times.longest = min(times.shortest, took), max(times.longest, took)
        times.count += dispatch.count
        times.total += took
        if len(times.first) < _MOST_BARS:
            times.first.append((dispatch.id, took))
    return found
