"""The few calls of the CUDA driver that laneprobe makes."""

import ctypes
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from ctypes import byref, c_int, c_void_p
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from laneprobe.errors import DriverError
from laneprobe.targets.rates import Hardware

if TYPE_CHECKING:
    from laneprobe.arrays import Array

_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76
_NOT_READY = 600
_NON_BLOCKING = 1
_PORTABLE_AND_MAPPED = 3
_RELAXED = 2
PER_THREAD_STREAM = 2
_RELEASES = {
    "cuMemAlloc_v2": "cuMemFree_v2",
    "cuModuleLoadData": "cuModuleUnload",
    "cuModuleLoadDataEx": "cuModuleUnload",
    "cuStreamCreate": "cuStreamDestroy_v2",
}
_SIZES = 16, 13, 36, 37, 38
"""The attributes for the number of SMs, their clock, the memory's clock and bus width, and the L2's size."""
OLDEST_CAPABILITY = 80
KERNEL_FAULTS = frozenset((700, 702, 710, *range(714, 720)))
"""The errors with which a kernel ends its context, such as an illegal address or a failed assertion."""
NO_TIMING = 2
PARAMETER_WORDS = 512


class _Held:
    things: ClassVar[list[tuple[c_void_p, str, c_void_p, object]]] = []
    for_good: ClassVar[list[tuple[c_void_p, str, c_void_p, object]]] = []
    by_graph = False


class GpuModel(NamedTuple):
    name: str
    capability: int


class Link:
    """The way to the driver of the process that holds the contexts, which by default is this one."""

    def __init__(self) -> None:
        self._buffers: list[object] = []

    @cached_property
    def _library(self) -> ctypes.CDLL:
        return ctypes.CDLL("libcuda.so.1")

    def function(self, name: str) -> Callable[..., int]:
        """A driver function. Host memory goes to it as bytes, an array or `byref`, or lies in a `buffer`."""
        function: Callable[..., int] = getattr(self._library, name)
        return function

    def text(self, address: int) -> str:
        return ctypes.string_at(address).decode(errors="replace")

    def read(self, address: int, size: int) -> bytes:
        return ctypes.string_at(address, size)

    def buffer(self, size: int) -> int:
        """The address of lasting memory, which is the same for the driver and for us."""
        self._buffers.append(words := (ctypes.c_uint64 * (size // 8 + 1))())
        return ctypes.addressof(words)

    def host_address(self, mapped: "Array") -> int:
        """Where the driver finds memory from `mapped_words`."""
        return int(mapped.ctypes.data)

    def thread(self) -> int:
        return threading.get_ident()


_link = Link()


def use(link: Link) -> None:
    global _link
    _link = link


def status_of(function: str, *arguments: object) -> int:
    return _link.function(function)(*arguments)


def call(function: str, *arguments: object) -> None:
    """Calls the driver. Plain integers pass as C ints, so wrap each handle, address and size in `c_void_p`."""
    _check(function, status_of(function, *arguments))


def _check(function: str, status: int) -> None:
    if status:
        text = c_void_p()
        status_of("cuGetErrorString", status, byref(text))
        raise DriverError(f"{function} failed: {_link.text(text.value) if text.value else 'unknown error'}")


def create(function: str, *arguments: object) -> c_void_p:
    """Call a function whose first parameter receives a handle or an address."""
    result = c_void_p()
    call(function, byref(result), *arguments)
    if function in _RELEASES:
        hold(_RELEASES[function], result)
    return result


def hold(release: str, handle: c_void_p, memory: object = None) -> None:
    """Note what `release_held` is to give back. Pinned `memory` must stay mapped until then."""
    _Held.things.append((create("cuCtxGetCurrent"), release, handle, memory))


def release_held() -> None:
    """Frees all that is held, once the GPUs have stopped. It stays if a graph was captured, as that may be replayed."""
    things, _Held.things = _Held.things, []
    if _Held.by_graph:
        _Held.for_good, _Held.by_graph = _Held.for_good + things, False
        return
    for context, release, handle, _ in things:
        with within(context) as is_there:
            if is_there:
                status_of(release, handle)


def read(address: int, size: int) -> bytes:
    """Host memory that the driver gave."""
    return _link.read(address, size)


def number(function: str, *arguments: object) -> int:
    result = c_int()
    call(function, byref(result), *arguments)
    return result.value


def first_gpu() -> GpuModel | None:
    """The first GPU that a program would see, if there is one."""
    name = ctypes.create_string_buffer(256)
    try:
        call("cuInit", 0)
        device = number("cuDeviceGet", 0)
        call("cuDeviceGetName", name, len(name), device)
        major, minor = (
            number("cuDeviceGetAttribute", which, device) for which in (_CAPABILITY_MAJOR, _CAPABILITY_MINOR)
        )
    except (OSError, DriverError):
        return None
    return GpuModel(name.value.decode(errors="replace"), 10 * major + minor)


def hardware_of(device: int) -> Hardware | None:
    """None if the driver does not say."""
    try:
        units, kilohertz, memory_kilohertz, bus_bits, l2_bytes = (
            number("cuDeviceGetAttribute", which, device) for which in _SIZES
        )
    except DriverError:
        return None
    # DRAM moves data on both edges of its clock.
    hardware = Hardware(units, kilohertz / 1000, 2 * memory_kilohertz / 1000 * bus_bits / 8, l2_bytes)
    return hardware if units and kilohertz and hardware.peak_dram_bytes else None


def enter_context(device: int) -> None:
    """Make the device's primary context current, if this thread has none yet."""
    if not create("cuCtxGetCurrent"):
        call("cuCtxSetCurrent", create("cuDevicePrimaryCtxRetain", number("cuDeviceGet", device)))


@contextmanager
def within(context: object) -> Iterator[bool]:
    """Makes a context current for a while. Gives False if it is gone."""
    is_current = status_of("cuCtxPushCurrent_v2", context) == 0
    try:
        yield is_current
    finally:
        if is_current:
            status_of("cuCtxPopCurrent_v2", byref(c_void_p()))


@contextmanager
def within_stream(stream: int) -> Iterator[int]:
    """Makes the context in which a launch on this stream would run current for a while, and gives it."""
    context = c_void_p()
    call("cuStreamGetCtx", c_void_p(stream), byref(context))
    with within(context) if stream > PER_THREAD_STREAM else nullcontext():
        yield context.value or 0


def copy_in(address: int, data: bytes) -> None:
    _complete("cuMemcpyHtoDAsync_v2", c_void_p(address), data, c_void_p(len(data)))


def fill(address: int, words: int, value: int) -> None:
    _complete("cuMemsetD32Async", c_void_p(address), c_void_p(value), c_void_p(words))


def _complete(function: str, *arguments: object) -> None:
    """Runs a call on a stream of its own, so that it waits for none of the program's work."""
    with beside_captures():
        call("cuStreamCreate", byref(stream := c_void_p()), _NON_BLOCKING)
        try:
            call(function, *arguments, stream)
            call("cuStreamSynchronize", stream)
        finally:
            status_of("cuStreamDestroy_v2", stream)


def new_stream() -> c_void_p:
    """A stream that waits for no other."""
    return create("cuStreamCreate", _NON_BLOCKING)


def has_happened(event: c_void_p) -> bool:
    status = status_of("cuEventQuery", event)
    _check("cuEventQuery", status * (status != _NOT_READY))
    return not status


def pin(memory: "Array") -> None:
    """Pins host memory, so that every GPU can reach it."""
    start = c_void_p(_link.host_address(memory))
    call("cuMemHostRegister_v2", start, c_void_p(memory.nbytes), _PORTABLE_AND_MAPPED)
    hold("cuMemHostUnregister", start, memory)


def device_address(pinned: "Array") -> int:
    return create("cuMemHostGetDevicePointer_v2", c_void_p(_link.host_address(pinned)), 0).value or 0


class SmallKernel:
    """A helper kernel of laneprobe's. Its parameters are 64-bit words, the last perhaps an array. Not thread-safe."""

    def __init__(self, module: c_void_p, name: str, threads: int) -> None:
        self.function, self.threads = create("cuModuleGetFunction", module, name.encode()), threads
        self._values = (ctypes.c_uint64 * PARAMETER_WORDS).from_address(address := _link.buffer(8 * PARAMETER_WORDS))
        self._parameters = (c_void_p * 8)(*range(address, address + 64, 8))
        self._launch = _link.function("cuLaunchKernel")

    def __call__(self, blocks: int, stream: int, *values: int, tiers: int = 1) -> bool:
        """Whether it was queued. It is not once a kernel has faulted, which the program learns from its own calls."""
        struct.pack_into(f"{len(values)}Q", self._values, 0, *values)
        queue = c_void_p(stream) if stream else None
        return not self._launch(self.function, blocks, tiers, 1, self.threads, 1, 1, 0, queue, self._parameters, None)


def capture_of(stream: int) -> int:
    """The number of the graph capture that the stream is in. It is 0 for none."""
    status, number = c_int(), ctypes.c_uint64()
    status_of("cuStreamGetCaptureInfo_v2", c_void_p(stream), byref(status), byref(number), None, None, None)
    _Held.by_graph |= bool(status.value)
    return number.value + 1 if status.value else 0


def queue_of(stream: int, capture: int) -> tuple[int, int, int]:
    """A key that is equal for launches that run one after the other."""
    return stream, capture, _link.thread() if stream == PER_THREAD_STREAM else 0


def default_stream_is_free() -> bool:
    """Whether the default stream can be used. It cannot while a stream that waits for it is being captured."""
    return status_of("cuStreamIsCapturing", None, byref(c_int())) == 0


@contextmanager
def beside_captures() -> Iterator[None]:
    """Lets this thread allocate and wait without spoiling a graph that is being captured."""
    mode = c_int(_RELAXED)
    call("cuThreadExchangeStreamCaptureMode", byref(mode))
    try:
        yield
    finally:
        status_of("cuThreadExchangeStreamCaptureMode", byref(mode))
