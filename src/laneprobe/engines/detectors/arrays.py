"""Checks each shared and local array against its own size, where only the source says which array an access means.

That knowledge can be wrong in two ways: the compiler merges accesses and drops their lines, and the arrays' addresses
in shared memory are worked out and not read. So the run first notes where each instruction went, and is judged after.
"""

import ctypes
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, product
from typing import NamedTuple

import numpy as np

from laneprobe.arrays import Array
from laneprobe.engines.detectors.base import Detector, WatchedLaunch, load_library
from laneprobe.engines.events import SPACES, C, EventBatch
from laneprobe.measurements.arrays import ArrayAccess, DeclaredArray
from laneprobe.measurements.checks import Check
from laneprobe.measurements.faults import BadAccess, Lane
from laneprobe.measurements.sites import Site

_REACH = np.dtype([(name, np.int64) for name in ("bytes", "lowest", "highest", "first")])
_FAR = 1 << 40
_MOST_THREADS = 1024


class _Reached(NamedTuple):
    """The stretches of memory that one address of one instruction reached."""

    site: Site
    access: ArrayAccess
    stretches: Array

    def inside(self, array: DeclaredArray) -> Array:
        return np.asarray((self.stretches["lowest"] >= array.start) & (self.stretches["highest"] < array.end))

    def bytes_in(self, array: DeclaredArray) -> int:
        return int(self.stretches["bytes"][self.inside(array)].sum())

    @property
    def lowest(self) -> int:
        return int(self.stretches["lowest"].min())

    @property
    def varies(self) -> bool:
        return bool(self.stretches["highest"].max() - self.lowest >= self.site.operation.width)

    @property
    def may_be_merged(self) -> bool:
        operation, array = self.site.operation, self.access.array
        return not array or operation.addresses > 1 or operation.width > array.element_size


class ArrayDetector(Detector):
    kinds = frozenset({C.ACCESS_EVENT, C.ATOMIC_EVENT})
    checks = ("shared-arrays", "local-arrays")

    def __init__(self, launch: WatchedLaunch) -> None:
        super().__init__(launch)
        self._read = load_library("arrays.c", launch.target.wave_size, launch.cache).read_arrays
        self._arrays, self._accesses = launch.arrays.arrays, launch.arrays.accesses
        self._rows = np.full(len(launch.instructions), -1, np.int32)
        self._rows[list(self._accesses)] = range(len(self._accesses))
        self._spaces = np.array([SPACES[access.operation.space] for access in self._accesses.values()], np.uint8)
        self._spans = np.array(launch.spans, np.uint32)
        self._edges = np.unique([-_FAR, _FAR, *(edge for own in self._arrays for edge in (own.start, own.end))])
        self._reaches = np.zeros((len(self._accesses), 2, len(self._edges) - 1), _REACH)

    @classmethod
    def can_fire(cls, launch: WatchedLaunch) -> bool:
        return bool(launch.arrays.accesses)

    @classmethod
    def statements(cls, launch: WatchedLaunch) -> Sequence[Check]:
        return launch.arrays.checks

    def read(self, batch: EventBatch) -> None:
        tables = (array.ctypes.data for array in (self._rows, self._spaces, self._edges))
        shape = len(self._edges) - 1, *self.launch.grid[:2], self._spans.ctypes.data
        words = batch.pointer, *tables, *shape, self._reaches.ctypes.data
        self._read(*map(ctypes.c_uint64, words))

    def finish(self) -> Iterator[BadAccess]:
        instructions = []
        for (index, access), reaches in zip(self._accesses.items(), self._reaches, strict=True):
            opcode, location, _ = self.launch.instructions[index]
            site = Site(location, opcode, access.operation)
            instructions.append(
                [_Reached(site, access, own[own["bytes"] > 0]) for own in reaches if own["bytes"].any()]
            )
        by_array: dict[DeclaredArray, list[_Reached]] = {}
        for own in chain(*instructions):
            if own.access.array:
                by_array.setdefault(own.access.array, []).append(own)
        if doubted := self._doubted(by_array):
            self.obstacle = "the addresses of some shared arrays could not be worked out"
        for addresses in instructions:
            homes = [_named_home(own, by_array, self._arrays) for own in addresses]
            if len(addresses) == 2 and not all(homes):
                homes = [named or other for named, other in zip(homes, self._pair_homes(*addresses), strict=True)]
            for own, home in zip(addresses, homes, strict=True):
                if home and home not in doubted and not own.inside(home).all():
                    yield self._fault(own, home)

    def _doubted(self, by_array: dict[DeclaredArray, list[_Reached]]) -> set[DeclaredArray]:
        """The shared arrays from the first one on that its own accesses never reached."""
        misplaced = [
            min(array.start, *(own.lowest for own in reached))
            for array, reached in by_array.items()
            if array.space == "lds"
            and not any(own.bytes_in(array) for own in reached)
            and not all(own.may_be_merged for own in reached)
        ]
        return {array for array in self._arrays if array.space == "lds" and array.end > min(misplaced, default=_FAR)}

    def _pair_homes(self, first: _Reached, second: _Reached) -> Sequence[DeclaredArray | None]:
        """The arrays of two addresses that the compiler merged, often from two lines.

        They are a constant apart. So either each stays in one array, or a pointer takes both into the same ones.
        """
        counts = [
            {array: count for array in self._arrays if array.space == "lds" and (count := own.bytes_in(array))}
            for own in (first, second)
        ]
        if counts[0] == counts[1] or not first.varies:
            return None, None
        distance = second.lowest - first.lowest
        # Most are the same element of two arrays.
        parallel = (pair for pair in product(*counts) if pair[1].start - pair[0].start == distance)
        return next(parallel, [max(own, key=own.__getitem__, default=None) for own in counts])

    def _fault(self, own: _Reached, array: DeclaredArray) -> BadAccess:
        outside, (width, height, _) = own.stretches[~own.inside(array)], self.launch.grid
        block, thread = divmod(int(outside["first"].min()), _MOST_THREADS)
        lane = Lane((block % width, block // width % height, block // (width * height)), thread)
        count = -(-int(outside["bytes"].sum()) // min(array.element_size, own.site.operation.width))
        span = int(outside["lowest"].min()) - array.start, int(outside["highest"].max()) - array.start
        return BadAccess("out-of-bounds", own.site, count, lane, *span, array.argument, len(self.launch.shared))


def _named_home(
    own: _Reached, by_array: Mapping[DeclaredArray, Sequence[_Reached]], arrays: Sequence[DeclaredArray]
) -> DeclaredArray | None:
    """The array that the source names for an address, unless the address may come from another expression."""
    # The compiler takes an array apart if all its indices are constants.
    if not (named := own.access.array) or not any(other.varies for other in by_array[named]):
        return None
    if own.may_be_merged:
        return named if own.varies and own.bytes_in(named) else None
    if own.bytes_in(named):
        return named
    if (
        named.space == "local"
        and not own.varies
        and not any(own.bytes_in(other) for other in arrays if other.space == "local")
    ):
        # A spill has the place of the instruction beside it.
        return None
    twins = (other for other in by_array[named] if other.site.location == own.site.location)
    return named if own.access.has_own_place or not any(other.bytes_in(named) for other in twins) else None
