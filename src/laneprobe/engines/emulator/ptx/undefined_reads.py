"""Passes a launch's `UndefinedReads` to the C of `c/undefined.h`, and back."""

from functools import lru_cache

import numpy as np

from laneprobe.arrays import Array
from laneprobe.engines.emulator.ptx.layout import C
from laneprobe.engines.emulator.ptx.module import SHARED_START
from laneprobe.engines.emulator.ptx.program import Program
from laneprobe.engines.emulator.undefined_reads import UndefinedReads
from laneprobe.measurements.sites import Location
from laneprobe.measurements.undefined import UndefinedSource
from laneprobe.toolchain.c_structs import Struct, address_of


class UndefinedTable:
    def __init__(self, reads: UndefinedReads, program: Program, launch: Struct) -> None:
        self._reads, self._steps, self._launch = reads, program.steps, launch
        self._rows = np.zeros(len(program.steps) if reads.perturbs else 0, C.UndefinedRead)
        if reads.perturbs:
            locations, numbers = _locations(program)
            self._rows["is_perturbed"] = np.array([*map(reads.perturbs, locations)])[numbers]
            self._rows["is_users"] = np.array([location.is_users for location in locations])[numbers]
            launch.undefined = address_of(self._rows)

    def hand_over(self) -> None:
        self._reads.is_suspect = bool(self._launch.has_undefined)
        for at in np.flatnonzero(self._rows["has_happened"]).tolist():
            statement, (first, last, *_) = self._steps[at].statement, self._rows[at].tolist()
            if self._rows["is_shuffle"][at]:
                self._reads.note(UndefinedSource("shuffle", statement.location, lanes=(first, last)))
            else:
                span = first - SHARED_START, last - SHARED_START
                self._reads.note(UndefinedSource("shared-memory", statement.location, byte_range=span))


@lru_cache(8)
def _locations(program: Program) -> tuple[list[Location], Array]:
    """The distinct ones, and which of them each op has."""
    known: dict[Location, int] = {}
    numbers = [known.setdefault(step.statement.location, len(known)) for step in program.steps]
    return list(known), np.array(numbers)
