"""Passes a launch's `UndefinedReads` to the C of `c/undefined.h`, and back."""

import numpy as np

from laneprobe.engines.emulator.ptx.layout import C
from laneprobe.engines.emulator.ptx.module import SHARED_START
from laneprobe.engines.emulator.ptx.program import Program
from laneprobe.engines.emulator.undefined_reads import UndefinedReads
from laneprobe.measurements.undefined import UndefinedSource
from laneprobe.toolchain.c_structs import Struct, address_of


class UndefinedTable:
    def __init__(self, reads: UndefinedReads, program: Program, launch: Struct) -> None:
        self._reads, self._steps, self._launch = reads, program.steps, launch
        self._rows = np.zeros(len(program.steps) if reads.perturbs else 0, C.UndefinedRead)
        if reads.perturbs:
            self._rows["is_perturbed"] = [reads.perturbs(step.statement.location) for step in program.steps]
            launch.undefined = address_of(self._rows)

    def hand_over(self) -> None:
        self._reads.is_suspect = bool(self._launch.has_undefined)
        for at in np.flatnonzero(self._rows["has_happened"]).tolist():
            statement, (first, last, *_) = self._steps[at].statement, self._rows[at].tolist()
            if statement.verb == "shfl":
                self._reads.note(UndefinedSource("shuffle", statement.location, lanes=(first, last)))
            else:
                span = first - SHARED_START, last - SHARED_START
                self._reads.note(UndefinedSource("shared-memory", statement.location, byte_range=span))
