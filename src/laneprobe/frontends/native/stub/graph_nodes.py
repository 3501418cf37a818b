"""The calls that add a node to a graph, and that read and change what it does.

A *reader* is a method that turns the last arguments of such a call into `Work`. One reader serves adding a node,
changing it, and changing it in an executable graph.
"""

import struct
import weakref
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Generic, TypeVar

from laneprobe.frontends.native.process import Process, packed_values, window
from laneprobe.frontends.native.stub.calls import ApiCall, Int, Part, Unsigned, api
from laneprobe.frontends.native.stub.copies import Box, Mover
from laneprobe.frontends.native.stub.graph import (
    Allocate,
    Child,
    Copy,
    Fill,
    Free,
    Graph,
    HostCall,
    Kernel,
    Node,
    NodeType,
    Record,
    Wait,
    Work,
)
from laneprobe.frontends.native.stub.graph_handles import Executable, GraphPart, Handles, in_both
from laneprobe.frontends.native.stub.layouts import Layout
from laneprobe.frontends.native.stub.memory import MemoryCalls
from laneprobe.frontends.native.stub.status import Refusal, Status, require
from laneprobe.frontends.native.stub.streams import Streams

_Work = TypeVar("_Work", bound=Work)
_Launches = TypeVar("_Launches")
_Reader = TypeVar("_Reader", bound=Callable[..., Work])
_COOPERATIVE, _CLUSTER, _ATTRIBUTE_BYTES = 2, 4, 64
_UNION, _COPY_IN_UNION = 16, 16
"""Offsets in the structure that describes a node of any type."""


def reads(*names: str) -> Callable[[_Reader], _Reader]:
    def mark(method: _Reader) -> _Reader:
        vars(method)["node_names"] = names
        return method

    return mark


def node_calls(kind: str, what: str = "Params", ending: str = "", starts: Sequence[str] = ("hip", "cu")) -> list[str]:
    """The names of the functions that add and change a kind of node."""
    stems = f"GraphAdd{kind}Node", f"Graph{kind}NodeSet{what}", f"GraphExec{kind}NodeSet{what}"
    return [start + stem + ending for start in starts for stem in stems]


class CopyReader(Mover):
    """Turns the calls that copy and fill into `Work`. The parts that serve them are made with it as their mover."""

    def __init__(self) -> None:
        self.calls: dict[str, ApiCall] = {}
        self._work = Work()

    def serve_with(self, *parts: Part) -> None:
        self.calls = {name: call for part in parts for name, call in part.calls()}

    def read(self, name: str, *words: int) -> Work:
        """A call that moves no bytes is an empty node."""
        self._work = Work()
        self.calls[name](words)
        return self._work

    def copy(self, to: Box, source: Box, width: int, height: int, depth: int) -> None:
        self._work = Copy(to, source, (width, height, depth))

    def fill(self, box: Box, value: int, unit: int, count: int, height: int, depth: int) -> None:
        self._work = Fill(box, value, unit, (count, height, depth))


class GraphNodes(GraphPart, ABC, Generic[_Launches]):
    fill_layout: Layout
    allocation_layout: Layout
    copy_layout: Layout
    copy_call: str
    """The function that takes a structure of that layout."""

    def __init__(
        self, process: Process, handles: Handles, streams: Streams, memory: MemoryCalls, copies: CopyReader,
        launches: _Launches,
    ) -> None:  # fmt: skip
        super().__init__(process, handles)
        self._streams, self._memory, self._copies, self._launches = streams, memory, copies, launches
        self._shown: weakref.WeakKeyDictionary[Kernel, int] = weakref.WeakKeyDictionary()
        self._spare: defaultdict[int, list[int]] = defaultdict(list)

    @abstractmethod
    def kernel(self, parameters: int) -> Kernel:
        """Reads the vendor's structure for a kernel node."""

    @abstractmethod
    def _copy_fields(self, copy: Copy) -> Mapping[str, Any]:
        """A copy in the terms of `copy_layout`."""

    def calls(self) -> Iterator[tuple[str, ApiCall]]:
        yield from super().calls()
        for name, reader, kinds in self._marked("node_names"):
            if "Add" in name:
                yield name, ApiCall(partial(self._add, reader), [int] * 4 + kinds)
            elif "Exec" in name:
                yield name, ApiCall(partial(self._set_in_executable, reader), [int] * 2 + kinds)
            else:
                yield name, ApiCall(partial(self._set, reader), [int, *kinds])

    def _add(self, read: Callable[..., Work], out: int, handle: int, nodes: int, length: int, *rest: int) -> None:
        graph = self._handles.get(handle, Graph)
        dependencies = self._take_nodes(nodes, length, graph)
        require(out and len({*dependencies}) == length)
        self._give_handle(out, graph.add(read(*rest), dependencies))

    def _set(self, read: Callable[..., Work], handle: int, *rest: int) -> None:
        node = self._handles.get(handle, Node)
        node.work = _in_place_of(node.work, read(*rest))

    def _set_in_executable(self, read: Callable[..., Work], executable: int, handle: int, *rest: int) -> None:
        node = self._handles.get(executable, Executable).node(self._handles.get(handle, Node))
        work = _in_place_of(node.work, read(*rest))
        if isinstance(node.work, Child) and isinstance(work, Child):
            node.work.graph.update(work.graph)
        else:
            node.work = work

    def _work(self, handle: int, kind: type[_Work]) -> _Work:
        if not isinstance(work := self._handles.get(handle, Node).work, kind):
            raise Refusal(Status.InvalidValue)
        return work

    @reads(*in_both("GraphAddEmptyNode"))
    def empty(self) -> Work:
        return Work()

    @reads(*node_calls("Memcpy"))
    def copy(self, parameters: int) -> Work:
        copy = self._copy(self.copy_call, parameters)
        return replace(copy, described=self._process.read(parameters, self.copy_layout.size))

    def _copy(self, name: str, *words: int) -> Copy:
        if not isinstance(work := self._copies.read(name, *words), Copy):
            raise Refusal(Status.InvalidValue)
        return work

    @reads(*node_calls("Memset"), "hipDrvGraphAddMemsetNode", "hipDrvGraphExecMemsetNodeSetParams")
    def fill(self, parameters: int) -> Work:
        given = self._structure(parameters, self.fill_layout)
        unit, width, height = given["elementSize"], given["width"], given["height"]
        require(given["dst"] and unit in (1, 2, 4) and width and height)
        require(height == 1 or width * unit <= given["pitch"])
        return Fill(Box(given["dst"], given["pitch"]), given["value"], unit, (width, height, 1))

    @reads(*node_calls("Host"))
    def host_call(self, parameters: int) -> Work:
        function, data = self._take(parameters, "2Q")
        require(function)
        return HostCall(function, data)

    @reads(*in_both("GraphAddChildGraphNode", "GraphExecChildGraphNodeSetParams"))
    def child(self, handle: int) -> Work:
        graph = self._handles.get(handle, Graph)
        require(not graph.has_memory_nodes(), Status.NotSupported)
        return Child(graph.clone())

    @reads(*node_calls("EventWait", "Event"))
    def wait(self, event: int) -> Work:
        self._streams.check_event(event)
        return Wait(event)

    @reads(*node_calls("EventRecord", "Event"))
    def record(self, event: int) -> Work:
        self._streams.check_event(event)
        return Record(event)

    @reads(*in_both("GraphAddMemAllocNode"))
    def allocate(self, parameters: int) -> Work:
        allocation = self._memory.reserve(self._structure(parameters, self.allocation_layout)["bytesize"])
        self._give(parameters + self.allocation_layout.fields["dptr"][0], "Q", allocation.start)
        return Allocate(allocation, self._process.read(parameters, self.allocation_layout.size))

    @reads(*in_both("GraphAddMemFreeNode"), "hipDrvGraphAddMemFreeNode")
    def free(self, pointer: int) -> Work:
        require(self._memory.is_reserved(pointer))
        return Free(pointer)

    @reads(*node_calls(""))
    def any_node(self, parameters: int) -> Work:
        (kind,), own = self._take(parameters, "i"), parameters + _UNION
        (handle,) = self._take(own, "Q")
        readers: dict[int, Callable[[], Work]] = {
            NodeType.KERNEL: lambda: self.kernel(own),
            NodeType.COPY: lambda: self.copy(own + _COPY_IN_UNION),
            NodeType.FILL: lambda: self.fill(own),
            NodeType.HOST: lambda: self.host_call(own),
            NodeType.CHILD: lambda: self.child(handle),
            NodeType.EMPTY: self.empty,
            NodeType.WAIT: lambda: self.wait(handle),
            NodeType.RECORD: lambda: self.record(handle),
            NodeType.ALLOCATE: lambda: self.allocate(own),
            NodeType.FREE: lambda: self.free(handle),
        }
        if kind not in readers:
            raise Refusal(Status.NotSupported, f"the emulator's graphs have no nodes of type {kind}")
        return readers[kind]()

    @api("cuGraphAddNode_v2")
    def add_with_data(self, out: int, graph: int, nodes: int, data: int, length: int, parameters: int) -> None:
        self._add(self.any_node, out, graph, nodes, length, parameters)

    def _shown_values(self, kernel: Kernel) -> int:
        """The address of pointers to a kernel's arguments, which the program may read while a node has them."""
        if kernel not in self._shown:
            size = 1 << max(len(packed_values(kernel.values, 0)), 255).bit_length()
            if not (spare := self._spare[size]):
                start = self._process.share(length := max(size, 1 << 16))
                spare += range(start, start + length, size)
            self._shown[kernel] = address = spare.pop()
            weakref.finalize(kernel, spare.append, address)
        packed = packed_values(kernel.values, self._shown[kernel])
        window(self._shown[kernel], len(packed))[:] = packed
        return self._shown[kernel]

    @api(*in_both("GraphMemcpyNodeGetParams"))
    def give_copy(self, node: int, out: int) -> None:
        copy = self._work(node, Copy)
        self._give(out, f"{self.copy_layout.size}s", copy.described or self.copy_layout.pack(self._copy_fields(copy)))

    @api(*in_both("GraphMemsetNodeGetParams"))
    def give_fill(self, node: int, out: int) -> None:
        fill = self._work(node, Fill)
        fields = {"dst": fill.box.start, "pitch": fill.box.pitch, "value": fill.value & 0xFFFFFFFF}
        fields |= {"elementSize": fill.unit, "width": fill.extent[0], "height": fill.extent[1]}
        self._give(out, f"{self.fill_layout.size}s", self.fill_layout.pack(fields))

    @api(*in_both("GraphHostNodeGetParams"))
    def give_host_call(self, node: int, out: int) -> None:
        call = self._work(node, HostCall)
        self._give(out, "2Q", call.function, call.data)

    @api(*in_both("GraphChildGraphNodeGetGraph"))
    def give_child(self, node: int, out: int) -> None:
        self._give_handle(out, self._work(node, Child).graph)

    @api(*in_both("GraphEventWaitNodeGetEvent"))
    def give_awaited(self, node: int, out: int) -> None:
        self._give(out, "Q", self._work(node, Wait).event)

    @api(*in_both("GraphEventRecordNodeGetEvent"))
    def give_recorded(self, node: int, out: int) -> None:
        self._give(out, "Q", self._work(node, Record).event)

    @api(*in_both("GraphMemAllocNodeGetParams"))
    def give_allocation(self, node: int, out: int) -> None:
        work, layout = self._work(node, Allocate), self.allocation_layout
        fields = {"bytesize": work.allocation.size, "dptr": work.allocation.start}
        self._give(out, f"{layout.size}s", work.described or layout.pack(fields))

    @api(*in_both("GraphMemFreeNodeGetParams"))
    def give_freed(self, node: int, out: int) -> None:
        self._give(out, "Q", self._work(node, Free).pointer)

    @api(*in_both("GraphKernelNodeGetAttribute"))
    def attribute(self, node: int, attribute: Int, out: int) -> None:
        kernel = self._work(node, Kernel)
        values = {**kernel.attributes, _COOPERATIVE: struct.pack("<i", kernel.is_cooperative)}
        values[_CLUSTER] = struct.pack("<3I", *kernel.cluster or (0, 0, 0))
        self._give(out, f"{_ATTRIBUTE_BYTES}s", values.get(attribute, b""))

    @api(*in_both("GraphKernelNodeSetAttribute"))
    def set_attribute(self, node: int, attribute: Unsigned, value: int) -> None:
        kernel = self._work(node, Kernel)
        if attribute == _COOPERATIVE:
            kernel = replace(kernel, is_cooperative=any(self._take(value, "i")))
        elif attribute == _CLUSTER:
            x, y, z = self._take(value, "3I")
            kernel = replace(kernel, cluster=(x, y, z) if x else None)
        else:
            (data,) = self._take(value, f"{_ATTRIBUTE_BYTES}s")
            kernel = replace(kernel, attributes={**kernel.attributes, attribute: data})
        self._handles.get(node, Node).work = kernel

    def _copy_attributes(self, to: int, source: int) -> None:
        self._handles.get(to, Node).work = _with_attributes(self._work(to, Kernel), self._work(source, Kernel))


def _with_attributes(kernel: Kernel, source: Kernel) -> Kernel:
    return replace(kernel, is_cooperative=source.is_cooperative, cluster=source.cluster, attributes=source.attributes)


def _in_place_of(old: Work, new: Work) -> Work:
    """A node keeps its type, and a kernel's attributes are not among its parameters."""
    require(old.type == new.type and not isinstance(old, Allocate | Free))
    return _with_attributes(new, old) if isinstance(new, Kernel) and isinstance(old, Kernel) else new
