"""Executable graphs: making, updating and replaying them. A replay's kernels are ordinary launches."""

from collections.abc import Callable, Iterator
from graphlib import CycleError
from itertools import count

from laneprobe.frontends.native.process import Process
from laneprobe.frontends.native.stub.calls import Ordinal, Unsigned, api
from laneprobe.frontends.native.stub.copies import Mover
from laneprobe.frontends.native.stub.graph import (
    Allocate,
    Copy,
    Fill,
    Free,
    Graph,
    HostCall,
    Kernel,
    Mismatch,
    Node,
    Record,
    Work,
)
from laneprobe.frontends.native.stub.graph_handles import Executable, GraphPart, Handles, in_both
from laneprobe.frontends.native.stub.layouts import Layout
from laneprobe.frontends.native.stub.memory import MemoryCalls
from laneprobe.frontends.native.stub.runner import Runner
from laneprobe.frontends.native.stub.status import Refusal, Status, require
from laneprobe.frontends.native.stub.streams import Streams

_AUTO_FREE, _UPLOAD, _DEVICE_LAUNCH, _ALL_FLAGS = 1, 2, 4, 15
_INSTANTIATE_ERROR, _INVALID_STRUCTURE = 1, 2


class GraphLaunches(GraphPart):
    def __init__(
        self, process: Process, handles: Handles, streams: Streams, memory: MemoryCalls, mover: Mover, runner: Runner,
        run_kernel: Callable[[Kernel], None], instantiation: Layout,
    ) -> None:  # fmt: skip
        super().__init__(process, handles)
        self._streams, self._memory, self._mover, self._runner = streams, memory, mover, runner
        self._run_kernel, self._instantiation = run_kernel, instantiation
        self._paused: dict[int, Iterator[Work]] = {}
        """The rest of each replay that has come to a host function."""
        self._numbers = count(1)

    @api(*in_both("GraphInstantiate"))
    def instantiate(self, out: int, graph: int) -> None:
        self.instantiate_with_flags(out, graph, 0)

    @api(*in_both("GraphInstantiateWithFlags"))
    def instantiate_with_flags(self, out: int, handle: int, flags: int) -> None:
        graph = self._handles.get(handle, Graph)
        require(flags <= _ALL_FLAGS and not _has_cycle(graph))
        if flags & _DEVICE_LAUNCH:
            raise Refusal(Status.NotSupported, "the emulator's kernels cannot launch graphs")
        self._give_handle(out, Executable(graph.clone(), flags & ~_UPLOAD))

    @api(*in_both("GraphInstantiateWithParams"))
    def instantiate_described(self, out: int, graph: int, parameters: int) -> None:
        flags = self._structure(parameters, self._instantiation)["flags"]
        result = parameters + self._instantiation.fields["result_out"][0]
        self._give(
            result, "i", _INVALID_STRUCTURE if _has_cycle(self._handles.get(graph, Graph)) else _INSTANTIATE_ERROR
        )
        self.instantiate_with_flags(out, graph, flags)
        self._give(result, "i", 0)

    @api(*in_both("GraphExecDestroy"))
    def destroy(self, handle: int) -> None:
        self._handles.forget(self._handles.get(handle, Executable))

    @api(*in_both("GraphExecGetFlags"))
    def flags(self, handle: int, out: int) -> None:
        self._give(out, "Q", self._handles.get(handle, Executable).flags)

    @api(*in_both("GraphUpload"))
    def upload(self, handle: int, stream: int) -> None:
        self._handles.get(handle, Executable)
        self._streams.check(stream)

    @api(*in_both("DeviceGraphMemTrim"))
    def trim(self, device: Ordinal) -> None:
        """Freed memory has gone back to the system already."""

    @api(*in_both("GraphExecUpdate"))
    def update(self, handle: int, graph: int, node_out: int, result_out: int) -> int:
        executable, result, node = self._handles.get(handle, Executable), 0, 0
        try:
            executable.graph.update(self._handles.get(graph, Graph))
        except Mismatch as mismatch:
            result, node = mismatch.result, self._handles.of(mismatch.node) if mismatch.node else 0
        self._give_wanted("Q", (node_out, node))
        self._give_wanted("i", (result_out, result))
        return Status.GraphExecUpdateFailure if result else Status.Success

    @api("cuGraphExecUpdate_v2")
    def update_described(self, handle: int, graph: int, out: int) -> int:
        self._give(out, "24x")
        return self.update(handle, graph, out + 8, out)

    def _switchable(self, handle: int, original: int) -> Node:
        node = self._handles.get(handle, Executable).node(self._handles.get(original, Node))
        require(isinstance(node.work, Kernel | Copy | Fill))
        return node

    @api(*in_both("GraphNodeSetEnabled"))
    def enable(self, handle: int, node: int, is_enabled: Unsigned) -> None:
        self._switchable(handle, node).is_enabled = bool(is_enabled)

    @api(*in_both("GraphNodeGetEnabled"))
    def is_enabled(self, handle: int, node: int, out: int) -> None:
        self._give(out, "I", self._switchable(handle, node).is_enabled)

    @api(*in_both("GraphLaunch"))
    def launch(self, handle: int, stream: int, pause: int) -> None:
        """Replays a graph up to its next host function, which `launch_graph` in `c/stub.h` runs before it asks again.

        `pause` is that function's `struct pause`.
        """
        if (number := self._take(pause, "3Q")[2]) in self._paused:
            self._run(self._paused.pop(number), pause)
            return
        executable = self._handles.get(handle, Executable)
        self._streams.check(stream)
        self._streams.captures.forbid_on(stream)
        works = [node.work for node in executable.graph.in_order() if node.is_enabled]
        for work in works:
            if isinstance(work, Allocate) and not work.allocation.is_freed:
                require(executable.flags & _AUTO_FREE)
                self._memory.free(work.allocation.start)
        earlier_fault = self._runner.fault
        self._run(iter(works), pause)
        require(not earlier_fault, earlier_fault)

    def _run(self, works: Iterator[Work], pause: int) -> None:
        """As on a GPU, the call succeeds though a kernel faults. Those after it are listed, and nothing else runs."""
        for work in works:
            match work:
                case Kernel():
                    try:
                        self._run_kernel(work)
                    except Refusal:
                        if not self._runner.fault:
                            raise
                case _ if self._runner.fault:
                    pass
                case Copy():
                    self._mover.copy(work.to, work.source, *work.extent)
                case Fill():
                    self._mover.fill(work.box, work.value, work.unit, *work.extent)
                case Record():
                    self._streams.stamp(work.event)
                case Allocate():
                    self._memory.commit(work.allocation)
                case Free():
                    self._memory.free(work.pointer)
                case HostCall():
                    self._paused[number := next(self._numbers)] = works
                    self._give(pause, "3Q", work.function, work.data, number)
                    return


def _has_cycle(graph: Graph) -> bool:
    try:
        list(graph.in_order())
    except CycleError:
        return True
    return False
