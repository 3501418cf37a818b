"""Stream capture: while a stream is captured, its work becomes nodes of a graph, and none of it runs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from laneprobe.frontends.native.process import Process
from laneprobe.frontends.native.stub.graph import Graph, Node, Work
from laneprobe.frontends.native.stub.status import Refusal, Status, require

LEGACY_STREAM, PER_THREAD_STREAM = 1, 2
_GLOBAL, _THREAD_LOCAL, _RELAXED = range(3)

_Stream = tuple[int, int]
"""A stream's handle, and for the per-thread stream its thread."""


@dataclass(eq=False)
class Capture:
    number: int
    graph: Graph
    origin: _Stream
    mode: int
    thread: int
    earlier: frozenset[Node]
    """The nodes that its graph had before."""
    is_invalidated: bool = False
    has_ended: bool = False

    def refusal(self, status: int) -> Refusal:
        """The failure of a call that also invalidates the capture."""
        self.is_invalidated = True
        return Refusal(status)


@dataclass
class CapturedStream:
    capture: Capture
    is_blocking: bool
    tails: list[Node] = field(default_factory=list)
    """The nodes that its next one will depend on."""

    def add(self, work: Work) -> None:
        self.tails = [self.capture.graph.add(work, self.live_tails())]

    def live_tails(self) -> list[Node]:
        """The program may remove nodes from a graph that is being captured."""
        return [node for node in self.tails if not node.is_removed]

    def depend_on(self, nodes: Sequence[Node]) -> None:
        self.tails = list(dict.fromkeys([*self.tails, *nodes]))


class _CapturedEvent(NamedTuple):
    capture: Capture
    tails: Sequence[Node]


class Captures:
    """The captures that are under way, and the rules for what the program may do meanwhile."""

    def __init__(self, process: Process) -> None:
        self._process, self._numbers = process, count(1)
        self._streams: dict[_Stream, CapturedStream] = {}
        self._events: dict[int, _CapturedEvent] = {}
        self._modes: dict[int, int] = {}
        """By thread."""
        self.default_stream = LEGACY_STREAM
        """What the null stream means in the call that is being served."""

    def __bool__(self) -> bool:
        return bool(self._streams)

    def _thread(self) -> int:
        return self._process.call("pthread_self")

    def _key(self, stream: int) -> _Stream:
        stream = stream or self.default_stream
        return stream, self._thread() if stream == PER_THREAD_STREAM else 0

    def begin(self, stream: int, is_blocking: bool, mode: int, graph: Graph, tails: Sequence[Node]) -> None:
        key = self._key(stream)
        require(key[0] != LEGACY_STREAM, Status.StreamCaptureUnsupported)
        require(_GLOBAL <= mode <= _RELAXED)
        require(key not in self._streams, Status.IllegalState)
        capture = Capture(next(self._numbers), graph, key, mode, self._thread(), frozenset(graph.nodes))
        self._streams[key] = CapturedStream(capture, is_blocking, list(tails))

    def end(self, stream: int) -> Graph:
        if not (origin := self._streams.get(key := self._key(stream))):
            raise Refusal(Status.IllegalState)
        capture = origin.capture
        if key != capture.origin:
            raise capture.refusal(Status.StreamCaptureUnmatched)
        is_own_thread = capture.mode == _RELAXED or capture.thread == self._thread()
        forks = [other for other in self._streams.values() if other.capture is capture and other is not origin]
        self._streams = {key: other for key, other in self._streams.items() if other.capture is not capture}
        capture.has_ended = True
        require(is_own_thread, Status.StreamCaptureWrongThread)
        require(not capture.is_invalidated, Status.StreamCaptureInvalidated)
        loose = {*capture.graph.leaves()} - {*origin.tails} - capture.earlier
        require(not any(loose.intersection(fork.tails) for fork in forks), Status.StreamCaptureUnjoined)
        return capture.graph

    def holds(self, graph: Graph) -> bool:
        return any(stream.capture.graph is graph for stream in self._streams.values())

    def find(self, stream: int) -> CapturedStream | None:
        """For a question about a stream, which invalidates nothing."""
        if not self._streams:
            return None
        key = self._key(stream)
        require(key[0] != LEGACY_STREAM or not self._blocking(), Status.StreamCaptureImplicit)
        return self._streams.get(key)

    def _blocking(self) -> list[Capture]:
        return [stream.capture for stream in self._streams.values() if stream.is_blocking]

    def use(self, stream: int) -> CapturedStream | None:
        """For work on a stream. The legacy stream waits for all blocking ones, which a captured one cannot allow."""
        if (stream or self.default_stream) == LEGACY_STREAM:
            self._forbid(self._blocking(), Status.StreamCaptureImplicit)
        found = self.find(stream)
        require(not (found and found.capture.is_invalidated), Status.StreamCaptureInvalidated)
        return found

    def takes(self, stream: int, work: Work) -> bool:
        """Whether the work has become a node. If not, it is to run now."""
        if found := self.use(stream):
            found.add(work)
        return bool(found)

    def forbid_on(self, stream: int) -> None:
        """For a call that no node can stand for, such as one that waits for the stream."""
        if found := self.use(stream):
            raise found.capture.refusal(Status.StreamCaptureUnsupported)

    def forbid_any(self) -> None:
        """For a call that waits for all streams."""
        self._forbid([stream.capture for stream in self._streams.values()], Status.StreamCaptureUnsupported)

    def forbid_unsafe(self) -> None:
        """For a call that a replay would not repeat, such as an allocation. The modes say who may make one."""
        thread = self._thread()
        mode = self._modes.get(thread, _GLOBAL)
        hindered = [
            capture
            for capture in (stream.capture for stream in self._streams.values())
            if _RELAXED not in (mode, capture.mode) and (capture.thread == thread or mode == capture.mode == _GLOBAL)
        ]
        self._forbid(hindered, Status.StreamCaptureUnsupported)

    def _forbid(self, captures: Sequence[Capture], status: int) -> None:
        if refusals := [capture.refusal(status) for capture in captures]:
            raise refusals[0]

    def exchange_mode(self, mode: int) -> int:
        require(_GLOBAL <= mode <= _RELAXED)
        before, self._modes[thread] = self._modes.get(thread := self._thread(), _GLOBAL), mode
        return before

    def record(self, event: int, stream: int) -> bool:
        """Whether the event now stands for a point in a capture."""
        if found := self.use(stream):
            self._events[event] = _CapturedEvent(found.capture, found.live_tails())
        else:
            self.forget(event)
        return bool(found)

    def forget(self, event: int) -> None:
        self._events.pop(event, None)

    def wait(self, stream: int, is_blocking: bool, event: int, was_recorded: bool) -> None:
        """A stream that waits for a captured event forks from that capture, or joins another of its streams."""
        found, point = self.use(stream), self._events.get(event)
        if not point or point.capture.has_ended:
            if found and was_recorded and not point:
                raise found.capture.refusal(Status.StreamCaptureIsolation)
            return
        key = self._key(stream)
        if key[0] == LEGACY_STREAM:
            raise point.capture.refusal(Status.StreamCaptureImplicit)
        if found and found.capture is not point.capture:
            self._forbid([found.capture, point.capture], Status.StreamCaptureMerge)
        self._streams.setdefault(key, CapturedStream(point.capture, is_blocking)).depend_on(point.tails)

    def forbid_event(self, event: int) -> None:
        """For a call that asks whether an event has happened."""
        if (point := self._events.get(event)) and not point.capture.has_ended:
            raise point.capture.refusal(Status.CapturedEvent)

    def abandon(self, stream: int) -> None:
        """The stream is being destroyed."""
        if (found := self._streams.pop((stream, 0), None)) and found.capture.origin == (stream, 0):
            found.capture.has_ended = True
            self._streams = {key: other for key, other in self._streams.items() if other.capture is not found.capture}
