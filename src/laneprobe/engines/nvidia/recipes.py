"""The recipes by which a native program counts and checks its later launches on an NVIDIA GPU."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from laneprobe.drivers import cuda
from laneprobe.engines.base import OWN_TICKETS, FindArguments, Launch
from laneprobe.engines.gpu.sanitizer.fault_table import MOST_POINTERS, ROW_BYTES, Launched
from laneprobe.engines.nvidia.checked_launches import CheckedLaunches, Entry
from laneprobe.engines.nvidia.count_collector import ResultLayout, read_entry
from laneprobe.engines.nvidia.device import CudaDevice, DeviceCounters, planned_call
from laneprobe.engines.nvidia.fault_collector import Check
from laneprobe.engines.nvidia.header import PtxField
from laneprobe.engines.nvidia.screened_launches import Screen
from laneprobe.engines.ptx.checks.writer import BOUNDS, HEADER_END
from laneprobe.engines.recipe import Area, Call, EarlierResults, Late, Recipe, Value
from laneprobe.engines.sink import EngineSession
from laneprobe.measurements.faults import Argument
from laneprobe.measurements.results import Results

_WRITE_VALUE_64, _MOST_WRITES = 5, 16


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


def unprobed(session: EngineSession) -> Recipe:
    """For a kernel with nothing to measure."""
    earlier = EarlierResults()

    def read(dispatch: int, first: int, area: memoryview, describe: Callable[[], Launch]) -> int:
        if not (same := earlier.find(dispatch, b"")):
            session.recorder.results(dispatch, session.settings.analyzers, Results())
        return same

    return Recipe(area=Area((), 0, None, read))


def counted(
    session: EngineSession,
    device: CudaDevice,
    counters: DeviceCounters,
    stream: int,
    function: int,
    layout: ResultLayout,
) -> Recipe:
    """The kernel adds to its stream's rows, and a small one then posts their sums to the area, as to a mailbox."""
    rows, earlier = counters.rows(cuda.queue_of(stream, 0), layout.counters), EarlierResults()
    size = 8 * (layout.size - layout.sums)

    def read(dispatch: int, first: int, area: memoryview, describe: Callable[[], Launch]) -> int | None:
        if not all((sums := area[:size]).cast("Q")):
            return None
        if not (same := earlier.find(dispatch, posted := bytes(sums), first)):
            session.recorder.results(dispatch, session.settings.analyzers, read_entry(layout.entry(first, posted))[0])
        return same

    collecting = counters.collecting(stream, rows, layout.counters, Late("area"))
    return Recipe(function, [rows], after=[collecting], area=Area([0] * (size // 8), size, device.reach, read))


def checked(
    session: EngineSession,
    device: CudaDevice,
    launches: CheckedLaunches,
    stream: int,
    check: Check,
    others: Recipe,
    layout: ResultLayout | None,
) -> Recipe:
    """Adds the whole checks to a recipe, which is `counted` if there is a layout.

    A call before the launch writes the bounds, and a small kernel posts the rows to an `Entry` at the area's end.
    """
    table, settings, earlier = check.fault_table, session.settings, EarlierResults()
    memory = launches.memory(cuda.queue_of(stream, 0), len(table.rows))
    (counters,), start = others.argument or [memory + HEADER_END], others.area.size if others.area else 0
    assert isinstance(counters, int)
    opening = _opening(launches, stream, memory, counters, table.late_bounds(len(check.launched.arguments)))
    posting = planned_call(launches.poster, 1, stream, [memory], [len(table.rows)], [Late("area", addend=start)])
    size = start + ROW_BYTES * (len(table.rows) + 1)

    def read(dispatch: int, first: int, area: memoryview, describe: Callable[[], Launch]) -> int | None:
        if not area[start]:
            return None
        sums, has_faults = bytes(area[:start]), area[start + 8]
        if not has_faults and (same := earlier.find(dispatch, sums)):
            return same
        rows = Entry(np.frombuffer(area[start:size], np.uint64), 0).rows()
        results = _of_later(check, dispatch, describe()).results(rows, settings.selection, None)
        results.counts = read_entry(layout.entry(0, sums))[0].counts if layout else None
        session.recorder.results(dispatch, settings.analyzers, results)
        return 0

    area = Area([0] * (size // 8), size, device.reach, read)
    return others._replace(argument=[counters], before=[opening], after=[*others.after, posting], area=area)


def _opening(launches: CheckedLaunches, stream: int, memory: int, counters: int, bounds: Sequence[Late]) -> Call:
    """Does what the opener does. A few writes by the stream itself cost the host far less than that kernel's launch."""
    if len(bounds) > _MOST_WRITES:
        padded: list[Value] = [*bounds, *[0] * (2 * MOST_POINTERS - len(bounds))]
        return planned_call(launches.opener, 1, stream, [memory], [counters], [len(bounds) // 2], padded)
    writes: dict[int, Value] = {counters + 8 * PtxField.CHECKS: memory}
    writes |= {memory + BOUNDS + 8 * at: word for at, word in enumerate(bounds)}
    operations = [word for address, value in writes.items() for word in (_WRITE_VALUE_64, address, value, 0, 0, 0)]
    return Call("cuStreamBatchMemOp_v2", [stream, len(writes), operations, 0])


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
