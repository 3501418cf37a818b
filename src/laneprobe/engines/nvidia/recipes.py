"""The recipes by which a native program measures its later launches on an NVIDIA GPU."""

from collections.abc import Callable, Sequence

from laneprobe.drivers import cuda
from laneprobe.engines.base import Launch
from laneprobe.engines.nvidia.count_collector import ResultLayout, read_entry
from laneprobe.engines.nvidia.device import CudaDevice, DeviceCounters
from laneprobe.engines.recipe import Area, EarlierResults, Late, Recipe
from laneprobe.engines.sink import EngineSession


def counting(
    session: EngineSession,
    device: CudaDevice,
    counters: DeviceCounters,
    launch: Launch,
    function: int,
    layout: ResultLayout,
) -> Recipe:
    """The kernel adds to its stream's rows, and a small one then posts their sums to the area, as to a mailbox."""
    rows, earlier = counters.rows(cuda.queue_of(launch.stream, 0), layout.counters), EarlierResults()
    blank: Sequence[int] = [0] * (layout.size - layout.sums)

    def read(dispatch: int, first: int, area: memoryview, describe: Callable[[], Launch]) -> int | None:
        if not all((sums := area[: 8 * len(blank)]).cast("Q")):
            return None
        if not (same := earlier.find(dispatch, posted := bytes(sums), first)):
            results, _ = read_entry(layout.entry(first, posted))
            session.recorder.results(dispatch, session.settings.analyzers, results)
        return same

    collecting = counters.collecting(launch.stream, rows, layout.counters, Late("area"))
    return Recipe(function, [rows], after=[collecting], area=Area(blank, 8 * len(blank), device.reach, read))
