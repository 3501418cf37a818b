"""The detector of accesses that come before the wait for an asynchronous operation. `c/waits.c` does the work."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import get_args

from laneprobe.engines.detectors.base import SOURCES, WatchedLaunch
from laneprobe.engines.detectors.c_detector import CDetector
from laneprobe.engines.events import MEMORY_KINDS, C
from laneprobe.measurements.faults import Lane
from laneprobe.measurements.sites import Location
from laneprobe.measurements.synchronization import Lack, Mechanism, MissingWait
from laneprobe.toolchain.c_structs import read_header

_LAYOUT = read_header(SOURCES / "waits_layout.h")
_MECHANISMS = dict(enumerate(get_args(Mechanism), C.BY_MBARRIER))
_READS_BY_PROXY = re.compile(r"wgmma\.mma_async|cp\.(reduce\.)?async\.bulk.*\.shared::cta")


class MissingWaits(CDetector):
    kinds = MEMORY_KINDS | {
        *(C.FENCE_EVENT, C.COMMIT_EVENT, C.WAIT_EVENT),
        *(C.BARRIER_EVENT, C.EXIT_EVENT, C.BLOCK_END_EVENT),
    }
    checks = ("async-waits",)

    def __init__(self, launch: WatchedLaunch) -> None:
        shape = tuple(launch.grid), tuple(launch.cluster), launch.spans, launch.threads, launch.shared.stop
        search = _LAYOUT.WaitSearch(*shape, any(map(_READS_BY_PROXY.match, launch.opcodes)))
        super().__init__(launch, "waits.c", search)

    @classmethod
    def can_fire(cls, launch: WatchedLaunch) -> bool:
        return bool(launch.shared)

    def faults(self) -> Iterator[MissingWait]:
        """One for each operation, as one wait mends all its accesses. A read may have the later line of its use."""
        by_operation: dict[Location, list[MissingWait]] = {}
        for fault in self._by_instruction():
            by_operation.setdefault(fault.operation.location, []).append(fault)
        for faults in by_operation.values():
            yield replace(
                min(
                    faults,
                    key=lambda fault: (fault.site.location.stack[::-1], fault.first.block[::-1], fault.first.thread),
                ),
                count=sum(fault.count for fault in faults),
                lowest=min(fault.lowest for fault in faults),
                highest=max(fault.highest for fault in faults),
            )

    def _by_instruction(self) -> Iterator[MissingWait]:
        launch, start = self.launch, self.launch.shared.start
        for found in self.search.found[: self.search.count]:
            site = launch.site(found.instruction, C.SHARED_SPACE, found.direction, found.width)
            operation = launch.site(found.operation, C.SHARED_SPACE, found.operation_direction, found.width)
            names_wait = found.lack in (_LAYOUT.NO_BARRIER_AFTER_WAIT, _LAYOUT.WAIT_LEFT_IT)
            yield MissingWait(
                site,
                operation,
                _MECHANISMS[found.mechanism],
                get_args(Lack)[found.lack],
                launch.instructions[found.wait].location if names_wait else None,
                found.count,
                Lane(tuple(found.block), found.first_thread),
                found.lowest - start,
                found.highest - start,
            )
