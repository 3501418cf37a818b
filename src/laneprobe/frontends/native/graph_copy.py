"""A private copy of a program's graph on a GPU, whose nodes can run one at a time.

Only kernel nodes are taken apart. Any other runs as a graph of that one node, so the runtime keeps its meaning.
"""

import struct
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from laneprobe.engines.recipe import Call
from laneprobe.engines.sink import Grid
from laneprobe.errors import DriverError, LaneprobeError
from laneprobe.frontends.native.graph_order import serial_order
from laneprobe.frontends.native.stub.graph import NodeType
from laneprobe.recording.recorder import KernelInfo

_RELAXED = 2

Path = tuple[int, ...]
"""A node's position in its graph, after those of the child graphs that hold it."""


class KernelNode(NamedTuple):
    function: int
    grid: Grid
    block: Grid
    shared_bytes: int
    values: int
    extra: int
    """The addresses of the two forms that arguments can take. They last as long as the node."""
    is_cooperative: bool = False
    cluster: Grid | None = None
    context: int = 0


class GraphRuntime(ABC):
    """A vendor's side of graphs. A function is named without its prefix, where the two vendors agree on the rest."""

    prefix: str
    title: str
    """What a graph is called in the report."""
    other_types: tuple[int, ...] = ()
    """The vendor's own types of nodes that can run alone."""

    @abstractmethod
    def status(self, name: str, *arguments: int | bytearray) -> int: ...

    @abstractmethod
    def function(self, name: str) -> int:
        """The address of the runtime's own function in the program."""

    @abstractmethod
    def edges(self, graph: int) -> list[tuple[int, ...]]:
        """Pairs of a node and one that depends on it."""

    @abstractmethod
    def kernel(self, node: int) -> KernelNode: ...

    @abstractmethod
    def info(self, kernel: KernelNode) -> KernelInfo: ...

    @abstractmethod
    def launch(self, kernel: KernelNode, stream: int) -> Call:
        """An ordinary launch that does the same. Raises `LaneprobeError` if there is none."""

    def call(self, name: str, *arguments: int | bytearray) -> None:
        if status := self.status(self.prefix + name, *arguments):
            raise DriverError(f"{self.prefix}{name} gave error {status}")

    def create(self, name: str, *arguments: int) -> int:
        """Calls a function whose first parameter receives a handle."""
        self.call(name, out := bytearray(8), *arguments)
        return int.from_bytes(out, "little")

    def query(self, name: str, *arguments: int, size: int = 8) -> bytes:
        """Calls a function whose last parameter receives a value."""
        self.call(name, *arguments, out := bytearray(size))
        return bytes(out)

    def number(self, name: str, *arguments: int) -> int:
        return int.from_bytes(self.query(name, *arguments), "little")

    @contextmanager
    def beside_captures(self) -> Iterator[None]:
        """Lets this thread make and destroy graphs without spoiling one that is being captured."""
        exchange = partial(self.status, f"{self.prefix}ThreadExchangeStreamCaptureMode", bytearray([_RELAXED, 0, 0, 0]))
        exchange()
        try:
            yield
        finally:
            exchange()

    def listed(self, name: str, graph: int, columns: int) -> list[tuple[int, ...]]:
        """Calls a function that fills arrays of words, and gives their rows."""
        count = self.number(name, graph, *[0] * columns)
        arrays = [bytearray(8 * count) for _ in range(columns)]
        if count:
            self.call(name, graph, *arrays, bytearray(count.to_bytes(8, "little")))
        return list(zip(*(struct.unpack(f"<{count}Q", array) for array in arrays), strict=True))

    def typed_nodes(self, graph: int) -> dict[int, int]:
        return {node: self.number("GraphNodeGetType", node) for (node,) in self.listed("GraphGetNodes", graph, 1)}

    def kernels(self, graph: int) -> Iterator[KernelNode]:
        for node, kind in self.typed_nodes(graph).items():
            if kind == NodeType.KERNEL:
                yield self.kernel(node)
            elif kind == NodeType.CHILD:
                yield from self.kernels(self.number("GraphChildGraphNodeGetGraph", node))


class GraphCopy:
    """Raises `LaneprobeError` for a graph whose nodes cannot run apart."""

    def __init__(self, runtime: GraphRuntime, source: int) -> None:
        self._runtime, typed = runtime, runtime.typed_nodes(source)
        self._types, positions = list(typed.values()), {node: at for at, node in enumerate(typed)}
        if {NodeType.ALLOCATE, NodeType.FREE} & {*self._types}:
            raise LaneprobeError("it allocates or frees memory; do that outside the graph")
        if any(kind > NodeType.RECORD and kind not in runtime.other_types for kind in self._types):
            raise LaneprobeError("it has a node that is conditional, or that waits for a semaphore or a value")
        self._dependencies: list[list[int]] = [[] for _ in typed]
        for before, after, *_ in runtime.edges(source):
            self._dependencies[positions[after]].append(positions[before])
        self._order = serial_order(self._dependencies)
        self.paths: dict[int, Path] = {node: (at,) for node, at in positions.items()}
        """By the program's own handle of each node."""
        self.children: dict[int, GraphCopy] = {}
        for at, (node, kind) in enumerate(typed.items()):
            if kind == NodeType.CHILD:
                self.children[at] = GraphCopy(runtime, runtime.number("GraphChildGraphNodeGetGraph", node))
                self.paths |= {inner: (at, *path) for inner, path in self.children[at].paths.items()}
        self._graph = runtime.create("GraphClone", source)
        self._nodes = [runtime.create("GraphNodeFindInClone", node, self._graph) for node in typed]
        self.kernels = {
            at: runtime.kernel(node) for at, node in enumerate(self._nodes) if self._types[at] == NodeType.KERNEL
        }
        self._parts: dict[range, tuple[int, dict[int, int]]] = {}
        self._alone: dict[int, int] = {}

    def shape(self) -> object:
        """Between graphs of equal shape, an update pairs the nodes that have the same path."""
        return self._types, self._dependencies, [child.shape() for child in self.children.values()]

    def steps(self) -> Iterator[tuple[Path, "GraphCopy"]]:
        """The nodes that do something, in order, each with the copy that holds it."""
        for at in self._order:
            if at in self.children:
                yield from (((at, *path), holder) for path, holder in self.children[at].steps())
            elif self._types[at] != NodeType.EMPTY:
                yield (at,), self

    def holder(self, path: Path) -> "GraphCopy":
        return self.children[path[0]].holder(path[1:]) if path[1:] else self

    def change(self, at: int, setter: str, *arguments: int) -> None:
        self._runtime.call(setter, self._nodes[at], *arguments)
        if at in self.kernels:
            self.kernels[at] = self._runtime.kernel(self._nodes[at])
        if at in self._alone:
            self._runtime.call("GraphExecDestroy", self._alone.pop(at))
        self._drop_parts()

    def alone(self, at: int) -> int:
        """An executable graph of one node.

        It comes from copies that each keep half of the one before, so that n nodes take n log n calls.
        """
        if at not in self._alone:
            span, graph, nodes = range(len(self._nodes)), self._graph, dict(enumerate(self._nodes))
            while len(span) > 1:
                middle = len(span) // 2
                span = span[:middle] if at < span[middle] else span[middle:]
                if span not in self._parts:
                    self._parts[span] = self._part(graph, nodes, span)
                graph, nodes = self._parts[span]
            self._alone[at] = self._runtime.create("GraphInstantiateWithFlags", graph, 0)
        return self._alone[at]

    def _part(self, whole: int, nodes: dict[int, int], span: range) -> tuple[int, dict[int, int]]:
        graph = self._runtime.create("GraphClone", whole)
        found = {at: self._runtime.create("GraphNodeFindInClone", node, graph) for at, node in nodes.items()}
        for at in nodes.keys() - span:
            self._runtime.call("GraphDestroyNode", found.pop(at))
        return graph, found

    def _drop_parts(self) -> None:
        while self._parts:
            self._runtime.call("GraphDestroy", self._parts.popitem()[1][0])

    def close(self) -> None:
        for child in self.children.values():
            child.close()
        while self._alone:
            self._runtime.call("GraphExecDestroy", self._alone.popitem()[1])
        self._drop_parts()
        self._runtime.call("GraphDestroy", self._graph)
