"""Taints, and the shadow registers that hold them.

A taint is a kind with an index, and 0 is none. A pointer has its taint on the lowest byte of its upper word, and a NaN
or an infinity on its highest byte. Such a taint counts only while the value still is one, so a stale one does no harm.
An infinity with no taint is deliberate or was loaded. Where two meet, the greater wins: that of the first origin.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from laneprobe.arrays import Array, Flags
from laneprobe.engines.emulator.amdgcn.cells import SCALARS
from laneprobe.engines.emulator.amdgcn.waves import LANES, Cohort

INDEX = (1 << 28) - 1
GUESSED = 1 << 28
"""Loaded from memory of no known float type, with bits that a NaN could have."""
KNOWN = 2 << 28
"""A NaN whose origin is a fault of its own, which is reported already."""
GIVEN = 3 << 28
"""A NaN that is a constant, or that an atomic found in memory."""
MADE = 4 << 28
LOADED = 5 << 28
"""A NaN that was there before any that the launch made."""
DROPPED = 5 << 28
"""Added to a NaN's taint, on the deliberate infinity that a maximum or a minimum gave in its place."""
POINTER = 11 << 28
"""The index is the argument's position."""
DOUBTFUL = 12 << 28
"""On each byte of a read that is a fault only if its value matters."""

NONE = np.zeros((1, 1), np.uint32)
_MOST_ROWS = 1 << 21


def only(taints: Array, lowest: int, highest: int | None = None) -> Array:
    """The taints of one kind, or of a range of kinds."""
    return np.asarray(taints * ((taints >= lowest) & (taints <= (highest or lowest) + INDEX)))


def of_nans(taints: Array) -> Array:
    """The taints of NaNs that arithmetic uses, which makes them floats whatever memory they came from."""
    return np.asarray(only(taints, GUESSED, LOADED) + (only(taints, GUESSED) != 0) * np.uint32(LOADED - GUESSED))


class CauseTable:
    """The cause behind each taint's index: an entry, and a row of numbers in it. Earlier ones have greater taints."""

    def __init__(self) -> None:
        self._entries: list[tuple[Any, Array]] = []
        self._starts = [0]

    def add(self, kind: int, entry: Any, rows: Array = NONE[:, :0]) -> Array:
        """A taint for each row. Once memory would grow too far, all of an entry's share its first row."""
        count = len(rows)
        rows = rows if self._starts[-1] < _MOST_ROWS else rows[:1].copy()
        numbers = self._starts[-1] + np.arange(count, dtype=np.uint32) % len(rows)
        self._entries.append((entry, rows))
        self._starts.append(self._starts[-1] + len(rows))
        return np.asarray(kind + INDEX - numbers)

    def look_up(self, taints: Array) -> Iterator[tuple[Any, Array, Array, Array]]:
        """Each entry with its rows, the positions of the taints that mean it, and the row that each of those means."""
        numbers = INDEX - (taints & INDEX).astype(np.int64)
        which = np.searchsorted(self._starts, numbers, side="right") - 1
        for at in np.unique(which).tolist():
            positions = np.flatnonzero(which == at)
            entry, rows = self._entries[at]
            yield entry, rows, positions, numbers[positions] - self._starts[at]


class Shadow:
    """By the number of a byte, its taint in each wave and lane. A scalar register has lanes too, for a lane mask."""

    def __init__(self, waves: int) -> None:
        self._shape = waves, LANES
        self._held: dict[int, Array] = {}
        """Only bytes that have a taint somewhere. The arrays are shared, and never changed."""

    def holds(self, keys: Iterable[int]) -> bool:
        return not self._held.keys().isdisjoint(keys)

    def fill(self, key: int, taint: int) -> None:
        self._held[key] = np.full(self._shape, taint, np.uint32)

    def get(self, waves: Cohort, key: int) -> Array:
        held = self._held.get(key)
        return NONE if held is None else held[waves.rows]

    def doubts(self, waves: Cohort, keys: Iterable[int]) -> Array:
        found = NONE
        for key in self._held.keys() & keys:
            if (taints := self.get(waves, key)).max() >= DOUBTFUL:
                found = np.maximum(found, only(taints, DOUBTFUL))
        return found

    def put(self, waves: Cohort, key: int, taints: Array, lanes: Flags | None) -> None:
        old = self._held.get(key)
        if old is None and taints is NONE:
            return
        lanes = None if key >= 4 * SCALARS else lanes
        if lanes is None and waves.size == self._shape[0]:
            new, has_any = np.broadcast_to(taints, self._shape), taints.any()
        else:
            new = np.zeros(self._shape, taints.dtype) if old is None else old.copy()
            new[waves.rows] = taints if lanes is None else np.where(lanes, taints, new[waves.rows])
            has_any = new.any()
        if has_any:
            self._held[key] = new
        else:
            self._held.pop(key, None)

    def clear(self, waves: Cohort, keys: Iterable[int], lanes: Flags | None) -> None:
        for key in self._held.keys() & keys:
            self.put(waves, key, NONE, lanes)
