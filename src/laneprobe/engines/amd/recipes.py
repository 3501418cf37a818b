"""The recipe by which a HIP program measures its later launches: their counts, their checks, or both.

The launches of one stream share their device memory. Calls before a launch clear it and copy the openings from the
launch's area. Calls after it copy the results to that area, and last set the area's first word.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from laneprobe.engines.amd.checks.memory import ROWS, KernelChecks
from laneprobe.engines.amd.device import HipDevice
from laneprobe.engines.amd.workspace import AmdWorkspace
from laneprobe.engines.base import Launch
from laneprobe.engines.gpu.workspace import Read
from laneprobe.engines.recipe import Area, Call, EarlierResults, Late, Recipe, Value

_BY_ADDRESS = 4
"""`hipMemcpyDefault`."""

Record = Callable[[int, int, Launch, Read, bytes], None]
"""Records a dispatch, given the first with its known key or 0, its launch, its workspace and its fault table."""


class CheckedPart(NamedTuple):
    checks: KernelChecks
    opening: list[Value]


def recipe_for(
    function: int, device: HipDevice, stream: int, workspace: AmdWorkspace, checked: CheckedPart | None, record: Record
) -> Recipe:
    checks_start = 8 * workspace.size + -8 * workspace.size % 256
    size = checks_start + (checked.checks.size if checked else 0)
    memory = device.memory_of(stream, size)
    header = workspace.opening(memory, {"CHECKS": (memory + checks_start) * bool(checked)})
    opening: list[Value] = [0]
    before, after = [Call("hipMemsetAsync", [memory, 0, size, stream])], []

    def copy(to: Value, source: Value, size: int) -> list[Call]:
        return [Call("hipMemcpyAsync", [to, source, size, _BY_ADDRESS, stream])] * bool(size)

    parts: list[tuple[int, list[Value]]] = [(memory, [*memoryview(header).cast("Q")])]
    for address, words in parts + ([(memory + checks_start, checked.opening)] if checked else []):
        before += copy(address, Late("area", addend=8 * len(opening)), 8 * len(words))
        opening += words
    words_start = 8 * len(opening)
    rows_start = words_start + 8 * workspace.size
    rows_size = checked.checks.rows_size if checked else 0
    after += copy(Late("area", addend=words_start), memory, 8 * workspace.size)
    after += copy(Late("area", addend=rows_start), memory + checks_start + ROWS, rows_size)
    after.append(Call("hipMemsetD32Async", [Late("area"), 1, 1, stream]))
    earlier, no_faults, counted = EarlierResults(), bytes(rows_size), workspace.counter_span

    def read(dispatch: int, first: int, area: memoryview, describe: Callable[[], Launch]) -> int | None:
        if not area[0]:
            return None
        words, rows = np.frombuffer(area[words_start:rows_start], np.uint64), bytes(area[rows_start:][:rows_size])
        if not (same := rows == no_faults and earlier.find(dispatch, words[counted].tobytes(), first)):
            record(dispatch, first, describe(), lambda start, stop: words[start:stop].copy(), rows)
        return int(same)

    area = Area(opening, rows_start + rows_size, device.reach, read)
    argument = memory + 8 * workspace.header
    return Recipe(function, [argument], before, after, area, is_for_any_grid=False, needs_pointers=True)
