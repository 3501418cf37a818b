"""A graph: nodes of work, and the order between them. HIP's and CUDA's differ only in how a program spells them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import ClassVar

from laneprobe.engines.sink import Grid
from laneprobe.frontends.native.graph_order import serial_order
from laneprobe.frontends.native.stub.copies import Box
from laneprobe.frontends.native.stub.heap import HeapAllocation
from laneprobe.frontends.native.stub.status import Refusal, Status


class NodeType(IntEnum):
    """These have the same numbers in HIP and in CUDA."""

    KERNEL = 0
    COPY = 1
    FILL = 2
    HOST = 3
    CHILD = 4
    EMPTY = 5
    WAIT = 6
    RECORD = 7
    ALLOCATE = 10
    FREE = 11


@dataclass(frozen=True, eq=False)
class Work:
    """What a node does, which here is nothing. It never changes, so the copies of a graph share it."""

    type: ClassVar[NodeType] = NodeType.EMPTY


@dataclass(frozen=True, eq=False)
class Kernel(Work):
    type = NodeType.KERNEL
    function: int
    grid: Grid
    block: Grid
    shared_bytes: int
    values: Sequence[bytes]
    is_cooperative: bool = False
    cluster: Grid | None = None
    attributes: Mapping[int, bytes] = field(default_factory=dict)
    """The others that the program has set, which change nothing here."""


@dataclass(frozen=True, eq=False)
class Copy(Work):
    type = NodeType.COPY
    to: Box
    source: Box
    extent: Grid
    described: bytes = b""
    """The structure that the program gave, if it gave one."""


@dataclass(frozen=True, eq=False)
class Fill(Work):
    type = NodeType.FILL
    box: Box
    value: int
    unit: int
    extent: Grid


@dataclass(frozen=True, eq=False)
class HostCall(Work):
    type = NodeType.HOST
    function: int
    data: int


@dataclass(frozen=True, eq=False)
class Child(Work):
    type = NodeType.CHILD
    graph: "Graph"


@dataclass(frozen=True, eq=False)
class Wait(Work):
    type = NodeType.WAIT
    event: int


@dataclass(frozen=True, eq=False)
class Record(Work):
    type = NodeType.RECORD
    event: int


@dataclass(frozen=True, eq=False)
class Allocate(Work):
    type = NodeType.ALLOCATE
    allocation: HeapAllocation
    """It has its address from the start, and counts as freed until the node runs."""
    described: bytes = b""


@dataclass(frozen=True, eq=False)
class Free(Work):
    type = NodeType.FREE
    pointer: int


@dataclass(eq=False)
class Node:
    graph: "Graph"
    work: Work
    dependencies: list["Node"]
    is_enabled: bool = True
    is_removed: bool = False


class Mismatch(Refusal):
    """Two graphs differ in a way that an update cannot bridge."""

    TOPOLOGY, TYPE = 2, 3

    def __init__(self, result: int, node: Node | None = None) -> None:
        super().__init__(Status.InvalidValue)
        self.result, self.node = result, node


class Graph:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.copies: dict[Node, Node] = {}
        """In a clone, its node for each of the original's, with those of child graphs."""

    def add(self, work: Work, dependencies: Sequence[Node]) -> Node:
        self.nodes.append(Node(self, work, list(dependencies)))
        return self.nodes[-1]

    def remove(self, node: Node) -> None:
        self.nodes.remove(node)
        node.is_removed = True
        for other in self.dependents(node):
            other.dependencies.remove(node)

    def dependents(self, node: Node) -> list[Node]:
        return [other for other in self.nodes if node in other.dependencies]

    def edges(self) -> list[tuple[Node, Node]]:
        return [(before, node) for node in self.nodes for before in node.dependencies]

    def leaves(self) -> list[Node]:
        inner = {before for before, _ in self.edges()}
        return [node for node in self.nodes if node not in inner]

    def has_memory_nodes(self) -> bool:
        return any(isinstance(node.work, Allocate | Free) for node in self.nodes)

    def clone(self) -> "Graph":
        clone = Graph()
        for node in self.nodes:
            if isinstance(work := node.work, Child):
                work = Child(work.graph.clone())
                clone.copies |= work.graph.copies
            clone.copies[node] = clone.add(work, ())
        for node in self.nodes:
            clone.copies[node].dependencies = [clone.copies[before] for before in node.dependencies]
        return clone

    def in_order(self) -> Iterator[Node]:
        """Its nodes as they run, with a child graph's in the place of its node. Raises `graphlib.CycleError`."""
        positions = {node: at for at, node in enumerate(self.nodes)}
        for at in serial_order([[positions[before] for before in node.dependencies] for node in self.nodes]):
            node = self.nodes[at]
            yield from node.work.graph.in_order() if isinstance(node.work, Child) else (node,)

    def update(self, other: "Graph") -> None:
        """Takes the work of a graph of the same shape, or raises `Mismatch` and changes nothing."""
        for own, theirs in list(self._pairs(other)):
            own.work = theirs.work

    def _pairs(self, other: "Graph") -> Iterator[tuple[Node, Node]]:
        """Leaves pair in the order in which they were added, and a pair's dependencies in theirs."""
        leaves, their_leaves = self.leaves(), other.leaves()
        if len(self.nodes) != len(other.nodes) or len(leaves) != len(their_leaves):
            raise Mismatch(Mismatch.TOPOLOGY)
        waiting, paired = list(zip(leaves, their_leaves, strict=True)), dict[Node, Node]()
        while waiting:
            own, theirs = waiting.pop()
            if paired.get(own, theirs) is not theirs or len(own.dependencies) != len(theirs.dependencies):
                raise Mismatch(Mismatch.TOPOLOGY, theirs)
            if own not in paired:
                paired[own] = theirs
                waiting += zip(own.dependencies, theirs.dependencies, strict=True)
        if len({*paired.values()}) < len(other.nodes):
            raise Mismatch(Mismatch.TOPOLOGY)
        for own, theirs in paired.items():
            if own.work.type != theirs.work.type:
                raise Mismatch(Mismatch.TYPE, theirs)
            if isinstance(own.work, Child) and isinstance(theirs.work, Child):
                yield from own.work.graph._pairs(theirs.work.graph)
            else:
                yield own, theirs
