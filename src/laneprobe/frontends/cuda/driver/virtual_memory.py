"""CUDA's virtual memory management: a program reserves addresses, creates memory, and maps one to the other.

Kernels may cross from one mapping into the next, so neighbours that the GPU may access make one allocation of the heap.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count

from laneprobe.arrays import Array
from laneprobe.frontends.native.process import Process
from laneprobe.frontends.native.stub.calls import Part, api
from laneprobe.frontends.native.stub.heap import Heap, cells
from laneprobe.frontends.native.stub.status import Refusal, Status, require
from laneprobe.measurements.faults import POISON

_GRANULARITY = 2 << 20
_PINNED = _ON_DEVICE = 1


@dataclass(eq=False)
class _PhysicalMemory:
    size: int
    is_accessible: bool = False
    content: Array | None = None
    """What it held when it was last unmapped."""


def _is_granular(size: int) -> bool:
    return size > 0 and not size % _GRANULARITY


class VirtualMemory(Part):
    def __init__(self, process: Process, heap: Heap, poisons: bool) -> None:
        super().__init__(process)
        self._heap, self._poisons, self._numbers = heap, poisons, count(1)
        self._reserved: dict[int, range] = {}
        self._handles: dict[int, _PhysicalMemory] = {}
        self._mapped: dict[int, _PhysicalMemory] = {}
        """By address."""

    def _check_location(self, place: int, device: int) -> None:
        if place != _ON_DEVICE:
            raise Refusal(Status.NotSupported, "the emulator's virtual memory is only for the GPU, not for the host")
        require(not device, Status.InvalidDevice)

    @api("cuMemGetAllocationGranularity")
    def granularity(self, out: int) -> None:
        self._give(out, "Q", _GRANULARITY)

    @api("cuMemAddressReserve")
    def reserve(self, out: int, size: int, alignment: int) -> None:
        require(_is_granular(size) and not alignment & alignment - 1)
        alignment = max(alignment, _GRANULARITY)
        start = self._heap.reserve(size + alignment)
        start += -start % alignment
        self._give(out, "Q", start)
        self._reserved[start] = range(start, start + size)

    @api("cuMemAddressFree")
    def free(self, start: int, size: int) -> None:
        addresses = range(start, start + size)
        require(self._reserved.get(start) == addresses and not any(mapped in addresses for mapped in self._mapped))
        del self._reserved[start]

    @api("cuMemCreate")
    def create(self, out: int, size: int, properties: int) -> None:
        kind, _, place, device = self._take(properties, "4i")
        require(kind == _PINNED and _is_granular(size))
        self._check_location(place, device)
        require(size <= self._heap.capacity - self._heap.used, Status.OutOfMemory)
        self._give(out, "Q", handle := next(self._numbers))
        self._handles[handle] = _PhysicalMemory(size)
        self._heap.used += size

    @api("cuMemRelease")
    def release(self, handle: int) -> None:
        """The memory lasts until it is unmapped too."""
        require(handle in self._handles)
        if (memory := self._handles.pop(handle)) not in self._mapped.values():
            self._heap.used -= memory.size

    @api("cuMemMap")
    def map(self, start: int, size: int, offset: int, handle: int) -> None:
        require(handle in self._handles and _is_granular(size) and not start % _GRANULARITY)
        require(any(start in addresses and start + size <= addresses.stop for addresses in self._reserved.values()))
        require(not any(at < start + size and start < at + other.size for at, other in self._mapped.items()))
        memory = self._handles[handle]
        if offset or size != memory.size or memory in self._mapped.values():
            raise Refusal(
                Status.NotSupported, "the emulator maps a handle's memory whole, and at one address at a time"
            )
        if memory.content is not None:
            cells(start, size)[:], memory.content = memory.content, None
        elif self._poisons:
            cells(start, size).view("<u4")[:] = POISON
        self._mapped[start] = memory

    @api("cuMemSetAccess")
    def set_access(self, start: int, size: int, descriptions: int, number: int) -> None:
        require(number)
        mappings = self._mappings(start, size)
        for index in range(number):
            place, device, protection = self._take(descriptions + 12 * index, "3i")
            self._check_location(place, device)
            for memory in mappings.values():
                memory.is_accessible = bool(protection)
        self._update_heap()

    @api("cuMemUnmap")
    def unmap(self, start: int, size: int) -> None:
        for address, memory in self._mappings(start, size).items():
            del self._mapped[address]
            memory.is_accessible = False
            if memory in self._handles.values():
                memory.content = cells(address, memory.size).copy()
            else:
                self._heap.used -= memory.size
        self._heap.clear_pages(start, size)
        self._update_heap()

    def _mappings(self, start: int, size: int) -> dict[int, _PhysicalMemory]:
        """Those that fill these addresses exactly."""
        found, address = {}, start
        while address < start + size and address in self._mapped:
            found[address] = self._mapped[address]
            address += found[address].size
        require(found and address == start + size)
        return found

    def _accessible_spans(self) -> Iterable[tuple[int, int]]:
        starts_by_end: dict[int, int] = {}
        for start in sorted(self._mapped):
            if (memory := self._mapped[start]).is_accessible:
                starts_by_end[start + memory.size] = starts_by_end.pop(start, start)
        return ((start, end) for end, start in starts_by_end.items())

    def _update_heap(self) -> None:
        spans = set(self._accessible_spans())
        for allocation in [allocation for allocation in self._heap.live.values() if allocation.kind == "mapped"]:
            if (allocation.start, allocation.end) in spans:
                spans.remove((allocation.start, allocation.end))
            else:
                self._heap.release(allocation)
        for start, end in sorted(spans):
            self._heap.add(start, end - start, "mapped")
