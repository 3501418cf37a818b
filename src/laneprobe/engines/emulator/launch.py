"""A launch as every instruction set sees it: its shape, what its waves share, and a batch of its blocks."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from laneprobe.arrays import Array, Flags
from laneprobe.engines.emulator.memory import AddressSpace
from laneprobe.engines.emulator.number_range import RangeWatch
from laneprobe.engines.emulator.progress import Progress
from laneprobe.engines.emulator.sampling import BlockSample
from laneprobe.engines.emulator.undefined_reads import UndefinedReads
from laneprobe.engines.events import EventStream
from laneprobe.engines.sink import Grid
from laneprobe.measurements.counters import SiteCounters
from laneprobe.measurements.sites import Unmeasured
from laneprobe.measurements.visits import VisitCounters


@dataclass(frozen=True)
class GridLaunch:
    grid: Grid
    """In blocks."""
    block: Grid
    """In threads."""
    arguments: Sequence[bytes]
    dynamic_shared: int = 0
    """The shared memory of each block, beyond the code's own."""
    cooperative: bool = False
    """Its blocks may wait for the whole grid."""
    stack: int = 1024
    """The bytes that a thread gets beside its kernel's own, if that recurses or calls through a pointer."""
    sample: BlockSample | None = None
    """The blocks that run, if not all do."""
    cluster: Grid = (1, 1, 1)
    """In blocks. It divides the grid."""
    is_replay: bool = False
    """It runs on a copy of a GPU's memory, which no host writes. It may be cut short, so clusters start one by one."""

    @property
    def blocks(self) -> int:
        return math.prod(self.grid)

    @property
    def threads(self) -> int:
        return math.prod(self.block)


@dataclass
class LaunchContext:
    """What the waves of one launch share. A measurement that is None is not taken."""

    memory: AddressSpace
    measured_sites: frozenset[int] = frozenset()
    counts: SiteCounters | None = None
    visits: VisitCounters | None = None
    events: EventStream | None = None
    logs_hidden_arguments: bool = False
    """Loads of an AMD kernel's hidden arguments are events too."""
    executed: Array | None = None
    """For each of the kernel's instructions, the waves that have run it, in all blocks."""
    observed: bool = False
    """Whether a measured wave has come to a measured site or basic block."""
    unmeasured: set[Unmeasured] = field(default_factory=set)
    instructions: int = 0
    """Wave-instructions run so far."""
    progress: Progress | None = None
    """Clear it before the kernel prints."""
    interrupt: Callable[[], None] = lambda: None
    """Called when a wave asks the host for a service."""
    on_start: Callable[[Any], None] = lambda registers: None
    """Called with the instruction set's own state of a batch, when that is ready for its next blocks."""
    has_overflowed: bool = False
    """Whether a result may have been beyond the range of fp16 or fp8."""
    ranges: RangeWatch | None = None
    """It is told of such results, and may replace them."""
    undefined: UndefinedReads = field(default_factory=UndefinedReads)
    grid_arrivals: int = 0
    """Those of waves at a barrier of the whole grid."""
    messages: int = 0
    """Those that the kernel has printed so far."""
    muted_messages: float = 0
    """So many of the first are not shown, because another run of the same launch shows them."""

    def attend(self) -> None:
        """Delivers events and shows progress, if either is due. Call it whenever C returns."""
        if self.events:
            self.events.deliver_if_due()
        if self.progress:
            self.progress.update(self.instructions)

    def shows_message(self) -> bool:
        self.messages += 1
        return self.messages > self.muted_messages


@dataclass(frozen=True, eq=False)
class BlockBatch:
    """Blocks that start together. Their waves are numbered in rows, block by block.

    It holds whole clusters, each with its blocks in the order of their ranks.
    """

    ids: Array
    """Each block's x, y and z, as three rows of int64."""
    count: int
    """The first so many are run. The others fill the batch."""
    waves_per_block: int
    measured: Flags | None = None
    """The blocks that pass the filters, or None for all."""
    followed: Mapping[int, int] = field(default_factory=dict)
    """The row of each wave here whose trail is kept, by its number among those."""

    def part(self, first: int, size: int) -> "BlockBatch":
        waves, chosen = self.waves_per_block, slice(first, first + size)
        rows = {wave: row - first * waves for wave, row in self.followed.items()}
        followed = {wave: row for wave, row in rows.items() if 0 <= row < size * waves}
        measured = None if self.measured is None else self.measured[chosen]
        return BlockBatch(self.ids[:, chosen], min(size, self.count - first), waves, measured, followed)

    def origins(self, rows: Array) -> Array:
        """For each row of waves, its block's x, y and z, and its number in the block."""
        blocks, within = np.divmod(rows, self.waves_per_block)
        return np.vstack([self.ids[:, blocks], within])
