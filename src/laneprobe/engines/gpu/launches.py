"""Launches that a GPU has been given and the host has yet to read: their queue, their workspaces and their times."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from laneprobe.arrays import Array
from laneprobe.engines.gpu.device import Device, DeviceBusy
from laneprobe.engines.gpu.workspace import Workspace
from laneprobe.errors import DriverError
from laneprobe.measurements.events import Ring
from laneprobe.measurements.results import Results

_PATIENCE_SECONDS = 1.0

_Pending = TypeVar("_Pending")
_Outcome = TypeVar("_Outcome")


def wait_patiently(has_ended: Callable[[], object]) -> None:
    """Polls for a kernel's end. It gives up, as the kernel may wait for one that the program has yet to launch."""
    started = time.monotonic()
    while not has_ended() and (waited := time.monotonic() - started) < _PATIENCE_SECONDS:
        time.sleep(waited / 16)


def drain(device: Device, stream: int) -> bool:
    """Waits patiently for all that is in a stream. False if that does not end."""
    event = device.record(stream, is_timed=False)
    wait_patiently(has_ended := partial(device.has_happened, event))
    is_idle = has_ended()
    device.release(event, is_timed=False)
    return is_idle


class LaunchQueue(Generic[_Pending, _Outcome]):
    """Launches that are under way, oldest first. Not thread-safe."""

    def __init__(
        self, has_ended: Callable[[_Pending], object], read: Callable[[_Pending], _Outcome], in_order: bool = False
    ) -> None:
        """With `in_order`, no launch is read before an earlier one. Otherwise one stream does not hold up another."""
        self._has_ended, self._read, self._in_order = has_ended, read, in_order
        self._pending: deque[_Pending] = deque()

    def add(self, launch: _Pending) -> None:
        self._pending.append(launch)

    def wait(self, leaving: int = 0) -> None:
        """Waits patiently until all but the latest few launches have ended."""
        if len(self._pending) > leaving:
            with suppress(DriverError):
                wait_patiently(partial(self._has_ended, self._pending[-1 - leaving]))

    def arrived(self) -> Iterator[_Outcome]:
        """Reads the launches that have ended. Once a kernel has faulted, there is nothing to read."""
        for _ in range(len(self._pending)):
            launch = self._pending.popleft()
            try:
                outcome = self._read(launch) if self._has_ended(launch) else None
            except DeviceBusy:
                self._pending.appendleft(launch)
                return
            except DriverError:
                continue
            if outcome is not None:
                yield outcome
            elif self._in_order:
                self._pending.appendleft(launch)
                return
            else:
                self._pending.append(launch)


class _Measured(NamedTuple):
    dispatch: int
    workspace: Workspace
    address: int
    ended: int


class WorkspaceLaunches(LaunchQueue[_Measured, tuple[int, Results]]):
    """Instrumented launches that each have a workspace. Each arrives as its dispatch and its results."""

    def __init__(self, device: Device) -> None:
        super().__init__(lambda launch: device.has_happened(launch.ended), self._read_workspace)
        self._device, self._ring = device, dict[str, int]()

    def ring_fields(self, path: Path, ring: Ring) -> Mapping[str, int]:
        """The header's fields that probes need to write into the device's ring."""
        if not self._ring:
            device, start = self._device, ring.new_cursor()
            fields = {"RING_MASK": ring.capacity - 1, **device.clock_fields()}
            device.copy_in(cursor := device.allocate(len(start)), start)
            self._ring = {**fields, "CURSOR": cursor, "RING": device.pin(path, ring.words)}
        return self._ring

    def run(
        self, dispatch: int, workspace: Workspace, fields: Mapping[str, int], stream: int, start: Callable[[int], None]
    ) -> None:
        """`start` starts the kernel in `stream`, given its header's address. If this raises, it has not started."""
        opening = partial(workspace.opening, fields={"DISPATCH": dispatch, **fields})
        with self._device.lend(8 * workspace.size, opening, stream) as address:
            start(address + 8 * workspace.header)
        # The kernel may have faulted already, which the program learns from its own next call.
        with suppress(DriverError):
            workspace.reduce(address, stream)
            self.add(_Measured(dispatch, workspace, address, self._device.record(stream, is_timed=False)))

    def _read_workspace(self, launch: _Measured) -> tuple[int, Results]:
        def read(start: int, stop: int) -> Array:
            return np.frombuffer(self._device.copy_out(launch.address + 8 * start, 8 * (stop - start)), np.uint64)

        results = launch.workspace.decode(read)
        self._device.take_back(launch.address)
        self._device.release(launch.ended, is_timed=False)
        return launch.dispatch, results


class _Timed(NamedTuple):
    dispatch: int
    start: int
    end: int


class Timer(LaunchQueue[_Timed, tuple[int, int, int]]):
    """Uninstrumented launches between two events. Each arrives as its dispatch, start and end on the host's clock."""

    def __init__(self, device: Device) -> None:
        super().__init__(self._is_over, self._read_times, in_order=True)
        self._device, self._anchor = device, device.record_now()
        self._anchor_ns = time.time_ns()

    def time(self, dispatch: int, stream: int, start: Callable[[], None]) -> None:
        before = self._device.record(stream)
        start()
        with suppress(DriverError):
            self.add(_Timed(dispatch, before, self._device.record(stream)))

    def _is_over(self, launch: _Timed) -> bool:
        with suppress(DriverError):
            return self._device.has_happened(launch.end)
        return False

    def _read_times(self, launch: _Timed) -> tuple[int, int, int]:
        """Differences have single precision, so each start is taken from the one before."""
        device, (dispatch, start, end) = self._device, launch
        start_ns = self._anchor_ns + round(device.milliseconds(self._anchor, start) * 1e6)
        end_ns = start_ns + round(device.milliseconds(start, end) * 1e6)
        spent, self._anchor, self._anchor_ns = self._anchor, start, start_ns
        with suppress(DriverError):
            device.release(spent)
            device.release(end)
        return dispatch, start_ns, end_ns
