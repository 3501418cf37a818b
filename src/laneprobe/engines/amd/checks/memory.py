"""The memory of a checked launch, and the host's side of it.

Before a launch, clear `size` bytes, copy `opening` to their start and put their address into the header's `CHECKS`.
After it, `faults` takes the `rows_size` bytes at `ROWS`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from laneprobe.engines.gpu.sanitizer.fault_table import MOST_POINTERS, ROW_BYTES, ROW_WORDS, FaultTable, Launched, Stray
from laneprobe.engines.recipe import Value
from laneprobe.measurements.faults import Argument, Fault
from laneprobe.measurements.sites import Location, Unmeasured

GRID_X, GRID_Y, SHARED_BYTES, FINDS_POISON, ROW_COUNT, BOUNDS = range(0, 48, 8)
ZEROS = 4096
"""Suppressed loads read there, and suppressed stores go to `DUMP`."""
WIDEST = 1024
DUMP, CELLS = ZEROS + WIDEST, ZEROS + 2 * WIDEST
CELL_COUNT, CELL_BYTES = 4096, 32
ROWS = CELLS + CELL_COUNT * CELL_BYTES
assert BOUNDS + 16 * MOST_POINTERS <= ZEROS


class Parameter(NamedTuple):
    """A pointer among a kernel's arguments."""

    position: int
    offset: int
    """Its place within an argument that is a structure."""
    name: str
    dtype: str
    """Empty if it is not known."""
    element_size: int

    def within(self, address: int, start: int, end: int) -> Argument:
        """At a launch that passes `address`, which lies in the allocation from `start` to `end`."""
        shape = ((end - address) // self.element_size,)
        return Argument(self.name, self.dtype or "bytes", shape, self.element_size, address, start, end)


class KernelChecks(NamedTuple):
    """Its slots are the `parameters`, and then the `variables`."""

    fault_table: FaultTable
    parameters: Sequence[Parameter]
    variables: Sequence[Argument] = ()
    """Those of the module that it reaches. Their rows count bytes from their starts."""
    unmeasured: Sequence[Unmeasured] = ()

    @property
    def places(self) -> list[Location]:
        """Those that a scope may name."""
        rows = self.fault_table.rows
        return [row.site.location if isinstance(row, Stray) else row.origin.location for row in rows]

    @property
    def rows_size(self) -> int:
        return len(self.fault_table.rows) * ROW_BYTES

    @property
    def size(self) -> int:
        return ROWS + self.rows_size

    def opening(self, launched: Launched, finds_poison: bool) -> bytes:
        """`launched` has an argument for each parameter, or None where the bounds are not known, and all the LDS."""
        table = self.fault_table
        words = *launched.grid[:2], launched.shared_bytes, finds_poison, len(table.rows), *table.bounds(launched)
        return np.array(words, np.uint64).tobytes()

    def late_opening(self, launched: Launched, finds_poison: bool) -> list[Value]:
        """For a recipe, whose launches each bring their own bounds."""
        fields = memoryview(self.opening(launched._replace(arguments=[]), finds_poison)).cast("Q")
        return [*fields, *self.fault_table.late_bounds(len(self.parameters))]

    def faults(self, rows: bytes, launched: Launched) -> list[Fault]:
        words = np.frombuffer(rows, np.uint64).reshape(-1, ROW_WORDS)
        if not words[:, 0].any():
            return []
        whole = launched._replace(arguments=[*launched.arguments, *self.variables])
        return list(self.fault_table.faults(words.tolist(), whole))
