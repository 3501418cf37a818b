"""The detector of divergent barriers. `c/barriers.c` follows the threads, and the source says if one may have returned.

A thread that has returned holds up no barrier, and machine code does not tell it from one that left a loop early.
"""

from collections.abc import Iterator

import numpy as np

from laneprobe.engines.detectors.base import SOURCES, WatchedLaunch
from laneprobe.engines.detectors.c_detector import CDetector
from laneprobe.engines.events import C, EventBatch
from laneprobe.isa.attribution.cpp_returns import Returns, returns_around
from laneprobe.measurements.faults import Lane
from laneprobe.measurements.sites import Location, is_library
from laneprobe.measurements.synchronization import DivergentBarrier
from laneprobe.toolchain.c_structs import Struct, address_of, read_header

_LAYOUT = read_header(SOURCES / "barriers_layout.h")


class DivergentBarriers(CDetector):
    kinds = frozenset(
        {C.ACCESS_EVENT, C.ATOMIC_EVENT, C.BARRIER_EVENT, C.CALL_EVENT, C.RETURN_EVENT, C.BLOCK_END_EVENT}
    )
    checks = ("barriers",)

    def __init__(self, launch: WatchedLaunch) -> None:
        self._places = np.zeros(len(launch.instructions), np.uint32)
        self._numbers: dict[object, int] = {}
        shape = tuple(launch.grid), launch.spans, launch.threads
        search = _LAYOUT.BarrierSearch(address_of(self._places), *shape, len(self._places))
        super().__init__(launch, "barriers.c", search)

    @classmethod
    def can_fire(cls, launch: WatchedLaunch) -> bool:
        """In Triton and Gluon, the compiler places the barriers and no branch depends on the thread."""
        stack = next((listed.location.stack for listed in launch.instructions if listed.location.stack), ())
        return launch.threads > 1 and not (stack and stack[-1].file.endswith(".py"))

    def read(self, batch: EventBatch) -> None:
        """The copies that a compiler makes of a barrier have its location, and so count as one place."""
        indices = batch.rows["instruction"]
        for index in np.unique(indices[self._places[indices] == 0]).tolist():
            stack = self.launch.instructions[index].location.stack
            place = stack if stack and stack[0].line else index
            self._places[index] = self._numbers.setdefault(place, len(self._numbers) + 1)
        super().read(batch)

    def faults(self) -> Iterator[DivergentBarrier]:
        for found in self.search.found[: self.search.count]:
            missed, instead = self._location(found.missed), self._location(found.instead)
            tally = found.count, Lane(tuple(found.block), found.first_thread)
            if found.has_ended:
                returns = [returns_around(frame) for frame in missed.stack if not is_library(frame.file)]
                if _has_left_loop(found, returns):
                    yield DivergentBarrier("trip count", missed, None, *tally)
                elif _has_branched_around(found, returns):
                    yield DivergentBarrier("branch", missed, None, *tally)
            elif missed.is_users and missed.stack == instead.stack:
                yield DivergentBarrier("branch", missed, None, *tally)
            else:
                first, second = sorted((missed, instead), key=lambda location: location.stack[::-1])
                yield DivergentBarrier("other barrier", first, second, *tally)

    def _location(self, stop: Struct) -> Location:
        """The calls that were not inlined continue its stack."""
        location: Location = self.launch.instructions[stop.instruction].location
        at = stop.calls
        while at:
            call = self.search.calls[at]
            stack = self.launch.instructions[call.instruction].location.stack
            # A function that the loader copied for one call has that call in its stack already.
            if location.stack[-len(stack) :] != stack:
                location = Location(location.stack + stack, location.approximate)
            at = call.parent
        return location


def _has_left_loop(found: Struct, returns: list[Returns | None]) -> bool:
    return bool(found.had_passed and returns and all(own and not own.is_in_block for own in returns))


def _has_branched_around(found: Struct, returns: list[Returns | None]) -> bool:
    """The compiler may merge a store before a `return` with the kernel's last, so that threads seem to rejoin."""
    return bool(found.rejoined and returns and all(own and not own.follows_work for own in returns))
