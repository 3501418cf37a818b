"""An AMD GPU's memory and events, through the HIP runtime."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, cached_property, partial
from pathlib import Path

from laneprobe.arrays import Array
from laneprobe.drivers.hip import NOT_READY, Runtime
from laneprobe.engines.gpu.device import Device, DeviceBusy
from laneprobe.engines.gpu.launches import wait_patiently
from laneprobe.errors import DriverError

_NON_BLOCKING, _PORTABLE_AND_MAPPED = 1, 3
_LOW_PRIORITY, _HIGH_PRIORITY = 1, -1
_WALL_CLOCK_RATE = 10017
_LEAST_BYTES = 1 << 16
_KEPT_BYTES = 256 << 20


class HipDevice(Device):
    """An AMD GPU. A copy raises `DeviceBusy` when running kernels hold all the hardware queues that it could use."""

    def __init__(self, runtime: Runtime, ordinal: int) -> None:
        self._runtime, self._ordinal = runtime, ordinal
        self._priorities = [_LOW_PRIORITY, _HIGH_PRIORITY]
        self._stream_with = cache(partial(runtime.get, "hipStreamCreateWithPriority", _NON_BLOCKING))
        self._spare: list[tuple[int, int]] = []
        """Sizes and addresses."""
        self._lent: dict[int, int] = {}
        """Sizes by address."""
        self._of_queues: dict[tuple[int, int], tuple[int, int]] = {}

    @cached_property
    def _marker(self) -> int:
        return self._runtime.get("hipEventCreate")

    def _idle_stream(self) -> int:
        """A stream of the engine's with no kernel ahead of it in its hardware queue.

        Streams of one priority share four queues, and few programs use the low one. A stream with a CU mask would get
        a queue to itself, but it waits for the null stream.
        """
        for _ in range(len(self._priorities)):
            self._runtime.call("hipEventRecord", self._marker, stream := self._stream_with(self._priorities[0]))
            wait_patiently(partial(self.has_happened, self._marker))
            if self.has_happened(self._marker):
                return stream
            self._priorities.reverse()
        raise DeviceBusy("the program's kernels held each hardware queue that laneprobe could use")

    def allocate(self, size: int) -> int:
        return self._runtime.get("hipMalloc", size)

    def clear(self, address: int, size: int) -> None:
        self._runtime.complete("hipMemsetAsync", address, 0, size, self._idle_stream())

    def fill(self, address: int, size: int, word: int) -> None:
        self._runtime.complete("hipMemsetD32Async", address, word, size // 4, self._idle_stream())

    def copy_in(self, address: int, data: bytes) -> None:
        self._runtime.copy_in(address, data, self._idle_stream())

    def copy_out(self, address: int, size: int) -> bytes:
        return self._runtime.copy_out(address, size, self._idle_stream())

    def allocation_around(self, address: int) -> range | None:
        if self._runtime.status("hipMemGetAddressRange", start := bytearray(8), size := bytearray(8), address):
            return None
        first = int.from_bytes(start, "little")
        return range(first, first + int.from_bytes(size, "little"))

    def memory_of(self, stream: int, size: int) -> int:
        """Memory that the launches of one stream share. Freeing what is too small would wait for the GPU."""
        room, address = self._of_queues.get(queue := self._runtime.queue_of(stream), (0, 0))
        if room < size:
            room, address = self._of_queues[queue] = 2 * size, self.allocate(2 * size)
        return address

    def pin(self, path: Path, words: Array) -> int:
        return self.reach(words, str(path))

    def reach(self, words: Array, name: str = "the memory for its results") -> int:
        """As `pin`, for a file that may have no path."""
        if not (address := self._runtime.host_address(words)):
            raise DriverError(f"the program cannot map {name}")
        self._runtime.call("hipHostRegister", address, words.nbytes, _PORTABLE_AND_MAPPED)
        return self._runtime.get("hipHostGetDevicePointer", address, 0)

    @contextmanager
    def lend(self, size: int, opening: Callable[[int], bytes], stream: int) -> Iterator[int]:
        room, address = self._take(size)
        try:
            self.clear(address, size)
            self.copy_in(address, opening(address))
            yield address
        except Exception:
            self._spare.append((room, address))
            raise
        self._lent[address] = room

    def take_back(self, address: int) -> None:
        self._spare.append((self._lent.pop(address), address))

    def _take(self, size: int) -> tuple[int, int]:
        if fitting := [memory for memory in self._spare if memory[0] >= size]:
            self._spare.remove(memory := min(fitting))
            return memory
        # Freeing waits for the whole GPU, so it is left until much is idle and no launch of ours is running.
        while not self._lent and sum(room for room, _ in self._spare) > _KEPT_BYTES:
            self._runtime.call("hipFree", self._spare.pop()[1])
        room = max(size + size // 4, _LEAST_BYTES)
        return room, self.allocate(room)

    def record(self, stream: int, is_timed: bool = True) -> int:
        self._runtime.call("hipEventRecord", event := self._runtime.get("hipEventCreate"), stream)
        return event

    def record_now(self) -> int:
        event = self.record(self._idle_stream())
        while not self.has_happened(event):
            time.sleep(0)
        return event

    def has_happened(self, event: int) -> bool:
        status = self._runtime.event_status(event)
        self._runtime.check("hipEventElapsedTime", status * (status != NOT_READY))
        return not status

    def milliseconds(self, first: int, second: int) -> float:
        self._runtime.call("hipEventElapsedTime", result := bytearray(4), first, second)
        return float(memoryview(result).cast("f")[0])

    def release(self, event: int, is_timed: bool = True) -> None:
        self._runtime.call("hipEventDestroy", event)

    def clock_fields(self) -> Mapping[str, int]:
        """The nanoseconds in a tick of `s_memrealtime`."""
        kilohertz = self._runtime.get("hipDeviceGetAttribute", _WALL_CLOCK_RATE, self._ordinal)
        return {"TICK_NS": round(1e6 / (kilohertz or 1e6))}
