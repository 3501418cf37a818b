"""Checks each shared and local array against its own size, where only the source says which array an access means.

That knowledge can be wrong in two ways: the compiler merges accesses and drops their lines, and the arrays' addresses
in shared memory are worked out and not read. So the run first notes where each instruction went, and is judged after.
"""

import ctypes
from collections.abc import Iterator, Sequence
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

    @property
    def varies(self) -> bool:
        return bool(self.stretches["highest"].max() - self.stretches["lowest"].min() >= self.site.operation.width)

    @property
    def may_be_merged(self) -> bool:
        return self.site.operation.addresses > 1 or self.site.operation.width > self.access.array.element_size


class ArrayDetector(Detector):
    kinds = frozenset({C.ACCESS_EVENT, C.ATOMIC_EVENT})
    checks = ("shared-arrays", "local-arrays")

    def __init__(self, launch: WatchedLaunch) -> None:
        super().__init__(launch)
        self._read = load_library("arrays.c", launch.target.wave_size, launch.cache).read_arrays
        self._arrays, self._accesses = launch.arrays.arrays, launch.arrays.accesses
        self._rows = np.full(len(launch.instructions), -1, np.int32)
        self._rows[list(self._accesses)] = range(len(self._accesses))
        self._spaces = np.array([SPACES[access.array.space] for access in self._accesses.values()], np.uint8)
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
        words = batch.pointer, *tables, len(self._edges) - 1, *self.launch.grid[:2], self._reaches.ctypes.data
        self._read(*map(ctypes.c_uint64, words))

    def finish(self) -> Iterator[BadAccess]:
        by_array: dict[DeclaredArray, list[_Reached]] = {}
        for (index, access), addresses in zip(self._accesses.items(), self._reaches, strict=True):
            opcode, location = self.launch.instructions[index]
            site = Site(location, opcode, access.operation)
            for stretches in (own[own["bytes"] > 0] for own in addresses if own["bytes"].any()):
                by_array.setdefault(access.array, []).append(_Reached(site, access, stretches))
        doubted = self._doubted(by_array)
        if doubted:
            self.obstacle = "the addresses of some shared arrays could not be worked out"
        for reached in by_array.values():
            # The compiler takes an array apart if all its indices are constants.
            if any(own.varies for own in reached):
                for own in reached:
                    if (home := self._home(own, reached)) and home not in doubted and not own.inside(home).all():
                        yield self._fault(own, home)

    def _doubted(self, by_array: dict[DeclaredArray, list[_Reached]]) -> set[DeclaredArray]:
        """The shared arrays from the first one on that its own accesses never reached."""
        misplaced = [
            min(array.start, *(int(own.stretches["lowest"].min()) for own in reached))
            for array, reached in by_array.items()
            if array.space == "lds"
            and not any(own.inside(array).any() for own in reached)
            and not all(own.may_be_merged for own in reached)
        ]
        return {array for array in self._arrays if array.space == "lds" and array.end > min(misplaced, default=_FAR)}

    def _home(self, own: _Reached, all_of_array: Sequence[_Reached]) -> DeclaredArray | None:
        """The array that an address is meant to stay in, if that is certain."""
        named = own.access.array
        if own.may_be_merged and not own.varies:
            return None
        if own.inside(named).any():
            return named
        others = [array for array in self._arrays if array.space == named.space and own.inside(array).any()]
        if own.may_be_merged:
            # Local arrays whose lives are apart may share their bytes.
            is_one = own.site.operation.addresses > 1 and named.space == "lds" and others
            return max(others, key=lambda array: own.stretches["bytes"][own.inside(array)].sum()) if is_one else None
        if named.space == "local" and not (others or own.varies):
            # A spill has the place of the instruction beside it.
            return None
        twins = (other for other in all_of_array if other.site.location == own.site.location)
        is_borrowed = not own.access.has_own_place and any(other.inside(named).any() for other in twins)
        return None if is_borrowed else named

    def _fault(self, own: _Reached, array: DeclaredArray) -> BadAccess:
        outside, (width, height, _) = own.stretches[~own.inside(array)], self.launch.grid
        block, thread = divmod(int(outside["first"].min()), _MOST_THREADS)
        lane = Lane((block % width, block // width % height, block // (width * height)), thread)
        count = -(-int(outside["bytes"].sum()) // min(array.element_size, own.site.operation.width))
        span = int(outside["lowest"].min()) - array.start, int(outside["highest"].max()) - array.start
        return BadAccess("out-of-bounds", own.site, count, lane, *span, array.argument, len(self.launch.shared))
