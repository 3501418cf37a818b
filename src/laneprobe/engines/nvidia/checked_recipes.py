"""The recipes by which a native program checks its later launches on an NVIDIA GPU."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from laneprobe.drivers import cuda
from laneprobe.engines.base import OWN_TICKETS, FindArguments, Launch
from laneprobe.engines.gpu.sanitizer.fault_table import MOST_POINTERS, ROW_BYTES, ROW_WORDS, Launched
from laneprobe.engines.nvidia.checked_launches import CheckedLaunches, Entry
from laneprobe.engines.nvidia.device import CudaDevice, planned_call
from laneprobe.engines.nvidia.fault_collector import Check
from laneprobe.engines.nvidia.screened_launches import Screen
from laneprobe.engines.ptx.checks.writer import HEADER_END
from laneprobe.engines.recipe import Area, Late, Recipe, Value
from laneprobe.engines.sink import EngineSession
from laneprobe.measurements.faults import Argument
from laneprobe.measurements.metrics import Metrics


class CheckedLaunch(NamedTuple):
    """How the engine ran a launch."""

    check: Check
    screen: Screen | None = None
    word: int = 0
    like: int = 0
    """The last two are as in `ScreenedLaunch`."""


def _of_later(check: Check, dispatch: int, later: Launch) -> Check:
    """The check of a later launch of the same kernel."""
    table, (_, _, shared_bytes, dynamic_bytes) = check.fault_table, check.launched
    shared = shared_bytes - dynamic_bytes + later.shared_bytes, later.shared_bytes
    return Check(table, Launched(later.bounds(dispatch, table.written), later.grid, *shared))


def with_whole_checks(
    session: EngineSession, device: CudaDevice, launches: CheckedLaunches, stream: int, function: int, check: Check
) -> Recipe:
    """One small kernel writes the bounds, and one posts the rows to the area, which is an `Entry`."""
    table, settings, first_clean = check.fault_table, session.settings, list[int]()
    memory, slots = launches.memory(cuda.queue_of(stream, 0), len(table.rows)), len(check.launched.arguments)
    bounds: list[Value] = [*table.late_bounds(slots), *[0] * 2 * (MOST_POINTERS - slots)]
    opening = planned_call(launches.opener, 1, stream, [memory], [memory + HEADER_END], [slots], bounds)
    posting = planned_call(launches.poster, 1, stream, [memory], [len(table.rows)], [Late("area")])

    def read(dispatch: int, first: int, area: memoryview, describe: Callable[[], Launch]) -> int | None:
        if not area[0]:
            return None
        if not area[8] and first_clean:
            return first_clean[0]
        rows = Entry(np.frombuffer(area, np.uint64), 0).rows()
        results = _of_later(check, dispatch, describe()).results(rows, settings.selection, None)
        session.recorder.results(dispatch, settings.analyzers, results, only=Metrics.FAULTS)
        first_clean.extend([] if rows else [dispatch])
        return 0

    blank = [0] * ROW_WORDS * (len(table.rows) + 1)
    area = Area(blank, ROW_BYTES * (len(table.rows) + 1), device.reach, read)
    return Recipe(function, [memory + HEADER_END], [opening], [posting], area)


def screened(expect: Callable[[int, int, FindArguments], None], whole: Recipe, launch: CheckedLaunch) -> Recipe | None:
    """For the key of a launch, if that was screened. `whole` has the kernel's whole checks."""
    _, screen, word, like = launch
    if not screen:
        return None
    if screen.is_alone:
        return whole._replace(function=screen.function, argument=[word, *whole.argument], follower=whole.function)

    def read(dispatch: int, first: int, area: memoryview, describe: Callable[[], Launch]) -> int:
        expect(area.cast("Q")[0], dispatch, partial(_bounds_of, dispatch, describe))
        return 0

    area = Area([Late("ticket", addend=OWN_TICKETS)], 8, None, read)
    return Recipe(screen.function, [Late("ticket", addend=word + OWN_TICKETS)], area=area, like=like)


def _bounds_of(dispatch: int, describe: Callable[[], Launch]) -> Sequence[Argument | None]:
    return describe().bounds(dispatch, ())
