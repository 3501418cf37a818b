"""The state of running waves: a batch of whole blocks, and the cohort of its waves that runs an instruction."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from laneprobe.arrays import Array, Flags
from laneprobe.engines.emulator.c_layout import C
from laneprobe.engines.emulator.launch import BlockBatch, LaunchContext
from laneprobe.engines.emulator.memory import Piece
from laneprobe.engines.events import DIRECTIONS, SPACES
from laneprobe.isa.amd.instruction import EXEC, SCALAR_REGISTERS, VECTOR_REGISTERS
from laneprobe.measurements.access_batch import AccessBatch
from laneprobe.measurements.samples import TRAIL_LENGTH, Sampler
from laneprobe.targets.operations import Operation
from laneprobe.toolchain.c_structs import Struct

LANES = 64
LANE_NUMBERS = np.arange(LANES)

Reach: TypeAlias = Literal["global", "lds", "scratch"]
Guard: TypeAlias = Callable[["Cohort", Reach, Array, Flags | None], list[Piece]]
"""From the running instruction's addresses and active lanes, where they are to go. A wrong address raises nothing."""


class ObservedAccess(NamedTuple):
    """A memory instruction whose events are wanted."""

    model: Struct
    stored: Sequence[int]
    """For each address, the first register of what it stores."""
    shift: int
    """Where that lies in the register."""


class Batch:
    """Registers, LDS and scratch memory of some whole blocks. It is reused for further blocks of the grid."""

    def __init__(
        self, context: LaunchContext, blocks: int, waves_per_block: int, lds_size: int, scratch_size: int
    ) -> None:
        self.context = context
        self.waves_per_block = waves_per_block
        self.size = blocks * waves_per_block
        self.vectors = _vector_registers(self.size)
        # C reads the words of eight waves at once, so it may look past the last register.
        self.scalars = np.zeros((SCALAR_REGISTERS + 8, self.size), np.uint32)[:SCALAR_REGISTERS]
        self.lds_size = lds_size
        self.lds = np.zeros(blocks * lds_size, np.uint8)
        self.lds_starts = (np.arange(self.size, dtype=np.uint32) // waves_per_block * lds_size)[:, None]
        self.scratch_size = scratch_size
        self.scratch = np.zeros(self.size * LANES * scratch_size, np.uint8)
        self.assign(BlockBatch(np.zeros((3, blocks), np.int64), blocks, waves_per_block))
        self.guard: Guard | None = None
        self.tracker: Any = None
        self.screen: int | None = None
        """Those three are Sanitize's. The last is an address for the C core."""

    def assign(self, blocks: BlockBatch) -> None:
        self.blocks, self.block_ids = blocks, blocks.ids
        self.measured = None if blocks.measured is None else blocks.measured.repeat(self.waves_per_block)
        """The waves whose blocks pass the filters, or None for all."""


def _vector_registers(waves: int) -> Array:
    """Register memory that starts on a cache line. Registers lie an odd number of rows apart, to share no sets.

    Pages of registers that the code never names are never touched, so they take no memory.
    """
    size = VECTOR_REGISTERS * (waves | 1) * LANES
    words = np.zeros(size + LANES, np.uint32)
    return words[-words.ctypes.data // 4 % LANES :][:size].reshape(VECTOR_REGISTERS, -1, LANES)[:, :waves]


class Cohort:
    """The waves of a batch that are at one instruction. Values have a row per wave."""

    __slots__ = ("_lanes", "_lanes_known", "_word_mask", "access", "batch", "rows", "scalars", "size", "vectors")

    def __init__(self, batch: Batch, waves: Array) -> None:
        self.batch = batch
        self.vectors, self.scalars = batch.vectors, batch.scalars
        self.size = len(waves)
        first, last = int(waves[0]), int(waves[-1])
        # A slice gives views where an index array gives copies.
        self.rows: slice | Array = slice(first, last + 1) if last - first + 1 == self.size else waves
        self._lanes: Flags | None = None
        self._word_mask: Array | None = None
        self._lanes_known = False
        self.access: ObservedAccess | None = None
        """The running instruction, if it emits accesses."""

    @property
    def lanes(self) -> Flags | None:
        """The lanes that EXEC enables, or None for all."""
        if not self._lanes_known:
            mask = self.scalars[EXEC : EXEC + 2, self.rows]
            self._lanes = None if mask.min() == 0xFFFFFFFF else unpack_lanes(mask)
            self._word_mask = None
            self._lanes_known = True
        return self._lanes

    @property
    def enabled(self) -> Flags:
        lanes = self.lanes
        return np.ones((self.size, LANES), bool) if lanes is None else lanes

    @property
    def wave_numbers(self) -> Array:
        """Each wave's row in the batch."""
        return np.arange(self.batch.size)[self.rows]

    def exec_changed(self) -> None:
        self._lanes_known = False

    def write(self, register: int | slice, words: Array, only: Flags | None = None) -> None:
        """Write vector registers in the lanes that EXEC enables, or in `only` those given."""
        if only is not None:
            mask = word_mask(only)
        elif (lanes := self.lanes) is None:
            self.vectors[register, self.rows] = words
            return
        else:
            if self._word_mask is None:
                self._word_mask = word_mask(lanes)
            mask = self._word_mask
        self.vectors[register, self.rows] = blend(mask, words, self.vectors[register, self.rows])

    def observe(
        self, site: int | None, operation: Operation, offsets: Array, active: Flags | None, base: int = 0
    ) -> None:
        """Emits an access, and counts it if the filters select it."""
        batch = self.batch
        self.emit_access(operation.space, operation, offsets, active, base, site)
        if site is None or site not in batch.context.measured_sites:
            return
        if batch.measured is not None:
            chosen = batch.measured[self.rows]
            if not chosen.any():
                return
            offsets, active = offsets[chosen], None if active is None else active[chosen]
        accesses = AccessBatch(site, operation, offsets, active, base, batch.waves_per_block)
        if batch.context.counts is not None:
            batch.context.counts.add(accesses)
            if batch.blocks.followed and operation.space == "global" and batch.context.counts.sampler:
                self._follow(batch.context.counts.sampler, accesses)
        batch.context.observed = True

    def _follow(self, sampler: Sampler, accesses: AccessBatch) -> None:
        for wave, row in self.batch.blocks.followed.items():
            if sampler.trail_lengths[accesses.site, wave] < TRAIL_LENGTH:
                for position in np.flatnonzero(self._measured_waves() == row).tolist():
                    sampler.follow(accesses.site, wave, *accesses.lanes(position))

    def visit(self, model: Struct) -> None:
        """Emits an entry into a basic block, and counts it for the waves that the filters select."""
        context, measured = self.batch.context, self.batch.measured
        active = self.enabled if measured is None else self.enabled[measured[self.rows]]
        if context.visits is not None:
            context.visits.add(model.site, int(active.any(axis=1).sum()), int(np.count_nonzero(active)))
        is_logged = context.events is not None and C.VISIT_EVENT in context.events.kinds
        context.observed |= len(active) > 0 and (context.visits is not None or is_logged)
        self.emit(model, self.enabled, model.site)

    def emit(
        self, model: Struct, active: Flags, site: int = -1, addresses: Array | None = None, values: Array | None = None
    ) -> None:
        batch = self.batch
        if events := batch.context.events:
            sites = site if batch.measured is None else np.where(batch.measured[self.rows], site, -1)
            events.add(model, batch.blocks.origins(self.wave_numbers), active, sites, addresses, values)

    def announce(self, model: Struct) -> None:
        """Emits an event of all lanes, whatever EXEC holds."""
        batch = self.batch
        if events := batch.context.events:
            origins = batch.blocks.origins(self.wave_numbers)
            events.add(model, origins, np.ones((self.size, LANES), bool), skipped=~self.enabled)

    def emit_access(
        self,
        space: str,
        operation: Operation,
        offsets: Array,
        active: Flags | None,
        base: int = 0,
        site: int | None = None,
        which: int = 0,
    ) -> None:
        """Emits the running instruction's access at its first or second address. A scalar access has one lane."""
        context = self.batch.context
        if not (self.access and context.events):
            return
        model, stored, values = C.Event.from_buffer_copy(self.access.model), self.access.stored, None
        model.space, model.direction, model.width = SPACES[space], DIRECTIONS[operation.direction], operation.width
        model.count = 1 if which and operation.addresses > 1 else model.count
        if stored and context.events.wants_values:
            values = self.vectors[stored[which] :][: -(-operation.width // 4), self.rows] >> self.access.shift
        lanes = (offsets.shape[1] > LANE_NUMBERS) & (np.ones((self.size, 1), bool) if active is None else active)
        measured = site if site is not None and site in context.measured_sites else -1
        self.emit(model, lanes, measured, offsets.astype(np.int64) + base, values)

    def _measured_waves(self) -> Array:
        measured, waves = self.batch.measured, self.wave_numbers
        return waves if measured is None else waves[measured[waves]]


Step: TypeAlias = Callable[[Cohort], None]
"""An instruction, bound to its operands."""


def unpack_lanes(mask: Array) -> Flags:
    """A flag per lane, from the two words of a lane mask."""
    return (
        np.unpackbits(np.ascontiguousarray(mask.T).view(np.uint8).ravel(), bitorder="little")
        .view(bool)
        .reshape(-1, LANES)
    )


def pack_lanes(flags: Flags) -> Array:
    return np.packbits(flags.ravel(), bitorder="little").view(np.uint32).reshape(-1, 2).T


def word_mask(flags: Flags) -> Array:
    return np.negative(flags.view(np.int8)).astype(np.uint32)


def blend(mask: Array, chosen: Array, other: Array) -> Array:
    """The bits of `chosen` under the mask and of `other` elsewhere. Several times faster than `np.where`."""
    blended: Array = other ^ ((other ^ chosen) & mask)
    return blended
