"""The calls that make graphs, by capture or empty, and that read and edit their structure."""

import struct

from laneprobe.frontends.native.process import Process, window
from laneprobe.frontends.native.stub.calls import Int, Unsigned, api
from laneprobe.frontends.native.stub.graph import Allocate, Free, Graph, Node
from laneprobe.frontends.native.stub.graph_handles import GraphPart, Handles, in_both
from laneprobe.frontends.native.stub.status import Refusal, Status, require
from laneprobe.frontends.native.stub.streams import Streams

_ACTIVE, _INVALIDATED = 1, 2
_SET_DEPENDENCIES = 1


class GraphStructure(GraphPart):
    """An edge's data can only let a node start earlier, which none does here. So it is not kept."""

    def __init__(self, process: Process, handles: Handles, streams: Streams) -> None:
        super().__init__(process, handles)
        self._streams, self._captures = streams, streams.captures
        self._tail_lists: dict[int, tuple[int, int]] = {}
        """For each stream, the address and the size of where its dependencies are shown to the program."""

    @api(*in_both("GraphCreate"))
    def create(self, out: int, flags: Unsigned) -> None:
        require(not flags)
        self._give_handle(out, Graph())

    @api(*in_both("GraphDestroy"))
    def destroy(self, handle: int) -> None:
        graph = self._handles.get(handle, Graph)
        require(not self._captures.holds(graph), Status.IllegalState)
        self._handles.forget(graph)

    @api(*in_both("GraphClone"))
    def clone(self, out: int, handle: int) -> None:
        graph = self._handles.get(handle, Graph)
        require(not graph.has_memory_nodes(), Status.NotSupported)
        self._give_handle(out, graph.clone())

    @api(*in_both("GraphNodeFindInClone"))
    def find_in_clone(self, out: int, node: int, clone: int) -> None:
        found = self._handles.get(clone, Graph).copies.get(self._handles.get(node, Node))
        require(found and not found.is_removed)
        self._give_handle(out, found)

    @api(*in_both("GraphDestroyNode"))
    def destroy_node(self, handle: int) -> None:
        node = self._handles.get(handle, Node)
        require(not isinstance(node.work, Allocate | Free), Status.NotSupported)
        node.graph.remove(node)
        self._handles.forget(node)

    @api(*in_both("GraphDebugDotPrint"))
    def draw(self, handle: int, path: int) -> None:
        """Writes the nodes' types and the edges, for Graphviz."""
        require(path)
        graph = self._handles.get(handle, Graph)
        lines = [f'{self._handles.of(node)} [label="{node.work.type.name}"]' for node in graph.nodes]
        lines += [" -> ".join(map(str, self._listed(edge))) for edge in graph.edges()]
        try:
            self._process.path_at(path).write_text("\n".join(["digraph {", *lines, "}\n"]))
        except OSError:
            raise Refusal(Status.OperatingSystem) from None

    @api(*in_both("GraphNodeGetType"))
    def node_type(self, node: int, out: int) -> None:
        self._give(out, "i", self._handles.get(node, Node).work.type)

    @api(*in_both("GraphGetNodes"))
    def nodes(self, graph: int, out: int, length: int) -> None:
        self._give_lists(length, (out, self._handles.get(graph, Graph).nodes))

    @api(*in_both("GraphGetRootNodes"))
    def roots(self, graph: int, out: int, length: int) -> None:
        nodes = self._handles.get(graph, Graph).nodes
        self._give_lists(length, (out, [node for node in nodes if not node.dependencies]))

    @api(*in_both("GraphGetEdges"))
    def edges(self, graph: int, starts: int, ends: int, length: int) -> None:
        self.edges_with_data(graph, starts, ends, 0, length)

    @api("cuGraphGetEdges_v2")
    def edges_with_data(self, graph: int, starts: int, ends: int, data: int, length: int) -> None:
        edges = self._handles.get(graph, Graph).edges()
        columns = (starts, [start for start, _ in edges]), (ends, [end for _, end in edges])
        self._give_lists(length, *columns, edge_data=data)

    @api(*in_both("GraphNodeGetDependencies"))
    def dependencies(self, node: int, out: int, length: int) -> None:
        self.dependencies_with_data(node, out, 0, length)

    @api("cuGraphNodeGetDependencies_v2")
    def dependencies_with_data(self, node: int, out: int, data: int, length: int) -> None:
        self._give_lists(length, (out, self._handles.get(node, Node).dependencies), edge_data=data)

    @api(*in_both("GraphNodeGetDependentNodes"))
    def dependents(self, node: int, out: int, length: int) -> None:
        self.dependents_with_data(node, out, 0, length)

    @api("cuGraphNodeGetDependentNodes_v2")
    def dependents_with_data(self, handle: int, out: int, data: int, length: int) -> None:
        node = self._handles.get(handle, Node)
        self._give_lists(length, (out, node.graph.dependents(node)), edge_data=data)

    def _take_edges(self, handle: int, starts: int, ends: int, length: int) -> list[tuple[Node, Node]]:
        graph = self._handles.get(handle, Graph)
        edges = list(zip(self._take_nodes(starts, length, graph), self._take_nodes(ends, length, graph), strict=True))
        require(len({*edges}) == length)
        return edges

    @api(*in_both("GraphAddDependencies"))
    def add_edges(self, graph: int, starts: int, ends: int, length: int) -> None:
        edges = self._take_edges(graph, starts, ends, length)
        require(not any(start is end or start in end.dependencies for start, end in edges))
        for start, end in edges:
            end.dependencies.append(start)

    @api("cuGraphAddDependencies_v2")
    def add_edges_with_data(self, graph: int, starts: int, ends: int, data: int, length: int) -> None:
        self.add_edges(graph, starts, ends, length)

    @api(*in_both("GraphRemoveDependencies"))
    def remove_edges(self, graph: int, starts: int, ends: int, length: int) -> None:
        edges = self._take_edges(graph, starts, ends, length)
        require(all(start in end.dependencies for start, end in edges))
        for start, end in edges:
            end.dependencies.remove(start)

    @api("cuGraphRemoveDependencies_v2")
    def remove_edges_with_data(self, graph: int, starts: int, ends: int, data: int, length: int) -> None:
        self.remove_edges(graph, starts, ends, length)

    @api(*in_both("StreamBeginCapture"))
    def begin_capture(self, stream: int, mode: Int) -> None:
        self._captures.begin(stream, self._streams.is_blocking(stream), mode, Graph(), ())

    @api(*in_both("StreamBeginCaptureToGraph"))
    def begin_capture_into(self, stream: int, handle: int, nodes: int, data: int, length: int, mode: Int) -> None:
        graph = self._handles.get(handle, Graph)
        tails = self._take_nodes(nodes, length, graph)
        self._captures.begin(stream, self._streams.is_blocking(stream), mode, graph, tails)

    @api(*in_both("StreamEndCapture"))
    def end_capture(self, stream: int, out: int) -> None:
        self._streams.check(stream)
        self._give_wanted("Q", (out, 0))
        self._give_wanted("Q", (out, self._handles.of(self._captures.end(stream))))

    @api(*in_both("ThreadExchangeStreamCaptureMode"))
    def exchange_mode(self, mode: int) -> None:
        self._give(mode, "i", self._captures.exchange_mode(*self._take(mode, "i")))

    @api(*in_both("StreamIsCapturing"))
    def is_capturing(self, stream: int, state: int) -> None:
        self.capture_number(stream, state, 0)

    @api(*in_both("StreamGetCaptureInfo"))
    def capture_number(self, stream: int, state: int, number: int) -> None:
        self.capture_info(stream, state, number, 0, 0, 0)

    @api(*in_both("StreamGetCaptureInfo_v2"))
    def capture_info(self, stream: int, state: int, number: int, graph: int, nodes: int, length: int) -> None:
        self.capture_info_with_data(stream, state, number, graph, nodes, 0, length)

    @api("cuStreamGetCaptureInfo_v3")
    def capture_info_with_data(
        self, stream: int, state: int, number: int, graph: int, nodes: int, data: int, length: int
    ) -> None:
        self._streams.check(stream)
        found = self._captures.find(stream)
        self._give(state, "i", (_INVALIDATED if found.capture.is_invalidated else _ACTIVE) if found else 0)
        if found and not found.capture.is_invalidated:
            tails = found.live_tails()
            self._give_wanted("Q", (number, found.capture.number), (length, len(tails)))
            self._give_wanted("Q", (graph, self._handles.of(found.capture.graph)))
            if nodes:
                start = self._show(stream, struct.pack(f"<{len(tails)}Q{8 * len(tails)}x", *self._listed(tails)))
                self._give_wanted("Q", (nodes, start), (data, start + 8 * len(tails)))

    def _show(self, stream: int, data: bytes) -> int:
        """The address of a copy that lasts until the next call on the stream."""
        start, size = self._tail_lists.get(stream, (0, -1))
        if size < len(data):
            start, size = self._tail_lists[stream] = self._process.share(size := 2 * len(data) + 256), size
        window(start, len(data))[:] = data
        return start

    @api(*in_both("StreamUpdateCaptureDependencies"))
    def update_tails(self, stream: int, nodes: int, length: int, flags: Unsigned) -> None:
        self._streams.check(stream)
        if not (found := self._captures.use(stream)):
            raise Refusal(Status.IllegalState)
        require(flags <= _SET_DEPENDENCIES)
        tails = self._take_nodes(nodes, length, found.capture.graph)
        found.tails = [] if flags == _SET_DEPENDENCIES else found.tails
        found.depend_on(tails)

    @api("cuStreamUpdateCaptureDependencies_v2")
    def update_tails_with_data(self, stream: int, nodes: int, data: int, length: int, flags: Unsigned) -> None:
        self.update_tails(stream, nodes, length, flags)
