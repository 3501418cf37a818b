"""The HIP runtime that a Python program has loaded, called through ctypes as hip_runtime_api.h declares it."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_float, c_int, c_size_t, c_void_p
from functools import cached_property
from pathlib import Path

from laneprobe.arrays import Array
from laneprobe.engines.amd.hip import HipError

_NOT_READY = 600
_TO_DEVICE, _TO_HOST = 1, 2
_NON_BLOCKING = 1
_PORTABLE_AND_MAPPED = 3
_RELAXED = 2
_WALL_CLOCK_RATE = 10017


class Runtime:
    def __init__(self, path: str) -> None:
        self._library = ctypes.CDLL(path)
        self._library.hipGetErrorName.restype = c_char_p

    def status(self, name: str, *arguments: object) -> int:
        status: int = getattr(self._library, name)(*arguments)
        # The program's next check must not take it for a failure of its own.
        if status and self._library.hipPeekAtLastError() == status:
            self._library.hipGetLastError()
        return status

    def check(self, name: str, status: int) -> None:
        if status:
            raise HipError(f"{name} gave {self._library.hipGetErrorName(status).decode()}")

    def call(self, name: str, *arguments: object) -> None:
        self.check(name, self.status(name, *arguments))

    def create(self, name: str, *arguments: object) -> int:
        """For a function whose first parameter points to its result."""
        self.call(name, byref(result := c_void_p()), *arguments)
        return result.value or 0

    def is_capturing(self, stream: int) -> bool:
        """The null stream cannot be captured."""
        state = c_int()
        return bool(stream and (self.status("hipStreamIsCapturing", c_void_p(stream), byref(state)) or state.value))

    @contextmanager
    def on(self, device: int) -> Iterator[None]:
        """Makes the card current. In the relaxed mode, no call breaks a capture that is under way in another stream."""
        before, mode = self.create("hipGetDevice"), c_int(_RELAXED)
        self.call("hipThreadExchangeStreamCaptureMode", byref(mode))
        try:
            if before != device:
                self.call("hipSetDevice", device)
            yield
        finally:
            if before != device:
                self.status("hipSetDevice", before)
            self.status("hipThreadExchangeStreamCaptureMode", byref(mode))


class LocalHip:
    """The engine's `Hip`."""

    def __init__(self, runtime: Runtime, device: int) -> None:
        self._runtime, self._device = runtime, device

    @cached_property
    def _stream(self) -> c_void_p:
        return c_void_p(self._runtime.create("hipStreamCreateWithFlags", _NON_BLOCKING))

    def allocate(self, size: int) -> int:
        return self._runtime.create("hipMalloc", c_size_t(size))

    def free(self, address: int) -> None:
        self._runtime.call("hipFree", c_void_p(address))

    def clear(self, address: int, size: int) -> None:
        self._complete("hipMemsetAsync", c_void_p(address), 0, c_size_t(size))

    def copy_in(self, address: int, data: bytes) -> None:
        self._complete("hipMemcpyAsync", c_void_p(address), data, c_size_t(len(data)), _TO_DEVICE)

    def copy_out(self, address: int, size: int) -> bytes:
        data = ctypes.create_string_buffer(size)
        self._complete("hipMemcpyAsync", data, c_void_p(address), c_size_t(size), _TO_HOST)
        return data.raw

    def pin(self, path: Path, words: Array) -> int:
        start = c_void_p(words.ctypes.data)
        self._runtime.call("hipHostRegister", start, c_size_t(words.nbytes), _PORTABLE_AND_MAPPED)
        return self._runtime.create("hipHostGetDevicePointer", start, 0)

    def record(self, stream: int | None) -> int:
        event = self._runtime.create("hipEventCreate")
        self._runtime.call("hipEventRecord", c_void_p(event), self._stream if stream is None else c_void_p(stream))
        return event

    def has_happened(self, event: int) -> bool:
        status = self._runtime.status("hipEventQuery", c_void_p(event))
        self._runtime.check("hipEventQuery", 0 if status == _NOT_READY else status)
        return not status

    def milliseconds(self, first: int, second: int) -> float:
        self._runtime.call("hipEventElapsedTime", byref(result := c_float()), c_void_p(first), c_void_p(second))
        return result.value

    def release(self, event: int) -> None:
        self._runtime.call("hipEventDestroy", c_void_p(event))

    def wait(self) -> None:
        self._runtime.call("hipDeviceSynchronize")

    def clock_khz(self) -> int:
        return self._runtime.create("hipDeviceGetAttribute", _WALL_CLOCK_RATE, self._device)

    def _complete(self, name: str, *arguments: object) -> None:
        self._runtime.call(name, *arguments, self._stream)
        self._runtime.call("hipStreamSynchronize", self._stream)
