"""Sorts a module's accesses into the batches that one probe counts together, and gives them their counters.

Where `lane_offsets` shows how far apart the lanes are, the cost is worked out here, and a probe only counts executions.
"""

from bisect import bisect_left
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from laneprobe.arrays import Array
from laneprobe.engines.nvidia.costs import WARP
from laneprobe.engines.nvidia.counters import FIELDS, CounterLayout, KnownCost, Tag
from laneprobe.engines.nvidia.lane_offsets import LaneOffsets
from laneprobe.engines.ptx.accesses import PtxAccess, Stretch
from laneprobe.isa.nvidia.ptx import PtxFunction, loop_spans
from laneprobe.targets.cost import wave_costs
from laneprobe.targets.model import Target
from laneprobe.targets.operations import Operation

COUNTERS_PER_BANK = WARP // FIELDS
"""A bank is one register, in which each lane has one field of one counter."""
_FAR = 1 << 40
"""An address from which no lane's offset leads below 0."""


class LaneShape(NamedTuple):
    """What is known of a pattern's addresses in every warp."""

    cost: KnownCost | None = None
    """If all lanes are active, and the first one's address is a multiple of `alignment`."""
    alignment: int = 1
    is_single: bool = False
    """Any lanes at any address have that cost, which is one sector or pass."""
    step: int | None = None
    """In global memory, the bytes from each lane to the next. It is a sector's size if no two lanes can share one."""
    is_guess: bool = False
    """Nothing is known, but accesses this wide nearly always fill their sectors. The probe checks that."""


@dataclass
class Pattern:
    """Accesses that must cost the same."""

    accesses: Sequence[PtxAccess]
    shape: LaneShape
    counter: int = 0

    @property
    def operation(self) -> Operation:
        return self.accesses[0].operation

    @property
    def is_conditional(self) -> bool:
        first = self.accesses[0]
        return bool(first.guards or first.source_size or first.is_generic)


@dataclass
class Batch:
    """Patterns of one stretch, with consecutive counters. Either all have a known cost or none has."""

    patterns: Sequence[Pattern]
    in_loop: bool
    may_diverge: bool
    known: int | None = None
    """Its number among the batches whose cost is known."""

    @property
    def is_single(self) -> bool:
        """Its cost is known whatever the lanes, and its patterns all have the same ones."""
        classes = {pattern.accesses[0].lanes_class[:2] for pattern in self.patterns}
        return len(classes) == 1 and all(pattern.shape.is_single for pattern in self.patterns)

    @property
    def has_bank(self) -> bool:
        """Whether a warp sums in a register the costs that it works out. In shared memory, known ones seldom fail."""
        is_seldom = self.is_single or (self.known is not None and self.patterns[0].operation.space == "lds")
        return self.in_loop and not is_seldom

    @property
    def first_counter(self) -> int:
        """That of the first four lanes."""
        first = self.patterns[0].counter
        return first - first % COUNTERS_PER_BANK * self.has_bank


class BatchPlan:
    def __init__(
        self,
        functions: Sequence[PtxFunction],
        stretches: Mapping[str, Sequence[Stretch]],
        target: Target,
        block: Sequence[int] | None,
    ) -> None:
        """`stretches` are by function. The kernel runs only in blocks of the shape `block`, if that is given."""
        self._target, self._shapes = target, dict[Hashable, LaneShape]()
        self.batches: dict[int, list[Batch]] = {}
        """By the number of their stretch's first access."""
        for function in functions:
            if own := stretches.get(function.name):
                self._add(function, own, function.required_block or block if function.kind == "entry" else None)
        every = [batch for batches in self.batches.values() for batch in batches]
        self.counters, known = 0, [batch for batch in every if batch.patterns[0].shape.cost]
        for number, batch in enumerate(known):
            batch.known = number
        for batch in sorted(every, key=lambda batch: not batch.has_bank):
            if batch.has_bank and len(batch.patterns) > -self.counters % COUNTERS_PER_BANK:
                self.counters += -self.counters % COUNTERS_PER_BANK
            for pattern in batch.patterns:
                pattern.counter, self.counters = self.counters, self.counters + 1
        self.known_words = FIELDS * self.counters
        """Where in a row those of the batches with a known cost begin."""
        self.layout = CounterLayout.of(
            self.known_words + len(known), sorted(tag for batch in every for tag in self._tags(batch))
        )

    def _add(self, function: PtxFunction, stretches: Sequence[Stretch], block: Sequence[int] | None) -> None:
        bases = (access.base for stretch in stretches for access in stretch.accesses)
        lanes = LaneOffsets(function, block, bases) if block else None
        loops, starts = loop_spans(function), [statement.start for statement in function.statements]
        for stretch in stretches:
            place = stretch.probe_after.start
            in_loop = any(start <= place <= end for start, end in loops)
            may_diverge = not lanes or lanes.may_diverge(bisect_left(starts, place))
            kinds: dict[Hashable, list[Pattern]] = {}
            for accesses in stretch.patterns():
                shape = self._shape(accesses[0], lanes) if lanes else LaneShape()
                if shape == LaneShape() and function.kind == "entry":
                    shape = self._guess(accesses[0].operation)
                pattern = Pattern(accesses, shape)
                kinds.setdefault(_kind(pattern, may_diverge), []).append(pattern)
            self.batches[stretch.accesses[0].number] = [
                Batch(patterns[at : at + COUNTERS_PER_BANK], in_loop, may_diverge)
                for patterns in kinds.values()
                for at in range(0, len(patterns), COUNTERS_PER_BANK)
            ]

    def _shape(self, access: PtxAccess, lanes: LaneOffsets) -> LaneShape:
        if access.is_generic or not (address := lanes.of(access.base)):
            return LaneShape()
        offsets = np.broadcast_to(address.offsets - address.offsets[:, :1], (-(-lanes.threads // WARP), WARP))
        if (key := (offsets.tobytes(), access.operation)) not in self._shapes:
            self._shapes[key] = _shape_of(offsets, self._target, access.operation, lanes.threads)
        return self._shapes[key]

    def _guess(self, operation: Operation) -> LaneShape:
        if operation.space == "global" and 2 * operation.width == self._target.line_size:
            return LaneShape(KnownCost(WARP // 2, WARP // 2, WARP), is_guess=True)
        return LaneShape()

    def _tags(self, batch: Batch) -> Iterator[Tag]:
        word = self.known_words + (batch.known or 0)
        for pattern in batch.patterns:
            width, cost = pattern.operation.width * (pattern.operation.space == "global"), pattern.shape.cost
            yield from (
                Tag(access.site, pattern.counter, word, width, cost or KnownCost()) for access in pattern.accesses
            )


def _kind(pattern: Pattern, may_diverge: bool) -> Hashable:
    """Equal for patterns that one test should settle."""
    if pattern.shape.is_single and (pattern.is_conditional or may_diverge):
        return pattern.accesses[0].lanes_class[:2]
    return bool(pattern.shape.cost) and ("known", pattern.is_conditional, pattern.shape.is_guess)


def _shape_of(offsets: Array, target: Target, operation: Operation, threads: int) -> LaneShape:
    """`offsets` are from each warp's first lane, and only the first `threads` of them are real."""
    is_global, width = operation.space == "global", operation.width
    if (offsets % width).any() or abs(offsets).max() >= _FAR:
        return LaneShape()
    period = target.line_size if is_global else max(width, 4)
    phases = np.arange(0, period, width)[:, None, None]
    costs = wave_costs(target, operation, (_FAR + phases + offsets).reshape(-1, WARP), None)
    by_phase = np.stack([costs.used, costs.ideal, costs.bytes_used // width], axis=-1).reshape(len(phases), -1, 3)
    whole = by_phase[:, : max(threads // WARP, 1)]
    step = _step(offsets, threads, period) if is_global else None
    if (whole[0] != whole[0, 0]).any():
        return LaneShape(step=step)
    alignment = 1 if (whole == whole[0, 0]).all() else period
    return LaneShape(KnownCost(*whole[0, 0].tolist()), alignment, bool((by_phase <= 1).all()), step)


def _step(offsets: Array, threads: int, sector_size: int) -> int | None:
    is_real = np.arange(offsets.size).reshape(offsets.shape)[:, 1:] < threads
    steps = np.unique(np.minimum(np.diff(offsets)[is_real], sector_size))
    return int(steps[0]) if len(steps) == 1 and steps[0] > 0 else None
