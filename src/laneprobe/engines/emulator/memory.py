"""Global memory: the regions that a kernel may touch, and a journal that undoes a launch's writes."""

import weakref
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from laneprobe.arrays import Array, Flags
from laneprobe.engines.host_launch import ALIGNMENT, Region
from laneprobe.isa.amd.program import CODE_BASE, RUNTIME_BASE

_CHUNK = 1 << 14
_WORD = 4
_LARGE = 16 << 20
_spare_rooms: dict[int, Array] = {}
_NEARBY, _JUST_MISSED, _NEAR_NULL = 1 << 32, 1 << 12, 1 << 12

NO_HEAP, NO_PRINTF_BUFFER = RUNTIME_BASE + (2 << 32), RUNTIME_BASE + (3 << 32)
"""A kernel is given these addresses for what the emulator lacks, so that only one that uses it is stopped."""
MISSING = {
    NO_HEAP >> 32: "of the heap: the emulator does not implement malloc, free, new and delete in kernels",
    NO_PRINTF_BUFFER >> 32: "of the buffer for printf, which the emulator lacks: build without -mprintf-kind=buffered",
}


class Chunk(NamedTuple):
    """A part of a region that a launch wrote to."""

    address: int
    live: Array
    """The memory itself."""
    written: Array
    """A copy of it."""


class Backup:
    """The earlier bytes of one region. Each chunk is copied before its first write."""

    def __init__(self, data: Array) -> None:
        self._data, self.kept = data, _room_for(self, len(data))
        self.saved = np.zeros(-(-len(data) // _CHUNK), bool)

    def save(self, start: int, end: int) -> None:
        first, last = start // _CHUNK, (end - 1) // _CHUNK
        for at in ((first + np.flatnonzero(~self.saved[first : last + 1])) * _CHUNK).tolist():
            self.kept[at : at + _CHUNK] = self._data[at : at + _CHUNK]
        self.saved[first : last + 1] = True

    def chunks(self) -> Iterator[tuple[int, Array]]:
        """The parts of the region that were written, after their offsets."""
        for at in (np.flatnonzero(self.saved) * _CHUNK).tolist():
            yield at, self._data[at : at + _CHUNK]

    def restore(self, exchanges: bool) -> None:
        for at in (np.flatnonzero(self.saved) * _CHUNK).tolist():
            chunk = slice(at, at + _CHUNK)
            if exchanges:
                self._data[chunk], self.kept[chunk] = self.kept[chunk], self._data[chunk].copy()
            else:
                self._data[chunk] = self.kept[chunk]


def _room_for(backup: Backup, size: int) -> Array:
    """Fresh pages take longer to get than to fill, so a large backup's memory serves the next of its size."""
    if size < _LARGE:
        return np.empty(size, np.uint8)
    if (room := _spare_rooms.pop(size, None)) is None:
        _spare_rooms.clear()
        room = np.empty(size, np.uint8)
    weakref.finalize(backup, _spare_rooms.__setitem__, size, room)
    return room


class Journal:
    def __init__(self) -> None:
        self._backups: dict[tuple[int, int], Backup] = {}

    def backup(self, start: int, data: Array) -> Backup:
        key = start, len(data)
        if key not in self._backups:
            self._backups[key] = Backup(data)
        return self._backups[key]

    def undo(self, for_now: bool = False) -> None:
        """Restores memory, latest backup first: a region that grew has a new backup of bytes already written."""
        for backup in reversed(self._backups.values()):
            backup.restore(exchanges=for_now)

    def take_over(self, undone: "Journal") -> None:
        """Starts with the bytes that an undone run kept, so that the next run need not copy them again."""
        self._backups = undone._backups

    def chunks(self, known: Mapping[int, Chunk]) -> dict[int, Chunk]:
        """What memory holds now, by address. A chunk that is as it was in `known` is not copied again."""
        found = {}
        for (start, _), backup in self._backups.items():
            for offset, live in backup.chunks():
                earlier = known.get(address := start + offset)
                is_same = earlier and np.array_equal(earlier.written, live)
                found[address] = Chunk(address, live, earlier.written if earlier and is_same else live.copy())
        return found

    def redo(self, exchanges: bool = False) -> None:
        """Applies the writes again, after `undo(for_now=True)`. If it `exchanges`, they can be undone again."""
        for backup in self._backups.values():
            backup.restore(exchanges)


class Piece(NamedTuple):
    """The lanes of one access that fall into one region."""

    region: Region
    offsets: Array
    """From the region's start, for every lane. Lanes outside `lanes` hold an offset that is safe to read."""
    lanes: Flags | None


class WildAddress(Exception):
    def __init__(self, address: int, position: int) -> None:
        self.address = address
        self.position = position
        """The lane's flat index in the access."""


class AddressSpace:
    def __init__(self, regions: Iterable[Region], find_more: Callable[[], Iterable[Region]] = tuple) -> None:
        """`find_more` lists every other live allocation. It is slow, so it is called only once an address misses."""
        self.regions: list[Region] = []
        """In the order of their addresses. `add` makes a new list."""
        self._starts: list[int] = []
        self._given = regions = list(regions)
        self._list_others, self._has_all = find_more, False
        self._journal: Journal | None = None
        self.version = 0
        """Grows whenever memory may have changed."""
        self.watching = False
        """While set, a store compares before it writes, so that `version` grows only on a real change."""
        self.add(regions)
        free = 0
        for at, region in enumerate(self.regions):
            # As near to the host's address as the alignment and the region before allow.
            if region.placed_at is None:
                self.regions[at] = replace(region, placed_at=max(region.start, free + ALIGNMENT - 1) & -ALIGNMENT)
            free = self.regions[at].device_address + len(region.data)

    def undoable(self) -> "tuple[AddressSpace, Journal]":
        """The same tensors, for one more run of the launch, and what keeps their bytes as they were before it."""
        memory = AddressSpace(self._given, self._list_others)
        memory._journal = Journal()
        return memory, memory._journal

    def backup(self, region: Region) -> Backup | None:
        """A region's backup. The emulator's own memory, LDS and scratch are made anew for each run, and need none."""
        if self._journal is None or not 0 < region.start < CODE_BASE:
            return None
        # An access may hold a copy of the region that reaches to the end of its last word.
        whole = self.regions[bisect_right(self._starts, region.start) - 1]
        return self._journal.backup(whole.start, whole.data)

    def before_write(self, region: Region, offsets: Array, width: int) -> None:
        if (backup := self.backup(region)) and offsets.size:
            backup.save(int(offsets.min()), int(offsets.max()) + width)

    def extents(self, addresses: Array) -> tuple[Array, Array]:
        """The start and end of the region that holds each address. Where none does, both are 0."""
        which = np.searchsorted(self._starts, addresses, side="right") - 1
        starts, ends = np.array([*((r.start, r.end) for r in self.regions), (0, 0)], np.int64)[which].T
        inside = (starts <= addresses) & (addresses < ends)
        if not inside.all() and self.find_more(int(addresses.flat[inside.argmin()])):
            return self.extents(addresses)
        return starts * inside, ends * inside

    def find_more(self, missed: int) -> bool:
        """Adds every other live allocation, as an address has missed. False if that has been done before."""
        if self._has_all:
            return False
        self._has_all = True
        self.add(self._list_others())
        return True

    def device_address(self, address: int) -> int:
        """What reports call a host address in one of the regions."""
        at = bisect_right(self._starts, address) - 1
        return address if at < 0 else address - self._starts[at] + self.regions[at].device_address

    def add(self, regions: Iterable[Region]) -> None:
        merged: list[Region] = []
        for region in sorted([*self.regions, *regions], key=lambda region: region.start):
            if not merged or region.start >= merged[-1].end:
                merged += [region] if len(region.data) else []
            elif region.end > merged[-1].end:
                whole = Region.of_host(merged[-1].name, merged[-1].start, region.end - merged[-1].start)
                merged[-1] = replace(merged[-1], data=whole.data)
        self.regions, self._starts = merged, [region.start for region in merged]

    def locate(self, base: int, offsets: Array, active: Flags | None, width: int) -> list[Piece]:
        """Split an access at `base + offsets` by region, or raise `WildAddress`. At least one lane is active."""
        if active is not None:
            offsets = np.where(active, offsets, offsets.flat[active.argmax()])
        low, high = base + int(offsets.min()), base + int(offsets.max()) + width
        at = bisect_right(self._starts, low) - 1
        if at < 0 or high > self.regions[at].end:
            return self._locate_each(offsets.astype(np.int64) + base, active, width)
        region = self.regions[at]
        inside: Array
        if offsets.dtype == np.uint32 and len(region.data) < 1 << 30:
            inside = (offsets + np.uint32((base - region.start) & 0xFFFFFFFF)).view(np.int32)
        else:
            inside = offsets.astype(np.int64, copy=False) + (base - region.start)
        return [Piece(region, inside, active)]

    def locate_words(self, base: int, offsets: Array, active: Flags | None) -> list[Piece]:
        """As `locate` for four bytes, but an aligned word may end past its region. It cannot cross a host's page."""
        try:
            return self.locate(base, offsets, active, _WORD)
        except WildAddress:
            misplaced = (offsets.astype(np.int64) + base) % _WORD != 0
            if (misplaced if active is None else misplaced & active).any():
                raise
        pieces = self.locate(base, offsets, active, 1)
        return [piece._replace(region=piece.region.to_word_end()) for piece in pieces]

    def _locate_each(self, addresses: Array, active: Flags | None, width: int) -> list[Piece]:
        which = np.searchsorted(self._starts, addresses, side="right") - 1
        ends = np.array([region.end for region in self.regions] + [-(1 << 62)])
        wild = (which < 0) | (addresses > ends[which] - width)
        if wild.any():
            position = int((wild if active is None else wild & active).argmax())
            if not self.find_more(missed := int(addresses.flat[position])):
                raise WildAddress(missed, position)
            return self._locate_each(addresses, active, width)
        pieces = []
        for at in np.unique(which):
            region, here = self.regions[at], which == at
            lanes = here if active is None else here & active
            pieces.append(Piece(region, np.where(here, addresses - region.start, 0), lanes))
        return pieces

    def describe(self, address: int) -> str:
        """Where a wild address lies, relative to the nearest argument, or to another tensor that it just misses."""

        def distance(region: Region) -> int:
            return max(region.start - address, address - region.end)

        if address >> 32 in MISSING:
            return MISSING[address >> 32]
        named = [region for region in self.regions if region.name and region.start < CODE_BASE]
        close = [r for r in named if distance(r) <= (_JUST_MISSED if r.placed_at is None else _NEARBY)]
        if (near := min(close, key=distance, default=None)) is None or abs(address) < _NEAR_NULL:
            return f"at {address % (1 << 64):#x}, outside every live tensor"
        return f"at byte {address - near.start:,} of {near.name}, whose storage holds {len(near.data):,} bytes"
