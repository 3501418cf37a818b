"""The calls of the HIP runtime that laneprobe makes, as hip_runtime_api.h declares them."""

import ctypes
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from laneprobe.errors import DriverError

if TYPE_CHECKING:
    from laneprobe.arrays import Array

NOT_READY = 600
TO_DEVICE, TO_HOST = 1, 2
_RELAXED_CAPTURE = 2
_PER_THREAD_STREAM = 2
_DEFAULT_STREAMS = 0, 1, _PER_THREAD_STREAM

Argument = int | bytes | bytearray
"""A number is passed as a whole word, and bytes by their address. A `bytearray` also gets what the call wrote."""


class Runtime(ABC):
    """The HIP runtime that a program has loaded, in this process or another."""

    @abstractmethod
    def status(self, name: str, *arguments: Argument) -> int:
        """Calls a function. A failure is not left for the program's next check, which would take it for its own."""

    @abstractmethod
    def error_name(self, status: int) -> str: ...

    @abstractmethod
    def is_capturing(self, stream: int) -> bool:
        """Whether the stream's launches are being captured into a graph."""

    @abstractmethod
    def copy_in(self, address: int, data: bytes, stream: int) -> None:
        """Copies to the device, and waits for the stream."""

    @abstractmethod
    def copy_out(self, address: int, size: int, stream: int) -> bytes:
        """Copies from the device, and waits for the stream."""

    @abstractmethod
    def host_address(self, mapped: "Array") -> int:
        """Where the runtime finds memory from `mapped_words`, or 0 if it cannot."""

    def thread(self) -> int:
        """The one that the calls are made on."""
        return threading.get_ident()

    def queue_of(self, stream: int) -> tuple[int, int]:
        """A key that is equal for launches that run one after the other."""
        return stream, self.thread() if stream == _PER_THREAD_STREAM else 0

    def check(self, name: str, status: int) -> None:
        if status:
            raise DriverError(f"{name} gave {self.error_name(status)}")

    def call(self, name: str, *arguments: Argument) -> None:
        self.check(name, self.status(name, *arguments))

    def get(self, name: str, *arguments: Argument) -> int:
        """Calls a function whose first parameter points to its result."""
        self.call(name, result := bytearray(8), *arguments)
        return int.from_bytes(result, "little")

    def complete(self, name: str, *arguments: Argument) -> None:
        """Calls a function whose last parameter is a stream, and waits for that."""
        self.call(name, *arguments)
        self.call("hipStreamSynchronize", arguments[-1])

    def event_status(self, event: int) -> int:
        """Queries an event. `hipEventQuery` would read its stream, which may be destroyed, and break a capture."""
        return self.status("hipEventElapsedTime", bytearray(4), event, event)

    def device_of(self, stream: int) -> int:
        if stream in _DEFAULT_STREAMS:
            return self.get("hipGetDevice")
        self.call("hipStreamGetDevice", stream, device := bytearray(4))
        return int.from_bytes(device, "little")

    @contextmanager
    def on(self, device: int) -> Iterator[None]:
        """Makes a device current. In the relaxed mode, no call breaks a capture that is under way in another stream."""
        before, mode = self.get("hipGetDevice"), bytearray(_RELAXED_CAPTURE.to_bytes(4, "little"))
        self.call("hipThreadExchangeStreamCaptureMode", mode)
        try:
            if before != device:
                self.call("hipSetDevice", device)
            yield
        finally:
            # A kernel may have started, and faulted.
            if before != device:
                self.status("hipSetDevice", before)
            self.status("hipThreadExchangeStreamCaptureMode", mode)


class LocalRuntime(Runtime):
    """The HIP runtime of a Python program, called through ctypes."""

    def __init__(self, path: str) -> None:
        self._library = ctypes.CDLL(path)
        self._library.hipGetErrorName.restype = ctypes.c_char_p

    def status(self, name: str, *arguments: Argument) -> int:
        status: int = getattr(self._library, name)(*map(_passed, arguments))
        if status and self._library.hipPeekAtLastError() == status:
            self._library.hipGetLastError()
        return status

    def error_name(self, status: int) -> str:
        return str(self._library.hipGetErrorName(status).decode())

    def is_capturing(self, stream: int) -> bool:
        """The null stream cannot be captured."""
        return bool(stream and (self.status("hipStreamIsCapturing", stream, state := bytearray(4)) or any(state)))

    def copy_in(self, address: int, data: bytes, stream: int) -> None:
        self.complete("hipMemcpyAsync", address, data, len(data), TO_DEVICE, stream)

    def copy_out(self, address: int, size: int, stream: int) -> bytes:
        self.complete("hipMemcpyAsync", data := bytearray(size), address, size, TO_HOST, stream)
        return bytes(data)

    def host_address(self, mapped: "Array") -> int:
        return int(mapped.ctypes.data)


def _passed(argument: Argument) -> object:
    if isinstance(argument, bytearray):
        return (ctypes.c_char * len(argument)).from_buffer(argument)
    return ctypes.c_void_p(argument) if isinstance(argument, int) else argument
