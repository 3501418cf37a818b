"""The memory that kernels may touch. No two allocations share an address, so freed memory stays recognisable."""

import ctypes
import mmap
from bisect import bisect_right, insort
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from laneprobe.arrays import Array
from laneprobe.engines.host_launch import Region
from laneprobe.frontends.native.process import Process, window
from laneprobe.frontends.native.stub.status import Refusal, Status, require
from laneprobe.isa.demangler import demangled
from laneprobe.measurements.faults import EarlierLaunch

_PAGE = mmap.PAGESIZE
_CHUNK = 256 << 20
_WIDEST_GAP = 64 << 20

Kind = Literal["device", "managed", "host", "registered", "mapped", "module"]


@dataclass(eq=False)
class HeapAllocation:
    start: int
    size: int
    kind: Kind
    number: int
    """Counts the program's allocations from 1."""
    flags: int = 0
    label: str = ""
    """The symbol, if it is a variable's."""
    variables: Collection[tuple[int, int]] = ()
    """The address and the size of each, if it is a module's image."""
    is_freed: bool = False
    writer: EarlierLaunch | None = None
    """The launch that last wrote to it, if that is known."""

    @property
    def end(self) -> int:
        return self.start + self.size

    @property
    def name(self) -> str:
        return "" if self.kind == "module" else demangled(self.label) or f"allocation {self.number}"


def cells(address: int, size: int) -> Array:
    """The bytes at an address that this process has too."""
    return Region.of_host("", address, size).data


class Heap:
    def __init__(self, process: Process, capacity: int) -> None:
        self._process, self.capacity, self.used = process, capacity, 0
        self.live: dict[int, HeapAllocation] = {}
        self._all: dict[int, HeapAllocation] = {}
        self._texts: dict[str, int] = {}
        self._starts: list[int] = []
        self._chunks: list[range] = []
        self._free = self._end = self._count = 0
        self._madvise = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_uint64] * 3)(("madvise", ctypes.CDLL(None)))

    def reserve(self, size: int) -> int:
        """Pages of zeros, between gaps as large as they are, so that a stray access seldom finds a neighbour."""
        pages = size + -size % _PAGE
        gap = min(max(pages, _PAGE), _WIDEST_GAP)
        if self._free + pages + 2 * gap > self._end:
            length = max(pages + 2 * gap, _CHUNK)
            try:
                self._free = self._process.share(length)
            except (MemoryError, OSError):
                raise Refusal(Status.OutOfMemory) from None
            self._end = self._free + length
            is_joined = self._chunks and self._chunks[-1].stop == self._free
            self._chunks.append(range(self._chunks.pop().start if is_joined else self._free, self._end))
        start, self._free = self._free + gap, self._free + pages + 2 * gap
        return start

    def text(self, text: str) -> int:
        """The address of a C string that lasts."""
        if text not in self._texts:
            self._texts[text] = self.reserve(len(data := text.encode()) + 1)
            window(self._texts[text], len(data))[:] = data
        return self._texts[text]

    def is_reserved(self, address: int) -> bool:
        return any(address in chunk for chunk in self._chunks)

    def allocate(self, size: int, kind: Kind, flags: int = 0, label: str = "") -> HeapAllocation:
        require(size <= self.capacity - self.used, Status.OutOfMemory)
        allocation = self.add(self.reserve(size), size, kind, flags, label)
        self.used += size * (kind == "device")
        return allocation

    def add(self, start: int, size: int, kind: Kind, flags: int = 0, label: str = "") -> HeapAllocation:
        self._count += kind != "module" and not label
        self._all[start] = self.live[start] = HeapAllocation(start, size, kind, self._count, flags, label)
        insort(self._starts, start)
        return self.live[start]

    def release(self, allocation: HeapAllocation) -> None:
        allocation.is_freed = True
        del self.live[allocation.start]
        if allocation.kind in ("registered", "mapped"):
            # Its addresses are the program's to use again.
            del self._all[allocation.start], self._starts[bisect_right(self._starts, allocation.start) - 1]
        else:
            self.used -= allocation.size * (allocation.kind == "device")
            self.clear(allocation)

    def revive(self, allocation: HeapAllocation) -> None:
        """Makes freed device memory live again, at its old address."""
        require(allocation.size <= self.capacity - self.used, Status.OutOfMemory)
        allocation.is_freed, allocation.writer, self.live[allocation.start] = False, None, allocation
        self.used += allocation.size

    def clear(self, allocation: HeapAllocation) -> None:
        self.clear_pages(allocation.start, allocation.size)

    def clear_pages(self, start: int, size: int) -> None:
        """Gives them back to the system, which makes them zeros."""
        self._madvise(start, size + -size % _PAGE, mmap.MADV_REMOVE)

    def find(self, address: int) -> HeapAllocation | None:
        """Freed or not."""
        at = bisect_right(self._starts, address) - 1
        allocation = self._all[self._starts[at]] if at >= 0 else None
        return allocation if allocation and address < allocation.end else None

    def find_live(self, address: int) -> HeapAllocation | None:
        allocation = self.find(address)
        return None if allocation is None or allocation.is_freed else allocation

    def pointed_to(self, data: bytes) -> Iterator[tuple[int, HeapAllocation]]:
        """Each word of the data that points into an allocation, by its offset."""
        for at, word in enumerate(np.frombuffer(data, "<u8", len(data) // 8).tolist()):
            if word > _PAGE and (allocation := self.find(word)):
                yield 8 * at, allocation
