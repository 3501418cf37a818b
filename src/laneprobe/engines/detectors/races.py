"""The race detector's Python side. `c/races/races.c` says how it works."""

import ctypes
import math
import re
from collections.abc import Sequence
from functools import cached_property
from typing import get_args

from laneprobe.engines.detectors.base import SOURCES, Detector, WatchedLaunch, load_library
from laneprobe.engines.detectors.updates import adds_to_loaded
from laneprobe.engines.events import MEMORY_KINDS, EventBatch
from laneprobe.engines.events import C as EVENTS
from laneprobe.measurements.races import Need, Party, Race
from laneprobe.measurements.sites import Location
from laneprobe.toolchain.c_structs import Struct, read_header

C = read_header(SOURCES / "races" / "layout.h", EVENTS)
_NEEDS: Sequence[Need] = get_args(Need)


class RaceDetector(Detector):
    kinds = MEMORY_KINDS | {
        *(C.FENCE_EVENT, C.BARRIER_EVENT, C.COMMIT_EVENT, C.WAIT_EVENT),
        *(C.CROSS_LANE_EVENT, C.EXIT_EVENT, C.FREE_EVENT, C.BLOCK_END_EVENT),
    }
    wants_values = True
    checks = "shared-races", "global-races"

    def __init__(self, launch: WatchedLaunch) -> None:
        super().__init__(launch)
        self._library = load_library("races/races.c", launch.target.wave_size, launch.cache)
        self._library.start_races.restype = ctypes.POINTER(C.RaceResults)
        is_amd = launch.target.vendor == "amd"
        self._storages = (C.Storage * len(spans := _storages(launch)))(*spans)
        shape = math.prod(launch.grid), launch.cluster, launch.threads, launch.spans
        settings = C.RaceSettings(ctypes.addressof(self._storages), len(spans), *shape, may_guess=launch.may_guess)
        settings.has_independent_lanes, settings.has_implicit_fences = not (is_amd or launch.uses), is_amd
        settings.replicates_tiles = bool(launch.uses)
        self._state = self._library.start_races(ctypes.byref(settings))
        if not self._state:
            raise MemoryError
        self.shadow_bytes = self.touched_bytes = self.known_accesses = 0
        """Once it has finished: the most memory that it held, the global memory that had histories, and the accesses
        to shared memory that repeated a pattern."""

    def read(self, batch: EventBatch) -> None:
        self._library.read_races(self._state, ctypes.c_void_p(batch.pointer))

    def finish(self) -> list[Race]:
        results = self._state.contents
        try:
            self.shadow_bytes, self.touched_bytes = results.most_bytes, results.touched_bytes
            self.has_guessed_wrong, self.known_accesses = bool(results.has_guessed_wrong), results.known_accesses
            if results.has_given_up:
                self.obstacle = "there was no memory left for the history of its accesses"
            return _Verdicts(self.launch, results).races() if results.race_count else []
        finally:
            self._library.end_races(self._state)


def _storages(launch: WatchedLaunch) -> list[tuple[int, int]]:
    """The start and end of each stretch of memory that arguments lie in."""
    spans: list[tuple[int, int]] = []
    for start, end in sorted((argument.start, argument.end) for argument in launch.arguments):
        if spans and start < spans[-1][1]:
            start, earlier_end = spans.pop()
            end = max(end, earlier_end)
        spans.append((start, end))
    return spans


class _Verdicts:
    """Leaves out the races that cannot change a result, and describes the others."""

    def __init__(self, launch: WatchedLaunch, results: Struct) -> None:
        self._launch = launch
        self._rows = (C.RaceRow * results.race_count).from_address(results.races)
        self._operations = (C.RaceOperation * results.operation_count).from_address(results.operations)

    def races(self) -> list[Race]:
        """Where two places race between blocks, a barrier is no cure, so their races within a block are left out.

        So is a lost update within a wave, if its store has any other race.
        """
        found = [self._race(row) for row in self._rows if not self._is_harmless(row)]
        far = {race.locations for race in found if race.need == "block order"}
        found = [race for race in found if race.need != "barrier" or race.locations not in far]
        raced = {location for race in found if race.need != "atomic" for location in race.locations}
        return [race for race in found if race.need != "atomic" or race.own.site.location not in raced]

    def _is_harmless(self, row: Struct) -> bool:
        pair = (self._operations[party.operation] for party in (row.later, row.earlier))
        first, second = sorted(pair, key=lambda operation: operation.direction)
        if first.direction != C.READS:
            return False
        if row.need == C.NEEDS_ATOMIC:
            return not adds_to_loaded(self._launch.instructions, first.instruction, second.instruction)
        if row.need == C.NEEDS_WAVE_BARRIER:
            # These instructions wait for the whole warp themselves.
            return any("matrix" in self._launch.instructions[own.instruction].opcode for own in (first, second))
        if second.direction == C.READS_AND_WRITES and (first.starts_swap_loop or self._sets_flag(row, first, second)):
            return True
        return (
            row.need == C.NEEDS_BARRIER
            and first.space == C.GLOBAL_SPACE
            and self._is_unused_copy(row, self._location(first))
        )

    def _sets_flag(self, row: Struct, load: Struct, atomic: Struct) -> bool:
        """Whether a Triton program tests a flag and then sets it, as the lock of Triton's layer norm tutorial does.

        Triton 3.9 puts a barrier before that exchange. 3.6 does not, and there the tutorial's result is the same.
        """
        is_exchange = re.search("exch|swap", self._launch.instructions[atomic.instruction].opcode)
        in_program = self._launch.uses and row.need == C.NEEDS_BARRIER
        return bool(in_program and is_exchange and load.instruction < atomic.instruction)

    def _is_unused_copy(self, row: Struct, load: Location) -> bool:
        """Whether the reading waves only hold spare copies of a small tile, which Triton loads in all of them."""
        uses, places = self._launch.uses, (place for place, waves in self._writers if waves & row.reading_waves)
        return uses is not None and not any(uses(load, place) for place in places)

    @cached_property
    def _writers(self) -> list[tuple[Location, int]]:
        """The places that wrote to any memory, each with a bit for the waves that did."""
        return [(self._location(own), own.waves) for own in self._operations if own.direction & C.WRITES]

    def _location(self, operation: Struct) -> Location:
        return self._launch.instructions[int(operation.instruction)].location

    def _race(self, row: Struct) -> Race:
        launch = self._launch
        rival, own = map(self._party, sorted((row.earlier, row.later), key=self._source_order))
        is_shared = own.site.operation.space == "lds"
        argument = None if is_shared else launch.argument_at(row.address)
        lowest, highest = row.lowest, row.highest
        if argument and not argument.start <= lowest <= highest < argument.end:
            lowest = highest = row.address
        origin = launch.shared.start if is_shared else argument.address if argument else 0
        extent = lowest - origin, highest - origin
        return Race(
            own, rival, _NEEDS[row.need], row.count, *extent, argument, launch.target.wave_size, bool(launch.uses)
        )

    def _source_order(self, party: Struct) -> tuple[object, ...]:
        """By the lines from the kernel inwards. On one line, a write comes after the reads."""
        operation = self._operations[party.operation]
        lines = [frame.line for frame in reversed(self._location(operation).stack)]
        return lines, operation.direction, operation.instruction

    def _party(self, party: Struct) -> Party:
        operation = self._operations[party.operation]
        site = self._launch.site(operation.instruction, operation.space, operation.direction, operation.width)
        has_one_lane = not operation.is_scattered and operation.lane < self._launch.target.wave_size
        lane = party.lane if party.lane >= 0 else operation.lane if has_one_lane else None
        return Party(site, tuple(party.block), party.wave, lane)
