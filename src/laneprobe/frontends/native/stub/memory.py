"""Allocating, freeing and asking about memory."""

from laneprobe.frontends.native.process import Process
from laneprobe.frontends.native.stub.calls import Ordinal, Part, Unsigned, api
from laneprobe.frontends.native.stub.heap import Heap, HeapAllocation, Kind, cells
from laneprobe.frontends.native.stub.reach import ReachableMemory
from laneprobe.frontends.native.stub.status import Refusal, Status, require
from laneprobe.measurements.faults import POISON

_POOL = 0xB0


class MemoryCalls(Part):
    pitch: int
    """Rows are padded to a multiple of this."""

    def __init__(self, process: Process, heap: Heap, reach: ReachableMemory, poisons: bool) -> None:
        super().__init__(process)
        self._heap, self._reach, self._poisons = heap, reach, poisons
        self._of_graphs: dict[int, HeapAllocation] = {}
        self._most_of_graphs = 0

    def _allocate(self, out: int, size: int, kind: Kind, flags: int = 0) -> None:
        self._give(out, "Q", 0)
        if size:
            self._poison(allocation := self._heap.allocate(size, kind, flags))
            self._give(out, "Q", allocation.start)

    def _poison(self, allocation: HeapAllocation) -> None:
        if self._poisons and allocation.kind == "device":
            cells(allocation.start, allocation.size + -allocation.size % 4).view("<u4")[:] = POISON

    def reserve(self, size: int) -> HeapAllocation:
        """The memory of a graph's node. It counts as freed until `commit`."""
        require(size)
        self._heap.release(allocation := self._heap.allocate(size, "device"))
        self._of_graphs[allocation.start] = allocation
        return allocation

    def is_reserved(self, pointer: int) -> bool:
        return pointer in self._of_graphs

    def commit(self, allocation: HeapAllocation) -> None:
        self._heap.revive(allocation)
        self._poison(allocation)
        self._most_of_graphs = max(self._most_of_graphs, self._used_by_graphs())

    def _used_by_graphs(self) -> int:
        return sum(allocation.size for allocation in self._of_graphs.values() if not allocation.is_freed)

    @api("hipDeviceGetGraphMemAttribute", "cuDeviceGetGraphMemAttribute")
    def graph_memory(self, device: Ordinal, attribute: Unsigned, out: int) -> None:
        """The odd attributes are peaks. No more is reserved than is used."""
        require(attribute < 4)
        self._give(out, "Q", self._most_of_graphs if attribute % 2 else self._used_by_graphs())

    @api("hipDeviceSetGraphMemAttribute", "cuDeviceSetGraphMemAttribute")
    def reset_graph_peak(self, device: Ordinal, attribute: Unsigned) -> None:
        require(attribute in (1, 3))
        self._most_of_graphs = 0

    def is_on_device(self, pointer: int) -> bool:
        allocation = self._heap.find(pointer)
        return allocation is not None and allocation.kind not in ("host", "registered")

    @api(
        "hipMalloc",
        "hipExtMallocWithFlags",
        "hipMallocAsync",
        "hipMallocFromPoolAsync",
        "cuMemAlloc",
        "cuMemAllocAsync",
        "cuMemAllocFromPoolAsync",
    )
    def allocate(self, out: int, size: int) -> None:
        self._allocate(out, size, "device")

    @api("hipMallocManaged", "cuMemAllocManaged")
    def allocate_managed(self, out: int, size: int, flags: Unsigned) -> None:
        self._allocate(out, size, "managed", flags)

    @api("hipHostMalloc", "hipHostAlloc", "cuMemHostAlloc")
    def allocate_host(self, out: int, size: int, flags: Unsigned) -> None:
        self._allocate(out, size, "host", flags)

    @api("hipMallocHost", "hipMemAllocHost", "cuMemAllocHost")
    def allocate_plain_host(self, out: int, size: int) -> None:
        self._allocate(out, size, "host")

    @api("hipMallocPitch", "hipMemAllocPitch", "cuMemAllocPitch")
    def allocate_rows(self, out: int, pitch_out: int, width: int, height: int) -> None:
        require(pitch_out)
        self.allocate(out, (pitch := width + -width % self.pitch) * height)
        self._give(pitch_out, "Q", pitch)

    @api("hipFree", "hipFreeAsync", "hipHostFree", "hipFreeHost", "cuMemFree", "cuMemFreeAsync", "cuMemFreeHost")
    def free(self, pointer: int) -> None:
        if pointer:
            allocation = self._heap.live.get(pointer)
            if allocation is None or allocation.label or allocation.kind in ("registered", "mapped", "module"):
                raise Refusal(Status.InvalidValue)
            self._heap.release(allocation)

    @api("hipDeviceReset")
    def reset(self) -> None:
        for allocation in list(self._heap.live.values()):
            if not allocation.label and allocation.kind not in ("mapped", "module"):
                self._reach.forget(allocation)
                self._heap.release(allocation)

    @api("hipHostRegister", "cuMemHostRegister")
    def register(self, pointer: int, size: int, flags: Unsigned) -> None:
        require(pointer and size)
        overlaps = any(
            allocation.start < pointer + size and pointer < allocation.end for allocation in self._heap.live.values()
        )
        require(not overlaps, Status.HostMemoryAlreadyRegistered)
        require(self._reach.is_mapped(pointer, size) and not self._heap.find(pointer))
        self._reach.adopt(self._heap.add(pointer, size, "registered", flags))

    @api("hipHostUnregister", "cuMemHostUnregister")
    def unregister(self, pointer: int) -> None:
        require(pointer)
        allocation = self._heap.live.get(pointer)
        if allocation is None or allocation.kind != "registered":
            raise Refusal(Status.HostMemoryNotRegistered)
        self._reach.forget(allocation)
        self._heap.release(allocation)

    def _holding(self, pointer: int) -> HeapAllocation:
        if (allocation := self._heap.find_live(pointer) or self._reach.as_device(pointer)) is None:
            raise Refusal(Status.InvalidValue)
        return allocation

    @api("hipHostGetDevicePointer", "cuMemHostGetDevicePointer")
    def device_pointer(self, out: int, pointer: int) -> None:
        self._holding(pointer)
        self._give(out, "Q", pointer)

    @api("hipHostGetFlags", "cuMemHostGetFlags")
    def host_flags(self, out: int, pointer: int) -> None:
        self._give(out, "I", self._holding(pointer).flags)

    @api("hipMemGetInfo", "cuMemGetInfo")
    def room(self, free: int, total: int) -> None:
        self._give_wanted("Q", (free, self._heap.capacity - self._heap.used), (total, self._heap.capacity))

    @api("hipMemGetAddressRange", "cuMemGetAddressRange")
    def extent(self, start: int, size: int, pointer: int) -> None:
        if (allocation := self._heap.find_live(pointer)) is None:
            raise Refusal(Status.NotFound)
        self._give_wanted("Q", (start, allocation.start), (size, allocation.size))

    @api(
        "hipMemPrefetchAsync",
        "hipMemPrefetchAsync_v2",
        "hipMemAdvise",
        "hipMemAdvise_v2",
        "cuMemPrefetchAsync",
        "cuMemAdvise",
    )
    def hint(self, pointer: int, size: int) -> None:
        allocation = self._heap.find_live(pointer)
        require(pointer and size and (allocation is None or pointer + size <= allocation.end))

    @api("hipDeviceGetDefaultMemPool", "hipDeviceGetMemPool", "cuDeviceGetDefaultMemPool", "cuDeviceGetMemPool")
    def default_pool(self, out: int, device: Ordinal) -> None:
        self.create_pool(out)

    @api("hipMemPoolCreate", "cuMemPoolCreate")
    def create_pool(self, out: int) -> None:
        self._give(out, "Q", _POOL)

    @api(
        "hipMemPoolDestroy", "hipMemPoolTrimTo", "hipMemPoolSetAttribute", "hipMemPoolSetAccess", "hipDeviceSetMemPool",
        "cuMemPoolDestroy", "cuMemPoolTrimTo", "cuMemPoolSetAccess", "cuDeviceSetMemPool",
        "hipStreamAttachMemAsync", "cuStreamAttachMemAsync",
    )  # fmt: skip
    def nothing(self) -> None: ...
