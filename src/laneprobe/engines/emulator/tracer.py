"""Makes the sampled trace of an emulated launch, in the order in which a GPU would run its blocks.

The emulator runs a few blocks at a time, where a GPU holds thousands. So each wave gets a clock, which ticks where a
GPU would have waited for memory: at the first access after a barrier, and at each trip of a loop. Afterwards the blocks
are started in their order as places become free, and the records are sorted by the time that this gives them.
"""

import ctypes
import heapq
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from laneprobe.arrays import Array
from laneprobe.engines.emulator.c_layout import C
from laneprobe.engines.emulator.compiled_readers import LineSampler
from laneprobe.engines.emulator.launch import GridLaunch
from laneprobe.engines.events import MEMORY_KINDS, EventBatch
from laneprobe.measurements import trace
from laneprobe.measurements.cache_model import BlockShare, TracedLaunch, traffic_of
from laneprobe.measurements.counters import Counts
from laneprobe.measurements.pages import Tensor
from laneprobe.measurements.resources import Resources
from laneprobe.measurements.sites import Site
from laneprobe.measurements.trace import LINE_BYTES, LINE_SHIFT, RECORD, SITE_SHIFT, UNIT_BITS, Sample, Trace
from laneprobe.measurements.traffic import LaunchTraffic
from laneprobe.targets.caches import caches_of
from laneprobe.targets.model import Target
from laneprobe.targets.nvidia_properties import RESERVED_SHARED_BYTES

TRACED_KINDS = MEMORY_KINDS | {C.BARRIER_EVENT}
_TIMED = np.dtype([("record", RECORD), ("hash", "<u4"), ("wave", "<i8"), ("tick", "<i4")])
_AFTER_BARRIER = 1 << 30
_REGION_LINES = (1 << 31) + 12345
"""The lines from one region to the next. The odd part gives each region other sampled offsets."""


class _Waves(NamedTuple):
    """Some events, each with its row in the batch, its wave's number in the launch, and that wave's clock."""

    rows: Array
    numbers: Array
    ticks: Array


class _Buffer:
    """As a GPU's buffer, but it drops records as soon as the level has risen past them."""

    def __init__(self, segment: int) -> None:
        self.level, self._most, self._count, self._parts = 0, 2 * segment, 0, [np.empty(0, _TIMED)]

    def add(self, timed: Array) -> None:
        self._parts.append(timed)
        self._count += len(timed)
        while self._count > self._most and self.level < 32:
            self.level += 1
            kept = self.timed()
            self._parts, self._count = [kept], len(kept)

    def timed(self) -> Array:
        timed = np.concatenate([part.view(np.uint8) for part in self._parts]).view(_TIMED)
        return timed.take(np.flatnonzero(timed["hash"] <= trace.limit(self.level)))


class Tracer:
    def __init__(
        self, target: Target, launch: GridLaunch, regions: Sequence[tuple[int, int]], library: ctypes.CDLL | None = None
    ) -> None:
        """`regions` has the device address and the size of those that the arguments point to, in their order."""
        self._target, self._launch = target, launch
        self._waves_per_block = -(-launch.threads // target.wave_size)
        blocks = launch.sample.size if launch.sample else launch.blocks
        self._ticks, self._positions = np.zeros((2, blocks * self._waves_per_block), np.int32)
        self._lines, self._atomics = _Buffer(trace.LINE_SEGMENT), _Buffer(trace.ATOMIC_SEGMENT)
        self._random = np.random.default_rng(0)
        self._edges, self._moves = _moves(regions)
        self._sample = (
            LineSampler(library, target.wave_size, self._edges, self._moves).sample if library else self._sample_lines
        )

    def read(self, batch: EventBatch) -> None:
        rows = batch.rows
        is_access = (rows["space"] == C.GLOBAL_SPACE) & (rows["site"] >= 0) & (rows["is_assembled"] != 0)
        is_barrier = rows["kind"] == C.BARRIER_EVENT
        waves = self._clocked(rows, np.flatnonzero(is_access | is_barrier), is_barrier)
        self._add_lines(batch, _Waves(*(column[~is_barrier[waves.rows]] for column in waves)))
        if (is_atomic := rows["direction"][waves.rows] == C.READS_AND_WRITES).any():
            self._add_atomics(batch, _Waves(*(column[is_atomic] for column in waves)))

    def traffic(
        self,
        sites: Mapping[int, Site],
        counts: Mapping[int, Counts],
        tensors: Iterable[Tensor],
        resources: Resources | None,
    ) -> LaunchTraffic:
        """`counts` are of the blocks that ran, and `tensors` at their addresses on the device."""
        target, launch, units = self._target, self._launch, self._target.compute_units
        # Where they are not known, registers limit nothing.
        resources = resources or Resources(registers=1)
        resident, share = max(resources.occupancy(target, launch.threads, launch.dynamic_shared).blocks, 1), None
        if (sample := launch.sample) and sample.size < sample.population:
            crowding = min(sample.population, resident * units) / min(sample.size, resident * units)
            share = BlockShare(sample.population / sample.size, crowding, min(sample.population, units))
            counts = {site: Counts(*map(sample.scale, sums)) for site, sums in counts.items()}
        moved = [tensor._replace(start=self._moved_address(tensor.start)) for tensor in tensors]
        shared_bytes = resident * (resources.shared_bytes + launch.dynamic_shared + RESERVED_SHARED_BYTES)
        return traffic_of(
            self._trace(resident * units), TracedLaunch(target, sites, counts, moved, shared_bytes, share)
        )

    def _trace(self, places: int) -> Trace:
        """`places` is the number of blocks that the GPU holds at a time."""
        starts, samples = _starts(self._ticks.reshape(-1, self._waves_per_block).max(axis=1) + 1, places), []
        for buffer in (self._lines, self._atomics):
            timed = buffer.timed()
            order = np.lexsort((timed["wave"], starts[timed["wave"] // self._waves_per_block] + timed["tick"]))
            samples.append(Sample(timed["record"].take(order), buffer.level))
        return Trace(*samples)

    def _moved_address(self, address: int) -> int:
        return int(self._moved(address >> LINE_SHIFT)) * LINE_BYTES + address % LINE_BYTES

    def _moved(self, lines: Array | int) -> Array:
        moved: Array = lines + self._moves[self._edges.searchsorted(lines, "right")] & (1 << SITE_SHIFT) - 1
        return moved

    def _clocked(self, rows: Array, chosen: Array, is_barrier: Array) -> _Waves:
        numbers = self._block_numbers(rows["block"][chosen]) * self._waves_per_block + rows["wave"][chosen]
        order = numbers.argsort(kind="stable")
        chosen, numbers = chosen[order], numbers[order]
        # Positions start at 1, as 0 is that of a wave that has done nothing yet.
        positions = np.where(is_barrier[chosen], _AFTER_BARRIER, rows["instruction"][chosen] + 1)
        is_first = np.ones(len(numbers), bool)
        is_first[1:] = numbers[1:] != numbers[:-1]
        before = np.where(is_first, self._positions[numbers], positions[np.arange(-1, len(numbers) - 1)])
        # One bulk copy comes as many events.
        advances = (positions + rows["is_bulk"][chosen] <= before) & (positions != _AFTER_BARRIER)
        ticks = advances.cumsum()
        ticks += self._ticks[numbers] - np.maximum.accumulate((ticks - advances) * is_first)
        self._positions[numbers], self._ticks[numbers] = positions, ticks
        return _Waves(chosen, numbers, ticks)

    def _block_numbers(self, indices: Array) -> Array:
        """The order in which the blocks start, among those that run."""
        launch, (x, y, z) = self._launch, indices.T.astype(np.int64)
        numbers: Array = x + launch.grid[0] * (y + launch.grid[1] * z)
        if launch.cluster != (1, 1, 1):
            outer, inner = zip(*map(np.divmod, (x, y, z), launch.cluster), strict=True)
            clusters = np.floor_divide(launch.grid, launch.cluster)
            numbers = np.ravel_multi_index((*inner, *outer), (*launch.cluster, *clusters), order="F")
        return launch.sample.numbers.searchsorted(numbers) if launch.sample else numbers

    def _units(self, waves: Array) -> Array:
        """Each round of blocks starts at another compute unit, but keeps the rotation among the L2s."""
        blocks, units = waves // self._waves_per_block, self._target.compute_units
        start = trace.line_hash(trace.line_hash(blocks // units) >> 16) >> 16
        return np.asarray((blocks + start * caches_of(self._target).l2_count) % units)

    def _add_lines(self, batch: EventBatch, waves: _Waves) -> None:
        events, lines, words, hashes = self._sample(batch, waves.rows, self._units(waves.numbers), self._lines.level)
        if len(events):
            self._lines.add(self._timed(batch, _Waves(*(column[events] for column in waves)), lines, words, hashes))

    def _sample_lines(
        self, batch: EventBatch, rows: Array, units: Array, level: int
    ) -> tuple[Array, Array, Array, Array]:
        """As `LineSampler.sample`. An access need not be aligned, so it may end in the next line."""
        events, lanes = np.nonzero(batch.active(rows))
        starts, widths = batch.addresses[rows[events], lanes], batch.rows["width"][rows[events]].astype(np.int64)
        pieces = np.concatenate([np.arange(len(starts)), np.flatnonzero(starts % LINE_BYTES + widths > LINE_BYTES)])
        lines = (starts[pieces] >> LINE_SHIFT) + (np.arange(len(pieces)) >= len(starts))
        moved = self._moved(lines)
        hashes = np.minimum(trace.line_hash(moved), trace.unit_hash(moved, units[events[pieces]]))
        kept = np.flatnonzero(hashes <= trace.limit(level))
        pieces, offsets = pieces[kept], starts[pieces[kept]] - (lines[kept] << LINE_SHIFT)
        first, end = np.clip([offsets, offsets + widths[pieces] + 3], 0, LINE_BYTES) >> 2
        _, firsts, of_piece = np.unique(
            events[pieces] << SITE_SHIFT | moved[kept], return_index=True, return_inverse=True
        )
        words = np.zeros(len(firsts), np.int64)
        np.bitwise_or.at(words, of_piece, (1 << end) - (1 << first))
        return events[pieces[firsts]], moved[kept[firsts]], words, hashes[kept[firsts]]

    def _add_atomics(self, batch: EventBatch, waves: _Waves) -> None:
        draws = self._random.integers(1 << 32, size=len(waves.rows)) & -LINE_BYTES
        kept = np.flatnonzero(draws <= trace.limit(self._atomics.level))
        events, lanes = np.nonzero(batch.active(waves.rows[kept]))
        waves, draws = _Waves(*(column[kept[events]] for column in waves)), draws[kept[events]]
        lines, offsets = np.divmod(batch.addresses[waves.rows, lanes], LINE_BYTES)
        self._atomics.add(self._timed(batch, waves, self._moved(lines), draws | offsets, draws))

    def _timed(self, batch: EventBatch, waves: _Waves, lines: Array, details: Array, hashes: Array) -> Array:
        timed = np.empty(len(lines), _TIMED)
        timed["hash"], timed["wave"], timed["tick"], records = hashes, waves.numbers, waves.ticks, timed["record"]
        records["place"], records["detail"] = (
            lines | batch.rows["site"][waves.rows].astype(np.int64) << SITE_SHIFT,
            details,
        )
        records["origin"] = waves.numbers // self._waves_per_block << UNIT_BITS | self._units(waves.numbers)
        return timed


def _moves(regions: Sequence[tuple[int, int]]) -> tuple[Array, Array]:
    """Edges between lines, and what is added to the lines before, between and after them.

    The host's addresses change from run to run. Moving each region to a fixed place makes every run take one sample.
    """
    edges: list[int] = []
    moves = [0]
    for number, (start, size) in sorted(enumerate(regions, 1), key=lambda numbered: numbered[1]):
        first, end = start >> LINE_SHIFT, -(-(start + size) // LINE_BYTES)
        if not edges or first >= edges[-1]:
            edges += [first, end]
            moves += [number * _REGION_LINES - first, 0]
    return np.array(edges, np.int64), np.array(moves, np.int64)


def _starts(lengths: Array, places: int) -> Array:
    """When each block starts, if it takes the first place that becomes free."""
    free = [0] * places
    return np.array([heapq.heapreplace(free, free[0] + length) for length in lengths.tolist()], np.int64)
