"""The few calls of the CUDA driver that the engine makes."""

import ctypes
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_int, c_void_p
from functools import cache
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from laneprobe.errors import LaneprobeError

if TYPE_CHECKING:
    from laneprobe.arrays import Array

_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76
_NOT_READY = 600
_NON_BLOCKING = 1
_PORTABLE_AND_MAPPED = 3
_RELAXED = 2
_PER_THREAD_STREAM = 2
_RELEASES = {
    "cuMemAlloc_v2": "cuMemFree_v2",
    "cuModuleLoadData": "cuModuleUnload",
    "cuStreamCreate": "cuStreamDestroy_v2",
}
OLDEST_CAPABILITY = 80
NO_TIMING = 2
PARAMETER_WORDS = 512


class DriverError(LaneprobeError):
    pass


class _Held:
    things: ClassVar[list[tuple[c_void_p, str, c_void_p, object]]] = []
    for_good: ClassVar[list[tuple[c_void_p, str, c_void_p, object]]] = []
    by_graph = False


class Card(NamedTuple):
    name: str
    capability: int


@cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def status_of(function: str, *arguments: object) -> int:
    return int(getattr(_library(), function)(*arguments))


def call(function: str, *arguments: object) -> None:
    """Plain integers pass as C ints, so wrap each handle, address and size in `c_void_p`."""
    if status := status_of(function, *arguments):
        text = c_char_p()
        status_of("cuGetErrorString", status, byref(text))
        raise DriverError(f"{function} failed: {(text.value or b'unknown error').decode()}")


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
    """Once the cards have stopped. A graph that was captured meanwhile may be replayed, so then all of it stays."""
    things, _Held.things = _Held.things, []
    if _Held.by_graph:
        _Held.for_good, _Held.by_graph = _Held.for_good + things, False
        return
    for context, release, handle, _ in things:
        with within(context) as is_there:
            if is_there:
                status_of(release, handle)


def number(function: str, *arguments: object) -> int:
    result = c_int()
    call(function, byref(result), *arguments)
    return result.value


def first_card() -> Card | None:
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
    return Card(name.value.decode(errors="replace"), 10 * major + minor)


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


def new_stream() -> c_void_p:
    """One that waits for no other."""
    return create("cuStreamCreate", _NON_BLOCKING)


def is_pending(event: c_void_p) -> bool:
    return status_of("cuEventQuery", event) == _NOT_READY


def pin(memory: "Array") -> None:
    """Let every card reach it."""
    call("cuMemHostRegister_v2", c_void_p(memory.ctypes.data), c_void_p(memory.nbytes), _PORTABLE_AND_MAPPED)
    hold("cuMemHostUnregister", c_void_p(memory.ctypes.data), memory)


def device_address(pinned: "Array") -> int:
    return create("cuMemHostGetDevicePointer_v2", c_void_p(pinned.ctypes.data), 0).value or 0


class SmallKernel:
    """One of laneprobe's own. Its parameters are 64-bit words, the last perhaps an array. For one thread at a time."""

    def __init__(self, module: c_void_p, name: str, threads: int) -> None:
        self._function, self._threads = create("cuModuleGetFunction", module, name.encode()), threads
        self._values = (ctypes.c_uint64 * PARAMETER_WORDS)()
        self._parameters = (c_void_p * 8)(*(ctypes.addressof(self._values) + 8 * at for at in range(8)))
        self._launch = _library().cuLaunchKernel

    def __call__(self, blocks: int, stream: int, *values: int, tiers: int = 1) -> bool:
        """Whether it was queued. It is not once a kernel has faulted, which the program learns from its own calls."""
        struct.pack_into(f"{len(values)}Q", self._values, 0, *values)
        queue = c_void_p(stream) if stream else None
        return not self._launch(self._function, blocks, tiers, 1, self._threads, 1, 1, 0, queue, self._parameters, None)


def capture_of(stream: int) -> int:
    """The number of the graph capture that the stream is in. It is 0 for none."""
    status, number = c_int(), ctypes.c_uint64()
    _library().cuStreamGetCaptureInfo_v2(c_void_p(stream), byref(status), byref(number), None, None, None)
    _Held.by_graph |= bool(status.value)
    return number.value + 1 if status.value else 0


def queue_of(stream: int, capture: int) -> tuple[int, int, int]:
    """Equal for launches that run one after the other."""
    return stream, capture, threading.get_ident() if stream == _PER_THREAD_STREAM else 0


def default_stream_is_free() -> bool:
    """It is not while a stream that waits for it is being captured."""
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
