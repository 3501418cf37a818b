"""Streams and events. All work is done by the time its call returns, so they have nothing to wait for."""

import time
from itertools import count

from laneprobe.frontends.native.process import Process
from laneprobe.frontends.native.stub.calls import Int, Part, Unsigned, api
from laneprobe.frontends.native.stub.captures import Captures
from laneprobe.frontends.native.stub.graph import HostCall, Record, Wait
from laneprobe.frontends.native.stub.status import Status, require

_BUILT_IN = (0, 1, 2)
"""The null stream, the legacy stream and the per-thread stream."""
_DISABLE_TIMING, _EXTERNAL = 2, 1


class Streams(Part):
    least_priority: int
    greatest_priority: int
    if_unknown: int
    """The status for a stream that does not exist."""
    isolates_captures: bool
    """Whether a captured stream may not wait for an event that was recorded outside its capture."""

    def __init__(self, process: Process) -> None:
        super().__init__(process)
        self._handles = count(0x1000, 16)
        self._streams = dict.fromkeys(_BUILT_IN, (0, 0))
        """The flags and the priority of each."""
        self._events: dict[int, int] = {}
        self._times: dict[int, int] = {}
        self._recorded: set[int] = set()
        self.captures = Captures(process)

    @api("hipStreamCreateWithFlags", "cuStreamCreate")
    def create_with_flags(self, out: int, flags: Unsigned) -> None:
        self.create_with_priority(out, flags, 0)

    @api("hipStreamCreateWithPriority", "cuStreamCreateWithPriority")
    def create_with_priority(self, out: int, flags: Unsigned, priority: Int) -> None:
        require(flags <= 1)
        self._give(out, "Q", handle := next(self._handles))
        self._streams[handle] = flags, min(max(priority, self.greatest_priority), self.least_priority)

    def check(self, stream: int) -> None:
        require(stream in self._streams, self.if_unknown)

    def is_blocking(self, stream: int) -> bool:
        self.check(stream)
        return not self._streams[stream][0]

    @api(
        "hipStreamSynchronize", "hipStreamQuery", "hipStreamAddCallback",
        "cuStreamSynchronize", "cuStreamQuery", "cuStreamAddCallback",
    )  # fmt: skip
    def synchronize(self, stream: int) -> None:
        self.check(stream)
        self.captures.forbid_on(stream)

    @api("hipLaunchHostFunc", "cuLaunchHostFunc")
    def add_host_function(self, stream: int, function: int, data: int) -> int:
        """The C runs the function, unless this says that it is not ready: it has then become a node."""
        self.check(stream)
        return Status.NotReady if self.captures.takes(stream, HostCall(function, data)) else Status.Success

    @api("hipStreamDestroy", "cuStreamDestroy")
    def destroy(self, stream: int) -> None:
        require(stream not in _BUILT_IN, Status.InvalidHandle)
        self.check(stream)
        del self._streams[stream]
        self.captures.abandon(stream)

    @api("hipStreamGetFlags", "cuStreamGetFlags")
    def flags(self, stream: int, out: int) -> None:
        self.check(stream)
        self._give(out, "I", self._streams[stream][0])

    @api("hipStreamGetPriority", "cuStreamGetPriority")
    def priority(self, stream: int, out: int) -> None:
        self.check(stream)
        self._give(out, "i", self._streams[stream][1])

    @api("hipStreamGetId", "cuStreamGetId")
    def identity(self, stream: int, out: int) -> None:
        self.check(stream)
        self._give(out, "Q", stream)

    @api("hipStreamGetDevice", "cuStreamGetDevice")
    def zero(self, stream: int, out: int) -> None:
        self.check(stream)
        self._give(out, "i", 0)

    @api("hipGetStreamDeviceId")
    def nothing(self) -> None: ...

    @api("hipDeviceGetStreamPriorityRange", "cuCtxGetStreamPriorityRange")
    def priorities(self, least: int, greatest: int) -> None:
        self._give_wanted("i", (least, self.least_priority), (greatest, self.greatest_priority))

    @api("hipStreamWaitEvent", "cuStreamWaitEvent")
    def wait(self, stream: int, event: int, flags: Unsigned) -> None:
        is_blocking = self.is_blocking(stream)
        self.check_event(event)
        if not (flags & _EXTERNAL and self.captures.takes(stream, Wait(event))):
            self.captures.wait(stream, is_blocking, event, self.isolates_captures and event in self._recorded)

    @api("hipEventCreateWithFlags", "cuEventCreate")
    def create_event_with_flags(self, out: int, flags: Unsigned) -> None:
        self._give(out, "Q", handle := next(self._handles))
        self._events[handle] = flags

    def check_event(self, event: int) -> None:
        require(event in self._events, Status.InvalidHandle)

    @api("hipEventSynchronize", "hipEventQuery", "cuEventSynchronize", "cuEventQuery")
    def await_event(self, event: int) -> None:
        self.check_event(event)
        self.captures.forbid_event(event)

    @api("hipEventDestroy", "cuEventDestroy")
    def destroy_event(self, event: int) -> None:
        self.check_event(event)
        del self._events[event]
        self._times.pop(event, None)
        self._recorded.discard(event)
        self.captures.forget(event)

    @api("hipEventRecord", "cuEventRecord")
    def record(self, event: int, stream: int) -> None:
        self.record_with_flags(event, stream, 0)

    @api("hipEventRecordWithFlags", "cuEventRecordWithFlags")
    def record_with_flags(self, event: int, stream: int, flags: Unsigned) -> None:
        self.check(stream)
        self.check_event(event)
        if flags & _EXTERNAL and self.captures.takes(stream, Record(event)):
            return
        if self.captures.record(event, stream):
            self._times.pop(event, None)
        else:
            self.stamp(event)

    def stamp(self, event: int) -> None:
        """The event happens now. A graph may still hold one that the program has destroyed."""
        self._recorded.add(event)
        if not self._events.get(event, _DISABLE_TIMING) & _DISABLE_TIMING:
            self._times[event] = time.monotonic_ns()

    @api("hipEventElapsedTime", "cuEventElapsedTime")
    def elapsed(self, out: int, start: int, end: int) -> None:
        require(out)
        require(start in self._times and end in self._times, Status.InvalidHandle)
        self._give(out, "f", (self._times[end] - self._times[start]) / 1e6)
