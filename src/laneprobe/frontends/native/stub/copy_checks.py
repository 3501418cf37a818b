"""Sanitize's check of a native program's copies and fills, whose status programs often ignore."""

import os
import re
import struct
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Literal, NamedTuple

from laneprobe.frontends.native.allocations import Allocation
from laneprobe.frontends.native.process import Process
from laneprobe.frontends.native.stub.copies import Box, Mover, Overrun
from laneprobe.measurements.checks import made
from laneprobe.measurements.host_copies import HostOverrun
from laneprobe.measurements.metrics import Metrics
from laneprobe.measurements.sites import Frame, Location, address_frame
from laneprobe.session.session import Session

_DEEPEST = 32
_API = re.compile(r"(?:cuda|cu|hip)Mem(?:cpy|set)[A-Za-z0-9]*")
_RUNTIMES = re.compile(r"lib(?:amdhip64|cuda|cudart|ffi|asan)\b|(?:interposer|shim)-")
_FIXED_EXECUTABLE = b"\2\0"


class _Caller(NamedTuple):
    function: str
    frame: Frame


class CopyChecks:
    def __init__(self, process: Process, session: Session) -> None:
        self._process, self._session, self._is_on = process, session, Metrics.FAULTS in session.metrics
        self._callers_at = cache(self._callers)
        if self._is_on:
            session.recorder.host_checks(made("host-copies"))

    def report(self, call: str, overrun: HostOverrun) -> None:
        """The program must be waiting in that call. May raise `StoppedAtFault`."""
        if not self._is_on:
            return
        called, returns = time.time_ns(), bytearray(8 * _DEEPEST)
        count = self._process.call("backtrace", returns, _DEEPEST) & 0xFFFFFFFF
        callers = self._callers_at(struct.unpack_from(f"<{count}Q", returns))
        # CUDA's runtime is linked into the program, and calls the driver from functions that have no names.
        for at, caller in reversed(list(enumerate(callers))):
            if named := _API.match(caller.function):
                call, callers = named[0], callers[at + 1 :]
                break
        location = Location(tuple(caller.frame for caller in callers if caller.frame.line))
        if location.is_users:
            overrun = replace(overrun, location=location)
        elif callers:
            overrun = replace(overrun, location=Location((callers[0].frame,)), caller=callers[0].function)
        self._session.host_faults(call, [overrun], called)

    def _callers(self, returns: tuple[int, ...]) -> list[_Caller]:
        """Innermost first, without the libraries of the runtimes and of laneprobe."""
        mappings, found = list(self._process.mappings()), list[_Caller]()
        for address in returns:
            path = next((own.path for own in mappings if own.start <= address < own.end), "")
            if os.path.isfile(path) and not _RUNTIMES.match(os.path.basename(path)):
                start = min(own.start for own in mappings if own.path == path)
                with suppress(OSError, subprocess.SubprocessError):
                    found += _symbolized(path, address - 1, start)
            if found and found[-1].function == "main":
                break
        return found


def _symbolized(path: str, address: int, start: int) -> Iterator[_Caller]:
    """The function at an address, and those that it was inlined into. `start` is where the file is mapped."""
    with open(path, "rb") as file:
        address -= start * (file.read(18)[16:] != _FIXED_EXECUTABLE)
    command = "addr2line", "--functions", "--inlines", "--demangle", "-e", path, hex(address)
    lines = os.fsdecode(subprocess.run(command, capture_output=True, check=True, timeout=60).stdout).splitlines()
    for function, place in zip(lines[::2], lines[1::2], strict=False):
        found = re.match(r"(/.*):([1-9]\d*)", place)
        frame = Frame(os.path.normpath(found[1]), int(found[2]), 0) if found else address_frame(address)
        yield _Caller(os.path.basename(path) if function == "??" else function, frame)


class BoundsMover(Mover):
    """For a GPU, whose runtime makes the copies. It moves nothing, and only raises `Overrun`."""

    def __init__(self, find: Callable[[int], Allocation | None]) -> None:
        self._find = find

    def copy(self, to: Box, source: Box, width: int, height: int, depth: int) -> None:
        self._check(to, "write", width, height, depth)
        self._check(source, "read", width, height, depth)

    def fill(self, box: Box, value: int, unit: int, count: int, height: int, depth: int) -> None:
        self._check(box, "write", count * unit, height, depth)

    def _check(self, box: Box, direction: Literal["read", "write"], width: int, height: int, depth: int) -> None:
        allocation, end = self._find(box.start) or self._find(box.start - 1), box.end(width, height, depth)
        if allocation and end > allocation.end:
            size = allocation.end - allocation.start
            raise Overrun(HostOverrun(direction, box.start - allocation.start, end - box.start, size))
