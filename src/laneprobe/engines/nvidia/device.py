"""An NVIDIA GPU's memory and events, and its counters: rows for each stream, which a small kernel sums."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from ctypes import byref, c_float, c_uint8, c_uint64, c_void_p
from functools import reduce
from itertools import chain
from pathlib import Path

import numpy as np

from laneprobe.arrays import Array
from laneprobe.drivers import cuda
from laneprobe.engines.gpu.device import Device
from laneprobe.engines.nvidia import pages
from laneprobe.engines.nvidia.checked_launches import helper_kernels
from laneprobe.engines.nvidia.counters import FIELDS, LEAST_ROW_WORDS, ROWS, row_words
from laneprobe.engines.recipe import Call, Value
from laneprobe.errors import DriverError
from laneprobe.isa.nvidia.ptx_writer import Code

_THREADS = 64
_LEAST_COUNTERS = 128
_HEADER_BYTES = 256
MOST_JOBS = 32

Job = tuple[int, int, int]
"""A launch to collect: the address of its rows, its number of counters, and the address of its sums."""


class CudaDevice(Device):
    """An NVIDIA GPU, as the context that is current now. Lent memory is allocated and filled in stream order."""

    def __init__(self, ordinal: int) -> None:
        self._ordinal, self.context, self.own_stream = ordinal, cuda.create("cuCtxGetCurrent"), cuda.new_stream()
        self._spare_events: list[int] = []

    def allocate(self, size: int) -> int:
        return cuda.create("cuMemAlloc_v2", c_void_p(size)).value or 0

    def allocate_cleared(self, size: int) -> int:
        """Allocates zeroed memory, from any thread and also during a capture."""
        cuda.enter_context(self._ordinal)
        with cuda.beside_captures():
            self._complete("cuMemsetD8Async", c_void_p(address := self.allocate(size)), 0, c_void_p(size))
        return address

    def copy_in(self, address: int, data: bytes) -> None:
        self._complete("cuMemcpyHtoDAsync_v2", c_void_p(address), data, c_void_p(len(data)))

    def copy_out(self, address: int, size: int) -> memoryview:
        data = np.empty(size, np.uint8).data
        self._complete("cuMemcpyDtoHAsync_v2", (c_uint8 * size).from_buffer(data), c_void_p(address), c_void_p(size))
        return data

    def allocation_around(self, address: int) -> range | None:
        start, size = c_uint64(), c_uint64()
        if cuda.status_of("cuMemGetAddressRange_v2", byref(start), byref(size), c_void_p(address)):
            return None
        return range(start.value, start.value + size.value)

    def pin(self, path: Path, words: Array) -> int:
        cuda.pin(words)
        return cuda.device_address(words)

    def reach(self, words: Array) -> int:
        """As `pin`, for memory that another context may have pinned."""
        with cuda.beside_captures():
            with suppress(DriverError):
                cuda.pin(words)
            return cuda.device_address(words)

    @contextmanager
    def lend(self, size: int, opening: Callable[[int], bytes], stream: int) -> Iterator[int]:
        memory = cuda.create("cuMemAllocAsync", c_void_p(size), queue := c_void_p(stream))
        try:
            data = opening(memory.value or 0)
            cuda.call("cuMemsetD8Async", memory, 0, c_void_p(size), queue)
            cuda.call("cuMemcpyHtoDAsync_v2", memory, data, c_void_p(len(data)), queue)
            yield memory.value or 0
        except BaseException:
            cuda.status_of("cuMemFreeAsync", memory, queue)
            raise

    def take_back(self, address: int) -> None:
        self._complete("cuMemFreeAsync", c_void_p(address))

    def record(self, stream: int, is_timed: bool = True) -> int:
        if is_timed and self._spare_events:
            event = self._spare_events.pop()
        else:
            event = cuda.create("cuEventCreate", 0 if is_timed else cuda.NO_TIMING).value or 0
        cuda.call("cuEventRecord", c_void_p(event), c_void_p(stream))
        return event

    def record_now(self) -> int:
        cuda.call("cuEventSynchronize", c_void_p(event := self.record(self.own_stream.value or 0)))
        return event

    def has_happened(self, event: int) -> bool:
        return cuda.has_happened(c_void_p(event))

    def milliseconds(self, first: int, second: int) -> float:
        cuda.call("cuEventElapsedTime", byref(result := c_float()), c_void_p(first), c_void_p(second))
        return result.value

    def release(self, event: int, is_timed: bool = True) -> None:
        if is_timed:
            self._spare_events.append(event)
        else:
            cuda.call("cuEventDestroy_v2", c_void_p(event))

    def beside_captures(self) -> AbstractContextManager[object]:
        cuda.enter_context(self._ordinal)
        return cuda.beside_captures()

    def _complete(self, function: str, *arguments: object) -> None:
        cuda.call(function, *arguments, self.own_stream)
        cuda.call("cuStreamSynchronize", self.own_stream)


def planned_call(kernel: cuda.SmallKernel, blocks: int, stream: int, *parameters: list[Value]) -> Call:
    """The launch of one of laneprobe's own kernels, for a recipe. Each parameter is given as its words."""
    return Call(
        "cuLaunchKernel", [kernel.function.value or 0, blocks, 1, 1, kernel.threads, 1, 1, 0, stream, [*parameters]]
    )


def helpers_ptx() -> str:
    """The module of laneprobe's own kernels."""
    return ".version 7.0\n.target sm_80\n.address_size 64\n" + _collector() + pages.bitmap_counter() + helper_kernels()


def _collector() -> str:
    """A thread per word sums its column of the rows, and clears it for the next launch. One more counts the launch.

    Each posts its sum plus 1 or, if it `adds`, adds its sum to what was posted before. The block's y picks the job.
    """
    code, post = Code(), "$post"
    job = code.wide("mad.wide.u32", code.word("mov.u32", "%ctaid.y"), 24, code.wide("mov.u64", "jobs"))
    adds, rows, counters, sums = (code.wide("ld.param.u64", f"[{at}]") for at in ("adds", job, f"{job}+8", f"{job}+16"))
    count = code.wide("mul.lo.u64", counters, FIELDS)
    block, thread = code.word("mov.u32", "%ctaid.x"), code.word("mov.u32", "%tid.x")
    column = code.wide("cvt.u64.u32", code.word("mad.lo.u32", block, _THREADS, thread))
    code.line("ret", when=code.flag("setp.gt.u64", column, count))
    own, before, total = code.wide("mad.lo.u64", column, 8, sums), code.wide("mov.u64", 1), code.wide("mov.u64", 1)
    code.line("ld.volatile.global.u64", before, f"[{own}]", when=code.flag("setp.ne.u64", adds, 0))
    code.line("bra", post, when=code.flag("setp.eq.u64", column, count))
    step = code.wide("max.u64", count, LEAST_ROW_WORDS)
    places = [code.wide("mad.lo.u64", code.wide("mad.lo.u64", step, row, column), 8, rows) for row in range(ROWS)]
    values = [code.wide("ld.global.u64", f"[{place}]") for place in places]
    code.line("mov.u64", total, reduce(lambda first, second: code.wide("add.u64", first, second), values))
    for place in places:
        code.line("st.global.u64", f"[{place}]", 0)
    code.place(post)
    code.line("st.volatile.global.u64", f"[{own}]", code.wide("add.u64", total, code.wide("max.u64", before, 1)))
    return code.kernel("laneprobe_collect", "adds", f"jobs[{3 * MOST_JOBS}]")


class DeviceCounters:
    def __init__(self, module: c_void_p, device: CudaDevice) -> None:
        """`module` is `helpers_ptx` loaded."""
        self._collect = cuda.SmallKernel(module, "laneprobe_collect", _THREADS)
        self.allocate = device.allocate_cleared
        self._rows: dict[Hashable, tuple[int, int]] = {}

    def rows(self, queue: Hashable, counters: int) -> int:
        """The address of cleared rows. The launches of one queue run in order, so they can share them."""
        address, room = self._rows.get(queue, (0, 0))
        if room <= counters:
            # Freeing the old ones would wait for the device, and a graph may still use them.
            room = max(2 * counters, _LEAST_COUNTERS)
            address = self.allocate(_HEADER_BYTES + rows_size(room)) + _HEADER_BYTES
            self._rows[queue] = address, room
        return address

    def collect(self, stream: int, jobs: Sequence[Job], adds: bool = False) -> None:
        """Queue the sums of the rows behind the launches that fill them."""
        if jobs:
            blocks = _blocks_for(max(counters for _, counters, _ in jobs))
            self._collect(blocks, stream, adds, *chain.from_iterable(jobs), tiers=len(jobs))

    def collecting(self, stream: int, rows: int, counters: int, sums: Value) -> Call:
        """`collect` of one job, for a recipe."""
        jobs = [rows, counters, sums, *[0] * 3 * (MOST_JOBS - 1)]
        return planned_call(self._collect, _blocks_for(counters), stream, [0], jobs)


def rows_size(counters: int) -> int:
    """The bytes of one launch's rows."""
    return 8 * ROWS * row_words(counters)


def _blocks_for(counters: int) -> int:
    return FIELDS * counters // _THREADS + 1
