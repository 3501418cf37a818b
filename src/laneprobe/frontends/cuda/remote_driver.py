"""The program's own CUDA driver, called from its helper on the thread that is being served."""

import ctypes
from collections.abc import Callable
from functools import partial
from typing import Any

from laneprobe.arrays import Array
from laneprobe.drivers.cuda import Link
from laneprobe.errors import DriverError
from laneprobe.frontends.native.process import Process

_NOT_FOUND = 500


class RemoteLink(Link):
    def __init__(self, program: Process) -> None:
        self._program, self._functions = program, dict[str, int]()
        self._mapped: dict[int, tuple[int, Array]] = {}

    def address_of(self, name: str) -> int:
        """Of a driver function in the program, or 0."""
        if name not in self._functions:
            self._functions[name] = self._program.call("laneprobe_driver_function", name.encode())
        return self._functions[name]

    def function(self, name: str) -> Callable[..., int]:
        return partial(self._call, self.address_of(name))

    def _call(self, function: int, *arguments: Any) -> int:
        if not function:
            return _NOT_FOUND
        # `byref` keeps what it refers to in `_obj`.
        buffers = [
            argument if isinstance(argument, ctypes.Array) else getattr(argument, "_obj", None)
            for argument in arguments
        ]
        passed = [
            _plain(argument) if buffer is None else bytearray(buffer)
            for argument, buffer in zip(arguments, buffers, strict=True)
        ]
        status = self._program.call(function, *passed) & 0xFFFFFFFF
        for buffer, data in zip(buffers, passed, strict=True):
            if isinstance(data, bytearray):
                memoryview(buffer).cast("B")[:] = data  # type: ignore[arg-type]
        return status

    def text(self, address: int) -> str:
        return self._program.string(address)

    def read(self, address: int, size: int) -> bytes:
        return self._program.read(address, size)

    def buffer(self, size: int) -> int:
        return self._program.share(size)

    def host_address(self, mapped: Array) -> int:
        """The array is kept, so that no other gets its address."""
        if (own := mapped.ctypes.data) not in self._mapped:
            if not (theirs := self._program.map_too(mapped)):
                raise DriverError("the program cannot map the memory for its results")
            self._mapped[own] = theirs, mapped
        return self._mapped[own][0]

    def thread(self) -> int:
        return self._program.call("pthread_self")


def _plain(argument: Any) -> int | bytes:
    value: int | bytes | None = getattr(argument, "value", argument)
    return 0 if value is None else value
